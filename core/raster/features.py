"""The functions of `rasterio.features` that we use, made safe to call from several threads.

Each opens a temporary dataset inside `warnings.catch_warnings`. If two threads overlap there, one
shows rasterio's warning about a missing geotransform, and the other leaves its warning filter
active for the whole process.
"""

import threading
from typing import Any

import numpy as np
from rasterio import features

from ..grid import Array, Bools

_lock = threading.Lock()


def rasterize(*args: Any, **options: Any) -> Array:
    with _lock:
        return np.asarray(features.rasterize(*args, **options))


def geometry_mask(*args: Any, **options: Any) -> Bools:
    with _lock:
        return np.asarray(features.geometry_mask(*args, **options))


def sieve(*args: Any, **options: Any) -> Array:
    with _lock:
        return np.asarray(features.sieve(*args, **options))


def shapes(*args: Any, **options: Any) -> list[tuple[dict[str, Any], float]]:
    with _lock:
        return list(features.shapes(*args, **options))
