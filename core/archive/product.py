"""The bands and indices that an archive stores for a sensor, computed from the raw values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..catalog.indices import compute_index, input_bands
from ..catalog.scaling import UNSCALED, Scaling
from ..catalog.sensors import Sensor
from ..formats.tiff import Band
from ..grid import Array
from .settings import Output, Request

BandSets = dict[str, list[Array]]  # by band set: "bands" or "indices", each of which is one file

FLOAT_RECORD: dict[str, Any] = {"dataType": "float32", "nodata": "NaN"}


def bands_to_read(output: Output | Product) -> tuple[str, ...]:
    """Return the output bands, plus those that the indices are computed from."""
    return input_bands((*output.bands, *output.indices))


@dataclass(frozen=True)
class Product:
    """The bands, indices and encoding of one sensor's files."""

    sensor: Sensor
    bands: tuple[str, ...]
    indices: tuple[str, ...]
    has_qa: bool  # whether the quality band is stored
    is_native: bool  # whether it stores the provider's integers, rather than float32 reflectance
    masks_cloud: bool

    @classmethod
    def of(cls, request: Request, sensor: Sensor) -> Product:
        output, masks_cloud = request.output, request.filters.pixel_cloud_mask
        is_native = output.encoding == "native"
        return cls(sensor, output.bands, output.indices, output.qa_band, is_native, masks_cloud)

    @property
    def composite_input(self) -> Product:
        """The product that is stored for each scene until its composite is made."""
        return replace(self, bands=bands_to_read(self), indices=(), is_native=True)

    @property
    def assets(self) -> tuple[str, ...]:
        """The names of the bands to download."""
        bands = bands_to_read(self)
        qa = self.sensor.qa
        return (*bands, qa) if qa and (self.has_qa or self.masks_cloud) else bands

    def file_bands(self, scaling: Scaling) -> dict[str, list[Band]]:
        """Return the bands of each file, by band set."""
        bands = [Band(name, *(scaling if self.is_native else UNSCALED)) for name in self.bands]
        if self.has_qa and self.sensor.qa:
            bands.append(Band(self.sensor.qa))
        band_sets = {"bands": bands, "indices": [Band(name) for name in self.indices]}
        return {band_set: members for band_set, members in band_sets.items() if members}

    def fill_values(self, band_set: str) -> Array:
        """Return each band's fill value, for pixels outside the scene."""
        if band_set == "indices":
            return np.full(len(self.indices), np.nan, np.float32)
        values = [0 if self.is_native else np.nan] * len(self.bands)
        if self.has_qa and self.sensor.quality:
            values.append(self.sensor.quality.fill)
        return np.array(values, np.uint16 if self.is_native else np.float32)

    def from_raw(self, raw: Mapping[str, Array], scaling: Scaling) -> BandSets:
        """Mask and scale the raw values of each band in `assets`, and compute the indices."""
        values = {band: raw[band] for band in bands_to_read(self)}
        if self.masks_cloud and (quality := self.sensor.quality):
            is_clear = quality.masks(raw[quality.name]).clear
            values = {band: array * is_clear for band, array in values.items()}
        if not self.is_native:
            values = {
                band: scaling.reflectance(array, self.sensor) for band, array in values.items()
            }
        band_sets = self.from_bands(values)
        if self.has_qa and self.sensor.qa:
            band_sets["bands"].append(raw[self.sensor.qa])
        return band_sets

    def from_bands(self, values: Mapping[str, Array]) -> BandSets:
        """Arrange the bands by band set, and compute the indices."""
        band_sets = {
            "bands": [values[band] for band in self.bands],
            "indices": [compute_index(name, values) for name in self.indices],
        }
        return {band_set: arrays for band_set, arrays in band_sets.items() if arrays}

    def record(self) -> dict[str, Any]:
        """Return the manifest's band sets."""
        sensor = self.sensor
        dtype_fields = {"dataType": "uint16", "nodata": 0} if self.is_native else FLOAT_RECORD
        scaling = Scaling(sensor.scale, sensor.offset) if self.is_native else UNSCALED
        unit = "surface reflectance" + (" = value * scale + offset" if self.is_native else "")
        common = {"role": "reflectance", **dtype_fields, **scaling._asdict(), "unit": unit}
        if self.is_native and sensor.has_baselines:
            common["scaleOffsetVaries"] = "use each file's bandScaleOffset"
        bands = [{"name": name, **common} for name in self.bands]
        if self.has_qa and sensor.quality:
            quality = {"role": "qa", **dtype_fields, **UNSCALED._asdict()}
            bands.append({"name": sensor.qa, **quality, "qa": sensor.quality.record()})
        indices = [{"name": name, "role": "index", **FLOAT_RECORD} for name in self.indices]
        return {
            band_set: [{"index": number, **band} for number, band in enumerate(records, 1)]
            for band_set, records in (("bands", bands), ("indices", indices))
        }
