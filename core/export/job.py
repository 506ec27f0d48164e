"""What a format is given: the patches by split, their shapes, and a place to state losses."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

from ..contents.collection import Collection, Member, Site
from ..contents.fitting import own_classes
from ..dataset.objects import annotation_ids
from ..dataset.split_lists import EVERY_PATCH, SPLITS
from ..errors import DatasetError, listing
from ..host import Host
from ..tasks.coco import image_ids
from ..workers import map_patches
from .known import is_first_format
from .patches import Patch, SiteView, sources_with_alpha
from .shapes import Shape, SiteShapes

Result = TypeVar("Result")

SITES_KEPT_OPEN = 4
JOB_PIXELS, MOST_PER_JOB = 1 << 19, 16
ONLY_UNDER_FEATURES = (
    "The labels are known only under their features, and this format cannot ignore the pixels "
    "between them. Make the dataset with polygons around what is fully labelled as its annotated "
    "area, or with a label raster that has a value for background. Or choose a "
    "format that keeps the masks, such as webdataset."
)
FIRST_FORMAT = (
    "Patchmill 0.1 made this dataset, so its own labels and splits follow the rules of that "
    "release. An update brings them to the present ones."
)


class Export:
    """`note`, `count` and `shapes` may be called from the threads of `map`."""

    def __init__(
        self, data: Collection, out: Path, options: Any, host: Host, *, blanks: bool = False
    ) -> None:
        """A format that has no value for ignored pixels `blanks` unknown ground."""
        self.data, self.out, self.options, self.host = data, out, options, host
        self._lock = threading.RLock()
        self._notes: set[str] = set()
        self._sites_by_caveat: dict[str, set[str]] = {}
        self._counts: Counter[str] = Counter()
        self._site_shapes = lru_cache(SITES_KEPT_OPEN)(SiteShapes)

        kept = data.members()
        self.is_split = data.is_split or any(_has_list(s, p) for s in data.sites for p in SPLITS)
        lists = {p: _members(data, p) for p in SPLITS} if self.is_split else {EVERY_PATCH: kept}
        listed = [member for its in lists.values() for member in its]
        if not listed:
            raise DatasetError(f"{data.folder} holds no patch that is in use.")
        # The oldest manifests do not state it.
        self.size = data.manifests[0].patch_size or _side(kept[0])
        self.views = self._site_views(listed, blanks=blanks)
        parts = {name: self._with_known_ground(its) for name, its in lists.items()}
        # Each list in its own order, without the empty ones; "all" if the dataset is not split.
        self.parts = {name: its for name, its in parts.items() if its}
        self.members = [member for its in self.parts.values() for member in its]
        if not self.members:
            raise DatasetError(f"Every pixel of the patches in {data.folder} is ignored.")
        self.rejected = sum(len(manifest.entries) for manifest in data.manifests) - len(kept)
        # With those that only the masks know, as a label raster's may be.
        self.classes = own_classes(data.manifests[0]) if data.is_plain else data.classes
        self.unlisted = len(kept) - len(listed)
        self._require_known_classes()

    def note(self, text: str) -> None:
        """State a loss, or anything else that the user must know. Each is shown once."""
        with self._lock:
            self._notes.add(text)

    def count(self, what: str, count: int = 1) -> None:
        """Add to a loss that is shown as `what: total`."""
        with self._lock:
            self._counts[what] += count

    @property
    def warnings(self) -> list[str]:
        counts = (f"{what}: {n:,}" for what, n in sorted(self._counts.items()) if n)
        caveats = (
            text if self.data.is_plain else f"In {listing(sorted(sites), 5)}: {text}"
            for text, sites in sorted(self._sites_by_caveat.items())
        )
        return [*caveats, *sorted(self._notes), *counts]

    def map(
        self, work: Callable[[Patch], Result], members: Sequence[Patch] | None = None
    ) -> Iterator[tuple[Patch, Result]]:
        """Work on every patch, on threads and with progress. Few results are held at a time."""
        todo = self.members if members is None else members
        step = min(max(JOB_PIXELS // self.size**2, 1), MOST_PER_JOB)
        return zip(todo, map_patches(work, todo, self.host, batch=step), strict=True)

    def for_each(self, work: Callable[[Patch], None]) -> None:
        deque(self.map(work), maxlen=0)

    def take_every_patch(self) -> None:
        """Go on in the dataset's own order, and with the patches that are in no split."""
        self.members, self.unlisted = [self.views[m.site].patch(m) for m in self.data.members()], 0

    def part_of(self, member: Member) -> str:
        """Return the key of `parts` under which a member is."""
        return member.split or EVERY_PATCH

    def coco_ids(self, member: Member) -> tuple[int, Sequence[int]]:
        """Return the IDs of an image and of its objects. A plain dataset keeps its own."""
        with self._lock:
            return self._coco_ids[member.name]

    @cached_property
    def _coco_ids(self) -> dict[str, tuple[int, Sequence[int]]]:
        found: dict[str, tuple[int, Sequence[int]]] = {}
        images = objects = 0
        for site in self.data.sites:
            names, ids = site.manifest.names(), annotation_ids(site.objects)
            numbers = image_ids(names)
            for name, number in zip(names, numbers, strict=True):
                own = [objects + n for n in ids.get(name, ())]
                found[site.patch_name(name)] = images + number, own
            images += max(numbers, default=0)
            objects += max((max(its) for its in ids.values() if its), default=0)
        return found

    def shapes(self, member: Patch) -> list[Shape]:
        """Return a patch's objects in its own pixels, in drawing order. See `SiteShapes`."""
        with self._lock:
            shapes = self._site_shapes(member.view)
            if shapes.caveat:
                self._sites_by_caveat.setdefault(shapes.caveat, set()).add(member.site.name)
        with member.site.naming():
            return shapes.of(member)

    def _site_views(self, members: list[Member], *, blanks: bool) -> dict[Site, SiteView]:
        with_alpha = set() if getattr(self.options, "bands", None) else sources_with_alpha(members)
        if with_alpha:
            self.note(f"The last band of {listing(sorted(with_alpha))} is alpha, and is left out.")
        views = {s: SiteView(s, self.size, with_alpha, blanks=blanks) for s in self.data.sites}
        for site, view in views.items():
            with site.naming():
                if view.ground and view.ground.is_only_under_features:
                    raise DatasetError(ONLY_UNDER_FEATURES)
            if is_first_format(site.manifest) and site.manifest.target:
                self._sites_by_caveat.setdefault(FIRST_FORMAT, set()).add(site.name)
        return views

    def _with_known_ground(self, members: list[Member]) -> list[Patch]:
        patches = [self.views[member.site].patch(member) for member in members]
        doubtful = [p for p in patches if p.view.ground and p.view.ground.may_lack(p)]
        shows = map_patches(lambda patch: patch.shown().any(), doubtful, self.host, "masks")
        unknown = {patch for patch, is_known in zip(doubtful, shows, strict=True) if not is_known}
        self.count("Patches left out for showing only unknown ground", len(unknown))
        return [patch for patch in patches if patch not in unknown]

    def _require_known_classes(self) -> None:
        for site in self.data.sites:
            with site.naming():
                found = {row[0] for its in site.objects.values() for row in its.rows}
                if unknown := found - self.classes.keys():
                    raise DatasetError(
                        f"An object has the class ID {min(unknown)}, which the manifest lacks."
                    )


def _members(data: Collection, split: str) -> list[Member]:
    """A list that a person deleted counts as empty."""
    has_any = any(site.whole_split or _has_list(site, split) for site in data.sites)
    return data.members(split) if has_any else []


def _has_list(site: Site, split: str) -> bool:
    return site.manifest.path(f"splits/{split}.txt").is_file()


def _side(member: Member) -> int:
    return int(next(iter(member.images().values())).shape[-1])
