"""Making or extending a dataset's split, by strategy or by polygons, with a gap and folds."""

from __future__ import annotations

from collections.abc import Mapping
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
from ..settings.blocks import extension_values, mapcv_values
from . import classic
from .balanced import GOOD_ENOUGH, UNASSIGNED, Assignment, Balancer, Blocks, candidate_block_sizes
from .inputs import NO_SPLIT, SplitInputs, split_indices
from .settings import BALANCED, MANUAL, SplitSettings
from .spacing import Spacing

TRAIN, VAL, TEST = range(len(SPLITS))
SPLIT_AGAIN = "To assign all patches again, run " + tool_name("split", "Split again") + "."


class Splitter:
    """Assigns a dataset's patches to splits.

    `manual` has each patch's split according to the user's polygons, or NO_SPLIT, and the set of
    splits that those polygons name.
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
        self._no_patches = np.zeros(len(inputs), bool)
        if self._is_balanced and not inputs.manifest.patch_size:
            raise RecipeError("The manifest records no patch size. Use the strategy stratified.")

    def split(self) -> Split:
        """Split all patches from scratch."""
        settings, manifest = self._settings, self._inputs.manifest
        block_sizes = (
            [settings.block_size]
            if settings.block_size
            else candidate_block_sizes(self._inputs, self._spacing)
        )
        if self._is_balanced:
            splits: Array = np.full(len(self._inputs), NO_SPLIT)
            splits[classic.sample(manifest, settings, self._random)] = UNASSIGNED
            blocks, assigned = self._assign_with_best_block_size(block_sizes, splits)
            empty = Split({part: [] for part in SPLITS}, self._record(blocks.size))
            split = self._add_patches(empty, assigned, splits)
        else:
            split = classic.split_patches(manifest, settings, self._report)
            if not (settings.gap or settings.folds):
                return split
            block_size = settings.block_size or classic.default_block_size(
                manifest.entries, self._inputs.patch_size
            )
            blocks, record = (
                Blocks.square(self._inputs.anchors, block_size),
                self._record(block_size),
            )
            splits = self._assignment(split.by_name())
            assigned = self._spacing.drop_conflicts(splits, (TEST, VAL, TRAIN))
            split = split.without({self._names[n] for n in np.flatnonzero(assigned != splits)})
            split = self._add_patches(
                Split(split.lists, split.record | record, split.subsets), assigned, splits
            )
        self._warn(assigned, blocks)
        return self._add_folds(split, blocks, assigned, ~self._no_patches)

    def add_to(
        self,
        split: Split,
        is_new: Bools,
        removed: Mapping[tuple[int, int], str],
        verdicts: Mapping[str, str] | None = None,
    ) -> Split:
        """Extend a split with new patches, and remove those that an edit linked to another split.

        A new patch gets the split of its block, and new blocks are balanced. `removed` has the
        split of each removed patch, by anchor. `verdicts` are the review's decisions.
        """
        split = self._remove_shared_features(split, verdicts or {})
        splits, extension = self._assignment(split.by_name()), split.record[EXTENSION_KEY]
        blocks = self._recorded_blocks(
            strategy := split.record.get("strategy_used"), extension, list(removed)
        )
        previous = np.append(splits, [SPLITS.index(part) for part in removed.values()]).astype(int)
        splits = np.where(is_new, _block_majority(blocks, previous)[: len(splits)], splits)
        blocks = blocks._replace(of_patch=blocks.of_patch[: len(splits)])
        assigned = splits
        if is_new.any():
            moved = self._assignment(verdicts or {})
            may_overlap = strategy in classic.PER_PATCH_STRATEGIES and not self._settings.gap
            current = np.where((moved == NO_SPLIT) | is_new, splits, moved)
            placed = self._balance(blocks, current, ~is_new | may_overlap).splits
            assigned = np.where(is_new, placed, splits)
            split = self._add_patches(split, assigned, splits)
        is_decided = np.array([name in (verdicts or {}) for name in self._names], bool)
        self._warn(
            np.where(is_decided, self._assignment(verdicts or {}), assigned), blocks, SPLIT_AGAIN
        )
        if not (is_new.any() or self._spacing.has_objects):
            return split
        squares = Blocks.square(self._inputs.anchors - extension["origin"], extension["block_size"])
        return self._add_folds(split, squares, assigned, is_new)

    def _remove_shared_features(self, split: Split, verdicts: Mapping[str, str]) -> Split:
        """Remove patches that share a feature with another split.

        Test keeps its patches first, and then val. Patches with a review decision keep that
        decision.
        """
        if not self._spacing.has_objects:
            return split
        assigned = self._assignment(split.by_name())
        is_decided = np.array([name in verdicts for name in self._names], bool)
        kept, share_objects = self._assignment(verdicts), self._spacing.share_objects
        for index in (TEST, VAL, TRAIN):
            candidates = np.flatnonzero((assigned == index) & ~is_decided)
            # A patch that review moved to a lower-priority split displaces no other.
            kept[candidates[~share_objects(candidates, np.flatnonzero(kept > index))]] = index
        is_leaving = (assigned != NO_SPLIT) & (kept == NO_SPLIT) & ~is_decided
        for index in (TEST, VAL, TRAIN):  # so that undoing a decision brings no leak back
            decided = np.flatnonzero((assigned == index) & is_decided)
            others = np.flatnonzero((assigned != index) & (assigned != NO_SPLIT) & ~is_leaving)
            is_leaving[decided] = share_objects(decided, others)
        leaving = [self._names[n] for n in np.flatnonzero(is_leaving)]
        if lost := [name for name in leaving if name not in verdicts]:
            self._report.warn(
                f"{pluralize(len(lost), 'patch')} went to no split, for sharing a feature with val "
                f"or test: {join_names(lost, 5)}."
            )
        record = split.record | {"dropped": split.record.get("dropped", 0) + len(leaving)}
        return replace(split.without({*leaving}), record=record) if leaving else split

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
        anchors = np.vstack([self._inputs.anchors, np.array(removed, int).reshape(-1, 2)])
        return Blocks.square(anchors - extension["origin"], extension["block_size"])

    def _assign_with_best_block_size(
        self, block_sizes: list[int], splits: Array
    ) -> tuple[Blocks, Array]:
        tried = []
        for block_size in block_sizes:
            blocks = Blocks.square(self._inputs.anchors, block_size)
            tried.append((blocks, self._balance(blocks, splits, self._no_patches)))
            if self._rank(tried[-1]) < (0, GOOD_ENOUGH):
                break
        blocks, assignment = min(tried, key=self._rank)
        is_labelled = self._inputs.is_labelled
        if (
            self._rank((blocks, assignment))[0]
            and is_labelled.sum() > 1
            and not self._settings.block_size
        ):
            # The labels lie in too few blocks, so assign the labelled patches separately.
            singles = np.arange(len(splits))
            for groups in (self._spacing.linked_groups(), singles):
                finer = blocks.with_groups(groups, is_labelled)
                tried.append((finer, self._balance(finer, splits, self._no_patches)))
            blocks, assignment = min(tried, key=self._rank)
        in_val, in_test = (is_labelled[assignment.splits == index].any() for index in (VAL, TEST))
        if in_val and not in_test and self._settings.test_ratio and not self._manual:
            # If there are labels for only two splits, test needs them more than val.
            return blocks, np.where(
                assignment.splits > TRAIN, VAL + TEST - assignment.splits, assignment.splits
            )
        return blocks, assignment.splits

    def _rank(self, attempt: tuple[Blocks, Assignment]) -> tuple[int, float]:
        """Return a sort key: the splits without labels or patches (train twice), then the cost."""
        splits, cost = attempt[1]
        is_labelled = self._inputs.is_labelled
        is_useful = is_labelled if is_labelled.any() else True
        wanted = np.flatnonzero(self._settings.shares).tolist()
        empty = [index for index in wanted if not ((splits == index) & is_useful).any()]
        return len(empty) + (TRAIN in empty), cost

    def _balance(self, blocks: Blocks, splits: Array, fixed: Bools) -> Assignment:
        shares = np.array(self._settings.shares)
        if self._manual:
            by_polygon, named = self._manual
            is_free = ~fixed & (splits != NO_SPLIT)
            shares[list(named)] = 0
            rest = (
                np.where(np.isin(splits, list(named)), UNASSIGNED, splits)
                if shares.any()
                else NO_SPLIT
            )
            splits = np.where(is_free, np.where(by_polygon == NO_SPLIT, rest, by_polygon), splits)
        if not shares.any():
            return Assignment(self._spacing.drop_conflicts(splits, (TEST, VAL, TRAIN), fixed=fixed))
        balancer = Balancer(self._inputs, blocks, shares, splits, fixed)
        return balancer.assign(self._spacing, self._random, has_train=bool(shares[TRAIN]))

    def _add_patches(self, split: Split, assigned: Array, wanted: Array) -> Split:
        """Add the assigned patches that are in no list yet, and count those that were dropped."""
        listed = split.by_name()
        new = {
            part: [
                name
                for n in np.flatnonzero(assigned == index)
                if (name := self._names[n]) not in listed
            ]
            for index, part in enumerate(SPLITS)
        }
        train = list(new["train"])
        self._random.shuffle(train)
        shares = labeled_subsets(train, self._settings.labeled_ratios)
        shares = split.subsets | {
            key: split.subsets.get(key, []) + names for key, names in shares.items()
        }
        if dropped := int(((assigned == NO_SPLIT) & (wanted != NO_SPLIT)).sum()):
            self._report.warn(f"Patches in no split, for {self._drop_reason()}: {dropped:,}")
        record = split.record | {"dropped": split.record.get("dropped", 0) + dropped}
        return Split({part: split.lists[part] + new[part] for part in SPLITS}, record, shares)

    def _drop_reason(self) -> str:
        reasons = ["lying outside the split's polygons"] * bool(self._manual)
        gap = self._settings.gap
        near = f"lying within {gap:g} m of" if gap else "sharing pixels with"
        if self._spacing.has_objects:
            near = (
                f"{near}, or sharing a feature with," if gap else "sharing pixels or a feature with"
            )
        return " or ".join([*reasons, f"{near} another split"])

    def _add_folds(self, split: Split, blocks: Blocks, assigned: Array, is_new: Bools) -> Split:
        """Divide train and val into folds. Test patches are in no fold."""
        count = self._settings.folds
        if not count:
            return split
        list_names = [[f"{fold_folder(n)}/{kind}" for kind in FOLD_LISTS] for n in range(count)]
        before = [[split.subsets.get(list_name, []) for list_name in pair] for pair in list_names]
        fold_of = {name: fold for fold, (_, val) in enumerate(before) for name in val}
        folds = np.array([fold_of.get(name, NO_SPLIT) for name in self._names], int)
        to_assign = is_new & np.isin(assigned, (TRAIN, VAL))
        folds = np.where(to_assign, _block_majority(blocks, folds), folds)
        # Every patch must be in one fold's val list, so none may be dropped here.
        balancer = Balancer(self._inputs, blocks, np.ones(count), folds, ~self._no_patches)
        folds, shares = balancer.assign(self._spacing, self._random, has_train=False).splits, {}
        for fold, (pair, (train, _)) in enumerate(zip(list_names, before, strict=True)):
            in_fold = folds == fold
            rest, previous_train = (
                np.flatnonzero(to_assign & ~in_fold),
                self._assignment(dict.fromkeys(train, "train")),
            )
            rest = np.union1d(rest, np.flatnonzero(previous_train == TRAIN))
            rest = rest[~self._spacing.conflicts(rest, np.flatnonzero(in_fold))]
            for list_name, patches in zip(pair, (rest, np.flatnonzero(in_fold)), strict=True):
                shares[list_name] = [self._names[n] for n in patches]
        if empty := count - len(set(folds.tolist()) - {NO_SPLIT}):
            self._report.warn(f"{empty} of the {count} folds are empty. Use a smaller block size.")
        return Split(split.lists, split.record, split.subsets | shares)

    def _assignment(self, split_of: Mapping[str, str]) -> Array:
        return split_indices(self._names, split_of)

    def _record(self, block_size: int) -> dict[str, Any]:
        extension = {
            key: v for key, v in extension_values(self._settings).items() if key in ("gap", "folds")
        }
        record: dict[str, Any] = {
            EXTENSION_KEY: extension | {"block_size": block_size, "origin": [0, 0]}
        }
        used = MANUAL if self._manual else BALANCED
        head = {"settings": mapcv_values(self._settings), "strategy_used": used}
        return (
            head | dict.fromkeys((*SPLITS, "dropped"), 0) | record if self._is_balanced else record
        )

    def _warn(self, assigned: Array, blocks: Blocks, remedy: str | None = None) -> None:
        if not (self._is_balanced and len(assigned)):
            return
        named = self._manual[1] if self._manual else set()
        wanted = [
            index for index, share in enumerate(self._settings.shares) if share or index in named
        ]
        filled = [index for index in wanted if (assigned == index).any()]
        for index in sorted({*wanted} - {*filled}):
            reason = (
                ": the patches could not be divided further without sharing pixels or a feature"
            )
            is_constrained = self._spacing.margin > 0 and not (self._manual or remedy)
            advice = remedy or "Cut more or smaller patches, or change the split."
            self._report.warn(
                f"The {SPLITS[index]} split is empty{reason * is_constrained}. " + advice
            )
        for index in () if self._manual else filled:
            share, target = (
                (assigned == index).sum() / (assigned >= 0).sum(),
                self._settings.shares[index],
            )
            if not target / 2 <= share <= target * 2 and abs(share - target) * len(assigned) > 2:
                self._report.warn(
                    f"The {SPLITS[index]} split has {share:.0%} of the patches, not {target:.0%}. "
                    + (remedy or "Smaller blocks, or a smaller gap, come closer.")
                )
        missing = []
        for name, has_class in zip(self._inputs.classes, self._inputs.amounts.T > 0, strict=True):
            if has_class.any() and (
                parts := [
                    SPLITS[index] for index in filled if not has_class[assigned == index].any()
                ]
            ):
                where = pluralize(len(np.unique(blocks.of_patch[has_class])), "block")
                missing.append(f"'{name}' (in {where}) from {' and '.join(parts)}")
        if missing:
            self._report.warn(
                f"Classes missing from a split: {join_names(missing, 255)}. Label them in "
                "more places, "
                "or use a smaller block size."
            )


def _block_majority(blocks: Blocks, splits: Array) -> Array:
    """Return, for each patch, the most common split in its block, or else UNASSIGNED."""
    votes = np.zeros((blocks.of_patch.max(initial=0) + 1, splits.max(initial=0) + 1), int)
    np.add.at(votes, (blocks.of_patch[splits >= 0], splits[splits >= 0]), 1)
    return np.asarray(
        np.where(votes.any(axis=1), votes.argmax(axis=1), UNASSIGNED)[blocks.of_patch]
    )
