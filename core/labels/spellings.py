"""Class names that differ only in letter case."""

from collections import defaultdict
from collections.abc import Collection, Mapping

MOST_CODE_LETTERS = 3  # in geology and soil maps, Qa and QA are different units


def case_key(name: str) -> str:
    """Return what the spellings of one class have in common. A short code keeps its case."""
    return name.casefold() if sum(map(str.isalpha, name)) > MOST_CODE_LETTERS else name


def main_spellings(counts: Mapping[str, int], existing: Collection[str] = ()) -> dict[str, str]:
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


def id_of(name: str, ids: Mapping[str, int]) -> int | None:
    """Look a name up as it is, or else in another letter case if that leaves no doubt."""
    if name in ids:
        return ids[name]
    key = case_key(name)
    found = {number for other, number in ids.items() if case_key(other) == key}
    return found.pop() if len(found) == 1 else None
