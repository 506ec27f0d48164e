"""The Z channel of a Limbo export: an elevation raster, warped onto each patch."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from ...collection.sites import Site
from ...errors import DatasetError, InputError
from ...grid import Array, Window
from ...raster.raster_file import has_data
from ...raster.source import Pixels, Source, combine_masks
from ...raster.warp import MAX_CELL_SIZE, to_grid
from ...report import Report
from ...sources.base import OpenContext
from ...sources.geotiff.settings import RasterImagery
from ...sources.geotiff.source import open_rasters
from ..job import Export
from ..patches import ExportPatch
from ..redact import redact_location

RESAMPLING = "bilinear"
CACHED_CELLS = 64


class _Heights(Source):
    """An elevation source as scaled float32, so that integer heights interpolate smoothly."""

    def __init__(self, source: Source) -> None:
        self._source, profile = source, source.profile
        self.profile = replace(profile, dtype="float32", nodata=np.nan, categorical=frozenset())

    def read(self, window: Window) -> Pixels:
        (values, valid), profile = self._source.read(window), self._source.profile
        known = combine_masks(valid, has_data(values[0], profile.nodata))
        heights = values.astype(np.float64) * profile.bands[0].scale + profile.bands[0].offset
        return Pixels(np.where(np.asarray(known), heights, np.nan).astype(np.float32), known)


class Elevation:
    """Reads the heights under each patch."""

    def __init__(self, export: Export) -> None:
        self._export, self._is_used, report = export, False, Report()
        settings = RasterImagery(path=(export.options.elevation,), resampling=RESAMPLING)
        source = open_rasters(settings, OpenContext(None, export.out, export.host, report))
        self._name = source.profile.product_id
        if (bands := len(source.profile.bands)) != 1:
            raise InputError(f"{self._name} has {bands} bands, but an elevation raster has one.")
        for warning in report.warnings:
            export.warn(warning)
        self._warped = {
            site: _warp_to_site(_Heights(source), site) for site in export.collection.sites
        }
        self._cell = lru_cache(CACHED_CELLS)(self._read_cell)
        # In rendered samples Z is the distance from the camera, which runs the other way.
        self.metadata = {"meaning": "elevation", "source": redact_location(self._name)}

    def read(self, patch: ExportPatch) -> Array:
        """Return float32 heights, with NaN where the raster has none and on unknown ground."""
        window = Window.from_shape([self._export.patch_size] * 2).shifted(
            patch.entry["row"], patch.entry["col"]
        )
        heights = np.empty(window.shape, np.float32)
        for cell in window.cells(MAX_CELL_SIZE):
            part = cell.intersection(window)
            heights[part.slices_in(window)] = self._cell(patch.site, cell)[part.slices_in(cell)]
        gaps = np.isnan(heights)
        self._export.count_loss(
            "Samples whose Z is NaN where the elevation has no value", int(gaps.any())
        )
        if not gaps.all():
            self._is_used = True
        if patch.view.known_ground:  # heights would reveal unlabelled objects too
            heights[~patch.valid_mask()] = np.nan
        return heights

    def require_used(self) -> None:
        if not self._is_used:
            raise InputError(f"{self._name} has no value under any patch. Check it and its CRS.")

    def _read_cell(self, site: Site, cell: Window) -> Array:
        source, heights = self._warped[site], np.full(cell.shape, np.nan, np.float32)
        if (part := cell.intersection(source.profile.grid.window)).area:
            values, valid = source.read(part)
            heights[part.slices_in(cell)] = np.where(
                True if valid is None else valid, values[0], np.nan
            )
        return heights


def _warp_to_site(source: Source, site: Site) -> Source:
    manifest, grid = site.manifest, site.manifest.grid
    if grid is None or not manifest.patch_size:
        raise DatasetError(
            f"The manifest in {manifest.folder} does not say where its patches lie, so they can "
            "be given no elevation."
        )
    extent = Window.union([grid.window, *map(manifest.window, manifest.entries)])
    return to_grid(source, replace(grid, height=extent.bottom, width=extent.right), RESAMPLING)
