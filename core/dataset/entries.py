"""The shape that a manifest must have before anything relies on it."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from ..errors import DatasetError
from ..formats.json_schema import (
    COUNT,
    INTEGER,
    MAX_INTEGER,
    NUMBER,
    OBJECT,
    SAFE_PATH,
    TEXT,
    check_object,
    in_range,
    is_transform,
    list_of,
    object_with,
    optional,
)
from .header import CLASS_IDS, OF_A_RUN, OURS

flat = chain.from_iterable

SIDE, LENGTH = in_range(1, 1 << 16, int), in_range(0, 1 << 40, int)
HEAD = {
    "task": optional(TEXT),
    "sources": lambda value: list_of(OBJECT)(value) and len(value) > 0,
    **dict.fromkeys(("target", "writer", "sampler"), optional(OBJECT)),
}
SOURCE = {
    "name": TEXT,
    "bands": optional(list_of(TEXT)),
    "transform": optional(is_transform),
    "patch_shape": optional(list_of(SIDE, 0, 3, 4)),
    "fingerprint": optional(OBJECT),
    **dict.fromkeys(("crs", "dtype"), optional(TEXT)),
    **dict.fromkeys(("width", "height"), optional(LENGTH)),
}
OWN_SOURCE = {"bands": list_of(TEXT), "dtype": TEXT, "width": LENGTH, "height": LENGTH}
TARGET = {
    "class_map": optional(CLASS_IDS),
    "ignore_index": optional(INTEGER),
    "options": optional(object_with({"formats": list_of(TEXT)}, sparse=True)),
    "labels": optional(object_with({"before": OBJECT, "after": OBJECT}, sparse=True)),
}
SAMPLER = {
    "patch_size": optional(SIDE),
    "stride": optional(COUNT),
}
OUR_SAMPLER = {"origin": optional(list_of(NUMBER, 2))}

# A manifest may have millions of entries, so these rules judge one key of many at once: as many as
# stay in the processor's cache from one rule to the next.
ENTRIES_AT_ONCE = 250
Column = Callable[[Iterable[Any]], bool]


def each(*types: type) -> Column:
    return lambda values: set(map(type, values)) <= set(types)


def each_bounded(*types: type) -> Column:
    return lambda values: each(*types)(values) and max(map(abs, values), default=0) <= MAX_INTEGER


def each_holding(kind: type, rule: Column) -> Column:
    """Lists or objects, whose items keep to a rule."""
    items_of: Any = dict.values if kind is dict else iter
    return lambda values: each(kind)(values) and rule(list(flat(map(items_of, values))))


def each_by_class(*types: type) -> Column:
    are_numbers = each_holding(dict, each_bounded(*types))
    return lambda values: are_numbers(values) and all(map(str.isdecimal, set(flat(values))))


ENTRY = {
    **dict.fromkeys(("row", "col", "chunk"), each_bounded(int)),
    **dict.fromkeys(("files", "summary"), each(dict)),
}
SUMMARY = {
    "empty_ratio": each_bounded(int, float),
    "region": each(str, type(None)),
    "labels": each_holding(list, each_bounded(int)),
    "values": each_holding(dict, each(int, float)),
    "class_coverage": each_by_class(int, float),
    **dict.fromkeys(("class_pixels", "class_objects"), each_by_class(int)),
}


def check_manifest(document: dict[str, Any], path: Path) -> None:
    check = partial(check_object, path)
    check(document, HEAD, "")
    check(ours := document.get("patchmill", {}), OURS, "patchmill.", sparse=True)
    for index, source in enumerate(document["sources"]):
        check(source, SOURCE, f"sources[{index}].")
    check(document.get("target") or {}, TARGET, "target.")
    check(document.get("sampler") or {}, SAMPLER, "sampler.")
    check((document.get("sampler") or {}).get("patchmill", {}), OUR_SAMPLER, "sampler.patchmill.")
    if "inputs" in ours or "basis" in ours:  # a run of ours wrote it, and left nothing out
        check(ours, OF_A_RUN, "patchmill.")
        for index, source in enumerate(document["sources"]):
            check(source, OWN_SOURCE, f"sources[{index}].")
            if "basis" in ours:
                check(
                    ours["basis"]["imagery"], {source["name"]: OBJECT}, "patchmill.basis.imagery."
                )
    is_stacked = (document.get("writer") or {}).get("stack_sources")
    images = ["image"] if is_stacked else [source["name"] for source in document["sources"]]
    for first in range(0, len(document["patches"]), ENTRIES_AT_ONCE):
        _check_entries(document["patches"][first : first + ENTRIES_AT_ONCE], first, images, path)


def _check_entries(entries: list[Any], first: int, images: list[str], path: Path) -> None:
    def check(blocks: list[Any], rules: dict[str, Column], where: str, *, sparse: bool) -> None:
        for key, rule in rules.items():

            def holds(some: list[Any], key: str = key, rule: Column = rule) -> bool:
                return rule([block.get(key) for block in some if not sparse or key in block])

            if not holds(blocks):
                index = next(n for n, block in enumerate(blocks, first) if not holds([block]))
                raise DatasetError(
                    f"{path} is damaged: patches[{index}].{where}{key} is missing or malformed."
                )

    if not each(dict)(entries):
        index = next(n for n, entry in enumerate(entries, first) if not OBJECT(entry))
        raise DatasetError(f"{path} is damaged: patches[{index}] is not an object.")
    check(entries, ENTRY, "", sparse=False)
    check(entries, {"patchmill": each(dict)}, "", sparse=True)
    check([entry["summary"] for entry in entries], SUMMARY, "summary.", sparse=True)
    files = [entry["files"] for entry in entries]
    check(files, dict.fromkeys(images, each(str)), "files.", sparse=False)
    for relative in flat(map(dict.values, files)):
        if type(relative) is not str or not SAFE_PATH.fullmatch(relative):
            raise DatasetError(
                f"{path} names the file {relative!r}, which is not a plain path inside the dataset."
            )
