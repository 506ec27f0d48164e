"""Decide which values of a band are NoData, in the same way as GDAL's masks."""

import math
from functools import lru_cache

import numpy as np

from ..grid import Array, Bools


def has_data(band: Array, nodata: float | None) -> Bools:
    """Return where a band is neither NoData nor, for floats, NaN or infinite."""
    differs: Bools = np.ones(band.shape, bool) if nodata is None else band != nodata
    return differs & np.isfinite(band) if band.dtype.kind == "f" else differs


def snap_to_nodata(band: Array, nodata: float | None, file_dtype: str) -> None:
    """Set the floats that GDAL treats as NoData to exactly `nodata`, in place.

    Files often store the NoData value with fewer digits than their pixels have.
    """
    if nodata and math.isfinite(nodata) and np.dtype(file_dtype).kind == "f":
        low, high = _masked_range(nodata, "float64" if file_dtype == "float64" else "float32")
        candidates = band <= high if nodata < 0 else band >= low  # a cheap first test
        if candidates.any():
            band[(band >= low) & (band <= high)] = nodata


@lru_cache(maxsize=64)
def _masked_range(nodata: float, dtype: str) -> tuple[float, float]:
    """Return the lowest and highest values that GDAL's approximate comparison masks."""
    scalar, epsilon = np.dtype(dtype).type, np.finfo("float32").eps
    magnitude = scalar(abs(nodata))

    def last_masked(limit: float) -> float:
        """Bisect from NoData towards `limit`, for the last value that compares as equal."""
        masked, unmasked = magnitude, scalar(limit)
        while (middle := masked + (unmasked - masked) / scalar(2)) not in (masked, unmasked):
            # The sum can overflow near the type's limit, as it does in GDAL.
            is_equal = abs(middle - magnitude) < epsilon * (middle + magnitude) * scalar(2)
            masked, unmasked = (middle, unmasked) if is_equal else (masked, middle)
        is_equal = abs(unmasked - magnitude) < epsilon * (unmasked + magnitude) * scalar(2)
        return float(unmasked if is_equal else masked)

    with np.errstate(over="ignore"):
        low, high = last_masked(0), last_masked(float(np.finfo(dtype).max))
    return (low, high) if nodata > 0 else (-high, -low)
