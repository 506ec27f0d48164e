"""The summaries that the Review tab shows for a dataset, a run and a patch."""

from __future__ import annotations

from ...core.report import Reason
from ...core.review.table import PatchTable
from ...core.summaries.tables import dataset_facts
from ..jobs import JobResult
from ..widgets.basic import HINT, WARNING, patches_text, tr
from .renderers import status_titles

MAX_SUMMARY_LINES = 3


def dataset_summary(table: PatchTable, result: JobResult | None) -> str:
    lines = [*result.lines, *result.warnings] if result else []
    # Review decisions would outdate the run's split counts. The chart has the current ones.
    lines = [line for line in lines if not line.startswith("Splits: ")]
    return "\n".join(
        [*(f"{name}: {text}" for name, text in dataset_facts(table.manifest)), "", *lines]
    )


def run_summary(result: JobResult) -> tuple[list[str], str]:
    """Return a few lines on a run's result, and the message level for them."""
    update = result.update_summary
    first = update or f"{patches_text(result.outputs['PATCH_COUNT'])}."
    skipped = [
        f"{Reason[key.upper()].value.capitalize()}: {count:,}"
        for key, count in result.outputs["SKIPPED"].items()
        if key.startswith("features") or not update  # an update's patch counts are partial
    ]
    notes = [*result.warnings, *skipped]
    more = [tr("… and more under Summary.")] if len(notes) > MAX_SUMMARY_LINES else []
    return [first, *notes[:MAX_SUMMARY_LINES], *more], WARNING if result.warnings else HINT


def patch_summary(table: PatchTable, patch: int) -> str:
    main = table.classes.get(table.main_classes[patch])
    shares = (f"{column[patch]:.0%}" for column in (table.label_shares, table.missing_shares))
    lines = [
        f"{table.names[patch]} ({status_titles()[table.status(patch)]})",
        tr("{} labelled, {} missing").format(*shares),
    ]
    return "\n".join([*lines, tr("Mostly {}").format(main)] if main else lines)
