"""Finding the patches of different sites that show the same area or feature, in any CRS.

A site is one of the datasets that a collection joins. Its features are read from its snapshot, the
copy of the vector labels that it was cut from.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import shapely

from .. import crs
from ..dataset.footprints import can_have_footprints
from ..dataset.manifest import Manifest
from ..errors import DatasetError
from ..grid import Array, Floats, Grid
from ..labels.scanline import concat_ranges
from ..splits.features import MAX_PATCHES_ACROSS, SnapshotFeatures, has_imagery_beyond_area
from ..splits.inputs import NO_PAIRS, SplitInputs, VisibleObjects, patch_positions

# A patch's corners, and the middle of each side, since another CRS may bend the sides.
OUTLINE = np.array([(0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1)]) / 2
INSET = 0.25  # pixels, so that a shared edge does not count as an overlap
RADIUS_MARGIN = 1.05  # a safety factor on each patch's bounding circle


class SiteFootprints:
    """The footprints of a site's patches, without their padding.

    Distances are measured between points on the unit sphere, so the poles and the antimeridian need
    no special case.
    """

    def __init__(self, manifest: Manifest, grid: Grid) -> None:
        self.crs = grid.crs
        starts = np.array([(entry["col"], entry["row"]) for entry in manifest.entries], float)
        ends = starts + (manifest.patch_size or 0)
        if grid.window.area:
            is_clipped = [not has_imagery_beyond_area(manifest, e) for e in manifest.entries]
            ends[is_clipped] = np.minimum(ends[is_clipped], (grid.width, grid.height))
        pixels = (starts + INSET)[:, None] + OUTLINE * (ends - starts - 2 * INSET)[:, None]
        self._rings = grid.to_world(pixels.reshape(-1, 2)).reshape(pixels.shape)
        points = to_unit_sphere(self.rings(slice(None), crs.WGS84))
        self._centres = points.mean(axis=1)
        radii = np.linalg.norm(points - self._centres[:, None], axis=2).max(axis=1)
        self._radii = radii * RADIUS_MARGIN
        is_finite = np.isfinite(self._radii)  # corners of a full-disc image can miss the Earth
        self.centre = self._centres[is_finite].sum(axis=0) / max(is_finite.sum(), 1)
        distances = np.linalg.norm(self._centres - self.centre, axis=1) + self._radii
        self.radius = distances[is_finite].max(initial=0)
        self.feature_radius = 2 * MAX_PATCHES_ACROSS * self._radii[is_finite].max(initial=0)

    def rings(self, patches: Array | slice, target_crs: str) -> Floats:
        rings = self._rings[patches]
        return crs.project(rings.reshape(-1, 2), self.crs, target_crs).reshape(rings.shape)

    def overlaps(self, other: SiteFootprints) -> Array:
        """Return (n, 2) indices: a patch of this site, and a patch of `other` that overlaps it."""
        target = other.crs if crs.parse(self.crs).is_geographic else self.crs
        patches, polygons = self._polygons_near(other, target)
        other_patches, other_polygons = other._polygons_near(self, target)
        first, second = shapely.STRtree(other_polygons).query(polygons, "intersects")
        return np.column_stack([patches[first], other_patches[second]])

    def _polygons_near(self, other: SiteFootprints, target: str) -> tuple[Array, Array]:
        """Return the indices and polygons of the patches within the bounding circle of `other`."""
        distances = np.linalg.norm(self._centres - other.centre, axis=1)
        patches = np.flatnonzero(distances <= self._radii + other.radius)
        if not len(patches):
            return patches, np.empty(0, object)
        rings = self.rings(patches, target)
        is_located = np.asarray(np.isfinite(rings).all(axis=(1, 2)))
        return patches[is_located], np.asarray(shapely.polygons(rings[is_located]))


def to_unit_sphere(degrees: Floats) -> Floats:
    """Convert longitudes and latitudes to x, y and z on the unit sphere."""
    lon, lat = np.moveaxis(np.radians(np.where(np.isfinite(degrees), degrees, np.nan)), -1, 0)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)


class Overlap(NamedTuple):
    """The pairs of patches that two sites have in common, as (n, 2) arrays of patch indices."""

    ground: Array  # pairs whose footprints overlap
    features: Array  # pairs that show the same feature; their footprints may overlap too

    @property
    def pairs(self) -> Array:
        return np.vstack([self.ground, self.features])


class SiteOverlaps:
    """The overlaps between sites, by site index. Each is computed on first use."""

    def __init__(self, manifests: Sequence[Manifest]) -> None:
        self._manifests = manifests
        self._overlaps: dict[tuple[int, int], Overlap] = {}
        self._split_inputs: dict[int, SplitInputs] = {}

    @cached_property
    def _footprints(self) -> dict[int, SiteFootprints]:
        """The footprints of the sites that have patches and are georeferenced."""
        return {
            site: SiteFootprints(manifest, manifest.grid)
            for site, manifest in enumerate(self._manifests)
            if manifest.entries and manifest.grid and can_have_footprints(manifest)
        }

    @cached_property
    def nearby(self) -> list[tuple[int, int]]:
        """The pairs of sites close enough to share a feature, each with the earlier site first."""
        if len(self._manifests) < 2:
            return []
        sites, pairs = list(self._footprints), []
        centres = np.array([site.centre for site in self._footprints.values()])
        radii = np.array([site.radius + site.feature_radius for site in self._footprints.values()])
        for index, site in enumerate(sites):
            distances = np.linalg.norm(centres[:index] - centres[index], axis=1)
            is_near = distances <= radii[:index] + radii[index]
            pairs += [(sites[earlier], site) for earlier in np.flatnonzero(is_near)]
        return pairs

    def between(self, first: int, second: int) -> Overlap:
        if first > second:
            return Overlap(*(pairs[:, ::-1] for pairs in self.between(second, first)))
        if (first, second) not in self._overlaps:
            ground = self._footprints[first].overlaps(self._footprints[second])
            first_pairs = self._shared_features(first, second)
            second_pairs = self._shared_features(second, first)[:, ::-1]
            features = np.unique(np.vstack([first_pairs, second_pairs]), axis=0)
            self._overlaps[first, second] = Overlap(ground, features)
        return self._overlaps[first, second]

    def split_inputs(self, site: int) -> SplitInputs:
        """Return a site's patch positions and visible features, without class counts."""
        if site not in self._split_inputs:
            manifest = self._manifests[site]
            positions = patch_positions(manifest)
            class_counts = np.zeros((len(positions), 0), np.float32)
            find_objects = partial(_visible_features, manifest, positions)
            self._split_inputs[site] = SplitInputs(
                manifest, positions, [], class_counts, find_objects
            )
        return self._split_inputs[site]

    def _shared_features(self, owner: int, other: int) -> Array:
        """Return the pairs of patches that show one of the features of `owner`."""
        inputs, manifest = self.split_inputs(owner), self._manifests[other]
        pairs, features = inputs.objects
        if features is None or manifest.grid is None:
            return NO_PAIRS
        # Only features that cross a patch edge matter: the others imply overlapping patches.
        patches, feature_ids = pairs.T
        corners = features.bounds[feature_ids] - inputs.positions[patches][:, [1, 0, 1, 0]]
        crosses_edge = ((corners < 0) | (corners > inputs.patch_size)).any(axis=1)
        crossing_ids = np.unique(feature_ids[crosses_edge])
        projected = features.to_grid(manifest.grid, crossing_ids)
        other_positions = self.split_inputs(other).positions
        other_patches, crossing = projected.patch_pairs(manifest, other_positions, exact=True).T

        # Join the two tables of (patch, feature) on the feature.
        order = np.argsort(feature_ids)
        starts = np.searchsorted(feature_ids[order], crossing_ids[crossing])
        counts = np.searchsorted(feature_ids[order], crossing_ids[crossing], "right") - starts
        return np.column_stack(
            [patches[order[concat_ranges(starts, counts)]], np.repeat(other_patches, counts)]
        )


def _visible_features(manifest: Manifest, positions: Array) -> VisibleObjects:
    with suppress(DatasetError):  # the audit reports a missing snapshot
        if features := SnapshotFeatures.from_manifest(manifest):
            return VisibleObjects(features.patch_pairs(manifest, positions, exact=True), features)
    return VisibleObjects(NO_PAIRS)
