"""Names for sites, which are safe as folder names and in split lists."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count

MAX_NAME_LENGTH = 60
EMOJI_SELECTOR = "\ufe0f"  # an invisible mark
WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)[\d¹²³]", re.IGNORECASE)


def safe_name(text: str) -> str:
    """Return letters and digits joined by single - or _. A long text keeps its end."""
    text = unicodedata.normalize("NFC", text)[-MAX_NAME_LENGTH:]
    text = "".join(char if char == "-" or _is_word_part(char) else "_" for char in text)
    name = re.sub(r"[-_]{2,}", "_", text).strip("-_") or "site"
    return f"{name}_site" if WINDOWS_DEVICE.fullmatch(name) else name


def is_safe_name(name: str) -> bool:
    """Return whether a name is letters and digits joined by single - or _."""
    return all(word and all(map(_is_word_part, word)) for word in re.split(r"[-_]", name))


def _is_word_part(char: str) -> bool:
    """Return whether a character is a letter, a digit or a mark, such as a Hindi or Thai vowel."""
    is_mark = unicodedata.category(char).startswith("M") and char != EMOJI_SELECTOR
    return char.isalnum() or is_mark


def unique_names(
    texts: Sequence[str], keys: Sequence[str], earlier: Mapping[str, str]
) -> list[str]:
    """Return a safe name for each text. Those that would share a folder get _2, _3 and so on.

    A key identifies a site between runs, and `earlier` has the keys of the last run by name. A
    site keeps its earlier name, so adding or removing one never renames another.
    """
    names_by_key = defaultdict(list)
    for name, key in reversed(list(earlier.items())):
        names_by_key[key].append(name)
    names = [names_by_key[key].pop() if names_by_key[key] else "" for key in keys]
    used, stems = {name.casefold() for name in names}, list(map(safe_name, texts))
    for index, stem in enumerate(stems):  # first, so that no numbered name takes a site's own
        if not names[index] and stem.casefold() not in used:
            names[index] = stem
            used.add(stem.casefold())
    numbers = defaultdict[str, "count[int]"](lambda: count(2))
    for index, stem in enumerate(stems):
        if not names[index]:
            candidates = (f"{stem}_{number}" for number in numbers[stem])
            names[index] = next(name for name in candidates if name.casefold() not in used)
            used.add(names[index].casefold())
    return names
