"""An archive's scenes and composites as sources of float32 reflectance."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ...archive.store import Row
from ...catalog.scaling import Scaling
from ...catalog.sensors import Sensor
from ...errors import InputError
from ...formats.tiff import Band
from ...grid import Array, Bools, Grid, Window
from ...raster.raster_file import RasterFile
from ...raster.sampling import sample_cells
from ...raster.source import Pixels, Profile, Source, none_if_all_valid
from ...raster.time_series import median
from ...raster.warp import footprint, to_grid
from ...report import Report


class RowSource(Source):
    """The files of one row. A pixel that is cloudy or missing in any band is NaN in all."""

    def __init__(
        self, folder: Path, row: Row, names: Sequence[str], sensor: Sensor, *, masks_cloud: bool
    ) -> None:
        self._sensor, self._masks_cloud = sensor, masks_cloud
        self._files: list[RasterFile] = []
        self._band_positions: dict[str, tuple[int, int]] = {}  # (file index, band index)
        self._scalings: dict[str, Scaling] = {}
        for record in row.get("files") or ():
            path = folder / record["path"]
            if not path.is_file():
                raise InputError(f"{path} is missing. Run the archive's request again to fetch it.")
            file = RasterFile(str(path), Report())
            file.ignore_nodata()
            bands = {band.name: band for band in file.profile.bands}
            if bands.keys() & {*names, sensor.qa}:
                self._band_positions |= {
                    name: (len(self._files), index) for index, name in enumerate(bands)
                }
                recorded = record.get("bandScaleOffset") or {}
                self._scalings |= {n: Scaling(*recorded.get(n, b[1:])) for n, b in bands.items()}
                self._files.append(file)
        if missing := [name for name in names if name not in self._band_positions]:
            raise InputError(f"The files of {row['key']} have no band named {missing[0]}.")
        grid = self._files[0].profile.grid
        self.profile = Profile(grid, tuple(map(Band, names)), "float32", np.nan, row["key"], {})

    def bands_with_data(self, grid: Grid) -> Iterator[Bools]:
        """Yield, for sample windows under a grid, which bands have any data there."""
        for cell in sample_cells(footprint(grid, self.profile.grid)):
            yield np.asarray(np.isfinite(self._reflectance(cell)[0]).any(axis=(1, 2)))

    def _reflectance(self, window: Window) -> tuple[Array, list[Array]]:
        """Return the chosen bands as reflectance, and each file's stored values."""
        stored = [file.read(window).values for file in self._files]
        values = self.profile.new_array(window.shape)
        for band, out in zip(self.profile.bands, values, strict=True):
            file, index = self._band_positions[band.name]
            raw = stored[file][index]
            is_reflectance = raw.dtype.kind == "f"
            out[:] = raw if is_reflectance else self._scalings[band.name].reflectance(raw)
        return values, stored

    def read(self, window: Window) -> Pixels:
        values, stored = self._reflectance(window)
        valid = np.asarray(~np.isnan(values).any(axis=0))
        if self._sensor.qa in self._band_positions:
            file, index = self._band_positions[self._sensor.qa]
            qa = np.nan_to_num(stored[file][index]).astype(np.uint16)
            valid &= self._sensor.valid_mask(qa)
            if self._masks_cloud:
                valid &= ~self._sensor.cloud_mask(qa)
        values[:, ~valid] = np.nan
        return Pixels(values, none_if_all_valid(valid))


class TimeStep(Source):
    """The median of some dates. Each date is a mosaic, in which the first valid pixel wins."""

    def __init__(
        self, dates: Sequence[Sequence[Source]], profile: Profile, resampling: str
    ) -> None:
        grid = profile.grid
        self.profile = profile
        self._dates = [
            [
                (to_grid(scene, grid, resampling), footprint(scene.profile.grid, grid))
                for scene in scenes
            ]
            for scenes in dates
        ]

    def read(self, window: Window) -> Pixels:
        layers = [self._mosaic(scenes, window) for scenes in self._dates]
        values = layers[0] if len(layers) == 1 else self.profile.new_array(window.shape, np.nan)
        if len(layers) > 1:
            for band, out in enumerate(values):
                out[:] = median([layer[band] for layer in layers])
        return Pixels(values, none_if_all_valid(~np.isnan(values[0])))

    def _mosaic(self, scenes: Sequence[tuple[Source, Window]], window: Window) -> Array:
        values = self.profile.new_array(window.shape, np.nan)
        for scene, extent in scenes:
            part = extent.intersection(window)
            rows, cols = part.slices_in(window)
            out = values[:, rows, cols]
            if part.area and (unfilled := np.isnan(out[0])).any():
                np.copyto(out, scene.read(part).values, where=unfilled)
        return values
