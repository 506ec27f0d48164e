"""Progress, cancelling and output in a terminal, and the options that several commands share.

Progress goes to standard error, and results to standard output.
"""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from ..errors import EmptyError, PatchmillError
from ..host import Host, format_progress
from ..parallel.signals import cancel_on_signals
from ..remedies import FrontEnd, text_for

BAR_WIDTH = 24
REDRAW_SECONDS, LOG_SECONDS = 0.1, 5.0
PATH, FILE = click.Path(path_type=Path), click.Path(dir_okay=False, path_type=Path)

force_option = click.option("-f", "--force", is_flag=True, help="Replace an existing file.")
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
scheduler_option = click.option(
    "--scheduler",
    metavar="ADDRESS",
    expose_value=False,
    callback=lambda context, _, address: setattr(context.obj, "scheduler", address),
    help="Run on this Dask cluster. Its workers need access to the same folders.",
)


class TerminalHost(Host):
    def __init__(self, *, quiet: bool) -> None:
        self.quiet = quiet
        self._cancelled = False
        self._last_update = time.monotonic()
        self._bar_length = 0

    @contextmanager
    def working(self) -> Iterator[None]:
        """Let Ctrl-C cancel the work, and remove the progress bar afterwards."""
        with cancel_on_signals(self._cancel):
            try:
                yield
            finally:
                self._erase_bar()

    def _erase_bar(self) -> None:
        if self._bar_length:
            click.echo(f"\r{'':<{self._bar_length}}\r", err=True, nl=False)
            self._bar_length = 0

    def _cancel(self) -> None:
        self._cancelled = True

    def is_cancelled(self) -> bool:
        return self._cancelled

    def progress(
        self, done: int, total: int, seconds_left: float | None, unit: str = "patches"
    ) -> None:
        is_terminal = sys.stderr.isatty()
        interval = REDRAW_SECONDS if is_terminal else LOG_SECONDS
        if self.quiet or not total or time.monotonic() - self._last_update < interval:
            return
        self._last_update = time.monotonic()
        text = format_progress(done, total, seconds_left, unit)
        if is_terminal:
            line = f"[{'#' * (BAR_WIDTH * done // total):<{BAR_WIDTH}}] {text}"
            click.echo(f"\r{line:<{self._bar_length}}", err=True, nl=False)
            self._bar_length = len(line)
        else:
            click.echo(text, err=True)

    def show_wait(self, reason: str) -> None:
        if not self.quiet:
            self._erase_bar()
            click.echo(reason, err=True)

    def show(self, lines: Iterable[str], warnings: Iterable[str] = ()) -> None:
        for line in lines:
            click.echo(text_for(line, FrontEnd.COMMAND_LINE))
        for warning in warnings:
            text = text_for(warning, FrontEnd.COMMAND_LINE)
            click.echo(f"{click.style('Warning:', fg='yellow')} {text}", err=True)


def print_error(error: PatchmillError, command: str) -> None:
    """Print an error. For an empty result, suggest running `command` with --allow-empty."""
    click.echo(f"Error: {text_for(error, FrontEnd.COMMAND_LINE)}", err=True)
    if isinstance(error, EmptyError):
        click.echo(f"`{command} --allow-empty` accepts this.", err=True)
