"""The copy of the label features that a dataset keeps in `snapshot/`."""

from __future__ import annotations

from typing import Any

import numpy as np
import shapely

from ..cut.recorded_transform import read_transform
from ..dataset.manifest import SNAPSHOT_FOLDER, Manifest
from ..errors import DatasetError
from ..formats.geopackage import read_geopackage
from ..grid import Bools, Grid
from ..labels.snapshot import applied_shift
from ..vector import geometry
from ..vector.shift import GroundShift
from ..vector.transform_context import TransformContext


class LabelSnapshot:
    """One label set's features, indexed by row from 0. Rows are in drawing order."""

    def __init__(self, manifest: Manifest, grid: Grid, key: str) -> None:
        self._manifest, self.grid = manifest, grid
        fingerprints = manifest.extension.fingerprints
        self.fingerprints = fingerprints.labels[key]
        self.shift = applied_shift(manifest, grid, key)  # the shapes include it
        is_continuous = manifest.target.dtype == "float32"
        columns = ("value", "value") if is_continuous else ("class_id", "class")
        wkb, attributes = self._read(key, *columns, "layer", "source_id", "invalid")
        values, self._class_names, self._layers, self._ids, invalid = attributes
        if geometry.digest(wkb, values) != self.fingerprints.features:
            raise DatasetError(f"{SNAPSHOT_FOLDER}/{key}.gpkg is missing or has been changed")
        self.shapes = geometry.from_wkb(wkb)
        self.values, self.was_invalid = np.array(values, float), np.array(invalid, bool)
        self.repaired = geometry.repair(self.shapes)
        is_background = (self.values == 0) & (not is_continuous)
        self.is_label: Bools = ~np.isnan(self.values) & ~is_background
        # Features outside the area or the annotated area were left out on purpose.
        annotated = self.fingerprints.annotated
        self.is_in_region = self._intersecting("area", fingerprints.area_crs)
        self.is_in_area = self.is_in_region.copy()
        if annotated:
            self.is_in_area &= self._intersecting(f"{key}_annotated", annotated[1], self.shift)

    def has_source_id(self, row: int) -> bool:
        """Return whether a row has a source feature ID. The parts of one feature share it."""
        return self._ids[row] is not None

    def source(self, row: int) -> tuple[str, int | None]:
        """Return the name of a row's layer, and the ID of its feature there."""
        return self._layers[row], self._ids[row]

    def describe(self, row: int) -> str:
        feature = "unsaved feature" if self._ids[row] is None else f"feature {self._ids[row]}"
        class_name = self._class_names[row]
        text = f"{class_name:g}" if type(class_name) is float else class_name
        return f"{self._layers[row]} {feature} ({text})"

    def _read(self, name: str, *columns: str) -> tuple[list[bytes], list[list[Any]]]:
        return read_geopackage(self._manifest.path(f"{SNAPSHOT_FOLDER}/{name}.gpkg"), *columns)

    def _intersecting(
        self, name: str, layer_crs: str | None, shift: GroundShift | None = None
    ) -> Bools:
        """Return which features intersect a snapshot polygon layer. Without that layer, all do."""
        if layer_crs is None:
            return np.ones(len(self.shapes), bool)
        try:
            polygons = geometry.from_wkb(self._read(name)[0])
        except shapely.errors.GEOSException:
            polygons = self.shapes[:0]
        if not len(polygons):
            raise DatasetError(f"{SNAPSHOT_FOLDER}/{name}.gpkg is missing or has been changed")
        context = TransformContext(read_transform(self._manifest))
        polygons, _ = context.transformer(layer_crs, self.grid).transform_shapes(polygons)
        polygons = geometry.repair(shift.apply_to_shapes(polygons) if shift else polygons)
        _, rows = shapely.STRtree(self.repaired).query(polygons, "intersects")
        return np.isin(np.arange(len(self.shapes)), rows)
