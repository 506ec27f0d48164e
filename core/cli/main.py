"""The command group, and the one place where errors become messages and exit codes."""

import io
import os
import sys

# Set before NumPy loads. OpenBLAS's idle threads would compete with our workers.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import click

from ..errors import CancelledError, PatchmillError, ignore_library_warnings
from ..version import version
from . import datasets, installation, recipes, scoring
from .prediction import predict
from .scenes import scenes
from .terminal import TerminalHost, print_error, quiet_option

EXIT_FAILED, EXIT_CANCELLED = 1, 130


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(version(), "-V", "--version", message="patchmill %(version)s")
@quiet_option
@click.option("--no-color", is_flag=True, help="Print without colours.")
@click.pass_context
def cli(context: click.Context, quiet: bool, no_color: bool) -> None:
    """Cut imagery and labels into a training dataset.

    Start with `patchmill init`, check the cost with `patchmill plan`, then run
    `patchmill generate`.
    """
    context.obj = TerminalHost(quiet=quiet)
    if no_color or os.environ.get("NO_COLOR"):
        context.color = False


for command in (
    *recipes.COMMANDS,
    *datasets.COMMANDS,
    *scoring.COMMANDS,
    *installation.COMMANDS,
    predict,
    scenes,
):
    cli.add_command(command)


def main() -> None:
    ignore_library_warnings()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe cannot encode every character
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli(prog_name="patchmill")
    except CancelledError as error:
        click.echo(error, err=True)
        sys.exit(EXIT_CANCELLED)
    except PatchmillError as error:
        print_error(error, "generate")
        sys.exit(EXIT_FAILED)
    except OSError as error:  # such as a permission error
        click.echo(f"Error: {error}", err=True)
        sys.exit(EXIT_FAILED)
    except MemoryError:
        click.echo("Error: Out of memory. Use smaller patches or fewer bands.", err=True)
        sys.exit(EXIT_FAILED)
