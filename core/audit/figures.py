"""The figures of the audit report, as self-contained HTML."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

import numpy as np
import shapely

from ..grid import Array
from ..review.colours import STATUS_COLOURS, Colour
from ..review.table import PatchTable
from ..review.thumbnails import data_uri

MAP_SIDE, MARK_RADIUS = 1000, 7
MIN_CAPTIONED_SHARE = 0.07  # a narrower part of a bar has no room for its percentage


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
