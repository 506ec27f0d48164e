"""One Limbo sample: its validated JSON, and the files that it refers to.

Limbo is a third-party dataset format. A sample is one image with its annotations, and can have a
Cryptomatte: an EXR file that gives each object's coverage of each pixel.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import DatasetError
from ...files import safe_path
from ...grid import Array, Floats, Grid
from ..json_schema import (
    EXTENSION_KEY,
    INTEGER,
    NUMBER,
    OBJECT,
    TEXT,
    Rule,
    check_version,
    list_of,
    map_of,
    object_with,
    optional,
    read_json,
)
from .cryptomatte import Mattes
from .exr import Exr, read_exr

EXTENSION_FORMAT = 1
BOX_MODE, CONTOUR_MODE = "XYWH_ABS", "XY_ABS"
FROM_CORNER = {"origin": "corner"}  # marks coordinates measured from the image's corner
# The roles of a sample's files, named by their JSON keys: ordinary image, EXR image and mattes.
PICTURE, HDR, CRYPTOMATTE = "image", "synthetic.image", "synthetic.cryptomatte"


def _is_file_name(value: Any) -> bool:
    """Return whether a value is a file name without a folder."""
    name = value.removeprefix("./") if TEXT(value) else ""
    return bool(name.strip(".")) and not set(name) & set("/\\\0")


SAMPLE: dict[str, Rule] = {
    "annotations": optional(list_of(OBJECT)),
    **dict.fromkeys(("image", "synthetic", "provenance", EXTENSION_KEY), optional(OBJECT)),
}
SYNTHETIC: dict[str, Rule] = dict.fromkeys(("image", "cryptomatte", "parameters"), optional(OBJECT))
FILE: dict[str, Rule] = {
    "filename": _is_file_name,
    "res": optional(list_of(lambda side: NUMBER(side) and side >= 1, 2)),
}
MATTE_FILE = FILE | {"manifest": list_of(TEXT)}
ANNOTATION: dict[str, Rule] = {
    "category": lambda name: TEXT(name) and bool(name),
    "bbox": optional(lambda box: list_of(NUMBER, 0, 4)(box) and min([0, *box[2:]]) == 0),
    "bbox_mode": lambda mode: mode in (None, BOX_MODE),
    "contours": optional(list_of(list_of(list_of(NUMBER, 2)))),
    **dict.fromkeys(("contour_mode", "contours_mode"), lambda mode: mode in (None, CONTOUR_MODE)),
}
EXTENSION_RULES: dict[str, Rule] = {
    **dict.fromkeys(("task", "split", "crs"), optional(TEXT)),
    "transform": optional(list_of(NUMBER, 6)),
    "classes": optional(map_of(INTEGER)),
    "bands": optional(list_of(object_with({"name": TEXT, "channel": TEXT}))),
}


@dataclass(frozen=True)
class Sample:
    folder: Path
    name: str  # the JSON's path in the folder
    document: dict[str, Any]

    @classmethod
    def load(cls, folder: Path, name: str) -> Sample | None:
        """Load and validate a sample. Return None for JSON of another kind, such as COCO."""
        document = read_json(safe_path(folder, name))
        if not OBJECT(document) or not document.keys() & SAMPLE.keys():
            return None
        if "images" in document and not document.keys() & {"image", "synthetic"}:
            return None
        sample = cls(folder, name, document)
        sample._check()
        return sample

    def _check(self) -> None:
        path = self.folder / self.name

        def check(block: dict[str, Any], rules: dict[str, Rule], prefix: str) -> None:
            for key, rule in rules.items():
                if not rule(block.get(key)):
                    problem = f"cannot be {block[key]!r:.60}" if key in block else "is missing"
                    raise DatasetError(f"{path} is damaged: {prefix}{key} {problem}.")

        check(self.document, SAMPLE, "")
        check(self.synthetic, SYNTHETIC, "synthetic.")
        check_version(path, self.extension.get("format", 1), EXTENSION_FORMAT)
        check(self.extension, EXTENSION_RULES, f"{EXTENSION_KEY}.")
        for role, file in self.files.items():
            check(file, MATTE_FILE if role == CRYPTOMATTE else FILE, f"{role}.")
        for index, annotation in enumerate(self.document.get("annotations") or ()):
            check(annotation, ANNOTATION, f"annotations[{index}].")

    @property
    def extension(self) -> dict[str, Any]:
        """The block that Patchmill adds to the Limbo format."""
        return self.document.get(EXTENSION_KEY) or {}

    @property
    def synthetic(self) -> dict[str, Any]:
        return self.document.get("synthetic") or {}

    @property
    def files(self) -> dict[str, dict[str, Any]]:
        """The JSON block that describes each image file, by role."""
        by_role = {
            PICTURE: self.document.get("image"),
            HDR: self.synthetic.get("image"),
            CRYPTOMATTE: self.synthetic.get("cryptomatte"),
        }
        return {role: file for role, file in by_role.items() if file is not None}

    @property
    def instances(self) -> list[str]:
        return list(self.files.get(CRYPTOMATTE, {}).get("manifest", ()))

    @property
    def size(self) -> tuple[int, int] | None:
        """The width and height, if the JSON has them."""
        sizes = (file["res"] for file in self.files.values() if file.get("res"))
        return next(((int(width), int(height)) for width, height in sizes), None)

    @property
    def grid(self) -> Grid | None:
        if not (self.extension.get("crs") and self.extension.get("transform") and self.size):
            return None
        return Grid(self.extension["crs"], tuple(self.extension["transform"]), *self.size[::-1])

    def annotations(self) -> list[dict[str, Any]]:
        """Return the annotations, without the duplicate contours that published samples have.

        Equal boxes are kept, since two objects can have the same box.
        """
        distinct = {
            json.dumps(item, sort_keys=True) if item.get("contours") else position: item
            for position, item in enumerate(self.document.get("annotations") or ())
        }
        return list(distinct.values())

    def to_corner_origin(self, annotation: dict[str, Any], points: Any) -> Floats:
        """Return (n, 2) points measured from the image's corner.

        Contours that Limbo's own software traces from a matte start at the first pixel's centre.
        """
        is_from_corner = FROM_CORNER.items() <= annotation.items()
        is_traced = CRYPTOMATTE in self.files and not is_from_corner
        return np.array(points, np.float64).reshape(-1, 2) + (0.5 if is_traced else 0)

    def relative_path(self, role: str) -> str:
        name = self.files[role]["filename"].removeprefix("./")
        return "".join([*self.name.rpartition("/")[:2], name])

    @contextmanager
    def reading(self, role: str) -> Iterator[Path]:
        """Yield a file's path, and turn errors in reading it into a DatasetError that names it."""
        from PIL.Image import DecompressionBombError

        relative = self.relative_path(role)
        try:
            yield safe_path(self.folder, relative)
        except FileNotFoundError as error:
            raise DatasetError(f"{relative} is missing, but {self.name} refers to it.") from error
        except (OSError, ValueError, SyntaxError, EOFError, DecompressionBombError) as error:
            cause = getattr(error, "strerror", None) or error
            raise DatasetError(f"{relative} cannot be read: {cause}.") from error

    def read_picture(self) -> Array:
        """Read the ordinary (non-EXR) image as a (bands, height, width) array."""
        from PIL import Image

        with self.reading(PICTURE) as path, Image.open(path) as picture:
            needs_conversion = picture.mode in ("P", "PA", "CMYK", "YCbCr", "1")
            values = np.array(picture.convert("RGB") if needs_conversion else picture)
        return np.ascontiguousarray(np.atleast_3d(values).transpose(2, 0, 1))

    def exr(self, role: str) -> Exr:
        with self.reading(role) as path:
            return read_exr(path)

    def mattes(self, image: Exr) -> Mattes:
        with self.reading(CRYPTOMATTE):
            return Mattes(image, self.instances)


def is_tag(annotation: dict[str, Any]) -> bool:
    """Return whether an annotation labels the whole image, and so has no geometry."""
    return "bbox" not in annotation and "contours" not in annotation
