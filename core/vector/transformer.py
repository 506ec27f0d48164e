"""The way from one CRS onto a grid: for points, and for shapes with their long edges."""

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

MIN_CURVE_RADIUS = 50_000  # metres: of the curve that an edge becomes, half a degree from a pole
MAX_DISTANCE_METRES = 2e6  # further from the imagery, its projection may make no sense
MAX_EDGE_SPAN = 300  # degrees: an edge that spans more is meant to cross 180 degrees


@dataclass(frozen=True)
class GridTransformer:
    source: str
    grid: Grid
    steps: tuple[OperationStep, ...]  # for vertices
    to_map: tuple[OperationStep, ...] = ()  # to the CRS in which edges are straight
    from_map: tuple[OperationStep, ...] = ()  # from there to the grid

    @classmethod
    def direct(cls, source: str, grid: Grid) -> GridTransformer:
        """Return PROJ's own choice, with edges that are straight in `source`."""
        steps = () if crs.is_same(source, grid.crs) else (OperationStep(source, grid.crs),)
        return cls(source, grid, steps, (), steps)

    @property
    def is_direct(self) -> bool:
        """Whether points go where `crs.project` puts them."""
        return self.steps == GridTransformer.direct(self.source, self.grid).steps

    def forward(self, xy: Floats) -> Floats:
        """Convert (n, 2) coordinates to the grid's CRS. Those with no place become infinite."""
        converted = _apply_steps(self.steps, xy)
        if self.steps and self._is_geographic_grid and crs.is_in_degrees(self.source):
            converted[:, 0] = antimeridian.nearest_longitudes(converted[:, 0], xy[:, 0])
        return converted

    def backward(self, xy: Floats) -> Floats:
        """Convert (n, 2) coordinates from the grid's CRS."""
        return _apply_steps((step.inverse for step in reversed(self.steps)), xy)

    def transform_shapes(self, shapes: Array) -> tuple[Array, Bools]:
        """Convert polygons, single lines and points. Also return which have a place."""
        if self._is_cut_at_180 and len(shapes):
            shapes = antimeridian.wrap_shapes(shapes, -180, 180)
        fits: Bools = np.ones(len(shapes), bool)
        placed = shapes
        if self.steps and len(shapes):
            placed, fits = geometry.transform_vertices(shapes, self.forward)
            if len(vast := self._find_huge(shapes, placed, fits)):
                shapes = shapes.copy()
                shapes[vast] = self._clip_to_surroundings(shapes[vast])
                placed[vast], fits[vast] = geometry.transform_vertices(shapes[vast], self.forward)
        is_long = fits & self.may_bend(shapely.bounds(placed).T)
        for dimension in (geometry.LINE, geometry.POLYGON) if is_long.any() else ():
            index = np.flatnonzero(is_long & (shapely.get_dimensions(shapes) == dimension))
            if len(index):
                placed = placed.copy()
                placed[index] = self._densify(shapes[index], placed[index])
        if self._is_geographic_grid and len(shapes):
            placed = antimeridian.wrap_shapes(placed, *self.grid.bounds[::2])
        return placed, fits

    def may_bend(self, bounds: Floats) -> Bools:
        """Say which of (4, n) bounds on the grid are large enough for an edge to bend."""
        with np.errstate(invalid="ignore"):
            size = np.hypot(*(bounds[2:] - bounds[:2]))
            return np.asarray(size > (self._max_straight_length if self.from_map else math.inf))

    def stay_as_they_are(self, own: Floats, placed: Floats, bounds: Floats) -> Bools:
        """Say for which (n, points, 2) rings `place` would do no more than `forward` did."""
        stay = np.ones(len(own), bool)
        if (is_long := self.may_bend(bounds)).any():
            pairs = (np.stack([r[:, :-1], r[:, 1:]], 2) for r in (own[is_long], placed[is_long]))
            bend = _Edges(self, *(pair.reshape(-1, 2, 2) for pair in pairs)).bend
            stay[is_long] = ~bend.reshape(is_long.sum(), -1).any(axis=1)
        with np.errstate(invalid="ignore"):
            if self._is_geographic_grid:
                west, east = self.grid.bounds[::2]
                stay &= (bounds[0] + 360 >= east) & (bounds[2] - 360 <= west)
                stay &= bounds[2] - bounds[0] <= 180
            elif self._is_cut_at_180:
                stay &= np.abs(own[..., 0]).max(axis=1) <= 180
        return stay

    def _find_huge(self, own: Array, placed: Array, fits: Bools) -> Array:
        """Return the index of polygons, such as an ocean, that a projection cannot take whole."""
        if self._is_geographic_grid:
            return np.zeros(0, int)
        is_vast = ~fits | _is_huge(placed, self.grid.crs)
        index = np.flatnonzero(is_vast & (shapely.get_dimensions(own) == geometry.POLYGON))
        return index[_is_huge(own[index], self.source)]

    def _clip_to_surroundings(self, own: Array) -> Array:
        """Cut polygons to the imagery's wider surroundings, if they reach those."""
        seen = crs.project_bounds(self.grid.bounds, self.grid.crs, self.source)
        if seen is None or seen[2] - seen[0] > _max_distance(self.source) * 4:
            return own
        left, bottom, right, top = np.add(
            seen, np.multiply((-1, -1, 1, 1), _max_distance(self.source))
        )
        near = own
        if crs.is_in_degrees(self.source):
            right += 360 * (seen[0] > seen[2])
            near = antimeridian.wrap_shapes(own, left, right)
        near = geometry.repair(near, shapely.is_valid(near))
        near = geometry.keep_polygons(
            shapely.intersection(near, shapely.box(left, bottom, right, top))
        )
        if self._is_cut_at_180:
            near = antimeridian.wrap_shapes(near, -180, 180)
        return np.where(shapely.is_empty(near), own, near)

    def _densify(self, own: Array, placed: Array) -> Array:
        paths = densify.Paths(own)
        xy = shapely.get_coordinates(placed)
        is_changed = np.zeros(len(own), bool)
        if self._is_geographic_grid and not crs.is_in_degrees(self.source):
            turns = self._turns_across_180(paths, xy)
            xy[:, 0] += 360 * turns
            is_changed[paths.shape[turns != 0]] = True
        ends = np.column_stack([paths.starts, paths.starts + 1])
        found = _Edges(self, paths.xy[ends], xy[ends])
        shape = paths.shape[paths.starts]

        # Most features of a country's layer are far from the imagery.
        margin = np.zeros(len(own))
        np.maximum.at(margin, shape, 2 * found.bend)
        bounds, limits = shapely.bounds(placed), np.array(self.grid.bounds)
        gaps = np.maximum(bounds[:, :2] - limits[2:], limits[:2] - bounds[:, 2:])
        is_near = (
            gaps[:, int(self._is_geographic_grid) :].max(axis=1)
            <= margin + self._max_straight_length
        )
        bent = np.flatnonzero((found.bend > 0) & is_near[shape])
        is_changed[shape[bent]] = True
        if not is_changed.any():
            return placed
        edge, points = densify.subdivide(found.interpolate, bent, xy[ends[bent]], self.pixel_size)
        return np.where(is_changed, paths.with_vertices(xy, paths.starts[edge], points), placed)

    def _turns_across_180(self, paths: densify.Paths, xy: Floats) -> Floats:
        """Return the turns to add to each longitude, so that no shape jumps round the world."""
        steps = np.diff(xy[:, 0])
        jumps = np.flatnonzero((np.abs(steps) > 180) & (np.diff(paths.shape) == 0))
        middle = self.forward((paths.xy[jumps] + paths.xy[jumps + 1]) / 2)[:, 0]
        jumps = jumps[np.abs(middle - xy[jumps, 0] - steps[jumps] / 2) > np.abs(steps[jumps]) / 4]
        change = np.zeros(len(xy))
        change[jumps + 1] = -np.sign(steps[jumps])
        turns = change.cumsum()
        turns -= turns[np.searchsorted(paths.shape, paths.shape)]
        # A ring round a pole would not close.
        net = np.bincount(paths.path[paths.starts], change[paths.starts + 1], paths.path[-1] + 1)
        return np.where(np.isin(paths.shape, paths.shape[net[paths.path] != 0]), 0, turns)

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
    def _is_cut_at_180(self) -> bool:
        """Whether degrees go onto a map that ends at 180 degrees, as Mercator does."""
        if self._is_geographic_grid or not crs.is_in_degrees(self.source):
            return False
        before, west, east = self.forward(np.array([(179.0, 0.0), (179.9, 0.0), (-179.9, 0.0)]))
        with np.errstate(invalid="ignore"):
            return bool(np.hypot(*(east - west)) > 10 * np.hypot(*(west - before)))


class _Edges:
    """Edges, given by their (n, 2, 2) end points in their own CRS and on the grid."""

    def __init__(self, route: GridTransformer, own: Floats, placed: Floats) -> None:
        self._transformer, self._projected = route, placed
        corners = np.concatenate([placed.min(axis=1), placed.max(axis=1)], axis=1)
        long = np.flatnonzero(route.may_bend(corners.T))
        self._on_map = np.zeros_like(own)
        self._on_map[long] = _apply_steps(route.to_map, own[long].reshape(-1, 2)).reshape(-1, 2, 2)
        long = long[self._are_continuous(own[long], self._on_map[long])]
        shares = np.zeros(len(long)), np.ones(len(long))
        bend = densify.deviations(self.interpolate, long, *shares, placed[long])
        self.bend = np.zeros(len(own))  # 0 for those that stay as they are
        self.bend[long] = np.where(bend > densify.BEND_THRESHOLD_PIXELS * route.pixel_size, bend, 0)

    def interpolate(self, index: Array, shares: Floats) -> Floats:
        xy = _apply_steps(self._transformer.from_map, _interpolate(self._on_map[index], shares))
        if crs.is_in_degrees(self._transformer.grid.crs):
            xy[:, 0] = antimeridian.nearest_longitudes(
                xy[:, 0], _interpolate(self._projected[index], shares)[:, 0]
            )
        return xy

    def _are_continuous(self, own: Floats, on_map: Floats) -> Bools:
        """An edge across the map's border would be drawn the long way round the world."""
        are_whole = np.ones(len(own), bool)
        with np.errstate(invalid="ignore"):
            if crs.is_in_degrees(self._transformer.source):
                span = np.abs(own[:, 1, 0] - own[:, 0, 0])
                are_whole &= (span <= MAX_EDGE_SPAN) | (span >= 360)
            if self._transformer.to_map:
                middle = _apply_steps(self._transformer.to_map, own.mean(axis=1))
                away = np.linalg.norm(middle - on_map.mean(axis=1), axis=1)
                are_whole &= away < 0.4 * np.linalg.norm(on_map[:, 1] - on_map[:, 0], axis=1)
        return are_whole


def _max_distance(name: str) -> float:
    return MAX_DISTANCE_METRES / crs.metres_per_unit(name, 0)[1]


def _is_huge(shapes: Array, name: str) -> Bools:
    bounds = shapely.bounds(shapes)
    with np.errstate(invalid="ignore"):
        size = (bounds[:, 2:] - bounds[:, :2]).max(axis=1)
        return np.asarray((size > 2 * _max_distance(name)) & (size < 1000 * MAX_DISTANCE_METRES))


def _interpolate(ends: Floats, shares: Floats) -> Floats:
    return np.asarray(ends[:, 0] + (ends[:, 1] - ends[:, 0]) * shares[:, None])


def _apply_steps(steps: Iterable[OperationStep], xy: Floats) -> Floats:
    for step in steps:
        xy = step(xy)
    return xy
