"""Converts QGIS features, geometries and CRSs to and from the core's plain values."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsExpression,
    QgsFeature,
    QgsFeatureRequest,
    QgsGeometry,
    QgsProviderRegistry,
    QgsVectorLayer,
    QgsVectorLayerFeatureSource,
)
from qgis.PyQt.QtCore import QDate, QDateTime, Qt, QTime

from ...core.host import Features, Host, VectorRef
from ...core.settings.kinds import LAYER_SEPARATOR
from ...core.vector.drafts import MARKS, mark_fields, with_mark_fields
from ...core.vector.files import force_2d, require_fields
from ..versions import FULL_WKT, NO_GEOMETRY
from .vector_files import (
    FEATURES_BETWEEN_CHECKS,
    linear_wkb,
    read_vector_file,
    require_readable,
    with_stored_types,
)

PYTHON_TYPES = (str, int, float, bool)


class FeatureSource:
    """A snapshot of a layer's features. Any thread can read it, even after the layer is deleted."""

    def __init__(
        self,
        layer: QgsVectorLayer,
        *,
        selected: bool = False,
        where: str = "",
        limit: int = -1,
        with_drafts: bool = False,
    ) -> None:
        """`with_drafts` keeps the drafts that the other options or the layer's filter leave out."""
        self.fields, self.crs = layer.fields(), layer.crs()
        self.is_spatial, self.backing_file = layer.isSpatial(), backing_file(layer)
        self._source, self._limit = QgsVectorLayerFeatureSource(layer), limit
        self._ids = set(layer.selectedFeatureIds()) if selected else None
        self._drafts = [*marked_features(layer), *_hidden_drafts(layer)] if with_drafts else []
        self._request = QgsFeatureRequest()
        if where:
            self._request.setFilterExpression(where)
            self._request.setExpressionContext(layer.createExpressionContext())
        elif self._ids is not None:
            self._request.setFilterFids(list(self._ids))

    def features(
        self, fields: Sequence[str], *, with_geometry: bool = True
    ) -> Iterator[QgsFeature]:
        request = QgsFeatureRequest(self._request).setSubsetOfAttributes(fields, self.fields)
        if not with_geometry:
            request.setFlags(request.flags() | NO_GEOMETRY)
        left_out = {feature.id(): feature for feature in self._drafts}
        iterator: Any = self._source.getFeatures(request)
        try:
            matching = (f for f in iterator if self._ids is None or f.id() in self._ids)
            for feature in islice(matching, None if self._limit < 0 else self._limit):
                left_out.pop(feature.id(), None)
                yield feature
        finally:
            iterator.close()  # an open iterator holds one of the file's pooled connections
        yield from left_out.values()

    def values(self, field: str, host: Host) -> Iterator[Any]:
        """Yield a field's value for each feature that is not a draft."""
        marks = mark_fields(self.fields.names())
        for count, feature in enumerate(self.features([field, *marks], with_geometry=False)):
            if count % FEATURES_BETWEEN_CHECKS == 0:
                host.stop_if_cancelled()
            if not any(feature[name] in MARKS for name in marks):
                yield to_python_value(feature[field])


def marked_features(source: Any) -> list[QgsFeature]:
    """Return the drafts and their blocks that a layer or its provider shows."""
    marks = ", ".join(map(QgsExpression.quotedString, MARKS))
    names = map(QgsExpression.quotedColumnRef, mark_fields(source.fields().names()))
    expression = " OR ".join(f"{name} IN ({marks})" for name in names)
    request = QgsFeatureRequest().setFilterExpression(expression)
    return list(source.getFeatures(request)) if expression else []


def _hidden_drafts(layer: Any) -> Iterator[QgsFeature]:
    """Yield the drafts and blocks that a layer's filter hides. Only saved ones can be hidden."""
    if not (layer.subsetString() and mark_fields(layer.fields().names())):
        return
    shown = {feature.id() for feature in marked_features(layer.dataProvider())}
    unfiltered = layer.clone()
    unfiltered.setSubsetString("")
    for saved in marked_features(unfiltered):
        if saved.id() not in shown:
            values = dict(zip(saved.fields().names(), saved.attributes(), strict=True))
            feature = QgsFeature(layer.fields(), saved.id())  # unsaved edits may change the fields
            feature.setAttributes([values.get(name) for name in layer.fields().names()])
            feature.setGeometry(saved.geometry())
            yield feature


def drawing_order(feature_id: int) -> tuple[bool, int]:
    """Return a sort key that puts unsaved features last.

    QGIS returns selected features in no fixed order, and numbers unsaved ones down from -1.
    """
    return feature_id < 0, abs(feature_id)


class _Row(NamedTuple):
    id: int
    wkb: bytes | None
    values: list[Any]


@dataclass(frozen=True)
class CapturedLayer:
    """A layer with its selection, filter and unsaved edits."""

    name: str
    source: FeatureSource
    file: VectorRef | None  # set if reading the file gives the same features
    file_fields: Sequence[str]  # the fields in the file, without joined or virtual ones

    def read(self, fields: Sequence[str], host: Host) -> Features:
        if self.file and not self.source.is_spatial:  # a CSV file that was dropped on the map
            return read_vector_file(self.file, fields, host)
        if self.source.backing_file:
            require_readable(self.source.backing_file, host)
        require_fields(self.name, fields, self.source.fields.names())
        fields = with_mark_fields(fields, self.source.fields.names())
        rows = _read_rows(self.source.features(fields), fields, host)
        if self.file is None:
            rows.sort(key=lambda row: drawing_order(row.id))
        # Whether reading the file outside QGIS would give the same features.
        from_file = self.file is not None and set(fields) <= set(self.file_fields)
        if self.file and self.file.path.suffix.lower() == ".shp":
            # Outside QGIS, a Shapefile's accents may be decoded differently.
            from_file &= all(str(value).isascii() for row in rows for value in row.values)
        from_file &= all(row.wkb for row in rows)  # QGIS drops some geometry collections
        columns: dict[str, Sequence[Any]] = {
            field: [to_python_value(row.values[index]) for row in rows]
            for index, field in enumerate(fields)
        }
        ids = [None if row.id < 0 else row.id for row in rows]
        wkb = force_2d([row.wkb for row in rows])
        if self.source.backing_file:
            wkb = with_stored_types(self.source.backing_file, ids, wkb, host)
        crs, all_fields = crs_to_string(self.source.crs), self.source.fields.names()
        return Features(self.name, crs, wkb, ids, columns, from_file, all_fields)


def equivalent_file(layer: QgsVectorLayer) -> VectorRef | None:
    """Return a layer's file and table, or None if the layer's edits, filter or CRS differ."""
    provider, registry = layer.dataProvider(), QgsProviderRegistry.instance()
    if not provider or not registry or layer.providerType() != "ogr":
        return None
    parts = {key: part for key, part in registry.decodeUri("ogr", layer.source()).items() if part}
    path = Path(parts.pop("path", ""))
    table = parts.pop("layerName", None)
    is_changed = layer.isModified() or layer.subsetString() or layer.crs() != provider.crs()
    if parts or is_changed or not path.is_file():
        return None
    return VectorRef(path.absolute(), table)


def backing_file(layer: QgsVectorLayer) -> VectorRef | None:
    """Return the file and table behind a layer, whatever its filter and edits."""
    registry: Any = QgsProviderRegistry.instance()
    parts = registry.decodeUri("ogr", layer.source()) if layer.providerType() == "ogr" else {}
    path = parts.get("path") or ""
    exists = os.path.exists(path)  # noqa: PTH110 (never raises)
    return VectorRef(Path(path), parts.get("layerName") or None) if exists else None


def layer_uri(ref: VectorRef) -> str:
    """Return the QGIS source URI of a file and its table."""
    return f"{ref.path}{LAYER_SEPARATOR}{ref.layer}" if ref.layer else str(ref.path)


def to_qgs_geometry(shape: Any) -> QgsGeometry:
    """Convert a shapely geometry to a QgsGeometry."""
    from ...core.formats.geopackage import to_wkb

    geometry = QgsGeometry()
    geometry.fromWkb(to_wkb([shape])[0])
    return geometry


def to_shapely(geometry: QgsGeometry) -> Any:
    """Convert a QgsGeometry to a 2D shapely geometry without curves."""
    import shapely

    return shapely.force_2d(shapely.from_wkb(linear_wkb(bytes(geometry.asWkb()))))


def crs_to_string(crs: QgsCoordinateReferenceSystem) -> str | None:
    if crs.authid().startswith("EPSG:"):
        return crs.authid()
    return crs.toWkt(FULL_WKT) or None


def crs_from_string(name: str | None) -> QgsCoordinateReferenceSystem:
    """Return a QGIS CRS. Do not call this on a short-lived worker thread.

    QGIS caches each CRS, and invalidates it when the thread that made it ends.
    """
    crs = QgsCoordinateReferenceSystem()
    if name:
        crs.createFromUserInput(name)
    return crs


def _read_rows(features: Any, fields: Sequence[str], host: Host) -> list[_Row]:
    rows = []
    for feature in features:
        raw_wkb = bytes(feature.geometry().asWkb())
        wkb = linear_wkb(raw_wkb) if raw_wkb else None
        rows.append(_Row(feature.id(), wkb, [feature[field] for field in fields]))
        if len(rows) % FEATURES_BETWEEN_CHECKS == 0:
            host.stop_if_cancelled()
    return rows


def to_python_value(value: Any) -> Any:
    if type(value) in PYTHON_TYPES:
        return value
    if value is None or (hasattr(value, "isNull") and value.isNull()):
        return None
    is_date_or_time = isinstance(value, QDate | QDateTime | QTime)
    return str(value.toString(Qt.DateFormat.ISODate) if is_date_or_time else value)
