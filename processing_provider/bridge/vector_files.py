"""Reads vector files that are not on the map, through the OGR that QGIS ships.

The result equals what pyogrio gives outside QGIS. QGIS does not ship pyogrio.
"""

import codecs
import struct
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from osgeo import gdal, ogr

from ...core.errors import InputError
from ...core.host import Features, Host, VectorRef
from ...core.vector.csv_points import (
    DETECT_TYPES,
    PointColumns,
    find_point_columns,
    require_plain_csv,
)
from ...core.vector.drafts import with_mark_fields
from ...core.vector.files import (
    FEATURE_COUNT_SUFFIXES,
    SHAPEFILE_SUFFIXES,
    WKB_2D_HEADERS,
    encoding_error,
    merge_layers,
    not_vector_error,
    read_csv_features,
    select_layers,
    shapefile_encoding,
)
from ...core.vector.integrity import damaged_file_error, require_intact

FEATURES_BETWEEN_CHECKS = 2000  # how often to check for cancellation
# Formats whose integrity can be checked without reading every feature.
CHECKED_WITHOUT_READING = (".shp", ".gpkg", ".geojson", ".json", ".csv", ".zip", ".gdb")
SINGLE_TYPES = (ogr.wkbPoint, ogr.wkbLineString, ogr.wkbPolygon)
# How the WKB of a multipoint, multiline or multipolygon of one part starts. The part follows.
ONE_PART_HEADERS = tuple(struct.pack("<BII", 1, kind + 3, 1) for kind in SINGLE_TYPES)


def read_vector_file(ref: VectorRef, fields: Sequence[str], host: Host) -> Features:
    """Return a file's features, with the values of `fields`."""
    require_intact(ref.path)
    with _gdal_errors_as_input_errors(ref):
        names = select_layers(ref, lambda: _layer_names(_open_dataset(ref)))
        if ref.path.suffix.lower() == ".csv":
            return merge_layers(ref, [_read_csv(ref, fields, host)], fields)
        dataset = _open_dataset(ref)
        layers = [_read_layer(ref, dataset.GetLayer(name or 0), fields, host) for name in names]
    return merge_layers(ref, layers, fields)


def require_readable(ref: VectorRef, host: Host) -> None:
    """Raise if a layer's file is damaged. QGIS would silently show the readable part."""
    require_intact(ref.path)
    if ref.path.suffix.lower() not in CHECKED_WITHOUT_READING:
        with _gdal_errors_as_input_errors(ref):
            dataset = _open_dataset(ref)
            if (layer := dataset.GetLayer(ref.layer or 0)) is not None:
                deque(_iter_features(ref, layer, host), maxlen=0)  # read to the end


def with_stored_types(
    ref: VectorRef, ids: Sequence[int | None], wkb: list[bytes | None], host: Host
) -> list[bytes | None]:
    """Unwrap the geometries that QGIS made multipart, as it does if a file can hold both kinds.

    Otherwise they would count as changed when a dataset's recipe reads the file itself.
    """
    wrapped = [row for row, item in enumerate(wkb) if item and item.startswith(ONE_PART_HEADERS)]
    if not wrapped:
        return wkb
    rows: set[int] = set()
    # QGIS can open more than this reader does, such as one of the layers in a zip.
    with suppress(InputError), _gdal_errors_as_input_errors(ref):
        dataset = _open_dataset(ref)
        layer = dataset.GetLayer(ref.layer or 0)
        layer_type = None if layer is None else ogr.GT_Flatten(layer.GetGeomType())
        if layer_type == ogr.wkbUnknown:
            single_ids = {
                feature.GetFID()
                for feature in _iter_features(ref, layer, host)
                if (shape := feature.GetGeometryRef()) is not None
                and ogr.GT_Flatten(shape.GetGeometryType()) in SINGLE_TYPES
            }
            rows = {row for row in wrapped if ids[row] in single_ids}
        elif layer_type in SINGLE_TYPES:  # as for a Shapefile
            rows = set(wrapped)
    start = len(ONE_PART_HEADERS[0])
    return [item[start:] if item and row in rows else item for row, item in enumerate(wkb)]


@contextmanager
def _gdal_errors_as_input_errors(ref: VectorRef) -> Iterator[None]:
    """Turn GDAL's errors into InputErrors, and keep them out of the log.

    The error handler is pushed for this thread alone.
    """
    gdal.PushErrorHandler("CPLQuietErrorHandler")
    try:
        yield
    except RuntimeError as error:
        raise not_vector_error(ref, f" GDAL says: {error}") from error
    finally:
        gdal.PopErrorHandler()


def linear_wkb(wkb: bytes) -> bytes | None:
    """Drop M values, and approximate curves with line segments, as pyogrio does."""
    if wkb[:5] in WKB_2D_HEADERS:
        return wkb
    geometry = ogr.CreateGeometryFromWkb(wkb)
    if geometry is None:
        return None
    geometry.SetMeasured(False)
    return bytes(geometry.GetLinearGeometry().ExportToIsoWkb(ogr.wkbNDR))


def _open_dataset(ref: VectorRef, **open_options: str) -> Any:
    path = f"/vsizip/{ref.path}" if ref.path.suffix.lower() == ".zip" else str(ref.path)
    options = [f"{key}={value}" for key, value in open_options.items()]
    options += [f"ENCODING={ref.encoding}"] if ref.encoding else []
    # GDAL 3.7 and later warn unless an error mode is chosen. ExceptionMgr is thread-local.
    with gdal.ExceptionMgr(useExceptions=False) if hasattr(gdal, "ExceptionMgr") else nullcontext():
        dataset = gdal.OpenEx(path, gdal.OF_VECTOR, open_options=options)
    if dataset is None:
        raise RuntimeError(gdal.GetLastErrorMsg() or "it is in no known format")
    return dataset


def _layer_names(dataset: Any) -> list[str]:
    layers = map(dataset.GetLayer, range(dataset.GetLayerCount()))
    return [layer.GetName() for layer in layers if layer.GetGeomType() != ogr.wkbNone]


def _read_csv(ref: VectorRef, fields: Sequence[str], host: Host) -> Features:
    def read(names: Sequence[str], **options: str) -> Features:
        dataset = _open_dataset(ref, **options)
        return _read_layer(ref, dataset.GetLayer(0), names, host)

    require_plain_csv(ref.path)
    typed_dataset = _open_dataset(ref, **DETECT_TYPES)
    layer = typed_dataset.GetLayer(0)
    schema = _schema(layer, _encoding(ref, layer))
    field_types = {name: ogr_type for name, (_, ogr_type) in schema.items()}
    has_wkt = layer.GetGeomType() != ogr.wkbNone
    points = PointColumns({}, None) if has_wkt else find_point_columns(str(ref), list(field_types))
    float_fields = [name for name, ogr_type in field_types.items() if ogr_type == ogr.OFTReal]
    return read_csv_features(read, fields, points, float_fields)


def _read_layer(ref: VectorRef, layer: Any, fields: Sequence[str], host: Host) -> Features:
    encoding = _encoding(ref, layer)
    schema = _schema(layer, encoding)
    columns: dict[str, Any] = {name: [] for name in schema}
    names = with_mark_fields(fields, schema)
    requested_columns = [(columns[name], *schema[name]) for name in names if name in schema]
    wkb: list[bytes | None] = []
    ids = []
    for feature in _iter_features(ref, layer, host):
        geometry = feature.GetGeometryRef()
        raw_wkb = None if geometry is None else bytes(geometry.ExportToIsoWkb(ogr.wkbNDR))
        wkb.append(raw_wkb and linear_wkb(raw_wkb))
        ids.append(feature.GetFID())
        for column, index, ogr_type in requested_columns:
            column.append(_field_value(feature, index, ogr_type, encoding))
    crs = layer.GetSpatialRef()
    crs_text = crs.ExportToWkt(["FORMAT=WKT2_2019"]) if crs else None
    return Features(str(ref), crs_text, wkb, ids, columns, from_file=True)


def _iter_features(ref: VectorRef, layer: Any, host: Host) -> Iterator[Any]:
    gdal.ErrorReset()
    count = 0
    while (feature := layer.GetNextFeature()) is not None:
        count += 1
        if count % FEATURES_BETWEEN_CHECKS == 0:
            host.stop_if_cancelled()
        yield feature
    if gdal.GetLastErrorType() >= gdal.CE_Failure:
        raise RuntimeError(gdal.GetLastErrorMsg())
    if ref.path.suffix.lower() in FEATURE_COUNT_SUFFIXES and layer.GetFeatureCount() > count:
        raise damaged_file_error(ref.path.name)


def _encoding(ref: VectorRef, layer: Any) -> str:
    """Return the encoding of the bytes that OGR gives. QGIS turns Shapefile decoding off."""
    suffix = ref.path.suffix.lower()
    if suffix != ".csv" and layer.TestCapability(ogr.OLCStringsAsUTF8):
        return "utf-8"
    is_shapefile = suffix in SHAPEFILE_SUFFIXES
    encoding = ref.encoding or (shapefile_encoding(layer) if is_shapefile else "utf-8")
    try:
        return codecs.lookup(encoding).name
    except LookupError as error:
        raise encoding_error(ref, error) from error


def _schema(layer: Any, encoding: str) -> dict[str, tuple[int, int]]:
    """Return each field's index and type, by its name."""
    schema = {}
    for index, field in enumerate(layer.schema):
        name = field.GetName()  # bytes, or text with escapes, if it is not UTF-8
        raw_name = name if isinstance(name, bytes) else name.encode("utf-8", "surrogateescape")
        schema[raw_name.decode(encoding, "replace")] = index, field.GetType()
    return schema


def _field_value(feature: Any, index: int, ogr_type: int, encoding: str) -> Any:
    if not feature.IsFieldSetAndNotNull(index):
        return None
    if ogr_type == ogr.OFTString:
        return bytes(feature.GetFieldAsBinary(index) or b"").decode(encoding, "replace")
    if ogr_type in (ogr.OFTDate, ogr.OFTDateTime):
        return feature.GetFieldAsString(index).replace("/", "-").replace(" ", "T")
    return feature.GetField(index)
