"""What a format is given: the patches by split, their shapes, and a place to state losses."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

from ..collection.collection import Collection
from ..collection.compatibility import site_classes
from ..collection.sites import Site, SitePatch
from ..dataset.objects import annotation_ids
from ..dataset.split_lists import ALL_PATCHES, SPLITS
from ..errors import DatasetError, join_names
from ..host import Host
from ..parallel.threads import map_with_progress
from ..tasks.coco import image_ids
from .known_ground import made_by_0_1
from .patches import ExportPatch, SiteView, sources_with_alpha
from .shapes import Shape, SiteShapes

Result = TypeVar("Result")

SITES_KEPT_OPEN = 4
JOB_PIXELS, MAX_PATCHES_PER_JOB = 1 << 19, 16
ONLY_UNDER_FEATURES = (
    "The labels are known only under their features, and this format cannot ignore the pixels "
    "between them. Make the dataset with polygons around what is fully labelled as its annotated "
    "area, or with a label raster that has a value for background. Or choose a "
    "format that keeps the masks, such as webdataset."
)
MADE_BY_0_1 = (
    "Patchmill 0.1 made this dataset, so its own labels and splits follow the rules of that "
    "release. An update brings them to the present ones."
)


class Export:
    """`note`, `count` and `shapes` may be called from the threads of `map`."""

    def __init__(
        self, data: Collection, out: Path, options: Any, host: Host, *, blanks: bool = False
    ) -> None:
        """A format that has no value for ignored pixels `blanks` unknown ground."""
        self.collection, self.out, self.options, self.host = data, out, options, host
        self._lock = threading.RLock()
        self._notes: set[str] = set()
        self._sites_by_caveat: dict[str, set[str]] = {}
        self._counts: Counter[str] = Counter()
        self._site_shapes = lru_cache(SITES_KEPT_OPEN)(SiteShapes)

        kept = data.patches()
        self.is_split = data.is_split or any(_has_list(s, p) for s in data.sites for p in SPLITS)
        lists = {p: _members(data, p) for p in SPLITS} if self.is_split else {ALL_PATCHES: kept}
        listed = [member for its in lists.values() for member in its]
        if not listed:
            raise DatasetError(f"{data.folder} holds no patch that is in use.")
        # The oldest manifests do not state it.
        self.patch_size = data.manifests[0].patch_size or _image_size(kept[0])
        self.views = self._site_views(listed, blanks=blanks)
        parts = {name: self._with_known_ground(its) for name, its in lists.items()}
        # Each list in its own order, without the empty ones; "all" if the dataset is not split.
        self.splits = {name: its for name, its in parts.items() if its}
        self.patches = [member for its in self.splits.values() for member in its]
        if not self.patches:
            raise DatasetError(f"Every pixel of the patches in {data.folder} is ignored.")
        self.rejected_count = sum(len(manifest.entries) for manifest in data.manifests) - len(kept)
        # With those that only the masks know, as a label raster's may be.
        self.classes = site_classes(data.manifests[0]) if data.is_single else data.classes
        self.unassigned_count = len(kept) - len(listed)
        self._require_known_classes()

    def warn(self, text: str) -> None:
        """State a loss, or anything else that the user must know. Each is shown once."""
        with self._lock:
            self._notes.add(text)

    def count_loss(self, what: str, count: int = 1) -> None:
        """Add to a loss that is shown as `what: total`."""
        with self._lock:
            self._counts[what] += count

    @property
    def warnings(self) -> list[str]:
        counts = (f"{what}: {n:,}" for what, n in sorted(self._counts.items()) if n)
        caveats = (
            text if self.collection.is_single else f"In {join_names(sorted(sites), 5)}: {text}"
            for text, sites in sorted(self._sites_by_caveat.items())
        )
        return [*caveats, *sorted(self._notes), *counts]

    def map(
        self, work: Callable[[ExportPatch], Result], members: Sequence[ExportPatch] | None = None
    ) -> Iterator[tuple[ExportPatch, Result]]:
        """Work on every patch, on threads and with progress. Few results are held at a time."""
        todo = self.patches if members is None else members
        step = min(max(JOB_PIXELS // self.patch_size**2, 1), MAX_PATCHES_PER_JOB)
        return zip(todo, map_with_progress(work, todo, self.host, batch=step), strict=True)

    def for_each(self, work: Callable[[ExportPatch], None]) -> None:
        deque(self.map(work), maxlen=0)

    def include_unassigned(self) -> None:
        """Go on in the dataset's own order, and with the patches that are in no split."""
        self.patches, self.unassigned_count = (
            [self.views[m.site].patch(m) for m in self.collection.patches()],
            0,
        )

    def split_of(self, member: SitePatch) -> str:
        """Return the key of `parts` under which a member is."""
        return member.split or ALL_PATCHES

    def coco_ids(self, member: SitePatch) -> tuple[int, Sequence[int]]:
        """Return the IDs of an image and of its objects. A plain dataset keeps its own."""
        with self._lock:
            return self._coco_ids[member.name]

    @cached_property
    def _coco_ids(self) -> dict[str, tuple[int, Sequence[int]]]:
        found: dict[str, tuple[int, Sequence[int]]] = {}
        images = objects = 0
        for site in self.collection.sites:
            names, ids = site.manifest.names(), annotation_ids(site.objects)
            numbers = image_ids(names)
            for name, number in zip(names, numbers, strict=True):
                own = [objects + n for n in ids.get(name, ())]
                found[site.patch_name(name)] = images + number, own
            images += max(numbers, default=0)
            objects += max((max(its) for its in ids.values() if its), default=0)
        return found

    def shapes(self, member: ExportPatch) -> list[Shape]:
        """Return a patch's objects in its own pixels, in drawing order. See `SiteShapes`."""
        with self._lock:
            shapes = self._site_shapes(member.view)
            if shapes.caveat:
                self._sites_by_caveat.setdefault(shapes.caveat, set()).add(member.site.name)
        with member.site.named_errors():
            return shapes.in_patch(member)

    def _site_views(self, members: list[SitePatch], *, blanks: bool) -> dict[Site, SiteView]:
        with_alpha = set() if getattr(self.options, "bands", None) else sources_with_alpha(members)
        if with_alpha:
            self.warn(
                f"The last band of {join_names(sorted(with_alpha))} is alpha, and is left out."
            )
        views = {
            s: SiteView(s, self.patch_size, with_alpha, blanks=blanks)
            for s in self.collection.sites
        }
        for site, view in views.items():
            with site.named_errors():
                if view.known_ground and view.known_ground.is_only_under_features:
                    raise DatasetError(ONLY_UNDER_FEATURES)
            if made_by_0_1(site.manifest) and site.manifest.target:
                self._sites_by_caveat.setdefault(MADE_BY_0_1, set()).add(site.name)
        return views

    def _with_known_ground(self, members: list[SitePatch]) -> list[ExportPatch]:
        patches = [self.views[member.site].patch(member) for member in members]
        doubtful = [
            p for p in patches if p.view.known_ground and p.view.known_ground.may_be_all_unknown(p)
        ]
        shows = map_with_progress(
            lambda patch: patch.valid_mask().any(), doubtful, self.host, "masks"
        )
        unknown = {patch for patch, is_known in zip(doubtful, shows, strict=True) if not is_known}
        self.count_loss("Patches left out for showing only unknown ground", len(unknown))
        return [patch for patch in patches if patch not in unknown]

    def _require_known_classes(self) -> None:
        for site in self.collection.sites:
            with site.named_errors():
                found = {row[0] for its in site.objects.values() for row in its.rows}
                if unknown := found - self.classes.keys():
                    raise DatasetError(
                        f"An object has the class ID {min(unknown)}, which the manifest lacks."
                    )


def _members(data: Collection, split: str) -> list[SitePatch]:
    """A list that a person deleted counts as empty."""
    has_any = any(site.site_split or _has_list(site, split) for site in data.sites)
    return data.patches(split) if has_any else []


def _has_list(site: Site, split: str) -> bool:
    return site.manifest.path(f"splits/{split}.txt").is_file()


def _image_size(member: SitePatch) -> int:
    return int(next(iter(member.images().values())).shape[-1])
