"""Patches put together again, so that features see across their edges and no pixel counts twice."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import shapely

from ..collection.collection import Collection
from ..collection.reader import as_floats, valid_pixels
from ..collection.sites import Site, SitePatch
from ..errors import DatasetError
from ..export.patches import KnownGround
from ..grid import Array, Grid, Window
from ..labels.classes import BACKGROUND, BACKGROUND_NAME
from ..raster import features

CACHED_VALUES = 8 << 20


def channel_classes(collection: Collection) -> dict[int, str]:
    """Return the class of each of the baseline's channels, by ID. A regression has none."""
    background = {BACKGROUND: BACKGROUND_NAME} if collection.sites[0].task.has_objects else {}
    return dict(sorted((background | collection.model_classes).items()))


def read_image(patch: SitePatch) -> Array:
    """Return the bands of all of a patch's sources as float32, with NaN where they are missing."""
    images, size = patch.images(), patch.manifest.patch_size
    valid = valid_pixels(patch, images)
    if valid.shape != (size, size):
        raise DatasetError(f"The image of {patch.name} is not {size} x {size} pixels.")
    return np.concatenate(list(as_floats(patch.manifest, images, valid).values()))


class Mosaics:
    """Reads any window of a site's grid from some patches. NaN stands for what they do not show."""

    def __init__(self, collection: Collection, patches: Sequence[SitePatch]) -> None:
        if not all(manifest.grid and manifest.patch_size for manifest in collection.manifests):
            raise DatasetError(
                f"The manifest of {collection.folder} does not say where its patches lie."
            )
        self.collection, self.task = collection, collection.sites[0].task
        self.classes = channel_classes(collection)
        self.size = collection.manifests[0].patch_size or 0
        self.site_numbers = {site: number for number, site in enumerate(collection.sites)}
        self.by_site: dict[Site, list[SitePatch]] = {}
        for patch in sorted(patches, key=lambda patch: patch.name):
            self.by_site.setdefault(patch.site, []).append(patch)
        self.patches = [patch for group in self.by_site.values() for patch in group]
        self.band_count = len(read_image(self.patches[0]))
        self._known = {site: KnownGround(site) for site in self.by_site}
        self._trees = {
            site: shapely.STRtree([_box(window_of(patch)) for patch in group])
            for site, group in self.by_site.items()
        }
        cached_patches = max(CACHED_VALUES // self.size**2, 1)
        self._image = lru_cache(max(cached_patches // self.band_count, 1))(read_image)
        self._labels = lru_cache(cached_patches)(self._read_labels)

    def image(self, site: Site, window: Window) -> Array:
        """Return (bands, height, width)."""
        values = np.full((self.band_count, *window.shape), np.nan, np.float32)
        for patch, (rows, cols), place in self._parts(site, window):
            part = values[:, place[0], place[1]]
            np.fmax(part, self._image(patch)[:, rows, cols], out=part)
        return values

    def labels(self, site: Site, window: Window) -> Array:
        """Return each pixel's class ID or value."""
        values = np.full(window.shape, np.nan, np.float32)
        for patch, own, place in self._parts(site, window):
            # An object that one patch leaves out, for being cut off, is whole in another.
            np.fmax(values[place], self._labels(patch)[own], out=values[place])
        return values

    def centres(self, patches: Sequence[SitePatch]) -> tuple[Array, Array]:
        """Return the number of each patch's site, and the column and row of its centre."""
        corners = np.array([(patch.entry["col"], patch.entry["row"]) for patch in patches])
        return np.array([self.site_numbers[p.site] for p in patches]), corners + self.size / 2

    def touching(self, site: Site, window: Window) -> list[SitePatch]:
        return [self.by_site[site][n] for n in np.sort(self._trees[site].query(_box(window)))]

    def _parts(
        self, site: Site, window: Window
    ) -> list[tuple[SitePatch, tuple[slice, slice], tuple[slice, slice]]]:
        """Return the patches in a window, with the slices of the shared pixels in each of both."""
        parts = ((p, window.intersection(window_of(p))) for p in self.touching(site, window))
        return [(p, part.slices_in(window_of(p)), part.slices_in(window)) for p, part in parts]

    def _read_labels(self, patch: SitePatch) -> Array:
        known = self._known[patch.site].known_pixels(patch, self.size)
        if self.task.has_objects:
            labels = np.full(known.shape, BACKGROUND, np.float32)
            overlay = self.task.overlay(patch.manifest, patch.entry, patch.objects())
            # The smallest is drawn last, and so on top.
            if shapes := sorted(overlay.shapes, key=lambda item: -item[1].area):
                features.rasterize([(shape, class_id) for class_id, shape in shapes], out=labels)
        else:
            labels = patch.target()
        if labels.shape != known.shape:
            raise DatasetError(f"The mask of {patch.name} is not {self.size} x {self.size} pixels.")
        known &= np.isin(labels, list(self.classes)) if self.classes else np.isfinite(labels)
        return np.where(known, labels, np.nan).astype(np.float32)


def window_of(patch: SitePatch) -> Window:
    return patch.manifest.window(patch.entry)


def grid_of(site: Site) -> Grid:
    assert site.manifest.grid  # checked by `Mosaics`  # nosec B101
    return site.manifest.grid


def _box(window: Window) -> shapely.Polygon:
    """Return a box through the outermost pixels' centres, which no adjoining window touches."""
    return shapely.box(window.col + 0.5, window.row + 0.5, window.right - 0.5, window.bottom - 0.5)
