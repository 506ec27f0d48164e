"""The features that a split keeps whole, read from a dataset's snapshot, and where they show."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import shapely

from ..dataset.entries import Entry
from ..dataset.manifest import SNAPSHOT_FOLDER, Manifest
from ..dataset.patch_files import valid_mask
from ..errors import DatasetError
from ..formats.geopackage import read_geopackage, to_wkb
from ..grid import Array, Bools, Floats, Grid
from ..labels.scanline import concat_ranges
from ..labels.single_rings import POINT_BYTES, single_rings
from ..vector import geometry

MAX_PATCHES_ACROSS = 4  # a wider feature, such as a forest or a road, may lie in two splits
INSET = 1e-4  # pixels, so that a feature which ends on a patch's edge does not show beyond it
MIN_EMPTY_RATIO = 0.05  # a patch with less missing counts as whole, which saves decoding it


class SnapshotRows(NamedTuple):
    wkb: list[bytes]
    values: Floats  # the class IDs or measurements; NaN for a feature without one


def vector_label_keys(manifest: Manifest) -> list[str]:
    """Return the keys of the label sets whose features the dataset keeps."""
    bases = manifest.extension.fingerprints.labels if manifest.grid else {}
    return [key for key, basis in bases.items() if basis.features]


def read_snapshot(manifest: Manifest, key: str) -> SnapshotRows:
    """Read one label set, and raise unless it is what the patches were cut from."""
    column = "value" if manifest.target.dtype == "float32" else "class_id"
    relative = f"{SNAPSHOT_FOLDER}/{key}.gpkg"
    wkb, (cells,) = read_geopackage(manifest.path(relative), column)
    if geometry.digest(wkb, cells) != manifest.extension.fingerprints.labels[key].features:
        raise DatasetError(f"{relative} is missing or has been changed")
    return SnapshotRows(wkb, np.array(cells, float))


@dataclass(frozen=True)
class SnapshotFeatures:
    """The labelled features that are narrow enough to be kept in one split."""

    grid: Grid
    wkb: Array  # in the grid's CRS
    bounds: Floats  # (n, 4), in the grid's pixels
    origins: Array  # (n, 2): each one's position among the `vector_keys`, and its row from 0
    total: int  # of the labelled features
    too_wide: int  # of those, the ones that are too wide

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> SnapshotFeatures | None:
        """Return None for a dataset without vector labels, or one that another tool made."""
        grid, sets = (
            manifest.grid,
            [read_snapshot(manifest, key) for key in vector_label_keys(manifest)],
        )
        if not (grid and sets):
            return None
        rows = [np.flatnonzero(~np.isnan(its.values)) for its in sets]
        wkb = np.concatenate(
            [geometry.object_array(s.wkb)[r] for s, r in zip(sets, rows, strict=True)]
        )
        origins = np.vstack([np.c_[np.full(len(its), n), its] for n, its in enumerate(rows)])
        limit = MAX_PATCHES_ACROSS * (manifest.patch_size or 1) + INSET
        bounds = _pixel_bounds(wkb, grid)
        is_wide = _widths(bounds) > limit

        # A wide multipolygon, such as a dissolved layer, can consist of small objects.
        parts, owner = geometry.explode(geometry.from_wkb(wkb[is_wide].tolist()))
        part_bounds = shapely.bounds(shapely.transform(parts, grid.to_pixels))
        is_small, is_kept = _widths(part_bounds) <= limit, _widths(bounds) <= limit
        return cls(
            grid,
            np.append(wkb[is_kept], geometry.object_array(to_wkb(parts[is_small]))),
            np.vstack([bounds[is_kept], part_bounds[is_small]]),
            np.vstack([origins[is_kept], origins[is_wide][owner[is_small]]]),
            total=len(wkb),
            too_wide=len(np.unique(owner[~is_small])),
        )

    def shapes(self, numbers: Array) -> Array:
        return geometry.from_wkb(self.wkb[numbers].tolist())

    def to_grid(self, grid: Grid, numbers: Array) -> SnapshotFeatures:
        """Return some of the features, numbered anew, on another grid."""
        shapes, fits = geometry.reproject(self.shapes(numbers), self.grid.crs, grid.crs)
        bounds = shapely.bounds(shapely.transform(shapes, grid.to_pixels))
        bounds[~fits] = np.nan
        wkb = geometry.object_array(to_wkb(shapes))
        return replace(self, grid=grid, wkb=wkb, bounds=bounds, origins=self.origins[numbers])

    def patch_pairs(self, manifest: Manifest, anchors: Array, *, exact: bool = False) -> Array:
        """Return (n, 2): a patch, and a feature that shows in it.

        Unless `exact`, a feature whose box reaches only one patch is taken to show there.
        """
        size = manifest.patch_size or 1
        patch, feature = _boxes_in_patches(self.bounds, anchors, size)
        matters = exact | (np.bincount(feature)[feature] > 1)
        frames = anchors[patch][:, [1, 0, 1, 0]] + (INSET, INSET, size - INSET, size - INSET)
        beyond = (self.bounds[feature] - frames) * (-1, -1, 1, 1) > 0
        # A shape touches each side of its box, so one edge cannot cut all of it off.
        unsure = np.flatnonzero(matters & (beyond.sum(axis=1) > 1))
        numbers, which = np.unique(feature[unsure], return_inverse=True)
        shapes = shapely.transform(self.shapes(numbers), self.grid.to_pixels)
        shows = np.ones(len(patch), bool)
        shows[unsure] = shapely.intersects(shapely.box(*frames[unsure].T), shapes[which])
        unsure = np.flatnonzero(matters & shows)
        shows[unsure] = _over_imagery(manifest, patch[unsure], self.bounds[feature[unsure]])
        return np.column_stack([patch[shows], feature[shows]])


def has_imagery_beyond_area(manifest: Manifest, entry: Entry) -> bool:
    """Say whether a patch that reaches past the area has imagery there, rather than padding."""
    if not (manifest.extension and entry.get("padded")):
        return False
    within = valid_mask(manifest, entry, manifest.window(entry).shape)
    return bool((1 - entry["summary"].get("empty_ratio", 1)) * within.size > within.sum() + 0.5)


def _widths(bounds: Floats) -> Floats:
    return np.asarray((bounds[:, 2:] - bounds[:, :2]).max(axis=1))


def _pixel_bounds(wkb: Array, grid: Grid) -> Floats:
    """Return (n, 4) bounds, without making an object of each small polygon."""
    bounds = np.full((len(wkb), 4), np.nan)
    for index, rows, points in single_rings(wkb):
        xy = rows[:, -points * POINT_BYTES :].copy().view("<f8").reshape(-1, 2)
        by_point = grid.to_pixels(xy).reshape(-1, points, 2).swapaxes(0, 1).copy()
        bounds[index] = np.hstack([by_point.min(axis=0), by_point.max(axis=0)])
    rest = np.isnan(bounds[:, 0])
    shapes = geometry.from_wkb(wkb[rest].tolist())
    bounds[rest] = shapely.bounds(shapely.transform(shapes, grid.to_pixels))
    return bounds


def _boxes_in_patches(bounds: Floats, anchors: Array, size: int) -> tuple[Array, Array]:
    """Return the pairs of a patch and a box that overlap.

    The patches are sorted into bands of rows, and by column within each band.
    """
    if not len(anchors):
        return np.zeros(0, int), np.zeros(0, int)
    least = anchors.min(axis=0)
    rows, cols = (anchors - least).T
    # The first and last anchor, column and row, of a patch that each box reaches.
    low = np.maximum(np.floor(bounds[:, :2] + INSET) - size + 1 - least[::-1], 0)
    high = np.minimum(np.floor(bounds[:, 2:] - INSET) - least[::-1], (cols.max(), rows.max()))
    boxes = np.flatnonzero((low <= high).all(axis=1))
    (left, top), (right, bottom) = low[boxes].astype(int).T, high[boxes].astype(int).T

    span = cols.max() + 1
    order = np.argsort(keys := rows // size * span + cols)
    bands = bottom // size - top // size + 1
    box, band = np.repeat(np.arange(len(boxes)), bands), concat_ranges(top // size, bands)
    first = np.searchsorted(keys[order], band * span + left[box])
    counts = np.searchsorted(keys[order], band * span + right[box], "right") - first
    patch, box = order[concat_ranges(first, counts)], np.repeat(box, counts)
    meets = (top[box] <= rows[patch]) & (rows[patch] <= bottom[box])
    return patch[meets], boxes[box[meets]]


def _over_imagery(manifest: Manifest, patches: Array, bounds: Floats) -> Bools:
    """Return for each pair whether the patch shows any imagery within the box."""
    shows, size = np.ones(len(patches), bool), manifest.patch_size or 1
    order = np.argsort(patches)
    numbers, starts, counts = np.unique(patches[order], return_index=True, return_counts=True)
    for patch, start, count in zip(numbers.tolist(), starts.tolist(), counts.tolist(), strict=True):
        entry = manifest.entries[patch]
        is_blanked = "blanked" in entry.get("patchmill", ())
        is_partial = is_blanked or entry["summary"].get("empty_ratio", 0) >= MIN_EMPTY_RATIO
        if is_partial and not has_imagery_beyond_area(manifest, entry):
            shown, pairs = valid_mask(manifest, entry, (size, size)), order[start : start + count]
            boxes = (bounds[pairs] - (entry["col"], entry["row"]) * 2).clip(0, size)
            edges = np.c_[np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])].astype(int).tolist()
            shows[pairs] = [shown[y0:y1, x0:x1].any() for x0, y0, x1, y1 in edges]
    return shows
