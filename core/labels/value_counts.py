"""Counting the values in a label raster, for the class table in the plugin's dock widget."""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import islice
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from rasterio.enums import ColorInterp

from ..errors import InputError
from ..grid import Array
from ..host import Host
from ..raster.raster_file import RasterFile, is_lossy, require_single_raster
from ..raster.remote.downloads import Downloads
from ..raster.sampling import SAMPLE_SIZE, sample_windows_in_area
from ..raster.source import Pixels
from ..raster.storage import Storage
from ..raster.truncation import require_not_truncated
from ..report import Report
from . import colours
from .category_names import category_names
from .classes import MAX_CLASSES, normalise
from .colours import main_colours, snap

MAX_PIXELS = 1 << 25  # a larger raster is sampled
MAX_REMOTE_WINDOWS = 64


class ValueCounts(NamedTuple):
    counts: Counter[str | None]  # features or pixels per value; None for a missing value
    names: dict[str, str]  # class names from the file, by value
    is_sample: bool = False
    colours: Mapping[str, str] = MappingProxyType({})  # as #rrggbb, by value


def count_raster_values(path: str, band: int | None, host: Host) -> ValueCounts:
    """Count the pixels of each value. Without a `band`, an RGB mask is counted by #rrggbb."""
    storage = Downloads(host).open_storage(path)
    with storage.open() as dataset:
        require_single_raster(dataset, storage.name, "labels")
        if (band or 1) > dataset.count:
            raise InputError(f"{storage.path} has no band {band}.")
        bands = [1, 2, 3] if band is None and colours.is_rgb(dataset) else [band or 1]
        require_not_truncated(dataset, storage)
        if storage.is_remote:
            pixels, pixels_per_sample = _read_sample_windows(storage, bands)
        else:
            pixels, pixels_per_sample = _read_decimated(dataset, bands)
    host.stop_if_cancelled()
    values = colours.pack(pixels) if len(bands) > 1 else pixels[0][np.isfinite(pixels[0])]
    unique, counts = np.unique(values, return_counts=True)
    if len(unique) > MAX_CLASSES + 1:
        return ValueCounts(Counter(), {})
    if len(bands) > 1 and colours.has_real_colour(unique.tolist()):
        keys = [colours.to_hex(value) if value else "0" for value in unique.tolist()]
        names = {key: key for key in keys if key != "0"}
    else:
        if len(bands) > 1:  # the bands hold class numbers, and only the first is used
            unique, counts = np.unique(pixels[0], return_counts=True)
        keys = [str(normalise(value)) for value in unique.tolist()]
        with storage.gdal_path() as name:
            names = category_names(name, bands[0])
    totals = zip(keys, (counts * pixels_per_sample).tolist(), strict=True)
    return ValueCounts(Counter(dict(totals)), names, pixels_per_sample > 1)


def _read_decimated(dataset: Any, bands: list[int]) -> tuple[Array, int]:
    """Return the valid pixels of a decimated read, by band, and how many pixels each represents."""
    step = math.ceil(math.sqrt(dataset.height * dataset.width / MAX_PIXELS))
    shape = len(bands), math.ceil(dataset.height / step), math.ceil(dataset.width / step)
    values = dataset.read(bands, out_shape=shape, masked=True)
    valid = np.asarray(~np.broadcast_to(values.mask, shape).all(axis=0))
    if values.dtype == "uint8" and dataset.colorinterp[bands[0] - 1] != ColorInterp.palette:
        packed = colours.pack(values.data) if len(bands) > 1 else values.data[0]
        if main := main_colours([Pixels(packed[None], valid)], is_lossy=is_lossy(dataset)):
            snapped, is_near = snap(packed[valid], main)
            return colours.unpack(snapped[is_near]).T[: len(bands)], step**2
    return values.data[:, valid], step**2


def _read_sample_windows(storage: Storage, bands: list[int]) -> tuple[Array, int]:
    """Like `_read_decimated`, but from sample windows: decimating would download every block."""
    file = RasterFile(storage, Report(), key="labels", bands=bands)
    window = file.profile.grid.window
    block_count = len(window.blocks(SAMPLE_SIZE))
    pixels_per_sample = math.ceil(block_count / MAX_REMOTE_WINDOWS)
    samples = islice(sample_windows_in_area(window, None), block_count // pixels_per_sample)
    reads = (file.read(sample) for sample, _ in samples)
    pixels = [v.reshape(len(bands), -1) if valid is None else v[:, valid] for v, valid in reads]
    return np.hstack(pixels), pixels_per_sample
