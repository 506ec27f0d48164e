"""Writing predictions as features, a few at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import shapely

from .. import crs
from ..formats.geopackage import Geometries, GeoPackageWriter, new_geopackage
from ..grid import Array, Grid
from ..vector import geometry

TABLE = "predictions"
FIELDS = {"class_id": "INTEGER", "class": "TEXT", "score": "REAL"}
SCORE_DECIMALS = 4


class FeatureWriter:
    def __init__(self, writer: GeoPackageWriter, crs_name: str, classes: Mapping[int, str]) -> None:
        self._writer, self._crs, self._classes = writer, crs_name, classes
        self.count = 0

    def add(self, shapes: Array, grid: Grid, class_ids: Array, scores: Array) -> None:
        """Add polygons that are in the pixel coordinates of a scene's grid."""
        on_map = shapely.transform(shapes, grid.to_world)
        if not crs.is_same(grid.crs, self._crs):
            on_map, _ = geometry.reproject(on_map, grid.crs, self._crs)
        multi = np.array(on_map)
        is_single = shapely.get_type_id(multi) == shapely.GeometryType.POLYGON
        multi[is_single] = shapely.multipolygons(multi[is_single, None])
        ids = class_ids.tolist()
        rounded = np.round(scores.astype(float), SCORE_DECIMALS).tolist()
        columns = ids, [self._classes[number] for number in ids], rounded
        self._writer.append(Geometries.from_shapes(multi), columns)
        self.count += len(ids)


@contextmanager
def open_features(
    path: Path, grids: list[Grid], classes: Mapping[int, str]
) -> Iterator[FeatureWriter]:
    """Yield the writer of a layer, which is in degrees if the scenes' CRSs differ."""
    is_shared = all(crs.is_same(grid.crs, grids[0].crs) for grid in grids)
    crs_name = grids[0].crs if is_shared else crs.WGS84
    with new_geopackage(path, crs_name, FIELDS, TABLE, "MULTIPOLYGON") as writer:
        yield FeatureWriter(writer, crs_name, classes)
