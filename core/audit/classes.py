"""Checks of the classes: their names, their balance between splits, and constant targets."""

from collections.abc import Callable, Iterator, Mapping
from itertools import compress

import numpy as np

from ..collection.collection import Collection
from ..collection.compatibility import similar_names
from ..dataset.split_lists import SPLITS
from ..errors import join_names
from ..grid import Array, Bools
from .findings import Finding, FindingKind

MAX_IMBALANCE = 2  # the ratio of a split's share of a class to its share of the patches


def class_findings(
    class_map: Mapping[str, int], class_names: Mapping[int, str], has_class: Callable[[int], Bools]
) -> Iterator[Finding]:
    """Report classes with nearly the same name, and classes that are in no patch."""
    for names in similar_names(class_map):
        class_ids = [class_map[name] for name in names]
        if len(set(class_ids)) > 1:
            message = f"{' and '.join(map(repr, names))} are separate classes."
            rarest = min(map(has_class, class_ids), key=np.count_nonzero)
            yield Finding(FindingKind.SIMILAR_CLASSES, message, np.flatnonzero(rarest).tolist())
    for class_id in sorted({*class_map.values()} - {0}):
        if not has_class(class_id).any():
            yield Finding(FindingKind.MISSING_CLASS, f"'{class_names[class_id]}' is in no patch.")


def balance_findings(
    class_counts: Mapping[str, Array], split_codes: Array, in_use: Bools
) -> Iterator[Finding]:
    """Report classes that a split lacks, or has far too much or too little of.

    `class_counts` has each patch's pixels, objects or labels, by class name.
    `split_codes` holds the index in SPLITS of each patch's split.
    """
    in_split = {s: split_codes == code for code, s in enumerate(SPLITS) if code in split_codes}
    patch_count = sum(rows.sum() for rows in in_split.values())
    shares = {split: rows.sum() / patch_count for split, rows in in_split.items()}
    for name, counts in class_counts.items():
        per_split = {s: float(counts[rows].sum(dtype=float)) for s, rows in in_split.items()}
        if not (total := sum(per_split.values())):
            continue
        patches = np.flatnonzero(counts * in_use).tolist()
        if missing := [split for split, total in per_split.items() if not total]:
            message = f"'{name}' is missing from {' and '.join(missing)}."
            yield Finding(FindingKind.MISSING_CLASS, message, patches)
        elif imbalances := [
            f"{split} has {per_split[split] / total:.0%} of it and {share:.0%} of the patches"
            for split, share in shares.items()
            if not share / MAX_IMBALANCE <= per_split[split] / total <= share * MAX_IMBALANCE
        ]:
            message = f"'{name}': {join_names(imbalances)}."
            yield Finding(FindingKind.UNBALANCED_CLASS, message, patches)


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
            values |= {summary["values"][key] for key in ("min", "max") if key in summary["values"]}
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
