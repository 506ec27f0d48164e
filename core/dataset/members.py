"""Looking up the manifest entries that a split list names."""

from collections import Counter

from ..errors import DatasetError, did_you_mean, join_names
from .decisions import Decisions
from .entries import Entry
from .manifest import Manifest
from .split_lists import ALL_PATCHES, SPLITS, allowed_splits, available_lists, read_list


def split_entries(manifest: Manifest, name: str) -> list[Entry]:
    """Return the unrejected entries of a split list, in order. "all" selects every patch."""
    entries = dict(zip(manifest.names(), manifest.entries, strict=True))
    names = list(entries) if name == ALL_PATCHES else read_list(manifest.folder, name)
    if names is None:
        available = [ALL_PATCHES, *available_lists(manifest.folder)]
        raise DatasetError(
            f"{manifest.folder} has no split '{name}'.{did_you_mean(name, available)} "
            f"It has: {join_names(available)}."
        )
    if unknown := [patch for patch in names if patch not in entries]:
        raise DatasetError(
            f"splits/{name}.txt names patches that the dataset lacks: {join_names(unknown, 5)}. "
            "Correct the list, or split again."
        )
    if name != ALL_PATCHES and (misplaced := _misplaced_patches(manifest, name, names)):
        raise DatasetError(
            f"splits/{name}.txt names patches that are repeated or belong to another split: "
            f"{join_names(misplaced, 5)}. Correct the lists, or split again."
        )
    rejected = Decisions.load(manifest).rejected
    return [entries[patch] for patch in names if patch not in rejected]


def _misplaced_patches(manifest: Manifest, name: str, names: list[str]) -> list[str]:
    """Return the patches that a list repeats, or that belong to another split."""
    other_splits = (split for split in SPLITS if split not in allowed_splits(name))
    in_others = {p for split in other_splits for p in read_list(manifest.folder, split) or ()}
    return [patch for patch, uses in Counter(names).items() if uses > 1 or patch in in_others]
