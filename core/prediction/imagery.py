"""Opening the imagery to predict on, with the bands, values and pixel size of the patches.

A scene is imagery on one grid. A collection's own imagery has a scene for each site.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from ..cut.generate import require_readable_by_workers
from ..cut.pinning import patch_origin, pin_recipe
from ..dataset.manifest import Manifest
from ..dataset.settings import Sampler
from ..errors import InputError, PatchmillError, error_subject
from ..grid import Array, Grid
from ..host import Host
from ..parallel.progress import Progress
from ..raster import lattice
from ..raster.identity import identity
from ..raster.source import Profile, Source
from ..raster.warp import footprint
from ..recipe import Recipe
from ..remedies import remedy
from ..report import Report
from ..sites.site_list import list_sites
from ..sources.aligned import (
    AlignedSource,
    GridSpec,
    apply_stretch,
    open_imagery,
    with_common_nodata,
)
from ..sources.area import Area, read_area, site_area
from ..sources.base import Imagery, OpenContext
from ..sources.geotiff.band_selection import colours_of
from ..sources.geotiff.settings import band_key
from ..sources.registry import open_source
from ..sources.settings import Region, Stretch, TargetGrid
from ..vector.transform_context import TransformContext
from . import alike
from .other_imagery import ImageryChoice, other_blocks
from .training import Training, saved_recipe
from .values import require_same_values, with_same_types

GIVE_IMAGERY = "Give the imagery " + remedy(
    cli="with --imagery.", python="as imagery=.", algorithm="as IMAGERY.", dock="under 'Imagery'."
)


@dataclass(frozen=True)
class Scene:
    name: str  # of the site; empty if there is only one scene
    grid: Grid
    sources: list[Source]  # as the patches store them. They can be read beyond the grid's edges.
    area: Array | None  # the polygons to predict in, in pixels; None for the whole grid
    joined: tuple[Scene, ...] = ()  # the scenes that it is a mosaic of

    def identity(self) -> str:
        """Return a text that stays equal for as long as the scene's pixels do."""
        if self.joined:  # a mosaic has the fingerprint of only its first source
            return ascii([scene.identity() for scene in self.joined])
        sources = [(identity(source.profile), source.profile.notes) for source in self.sources]
        area = [] if self.area is None else [shape.wkb for shape in self.area]
        return ascii([self.grid, sources, area])


class Request(NamedTuple):
    """Which imagery a scene shows."""

    blocks: Sequence[Imagery]
    manifest: Manifest  # whose patches the imagery must be like
    area: Area | None
    transforms: TransformContext
    target: Callable[[Imagery], TargetGrid | None]  # given the first block
    origin: tuple[float, ...] | None = None  # the corner of any one pixel, for a warped grid


def open_scenes(
    training: Training, choice: ImageryChoice, region: Region | None, host: Host, report: Report
) -> list[Scene]:
    """Open `choice`, or else the dataset's own imagery, in `region` or else in its own area."""
    opener = _Opener(training, host, report)
    with error_subject("imagery"):
        return [opener.other(choice, region)] if choice else opener.own(region)


@dataclass(frozen=True)
class _Opener:
    training: Training
    host: Host
    report: Report

    @property
    def _dataset_folder(self) -> Path:
        """The folder that a search for rasters must leave out."""
        return (self.training.collection or self.training).folder.resolve()

    def other(self, choice: ImageryChoice, region: Region | None) -> Scene:
        return self._resampled(other_blocks(self.training, choice), region)

    def own(self, region: Region | None) -> list[Scene]:
        collection = self.training.collection
        if collection is None:
            raise InputError(
                f"The dataset that {self.training.folder} was exported from is not beside it. "
                + GIVE_IMAGERY
            )
        if region and collection.listing.job:  # its imagery reaches beyond its sites
            recipe = pin_recipe(self._recipe(collection.folder), collection.manifests[0])
            return [self._resampled(recipe.imagery, region)]
        recipes, sites = self._site_recipes(), collection.sites
        if region and len(sites) > 1:
            area = self._area(region, TransformContext(None, self.host))
            box = Grid.from_bounds(area.box_crs, area.box)
            sites = [s for s in sites if s.manifest.grid and footprint(box, s.manifest.grid).area]
            if not sites:
                raise InputError(
                    f"The area misses all sites of {collection.folder}. " + GIVE_IMAGERY
                )
        scenes: dict[str, Scene] = {}
        progress = Progress(self.host, len(sites), "sites opened")
        for site in sites:
            self.host.stop_if_cancelled()
            with site.named_errors():
                recipe = recipes.get(site.name) or self._recipe(site.manifest.folder)
                scene = self._own_scene(pin_recipe(recipe, site.manifest), site.manifest, region)
            # In one area, sites that were cut from the same imagery are the same scene.
            scenes.setdefault(
                scene.identity() if region else site.name, replace(scene, name=site.name)
            )
            progress.advance()
        return list(scenes.values())

    def _recipe(self, folder: Path) -> Recipe:
        if (recipe := saved_recipe(folder)) is None:
            raise InputError(f"{folder} does not record where its imagery is. " + GIVE_IMAGERY)
        return recipe

    def _site_recipes(self) -> dict[str, Recipe]:
        """Return the recipe of each site, by name, if one job made them all."""
        collection = self.training.collection
        if not (collection and collection.listing.job):
            return {}
        recipe, keys = self._recipe(collection.folder), collection.listing.job.keys
        return {site.name: site.recipe for site in list_sites(recipe, keys, self.host, Report())}

    def _own_scene(self, recipe: Recipe, manifest: Manifest, region: Region | None) -> Scene:
        transforms = TransformContext(recipe.transform, self.host)
        if region is None and recipe.site and recipe.site.feature:
            area: Area | None = site_area(recipe.site.feature, transforms)
        else:
            chosen = region or recipe.region
            area = self._area(chosen, transforms) if chosen else None
        like = self.training.manifest if self.training.export else manifest
        origin = recipe.sampler.origin or patch_origin(manifest)
        request = Request(recipe.imagery, like, area, transforms, lambda _: recipe.grid, origin)
        return self._open(request)

    def _area(self, region: Region, transforms: TransformContext) -> Area:
        with error_subject("region"):
            return read_area(region, self.host, self.report, transforms)

    def _resampled(self, blocks: Sequence[Imagery], region: Region | None) -> Scene:
        """Open imagery on its own grid if that has the patches' pixel size, and else warp it."""
        transforms = TransformContext(None, self.host)
        area = self._area(region, transforms) if region else None
        if blocks[0].needs_area and area is None:
            with error_subject("region"):
                raise InputError("This imagery has no end, so give an area to predict in.")
        context = OpenContext(area, self._dataset_folder, self.host, Report())
        manifests, original = (
            self.training.manifests,
            self._own_profile(0) if self._was_resampled else None,
        )

        def target(first: Imagery) -> TargetGrid | None:
            profile = open_source(first, context).profile
            return alike.target_grid(profile, area, manifests, original, self.report)

        blocks = [self._in_colour_order(block, n, context) for n, block in enumerate(blocks)]
        return self._open(Request(blocks, manifests[0], area, transforms, target))

    def _in_colour_order(self, block: Any, index: int, context: OpenContext) -> Imagery:
        """Order bands like those of the dataset's source, if only colour tags tell them apart."""
        wanted = self.training.manifest.sources[index].bands
        own = self._own_block(index)
        is_chosen = own is not None and getattr(block, "bands", None) != getattr(own, "bands", None)
        ordered: Imagery = block
        if block.can_be_mosaic and block != own and not is_chosen:
            with suppress(PatchmillError):  # opening it for the run says what is wrong
                profile = open_source(block, context).profile
                if not alike.are_named([*wanted, *(band.name for band in profile.bands)]):
                    original = None if alike.are_named(wanted) else self._own_profile(index)
                    colours = colours_of(original) if original else map(band_key, wanted)
                    ordered = alike.in_colour_order(block, profile, list(colours))
        return ordered

    @cached_property
    def _saved_recipe(self) -> Recipe | None:
        """The recipe of the dataset or the collection, or else of its first site."""
        if collection := self.training.collection:
            with suppress(PatchmillError):
                return saved_recipe(collection.folder) or saved_recipe(
                    collection.manifests[0].folder
                )
        return None

    @property
    def _was_resampled(self) -> bool:
        return bool(self._saved_recipe and self._saved_recipe.grid)

    def _own_block(self, index: int) -> Imagery | None:
        return self._saved_recipe.imagery[index] if self._saved_recipe else None

    def _own_profile(self, index: int) -> Profile | None:
        """Return the profile of one of the dataset's sources, if its files are at hand."""
        with suppress(PatchmillError):
            if (block := self._own_block(index)) and block.local_paths():
                context = OpenContext(None, self._dataset_folder, self.host, Report())
                return open_source(block, context).profile
        return None

    def _open(self, request: Request) -> Scene:
        manifest, area, size = request.manifest, request.area, self.training.patch_size
        # A stride of 1 keeps the origin's pixels, without growing the grid to whole patches.
        sampler = Sampler(patch_size=size, stride=1, origin=request.origin)

        def open_blocks(blocks: Sequence[Imagery]) -> list[AlignedSource]:
            unstretched = [replace(block, stretch=None) for block in blocks]
            target = request.target(unstretched[0])
            spec = GridSpec(area, target, sampler, True, request.transforms)
            return open_imagery(unstretched, spec, self._dataset_folder, self.host, self.report)

        imagery = alike.with_same_bands(request.blocks, open_blocks, manifest)
        polygons = _polygons(area, imagery[0].native_grid, size)
        require_same_values(request.blocks, imagery, manifest, polygons, self.host, self.report)
        stretched = [replace(b, stretch=_stretch(manifest, b.name)) for b in request.blocks]
        apply_stretch(imagery, stretched, None, self.host)
        if manifest.extension and not manifest.is_legacy:
            is_stacked = manifest.writer.stack_sources
            if is_stacked or self.training.task.detects_change:
                imagery = with_common_nodata(imagery, is_stacked=is_stacked)
        imagery = with_same_types(request.blocks, imagery, manifest)
        require_readable_by_workers(request.blocks, imagery, self.host)
        sources = [_readable_anywhere(item, size) for item in imagery]
        return Scene("", imagery[0].native_grid, sources, polygons)


def _stretch(manifest: Manifest, source: str | None) -> Stretch | None:
    limits = manifest.source_notes(source or "image").get("stretch")
    return Stretch(min=tuple(limits["min"]), max=tuple(limits["max"])) if limits else None


def _polygons(area: Area | None, grid: Grid, patch_size: int) -> Array | None:
    polygons = area.in_pixels(grid) if area else None
    if area and polygons is not None and not area.settings.clip:  # whole patches were labelled
        return np.asarray(shapely.buffer(polygons, patch_size * math.sqrt(2)))
    return polygons


def _readable_anywhere(item: AlignedSource, patch_size: int) -> Source:
    """Return a source that fills a window with the imagery around a small area, or pads it."""
    grid = item.source.profile.grid
    if item.surroundings and min(grid.window.shape) < patch_size:
        return item.surroundings
    return lattice.Regridded(item.source, grid, lattice.Alignment(1, 0, 0))
