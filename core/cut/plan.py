"""A recipe with its inputs read and its patches placed: all that is known before cutting."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..dataset.manifest import EXTENSION_FORMAT, MANIFEST_VERSION
from ..dataset.settings import PAD_WITH_IMAGERY, Sampler, Writer
from ..errors import EmptyError, RecipeError, error_subject
from ..formats.json_schema import EXTENSION_KEY
from ..grid import Array, Grid, Window
from ..host import Host
from ..labels.label_set import LabelContext
from ..labels.reading import LabelSets, read_label_sets
from ..raster.identity import identity
from ..recipe import Recipe
from ..report import Reason, Report
from ..settings.blocks import extension_values, mapcv_values
from ..sources.aligned import AlignedSource, GridSpec, open_imagery
from ..sources.area import Area, read_area
from ..tasks.base import Task
from ..vector.polygons import PolygonLayer
from ..vector.transform_context import TransformContext
from ..version import version
from . import grouping, layout
from .anchors import assign_regions, sample_anchors
from .fingerprints import basis_of, digest
from .job import Known, PatchJob
from .recorded_transform import dump_transform
from .splitting import read_split_polygons


@dataclass(frozen=True)
class DatasetPlan:
    recipe: Recipe
    writer: Writer  # with its formats chosen
    area: Area | None
    imagery: list[AlignedSource]
    labels: LabelSets
    task: Task
    layout: layout.Layout
    anchors: Array
    regions: Array | None  # per anchor, when the area is polygons
    chunks: list[Array]  # anchor numbers
    split_polygons: PolygonLayer | None
    report: Report

    @property
    def grid(self) -> Grid:
        return self.imagery[0].native_grid

    @property
    def pixel_bytes(self) -> int:
        return sum(item.source.profile.pixel_bytes for item in self.imagery)

    def tiles(self, chunk: Array) -> list[Array]:
        """Return the anchor numbers of each of a chunk's jobs."""
        size, first = self.recipe.sampler.patch_size, self.imagery[0].source.profile
        rows = self.recipe.imagery[0].chunk_rows
        shape = grouping.tile_shape(
            size, rows, self.pixel_bytes, first.block_shape[1], self.grid.width
        )
        tiles = grouping.tiles(self.anchors[chunk], shape, size * size * self.pixel_bytes)
        return [chunk[tile] for tile in tiles]

    def job(self, numbers: Array, folder: Path | None, known: Known | None = None) -> PatchJob:
        anchors = self.anchors[numbers]
        task = self.task.restricted_to(self.window_of(numbers))
        own = {n: known[n] for n in numbers.tolist() if n in known} if known else {}
        return PatchJob(numbers, anchors, self.imagery, task, self.layout, folder, own)

    def jobs_for(self, numbers: Array, folder: Path | None, known: Known) -> Iterator[PatchJob]:
        if not len(numbers):
            return
        if (whole := self.job(numbers, folder, known)).blank_reason:
            yield whole  # so the time follows the labelled area
            return
        for tile in self.tiles(numbers):
            yield self.job(tile, folder, known)

    def jobs(self, first_chunk: int, folder: Path) -> Iterator[PatchJob]:
        for chunk in self.chunks[first_chunk:]:
            yield from self.jobs_for(chunk, folder, {})

    def window_of(self, numbers: Array) -> Window:
        anchors, size = self.anchors[numbers], self.recipe.sampler.patch_size
        return Window.from_shape((np.ptp(anchors, axis=0) + size).tolist()).shifted(
            *anchors.min(axis=0).tolist()
        )

    @cached_property
    def inputs(self) -> dict[str, str]:
        """Digests of what decides the patches, by content and in parts that a message can name."""
        sampler, task = self.recipe.sampler, self.task
        extras, sources = extension_values(self.recipe.options), self._source_blocks()
        sources = [
            block | {"fingerprint": identity(item.source.profile, sampler.patch_size)}
            for block, item in zip(sources, self.imagery, strict=True)
        ]
        parts = {
            "task": [self.recipe.task, task.options_block, task.ignore_index, extras],
            "imagery": [[s | {"patch_shape": None, "bands": None} for s in sources], self._notes()],
            "labels": [labels.content() for labels in self.labels.values()],
            "sampler": _sampler_block(replace(sampler, origin=None)),
            "patch positions": [self.anchors_digest, self.imagery[0].covered, self._known_area()],
            "file formats": layout.writer_block(self.writer, task),
        }
        if transform := dump_transform(self.recipe.transform):
            parts["labels"] = [parts["labels"], transform]
        return {key: digest(part) for key, part in parts.items()}

    @cached_property
    def anchors_digest(self) -> str:
        order = np.concatenate([np.append(chunk, -1) for chunk in self.chunks] or [np.array([-1])])
        numbers = hashlib.sha256(np.append(self.anchors, order).astype("<i8").tobytes())
        regions = None if self.regions is None else self.regions.tolist()
        return digest([numbers.hexdigest(), regions, self.grid.transform])

    def manifest_head(self) -> dict[str, Any]:
        head: dict[str, Any] = {
            "version": MANIFEST_VERSION,
            "mapcv_version": None,
            "complete": False,
            "task": self.recipe.task,
            "sources": self._source_blocks(),
            "target": self.task.manifest_block(),
            "writer": layout.writer_block(self.writer, self.task),
            "sampler": _sampler_block(self.recipe.sampler),
        }
        if self.area and self.area.polygons:
            region = {
                "aoi_sha256": self.area.polygons.sha256,
                "name_field": self.area.settings.name_field,
                "layer": self.area.polygons.ref.layer,
            }
            head["region"] = {key: value for key, value in region.items() if value}
        head[EXTENSION_KEY] = {
            "format": EXTENSION_FORMAT,
            "version": version(),
            "sources": {name: its for name, its in self._notes().items() if its},
            "inputs": self.inputs,
            "basis": basis_of(self),
            "folders": [output.folder for output in self.layout.outputs],
            "skipped": self.report.to_json(),
            "progress": {"chunks": 0, "labelled": 0, "skipped": {}},
        }
        owed = [item.source.profile.credit for item in self.imagery]
        owed += [labels.credit for labels in self.labels.values()]
        if lines := [*dict.fromkeys(filter(None, owed))]:
            head[EXTENSION_KEY]["credits"] = lines
        return head

    def mapcv_could_continue(self) -> bool:
        """Say whether mapcv would judge the dropped patches as we did."""
        recipe = self.recipe
        blocks = [recipe.sampler, recipe.options, *recipe.imagery, *recipe.label_blocks.values()]
        has_notes = any(item.source.profile.notes for item in self.imagery)
        has_surroundings = any(item.surroundings for item in self.imagery)
        has_unknown = any(self._known_area()) or not recipe.task_class.can_ignore_pixels
        is_ours = has_notes or has_surroundings or has_unknown or recipe.grid
        return not (is_ours or any(map(extension_values, blocks)))

    def _known_area(self) -> list[str | None]:
        return [labels.area_digest for labels in self.labels.values()]

    def _source_blocks(self) -> list[dict[str, Any]]:
        size = self.recipe.sampler.patch_size
        return [layout.source_block(item, self.writer, size) for item in self.imagery]

    def _notes(self) -> dict[str, Any]:
        return {item.name: layout.source_notes(item.source.profile) for item in self.imagery}


def make_plan(
    recipe: Recipe, host: Host, imagery: list[AlignedSource] | None = None
) -> DatasetPlan:
    """Read a recipe's inputs and place its patches. `imagery` stands in for the recipe's own."""
    recipe, report = (
        replace(recipe, sampler=recipe.task_class.with_sampler_defaults(recipe.sampler)),
        Report(),
    )
    routes = TransformContext(recipe.transform, host)
    with error_subject("region"):
        area = read_area(recipe.region, host, report, routes) if recipe.region else None
    with error_subject("imagery"):
        frame = GridSpec(area, recipe.grid, recipe.sampler, _shows_surroundings(recipe), routes)
        imagery = imagery or open_imagery(recipe.imagery, frame, recipe.folder, host, report)
        writer = layout.resolved_writer(recipe, imagery)
        _check_pair(recipe, imagery, report)
        if writer.stack_sources:
            imagery = layout.stackable(imagery, writer)
    grid, size = imagery[0].native_grid, recipe.sampler.patch_size

    task_class, known = recipe.task_class, area.clip_polygons(grid) if area else None
    use, sources = task_class.label_requirements(recipe.options), [item.source for item in imagery]
    reading = LabelContext(grid, use, host, report, known, routes, sources)
    with error_subject("labels"):
        labels = read_label_sets(recipe.label_blocks, reading, allow_empty=recipe.allow_empty)
        task = task_class(labels, recipe.options, recipe.sampler, report)
    files = layout.make_layout(recipe, writer, imagery, task, report)
    host.stop_if_cancelled()

    features = [item.shapes for item in labels.values() if item.shapes is not None]
    anchors, regions = sample_anchors(grid, recipe.sampler, features, report), None
    if area and (polygons := area.in_pixels(grid)) is not None:
        regions = assign_regions(anchors, size, polygons, area.names, host)
        inside = regions.astype(bool)
        report.add(Reason.PATCHES_OUTSIDE_AREA, int((~inside).sum()))
        anchors, regions = anchors[inside], regions[inside]
    if not len(anchors) and not recipe.allow_empty:
        raise EmptyError(_why_no_anchors(recipe, grid, report))

    stored_bytes = sum(
        len(block["bands"]) * np.dtype(block["dtype"]).itemsize
        for block in (layout.source_block(item, writer, size) for item in imagery)
    )
    rows = recipe.imagery[0].chunk_rows
    chunks = grouping.chunks(anchors, size, rows, stored_bytes, has_polygons=regions is not None)
    drawn = read_split_polygons(recipe.split, host, report)
    drawn = drawn and drawn.with_transforms(routes)
    for warning in routes.warnings(grid):
        report.warn(warning)
    recipe = replace(recipe, transform=routes.to_settings(grid))
    return DatasetPlan(
        recipe, writer, area, imagery, labels, task, files, anchors, regions, chunks, drawn, report
    )


def _shows_surroundings(recipe: Recipe) -> bool:
    """Say whether patches show the imagery beyond the area, which their targets must ignore."""
    can_ignore = all(getattr(b, "ignore_index", True) for b in recipe.label_blocks.values())
    is_asked = recipe.sampler.pad_mode == PAD_WITH_IMAGERY
    return is_asked and recipe.task_class.can_ignore_pixels and can_ignore


def _check_pair(recipe: Recipe, imagery: list[AlignedSource], report: Report) -> None:
    """Files get only a warning, because mapcv takes them."""
    if not recipe.task_class.source_names:
        return
    sources = zip(recipe.imagery, imagery, strict=True)
    before, after = (block.image_identity(item.source.profile) for block, item in sources)
    if before == after:
        if error := recipe.imagery[0].identical_pair_error:
            raise RecipeError(error)
        report.warn("Before and after are the same image.")


def _why_no_anchors(recipe: Recipe, grid: Grid, report: Report) -> str:
    size = recipe.sampler.patch_size
    if report.total("patches"):
        return "\n".join(["No patch overlaps the area's polygons.", *report.lines("patches")])
    if min(grid.window.shape) < size and recipe.sampler.edge_strategy == "drop":
        return (
            f"The area is {grid.width} x {grid.height} pixels, too small for a patch of {size}. "
            "Use a smaller patch size, or the edge strategy pad."
        )
    return "sampler.random_count is 0, so there are no patches."


def _sampler_block(sampler: Sampler) -> dict[str, Any]:
    """A key that mapcv does not know keeps it from continuing what it would get wrong."""
    block, ours = mapcv_values(sampler) | {"stride": sampler.step}, extension_values(sampler)
    if sampler.pad_mode == PAD_WITH_IMAGERY:  # a value that mapcv's reader would refuse
        block["pad_mode"], ours["pad_mode"] = "zero", PAD_WITH_IMAGERY
    return block | {EXTENSION_KEY: ours}
