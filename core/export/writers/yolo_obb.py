"""Ultralytics' oriented boxes."""

from pathlib import Path

import numpy as np

from ...grid import Floats
from ..job import Export
from ..outlines import oriented_box
from ..shapes import Shape
from .yolo import write_layout

TOLERANCE = 1e-6


def write(export: Export, folder: Path) -> None:
    write_layout(export, folder, _corners)


def _corners(export: Export, shape: Shape) -> Floats:
    """A corner may lie outside, but a box that spans more than its image costs the whole image."""
    corners = oriented_box(shape)
    if np.ptp(corners, axis=0).max() <= export.patch_size + TOLERANCE:
        return corners
    export.count_loss("Boxes larger than their patch, whose corners were moved onto its edge")
    return corners.clip(0, export.patch_size)
