"""What a raster's bands hold, judged from a sample of their pixels."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from ..errors import InputError, join_names
from ..grid import Array, Bools, Window
from ..remedies import setting_name
from ..report import Report
from .raster_file import RasterFile, alpha_band_index
from .sampling import sample_cells
from .storage import Storage

MAX_CELLS, CELLS_WITH_DATA = 64, 3
MIN_OPAQUE_FRACTION = 0.6  # of the pixels that are not transparent; the rest can be a soft edge
FEW_CLASSES, MAX_CLASSES = 16, 5000  # soil and vegetation maps have thousands of codes
MAX_CELLS_WITHOUT_BAND = 1024


def alpha_is_mask(storage: Storage, overview: int = 0) -> bool | None:
    """Say whether the band tagged as alpha is a transparency mask, or data such as near infrared.

    Return None if there is no such band, or if it holds only 0 where it was sampled.
    """
    with storage.open() as dataset:
        band = alpha_band_index(dataset)
    if band is None:
        return None
    file = RasterFile(storage, Report(), bands=[band], overview=overview, needs_position=False)
    cells = islice(sample_cells(file.profile.grid.window), MAX_CELLS)
    reads = (file.read(cell).values for cell in cells)
    found = list(islice((values[values > 0] for values in reads if values.any()), CELLS_WITH_DATA))
    if not found:
        return None
    values = np.concatenate(found)
    return bool(np.mean(values == values.max()) >= MIN_OPAQUE_FRACTION)


def categorical_bands(file: RasterFile) -> frozenset[int]:
    """Return the bands, from 0, that hold classes, which must not be interpolated."""
    samples: dict[int, list[Array]] = {band: [] for band in range(len(file.profile.bands))}
    sampled = 0
    for cell in islice(sample_cells(file.profile.grid.window), MAX_CELLS):
        values, valid = file.read(cell)
        if valid is not None and not valid.any():
            continue
        for band in list(samples):
            numbers = values[band].astype(np.float64)
            samples[band].append(numbers if valid is None else np.where(valid, numbers, np.nan))
            if not _could_be_classes(samples[band]):
                del samples[band]
        sampled += 1
        if not samples or sampled == 3 * CELLS_WITH_DATA:
            break
    return frozenset(band for band, cells in samples.items() if cells and _are_classes(cells))


def _distinct(cells: Sequence[Array]) -> Array:
    return np.asarray(np.unique(np.concatenate([cell[np.isfinite(cell)] for cell in cells])))


def _could_be_classes(cells: Sequence[Array]) -> bool:
    values = _distinct(cells)
    return len(values) <= MAX_CLASSES and not (values % 1).any()


def _are_classes(cells: Sequence[Array]) -> bool:
    """Classes lie in flat areas, and jump at their edges. A surface climbs value by value."""
    values = _distinct(cells)
    if len(values) <= FEW_CLASSES:
        return len(values) > 1
    pairs = [np.stack([cell[:, :-1].ravel(), cell[:, 1:].ravel()]) for cell in cells]
    both = np.hstack(pairs)
    steps = np.ptp(np.searchsorted(values, both[:, np.isfinite(both).all(axis=0)]), axis=0)
    return bool(steps.any() and np.mean(steps == 0) >= 0.4 and np.mean(steps[steps > 0] > 1) >= 0.5)


def require_data_in_every_band(samples: Iterable[Bools], names: Sequence[Any], title: str) -> None:
    """Refuse bands that are empty where others have data.

    Each of the `samples` says, for one place, which bands have a value there.
    """
    seen, with_data = np.zeros(len(names), bool), 0
    for count, found in enumerate(samples, 1):
        seen |= found
        with_data += bool(found.any())
        if seen.all() or (count >= MAX_CELLS and not with_data):
            return
        if with_data == MAX_CELLS_WITHOUT_BAND:
            break
    if seen.any():
        empty = [name for name, has_data in zip(names, seen, strict=True) if not has_data]
        subject = f"Band {empty[0]} of {title} is" if len(empty) == 1 else None
        raise InputError(
            f"{subject or f'Bands {join_names(empty, 8)} of {title} are'} empty in the "
            "area: there is "
            "only NoData. Choose the other bands, in "
            + setting_name("imagery.bands", parameter="BANDS", dock="'Bands'")
            + "."
        )


def sample_bands_with_data(file: RasterFile, window: Window) -> Iterable[Bools]:
    """Yield samples for `require_every_band`."""
    for cell in sample_cells(window):
        yield np.asarray(file.band_validity(file.read(cell).values).any(axis=(1, 2)))
