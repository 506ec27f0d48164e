"""Putting a source on any other grid."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import rasterio
from rasterio.warp import Resampling, reproject

from .. import crs
from ..grid import Array, Bools, Floats, Grid, Window
from . import lattice
from .control_points import ControlPoints
from .raster_file import RasterFile, has_data
from .source import Pixels, Source, none_if_all_valid

MAX_CELL_SIZE, MIN_CELL_SIZE = 512, 8
SOURCE_PIXELS_PER_CELL_SIDE = 2048  # bounds the memory when many source pixels make one
KERNEL_RADIUS = 3
EDGE_EPSILON = 1e-10  # a centre on a pixel's edge belongs to the pixel that starts there

PointTransform = Callable[[Floats], Floats]


def footprint(source: Grid, grid: Grid) -> Window:
    """Return the window of `grid` that `source` can touch."""
    bounds = crs.project_bounds(source.bounds, source.crs, grid.crs)
    if bounds is None or bounds[0] > bounds[2] or _is_global_and_overlaps(source, grid):
        return grid.window  # over the horizon or across 180 degrees: no box describes it
    left, bottom, right, top = bounds
    wraps = crs.is_in_degrees(grid.crs) and not crs.is_in_degrees(source.crs)
    boxes = (
        (left + turn, bottom, right + turn, top) for turn in (0, -360, 360)[: 3 if wraps else 1]
    )
    windows = [grid.window_covering(box).padded(1).intersection(grid.window) for box in boxes]
    return Window.union([window for window in windows if window.area] or windows[:1])


def _is_global_and_overlaps(source: Grid, grid: Grid) -> bool:
    """The box of a worldwide source means nothing in a local CRS, so ask the other way round."""
    if not crs.is_in_degrees(source.crs) or crs.is_in_degrees(grid.crs):
        return False
    left, bottom, right, top = source.bounds
    box = crs.project_bounds(grid.bounds, grid.crs, source.crs)
    if box is None or box[1] > top or box[3] < bottom:
        return False
    return right - left > 90 and any(
        box[0] + n < right and box[2] + n > left for n in (0, 360, -360)
    )


def _offset(source: Grid, grid: Grid, backward: PointTransform) -> list[float]:
    """Return how far PROJ's choice puts the grid's middle from where `backward` does."""
    middle = grid.to_world(np.array([(grid.width / 2, grid.height / 2)]))
    with np.errstate(invalid="ignore"):
        offset = (crs.project(middle, grid.crs, source.crs) - backward(middle))[0]
    return [value if math.isfinite(value) else 0.0 for value in offset.tolist()]


def transform_margin(source: Grid, grid: Grid, backward: PointTransform | None) -> int:
    """Return by how many of the source's pixels `backward` can differ from PROJ's choice."""
    if backward is None:
        return 0
    return 2 + math.ceil(2 * math.hypot(*_offset(source, grid, backward)) / min(source.pixel_size))


def rectify(file: RasterFile, source: Source | None = None) -> Source:
    """Return a file, or a `source` made from it, on a grid that follows its control points."""
    source = source or file
    grid = file.control_points and file.control_points.warped_grid(file.profile.grid)
    if not (file.control_points and grid):
        return source
    warped = _Rectified(source, grid, file.control_points)
    warped.profile = replace(warped.profile, parts=((file.profile.fingerprint, grid),))
    return warped


def to_grid(source: Source, grid: Grid, resampling: str) -> Source:
    """Return a source on a grid, warped only if its pixels cannot be kept."""
    fit = lattice.alignment(source.profile.grid, grid)
    if fit and (fit.factor == 1 or resampling == "nearest"):
        return lattice.Regridded(source, grid, fit)
    return Warped(source, grid, resampling)


class Warped(Source):
    """Nearest neighbour is exact for each pixel centre; GDAL does the other methods.

    GDAL's result depends a little on the window asked for, so it always gets whole cells of
    one fixed lattice, and a pixel is the same however the work is divided.
    """

    def __init__(
        self, source: Source, grid: Grid, resampling: str, backward: PointTransform | None = None
    ) -> None:
        """`backward` converts from the grid's CRS to the source's, in place of PROJ's choice."""
        self._source, self._resampling, self._backward = source, resampling, backward
        own = source.profile
        bands = range(len(own.bands))
        self._smooth = [b for b in bands if resampling != "nearest" and b not in own.categorical]
        slack = transform_margin(own.grid, grid, backward)
        self._reach = footprint(own.grid.crop(own.grid.window.padded(slack)), grid)
        # PROJ gives longitudes within 180 degrees, where such a source does not have them.
        left, _, right, _ = own.grid.bounds
        wraps = crs.is_in_degrees(own.grid.crs) and not crs.is_same(own.grid.crs, grid.crs)
        self._west = left if wraps and max(-left, right) > 180 else None
        self.profile = replace(
            own,
            grid=grid,
            block_shape=(MAX_CELL_SIZE, MAX_CELL_SIZE),
            notes=own.notes | {"warped": resampling if self._smooth else "nearest"},
        )
        self._scale = self._source_pixels_per_pixel()
        side = 2 ** int(math.log2(max(SOURCE_PIXELS_PER_CELL_SIDE / self._scale, MIN_CELL_SIZE)))
        self._cell_side = min(side, MAX_CELL_SIZE)

    def read(self, window: Window) -> Pixels:
        values = self.profile.new_array(window.shape, self.profile.nodata or 0)
        valid = np.zeros(window.shape, bool)
        reached = window.intersection(self._reach)
        for cell in reached.cells(self._cell_side) if reached.area else ():
            part = cell.intersection(window)
            rows, cols = part.slices_in(window)
            if len(self._smooth) < len(values):
                self._sample(part, values[:, rows, cols], valid[rows, cols])
            if self._smooth:
                filled = np.zeros(part.shape, bool)
                self._interpolate(cell, part, values[:, rows, cols], filled)
                has_all = len(self._smooth) == len(values)
                valid[rows, cols] = filled if has_all else filled & valid[rows, cols]
        return Pixels(values, none_if_all_valid(valid))

    def _to_source(self, col_row: Array) -> Floats:
        own, grid = self._source.profile.grid, self.profile.grid
        with np.errstate(invalid="ignore"):
            xy = grid.to_world(col_row)
            points = self._backward(xy) if self._backward else crs.project(xy, grid.crs, own.crs)
            if self._west is not None:
                points[:, 0] = (points[:, 0] - self._west) % 360 + self._west
            return own.to_pixels(points)

    def _source_pixels_per_pixel(self) -> float:
        row, col, height, width = self._reach
        centre = np.array([col + width / 2, row + height / 2])
        points = self._to_source(centre + np.array([(0, 0), (1, 0), (0, 1)]))
        if not np.isfinite(points).all():
            return 1.0
        return max(float(np.hypot(*(points[1:] - points[0]).T).max()), 1.0)

    def _sample(self, part: Window, values: Array, valid: Bools) -> None:
        rows, cols = np.mgrid[part.row : part.bottom, part.col : part.right] + 0.5
        found = self._to_source(np.column_stack([cols.ravel(), rows.ravel()]))
        col, row = np.floor(found + EDGE_EPSILON).T.reshape(2, *part.shape)
        own = self._source.profile.grid
        inside = (col >= 0) & (col < own.width) & (row >= 0) & (row < own.height)
        if not inside.any():
            return
        row, col = row[inside].astype(np.intp), col[inside].astype(np.intp)
        top, left = int(row.min()), int(col.min())
        needed = Window(
            row=top, col=left, height=int(row.max()) - top + 1, width=int(col.max()) - left + 1
        )
        read = self._source.read(needed)
        values[:, inside] = read.values[:, row - top, col - left]
        valid[inside] = True if read.valid is None else read.valid[row - top, col - left]

    def _interpolate(self, cell: Window, part: Window, values: Array, valid: Bools) -> None:
        needed = self._source_window(cell)
        if not needed.area:
            return
        read = self._source.read(needed)
        own, target = self._source.profile.grid.crop(needed), self.profile.grid.crop(cell)
        placing = rasterio.Affine(*own.transform)
        if self._backward:  # GDAL takes PROJ's choice, which is off by much the same in one cell
            placing = rasterio.Affine.translation(*_offset(own, target, self._backward)) * placing
        working = np.result_type(values.dtype, np.float32)
        for band in self._smooth:
            known = has_data(read.values[band], self.profile.nodata)
            if read.valid is not None:
                known &= read.valid
            result = np.full(cell.shape, np.nan, working)
            reproject(
                np.ascontiguousarray(np.where(known, read.values[band], np.nan), working),
                result,
                src_transform=placing,
                src_crs=own.crs,
                src_nodata=np.nan,
                dst_transform=rasterio.Affine(*target.transform),
                dst_crs=target.crs,
                dst_nodata=np.nan,
                resampling=Resampling[self._resampling],
                # Else GDAL guesses the scale per cell, and blurs those at the source's edge.
                XSCALE=1 / self._scale,
                YSCALE=1 / self._scale,
            )
            result = result[part.slices_in(cell)]
            filled = ~np.isnan(result)
            values[band][filled] = self._stored(result[filled])
            valid |= filled

    def _source_window(self, cell: Window) -> Window:
        steps = np.linspace(0, 1, 9)
        cols, rows = np.meshgrid(cell.col + steps * cell.width, cell.row + steps * cell.height)
        points = self._to_source(np.column_stack([cols.ravel(), rows.ravel()]))
        points = points[np.isfinite(points).all(axis=1)]
        if not len(points):
            return Window(row=0, col=0, height=0, width=0)
        left, top = map(math.floor, points.min(axis=0))
        right, bottom = map(math.ceil, points.max(axis=0))
        margin = math.ceil(KERNEL_RADIUS * self._scale)
        around = Window(row=top, col=left, height=bottom - top, width=right - left).padded(margin)
        return around.intersection(self._source.profile.grid.window)

    def _stored(self, numbers: Array) -> Array:
        dtype = np.dtype(self.profile.dtype)
        if dtype.kind == "f":
            return numbers
        # Cubic overshoot must neither wrap round nor land on a NoData at the type's limit.
        low, high, nodata = np.iinfo(dtype).min, np.iinfo(dtype).max, self.profile.nodata
        return np.clip(np.rint(numbers), low + (nodata == low), high - (nodata == high))


class _Rectified(Warped):
    """Each pixel takes the nearest one, so values stay as they were measured."""

    def __init__(self, source: Source, grid: Grid, points: ControlPoints) -> None:
        self._points = points
        super().__init__(source, grid, "nearest")
        self._reach = grid.window

    def _to_source(self, col_row: Array) -> Floats:
        return self._points.to_pixels(self.profile.grid.to_world(col_row))
