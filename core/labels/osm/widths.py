"""Numbers in OpenStreetMap tags, and default widths for roads and waterways."""

import re
from collections.abc import Mapping

NUMBER = re.compile(r"\s*(-?\d+(?:\.\d+|,\d\d?)?)\s*(m|ft|'|)\s*", re.ASCII)
FOOT, LANE_WIDTH, MAX_WIDTH = 0.3048, 3.25, 500  # metres
# In metres. A motorway or a trunk road is mapped as a separate line for each direction.
MAIN_ROADS = {"motorway": 11, "trunk": 9, "primary": 8, "secondary": 7, "tertiary": 6.5}
ROADS = (
    MAIN_ROADS
    | {f"{kind}_link": 5 for kind in MAIN_ROADS}
    | dict.fromkeys(("residential", "unclassified", "road", "busway"), 5.5)
    | {"living_street": 5, "pedestrian": 5, "service": 4, "track": 3}
)
PATHS = dict.fromkeys(("footway", "cycleway", "bridleway", "path", "steps"), 2)
WATERWAYS = {"river": 10, "canal": 8, "stream": 2, "drain": 1.5, "ditch": 1.5}
DEFAULT_WIDTHS: dict[str, Mapping[str, float]] = {"highway": ROADS | PATHS, "waterway": WATERWAYS}


def parse_number(text: str | None) -> float | None:
    """Parse '12', '3,5 m' or '40 ft', with lengths in metres. Return None for other text."""
    match = NUMBER.fullmatch(text or "")
    if match is None:
        return None
    return float(match[1].replace(",", ".")) * (FOOT if match[2] in ("ft", "'") else 1)


def width_of(tags: Mapping[str, str]) -> float | None:
    """Return a way's width from its `width` tag, or else its lanes, or else its type."""
    tag_width, lanes = parse_number(tags.get("width")), parse_number(tags.get("lanes"))
    defaults = (widths.get(tags.get(key, "")) for key, widths in DEFAULT_WIDTHS.items())
    candidates = tag_width, lanes and lanes * LANE_WIDTH, *defaults
    return next((width for width in candidates if width and 0 < width <= MAX_WIDTH), None)
