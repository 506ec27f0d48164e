"""Applying review decisions to a split, and undoing them to recover the original assignment.

In a review, the user rejects patches or moves them to another split. `decisions.verdicts` has the
new split, or REJECTED, by patch name.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from itertools import permutations

import numpy as np
import shapely

from ..dataset.decisions import REJECTED, Decisions, LineNumbers
from ..dataset.manifest import Manifest
from ..dataset.split_lists import Split, sync_subsets
from ..errors import DatasetError, join_names
from .features import SnapshotFeatures
from .inputs import patch_positions
from .settings import BALANCED, MANUAL


def list_line_numbers(split: Split | None, names: Collection[str]) -> dict[str, LineNumbers]:
    """Return the line number of each named patch in every list that contains it."""
    lines: dict[str, LineNumbers] = {name: {} for name in names}
    lists = split.all_lists if split and lines else {}
    for list_name, members in lists.items():
        for line, name in enumerate(members):
            if name in lines:
                lines[name][list_name] = line
    return lines


def apply_decisions(original: Split, decisions: Decisions) -> Split:
    """Return the split with the decisions applied.

    A moved patch goes to the end of its new list. In train it counts as unlabelled.
    """
    split_of = original.by_name()
    changed = {
        name: target
        for name, target in sorted(decisions.verdicts.items())
        if split_of.get(name) != target
    }
    lists = {
        split_name: [name for name in names if name not in changed]
        + [name for name, target in changed.items() if target == split_name]
        for split_name, names in original.lists.items()
    }
    return sync_subsets(replace(original, lists=lists))


def undo_decisions(stored: Split, decisions: Decisions) -> Split:
    """Return the split without the decisions.

    A patch that is not where its decision put it has been reassigned since, and stays there.
    """
    split_of = stored.by_name() if decisions.original_lines else {}
    lines = {
        name: original
        for name, original in decisions.original_lines.items()
        if decisions.is_pending or split_of.get(name, REJECTED) == decisions.verdicts.get(name)
    }

    def restore(lists: dict[str, list[str]]) -> dict[str, list[str]]:
        if not lines:
            return lists
        result = {}
        for key, names in lists.items():
            result[key] = members = [name for name in names if name not in lines]
            restored = [(old[key], name) for name, old in lines.items() if key in old]
            for line, name in sorted(restored):
                members.insert(min(max(line, 0), len(members)), name)
        return result

    return sync_subsets(Split(restore(stored.lists), stored.record, restore(stored.subsets)))


def overlap_warning(
    manifest: Manifest, split: Split, decisions: Decisions, changed: Collection[str]
) -> str | None:
    """Return a warning if a move involving `changed` makes splits share pixels or features."""
    moved = decisions.verdicts.keys() - decisions.rejected
    if not (moved and manifest.patch_size):
        return None
    split_of, neighbours = split.by_name(), _pairs_sharing_pixels(manifest, moved)
    overlapping = {tuple(sorted(pair)) for pair in neighbours}
    if split.record.get("strategy_used") in (BALANCED, MANUAL):
        neighbours += _pairs_sharing_features(manifest, moved)
    pairs = {
        tuple(sorted((name, other)))
        for name, other in neighbours
        if split_of.get(other, split_of[name]) != split_of[name]
        and (name in changed or other in changed)
    }
    if not pairs:
        return None
    shared = "pixels" if pairs & overlapping else "a feature"
    descriptions = (
        " and ".join(f"{name} ({split_of[name]})" for name in pair) for pair in sorted(pairs)
    )
    return (
        f"Moved patches share {shared} with another split: {join_names(descriptions, 3)}. Move or "
        "reject their neighbours too."
    )


def _pairs_sharing_pixels(manifest: Manifest, moved: Collection[str]) -> list[tuple[str, str]]:
    """Return pairs of a moved patch and a patch that overlaps it."""
    names, positions = manifest.names(), patch_positions(manifest)
    max_offset = (manifest.patch_size or 1) - 1
    patches = np.flatnonzero([name in moved for name in names])
    boxes = shapely.box(*(positions[patches] - max_offset).T, *(positions[patches] + max_offset).T)
    pairs = shapely.STRtree(shapely.points(positions)).query(boxes).T.tolist()
    return [(names[patches[box]], names[other]) for box, other in pairs]


def _pairs_sharing_features(manifest: Manifest, moved: Collection[str]) -> list[tuple[str, str]]:
    """Return pairs of a moved patch and another patch that shares a feature with it."""
    try:
        features = SnapshotFeatures.from_manifest(manifest)
    except DatasetError:  # `verify` and the audit report a missing snapshot
        return []
    if features is None:
        return []
    names, patches_of = manifest.names(), defaultdict[int, list[str]](list)
    pairs = features.patch_pairs(manifest, patch_positions(manifest))
    is_moved = np.array([name in moved for name in names], bool)
    patches, feature_ids = pairs.T
    for patch, feature_id in pairs[np.isin(feature_ids, feature_ids[is_moved[patches]])].tolist():
        patches_of[feature_id].append(names[patch])
    return [
        pair for group in patches_of.values() for pair in permutations(group, 2) if pair[0] in moved
    ]
