"""The audit report: one self-contained HTML page."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from html import escape
from pathlib import Path

import numpy as np

from .. import files
from ..collection.collection import Collection
from ..collection.sites import SitePatch
from ..errors import DatasetError
from ..host import Host
from ..raster.sampling import spread_order
from ..review.colours import SPLIT_COLOURS, STATUS_COLOURS, Colour, class_colour
from ..review.table import STATUSES, PatchTable
from ..review.thumbnails import Thumbnails
from ..summaries.stats import compute_stats
from ..summaries.tables import band_table, collection_facts, dataset_facts
from . import figures
from .collection import CollectionAudit
from .findings import FindingKind
from .run import Audit, AuditResult

STYLE = Path(__file__).parents[2] / "resources" / "report.css"
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
SAMPLES, SAMPLE_SIDE, MAX_LISTED, MAX_EXPANDED = 18, 144, 100, 5
CLASS_WIDE_KINDS = (
    FindingKind.MISSING_CLASS,
    FindingKind.UNBALANCED_CLASS,
    FindingKind.SIMILAR_CLASSES,
)


def write_report(audit: Audit | CollectionAudit, path: Path, host: Host) -> None:
    if isinstance(audit, Audit):
        table = audit.dataset.table
        dataset = Collection.from_manifest(audit.dataset.manifest)
        thumbnails = Thumbnails(table, {})
        rows = dataset_facts(table.manifest)
        details = {
            "Splits": _splits(audit),
            "Classes": _classes(table, thumbnails),
            "Sample patches": _samples(table, thumbnails),
        }
    else:
        dataset, patches = audit.collection, audit.collection.patches()
        rows = collection_facts(dataset, patches)
        details = {
            "Sites": _site_bars(dataset, patches),
            "Classes": _collection_classes(dataset, patches),
            "Sample patches": _collection_samples(dataset, SAMPLES, SAMPLE_SIDE, host),
        }
    title = escape(audit.folder.resolve().name)
    level = "error" if audit.errors else "warning" if audit.warnings else "fine"
    escaped = [list(map(escape, fact)) for fact in rows]
    sections = {"Findings": _findings(audit), **details, "Bands": _bands(dataset, host)}
    bodies = {heading: "\n".join(parts) for heading, parts in sections.items()}
    page = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>Audit of {title}</title><style>{STYLE.read_text('utf-8')}</style>",
        f'<h1>Audit of {title}</h1><p class="verdict {level}">{audit.summary()}</p>',
        figures.html_table(escaped, "facts"),
        *(f"<h2>{heading}</h2>\n{body}" for heading, body in bodies.items() if body),
    ]
    try:
        files.write_atomic(path, "\n".join(page) + "\n</html>\n")
    except OSError as error:
        raise DatasetError(files.describe_disk_error(error, path.parent)) from error


def _findings(audit: AuditResult) -> Iterator[str]:
    for kind, count in audit.counts.items():
        listed = [f.message for f in audit.findings if f.kind is kind][:MAX_LISTED]
        if count > len(listed):
            listed.append(f"… and {count - len(listed):,} more.")
        items = "".join(f"<li>{escape(message)}</li>" for message in listed)
        yield (
            f'<details class="{kind.severity}"{" open" * (count <= MAX_EXPANDED)}>'
            f"<summary>{kind.value} "
            f"<small>{kind.severity}, {count:,}</small></summary><ul>{items}</ul></details>"
        )
    yield from (
        f"<p>{escape(line)}</p>" for line in [audit.exempt_text(), *audit.skipped_checks] if line
    )


def _splits(audit: Audit) -> Iterator[str]:
    table = audit.dataset.table
    counts = {status: int((table.statuses == status).sum()) for status in STATUSES}
    legend = [
        figures.legend_entry(STATUS_COLOURS[status], f"{figures.status_title(status)}: {count:,}")
        for status, count in counts.items()
        if count
    ]
    marks = audit.shapes()[[finding.kind not in CLASS_WIDE_KINDS for finding in audit.findings]]
    if len(marks):
        legend.append('<span class="key"><i class="ring"></i>a finding</span>')
    yield f"<p>{''.join(legend)}</p>"
    yield figures.split_map(table, marks)
    if text := audit.distance_text():
        inputs = audit.dataset.split_inputs
        rows = figures.histogram(
            list(audit.distances.values()), inputs.patch_size * inputs.pixel_metres().max()
        )
        yield f"<p>{text}</p>"
        yield figures.html_table(rows, "bars", ["To train", "Test patches", ""])


def _classes(table: PatchTable, thumbnails: Thumbnails) -> Iterator[str]:
    balance = table.class_balance()
    patches = {status: float((table.statuses == status).sum()) for status in STATUSES}
    rows = [["All patches", f"{len(table):,}", figures.share_bar(patches)]]
    for number, name in table.classes.items():
        amounts = {status: balance[status][number] for status in STATUSES}
        total = f"{sum(amounts.values()):,.0f} {table.unit}"
        legend = figures.legend_entry(thumbnails.colours[number], name)
        rows.append([legend, total, figures.share_bar(amounts)])
    if table.classes:
        yield figures.html_table(rows, "bars")


def _samples(table: PatchTable, thumbnails: Thumbnails) -> Iterator[str]:
    """Yield thumbnails: the most labelled patch of each class, then an even sample."""
    kept = np.flatnonzero(~table.is_rejected)
    by_class = (kept[table.has_class(number)[kept]] for number in table.classes)
    chosen = [
        int(patches[table.label_shares[patches].argmax()]) for patches in by_class if len(patches)
    ]
    spread = kept[spread_order(len(kept))[:SAMPLES]]
    images = []
    for patch in list(dict.fromkeys([*chosen, *spread.tolist()]))[:SAMPLES]:
        words = [table.names[patch].partition(".")[0], table.status(patch)]
        words += table.class_names(patch) if table.task.has_patch_labels else []
        caption = ", ".join(filter(None, words))
        with suppress(DatasetError):  # already reported as a finding
            images.append(figures.html_figure(thumbnails.draw(patch, SAMPLE_SIDE), caption))
    if images:
        yield f'<div class="samples">{"".join(images)}</div>'


def _bands(dataset: Collection, host: Host) -> Iterator[str]:
    try:
        stats = compute_stats(dataset, None, host)
    except DatasetError as error:
        yield f"<p>{escape(str(error))}</p>"
        return
    header, *rows = ([escape(cell) for cell in row] for row in band_table(stats))
    which = "all" if stats["split"] == "all" else f"the {stats['split']}"
    yield f"<p>Over {which} patches, without padding and missing or ignored pixels.</p>"
    yield figures.html_table(rows, "numbers", header)


def _site_bars(collection: Collection, patches: Sequence[SitePatch]) -> Iterator[str]:
    counts = Counter((patch.site.name, patch.split or "") for patch in patches)
    totals = Counter(patch.split or "" for patch in patches)
    legend = (
        figures.legend_entry(colour, f"{figures.status_title(split)}: {totals[split]:,}")
        for split, colour in SPLIT_COLOURS.items()
        if totals[split]
    )
    yield f"<p>{''.join(legend)}</p>"
    rows = []
    for site in collection.sites:
        by_split = {split: counts[site.name, split] for split in SPLIT_COLOURS}
        rows.append(
            [escape(site.name), f"{sum(by_split.values()):,} patches", figures.share_bar(by_split)]
        )
    yield figures.html_table(rows, "bars")


def _collection_classes(collection: Collection, patches: Sequence[SitePatch]) -> Iterator[str]:
    tables = {
        split: collection.class_balance(
            [patch for patch in patches if (patch.split or "") == split]
        )
        for split in SPLIT_COLOURS
    }
    unit, rows = next(iter(tables["train"]), ""), []
    for name, colour in _colours(collection).items():
        amounts = {split: table[unit].get(name, 0) for split, table in tables.items()}
        total = f"{sum(amounts.values()):,} {unit}"
        rows.append([figures.legend_entry(colour, name), total, figures.share_bar(amounts)])
    if rows:
        yield figures.html_table(rows, "bars")


def _collection_samples(collection: Collection, count: int, side: int, host: Host) -> Iterator[str]:
    """Yield thumbnails of the most labelled patches of an even sample of sites."""
    sites, images = [site for site in collection.sites if site.manifest.entries], []
    sites = sites[:: math.ceil(len(sites) / count) or 1]
    for site in sites:
        host.stop_if_cancelled()
        table = PatchTable(site.manifest.folder, trust_lists=True)
        thumbnails = Thumbnails(table, _colours(collection))
        kept = np.flatnonzero(~table.is_rejected)
        best = kept[np.argsort(-table.label_shares[kept], kind="stable")]
        for patch in best[: count // len(sites)].tolist():
            site_patch = site.patch(site.manifest.entries[patch])
            caption = ", ".join(filter(None, [site.name, site_patch.split]))
            with suppress(DatasetError):  # already reported as a finding
                images.append(figures.html_figure(thumbnails.draw(patch, side), caption))
    if images:
        yield f'<div class="samples">{"".join(images)}</div>'


def _colours(collection: Collection) -> dict[str, Colour]:
    names = (name for number, name in collection.classes.items() if number)
    return {name: class_colour(position) for position, name in enumerate(names)}
