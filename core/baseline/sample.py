"""Drawing a seeded sample of examples, whose size and cost have a limit whatever the area."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain, zip_longest
from statistics import median
from typing import NamedTuple, TypeVar

import numpy as np

from .. import crs
from ..collection.bands import has_alike_sources
from ..collection.sites import Site, SitePatch
from ..dataset.footprints import can_have_footprints
from ..errors import DatasetError
from ..grid import Array, Bools, Window
from ..host import Host
from ..labels.classes import BACKGROUND
from ..parallel.threads import map_with_progress
from .features import REACH, FeatureExtractor
from .mosaic import Mosaics, grid_of, read_image, window_of
from .network import SEED

Item = TypeVar("Item")
Shifts = Mapping[str, tuple[int, int]]  # the rows and columns to move labels by, by site name

CELL_SIDES, MAX_CELL_METRES, MIN_PATCH_CELLS = (4, 2), 0.6, 32
TILE_CELLS, MIN_TILE_SIDE = 128, 256
MAX_PIXELS, MAX_PATCHES = 160_000, 2000  # examples
MAX_BAND_VALUES = 20_000_000  # in all examples, which limits those of very many bands
ENOUGH_PLACES = 300  # for each class, to trust a feature fully
MAX_CELLS = 4_000_000  # for which features are computed, margins included
MAX_CLASSIFIED_CELLS = 32  # along a side of a patch
SCALING_PATCHES, SCALING_PIXELS = 32, 2000


class Tile(NamedTuple):
    """A part of a site whose features are computed at once."""

    site: Site
    window: Window


class Sample(NamedTuple):
    features: Array  # (examples, features)
    targets: Array  # class IDs or values; for several labels, (examples, classes)
    sites: Array  # each example's site, by its position in the collection
    places: Array  # (examples, 2): the column and row of its centre

    def take(self, rows: Bools) -> Sample:
        return Sample._make(values[rows] for values in self)

    def influence(self, extractor: FeatureExtractor, class_count: int) -> Array:
        """Return how far to trust each feature of a pixel, from 0 to 1.

        A feature that looks far is alike for nearby pixels. With labels in few places, it would
        teach the model those places and not their classes.
        """
        reaches = extractor.reaches
        influence = np.ones(len(reaches), np.float32)
        for reach in np.unique(reaches[reaches > 0]).tolist():
            cols, rows = (self.places // (2 * reach * extractor.cell)).astype(np.int64).T
            squares = np.unique((self.sites << 44) + (rows << 22) + cols)
            influence[reaches == reach] = min(len(squares) / class_count / ENOUGH_PLACES, 1)
        return influence


def tile_side(cell: int) -> int:
    return max(TILE_CELLS * cell, MIN_TILE_SIDE)


def fit_extractor(mosaics: Mosaics, host: Host) -> FeatureExtractor:
    """Choose the size of a cell, and learn the bands' scale from a few patches."""
    generator, parts = np.random.default_rng(SEED), []
    for index in generator.permutation(len(mosaics.patches))[:SCALING_PATCHES].tolist():
        host.stop_if_cancelled()
        pixels = read_image(mosaics.patches[index]).reshape(mosaics.band_count, -1)
        valid = np.flatnonzero(np.isfinite(pixels).any(axis=0))
        parts.append(pixels[:, generator.choice(valid, min(len(valid), SCALING_PIXELS))])
    manifest = mosaics.collection.manifests[0]
    is_pair = len(manifest.sources) == 2 and has_alike_sources(manifest)
    return FeatureExtractor.fit(np.hstack(parts), _cell_side(mosaics), is_pair=is_pair)


def _cell_side(mosaics: Mosaics) -> int:
    if mosaics.task.has_patch_labels:
        return math.ceil(mosaics.size / MAX_CLASSIFIED_CELLS)
    located = [site for site in mosaics.by_site if can_have_footprints(site.manifest)]
    metres = median([max(crs.pixel_metres(grid_of(site), (0, 0))) for site in located] or [1])
    largest = min(MAX_CELL_METRES / metres, mosaics.size / MIN_PATCH_CELLS)
    return next((side for side in CELL_SIDES if side <= largest), 1)


def draw_sample(
    mosaics: Mosaics, extractor: FeatureExtractor, host: Host, shifts: Shifts
) -> Sample:
    """Return labelled patches for a classification, and otherwise labelled pixels."""
    if mosaics.task.has_patch_labels:
        return _sample_patches(mosaics, extractor, host)
    return _sample_pixels(mosaics, extractor, host, shifts)


def moved_labels(mosaics: Mosaics, site: Site, window: Window, shifts: Shifts) -> Array:
    rows, cols = shifts.get(site.name, (0, 0))
    return mosaics.labels(site, window.shifted(-rows, -cols))


def _sample_patches(mosaics: Mosaics, extractor: FeatureExtractor, host: Host) -> Sample:
    by_class = _taking_turns((patch, _classes_in(patch)) for patch in mosaics.patches)
    patches = by_class[:MAX_PATCHES]
    features = map_with_progress(lambda p: extractor.of_patch(read_image(p)), patches, host)
    return Sample(
        np.array(list(features)),
        np.array([patch_target(patch, mosaics.classes) for patch in patches]),
        *mosaics.centres(patches),
    )


def patch_target(patch: SitePatch, classes: Iterable[int]) -> Array:
    """Return a classified patch's class ID or, for several labels, whether it has each class."""
    target = patch.target()
    if patch.manifest.is_multi_label:
        return np.isin(list(classes), np.flatnonzero(target))
    return np.asarray(target)


def _sample_pixels(
    mosaics: Mosaics, extractor: FeatureExtractor, host: Host, shifts: Shifts
) -> Sample:
    cell = extractor.cell
    tiles, counts = _choose_tiles(mosaics, cell, host, shifts)
    rates = _sampling_rates(counts, min(MAX_PIXELS, MAX_BAND_VALUES // mosaics.band_count))

    def sample_tile(number: int) -> Sample:
        site, window = tiles[number]
        labels = moved_labels(mosaics, site, window, shifts)
        image = mosaics.image(site, window.padded(REACH * cell))
        rows, cols = window.slices_in(window.padded(REACH * cell))
        is_usable = np.isfinite(labels) & np.isfinite(image[:, rows, cols]).any(axis=0)
        chances, whole = np.modf(rates[_strata(labels[is_usable], mosaics)])
        copies = whole + (np.random.default_rng([SEED, number]).random(len(chances)) < chances)
        row, col = np.repeat(np.nonzero(is_usable), copies.astype(int), axis=1)
        return Sample(
            extractor.of_cells(image).features[:, row // cell, col // cell].T,
            labels[row, col],
            np.full(len(row), mosaics.site_numbers[site]),
            np.column_stack([col + window.col, row + window.row]) + 0.5,
        )

    parts = list(map_with_progress(sample_tile, range(len(tiles)), host, "tiles", batch=1))
    if not any(len(part.targets) for part in parts):
        raise DatasetError("The baseline has nothing to learn from: no pixel has a known label.")
    return Sample(*map(np.concatenate, zip(*parts, strict=True)))


def _choose_tiles(
    mosaics: Mosaics, cell: int, host: Host, shifts: Shifts
) -> tuple[list[Tile], Array]:
    """Return tiles for all classes, cut down to their labels, and the pixels of each class ID."""
    classes: dict[Tile, set[int]] = defaultdict(set)
    for patch in filter(_may_have_labels, mosaics.patches):
        moved = window_of(patch).shifted(*shifts.get(patch.site.name, (0, 0)))
        for window in moved.blocks(tile_side(cell)):
            classes[Tile(patch.site, window)].update(_classes_in(patch))
    tiles, counts, cells = [], np.zeros(max(mosaics.classes, default=0) + 1, int), 0
    for site, window in _taking_turns(classes.items()):
        host.stop_if_cancelled()
        labels = moved_labels(mosaics, site, window, shifts)
        if (is_known := np.isfinite(labels)).any():
            rows, cols = (np.flatnonzero(is_known.any(axis)) // cell for axis in (1, 0))
            box = rows[0], cols[0], rows[-1] + 1 - rows[0], cols[-1] + 1 - cols[0]
            part = Window.from_list(int(number) * cell for number in box)
            tiles.append(Tile(site, part.shifted(window.row, window.col)))
            counts += np.bincount(_strata(labels[is_known], mosaics), minlength=len(counts))
            cells += part.padded(REACH * cell).area // cell**2
        if cells >= MAX_CELLS:
            break
    return tiles, counts


def _strata(labels: Array, mosaics: Mosaics) -> Array:
    return labels.astype(int) if mosaics.classes else np.zeros(len(labels), int)


def _sampling_rates(counts: Array, total: int) -> Array:
    """Return how often to take a pixel of each class, so that shares follow the counts' roots.

    The commonest class's are taken at most once. Those of a rare class may be repeated.
    """
    roots = np.sqrt(counts)
    return np.asarray(min(total / max(roots.sum(), 1), roots.max()) / np.maximum(roots, 1))


def _may_have_labels(patch: SitePatch) -> bool:
    """Judge by the manifest alone, since most patches of sparse labels have none."""
    summary = patch.entry["summary"]
    if "class_pixels" in summary:
        return bool(summary["class_pixels"].keys() - {str(patch.manifest.ignore_index)})
    return bool(summary.get("values", {}).get("valid", True))


def _classes_in(patch: SitePatch) -> list[int]:
    site = patch.site
    entry = site.renumbered_entry(patch.entry)
    counts, _ = site.task.class_counts(site.renumbered, entry, patch.objects())
    return [class_id for class_id, count in counts.items() if count]


def _taking_turns(items: Iterable[tuple[Item, Iterable[int]]]) -> list[Item]:
    """Shuffle items that come with their classes, so that the classes take turns."""
    listed, by_class = list(items), defaultdict(list)
    for index in np.random.default_rng(SEED).permutation(len(listed)).tolist():
        item, classes = listed[index]
        for class_id in {*classes} or {BACKGROUND}:
            by_class[class_id].append(item)
    turns = chain.from_iterable(zip_longest(*(by_class[key] for key in sorted(by_class))))
    return list(dict.fromkeys(item for item in turns if item is not None))
