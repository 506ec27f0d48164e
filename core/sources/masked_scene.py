"""Read a scene's stored bands as physical values, with cloud and defective pixels missing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from ..catalog.indices import INDEX_BANDS, compute_index, input_bands
from ..catalog.quality import Quality
from ..catalog.scaling import Scaling
from ..errors import InputError, join_names
from ..formats.tiff import Band
from ..grid import Array, Bools, Window
from ..raster.source import Pixels, Source, none_if_all_valid
from .base import MaskedImagery
from .quality_filter import QualityFilter


class StoredBand(NamedTuple):
    """One band of a source. A stored value means `value * scale + offset`."""

    source: Source
    position: int = 0  # among the source's bands, from 0
    scale: float = 1.0
    offset: float = 0.0
    missing_values: tuple[float, ...] = ()  # such as NoData, and the value of a saturated pixel
    limits: tuple[float, float] | None = None  # the converted values are clipped to these

    def convert(self, pixels: Pixels, out: Array | None = None) -> Array:
        """Return this band of its source's pixels as float32, with NaN where it is missing."""
        stored = pixels.values[self.position]
        values = Scaling(self.scale, self.offset).apply(stored, out)
        for missing in self.missing_values:
            values[stored == missing] = np.nan
        if pixels.valid is not None:
            values[~pixels.valid] = np.nan
        return values.clip(*self.limits, out=values) if self.limits else values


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
        self._stored, self._names = dict(stored), tuple(names)
        quality = quality if quality and quality.name in stored else None
        if not quality:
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
            notes={"nodata": "nan"} | (settings.masking_notes() if quality else {}),
        )
        self._filter = quality and QualityFilter(quality, settings, first.grid)

    def read(self, window: Window) -> Pixels:
        values, valid = self.read_unmasked(window)
        for band in values:
            valid &= np.isfinite(band)
        if not valid.all():
            np.copyto(values, np.nan, where=~valid)
        return Pixels(values, none_if_all_valid(valid))

    def read_unmasked(self, window: Window) -> tuple[Array, Bools]:
        """Return the bands, each with only its own gaps, and where the quality band allows them."""

        @cache  # several bands can share a file
        def read(source: Source, part: Window) -> Pixels:
            return source.read(part)

        # Each band is contiguous, as in its file, and is converted straight into its place.
        values = np.empty((len(self._names), *window.shape), np.float32)
        planes, bands = list(values), {}
        places = dict(zip(self._names, planes, strict=True))
        for name in self._inputs:
            band = self._stored[name]
            bands[name] = band.convert(read(band.source, window), places.get(name))
        for name, out in zip(self._names, planes, strict=True):
            if name not in bands:
                out[:] = compute_index(name, bands)
            elif out is not places[name]:  # a band that is named twice
                out[:] = bands[name]
        if not self._filter:
            return values, np.ones(window.shape, bool)
        qa = self._stored[self._filter.quality.name]
        kept = self._filter.kept(window, lambda part: read(qa.source, part).values[qa.position])
        return values, kept


def require_bands(names: Iterable[str], stored: Iterable[str], title: str) -> None:
    """Raise an InputError unless each name is a stored band, or an index of stored bands."""
    stored = list(stored)
    for name in (name for name in names if name not in stored):
        if missing := [band for band in input_bands([name]) if band not in stored]:
            reason = f", which {name} needs" if name in INDEX_BANDS else ""
            raise InputError(
                f"{title} has no {join_names(missing)}{reason}. It has {join_names(stored)}."
            )
