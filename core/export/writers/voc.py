"""Pascal VOC: upright boxes, counted from 1 and with both ends included."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring  # nosec B405

from ..images import ImageEncoder
from ..job import Export
from ..known_ground import made_by_0_1
from ..names import safe_class_names
from ..outlines import object_classes
from ..output import write_draft_file
from ..patch_files import warn_if_not_plain_images
from ..patches import ExportPatch

IMAGES = "JPEGImages"
NOT_IN_XML = r"[\x00-\x1f\ufffe\uffff]"
DECIMALS = 4  # of a stored box, so that a sum's rounding error adds no pixel


def write(export: Export, folder: Path) -> None:
    pictures = ImageEncoder(export, folder, must_be_8_bits=False)
    names = safe_class_names(export, object_classes(export), NOT_IN_XML, "_")
    warn_if_not_plain_images(export)
    export.warn("Each object becomes an upright box of whole pixels.")
    if pictures.suffix != "jpg":
        export.warn(f"The images are {pictures.suffix}. Some older loaders look only for jpg.")

    def write_patch(member: ExportPatch) -> None:
        root = Element("annotation")
        size = {
            "width": export.patch_size,
            "height": export.patch_size,
            "depth": pictures.band_count,
        }
        _add(root, {"folder": IMAGES, "filename": pictures.file_name(member), "size": size})
        _add(root, {"segmented": 0})
        for class_id, x, y, width, height, truncated in _boxes(export, member):
            box = {"xmin": math.floor(x) + 1, "ymin": math.floor(y) + 1}
            box |= {"xmax": math.ceil(round(x + width, DECIMALS))}
            box |= {"ymax": math.ceil(round(y + height, DECIMALS))}
            facts = {"name": names[class_id], "pose": "Unspecified", "truncated": int(truncated)}
            _add(root, {"object": facts | {"difficult": 0, "bndbox": box}})
        indent(root)
        write_draft_file(folder / "Annotations" / f"{member.stem}.xml", tostring(root) + b"\n")
        write_draft_file(folder / IMAGES / pictures.file_name(member), pictures.encode(member))

    export.for_each(write_patch)
    for part, members in export.splits.items():
        write_draft_file(
            folder / f"ImageSets/Main/{part}.txt", "".join(f"{m.stem}\n" for m in members)
        )
    write_draft_file(folder / "classes.txt", "".join(f"{name}\n" for name in names.values()))


def _boxes(export: Export, member: ExportPatch) -> Iterator[tuple[Any, ...]]:
    """Yield each object's class, x, y, width and height, and whether it is truncated."""
    if not made_by_0_1(member.manifest):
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
