"""Reading the area of interest of a scene request."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np
import shapely
from shapely import Geometry

from ..catalog import ard_tiles, lonlat
from ..errors import InputError
from ..host import Host
from ..report import Report
from ..vector.polygons import read_polygons
from .settings import AoiSettings

PRECISION = 1e-7  # degrees; about a centimetre


@dataclass(frozen=True)
class SceneArea:
    """The area of interest of a request."""

    shape: Geometry  # in longitude and latitude
    is_from_file: bool  # false if the request gave a box or ARD tiles

    @property
    def digest(self) -> str:
        """A hash of the vertices, for detecting that a request's area has changed."""
        points = np.unique(shapely.get_coordinates(self.shape).round(6), axis=0)
        points += 0.0  # turns -0.0 into 0.0
        return hashlib.sha256(points.astype("<f8").tobytes()).hexdigest()[:16]

    def geojson(self) -> str:
        feature = {"type": "Feature", "properties": {}, "geometry": self.shape.__geo_interface__}
        return json.dumps({"type": "FeatureCollection", "features": [feature]})


def read_scene_area(aoi: AoiSettings, host: Host, report: Report) -> SceneArea:
    if aoi.upper_left and aoi.lower_right:
        (west, north), (east, south) = aoi.upper_left, aoi.lower_right
        box = shapely.box(west, south, east + 360 if east < west else east, north)
        return SceneArea(lonlat.clip(box, (-180, -90, 180, 90)), is_from_file=False)
    if aoi.path is None:
        outlines = [ard_tiles.from_name(name).outline for name in aoi.tiles]
        return SceneArea(shapely.union_all(outlines), is_from_file=False)
    polygons = read_polygons(aoi.path, host, report, crs_override=aoi.crs, key="aoi")
    shape = shapely.set_precision(lonlat.from_polygons(polygons.shapes, polygons.crs), PRECISION)
    if shape.is_empty:
        raise InputError(f"The area {polygons.name} has no polygon with valid coordinates.")
    return SceneArea(shapely.set_precision(shape, 0), is_from_file=True)
