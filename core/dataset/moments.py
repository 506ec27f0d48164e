"""Running statistics of many batches of values."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..grid import Array

STATISTICS = ("mean", "std", "min", "max", "pixels")


class Moments(NamedTuple):
    pixels: int = 0
    mean: float = 0.0
    squares: float = 0.0  # summed about the mean, which keeps precision where values are large
    minimum: float = math.inf
    maximum: float = -math.inf

    @classmethod
    def of(cls, values: Array) -> Moments:
        if not values.size:
            return cls()
        wide = values.astype(np.float64)
        mean = float(wide.mean())
        wide -= mean
        squares = float(np.square(wide, out=wide).sum())
        return cls(values.size, mean, squares, float(values.min()), float(values.max()))

    @classmethod
    def pooled(cls, rows: Array) -> Moments:
        """Merge many at once. Each row has the fields of one."""
        counts, means, squares, least, most = rows.T
        if not (pixels := counts.sum()):
            return cls()
        mean = (counts * means).sum() / pixels
        total = squares.sum() + (counts * np.square(means - mean)).sum()
        return cls(int(pixels), float(mean), float(total), float(least.min()), float(most.max()))

    def merged(self, other: Moments) -> Moments:
        if not other.pixels:
            return self
        pixels, gap = self.pixels + other.pixels, other.mean - self.mean
        return Moments(
            pixels,
            self.mean + gap * (other.pixels / pixels),
            self.squares + other.squares + gap * gap * (self.pixels * other.pixels / pixels),
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
        )

    def statistics(self) -> dict[str, float | None]:
        if not self.pixels:
            return {**dict.fromkeys(STATISTICS), "pixels": 0}
        std = math.sqrt(self.squares / self.pixels)
        return dict(
            zip(STATISTICS, (self.mean, std, self.minimum, self.maximum, self.pixels), strict=True)
        )
