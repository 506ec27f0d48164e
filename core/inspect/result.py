"""The result of verifying a dataset."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import DatasetError, pluralize
from ..remedies import join_messages

MAX_PROBLEMS_SHOWN = 20


@dataclass
class VerifyResult:
    """What a check found: `problems` make it fail, and `lines` report success."""

    problems: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def collect(self, problems: Iterable[str]) -> None:
        """Add the problems of one check. An unreadable file ends that check, but not the others."""
        try:
            self.problems.extend(problems)  # keeps those yielded before an error
        except DatasetError as error:
            self.problems.append(str(error))

    def raise_for_problems(self, folder: Path, remedy: str | None) -> None:
        if problems := list(dict.fromkeys(self.problems)):
            lines = problems[:MAX_PROBLEMS_SHOWN]
            if omitted_count := len(problems) - len(lines):
                lines.append(f"and {omitted_count:,} more")
            heading = f"{folder} has {pluralize(len(problems), 'problem')}:"
            text = join_messages("\n  ", [heading, *lines])
            raise DatasetError(text + "\n" + remedy if remedy else text)
