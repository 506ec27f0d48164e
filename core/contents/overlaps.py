"""Which patches of different sites show the same ground, whatever their CRSs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import shapely

from .. import crs
from ..dataset.footprints import can_have_footprints
from ..dataset.manifest import Manifest
from ..grid import Array, Floats, Grid
from ..splits.features import MOST_PATCHES_ACROSS, shows_beyond_area

# With the middle of each side, which another CRS may bend.
OUTLINE = np.array([(0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1)]) / 2
INSET = 0.25  # pixels, so that a shared edge is no overlap
SLACK = 1.05


class Ground:
    """Where a site's patches lie, without their padding.

    Nearness is judged on a sphere, which has neither poles nor a 180th meridian to go wrong at.
    """

    def __init__(self, manifest: Manifest, grid: Grid) -> None:
        self.crs = grid.crs
        starts = np.array([(entry["col"], entry["row"]) for entry in manifest.entries], float)
        ends = starts + (manifest.patch_size or 0)
        if grid.window.area:
            is_cut = [not shows_beyond_area(manifest, entry) for entry in manifest.entries]
            ends[is_cut] = np.minimum(ends[is_cut], (grid.width, grid.height))
        pixels = (starts + INSET)[:, None] + OUTLINE * (ends - starts - 2 * INSET)[:, None]
        self._rings = grid.to_world(pixels.reshape(-1, 2)).reshape(pixels.shape)
        points = _on_sphere(self.rings(slice(None), crs.WGS84))
        self._centres = points.mean(axis=1)
        self._radii = np.linalg.norm(points - self._centres[:, None], axis=2).max(axis=1) * SLACK
        known = np.isfinite(self._radii)  # a full-disc image has corners in space
        self.centre = self._centres[known].sum(axis=0) / max(known.sum(), 1)
        reaches = np.linalg.norm(self._centres - self.centre, axis=1) + self._radii
        self.radius = reaches[known].max(initial=0)
        self.feature_reach = 2 * MOST_PATCHES_ACROSS * self._radii[known].max(initial=0)

    @classmethod
    def of(cls, manifest: Manifest) -> Ground | None:
        is_placed = manifest.entries and can_have_footprints(manifest)
        return cls(manifest, manifest.grid) if is_placed and manifest.grid else None

    def rings(self, patches: Array | slice, target: str) -> Floats:
        own = self._rings[patches]
        return crs.project(own.reshape(-1, 2), self.crs, target).reshape(own.shape)

    def overlaps(self, other: Ground) -> Array:
        """Return (n, 2): a patch of this site, and one of the other that shares ground with it."""
        target = other.crs if crs.parse(self.crs).is_geographic else self.crs
        (own, shapes), (theirs, others) = self._near(other, target), other._near(self, target)
        first, second = shapely.STRtree(others).query(shapes, "intersects")
        return np.column_stack([own[first], theirs[second]])

    def _near(self, other: Ground, target: str) -> tuple[Array, Array]:
        apart = np.linalg.norm(self._centres - other.centre, axis=1)
        patches = np.flatnonzero(apart <= self._radii + other.radius)
        if not len(patches):
            return patches, np.empty(0, object)
        rings = self.rings(patches, target)
        is_placed = np.asarray(np.isfinite(rings).all(axis=(1, 2)))
        return patches[is_placed], np.asarray(shapely.polygons(rings[is_placed]))


def neighbours(grounds: Sequence[Ground | None]) -> Iterator[tuple[int, int, Ground, Ground]]:
    """Yield the pairs of sites that lie near enough to share a feature, with their positions."""
    placed = [(number, ground) for number, ground in enumerate(grounds) if ground]
    centres = np.array([ground.centre for _, ground in placed])
    radii = np.array([ground.radius + ground.feature_reach for _, ground in placed])
    for index, (number, ground) in enumerate(placed):
        apart = np.linalg.norm(centres[:index] - ground.centre, axis=1)
        for earlier in np.flatnonzero(apart <= radii[:index] + radii[index]).tolist():
            yield placed[earlier][0], number, placed[earlier][1], ground


def _on_sphere(degrees: Floats) -> Floats:
    lon, lat = np.moveaxis(np.radians(np.where(np.isfinite(degrees), degrees, np.nan)), -1, 0)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)
