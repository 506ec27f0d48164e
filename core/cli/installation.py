"""The `doctor` and `cache` commands."""

import json

import click

from ..errors import PatchmillError
from .terminal import TerminalHost


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--offline", is_flag=True, expose_value=False, help="Ignored: no network is used.")
@click.pass_obj
def doctor(terminal: TerminalHost, as_json: bool) -> None:
    """Check the installation, and show what a bug report needs."""
    from ..install.doctor import diagnose, format_diagnosis

    diagnosis = diagnose()
    terminal.show([json.dumps(diagnosis, indent=2)] if as_json else format_diagnosis(diagnosis))
    if diagnosis["problems"]:
        raise PatchmillError(" ".join(diagnosis["problems"]))


@click.command()
@click.option("--clear", is_flag=True, help="Delete the cached tiles and OpenStreetMap data.")
@click.option("--expired", is_flag=True, help="With --clear: only those that have expired.")
@click.pass_obj
def cache(terminal: TerminalHost, clear: bool, expired: bool) -> None:
    """Show or clear the cache of downloads."""
    from ..net.cache import clear_cache, usage_lines

    if expired and not clear:
        raise click.UsageError("--expired goes with --clear.")
    if clear:
        clear_cache(only_expired=expired)
    terminal.show(usage_lines())


COMMANDS = (cache, doctor)
