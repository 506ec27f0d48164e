"""Running statistics of many batches of values."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..grid import Array

STATISTICS = ("mean", "std", "min", "max", "pixels")


class Moments(NamedTuple):
    """The count, mean, spread and range of some values, in a form that can be merged."""

    pixels: int = 0
    mean: float = 0.0
    squares: float = 0.0  # the sum of squared deviations, which stays precise for large values
    minimum: float = math.inf
    maximum: float = -math.inf

    @classmethod
    def of(cls, values: Array) -> Moments:
        if not values.size:
            return cls()
        deviations = values.astype(np.float64)
        mean = float(deviations.mean())
        deviations -= mean
        squares = float(np.square(deviations, out=deviations).sum())
        return cls(values.size, mean, squares, float(values.min()), float(values.max()))

    @classmethod
    def pooled(cls, rows: Array) -> Moments:
        """Merge many batches at once. Each row holds the fields of one `Moments`."""
        counts, means, squares, lows, highs = rows.T
        if not (pixels := counts.sum()):
            return cls()
        mean = (counts * means).sum() / pixels
        total = squares.sum() + (counts * np.square(means - mean)).sum()
        return cls(int(pixels), float(mean), float(total), float(lows.min()), float(highs.max()))

    def merged(self, other: Moments) -> Moments:
        if not other.pixels:
            return self
        pixels, delta = self.pixels + other.pixels, other.mean - self.mean
        return Moments(
            pixels,
            self.mean + delta * (other.pixels / pixels),
            self.squares + other.squares + delta * delta * (self.pixels * other.pixels / pixels),
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
        )

    def statistics(self) -> dict[str, float | None]:
        if not self.pixels:
            return {**dict.fromkeys(STATISTICS), "pixels": 0}
        std = math.sqrt(self.squares / self.pixels)
        values = self.mean, std, self.minimum, self.maximum, self.pixels
        return dict(zip(STATISTICS, values, strict=True))
