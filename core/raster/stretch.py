"""Stretch imagery to 8 bits, with one pair of limits per band for the whole dataset."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np

from ..errors import EmptyError
from ..formats.tiff import Band
from ..grid import Array, Bools, Window
from ..host import Host
from .nodata import has_data
from .sampling import sample_windows_in_area
from .source import Pixels, Source

MAX_SAMPLED_WINDOWS = 256


class Stretched(Source):
    """A source scaled linearly so that `low` becomes 0 and `high` 255. Invalid pixels become 0.

    A time stack can have gaps in valid pixels, so there 0 is NoData, and the lowest value is 1.
    """

    def __init__(self, source: Source, low: Sequence[float], high: Sequence[float]) -> None:
        self._source, self._limits = source, list(zip(low, high, strict=True))
        metadata, bands = {"min": list(low), "max": list(high)}, source.profile.bands
        if any((b.scale, b.offset) != (1, 0) for b in bands):  # needed to interpret the limits
            metadata |= {"scales": [b.scale for b in bands], "offsets": [b.offset for b in bands]}
        notes = {key: note for key, note in source.profile.notes.items() if key != "nodata"}
        if "time_stack" in notes:
            notes["nodata"] = 0
        self.profile = replace(
            source.profile,
            bands=tuple(Band(band.name) for band in bands),
            dtype="uint8",
            nodata=notes.get("nodata"),
            notes=notes | {"stretch": metadata},
        )

    def read(self, window: Window) -> Pixels:
        values, valid = self._source.read(window)
        stretched = self.profile.new_array(window.shape)
        for band, out, (low, high) in zip(values, stretched, self._limits, strict=True):
            is_data = has_data(band, self._source.profile.nodata)
            out[:] = to_uint8(band, is_data, low, high)
            if self.profile.nodata == 0:
                np.maximum(out, is_data, out=out)
        if valid is not None:
            stretched[:, ~valid] = 0
        return Pixels(stretched, valid)


def to_uint8(band: Array, valid: Bools, low: float, high: float) -> Array:
    pixels = np.clip(np.where(valid, band, low).astype(np.float64), low, high)
    return np.asarray(np.rint((pixels - low) * 255 / (high - low)), np.uint8)


def percentile_limits(
    sources: Sequence[Source], percentiles: Sequence[float], area: Array | None, host: Host
) -> tuple[list[float], list[float]]:
    """Return each band's low and high limits over the valid pixels of sources on one grid."""
    samples = sample_values(sources, area, host, MAX_SAMPLED_WINDOWS)
    return limits_for_bands(samples, percentiles, len(sources[0].profile.bands))


def limits_for_bands(
    samples: Sequence[Sequence[Array]], percentiles: Sequence[float], band_count: int
) -> tuple[list[float], list[float]]:
    """Return the limits from `sample_values`. A time stack gets the same ones in every step."""
    low, high = limits_from_samples(samples, percentiles)
    step_count = band_count // len(samples)
    return low * step_count, high * step_count


def sample_values(
    sources: Sequence[Source], area: Array | None, host: Host, max_windows: int
) -> list[list[Array]]:
    """Return some arrays of valid values for each band, from windows that are spread evenly.

    `area` holds polygons in pixel coordinates. The steps of a time stack are pooled.
    """
    first = sources[0].profile
    step_bands = first.notes.get("time_stack", {}).get("bands", first.bands)
    samples: list[list[Array]] = [[] for _ in step_bands]
    window_count = 0
    for window, inside in sample_windows_in_area(sources[0].profile.grid.window, area):
        host.stop_if_cancelled()
        has_values = False
        for source in sources:
            values, valid = source.read(window)
            usable = inside if valid is None else inside & valid
            for band, band_samples in zip(values, cycle(samples)):
                pixels = band[usable & has_data(band, source.profile.nodata)]
                if len(pixels):
                    band_samples.append(pixels)
                    has_values = True
        window_count += has_values
        if window_count == max_windows:
            break
    if not window_count:
        raise EmptyError("The area holds no imagery to compute a stretch from.")
    return samples


def limits_from_samples(
    samples: Sequence[Sequence[Array]], percentiles: Sequence[float]
) -> tuple[list[float], list[float]]:
    """Return the low and high limits, given some arrays of values for each band."""
    limits = [
        np.percentile(np.concatenate(band) if any(map(len, band)) else [0], percentiles)
        for band in samples
    ]
    highs = [float(high if high > low else low + 1) for low, high in limits]
    return [float(low) for low, _ in limits], highs
