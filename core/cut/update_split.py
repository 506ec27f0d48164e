"""Carrying a split through an update: old patches stay in their splits, and new ones are added."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..dataset.manifest import Manifest
from ..dataset.objects import PatchObjects
from ..dataset.split_lists import Split
from ..errors import join_names, pluralize
from ..formats.json_schema import EXTENSION_KEY
from ..remedies import tool_name
from ..report import Report
from ..splits.classic import PER_PATCH_STRATEGIES, default_block_size
from ..splits.inputs import SplitInputs
from ..splits.settings import BALANCED
from ..splits.spacing import Spacing
from . import legacy
from .changes import Changes
from .plan import DatasetPlan
from .splitting import build_split_inputs, recorded_splitter, split_dataset

SPLIT_KEPT_WARNING = (
    "The split's settings have changed, but an update keeps every patch in its split. "
    "To assign them all again, run " + tool_name("split", "Split again") + "."
)


@dataclass(frozen=True)
class SplitUpdate:
    old: Manifest
    new: Manifest  # with its entries
    plan: DatasetPlan
    changes: Changes
    report: Report

    def apply(
        self,
        split: Split | None,
        objects: Mapping[str, PatchObjects],
        moved: Set[str],
        verdicts: Mapping[str, str],
    ) -> Split | None:
        """Return the new dataset's split, given the old one's. Both are as before review.

        `objects` are those of the new dataset. `moved` names the patches that changed position.
        """
        old, new, plan, report = self.old, self.new, self.plan, self.report
        settings = plan.recipe.split
        new.extension.split = plan.split_request
        if split is None:
            return split_dataset(new, settings, plan.split_polygons, report) if settings else None
        if self._requests_other_split():
            new.extension.split = old.extension.split
            report.warn(SPLIT_KEPT_WARNING)

        old_names, split_by_name = set(old.names()), split.by_name()
        removed = old_names - set(new.names())
        removed_splits = {
            self.changes.anchor_of(entry): split_by_name[name]
            for entry, name in zip(old.entries, old.names(), strict=True)
            if name in removed and name in split_by_name
        }
        split = replace(split.without(removed), record=self._pin_blocks(split.record))
        if old.is_legacy and (settings is None or settings.strategy == BALANCED):
            split = legacy.as_balanced(split)
        inputs = build_split_inputs(new, objects)
        if too_near := _moved_too_near(inputs, split, moved, verdicts):
            report.warn(
                f"{pluralize(len(too_near), 'patch')} went to no split, for now lying too "
                f"near val or test: {join_names(sorted(too_near), 5)}."
            )
            dropped = {"dropped": split.record.get("dropped", 0) + len(too_near)}
            split = replace(split.without(too_near), record=split.record | dropped)
        is_new = np.array([name not in old_names for name in new.names()], bool)
        splitter = recorded_splitter(split, inputs, plan.split_polygons, report)
        return splitter.add_to(split, is_new, removed_splits, verdicts)

    def _requests_other_split(self) -> bool:
        if self.old.is_legacy and legacy.has_same_split(self.old, self.plan):
            return False
        return self.plan.split_request not in (None, self.old.extension.split)

    def _pin_blocks(self, record: dict[str, Any]) -> dict[str, Any]:
        """Return the split's record with its blocks fixed on the map, however the grid grew."""
        extension = record.get(EXTENSION_KEY, {})
        size = extension.get("block_size") or record.get("settings", {}).get("block_size")
        size = size or default_block_size(self.old.entries, self.old.patch_size or 1)
        origin = np.add(extension.get("origin", (0, 0)), self.changes.shift).tolist()
        return record | {EXTENSION_KEY: extension | {"block_size": size, "origin": origin}}


def _moved_too_near(
    inputs: SplitInputs, split: Split, moved: Set[str], verdicts: Mapping[str, str]
) -> set[str]:
    """Return the val and train patches that a move brought too near to test, or train to val."""
    gap = split.record.get(EXTENSION_KEY, {}).get("gap", 0)
    if not moved or (split.record.get("strategy_used") in PER_PATCH_STRATEGIES and not gap):
        return set()
    names, spacing = inputs.manifest.names(), Spacing(inputs, gap, by_objects=False)
    split_by_name = split.by_name() | dict(verdicts)
    splits = np.array([split_by_name.get(name, "") for name in names])
    has_moved, is_reviewed = np.isin(names, [*moved]), np.isin(names, [*verdicts])
    is_dropped = np.zeros(len(names), bool)
    for name, held_out in (("val", ["test"]), ("train", ["val", "test"])):
        own, others = (splits == name) & ~is_reviewed, np.isin(splits, held_out) & ~is_dropped
        for patches, near in ((own & has_moved, others), (own, others & has_moved)):
            is_dropped[patches] |= spacing.within_gap(np.flatnonzero(patches), np.flatnonzero(near))
    return {names[index] for index in np.flatnonzero(is_dropped)}
