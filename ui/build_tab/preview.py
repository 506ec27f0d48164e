"""A live estimate of what the form's job will produce, and its patch grid on the map.

The estimate has two stages: a quick layout of the patch positions, and then a trial that reads the
labels and cuts a few patches.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import shapely
from qgis.PyQt.QtCore import QObject, pyqtSignal
from qgis.PyQt.QtGui import QColor

from ...core.cut.estimate import (
    PreviewGrid,
    describe_tiles,
    disk_space_warnings,
    estimate_output,
    patch_metres,
    preview_grid,
    preview_positions,
)
from ...core.cut.folder import require_usable
from ...core.cut.plan import make_plan
from ...core.dataset.footprints import CORNERS
from ...core.dataset.manifest import MANIFEST_NAME
from ...core.errors import PatchmillError, error_subject
from ...core.grid import Array, Grid
from ...core.host import Host
from ...core.labels.value_counts import ValueCounts
from ...core.recipe import Recipe
from ...core.vector.settings import Transform
from ...processing_provider.bridge.features import crs_from_string, to_qgs_geometry
from ...processing_provider.versions import POLYGON
from ..context import PluginContext
from ..jobs import AlgorithmJob

TRIAL_DELAY_MS = 350  # after the last change
DEFAULT_COMPRESSION_RATIO = 0.8  # bytes on disk for each byte of imagery
MAX_DRAWN_PATCHES = 2500  # with more in view, larger squares that group them are drawn instead
BLOCKS_ACROSS = 30  # the most such squares in a row or column
GRID_COLOUR = (255, 235, 59)


@dataclass(frozen=True)
class JobEstimate:
    """The predicted patches and disk size of a job."""

    grid: Grid
    patch_size: int  # in pixels
    patch_metres: tuple[float, float]  # width and height on the ground
    # Each patch's top-left (row, col). None until the trial, if they depend on the labels.
    positions: Array | None
    patch_count: int | None
    disk_bytes: float | None
    zoom: int | None = None
    tile_notes: list[str] = field(default_factory=list)
    image_format: str | None = None  # this and the fields below are set by the trial
    label_notes: list[str] = field(default_factory=list)
    value_counts: list[ValueCounts] = field(default_factory=list)  # of labels from a catalogue
    warnings: list[str] = field(default_factory=list)


class LayoutResult(NamedTuple):
    """The result of the first stage."""

    recipe: Recipe
    host: Host
    estimate: JobEstimate


class Preview(QObject):
    """Estimates a job in the background, and emits `changed` after each stage."""

    changed = pyqtSignal()

    def __init__(self, plugin: PluginContext, parent: QObject) -> None:
        super().__init__(parent)
        self.estimate: JobEstimate | None = None
        self.error: PatchmillError | None = None
        self._layout_worker = plugin.create_worker()
        self._trial_worker = plugin.create_worker()
        self._trial_timer = plugin.timer(self, TRIAL_DELAY_MS, self._start_trial)
        self._layout: LayoutResult | None = None
        self._cached_grid: tuple[Any, PreviewGrid] | None = None
        self._measured_size: tuple[Any, float] = None, 0  # (`_compression_key`, bytes/pixel)
        plugin.on_close(self.stop)  # cancels both workers first, since they share a cancel flag

    def stop(self) -> None:
        self._trial_timer.stop()
        self._layout_worker.cancel()
        self._trial_worker.cancel()

    def start(self, make_job: Callable[[], AlgorithmJob], revision: Any) -> None:
        """Estimate a new job.

        `revision` is a cache key for changes to the area or imagery that leave the recipe
        unchanged.
        """
        self.stop()
        host = self._layout_worker.new_host()
        try:
            reader = make_job().recipe_reader(host)
        except PatchmillError as error:
            self._on_layout_error(error)
            return
        work = partial(self._lay_out_patches, reader, host, revision)
        self._layout_worker.submit(work, self._on_layout, self._on_layout_error)

    def _lay_out_patches(
        self, reader: Callable[[], Recipe], host: Host, revision: Any
    ) -> LayoutResult:
        recipe = reader()
        imagery_grid = self._preview_grid(recipe, host, revision)
        size = recipe.sampler.patch_size
        positions = preview_positions(imagery_grid, recipe.sampler, host)
        measured_key, bytes_per_pixel = self._measured_size
        if measured_key != _compression_key(recipe):
            bytes_per_pixel = imagery_grid.pixel_bytes * DEFAULT_COMPRESSION_RATIO
        estimate = JobEstimate(
            grid=imagery_grid.grid,
            patch_size=size,
            patch_metres=patch_metres(imagery_grid.grid, size),
            positions=positions,
            patch_count=None if positions is None else len(positions),
            disk_bytes=None if positions is None else len(positions) * size**2 * bytes_per_pixel,
            zoom=imagery_grid.tiles[0][0] if imagery_grid.tiles else None,
            tile_notes=describe_tiles(
                imagery_grid.tiles, imagery_grid.grid, recipe.sampler, positions
            ),
        )
        return LayoutResult(recipe, host, estimate)

    def _preview_grid(self, recipe: Recipe, host: Host, revision: Any) -> PreviewGrid:
        """Return the grid of the imagery in the area. Cached, as opening the imagery is slow."""
        sampler = recipe.sampler if recipe.sampler.origin else None
        transforms = recipe.transform, host.project_transforms()
        key = revision, recipe.imagery, recipe.grid, recipe.region, transforms, sampler
        if self._cached_grid is None or self._cached_grid[0] != key:
            self._cached_grid = key, preview_grid(recipe, host)
        return self._cached_grid[1]

    def _on_layout(self, layout: LayoutResult) -> None:
        self._layout, self.estimate, self.error = layout, layout.estimate, None
        self._trial_timer.start()
        self.changed.emit()

    def _start_trial(self) -> None:
        if self._layout:
            work = partial(self._run_trial, *self._layout)
            self._trial_worker.submit(work, self._on_trial, self._on_trial_error)

    def _run_trial(self, recipe: Recipe, host: Host, estimate: JobEstimate) -> JobEstimate:
        with error_subject("writer"):
            require_usable(recipe.folder)
        if recipe.transform is None and (recipe.folder / MANIFEST_NAME).exists():
            # An existing dataset keeps its coordinate operations, so do not ask about them.
            recipe = replace(recipe, transform=Transform(project_crs=host.project_transforms().crs))
        plan = make_plan(recipe, host)
        patch_count, disk_bytes = estimate_output(plan, host)
        if patch_count:
            bytes_per_pixel = disk_bytes / patch_count / estimate.patch_size**2
            self._measured_size = _compression_key(recipe), bytes_per_pixel
        return replace(
            estimate,
            positions=plan.positions,
            patch_count=patch_count,
            disk_bytes=disk_bytes,
            image_format=plan.writer.image_format,
            label_notes=plan.report.lines("features", examples=False),
            value_counts=[item.value_counts for item in plan.labels.values() if item.value_counts],
            warnings=[*plan.report.warnings, *disk_space_warnings(recipe.folder, disk_bytes)],
        )

    def _on_trial(self, estimate: JobEstimate) -> None:
        self.estimate = estimate
        self.changed.emit()

    def _on_layout_error(self, error: PatchmillError) -> None:
        self.estimate, self.error = None, error
        self.changed.emit()

    def _on_trial_error(self, error: PatchmillError) -> None:
        self.error = error
        self.changed.emit()


class PatchGrid(QObject):
    """Draws the patches in view. One is filled, to show the size where patches overlap."""

    redrawn = pyqtSignal()

    def __init__(self, plugin: PluginContext, parent: QObject) -> None:
        super().__init__(parent)
        self._plugin = plugin
        self._estimate: JobEstimate | None = None
        self.outlines = plugin.rubber_band(QColor(*GRID_COLOUR), width=1)
        self.highlight = plugin.rubber_band(QColor(*GRID_COLOUR), fill=60)
        self.is_aggregated = False
        redraw = plugin.timer(self, 30, self._draw)
        plugin.connect(plugin.canvas.extentsChanged, redraw.start)
        plugin.connect(plugin.canvas.destinationCrsChanged, redraw.start)

    def show(self, estimate: JobEstimate | None) -> None:
        self._estimate = estimate
        self._draw()

    def _draw(self) -> None:
        self.outlines.reset(POLYGON)
        self.highlight.reset(POLYGON)
        estimate, self.is_aggregated = self._estimate, False
        if estimate and estimate.positions is not None:
            size = estimate.patch_size
            rows, cols = self._in_view(estimate, *estimate.positions.T)
            self.is_aggregated = len(rows) > MAX_DRAWN_PATCHES
            if self.is_aggregated:
                rows, cols, size = _aggregate(rows, cols, size)
            elif len(rows):
                centre = [(abs(rows - rows.mean()) + abs(cols - cols.mean())).argmin()]
                self._set_squares(self.highlight, estimate.grid, rows[centre], cols[centre], size)
            if len(rows):
                self._set_squares(self.outlines, estimate.grid, rows, cols, size)
        self.redrawn.emit()

    def _in_view(self, estimate: JobEstimate, rows: Array, cols: Array) -> tuple[Array, Array]:
        view = self._plugin.view_extent(crs_from_string(estimate.grid.crs))
        edges = view.xMinimum(), view.yMinimum(), view.xMaximum(), view.yMaximum()
        if view.isEmpty() or not np.isfinite(edges).all():
            return rows, cols
        window = estimate.grid.window_covering(edges)
        is_visible = (rows > window.row - estimate.patch_size) & (rows < window.bottom)
        is_visible &= (cols > window.col - estimate.patch_size) & (cols < window.right)
        return rows[is_visible], cols[is_visible]

    def _set_squares(self, band: Any, grid: Grid, rows: Array, cols: Array, size: int) -> None:
        """Draw squares of `size` pixels, with these top-left corners, in a rubber band."""
        pixels = np.column_stack([cols, rows])[:, None] + CORNERS * size
        rings = grid.to_world(pixels.reshape(-1, 2)).reshape(-1, 5, 2)
        geometry = to_qgs_geometry(shapely.multipolygons(shapely.polygons(rings)))
        crs = crs_from_string(grid.crs)
        band.setToGeometry(self._plugin.transformed(geometry, crs, self._plugin.crs), None)


def _aggregate(rows: Array, cols: Array, size: int) -> tuple[Array, Array, int]:
    """Return the rows, columns and size of a few larger squares that cover the patch origins."""
    top, left = rows.min(), cols.min()
    side = (int(max(rows.max() - top, cols.max() - left)) // (BLOCKS_ACROSS * size) + 1) * size
    occupied = np.zeros((BLOCKS_ACROSS, BLOCKS_ACROSS), bool)
    occupied[(rows - top) // side, (cols - left) // side] = True
    block_rows, block_cols = np.nonzero(occupied)
    return top + block_rows * side, left + block_cols * side, side


def _compression_key(recipe: Recipe) -> Any:
    """Return the settings that a measured size per pixel is valid for."""
    return recipe.task, recipe.imagery, recipe.writer.image_format
