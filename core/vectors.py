"""Features as plain values, and their reading from files outside QGIS."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from .csv_points import (
    TYPED,
    Points,
    located_rows,
    point_columns,
    require_plain_csv,
    with_decimal_points,
)
from .errors import InputError, listing, suggestion
from .geopackage_layer import plain_table
from .vector_damage import damaged, require_whole

# These formats file one set of features in folders, which OGR presents as layers.
FOLDERED_SUFFIXES = (".kml", ".kmz")
RASTER_SUFFIXES = (".tif", ".tiff", ".img", ".jp2", ".png", ".asc")
ONE_LAYER_SUFFIXES = (".geojson", ".json", ".shp", ".csv")
SHAPEFILE_SUFFIXES = (".shp", ".zip", ".shz")
COUNTED_SUFFIXES = (".fgb",)  # cut between two features, only the count in its header tells
UNDECLARED_ENCODING = "ISO-8859-1"
FLAT_STARTS = {bytes((1, kind, 0, 0, 0)) for kind in range(1, 7)}  # of WKB
LITERAL_PREFIXES = {".zip": "/vsizip/", ".gpkg": "GPKG:"}


@dataclass(frozen=True)
class VectorRef:
    """Where features come from. The host turns it into `Features`."""

    path: Path
    layer: str | None = None
    encoding: str | None = None

    def __str__(self) -> str:
        return f"{self.path.name} ({self.layer})" if self.layer else self.path.name


@dataclass(frozen=True)
class Features:
    name: str
    crs: str | None
    wkb: Sequence[bytes | None]
    ids: Sequence[int | None]  # None for a feature that has not been saved yet
    columns: dict[str, Sequence[Any]]
    from_file: bool  # whether the referenced file alone would give these features again
    fields: Sequence[str] = ()  # all that the layer has, whether read or not

    def describe(self, index: int) -> str:
        number = self.ids[index]
        return f"{self.name} " + ("unsaved feature" if number is None else f"feature {number}")


def require_fields(name: str, wanted: Sequence[str], present: Sequence[str]) -> None:
    for field in wanted:
        if field not in present:
            raise InputError(
                f"{name} has no field '{field}'.{suggestion(field, present)} "
                f"Its fields are: {listing(present)}."
            )


def read_file(ref: VectorRef, fields: Sequence[str]) -> Features:
    require_whole(ref.path)
    is_geopackage = ref.path.suffix.lower() == ".gpkg" and not ref.encoding
    if is_geopackage and (table := plain_table(ref.path, ref.layer, fields)):
        own = Features(str(ref), table.crs, table.wkb, table.ids, table.columns, from_file=True)
        return joined(ref, [own], fields)
    return _read_with_ogr(ref, fields)


def _read_with_ogr(ref: VectorRef, fields: Sequence[str]) -> Features:
    import pyogrio  # QGIS reads vectors itself, and may not have pyogrio
    from pyogrio import errors

    def layer_names() -> list[str]:
        return [name for name, kind in pyogrio.list_layers(_for_pyogrio(ref.path)) if kind]

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # notices about M values and unclosed rings
            read = _read_csv if ref.path.suffix.lower() == ".csv" else _read_layer
            layers = [read(ref, name, fields) for name in chosen_layers(ref, layer_names)]
    except (errors.DataSourceError, errors.DataLayerError) as error:
        raise not_a_vector_file(ref, f" GDAL says: {error}") from error
    except (UnicodeError, LookupError) as error:
        raise undecodable(ref, error) from error
    return joined(ref, layers, fields)


def _for_pyogrio(path: Path) -> str:
    """It reads a path as a URL, where ! and ; have meanings, unless it has a prefix of GDAL's."""
    if not {"!", ";"} & {*str(path)}:
        return str(path)
    return LITERAL_PREFIXES.get(path.suffix.lower(), "/vsisubfile/0,") + str(path)


def undecodable(ref: VectorRef, error: Exception) -> InputError:
    return InputError(
        f"The text in {ref} cannot be decoded ({error}). Save it as UTF-8, or set "
        "labels.encoding, for example to cp1252."
    )


def not_a_vector_file(ref: VectorRef, detail: str = "") -> InputError:
    if ref.path.suffix.lower() in RASTER_SUFFIXES:
        detail = (
            " For a raster of labels, set `type: raster`, or `type: continuous` for regression."
        )
    return InputError(f"{ref.path} cannot be read as a vector file.{detail}")


def joined(ref: VectorRef, layers: Sequence[Features], fields: Sequence[str]) -> Features:
    """Join a file's layers. Each holds a column for every field that it has."""
    wkb = without_heights(list(chain(*(layer.wkb for layer in layers))))
    present = list({f: 0 for layer in layers for f in layer.columns})
    if wkb:
        require_fields(str(ref), fields, present)
    columns: dict[str, Sequence[Any]] = {
        field: list(chain(*(x.columns.get(field, [None] * len(x.wkb)) for x in layers)))
        for field in fields
    }
    ids = list(chain(*(layer.ids for layer in layers)))
    return Features(str(ref), layers[0].crs, wkb, ids, columns, from_file=True, fields=present)


def without_heights(wkb: list[bytes | None]) -> list[bytes | None]:
    """Return flat geometries. A 3D building becomes its footprint."""
    if {item[:5] for item in wkb if item} <= FLAT_STARTS:
        return wkb
    from .solids import flattened  # the plugin also loads where shapely is missing

    return flattened(wkb)


def from_spreadsheet(
    read: Callable[..., Features], fields: Sequence[str], points: Points, numeric: Sequence[str]
) -> Features:
    """Read a CSV file with `read`, which takes fields and GDAL's open options."""
    found = read(fields, **points.options)
    # With the options, GDAL gives a faulty coordinate as a blank one.
    as_typed = read(points.columns).columns if points.columns else {}
    coordinates = {column: as_typed[column] for column in points.columns}
    return replace(
        found,
        crs=found.crs or points.crs,
        wkb=located_rows(found.name, coordinates, found.wkb),
        columns=with_decimal_points(found.columns, numeric),
    )


def shapefile_encoding(layer: Any) -> str:
    """Return the encoding that a Shapefile declares, given its layer in osgeo's OGR."""
    stated = layer.GetMetadata("SHAPEFILE")
    declared = stated.get("ENCODING_FROM_CPG") or stated.get("ENCODING_FROM_LDID")
    return str(declared or UNDECLARED_ENCODING)


def chosen_layers(ref: VectorRef, layer_names: Callable[[], list[str]]) -> Sequence[str | None]:
    """Return which of a file's layers a reference means; None stands for the only one."""
    if not ref.path.exists():
        raise InputError(
            f"{ref.path} does not exist. A relative path starts from the YAML file's folder."
        )
    suffix = ref.path.suffix.lower()
    if suffix in ONE_LAYER_SUFFIXES:
        return [None]  # always one layer, and listing it would parse the whole file
    names = layer_names()
    if ref.layer in names:
        return [ref.layer]
    if ref.layer is not None:
        raise InputError(
            f"{ref.path.name} has no layer '{ref.layer}'.{suggestion(ref.layer, names)} "
            f"Its layers are: {listing(names)}."
        )
    if not names:
        raise InputError(f"{ref.path.name} holds no layer with geometries.")
    if len(names) > 1 and suffix not in FOLDERED_SUFFIXES:
        raise InputError(
            f"{ref.path.name} has several layers: {listing(names)}. Choose one, as in "
            f"{ref.path.name}|layername={names[0]}."
        )
    return names


def _read_csv(ref: VectorRef, layer: str | None, fields: Sequence[str]) -> Features:
    from pyogrio import raw

    require_plain_csv(ref.path)
    ref = replace(ref, encoding=ref.encoding or "utf-8")  # pyogrio would take the machine's
    meta = raw.read(_for_pyogrio(ref.path), encoding=ref.encoding, max_features=1, **TYPED)[0]
    names = meta["fields"].tolist()
    points = Points({}, None) if meta["geometry_type"] else point_columns(str(ref), names)
    numeric = [name for name, kind in zip(names, meta["dtypes"], strict=True) if kind == "float64"]
    return from_spreadsheet(partial(_read_layer, ref, layer), fields, points, numeric)


def _encoding(ref: VectorRef, layer: str | None) -> str | None:
    """Once it opens a Shapefile, QGIS switches OGR's decoding off for the whole process."""
    from pyogrio import get_gdal_config_option

    is_off = get_gdal_config_option("SHAPE_ENCODING") == "" and "SHAPE_ENCODING" not in os.environ
    if ref.encoding or not is_off or ref.path.suffix.lower() not in SHAPEFILE_SUFFIXES:
        return ref.encoding
    from osgeo import gdal  # which comes with QGIS

    is_zip = ref.path.suffix.lower() == ".zip"
    with suppress(RuntimeError):  # pyogrio says what is wrong
        dataset = gdal.OpenEx("/vsizip/" * is_zip + str(ref.path), gdal.OF_VECTOR)
        if dataset and dataset.GetDriver().ShortName == "ESRI Shapefile":
            return shapefile_encoding(dataset.GetLayer(layer or 0))
    return None


def _read_layer(
    ref: VectorRef, layer: str | None, fields: Sequence[str], **options: str
) -> Features:
    from pyogrio import raw, read_info

    path = _for_pyogrio(ref.path)
    meta, ids, wkb, values = raw.read(
        path,
        layer=layer,
        encoding=_encoding(ref, layer),
        return_fids=True,
        datetime_as_string=True,
        **options,
    )
    if ref.path.suffix.lower() in COUNTED_SUFFIXES and read_info(path)["features"] > len(wkb):
        raise damaged(ref.path.name)
    columns = {}
    for name, dtype, column in zip(meta["fields"], meta["dtypes"], values, strict=True):
        # A boolean column with gaps arrives as floats.
        cells = column.tolist()
        columns[name] = [{0: False, 1: True}.get(v) for v in cells] if dtype == "bool" else cells
    if set(fields) - set(columns) and (key := read_info(path, layer=layer).get("fid_column")):
        columns[key] = ids.tolist()  # QGIS lists a database's key among its fields
    return Features(str(ref), meta["crs"], wkb, ids.tolist(), columns, from_file=True)
