"""Ultralytics datasets with boxes, polygons or oriented boxes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ...dataset.split_lists import ALL_PATCHES
from ...errors import DatasetError
from ...grid import Floats
from ...settings.yaml_text import to_yaml
from ...tasks.yolo import HEADER
from ..boxes import upright_boxes
from ..job import Export
from ..outlines import (
    format_coordinates,
    join_rings,
    oriented_box,
    polygon_shapes,
    rings_without_holes,
)
from ..output import write_file
from ..patch_files import ImageEncoder
from ..patches import ExportPatch
from ..shapes import Shape

MIN_IMAGE_SIZE, DECIMALS = 10, 7
TOLERANCE_PIXELS = 1e-6
Labels = Iterable[tuple[int, Floats]]  # each object's class ID, and its coordinates in pixels


def write_boxes(export: Export, folder: Path) -> None:
    with _dataset(export, folder) as write_patch:
        export.for_each(lambda patch: write_patch(patch, _box_labels(export, patch)))


def _box_labels(export: Export, patch: ExportPatch) -> Labels:
    for class_id, x, y, width, height, _ in upright_boxes(export, patch):
        yield class_id, np.array([x + width / 2, y + height / 2, width, height])


def _write_shapes(
    export: Export, folder: Path, points_of: Callable[[Export, Shape], Floats]
) -> None:
    def labels(patch: ExportPatch, shapes: list[Shape]) -> Labels:
        for shape in polygon_shapes(export, patch, shapes):
            yield shape.class_id, points_of(export, shape)

    with _dataset(export, folder) as write_patch:
        export.for_each_with_shapes(lambda patch, shapes: write_patch(patch, labels(patch, shapes)))


def write_polygons(export: Export, folder: Path) -> None:
    _write_shapes(export, folder, _polygon_points)


def _polygon_points(export: Export, shape: Shape) -> Floats:
    """Return an object as one ring, which is all that a YOLO label can hold."""
    rings = rings_without_holes(export, shape)
    if len(rings) > 1:
        export.count_data_loss("Multipart objects joined into one polygon by connecting lines")
    return join_rings(rings)[:-1]


def write_oriented_boxes(export: Export, folder: Path) -> None:
    _write_shapes(export, folder, _box_points)


def _box_points(export: Export, shape: Shape) -> Floats:
    """Return the corners of an object's oriented box.

    A corner may lie outside the image, but Ultralytics drops an image whose box is larger than the
    image, so such a box is clipped.
    """
    corners = oriented_box(shape)
    if np.ptp(corners, axis=0).max() <= export.patch_size + TOLERANCE_PIXELS:
        return corners
    export.count_data_loss("Boxes larger than their patch, whose corners were moved onto its edge")
    return corners.clip(0, export.patch_size)


@contextmanager
def _dataset(export: Export, folder: Path) -> Iterator[Callable[[ExportPatch, Labels], None]]:
    """Yield the function that writes a patch with its labels. Afterwards, write dataset.yaml."""
    if export.patch_size < MIN_IMAGE_SIZE:
        raise DatasetError(f"Ultralytics needs images of at least {MIN_IMAGE_SIZE} pixels a side.")
    encoder, classes = ImageEncoder(export, folder, must_be_8_bits=True), export.object_classes
    yolo_ids = {number: index for index, number in enumerate(classes)}

    def label_line(class_id: int, pixels: Floats) -> str:
        return f"{yolo_ids[class_id]} {format_coordinates(pixels / export.patch_size, DECIMALS)}\n"

    def write_patch(patch: ExportPatch, labels: Labels) -> None:
        lines = (label_line(*label) for label in labels)
        write_file(folder / "labels" / patch.split_name / f"{patch.stem}.txt", "".join(lines))
        encoder.write(patch, folder / "images" / patch.split_name)

    yield write_patch
    train = "train" if export.is_split else ALL_PATCHES
    config: dict[str, Any] = {"train": f"images/{train}", "val": "images/val"}
    for split in (train, "val"):  # Ultralytics requires both
        if split not in export.splits:
            (folder / "images" / split).mkdir()
            export.warn(
                f"There are no {split} patches, so images/{split} is empty and Ultralytics cannot "
                "train yet. Split the dataset so that it has some, and export it again."
            )
    if "test" in export.splits:
        config["test"] = "images/test"
    if encoder.suffix == "tif":
        config["channels"] = encoder.band_count
    config["names"] = dict(enumerate(classes.values()))
    write_file(folder / "dataset.yaml", HEADER + to_yaml(config))
