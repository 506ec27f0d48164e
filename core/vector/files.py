"""Reading vector files with pyogrio, and helpers that the QGIS reader also uses.

The host is the program that runs the job: QGIS or the command line.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from ..errors import InputError, did_you_mean, join_names
from ..host import Features, Host, VectorRef
from ..remedies import setting_name
from .csv_points import (
    DETECT_TYPES,
    PointColumns,
    find_point_columns,
    require_plain_csv,
    validate_points,
    with_decimal_points,
)
from .drafts import with_mark_fields
from .integrity import damaged_file_error, require_intact

# KML groups one set of features into folders, which OGR presents as layers.
KML_SUFFIXES = (".kml", ".kmz")
RASTER_SUFFIXES = (".tif", ".tiff", ".img", ".jp2", ".png", ".asc")
SINGLE_LAYER_SUFFIXES = (".geojson", ".json", ".shp", ".csv")
SHAPEFILE_SUFFIXES = (".shp", ".zip", ".shz")
FEATURE_COUNT_SUFFIXES = (".fgb",)  # truncation is detected from the header's feature count
DEFAULT_SHAPEFILE_ENCODING = "ISO-8859-1"
WKB_2D_HEADERS = {bytes((1, kind, 0, 0, 0)) for kind in range(1, 7)}
GDAL_PREFIXES = {".zip": "/vsizip/", ".gpkg": "GPKG:"}


def read_features(ref: VectorRef, fields: Sequence[str], host: Host) -> Features:
    """Read features and the given fields through the host, or else from the file."""
    return host.read_features(ref, fields) or read_file(ref, fields)


def read_file(ref: VectorRef, fields: Sequence[str]) -> Features:
    """Read a vector file with pyogrio."""
    import pyogrio  # QGIS reads vectors itself, and may not have pyogrio
    from pyogrio import errors

    def layer_names() -> list[str]:
        return [name for name, kind in pyogrio.list_layers(_pyogrio_path(ref.path)) if kind]

    require_intact(ref.path)
    read = _read_csv if ref.path.suffix.lower() == ".csv" else _read_layer
    try:
        layers = [read(ref, name, fields) for name in select_layers(ref, layer_names)]
    except (errors.DataSourceError, errors.DataLayerError) as error:
        raise not_vector_error(ref, f" GDAL says: {error}") from error
    except (UnicodeError, LookupError) as error:
        raise encoding_error(ref, error) from error
    return merge_layers(ref, layers, fields)


def _pyogrio_path(path: Path) -> str:
    """Return a path that pyogrio takes literally.

    pyogrio parses a path as a URL, where ! and ; are special, unless it has a GDAL prefix.
    """
    if "!" not in str(path) and ";" not in str(path):
        return str(path)
    return GDAL_PREFIXES.get(path.suffix.lower(), "/vsisubfile/0,") + str(path)


def require_fields(name: str, required: Sequence[str], available: Sequence[str]) -> None:
    for field in required:
        if field not in available:
            raise InputError(
                f"{name} has no field '{field}'.{did_you_mean(field, available)} "
                f"Its fields are: {join_names(available)}."
            )


def encoding_error(ref: VectorRef, error: Exception) -> InputError:
    return InputError(
        f"The text in {ref} cannot be decoded ({error}). Save it as UTF-8, or set "
        + setting_name("labels.encoding", dock="'Text encoding'")
        + ", for example to cp1252."
    )


def not_vector_error(ref: VectorRef, detail: str = "") -> InputError:
    if ref.path.suffix.lower() in RASTER_SUFFIXES:
        detail = " For a label raster, set `type: raster`, or `type: continuous` for regression."
    return InputError(f"{ref.path} cannot be read as a vector file.{detail}")


def merge_layers(ref: VectorRef, layers: Sequence[Features], fields: Sequence[str]) -> Features:
    """Concatenate the layers of a file. Each layer's `columns` must have a key for every field."""
    wkb = force_2d(list(chain(*(layer.wkb for layer in layers))))
    all_fields = list(dict.fromkeys(field for layer in layers for field in layer.columns))
    if wkb:
        require_fields(str(ref), fields, all_fields)
    columns: dict[str, Sequence[Any]] = {
        field: list(chain(*(layer.columns.get(field, [None] * len(layer.wkb)) for layer in layers)))
        for field in with_mark_fields(fields, all_fields)
    }
    ids = list(chain(*(layer.ids for layer in layers)))
    return Features(str(ref), layers[0].crs, wkb, ids, columns, from_file=True, fields=all_fields)


def force_2d(wkb: list[bytes | None]) -> list[bytes | None]:
    """Return 2D WKB. A 3D building becomes its footprint."""
    if {item[:5] for item in wkb if item} <= WKB_2D_HEADERS:
        return wkb
    from .flatten import flatten_wkb  # imported late, so the plugin loads without shapely

    return flatten_wkb(wkb)


def read_csv_features(
    read: Callable[..., Features],
    fields: Sequence[str],
    points: PointColumns,
    numeric: Sequence[str],
) -> Features:
    """Read a CSV file through `read`, which takes field names and GDAL open options."""
    features = read(fields, **points.options)
    # With the point options, GDAL turns an invalid coordinate into a blank, so read the text too.
    raw_columns = read(points.columns).columns if points.columns else {}
    coordinates = {column: raw_columns[column] for column in points.columns}
    return replace(
        features,
        crs=features.crs or points.crs,
        wkb=validate_points(features.name, coordinates, features.wkb),
        columns=with_decimal_points(features.columns, numeric),
    )


def shapefile_encoding(layer: Any) -> str:
    """Return the encoding that a Shapefile declares, given its `osgeo.ogr` layer."""
    metadata = layer.GetMetadata("SHAPEFILE")
    declared = metadata.get("ENCODING_FROM_CPG") or metadata.get("ENCODING_FROM_LDID")
    return str(declared or DEFAULT_SHAPEFILE_ENCODING)


def select_layers(ref: VectorRef, layer_names: Callable[[], list[str]]) -> Sequence[str | None]:
    """Return the names of the layers that a reference selects. None means the only layer."""
    if not ref.path.exists():
        raise InputError(
            f"{ref.path} does not exist. A relative path starts from the YAML file's folder."
        )
    suffix = ref.path.suffix.lower()
    if suffix in SINGLE_LAYER_SUFFIXES:
        return [None]  # always one layer, and listing it would parse the whole file
    names = layer_names()
    if ref.layer in names:
        return [ref.layer]
    if ref.layer is not None:
        raise InputError(
            f"{ref.path.name} has no layer '{ref.layer}'.{did_you_mean(ref.layer, names)} "
            f"Its layers are: {join_names(names)}."
        )
    if not names:
        raise InputError(f"{ref.path.name} holds no layer with geometries.")
    if len(names) > 1 and suffix not in KML_SUFFIXES:
        raise InputError(
            f"{ref.path.name} has several layers: {join_names(names)}. Choose one, as in "
            f"{ref.path.name}|layername={names[0]}."
        )
    return names


def _read_csv(ref: VectorRef, layer: str | None, fields: Sequence[str]) -> Features:
    from pyogrio import raw

    require_plain_csv(ref.path)
    ref = replace(ref, encoding=ref.encoding or "utf-8")  # pyogrio defaults to the locale's
    path = _pyogrio_path(ref.path)
    meta, *_ = raw.read(path, encoding=ref.encoding, max_features=1, **DETECT_TYPES)
    names, has_wkt = meta["fields"].tolist(), bool(meta["geometry_type"])
    points = PointColumns({}, None) if has_wkt else find_point_columns(str(ref), names)
    numeric = [name for name, kind in zip(names, meta["dtypes"], strict=True) if kind == "float64"]
    return read_csv_features(partial(_read_layer, ref, layer), fields, points, numeric)


def _encoding(ref: VectorRef, layer: str | None) -> str | None:
    """Return the encoding to pass to pyogrio.

    Once QGIS has opened a Shapefile, OGR's decoding is switched off for the whole process. The
    declared encoding must then be passed explicitly.
    """
    from pyogrio import get_gdal_config_option

    suffix, option = ref.path.suffix.lower(), "SHAPE_ENCODING"
    is_decoding_off = get_gdal_config_option(option) == "" and option not in os.environ
    if ref.encoding or not is_decoding_off or suffix not in SHAPEFILE_SUFFIXES:
        return ref.encoding
    from osgeo import gdal  # which comes with QGIS

    path = f"/vsizip/{ref.path}" if suffix == ".zip" else str(ref.path)
    with suppress(RuntimeError):  # pyogrio reports the error
        dataset = gdal.OpenEx(path, gdal.OF_VECTOR)
        if dataset and dataset.GetDriver().ShortName == "ESRI Shapefile":
            return shapefile_encoding(dataset.GetLayer(layer or 0))
    return None


def _read_layer(
    ref: VectorRef, layer: str | None, fields: Sequence[str], **options: str
) -> Features:
    from pyogrio import raw, read_info

    path = _pyogrio_path(ref.path)
    meta, ids, wkb, values = raw.read(
        path,
        layer=layer,
        encoding=_encoding(ref, layer),
        return_fids=True,
        datetime_as_string=True,
        **options,
    )
    if ref.path.suffix.lower() in FEATURE_COUNT_SUFFIXES and read_info(path)["features"] > len(wkb):
        raise damaged_file_error(ref.path.name)
    columns = {}
    for name, dtype, column in zip(meta["fields"], meta["dtypes"], values, strict=True):
        # pyogrio returns a boolean column with nulls as floats.
        items = column.tolist()
        columns[name] = [{0: False, 1: True}.get(v) for v in items] if dtype == "bool" else items
    if set(fields) - set(columns) and (
        fid_column := read_info(path, layer=layer).get("fid_column")
    ):
        columns[fid_column] = ids.tolist()  # like QGIS, offer the primary key as a field
    return Features(str(ref), meta["crs"], wkb, ids.tolist(), columns, from_file=True)
