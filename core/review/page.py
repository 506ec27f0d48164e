"""The parts of a self-contained HTML report, which the audit and the evaluation share."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from html import escape
from pathlib import Path

import numpy as np
import shapely

from .. import crs, files
from ..errors import DatasetError, InputError
from ..grid import Array, Bools
from .colours import Colour
from .table import PatchTable

STYLE = Path(__file__).parents[2] / "resources" / "report.css"
CONTENT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
MAP_SIDE, MARKER_RADIUS, MIN_SITE_SIDE = 1000, 7, 12


def write_page(
    path: Path, title: str, opening: Iterable[str], sections: Mapping[str, Iterable[str]]
) -> None:
    """Write a page. All but `title` is already HTML. An empty section is left out."""
    bodies = {heading: "\n".join(parts) for heading, parts in sections.items()}
    page = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{CONTENT_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{STYLE.read_text('utf-8')}</style>",
        f"<h1>{escape(title)}</h1>",
        *opening,
        *(f"<h2>{heading}</h2>\n{body}" for heading, body in bodies.items() if body),
    ]
    try:
        files.write_atomic(path, "\n".join(page) + "\n</html>\n")
    except OSError as error:
        raise DatasetError(files.describe_disk_error(error, path.parent)) from error


def html_table(rows: Iterable[Sequence[str]], style: str, header: Sequence[str] = ()) -> str:
    """Return a table of cells that are already HTML."""
    lines = ["".join(f"<th>{cell}</th>" for cell in header)] if header else []
    lines += ["".join(f"<td>{cell}</td>" for cell in row) for row in rows]
    return f'<table class="{style}">{"".join(f"<tr>{line}</tr>" for line in lines)}</table>'


def css_colour(colour: Colour) -> str:
    return "#{:02x}{:02x}{:02x}".format(*colour)


def legend_entry(colour: Colour, title: str) -> str:
    return (
        f'<span class="key"><i style="background:{css_colour(colour)}"></i>{escape(title)}</span>'
    )


def patch_map(
    table: PatchTable, fills: Mapping[Colour, Bools], title: str, marked: Array | None = None
) -> str:
    """Return an SVG map of the patches that each colour selects, with a circle on each shape.

    The `marked` shapes are in the table's CRS. North is up. A site too small to see is enlarged.
    """
    is_located = table.is_located
    rings = table.rings[is_located, :4]
    if not (len(rings) and table.crs):
        return ""
    low, high = rings.min(axis=(0, 1)), rings.max(axis=(0, 1))
    scales: Array = np.ones(2)
    with suppress(InputError):  # an unknown CRS
        scales = np.array(crs.metres_per_unit(table.crs, (low[1] + high[1]) / 2))
    scales *= MAP_SIDE / ((high - low) * scales).max()

    def to_svg(xy: Array) -> Array:
        return np.asarray((xy - (low[0], high[1])) * scales * (1, -1))

    rings, parts = to_svg(rings), []
    for site in np.split(rings, np.flatnonzero(np.diff(table.site_indices[is_located])) + 1):
        centre, side = site.mean(axis=(0, 1)), np.ptp(site, axis=(0, 1)).max()
        site[:] = centre + (site - centre) * max(MIN_SITE_SIDE / side, 1)
    stroke_width = min(float(np.hypot(*(rings[0, 1] - rings[0, 0]))) / 20, 1)
    for colour, is_filled in fills.items():
        corners = rings[is_filled[is_located]].round(2).reshape(-1, 8).tolist()
        if path := "".join("M{:g} {:g} {:g} {:g} {:g} {:g} {:g} {:g}z".format(*c) for c in corners):
            parts.append(
                f'<path fill="{css_colour(colour)}" stroke-width="{stroke_width:.2f}" d="{path}"/>'
            )
    points = shapely.get_coordinates(shapely.point_on_surface(marked))
    parts += [f'<circle cx="{x:g}" cy="{y:g}" r="{MARKER_RADIUS}"/>' for x, y in to_svg(points)]
    margin = MIN_SITE_SIDE
    width, height = (high - low) * scales + 2 * margin
    box = f"{-margin} {-margin} {width:.0f} {height:.0f}"
    return f'<svg viewBox="{box}" role="img" aria-label="{title}">{"".join(parts)}</svg>'
