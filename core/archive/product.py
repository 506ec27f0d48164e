"""The bands and indices that an archive stores for a sensor, computed from the raw values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..catalog.indices import compute_index, input_bands
from ..catalog.radar import to_decibels
from ..catalog.scaling import UNSCALED, Scaling
from ..catalog.scene import Scene
from ..catalog.sensors import DECIBEL_UNIT, Sensor
from ..formats.tiff import Band
from ..grid import Array
from .settings import Output, Request

BandSets = dict[str, list[Array]]  # by band set: "bands", "indices" or "qa"; each is one file

QA_DTYPE = "uint16"
FLOAT_RECORD: dict[str, Any] = {"dataType": "float32", "nodata": "NaN"}


def bands_to_read(output: Output | Product) -> tuple[str, ...]:
    """Return the output bands, plus those that the indices are computed from."""
    return tuple(dict.fromkeys((*output.bands, *input_bands(output.indices))))


@dataclass(frozen=True)
class Product:
    """The bands, indices and encoding of one sensor's files."""

    sensor: Sensor
    bands: tuple[str, ...]
    indices: tuple[str, ...]
    qa_set: str | None  # the band set that stores the quality band: "bands", "qa" or none
    is_native: bool  # whether it stores the provider's values, rather than float32 reflectance
    masks_cloud: bool
    in_decibels: bool
    masks_defects: bool = False  # in the bands too, and not only in the indices

    @classmethod
    def of(cls, request: Request, sensor: Sensor, scene: Scene | None = None) -> Product:
        """Return what a request stores for a sensor, or for one of its scenes."""
        output, qa_set = request.output, None
        if sensor.quality and output.qa_band:
            qa_set = "bands"
        elif sensor.quality and not request.is_composite:
            qa_set = "qa" if scene is None or sensor.qa in scene.assets else None
        is_native = output.encoding == "native"
        return cls(
            sensor,
            output.bands,
            output.indices,
            qa_set,
            is_native,
            request.masks_cloud,
            output.decibels,
        )

    @property
    def composite_input(self) -> Product:
        """The product that is stored for each scene until its composite is made."""
        bands = bands_to_read(self)
        return replace(
            self, bands=bands, indices=(), is_native=True, in_decibels=False, masks_defects=True
        )

    @property
    def quality_only(self) -> Product:
        return replace(self, bands=(), indices=())

    @property
    def assets(self) -> tuple[str, ...]:
        """The names of the bands that a scene must have."""
        bands = bands_to_read(self)
        qa = self.sensor.qa
        return (*bands, qa) if qa and (self.qa_set or self.masks_cloud) else bands

    @property
    def band_sets(self) -> dict[str, tuple[str, ...]]:
        """The names of each file's bands, by band set, in the order of a row's files."""
        names = {"bands": self.bands, "indices": self.indices, "qa": ()}
        if self.qa_set and self.sensor.qa:
            names[self.qa_set] += (self.sensor.qa,)
        return {band_set: members for band_set, members in names.items() if members}

    def file_bands(self, scalings: Mapping[str, Scaling]) -> dict[str, list[Band]]:
        """Return the bands of each file, by band set. `scalings` are those of the raw values."""
        stored = scalings if self.is_native else {}
        return {
            band_set: [Band(name, *stored.get(name, UNSCALED)) for name in names]
            for band_set, names in self.band_sets.items()
        }

    def fill_values(self, band_set: str) -> Array:
        """Return each band's fill value, for pixels outside the scene."""
        sensor, quality = self.sensor, self.sensor.quality
        dtype, nodata = (sensor.dtype, sensor.nodata) if self.is_native else ("float32", np.nan)
        values = [
            quality.fill if quality and name == quality.name else nodata
            for name in self.band_sets[band_set]
        ]
        return np.array(values, QA_DTYPE if band_set == "qa" else dtype)

    def from_raw(self, raw: Mapping[str, Array], scalings: Mapping[str, Scaling]) -> BandSets:
        """Mask and scale the raw bands, and compute the indices. `raw` has any quality band too."""
        sensor, quality = self.sensor, self.sensor.quality
        values = {band: raw[band] for band in bands_to_read(self)}
        qa = raw.get(sensor.qa or "")
        if quality and qa is not None and (self.masks_cloud or self.masks_defects):
            masks, nodata = quality.masks(qa), np.array(sensor.nodata, sensor.dtype)
            is_kept = masks.clear if self.masks_cloud else ~masks.missing
            values = {band: np.where(is_kept, array, nodata) for band, array in values.items()}
        if not self.is_native:
            values = {band: scalings[band].reflectance(values[band], sensor) for band in values}
        band_sets = self.from_bands(values)
        if quality and qa is not None:
            if self.indices:
                is_defective = quality.masks(qa).missing & (qa != quality.fill)
                for index in band_sets["indices"]:
                    index[is_defective] = np.nan
            if self.qa_set:
                band_sets.setdefault(self.qa_set, []).append(qa)
        return band_sets

    def from_bands(self, values: Mapping[str, Array]) -> BandSets:
        """Arrange the bands by band set, and compute the indices."""
        bands = [values[band] for band in self.bands]
        band_sets = {
            "bands": list(map(to_decibels, bands)) if self.in_decibels else bands,
            "indices": [compute_index(name, values) for name in self.indices],
        }
        return {band_set: arrays for band_set, arrays in band_sets.items() if arrays}

    def record(self) -> dict[str, Any]:
        """Return the manifest's band sets."""
        sensor, quality = self.sensor, self.sensor.quality
        stored, scaling = FLOAT_RECORD, UNSCALED
        unit = DECIBEL_UNIT if self.in_decibels else sensor.unit
        if self.is_native:
            nodata = "NaN" if np.isnan(sensor.nodata) else sensor.nodata
            stored = {"dataType": sensor.dtype, "nodata": nodata}
            scaling = Scaling(sensor.scale, sensor.offset)
            unit += " = value * scale + offset"
        common = {"role": sensor.role, **stored, **scaling._asdict(), "unit": unit}
        if self.is_native and (sensor.has_baselines or sensor.mapping):
            common["scaleOffsetVaries"] = "use each file's bandScaleOffset"
        band_sets = {
            "bands": [{"name": name, **common} for name in self.bands],
            "indices": [{"name": name, "role": "index", **FLOAT_RECORD} for name in self.indices],
        }
        if self.qa_set and quality:
            if self.qa_set == "qa":
                stored = {"dataType": QA_DTYPE, "nodata": quality.fill}
            band = {"name": quality.name, "role": "qa", **stored, **UNSCALED._asdict()}
            band_sets.setdefault(self.qa_set, []).append(band | {"qa": quality.record()})
        return {
            band_set: [{"index": number, **band} for number, band in enumerate(records, 1)]
            for band_set, records in band_sets.items()
        }
