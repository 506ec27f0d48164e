"""Renewing a card line by line, so that whatever a person wrote into it stays."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# A table's header and the rule under it count as one line.
LINE = re.compile(r".*\n[ \t]*\|[ :|]*-[- :|]*\|[ \t]*\n|.*\n")
LABEL = re.compile(r"\|(?:\\.|[^|])*\||- ?\*\*.*?:\*\*")  # a table's first cell, or a fact's name
VARYING = re.compile(r"\d[\d,.]*(?:e[-+]\d+)?|(?<=split ')\w+|(?<=^- )\w*[<>][\w<]+$")
HEADING = "## "

Key = tuple[str, str]  # a line's section, and what the line is about
Lines = list[tuple[Key | None, str]]  # those of a person have no key


class MergedCard(NamedTuple):
    text: str
    outdated: list[str]  # the labels of lines that a person changed, and whose facts now differ


def merge_card(card: str, earlier: str | None, now: str, optional: str = "") -> MergedCard:
    """Carry the change from the generated text `earlier` to `now` into `card`.

    `optional` has further lines that can have been generated, for want of `earlier`.
    """
    card, new = card.removesuffix("\n") + "\n", dict(_keyed_lines(now))
    old = _guess_generated_lines(card, new) if earlier is None else dict(_keyed_lines(earlier))
    if earlier is None:
        current = set(map(_normalize, new.values()))
        old |= {
            key: line for key, line in _keyed_lines(optional) if _normalize(line) not in current
        }
    unseen = {_normalize(line): key for key, line in old.items()}
    lines: Lines = []
    for line in LINE.findall(card):
        key = unseen.pop(_normalize(line), None)
        if key is None:
            lines.append((None, line))
        elif key in new:
            lines.append(
                (key, line if _normalize(line) == _normalize(new[key]) else new[key].lstrip("\n"))
            )
    _insert_new_lines(lines, old, new)
    changed = [
        key for key in unseen.values() if _normalize(old[key]) != _normalize(new.get(key, ""))
    ]
    starts = tuple(about.removesuffix("|") for _, about in changed if LABEL.match(about))
    edited = (
        LABEL.match(line) for key, line in lines if not key and _normalize(line).startswith(starts)
    )
    outdated = [label[0].strip("|-*: ") for label in edited if label]
    return MergedCard("".join(line for _, line in lines), outdated)


def _insert_new_lines(lines: Lines, old: dict[Key, str], new: dict[Key, str]) -> None:
    """Put each new line after the one before it, and a new section before the next heading."""
    position, section = 0, None
    keys = [key for key, _ in lines]
    for key, line in new.items():
        if key in keys:
            position, section = keys.index(key) + 1, key[0]
        elif key in old:
            is_header = "\n" in line.strip()
            section = None if is_header else section  # the table is now a person's own
        elif key[1].startswith("##"):
            later = (n for n in range(position, len(lines)) if lines[n][1].startswith(HEADING))
            position = next(later, len(lines))
            lines[position:position] = [(key, line.lstrip("\n")), (None, "\n")]
            keys[position:position] = [key, None]
            position, section = position + 1, key[0]
        elif section == key[0]:
            lines.insert(position, (key, line))
            keys.insert(position, key)
            position += 1


def _keyed_lines(text: str) -> Iterator[tuple[Key, str]]:
    """Yield the lines that are not blank. One that follows a blank line starts with that."""
    section, gap, seen = "", "", set[Key]()
    for line in LINE.findall(text):
        if not line.strip():
            gap = "\n"
            continue
        section = line.strip() if line.startswith(HEADING) else section
        label = LABEL.match(line)
        key = section, _normalize(label[0] if label else VARYING.sub("", line))
        while key in seen:
            key = section, f"{key[1]} "
        seen.add(key)
        yield key, gap + line
        gap = ""


def _guess_generated_lines(card: str, new: dict[Key, str]) -> dict[Key, str]:
    """Stand in for a lost earlier text: a line was generated if it has no word of its own.

    Prose that the card lacks was removed by a person. A table row that it lacks is new.
    """
    found = {key: line for key, line in new.items() if not key[1].startswith("|")}
    for key, line in _keyed_lines(card):
        if key in new:
            found[key] = line if _words(line) <= _words(new[key]) else f"{line}(edited)"
    return found


def _normalize(line: str) -> str:
    """Return a line without the spacing that an editor may change."""
    return re.sub(r"-{2,}", "-", "".join(line.split()))


def _words(line: str) -> set[str]:
    return set(re.findall(r"\w+", VARYING.sub("", line.strip())))
