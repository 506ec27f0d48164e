"""Making or extending a dataset's split, by strategy or by polygons, with a gap and folds.

The gap is the least distance on the ground between patches of two splits. A block is a group of
patches, usually a square, that goes to one split. A `record` is the content of split.json, and
`extension` is Patchmill's own block in it.
"""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np

from ..dataset.split_lists import FOLD_LISTS, SPLITS, Split, fold_folder, labeled_subsets
from ..errors import RecipeError, join_names, pluralize
from ..formats.json_schema import EXTENSION_KEY
from ..grid import Array, Bools
from ..remedies import tool_name
from ..report import Report
from ..settings.blocks import mapcv_values, patchmill_values
from . import classic
from .balanced import GOOD_ENOUGH, UNASSIGNED, Assignment, Balancer, Blocks, candidate_block_sizes
from .inputs import NO_SPLIT, SplitInputs, split_indices
from .settings import BALANCED, MANUAL, SplitSettings
from .spacing import Spacing

TRAIN, VAL, TEST = range(len(SPLITS))
BY_PRIORITY = TEST, VAL, TRAIN  # in a conflict, the earlier split keeps its patch
COUNT_KEYS = (*SPLITS, "dropped")  # in split.json
SPLIT_AGAIN = "To assign all patches again, run " + tool_name("split", "Split again") + "."


class Splitter:
    """Assigns a dataset's patches to splits.

    `manual` is a pair: each patch's split according to the user's polygons (or NO_SPLIT), and the
    set of splits that those polygons name. In the methods, `planned` holds each patch's split
    before conflicts are dropped, and `assigned` holds it afterwards.
    """

    def __init__(
        self,
        inputs: SplitInputs,
        settings: SplitSettings,
        report: Report,
        manual: tuple[Array, set[int]] | None = None,
    ) -> None:
        self._inputs, self._settings, self._report, self._manual = inputs, settings, report, manual
        self._names, self._random = inputs.manifest.names(), Random(settings.seed)  # nosec B311
        self._is_balanced = settings.strategy == BALANCED or manual is not None
        self._spacing = Spacing(inputs, settings.gap, by_objects=self._is_balanced)
        self._all_patches = np.ones(len(inputs), bool)
        if self._is_balanced and not inputs.manifest.patch_size:
            raise RecipeError("The manifest records no patch size. Use the strategy stratified.")

    def split(self) -> Split:
        """Split all patches from scratch."""
        settings, inputs = self._settings, self._inputs
        if self._is_balanced:
            planned: Array = np.full(len(inputs), NO_SPLIT)
            planned[classic.sample(inputs.manifest, settings, self._random)] = UNASSIGNED
            planned[self._is_for_train_only & (planned == UNASSIGNED)] = TRAIN
            blocks, assigned = self._assign_with_best_block_size(planned)
            strategy = MANUAL if self._manual else BALANCED
            record = {"settings": mapcv_values(settings), "strategy_used": strategy}
            split = Split({name: [] for name in SPLITS}, record | dict.fromkeys(COUNT_KEYS, 0))
        else:
            split = classic.split_patches(inputs.manifest, settings, self._report)
            if not (settings.gap or settings.folds):
                return split
            default_size = classic.default_block_size(inputs.manifest.entries, inputs.patch_size)
            blocks = Blocks.square(inputs.positions, settings.block_size or default_size)
            planned = self._split_indices(split.by_name())
            assigned = self._spacing.drop_conflicts(planned, BY_PRIORITY)
            split = split.without(set(self._names_of(assigned != planned)))
        extension = {k: v for k, v in patchmill_values(settings).items() if k in ("gap", "folds")}
        extension |= {"block_size": blocks.size, "origin": [0, 0]}
        split = replace(split, record=split.record | {EXTENSION_KEY: extension})
        split = self._add_patches(split, assigned, planned)
        self._warn(assigned, blocks)
        return self._add_folds(split, blocks, assigned, self._all_patches)

    def add_to(
        self,
        split: Split,
        is_new: Bools,
        removed: Mapping[tuple[int, int], str],
        verdicts: Mapping[str, str] | None = None,
    ) -> Split:
        """Add new patches to a split, and remove those that now share a feature across splits.

        A new patch gets the split of its block, and new blocks are balanced. `removed` has the
        split of each removed patch, by its top-left (row, col). `verdicts` has, by name, the
        patches that the user rejected or moved to another split in a review.
        """
        verdicts = verdicts or {}
        split = self._remove_shared_features(split, verdicts)
        strategy, extension = split.record.get("strategy_used"), split.record[EXTENSION_KEY]
        planned, reviewed = self._split_indices(split.by_name()), self._split_indices(verdicts)

        # Removed patches still count towards the split of their block.
        blocks = self._recorded_blocks(strategy, extension, list(removed))
        previous = np.append(planned, [SPLITS.index(name) for name in removed.values()]).astype(int)
        planned = np.where(is_new, _block_majority(blocks, previous)[: len(planned)], planned)
        planned[self._is_for_train_only & is_new] = TRAIN
        blocks = blocks._replace(of_patch=blocks.of_patch[: len(planned)])

        assigned = planned
        if is_new.any():
            may_overlap = strategy in classic.PER_PATCH_STRATEGIES and not self._settings.gap
            current = np.where((reviewed == NO_SPLIT) | is_new, planned, reviewed)
            balanced = self._balance(blocks, current, fixed=~is_new | may_overlap).splits
            assigned = np.where(is_new, balanced, planned)
            split = self._add_patches(split, assigned, planned)
        self._warn(np.where(self._is_in(verdicts), reviewed, assigned), blocks, SPLIT_AGAIN)
        if not (is_new.any() or self._spacing.has_objects):
            return split
        positions = self._inputs.positions - extension["origin"]
        squares = Blocks.square(positions, extension["block_size"])
        return self._add_folds(split, squares, assigned, is_new)

    @property
    def _is_for_train_only(self) -> Bools:
        """The patches with accepted drafts, unless no other patch has a label."""
        inputs = self._inputs
        if self._manual or not (self._is_balanced and self._settings.shares[TRAIN]):
            return ~self._all_patches
        return np.asarray(inputs.is_drafted & (inputs.is_labelled & ~inputs.is_drafted).any())

    def _remove_shared_features(self, split: Split, verdicts: Mapping[str, str]) -> Split:
        """Remove patches that share a feature with another split.

        Test keeps its patches first, and then val. Review decisions stay.
        """
        if not self._spacing.has_objects:
            return split
        assigned = self._split_indices(split.by_name())
        is_decided = self._is_in(verdicts)
        result, share_objects = self._split_indices(verdicts), self._spacing.share_objects
        for index in BY_PRIORITY:
            candidates = np.flatnonzero((assigned == index) & ~is_decided)
            # A patch that review moved to a lower-priority split does not push others out.
            result[candidates[~share_objects(candidates, np.flatnonzero(result > index))]] = index
        is_removed = (assigned != NO_SPLIT) & (result == NO_SPLIT) & ~is_decided
        for index in BY_PRIORITY:  # so that undoing a decision cannot restore a leak
            decided = np.flatnonzero((assigned == index) & is_decided)
            others = np.flatnonzero((assigned != index) & (assigned != NO_SPLIT) & ~is_removed)
            is_removed[decided] = share_objects(decided, others)
        removed = self._names_of(is_removed)
        if dropped := [name for name in removed if name not in verdicts]:
            self._report.warn(
                f"{pluralize(len(dropped), 'patch')} went to no split, for sharing a feature with "
                f"val or test: {join_names(dropped, 5)}."
            )
        record = split.record | {"dropped": split.record.get("dropped", 0) + len(removed)}
        return replace(split.without({*removed}), record=record) if removed else split

    def _recorded_blocks(
        self, strategy: Any, extension: Mapping[str, Any], removed: list[Any]
    ) -> Blocks:
        """Return the recorded blocks of the current patches, and then of the removed ones."""
        count, entries = len(self._inputs), self._inputs.manifest.entries
        if strategy in classic.PER_PATCH_STRATEGIES:
            return Blocks(np.arange(count + len(removed)))
        if strategy == "region":
            regions = [str(entry["summary"].get("region")) for entry in entries]
            return Blocks(np.unique([*regions, *[""] * len(removed)], return_inverse=True)[1])
        positions = np.vstack([self._inputs.positions, np.array(removed, int).reshape(-1, 2)])
        return Blocks.square(positions - extension["origin"], extension["block_size"])

    def _assign_with_best_block_size(self, planned: Array) -> tuple[Blocks, Array]:
        """Try block sizes, largest first, and return the best blocks with their assignment."""
        settings, is_labelled = self._settings, self._inputs.is_labelled
        attempts: list[tuple[Blocks, Assignment]] = []

        def try_blocks(blocks: Blocks) -> None:
            attempts.append((blocks, self._balance(blocks, planned, fixed=~self._all_patches)))

        sizes = [settings.block_size] if settings.block_size else []
        for size in sizes or candidate_block_sizes(self._inputs, self._spacing):
            try_blocks(Blocks.square(self._inputs.positions, size))
            empty_count, cost = self._sort_key(attempts[-1])
            if not empty_count and cost < GOOD_ENOUGH:
                break
        blocks, assignment = min(attempts, key=self._sort_key)
        empty_count, _ = self._sort_key((blocks, assignment))
        if empty_count and is_labelled.sum() > 1 and not settings.block_size:
            # The labels lie in too few blocks, so assign the labelled patches separately.
            for groups in (self._spacing.linked_groups(), np.arange(len(planned))):
                try_blocks(blocks.with_groups(groups, is_labelled))

        blocks, (assigned, _) = min(attempts, key=self._sort_key)
        in_val, in_test = (is_labelled[assigned == index].any() for index in (VAL, TEST))
        if in_val and not in_test and settings.test_ratio and not self._manual:
            # If there are labels for only two splits, test needs them more than val, so swap.
            assigned = np.where(assigned > TRAIN, VAL + TEST - assigned, assigned)
        return blocks, assigned

    def _sort_key(self, attempt: tuple[Blocks, Assignment]) -> tuple[int, float]:
        """Return a sort key: the number of unusable splits (train counts twice), then the cost."""
        _, (splits, cost) = attempt
        is_labelled = self._inputs.is_labelled
        # A split needs a labelled patch or, in a dataset without labels, any patch.
        is_useful = is_labelled if is_labelled.any() else True
        expected = np.flatnonzero(self._settings.shares).tolist()
        empty = [index for index in expected if not ((splits == index) & is_useful).any()]
        return len(empty) + (TRAIN in empty), cost

    def _balance(self, blocks: Blocks, splits: Array, fixed: Bools) -> Assignment:
        """Apply the user's polygons, and balance the other patches over the remaining splits."""
        shares = np.array(self._settings.shares)
        if self._manual:
            by_polygon, manual_splits = self._manual
            shares[list(manual_splits)] = 0
            automatic = np.where(np.isin(splits, list(manual_splits)), UNASSIGNED, splits)
            outside_polygons = automatic if shares.any() else NO_SPLIT
            manual = np.where(by_polygon == NO_SPLIT, outside_polygons, by_polygon)
            splits = np.where(~fixed & (splits != NO_SPLIT), manual, splits)
        if not shares.any():
            return Assignment(self._spacing.drop_conflicts(splits, BY_PRIORITY, fixed=fixed))
        balancer = Balancer(self._inputs, blocks, shares, splits, fixed)
        return balancer.assign(self._spacing, self._random, has_train=bool(shares[TRAIN]))

    def _add_patches(self, split: Split, assigned: Array, planned: Array) -> Split:
        """Add the assigned patches that are in no list yet, and count those that were dropped."""
        is_new = ~self._is_in(split.by_name())
        new = {name: self._names_of(is_new & (assigned == i)) for i, name in enumerate(SPLITS)}
        shuffled_train = list(new["train"])
        self._random.shuffle(shuffled_train)
        subsets = dict(split.subsets)
        for name, patches in labeled_subsets(shuffled_train, self._settings.labeled_ratios).items():
            subsets[name] = subsets.get(name, []) + patches
        if dropped := int(((assigned == NO_SPLIT) & (planned != NO_SPLIT)).sum()):
            self._report.warn(f"Patches in no split, for {self._drop_reason()}: {dropped:,}")
        record = split.record | {"dropped": split.record.get("dropped", 0) + dropped}
        return Split({name: split.lists[name] + new[name] for name in SPLITS}, record, subsets)

    def _drop_reason(self) -> str:
        """Return the words that complete "Patches in no split, for ..."."""
        gap, has_objects = self._settings.gap, self._spacing.has_objects
        reason = f"lying within {gap:g} m of" if gap else "sharing pixels with"
        if has_objects and gap:
            reason += ", or sharing a feature with,"
        elif has_objects:
            reason = "sharing pixels or a feature with"
        outside = "lying outside the split's polygons or " if self._manual else ""
        return f"{outside}{reason} another split"

    def _add_folds(self, split: Split, blocks: Blocks, assigned: Array, is_new: Bools) -> Split:
        """Divide train and val into folds. Test patches are in no fold."""
        count = self._settings.folds
        if not count:
            return split
        list_names = [[f"{fold_folder(n)}/{kind}" for kind in FOLD_LISTS] for n in range(count)]
        folds: Array = np.full(len(self._names), NO_SPLIT)
        for fold, (_, val_list) in enumerate(list_names):
            folds[self._is_in(set(split.subsets.get(val_list, ())))] = fold
        to_assign = is_new & np.isin(assigned, (TRAIN, VAL))
        folds = np.where(to_assign, _block_majority(blocks, folds), folds)
        # Every patch must be in one fold's val list, so none may be dropped here.
        balancer = Balancer(self._inputs, blocks, np.ones(count), folds, fixed=self._all_patches)
        folds = balancer.assign(self._spacing, self._random, has_train=False).splits

        subsets = dict(split.subsets)
        for fold, (train_list, val_list) in enumerate(list_names):
            in_val = folds == fold
            in_train = (to_assign & ~in_val) | self._is_in(set(subsets.get(train_list, ())))
            train, val = np.flatnonzero(in_train), np.flatnonzero(in_val)
            in_train[train] = ~self._spacing.conflicts(train, val)
            subsets[train_list] = self._names_of(in_train)
            subsets[val_list] = self._names_of(in_val)
        if empty_count := count - len(set(folds.tolist()) - {NO_SPLIT}):
            self._report.warn(
                f"{empty_count} of the {count} folds are empty. Use a smaller block size."
            )
        return Split(split.lists, split.record, subsets)

    def _split_indices(self, split_of: Mapping[str, str]) -> Array:
        return split_indices(self._names, split_of)

    def _is_in(self, names: Container[str]) -> Bools:
        return np.array([name in names for name in self._names], bool)

    def _names_of(self, mask: Bools) -> list[str]:
        return [self._names[patch] for patch in np.flatnonzero(mask)]

    def _warn(self, assigned: Array, blocks: Blocks, remedy: str | None = None) -> None:
        """Warn about empty splits, shares far from their target, missing classes and drafts."""
        if not (self._is_balanced and len(assigned)):
            return
        _, manual = self._manual or (None, set[int]())
        expected = [i for i, share in enumerate(self._settings.shares) if share or i in manual]
        non_empty = [index for index in expected if (assigned == index).any()]
        for index in sorted({*expected} - {*non_empty}):
            self._warn_empty(index, remedy)
        if not self._manual:
            for index in non_empty:
                self._warn_if_off_target(index, assigned, remedy)
        self._warn_missing_classes(non_empty, assigned, blocks)
        if drafted := self._names_of(self._inputs.is_drafted & (assigned > TRAIN)):
            self._report.warn(
                f"Accepted drafts lie in {pluralize(len(drafted), 'patch')} of val or test: "
                f"{join_names(drafted, 3)}. Patchmill does not score them, but a trainer would. "
                + (remedy or "Draw the labels of val and test yourself.")
            )

    def _warn_empty(self, index: int, remedy: str | None) -> None:
        problem = f"The {SPLITS[index]} split is empty"
        if self._spacing.margin > 0 and not (self._manual or remedy):
            problem += ": the patches could not be divided further"
            problem += " without sharing pixels or a feature"
        advice = remedy or "Cut more or smaller patches, or change the split."
        self._report.warn(f"{problem}. " + advice)

    def _warn_if_off_target(self, index: int, assigned: Array, remedy: str | None) -> None:
        share = (assigned == index).sum() / (assigned >= 0).sum()
        target = self._settings.shares[index]
        error_in_patches = abs(share - target) * len(assigned)
        if not target / 2 <= share <= target * 2 and error_in_patches > 2:
            self._report.warn(
                f"The {SPLITS[index]} split has {share:.0%} of the patches, not {target:.0%}. "
                + (remedy or "Smaller blocks, or a smaller gap, come closer.")
            )

    def _warn_missing_classes(self, non_empty: list[int], assigned: Array, blocks: Blocks) -> None:
        inputs, missing = self._inputs, []
        for name, has_class in zip(inputs.classes, inputs.class_counts.T > 0, strict=True):
            lacking = [SPLITS[i] for i in non_empty if not has_class[assigned == i].any()]
            if has_class.any() and lacking:
                block_count = pluralize(len(np.unique(blocks.of_patch[has_class])), "block")
                missing.append(f"'{name}' (in {block_count}) from {' and '.join(lacking)}")
        if missing:
            self._report.warn(
                f"Classes missing from a split: {join_names(missing, 255)}. "
                "Label them in more places, or use a smaller patch size or block size."
            )


def _block_majority(blocks: Blocks, splits: Array) -> Array:
    """Return, for each patch, the most common split in its block, or else UNASSIGNED."""
    votes = np.zeros((blocks.of_patch.max(initial=0) + 1, splits.max(initial=0) + 1), int)
    np.add.at(votes, (blocks.of_patch[splits >= 0], splits[splits >= 0]), 1)
    majority = np.where(votes.any(axis=1), votes.argmax(axis=1), UNASSIGNED)
    return np.asarray(majority[blocks.of_patch])
