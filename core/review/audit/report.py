"""An audit as one HTML page."""

from collections.abc import Iterator
from contextlib import suppress
from html import escape
from pathlib import Path

import numpy as np

from ... import files
from ...contents.collection import Collection
from ...contents.facts import facts
from ...contents.site_tables import collection_facts
from ...contents.stats import measure
from ...contents.tables import band_table
from ...errors import DatasetError
from ...host import Host
from ..colours import STANDING_COLOURS
from ..pictures import Pictures
from ..table import STANDINGS, PatchTable
from . import figures
from .across import CollectionAudit
from .findings import Kind
from .run import Audit, Results
from .site_report import class_bars, site_bars, site_samples

STYLE = Path(__file__).parents[3] / "resources" / "report.css"
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
SAMPLES, SAMPLE_SIDE, MOST_LISTED, FEW = 18, 144, 100, 5
OF_A_WHOLE_CLASS = (Kind.MISSING_CLASS, Kind.UNBALANCED_CLASS, Kind.SIMILAR_CLASSES)


def write_report(audit: Audit | CollectionAudit, path: Path, host: Host) -> None:
    if isinstance(audit, Audit):
        table = audit.subject.table
        dataset, pictures = Collection.plain(table.manifest), Pictures(table, {})
        known = facts(table.manifest)
        middle = {
            "Splits": _splits(audit),
            "Classes": _classes(table, pictures),
            "Sample patches": _samples(table, pictures),
        }
    else:
        dataset, members = audit.collection, audit.collection.members()
        known = collection_facts(dataset, members)
        middle = {
            "Sites": site_bars(dataset, members),
            "Classes": class_bars(dataset, members),
            "Sample patches": site_samples(dataset, SAMPLES, SAMPLE_SIDE, host),
        }
    title = escape(audit.folder.resolve().name)
    level = "error" if audit.errors else "warning" if audit.warnings else "fine"
    about = [list(map(escape, fact)) for fact in known]
    sections = {"Findings": _findings(audit), **middle, "Bands": _bands(dataset, host)}
    bodies = {heading: "\n".join(parts) for heading, parts in sections.items()}
    page = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>Audit of {title}</title><style>{STYLE.read_text('utf-8')}</style>",
        f'<h1>Audit of {title}</h1><p class="verdict {level}">{audit.verdict()}</p>',
        figures.table_of(about, "facts"),
        *(f"<h2>{heading}</h2>\n{body}" for heading, body in bodies.items() if body),
    ]
    try:
        files.write_whole(path, "\n".join(page) + "\n</html>\n")
    except OSError as error:
        raise DatasetError(files.disk_problem(error, path.parent)) from error


def _findings(audit: Results) -> Iterator[str]:
    for kind, count in audit.counts.items():
        listed = [f.message for f in audit.findings if f.kind is kind][:MOST_LISTED]
        listed += [f"… and {count - len(listed):,} more."] * (count > len(listed))
        items = "".join(f"<li>{escape(message)}</li>" for message in listed)
        yield (
            f'<details class="{kind.severity}"{" open" * (count <= FEW)}><summary>{kind.value} '
            f"<small>{kind.severity}, {count:,}</small></summary><ul>{items}</ul></details>"
        )
    yield from (
        f"<p>{escape(line)}</p>" for line in [audit.exempt_text(), *audit.unchecked] if line
    )


def _splits(audit: Audit) -> Iterator[str]:
    table = audit.subject.table
    counts = {its: int((table.standings == its).sum()) for its in STANDINGS}
    keys = [
        figures.key(STANDING_COLOURS[its], f"{figures.standing_title(its)}: {count:,}")
        for its, count in counts.items()
        if count
    ]
    marks = audit.shapes()[[finding.kind not in OF_A_WHOLE_CLASS for finding in audit.findings]]
    keys += ['<span class="key"><i class="ring"></i>a finding</span>'] * bool(len(marks))
    yield f"<p>{''.join(keys)}</p>"
    yield figures.split_map(table, marks)
    if text := audit.distance_text():
        stock = audit.subject.stock
        rows = figures.histogram(
            list(audit.distances.values()), stock.size * stock.pixel_metres().max()
        )
        yield f"<p>{text}</p>"
        yield figures.table_of(rows, "bars", ["To train", "Test patches", ""])


def _classes(table: PatchTable, pictures: Pictures) -> Iterator[str]:
    balance = table.balance()
    patches = {its: float((table.standings == its).sum()) for its in STANDINGS}
    rows = [["All patches", f"{len(table):,}", figures.share_bar(patches)]]
    for number, name in table.classes.items():
        amounts = {its: balance[its][number] for its in STANDINGS}
        total = f"{sum(amounts.values()):,.0f} {table.unit}"
        rows.append(
            [figures.key(pictures.colours[number], name), total, figures.share_bar(amounts)]
        )
    if table.classes:
        yield figures.table_of(rows, "bars")


def _samples(table: PatchTable, pictures: Pictures) -> Iterator[str]:
    """The best patch of each class, and then some from all over."""
    kept = np.flatnonzero(~table.is_rejected)
    holders = (kept[table.holding(number)[kept]] for number in table.classes)
    chosen = [int(its[table.label_shares[its].argmax()]) for its in holders if len(its)]
    spread = kept[np.argsort(np.arange(len(kept)) * 0.6180339887498949 % 1)[:SAMPLES]]
    shown = []
    for patch in list(dict.fromkeys([*chosen, *spread.tolist()]))[:SAMPLES]:
        about = [table.names[patch].partition(".")[0], table.standing(patch)]
        about += table.class_names(patch) if table.unit == "patches" else []
        caption = ", ".join(filter(None, about))
        with suppress(DatasetError):  # it is among the findings
            shown.append(figures.picture(pictures.draw(patch, SAMPLE_SIDE), caption))
    if shown:
        yield f'<div class="samples">{"".join(shown)}</div>'


def _bands(dataset: Collection, host: Host) -> Iterator[str]:
    try:
        stats = measure(dataset, None, host)
    except DatasetError as error:
        yield f"<p>{escape(str(error))}</p>"
        return
    header, *rows = ([escape(cell) for cell in row] for row in band_table(stats))
    which = "all" if stats["split"] == "all" else f"the {stats['split']}"
    yield f"<p>Over {which} patches, without padding and missing or ignored pixels.</p>"
    yield figures.table_of(rows, "numbers", header)
