"""The `splits/` folder: lists of patch names, and split.json, which records how they were made."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .. import files
from ..errors import DatasetError, join_names
from ..files import safe_path
from ..files_in_use import remove_file
from ..formats.json_schema import (
    COUNT,
    EXTENSION_KEY,
    INTEGER,
    SIZE,
    TEXT,
    in_range,
    list_of,
    object_with,
    optional,
    read_json,
)
from .manifest import Manifest

SPLITS = ("train", "val", "test")
ALL_PATCHES = "all"
SPLIT_RECORD_PATH = "splits/split.json"
# For semi-supervised training, a share of train is listed as labeled and the rest as unlabeled.
# Their folder is named by the percentage, such as `10`.
RATIO_FOLDER = re.compile(r"\d+(\.\d+)?(e-\d+)?")
DEFAULT_LABELED_RATIOS = (0.1, 0.2, 0.3)
RATIO_LISTS = ("labeled", "unlabeled")
FOLD_FOLDER = re.compile(r"fold_\d+")
FOLD_LISTS = ("train", "val")
# A path ends at a line break or after its file extension, since folder names can hold spaces.
PATH_SEPARATOR = re.compile(r"\n|(?<=\.\w{3})\s")
COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
EXTENSION_RULES = {
    "gap": in_range(0, 1e9, int, float),
    "block_size": SIZE,
    "origin": list_of(INTEGER, 2),
}
RECORD_RULES = {
    "settings": object_with({"block_size": optional(SIZE)}),
    "strategy_used": TEXT,
    "dropped": COUNT,
    EXTENSION_KEY: object_with(EXTENSION_RULES, sparse=True),
}


@dataclass(frozen=True)
class Split:
    """A dataset's train, val and test lists, with their subsets and split.json."""

    lists: dict[str, list[str]]  # patch names by split, in the order of assignment
    record: dict[str, Any] = field(default_factory=dict)  # split.json
    subsets: dict[str, list[str]] = field(default_factory=dict)  # such as 10/labeled, fold_1/val

    @property
    def all_lists(self) -> dict[str, list[str]]:
        return self.lists | self.subsets

    def counts(self) -> dict[str, int]:
        return {split: len(names) for split, names in self.lists.items()}

    def counts_text(self) -> str:
        return join_names(f"{split} {count:,}" for split, count in self.counts().items())

    def by_name(self) -> dict[str, str]:
        """Return the split of each patch, by the patch's name."""
        return {name: split for split, names in self.lists.items() for name in names}

    def without(self, names: Set[str]) -> "Split":
        lists, subsets = (
            {key: [name for name in group[key] if name not in names] for key in group}
            for group in (self.lists, self.subsets)
        )
        return Split(lists, self.record, subsets)


def splits_line(counts: Mapping[Any, int]) -> str:
    """Return the line in which a command gives the number of patches in each split."""
    return f"Splits: {join_names(f'{split} {counts.get(split, 0):,}' for split in SPLITS)}"


def fold_folder(index: int) -> str:
    return f"fold_{index + 1}"


def allowed_splits(name: str) -> tuple[str, ...]:
    """Return the splits whose patches a list may name. A user's own list may name any."""
    folder, _, kind = name.partition("/")
    if FOLD_FOLDER.fullmatch(folder) and kind in FOLD_LISTS:
        return FOLD_LISTS
    if RATIO_FOLDER.fullmatch(folder) and kind in RATIO_LISTS:
        return ("train",)
    return (name,) if name in SPLITS else SPLITS


def labeled_subsets(shuffled_train: list[str], ratios: Iterable[float]) -> dict[str, list[str]]:
    """Return the labeled and unlabeled list of each ratio. The labeled lists are nested."""
    subsets = {}
    for ratio in ratios:
        folder, count = f"{round(ratio * 100, 4):g}", math.ceil(ratio * len(shuffled_train))
        subsets[f"{folder}/labeled"] = shuffled_train[:count]
        subsets[f"{folder}/unlabeled"] = shuffled_train[count:]
    return subsets


def sync_subsets(split: Split) -> Split:
    """Update the labeled lists and the folds after a change to train or val."""
    train = split.lists["train"]
    in_train, in_train_or_val = set(train), {*train, *split.lists["val"]}
    folds = {key: names for key, names in split.subsets.items() if FOLD_FOLDER.match(key)}
    subsets = {
        key: [name for name in names if name in in_train_or_val] for key, names in folds.items()
    }
    for ratio in dict.fromkeys(key.partition("/")[0] for key in split.subsets if key not in folds):
        labeled, unlabeled = (split.subsets.get(f"{ratio}/{kind}", []) for kind in RATIO_LISTS)
        listed = {*labeled, *unlabeled}
        unlabeled = [*unlabeled, *(name for name in train if name not in listed)]
        for kind, names in zip(RATIO_LISTS, (labeled, unlabeled), strict=True):
            subsets[f"{ratio}/{kind}"] = [name for name in names if name in in_train]
    return replace(split, subsets=subsets)


def write_split(folder: Path, split: Split) -> None:
    paths = {safe_path(folder, f"splits/{k}.txt"): names for k, names in split.all_lists.items()}
    # The lists of an earlier split could name patches that are in test now.
    for stale in set(generated_list_paths(folder)) - set(paths):
        remove_file(stale)
        files.remove_if_empty(stale.parent)
    for path, names in paths.items():
        files.write_atomic(path, "".join(f"{name}\n" for name in names))
    record = split.record | split.counts()
    files.write_atomic(safe_path(folder, SPLIT_RECORD_PATH), json.dumps(record, indent=2) + "\n")


def read_split(folder: Path, *, subsets: bool = True) -> Split | None:
    """Read the split lists. Return None if there are none."""
    lists = {name: read_list(folder, name) for name in SPLITS}
    if all(names is None for names in lists.values()):
        return None
    record = read_split_record(folder)
    in_subfolders = (p for p in generated_list_paths(folder) if p.parent != folder / "splits")
    keys = sorted(f"{path.parent.name}/{path.stem}" for path in in_subfolders if subsets)
    subset_lists = {key: read_list(folder, key) or [] for key in keys}
    return Split({split: names or [] for split, names in lists.items()}, record, subset_lists)


def read_split_record(folder: Path) -> dict[str, Any]:
    """Return the content of split.json, or an empty dict if there is none."""
    path = safe_path(folder, SPLIT_RECORD_PATH)
    record = read_json(path) if path.is_file() else {}
    if not object_with(RECORD_RULES, sparse=True)(record):
        raise DatasetError(f"{path} is damaged: it is not the record of a split. Split again.")
    return dict(record)


def read_list(folder: Path, name: str) -> list[str] | None:
    """Return the patch names in `splits/<name>.txt`, or None if there is no such list.

    A list that was edited by hand may also hold comments, quotes and full paths.
    """
    if ".." in name or "\\" in name or ":" in name:
        return None
    path = safe_path(folder, f"splits/{name}.txt")
    if not path.is_file():
        return None
    try:
        text = path.read_text("utf-8-sig").replace("\\", "/").replace('"', "")
    except UnicodeError as error:
        raise DatasetError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    text = COMMENT.sub("", text) if "#" in text else text
    if "/" in text:
        text = " ".join(entry.rpartition("/")[2] for entry in PATH_SEPARATOR.split(text))
    names = text.split()
    are_full_names = text == text.lower() and text.count(".") == len(names)
    return names if are_full_names else _full_names(folder, names)


def available_lists(folder: Path) -> list[str]:
    """Return the name of every list, as `read_list` takes it."""
    root = safe_path(folder, "splits")
    return sorted(path.relative_to(root).with_suffix("").as_posix() for path in root.rglob("*.txt"))


def generated_list_paths(folder: Path) -> Iterator[Path]:
    """Yield the paths of the lists that splitting writes, but not of a user's own lists."""
    root = safe_path(folder, "splits")
    names = [f"{split}.txt" for split in SPLITS]
    for pattern, kinds in ((RATIO_FOLDER, RATIO_LISTS), (FOLD_FOLDER, FOLD_LISTS)):
        folders = [path.name for path in root.glob("*") if pattern.fullmatch(path.name)]
        names += [f"{name}/{kind}.txt" for name in folders for kind in kinds]
    return (path for name in names if (path := safe_path(folder, f"splits/{name}")).is_file())


def _full_names(folder: Path, raw_names: list[str]) -> list[str]:
    """Resolve names that were typed in capitals, or without their file extension."""
    names = Manifest.load(folder).names()
    by_key = {key.lower(): name for name in names for key in (name, name.rpartition(".")[0])}
    return [by_key.get(name.lower(), name) for name in raw_names]
