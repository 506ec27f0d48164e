"""The command that runs a model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..baseline.settings import BASELINE
from ..prediction.settings import PredictOptions
from ..settings.blocks import settings_of
from ..settings.kinds import Boolean
from .terminal import PATH, TerminalHost, scheduler_option


def predict_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add a flag for each option of a prediction."""
    for key, setting in reversed(settings_of(PredictOptions).items()):
        name, text = key.replace("_", "-"), setting.help
        if isinstance(setting.kind, Boolean):
            flag = f"--{name}/--no-{name}" if setting.default is None else f"--{name}"
            option = click.option(flag, is_flag=True, default=None, help=text)
        else:
            text += "" if setting.default is None else f" Default: {setting.default}."
            metavar = "|".join(getattr(setting.kind, "options", ["NUMBER"]))
            option = click.option(f"--{name}", metavar=metavar, help=text)
        command = option(command)
    return command


@click.command()
@click.argument("dataset", type=PATH)
@click.option(
    "-m",
    "--model",
    required=True,
    metavar=f"FILE|{BASELINE}",
    help="An ONNX model, or the baseline, which learns from DATASET in seconds.",
)
@click.option(
    "-o",
    "--out",
    required=True,
    type=PATH,
    help="A .tif file for a map, or a .gpkg file for features. For a collection it can also be a "
    "folder, which gets a map of each site.",
)
@click.option(
    "--imagery",
    multiple=True,
    metavar="[NAME=]PATH",
    help="Other imagery than the dataset's own: rasters, a product, an archive, or a YAML file "
    "with an imagery block. Repeat it for each source.",
)
@click.option("--area", metavar="FILE", help="Predict only inside these polygons.")
@predict_options
@click.option("--overwrite", is_flag=True, help="Replace an existing output.")
@scheduler_option
@click.pass_obj
def predict(
    terminal: TerminalHost,
    /,
    dataset: Path,
    model: str,
    out: Path,
    imagery: tuple[str, ...],
    area: str | None,
    overwrite: bool,
    **flags: Any,
) -> None:
    """Run a model over imagery, which is prepared as the patches of DATASET were.

    DATASET is the dataset, the collection or the export that the model was trained on. The same
    command resumes an interrupted run.
    """
    from ..prediction import run

    keys = {key: value for key, value in flags.items() if value is not None}
    with terminal.working():
        result = run.predict(
            dataset, model, out, keys, terminal, imagery=imagery, area=area, overwrite=overwrite
        )
    terminal.show(result.lines, result.warnings)
