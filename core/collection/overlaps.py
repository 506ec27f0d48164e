"""Finding the patches of different sites that show the same area or feature, in any CRS.

A site is one of the datasets that a collection joins. Its features are read from its snapshot, the
copy of the vector labels that it was cut from. The gap is the least distance to keep between
patches of different splits, so patches that are nearer count as overlapping.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from .. import crs, files
from ..dataset.footprints import OUTLINE, can_have_footprints
from ..dataset.manifest import Manifest
from ..errors import DatasetError
from ..formats.json_schema import compact_json, read_json
from ..grid import Array, Floats, Grid
from ..host import Host
from ..labels.scanline import concat_ranges
from ..splits.features import MAX_PATCHES_ACROSS, SnapshotFeatures, has_imagery_beyond_area
from ..splits.inputs import NO_PAIRS, SplitInputs, VisibleObjects, patch_positions

INSET = 0.25  # pixels, so that a shared edge does not count as an overlap
CACHE_NAME = ".overlaps.json"
RADIUS_MARGIN = 1.05  # a safety factor on each patch's bounding circle


class SiteFootprints:
    """The footprints of a site's patches, without their padding.

    Distances are measured between points on the unit sphere, so the poles and the antimeridian need
    no special case.
    """

    def __init__(self, manifest: Manifest, grid: Grid, gap: float) -> None:
        self.crs = grid.crs
        starts = np.array([(entry["col"], entry["row"]) for entry in manifest.entries], float)
        ends = starts + (manifest.patch_size or 0)
        if grid.window.area:
            is_clipped = [not has_imagery_beyond_area(manifest, e) for e in manifest.entries]
            ends[is_clipped] = np.minimum(ends[is_clipped], (grid.width, grid.height))
        inset = INSET - (gap / 2 / min(crs.pixel_metres(grid, starts[0])) if gap else 0)
        pixels = (starts + inset)[:, None] + OUTLINE * (ends - starts - 2 * inset)[:, None]
        self._rings = grid.to_world(pixels.reshape(-1, 2)).reshape(pixels.shape)
        points = to_unit_sphere(self.rings(slice(None), crs.WGS84))
        self._centres = points.mean(axis=1)
        radii = np.linalg.norm(points - self._centres[:, None], axis=2).max(axis=1)
        self._radii = radii * RADIUS_MARGIN
        is_finite = np.isfinite(self._radii)  # corners of a full-disc image can miss the Earth
        self.centre = self._centres[is_finite].sum(axis=0) / max(is_finite.sum(), 1)
        distances = np.linalg.norm(self._centres - self.centre, axis=1) + self._radii
        self.radius = distances[is_finite].max(initial=0)
        self.patch_diameter = 2 * self._radii[is_finite].max(initial=0)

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
    """The overlaps between sites, by site index. They are found on first use.

    That takes seconds for a thousand adjacent sites, so a collection's folder has a cache of them.
    """

    def __init__(
        self, manifests: Sequence[Manifest], gap: float = 0, cache_folder: Path | None = None
    ) -> None:
        self._manifests, self.gap, self._cache_folder = manifests, gap, cache_folder
        self._found: dict[tuple[int, int], Overlap] | None = None
        self._split_inputs: dict[int, SplitInputs] = {}
        self._crossing: dict[int, Array] = {}

    @property
    def by_pair(self) -> dict[tuple[int, int], Overlap]:
        """The overlap of each pair of sites that has one, with the earlier site first."""
        if self._found is None:
            self._found = self._load()
        return self.find(Host()) if self._found is None else self._found

    def between(self, first: int, second: int) -> Overlap:
        if first > second:
            return Overlap(*(pairs[:, ::-1] for pairs in self.by_pair[second, first]))
        return self.by_pair[first, second]

    def find(self, host: Host) -> dict[tuple[int, int], Overlap]:
        """Compute `by_pair` from the sites, without the cache."""
        found = {}
        for first, second in self._nearby_sites(host):
            ground = self.footprints[first].overlaps(self.footprints[second])
            both_ways = (
                self._shared_features(first, second),
                self._shared_features(second, first)[:, ::-1],
            )
            features = np.unique(np.vstack(both_ways), axis=0)
            if len(ground) or len(features):
                found[first, second] = Overlap(ground, features)
        self._found = found
        return found

    def save(self, folder: Path) -> None:
        """Write the cache. It is used only while no site's manifest has changed."""
        rows = [[*sites, *(p.tolist() for p in overlap)] for sites, overlap in self.by_pair.items()]
        files.write_atomic(folder / CACHE_NAME, compact_json({"key": self._key(), "pairs": rows}))

    def _load(self) -> dict[tuple[int, int], Overlap] | None:
        """Return the cached overlaps, or None if the cache is missing, outdated or damaged."""
        with suppress(DatasetError, LookupError, TypeError, ValueError, OverflowError):
            cache = read_json(self._cache_folder / CACHE_NAME) if self._cache_folder else {}
            if cache["key"] == self._key():
                found = {
                    (first, second): Overlap(*(np.array(p, int).reshape(-1, 2) for p in pairs))
                    for first, second, *pairs in cache["pairs"]
                }
                sizes = dict(enumerate(len(manifest.entries) for manifest in self._manifests))
                if all((o.pairs < (sizes[a], sizes[b])).all() for (a, b), o in found.items()):
                    return found
        return None

    def _key(self) -> str:
        digest = hashlib.sha256(compact_json(float(self.gap)).encode())
        for manifest in self._manifests:
            places = [
                (e["row"], e["col"], e["summary"].get("empty_ratio")) for e in manifest.entries
            ]
            digest.update(compact_json([manifest.data, places]).encode(errors="replace"))
        return digest.hexdigest()

    @cached_property
    def footprints(self) -> dict[int, SiteFootprints]:
        """The footprints of the sites that have patches and are georeferenced."""
        return {
            site: SiteFootprints(manifest, manifest.grid, self.gap)
            for site, manifest in enumerate(self._manifests)
            if manifest.entries and manifest.grid and can_have_footprints(manifest)
        }

    def _nearby_sites(self, host: Host) -> Iterator[tuple[int, int]]:
        """Yield the pairs of sites that can overlap or share a feature, earlier site first."""
        if len(self._manifests) < 2 or not self.footprints:
            return
        sites, footprints = np.array(list(self.footprints)), self.footprints.values()
        centres = np.array([site.centre for site in footprints])
        radii, diameters = np.array([(site.radius, site.patch_diameter) for site in footprints]).T
        # First allow for the widest possible feature, and only then read the sites' own.
        reach = (radii + MAX_PATCHES_ACROSS * diameters)[:, None]
        boxes = shapely.box(*(centres[:, :2] - reach).T, *(centres[:, :2] + reach).T)
        tree, overhangs = shapely.STRtree(boxes), np.full(len(sites), np.nan)
        for index, box in enumerate(boxes):
            host.stop_if_cancelled()
            others = np.sort(tree.query(box))
            others = others[others < index]
            gaps = (
                np.linalg.norm(centres[others] - centres[index], axis=1)
                - radii[others]
                - radii[index]
            )
            is_near = gaps <= MAX_PATCHES_ACROSS * np.maximum(diameters[others], diameters[index])
            others, gaps = others[is_near], gaps[is_near]
            involved = np.append(others, index)
            for unread in involved[np.isnan(overhangs[involved])] if len(others) else ():
                overhangs[unread] = self._overhang(sites[unread]) * diameters[unread]
            is_near = gaps <= np.maximum(overhangs[others], overhangs[index])
            yield from ((int(other), int(sites[index])) for other in sites[others[is_near]])

    def _overhang(self, site: int) -> float:
        """Return how far a site's features reach beyond its patches, in patch widths."""
        inputs = self.split_inputs(site)
        pairs, features = inputs.objects
        if features is None:
            return 0
        patches, feature_ids = pairs.T
        corners = features.bounds[feature_ids] - inputs.positions[patches][:, [1, 0, 1, 0]]
        excess = np.maximum(-corners, corners - inputs.patch_size).max(axis=1)
        # Only features that cross a patch edge matter: the others imply overlapping patches.
        self._crossing[site] = np.unique(feature_ids[excess > 0])
        return float(excess.max(initial=0) / inputs.patch_size)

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
        if features is None or manifest.grid is None or not len(self._crossing[owner]):
            return NO_PAIRS
        (patches, feature_ids), crossing_ids = pairs.T, self._crossing[owner]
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
