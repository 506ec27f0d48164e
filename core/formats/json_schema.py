"""Rules for the shape of a JSON value, from which the readers of our files build their checks."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import DatasetError

Rule = Callable[[Any], bool]

# Parts separated by "/", none of them empty, "." or "..", and nothing that Windows reads otherwise.
SAFE_PATH = re.compile(r"(?:(?!\.+ *(?:/|$))[^/\\:\0-\x1f\ud800-\udfff]{1,255}(?:/(?!$)|$))+")
MAX_INTEGER = 2**53  # up to here, floats and NumPy's integers hold every whole number


def of_type(*types: type) -> Rule:
    return lambda value: type(value) in types


def in_range(least: float, most: float, *types: type) -> Rule:
    return lambda value: type(value) in types and least <= value <= most


def optional(rule: Rule) -> Rule:
    return lambda value: value is None or rule(value)


def list_of(rule: Rule, *lengths: int) -> Rule:
    return lambda v: type(v) is list and all(map(rule, v)) and (not lengths or len(v) in lengths)


def map_of(rule: Rule) -> Rule:
    return lambda value: type(value) is dict and all(map(rule, value.values()))


def object_with(rules: dict[str, Rule], *, sparse: bool = False) -> Rule:
    """An object. A key that it lacks counts as null, or if `sparse` is not judged."""
    return lambda value: (
        type(value) is dict
        and all(rule(value.get(key)) for key, rule in rules.items() if key in value or not sparse)
    )


def check_object(
    path: Path, block: Any, rules: dict[str, Rule], where: str, *, sparse: bool = False
) -> None:
    """Like `holding`, but raise an error that names the file and the key, after `where`."""
    if not OBJECT(block):
        raise DatasetError(f"{path} is damaged: {where.rstrip('.')} is not an object.")
    for key, rule in rules.items():
        if (key in block or not sparse) and not rule(block.get(key)):
            raise DatasetError(f"{path} is damaged: {where}{key} is missing or malformed.")


def is_safe_path(path: Any) -> bool:
    return type(path) is str and bool(SAFE_PATH.fullmatch(path))


def is_transform(value: Any) -> bool:
    return list_of(NUMBER, 6)(value) and abs(value[0] * value[4] - value[1] * value[3]) > 1e-30


TEXT, OBJECT = of_type(str), of_type(dict)
INTEGER, NUMBER = (
    in_range(-MAX_INTEGER, MAX_INTEGER, int),
    in_range(-MAX_INTEGER, MAX_INTEGER, int, float),
)
COUNT, SIZE = in_range(0, MAX_INTEGER, int), in_range(1, MAX_INTEGER, int)
