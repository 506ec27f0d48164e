"""Polygon layers that mark an area, such as the region to cut or the annotated area."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from .. import crs, files
from ..formats.geopackage import Column, Geometries, read_geopackage, to_wkb, write_geopackage
from ..grid import Array, Grid
from ..host import Host, VectorRef
from ..report import Reason, Report
from . import geometry
from .files import read_features
from .shift import GroundShift
from .transform_context import TransformContext


@dataclass(frozen=True)
class PolygonLayer:
    """The valid polygons of a layer, in its own CRS."""

    ref: VectorRef
    name: str
    crs: str
    shapes: Array  # valid polygons, in `crs`
    values: list[Any]  # each polygon's value in the requested field, if any
    from_file: bool
    transforms: TransformContext = field(default_factory=TransformContext, compare=False)
    shift: tuple[float, float] | None = None  # the metres east and north that `to_grid` adds

    def with_transforms(self, transforms: TransformContext) -> "PolygonLayer":
        """Return a copy that uses a job's transform context, and register the CRS there."""
        if len(self.shapes):
            transforms.register(self.crs)
        return replace(self, transforms=transforms)

    def to_grid(self, grid: Grid) -> Array:
        """Return the polygons in a grid's CRS. Those that cannot be projected become empty."""
        if not len(self.shapes):
            return self.shapes
        transformer = self.transforms.transformer(self.crs, grid)
        shapes, is_projected = transformer.transform_shapes(self.shapes)
        shapes = GroundShift(grid, *self.shift or ()).apply_to_shapes(shapes)
        return geometry.repair(np.where(is_projected, shapes, shapely.Polygon()))

    @property
    def digest(self) -> str:
        return geometry.digest(to_wkb(self.shapes))

    @property
    def sha256(self) -> str:
        """The hash for the manifest: of the source file if there is one, or else of the shapes."""
        is_file = self.from_file and self.ref.path.is_file()
        return files.vector_sha256(self.ref.path) if is_file else self.digest

    def has_file_outside(self, folder: Path) -> bool:
        """Return whether the polygons were read from a file that is not directly in `folder`."""
        return self.from_file and self.ref.path.parent != folder

    def is_saved_as(self, path: Path) -> bool:
        return read_geopackage(path)[0] == to_wkb(self.shapes)

    def save(self, path: Path, names: Sequence[str] = ()) -> None:
        columns: dict[str, Column] = {"name": ("TEXT", names)} if names else {}
        write_geopackage(path, Geometries.from_shapes(self.shapes), self.crs, columns)


def read_polygons(
    ref: VectorRef,
    host: Host,
    report: Report,
    *,
    field: str | None = None,
    crs_override: str | None = None,
    key: str | None = "region",
) -> PolygonLayer:
    """Read and repair a layer's polygons. `key` is the recipe block to name in an error."""
    features = read_features(ref, [field] if field else [], host)
    shapes = geometry.parse_wkb(geometry.object_array(features.wkb))
    non_null = np.flatnonzero(~shapely.is_missing(shapes))
    if not len(non_null):
        return PolygonLayer(ref, features.name, crs.WGS84, shapes[non_null], [], features.from_file)
    source_crs = geometry.layer_crs(features, crs_override, key)
    if not geometry.has_valid_coordinates(shapes[non_null], source_crs).all():
        raise geometry.wrong_crs_error(features.name, shapes, source_crs, key)

    shapes = geometry.keep_polygons(shapes[non_null])
    is_valid = shapely.is_valid(shapes)
    shapes = geometry.repair(shapes, is_valid)
    usable = ~shapely.is_empty(shapes)
    for reason, mask in ((Reason.AREAS_REPAIRED, ~is_valid), (Reason.AREAS_NOT_POLYGONS, ~usable)):
        report.add(reason, int(mask.sum()), map(features.describe, non_null[mask]))
    values = [features.columns[field][index] for index in non_null[usable]] if field else []
    transforms = TransformContext(None, host)
    return PolygonLayer(
        ref, features.name, source_crs, shapes[usable], values, features.from_file, transforms
    )
