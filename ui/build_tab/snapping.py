"""Snapping a drawn block to the cells of the patch grid."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import shapely
from qgis.core import QgsGeometry

from ...core.errors import InputError
from ...core.grid import Array
from ...core.vector.shift import GroundShift
from ...processing_provider.bridge.features import crs_from_string, to_qgs_geometry, to_shapely
from ..context import PluginContext
from ..widgets.basic import tr
from .preview import JobEstimate, PatchLayout


def snap_to_grid(
    plugin: PluginContext, shape: QgsGeometry, estimate: JobEstimate | None, shift: Sequence[float]
) -> QgsGeometry:
    """Return the cells that a shape mostly covers, or else the one of which it covers the most.

    Both are in the map's CRS. Where patches overlap, the cells are ones that do not. Blocks move
    with the labels, so the result lies where their `shift` takes it onto the cells.
    """
    if not (estimate and estimate.grid_step and estimate.layouts):
        raise InputError(
            tr("There is no patch grid to snap to. Wait for it, or turn snapping off.")
        )
    size, step = estimate.patch_size, estimate.grid_step
    blocks = []
    for layout in estimate.layouts:
        grid, crs = layout.grid, crs_from_string(layout.grid.crs)
        projected = plugin.transformed(shape.makeValid().densifyByCount(8), plugin.crs, crs)
        if projected.isEmpty() or not len(layout.positions):
            continue
        pixels = shapely.transform(to_shapely(projected), grid.to_pixels)
        cells = _covered_cells(shapely.make_valid(pixels), _cell_corners(layout, size, step), size)
        if len(cells):
            block = shapely.transform(shapely.union_all(cells), grid.to_world)
            block = GroundShift(grid, *shift).inverse.apply_to_shape(block)
            blocks.append(plugin.transformed(to_qgs_geometry(block), crs, plugin.crs))
    if not blocks:
        raise InputError(tr("The block touches no patch."))
    return QgsGeometry.unaryUnion(blocks)


def _cell_corners(layout: PatchLayout, size: int, step: int) -> Array:
    """Return the top-left row and column of the patches, or of enough to cover them once."""
    positions = layout.positions
    if size % step:
        return positions
    offsets = positions - positions.min(axis=0)
    is_shifted_in = offsets % step != 0  # at the edge of the image
    return np.asarray(positions[((offsets % size == 0) | is_shifted_in).all(axis=1)])


def _covered_cells(shape: shapely.Geometry, corners: Array, size: int) -> Array:
    left, top, right, bottom = shape.bounds
    is_near = ((corners > (top - size, left - size)) & (corners < (bottom, right))).all(axis=1)
    rows, cols = corners[is_near].T
    cells = shapely.box(cols, rows, cols + size, rows + size)
    shares = shapely.area(shapely.intersection(cells, shape)) / size**2
    return np.asarray(cells[(shares > 0) & (shares >= min(0.5, shares.max(initial=0)))])
