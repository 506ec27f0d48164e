"""The commands that take a recipe.

Each imports what it needs only when it runs, so that `--help` starts quickly.
"""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..errors import RecipeError
from ..files import write_atomic
from ..parallel.signals import exit_on_signals
from .terminal import FILE, PATH, TerminalHost, force_option, quiet_option, scheduler_option

if TYPE_CHECKING:
    from ..recipe import Recipe

TEMPLATES_FOLDER = Path(__file__).parents[2] / "resources" / "recipes"
TEMPLATE_ALIASES = {"geotiff": "segmentation"}  # mapcv's name for it
TEMPLATE_NAMES = (*sorted(path.stem for path in TEMPLATES_FOLDER.glob("*.yaml")), *TEMPLATE_ALIASES)

recipe_argument = click.argument("recipe_path", metavar="RECIPE", type=PATH)


@click.command()
@click.argument("output", type=FILE, default="recipe.yaml")
@click.option("-t", "--template", type=click.Choice(TEMPLATE_NAMES), help="The example to write.")
@click.option(
    "--interactive/--no-interactive",
    default=None,
    help="Ask for the settings. This is the default in a terminal, unless --template is given.",
)
@force_option
@click.option("--stdout", is_flag=True, help="Print the recipe instead of writing it.")
def init(
    output: Path, template: str | None, interactive: bool | None, force: bool, stdout: bool
) -> None:
    """Write an example recipe."""
    _check_can_write(output, force=force or stdout)
    name = TEMPLATE_ALIASES.get(template or "geotiff", template)
    if interactive is None:
        interactive = sys.stdin.isatty() and not (template or stdout)
    if interactive:
        from .prompts import prompt_for_recipe

        text = prompt_for_recipe(str(name), output.absolute().parent)
    else:
        text = (TEMPLATES_FOLDER / f"{name}.yaml").read_text("utf-8")
    if stdout:
        click.echo(text, nl=False)
        return
    write_example(output, text, force=force)
    next_step = "Next" if interactive else "Fill in your own paths, then"
    click.echo(f"Wrote {output}. {next_step}: patchmill plan {output}")


def write_example(output: Path, text: str, *, force: bool) -> None:
    _check_can_write(output, force=force)
    try:
        write_atomic(output, text)
    except OSError as error:
        raise RecipeError(f"Cannot write {output}: {error.strerror}.") from error


def _check_can_write(output: Path, *, force: bool) -> None:
    if output.exists() and not force:
        raise RecipeError(f"{output} exists. Choose another name, or replace it with --force.")


@click.command()
@recipe_argument
def validate(recipe_path: Path) -> None:
    """Check a recipe's settings, without reading imagery or labels."""
    task = _read_recipe(recipe_path).task
    click.echo(f"{recipe_path} is a valid {task} recipe. `patchmill plan` checks its inputs.")


@click.command()
@recipe_argument
@click.pass_obj
def plan(terminal: TerminalHost, recipe_path: Path) -> None:
    """Estimate a job's patch count, disk space and memory."""
    _show_plan(terminal, recipe_path, allow_empty=False)


def _show_plan(terminal: TerminalHost, recipe_path: Path, *, allow_empty: bool) -> None:
    with exit_on_signals():
        from ..jobs import estimate

        result = estimate(_read_recipe(recipe_path, allow_empty=allow_empty), terminal)
    terminal.show(result.lines, result.warnings)


def _read_recipe(recipe_path: Path, *, allow_empty: bool = False) -> Recipe:
    from ..recipe import read_recipe

    recipe = read_recipe(recipe_path)
    return replace(recipe, allow_empty=allow_empty or recipe.allow_empty)


@click.command()
@recipe_argument
@click.option(
    "--overwrite",
    is_flag=True,
    help="Replace the dataset in the folder. With --update, allow removing most patches.",
)
@click.option("--update", is_flag=True, help="Redo only the patches whose inputs have changed.")
@click.option("--allow-empty", is_flag=True, help="Accept a result without labels or patches.")
@scheduler_option
@click.option("--dry-run", is_flag=True, help="Only show the plan of a fresh build.")
@click.option("-y", "--yes", is_flag=True, expose_value=False, help="Ignored: nothing is asked.")
@quiet_option
@click.pass_obj
def generate(
    terminal: TerminalHost,
    recipe_path: Path,
    overwrite: bool,
    update: bool,
    allow_empty: bool,
    dry_run: bool,
    quiet: bool,
) -> None:
    """Make a dataset. If it is interrupted, the same command resumes it."""
    if dry_run:
        _show_plan(terminal, recipe_path, allow_empty=allow_empty)
        return
    terminal.quiet |= quiet
    with exit_on_signals():
        from ..jobs import make_dataset, prepare
        from ..recipe import if_exists_from

        if_exists = if_exists_from(overwrite=overwrite, update=update)
        run = prepare(_read_recipe(recipe_path, allow_empty=allow_empty), terminal, if_exists)
    with terminal.working():
        outcome = make_dataset(run)
    terminal.show(outcome.lines, outcome.warnings)


COMMANDS = (init, validate, plan, generate)
