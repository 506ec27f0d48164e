"""A layer's label values, and how the user has named, numbered, merged and ordered them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ...core.errors import RecipeError
from ...core.labels import classes
from ...core.labels.classes import BACKGROUND, BACKGROUND_NAME, ClassChoice, case_key, find_id
from ...core.labels.value_counts import ValueCounts
from ...core.review.colours import Colour, class_colour
from .class_ids import ClassIds


class ClassEdits:
    """Stores only the user's edits, so that new values in the layer appear with defaults."""

    def __init__(self) -> None:
        self._renames: dict[str, str] = {}  # class name by value, if not the default
        self.skipped: set[str] = set()
        self._value_order: list[str] = []  # highest priority first; empty until the user reorders
        self._class_ids: dict[str, int] = {}  # class IDs from a loaded recipe
        self.ids = ClassIds()
        self._added: list[str] = []  # values that the user has declared, and may not have drawn
        self._default_names: dict[str, str] = {}  # class name by value, for every row
        self.value_counts: ValueCounts | None = None  # of the whole layers
        self._colours: Mapping[str, Colour] = {}
        self.is_raster = False

    @property
    def values(self) -> list[str]:
        """The label values in row order: those that the user has ordered, then the rest."""
        ordered = [v for v in dict.fromkeys(self._value_order) if v in self._default_names]
        return ordered + [value for value in self._default_names if value not in self._value_order]

    @property
    def class_names(self) -> list[str]:
        return list(dict.fromkeys(self.name(v) for v in self.values if v not in self.skipped))

    def name(self, value: str) -> str:
        return self._renames.get(value) or self._default_names[value]

    def colour(self, value: str) -> Colour:
        if not self.is_raster and self._default_names[value] in self._default_names:
            value = self._default_names[value]  # a case variant takes its class's colour
        foreground = [v for v, name in self._default_names.items() if name != BACKGROUND_NAME]
        position = foreground.index(value) if value in foreground else len(foreground)
        return self._colours.get(value) or class_colour(position)

    def colours_by_name(self) -> dict[str, Colour]:
        return {self.name(value): self.colour(value) for value in reversed(self.values)}

    def names_by_value(self) -> dict[str, str]:
        """Return each value's class name. Of spellings that differ only in case, it has one."""
        names = {value: self.name(value) for value in self.values}
        return {
            value: name
            for value, name in names.items()
            if value == (usual := self._default_names[value])
            or not (usual in names and case_key(usual) == case_key(value))
        }

    def colour_of(self, value: str) -> Colour | None:
        return self.colour(value) if value in self._default_names else self._colours.get(value)

    def new_ids(self) -> dict[str, int]:
        """Return the recipe's `renumber`: the IDs that the user has chosen, by class name."""
        ids = self.ids.of(self.class_names)
        return {name: number for name, number in ids.items() if name in self.ids.chosen}

    def choices(self) -> dict[str, Any] | None:
        """Return the recipe's `classes`, or None if no value is renamed, merged or skipped."""
        edited_values = self.skipped | self._renames.keys()
        is_edited = self._class_ids or edited_values & self._default_names.keys()
        return self._all_choices() if is_edited else None

    def priority(self) -> list[str]:
        """Return the class names as the user ordered them, highest priority first."""
        ordered = (v for v in self.values if v in self._value_order and v not in self.skipped)
        return [name for name in dict.fromkeys(map(self.name, ordered)) if name != BACKGROUND_NAME]

    def add_classes(self, names: Mapping[str, str]) -> None:
        """Add a class for each value, after the others. A code is its ID, if that is free."""
        self._guess_ids()
        for value, name in names.items():
            is_id = value.isdecimal() and 0 < int(value) < classes.MAX_CLASSES
            number = (
                int(value) if is_id and self.ids.is_free(int(value)) else self.ids.next_number()
            )
            if name.casefold() != BACKGROUND_NAME:
                self.ids.choose(self.class_names, name, number)
            self._added.append(value)
            self._default_names[value] = value
            self.rename(value, name)

    def variants(self, value: str) -> set[str]:
        """Return a value and those of its class that differ from it only in case."""
        key = case_key(value), self.name(value)
        return {v for v in self.values if (case_key(v), self.name(v)) == key}

    def rename(self, value: str, name: str) -> None:
        old_name, name = self.name(value), classes.normalise(name) or ""
        self._renames.pop(value, None)
        if name and name != self._default_names[value]:
            self._renames[value] = name
        if old_name not in map(self.name, self._default_names):
            self.ids.rename(old_name, self.name(value))

    def choose_id(self, value: str, text: str) -> None:
        """Give a value's class a typed ID, unless that is no possible one."""
        has_class = value not in self.skipped and self.name(value) != BACKGROUND_NAME
        if has_class and text.isdecimal() and 0 < int(text) <= classes.MAX_CLASSES:
            self._guess_ids()
            self.ids.choose(self.class_names, self.name(value), int(text))

    def move(self, index: int, step: int) -> None:
        order = self.values
        order.insert(index + step, order.pop(index))
        self._value_order = order

    def set_value_counts(
        self, counts: ValueCounts, colours: Mapping[str, Colour], *, is_raster: bool
    ) -> bool:
        """Take the values found in the labels. Return whether they or their colours are new."""
        values = [value for value in {*counts.counts, *self._class_ids, *self._added} if value]
        if self._class_ids and self.value_counts is None:
            self._skip_unlisted({*values} - {*self._class_ids, *self._default_names})
        default_names = _default_names(values, counts.names, is_raster=is_raster)
        current = self.value_counts, self._colours, self._default_names
        if (counts, colours, default_names) == current:
            return False
        self.value_counts, self._colours, self._default_names = counts, colours, default_names
        self.is_raster = is_raster
        return True

    def load_classes(
        self, choices: Mapping[str, ClassChoice], priority: Sequence[str], *, is_raster: bool
    ) -> None:
        """Take a recipe's classes. Values that it does not list are skipped."""
        table = classes.table_from_choices(choices, is_raster=is_raster)
        names = {BACKGROUND: BACKGROUND_NAME} | table.names
        class_names = {value: names[class_id] for value, class_id in table.ids.items()}
        order: list[str] = []
        for name in priority:
            order += [value for value in class_names if class_names[value] == name] or [name]
        defaults = {value: value for value in (*table.ids, *order)}
        self.restore({"ids": table.ids, "names": class_names, "order": order, "found": defaults})

    def state(self) -> dict[str, Any]:
        return {
            "names": dict(self._renames),
            "skipped": sorted(self.skipped),
            "order": list(self._value_order),
            "ids": dict(self._class_ids),
            "found": dict(self._default_names),
            "added": list(self._added),
            "new_ids": dict(self.ids.chosen),
        }

    def restore(self, state: Mapping[str, Any] | None) -> None:
        state = state or {}
        self._renames = dict(state.get("names", {}))
        self.skipped = set(state.get("skipped", ()))
        self._value_order = list(state.get("order", ()))
        self._class_ids = dict(state.get("ids", {}))
        self._default_names = dict(state.get("found", {v: v for v in self._class_ids}))
        self._added, self.ids = list(state.get("added", ())), ClassIds(state.get("new_ids"))
        self.value_counts = None

    def _all_choices(self) -> dict[str, Any]:
        included = [value for value in self._default_names if value not in self.skipped]
        values_are_ids = all(v.isdecimal() and int(v) < classes.MAX_CLASSES for v in included)
        values_are_ids &= all(self.name(v) == BACKGROUND_NAME for v in included if v == "0")
        ids = {BACKGROUND_NAME: BACKGROUND}
        for value in included:
            class_id = self._class_ids.get(value, int(value) if values_are_ids else None)
            if class_id and class_id not in ids.values():
                ids.setdefault(self.name(value), class_id)
        choices = {v: ClassChoice(ids.get(self.name(v)), self.name(v)) for v in included}
        table = classes.table_from_choices(choices, is_raster=self.is_raster)
        # A recipe matches values in any letter case, so map skipped spellings to background.
        keys = set(map(case_key, included))
        variants = [v for v in self._default_names if v in self.skipped and case_key(v) in keys]
        return {
            **{v: {"id": table.ids[v], "name": self.name(v)} for v in included},
            **{value: {"id": BACKGROUND, "name": BACKGROUND_NAME} for value in variants},
        }

    def _skip_unlisted(self, unlisted: set[str]) -> None:
        """Skip the values that a loaded recipe lacks, unless they differ from one only in case."""
        listed_by_key = {case_key(value): value for value in self._class_ids}
        for value in sorted(unlisted):
            if (class_id := find_id(value, self._class_ids)) is None:
                self.skipped.add(value)
            else:
                self._class_ids[value] = class_id
                self._renames[value] = self.name(listed_by_key[case_key(value)])

    def _guess_ids(self) -> None:
        """Without a preview, expect the IDs of a fresh build."""
        if not (self.ids.expected or self.ids.chosen):
            with suppress(RecipeError):  # too many values, which the preview reports
                self.ids.expected = {c["name"]: c["id"] for c in self._all_choices().values()}


def _default_names(values: list[str], names: dict[str, str], *, is_raster: bool) -> dict[str, str]:
    """Return each value's class name before any edit, in the order of the rows."""
    if is_raster:
        names = {"0": BACKGROUND_NAME} | names
        ordered = sorted(values, key=classes.sort_key)
        return {value: names.get(value, f"value_{value}") for value in ordered}

    def sort_key(value: str) -> Any:
        # Keep the case variants of one class next to each other.
        name = names.get(value, value)
        return classes.sort_key(name if case_key(name) == case_key(value) else value), value

    return {value: names.get(value, value) for value in sorted(values, key=sort_key)}
