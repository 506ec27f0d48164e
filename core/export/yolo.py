"""Ultralytics' layout, which the exports of polygons and of oriented boxes share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..dataset.split_lists import EVERY_PATCH
from ..errors import DatasetError
from ..grid import Floats
from ..settings.yaml_text import to_yaml
from ..tasks.yolo import HEADER
from .job import Export
from .outlines import numbers_text, object_classes, true_shapes
from .output import put
from .patches import Patch
from .pictures import Pictures
from .shapes import Shape

SMALLEST_SIDE, DECIMALS = 10, 7


def write_layout(export: Export, folder: Path, points: Callable[[Export, Shape], Floats]) -> None:
    if export.size < SMALLEST_SIDE:
        raise DatasetError(f"Ultralytics takes no image of under {SMALLEST_SIDE} pixels a side.")
    pictures, classes = Pictures(export, folder, must_be_8_bits=True), object_classes(export)
    indices = {number: index for index, number in enumerate(classes)}

    def write_patch(member: Patch) -> None:
        lines = (
            f"{indices[s.class_id]} {numbers_text(points(export, s) / export.size, DECIMALS)}\n"
            for s in true_shapes(export, member)
        )
        part = export.part_of(member)
        put(folder / "labels" / part / f"{member.stem}.txt", "".join(lines))
        put(folder / "images" / part / pictures.name(member), pictures.of(member))

    export.for_each(write_patch)
    train = "train" if export.is_split else EVERY_PATCH
    keys: dict[str, Any] = {"train": f"images/{train}", "val": "images/val"}
    for part in (train, "val"):  # Ultralytics demands both
        if part not in export.parts:
            (folder / "images" / part).mkdir()
            export.note(
                f"There are no {part} patches, so images/{part} is empty and Ultralytics cannot "
                "train yet. Split the dataset so that it has some, and export it again."
            )
    keys |= {"test": "images/test"} if "test" in export.parts else {}
    keys |= {"channels": pictures.band_count} if pictures.suffix == "tif" else {}
    keys["names"] = dict(enumerate(classes.values()))
    put(folder / "dataset.yaml", HEADER + to_yaml(keys))
