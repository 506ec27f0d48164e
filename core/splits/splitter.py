"""A dataset's split: by any strategy or by hand, with its gap and folds, new or added to."""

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
    """`by_hand` has each patch's split by the polygons, or NOWHERE, and the splits they name."""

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
        settings, manifest = self._settings, self._inputs.manifest
        sides = (
            [settings.block_size]
            if settings.block_size
            else candidate_block_sizes(self._inputs, self._spacing)
        )
        if self._is_balanced:
            hands: Array = np.full(len(self._inputs), NO_SPLIT)
            hands[classic.sample(manifest, settings, self._random)] = UNASSIGNED
            blocks, dealt = self._assign_with_best_block_size(sides, hands)
            empty = Split({part: [] for part in SPLITS}, self._record(blocks.size))
            split = self._add_patches(empty, dealt, hands)
        else:
            split = classic.split_patches(manifest, settings, self._report)
            if not (settings.gap or settings.folds):
                return split
            side = settings.block_size or classic.default_block_size(
                manifest.entries, self._inputs.patch_size
            )
            blocks, record = Blocks.square(self._inputs.anchors, side), self._record(side)
            hands = self._assignment(split.by_name())
            dealt = self._spacing.drop_conflicts(hands, (TEST, VAL, TRAIN))
            split = split.without({self._names[n] for n in np.flatnonzero(dealt != hands)})
            split = self._add_patches(
                Split(split.lists, split.record | record, split.subsets), dealt, hands
            )
        self._warn(dealt, blocks)
        return self._add_folds(split, blocks, dealt, ~self._no_patches)

    def add_to(
        self,
        split: Split,
        is_new: Bools,
        gone: Mapping[tuple[int, int], str],
        verdicts: Mapping[str, str] | None = None,
    ) -> Split:
        """Take out the patches that an edit has joined to another split, and place the new ones.

        A new patch gets the split of its block, and new blocks are balanced. `gone` has the split
        of each patch that was removed, by its anchor. `verdicts` are those of the review.
        """
        split = self._remove_shared_features(split, verdicts or {})
        hands, ours = self._assignment(split.by_name()), split.record[EXTENSION_KEY]
        blocks = self._recorded_blocks(
            strategy := split.record.get("strategy_used"), ours, list(gone)
        )
        former = np.append(hands, [SPLITS.index(part) for part in gone.values()]).astype(int)
        hands = np.where(is_new, _block_majority(blocks, former)[: len(hands)], hands)
        blocks = blocks._replace(of_patch=blocks.of_patch[: len(hands)])
        dealt = hands
        if is_new.any():
            moved = self._assignment(verdicts or {})
            may_overlap = strategy in classic.PER_PATCH_STRATEGIES and not self._settings.gap
            standing = np.where((moved == NO_SPLIT) | is_new, hands, moved)
            placed = self._balance(blocks, standing, ~is_new | may_overlap).splits
            dealt = np.where(is_new, placed, hands)
            split = self._add_patches(split, dealt, hands)
        is_decided = np.array([name in (verdicts or {}) for name in self._names], bool)
        self._warn(
            np.where(is_decided, self._assignment(verdicts or {}), dealt), blocks, SPLIT_AGAIN
        )
        if not (is_new.any() or self._spacing.has_objects):
            return split
        squares = Blocks.square(self._inputs.anchors - ours["origin"], ours["block_size"])
        return self._add_folds(split, squares, dealt, is_new)

    def _remove_shared_features(self, split: Split, verdicts: Mapping[str, str]) -> Split:
        """Where splits share a feature, test keeps its patches, and then val. Decisions stay."""
        if not self._spacing.has_objects:
            return split
        dealt = self._assignment(split.by_name())
        is_decided = np.array([name in verdicts for name in self._names], bool)
        kept, shares = self._assignment(verdicts), self._spacing.share_objects
        for hand in (TEST, VAL, TRAIN):
            waiting = np.flatnonzero((dealt == hand) & ~is_decided)
            # A patch that review moved to a weaker split takes nothing from a stronger one.
            kept[waiting[~shares(waiting, np.flatnonzero(kept > hand))]] = hand
        is_leaving = (dealt != NO_SPLIT) & (kept == NO_SPLIT) & ~is_decided
        for hand in (TEST, VAL, TRAIN):  # so that undoing a decision brings no leak back
            decided = np.flatnonzero((dealt == hand) & is_decided)
            others = np.flatnonzero((dealt != hand) & (dealt != NO_SPLIT) & ~is_leaving)
            is_leaving[decided] = shares(decided, others)
        leaving = [self._names[n] for n in np.flatnonzero(is_leaving)]
        if lost := [name for name in leaving if name not in verdicts]:
            self._report.warn(
                f"{pluralize(len(lost), 'patch')} went to no split, for sharing a feature with val "
                f"or test: {join_names(lost, 5)}."
            )
        record = split.record | {"dropped": split.record.get("dropped", 0) + len(leaving)}
        return replace(split.without({*leaving}), record=record) if leaving else split

    def _recorded_blocks(self, strategy: Any, ours: Mapping[str, Any], gone: list[Any]) -> Blocks:
        """Number the blocks of the patches, and then those of the ones that are gone."""
        count, entries = len(self._inputs), self._inputs.manifest.entries
        if strategy in classic.PER_PATCH_STRATEGIES:
            return Blocks(np.arange(count + len(gone)))
        if strategy == "region":
            regions = [str(entry["summary"].get("region")) for entry in entries]
            return Blocks(np.unique([*regions, *[""] * len(gone)], return_inverse=True)[1])
        anchors = np.vstack([self._inputs.anchors, np.array(gone, int).reshape(-1, 2)])
        return Blocks.square(anchors - ours["origin"], ours["block_size"])

    def _assign_with_best_block_size(self, sides: list[int], hands: Array) -> tuple[Blocks, Array]:
        tried = []
        for side in sides:
            blocks = Blocks.square(self._inputs.anchors, side)
            tried.append((blocks, self._balance(blocks, hands, self._no_patches)))
            if self._rank(tried[-1]) < (0, GOOD_ENOUGH):
                break
        blocks, deal = min(tried, key=self._rank)
        is_labelled = self._inputs.is_labelled
        if (
            self._rank((blocks, deal))[0]
            and is_labelled.sum() > 1
            and not self._settings.block_size
        ):
            # The labels lie in too few blocks, so their patches are dealt apart from the blocks.
            singles = np.arange(len(hands))
            for groups in (self._spacing.linked_groups(), singles):
                finer = blocks.with_groups(groups, is_labelled)
                tried.append((finer, self._balance(finer, hands, self._no_patches)))
            blocks, deal = min(tried, key=self._rank)
        in_val, in_test = (is_labelled[deal.splits == hand].any() for hand in (VAL, TEST))
        if in_val and not in_test and self._settings.test_ratio and not self._manual:
            # Labels that suffice for only two splits are needed in test more than in val.
            return blocks, np.where(deal.splits > TRAIN, VAL + TEST - deal.splits, deal.splits)
        return blocks, deal.splits

    def _rank(self, attempt: tuple[Blocks, Assignment]) -> tuple[int, float]:
        """Return first how many splits have no label or no patch, counting train twice."""
        hands, cost = attempt[1]
        is_labelled = self._inputs.is_labelled
        is_useful = is_labelled if is_labelled.any() else True
        wanted = np.flatnonzero(self._settings.shares).tolist()
        lacking = [hand for hand in wanted if not ((hands == hand) & is_useful).any()]
        return len(lacking) + (TRAIN in lacking), cost

    def _balance(self, blocks: Blocks, hands: Array, fixed: Bools) -> Assignment:
        shares = np.array(self._settings.shares)
        if self._manual:
            drawn, named = self._manual
            is_free = ~fixed & (hands != NO_SPLIT)
            shares[list(named)] = 0
            rest = (
                np.where(np.isin(hands, list(named)), UNASSIGNED, hands)
                if shares.any()
                else NO_SPLIT
            )
            hands = np.where(is_free, np.where(drawn == NO_SPLIT, rest, drawn), hands)
        if not shares.any():
            return Assignment(self._spacing.drop_conflicts(hands, (TEST, VAL, TRAIN), fixed=fixed))
        balancer = Balancer(self._inputs, blocks, shares, hands, fixed)
        return balancer.assign(self._spacing, self._random, has_train=bool(shares[TRAIN]))

    def _add_patches(self, split: Split, dealt: Array, wanted: Array) -> Split:
        """Add the patches that no list has yet, and count those that could not be placed."""
        listed = split.by_name()
        new = {
            part: [
                name
                for n in np.flatnonzero(dealt == hand)
                if (name := self._names[n]) not in listed
            ]
            for hand, part in enumerate(SPLITS)
        }
        train = list(new["train"])
        self._random.shuffle(train)
        shares = labeled_subsets(train, self._settings.labeled_ratios)
        shares = split.subsets | {
            key: split.subsets.get(key, []) + its for key, its in shares.items()
        }
        if dropped := int(((dealt == NO_SPLIT) & (wanted != NO_SPLIT)).sum()):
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

    def _add_folds(self, split: Split, blocks: Blocks, dealt: Array, is_new: Bools) -> Split:
        """Train and val are dealt again, into folds. Test stays out of them all."""
        count = self._settings.folds
        if not count:
            return split
        titles = [[f"{fold_folder(n)}/{kind}" for kind in FOLD_LISTS] for n in range(count)]
        before = [[split.subsets.get(title, []) for title in pair] for pair in titles]
        fold_of = {name: fold for fold, (_, val) in enumerate(before) for name in val}
        folds = np.array([fold_of.get(name, NO_SPLIT) for name in self._names], int)
        is_taken = is_new & np.isin(dealt, (TRAIN, VAL))
        folds = np.where(is_taken, _block_majority(blocks, folds), folds)
        # Every patch is in one fold's val, so here none is dropped.
        balancer = Balancer(self._inputs, blocks, np.ones(count), folds, ~self._no_patches)
        folds, shares = balancer.assign(self._spacing, self._random, has_train=False).splits, {}
        for fold, (pair, (train, _)) in enumerate(zip(titles, before, strict=True)):
            is_own = folds == fold
            rest, had = (
                np.flatnonzero(is_taken & ~is_own),
                self._assignment(dict.fromkeys(train, "train")),
            )
            rest = np.union1d(rest, np.flatnonzero(had == TRAIN))
            rest = rest[~self._spacing.conflicts(rest, np.flatnonzero(is_own))]
            for title, patches in zip(pair, (rest, np.flatnonzero(is_own)), strict=True):
                shares[title] = [self._names[n] for n in patches]
        if empty := count - len(set(folds.tolist()) - {NO_SPLIT}):
            self._report.warn(f"{empty} of the {count} folds are empty. Use a smaller block size.")
        return Split(split.lists, split.record, split.subsets | shares)

    def _assignment(self, part_of: Mapping[str, str]) -> Array:
        return split_indices(self._names, part_of)

    def _record(self, side: int) -> dict[str, Any]:
        ours = {
            key: v for key, v in extension_values(self._settings).items() if key in ("gap", "folds")
        }
        record: dict[str, Any] = {EXTENSION_KEY: ours | {"block_size": side, "origin": [0, 0]}}
        used = MANUAL if self._manual else BALANCED
        head = {"settings": mapcv_values(self._settings), "strategy_used": used}
        return (
            head | dict.fromkeys((*SPLITS, "dropped"), 0) | record if self._is_balanced else record
        )

    def _warn(self, dealt: Array, blocks: Blocks, remedy: str | None = None) -> None:
        if not (self._is_balanced and len(dealt)):
            return
        named = self._manual[1] if self._manual else set()
        wanted = [
            hand for hand, share in enumerate(self._settings.shares) if share or hand in named
        ]
        filled = [hand for hand in wanted if (dealt == hand).any()]
        for hand in sorted({*wanted} - {*filled}):
            why = ": the patches could not be divided further without sharing pixels or a feature"
            is_joined = self._spacing.margin > 0 and not (self._manual or remedy)
            advice = remedy or "Cut more or smaller patches, or change the split."
            self._report.warn(f"The {SPLITS[hand]} split is empty{why * is_joined}. " + advice)
        for hand in () if self._manual else filled:
            share, due = (dealt == hand).sum() / (dealt >= 0).sum(), self._settings.shares[hand]
            if not due / 2 <= share <= due * 2 and abs(share - due) * len(dealt) > 2:
                self._report.warn(
                    f"The {SPLITS[hand]} split has {share:.0%} of the patches, not {due:.0%}. "
                    + (remedy or "Smaller blocks, or a smaller gap, come closer.")
                )
        lacks = []
        for name, has in zip(self._inputs.classes, self._inputs.amounts.T > 0, strict=True):
            if has.any() and (parts := [SPLITS[h] for h in filled if not has[dealt == h].any()]):
                where = pluralize(len(np.unique(blocks.of_patch[has])), "block")
                lacks.append(f"'{name}' (in {where}) from {' and '.join(parts)}")
        if lacks:
            self._report.warn(
                f"Classes missing from a split: {join_names(lacks, 255)}. Label them in "
                "more places, "
                "or use a smaller block size."
            )


def _block_majority(blocks: Blocks, hands: Array) -> Array:
    """Return for each patch the hand that holds most of its block, or OPEN if none holds any."""
    votes = np.zeros((blocks.of_patch.max(initial=0) + 1, hands.max(initial=0) + 1), int)
    np.add.at(votes, (blocks.of_patch[hands >= 0], hands[hands >= 0]), 1)
    return np.asarray(
        np.where(votes.any(axis=1), votes.argmax(axis=1), UNASSIGNED)[blocks.of_patch]
    )
