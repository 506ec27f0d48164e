"""The audit report: one self-contained HTML page.

A patch's "status" is its split, or "rejected". A "site" is one dataset of a collection.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from html import escape
from pathlib import Path

import numpy as np

from ..collection.collection import Collection
from ..errors import DatasetError, pluralize
from ..grid import Array
from ..host import Host
from ..raster.sampling import spread_order
from ..review.colours import STATUS_COLOURS
from ..review.page import css_colour, html_table, legend_entry, patch_map, write_page
from ..review.table import STATUSES, PatchTable
from ..review.thumbnails import Thumbnails, data_uri
from ..summaries.stats import compute_stats
from ..summaries.tables import band_table
from .run import Audit

MAX_SAMPLES, SAMPLE_SIDE = 18, 144  # the gallery's thumbnails, and their size in pixels
MAX_LISTED, MAX_EXPANDED = 100, 5  # lines about one kind: how many are shown, and shown unfolded
MIN_CAPTIONED_SHARE = 0.07  # a narrower segment of a bar has no room for its percentage


def write_report(audit: Audit, path: Path, host: Host) -> None:
    dataset, table = audit.collection, audit.table
    thumbnails = Thumbnails(table, {})
    details = {
        "Splits": _splits_html(audit),
        "Sites": _sites_html(table),
        "Classes": _classes_html(table, thumbnails),
        "Sample patches": _gallery(table, thumbnails),
    }
    level = "error" if audit.errors else "warning" if audit.warnings else "fine"
    fact_rows = [list(map(escape, fact)) for fact in table.facts]
    sections = {"Findings": _findings_html(audit), **details, "Bands": _bands_html(dataset, host)}
    opening = [f'<p class="verdict {level}">{audit.summary()}</p>', html_table(fact_rows, "facts")]
    write_page(path, f"Audit of {audit.folder.resolve().name}", opening, sections)


def _findings_html(audit: Audit) -> Iterator[str]:
    for kind, count in audit.counts.items():
        messages = audit.kind_lines(kind, MAX_LISTED)
        items = "".join(f"<li>{escape(message)}</li>" for message in messages)
        open_attribute = " open" if len(messages) <= MAX_EXPANDED else ""
        yield (
            f'<details class="{kind.severity}"{open_attribute}><summary>{kind.value} '
            f"<small>{kind.severity}, {count:,}</small></summary><ul>{items}</ul></details>"
        )
    notes = [audit.false_flags_text(), audit.exempt_text(), *audit.alignment.notes()]
    for note in filter(None, [*notes, *audit.skipped_checks]):
        yield f"<p>{escape(note)}</p>"


def _splits_html(audit: Audit) -> Iterator[str]:
    table = audit.table
    finding_shapes = audit.shapes()[[not finding.kind.is_about_class for finding in audit.findings]]
    ring_legend = (
        '<span class="key"><i class="ring"></i>a finding</span>' if len(finding_shapes) else ""
    )
    yield f"<p>{_status_legend(_status_counts(table.statuses))}{ring_legend}</p>"
    fills = {colour: table.statuses == status for status, colour in STATUS_COLOURS.items()}
    yield patch_map(table, fills, "Map of the splits", finding_shapes)
    if text := audit.distance_text():
        site = table.site_indices[next(iter(audit.distances))]
        inputs = audit.collection.overlaps.split_inputs(site)
        patch_metres = inputs.patch_size * inputs.pixel_metres().max()
        rows = _histogram(list(audit.distances.values()), patch_metres)
        yield f"<p>{text}</p>"
        yield html_table(rows, "bars", ["To train", "Test patches", ""])


def _classes_html(table: PatchTable, thumbnails: Thumbnails) -> Iterator[str]:
    balance = table.class_balance()
    rows = [["All patches", f"{len(table):,}", _share_bar(_status_counts(table.statuses))]]
    for number, name in table.classes.items():
        counts = {status: balance[status][number] for status in STATUSES}
        total = f"{sum(counts.values()):,.0f} {table.unit}"
        rows.append([legend_entry(thumbnails.colours[number], name), total, _share_bar(counts)])
    if table.classes:
        yield html_table(rows, "bars")


def _samples(table: PatchTable) -> list[int]:
    """Return the most labelled patch of each class, then an even sample."""
    in_use = np.flatnonzero(~table.is_rejected)
    by_class = (in_use[table.has_class(number)[in_use]] for number in table.classes)
    most_labelled = [int(rows[table.label_shares[rows].argmax()]) for rows in by_class if len(rows)]
    evenly_spread = in_use[spread_order(len(in_use))[:MAX_SAMPLES]]
    return list(dict.fromkeys([*most_labelled, *evenly_spread.tolist()]))[:MAX_SAMPLES]


def _gallery(table: PatchTable, thumbnails: Thumbnails) -> Iterator[str]:
    figures = []
    for patch in _samples(table):
        site, entry = table.site_and_entry(patch)
        parts = [site.name, site.manifest.name(entry).partition(".")[0], table.status(patch)]
        parts += table.class_names(patch) if table.task.has_patch_labels else []
        caption = f"<figcaption>{escape(', '.join(filter(None, parts)))}</figcaption>"
        with suppress(DatasetError):  # already reported as a finding
            source = data_uri(thumbnails.draw(patch, SAMPLE_SIDE))
            figures.append(f'<figure><img src="{source}" alt="">{caption}</figure>')
    if figures:
        yield f'<div class="samples">{"".join(figures)}</div>'


def _bands_html(dataset: Collection, host: Host) -> Iterator[str]:
    try:
        stats = compute_stats(dataset, None, host)
    except DatasetError as error:
        yield f"<p>{escape(str(error))}</p>"
        return
    header, *rows = ([escape(cell) for cell in row] for row in band_table(stats))
    scope = "all" if stats["split"] == "all" else f"the {stats['split']}"
    yield f"<p>Over {scope} patches, without padding and missing or ignored pixels.</p>"
    yield html_table(rows, "numbers", header)


def _sites_html(table: PatchTable) -> Iterator[str]:
    if table.is_single:
        return
    rows, statuses = [], table.statuses
    for site, patches in zip(table.sites, table.site_rows, strict=True):
        counts = _status_counts(statuses[patches])
        rows.append([escape(site.name), pluralize(counts.total(), "patch"), _share_bar(counts)])
    rows += [[escape(site.name), "no patches", escape(site.reason)] for site in table.failed_sites]
    yield html_table(rows, "bars")


def _status_counts(statuses: Array) -> Counter[str]:
    return Counter({status: int((statuses == status).sum()) for status in STATUSES})


def _status_legend(counts: Counter[str]) -> str:
    return "".join(
        legend_entry(colour, f"{status or 'no split'}: {counts[status]:,}")
        for status, colour in STATUS_COLOURS.items()
        if counts[status]
    )


def _share_bar(counts: Mapping[str, float]) -> str:
    """Return a stacked bar of the counts by status."""
    total, parts = sum(counts.values()), []
    for status, count in counts.items():
        if count:
            share, title = count / total, f"{status or 'no split'}: {count:,.0f}"
            text = f"{share:.0%}" if share >= MIN_CAPTIONED_SHARE else ""
            style = f"width:{share:.2%};background:{css_colour(STATUS_COLOURS[status])}"
            parts.append(f'<b style="{style}" title="{title}">{text}</b>')
    return f'<div class="bar">{"".join(parts)}</div>'


def _histogram(metres: Sequence[float], step: float) -> list[list[str]]:
    """Return table rows for distance bins: 0, up to `step`, and then doubling."""
    values, rows, low, high = np.array(metres), list[list[str]](), -1.0, 0.0
    while low < values.max():
        count = int(((values > low) & (values <= high + 1e-6)).sum())
        bar = f'<div class="bar plain"><b style="width:{count / len(values):.2%}"></b></div>'
        if count or len(rows) != 1 or values.min() <= 2 * high:  # sites can be far apart
            rows.append([f"up to {high:,.1f} m" if high else "touching", f"{count:,}", bar])
        low, high = high + 1e-6, 2 * high or step
    return rows
