"""The entries of manifest.json, one for each patch, and their validation on loading.

A manifest may have millions of entries. For speed they stay plain dicts, and each rule checks
the values of one key (a column) in many entries at once.
"""

from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Any, TypedDict

from ..errors import DatasetError
from ..formats.json_schema import MAX_INTEGER, SAFE_PATH, malformed

ColumnRule = Callable[[Iterable[Any]], bool]
Rules = dict[str, ColumnRule]  # by key
BATCH_SIZE = 250  # few enough entries to stay in the CPU cache while all rules run

flatten = chain.from_iterable


def _type_rule(*types: type) -> ColumnRule:
    return lambda values: set(map(type, values)) <= set(types)


def _number_rule(*types: type) -> ColumnRule:
    has_type = _type_rule(*types)
    return lambda values: has_type(values) and max(map(abs, values), default=0) <= MAX_INTEGER


def _container_rule(kind: type, item_rule: ColumnRule) -> ColumnRule:
    """Return a rule for lists or dicts whose items meet `item_rule`."""
    items: Any = dict.values if kind is dict else iter
    return lambda values: _type_rule(kind)(values) and item_rule(list(flatten(map(items, values))))


def _per_class_rule(*types: type) -> ColumnRule:
    are_numbers = _container_rule(dict, _number_rule(*types))
    return lambda values: are_numbers(values) and all(map(str.isdecimal, set(flatten(values))))


class EntryExtension(TypedDict, total=False):
    """Patchmill's additions to an entry."""

    missing: str  # RLE of the pixels that show no imagery of the area
    blanked: str  # RLE of those missing pixels that were set to NoData or 0 for being unannotated
    mask_crc32: int | None  # tells a later run whether the user edited the mask
    split: str | None  # before review


class _RequiredKeys(TypedDict):
    row: int
    col: int
    chunk: int  # numbers the group of patches that were written together
    files: dict[str, str]  # by role: a source's name, "mask" and so on
    summary: dict[str, Any]  # its keys depend on the task


class Entry(_RequiredKeys, total=False):
    """One patch: its top-left pixel, its files and a summary of its labels."""

    padded: bool
    patchmill: EntryExtension


REQUIRED_RULES = {
    "row": _number_rule(int),
    "col": _number_rule(int),
    "chunk": _number_rule(int),
    "files": _type_rule(dict),
    "summary": _type_rule(dict),
}
OPTIONAL_RULES = {"padded": _type_rule(bool), "patchmill": _type_rule(dict)}
SUMMARY_RULES = {
    "empty_ratio": _number_rule(int, float),
    "region": _type_rule(str, type(None)),
    "labels": _container_rule(list, _number_rule(int)),
    "values": _container_rule(dict, _type_rule(int, float)),
    "class_coverage": _per_class_rule(int, float),
    "class_pixels": _per_class_rule(int),
    "class_objects": _per_class_rule(int),
}


def check_entries(entries: list[Any], image_roles: list[str], path: Path) -> None:
    """Raise a DatasetError that names a malformed entry, if there is one."""
    for start in range(0, len(entries), BATCH_SIZE):
        _check_batch(entries[start : start + BATCH_SIZE], start, image_roles, path)


def _check_batch(entries: list[Any], start: int, image_roles: list[str], path: Path) -> None:
    def check(objects: list[Any], rules: Rules, prefix: str, *, required: bool) -> None:
        for key, rule in rules.items():
            if not rule(_column(objects, key, required)):
                is_valid = [rule(_column([item], key, required)) for item in objects]
                raise malformed(path, f"patches[{start + is_valid.index(False)}].{prefix}{key}")

    if not _type_rule(dict)(entries):
        index = next(n for n, entry in enumerate(entries, start) if type(entry) is not dict)
        raise DatasetError(f"{path} is damaged: patches[{index}] is not an object.")
    check(entries, REQUIRED_RULES, "", required=True)
    check(entries, OPTIONAL_RULES, "", required=False)
    check([entry["summary"] for entry in entries], SUMMARY_RULES, "summary.", required=False)
    files = [entry["files"] for entry in entries]
    check(files, dict.fromkeys(image_roles, _type_rule(str)), "files.", required=True)
    for relative in flatten(map(dict.values, files)):
        if type(relative) is not str or not SAFE_PATH.fullmatch(relative):
            raise DatasetError(
                f"{path} names the file {relative!r}, which is not a plain path inside the dataset."
            )


def _column(objects: list[dict[str, Any]], key: str, required: bool) -> list[Any]:
    return [item.get(key) for item in objects if required or key in item]
