"""DOTA: oriented boxes in pixels, with the class by name."""

from pathlib import Path

from .job import Export
from .names import fitted_names
from .outlines import numbers_text, object_classes, oriented_box, true_shapes
from .output import put
from .patches import Patch
from .pictures import Pictures

SEPARATORS = r"[\s\x00-\x1f]+"
DECIMALS = 3


def write(export: Export, folder: Path) -> None:
    pictures = Pictures(export, folder, must_be_8_bits=True)
    names = fitted_names(export, object_classes(export), SEPARATORS, "-")

    def write_patch(member: Patch) -> None:
        lines = (
            f"{numbers_text(oriented_box(shape), DECIMALS)} {names[shape.class_id]} 0\n"
            for shape in true_shapes(export, member)
        )
        home = folder / export.part_of(member)
        put(home / "labelTxt" / f"{member.stem}.txt", "".join(lines))
        put(home / "images" / pictures.name(member), pictures.of(member))

    export.for_each(write_patch)
    put(folder / "classes.txt", "".join(f"{name}\n" for name in names.values()))
