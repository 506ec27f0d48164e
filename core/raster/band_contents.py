"""Classify a raster's bands from a sample of their pixels: alpha, categorical or empty."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from ..errors import InputError, join_names
from ..grid import Array, Bools
from ..remedies import setting_name
from ..report import Report
from .raster_file import RasterFile, alpha_band_index
from .sampling import sample_windows
from .storage import Storage

MAX_WINDOWS = 64  # the most sample windows to read
WINDOWS_WITH_DATA = 3  # sample windows with data that are enough to decide
MIN_OPAQUE_FRACTION = 0.6  # of a mask's non-zero pixels; the rest can be a feathered edge
FEW_CLASSES = 16  # a band with this few values is categorical, whatever their pattern
MAX_CLASSES = 5000  # soil and vegetation maps have thousands of codes
# A band counts as empty once this many windows have data in other bands only.
MAX_WINDOWS_WITHOUT_BAND = 1024


def alpha_is_mask(storage: Storage) -> bool | None:
    """Return whether the band tagged as alpha is a transparency mask.

    It can also be data, such as near infrared. Return None if there is no such band, or if all
    sampled values are 0.
    """
    with storage.open() as dataset:
        band = alpha_band_index(dataset)
    if band is None:
        return None
    file = RasterFile(storage, Report(), bands=[band], georeferenced=False)
    windows = islice(sample_windows(file.profile.grid.window), MAX_WINDOWS)
    arrays = (file.read(window).values for window in windows)
    non_zero = (values[values > 0] for values in arrays if values.any())
    samples = list(islice(non_zero, WINDOWS_WITH_DATA))
    if not samples:
        return None
    values = np.concatenate(samples)
    return bool(np.mean(values == values.max()) >= MIN_OPAQUE_FRACTION)


def categorical_bands(file: RasterFile) -> frozenset[int]:
    """Return the 0-based indexes of the bands that hold classes and must not be interpolated."""
    samples: dict[int, list[Array]] = {band: [] for band in range(len(file.profile.bands))}
    window_count = 0
    for window in islice(sample_windows(file.profile.grid.window), MAX_WINDOWS):
        values, valid = file.read(window)
        if valid is not None and not valid.any():
            continue
        for band in list(samples):
            numbers = values[band].astype(np.float64)
            samples[band].append(numbers if valid is None else np.where(valid, numbers, np.nan))
            unique = _unique_values(samples[band])
            if len(unique) > MAX_CLASSES or (unique % 1).any():
                del samples[band]
        window_count += 1
        if not samples or window_count == 3 * WINDOWS_WITH_DATA:
            break
    return frozenset(band for band, arrays in samples.items() if arrays and _is_categorical(arrays))


def _unique_values(arrays: Sequence[Array]) -> Array:
    return np.asarray(np.unique(np.concatenate([array[np.isfinite(array)] for array in arrays])))


def _is_categorical(arrays: Sequence[Array]) -> bool:
    """Return whether the samples look like classes rather than a continuous surface.

    Classes form uniform areas and jump at their edges. A surface changes gradually.
    """
    values = _unique_values(arrays)
    if len(values) <= FEW_CLASSES:
        return len(values) > 1
    neighbours = np.hstack([[array[:, :-1].ravel(), array[:, 1:].ravel()] for array in arrays])
    neighbours = neighbours[:, np.isfinite(neighbours).all(axis=0)]
    rank_gaps = np.ptp(np.searchsorted(values, neighbours), axis=0)  # 1: adjacent values
    if not rank_gaps.any():
        return False
    has_uniform_areas = np.mean(rank_gaps == 0) >= 0.4
    has_jumps = np.mean(rank_gaps[rank_gaps > 0] > 1) >= 0.5
    return bool(has_uniform_areas and has_jumps)


def require_data_in_every_band(samples: Iterable[Bools], names: Sequence[Any], title: str) -> None:
    """Raise an InputError if some bands are empty while others have data.

    Each of the `samples` says, for one sample window, which bands have data there.
    """
    has_data, windows_with_data = np.zeros(len(names), bool), 0
    for count, sample in enumerate(samples, 1):
        has_data |= sample
        windows_with_data += bool(sample.any())
        if has_data.all() or (count >= MAX_WINDOWS and not windows_with_data):
            return
        if windows_with_data == MAX_WINDOWS_WITHOUT_BAND:
            break
    if has_data.any():
        empty = [names[index] for index in np.flatnonzero(~has_data)]
        noun, verb = ("Band", "is") if len(empty) == 1 else ("Bands", "are")
        raise InputError(
            f"{noun} {join_names(empty, 8)} of {title} {verb} empty in the area: there is only "
            "NoData. Choose the other bands, in "
            + setting_name("imagery.bands", parameter="BANDS", dock="'Bands'")
            + "."
        )
