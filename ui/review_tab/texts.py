"""What Review says of a dataset, of a run and of one patch."""

from __future__ import annotations

from ...core.report import Reason
from ...core.review.table import PatchTable
from ...core.summaries.tables import dataset_facts
from ..jobs import JobResult
from ..widgets.basic import HINT, WARNING, patches_text, tr
from .renderers import status_titles

MAX_SUMMARY_LINES = 3


def dataset_summary(table: PatchTable, outcome: JobResult | None) -> str:
    told = [*outcome.lines, *outcome.warnings] if outcome else []
    told = [line for line in told if not line.startswith("Splits: ")]  # the chart keeps up
    return "\n".join(
        [*(f"{name}: {text}" for name, text in dataset_facts(table.manifest)), "", *told]
    )


def run_summary(outcome: JobResult) -> tuple[list[str], str]:
    """Return a run's result in a few lines, with the level to show them at."""
    update = [line for line in outcome.lines if line.startswith(("Updated for ", "Patches: "))]
    first = " ".join(update) or f"{patches_text(outcome.results['PATCH_COUNT'])}."
    skipped = [
        f"{Reason[key.upper()].value.capitalize()}: {count:,}"
        for key, count in outcome.results["SKIPPED"].items()
        if key.startswith("features") or not update  # an update counts only what it redid
    ]
    notes = [*outcome.warnings, *skipped]
    more = [tr("… and more under Summary.")] if len(notes) > MAX_SUMMARY_LINES else []
    return [first, *notes[:MAX_SUMMARY_LINES], *more], WARNING if outcome.warnings else HINT


def patch_summary(table: PatchTable, patch: int) -> str:
    main = table.classes.get(table.main_classes[patch])
    shares = (f"{column[patch]:.0%}" for column in (table.label_shares, table.missing_shares))
    lines = [
        f"{table.names[patch]} ({status_titles()[table.status(patch)]})",
        tr("{} labelled, {} missing").format(*shares),
    ]
    return "\n".join([*lines, tr("Mostly {}").format(main)] if main else lines)
