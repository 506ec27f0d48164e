"""Checks of the classes: their names, their balance between splits, and constant targets."""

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

MAX_IMBALANCE = 2  # the ratio of a split's share of a class to its share of the patches


def class_findings(dataset: AuditedDataset) -> Iterator[Finding]:
    yield from similar_name_findings(dataset.manifest.class_map, dataset.table.has_class)
    for number in sorted({*dataset.manifest.class_map.values()} - {0}):
        if not dataset.table.has_class(number).any():
            yield Finding(
                FindingKind.MISSING_CLASS, f"'{dataset.table.classes[number]}' is in no patch."
            )
    inputs = dataset.split_inputs
    yield from balance_findings(inputs.classes, inputs.amounts, dataset.split_codes, dataset.in_use)


def similar_name_findings(
    class_map: Mapping[str, int], has_class: Callable[[int], Bools]
) -> Iterator[Finding]:
    """Report class names that differ only in case, spacing or punctuation."""
    spellings = defaultdict[str, dict[str, int]](dict)
    for name, number in class_map.items():
        spellings[normalize_class_name(name)][name] = number
    for names in spellings.values():
        if len(set(names.values())) > 1:
            message = f"{' and '.join(map(repr, names))} are separate classes."
            rarest = min(map(has_class, names.values()), key=np.count_nonzero)
            yield Finding(FindingKind.SIMILAR_CLASSES, message, np.flatnonzero(rarest).tolist())


def balance_findings(
    classes: Sequence[str], by_patch: Array, split_codes: Array, in_use: Bools
) -> Iterator[Finding]:
    """Report classes that a split lacks, or has far too much or too little of."""
    members = {split: split_codes == code for code, split in enumerate(SPLITS)}
    members = {split: in_split for split, in_split in members.items() if in_split.any()}
    count = sum(in_split.sum() for in_split in members.values())
    for name, amounts in zip(classes, by_patch.T, strict=True):
        per_split = {
            split: float(amounts[in_split].sum(dtype=float)) for split, in_split in members.items()
        }
        if not (total := sum(per_split.values())):
            continue
        patches = np.flatnonzero(amounts * in_use).tolist()
        if missing := [split for split, amount in per_split.items() if not amount]:
            message = f"'{name}' is missing from {' and '.join(missing)}."
            yield Finding(FindingKind.MISSING_CLASS, message, patches)
            continue
        shares = {
            split: (per_split[split] / total, in_split.sum() / count)
            for split, in_split in members.items()
        }
        if imbalances := [
            f"{split} has {actual:.0%} of it and {expected:.0%} of the patches"
            for split, (actual, expected) in shares.items()
            if not expected / MAX_IMBALANCE <= actual <= expected * MAX_IMBALANCE
        ]:
            yield Finding(
                FindingKind.UNBALANCED_CLASS, f"'{name}': {join_names(imbalances)}.", patches
            )


def constant_target_findings(dataset: Collection, in_use: Bools) -> Iterator[Finding]:
    """Report masks that all hold one value, from which a model can learn nothing.

    This reads only the manifest's summaries of the patches in use. Ignored pixels do not count.
    """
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
        else:  # the task has no masks, or the manifest has no summary of them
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
