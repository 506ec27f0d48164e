"""The split strategies that the mapcv package also has: spatial, stratified, random and region.

The lists equal mapcv's for the same seed, so the order of calls to `random` must not change.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import compress
from random import Random
from typing import Any

from ..dataset.entries import Entry
from ..dataset.manifest import Manifest
from ..dataset.split_lists import SPLITS, Split, labeled_subsets
from ..errors import RecipeError
from ..grid import Array
from ..report import Report
from ..settings.blocks import mapcv_values
from .inputs import patch_positions
from .settings import SplitSettings
from .spacing import within

PatchesBySplit = dict[str, list[int]]  # entry numbers by split
PER_PATCH_STRATEGIES = ("stratified", "random")
MIN_BLOCKS = 10
MAX_PATCHES_PER_BLOCK_SIDE = 4
EMPTY, FULL, PARTIAL = range(3)  # label coverage, in the sort order of the strata


def split_patches(manifest: Manifest, settings: SplitSettings, report: Report) -> Split:
    """Split a dataset by one of mapcv's strategies."""
    entries, size = manifest.entries, manifest.patch_size
    strategy = settings.strategy
    if strategy == "spatial" and not (size or settings.block_size):
        report.warn("The manifest records no patch size, so the split is stratified, not spatial.")
        strategy = "stratified"
    if strategy == "region" and any(not entry["summary"].get("region") for entry in entries):
        raise RecipeError("A split by region needs a dataset that was cut from area polygons.")

    random = Random(settings.seed)  # nosec B311
    patches = sample(manifest, settings, random)
    if strategy == "stratified":
        members = _split_strata(_grouped(patches, partial(_stratum, manifest)), settings, random)
    else:
        groups = _grouped(patches, _group_key(entries, patches, size, settings))
        if strategy == "region" and len(groups) < len(SPLITS):
            report.warn(f"There are only {len(groups)} regions for {len(SPLITS)} splits.")
        random.shuffle(groups)
        members = _split_groups(groups, settings)
    if strategy in ("spatial", "region") and size:
        _remove_overlaps(members, patch_positions(manifest), size)

    names = manifest.names()
    lists = {split: [names[patch] for patch in members[split]] for split in SPLITS}
    shuffled_train = list(lists["train"])
    random.shuffle(shuffled_train)
    counts = {split: len(lists[split]) for split in SPLITS}
    dropped = len(patches) - sum(counts.values())
    record = {"settings": mapcv_values(settings), "strategy_used": strategy}
    _warn_of_problems(counts, dropped, strategy, manifest, settings, report)
    subsets = labeled_subsets(shuffled_train, settings.labeled_ratios)
    return Split(lists, record | counts | {"dropped": dropped}, subsets)


def _stratum(manifest: Manifest, patch: int) -> tuple[int, str]:
    """Return a patch's stratum: its label coverage, and its main class."""
    summary, ignore_index = manifest.entries[patch]["summary"], manifest.ignore_index
    if "labels" in summary:
        coverage = summary.get("class_coverage", {})
        labels = [str(label) for label in sorted(summary["labels"]) if label]
        return (FULL, max(labels, key=lambda c: coverage.get(c, 0))) if labels else (EMPTY, "")
    if "class_objects" in summary:
        objects = summary["class_objects"]
        return (FULL, max(sorted(objects), key=objects.get)) if objects else (EMPTY, "")
    pixels = {c: n for c, n in summary.get("class_pixels", {}).items() if c != str(ignore_index)}
    if classes := sorted(set(pixels) - {"0"}):
        return PARTIAL if pixels.get("0") else FULL, max(classes, key=pixels.__getitem__)
    empty_ratio = summary.get("empty_ratio", 0)
    if pixels or empty_ratio >= 1:  # only background, or no imagery
        return EMPTY, ""
    return PARTIAL if empty_ratio > 0 else FULL, ""


def _grouped(patches: Iterable[int], key: Callable[[int], Any]) -> list[list[int]]:
    groups = defaultdict(list)
    for patch in patches:
        groups[key(patch)].append(patch)
    return [groups[name] for name in sorted(groups)]


def sample(manifest: Manifest, settings: SplitSettings, random: Random) -> list[int]:
    """Return the patches to split: all of them, or about `sample_limit`."""
    patches, limit = list(range(len(manifest.entries))), settings.sample_limit
    if limit is None or limit >= len(patches):
        return patches
    if settings.strategy == "random":
        return random.sample(patches, limit)  # nosec B311
    sampled = []
    for group in _grouped(patches, partial(_stratum, manifest)):
        sampled += random.sample(group, min(round(len(group) / len(patches) * limit), len(group)))  # nosec B311
    return sampled


def _group_key(
    entries: list[Entry], patches: list[int], size: int | None, settings: SplitSettings
) -> Callable[[int], Any]:
    """Return a function from a patch to its group: its region, its block, or itself."""
    if settings.strategy == "random":
        return {patch: order for order, patch in enumerate(patches)}.__getitem__
    if settings.strategy == "region":
        return lambda patch: entries[patch]["summary"]["region"]
    block_size = settings.block_size or default_block_size([entries[p] for p in patches], size or 1)
    return lambda patch: (entries[patch]["row"] // block_size, entries[patch]["col"] // block_size)


def default_block_size(entries: list[Entry], size: int) -> int:
    """Return a block side in pixels: a whole number of patches that gives about MIN_BLOCKS."""
    height = max((entry["row"] for entry in entries), default=0) + size
    width = max((entry["col"] for entry in entries), default=0) + size
    patches_per_side = int(math.sqrt(height * width / MIN_BLOCKS)) // size
    return size * min(max(patches_per_side, 1), MAX_PATCHES_PER_BLOCK_SIDE)


def _target_counts(count: int, settings: SplitSettings) -> tuple[int, int]:
    """Return how many of `count` patches should go to test, and how many to val."""
    test_count = math.ceil(count * settings.test_ratio)
    return test_count, math.ceil((count - test_count) * settings.val_ratio)


def _split_strata(
    strata: list[list[int]], settings: SplitSettings, random: Random
) -> PatchesBySplit:
    """Shuffle each stratum, and divide it between test, val and train."""
    members: PatchesBySplit = {split: [] for split in SPLITS}
    for patches in strata:
        random.shuffle(patches)
        test_count, val_count = _target_counts(len(patches), settings)
        members["test"] += patches[:test_count]
        members["val"] += patches[test_count : test_count + val_count]
        members["train"] += patches[test_count + val_count :]
    return members


def _split_groups(groups: list[list[int]], settings: SplitSettings) -> PatchesBySplit:
    """Give each group to test or val if that brings it closer to its size, or else to train."""
    members: PatchesBySplit = {split: [] for split in SPLITS}
    test_count, val_count = _target_counts(sum(map(len, groups)), settings)
    for group in groups:
        for split, target in (("test", test_count), ("val", val_count)):
            shortfall = target - len(members[split])
            if abs(shortfall - len(group)) < abs(shortfall):
                members[split] += group
                break
        else:
            members["train"] += group
    return members


def _remove_overlaps(members: PatchesBySplit, positions: Array, size: int) -> None:
    """Drop val patches that overlap test, and then train patches that overlap either."""
    for split, held_out in (("val", ["test"]), ("train", ["test", "val"])):
        others = [patch for name in held_out for patch in members[name]]
        overlaps = within(positions[members[split]], positions[others], size, size)
        members[split] = list(compress(members[split], ~overlaps))


def _warn_of_problems(
    counts: dict[str, int],
    dropped: int,
    strategy: str,
    manifest: Manifest,
    settings: SplitSettings,
    report: Report,
) -> None:
    """Warn about empty splits, dropped patches, a missed test share and possible leaks."""
    total = sum(counts.values()) + dropped
    ratios = {"train": 1, "val": settings.val_ratio, "test": settings.test_ratio}
    for split in SPLITS:
        if total and ratios[split] and not counts[split]:
            report.warn(f"The {split} split is empty. Cut more patches, or change the split.")
    if dropped:
        report.warn(f"Patches in no split, for sharing pixels with another split: {dropped:,}")
    sampler = manifest.sampler
    stride, size = sampler.stride or 0, manifest.patch_size or 0
    can_overlap = sampler.mode != "grid" or sampler.edge_strategy == "shift" or 0 < stride < size
    if strategy in ("spatial", "region"):
        share = counts["test"] / total if total >= 10 else settings.test_ratio
        if abs(share - settings.test_ratio) > 0.1:
            report.warn(
                f"Whole blocks or regions give test {share:.0%} of the patches, not "
                f"{settings.test_ratio:.0%}. Smaller ones come closer."
            )
    elif can_overlap:
        report.warn(
            f"Patches can overlap, so a {strategy} split may put the same pixels in train and "
            "test. A spatial split does not."
        )
