"""The commands for scene archives. They use the same exit codes as eMapR's DataLoader."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from ..errors import CancelledError, PatchmillError, ServiceError, StoppedError
from ..parallel.signals import exit_on_signals
from .recipes import TEMPLATES_FOLDER, write_example
from .terminal import (
    FILE,
    PATH,
    TerminalHost,
    force_option,
    print_error,
    quiet_option,
    scheduler_option,
)

EXIT_BAD_REQUEST, EXIT_INCOMPLETE, EXIT_DAMAGED = 2, 3, 4
EXIT_CODES = {ServiceError: 1, StoppedError: 5}

request_argument = click.argument("request_path", metavar="REQUEST", type=PATH)
output_option = click.option("--output-dir", type=PATH, help="Replaces output.dir.")
archive_argument = click.argument("folder", metavar="ARCHIVE", type=PATH)


class ScenesGroup(click.Group):
    """A command group that converts errors to DataLoader's exit codes."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CancelledError:
            raise
        except PatchmillError as error:
            print_error(error, "run")
            codes = (code for kind, code in EXIT_CODES.items() if isinstance(error, kind))
            sys.exit(next(codes, EXIT_BAD_REQUEST))


@click.group(cls=ScenesGroup)
def scenes() -> None:
    """Fetch satellite scenes into an archive."""


@scenes.command()
@click.argument("output", type=FILE, default="request.yaml")
@force_option
def init(output: Path, force: bool) -> None:
    """Write an example request."""
    text = (TEMPLATES_FOLDER.parent / "request.yaml").read_text("utf-8")
    write_example(output, text, force=force)
    click.echo(f"Wrote {output}. Fill in your area and dates, then: patchmill scenes plan {output}")


@scenes.command()
@request_argument
@output_option
@click.pass_obj
def validate(terminal: TerminalHost, request_path: Path, output_dir: Path | None) -> None:
    """Check a request, without contacting any service."""
    from ..archive.plan import check_request
    from ..archive.request import read_request

    warnings = check_request(read_request(request_path, output_dir), terminal)
    line = f"{request_path} is a valid request. `patchmill scenes plan` lists its scenes."
    terminal.show([line], warnings)


@scenes.command()
@request_argument
@output_option
@click.pass_obj
def plan(terminal: TerminalHost, request_path: Path, output_dir: Path | None) -> None:
    """Show a request's scenes, grids and disk space, without fetching."""
    with exit_on_signals():
        from ..archive.plan import plan_fetch
        from ..archive.request import read_request

        terminal.show(*plan_fetch(read_request(request_path, output_dir), terminal))


@scenes.command()
@request_argument
@output_option
@scheduler_option
@click.option("--retry-failed", is_flag=True, help="Give failed scenes a new set of attempts.")
@click.option("--allow-empty", is_flag=True, help="Succeed even if no scene matches.")
@quiet_option
@click.pass_obj
def run(
    terminal: TerminalHost,
    request_path: Path,
    output_dir: Path | None,
    retry_failed: bool,
    allow_empty: bool,
    quiet: bool,
) -> None:
    """Download a request's scenes. Run it again to resume, or to add new scenes."""
    terminal.quiet |= quiet
    with exit_on_signals():
        from ..archive.fetch import fetch
        from ..archive.request import read_request

        request = read_request(request_path, output_dir)
    with terminal.working():
        result = fetch(request, terminal, retry_failed=retry_failed, allow_empty=allow_empty)
    terminal.show(result.lines, result.warnings)
    if not result.complete:
        click.echo(f"{result.failed:,} failed. `--retry-failed` tries them again.", err=True)
        sys.exit(EXIT_INCOMPLETE)


@scenes.command()
@archive_argument
@click.option("--json", "as_json", is_flag=True, help="Print the counts as JSON.")
@click.pass_obj
def status(terminal: TerminalHost, folder: Path, as_json: bool) -> None:
    """Count an archive's scenes by status, grid and year."""
    from ..archive.reader import Archive, status_lines

    archive = Archive(folder)
    terminal.show([json.dumps(archive.status(), indent=2)] if as_json else status_lines(archive))


@scenes.command()
@archive_argument
@click.option("--no-checksums", is_flag=True, help="Compare only the sizes.")
@click.pass_obj
def verify(terminal: TerminalHost, folder: Path, no_checksums: bool) -> None:
    """Check the size and checksum of every file."""
    from ..archive.reader import Archive, find_problems

    with terminal.working():
        problems = find_problems(Archive(folder), terminal, checksums=not no_checksums)
    terminal.show(problems or [f"Every file of {folder} matches its record."])
    if problems:
        sys.exit(EXIT_DAMAGED)


@scenes.command()
@archive_argument
@click.option("--dry-run", is_flag=True, help="Only say what would change.")
@click.option(
    "--run", "runs", multiple=True, metavar="START=COMMIT", help="A past run's time and commit."
)
@click.option(
    "--check-files",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="First compare N files with their records.",
)
@click.pass_obj
def upgrade(
    terminal: TerminalHost, folder: Path, dry_run: bool, runs: tuple[str, ...], check_files: int
) -> None:
    """Upgrade an archive's records from version 1.0 to 1.1."""
    from ..archive.upgrade import upgrade as upgrade_archive

    terminal.show(upgrade_archive(folder, runs, check_files, dry_run=dry_run))
