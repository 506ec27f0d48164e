"""Transforming points and shapes from one CRS to the CRS of a grid."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from .. import crs
from ..grid import Array, Bools, Floats, Grid
from . import antimeridian, densify, geometry
from .operations import OperationStep

MIN_CURVE_RADIUS = 50_000  # metres; the radius of a parallel half a degree from a pole
MAX_DISTANCE_METRES = 2e6  # beyond this, the imagery's projection may be undefined
MAX_EDGE_SPAN = 300  # degrees; a longer edge is assumed to cross the antimeridian


@dataclass(frozen=True)
class GridTransformer:
    """Transforms coordinates from `source` to the grid's CRS, and densifies edges that curve."""

    source: str
    grid: Grid
    steps: tuple[OperationStep, ...]  # for vertices
    to_map: tuple[OperationStep, ...] = ()  # to the map (project) CRS, in which edges are straight
    from_map: tuple[OperationStep, ...] = ()  # from that CRS to the grid's

    @classmethod
    def direct(cls, source: str, grid: Grid) -> GridTransformer:
        """Return a transformer with PROJ's choice of operation, and edges straight in `source`."""
        steps = () if crs.is_same(source, grid.crs) else (OperationStep(source, grid.crs),)
        return cls(source, grid, steps, (), steps)

    @property
    def is_direct(self) -> bool:
        """Whether points are transformed exactly as by `crs.project`."""
        return self.steps == GridTransformer.direct(self.source, self.grid).steps

    def forward(self, xy: Floats) -> Floats:
        """Transform (n, 2) coordinates to the grid's CRS. Those that fail become infinite."""
        converted = _apply_steps(self.steps, xy)
        if self.steps and self._is_geographic_grid and crs.is_in_degrees(self.source):
            converted[:, 0] = antimeridian.nearest_longitudes(converted[:, 0], xy[:, 0])
        return converted

    def backward(self, xy: Floats) -> Floats:
        """Transform (n, 2) coordinates from the grid's CRS to `source`."""
        return _apply_steps((step.inverse for step in reversed(self.steps)), xy)

    def transform_shapes(self, shapes: Array) -> tuple[Array, Bools]:
        """Transform polygons, single lines and points. Also return which ones succeeded."""
        if self._has_seam_at_180 and len(shapes):
            shapes = antimeridian.wrap_shapes(shapes, -180, 180)
        succeeded: Bools = np.ones(len(shapes), bool)
        projected, forward = shapes, self.forward
        if self.steps and len(shapes):
            projected, succeeded = geometry.transform_vertices(shapes, forward)
            if len(huge_index := self._find_huge(shapes, projected, succeeded)):
                shapes = shapes.copy()
                shapes[huge_index] = self._clip_to_surroundings(shapes[huge_index])
                projected[huge_index], succeeded[huge_index] = geometry.transform_vertices(
                    shapes[huge_index], forward
                )
        is_long = succeeded & self.may_bend(shapely.bounds(projected).T)
        for dimension in (geometry.LINE, geometry.POLYGON) if is_long.any() else ():
            index = np.flatnonzero(is_long & (shapely.get_dimensions(shapes) == dimension))
            if len(index):
                projected = projected.copy()
                projected[index] = self._densify(shapes[index], projected[index])
        if self._is_geographic_grid and len(shapes):
            projected = antimeridian.wrap_shapes(projected, *self.grid.bounds[::2])
        return projected, succeeded

    def may_bend(self, bounds: Floats) -> Bools:
        """Return which (4, n) bounds in the grid's CRS are large enough for an edge to bend."""
        with np.errstate(invalid="ignore"):
            size = np.hypot(*(bounds[2:] - bounds[:2]))
            return np.asarray(size > (self._max_straight_length if self.from_map else math.inf))

    def _find_huge(self, original: Array, projected: Array, succeeded: Bools) -> Array:
        """Return the index of polygons, such as an ocean, that are too large to project whole."""
        if self._is_geographic_grid:
            return np.zeros(0, int)
        is_huge = ~succeeded | _is_huge(projected, self.grid.crs)
        index = np.flatnonzero(is_huge & (shapely.get_dimensions(original) == geometry.POLYGON))
        return index[_is_huge(original[index], self.source)]

    def _clip_to_surroundings(self, original: Array) -> Array:
        """Clip polygons to a wide box around the imagery. Those that miss it are unchanged."""
        extent = crs.project_bounds(self.grid.bounds, self.grid.crs, self.source)
        if extent is None or extent[2] - extent[0] > _max_distance(self.source) * 4:
            return original
        padding = np.multiply((-1, -1, 1, 1), _max_distance(self.source))
        left, bottom, right, top = np.add(extent, padding)
        clipped = original
        if crs.is_in_degrees(self.source):
            if extent[0] > extent[2]:  # the imagery crosses the antimeridian
                right += 360
            clipped = antimeridian.wrap_shapes(original, left, right)
        box = shapely.box(left, bottom, right, top)
        clipped = geometry.keep_polygons(shapely.intersection(geometry.repair(clipped), box))
        if self._has_seam_at_180:
            clipped = antimeridian.wrap_shapes(clipped, -180, 180)
        return np.where(shapely.is_empty(clipped), original, clipped)

    def _densify(self, original: Array, projected: Array) -> Array:
        """Add vertices to the edges that bend noticeably near the imagery."""
        paths = densify.Paths(original)
        xy = shapely.get_coordinates(projected)
        is_changed = np.zeros(len(original), bool)
        if self._is_geographic_grid and not crs.is_in_degrees(self.source):
            turns = self._turns_across_180(paths, xy)
            xy[:, 0] += 360 * turns
            is_changed[paths.geometry_index[turns != 0]] = True
        ends = np.column_stack([paths.edge_starts, paths.edge_starts + 1])
        edges = _Edges(self, paths.xy[ends], xy[ends])
        shape_of_edge = paths.geometry_index[paths.edge_starts]

        # Skip shapes far from the imagery. In a nationwide layer, most are.
        margin = np.zeros(len(original))
        np.maximum.at(margin, shape_of_edge, 2 * edges.bend)
        bounds, grid_bounds = shapely.bounds(projected), np.array(self.grid.bounds)
        gaps = np.maximum(bounds[:, :2] - grid_bounds[2:], grid_bounds[:2] - bounds[:, 2:])
        # Longitudes are not wrapped yet, so on a geographic grid only latitudes are compared.
        gap = gaps[:, 1] if self._is_geographic_grid else gaps.max(axis=1)
        is_near = gap <= margin + self._max_straight_length
        bent_edges = np.flatnonzero((edges.bend > 0) & is_near[shape_of_edge])
        is_changed[shape_of_edge[bent_edges]] = True
        if not is_changed.any():
            return projected
        edge, points = densify.subdivide(
            edges.interpolate, bent_edges, xy[ends[bent_edges]], self.pixel_size
        )
        return np.where(
            is_changed, paths.with_vertices(xy, paths.edge_starts[edge], points), projected
        )

    def _turns_across_180(self, paths: densify.Paths, xy: Floats) -> Floats:
        """Return the multiples of 360 to add to each longitude, so that shapes stay continuous."""
        deltas = np.diff(xy[:, 0])
        jumps = np.flatnonzero((np.abs(deltas) > 180) & (np.diff(paths.geometry_index) == 0))
        middle = self.forward((paths.xy[jumps] + paths.xy[jumps + 1]) / 2)[:, 0]
        # A real jump over 180° has its midpoint far from the average of its ends.
        jumps = jumps[np.abs(middle - xy[jumps, 0] - deltas[jumps] / 2) > np.abs(deltas[jumps]) / 4]
        change = np.zeros(len(xy))
        change[jumps + 1] = -np.sign(deltas[jumps])
        turns = change.cumsum()
        turns -= turns[np.searchsorted(paths.geometry_index, paths.geometry_index)]
        # A ring around a pole would no longer close, so leave its shape unchanged.
        net_turns = np.bincount(
            paths.path_index[paths.edge_starts],
            change[paths.edge_starts + 1],
            paths.path_index[-1] + 1,
        )
        polar_shapes = paths.geometry_index[net_turns[paths.path_index] != 0]
        return np.where(np.isin(paths.geometry_index, polar_shapes), 0, turns)

    @cached_property
    def pixel_size(self) -> float:
        return min(self.grid.pixel_size)

    @cached_property
    def _max_straight_length(self) -> float:
        """The length, in the grid's units, up to which no edge bends noticeably."""
        radius = MIN_CURVE_RADIUS / crs.metres_per_unit(self.grid.crs, 0)[1]
        return math.sqrt(8 * radius * densify.BEND_THRESHOLD_PIXELS * self.pixel_size)

    @cached_property
    def _is_geographic_grid(self) -> bool:
        return crs.is_in_degrees(self.grid.crs)

    @cached_property
    def _has_seam_at_180(self) -> bool:
        """Whether the source is geographic and the grid's CRS ends at 180°, like Mercator."""
        if self._is_geographic_grid or not crs.is_in_degrees(self.source):
            return False
        before, west, east = self.forward(np.array([(179.0, 0.0), (179.9, 0.0), (-179.9, 0.0)]))
        with np.errstate(invalid="ignore"):
            return bool(np.hypot(*(east - west)) > 10 * np.hypot(*(west - before)))


class _Edges:
    """Edges, given by their (n, 2, 2) end points in the source CRS and in the grid's CRS."""

    def __init__(self, transformer: GridTransformer, original: Floats, projected: Floats) -> None:
        self._transformer, self._projected = transformer, projected
        corners = np.concatenate([projected.min(axis=1), projected.max(axis=1)], axis=1)
        long_edges = np.flatnonzero(transformer.may_bend(corners.T))
        self._on_map = np.zeros_like(original)
        on_map = _apply_steps(transformer.to_map, original[long_edges].reshape(-1, 2))
        self._on_map[long_edges] = on_map.reshape(-1, 2, 2)
        is_continuous = self._are_continuous(original[long_edges], self._on_map[long_edges])
        long_edges = long_edges[is_continuous]
        fractions = np.zeros(len(long_edges)), np.ones(len(long_edges))
        bend = densify.deviations(self.interpolate, long_edges, *fractions, projected[long_edges])
        self.bend = np.zeros(len(original))  # 0 for edges that need no more vertices
        threshold = densify.BEND_THRESHOLD_PIXELS * transformer.pixel_size
        self.bend[long_edges] = np.where(bend > threshold, bend, 0)

    def interpolate(self, index: Array, fractions: Floats) -> Floats:
        xy = _apply_steps(self._transformer.from_map, _interpolate(self._on_map[index], fractions))
        if crs.is_in_degrees(self._transformer.grid.crs):
            on_chord = _interpolate(self._projected[index], fractions)
            xy[:, 0] = antimeridian.nearest_longitudes(xy[:, 0], on_chord[:, 0])
        return xy

    def _are_continuous(self, original: Floats, on_map: Floats) -> Bools:
        """Return which edges do not cross the map's seam, and so do not wrap around the world."""
        is_continuous = np.ones(len(original), bool)
        with np.errstate(invalid="ignore"):
            if crs.is_in_degrees(self._transformer.source):
                span = np.abs(original[:, 1, 0] - original[:, 0, 0])
                is_continuous &= (span <= MAX_EDGE_SPAN) | (span >= 360)
            if self._transformer.to_map:
                middle = _apply_steps(self._transformer.to_map, original.mean(axis=1))
                offset = np.linalg.norm(middle - on_map.mean(axis=1), axis=1)
                is_continuous &= offset < 0.4 * np.linalg.norm(on_map[:, 1] - on_map[:, 0], axis=1)
        return is_continuous


def _max_distance(crs_name: str) -> float:
    return MAX_DISTANCE_METRES / crs.metres_per_unit(crs_name, 0)[1]


def _is_huge(shapes: Array, crs_name: str) -> Bools:
    bounds = shapely.bounds(shapes)
    with np.errstate(invalid="ignore"):
        size = (bounds[:, 2:] - bounds[:, :2]).max(axis=1)
        is_plausible = size < 1000 * MAX_DISTANCE_METRES
        return np.asarray(is_plausible & (size > 2 * _max_distance(crs_name)))


def _interpolate(ends: Floats, fractions: Floats) -> Floats:
    return np.asarray(ends[:, 0] + (ends[:, 1] - ends[:, 0]) * fractions[:, None])


def _apply_steps(steps: Iterable[OperationStep], xy: Floats) -> Floats:
    for step in steps:
        xy = step(xy)
    return xy
