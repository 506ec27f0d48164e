"""Checks for leakage between splits: shared patches, pixels and features, and gap violations.

The "gap" is the least distance, in metres, that the user asked for between patches of different
splits.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from ..dataset.split_lists import SPLITS, Split, allowed_splits
from ..errors import join_names
from ..formats.json_schema import EXTENSION_KEY
from ..grid import Array
from ..splits.inputs import NO_SPLIT
from ..splits.spacing import Spacing
from .findings import AuditedDataset, Finding, FindingKind, one_per_split_first


def leak_findings(dataset: AuditedDataset) -> Iterator[Finding]:
    """Compare every pair of split lists that must be independent."""
    split = dataset.split
    if split is None:
        return
    yield from _list_findings(dataset, split)
    index_of = {name: patch for patch, name in enumerate(dataset.names)}
    members = {
        list_name: np.array(sorted({index_of[name] for name in names if name in index_of}), int)
        for list_name, names in split.all_lists.items()
    }
    pairs = _independent_pairs(split, members)
    gap = split.record.get(EXTENSION_KEY, {}).get("gap", 0)
    for first, second in pairs:
        for patch in np.intersect1d(members[first], members[second]).tolist():
            message = f"{dataset.names[patch]} is listed in {first} and in {second}."
            yield Finding(FindingKind.DUPLICATE_IMAGE, message, [patch])
        if dataset.manifest.patch_size:
            lists = {second: np.setdiff1d(members[second], members[first]), first: members[first]}
            yield from _distance_findings(dataset, lists, gap)
    yield from _shared_objects(dataset, dataset.split_codes, SPLITS)
    for fold in (pair for pair in pairs if pair[1] not in SPLITS):
        split_codes = np.full(len(dataset.names), NO_SPLIT)
        for code, list_name in enumerate(fold):
            split_codes[members[list_name]] = code
        yield from _shared_objects(dataset, split_codes, fold)


def _independent_pairs(split: Split, members: dict[str, Array]) -> list[tuple[str, str]]:
    """Return the pairs of lists to compare: the splits, and the folds and labelled subsets."""
    pairs = list(combinations(SPLITS, 2))
    for list_name in split.subsets:
        parents = allowed_splits(list_name)
        others = [name for name in SPLITS if name not in parents]
        # A subset that stays within its parent splits is covered by their checks.
        in_parents = np.concatenate([members[name] for name in parents])
        allowed = np.setdiff1d(in_parents, np.concatenate([members[name] for name in others]))
        if np.setdiff1d(members[list_name], allowed).size:
            pairs += [(list_name, name) for name in others]
        if list_name.endswith("/train") and (val := list_name.replace("/train", "/val")) in members:
            pairs.append((list_name, val))
    return pairs


def _list_findings(dataset: AuditedDataset, split: Split) -> Iterator[Finding]:
    """Report unknown patch names."""
    patch_names = set(dataset.names)
    for list_name, names in split.all_lists.items():
        if unknown := [name for name in names if name not in patch_names]:
            message = f"splits/{list_name}.txt names {join_names(unknown, 5)}."
            yield Finding(FindingKind.UNKNOWN_PATCH, message)


def _distance_findings(
    dataset: AuditedDataset, lists: dict[str, Array], gap: float
) -> Iterator[Finding]:
    """Report the patches of the first list that overlap the second, or lie within the gap."""
    (list_name, patches), (other_list, others) = lists.items()
    no_gap, with_gap = Spacing(dataset.split_inputs), Spacing(dataset.split_inputs, gap)
    inset = Spacing(dataset.split_inputs, inset=0.25)  # so that a shared edge is not an overlap
    overlaps, names = no_gap.within_gap(patches, others), dataset.names
    for patch, other, _ in _with_nearest(inset, patches[overlaps], others):
        message = f"{names[patch]} ({list_name}) shares pixels with {names[other]} ({other_list})."
        yield Finding(FindingKind.SHARED_PIXELS, message, [patch, other])
    is_near = with_gap.within_gap(patches, others) & ~overlaps
    for patch, other, metres in _with_nearest(with_gap, patches[is_near], others):
        message = (
            f"{names[patch]} ({list_name}) lies {metres:,.1f} m from {names[other]} "
            f"({other_list}), and the gap is {gap:g} m."
        )
        yield Finding(FindingKind.INSIDE_GAP, message, [patch, other])


def _with_nearest(spacing: Spacing, patches: Array, others: Array) -> list[tuple[int, int, float]]:
    """Return (patch, nearest of `others`, distance in metres) for each patch."""
    if not len(patches):
        return []
    nearest, distances = spacing.nearest(patches, others)
    return list(zip(patches.tolist(), nearest.tolist(), distances.tolist(), strict=True))


def _shared_objects(
    dataset: AuditedDataset, split_codes: Array, list_names: Sequence[str]
) -> Iterator[Finding]:
    """Report features that are visible in more than one list.

    `split_codes` holds each patch's index into `list_names`, or the code for no split.
    """
    pairs, features = dataset.split_inputs.objects
    patches, feature_ids = pairs[split_codes[pairs[:, 0]] != NO_SPLIT].T
    in_list = np.zeros((feature_ids.max(initial=0) + 1, len(list_names)), bool)
    in_list[feature_ids, split_codes[patches]] = True
    is_shared = in_list.sum(axis=1)[feature_ids] > 1
    patches_by_feature = defaultdict(list)
    for patch, feature_id in np.column_stack([patches, feature_ids])[is_shared].tolist():
        patches_by_feature[feature_id].append(patch)
    shared_ids = np.array(list(patches_by_feature), int)
    shapes = features.shapes(shared_ids) if features else [None] * len(shared_ids)
    subject = "A feature" if features else "An object, judged by its cut-off boxes,"
    for in_patches, shape in zip(map(sorted, patches_by_feature.values()), shapes, strict=True):
        ordered = one_per_split_first(in_patches, split_codes)
        where = join_names(
            (f"{dataset.names[n]} ({list_names[split_codes[n]]})" for n in ordered), 4
        )
        yield Finding(FindingKind.SHARED_OBJECT, f"{subject} shows in {where}.", in_patches, shape)
