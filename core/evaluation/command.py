"""Evaluating as the command, the algorithm and the Python function do: score, store and write."""

from pathlib import Path

from ..host import Host
from .inputs import PredictionInput
from .report import write_report
from .run import Evaluation
from .stamp import predictions_stamp
from .stored import store, write_mistakes


def evaluate(
    folder: Path,
    given: PredictionInput,
    host: Host,
    *,
    split: str | None,
    min_score: float,
    predicted_only: bool,
    report: Path | None,
    mistakes: Path | None = None,
) -> Evaluation:
    """Score predictions, keep the result for Review, and write the files that are named."""
    # First, since the predictions may change while they are scored.
    stamp = None if given.is_baseline else predictions_stamp(given.path)
    evaluation = Evaluation(
        folder, given, host, split=split, min_score=min_score, predicted_only=predicted_only
    )
    store(evaluation, stamp)
    if report:
        write_report(evaluation, report)
    if mistakes:
        write_mistakes(evaluation, mistakes)
    return evaluation
