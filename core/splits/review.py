"""Between a split as it was dealt and the lists on disk, which follow the review's decisions."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from itertools import permutations

import numpy as np

from ..dataset.decisions import REJECTED, Decisions, ListPositions
from ..dataset.manifest import Manifest
from ..dataset.split_lists import Split, sync_subsets
from ..errors import DatasetError, join_names
from .features import SnapshotFeatures
from .inputs import patch_anchors
from .settings import BALANCED, MANUAL
from .spacing import PatchIndex


def list_positions(split: Split | None, names: Collection[str]) -> dict[str, ListPositions]:
    seats: dict[str, ListPositions] = {name: {} for name in names}
    for title, members in split.all_lists.items() if split and seats else ():
        for position, name in enumerate(members):
            if name in seats:
                seats[name][title] = position
    return seats


def apply_decisions(dealt: Split, decisions: Decisions) -> Split:
    """A moved patch goes to the end of its new list. In train it counts as unlabelled."""
    part_of = dealt.by_name()
    changed = {n: to for n, to in sorted(decisions.verdicts.items()) if part_of.get(n) != to}
    lists = {
        part: [name for name in names if name not in changed]
        + [name for name, to in changed.items() if to == part]
        for part, names in dealt.lists.items()
    }
    return sync_subsets(replace(dealt, lists=lists))


def undo_decisions(stored: Split, decisions: Decisions) -> Split:
    """Take the decisions out again. A patch that is not where they put it was dealt anew since."""
    part_of = stored.by_name() if decisions.original_positions else {}
    seats = {
        name: its
        for name, its in decisions.original_positions.items()
        if decisions.is_pending or part_of.get(name, REJECTED) == decisions.verdicts.get(name)
    }

    def reseated(lists: dict[str, list[str]]) -> dict[str, list[str]]:
        if not seats:
            return lists
        result = {title: [n for n in names if n not in seats] for title, names in lists.items()}
        for title, names in result.items():
            for position, name in sorted((s[title], n) for n, s in seats.items() if title in s):
                names.insert(min(max(position, 0), len(names)), name)
        return result

    return sync_subsets(Split(reseated(stored.lists), stored.record, reseated(stored.subsets)))


def overlap_warning(
    manifest: Manifest, split: Split, decisions: Decisions, changed: Collection[str]
) -> str | None:
    """Name what two splits share because of a move, where one of `changed` has a part in it."""
    moved = decisions.verdicts.keys() - decisions.rejected
    if not (moved and manifest.patch_size):
        return None
    part_of, squares = split.by_name(), PatchIndex[str](manifest.patch_size)
    entries = dict(zip(manifest.names(), manifest.entries, strict=True))
    for name in part_of:
        squares.add(entries[name], name)
    near = [(name, other) for name in moved for other in squares.overlapping(entries[name])]
    overlapping = {tuple(sorted(pair)) for pair in near}
    if split.record.get("strategy_used") in (BALANCED, MANUAL):
        near += _pairs_sharing_features(manifest, moved)
    pairs = {
        tuple(sorted((name, other)))
        for name, other in near
        if part_of.get(other, part_of[name]) != part_of[name]
        and (name in changed or other in changed)
    }
    if not pairs:
        return None
    what = "pixels" if pairs & overlapping else "a feature"
    shown = (" and ".join(f"{name} ({part_of[name]})" for name in pair) for pair in sorted(pairs))
    return (
        f"Moved patches share {what} with another split: {join_names(shown, 3)}. Move or "
        "reject their neighbours too."
    )


def _pairs_sharing_features(manifest: Manifest, moved: Collection[str]) -> list[tuple[str, str]]:
    """Return each moved patch with each patch that shows one of its features."""
    try:
        features = SnapshotFeatures.from_manifest(manifest)
    except DatasetError:  # `verify` and the audit name a snapshot that is missing
        return []
    if features is None:
        return []
    names, seen_in = manifest.names(), defaultdict[int, list[str]](list)
    sightings = features.patch_pairs(manifest, patch_anchors(manifest))
    is_moved = np.array([name in moved for name in names], bool)
    patches, numbers = sightings.T
    for patch, number in sightings[np.isin(numbers, numbers[is_moved[patches]])].tolist():
        seen_in[number].append(names[patch])
    return [pair for its in seen_in.values() for pair in permutations(its, 2) if pair[0] in moved]
