"""The values that labels hold, and how often, for a table of classes."""

from collections import Counter
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from rasterio.enums import ColorInterp

from ..errors import InputError
from ..grid import Array
from ..host import Host
from ..imagery.raster_file import RasterFile, check_is_one_raster, is_lossy
from ..imagery.remote.downloads import Downloads
from ..imagery.sampling import CELL, scattered_cells
from ..imagery.source import Pixels
from ..imagery.storage import Storage
from ..imagery.truncation import check_is_whole
from ..report import Report
from . import colours
from .category_names import category_names
from .classes import MOST_CLASSES, normalise
from .soft_edges import main_colours, snap

MOST_PIXELS = 1 << 25  # a larger raster is sampled
MOST_REMOTE_CELLS = 64


class Census(NamedTuple):
    counts: Counter[str | None]  # of features or pixels; None for those without a value
    names: dict[str, str]  # those that the file gives its values
    is_sample: bool = False


def raster_census(path: str, band: int | None, host: Host) -> Census:
    """Without a `band`, a raster that is painted in colours gives those, as #rrggbb."""
    storage = Downloads(host).storage_of(path)
    with storage.opened() as dataset:
        check_is_one_raster(dataset, storage.name, "labels")
        if (band or 1) > dataset.count:
            raise InputError(f"{storage.path} has no band {band}.")
        bands = [1, 2, 3] if band is None and colours.is_rgb(dataset) else [band or 1]
        check_is_whole(dataset, storage)
        pixels, weight = (
            _scattered(storage, bands) if storage.is_remote else _thinned(dataset, bands)
        )
    host.stop_if_cancelled()
    if len(bands) > 1:
        values, counts = np.unique(colours.packed(pixels), return_counts=True)
        if len(values) > MOST_CLASSES + 1:
            return Census(Counter(), {})
        if colours.are_paint(values.tolist()):
            keys = [colours.colour_text(value) if value else "0" for value in values.tolist()]
            found = Counter[str | None](dict(zip(keys, (counts * weight).tolist(), strict=True)))
            return Census(found, {key: key for key in keys if key != "0"}, weight > 1)
    values, counts = np.unique(pixels[0][np.isfinite(pixels[0])], return_counts=True)
    if len(values) > MOST_CLASSES + 1:
        return Census(Counter(), {})
    numbers = zip(map(normalise, values.tolist()), (counts * weight).tolist(), strict=True)
    with storage.located() as name:
        return Census(Counter(dict(numbers)), category_names(name, bands[0]), weight > 1)


def _thinned(dataset: Any, bands: list[int]) -> tuple[Array, int]:
    """Return valid pixels by band, and for how many each stands."""
    step = int(np.ceil(np.sqrt(dataset.height * dataset.width / MOST_PIXELS)))
    shape = len(bands), -(-dataset.height // step), -(-dataset.width // step)
    values = dataset.read(bands, out_shape=shape, masked=True)
    valid = np.asarray(~np.broadcast_to(values.mask, shape).all(axis=0))
    if values.dtype == "uint8" and dataset.colorinterp[bands[0] - 1] != ColorInterp.palette:
        packed = colours.packed(values.data) if len(bands) > 1 else values.data[0]
        if main := main_colours([Pixels(packed[None], valid)], is_lossy=is_lossy(dataset)):
            snapped, is_near = snap(packed[valid], main)
            return colours.unpacked(snapped[is_near]).T[: len(bands)], step**2
    return values.data[:, valid], step**2


def _scattered(storage: Storage, bands: list[int]) -> tuple[Array, int]:
    """Thinning would fetch every block."""
    file = RasterFile(storage, Report(), key="labels", bands=bands)
    whole = file.profile.grid.window
    weight = -(-len(whole.cells(CELL)) // MOST_REMOTE_CELLS)
    cells = islice(scattered_cells(whole, None), len(whole.cells(CELL)) // weight)
    reads = (file.read(cell) for cell, _ in cells)
    found = [v.reshape(len(bands), -1) if valid is None else v[:, valid] for v, valid in reads]
    return np.hstack(found), weight
