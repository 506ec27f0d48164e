"""The sections of a collection's report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from html import escape

import numpy as np

from ...contents.collection import Collection, Member
from ...errors import DatasetError
from ...host import Host
from ..colours import SPLIT_COLOURS, Colour, class_colour
from ..pictures import Pictures
from ..table import PatchTable
from . import figures


def site_bars(collection: Collection, members: Sequence[Member]) -> Iterator[str]:
    counts = Counter((member.site.name, member.split or "") for member in members)
    totals = Counter(member.split or "" for member in members)
    keys = (
        figures.key(colour, f"{figures.standing_title(part)}: {totals[part]:,}")
        for part, colour in SPLIT_COLOURS.items()
        if totals[part]
    )
    yield f"<p>{''.join(keys)}</p>"
    rows = []
    for site in collection.sites:
        own = {part: counts[site.name, part] for part in SPLIT_COLOURS}
        rows.append([escape(site.name), f"{sum(own.values()):,} patches", figures.share_bar(own)])
    yield figures.table_of(rows, "bars")


def class_bars(collection: Collection, members: Sequence[Member]) -> Iterator[str]:
    tables = {
        part: collection.balance([m for m in members if (m.split or "") == part])
        for part in SPLIT_COLOURS
    }
    unit, rows = next(iter(tables["train"]), ""), []
    for name, colour in _colours(collection).items():
        amounts = {part: table[unit].get(name, 0) for part, table in tables.items()}
        total = f"{sum(amounts.values()):,} {unit}"
        rows.append([figures.key(colour, name), total, figures.share_bar(amounts)])
    if rows:
        yield figures.table_of(rows, "bars")


def site_samples(collection: Collection, count: int, side: int, host: Host) -> Iterator[str]:
    """The most labelled patches of sites from all through the list."""
    sites, shown = [site for site in collection.sites if site.manifest.entries], []
    sites = sites[:: -(-len(sites) // count) or 1]
    for site in sites:
        host.stop_if_cancelled()
        table = PatchTable(site.manifest.folder, trust_lists=True)
        pictures, kept = Pictures(table, _colours(collection)), np.flatnonzero(~table.is_rejected)
        best = kept[np.argsort(-table.label_shares[kept], kind="stable")]
        for patch in best[: count // len(sites)].tolist():
            member = site.member(site.manifest.entries[patch])
            caption = ", ".join(filter(None, [site.name, member.split]))
            with suppress(DatasetError):  # it is among the findings
                shown.append(figures.picture(pictures.draw(patch, side), caption))
    if shown:
        yield f'<div class="samples">{"".join(shown)}</div>'


def _colours(collection: Collection) -> dict[str, Colour]:
    names = (name for number, name in collection.classes.items() if number)
    return {name: class_colour(position) for position, name in enumerate(names)}
