"""DOTA: oriented boxes in pixel coordinates, with class names."""

from pathlib import Path

from ..job import Export
from ..names import safe_class_names
from ..outlines import format_coordinates, oriented_box, polygon_shapes
from ..output import write_file
from ..patch_files import ImageEncoder
from ..patches import ExportPatch
from ..shapes import Shape

SEPARATORS = r"[\s\x00-\x1f]+"
DECIMALS = 3


def write(export: Export, folder: Path) -> None:
    encoder = ImageEncoder(export, folder, must_be_8_bits=True)
    names = safe_class_names(export, export.object_classes, SEPARATORS, "-")

    def write_patch(patch: ExportPatch, shapes: list[Shape]) -> None:
        lines = (
            f"{format_coordinates(oriented_box(shape), DECIMALS)} {names[shape.class_id]} 0\n"
            for shape in polygon_shapes(export, patch, shapes)
        )
        write_file(folder / patch.split_name / "labelTxt" / f"{patch.stem}.txt", "".join(lines))
        encoder.write(patch, folder / patch.split_name / "images")

    export.for_each_with_shapes(write_patch)
    write_file(folder / "classes.txt", "".join(f"{name}\n" for name in names.values()))
