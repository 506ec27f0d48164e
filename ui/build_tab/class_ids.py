"""The class IDs that the class table shows and edits."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ...core.labels.classes import BACKGROUND_NAME


class ClassIds:
    """Class IDs by name: those that the preview expects, under those that the user has chosen.

    Choosing one ID fixes all the others too, so that none changes as a side effect.
    """

    def __init__(self, chosen: Mapping[str, int] | None = None) -> None:
        self.chosen = {str(name): int(number) for name, number in (chosen or {}).items()}
        self.expected: dict[str, int] = {}  # includes the classes that only the dataset still has

    def of(self, names: Iterable[str]) -> dict[str, int]:
        """Return the IDs of those classes that have one."""
        ids = {name: n for name, n in self.expected.items() if n not in self.chosen.values()}
        ids |= self.chosen
        return {name: ids[name] for name in names if name in ids and name != BACKGROUND_NAME}

    def make_consecutive(self, names: Iterable[str]) -> None:
        ids = self.of(names)
        self.chosen = {name: n for n, name in enumerate(sorted(ids, key=ids.__getitem__), 1)}

    def choose(self, names: Iterable[str], name: str, number: int) -> None:
        """Give a class an ID. The class that had it gets this one's, if it had one."""
        ids = self.of(names)
        old_number = ids.pop(name, None)
        swapped = {other: old_number if n == number else n for other, n in ids.items()}
        self.chosen = {other: n for other, n in swapped.items() if n} | {name: number}

    def is_free(self, number: int) -> bool:
        return number not in (*self.expected.values(), *self.chosen.values())

    def next_number(self) -> int:
        return max([0, *self.expected.values(), *self.chosen.values()]) + 1

    def rename(self, old: str, new: str) -> None:
        """Move a class's ID to its new name, unless that is another class's."""
        is_merged = new in self.chosen or new in self.expected
        for ids in (self.chosen, self.expected):
            if (number := ids.pop(old, None)) and not is_merged:
                ids[new] = number
