"""Ultralytics' layout, which the exports of polygons and of oriented boxes share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...dataset.split_lists import ALL_PATCHES
from ...errors import DatasetError
from ...grid import Floats
from ...settings.yaml_text import to_yaml
from ...tasks.yolo import HEADER
from ..images import ImageEncoder
from ..job import Export
from ..outlines import format_coordinates, object_classes, polygon_shapes
from ..output import write_draft_file
from ..patches import ExportPatch
from ..shapes import Shape

MIN_IMAGE_SIZE, DECIMALS = 10, 7


def write_layout(export: Export, folder: Path, points: Callable[[Export, Shape], Floats]) -> None:
    if export.patch_size < MIN_IMAGE_SIZE:
        raise DatasetError(f"Ultralytics takes no image of under {MIN_IMAGE_SIZE} pixels a side.")
    pictures, classes = ImageEncoder(export, folder, must_be_8_bits=True), object_classes(export)
    indices = {number: index for index, number in enumerate(classes)}

    def write_patch(member: ExportPatch) -> None:
        lines = (
            f"{indices[s.class_id]} {format_coordinates(points(export, s) / export.patch_size, DECIMALS)}\n"
            for s in polygon_shapes(export, member)
        )
        part = export.split_of(member)
        write_draft_file(folder / "labels" / part / f"{member.stem}.txt", "".join(lines))
        write_draft_file(
            folder / "images" / part / pictures.file_name(member), pictures.encode(member)
        )

    export.for_each(write_patch)
    train = "train" if export.is_split else ALL_PATCHES
    keys: dict[str, Any] = {"train": f"images/{train}", "val": "images/val"}
    for part in (train, "val"):  # Ultralytics demands both
        if part not in export.splits:
            (folder / "images" / part).mkdir()
            export.warn(
                f"There are no {part} patches, so images/{part} is empty and Ultralytics cannot "
                "train yet. Split the dataset so that it has some, and export it again."
            )
    keys |= {"test": "images/test"} if "test" in export.splits else {}
    keys |= {"channels": pictures.band_count} if pictures.suffix == "tif" else {}
    keys["names"] = dict(enumerate(classes.values()))
    write_draft_file(folder / "dataset.yaml", HEADER + to_yaml(keys))
