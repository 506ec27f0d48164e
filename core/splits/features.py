"""The label features that must stay within one split, and the patches in which they are visible.

The features come from the snapshots: the dataset's GeoPackage copies of its vector labels.
`manifest.extension` is Patchmill's own block of manifest.json, which has their hashes. A patch's
position is the (row, col) of its top-left pixel.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import shapely

from ..dataset.entries import Entry
from ..dataset.manifest import SNAPSHOT_FOLDER, Manifest
from ..dataset.patch_files import valid_mask
from ..errors import DatasetError
from ..formats.geopackage import read_geopackage
from ..grid import Array, Bools, Floats, Grid
from ..labels.scanline import concat_ranges
from ..vector import drafts, geometry

MAX_PATCHES_ACROSS = 4  # a wider feature, such as a forest or a road, may lie in two splits
INSET = 1e-4  # pixels; a feature that ends on a patch's edge is not in the next patch
MIN_EMPTY_RATIO = 0.05  # with less missing imagery, the valid mask of a patch is not decoded


def vector_label_keys(manifest: Manifest) -> list[str]:
    """Return the keys of the label sets that have a vector snapshot."""
    fingerprints = manifest.extension.fingerprints.labels if manifest.grid else {}
    return [key for key, labels in fingerprints.items() if labels.features]


def _read_snapshot(manifest: Manifest, key: str) -> tuple[Array, Array]:
    """Return the shapes and row numbers of the features that have a class or value."""
    column = "value" if manifest.target.dtype == "float32" else "class_id"
    relative = f"{SNAPSHOT_FOLDER}/{key}.gpkg"
    wkb, (values,) = read_geopackage(manifest.path(relative), column)
    if geometry.digest(wkb, values) != manifest.extension.fingerprints.labels[key].features:
        raise DatasetError(f"{relative} is missing or has been changed")
    rows = np.flatnonzero(~np.isnan(np.array(values, float)))
    return geometry.from_wkb(wkb)[rows], rows


@dataclass(frozen=True)
class SnapshotFeatures:
    """The labelled features that are narrow enough to be kept in one split."""

    grid: Grid
    geometries: Array  # in the grid's CRS
    bounds: Floats  # (n, 4), in the grid's pixels
    origins: Array  # (n, 2): the label set's index in `vector_label_keys`, and the snapshot row
    total: int  # the number of labelled features
    too_wide: int  # how many of them are too wide to keep in one split

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> SnapshotFeatures | None:
        """Read the snapshots. Return None if the dataset has no vector snapshot."""
        grid = manifest.grid
        snapshots = [_read_snapshot(manifest, key) for key in vector_label_keys(manifest)]
        if not (grid and snapshots):
            return None
        shapes = np.concatenate([shapes for shapes, _ in snapshots])
        origins = np.vstack([np.c_[np.full_like(r, n), r] for n, (_, r) in enumerate(snapshots)])
        max_width = MAX_PATCHES_ACROSS * (manifest.patch_size or 1) + INSET
        bounds = _pixel_bounds(shapes, grid)
        # An empty shape has NaN bounds, and is neither narrow nor wide.
        is_narrow, is_wide = _widths(bounds) <= max_width, _widths(bounds) > max_width

        # A wide multipolygon, such as a dissolved layer, can consist of small objects.
        parts, part_owner = geometry.explode(shapes[is_wide])
        part_bounds = _pixel_bounds(parts, grid)
        is_narrow_part = _widths(part_bounds) <= max_width
        return cls(
            grid,
            np.append(shapes[is_narrow], parts[is_narrow_part]),
            np.vstack([bounds[is_narrow], part_bounds[is_narrow_part]]),
            np.vstack([origins[is_narrow], origins[is_wide][part_owner[is_narrow_part]]]),
            total=len(shapes),
            too_wide=len(np.unique(part_owner[~is_narrow_part])),
        )

    def shapes(self, index: Array) -> Array:
        return np.asarray(self.geometries[index])

    def to_grid(self, grid: Grid, index: Array) -> SnapshotFeatures:
        """Return the selected features, renumbered from 0, on another grid."""
        shapes, succeeded = geometry.reproject(self.shapes(index), self.grid.crs, grid.crs)
        bounds = _pixel_bounds(shapes, grid)
        bounds[~succeeded] = np.nan
        origins = self.origins[index]
        return replace(self, grid=grid, geometries=shapes, bounds=bounds, origins=origins)

    def patch_pairs(self, manifest: Manifest, positions: Array, *, exact: bool = False) -> Array:
        """Return (n, 2) pairs of a patch and a feature that is visible in it.

        Unless `exact`, a feature whose bounds overlap only one patch counts as visible there.
        """
        size = manifest.patch_size or 1
        patch, feature = _boxes_in_patches(self.bounds, positions, size)
        needs_check = exact | (np.bincount(feature)[feature] > 1)
        inset_square = INSET, INSET, size - INSET, size - INSET
        patch_bounds = positions[patch][:, [1, 0, 1, 0]] + inset_square
        crosses_edge = (self.bounds[feature] - patch_bounds) * (-1, -1, 1, 1) > 0
        # Bounds that cross only one patch edge prove an overlap, since a shape touches all four
        # sides of its bounds. The others need an exact test.
        to_test = np.flatnonzero(needs_check & (crosses_edge.sum(axis=1) > 1))
        unique_features, inverse = np.unique(feature[to_test], return_inverse=True)
        shapes = shapely.transform(self.shapes(unique_features), self.grid.to_pixels)
        is_visible = np.ones(len(patch), bool)
        boxes = shapely.box(*patch_bounds[to_test].T)
        is_visible[to_test] = shapely.intersects(boxes, shapes[inverse])
        to_test = np.flatnonzero(needs_check & is_visible)
        is_visible[to_test] = _has_imagery(manifest, patch[to_test], self.bounds[feature[to_test]])
        return np.column_stack([patch[is_visible], feature[is_visible]])


def drafted_patches(manifest: Manifest, positions: Array) -> Bools:
    """Return which patches show an accepted draft, however wide."""
    is_drafted, size = np.zeros(len(positions), bool), manifest.patch_size or 1
    for key in vector_label_keys(manifest):
        wkb, (marks,) = read_geopackage(
            manifest.path(f"{SNAPSHOT_FOLDER}/{key}.gpkg"), drafts.FIELD
        )
        accepted = [row for row, mark in zip(wkb, marks, strict=True) if mark == drafts.ACCEPTED]
        if accepted and manifest.grid:
            shapes = shapely.transform(geometry.from_wkb(accepted), manifest.grid.to_pixels)
            # A draft that was cut at a patch's edge must reach a pixel's centre to show beyond it.
            bounds = positions[:, [1, 0, 1, 0]] + (0.5, 0.5, size - 0.5, size - 0.5)
            tree = shapely.STRtree(shapely.box(*bounds.T))
            is_drafted[tree.query(shapes, "intersects")[1]] = True
    return is_drafted


def has_imagery_beyond_area(manifest: Manifest, entry: Entry) -> bool:
    """Return whether a patch that extends past the area has imagery there, rather than padding."""
    if not (manifest.extension and entry.get("padded")):
        return False
    valid = valid_mask(manifest, entry, manifest.window(entry).shape)
    imagery_pixels = (1 - entry["summary"].get("empty_ratio", 1)) * valid.size
    return bool(imagery_pixels > valid.sum() + 0.5)


def _widths(bounds: Floats) -> Floats:
    """Return the longer side of each bounding box."""
    return np.asarray((bounds[:, 2:] - bounds[:, :2]).max(axis=1))


def _pixel_bounds(shapes: Array, grid: Grid) -> Floats:
    return np.asarray(shapely.bounds(shapely.transform(shapes, grid.to_pixels)))


def _boxes_in_patches(bounds: Floats, positions: Array, size: int) -> tuple[Array, Array]:
    """Return the pairs of a patch and a box that overlap.

    The patches are sorted into horizontal strips, and by column within each strip.
    """
    if not len(positions):
        return np.zeros(0, int), np.zeros(0, int)
    origin = positions.min(axis=0)
    rows, cols = (positions - origin).T
    # For each box, the lowest and highest (column, row) at which an overlapping patch can start.
    low = np.maximum(np.floor(bounds[:, :2] + INSET) - size + 1 - origin[::-1], 0)
    high = np.minimum(np.floor(bounds[:, 2:] - INSET) - origin[::-1], (cols.max(), rows.max()))
    boxes = np.flatnonzero((low <= high).all(axis=1))
    (left, top), (right, bottom) = low[boxes].astype(int).T, high[boxes].astype(int).T

    span = cols.max() + 1
    keys = rows // size * span + cols
    order = np.argsort(keys)
    strips = bottom // size - top // size + 1
    box, strip = np.repeat(np.arange(len(boxes)), strips), concat_ranges(top // size, strips)
    first = np.searchsorted(keys[order], strip * span + left[box])
    counts = np.searchsorted(keys[order], strip * span + right[box], "right") - first
    patch, box = order[concat_ranges(first, counts)], np.repeat(box, counts)
    overlaps = (top[box] <= rows[patch]) & (rows[patch] <= bottom[box])
    return patch[overlaps], boxes[box[overlaps]]


def _has_imagery(manifest: Manifest, patches: Array, bounds: Floats) -> Bools:
    """Return, for each pair of a patch and bounds, whether the patch has imagery there."""
    has_imagery, size = np.ones(len(patches), bool), manifest.patch_size or 1
    order = np.argsort(patches)
    numbers, starts, counts = np.unique(patches[order], return_index=True, return_counts=True)
    for patch, start, count in zip(numbers.tolist(), starts.tolist(), counts.tolist(), strict=True):
        entry = manifest.entries[patch]
        is_blanked = "blanked" in entry.get("patchmill", ())  # unannotated pixels were erased
        is_partial = is_blanked or entry["summary"].get("empty_ratio", 0) >= MIN_EMPTY_RATIO
        if is_partial and not has_imagery_beyond_area(manifest, entry):
            valid, pairs = valid_mask(manifest, entry, (size, size)), order[start : start + count]
            boxes = (bounds[pairs] - (entry["col"], entry["row"]) * 2).clip(0, size)
            edges = np.c_[np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])].astype(int).tolist()
            has_imagery[pairs] = [valid[y0:y1, x0:x1].any() for x0, y0, x1, y1 in edges]
    return has_imagery
