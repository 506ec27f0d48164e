"""A product's bands as one source. A pixel is missing if any band lacks it, or it is masked."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...catalog.indices import INDEX_BANDS, compute_index
from ...formats.tiff import Band
from ...grid import Bools, Window
from ...raster.band_contents import require_data_in_every_band
from ...raster.sampling import sample_windows
from ...raster.source import Pixels, Source, combine_masks, none_if_all_valid
from ..area import Area
from ..units import unit_notes
from .clouds import SceneMask


class ProductInfo(NamedTuple):
    """A product's identity, for the stack's profile."""

    source_type: str
    product_id: str
    fingerprint: dict[str, Any]
    attribution: str | None
    versions: object  # identifies its files' contents, which can change under the same name
    local_files: tuple[Path, ...] = ()
    day: str | None = None  # of the acquisition, as YYYY-MM-DD


class IndexBand(Source):
    """A spectral index. `bands` has its inputs by name, as reflectance on one grid."""

    def __init__(self, name: str, bands: Mapping[str, Source]) -> None:
        self._name, self._inputs = name, {band: bands[band] for band in INDEX_BANDS[name]}
        self.profile = replace(bands[INDEX_BANDS[name][0]].profile, bands=(Band(name),))

    def read(self, window: Window) -> Pixels:
        inputs = {band: source.read(window) for band, source in self._inputs.items()}
        index = compute_index(self._name, {band: read.values[0] for band, read in inputs.items()})
        return Pixels(index[None], reduce(combine_masks, (read.valid for read in inputs.values())))


class BandStack(Source):
    """Stacks sources that share one grid. Masked pixels are set to `nodata`, if it is given."""

    def __init__(
        self,
        layers: Sequence[Source],
        mask: SceneMask | None,
        info: ProductInfo,
        area: Area | None,
        nodata: float | None = None,
    ) -> None:
        self._layers, self._mask = layers, mask
        profiles = [layer.profile for layer in layers]
        is_categorical = [n in p.categorical for p in profiles for n in range(len(p.bands))]
        fingerprint = dict(info.fingerprint)
        notes = {key: note for profile in profiles for key, note in profile.notes.items()}
        if mask:
            fingerprint |= mask.fingerprint
            notes |= mask.notes
        if nodata is not None:  # only reflectance has one, and stored values do not
            notes |= unit_notes(info.product_id)
        if info.day:
            notes["date"] = info.day
        notes["parts_sha256"] = hashlib.sha256(repr(info.versions).encode()).hexdigest()
        self.profile = replace(
            profiles[0],
            source_type=info.source_type,
            product_id=info.product_id,
            fingerprint=fingerprint,
            credit=info.attribution,
            years=(int(info.day[:4]),) if info.day else (),
            bands=tuple(band for profile in profiles for band in profile.bands),
            dtype=np.result_type(*(profile.dtype for profile in profiles)).name,
            nodata=nodata,
            categorical=frozenset(np.flatnonzero(is_categorical).tolist()),
            notes=notes,
            part_files=(info.local_files,),
            parts=(([info.product_id, fingerprint], profiles[0].grid),),
        )
        self._area_window = area.window(self.profile) if area else self.profile.grid.window
        self._bands_checked = False

    def _check_every_band(self) -> None:
        """Raise if a band is empty over the area, since every pixel would then be missing."""
        names = [layer.profile.bands[0].name for layer in self._layers]
        windows = sample_windows(self._area_window)
        samples = (
            _layers_with_data([layer.read(window).valid for layer in self._layers])
            for window in windows
        )
        require_data_in_every_band(samples, names, self.profile.product_id)
        self._bands_checked = True

    def read(self, window: Window) -> Pixels:
        values, masks, next_band = self.profile.new_array(window.shape), [], 0
        for layer in self._layers:
            pixels = layer.read(window)
            values[next_band : next_band + len(pixels.values)] = pixels.values
            masks.append(pixels.valid)
            next_band += len(pixels.values)
        # The check downloads samples, so it runs only once a read finds an empty band.
        if not self._bands_checked and _some_but_not_all(_layers_with_data(masks)):
            self._check_every_band()
        valid = reduce(combine_masks, masks)
        if self._mask:
            is_clear = self._mask.clear(window)
            if self.profile.nodata is not None:
                values[:, ~is_clear] = self.profile.nodata
            valid = combine_masks(valid, is_clear)
        return Pixels(values, none_if_all_valid(valid))


def _some_but_not_all(flags: Bools) -> bool:
    return bool(flags.any() and not flags.all())


def _layers_with_data(masks: Sequence[Bools | None]) -> Bools:
    return np.array([valid is None or valid.any() for valid in masks])
