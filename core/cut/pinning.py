"""Pinning a recipe to an existing dataset, so that an update keeps what the first run chose.

To pin is to write those choices into the recipe, so that an update is planned like a fresh build.
If the imagery is offline, the manifest's description of it is used instead.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..catalog.layers.settings import LayerSettings
from ..dataset.header import ClassRecord, ImageryFingerprint
from ..dataset.manifest import Manifest
from ..dataset.settings import Sampler
from ..errors import DatasetError, InputError, error_subject
from ..formats.tiff import Band
from ..grid import Array, Grid, Window
from ..labels.classes import ClassTable, normalise
from ..labels.settings import ContinuousLabels, LabelSettings, VectorLabels
from ..raster.lattice import Alignment
from ..raster.source import Pixels, Profile, Source
from ..recipe import Recipe
from ..report import Report
from ..sources.aligned import AlignedSource
from ..sources.base import Imagery
from ..sources.recorded import with_recorded_settings
from .positions import sample_positions
from .recorded_transform import pin_transform


def pin_recipe(recipe: Recipe, old: Manifest) -> Recipe:
    """Return the recipe with a dataset's grid, patch origin, bands, stretch, date and class IDs."""
    recipe = pin_stac_layers(pin_transform(recipe, old), old)
    sampler = recipe.sampler
    if not recipe.site:  # a site has the class IDs of its collection
        recipe = pin_class_ids(recipe, class_records(old))
    if sampler.mode == "grid":
        sampler = replace(sampler, origin=sampler.origin or patch_origin(old))
    imagery, grid = with_recorded_settings(recipe.imagery, recipe.grid, old)
    imagery = tuple(_pin_date(_pin_stretch(block, old), old) for block in imagery)
    return replace(recipe, sampler=sampler, imagery=imagery, grid=grid)


def pin_class_ids(recipe: Recipe, classes: Mapping[str, ClassRecord]) -> Recipe:
    """Return the recipe with the earlier class IDs of each of its label blocks."""
    blocks = recipe.label_blocks.items()
    return recipe.with_label_blocks({key: _pin_ids(b, classes.get(key)) for key, b in blocks})


def pin_stac_layers(recipe: Recipe, old: Manifest | None) -> Recipe:
    """Give each STAC layer the year and the items that a dataset was cut from."""
    if not (old and old.extension.fingerprints):
        return recipe
    labels, recorded = recipe.label_blocks, old.extension.fingerprints.labels
    for key, block in labels.items():
        if isinstance(block, LayerSettings) and key in recorded:
            labels[key] = block.with_record(recorded[key].stac)
    imagery = tuple(
        block.with_record(old.source_fingerprint(block.name or "image").get("stac"))
        if isinstance(block, LayerSettings)
        else block
        for block in recipe.imagery
    )
    return replace(recipe.with_label_blocks(labels), imagery=imagery)


def class_records(manifest: Manifest) -> dict[str, ClassRecord]:
    """Return the latest class IDs of each label set, even if the last run had no class field."""
    records = manifest.extension.earlier_classes
    for key, labels in manifest.extension.fingerprints.labels.items():
        if labels.class_map:
            record = records[key] = ClassRecord()
            record.ids, record.class_map = labels.ids, labels.class_map
    return records


def patch_origin(old: Manifest) -> tuple[float, ...] | None:
    """Return the map coordinates of a patch corner, if a dataset's patches form a regular grid."""
    if not (old.grid and old.sampler.mode == "grid"):
        return None
    return tuple(old.sampler.extension.origin or old.grid.transform[2::3])


def pin_random_positions(sampler: Sampler, grid: Grid, old: Manifest) -> Sampler:
    """Return a random sampler that keeps a dataset's positions when the area or the count changes.

    A new part of the area gets the patches that a new sample puts there. With another seed,
    all positions are drawn again.
    """
    old_grid = old.grid
    is_random = sampler.mode == old.sampler.mode == "random"
    if not (is_random and old_grid and old_grid.crs == grid.crs):
        return sampler
    old_pinned = tuple(map(tuple, old.sampler.extension.positions)) or None
    if sampler.positions not in (None, old_pinned):
        return sampler
    unpinned = replace(sampler, positions=None)
    if sampler.random_seed != old.sampler.random_seed:
        return unpinned
    old_sampler = replace(sampler, positions=old_pinned, random_count=old.sampler.random_count)
    if (old_grid, old_sampler.random_count) == (grid, sampler.random_count):
        return old_sampler

    old_corners = _corners(_sample(old_grid, old_sampler), old_grid)
    old_positions: Array = np.zeros((0, 2), int)
    if old_corners:
        old_positions = _sample(grid, replace(sampler, positions=old_corners))
    if sampler.random_count < old_sampler.random_count:
        old_positions = old_positions[: sampler.random_count]
    new_positions = _sample(grid, unpinned)
    centres = old_grid.to_pixels(grid.to_world(new_positions[:, ::-1] + sampler.patch_size / 2))
    is_in_new_area = ((centres < 0) | (centres > (old_grid.width, old_grid.height))).any(axis=1)
    positions = np.vstack([old_positions, new_positions[is_in_new_area]])
    corners = dict.fromkeys(_corners(positions, grid))
    # Other new positions are used only to reach `random_count`.
    spare = [xy for xy in _corners(new_positions[~is_in_new_area], grid) if xy not in corners]
    pinned = (*corners, *spare[: max(sampler.random_count - len(corners), 0)])
    return replace(sampler, positions=pinned or None)


def _sample(grid: Grid, sampler: Sampler) -> Array:
    return sample_positions(grid, sampler, [], Report())


def _corners(positions: Array, grid: Grid) -> tuple[tuple[float, ...], ...]:
    """Return positions in map coordinates, as `Sampler.positions` holds them."""
    return tuple(map(tuple, grid.to_world(positions[:, ::-1].astype(float)).tolist()))


def _pin_stretch(block: Imagery, old: Manifest) -> Imagery:
    """Give a block the dataset's stretch limits, unless it sets limits or other percentiles."""
    name, stretch = block.name or "image", block.stretch
    limits = old.source_notes(name).get("stretch")
    fingerprint = old.extension.fingerprints.imagery.get(name)
    if not (limits and stretch and fingerprint):
        return block
    if stretch.min or list(stretch.percentiles) != fingerprint.percentiles:
        return block
    if len(getattr(block, "bands", None) or ()) not in (0, len(limits["min"])):
        return block
    pinned = replace(stretch, min=tuple(limits["min"]), max=tuple(limits["max"]))
    return replace(block, stretch=pinned)


def _pin_date(block: Imagery, old: Manifest) -> Imagery:
    name = block.name or "image"
    return block.with_recorded_date(old.source_fingerprint(name), old.source_notes(name))


def _pin_ids(block: LabelSettings, record: ClassRecord | None) -> LabelSettings:
    """Give a label block the dataset's class IDs. A class that is only renamed keeps its ID."""
    if isinstance(block, ContinuousLabels) or not (record and record.class_map):
        return block
    table = ClassTable(record.ids, record.class_map)
    names = {} if block.classes else dict(block.names or {})
    if isinstance(block, VectorLabels):
        if not block.has_classes:
            return block
        if (only_name := normalise(block.class_name)) and len(table.ids) == 1:
            names = dict.fromkeys(table.ids, only_name)
        names = {value: names.get(value, value) for value in block.classes or table.ids}
    names |= {value: choice.name for value, choice in (block.classes or {}).items() if choice.name}
    ids = dict(table.class_map)
    for value, name in names.items():
        old_name = table.names.get(table.ids.get(value, 0))
        if old_name in ids and name not in ids and old_name not in names.values():
            ids[name] = ids.pop(old_name)
    return replace(block, class_ids=ids)


class RecordedSource(Source):
    """A source with a profile but no pixels. `problem` says why the real one cannot be opened."""

    def __init__(self, profile: Profile, fingerprint: ImageryFingerprint, problem: str) -> None:
        self.profile, self.fingerprint, self._problem = profile, fingerprint, problem

    def read(self, window: Window) -> Pixels:
        cause = "This update has patches to cut, so it needs the imagery. "
        with error_subject("imagery"):
            raise InputError(cause + self._problem)


def recorded_imagery(old: Manifest, problem: str) -> list[AlignedSource]:
    """Return placeholder sources that describe the imagery as the manifest does."""
    fingerprints, imagery = old.extension.fingerprints, list[AlignedSource]()
    for record in old.sources:
        if not (old.grid and record.grid):
            raise DatasetError(f"The manifest in {old.folder} does not say where its patches lie.")
        profile = Profile(
            old.grid,
            tuple(map(Band, record.bands)),
            record.dtype,
            None,
            record.product_id,
            record.fingerprint,
            notes=old.source_notes(record.name),
            source_type=record.source_type,
        )
        source = RecordedSource(profile, fingerprints.imagery[record.name], problem)
        alignment = Alignment(record.factor, *record.offset)
        # If the grid was extended beyond the area, the first source holds the area's window on it.
        needs_area_window = fingerprints.is_grown and not imagery
        covered = Window.from_list(fingerprints.covered) if needs_area_window else None
        imagery.append(AlignedSource(record.name, source, record.grid, alignment, covered))
    return imagery
