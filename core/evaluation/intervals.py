"""Confidence intervals from a bootstrap of blocks. Nearby pixels are not independent samples."""

from __future__ import annotations

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from ..grid import Array, Floats
from ..host import Host

MIN_BLOCKS, RESAMPLES, SEED, CONFIDENCE = 5, 1000, 0, 0.95

# Returns the headline scores, given how often each patch counts. An undefined score is NaN.
Headline = Callable[[Floats], dict[str, float]]
Interval = tuple[float, float]


def bootstrap(headline: Headline, blocks: Array, host: Host) -> dict[str, Interval | None]:
    """Return each score's interval. `blocks` numbers each patch's block from 0, or is -1."""
    count, keys = int(blocks.max()) + 1, list(headline(np.ones(len(blocks))))
    if count < MIN_BLOCKS:
        return dict.fromkeys(keys)
    random, samples = np.random.default_rng(SEED), []
    for done in range(RESAMPLES):
        host.stop_if_cancelled()
        host.progress(done, RESAMPLES, None, "resamples")
        draws = np.bincount(random.integers(count, size=count), minlength=count + 1)
        samples.append(list(headline(draws[blocks].astype(float)).values()))
    tail, intervals = _tail_share(count), dict[str, Interval | None]()
    for key, values in zip(keys, np.transpose(samples), strict=True):
        intervals[key] = None
        if len(defined := values[np.isfinite(values)]):
            low, high = np.quantile(defined, (tail, 1 - tail)).tolist()
            intervals[key] = low, high
    return intervals


def _tail_share(count: int) -> float:
    """Return the share of resamples to cut off at each end.

    With few blocks, plain percentiles give too narrow an interval. This is the "expanded"
    percentile interval, with Student's t from the first terms of its series.
    """
    normal, freedom = NormalDist(), count - 1
    z = normal.inv_cdf((1 + CONFIDENCE) / 2)
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    return normal.cdf(-t * math.sqrt(count / freedom))
