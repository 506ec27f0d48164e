"""Which patches of different sites show the same ground, whatever their CRSs.

The patches of different sites that show the same ground or the same feature.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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
from ..splits.inputs import NO_PAIRS, SplitInputs, VisibleObjects, patch_anchors

# With the middle of each side, which another CRS may bend.
OUTLINE = np.array([(0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1)]) / 2
INSET = 0.25  # pixels, so that a shared edge is no overlap
RADIUS_MARGIN = 1.05


class SiteFootprints:
    """Where a site's patches lie, without their padding.

    Nearness is judged on a sphere, which has neither poles nor a 180th meridian to go wrong at.
    """

    def __init__(self, manifest: Manifest, grid: Grid) -> None:
        self.crs = grid.crs
        starts = np.array([(entry["col"], entry["row"]) for entry in manifest.entries], float)
        ends = starts + (manifest.patch_size or 0)
        if grid.window.area:
            is_cut = [not has_imagery_beyond_area(manifest, entry) for entry in manifest.entries]
            ends[is_cut] = np.minimum(ends[is_cut], (grid.width, grid.height))
        pixels = (starts + INSET)[:, None] + OUTLINE * (ends - starts - 2 * INSET)[:, None]
        self._rings = grid.to_world(pixels.reshape(-1, 2)).reshape(pixels.shape)
        points = _on_sphere(self.rings(slice(None), crs.WGS84))
        self._centres = points.mean(axis=1)
        self._radii = (
            np.linalg.norm(points - self._centres[:, None], axis=2).max(axis=1) * RADIUS_MARGIN
        )
        known = np.isfinite(self._radii)  # a full-disc image has corners in space
        self.centre = self._centres[known].sum(axis=0) / max(known.sum(), 1)
        reaches = np.linalg.norm(self._centres - self.centre, axis=1) + self._radii
        self.radius = reaches[known].max(initial=0)
        self.feature_radius = 2 * MAX_PATCHES_ACROSS * self._radii[known].max(initial=0)

    @classmethod
    def of(cls, manifest: Manifest) -> SiteFootprints | None:
        is_placed = manifest.entries and can_have_footprints(manifest)
        return cls(manifest, manifest.grid) if is_placed and manifest.grid else None

    def rings(self, patches: Array | slice, target: str) -> Floats:
        own = self._rings[patches]
        return crs.project(own.reshape(-1, 2), self.crs, target).reshape(own.shape)

    def overlaps(self, other: SiteFootprints) -> Array:
        """Return (n, 2): a patch of this site, and one of the other that shares ground with it."""
        target = other.crs if crs.parse(self.crs).is_geographic else self.crs
        (own, shapes), (theirs, others) = (
            self._polygons_near(other, target),
            other._polygons_near(self, target),
        )
        first, second = shapely.STRtree(others).query(shapes, "intersects")
        return np.column_stack([own[first], theirs[second]])

    def _polygons_near(self, other: SiteFootprints, target: str) -> tuple[Array, Array]:
        apart = np.linalg.norm(self._centres - other.centre, axis=1)
        patches = np.flatnonzero(apart <= self._radii + other.radius)
        if not len(patches):
            return patches, np.empty(0, object)
        rings = self.rings(patches, target)
        is_placed = np.asarray(np.isfinite(rings).all(axis=(1, 2)))
        return patches[is_placed], np.asarray(shapely.polygons(rings[is_placed]))


def nearby_pairs(
    grounds: Sequence[SiteFootprints | None],
) -> Iterator[tuple[int, int, SiteFootprints, SiteFootprints]]:
    """Yield the pairs of sites that lie near enough to share a feature, with their positions."""
    placed = [(number, ground) for number, ground in enumerate(grounds) if ground]
    centres = np.array([ground.centre for _, ground in placed])
    radii = np.array([ground.radius + ground.feature_radius for _, ground in placed])
    for index, (number, ground) in enumerate(placed):
        apart = np.linalg.norm(centres[:index] - ground.centre, axis=1)
        for earlier in np.flatnonzero(apart <= radii[:index] + radii[index]).tolist():
            yield placed[earlier][0], number, placed[earlier][1], ground


def _on_sphere(degrees: Floats) -> Floats:
    lon, lat = np.moveaxis(np.radians(np.where(np.isfinite(degrees), degrees, np.nan)), -1, 0)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)


class Overlap(NamedTuple):
    """Each array is (n, 2): a patch of one site, and a patch of the other."""

    ground: Array
    features: Array  # a pair may share ground too

    @property
    def pairs(self) -> Array:
        return np.vstack([self.ground, self.features])


class SiteOverlaps:
    """Sites go by their position. Nothing is read or compared before it is asked for."""

    def __init__(self, manifests: Sequence[Manifest]) -> None:
        self._manifests = manifests
        self._overlaps: dict[tuple[int, int], Overlap] = {}
        self._split_inputs: dict[int, SplitInputs] = {}

    @cached_property
    def nearby(self) -> dict[tuple[int, int], tuple[SiteFootprints, SiteFootprints]]:
        """The pairs of sites that may be in contact, each with the earlier site first."""
        grounds = list(map(SiteFootprints.of, self._manifests)) if len(self._manifests) > 1 else []
        return {(first, second): (a, b) for first, second, a, b in nearby_pairs(grounds)}

    def between(self, first: int, second: int) -> Overlap:
        if first > second:
            return Overlap(*(pairs[:, ::-1] for pairs in self.between(second, first)))
        if (first, second) not in self._overlaps:
            one, other = self.nearby[first, second]
            shared = (
                self._shared_features(first, second),
                self._shared_features(second, first)[:, ::-1],
            )
            features = np.unique(np.vstack(shared), axis=0)
            self._overlaps[first, second] = Overlap(one.overlaps(other), features)
        return self._overlaps[first, second]

    def split_inputs(self, site: int) -> SplitInputs:
        """Return where a site's patches lie and which features they show, without its classes."""
        if site not in self._split_inputs:
            manifest = self._manifests[site]
            anchors = patch_anchors(manifest)
            amounts = np.zeros((len(anchors), 0), np.float32)
            look = partial(_visible_features, manifest, anchors)
            self._split_inputs[site] = SplitInputs(manifest, anchors, [], amounts, look)
        return self._split_inputs[site]

    def _shared_features(self, owner: int, other: int) -> Array:
        """Return the pairs of patches that show one of the features of `owner`."""
        stock, manifest = self.split_inputs(owner), self._manifests[other]
        sightings, features = stock.objects
        if features is None or manifest.grid is None:
            return NO_PAIRS
        # Whatever shows a feature that lies within one patch shares ground with that patch.
        patches, numbers = sightings.T
        corners = features.bounds[numbers] - stock.anchors[patches][:, [1, 0, 1, 0]]
        crossing = np.unique(numbers[((corners < 0) | (corners > stock.patch_size)).any(axis=1)])
        moved = features.to_grid(manifest.grid, crossing)
        theirs, position = moved.patch_pairs(
            manifest, self.split_inputs(other).anchors, exact=True
        ).T

        order = np.argsort(numbers)
        first = np.searchsorted(numbers[order], crossing[position])
        counts = np.searchsorted(numbers[order], crossing[position], "right") - first
        return np.column_stack(
            [patches[order[concat_ranges(first, counts)]], np.repeat(theirs, counts)]
        )


def _visible_features(manifest: Manifest, anchors: Array) -> VisibleObjects:
    with suppress(DatasetError):  # the audit names a snapshot that is missing
        if features := SnapshotFeatures.from_manifest(manifest):
            return VisibleObjects(features.patch_pairs(manifest, anchors, exact=True), features)
    return VisibleObjects(NO_PAIRS)
