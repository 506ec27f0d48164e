"""The `doctor` and `cache` commands."""

import json

import click

from ..errors import PatchmillError
from .terminal import TerminalHost


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--offline", is_flag=True, expose_value=False, help="Ignored: that is the default.")
@click.option("--network", is_flag=True, help="Also try each online service. No login is sent.")
@click.option(
    "--catalog",
    "catalogues",
    metavar="URL",
    multiple=True,
    help="With --network: try this STAC API in place of the built-in services. May be repeated.",
)
@click.pass_obj
def doctor(
    terminal: TerminalHost, as_json: bool, network: bool, catalogues: tuple[str, ...]
) -> None:
    """Check the installation, and show what a bug report needs."""
    from ..install.doctor import diagnose, format_diagnosis

    if catalogues and not network:
        raise click.UsageError("--catalog goes with --network.")
    diagnosis = diagnose()
    lines = format_diagnosis(diagnosis)
    if network and not diagnosis["problems"]:
        from ..inspect.services import check_services

        with terminal.working():
            statuses = check_services(terminal, catalogues)
        lines += ["", *map(str, statuses)]
        diagnosis["network"] = [status._asdict() for status in statuses]
        if failed := sum(bool(status.problem) for status in statuses):
            diagnosis["problems"].append(f"{failed} of {len(statuses)} services failed.")
    terminal.show([json.dumps(diagnosis, indent=2)] if as_json else lines)
    if diagnosis["problems"]:
        raise PatchmillError(" ".join(diagnosis["problems"]))


@click.command()
@click.option("--clear", is_flag=True, help="Delete the cached tiles, searches and OSM data.")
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
