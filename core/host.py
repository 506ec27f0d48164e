"""The program that a job runs in. It resolves references and talks to the user.

Layers that only the host can draw.

Features as plain values, and their reading from files outside QGIS.
"""

from __future__ import annotations

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .errors import CancelledError, InputError, RecipeError, did_you_mean, join_names
from .formats.geopackage_layer import plain_table
from .grid import Array, Grid
from .remedies import setting_name
from .vector.csv_points import (
    DETECT_TYPES,
    PointColumns,
    find_point_columns,
    require_plain_csv,
    validate_points,
    with_decimal_points,
)
from .vector.integrity import damaged_file_error, require_intact


@dataclass(frozen=True)
class LayerInfo:
    """What is known of a layer or a group before it is drawn."""

    name: str
    fingerprint: dict[str, str]  # of the sources and the styles; it holds no secret
    grid: Grid  # its own pixels or, if it has none, its extent as one pixel
    has_pixels: bool
    credit: str | None
    remote_layers: tuple[str, ...]  # the names of its layers that come from one
    needs_margin: bool  # for resampling, symbols and collars; else a server is just asked for more
    warnings: tuple[str, ...]


class LayerRenderer(ABC):
    info: LayerInfo

    @abstractmethod
    def draw(self, grid: Grid, is_cancelled: Callable[[], bool]) -> tuple[Array, str | None]:
        """Return RGBA, bands last, on a north-up grid of square pixels. Any thread may call it.

        The grid is in the CRS of `sight`.

        A layer that fails gives a ServiceError. One that lacks only some of its tiles leaves them
        transparent, and the second value then says so.
        """


# These formats file one set of features in folders, which OGR presents as layers.
KML_SUFFIXES = (".kml", ".kmz")
RASTER_SUFFIXES = (".tif", ".tiff", ".img", ".jp2", ".png", ".asc")
SINGLE_LAYER_SUFFIXES = (".geojson", ".json", ".shp", ".csv")
SHAPEFILE_SUFFIXES = (".shp", ".zip", ".shz")
FEATURE_COUNT_SUFFIXES = (".fgb",)  # cut between two features, only the count in its header tells
DEFAULT_SHAPEFILE_ENCODING = "ISO-8859-1"
WKB_2D_HEADERS = {bytes((1, kind, 0, 0, 0)) for kind in range(1, 7)}  # of WKB
GDAL_PREFIXES = {".zip": "/vsizip/", ".gpkg": "GPKG:"}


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
                f"{name} has no field '{field}'.{did_you_mean(field, present)} "
                f"Its fields are: {join_names(present)}."
            )


def read_file(ref: VectorRef, fields: Sequence[str]) -> Features:
    require_intact(ref.path)
    is_geopackage = ref.path.suffix.lower() == ".gpkg" and not ref.encoding
    if is_geopackage and (table := plain_table(ref.path, ref.layer, fields)):
        own = Features(str(ref), table.crs, table.wkb, table.ids, table.columns, from_file=True)
        return merge_layers(ref, [own], fields)
    return _read_with_ogr(ref, fields)


def _read_with_ogr(ref: VectorRef, fields: Sequence[str]) -> Features:
    import pyogrio  # QGIS reads vectors itself, and may not have pyogrio
    from pyogrio import errors

    def layer_names() -> list[str]:
        return [name for name, kind in pyogrio.list_layers(_pyogrio_path(ref.path)) if kind]

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # notices about M values and unclosed rings
            read = _read_csv if ref.path.suffix.lower() == ".csv" else _read_layer
            layers = [read(ref, name, fields) for name in select_layers(ref, layer_names)]
    except (errors.DataSourceError, errors.DataLayerError) as error:
        raise not_vector_error(ref, f" GDAL says: {error}") from error
    except (UnicodeError, LookupError) as error:
        raise encoding_error(ref, error) from error
    return merge_layers(ref, layers, fields)


def _pyogrio_path(path: Path) -> str:
    """It reads a path as a URL, where ! and ; have meanings, unless it has a prefix of GDAL's."""
    if not {"!", ";"} & {*str(path)}:
        return str(path)
    return GDAL_PREFIXES.get(path.suffix.lower(), "/vsisubfile/0,") + str(path)


def encoding_error(ref: VectorRef, error: Exception) -> InputError:
    return InputError(
        f"The text in {ref} cannot be decoded ({error}). Save it as UTF-8, or set "
        + setting_name("labels.encoding", dock="'Text encoding'")
        + ", for example to cp1252."
    )


def not_vector_error(ref: VectorRef, detail: str = "") -> InputError:
    if ref.path.suffix.lower() in RASTER_SUFFIXES:
        detail = (
            " For a raster of labels, set `type: raster`, or `type: continuous` for regression."
        )
    return InputError(f"{ref.path} cannot be read as a vector file.{detail}")


def merge_layers(ref: VectorRef, layers: Sequence[Features], fields: Sequence[str]) -> Features:
    """Join a file's layers. Each holds a column for every field that it has."""
    wkb = force_2d(list(chain(*(layer.wkb for layer in layers))))
    present = list({f: 0 for layer in layers for f in layer.columns})
    if wkb:
        require_fields(str(ref), fields, present)
    columns: dict[str, Sequence[Any]] = {
        field: list(chain(*(x.columns.get(field, [None] * len(x.wkb)) for x in layers)))
        for field in fields
    }
    ids = list(chain(*(layer.ids for layer in layers)))
    return Features(str(ref), layers[0].crs, wkb, ids, columns, from_file=True, fields=present)


def force_2d(wkb: list[bytes | None]) -> list[bytes | None]:
    """Return flat geometries. A 3D building becomes its footprint."""
    if {item[:5] for item in wkb if item} <= WKB_2D_HEADERS:
        return wkb
    from .vector.flatten import flatten_wkb  # the plugin also loads where shapely is missing

    return flatten_wkb(wkb)


def read_csv_features(
    read: Callable[..., Features],
    fields: Sequence[str],
    points: PointColumns,
    numeric: Sequence[str],
) -> Features:
    """Read a CSV file with `read`, which takes fields and GDAL's open options."""
    found = read(fields, **points.options)
    # With the options, GDAL gives a faulty coordinate as a blank one.
    as_typed = read(points.columns).columns if points.columns else {}
    coordinates = {column: as_typed[column] for column in points.columns}
    return replace(
        found,
        crs=found.crs or points.crs,
        wkb=validate_points(found.name, coordinates, found.wkb),
        columns=with_decimal_points(found.columns, numeric),
    )


def shapefile_encoding(layer: Any) -> str:
    """Return the encoding that a Shapefile declares, given its layer in osgeo's OGR."""
    stated = layer.GetMetadata("SHAPEFILE")
    declared = stated.get("ENCODING_FROM_CPG") or stated.get("ENCODING_FROM_LDID")
    return str(declared or DEFAULT_SHAPEFILE_ENCODING)


def select_layers(ref: VectorRef, layer_names: Callable[[], list[str]]) -> Sequence[str | None]:
    """Return which of a file's layers a reference means; None stands for the only one."""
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
    ref = replace(ref, encoding=ref.encoding or "utf-8")  # pyogrio would take the machine's
    meta = raw.read(_pyogrio_path(ref.path), encoding=ref.encoding, max_features=1, **DETECT_TYPES)[
        0
    ]
    names = meta["fields"].tolist()
    points = (
        PointColumns({}, None) if meta["geometry_type"] else find_point_columns(str(ref), names)
    )
    numeric = [name for name, kind in zip(names, meta["dtypes"], strict=True) if kind == "float64"]
    return read_csv_features(partial(_read_layer, ref, layer), fields, points, numeric)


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
        # A boolean column with gaps arrives as floats.
        cells = column.tolist()
        columns[name] = [{0: False, 1: True}.get(v) for v in cells] if dtype == "bool" else cells
    if set(fields) - set(columns) and (key := read_info(path, layer=layer).get("fid_column")):
        columns[key] = ids.tolist()  # QGIS lists a database's key among its fields
    return Features(str(ref), meta["crs"], wkb, ids.tolist(), columns, from_file=True)


CANCELLED = "Cancelled. Run the same job again to go on from where it was."


@dataclass(frozen=True, repr=False)  # a proxy's address can hold a password
class NetworkSettings:
    """What is left out comes from the environment, as with HTTPS_PROXY and REQUESTS_CA_BUNDLE."""

    proxy: str | None = None
    no_proxy: tuple[str, ...] = ()  # starts of URLs, or patterns of hosts
    ca_file: str | None = None

    def proxies_for(self, url: str) -> dict[str, str]:
        if not self.proxy:
            return {}
        host = urlsplit(url).hostname or ""
        is_direct = any(url.startswith(item) or fnmatch(host, item) for item in self.no_proxy)
        return dict.fromkeys(("http", "https"), "" if is_direct else self.proxy)


@dataclass(frozen=True)
class ProjectTransforms:
    """How a map converts coordinates."""

    crs: str | None = None
    user_operations: tuple[
        tuple[str, str, str], ...
    ] = ()  # by the user: source, target and PROJ string
    default_operations: tuple[tuple[str, str, str], ...] = ()  # what it takes for the other layers
    grid_folders: tuple[str, ...] = ()  # where its datum grids are
    ask_on_conflict: bool = (
        False  # whether to stop where the map and the direct transformation disagree
    )
    is_direct: bool = False  # whether the user chose the direct transformation


class Host:
    """The default host reads vectors from files, shows nothing and never cancels.

    Only the thread that started the job calls these methods.
    """

    scheduler: str | None = None  # the address of a Dask cluster that is to do the work

    def read_features(self, ref: VectorRef, fields: Sequence[str]) -> Features:
        return read_file(ref, fields)

    def project_transforms(self) -> ProjectTransforms:
        """Return the map that labels and areas follow, unless the recipe states a transform."""
        return ProjectTransforms()

    def network(self) -> NetworkSettings:
        return NetworkSettings()

    def stored_login(self, auth_id: str) -> tuple[str, str] | None:
        """Return the name and password that QGIS keeps under an id; None outside QGIS."""
        return None

    def stored_headers(self, auth_id: str) -> dict[str, str]:
        """Return the headers that an authentication of QGIS's adds to a request."""
        raise RecipeError(
            f"Only QGIS can read the authentication {auth_id}. Run the recipe with "
            "patchmill:generate, or put imagery.headers in place of auth_id."
        )

    def layer_renderer(self, layer: str) -> LayerRenderer:
        raise RecipeError(
            "Only QGIS can draw a layer. Open its project, and run the recipe with "
            "patchmill:generate (for qgis_process: --PROJECT_PATH)."
        )

    def progress(
        self, done: int, total: int, seconds_left: float | None, unit: str = "patches"
    ) -> None:
        """Show that `done` of `total` things have been handled."""

    def is_cancelled(self) -> bool:
        return False

    def stop_if_cancelled(self) -> None:
        if self.is_cancelled():
            raise CancelledError(CANCELLED)


def format_progress(done: int, total: int, seconds_left: float | None, unit: str) -> str:
    left = "" if seconds_left is None else f", {_format_duration(seconds_left)} left"
    return f"{done:,} of {total:,} {unit}{left}"


def _format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
