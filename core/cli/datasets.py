"""The commands that take finished datasets.

A collection is several merged datasets, each of which is called a site.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from ..dataset.split_lists import SPLITS, splits_line
from ..errors import join_names
from ..export.registry import FORMATS, formats_by_option
from ..settings.blocks import Block, settings_of
from ..settings.kinds import KeyPath, Kind, ListOf, Number
from ..splits.settings import SplitSettings
from .terminal import FILE, PATH, TerminalHost

DEFAULT_REPORT_PATH = "<dataset>"  # the value of a --report without a file name
METAVARS: dict[type[Kind], str] = {Number: "NUMBER", ListOf: "LIST"}
FORMAT_LINES = "\n".join(f"{entry.name:<15}{entry.title}" for entry in FORMATS.values())

folder_argument = click.argument("folder", type=PATH)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def report_option(default_name: str) -> Callable[..., Any]:
    return click.option(
        "--report",
        type=FILE,
        is_flag=False,
        flag_value=DEFAULT_REPORT_PATH,
        help=f"Write an HTML report. The default file is {default_name} in the dataset.",
    )


def layer_option(content: str) -> Callable[..., Any]:
    def check(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
        if path and (path.suffix.lower() != ".gpkg" or path.exists()):
            raise click.UsageError(
                "--layer takes the name of a .gpkg file that does not exist yet."
            )
        return path

    text = f"Write {content} as a new GeoPackage."
    return click.option("--layer", type=FILE, callback=check, help=text)


def split_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add a flag for each key of a recipe's `split` block."""
    for key, setting in reversed(settings_of(SplitSettings).items()):
        is_list = isinstance(setting.kind, ListOf)
        default = ", ".join(map(str, setting.default)) if is_list else setting.default
        text = f"{setting.help} Can be repeated." if is_list else setting.help
        text += f" Default: {default}." if default else ""
        flag = f"--{key.replace('_', '-')}"
        placeholder = {"path": "FILE", "field": "NAME"}.get(key, "NUMBER")
        metavar = "|".join(getattr(setting.kind, "options", [placeholder]))
        command = click.option(flag, multiple=is_list, metavar=metavar, help=text)(command)
    return command


@click.command()
@folder_argument
@click.pass_obj
def info(terminal: TerminalHost, folder: Path) -> None:
    """Show what a dataset holds."""
    from ..inspect.describe import info_lines

    with terminal.working():
        lines = info_lines(folder, terminal)
    terminal.show(lines)


@click.command()
@folder_argument
@split_options
@click.option("--reset", is_flag=True, help="Use the default for each setting that is not given.")
@click.pass_obj
def split(terminal: TerminalHost, /, folder: Path, reset: bool, **flags: Any) -> None:
    """Assign the patches to train, val and test again.

    A setting that is not given keeps its current value. The defaults apply only to a dataset
    that has no split yet. A collection that is split by whole site stays so, unless a setting
    needs each site to be divided.
    """
    from ..review.resplit import resplit

    keys = {key: list(v) if isinstance(v, tuple) else v for key, v in flags.items() if v}
    settings = Block(SplitSettings).parse(keys, KeyPath("", Path.cwd()))
    with terminal.working():
        dataset, report = resplit(folder, settings, terminal, None if reset else keys)
    terminal.show([splits_line(dataset.split_counts())], report.warnings)


@click.command(context_settings={"ignore_unknown_options": True})
@folder_argument
@click.argument("words", nargs=-1, metavar="[--reject|--restore|--move NAME...]")
@click.option("--to", type=click.Choice(SPLITS), help="The split that --move moves to.")
@click.pass_obj
def review(terminal: TerminalHost, folder: Path, words: tuple[str, ...], to: str | None) -> None:
    """Reject patches, move them to another split, or restore them.

    \b
    patchmill review out --reject patch_0000003 patch_0000007
    patchmill review out --move patch_0000012 --to test
    patchmill review out --restore patch_0000003
    patchmill review collection --reject oslo__patch_0000003

    The decisions go in review.json. No patch is deleted.
    """  # noqa: D301 (\b stops click from rewrapping the lines)
    from ..review.decide import parse_verdicts
    from ..review.decide import review as review_dataset

    reject, restore, move = _names_by_flag(words, ("--reject", "--restore", "--move"))
    target_splits = {word for word in move if word in SPLITS} | ({to} if to else set())
    if len(target_splits) > 1:
        raise click.UsageError("Move to one split at a time.")
    move = [word for word in move if word not in SPLITS]
    verdicts = parse_verdicts(reject, restore, move, next(iter(target_splits), None))
    with terminal.working():
        result = review_dataset(folder, verdicts, terminal)
    terminal.show(result.lines, result.warnings)


def _names_by_flag(words: Sequence[str], flags: Sequence[str]) -> list[list[str]]:
    """Group the names by the flag before them, since click has no variadic options."""
    names: dict[str, list[str]] = {flag: [] for flag in flags}
    current = None
    for word in words:
        flag, _, rest = word.partition("=")
        if flag in names:
            current, word = names[flag], rest  # noqa: PLW2901
        if current is None or word.startswith("-"):
            raise click.UsageError(f"Expected one of {join_names(flags)}, but got '{word}'.")
        current += filter(None, word.split(","))
    return list(names.values())


@click.command()
@folder_argument
@click.option("--split", "name", help="train (the default), val, test, all or another list.")
@click.pass_obj
def stats(terminal: TerminalHost, folder: Path, name: str | None) -> None:
    """Write stats.json: band statistics and class balance."""
    from ..inspect.describe import stats_lines, write_stats

    with terminal.working():
        statistics = write_stats(folder, name, terminal)
    terminal.show(stats_lines(statistics))


@click.command()
@folder_argument
@click.option("-f", "--force", is_flag=True, help="Replace an existing README.md.")
def card(folder: Path, force: bool) -> None:
    """Write README.md: a dataset card."""
    from ..inspect.describe import write_card

    click.echo(f"Wrote {write_card(folder, force=force)}. Add the licence before sharing it.")


@click.command()
@folder_argument
@click.option("--deep", is_flag=True, help="Also decode every patch and target.")
@click.option("--write-checksums", is_flag=True, help="Rewrite SHA256SUMS if the checks pass.")
@click.pass_obj
def verify(terminal: TerminalHost, folder: Path, deep: bool, write_checksums: bool) -> None:
    """Check that a dataset is complete and consistent."""
    from ..inspect.verify import verify as verify_dataset

    with terminal.working():
        verdict = verify_dataset(folder, terminal, deep=deep, checksums=write_checksums)
    terminal.show(verdict.lines, verdict.warnings)


@click.command()
@click.argument("out", type=PATH)
@click.argument("folders", nargs=-1, metavar="DIR...", type=PATH)
@click.option(
    "--splits",
    type=click.Choice(["keep", "sites"]),
    help="Keep each site's own splits (the initial default), or assign whole sites to splits.",
)
@click.option("--test-ratio", metavar="NUMBER", help="The share for testing. Default: 0.2.")
@click.option("--val-ratio", metavar="NUMBER", help="The share of the rest for val. Default: 0.1.")
@click.option("--seed", metavar="NUMBER", help="The same seed gives the same splits. Default: 42.")
@click.option("--remove", multiple=True, metavar="SITE", help="Remove a site. Can be repeated.")
@click.pass_obj
def merge(
    terminal: TerminalHost,
    /,
    out: Path,
    folders: tuple[Path, ...],
    splits: str | None,
    remove: tuple[str, ...],
    **flags: str | None,
) -> None:
    """Merge datasets into a collection in OUT, or add them to it. Nothing is copied.

    Each DIR is a dataset, or a folder that holds datasets. Sites that are already in OUT keep
    their names, class IDs and splits. A ratio or a seed implies `--splits sites`, and changing
    one reassigns all sites.
    """
    from ..merge.run import merge as merge_sites

    split_keys = {key: value for key, value in flags.items() if value is not None}
    by_site = splits == "sites" if splits else None
    with terminal.working():
        result = merge_sites(
            out, folders, terminal, by_site=by_site, split_options=split_keys, remove=remove
        )
    terminal.show(result.lines, result.warnings)


def format_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add a flag for each option of any format."""
    for key, formats in reversed(formats_by_option().items()):
        setting = settings_of(formats[0].options)[key]
        text = f"{', '.join(entry.name for entry in formats)}: {setting.help}"
        text += f" Default: {setting.default}." if setting.default else ""
        metavar = METAVARS.get(type(setting.kind))
        command = click.option(f"--{key.replace('_', '-')}", metavar=metavar, help=text)(command)
    return command


@click.command(epilog=f"\b\nFormats:\n{FORMAT_LINES}")
@folder_argument
@click.option("-f", "--format", "name", required=True, metavar="NAME", help="See the list below.")
@click.option(
    "-o",
    "--out",
    type=PATH,
    help="A new folder, or that of an earlier export. For terratorch it can also be a YAML file, "
    "by default terratorch.yaml in the dataset.",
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
    if script := result.script:
        terminal.show(["", script.introduction, "", script.code.rstrip()])


COMMANDS = (info, split, review, stats, card, verify, merge, export)
