"""Turning the matches of tiles into a shift, overall and by region."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .correlation import find_peak, resample
from .matches import Match, pixel_side

MIN_EDGE_LENGTH = 500  # pixels; the outline of a building or two could fit some other building
MIN_GAIN = 1.5  # standard deviations by which a shift must beat no shift
# A region contradicts the whole if it differs by over these pixels and this share of the shift.
MAX_DIFFERENCE, MAX_RELATIVE_DIFFERENCE = 5, 0.25
REGIONAL_FACTOR = 2.5  # good labels stray farther in one region than overall, so a shift must too
MIN_TILES_FOR_REGIONS = 8


@dataclass(frozen=True)
class Estimate:
    """The metres that would bring labels onto the imagery, or the later date onto the earlier."""

    east: float
    north: float
    pixel_metres: float
    is_significant: bool  # whether it is large and certain enough to act on
    patches: Sequence[int]  # where it shows best

    @property
    def metres(self) -> float:
        return math.hypot(self.east, self.north)

    @property
    def pixels(self) -> float:
        return self.metres / self.pixel_metres

    def contradicts(self, whole: Estimate) -> bool:
        difference = math.hypot(self.east - whole.east, self.north - whole.north)
        pixel = max(self.pixel_metres, whole.pixel_metres)
        return difference > max(MAX_DIFFERENCE * pixel, MAX_RELATIVE_DIFFERENCE * whole.metres)

    def to_json(self) -> dict[str, Any]:
        return {"east": self.east, "north": self.north, "pixels": round(self.pixels, 1)}

    def __str__(self) -> str:
        east = f"{abs(self.east):g} m {'west' if self.east < 0 else 'east'}"
        return f"{east} and {abs(self.north):g} m {'south' if self.north < 0 else 'north'}"


@dataclass(frozen=True)
class Estimates:
    """One comparison's estimates. None stands for "cannot tell"."""

    overall: Estimate | None
    by_region: Mapping[str, Estimate | None]

    @classmethod
    def from_matches(
        cls, matches: Sequence[Match], regions: Mapping[str, Sequence[Match]], min_pixels: float
    ) -> Estimates:
        """Estimate each region and the whole. There is no whole if a region contradicts it."""
        regional = min_pixels * REGIONAL_FACTOR
        by_region = {name: _estimate(part, regional) for name, part in regions.items()}
        whole = _estimate(matches, min_pixels)
        if whole and any(part.contradicts(whole) for part in by_region.values() if part):
            whole = None
        return cls(whole, by_region)


def quarters(matches: Sequence[Match]) -> dict[str, list[Match]]:
    """Divide the matches of one grid by compass direction, if there are enough."""
    regions: dict[str, list[Match]] = {}
    if len(matches) >= MIN_TILES_FOR_REGIONS:
        places = np.array([matches[0].to_metres @ (m.window.col, m.window.row) for m in matches])
        sides = places >= (places.min(axis=0) + places.max(axis=0)) / 2
        for match, (is_east, is_north) in zip(matches, sides, strict=True):
            name = f"{'north' if is_north else 'south'}-{'east' if is_east else 'west'}"
            regions.setdefault(name, []).append(match)
    return dict(sorted(regions.items()))


def _estimate(matches: Sequence[Match], min_pixels: float) -> Estimate | None:
    if sum(match.edge_length for match in matches) < MIN_EDGE_LENGTH:
        return None
    # Sites may differ in pixel size and direction, so all are compared on the typical one's pixels.
    typical = sorted(matches, key=lambda match: pixel_side(match.to_metres))[len(matches) // 2]
    surfaces = [
        resample(m.surface, np.linalg.solve(m.to_metres, typical.to_metres), len(typical.surface))
        for m in matches
    ]
    peak = find_peak(np.sum(surfaces, axis=0))
    if peak is None:
        return None
    col, row = peak.col_row.round().astype(int) + len(typical.surface) // 2
    best = matches[int(np.argmax([surface[row, col] for surface in surfaces]))]
    pixel = pixel_side(typical.to_metres)
    decimals = max(-math.floor(math.log10(pixel / 5)), 0)  # to a fifth of a pixel, or finer
    east, north = ((typical.to_metres @ peak.col_row).round(decimals) + 0.0).tolist()  # never -0
    is_significant = math.hypot(*peak.col_row) >= min_pixels and peak.gain >= MIN_GAIN
    return Estimate(east, north, pixel, is_significant, best.patches)
