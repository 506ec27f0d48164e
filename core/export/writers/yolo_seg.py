"""Ultralytics' segmentation labels: one ring for each object."""

from pathlib import Path

from ...grid import Floats
from ..job import Export
from ..outlines import join_rings, rings_without_holes
from ..shapes import Shape
from .yolo import write_layout


def write(export: Export, folder: Path) -> None:
    write_layout(export, folder, _ring)


def _ring(export: Export, shape: Shape) -> Floats:
    parts = rings_without_holes(export, shape)
    export.count_loss(
        "Objects whose parts are joined by a line, which is drawn too", len(parts) > 1
    )
    return join_rings(parts)[:-1]
