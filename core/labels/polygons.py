"""Polygon layers that mark an area: the region to cut, or the part that is annotated."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from .. import crs, files
from ..encode.geopackage import Column, Geometries, plain_wkb, read_geopackage, write_geopackage
from ..grid import Array, Grid
from ..host import Host
from ..report import Reason, Report
from ..vectors import VectorRef
from . import shapes as geometry
from .routes import Routes


@dataclass(frozen=True)
class Polygons:
    ref: VectorRef
    name: str
    crs: str
    shapes: Array  # valid polygons, in `crs`
    values: list[Any]  # of the field that was asked for, if any
    from_file: bool
    routes: Routes = dataclasses.field(default_factory=Routes, compare=False)

    def along(self, routes: Routes) -> "Polygons":
        """Return these polygons with the routes of a job, which then records theirs."""
        if len(self.shapes):
            routes.expect(self.crs)
        return dataclasses.replace(self, routes=routes)

    def on(self, grid: Grid) -> Array:
        """Return the polygons where they lie in a grid's CRS; those with no place are empty."""
        if not len(self.shapes):
            return self.shapes
        shapes, fits = self.routes.of(self.crs, grid).place(self.shapes)
        shapes = np.where(fits, shapes, shapely.Polygon())
        return geometry.repaired(shapes, shapely.is_valid(shapes))

    @property
    def digest(self) -> str:
        return geometry.digest(plain_wkb(self.shapes))

    @property
    def sha256(self) -> str:
        """The hash that a manifest records: the file's own, where a file is all there is."""
        is_file = self.from_file and self.ref.path.is_file()
        return files.vector_sha256(self.ref.path) if is_file else self.digest

    def is_in_a_file_outside(self, folder: Path) -> bool:
        return self.from_file and self.ref.path.parent != folder

    def is_saved_as(self, path: Path) -> bool:
        return read_geopackage(path)[0] == plain_wkb(self.shapes)

    def save(self, path: Path, names: Sequence[str] = ()) -> None:
        columns: dict[str, Column] = {"name": ("TEXT", names)} if names else {}
        write_geopackage(path, Geometries.of(self.shapes), self.crs, columns)


def read_polygons(
    ref: VectorRef,
    host: Host,
    report: Report,
    *,
    field: str | None = None,
    crs_override: str | None = None,
    key: str | None = "region",
) -> Polygons:
    """Read a layer's polygons. They follow the host's project."""
    features = host.read_features(ref, [field] if field else [])
    shapes = geometry.readable(geometry.objects(features.wkb))
    present = np.flatnonzero(~shapely.is_missing(shapes))
    if not len(present):
        return Polygons(ref, features.name, crs.WGS84, shapes[present], [], features.from_file)
    own_crs = geometry.stated_crs(features, crs_override, key)
    if not geometry.fit_their_crs(shapes[present], own_crs).all():
        raise geometry.wrong_crs_error(features.name, shapes, own_crs, key)

    shapes = geometry.polygonal(shapes[present])
    is_valid = shapely.is_valid(shapes)
    shapes = geometry.repaired(shapes, is_valid)
    usable = ~shapely.is_empty(shapes)
    for reason, where in ((Reason.AREAS_REPAIRED, ~is_valid), (Reason.AREAS_NOT_POLYGONS, ~usable)):
        report.add(reason, int(where.sum()), map(features.describe, present[where]))
    values = [features.columns[field][index] for index in present[usable]] if field else []
    routes = Routes(None, host)
    return Polygons(ref, features.name, own_crs, shapes[usable], values, features.from_file, routes)
