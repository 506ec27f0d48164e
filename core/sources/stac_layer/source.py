"""A STAC layer as imagery that is mosaicked directly on the dataset's grid."""

import math

from shapely import Geometry

from ... import crs
from ...catalog import lonlat
from ...catalog.layers.reader import LayerReader
from ...catalog.layers.years import YearRequest
from ...errors import InputError
from ...formats.tiff import Band
from ...grid import Array, Grid
from ...raster.source import Profile, Source
from ...remedies import setting_name
from ..area import Area
from ..base import OpenContext
from .settings import LayerImagery

WORLD = Grid.from_bounds(crs.WGS84, (-180, -90, 180, 90))
YEAR_SETTING = setting_name("imagery.year", dock="'Year', under More about imagery")


class LayerSource:
    """The layer over the recipe's area or, without one, over the first source."""

    def __init__(self, settings: LayerImagery, context: OpenContext) -> None:
        self._settings, self._context, layer = settings, context, settings.stac_layer
        self._reader = LayerReader(settings, context.host, context.report, settings.bands or ())
        grid = self._grid_over(context.area) if context.area else WORLD
        bands = tuple(map(Band, self._reader.bands))
        nodata = math.nan if layer.nodata is None else layer.nodata
        self.profile = Profile(grid, bands, layer.dtype, nodata, self._reader.title, {})

    def on_grid(self, grid: Grid, area: Array | None) -> Source:
        if self._context.area is None:
            self._select(lonlat.from_bounds(grid.bounds, grid.crs))
        return self.on_other_grid(grid)

    def on_other_grid(self, grid: Grid) -> Source:
        return self._reader.on_grid(grid, self._settings.resampling)

    def _select(self, shape: Geometry) -> None:
        request = YearRequest(YEAR_SETTING, self._context.years, until=self._settings.until)
        self._reader.select(shape, request)

    def _grid_over(self, area: Area) -> Grid:
        """Choose the year, and return the layer's own pixel grid over the area."""
        if area.polygons:
            shape = lonlat.from_polygons(area.polygons.shapes, area.polygons.crs)
        else:
            shape = lonlat.from_bounds(area.box, area.box_crs)
        self._select(shape)
        base = self._settings.recorded_grid or self._reader.native_grid(shape)
        bounds = crs.project_bounds(area.box, area.box_crs, base.crs)
        if bounds is None:
            raise InputError(f"The area does not fit in {crs.display_name(base.crs)}.")
        left, bottom, right, top = bounds
        right = right + 360 if right < left else right  # across the antimeridian
        return base.crop(base.window_covering((left, bottom, right, top)).padded(1))
