"""An archive's scenes and composites as sources of float32 reflectance."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...archive.store import Row
from ...catalog.scaling import Scaling
from ...errors import InputError
from ...formats.tiff import Band
from ...grid import Array, Bools, Grid, Window
from ...raster.raster_file import RasterFile
from ...raster.sampling import sample_cells
from ...raster.source import Pixels, Profile, Source, none_if_all_valid
from ...raster.time_series import median
from ...raster.warp import footprint, to_grid
from ...report import Report
from .selection import ArchiveSelection


class RowSource(Source):
    """The files of one row. A pixel that is cloudy or missing in any band is NaN in all."""

    def __init__(self, row: Row, selection: ArchiveSelection) -> None:
        settings, names, sensor = selection.settings, selection.bands, selection.sensor
        self._sensor, self._masks_cloud = sensor, settings.mask_clouds
        self._files: list[RasterFile] = []
        self._scalings: dict[str, Scaling] = {}
        for record in row.get("files") or ():
            path = settings.path / record["path"]
            if not path.is_file():
                raise InputError(f"{path} is missing. Run the archive's request again to fetch it.")
            file = RasterFile(str(path), Report())
            file.ignore_nodata()
            bands = {band.name: band for band in file.profile.bands}
            if bands.keys() & {*names, sensor.qa}:
                recorded = record.get("bandScaleOffset") or {}
                self._scalings |= {n: Scaling(*recorded.get(n, b[1:])) for n, b in bands.items()}
                self._files.append(file)
        if missing := [name for name in names if name not in self._scalings]:
            raise InputError(f"The files of {row['key']} have no band named {missing[0]}.")
        grid = self._files[0].profile.grid
        self.profile = Profile(grid, tuple(map(Band, names)), "float32", np.nan, row["key"], {})

    def bands_with_data(self, grid: Grid) -> Iterator[Bools]:
        """Yield, for sample windows under a grid, which bands have any data there."""
        for cell in sample_cells(footprint(grid, self.profile.grid)):
            yield np.asarray(np.isfinite(self._reflectance(cell)[0]).any(axis=(1, 2)))

    def _reflectance(self, window: Window) -> tuple[Array, dict[str, Array]]:
        """Return the chosen bands as reflectance, and the stored values of all bands by name."""
        stored = {
            band.name: raw
            for file in self._files
            for band, raw in zip(file.profile.bands, file.read(window).values, strict=True)
        }
        values = self.profile.new_array(window.shape)
        for band, out in zip(self.profile.bands, values, strict=True):
            raw = stored[band.name]
            out[:] = raw if raw.dtype.kind == "f" else self._scalings[band.name].reflectance(raw)
        return values, stored

    def read(self, window: Window) -> Pixels:
        values, stored = self._reflectance(window)
        valid = np.asarray(~np.isnan(values).any(axis=0))
        if self._sensor.qa in stored:
            qa = np.nan_to_num(stored[self._sensor.qa]).astype(np.uint16)
            valid &= self._sensor.valid_mask(qa)
            if self._masks_cloud:
                valid &= ~self._sensor.cloud_mask(qa)
        values[:, ~valid] = np.nan
        return Pixels(values, none_if_all_valid(valid))


class TimeStep(Source):
    """The median of some dates. Each date is a mosaic, in which the first valid pixel wins."""

    def __init__(self, dates: list[list[RowSource]], profile: Profile, resampling: str) -> None:
        self.profile, grid = profile, profile.grid
        self._dates = [
            [(to_grid(s, grid, resampling), footprint(s.profile.grid, grid)) for s in scenes]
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
