"""Matching the classes of predictions to the dataset's. What cannot be matched is refused."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from ..errors import InputError, did_you_mean, join_names
from ..importing.classes import find_class, white_class
from ..labels.classes import BACKGROUND, BACKGROUND_NAME, UNNAMED_CLASS, normalise, sort_key
from ..remedies import remedy
from .ground import Ground

DEFAULT_NAMES = (UNNAMED_CLASS, "class_1", "change", "item", "foreground")  # of a lone class
MATCH_OPTION = remedy(
    cli="--match PREDICTED=CLASS",
    python="`match={predicted: class}`",
    algorithm="MATCH, as predicted=class",
    dock="'Match classes', as predicted=class",
)


def parse_matches(texts: Iterable[str]) -> dict[str, str]:
    """Parse choices that are written PREDICTED=CLASS."""
    matches = {}
    for text in texts:
        predicted, _, name = (part.strip() for part in text.partition("="))
        if not (predicted and name):
            raise InputError(f"Write a match as PREDICTED=CLASS, not as '{text}'.")
        matches[predicted] = name
    return matches


class ClassMatcher:
    """Finds the dataset's class ID for each name or number in some predictions."""

    def __init__(self, ground: Ground, match: Mapping[str, str], source: str) -> None:
        """`match` has the user's choice of class by predicted name. `source` is for messages."""
        self._classes, self._source = ground.classes, source
        self._ids = {BACKGROUND_NAME: BACKGROUND} | {name: n for n, name in ground.classes.items()}
        self._allows_background = not ground.task.has_objects
        self._has_background = self._allows_background and ground.has_background
        # The values in the layer that the dataset was made from, which it may have renamed.
        self._label_values: dict[str, int] = {}
        for site in ground.by_site if not ground.task.detects_change else ():
            for labels in site.manifest.extension.fingerprints.labels.values():
                self._label_values |= {v: site.class_id(n) for v, n in labels.ids.items()}
        self._chosen = {normalise(key) or "": self._choice(name) for key, name in match.items()}

    @property
    def only_class(self) -> int | None:
        """The ID of the dataset's class, if it has just one besides background."""
        ids = self._classes.keys() - {BACKGROUND}
        return ids.pop() if len(ids) == 1 else None

    def knows(self, name: str) -> bool:
        return self._by_name(name) is not None

    def match_names(self, labels: Collection[str]) -> dict[str, int]:
        """Return the ID of each label: by its name, or else, if all are numbers, as an ID."""
        ids = {label: self._by_name(label) for label in labels}
        unknown = [label for label, number in ids.items() if number is None]
        foreground = [label for label, number in ids.items() if number != BACKGROUND]
        if self.only_class and len(foreground) == len(unknown) == 1:
            names = unknown[0], self._classes[self.only_class]
            is_number = unknown[0].isdecimal() and not self._allows_background
            if is_number or any(name.lower() in DEFAULT_NAMES for name in names):
                ids[unknown.pop()] = self.only_class
        if unknown and all(label.isdecimal() for label in labels):
            by_number = self.match_numbers(list(map(int, labels)))
            return {label: by_number[int(label)] for label in labels}
        if unknown:
            raise self._unknown_error(unknown)
        return {label: number or BACKGROUND for label, number in ids.items()}

    def match_numbers(self, numbers: Collection[int]) -> dict[int, int]:
        """Return the ID of each number. All must be IDs, or all values of the dataset's labels."""
        chosen = {n: self._chosen[str(n)] for n in numbers if str(n) in self._chosen}
        rest = {*numbers} - chosen.keys()
        self._refuse_positions(rest)
        none = {BACKGROUND: BACKGROUND} if self._allows_background else {}
        as_ids = none | {number: number for number in self._classes}
        as_values = none | {int(v): n for v, n in self._label_values.items() if v.isdecimal()}
        tables = [as_ids, as_values]
        if self.only_class and len(rest - none.keys()) == 1:  # a mask of 0 and 1, or 0 and 255
            is_binary = white_class(rest, self._classes) or rest <= {0, 1}
            tables += [dict.fromkeys(rest, self.only_class) | none] if is_binary else []
        for table in tables:
            if rest <= table.keys():
                return {number: table[number] for number in rest} | chosen
        raise self._unknown_error([str(number) for number in rest - as_ids.keys()])

    def _refuse_positions(self, numbers: Collection[int]) -> None:
        """Raise if the numbers seem to count the classes from 0, and would pass for other IDs."""
        ids = sorted(self._classes.keys() - {BACKGROUND})
        has_unexpected_zero = BACKGROUND in numbers and not self._has_background
        if has_unexpected_zero and len(ids) > 1 and 0 < max(numbers) < len(ids):
            raise InputError(
                f"{self._source} has the class 0, which no label has, and lacks the class "
                f"{ids[-1]}. Does it count the classes from 0? Say which class each number is, or "
                "that 0 is background, with " + MATCH_OPTION + "."
            )

    def _by_name(self, name: str) -> int | None:
        tables = self._chosen, self._ids, self._label_values
        return next((n for table in tables if (n := find_class(name, table)) is not None), None)

    def _choice(self, name: str) -> int:
        text = normalise(name) or ""
        number = find_class(text, {str(n): n for n in self._classes} | self._ids)
        if number is None:
            raise InputError(
                f"The dataset has no class '{name}'.{did_you_mean(text, self._ids)} "
                f"It has: {join_names(self._ids)}."
            )
        return number

    def _unknown_error(self, labels: Collection[str]) -> InputError:
        known = (f"{name} ({number})" for number, name in self._classes.items())
        return InputError(
            f"{self._source} has classes that the dataset lacks: "
            f"{join_names(sorted(labels, key=sort_key), 8)}. The dataset has {join_names(known)}. "
            "Say which class each is, or that it is background, with " + MATCH_OPTION + "."
        )
