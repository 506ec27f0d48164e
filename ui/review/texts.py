"""What Review says of a dataset, of a run and of one patch."""

from __future__ import annotations

from ...core.contents.facts import facts
from ...core.report import Reason
from ...core.review.table import PatchTable
from ..running import Outcome
from ..widgets import HINT, WARNING, patches_text, tr
from .looks import standing_titles

SUMMARY_LINES = 3


def of_dataset(table: PatchTable, outcome: Outcome | None) -> str:
    told = [*outcome.lines, *outcome.warnings] if outcome else []
    told = [line for line in told if not line.startswith("Splits: ")]  # the chart keeps up
    return "\n".join([*(f"{name}: {text}" for name, text in facts(table.manifest)), "", *told])


def of_run(outcome: Outcome) -> tuple[list[str], str]:
    """Return a run's result in a few lines, with the level to show them at."""
    update = [line for line in outcome.lines if line.startswith(("Updated for ", "Patches: "))]
    first = " ".join(update) or f"{patches_text(outcome.results['PATCH_COUNT'])}."
    skipped = [
        f"{Reason[key.upper()].value.capitalize()}: {count:,}"
        for key, count in outcome.results["SKIPPED"].items()
        if key.startswith("features") or not update  # an update counts only what it redid
    ]
    notes = [*outcome.warnings, *skipped]
    more = [tr("… and more under Summary.")] if len(notes) > SUMMARY_LINES else []
    return [first, *notes[:SUMMARY_LINES], *more], WARNING if outcome.warnings else HINT


def of_patch(table: PatchTable, patch: int) -> str:
    main = table.classes.get(table.main_classes[patch])
    shares = (f"{column[patch]:.0%}" for column in (table.label_shares, table.missing_shares))
    lines = [
        f"{table.names[patch]} ({standing_titles()[table.standing(patch)]})",
        tr("{} labelled, {} missing").format(*shares),
    ]
    return "\n".join([*lines, tr("Mostly {}").format(main)] if main else lines)
