"""Class tables: from the values in a layer to class IDs and names.

Class names that differ only in letter case.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import InputError, RecipeError, did_you_mean, join_names
from ..remedies import CLASSES_SETTING, setting_name
from ..report import Report

MAX_CODE_LETTERS = 3  # in geology and soil maps, Qa and QA are different units


def case_key(name: str) -> str:
    """Return what the spellings of one class have in common. A short code keeps its case."""
    return name.casefold() if sum(map(str.isalpha, name)) > MAX_CODE_LETTERS else name


def canonical_spellings(
    counts: Mapping[str, int], existing: Collection[str] = ()
) -> dict[str, str]:
    """Map each name to the spelling that stands for it: an existing one, or the commonest.

    Existing names all stand for themselves.
    """
    groups = defaultdict[str, list[str]](list)
    for name in sorted({*counts, *existing}, reverse=True):  # lower case wins a tie
        groups[case_key(name)].append(name)
    main = {
        key: max(names, key=lambda name: (name in existing, counts.get(name, 0)))
        for key, names in groups.items()
    }
    return {name: name if name in existing else main[case_key(name)] for name in counts}


def find_id(name: str, ids: Mapping[str, int]) -> int | None:
    """Look a name up as it is, or else in another letter case if that leaves no doubt."""
    if name in ids:
        return ids[name]
    key = case_key(name)
    found = {number for other, number in ids.items() if case_key(other) == key}
    return found.pop() if len(found) == 1 else None


BACKGROUND, BACKGROUND_NAME = 0, "background"
UNNAMED_CLASS = "object"
MAX_CLASSES = 255
INTEGER_WITH_POINT = re.compile(r"([+-]?\d+)\.0*", re.ASCII)
ZERO_WIDTH = re.compile(
    "[\\u200b\\u2060\\ufeff]"
)  # spaces without width, which pasting brings along
NO_CLASS_NAMES = re.compile(r"(background|unclassified|no ?data|none|other|0)?", re.IGNORECASE)


class ClassChoice(NamedTuple):
    """What a recipe says about one value. Either part may be left to us."""

    id: int | None
    name: str | None


@dataclass(frozen=True)
class ClassTable:
    ids: dict[str, int]  # by value in the layer
    class_map: dict[str, int]  # by name; empty when every feature is class 1

    @property
    def names(self) -> dict[int, str]:
        return class_names(self.class_map)

    def with_previous_ids(
        self, earlier: Mapping[str, int] | None, ignore_index: int | None, *, in_order: bool
    ) -> "ClassTable":
        """Give classes their earlier IDs. One that is gone stays listed, and keeps its ID.

        With `in_order`, new IDs follow all earlier ones, since YOLO numbers classes by their order.
        """
        if not earlier:
            return self
        moved: dict[int, int] = {BACKGROUND: BACKGROUND}
        for name, number in self.class_map.items():
            if name in earlier and earlier[name] not in moved.values():
                moved.setdefault(number, earlier[name])
        taken = {*earlier.values(), ignore_index, *range(max(earlier.values()) * in_order)}
        moved = {n: n for n in self.class_map.values() if n not in taken} | moved
        free = (n for n in range(1, MAX_CLASSES + 1) if n not in {*taken, *moved.values()})
        for number in sorted(set(self.class_map.values()) - set(moved)):
            if (found := next(free, None)) is None:
                raise RecipeError(f"classes: at most {MAX_CLASSES} classes are possible.")
            moved[number] = found
        gone = {name: n for name, n in earlier.items() if n not in moved.values()}
        class_map = gone | {name: moved[number] for name, number in self.class_map.items()}
        place = {name: position for position, name in enumerate(earlier)}
        ordered = sorted(class_map, key=lambda name: place.get(name, len(place)))
        ids = {value: moved.get(number, number) for value, number in self.ids.items()}
        return ClassTable(ids, {name: class_map[name] for name in ordered})


def class_names(class_map: Mapping[str, int]) -> dict[int, str]:
    """Return one name per ID, ascending. Of several names for one ID, the last counts."""
    return dict(sorted({number: name for name, number in class_map.items()}.items()))


def normalise(value: Any) -> str | None:
    """Return a value as class text, so that 3, 3.0 and ' 3 ' agree; None if it is missing."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return None if math.isnan(value) else str(int(value) if value.is_integer() else value)
    text = (
        ""
        if value is None
        else unicodedata.normalize("NFC", ZERO_WIDTH.sub("", str(value)).strip())
    )
    whole = INTEGER_WITH_POINT.fullmatch(text)
    return str(int(whole[1])) if whole else text or None


def number_values(values: Collection[str], report: Report) -> ClassTable:
    """Number the values of a layer. Whole numbers from 1 to 255 keep their own value."""
    ordered = sorted(values, key=sort_key)
    if all(v.isascii() and v.isdigit() and 1 <= int(v) <= MAX_CLASSES for v in ordered):
        ids = {value: int(value) for value in ordered}
        return ClassTable(ids, ids)
    if len(ordered) > MAX_CLASSES:
        raise InputError(
            f"The class field has {len(ordered):,} different values "
            f"({join_names(ordered, 4)}), and "
            f"at most {MAX_CLASSES} can be classes. Choose another field, none for a single "
            "class, or merge values with " + CLASSES_SETTING + "."
        )
    ids = {value: number for number, value in enumerate(ordered, 1)}
    if ordered and all(sort_key(value)[0] == 0 for value in ordered):
        report.warn(
            "The class values are not all from 1 to 255, so they are renumbered: "
            f"{join_names((f'{v} -> {n}' for v, n in ids.items()), 8)}. "
            "Set the IDs in " + CLASSES_SETTING + "."
        )
    return ClassTable(ids, ids)


def table_from_features(
    counts: Mapping[str, int], names: Mapping[str, str], existing: Collection[str], report: Report
) -> ClassTable:
    """Make classes of a field's values, given with their numbers of features.

    `names` replaces codes. Names that differ only in letter case are one class, unless they are
    among a dataset's `existing` ones. What is called background is no class of its own.
    """
    name_of = feature_class_names(counts, names, existing)
    ordered = sorted(counts, key=sort_key)
    # A class is numbered by its code, or else by its name.
    numbered_as: dict[str, str] = {}
    for value in ordered:
        numbered_as.setdefault(name_of[value], value if value in names else name_of[value])
    as_background = {n for n in numbered_as if n.casefold() == BACKGROUND_NAME} - {*existing}
    numbered_as = {name: value for name, value in numbered_as.items() if name not in as_background}
    numbers = number_values(numbered_as.values(), report).ids
    class_map = {name: numbers[value] for name, value in numbered_as.items()}
    id_of_name = class_map | dict.fromkeys(as_background, BACKGROUND)
    joined = {value: name_of[value] for value in ordered if value not in names}
    _report_spellings(joined, report)
    ids = {value: id_of_name[name_of[value]] for value in ordered}
    ids |= {name: id_of_name[name] for name in joined.values()}
    return ClassTable(ids, dict(sorted(class_map.items(), key=lambda item: item[1])))


def feature_class_names(
    counts: Mapping[str, int], names: Mapping[str, str], existing: Collection[str] = ()
) -> dict[str, str]:
    """Return the name of each value's class."""
    by_name: Counter[str] = Counter()
    for value, count in counts.items():
        by_name[names.get(value, value)] += count
    main = canonical_spellings(by_name, existing)
    return {value: main[names.get(value, value)] for value in counts}


def table_from_feature_choices(
    choices: Mapping[str, ClassChoice],
    values: Collection[str],
    existing: Collection[str],
    report: Report,
) -> ClassTable:
    """Complete a recipe's `classes`. A listed value also takes its other letter cases."""
    table, joined = table_from_choices(choices, is_raster=False), {}
    listed = {case_key(value): value for value in choices}
    for value in sorted(set(values) - set(choices)):
        twin = listed.get(case_key(value))
        is_apart = value in existing and twin in existing
        if twin and not is_apart and find_id(value, table.ids) is not None:
            joined[value] = twin
    _report_spellings(joined, report)
    others = set(values) - {*choices, *joined}
    for value in choices:
        is_found = value in values or value in joined.values()
        if not is_found and (near := did_you_mean(value, others)):
            report.warn(f"No feature has the class '{value}'.{near}")
    ids = table.ids | {value: table.ids[twin] for value, twin in joined.items()}
    return ClassTable(ids, table.class_map)


def _report_spellings(joined: Mapping[str, str], report: Report) -> None:
    if pairs := [f"'{value}' as '{name}'" for value, name in joined.items() if value != name]:
        report.warn(
            f"Letter case makes no new class, so this reads {join_names(pairs, 8)}. "
            "To keep them apart, list both in " + CLASSES_SETTING + "."
        )


def table_from_raster(
    values: Collection[str], names: Mapping[str, str], ignore_index: int | None
) -> ClassTable:
    """Number the values of a raster. 0 is background unless it is named as a class."""
    zero_is_class = not NO_CLASS_NAMES.fullmatch(names.get("0", ""))
    classes = sorted((v for v in values if v != "0" or zero_is_class), key=int)
    keeps = all(1 <= int(v) <= MAX_CLASSES and int(v) != ignore_index for v in classes)
    choices = {} if zero_is_class else {"0": ClassChoice(BACKGROUND, None)}
    by_name: dict[str, int] = {}
    for position, value in enumerate(classes, 1):
        name = names.get(value) or f"value_{value}"
        choices[value] = ClassChoice(
            by_name.setdefault(name, int(value) if keeps else position), name
        )
    return table_from_choices(choices, is_raster=True)


def table_from_choices(choices: Mapping[str, ClassChoice], *, is_raster: bool) -> ClassTable:
    """Complete a recipe's `classes`. Values with one name, or one ID, are one class."""
    by_name = {BACKGROUND_NAME: BACKGROUND}
    by_name |= {c.name: c.id for c in choices.values() if c.name and c.id is not None}
    taken = {choice.id for choice in choices.values()}
    free = (number for number in range(1, len(choices) * 2 + 2) if number not in taken)
    ids: dict[str, int] = {}
    names: dict[int, str] = {}
    for value, (number, name) in choices.items():
        if name and name not in by_name:
            by_name[name] = next(free)
        ids[value] = by_name[str(name)] if number is None else number
        if name and (names.setdefault(ids[value], name) != name or by_name[name] != ids[value]):
            raise RecipeError(f"classes: '{name}' and its ID must belong to each other only.")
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
    """Fill in the IDs that several `classes` blocks leave to us, with one ID for each name."""
    pooled = {f"{n} {v}": choice for n, block in enumerate(blocks) for v, choice in block.items()}
    ids = table_from_choices(pooled, is_raster=False).ids
    return [
        {value: choice._replace(id=ids[f"{n} {value}"]) for value, choice in block.items()}
        for n, block in enumerate(blocks)
    ]


def explicit_ids(table: ClassTable, choices: Mapping[str, ClassChoice] | None) -> set[int | None]:
    """Return the IDs that a recipe gives, or that values are by themselves."""
    own = {number for value, number in table.ids.items() if value == str(number)}
    return {choice.id for choice in choices.values()} if choices else {*own}


def check_not_ignored(table: ClassTable, ignore_index: int | None) -> None:
    for name, number in table.class_map.items():
        if number == ignore_index:
            raise RecipeError(
                f"Class '{name}' has the ID {number}, which is kept for pixels without a label. "
                "Choose another "
                + setting_name("labels.ignore_index", dock="'Ignore value'")
                + ", or other IDs in "
                + CLASSES_SETTING
                + "."
            )


def sort_key(value: str) -> tuple[int, float, str]:
    try:
        number = float(value)
    except ValueError:
        return 1, 0.0, value
    return (0, number, value) if math.isfinite(number) else (1, 0.0, value)
