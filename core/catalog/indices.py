"""Spectral indices, computed from reflectance."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from .sensors import DEFAULT_BANDS

if TYPE_CHECKING:
    from ..grid import Array

# Dark water often has a reflectance of zero or less, where a ratio has no bounds.
MIN_REFLECTANCE = 0.0001
NORMALISED_DIFFERENCES = {
    "nbr": ("nir", "swir2"),
    "ndvi": ("nir", "red"),
    "ndwi": ("green", "nir"),  # McFeeters's, for open water
    "ndbi": ("swir1", "nir"),
}
# Brightness, greenness and wetness: the weights of DEFAULT_BANDS, from Crist (1985).
TASSELED_CAP = {
    "tcb": (0.2043, 0.4158, 0.5524, 0.5741, 0.3124, 0.2303),
    "tcg": (-0.1603, -0.2819, -0.4934, 0.7940, -0.0002, -0.1446),
    "tcw": (0.0315, 0.2021, 0.3102, 0.1594, -0.6806, -0.6109),
}
INDEX_BANDS: dict[str, tuple[str, ...]] = {
    **NORMALISED_DIFFERENCES,
    "evi": ("nir", "red", "blue"),
    **dict.fromkeys(TASSELED_CAP, DEFAULT_BANDS),
}


def input_bands(names: Iterable[str]) -> tuple[str, ...]:
    """Return the bands that some bands and indices are made from, each once."""
    return tuple(dict.fromkeys(band for name in names for band in INDEX_BANDS.get(name, (name,))))


def compute_index(name: str, reflectance: Mapping[str, Array]) -> Array:
    """Compute an index from float32 bands. It is NaN only where one of its inputs is."""
    bands = [reflectance[band] for band in INDEX_BANDS[name]]
    floored = (band.clip(min=MIN_REFLECTANCE) for band in bands)
    index: Array
    if name in TASSELED_CAP:
        index = bands[0] * 0
        for weight, band in zip(TASSELED_CAP[name], bands, strict=True):
            index += weight * band
    elif name in NORMALISED_DIFFERENCES:
        first, second = floored
        index = (first - second) / (first + second)
    else:
        nir, red, blue = floored
        # Over haze and snow, the blue term takes the denominator through zero.
        denominator = (nir + 6 * red - 7.5 * blue + 1).clip(min=MIN_REFLECTANCE)
        index = (2.5 * (nir - red) / denominator).clip(-1, 1)
    return index
