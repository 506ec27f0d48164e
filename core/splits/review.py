"""Applying review decisions to a split, and undoing them to recover the original assignment.

In a review, the user rejects patches or moves them to another split. `decisions.verdicts` has the
new split, or REJECTED, by patch name.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ..dataset.decisions import Decisions, LineNumbers
from ..dataset.split_lists import SPLITS, Split, sync_subsets
from ..errors import join_names, pluralize
from ..formats.json_schema import EXTENSION_KEY
from ..grid import Array, Bools
from .inputs import NO_SPLIT, SplitInputs, split_indices
from .settings import BALANCED, MANUAL
from .spacing import Spacing
from .splitter import BY_PRIORITY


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

    A patch in another split than its decision gave it has been reassigned since, and stays there.
    """
    split_of = stored.by_name() if decisions.original_lines else {}
    lines = {
        name: original
        for name, original in decisions.original_lines.items()
        if decisions.is_pending or split_of.get(name) in (None, decisions.verdicts.get(name))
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


def left_out_by_moves(inputs: SplitInputs, split: Split, moved: Collection[str]) -> set[str]:
    """Return the patches that must leave a reviewed split, so that the moved ones do not leak."""
    names, gap = inputs.manifest.names(), split.record.get(EXTENSION_KEY, {}).get("gap", 0)
    spacing = Spacing(
        inputs, gap, by_objects=split.record.get("strategy_used") in (BALANCED, MANUAL)
    )
    is_moved = np.array([name in moved for name in names], bool)
    is_left_out = conflicts_with_moves(spacing, split_indices(names, split.by_name()), is_moved)
    return {names[patch] for patch in np.flatnonzero(is_left_out)}


def conflicts_with_moves(spacing: Spacing, splits: Array, is_moved: Bools) -> Bools:
    """Return which patches conflict with a moved patch of another split.

    Of two moved patches that conflict, the one in test stays, or else the one in val.
    """
    staying = spacing.drop_conflicts(np.where(is_moved, splits, NO_SPLIT), BY_PRIORITY)
    has_conflict = is_moved & (staying != splits)
    for split in range(len(SPLITS)):
        patches = np.flatnonzero(~is_moved & (splits == split))
        others = np.flatnonzero((staying != split) & (staying != NO_SPLIT))
        has_conflict[patches] = spacing.conflicts(patches, others)
    return np.asarray(has_conflict)


def left_out_warning(names: Collection[str]) -> str:
    return (
        f"{pluralize(len(names), 'patch')} went to no split, for sharing ground or a feature with "
        f"a patch that was moved to another split: {join_names(sorted(names), 3)}. Restoring the "
        "moved patch undoes this."
    )
