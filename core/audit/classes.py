"""How the classes are named and shared out.

Targets that are all alike, from which a model can learn nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress

import numpy as np

from ..collection.collection import Collection
from ..collection.compatibility import normalize_class_name
from ..dataset.split_lists import SPLITS
from ..errors import join_names
from ..grid import Array, Bools
from .findings import AuditedDataset, Finding, FindingKind

MAX_IMBALANCE = 2  # times more, or fewer, than a split's share of the patches


def class_findings(subject: AuditedDataset) -> Iterator[Finding]:
    yield from similar_name_findings(subject.manifest.class_map, subject.table.has_class)
    for number in sorted({*subject.manifest.class_map.values()} - {0}):
        if not subject.table.has_class(number).any():
            yield Finding(
                FindingKind.MISSING_CLASS, f"'{subject.table.classes[number]}' is in no patch."
            )
    stock = subject.split_inputs
    yield from balance_findings(stock.classes, stock.amounts, subject.split_codes, subject.in_use)


def similar_name_findings(
    class_map: Mapping[str, int], holding: Callable[[int], Bools]
) -> Iterator[Finding]:
    spellings = defaultdict[str, dict[str, int]](dict)
    for name, number in class_map.items():
        spellings[normalize_class_name(name)][name] = number
    for names in spellings.values():
        if len(set(names.values())) > 1:
            message = f"{' and '.join(map(repr, names))} are separate classes."
            rarest = min(map(holding, names.values()), key=np.count_nonzero)
            yield Finding(FindingKind.SIMILAR_CLASSES, message, np.flatnonzero(rarest).tolist())


def balance_findings(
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
            yield Finding(FindingKind.MISSING_CLASS, message, patches)
            continue
        shares = {part: (held[part] / total, its.sum() / count) for part, its in members.items()}
        if off := [
            f"{part} has {own:.0%} of it and {due:.0%} of the patches"
            for part, (own, due) in shares.items()
            if not due / MAX_IMBALANCE <= own <= due * MAX_IMBALANCE
        ]:
            yield Finding(FindingKind.UNBALANCED_CLASS, f"'{name}': {join_names(off)}.", patches)


def constant_target_findings(dataset: Collection, in_use: Bools) -> Iterator[Finding]:
    """Judge by the summaries of the patches in use. Ignored pixels have no value."""
    if not (dataset.has_targets and in_use.any()):
        return
    values: set[float] = set()
    classes, ignored = dataset.classes, dataset.ignore_index
    entries = (s.renumbered_entry(entry) for s in dataset.sites for entry in s.manifest.entries)
    for summary in (entry["summary"] for entry in compress(entries, in_use)):
        if "class_pixels" in summary:
            values |= {int(key) for key, n in summary["class_pixels"].items() if n} - {ignored}
        elif "values" in summary:
            values |= {summary["values"][end] for end in ("min", "max") if end in summary["values"]}
        else:  # the task has no masks, or the manifest does not sum them up
            return
        if len(values) > 1:
            return
    if not values:
        yield Finding(FindingKind.ONE_VALUE, "Every pixel of every mask is ignored.")
        return
    (value,) = values
    name = f" ({classes[int(value)]})" if value in classes else ""
    yield Finding(
        FindingKind.ONE_VALUE,
        f"Every known pixel of the masks has the value {value:g}{name}, so a model has nothing to "
        "tell apart. Add labels of another value, or let the ground between them be background.",
    )
