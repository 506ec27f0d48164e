"""A three-way merge of a dataset card, line by line, that keeps the user's edits."""

import re
from collections.abc import Iterator

# A table's header and the separator row under it count as one line.
LINE = re.compile(r".*\n[ \t]*\|[ :|]*-[- :|]*\|[ \t]*\n|.*\n")
LABEL = re.compile(r"\|(?:\\.|[^|])*\||- ?\*\*.*?:\*\*")  # a table's first cell, or a fact's name
# The parts of a generated line that change with the dataset: numbers, a split's name, a size class.
VARYING = re.compile(r"\d[\d,.]*(?:e[-+]\d+)?|(?<=split ')\w+|(?<=^- )\w*[<>][\w<]+$")
HEADING = "## "

Key = tuple[str, str]  # a line's section heading, and its LABEL or else its text without VARYING
Lines = list[tuple[Key | None, str]]  # the user's lines have no key


def merge_card(
    card: str, old_text: str | None, new_text: str, extra_lines: str
) -> tuple[str, list[str]]:
    """Apply the differences between `old_text` and `new_text` to `card`, keeping user edits.

    If `old_text` is None, the generated lines are guessed. `extra_lines` are further lines that
    may have been generated. Return the text, and the labels of edited lines that are now outdated.
    """
    card, new = card.removesuffix("\n") + "\n", dict(_keyed_lines(new_text))
    if old_text is None:
        old, current = _guess_generated_lines(card, new), set(map(_normalize, new.values()))
        old |= {k: line for k, line in _keyed_lines(extra_lines) if _normalize(line) not in current}
    else:
        old = dict(_keyed_lines(old_text))
    unmatched = {_normalize(line): key for key, line in old.items()}
    lines: Lines = []
    for line in LINE.findall(card):
        key = unmatched.pop(_normalize(line), None)
        if key is None:
            lines.append((None, line))
        elif key in new:
            is_current = _normalize(line) == _normalize(new[key])
            lines.append((key, line if is_current else new[key].lstrip("\n")))
    _insert_new_lines(lines, old, new)
    changed_keys = [
        k for k in unmatched.values() if _normalize(old[k]) != _normalize(new.get(k, ""))
    ]
    labels = tuple(subject.removesuffix("|") for _, subject in changed_keys if LABEL.match(subject))
    edited_lines = [line for key, line in lines if not key and _normalize(line).startswith(labels)]
    outdated = [label[0].strip("|-*: ") for label in map(LABEL.match, edited_lines) if label]
    return "".join(line for _, line in lines), outdated


def _insert_new_lines(lines: Lines, old: dict[Key, str], new: dict[Key, str]) -> None:
    """Insert each new line after its predecessor, and a new section before the next heading."""
    position, section = 0, None
    keys = [key for key, _ in lines]
    for key, line in new.items():
        if key in keys:
            position, section = keys.index(key) + 1, key[0]
        elif key in old:
            is_header = "\n" in line.strip()
            section = None if is_header else section  # the user edited the table's header
        elif key[1].startswith("##"):
            later_headings = (
                n for n in range(position, len(lines)) if lines[n][1].startswith(HEADING)
            )
            position = next(later_headings, len(lines))
            lines[position:position] = [(key, line.lstrip("\n")), (None, "\n")]
            keys[position:position] = [key, None]
            position, section = position + 1, key[0]
        elif section == key[0]:
            lines.insert(position, (key, line))
            keys.insert(position, key)
            position += 1


def _keyed_lines(text: str) -> Iterator[tuple[Key, str]]:
    """Yield each non-blank line with its key. A line after a blank one starts with a newline."""
    section, prefix, seen = "", "", set[Key]()
    for line in LINE.findall(text):
        if not line.strip():
            prefix = "\n"
            continue
        section = line.strip() if line.startswith(HEADING) else section
        label = LABEL.match(line)
        key = section, _normalize(label[0] if label else VARYING.sub("", line))
        while key in seen:
            key = section, f"{key[1]} "  # a trailing space makes a repeated key unique
        seen.add(key)
        yield key, prefix + line
        prefix = ""


def _guess_generated_lines(card: str, new: dict[Key, str]) -> dict[Key, str]:
    """Guess which lines of `card` were generated: those whose words all occur in `new`.

    Prose missing from the card counts as deleted by the user. A missing table row counts as new.
    """
    generated_lines = {key: line for key, line in new.items() if not key[1].startswith("|")}
    for key, line in _keyed_lines(card):
        if key in new:
            generated_lines[key] = line if _words(line) <= _words(new[key]) else f"{line}(edited)"
    return generated_lines


def _normalize(line: str) -> str:
    """Return a line without the spacing that an editor may change."""
    return re.sub(r"-{2,}", "-", "".join(line.split()))


def _words(line: str) -> set[str]:
    return set(re.findall(r"\w+", VARYING.sub("", line.strip())))
