"""Keep reflectance at the top of the atmosphere apart from reflectance at the surface."""

import re
from collections.abc import Mapping
from typing import Any

from ..catalog.sensors import TOP_OF_ATMOSPHERE
from ..errors import InputError

SURFACE = "surface reflectance"
UNITS_BY_ID = {
    TOP_OF_ATMOSPHERE: re.compile(r"S2[A-D]_.*L1C|L[CETO]0\d_L1"),
    SURFACE: re.compile(r"S2[A-D]_.*L2A|L[CETO]0\d_L2|HLS\."),
}


def unit_notes(product_id: str) -> dict[str, str]:
    """Return the note of a product's reflectance, if its ID says of which level it is."""
    unit = next((unit for unit, pattern in UNITS_BY_ID.items() if pattern.match(product_id)), None)
    return {"unit": unit} if unit else {}


def require_one_level(notes: Mapping[str, Mapping[str, Any]]) -> None:
    """Raise an InputError if Level 1 is mixed with Level 2. `notes` holds each image's, by name."""
    by_unit = {own.get("archive", own).get("unit"): name for name, own in notes.items()}
    if TOP_OF_ATMOSPHERE in by_unit and SURFACE in by_unit:
        raise InputError(
            f"{by_unit[TOP_OF_ATMOSPHERE]} is Level 1 (top of the atmosphere) and "
            f"{by_unit[SURFACE]} is Level 2 (surface), so the same ground has different values in "
            "them. Use products of one level."
        )
