"""The `export` command."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..export.registry import FORMATS, formats_by_option
from ..settings.blocks import settings_of
from ..settings.kinds import Kind, ListOf, Number
from .datasets import folder_argument
from .terminal import TerminalHost

METAVARS: dict[type[Kind], str] = {Number: "NUMBER", ListOf: "LIST"}
FORMAT_LINES = "\n".join(f"{entry.name:<15}{entry.title}" for entry in FORMATS.values())


def format_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add a flag for each option of any format."""
    for key, owners in reversed(formats_by_option().items()):
        setting = settings_of(owners[0].options)[key]
        text = f"{', '.join(entry.name for entry in owners)}: {setting.help}"
        text += f" Default: {setting.default}." * bool(setting.default)
        metavar = METAVARS.get(type(setting.kind))
        command = click.option(f"--{key.replace('_', '-')}", metavar=metavar, help=text)(command)
    return command


@click.command(epilog=f"\b\nFormats:\n{FORMAT_LINES}")
@folder_argument
@click.option("-f", "--format", "name", required=True, metavar="NAME", help="One of those below.")
@click.option(
    "-o",
    "--out",
    type=click.Path(path_type=Path),
    help="A new folder, or an earlier export. For terratorch also a YAML file, by default "
    "terratorch.yaml in the dataset.",
)
@format_options
@click.pass_obj
def export(
    terminal: TerminalHost, /, folder: Path, name: str, out: Path | None, **flags: Any
) -> None:
    """Write a dataset or a collection in the form that a trainer loads."""
    from ..export.run import export_dataset

    keys = {key: value for key, value in flags.items() if value is not None}
    with terminal.working():
        result = export_dataset(folder, name, out, keys, terminal)
    terminal.show(result.lines, result.warnings)
