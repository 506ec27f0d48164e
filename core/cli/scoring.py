"""The commands that put annotations on the map, score predictions, and audit a dataset."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..baseline.settings import BASELINE
from ..dataset.manifest import AUDIT_REPORT_NAME, EVALUATION_REPORT_NAME
from ..errors import PatchmillError
from .datasets import DEFAULT_REPORT_PATH, folder_argument, json_option, layer_option, report_option
from .terminal import FILE, PATH, TerminalHost, force_option

if TYPE_CHECKING:
    from ..evaluation.inputs import PredictionInput

EITHER_SOURCE = f"Give either --predictions or --model {BASELINE}."

classes_option = click.option(
    "--classes",
    type=FILE,
    help="The COCO dataset, dataset.yaml or classes.txt that names the class numbers.",
)


def prediction_options(model_help: str) -> Callable[..., Any]:
    """Return a decorator that adds the options of `_prediction_input`."""
    options = (
        click.option(
            "--predictions",
            type=PATH,
            help="A raster, a layer, or annotations that `patchmill import` reads.",
        ),
        click.option("-m", "--model", metavar=BASELINE, help=model_help),
        click.option(
            "--class-field", metavar="NAME", help="The layer's field that holds the prediction."
        ),
        click.option(
            "--match",
            multiple=True,
            metavar="PREDICTED=CLASS",
            help="The dataset's class that a predicted one stands for. Can be repeated.",
        ),
        click.option(
            "--images", type=PATH, help="The annotations' images, if they are not the patches."
        ),
        classes_option,
    )

    def add_options(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


def _prediction_input(
    *,
    predictions: Path | None,
    model: str | None,
    class_field: str | None,
    match: tuple[str, ...],
    images: Path | None,
    classes: Path | None,
) -> PredictionInput | None:
    """Return the predictions or the model, or None if no option for them is given."""
    if not any((predictions, model, class_field, match, images, classes)):
        return None
    from ..evaluation.classes import parse_matches
    from ..evaluation.inputs import PredictionInput

    if predictions and not model:
        return PredictionInput(predictions, images, classes, class_field, parse_matches(match))
    if model and not predictions:
        return PredictionInput.of_model(model)
    raise click.UsageError(EITHER_SOURCE)


@click.command("import")
@click.argument("annotations", type=PATH)
@click.option(
    "--images",
    type=PATH,
    help="The folder of the georeferenced images, or the dataset or export that they come from. "
    "Default: the folder of the annotations.",
)
@click.option("-o", "--out", type=FILE, required=True, help="The GeoPackage to write.")
@classes_option
@click.option("--min-score", type=float, default=0, help="Leave out what has a lower score.")
@force_option
@click.pass_obj
def import_command(
    terminal: TerminalHost,
    annotations: Path,
    images: Path | None,
    out: Path,
    classes: Path | None,
    min_score: float,
    force: bool,
) -> None:
    """Put annotations in pixels on the map, as one layer.

    ANNOTATIONS is a COCO file, or a folder of YOLO, DOTA or Pascal VOC labels or of masks. Pieces
    of an object that lie on several images are joined.
    """
    from ..importing.run import import_annotations

    with terminal.working():
        result = import_annotations(
            annotations,
            images,
            out,
            terminal,
            classes=classes,
            min_score=min_score,
            overwrite=force,
        )
    terminal.show(result.lines, result.warnings)


@click.command()
@folder_argument
@prediction_options("In place of predictions: train the baseline, and get the score to beat.")
@click.option("--split", help="test (the default), val, train, all or another list.")
@json_option
@report_option(EVALUATION_REPORT_NAME)
@layer_option("the misses and false alarms")
@click.option("--min-score", type=float, default=0, help="Leave out lower scores, except in AP.")
@click.option(
    "--predicted-only",
    is_flag=True,
    help="Leave out ground without a prediction, which otherwise counts against the model.",
)
@click.pass_obj
def evaluate(
    terminal: TerminalHost,
    /,
    folder: Path,
    split: str | None,
    as_json: bool,
    report: Path | None,
    layer: Path | None,
    min_score: float,
    predicted_only: bool,
    **options: Any,
) -> None:
    """Score predictions against a dataset's labels.

    Unknown ground and rejected patches do not count. The result is kept for Review.
    """
    from ..evaluation import command

    if not (given := _prediction_input(**options)):
        raise click.UsageError(EITHER_SOURCE)
    report = folder / EVALUATION_REPORT_NAME if report == Path(DEFAULT_REPORT_PATH) else report
    with terminal.working():
        result = command.evaluate(
            folder,
            given,
            terminal,
            split=split,
            min_score=min_score,
            predicted_only=predicted_only,
            report=report,
            mistakes=layer,
        )
    written = [f"Wrote {path}." for path in (report, layer) if path]
    lines = [json.dumps(result.to_json(), indent=2)] if as_json else result.lines() + written
    terminal.show(lines, result.warnings)


@click.command()
@folder_argument
@json_option
@report_option(AUDIT_REPORT_NAME)
@layer_option("the findings")
@prediction_options("In place of predictions: check each place with a baseline trained elsewhere.")
@click.pass_obj
def audit(
    terminal: TerminalHost,
    /,
    folder: Path,
    as_json: bool,
    report: Path | None,
    layer: Path | None,
    **options: Any,
) -> None:
    """Look for leaks between the splits, and for faulty patches and labels.

    With --model or --predictions, it also lists the labels that may be missing, spurious or of the
    wrong class. About half of those are false alarms.

    The exit code is 1 if splits share pixels or images, or if all masks hold one value. Other
    findings are warnings.
    """
    from ..audit.report import write_report
    from ..audit.run import Audit

    given = _prediction_input(**options)
    report = folder / AUDIT_REPORT_NAME if report == Path(DEFAULT_REPORT_PATH) else report
    with terminal.working():
        result = Audit(folder, terminal, given)
        if report:
            write_report(result, report, terminal)
        if layer:
            result.write_layer(layer)
    written = [f"Wrote {path}." for path in (report, layer) if path]
    terminal.show([json.dumps(result.to_json(), indent=2)] if as_json else result.lines() + written)
    if result.errors:
        raise PatchmillError(result.failure_message())


COMMANDS = (audit, import_command, evaluate)
