"""A live estimate of what the form's job will produce.

The estimate has two stages: a quick layout of the patch positions, and then a trial that reads the
labels, cuts a few patches and, if that is quick, filters them all. A job with sites has only the
trial.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from qgis.PyQt.QtCore import QObject, pyqtSignal

from ...core.cut.changes import fits_update
from ...core.cut.estimate import (
    PreviewGrid,
    describe_tiles,
    disk_space_warnings,
    estimate_output,
    patch_metres,
    preview_grid,
    preview_positions,
    tile_counts,
)
from ...core.cut.fingerprints import new_manifest
from ...core.cut.folder import require_usable
from ...core.cut.kept import find_kept
from ...core.cut.label_use import count_in_area, place_labels
from ...core.cut.plan import DatasetPlan, make_plan
from ...core.cut.planning import can_update, plan_update
from ...core.dataset.manifest import MANIFEST_NAME, Manifest
from ...core.errors import PatchmillError, error_subject
from ...core.grid import Array, Bools, Grid
from ...core.host import Host
from ...core.jobs import with_existing_classes
from ...core.labels.coverage import labels_in_no_patch
from ...core.labels.value_counts import ValueCounts
from ...core.recipe import Recipe
from ...core.sites.estimate import estimate_sites_output
from ...core.sites.plan import load_listing, plan_sites
from ...core.vector.settings import Transform
from ..context import PluginContext
from ..jobs import AlgorithmJob
from ..widgets.basic import tr

TRIAL_DELAY_MS = 350  # after the last change
DEFAULT_COMPRESSION_RATIO = 0.8  # bytes on disk for each byte of imagery
MAX_PATCHES_WITH_LABELS = 100_000  # with more, the labels that are in none are not looked for


class PatchLayout(NamedTuple):
    """Where the patches of a dataset or of one site lie."""

    grid: Grid
    positions: Array  # each patch's top-left (row, col)
    is_kept: Bools | None = None  # which of them pass the filters, if that is known


@dataclass(frozen=True)
class JobEstimate:
    """The predicted patches and disk size of a job."""

    patch_size: int  # in pixels
    patch_metres: tuple[float, float]  # width and height on the ground, where they are least
    layouts: list[PatchLayout]  # empty until the trial, if they depend on the labels
    patch_count: int | None
    disk_bytes: float | None
    grid_step: int | None = None  # in pixels; None unless the patches form a regular grid
    zoom: int | None = None
    tile_notes: list[str] = field(default_factory=list)
    image_format: str | None = None  # this and the fields below are set by the trial
    label_notes: list[str] = field(default_factory=list)
    value_counts: list[ValueCounts] = field(default_factory=list)  # of labels from a catalogue
    warnings: list[str] = field(default_factory=list)
    is_exact: bool = False  # whether `patch_count` is
    area_counts: ValueCounts | None = None
    class_ids: dict[str, int] = field(default_factory=dict)  # by name
    unused_labels: list[tuple[str, Any]] = field(default_factory=list)  # each a CRS and a shape
    has_sites: bool = False
    largest_side: float = 0  # of a patch in any site, in metres


class LayoutResult(NamedTuple):
    """The result of the first stage."""

    recipe: Recipe
    host: Host
    estimate: JobEstimate | None  # None for a job with sites


class Preview(QObject):
    """Estimates a job in the background, and emits `changed` after each stage."""

    changed = pyqtSignal()

    def __init__(self, plugin: PluginContext, parent: QObject) -> None:
        super().__init__(parent)
        self.estimate: JobEstimate | None = None
        self.error: PatchmillError | None = None
        self.has_sites = False
        self.is_pending = False  # whether a trial is to come, so `estimate` may be an earlier job's
        self._layout_worker = plugin.create_worker()
        self._trial_worker = plugin.create_worker()
        self._trial_timer = plugin.timer(self, TRIAL_DELAY_MS, self._start_trial)
        self._layout: LayoutResult | None = None
        self._undrawn: PatchmillError | None = None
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
            job = make_job()
            self._undrawn, reader = job.undrawn, job.recipe_reader(host)
        except PatchmillError as error:
            self._on_layout_error(error)
            return
        work = partial(self._lay_out_patches, reader, host, revision)
        self._layout_worker.submit(work, self._on_layout, self._on_layout_error)

    def _lay_out_patches(
        self, reader: Callable[[], Recipe], host: Host, revision: Any
    ) -> LayoutResult:
        recipe = reader()
        if recipe.has_sites:
            return LayoutResult(recipe, host, None)
        imagery_grid = self._preview_grid(recipe, host, revision)
        size = recipe.sampler.patch_size
        positions = preview_positions(imagery_grid, recipe.sampler, host)
        measured_key, bytes_per_pixel = self._measured_size
        if measured_key != _compression_key(recipe):
            bytes_per_pixel = imagery_grid.pixel_bytes * DEFAULT_COMPRESSION_RATIO
        estimate = JobEstimate(
            patch_size=size,
            patch_metres=patch_metres(imagery_grid.grid, size),
            layouts=[] if positions is None else [PatchLayout(imagery_grid.grid, positions)],
            patch_count=None if positions is None else len(positions),
            disk_bytes=None if positions is None else len(positions) * size**2 * bytes_per_pixel,
            grid_step=_grid_step(recipe),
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
        # Otherwise the kept patches would blink with each label that is drawn.
        if not (self.estimate and self._layout and _has_same_positions(self._layout, layout)):
            self.estimate = layout.estimate
        self._layout, self.error, self.is_pending = layout, self._undrawn, True
        self.has_sites = layout.recipe.has_sites
        self._trial_timer.start()
        self.changed.emit()

    def _start_trial(self) -> None:
        if self._layout:
            work = partial(self._run_trial, *self._layout)
            self._trial_worker.submit(work, self._on_trial, self._on_trial_error)

    def _run_trial(self, recipe: Recipe, host: Host, estimate: JobEstimate | None) -> JobEstimate:
        with error_subject("writer"):
            has_collection = recipe.has_sites and load_listing(recipe)
            if not has_collection:
                require_usable(recipe.folder)
        if recipe.transform is None and (
            has_collection or (recipe.folder / MANIFEST_NAME).exists()
        ):
            # An existing dataset keeps its coordinate operations, so do not ask about them.
            recipe = replace(recipe, transform=Transform(project_crs=host.project_transforms().crs))
        if estimate is None:
            return _estimate_sites(with_existing_classes(recipe), host)
        plan = _plan_as_run(recipe, host)
        patch_count, disk_bytes = estimate_output(plan, host)
        if patch_count:
            bytes_per_pixel = disk_bytes / patch_count / estimate.patch_size**2
            self._measured_size = _compression_key(recipe), bytes_per_pixel
        estimate = replace(
            estimate,
            patch_count=patch_count,
            disk_bytes=disk_bytes,
            image_format=plan.writer.image_format,
            label_notes=plan.report.lines("features", examples=False),
            value_counts=_value_counts([plan]),
            warnings=[*plan.report.warnings, *disk_space_warnings(recipe.folder, disk_bytes)],
        )
        return _with_patches_and_labels(estimate, [plan], host)

    def _on_trial(self, estimate: JobEstimate) -> None:
        self.estimate, self.is_pending = estimate, False
        self.changed.emit()

    def _on_layout_error(self, error: PatchmillError) -> None:
        self.estimate, self.error, self.has_sites = None, error, False
        self.is_pending = False
        self.changed.emit()

    def _on_trial_error(self, error: PatchmillError) -> None:
        self.estimate = self._layout.estimate if self._layout else None
        self.error, self.is_pending = self._undrawn or error, False
        self.changed.emit()


def _has_same_positions(old: LayoutResult, new: LayoutResult) -> bool:
    if not (old.estimate and new.estimate):
        keys = ("imagery", "sites", "region", "grid", "sampler")
        return all(getattr(old.recipe, key) == getattr(new.recipe, key) for key in keys)
    pairs = zip(old.estimate.layouts, new.estimate.layouts, strict=False)
    return old.recipe.sampler == new.recipe.sampler and all(
        a.grid == b.grid and np.array_equal(a.positions, b.positions) for a, b in pairs
    )


def _plan_as_run(recipe: Recipe, host: Host) -> DatasetPlan:
    """Plan a job with the patch grid and class IDs of the dataset that it would update, if any."""
    with suppress(PatchmillError):  # Run explains why the dataset cannot be updated
        old = Manifest.load_if_exists(recipe.folder)
        if old and can_update(old):
            plan = plan_update(recipe, old, host)
            if fits_update(old, new_manifest(plan, old.folder), plan):
                return plan
    host.stop_if_cancelled()
    return make_plan(recipe, host)


def _with_patches_and_labels(
    estimate: JobEstimate, plans: list[DatasetPlan], host: Host
) -> JobEstimate:
    """Add which patches are kept, and what becomes of the labels."""
    kept = find_kept(plans, host)
    masks = [item.is_kept for item in kept] if kept else [None] * len(plans)
    pairs = list(zip(plans, masks, strict=True))
    if kept and kept[0].is_exact:
        count = sum(int(item.is_kept.sum()) for item in kept)
        size = (estimate.disk_bytes or 0) * count / (estimate.patch_count or 1)
        estimate = replace(estimate, patch_count=count, disk_bytes=size, is_exact=True)
    is_small = sum(len(plan.positions) for plan in plans) <= MAX_PATCHES_WITH_LABELS
    placed = (item for plan, is_kept in pairs for item in place_labels(plan, is_kept))
    tables = [labels.table.class_map for labels in plans[0].labels.values()]
    return replace(
        estimate,
        layouts=[PatchLayout(plan.grid, plan.positions, is_kept) for plan, is_kept in pairs],
        area_counts=count_in_area(plans, host),
        class_ids=next(iter(tables), {}),
        unused_labels=labels_in_no_patch(placed) if kept or is_small else [],
    )


def _grid_step(recipe: Recipe) -> int | None:
    return recipe.sampler.step if recipe.sampler.mode == "grid" else None


def _estimate_sites(recipe: Recipe, host: Host) -> JobEstimate:
    job = plan_sites(recipe, host, None)
    plans, size = job.site_plans, recipe.sampler.patch_size
    patch_count, disk_bytes = estimate_sites_output(job)
    sides = [patch_metres(plan.grid, size) for plan in plans]
    tiles = [tile for plan in plans for tile in tile_counts(plan.imagery)]
    tile_note = tr("At most {} tiles").format(f"{sum(count for _, count in tiles):,}")
    estimate = JobEstimate(
        patch_size=size,
        patch_metres=min(sides),
        layouts=[],
        grid_step=_grid_step(recipe),
        patch_count=patch_count,
        disk_bytes=disk_bytes,
        zoom=tiles[0][0] if tiles else None,
        tile_notes=[tile_note] if tiles else [],
        image_format=plans[0].writer.image_format,
        label_notes=job.report.lines("features", examples=False),
        value_counts=_value_counts(plans),
        warnings=[*job.report.warnings, *disk_space_warnings(recipe.folder, disk_bytes)],
        has_sites=True,
        largest_side=max(map(max, sides)),
    )
    return _with_patches_and_labels(estimate, plans, host)


def _value_counts(plans: list[DatasetPlan]) -> list[ValueCounts]:
    label_sets = (labels for plan in plans for labels in plan.labels.values())
    return [labels.value_counts for labels in label_sets if labels.value_counts]


def _compression_key(recipe: Recipe) -> Any:
    """Return the settings that a measured size per pixel is valid for."""
    return recipe.task, recipe.imagery, recipe.writer.image_format
