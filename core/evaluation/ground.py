"""The patches to score, which of their pixels count, and their blocks.

A pixel is "known" if it has imagery and complete labels. Where patches overlap, a pixel "belongs"
to the one whose centre is nearest, and counts only there.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import shapely

from .. import crs
from ..collection.collection import Collection
from ..collection.sites import Site, SitePatch
from ..cut.recorded_transform import read_transform
from ..dataset.split_lists import ALL_PATCHES, read_split_record
from ..errors import DatasetError
from ..export.patches import KnownGround
from ..formats.json_schema import EXTENSION_KEY
from ..grid import Array, Bools, Grid, Window
from ..host import Host
from ..labels.classes import BACKGROUND
from ..remedies import remedy
from ..splits.features import drafted_patches
from ..splits.inputs import patch_positions
from ..vector.transform_context import TransformContext
from .intervals import MIN_BLOCKS

DEFAULT_SPLIT, HELD_OUT_SPLITS = "test", ("val", "test")
PATCHES_PER_BLOCK_SIDE = 2  # for a split that was not made of blocks
SPLIT_OPTION = remedy(cli="--split", python="`split`", algorithm="SPLIT", dock="'Split'")


class Ground:
    """The patches of one split, in the order of the manifests. Methods take a patch's index."""

    def __init__(self, collection: Collection, split: str | None, host: Host) -> None:
        """Without a `split` it is test or, for a dataset that has no splits, all patches."""
        folder, manifests = collection.folder, collection.manifests
        if not collection.has_targets:
            raise DatasetError(f"{folder} has no labels to compare predictions with.")
        if not all(manifest.grid and manifest.patch_size for manifest in manifests):
            raise DatasetError(f"The manifest of {folder} does not say where its patches lie.")
        self.collection, self.task = collection, collection.sites[0].task
        self.split = split or (DEFAULT_SPLIT if collection.is_split else ALL_PATCHES)
        self.size = manifests[0].patch_size or 0
        self.classes = collection.model_classes
        self._site_numbers = {site: number for number, site in enumerate(collection.sites)}
        listed = collection.patches(self.split)
        is_held_out = self.split.rpartition("/")[2] in HELD_OUT_SPLITS
        self.patches = _without_drafts(listed) if is_held_out else listed
        self.patches.sort(key=lambda patch: (self._site_numbers[patch.site], patch.name))
        self.drafted_count = len(listed) - len(self.patches)
        if listed and not self.patches:
            raise DatasetError(
                f"Every patch of '{self.split}' shows accepted drafts, which would flatter the "
                "model that drafted them. Label some ground for it yourself, and split again."
            )
        if not self.patches:
            raise DatasetError(
                f"The split '{self.split}' of {folder} has no patch. Choose another with "
                + SPLIT_OPTION
                + "."
            )
        self.windows = [patch.manifest.window(patch.entry) for patch in self.patches]
        self.by_site: dict[Site, list[int]] = {}
        for index, patch in enumerate(self.patches):
            self.by_site.setdefault(patch.site, []).append(index)
        self._known = {site: KnownGround(site) for site in self.by_site}
        self._boxes = shapely.box(
            *np.array([(w.col, w.row, w.right, w.bottom) for w in self.windows]).T
        )
        self._trees = {site: shapely.STRtree(self._boxes[i]) for site, i in self.by_site.items()}
        self._earlier_patches = self._find_earlier_patches()
        self.transforms = {
            site: TransformContext(read_transform(site.manifest), host) for site in self.by_site
        }

    def __len__(self) -> int:
        return len(self.patches)

    @property
    def is_multi_label(self) -> bool:
        return self.collection.manifests[0].is_multi_label

    @property
    def has_background(self) -> bool:
        """Whether any of the known ground is labelled as having no class."""
        if self.task.has_class_masks:
            counts = (patch.summary.get("class_pixels", {}) for patch in self.patches)
            return any(pixels.get(str(BACKGROUND)) for pixels in counts)
        return self.task.has_objects or BACKGROUND in self.classes

    def site_grid(self, site: Site) -> Grid:
        assert site.manifest.grid  # checked on opening  # nosec B101
        return site.manifest.grid

    def grid(self, index: int) -> Grid:
        return self.site_grid(self.patches[index].site).crop(self.windows[index])

    def outline(self, index: int) -> Any:
        """Return a patch's outline in its site's pixel coordinates."""
        return self._boxes[index]

    def to_site(self, index: int, shape: Any) -> Any:
        """Move a shape from a patch's pixel coordinates to its site's."""
        window = self.windows[index]
        return shapely.transform(shape, lambda xy: np.add(xy, (window.col, window.row)))

    def showing(self, site: Site, shape: Any) -> list[int]:
        """Return the patches that show a shape in a site's pixels, first those that show most."""
        tree = self._trees[site]
        near = np.sort(tree.query(shape))
        areas = shapely.area(shapely.intersection(tree.geometries[near], shape))
        ranked = near[np.argsort(-areas, kind="stable")][: np.count_nonzero(areas)]
        return [self.by_site[site][position] for position in ranked]

    def known(self, index: int) -> Bools:
        patch = self.patches[index]
        known = self._known[patch.site].known_pixels(patch, self.size)
        return known if self.task.has_classes else known & np.isfinite(patch.target())

    def belongs(self, index: int) -> Bools:
        """Return the pixels that are no nearer to the centre of another patch of the site."""
        site, window = self.patches[index].site, self.windows[index]
        belongs = np.ones(window.shape, bool)
        for position in self._trees[site].query(self._boxes[index]):
            other = self.by_site[site][position]
            shared = window.intersection(self.windows[other])
            if other != index and shared.area:
                farther_by = _squared_distances(shared, self.windows[other]) - _squared_distances(
                    shared, window
                )
                belongs[shared.slices_in(window)] &= farther_by >= (other < index)
        return belongs

    def in_earlier_site(self, index: int) -> Bools:
        """Return the pixels that a patch of an earlier site shows too, as known ground."""
        grid, taken = self.grid(index), np.zeros((self.size, self.size), bool)
        for other in self._earlier_patches.get(index, ()):
            other_grid, centres = self.grid(other), np.argwhere(~taken)[:, ::-1] + 0.5
            points = crs.project(grid.to_world(centres), grid.crs, other_grid.crs)
            pixels = np.floor(other_grid.to_pixels(points))
            is_inside = np.asarray(((pixels >= 0) & (pixels < self.size)).all(axis=1))
            cols, rows = pixels[is_inside].astype(int).T
            is_inside[is_inside] = self.known(other)[rows, cols]
            taken[~taken] = is_inside
        return taken

    def _find_earlier_patches(self) -> dict[int, list[int]]:
        """Return, by patch, the patches of earlier sites that overlap it."""
        indices, earlier = {p.name: n for n, p in enumerate(self.patches)}, defaultdict(list)
        for site_numbers, overlap in self.collection.overlaps.by_pair.items():
            sites = [self.collection.sites[number] for number in site_numbers]
            for rows in overlap.ground.tolist():
                pair = zip(sites, rows, strict=True)
                first, second = (indices.get(_patch(site, row).name) for site, row in pair)
                if first is not None and second is not None:
                    earlier[second].append(first)
        return earlier

    @cached_property
    def blocks(self) -> Array:
        """The number of each patch's block: the unit that the split assigned as a whole."""
        blocks, numbers = np.zeros(len(self), int), dict[tuple[Site, int, int], int]()
        are_whole = sum(bool(site.site_split) for site in self.by_site) >= MIN_BLOCKS
        for site, indices in self.by_site.items():
            record = read_split_record(site.manifest.folder).get(EXTENSION_KEY, {})
            side = max(record.get("block_size") or PATCHES_PER_BLOCK_SIDE * self.size, self.size)
            top, left = record.get("origin", (0, 0))
            for index in indices:
                window = self.windows[index]
                key = site, (window.row - top) // side, (window.col - left) // side
                if earlier := self._earlier_patches.get(index):  # the same ground, so no new sample
                    blocks[index] = blocks[earlier[0]]
                else:
                    key = (site, 0, 0) if are_whole and site.site_split else key
                    blocks[index] = numbers.setdefault(key, len(numbers))
        return blocks


def _patch(site: Site, row: int) -> SitePatch:
    return site.patch(site.manifest.entries[row])


def _squared_distances(pixels: Window, patch: Window) -> Array:
    """Return four times the squared distance of some pixels to a patch's centre, as integers."""
    rows = 2 * np.arange(pixels.row, pixels.bottom) + 1 - patch.row - patch.bottom
    cols = 2 * np.arange(pixels.col, pixels.right) + 1 - patch.col - patch.right
    return np.asarray(rows[:, None] ** 2 + cols**2)


def _without_drafts(patches: list[SitePatch]) -> list[SitePatch]:
    """Leave out the patches that show accepted drafts, which resemble the model that made them."""
    drafted = set[str]()
    for site in {patch.site for patch in patches}:
        is_drafted = drafted_patches(site.manifest, patch_positions(site.manifest))
        drafted.update(map(site.patch_name, compress(site.manifest.names(), is_drafted)))
    return [patch for patch in patches if patch.name not in drafted]
