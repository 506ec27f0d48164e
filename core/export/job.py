"""What a format is given: the patches by split, their shapes, and a place to state losses."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

from ..contents.collection import Collection, Member
from ..contents.fitting import own_classes
from ..dataset.objects import annotation_ids
from ..dataset.split_lists import EVERY_PATCH, SPLITS
from ..errors import DatasetError, listing
from ..host import Host
from ..tasks.coco import image_ids
from ..workers import map_patches
from .shapes import Shape, SiteShapes

Result = TypeVar("Result")

SITES_KEPT_OPEN = 4
JOB_PIXELS, MOST_PER_JOB = 1 << 19, 16


class Export:
    """`note`, `count` and `shapes` may be called from the threads of `map`."""

    def __init__(self, data: Collection, out: Path, options: Any, host: Host) -> None:
        self.data, self.out, self.options, self.host = data, out, options, host
        self._lock = threading.RLock()
        self._notes: set[str] = set()
        self._sites_by_caveat: dict[str, set[str]] = {}
        self._counts: Counter[str] = Counter()
        self._site_shapes = lru_cache(SITES_KEPT_OPEN)(SiteShapes)

        kept = data.members()
        parts = {name: _members(data, name) for name in SPLITS} if data.is_split else {}
        # Each list in its own order, without the empty ones; "all" if the dataset is not split.
        self.parts = {name: its for name, its in (parts or {EVERY_PATCH: kept}).items() if its}
        self.members = [member for its in self.parts.values() for member in its]
        names = {member.name for member in self.members}
        if not self.members:
            raise DatasetError(f"{data.folder} holds no patch that is in use.")
        # The oldest manifests do not state it.
        self.size = data.manifests[0].patch_size or _side(kept[0])
        self.rejected = sum(len(manifest.entries) for manifest in data.manifests) - len(kept)
        # With those that only the masks know, as a label raster's may be.
        self.classes = own_classes(data.manifests[0]) if data.is_plain else data.classes
        self.unlisted = [member for member in kept if member.name not in names]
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
        self, work: Callable[[Member], Result], members: Sequence[Member] | None = None
    ) -> Iterator[tuple[Member, Result]]:
        """Work on every patch, on threads and with progress. Few results are held at a time."""
        todo = self.members if members is None else members
        step = min(max(JOB_PIXELS // self.size**2, 1), MOST_PER_JOB)
        return zip(todo, map_patches(work, todo, self.host, batch=step), strict=True)

    def for_each(self, work: Callable[[Member], None]) -> None:
        deque(self.map(work), maxlen=0)

    def take_every_patch(self) -> None:
        """Go on in the dataset's own order, and with the patches that are in no split."""
        self.members, self.unlisted = self.data.members(), []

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

    def shapes(self, member: Member) -> list[Shape]:
        """Return a patch's objects in its own pixels, in drawing order. See `SiteShapes`."""
        with self._lock:
            shapes = self._site_shapes(member.site)
            if shapes.caveat:
                self._sites_by_caveat.setdefault(shapes.caveat, set()).add(member.site.name)
        with member.site.naming():
            return shapes.of(member)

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
    sites = (
        s for s in data.sites if s.whole_split or s.manifest.path(f"splits/{split}.txt").is_file()
    )
    return data.members(split) if any(sites) else []


def _side(member: Member) -> int:
    return int(next(iter(member.images().values())).shape[-1])
