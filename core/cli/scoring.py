"""The commands that put annotations on the map, and that score predictions."""

import json
from pathlib import Path

import click

from ..baseline.settings import BASELINE
from ..dataset.manifest import EVALUATION_REPORT_NAME
from .datasets import DEFAULT_REPORT_PATH, folder_argument, json_option, layer_option, report_option
from .terminal import FILE, PATH, TerminalHost, force_option

classes_option = click.option(
    "--classes",
    type=FILE,
    help="The COCO dataset, dataset.yaml or classes.txt that names the class numbers.",
)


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
@click.option(
    "--predictions",
    type=PATH,
    help="A raster, a layer, or annotations that `patchmill import` reads.",
)
@click.option(
    "-m",
    "--model",
    metavar=BASELINE,
    help="In place of predictions: train the baseline, and get the score to beat.",
)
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
@click.option("--class-field", metavar="NAME", help="The layer's field that holds the prediction.")
@click.option(
    "--match",
    multiple=True,
    metavar="PREDICTED=CLASS",
    help="The dataset's class that a predicted one stands for. Can be repeated.",
)
@click.option("--images", type=PATH, help="The annotations' images, if they are not the patches.")
@classes_option
@click.pass_obj
def evaluate(
    terminal: TerminalHost,
    folder: Path,
    predictions: Path | None,
    model: str | None,
    split: str | None,
    as_json: bool,
    report: Path | None,
    layer: Path | None,
    min_score: float,
    predicted_only: bool,
    class_field: str | None,
    match: tuple[str, ...],
    images: Path | None,
    classes: Path | None,
) -> None:
    """Score predictions against a dataset's labels.

    Unknown ground and rejected patches do not count. The result is kept for Review.
    """
    from ..evaluation import command
    from ..evaluation.classes import parse_matches
    from ..evaluation.inputs import PredictionInput

    if predictions and not model:
        given = PredictionInput(predictions, images, classes, class_field, parse_matches(match))
    elif model and not predictions:
        given = PredictionInput.of_model(model)
    else:
        raise click.UsageError(f"Give either --predictions or --model {BASELINE}.")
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


COMMANDS = (import_command, evaluate)
