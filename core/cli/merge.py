"""The `merge` command."""

from pathlib import Path

import click

from .terminal import TerminalHost


@click.command()
@click.argument("out", type=click.Path(path_type=Path))
@click.argument("folders", nargs=-1, metavar="DIR...", type=click.Path(path_type=Path))
@click.option(
    "--splits",
    type=click.Choice(["keep", "sites"]),
    help="Keep each site's own splits (the initial default), or assign whole sites to splits.",
)
@click.option("--test-ratio", metavar="NUMBER", help="The share for testing. Default: 0.2.")
@click.option("--val-ratio", metavar="NUMBER", help="The share of the rest for val. Default: 0.1.")
@click.option("--seed", metavar="NUMBER", help="The same seed gives the same splits. Default: 42.")
@click.option(
    "--remove", multiple=True, metavar="SITE", help="Take a site out. Repeat it for each."
)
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

    Each DIR is a dataset, or a folder that holds datasets. Sites that OUT has already keep their
    names, class IDs and splits. A ratio or a seed implies `--splits sites`, and a changed one
    assigns all sites again.
    """
    from ..merge.run import merge as merge_sites

    split_keys = {key: value for key, value in flags.items() if value is not None}
    by_site = splits == "sites" if splits else None
    with terminal.working():
        result = merge_sites(
            out, folders, terminal, by_site=by_site, split_options=split_keys, remove=remove
        )
    terminal.show(result.lines, result.warnings)
