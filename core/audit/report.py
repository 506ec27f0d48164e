"""The audit report: one self-contained HTML page."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from html import escape
from pathlib import Path

import numpy as np
import shapely

from .. import files
from ..collection.collection import Collection
from ..collection.sites import SitePatch
from ..errors import DatasetError
from ..grid import Array
from ..host import Host
from ..raster.sampling import spread_order
from ..review.colours import SPLIT_COLOURS, STATUS_COLOURS, Colour, class_colour
from ..review.table import STATUSES, PatchTable
from ..review.thumbnails import Thumbnails, data_uri
from ..summaries.stats import compute_stats
from ..summaries.tables import band_table, collection_facts, dataset_facts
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

MAP_SIDE, MARK_RADIUS = 1000, 7
MIN_CAPTIONED_SHARE = 0.07  # a narrower part of a bar has no room for its percentage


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
        html_table(escaped, "facts"),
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
        legend_entry(STATUS_COLOURS[status], f"{status_title(status)}: {count:,}")
        for status, count in counts.items()
        if count
    ]
    marks = audit.shapes()[[finding.kind not in CLASS_WIDE_KINDS for finding in audit.findings]]
    if len(marks):
        legend.append('<span class="key"><i class="ring"></i>a finding</span>')
    yield f"<p>{''.join(legend)}</p>"
    yield split_map(table, marks)
    if text := audit.distance_text():
        inputs = audit.dataset.split_inputs
        rows = histogram(
            list(audit.distances.values()), inputs.patch_size * inputs.pixel_metres().max()
        )
        yield f"<p>{text}</p>"
        yield html_table(rows, "bars", ["To train", "Test patches", ""])


def _classes(table: PatchTable, thumbnails: Thumbnails) -> Iterator[str]:
    balance = table.class_balance()
    patches = {status: float((table.statuses == status).sum()) for status in STATUSES}
    rows = [["All patches", f"{len(table):,}", share_bar(patches)]]
    for number, name in table.classes.items():
        amounts = {status: balance[status][number] for status in STATUSES}
        total = f"{sum(amounts.values()):,.0f} {table.unit}"
        legend = legend_entry(thumbnails.colours[number], name)
        rows.append([legend, total, share_bar(amounts)])
    if table.classes:
        yield html_table(rows, "bars")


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
            images.append(html_figure(thumbnails.draw(patch, SAMPLE_SIDE), caption))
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
    yield html_table(rows, "numbers", header)


def _site_bars(collection: Collection, patches: Sequence[SitePatch]) -> Iterator[str]:
    counts = Counter((patch.site.name, patch.split or "") for patch in patches)
    totals = Counter(patch.split or "" for patch in patches)
    legend = (
        legend_entry(colour, f"{status_title(split)}: {totals[split]:,}")
        for split, colour in SPLIT_COLOURS.items()
        if totals[split]
    )
    yield f"<p>{''.join(legend)}</p>"
    rows = []
    for site in collection.sites:
        by_split = {split: counts[site.name, split] for split in SPLIT_COLOURS}
        rows.append([escape(site.name), f"{sum(by_split.values()):,} patches", share_bar(by_split)])
    yield html_table(rows, "bars")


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
        rows.append([legend_entry(colour, name), total, share_bar(amounts)])
    if rows:
        yield html_table(rows, "bars")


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
                images.append(html_figure(thumbnails.draw(patch, side), caption))
    if images:
        yield f'<div class="samples">{"".join(images)}</div>'


def _colours(collection: Collection) -> dict[str, Colour]:
    names = (name for number, name in collection.classes.items() if number)
    return {name: class_colour(position) for position, name in enumerate(names)}


def css(colour: Colour) -> str:
    return "#{:02x}{:02x}{:02x}".format(*colour)


def legend_entry(colour: Colour, title: str) -> str:
    return f'<span class="key"><i style="background:{css(colour)}"></i>{escape(title)}</span>'


def status_title(status: str) -> str:
    return status or "no split"


def split_map(table: PatchTable, marks: Array) -> str:
    """Return an SVG map of the patches by status, with a ring on each geometry in `marks`.

    `marks` are in the dataset's CRS. North is up.
    """
    rings = table.footprints()[:, :4]
    if not len(rings):
        return ""
    low, high = rings.min(axis=(0, 1)), rings.max(axis=(0, 1))
    scale = MAP_SIDE / (high - low).max()

    def to_svg(xy: Array) -> Array:
        return np.asarray(((xy - (low[0], high[1])) * (scale, -scale)).round(2))

    parts, statuses = [], table.statuses
    outline = min(float(np.hypot(*(rings[0, 1] - rings[0, 0]))) * scale / 20, 1)
    for status, colour in STATUS_COLOURS.items():
        corners = to_svg(rings[statuses == status]).reshape(-1, 8).tolist()
        if path := "".join("M{:g} {:g} {:g} {:g} {:g} {:g} {:g} {:g}z".format(*c) for c in corners):
            parts.append(f'<path fill="{css(colour)}" stroke-width="{outline:.2f}" d="{path}"/>')
    points = shapely.get_coordinates(shapely.point_on_surface(marks))
    parts += [f'<circle cx="{x:g}" cy="{y:g}" r="{MARK_RADIUS}"/>' for x, y in to_svg(points)]
    width, height = (high - low) * scale + 2 * MARK_RADIUS
    box = f"{-MARK_RADIUS} {-MARK_RADIUS} {width:.0f} {height:.0f}"
    return f'<svg viewBox="{box}" role="img" aria-label="Map of the splits">{"".join(parts)}</svg>'


def share_bar(amounts: Mapping[str, float]) -> str:
    """Return a stacked bar of the amounts by status."""
    total, parts = sum(amounts.values()), []
    for status, amount in amounts.items():
        if amount:
            share, title = amount / total, f"{status_title(status)}: {amount:,.0f}"
            text = f"{share:.0%}" * (share >= MIN_CAPTIONED_SHARE)
            style = f"width:{share:.2%};background:{css(STATUS_COLOURS[status])}"
            parts.append(f'<b style="{style}" title="{title}">{text}</b>')
    return f'<div class="bar">{"".join(parts)}</div>'


def histogram(metres: Sequence[float], step: float) -> list[list[str]]:
    """Return table rows for distance bins: 0, up to `step`, and then doubling."""
    values, rows, low, high = np.array(metres), [], -1.0, 0.0
    while low < values.max():
        count = int(((values > low) & (values <= high + 1e-6)).sum())
        bar = f'<div class="bar plain"><b style="width:{count / len(values):.2%}"></b></div>'
        rows.append([f"up to {high:,.1f} m" if high else "touching", f"{count:,}", bar])
        low, high = high + 1e-6, 2 * high or step
    return rows


def html_figure(pixels: Array, caption: str) -> str:
    source = data_uri(pixels)
    return f'<figure><img src="{source}" alt=""><figcaption>{escape(caption)}</figcaption></figure>'


def html_table(rows: Iterable[Sequence[str]], style: str, header: Sequence[str] = ()) -> str:
    """Return a table of cells that are already HTML."""
    lines = ["".join(f"<th>{cell}</th>" for cell in header)] * bool(header)
    lines += ["".join(f"<td>{cell}</td>" for cell in row) for row in rows]
    return f'<table class="{style}">{"".join(f"<tr>{line}</tr>" for line in lines)}</table>'
