"""Decide which values of a band are NoData, in the same way as GDAL's masks."""

import math
from functools import lru_cache

import numpy as np

from ..grid import Array


def snap_to_nodata(band: Array, nodata: float | None, stored_as: str) -> None:
    """Set the floats that GDAL treats as NoData to exactly `nodata`, in place.

    Files often store the NoData value with fewer digits than their pixels have.
    """
    if nodata and math.isfinite(nodata) and np.dtype(stored_as).kind == "f":
        low, high = _masked_range(nodata, "float64" if stored_as == "float64" else "float32")
        near = band <= high if nodata < 0 else band >= low  # true for few pixels, if any
        if near.any():
            band[(band >= low) & (band <= high)] = nodata


@lru_cache(maxsize=64)
def _masked_range(nodata: float, dtype: str) -> tuple[float, float]:
    """Return the lowest and highest values that GDAL's approximate comparison masks."""
    number, epsilon = np.dtype(dtype).type, np.finfo("float32").eps
    size = number(abs(nodata))

    def last_equal(unequal: float) -> float:
        inside, outside = size, number(unequal)
        while (middle := inside + (outside - inside) / number(2)) not in (inside, outside):
            # The sum overflows near the type's limit, in GDAL as here.
            is_equal = abs(middle - size) < epsilon * (middle + size) * number(2)
            inside, outside = (middle, outside) if is_equal else (inside, middle)
        is_equal = abs(outside - size) < epsilon * (outside + size) * number(2)
        return float(outside if is_equal else inside)

    with np.errstate(over="ignore"):
        low, high = last_equal(0), last_equal(float(np.finfo(dtype).max))
    return (low, high) if nodata > 0 else (-high, -low)
