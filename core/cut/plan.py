"""The plan: a recipe with its inputs read and its patch positions chosen, ready for cutting.

A position is the row and column of a patch's top-left pixel. A chunk is a group of nearby
positions, and a tile is the part of a chunk that one `PatchJob` cuts. mapcv is the tool whose
dataset format Patchmill writes.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..dataset.header import SamplerExtension, SamplerRecord, SourceRecord
from ..dataset.settings import PAD_WITH_IMAGERY, Sampler, Writer
from ..errors import EmptyError, RecipeError, error_subject
from ..grid import Array, Grid, Window
from ..host import Host
from ..labels.label_set import LabelContext
from ..labels.reading import LabelSets, read_label_sets
from ..raster.identity import identity
from ..recipe import Recipe
from ..report import Reason, Report
from ..settings.blocks import Redo, mapcv_values, patchmill_values
from ..sources.aligned import (
    AlignedSource,
    GridSpec,
    open_imagery,
    with_common_nodata,
    with_nodata_values,
)
from ..sources.area import Area, read_area, site_area
from ..tasks.base import Task
from ..vector.polygons import PolygonLayer
from ..vector.transform_context import TransformContext
from . import grouping, layout
from .digests import digest, non_default_values
from .job import PatchJob, StoredImages
from .pinning import RecordedSource
from .positions import assign_regions, sample_positions
from .recorded_transform import dump_transform
from .splitting import read_split_polygons, split_request

OUTSIDE_AREA = "It lies outside the area."  # why a site gets no patches


@dataclass(frozen=True)
class DatasetPlan:
    """All that is needed to cut a dataset: opened inputs, task, file layout and positions."""

    recipe: Recipe
    writer: Writer  # with its formats chosen
    area: Area | None
    imagery: list[AlignedSource]
    labels: LabelSets
    task: Task
    layout: layout.Layout
    positions: Array  # (n, 2): row and column
    regions: Array | None  # the region's name for each position, if the area is polygons
    chunks: list[Array]  # indices into `positions`
    split_polygons: PolygonLayer | None
    report: Report

    @property
    def grid(self) -> Grid:
        return self.imagery[0].native_grid

    @property
    def is_offline(self) -> bool:
        """Whether the imagery's files are missing, so the manifest describes it instead."""
        return isinstance(self.imagery[0].source, RecordedSource)

    @property
    def pixel_bytes(self) -> int:
        return sum(item.source.profile.pixel_bytes for item in self.imagery)

    @property
    def patch_bytes(self) -> int:
        """The size of one patch's imagery, uncompressed."""
        return self.recipe.sampler.patch_size**2 * self.pixel_bytes

    @property
    def has_slow_imagery(self) -> bool:
        is_remote = any(item.source.profile.is_remote for item in self.imagery)
        return is_remote or any(block.is_slow_to_read for block in self.recipe.imagery)

    def window_of(self, indices: Array) -> Window:
        """Return the bounding window of the patches at these positions."""
        positions, size = self.positions[indices], self.recipe.sampler.patch_size
        row, col = positions.min(axis=0).tolist()
        height, width = (np.ptp(positions, axis=0) + size).tolist()
        return Window(row=row, col=col, height=height, width=width)

    def tiles(self, chunk: Array) -> list[Array]:
        """Divide a chunk's position indices into one group for each job."""
        size, rows = self.recipe.sampler.patch_size, self.recipe.imagery[0].chunk_rows
        block_cols = self.imagery[0].source.profile.block_shape[1]
        shape = grouping.tile_shape(size, rows, self.pixel_bytes, block_cols, self.grid.width)
        tiles = grouping.tiles(self.positions[chunk], shape, size * size * self.pixel_bytes)
        return [chunk[tile] for tile in tiles]

    def job(self, indices: Array, folder: Path | None, stored: StoredImages) -> PatchJob:
        """Return one job for the positions at these indices."""
        positions, task = self.positions[indices], self.task.restricted_to(self.window_of(indices))
        job_stored = {n: stored[n] for n in indices.tolist() if n in stored} if stored else {}
        return PatchJob(indices, positions, self.imagery, task, self.layout, folder, job_stored)

    def jobs_for(
        self, indices: Array, folder: Path | None, stored: StoredImages
    ) -> Iterator[PatchJob]:
        """Yield the jobs for the positions at these indices, one for each tile."""
        if not len(indices):
            return
        if (whole_job := self.job(indices, folder, stored)).unlabelled_drop_reason:
            yield whole_job  # without labels, one job can drop all of these patches quickly
            return
        for tile in self.tiles(indices):
            yield self.job(tile, folder, stored)

    @cached_property
    def input_digests(self) -> dict[str, str]:
        """A digest of each input that affects the patches, by its name in messages."""
        recipe, task, options = self.recipe, self.task, patchmill_values(self.recipe.options)
        records, covered = self.source_records(), self.imagery[0].covered
        for record, item in zip(records, self.imagery, strict=True):
            record.fingerprint = identity(item.source.profile, recipe.sampler.patch_size)
        # These two depend on the file format, which has a digest of its own.
        sources = [record.data | {"patch_shape": None, "bands": None} for record in records]
        inputs = {
            "task": [recipe.task, task.options_block, task.ignore_index, options],
            "imagery": [sources, self.source_notes()],
            "labels": [labels.content() for labels in self.labels.values()],
            "sampler": sampler_record(replace(recipe.sampler, origin=None)).data,
            "patch positions": [self.positions_digest, covered, self._area_digests()],
            "file formats": layout.writer_record(self.writer, task).data,
        }
        if transform := dump_transform(recipe.transform):
            inputs["labels"] = [inputs["labels"], transform]
        settings = [
            non_default_values(recipe, r) for r in (Redo.IMAGES, Redo.TARGETS, Redo.SELECTION)
        ]
        if any(settings):
            inputs["settings"] = settings
        return {name: digest(values) for name, values in inputs.items()}

    @cached_property
    def positions_digest(self) -> str:
        """A digest of the positions, their chunks and regions, and the grid."""
        order = np.concatenate([np.append(chunk, -1) for chunk in self.chunks] or [np.array([-1])])
        sha256 = hashlib.sha256(np.append(self.positions, order).astype("<i8").tobytes())
        regions = None if self.regions is None else self.regions.tolist()
        return digest([sha256.hexdigest(), regions, self.grid.transform])

    @property
    def split_request(self) -> dict[str, Any] | None:
        """The recipe's split settings, as the manifest records them."""
        return split_request(self.recipe.split, self.split_polygons)

    def source_records(self) -> list[SourceRecord]:
        size = self.recipe.sampler.patch_size
        return [layout.source_record(item, self.writer, size) for item in self.imagery]

    def source_notes(self) -> dict[str, dict[str, Any]]:
        return {item.name: layout.source_notes(item.source.profile) for item in self.imagery}

    def mapcv_could_resume(self) -> bool:
        """Return whether mapcv, given this dataset, would drop the same patches as this plan."""
        recipe = self.recipe
        blocks = [recipe.sampler, recipe.options, *recipe.imagery, *recipe.label_blocks.values()]
        has_notes = any(item.source.profile.notes for item in self.imagery)
        has_surroundings = any(item.surroundings for item in self.imagery)
        has_unannotated = any(self._area_digests()) or not recipe.task_class.can_ignore_pixels
        needs_patchmill = has_notes or has_surroundings or has_unannotated or recipe.grid
        return not (needs_patchmill or any(map(patchmill_values, blocks)))

    def _area_digests(self) -> list[str | None]:
        return [labels.area_digest for labels in self.labels.values()]


class OpenImagery(NamedTuple):
    """A recipe's area and imagery, which fix its grid. This is the first half of planning."""

    area: Area | None
    imagery: list[AlignedSource]
    transforms: TransformContext
    report: Report

    @property
    def grid(self) -> Grid:
        return self.imagery[0].native_grid

    def with_common_nodata(self, recipe: Recipe) -> OpenImagery:
        """Give the sources one NoData value, if they are stacked or compared, or are a site's."""
        imagery = self.imagery
        if recipe.writer.stack_sources or recipe.task_class.detects_change:
            imagery = with_common_nodata(imagery, is_stacked=recipe.writer.stack_sources)
        if recipe.site:
            imagery = with_nodata_values(imagery, dict(recipe.site.nodata))
        return self._replace(imagery=imagery)

    def label_context(self, recipe: Recipe, host: Host) -> LabelContext:
        clip = self.area.clip_polygons(self.grid) if self.area else None
        requirements = recipe.task_class.label_requirements(recipe.options)
        sources = [item.source for item in self.imagery]
        site, shape = self.area and self.area.site, (recipe.sampler.patch_size,) * 2
        is_centred = bool(site and site.size and site.window(self.grid).shape == shape)
        return LabelContext(
            self.grid, requirements, host, self.report, clip, self.transforms, sources, is_centred
        )


def make_plan(
    recipe: Recipe, host: Host, imagery: list[AlignedSource] | None = None
) -> DatasetPlan:
    """Read a recipe's inputs and choose the positions. `imagery` replaces the recipe's own."""
    opened = open_area_and_imagery(recipe, host, imagery)
    return finish_plan(recipe, opened if imagery else opened.with_common_nodata(recipe), host)


def open_area_and_imagery(
    recipe: Recipe, host: Host, imagery: list[AlignedSource] | None = None
) -> OpenImagery:
    report, transforms = Report(), TransformContext(recipe.transform, host)
    with error_subject("region"):
        area = read_area(recipe.region, host, report, transforms) if recipe.region else None
        if recipe.site and recipe.site.feature:
            area = site_area(recipe.site.feature, transforms)
    with error_subject("imagery"):
        spec = GridSpec(area, recipe.grid, recipe.sampler, _shows_surroundings(recipe), transforms)
        imagery = imagery or open_imagery(recipe.imagery, spec, recipe.folder, host, report)
    return OpenImagery(area, imagery, transforms, report)


def finish_plan(recipe: Recipe, opened: OpenImagery, host: Host) -> DatasetPlan:
    """Read the labels onto the opened imagery, and choose the formats and the positions."""
    recipe = replace(recipe, sampler=recipe.task_class.with_sampler_defaults(recipe.sampler))
    area, imagery, transforms, report = opened
    with error_subject("imagery"):
        writer = layout.choose_formats(recipe, imagery)
        _check_image_pair(recipe, imagery, report)
    grid, size = imagery[0].native_grid, recipe.sampler.patch_size

    context = opened.label_context(recipe, host)
    may_lack_labels = recipe.allow_empty or bool(recipe.site)  # the job judges all sites together
    with error_subject("labels"):
        labels = read_label_sets(recipe.label_blocks, context, allow_empty=may_lack_labels)
        task = recipe.task_class(labels, recipe.options, recipe.sampler, report)
    file_layout = layout.make_layout(recipe, writer, imagery, task, report)
    host.stop_if_cancelled()

    features = [item.shapes for item in labels.values() if item.shapes is not None]
    positions, regions = sample_positions(grid, recipe.sampler, features, report), None
    if area and (polygons := area.in_pixels(grid)) is not None:
        regions = assign_regions(positions, size, polygons, area.names, host)
        is_inside = regions.astype(bool)
        report.add(Reason.PATCHES_OUTSIDE_AREA, int((~is_inside).sum()))
        positions, regions = positions[is_inside], regions[is_inside]
    if not len(positions) and not recipe.allow_empty:
        raise EmptyError(_no_positions_message(recipe, grid, report))

    records = [layout.source_record(item, writer, size) for item in imagery]
    pixel_bytes = sum(len(record.bands) * np.dtype(record.dtype).itemsize for record in records)
    rows = recipe.imagery[0].chunk_rows
    chunks = grouping.chunks(positions, size, rows, pixel_bytes, has_polygons=regions is not None)
    split_polygons = read_split_polygons(recipe.split, host, report)
    split_polygons = split_polygons and split_polygons.with_transforms(transforms)
    for warning in transforms.warnings(grid):
        report.warn(warning)
    return DatasetPlan(
        recipe=replace(recipe, transform=transforms.to_settings(grid)),
        writer=writer,
        area=area,
        imagery=imagery,
        labels=labels,
        task=task,
        layout=file_layout,
        positions=positions,
        regions=regions,
        chunks=chunks,
        split_polygons=split_polygons,
        report=report,
    )


def sampler_record(sampler: Sampler) -> SamplerRecord:
    """Return the manifest's `sampler` block.

    The extension key stops mapcv from resuming a dataset whose settings it does not support.
    """
    record, extension = SamplerRecord(mapcv_values(sampler)), patchmill_values(sampler)
    record.stride = sampler.step
    if sampler.pad_mode == PAD_WITH_IMAGERY:  # mapcv rejects this value
        record.data["pad_mode"], extension["pad_mode"] = "zero", PAD_WITH_IMAGERY
    record.extension = SamplerExtension(extension)
    return record


def has_ignore_index(recipe: Recipe) -> bool:
    """Return whether every label block has an ignore index."""
    return all(getattr(block, "ignore_index", True) for block in recipe.label_blocks.values())


def _shows_surroundings(recipe: Recipe) -> bool:
    """Return whether patches show the imagery beyond the area, which their targets must ignore."""
    is_requested = recipe.sampler.pad_mode == PAD_WITH_IMAGERY
    return is_requested and recipe.task_class.can_ignore_pixels and has_ignore_index(recipe)


def _check_image_pair(recipe: Recipe, imagery: list[AlignedSource], report: Report) -> None:
    """Raise if before and after are the same image; for files, only warn, as mapcv does."""
    if not recipe.task_class.source_names:
        return
    recipe.imagery[0].check_pair(imagery[0].source.profile, imagery[1].source.profile)
    sources = zip(recipe.imagery, imagery, strict=True)
    before, after = (block.image_identity(item.source.profile) for block, item in sources)
    if before == after:
        if error := recipe.imagery[0].identical_pair_error:
            raise RecipeError(error)
        report.warn("Before and after are the same image.")


def _no_positions_message(recipe: Recipe, grid: Grid, report: Report) -> str:
    size = recipe.sampler.patch_size
    if report.total("patches") and recipe.site:
        return OUTSIDE_AREA
    if report.total("patches"):
        return "\n".join(["No patch overlaps the area's polygons.", *report.lines("patches")])
    if min(grid.window.shape) < size and recipe.sampler.edge_strategy == "drop":
        return (
            f"The area is {grid.width} x {grid.height} pixels, too small for a patch of {size}. "
            "Use a smaller patch size, or the edge strategy pad."
        )
    return "sampler.random_count is 0, so there are no patches."
