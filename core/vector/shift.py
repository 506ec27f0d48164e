"""Moving coordinates by a distance on the ground, whatever their CRS."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyproj
import shapely

from .. import crs
from ..grid import Array, Floats, Grid
from . import geometry

MAX_CONVERGENCE = math.radians(5)  # between a CRS's north and true north
CORNERS_AND_CENTRE = np.array([(0, 0), (1, 0), (0, 1), (1, 1), (0.5, 0.5)])


@dataclass(frozen=True)
class GroundShift:
    """A move by metres east and north, for coordinates in the CRS of `grid`.

    Where the CRS is nearly true to scale and to north, as UTM is, the metres are added to the
    easting and northing, as its users expect. Elsewhere they are measured on the ellipsoid.
    """

    grid: Grid
    east: float = 0
    north: float = 0

    def __bool__(self) -> bool:
        return bool(self.east or self.north)

    @property
    def inverse(self) -> GroundShift:
        return replace(self, east=-self.east, north=-self.north)

    def apply(self, xy: Floats) -> Floats:
        """Move (n, 2) coordinates. Those outside the CRS's domain stay where they are."""
        (a, b), (c, d) = self._unit_vectors(xy).transpose(1, 2, 0)
        with np.errstate(invalid="ignore", divide="ignore"):
            offsets = np.array([d * self.east - b * self.north, a * self.north - c * self.east])
            offsets /= a * d - b * c
        return np.asarray(xy + np.where(np.isfinite(offsets), offsets, 0).T)

    def apply_to_shapes(self, shapes: Array) -> Array:
        return geometry.transform_vertices(shapes, self.apply)[0] if self else shapes

    def apply_to_shape(self, shape: shapely.Geometry) -> shapely.Geometry:
        return self.apply_to_shapes(geometry.object_array([shape]))[0]

    def metres_per_pixel(self, col_row: Floats) -> Floats:
        """Return the matrix from columns and rows, at a position, to metres east and north."""
        a, b, _, d, e, _ = self.grid.transform
        return np.asarray(
            self._unit_vectors(self.grid.to_world(col_row[None]))[0] @ [[a, b], [d, e]]
        )

    def _unit_vectors(self, xy: Floats) -> Floats:
        """Return (n, 2, 2) matrices that turn CRS units into metres east and north."""
        if self._is_true_to_ground:
            return np.broadcast_to(np.eye(2) * self._unit_metres, (len(xy), 2, 2))
        return self._measure_unit_vectors(xy)

    def _measure_unit_vectors(self, xy: Floats) -> Floats:
        step, geod = 1 / self._unit_metres, pyproj.Geod(ellps="WGS84")
        start, *ends = (
            crs.project(xy + offset, self.grid.crs, crs.WGS84).T
            for offset in ((0, 0), (step, 0), (0, step))
        )
        azimuths, _, metres = np.transpose(
            [geod.inv(*start.tolist(), *end.tolist()) for end in ends], (1, 2, 0)
        )
        directions = np.stack([np.sin(np.radians(azimuths)), np.cos(np.radians(azimuths))], axis=1)
        return np.asarray(directions * metres[:, None] / step)

    @cached_property
    def _unit_metres(self) -> float:
        return crs.metres_per_unit(self.grid.crs, 0)[1]

    @cached_property
    def _is_true_to_ground(self) -> bool:
        grid = self.grid
        if not crs.is_on_earth(grid.crs):
            return True
        if crs.parse(grid.crs).is_geographic:
            return False
        xy = grid.to_world(CORNERS_AND_CENTRE * (grid.width, grid.height))
        vectors = self._measure_unit_vectors(xy) / self._unit_metres
        is_to_scale = np.abs(np.linalg.norm(vectors, axis=1) - 1) <= crs.SCALE_TOLERANCE
        directions = np.diagonal(vectors, axis1=1, axis2=2) / np.linalg.norm(vectors, axis=1)
        return bool((is_to_scale & (directions >= math.cos(MAX_CONVERGENCE))).all())
