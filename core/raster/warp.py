"""Warp a source onto any grid.

An "operation" is a PROJ coordinate operation. A QGIS project can override the default one.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import rasterio
from rasterio.warp import Resampling, reproject

from .. import crs
from ..grid import Array, Bools, Floats, Grid, Window
from . import lattice
from .control_points import ControlPoints
from .nodata import has_data
from .raster_file import RasterFile
from .source import Pixels, Source, none_if_all_valid

MAX_TILE_SIZE, MIN_TILE_SIZE = 512, 8
MAX_SOURCE_TILE_SIZE = 2048  # limits memory when downsampling strongly
KERNEL_RADIUS = 3
EDGE_EPSILON = 1e-10  # a centre on a pixel's edge belongs to the pixel that starts there

PointTransform = Callable[[Floats], Floats]


def footprint(source: Grid, grid: Grid) -> Window:
    """Return the window of `grid` that `source` can touch."""
    bounds = crs.project_bounds(source.bounds, source.crs, grid.crs)
    if bounds is None or bounds[0] > bounds[2] or _is_global_and_overlaps(source, grid):
        return grid.window  # no valid box: past the horizon or across the antimeridian
    left, bottom, right, top = bounds
    wraps = crs.is_in_degrees(grid.crs) and not crs.is_in_degrees(source.crs)
    shifts = (0, -360, 360) if wraps else (0,)
    boxes = ((left + shift, bottom, right + shift, top) for shift in shifts)
    windows = [grid.window_covering(box).padded(1).intersection(grid.window) for box in boxes]
    return Window.union([window for window in windows if window.area] or windows[:1])


def _is_global_and_overlaps(source: Grid, grid: Grid) -> bool:
    """Return whether a near-global geographic source overlaps a projected grid.

    Its bounds are meaningless in a local CRS, so the grid's bounds are projected instead.
    """
    if not crs.is_in_degrees(source.crs) or crs.is_in_degrees(grid.crs):
        return False
    left, bottom, right, top = source.bounds
    box = crs.project_bounds(grid.bounds, grid.crs, source.crs)
    if box is None:
        return False
    west, south, east, north = box
    overlaps = any(west + shift < right and east + shift > left for shift in (0, 360, -360))
    return right - left > 90 and overlaps and south <= top and north >= bottom


def _operation_offset(source: Grid, grid: Grid, inverse: PointTransform) -> list[float]:
    """Return the offset between PROJ's default operation and `inverse` at the grid's centre."""
    centre = grid.to_world(np.array([(grid.width / 2, grid.height / 2)]))
    with np.errstate(invalid="ignore"):
        offset = (crs.project(centre, grid.crs, source.crs) - inverse(centre))[0]
    return [value if math.isfinite(value) else 0.0 for value in offset.tolist()]


def transform_margin(source: Grid, grid: Grid, inverse: PointTransform | None) -> int:
    """Return by how many source pixels `inverse` can differ from PROJ's default operation."""
    if inverse is None:
        return 0
    distance = math.hypot(*_operation_offset(source, grid, inverse))
    return 2 + math.ceil(2 * distance / min(source.pixel_size))


def rectify(file: RasterFile, source: Source | None = None) -> Source:
    """Warp a file by its control points, if need be. `source` is a wrapper of it to read from."""
    source, points = source or file, file.control_points
    grid = points and points.warped_grid(file.profile.grid)
    if not (points and grid):
        return source
    warped = _Rectified(source, grid, points)
    warped.profile = replace(warped.profile, parts=((file.profile.fingerprint, grid),))
    return warped


def to_grid(source: Source, grid: Grid, resampling: str) -> Source:
    """Return a source on `grid`. It is warped only if its pixels cannot be copied."""
    alignment = lattice.alignment(source.profile.grid, grid)
    if alignment and (alignment.factor == 1 or resampling == "nearest"):
        return lattice.Regridded(source, grid, alignment)
    return Warped(source, grid, resampling)


class Warped(Source):
    """A source reprojected onto a grid.

    Nearest neighbour is computed exactly for each pixel centre, and GDAL does the other methods.
    GDAL's result depends slightly on the window, so it always warps whole tiles of one fixed
    tiling. A pixel is then the same however the work is divided.
    """

    def __init__(
        self, source: Source, grid: Grid, resampling: str, inverse: PointTransform | None = None
    ) -> None:
        """`inverse` maps the grid's CRS to the source's, in place of PROJ's default operation."""
        self._source, self._resampling, self._inverse = source, resampling, inverse
        native = source.profile
        bands = range(len(native.bands))
        self._interpolated_bands = [
            b for b in bands if resampling != "nearest" and b not in native.categorical
        ]
        margin = transform_margin(native.grid, grid, inverse)
        self._footprint = footprint(native.grid.crop(native.grid.window.padded(margin)), grid)
        # PROJ returns longitudes from -180 to 180, but a source may count them from 0 to 360.
        left, _, right, _ = native.grid.bounds
        wraps = crs.is_in_degrees(native.grid.crs) and not crs.is_same(native.grid.crs, grid.crs)
        self._west = left if wraps and max(-left, right) > 180 else None
        self.profile = replace(
            native,
            grid=grid,
            block_shape=(MAX_TILE_SIZE, MAX_TILE_SIZE),
            notes=native.notes | {"warped": resampling if self._interpolated_bands else "nearest"},
        )
        self._scale = self._source_pixels_per_pixel()
        side = 2 ** int(math.log2(max(MAX_SOURCE_TILE_SIZE / self._scale, MIN_TILE_SIZE)))
        self._tile_size = min(side, MAX_TILE_SIZE)

    def read(self, window: Window) -> Pixels:
        values = self.profile.new_array(window.shape, self.profile.nodata or 0)
        valid = np.zeros(window.shape, bool)
        covered = window.intersection(self._footprint)
        for tile in covered.blocks(self._tile_size) if covered.area else ():
            part = tile.intersection(window)
            rows, cols = part.slices_in(window)
            if len(self._interpolated_bands) < len(values):
                self._sample_nearest(part, values[:, rows, cols], valid[rows, cols])
            if self._interpolated_bands:
                has_value = np.zeros(part.shape, bool)
                self._interpolate(tile, part, values[:, rows, cols], has_value)
                all_interpolated = len(self._interpolated_bands) == len(values)
                valid[rows, cols] = has_value if all_interpolated else has_value & valid[rows, cols]
        return Pixels(values, none_if_all_valid(valid))

    def _to_source(self, col_row: Array) -> Floats:
        """Convert pixel coordinates on the grid to pixel coordinates in the source."""
        native, grid = self._source.profile.grid, self.profile.grid
        with np.errstate(invalid="ignore"):
            xy = grid.to_world(col_row)
            points = self._inverse(xy) if self._inverse else crs.project(xy, grid.crs, native.crs)
            if self._west is not None:
                points[:, 0] = (points[:, 0] - self._west) % 360 + self._west
            return native.to_pixels(points)

    def _source_pixels_per_pixel(self) -> float:
        row, col, height, width = self._footprint
        centre = np.array([col + width / 2, row + height / 2])
        points = self._to_source(centre + np.array([(0, 0), (1, 0), (0, 1)]))
        if not np.isfinite(points).all():
            return 1.0
        return max(float(np.hypot(*(points[1:] - points[0]).T).max()), 1.0)

    def _sample_nearest(self, part: Window, values: Array, valid: Bools) -> None:
        rows, cols = np.mgrid[part.row : part.bottom, part.col : part.right] + 0.5
        points = self._to_source(np.column_stack([cols.ravel(), rows.ravel()]))
        col, row = np.floor(points + EDGE_EPSILON).T.reshape(2, *part.shape)
        native = self._source.profile.grid
        inside = (col >= 0) & (col < native.width) & (row >= 0) & (row < native.height)
        if not inside.any():
            return
        row, col = row[inside].astype(np.intp), col[inside].astype(np.intp)
        window = lattice.window_around(row, col)
        pixels, row, col = self._source.read(window), row - window.row, col - window.col
        values[:, inside] = pixels.values[:, row, col]
        valid[inside] = True if pixels.valid is None else pixels.valid[row, col]

    def _interpolate(self, tile: Window, part: Window, values: Array, valid: Bools) -> None:
        source_window = self._source_window(tile)
        if not source_window.area:
            return
        pixels = self._source.read(source_window)
        native, target = self._source.profile.grid.crop(source_window), self.profile.grid.crop(tile)
        if self._inverse:  # GDAL uses PROJ's default operation, so shift by the difference
            x, y = _operation_offset(native, target, self._inverse)
            a, b, c, d, e, f = native.transform
            native = replace(native, transform=(a, b, c + x, d, e, f + y))
        dtype = np.result_type(values.dtype, np.float32)
        with _memory_dataset(native, dtype) as src, _memory_dataset(target, dtype) as dst:
            for band in self._interpolated_bands:
                source_valid = has_data(pixels.values[band], self.profile.nodata)
                if pixels.valid is not None:
                    source_valid &= pixels.valid
                with_nan = np.where(source_valid, pixels.values[band], np.nan)
                src.write(with_nan[None].astype(dtype, copy=False))
                reproject(
                    rasterio.band(src, 1),
                    rasterio.band(dst, 1),
                    src_nodata=np.nan,
                    dst_nodata=np.nan,
                    resampling=Resampling[self._resampling],
                    # Otherwise GDAL guesses a scale per tile, and blurs tiles at the source's edge.
                    XSCALE=1 / self._scale,
                    YSCALE=1 / self._scale,
                )
                result = dst.read([1])[0][part.slices_in(tile)]
                has_value = ~np.isnan(result)
                values[band][has_value] = self._cast(result[has_value])
                valid |= has_value

    def _source_window(self, tile: Window) -> Window:
        """Return the window of the source that is needed to interpolate a tile."""
        steps = np.linspace(0, 1, 9)
        cols, rows = np.meshgrid(tile.col + steps * tile.width, tile.row + steps * tile.height)
        points = self._to_source(np.column_stack([cols.ravel(), rows.ravel()]))
        points = points[np.isfinite(points).all(axis=1)]
        if not len(points):
            return Window(row=0, col=0, height=0, width=0)
        left, top = map(math.floor, points.min(axis=0))
        right, bottom = map(math.ceil, points.max(axis=0))
        margin = math.ceil(KERNEL_RADIUS * self._scale)
        window = Window(row=top, col=left, height=bottom - top, width=right - left).padded(margin)
        return window.intersection(self._source.profile.grid.window)

    def _cast(self, numbers: Array) -> Array:
        dtype = np.dtype(self.profile.dtype)
        if dtype.kind == "f":
            return numbers
        # Cubic overshoot must not wrap around, or hit a NoData value at the type's limit.
        low, high, nodata = np.iinfo(dtype).min, np.iinfo(dtype).max, self.profile.nodata
        low = low + 1 if nodata == low else low
        high = high - 1 if nodata == high else high
        return np.clip(np.rint(numbers), low, high)


class _Rectified(Warped):
    """A source warped by its control points. Nearest neighbour keeps the measured values."""

    def __init__(self, source: Source, grid: Grid, points: ControlPoints) -> None:
        self._points = points
        super().__init__(source, grid, "nearest")
        self._footprint = grid.window

    def _to_source(self, col_row: Array) -> Floats:
        return self._points.to_pixels(self.profile.grid.to_world(col_row))


def _memory_dataset(grid: Grid, dtype: np.dtype[Any]) -> Any:
    """Return an in-memory dataset of one band.

    Given arrays, `reproject` would create its own datasets and change the global warning filters.
    """
    name = "/vsimem/patchmill-warp"  # rasterio may first delete any dataset of this name
    transform = rasterio.Affine(*grid.transform)
    return rasterio.open(name, "w+", "MEM", grid.width, grid.height, 1, grid.crs, transform, dtype)
