"""A live estimate of what the form's job will produce.

It has two stages: the patch positions, which are quick, and then a trial that reads the labels and
cuts a few patches.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from qgis.PyQt.QtCore import QObject, pyqtSignal

from ...core.cut.estimate import (
    PreviewGrid,
    describe_tiles,
    disk_space_warnings,
    estimate_output,
    patch_metres,
    preview_anchors,
    preview_grid,
)
from ...core.cut.folder import require_usable
from ...core.cut.plan import make_plan
from ...core.dataset.manifest import MANIFEST_NAME
from ...core.errors import PatchmillError, error_subject
from ...core.grid import Array, Grid
from ...core.host import Host
from ...core.recipe import Recipe
from ...core.vector.settings import Transform
from ...processing_provider.host import DockFeedback, QgisHost
from ..context import PluginContext
from ..jobs import AlgorithmJob
from ..widgets.basic import single_shot_timer

TRIAL_DELAY_MS = 350  # after the last change
DEFAULT_COMPRESSION_RATIO = 0.8  # bytes on disk for each byte of imagery


@dataclass(frozen=True)
class JobEstimate:
    grid: Grid
    size: int  # of a patch, in pixels
    metres: tuple[float, float]  # a patch's width and height on the ground
    # The (row, col) of each patch. None until the trial, if the positions depend on the labels.
    anchors: Array | None
    patches: int | None
    disk_bytes: float | None
    zoom: int | None = None
    tiles: list[str] = field(default_factory=list)
    image_format: str | None = None  # this and the fields below are set by the trial
    label_notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Preview(QObject):
    changed = pyqtSignal()

    def __init__(self, plugin: PluginContext, parent: QObject) -> None:
        super().__init__(parent)
        self.estimate: JobEstimate | None = None
        self.error: PatchmillError | None = None
        self._layout_worker = plugin.create_worker()
        self._trial_worker = plugin.create_worker()
        self._trial_timer = single_shot_timer(self, TRIAL_DELAY_MS, self._start_trial)
        self._feedback = DockFeedback()
        self._trial_inputs: tuple[Recipe, Host] | None = None
        self._cached_grid: tuple[Any, PreviewGrid] | None = None
        self._measured_size: tuple[Any, float] = None, 0  # a compression key, and bytes per pixel
        plugin.on_close(self.stop)

    @property
    def is_busy(self) -> bool:
        return (
            self._layout_worker.is_busy
            or self._trial_worker.is_busy
            or self._trial_timer.isActive()
        )

    def stop(self) -> None:
        self._feedback.cancel()
        self._trial_timer.stop()
        self._layout_worker.cancel()
        self._trial_worker.cancel()

    def start(self, make_job: Callable[[], AlgorithmJob], revision: Any) -> None:
        """Estimate a new job.

        `revision` must change whenever the area or imagery changes in a way that the recipe does
        not show.
        """
        self.stop()
        self._feedback = DockFeedback()
        host = QgisHost(self._feedback)
        try:
            job = make_job()
            read = job.algorithm.recipe(job.checked_values(), host)
        except PatchmillError as error:
            self._on_error(error, keep_estimate=False)
            return
        work = partial(self._lay_out_patches, read, host, revision)
        self._layout_worker.submit(
            work, self._on_layout, partial(self._on_error, keep_estimate=False)
        )

    def _lay_out_patches(
        self, read: Callable[[], Recipe], host: Host, revision: Any, _: Host
    ) -> tuple[Recipe, Host, JobEstimate]:
        recipe = read()
        area = self._preview_grid(recipe, host, revision)
        size = recipe.sampler.patch_size
        anchors = preview_anchors(area, recipe.sampler, host)
        measured_key, bytes_per_pixel = self._measured_size
        if measured_key != _compression_key(recipe):
            bytes_per_pixel = area.pixel_bytes * DEFAULT_COMPRESSION_RATIO
        estimate = JobEstimate(
            grid=area.grid,
            size=size,
            metres=patch_metres(area.grid, size),
            anchors=anchors,
            patches=None if anchors is None else len(anchors),
            disk_bytes=None if anchors is None else len(anchors) * size**2 * bytes_per_pixel,
            zoom=area.tiles[0][0] if area.tiles else None,
            tiles=describe_tiles(area.tiles, area.grid, recipe.sampler, anchors),
        )
        return recipe, host, estimate

    def _preview_grid(self, recipe: Recipe, host: Host, revision: Any) -> PreviewGrid:
        """Return the grid of the imagery in the area, cached since it means opening the imagery."""
        key = (
            revision,
            recipe.imagery,
            recipe.grid,
            recipe.region,
            recipe.transform,
            host.project_transforms(),
            recipe.sampler if recipe.sampler.origin else None,
        )
        if self._cached_grid is None or self._cached_grid[0] != key:
            self._cached_grid = key, preview_grid(recipe, host)
        return self._cached_grid[1]

    def _on_layout(self, layout: tuple[Recipe, Host, JobEstimate]) -> None:
        recipe, host, self.estimate = layout
        self._trial_inputs, self.error = (recipe, host), None
        self._trial_timer.start()
        self.changed.emit()

    def _start_trial(self) -> None:
        if self._trial_inputs and self.estimate:
            work = partial(self._run_trial, *self._trial_inputs, self.estimate)
            self._trial_worker.submit(
                work, self._on_trial, partial(self._on_error, keep_estimate=True)
            )

    def _run_trial(self, recipe: Recipe, host: Host, estimate: JobEstimate, _: Host) -> JobEstimate:
        with error_subject("writer"):
            require_usable(recipe.folder)
        if recipe.transform is None and (recipe.folder / MANIFEST_NAME).exists():
            # An existing dataset keeps its coordinate operations, so do not ask about them.
            recipe = replace(recipe, transform=Transform(project_crs=host.project_transforms().crs))
        plan = make_plan(recipe, host)
        kept, disk = estimate_output(plan, host)
        if kept:
            self._measured_size = _compression_key(recipe), disk / kept / estimate.size**2
        return replace(
            estimate,
            anchors=plan.anchors,
            patches=kept,
            disk_bytes=disk,
            image_format=plan.writer.image_format,
            label_notes=plan.report.lines("features", examples=False),
            warnings=[*plan.report.warnings, *disk_space_warnings(recipe.folder, disk)],
        )

    def _on_trial(self, estimate: JobEstimate) -> None:
        self.estimate = estimate
        self.changed.emit()

    def _on_error(self, error: PatchmillError, *, keep_estimate: bool) -> None:
        self.error = error
        if not keep_estimate:
            self.estimate = None
        self.changed.emit()


def _compression_key(recipe: Recipe) -> Any:
    """Return the settings that a measured size per pixel is valid for."""
    return recipe.task, recipe.imagery, recipe.writer.image_format
