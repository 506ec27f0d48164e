"""Class tables, which map the values in a layer to class IDs and names.

`classes` is the setting in which a recipe (a job's YAML) maps values to IDs and names.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import InputError, RecipeError, did_you_mean, join_names
from ..remedies import CLASSES_SETTING, setting_name
from ..report import Report

BACKGROUND, BACKGROUND_NAME = 0, "background"
UNNAMED_CLASS = "object"
MAX_CLASSES = 255
IGNORE_SETTING = setting_name("labels.ignore_index", dock="'Ignore value'")
MAX_CODE_LETTERS = 3  # names this short are case-sensitive: Qa and QA differ in geology maps
INTEGER_WITH_POINT = re.compile(r"([+-]?\d+)\.0*", re.ASCII)
ZERO_WIDTH = re.compile("[\\u200b\\u2060\\ufeff]")  # often pasted in by accident
BACKGROUND_NAMES = re.compile(r"(background|unclassified|no ?data|none|other|0)?", re.IGNORECASE)


class ClassChoice(NamedTuple):
    """The ID and name that a recipe gives one value. None means that it is chosen automatically."""

    id: int | None
    name: str | None


@dataclass(frozen=True)
class ClassTable:
    """The class ID of each label value and of each class name."""

    ids: dict[str, int]  # by value in the layer
    class_map: dict[str, int]  # by name; empty when every feature is class 1

    @property
    def names(self) -> dict[int, str]:
        return class_names(self.class_map)

    def with_previous_ids(
        self, previous: Mapping[str, int] | None, ignore_index: int | None, *, in_order: bool
    ) -> "ClassTable":
        """Return a table in which classes keep their previous IDs. Absent classes stay listed.

        With `in_order`, new IDs come after all previous ones, since YOLO numbers classes by order.
        """
        if not previous:
            return self
        new_ids: dict[int, int] = {BACKGROUND: BACKGROUND}
        for name, class_id in self.class_map.items():
            if name in previous and previous[name] not in new_ids.values():
                new_ids.setdefault(class_id, previous[name])
        used = range(max(previous.values()) + 1) if in_order else previous.values()
        reserved = {*used, ignore_index}
        new_ids = {n: n for n in self.class_map.values() if n not in reserved} | new_ids
        free_ids = (n for n in range(1, MAX_CLASSES + 1) if n not in {*reserved, *new_ids.values()})
        for class_id in sorted(set(self.class_map.values()) - set(new_ids)):
            if (next_id := next(free_ids, None)) is None:
                raise RecipeError(f"classes: at most {MAX_CLASSES} classes are possible.")
            new_ids[class_id] = next_id
        absent = {name: n for name, n in previous.items() if n not in new_ids.values()}
        class_map = absent | {name: new_ids[class_id] for name, class_id in self.class_map.items()}
        positions = {name: position for position, name in enumerate(previous)}
        ordered = sorted(class_map, key=lambda name: positions.get(name, len(positions)))
        ids = {value: new_ids.get(class_id, class_id) for value, class_id in self.ids.items()}
        return ClassTable(ids, {name: class_map[name] for name in ordered})


def renumbered(class_map: Mapping[str, int], new_ids: Mapping[str, int]) -> Mapping[str, int]:
    """Return a class map with some IDs replaced. A class whose ID is taken is left out."""
    if not new_ids:
        return class_map
    kept = {name: n for name, n in class_map.items() if n not in new_ids.values()}
    return dict(sorted({**kept, **new_ids}.items(), key=lambda item: item[1]))


def class_names(class_map: Mapping[str, int]) -> dict[int, str]:
    """Return one name per ID, in ID order. If an ID has several names, the last one wins."""
    return dict(sorted({number: name for name, number in class_map.items()}.items()))


def normalise(value: Any) -> str | None:
    """Return a value as class text, so that 3, 3.0 and ' 3 ' agree; None if it is missing."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return None if math.isnan(value) else str(int(value) if value.is_integer() else value)
    if value is None:
        return None
    text = unicodedata.normalize("NFC", ZERO_WIDTH.sub("", str(value)).strip())
    integer = INTEGER_WITH_POINT.fullmatch(text)
    return str(int(integer[1])) if integer else text or None


def case_key(name: str) -> str:
    """Return the key that all spellings of a class share. Short codes are case-sensitive."""
    return name.casefold() if sum(map(str.isalpha, name)) > MAX_CODE_LETTERS else name


def find_id(name: str, ids: Mapping[str, int]) -> int | None:
    """Return the ID of a name, ignoring letter case if there is no exact match and no ambiguity."""
    if name in ids:
        return ids[name]
    key = case_key(name)
    matches = {class_id for other, class_id in ids.items() if case_key(other) == key}
    return matches.pop() if len(matches) == 1 else None


def number_values(values: Collection[str], report: Report) -> ClassTable:
    """Number the values of a layer. If all are integers from 1 to 255, they become the IDs."""
    ordered = sorted(values, key=sort_key)
    if all(v.isascii() and v.isdigit() and 1 <= int(v) <= MAX_CLASSES for v in ordered):
        ids = {value: int(value) for value in ordered}
        return ClassTable(ids, ids)
    if len(ordered) > MAX_CLASSES:
        raise InputError(
            f"The class field has {len(ordered):,} different values ({join_names(ordered, 4)}), "
            f"and at most {MAX_CLASSES} can be classes. Choose another field, no field for one "
            "class, or merge values with " + CLASSES_SETTING + "."
        )
    ids = {value: number for number, value in enumerate(ordered, 1)}
    if ordered and not any(is_text for is_text, _, _ in map(sort_key, ordered)):
        report.warn(
            "The class values are not all from 1 to 255, so they are renumbered: "
            f"{join_names((f'{v} -> {n}' for v, n in ids.items()), 8)}. "
            "Set the IDs in " + CLASSES_SETTING + "."
        )
    return ClassTable(ids, ids)


def table_from_features(
    counts: Mapping[str, int], names: Mapping[str, str], existing: Collection[str], report: Report
) -> ClassTable:
    """Build a class table from the number of features with each field value.

    `names` maps codes to class names. Names that differ only in letter case become one class,
    unless the dataset's `existing` classes have both. A class named "background" gets ID 0.
    """
    name_of = feature_class_names(counts, names, existing)
    ordered = sorted(counts, key=sort_key)
    # A class is numbered by its code, or else by its name.
    value_by_name: dict[str, str] = {}
    for value in ordered:
        value_by_name.setdefault(name_of[value], value if value in names else name_of[value])
    background = {n for n in value_by_name if n.casefold() == BACKGROUND_NAME} - {*existing}
    value_by_name = {name: value for name, value in value_by_name.items() if name not in background}
    numbers = number_values(value_by_name.values(), report).ids
    class_map = {name: numbers[value] for name, value in value_by_name.items()}
    id_of_name = class_map | dict.fromkeys(background, BACKGROUND)
    spellings = {value: name_of[value] for value in ordered if value not in names}
    _report_spellings(spellings, report)
    ids = {value: id_of_name[name_of[value]] for value in ordered}
    ids |= {name: id_of_name[name] for name in spellings.values()}
    return ClassTable(ids, dict(sorted(class_map.items(), key=lambda item: item[1])))


def feature_class_names(
    counts: Mapping[str, int], names: Mapping[str, str], existing: Collection[str] = ()
) -> dict[str, str]:
    """Return the name of each value's class.

    Names that differ only in letter case get one spelling: an existing one, or else the most
    common. Existing names are never changed.
    """
    name_of = {value: names.get(value, value) for value in counts}
    totals: Counter[str] = Counter()
    for value, name in name_of.items():
        totals[name] += counts[value]
    # The best spelling comes last, and so wins. Lower case wins a tie.
    ranked = sorted({*totals, *existing}, key=lambda name: (name in existing, totals[name], name))
    preferred = {case_key(name): name for name in ranked}
    return {
        v: name if name in existing else preferred[case_key(name)] for v, name in name_of.items()
    }


def table_from_feature_choices(
    choices: Mapping[str, ClassChoice],
    values: Collection[str],
    existing: Collection[str],
    report: Report,
) -> ClassTable:
    """Build a class table from a recipe's `classes`. Values match in any letter case."""
    table, spellings = table_from_choices(choices, is_raster=False), {}
    by_case_key = {case_key(value): value for value in choices}
    for value in sorted(set(values) - set(choices)):
        listed_value = by_case_key.get(case_key(value))
        are_distinct = value in existing and listed_value in existing
        if listed_value and not are_distinct and find_id(value, table.ids) is not None:
            spellings[value] = listed_value
    _report_spellings(spellings, report)
    unlisted = set(values) - {*choices, *spellings}
    for value in choices:
        is_found = value in values or value in spellings.values()
        if not is_found and (hint := did_you_mean(value, unlisted)):
            report.warn(f"No feature has the class '{value}'.{hint}")
    ids = table.ids | {value: table.ids[listed_value] for value, listed_value in spellings.items()}
    return ClassTable(ids, table.class_map)


def _report_spellings(spellings: Mapping[str, str], report: Report) -> None:
    if pairs := [f"'{value}' as '{name}'" for value, name in spellings.items() if value != name]:
        report.warn(
            f"Class names that differ only in case are merged, reading {join_names(pairs, 8)}. "
            "To keep them apart, list both in " + CLASSES_SETTING + "."
        )


def table_from_raster(
    values: Collection[str], names: Mapping[str, str], ignore_index: int | None
) -> ClassTable:
    """Build a class table from raster values. 0 is background unless it has a class name."""
    zero_is_class = not BACKGROUND_NAMES.fullmatch(names.get("0", ""))
    classes = sorted((v for v in values if v != "0" or zero_is_class), key=int)
    values_are_ids = all(1 <= int(v) <= MAX_CLASSES and int(v) != ignore_index for v in classes)
    choices = {} if zero_is_class else {"0": ClassChoice(BACKGROUND, None)}
    by_name: dict[str, int] = {}
    for position, value in enumerate(classes, 1):
        name = names.get(value) or f"value_{value}"
        number = by_name.setdefault(name, int(value) if values_are_ids else position)
        choices[value] = ClassChoice(number, name)
    return table_from_choices(choices, is_raster=True)


def table_from_choices(choices: Mapping[str, ClassChoice], *, is_raster: bool) -> ClassTable:
    """Build a class table from a recipe's `classes`. Values that share a name or ID are merged."""
    by_name = {BACKGROUND_NAME: BACKGROUND}
    by_name |= {c.name: c.id for c in choices.values() if c.name and c.id is not None}
    used_ids = {choice.id for choice in choices.values()}
    free_ids = (number for number in range(1, len(choices) * 2 + 2) if number not in used_ids)
    ids: dict[str, int] = {}
    names: dict[int, str] = {}
    for value, (number, name) in choices.items():
        if name and name not in by_name:
            by_name[name] = next(free_ids)
        ids[value] = by_name[str(name)] if number is None else number
        if name and (names.setdefault(ids[value], name) != name or by_name[name] != ids[value]):
            raise RecipeError(
                f"classes: '{name}' must have exactly one ID, which no other name has."
            )
    if max(ids.values(), default=0) > MAX_CLASSES:
        raise RecipeError(f"classes: at most {MAX_CLASSES} classes are possible.")

    classes = {value: number for value, number in ids.items() if number != BACKGROUND}
    if not is_raster:
        return ClassTable(ids, {names.get(n, value): n for value, n in classes.items()})
    for number in set(classes.values()) - set(names):
        values = sorted((value for value in classes if classes[value] == number), key=int)
        names[number] = "_".join(["value", *values])
    return ClassTable(ids, {names[number]: number for number in sorted(set(classes.values()))})


def share_ids(*blocks: Mapping[str, ClassChoice]) -> list[dict[str, ClassChoice]]:
    """Fill in the missing IDs of several `classes` blocks, so that each name has one ID."""
    all_choices = {
        f"{n} {v}": choice for n, block in enumerate(blocks) for v, choice in block.items()
    }
    ids = table_from_choices(all_choices, is_raster=False).ids
    return [
        {value: choice._replace(id=ids[f"{n} {value}"]) for value, choice in block.items()}
        for n, block in enumerate(blocks)
    ]


def explicit_ids(table: ClassTable, choices: Mapping[str, ClassChoice] | None) -> set[int | None]:
    """Return the IDs that the recipe sets or, without `classes`, that equal their value."""
    if choices:
        return {choice.id for choice in choices.values()}
    return {number for value, number in table.ids.items() if value == str(number)}


def check_not_ignored(table: ClassTable, ignore_index: int | None) -> None:
    """Raise if a class has the ID that marks unlabelled pixels."""
    for name, number in table.class_map.items():
        if number == ignore_index:
            raise RecipeError(
                f"Class '{name}' has the ID {number}, which is reserved for unlabelled pixels. "
                "Choose another " + IGNORE_SETTING + ", or other IDs in " + CLASSES_SETTING + "."
            )


def sort_key(value: str) -> tuple[int, float, str]:
    """Return (is_text, number, value), which sorts numbers numerically and before text."""
    try:
        number = float(value)
    except ValueError:
        return 1, 0.0, value
    return (0, number, value) if math.isfinite(number) else (1, 0.0, value)
