"""Writing a command as text that the user can paste into a shell."""

import os
import re
import shlex
from collections.abc import Sequence

CMD_OPERATORS, SPACES = "&|<>^()", " \t"
NEEDS_QUOTES = re.compile(r"^$|[\s&|<>^()]")


def join_command(words: Sequence[str]) -> str:
    """Return a command for this system's shell, which on Windows is cmd.exe."""
    return join_for_cmd(words) if os.name == "nt" else shlex.join(words)


def join_for_cmd(words: Sequence[str]) -> str:
    """Return a command for cmd.exe, which may name a batch file that passes on its arguments.

    A batch file reads them a second time, so a caret cannot protect an operator: only quotes can.
    The program and cmd.exe disagree on what is quoted, since only cmd.exe counts an escaped quote.
    """
    quoted_words, disagree = [], False
    for word in words:
        is_quoted = bool(NEEDS_QUOTES.search(word))  # as the program sees it
        text = '"' * is_quoted
        for char in word:
            is_quoted_for_cmd = is_quoted != disagree
            if (
                (char in SPACES and not is_quoted)
                or (char in CMD_OPERATORS and not is_quoted_for_cmd)
                or (char == "%" and is_quoted_for_cmd)  # a caret keeps %NAME% from expanding
            ):
                text, is_quoted = _append(text, '"'), not is_quoted
            if char == '"':
                text, disagree = _append(text, '\\"'), not disagree
            else:
                text += "^%" if char == "%" else char
        quoted_words.append(_append(text, '"') if is_quoted else text)
    return " ".join(quoted_words)


def _append(text: str, quote: str) -> str:
    """Add a quote, after doubling the backslashes that would escape it."""
    return text + "\\" * (len(text) - len(text.rstrip("\\"))) + quote
