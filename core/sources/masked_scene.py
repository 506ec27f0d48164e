"""Read a scene's stored bands as physical values, with cloud and defective pixels missing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from .. import crs
from ..catalog.indices import INDEX_BANDS, compute_index, input_bands
from ..catalog.quality import Quality
from ..catalog.scaling import Scaling
from ..errors import InputError, join_names
from ..formats.tiff import Band
from ..grid import Array, Bools, Window
from ..raster.source import Pixels, Source, none_if_all_valid
from .base import MaskedImagery


class StoredBand(NamedTuple):
    """One band of a source. A stored value means `value * scale + offset`."""

    source: Source
    position: int = 0  # among the source's bands, from 0
    scale: float = 1.0
    offset: float = 0.0
    missing_values: tuple[float, ...] = ()  # such as NoData, and the value of a saturated pixel
    limits: tuple[float, float] | None = None  # the converted values are clipped to these

    def convert(self, pixels: Pixels) -> Array:
        """Return this band of its source's pixels as float32, with NaN where it is missing."""
        stored = pixels.values[self.position]
        values = Scaling(self.scale, self.offset).apply(stored)
        for missing in self.missing_values:
            values[stored == missing] = np.nan
        if pixels.valid is not None:
            values[~pixels.valid] = np.nan
        return values.clip(*self.limits) if self.limits else values


class MaskedScene(Source):
    """Bands and indices as float32. A pixel that is masked, or missing in any, is NaN in all.

    `stored` holds the scene's bands by name, all on one grid. It has the quality band, if there is
    one, under `quality.name`. `names` are the bands to read; an index that is not stored is
    computed.
    """

    def __init__(
        self,
        stored: Mapping[str, StoredBand],
        names: Sequence[str],
        quality: Quality | None,
        settings: MaskedImagery,
        title: str,
    ) -> None:
        require_bands(names, stored, title)
        self._stored, self._names, self._settings = dict(stored), tuple(names), settings
        self._quality = quality if quality and quality.name in stored else None
        if not self._quality:
            settings.check_without_quality_band(title)
        computed = [name for name in names if name not in stored]
        self._inputs = [name for name in stored if name in (*names, *input_bands(computed))]
        first = stored[self._inputs[0]].source.profile
        self.profile = replace(
            first,
            bands=tuple(map(Band, names)),
            dtype="float32",
            nodata=np.nan,
            product_id=title,
            categorical=frozenset(),
            notes={"nodata": "nan"} | (settings.masking_notes() if self._quality else {}),
        )
        self._buffer: Array = np.zeros(1, int)
        if settings.cloud_buffer:
            pixel_size = crs.pixel_metres(first.grid, (first.grid.width / 2, first.grid.height / 2))
            self._buffer = _disc_half_widths(settings.cloud_buffer, *pixel_size)

    def read(self, window: Window) -> Pixels:
        values, valid = self.read_unmasked(window)
        for band in values:
            valid &= np.isfinite(band)
        if not valid.all():
            values.transpose(1, 2, 0)[~valid] = np.nan
        return Pixels(values, none_if_all_valid(valid))

    def read_unmasked(self, window: Window) -> tuple[Array, Bools]:
        """Return the bands, each with only its own gaps, and where the quality band allows them."""

        @cache  # several bands can share a file
        def read(source: Source, part: Window) -> Pixels:
            return source.read(part)

        stored = {name: self._stored[name] for name in self._inputs}
        bands = {name: band.convert(read(band.source, window)) for name, band in stored.items()}
        values = self.profile.new_array(window.shape)
        for name, out in zip(self._names, values, strict=True):
            out[:] = bands[name] if name in bands else compute_index(name, bands)
        if not self._quality:
            return values, np.ones(window.shape, bool)
        # Cloud beyond the window casts its buffer into it.
        margin = max(len(self._buffer) - 1, int(self._buffer[0]))
        outer = window.padded(margin).intersection(self.profile.grid.window)
        band = self._stored[self._quality.name]
        masks = self._quality.masks(read(band.source, outer).values[band.position])
        masked = masks.missing
        if self._settings.mask_clouds:
            masked |= _dilate(masks.cloud, self._buffer)
        if self._settings.mask_snow:
            masked |= masks.snow
        return values, ~masked[window.slices_in(outer)]


def require_bands(names: Iterable[str], stored: Iterable[str], title: str) -> None:
    """Raise an InputError unless each name is a stored band, or an index of stored bands."""
    stored = list(stored)
    for name in (name for name in names if name not in stored):
        if missing := [band for band in input_bands([name]) if band not in stored]:
            reason = f", which {name} needs" if name in INDEX_BANDS else ""
            raise InputError(
                f"{title} has no {join_names(missing)}{reason}. It has {join_names(stored)}."
            )


def _disc_half_widths(radius: float, pixel_width: float, pixel_height: float) -> Array:
    """Return how many columns a disc reaches sideways, in its centre row and each row beyond."""
    radius *= 1 + 1e-9  # so that rounding does not lose the last whole pixel
    heights = np.arange(int(radius / pixel_height) + 1) * pixel_height
    return np.asarray(np.sqrt((radius**2 - heights**2).clip(0)) / pixel_width, int)


def _dilate(mask: Bools, half_widths: Array) -> Bools:
    """Return the pixels within a disc of any true pixel."""
    if not ((len(half_widths) > 1 or half_widths[0]) and mask.any()):
        return mask
    height, width = mask.shape
    cols, far = np.arange(width, dtype=np.int32), np.int32(2**30)
    left = np.maximum.accumulate(np.where(mask, cols, -far), axis=1)
    right = np.minimum.accumulate(np.where(mask, cols, far)[:, ::-1], axis=1)[:, ::-1]
    distance = np.minimum(cols - left, right - cols)  # to the nearest true pixel in the row
    dilated = np.zeros_like(mask)
    for rows, half_width in enumerate(half_widths[:height].tolist()):
        is_near = distance <= half_width
        dilated[rows:] |= is_near[: height - rows]
        dilated[: height - rows] |= is_near[rows:]
    return dilated
