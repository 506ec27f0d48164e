"""Pascal VOC: axis-aligned boxes, with one-based and inclusive pixel coordinates."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring  # nosec B405

from ..boxes import upright_boxes
from ..job import Export
from ..names import safe_class_names
from ..output import write_file
from ..patch_files import ImageEncoder
from ..patches import ExportPatch

IMAGES = "JPEGImages"
NOT_IN_XML = r"[\x00-\x1f\ufffe\uffff]"
DECIMALS = 4  # the precision of stored boxes; rounding keeps x + width from gaining a pixel


def write(export: Export, folder: Path) -> None:
    encoder = ImageEncoder(export, folder, must_be_8_bits=False)
    names = safe_class_names(export, export.object_classes, NOT_IN_XML, "_")
    export.warn("Each object becomes an upright box of whole pixels.")
    if encoder.suffix != "jpg":
        export.warn(f"The images are {encoder.suffix}. Some older loaders look only for jpg.")

    size = {"width": export.patch_size, "height": export.patch_size, "depth": encoder.band_count}

    def write_patch(patch: ExportPatch) -> None:
        root = Element("annotation")
        _add_elements(root, {"folder": IMAGES, "filename": encoder.file_name(patch), "size": size})
        _add_elements(root, {"segmented": 0})
        for class_id, x, y, width, height, truncated in upright_boxes(export, patch):
            box = {"xmin": math.floor(x) + 1, "ymin": math.floor(y) + 1}
            box |= {"xmax": math.ceil(round(x + width, DECIMALS))}
            box |= {"ymax": math.ceil(round(y + height, DECIMALS))}
            fields = {"name": names[class_id], "pose": "Unspecified", "truncated": int(truncated)}
            _add_elements(root, {"object": fields | {"difficult": 0, "bndbox": box}})
        indent(root)
        write_file(folder / "Annotations" / f"{patch.stem}.xml", tostring(root) + b"\n")
        encoder.write(patch, folder / IMAGES)

    export.for_each(write_patch)
    for split, patches in export.splits.items():
        write_file(folder / f"ImageSets/Main/{split}.txt", "".join(f"{p.stem}\n" for p in patches))
    write_file(folder / "classes.txt", "".join(f"{name}\n" for name in names.values()))


def _add_elements(parent: Element, children: Mapping[str, Any]) -> None:
    for tag, value in children.items():
        child = SubElement(parent, tag)
        if isinstance(value, dict):
            _add_elements(child, value)
        else:
            child.text = str(value)
