"""DOTA: oriented boxes in pixel coordinates, with class names."""

from pathlib import Path

from ..job import Export
from ..names import safe_class_names
from ..outlines import format_coordinates, object_classes, oriented_box, polygon_shapes
from ..output import write_file
from ..patch_files import ImageEncoder
from ..patches import ExportPatch

SEPARATORS = r"[\s\x00-\x1f]+"
DECIMALS = 3


def write(export: Export, folder: Path) -> None:
    encoder = ImageEncoder(export, folder, must_be_8_bits=True)
    names = safe_class_names(export, object_classes(export), SEPARATORS, "-")

    def write_patch(patch: ExportPatch) -> None:
        lines = (
            f"{format_coordinates(oriented_box(shape), DECIMALS)} {names[shape.class_id]} 0\n"
            for shape in polygon_shapes(export, patch)
        )
        split_folder = folder / export.split_of(patch)
        write_file(split_folder / "labelTxt" / f"{patch.stem}.txt", "".join(lines))
        write_file(split_folder / "images" / encoder.file_name(patch), encoder.encode(patch))

    export.for_each(write_patch)
    write_file(folder / "classes.txt", "".join(f"{name}\n" for name in names.values()))
