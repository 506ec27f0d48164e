"""Features as plain values, and their reading from files outside QGIS."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from .errors import InputError, listing, suggestion
from .geopackage_layer import plain_table

# These formats file one set of features in folders, which OGR presents as layers.
FOLDERED_SUFFIXES = (".kml", ".kmz")
RASTER_SUFFIXES = (".tif", ".tiff", ".img", ".jp2", ".png", ".asc")
CSV_HINT = " Save it as UTF-8. Its very first row must name the columns, one of them WKT."
ONE_LAYER_SUFFIXES = (".geojson", ".json", ".shp")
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
            layers = [_read_layer(ref, name, fields) for name in chosen_layers(ref, layer_names)]
    except (errors.DataSourceError, errors.DataLayerError) as error:
        raise not_a_vector_file(ref, f" GDAL says: {error}") from error
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"The text in {ref} cannot be decoded ({error}). Set labels.encoding, "
            "for example to cp1252."
        ) from error
    return joined(ref, layers, fields)


def _for_pyogrio(path: Path) -> str:
    """It reads a path as a URL, where ! and ; have meanings, unless it has a prefix of GDAL's."""
    if not {"!", ";"} & {*str(path)}:
        return str(path)
    return LITERAL_PREFIXES.get(path.suffix.lower(), "/vsisubfile/0,") + str(path)


def not_a_vector_file(ref: VectorRef, detail: str = "") -> InputError:
    if ref.path.suffix.lower() in RASTER_SUFFIXES:
        detail = (
            " For a raster of labels, set `type: raster`, or `type: continuous` for regression."
        )
    return InputError(f"{ref.path} cannot be read as a vector file.{detail}")


def joined(ref: VectorRef, layers: Sequence[Features], fields: Sequence[str]) -> Features:
    """Join a file's layers. Each holds a column for every field that it has."""
    wkb = list(chain(*(layer.wkb for layer in layers)))
    present = list({f: 0 for layer in layers for f in layer.columns})
    if wkb:
        require_fields(str(ref), fields, present)
    columns: dict[str, Sequence[Any]] = {
        field: list(chain(*(x.columns.get(field, [None] * len(x.wkb)) for x in layers)))
        for field in fields
    }
    ids = list(chain(*(layer.ids for layer in layers)))
    return Features(str(ref), layers[0].crs, wkb, ids, columns, from_file=True, fields=present)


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
        hint = CSV_HINT * (suffix == ".csv")
        raise InputError(f"{ref.path.name} holds no layer with geometries.{hint}")
    if len(names) > 1 and suffix not in FOLDERED_SUFFIXES:
        raise InputError(
            f"{ref.path.name} has several layers: {listing(names)}. Choose one, as in "
            f"{ref.path.name}|layername={names[0]}."
        )
    return names


def _read_layer(ref: VectorRef, layer: str | None, fields: Sequence[str]) -> Features:
    from pyogrio import raw, read_info

    path = _for_pyogrio(ref.path)
    meta, ids, wkb, values = raw.read(
        path,
        layer=layer,
        # pyogrio would take a CSV file to be in the machine's encoding.
        encoding=ref.encoding or ("utf-8" if ref.path.suffix.lower() == ".csv" else None),
        force_2d=True,
        return_fids=True,
        datetime_as_string=True,
    )
    columns = {}
    for name, dtype, column in zip(meta["fields"], meta["dtypes"], values, strict=True):
        # A boolean column with gaps arrives as floats.
        cells = column.tolist()
        columns[name] = [{0: False, 1: True}.get(v) for v in cells] if dtype == "bool" else cells
    if set(fields) - set(columns) and (key := read_info(path, layer=layer).get("fid_column")):
        columns[key] = ids.tolist()  # QGIS lists a database's key among its fields
    return Features(str(ref), meta["crs"], wkb, ids.tolist(), columns, from_file=True)
