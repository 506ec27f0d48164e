"""The input of a format's writer: the patches by split, their shapes, and a log of warnings.

A "site" is one dataset of a merged collection; a lone dataset is one unnamed site. "Unknown ground"
is the pixels that lack imagery or complete labels, and to "blank" it is to set it to NoData or 0 in
the image.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain, groupby
from pathlib import Path
from typing import Any, TypeVar

from ..collection.collection import Collection
from ..collection.sites import Site, SitePatch
from ..dataset.objects import annotation_ids
from ..dataset.patch_files import map_patch_batches, map_patches
from ..dataset.split_lists import ALL_PATCHES, SPLITS
from ..errors import DatasetError, join_names
from ..host import Host
from ..labels.classes import BACKGROUND
from ..parallel.threads import map_with_progress
from .patches import ExportPatch, SiteView, sources_with_alpha
from .shapes import Shape, SiteShapes
from .source import Channels

Result = TypeVar("Result")

CACHED_SITES = 4
ONLY_UNDER_FEATURES = (
    "The labels are known only under their features, and this format cannot ignore the pixels "
    "between them. Make the dataset with polygons around what is fully labelled as its annotated "
    "area, or with a label raster that has a value for background. Or choose a "
    "format that keeps the masks, such as webdataset."
)
LEGACY_WARNING = (
    "Patchmill 0.1 made this dataset, so its own labels and splits follow the rules of that "
    "release. An update applies the current rules."
)


class Export:
    """One export in progress.

    `warn`, `count_data_loss` and `shapes` are thread-safe, so work given to `map` may call them.
    """

    def __init__(
        self, collection: Collection, out: Path, options: Any, host: Host, *, blank_unknown: bool
    ) -> None:
        """`blank_unknown` blanks unlabelled ground, for a format that cannot mark it as ignored."""
        self.collection, self.out, self.options, self.host = collection, out, options, host
        self.task = collection.sites[0].task
        self._lock = threading.RLock()
        self._warnings: set[str] = set()
        self._sites_by_caveat: dict[str, set[str]] = {}
        self._losses: Counter[str] = Counter()
        self._site_shapes = lru_cache(CACHED_SITES)(SiteShapes)

        active_patches, manifests = collection.patches(), collection.manifests
        has_lists = any(_has_split_list(site, name) for site in collection.sites for name in SPLITS)
        self.is_split = collection.is_split or has_lists
        lists = {ALL_PATCHES: active_patches}
        if self.is_split:
            lists = {name: _patches_in_split(collection, name) for name in SPLITS}
        listed_patches = list(chain.from_iterable(lists.values()))
        if not listed_patches:
            raise DatasetError(f"{collection.folder} holds no patch that is in use.")
        self.rejected_count = sum(len(manifest.entries) for manifest in manifests) - len(
            active_patches
        )
        self.unassigned_count = len(active_patches) - len(listed_patches)
        # Manifests of version 1 record no patch size.
        self.patch_size = manifests[0].patch_size or _image_size(active_patches[0])
        self.views = self._site_views(listed_patches, blank_unknown=blank_unknown)

        # What a model that is trained on the export sees. A writer may select and stretch bands.
        alpha_sources = self.views[collection.sites[0]].alpha_sources
        self.channels = Channels.of_all_bands(manifests[0], alpha_sources)

        splits = {name: self._drop_unknown_patches(patches) for name, patches in lists.items()}
        # The non-empty splits, each in the order of its list. An unsplit dataset has only "all".
        self.splits = {name: patches for name, patches in splits.items() if patches}
        self.patches = list(chain.from_iterable(self.splits.values()))
        if not self.patches:
            raise DatasetError(f"Every pixel of the patches in {collection.folder} is ignored.")
        # This includes unnamed classes that occur only in the masks, such as from a label raster.
        self.classes = collection.model_classes
        self.object_classes = {n: name for n, name in self.classes.items() if n != BACKGROUND}
        self._check_class_ids()

    @property
    def training_patches(self) -> list[ExportPatch]:
        """The patches to take statistics from: train, or else the first split that has any."""
        return next(iter(self.splits.values()))

    def warn(self, text: str) -> None:
        """Record a warning for the user. Repeated texts are shown once."""
        with self._lock:
            self._warnings.add(text)

    def count_data_loss(self, description: str, count: int = 1) -> None:
        """Count dropped or altered data, to be shown as the warning `description: total`."""
        with self._lock:
            self._losses[description] += count

    @property
    def warnings(self) -> list[str]:
        counts = (f"{description}: {n:,}" for description, n in sorted(self._losses.items()) if n)
        caveats = (
            text if self.collection.is_single else f"In {join_names(sorted(sites), 5)}: {text}"
            for text, sites in sorted(self._sites_by_caveat.items())
        )
        return [*caveats, *sorted(self._warnings), *counts]

    def map(
        self, work: Callable[[ExportPatch], Result], patches: Sequence[ExportPatch] | None = None
    ) -> Iterator[tuple[ExportPatch, Result]]:
        """Run `work` on every patch on threads, with progress, and yield the results in order."""
        selected = self.patches if patches is None else patches
        results = map_patches(work, selected, self.collection.manifests[0], self.host)
        return zip(selected, results, strict=True)

    def map_with_shapes(
        self, work: Callable[[ExportPatch, list[Shape]], Result]
    ) -> Iterator[tuple[ExportPatch, Result]]:
        """Like `map`, but also give `work` the patch's `shapes`, which are clipped in batches."""

        def run(batch: Sequence[ExportPatch]) -> list[Result]:
            return list(map(work, batch, self._shapes_by_patch(batch)))

        results = map_patch_batches(run, self.patches, self.collection.manifests[0], self.host)
        return zip(self.patches, results, strict=True)

    def map_by_split(
        self, work: Callable[[ExportPatch], Result]
    ) -> Iterator[tuple[str, Iterator[Result]]]:
        """Like `map`, but yield each split's name with an iterator over its results."""
        for split, pairs in groupby(self.map(work), lambda pair: pair[0].split_name):
            yield split, (result for _, result in pairs)

    def for_each(self, work: Callable[[ExportPatch], None]) -> None:
        for _ in self.map(work):
            pass

    def for_each_with_shapes(self, work: Callable[[ExportPatch, list[Shape]], None]) -> None:
        for _ in self.map_with_shapes(work):
            pass

    def include_unassigned(self) -> None:
        """Switch `patches` to dataset order, and include the patches that are in no split."""
        self.patches = [self.views[patch.site].wrap(patch) for patch in self.collection.patches()]
        self.unassigned_count = 0

    def coco_ids(self, patch: SitePatch) -> tuple[int, Sequence[int]]:
        """Return the COCO IDs of an image and of its objects.

        A single dataset keeps its own IDs. In a collection, IDs continue from site to site.
        """
        with self._lock:
            return self._coco_ids[patch.name]

    @cached_property
    def _coco_ids(self) -> dict[str, tuple[int, Sequence[int]]]:
        by_name: dict[str, tuple[int, Sequence[int]]] = {}
        image_ids, object_offset = self.collection.coco_image_ids(), 0
        for site in self.collection.sites:
            names, ids = site.manifest.names(), annotation_ids(site.objects)
            for name in names:
                object_ids = [object_offset + n for n in ids.get(name, ())]
                by_name[site.patch_name(name)] = image_ids[site.patch_name(name)], object_ids
            object_offset += max(chain.from_iterable(ids.values()), default=0)
        return by_name

    def shapes(self, patch: ExportPatch) -> list[Shape]:
        """Return a patch's objects in its pixel coordinates, in drawing order."""
        return next(self._shapes_by_patch([patch]))

    def _shapes_by_patch(self, patches: Sequence[ExportPatch]) -> Iterator[list[Shape]]:
        for view, site_patches in groupby(patches, lambda patch: patch.view):
            with self._lock:
                shapes = self._site_shapes(view)
                if shapes.caveat:
                    self._sites_by_caveat.setdefault(shapes.caveat, set()).add(view.site.name)
            with view.site.named_errors():
                by_patch = shapes.in_patches(list(site_patches))
            yield from by_patch

    def _site_views(self, patches: list[SitePatch], *, blank_unknown: bool) -> dict[Site, SiteView]:
        has_band_option = bool(getattr(self.options, "bands", None))
        with_alpha = set() if has_band_option else sources_with_alpha(patches)
        if names := sorted(with_alpha):
            self.warn(f"The last band of {join_names(names)} is alpha, and is left out.")
        views = {}
        for site in self.collection.sites:
            with site.named_errors():
                view = SiteView(site, self.patch_size, with_alpha, blank_unknown=blank_unknown)
                if view.known_ground and view.known_ground.is_only_under_features:
                    raise DatasetError(ONLY_UNDER_FEATURES)
            views[site] = view
            if site.manifest.is_legacy and site.manifest.target:
                self._sites_by_caveat.setdefault(LEGACY_WARNING, set()).add(site.name)
        return views

    def _drop_unknown_patches(self, site_patches: list[SitePatch]) -> list[ExportPatch]:
        """Return the patches to export, without those that show only unknown ground."""
        patches = [self.views[patch.site].wrap(patch) for patch in site_patches]
        candidates = [patch for patch in patches if patch.may_be_all_unknown]
        results = map_with_progress(lambda p: p.valid_mask().any(), candidates, self.host, "masks")
        unknown = {
            patch for patch, is_known in zip(candidates, results, strict=True) if not is_known
        }
        self.count_data_loss("Patches left out for showing only unknown ground", len(unknown))
        return [patch for patch in patches if patch not in unknown]

    def _check_class_ids(self) -> None:
        for site in self.collection.sites:
            with site.named_errors():
                class_ids = {row[0] for objects in site.objects.values() for row in objects.rows}
                if unknown := class_ids - self.classes.keys():
                    raise DatasetError(
                        f"An object has the class ID {min(unknown)}, which the manifest lacks."
                    )


def _patches_in_split(collection: Collection, split: str) -> list[SitePatch]:
    """Return the patches of a split. A split list that the user deleted counts as empty."""
    has_split = any(site.site_split or _has_split_list(site, split) for site in collection.sites)
    return collection.patches(split) if has_split else []


def _has_split_list(site: Site, split: str) -> bool:
    return site.manifest.path(f"splits/{split}.txt").is_file()


def _image_size(patch: SitePatch) -> int:
    return int(next(iter(patch.images().values())).shape[-1])
