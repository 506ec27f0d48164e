"""How the classes are named and shared out."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ...contents.fitting import loosely
from ...dataset.split_lists import SPLITS
from ...errors import listing
from ...grid import Array, Bools
from .findings import Finding, Kind, Subject

MOST_OFF = 2  # times more, or fewer, than a split's share of the patches


def class_findings(subject: Subject) -> Iterator[Finding]:
    yield from similar_names(subject.manifest.class_map, subject.table.holding)
    for number in sorted({*subject.manifest.class_map.values()} - {0}):
        if not subject.table.holding(number).any():
            yield Finding(Kind.MISSING_CLASS, f"'{subject.table.classes[number]}' is in no patch.")
    stock = subject.stock
    yield from share_findings(stock.classes, stock.amounts, subject.hands, subject.in_use)


def similar_names(
    class_map: Mapping[str, int], holding: Callable[[int], Bools]
) -> Iterator[Finding]:
    spellings = defaultdict[str, dict[str, int]](dict)
    for name, number in class_map.items():
        spellings[loosely(name)][name] = number
    for names in spellings.values():
        if len(set(names.values())) > 1:
            message = f"{' and '.join(map(repr, names))} are separate classes."
            rarest = min(map(holding, names.values()), key=np.count_nonzero)
            yield Finding(Kind.SIMILAR_CLASSES, message, np.flatnonzero(rarest).tolist())


def share_findings(
    classes: Sequence[str], by_patch: Array, hands: Array, in_use: Bools
) -> Iterator[Finding]:
    members = {part: hands == hand for hand, part in enumerate(SPLITS)}
    members = {part: its for part, its in members.items() if its.any()}
    count = sum(its.sum() for its in members.values())
    for name, amounts in zip(classes, by_patch.T, strict=True):
        held = {part: float(amounts[its].sum(dtype=float)) for part, its in members.items()}
        if not (total := sum(held.values())):
            continue
        patches = np.flatnonzero(amounts * in_use).tolist()
        if lacking := [part for part, amount in held.items() if not amount]:
            message = f"'{name}' is missing from {' and '.join(lacking)}."
            yield Finding(Kind.MISSING_CLASS, message, patches)
            continue
        shares = {part: (held[part] / total, its.sum() / count) for part, its in members.items()}
        if off := [
            f"{part} has {own:.0%} of it and {due:.0%} of the patches"
            for part, (own, due) in shares.items()
            if not due / MOST_OFF <= own <= due * MOST_OFF
        ]:
            yield Finding(Kind.UNBALANCED_CLASS, f"'{name}': {listing(off)}.", patches)
