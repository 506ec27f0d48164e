"""One catalogue record, in terms that do not depend on the catalogue."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple
from urllib.parse import urljoin

import numpy as np
import shapely
from shapely import Geometry

from .. import crs
from ..formats.times import parse_utc
from . import ard_tiles, lonlat
from .sensors import Sensor

SIGNED_QUERY = re.compile(r"\?(.*&)?([\w-]*(sig|signature|token|key|credential))=.*", re.IGNORECASE)
SENTINEL_EXTRAS = {
    "datatake_id": ("s2:datatake_id", "eopf:datatake_id"),
    "datastrip_id": ("s2:datastrip_id", "eopf:datastrip_id"),
    "grid_code": ("grid:code",),
    "granule_id": ("s2:granule_id", "s2:tile_id"),
}
LANDSAT_EXTRAS = {
    name: (f"landsat:{name}",)
    for name in ("wrs_path", "wrs_row", "collection_category", "collection_number", "scene_id")
}
ARD_EXTRAS = {
    **{f"grid_{name}": (f"landsat:grid_{name}",) for name in ("region", "horizontal", "vertical")},
    **{
        name: (f"landsat:{name}",)
        for name in ("scene_count", "cloud_shadow_cover", "snow_ice_cover")
    },
    "fill_percent": ("landsat:fill",),
    **{name: (name,) for name in ("start_datetime", "end_datetime")},
    **{f"proj_{name}": (f"proj:{name}",) for name in ("wkt2", "shape", "transform")},
}
LANDSAT_PRODUCT = re.compile(r"L[A-Z]\d\d_\w{2,4}_\d{6}_\d{8}_(\d{8})_\d\d(_T[12]|_RT)?")
# What a malformed record can raise while it is read.
PARSE_ERRORS = (
    KeyError,
    IndexError,
    TypeError,
    ValueError,
    AttributeError,
    OverflowError,
    shapely.errors.ShapelyError,
)


class Asset(NamedTuple):
    href: str
    https_href: str | None  # where `href` is an s3 link and the record has another
    checksum: str | None
    media_type: str
    scale: float | None  # as the catalogue declares them
    offset: float | None


@dataclass(frozen=True, eq=False)
class Scene:
    id: str
    sensor: Sensor
    collection: str | None
    datetime: str
    date: date
    platform: str | None
    cloud: float | None
    footprint: Geometry | None
    crs: str | None
    pixel_origin: tuple[float, float]  # of one pixel
    transform: tuple[float, ...] | None
    assets: dict[str, Asset]  # by band
    ard_tile: ard_tiles.Tile | None
    baseline: str | None
    generation_time: str | None
    product_id: str | None
    offset_removed: bool | None  # Earth Search's claim
    extra: dict[str, Any]
    compressed_record: bytes  # the record; thousands of them would fill the memory as dicts

    @property
    def record(self) -> Any:
        return json.loads(zlib.decompress(self.compressed_record))

    @property
    def platform_key(self) -> str:
        return re.sub("[_ ]", "-", (self.platform or "").lower())


def parse_scene(item: Any, sensor: Sensor, asset_keys: Mapping[str, str], page_url: str) -> Scene:
    """`asset_keys` holds the user's own keys of bands. A malformed record raises `MALFORMED`."""
    properties = item["properties"]
    base = links_base(item, page_url)
    stored = {
        band: item["assets"][key]
        for band, usual in sensor.assets.items()
        for key in reversed([asset_keys[band]] if band in asset_keys else usual)
        if key in item["assets"]
    }
    placing = properties | (stored.get("red") or next(iter(stored.values()), {}))
    tile = ard_tiles.from_properties(properties)
    stated = placing.get("proj:transform")
    transform = tuple(map(float, stated[:6])) if stated else None
    moment = str(properties.get("datetime") or properties["start_datetime"])
    platform = _first(properties, "platform")
    product, generated = _product(item, stored)
    return Scene(
        id=str(item["id"]),
        sensor=sensor,
        collection=item.get("collection"),
        datetime=moment,
        date=parse_utc(moment).date(),
        platform=platform.lower().replace("_", "-") if tile and platform else platform,
        cloud=cloud_of(properties),
        footprint=footprint_of(item, tile),
        crs=_crs(placing) or (tile.region.crs if tile else None),
        pixel_origin=(transform[2], transform[5]) if transform else sensor.pixel_origin,
        transform=transform,
        assets={band: _asset(asset, base) for band, asset in stored.items()},
        ard_tile=tile,
        baseline=_baseline(properties) if sensor.name == "sentinel2" else None,
        generation_time=generated,
        product_id=product,
        offset_removed=properties.get("earthsearch:boa_offset_applied"),
        extra=_extra(item, sensor, product, is_ard=tile is not None),
        compressed_record=zlib.compress(
            json.dumps(_strip_signatures(item), ensure_ascii=False).encode(), 1
        ),
    )


def links_base(item: Any, page_url: str) -> str:
    """Return the address that an item's relative links start from."""
    own_url = next((x["href"] for x in item.get("links") or () if x.get("rel") == "self"), "")
    return own_url if own_url.startswith("http") else page_url


def _first(properties: dict[str, Any], *keys: str) -> str | None:
    return next((str(properties[key]) for key in keys if properties.get(key)), None)


def cloud_of(properties: dict[str, Any]) -> float | None:
    cloud = properties.get("eo:cloud_cover")
    return float(cloud) if cloud is not None and 0 <= float(cloud) <= 100 else None


def footprint_of(item: Any, tile: ard_tiles.Tile | None) -> Geometry | None:
    if item.get("geometry"):
        shape = lonlat.from_polygons(
            np.array([shapely.force_2d(shapely.geometry.shape(item["geometry"]))])
        )
        if not shape.is_empty:
            return shape
    return tile.outline if tile else None


def _crs(placing: dict[str, Any]) -> str | None:
    code = placing.get("proj:epsg")
    stated = f"EPSG:{code}" if code else _first(placing, "proj:code", "proj:wkt2")
    return crs.canonical(stated) if stated else None


def _asset(asset: dict[str, Any], base: str) -> Asset:
    declared = (asset.get("raster:bands") or [{}])[0]
    scale, offset = (asset.get(f"raster:{key}", declared.get(key)) for key in ("scale", "offset"))
    return Asset(
        urljoin(base, asset["href"]),
        asset.get("alternate", {}).get("https", {}).get("href"),
        _first(asset, "file:checksum"),
        str(asset.get("type")),
        None if scale is None else float(scale),
        None if offset is None else float(offset),
    )


def _baseline(properties: dict[str, Any]) -> str | None:
    text = _first(properties, "s2:processing_baseline", "processing:version") or ""
    return f"{float(text):05.2f}" if re.fullmatch(r"\d\d?\.\d\d?", text) else None


def _product(item: Any, assets: dict[str, Any]) -> tuple[str | None, str | None]:
    """Return the producer's own name for the product, and when it was made."""
    properties = item["properties"]
    stated = _first(properties, "landsat:product_id") or ""
    for text in (item["id"], stated, *(asset["href"] for asset in assets.values())):
        if found := LANDSAT_PRODUCT.search(text):
            return found[0], found[1]
    name = _first(properties, "s2:product_uri", "s2:product_title")
    made = _first(properties, "s2:generation_time", "processing:datetime")
    return name or (item["id"] if "_MSIL2A_" in item["id"] else None), made


def _extra(item: Any, sensor: Sensor, product: str | None, *, is_ard: bool) -> dict[str, Any]:
    properties, is_sentinel = item["properties"], sensor.name == "sentinel2"
    names = SENTINEL_EXTRAS if is_sentinel else ARD_EXTRAS if is_ard else LANDSAT_EXTRAS
    extra = {
        name: properties.get(keys[0], properties.get(keys[-1])) for name, keys in names.items()
    }
    extra["mgrs_tile"] = _mgrs_tile(item) if is_sentinel else None
    extra["ard_tile_product_id"] = product if is_ard else None
    return {name: value for name, value in extra.items() if value is not None}


def _mgrs_tile(item: Any) -> str | None:
    properties = item["properties"]
    parts = (properties.get(f"mgrs:{key}") for key in ("utm_zone", "latitude_band", "grid_square"))
    stated = _first(properties, "s2:mgrs_tile", "grid:code") or ""
    for text in (stated, "".join(map(str, parts)), item["id"]):
        if found := re.search(r"(?:^|[-_])T?(\d\d?[C-X][A-Z]{2})(?:$|_)", text):
            return found[1].zfill(5)
    return None


def _strip_signatures(value: Any) -> Any:
    """Some catalogues hand out links that are already signed."""
    if isinstance(value, dict):
        return {key: _strip_signatures(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strip_signatures(item) for item in value]
    return SIGNED_QUERY.sub("", value) if isinstance(value, str) and "?" in value else value
