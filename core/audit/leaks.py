"""What one split can learn of another, by where their patches lie."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from ..dataset.split_lists import SPLITS, Split, allowed_splits
from ..errors import InputError, RecipeError, join_names
from ..formats.json_schema import EXTENSION_KEY
from ..grid import Array
from ..splits.inputs import NO_SPLIT
from ..splits.spacing import Spacing
from ..splits.splitter import TEST, TRAIN
from .findings import AuditedDataset, Finding, FindingKind


def leak_findings(subject: AuditedDataset) -> Iterator[Finding]:
    split = subject.split
    if split is None:
        return
    yield from _list_findings(subject, split)
    number = {name: patch for patch, name in enumerate(subject.names)}
    members = {
        title: np.array(sorted({number[name] for name in names if name in number}), int)
        for title, names in split.all_lists.items()
    }
    pairs = list(combinations(SPLITS, 2))
    for title in split.subsets:
        others = [part for part in SPLITS if part not in allowed_splits(title)]
        # Where a list keeps to its own splits, what is said of those holds for it.
        own = np.concatenate([members[part] for part in allowed_splits(title)])
        own = np.setdiff1d(own, np.concatenate([members[part] for part in others]))
        if np.setdiff1d(members[title], own).size:
            pairs += [(title, part) for part in others]
        if title.endswith("/train") and (val := title.replace("/train", "/val")) in members:
            pairs.append((title, val))
    for first, second in pairs:
        for patch in np.intersect1d(members[first], members[second]).tolist():
            message = f"{subject.names[patch]} is listed in {first} and in {second}."
            yield Finding(FindingKind.DUPLICATE_IMAGE, message, [patch])
        if subject.manifest.patch_size:
            sides = {second: np.setdiff1d(members[second], members[first]), first: members[first]}
            yield from _distance_findings(
                subject, sides, split.record.get(EXTENSION_KEY, {}).get("gap", 0)
            )
    yield from _shared_objects(subject, subject.split_codes, SPLITS)
    for fold in (pair for pair in pairs if pair[1] not in SPLITS):
        hands = np.full(len(subject.names), NO_SPLIT)
        hands[members[fold[0]]], hands[members[fold[1]]] = 0, 1
        yield from _shared_objects(subject, hands, fold)


def distances_to_train(subject: AuditedDataset) -> dict[int, float]:
    """Return the metres from each test patch's edge to the nearest train patch's, if known."""
    test, train = (np.flatnonzero(subject.split_codes == hand) for hand in (TEST, TRAIN))
    if not (len(test) and len(train)):
        return {}
    try:
        _, metres = Spacing(subject.split_inputs, gap=1).nearest(test, train)
    except (RecipeError, InputError):  # no grid, or an unknown CRS
        return {}
    return dict(zip(test.tolist(), metres.tolist(), strict=True))


def _list_findings(subject: AuditedDataset, split: Split) -> Iterator[Finding]:
    known, settings = set(subject.names), split.record.get("settings", {})
    for title, names in split.all_lists.items():
        if unknown := [name for name in names if name not in known]:
            yield Finding(
                FindingKind.UNKNOWN_PATCH, f"splits/{title}.txt names {join_names(unknown, 5)}."
            )
    for part, names in split.lists.items():
        if not names and settings.get(f"{part}_ratio", True):
            yield Finding(FindingKind.EMPTY_SPLIT, f"The {part} split has no patch.")


def _distance_findings(
    subject: AuditedDataset, sides: dict[str, Array], gap: float
) -> Iterator[Finding]:
    (own, patches), (theirs, others) = sides.items()
    touching, apart = Spacing(subject.split_inputs), Spacing(subject.split_inputs, gap)
    inner = Spacing(subject.split_inputs, inset=0.25)  # so that a shared edge is no overlap
    overlaps, names = touching.within_gap(patches, others), subject.names
    for patch, other, _ in _with_nearest(inner, patches[overlaps], others):
        message = f"{names[patch]} ({own}) shares pixels with {names[other]} ({theirs})."
        yield Finding(FindingKind.SHARED_PIXELS, message, [patch, other])
    is_near = apart.within_gap(patches, others) & ~overlaps
    for patch, other, metres in _with_nearest(apart, patches[is_near], others):
        message = (
            f"{names[patch]} ({own}) lies {metres:,.1f} m from {names[other]} ({theirs}), and the "
            f"gap is {gap:g} m."
        )
        yield Finding(FindingKind.INSIDE_GAP, message, [patch, other])


def _with_nearest(spacing: Spacing, patches: Array, others: Array) -> list[tuple[int, int, float]]:
    if not len(patches):
        return []
    nearest, distances = spacing.nearest(patches, others)
    return list(zip(patches.tolist(), nearest.tolist(), distances.tolist(), strict=True))


def _shared_objects(
    subject: AuditedDataset, hands: Array, titles: Sequence[str]
) -> Iterator[Finding]:
    """`hands` gives each patch's position among `titles`, or NOWHERE."""
    sightings, features = subject.split_inputs.objects
    patches, numbers = sightings[hands[sightings[:, 0]] != NO_SPLIT].T
    is_in = np.zeros((numbers.max(initial=0) + 1, len(titles)), bool)
    is_in[numbers, hands[patches]] = True
    is_shared = is_in.sum(axis=1)[numbers] > 1
    seen = defaultdict(list)
    for patch, number in np.column_stack([patches, numbers])[is_shared].tolist():
        seen[number].append(patch)
    shapes = features.shapes(np.array(list(seen), int)) if features else [None] * len(seen)
    what = "A feature" if features else "An object, judged by its cut-off boxes,"
    for its, shape in zip(map(sorted, seen.values()), shapes, strict=True):
        one_of_each = {hands[patch]: patch for patch in reversed(its)}.values()
        shown = dict.fromkeys([*sorted(one_of_each), *its])  # a long list is cut short
        where = join_names((f"{subject.names[n]} ({titles[hands[n]]})" for n in shown), 4)
        yield Finding(FindingKind.SHARED_OBJECT, f"{what} shows in {where}.", its, shape)
