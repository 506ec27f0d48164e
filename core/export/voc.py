"""Pascal VOC: upright boxes, counted from 1 and with both ends included."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring  # nosec B405

from .job import Export
from .known import is_first_format
from .names import fitted_names
from .outlines import object_classes
from .output import put
from .patches import Patch
from .pictures import Pictures
from .stored import note_if_unusual

IMAGES = "JPEGImages"
NOT_IN_XML = r"[\x00-\x1f\ufffe\uffff]"
DECIMALS = 4  # of a stored box, so that a sum's rounding error adds no pixel


def write(export: Export, folder: Path) -> None:
    pictures = Pictures(export, folder, must_be_8_bits=False)
    names = fitted_names(export, object_classes(export), NOT_IN_XML, "_")
    note_if_unusual(export)
    export.note("Each object becomes an upright box of whole pixels.")
    if pictures.suffix != "jpg":
        export.note(f"The images are {pictures.suffix}. Some older loaders look only for jpg.")

    def write_patch(member: Patch) -> None:
        root = Element("annotation")
        size = {"width": export.size, "height": export.size, "depth": pictures.band_count}
        _add(root, {"folder": IMAGES, "filename": pictures.name(member), "size": size})
        _add(root, {"segmented": 0})
        for class_id, x, y, width, height, truncated in _boxes(export, member):
            box = {"xmin": math.floor(x) + 1, "ymin": math.floor(y) + 1}
            box |= {"xmax": math.ceil(round(x + width, DECIMALS))}
            box |= {"ymax": math.ceil(round(y + height, DECIMALS))}
            facts = {"name": names[class_id], "pose": "Unspecified", "truncated": int(truncated)}
            _add(root, {"object": facts | {"difficult": 0, "bndbox": box}})
        indent(root)
        put(folder / "Annotations" / f"{member.stem}.xml", tostring(root) + b"\n")
        put(folder / IMAGES / pictures.name(member), pictures.of(member))

    export.for_each(write_patch)
    for part, members in export.parts.items():
        put(folder / f"ImageSets/Main/{part}.txt", "".join(f"{m.stem}\n" for m in members))
    put(folder / "classes.txt", "".join(f"{name}\n" for name in names.values()))


def _boxes(export: Export, member: Patch) -> Iterator[tuple[Any, ...]]:
    """Yield each object's class, x, y, width and height, and whether it is truncated."""
    if not is_first_format(member.manifest):
        yield from ((*row[:5], row[6]) for row in member.objects().rows)
        return
    for shape in export.shapes(member):  # the stored boxes lack pieces, and join parts
        left, top, right, bottom = shape.polygon.bounds
        yield shape.class_id, left, top, right - left, bottom - top, shape.is_truncated


def _add(parent: Element, children: Mapping[str, Any]) -> None:
    for tag, value in children.items():
        child = SubElement(parent, tag)
        if isinstance(value, dict):
            _add(child, value)
        else:
            child.text = str(value)
