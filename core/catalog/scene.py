"""A scene: a STAC item, normalised across catalogues."""

import json
import math
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from shapely import Geometry

from .. import crs
from ..errors import join_names
from ..net.urls import SECRET_PARAMETER
from . import ard_tiles
from .mapping import BandMapping
from .sensors import (
    ESA_SHIFT,
    FIRST_BASELINE_WITH_OFFSET,
    ORBIT_DIRECTIONS,
    SENTINEL1,
    SENTINEL2,
    Sensor,
)
from .stac import Asset, Item

SIGNED_QUERY = re.compile(rf"\?(.*&)?[\w-]*{SECRET_PARAMETER}.*", re.IGNORECASE)
# What an ARD tile records in place of `Sensor.provenance`.
ARD_EXTRAS = {
    **{f"grid_{key}": (f"landsat:grid_{key}",) for key in ("region", "horizontal", "vertical")},
    **{key: (f"landsat:{key}",) for key in ("scene_count", "cloud_shadow_cover", "snow_ice_cover")},
    "fill_percent": ("landsat:fill",),
    **{key: (key,) for key in ("start_datetime", "end_datetime")},
    **{f"proj_{key}": (f"proj:{key}",) for key in ("wkt2", "shape", "transform")},
}
OFFSET_REMOVED = "earthsearch:boa_offset_applied"
SENTINEL2_REFLECTANCE_KEYS = {key for band in SENTINEL2.bands for key in SENTINEL2.assets[band]}
LANDSAT_PRODUCT = re.compile(r"L[A-Z]\d\d_\w{2,4}_\d{6}_\d{8}_(\d{8})_\d\d(_T[12]|_RT)?")


@dataclass(frozen=True, eq=False)
class Scene:
    id: str
    sensor: Sensor
    collection: str | None
    datetime: str
    date: date
    platform: str | None
    cloud: float | None  # percent
    footprint: Geometry | None
    crs: str | None
    pixel_origin: tuple[float, float]  # a pixel corner, which fixes the grid's alignment
    transform: tuple[float, ...] | None
    resolution: float | None  # metres; None if neither the sensor nor the item states it
    assets: dict[str, Asset]  # by band
    ard_tile: ard_tiles.Tile | None
    baseline: str | None  # Sentinel-2's processing baseline, such as 05.10
    generation_time: str | None
    product_id: str | None
    offset_removed: bool | None  # whether Earth Search says that it subtracted ESA's offset
    extra: dict[str, Any]  # sensor-specific provenance
    compressed_record: bytes  # the item's JSON; thousands of dicts would take too much memory

    @property
    def record(self) -> Any:
        """The item's JSON, without URL signatures."""
        return json.loads(zlib.decompress(self.compressed_record))

    @property
    def platform_key(self) -> str:
        """The platform as a request spells it, such as landsat-8."""
        return re.sub("[_ ]", "-", (self.platform or "").lower())

    @property
    def orbit_direction(self) -> str | None:
        """For radar, ascending or descending."""
        direction = str(self.extra.get("orbit_state")).lower()
        return direction if direction in ORBIT_DIRECTIONS else None

    def describe_missing(self, bands: Sequence[str]) -> str:
        """Say that the scene lacks some bands, with what it has if the request could use that."""
        if mapping := self.sensor.mapping:
            keys = join_names(dict.fromkeys(mapping[band].asset for band in bands))
            return f"it has no asset {keys}, only {join_names(self.record['assets'], 30)}"
        others = f", only {join_names(self.assets)}" if self.sensor.is_radar and self.assets else ""
        return f"it has no band {join_names(bands)}{others}"


def parse_scene(item: Item, sensor: Sensor, asset_keys: Mapping[str, str]) -> Scene:
    """Read an item as a scene. A malformed item raises one of `PARSE_ERRORS`.

    `asset_keys` overrides the sensor's asset key for some bands.
    """
    properties, records = item.properties, item.record["assets"]
    keys = {}
    for band, default_keys in sensor.asset_keys(item.id).items():
        candidates = [asset_keys[band]] if band in asset_keys else default_keys
        if present_keys := [key for key in candidates if key in records]:
            keys[band] = present_keys[0]
    band_records = {band: records[key] for band, key in keys.items()}
    # The proj: fields may be on the item or on its assets.
    finest = min(band_records.values() or [properties], key=_pixel_width)
    projection = properties | band_records.get("red", finest)
    scene_crs, transform = _crs(projection), _transform(projection)
    if sensor.uses_northern_utm and (mgrs_tile := _mgrs_tile(item)):
        # Its records may have no EPSG code, or a southern one that the files do not use.
        scene_crs, transform = f"EPSG:326{mgrs_tile[:2]}", None
    assets = {
        band: _asset(item, key, sensor.mapping.get(band))._replace(name=band)
        for band, key in keys.items()
    }
    tile = ard_tiles.from_properties(properties)
    platform = _first_value(properties, "platform")
    product_id, generation_time = _product_id_and_time(
        item, (r["href"] for r in band_records.values())
    )
    record = json.dumps(_strip_signatures(item.record), ensure_ascii=False)
    return Scene(
        id=item.id,
        sensor=sensor,
        collection=item.record.get("collection"),
        datetime=item.timestamp.replace(" ", "T"),
        date=item.datetime.date(),
        platform=platform.lower().replace("_", "-") if tile and platform else platform,
        cloud=item.cloud,
        footprint=item.footprint or (tile.outline if tile else None),
        crs=scene_crs or (tile.region.crs if tile else None),
        pixel_origin=(transform[2], transform[5]) if transform else sensor.pixel_origin,
        transform=transform,
        resolution=sensor.resolution or _resolution(scene_crs, transform, assets.values()),
        assets=assets,
        ard_tile=tile,
        baseline=_baseline(properties) if sensor.has_baselines else None,
        generation_time=generation_time,
        product_id=product_id,
        offset_removed=properties.get(OFFSET_REMOVED),
        extra=_extra_provenance(item, sensor, product_id, is_ard=tile is not None),
        compressed_record=zlib.compress(record.encode(), 1),
    )


def _asset(item: Item, key: str, mapping: BandMapping | None) -> Asset:
    """Return an item's asset. What a band mapping states replaces what the item declares."""
    if mapping is None:
        return item.asset(key)
    asset = item.asset(key, mapping.band or 1)
    scale, offset = mapping.scale or asset.scale, asset.offset
    baseline = _baseline(item.properties) if _is_sentinel2_reflectance(item, key) else None
    if baseline and scale:  # its declared offset can be absent or wrong
        is_removed = item.properties.get(OFFSET_REMOVED)
        offset = 0.0 if is_removed or baseline < FIRST_BASELINE_WITH_OFFSET else -ESA_SHIFT * scale
    return asset._replace(
        scale=scale,
        offset=offset if mapping.offset is None else mapping.offset,
        nodata=asset.nodata if mapping.nodata is None else mapping.nodata,
    )


def _is_sentinel2_reflectance(item: Item, key: str) -> bool:
    is_sentinel2 = "s2:processing_baseline" in item.properties or "_MSIL" in item.id
    return is_sentinel2 and key in SENTINEL2_REFLECTANCE_KEYS


def _first_value(properties: dict[str, Any], *keys: str) -> str | None:
    return next((str(properties[key]) for key in keys if properties.get(key)), None)


def _crs(projection: dict[str, Any]) -> str | None:
    code = projection.get("proj:epsg")
    text = f"EPSG:{code}" if code else _first_value(projection, "proj:code", "proj:wkt2")
    return crs.canonical(text) if text else None


def _transform(projection: dict[str, Any]) -> tuple[float, ...] | None:
    coefficients = projection.get("proj:transform")
    return tuple(map(float, coefficients[:6])) if coefficients else None


def _pixel_width(projection: dict[str, Any]) -> float:
    transform = _transform(projection)
    return abs(transform[0]) if transform else math.inf


def _resolution(
    scene_crs: str | None, transform: tuple[float, ...] | None, assets: Iterable[Asset]
) -> float | None:
    """Return the finest pixel size in metres that an item states."""
    if scene_crs and transform:
        return abs(transform[4]) * crs.metres_per_unit(scene_crs, 0)[1]
    return min((float(asset.metres) for asset in assets if asset.metres), default=None)


def _baseline(properties: dict[str, Any]) -> str | None:
    text = _first_value(properties, "s2:processing_baseline", "processing:version") or ""
    return f"{float(text):05.2f}" if re.fullmatch(r"\d\d?\.\d\d?", text) else None


def _product_id_and_time(item: Item, hrefs: Iterable[str]) -> tuple[str | None, str | None]:
    """Return the USGS or ESA product ID, and the product's generation time."""
    properties = item.properties
    for text in (item.id, _first_value(properties, "landsat:product_id") or "", *hrefs):
        if match := LANDSAT_PRODUCT.search(text):
            return match[0], match[1]
    product_id = _first_value(properties, "s2:product_uri", "s2:product_title")
    generation_time = _first_value(properties, "s2:generation_time", "processing:datetime")
    return product_id or (item.id if "_MSIL2A_" in item.id else None), generation_time


def _extra_provenance(
    item: Item, sensor: Sensor, product_id: str | None, *, is_ard: bool
) -> dict[str, Any]:
    properties, names = item.properties, ARD_EXTRAS if is_ard else sensor.provenance
    extra = {
        name: properties.get(keys[0], properties.get(keys[-1])) for name, keys in names.items()
    }
    if sensor.mapping and any(key.startswith("sar:") for key in properties):
        extra |= {name: properties.get(keys[0]) for name, keys in SENTINEL1.provenance.items()}
    extra["mgrs_tile"] = _mgrs_tile(item) if sensor.has_baselines else None
    extra["ard_tile_product_id"] = product_id if is_ard else None
    return {name: value for name, value in extra.items() if value is not None}


def _mgrs_tile(item: Item) -> str | None:
    properties = item.properties
    parts = (properties.get(f"mgrs:{key}") for key in ("utm_zone", "latitude_band", "grid_square"))
    code = _first_value(properties, "s2:mgrs_tile", "grid:code") or ""
    for text in (code, "".join(map(str, parts)), item.id):
        if match := re.search(r"(?:^|[-_.])T?(\d\d?[C-X][A-Z]{2})(?:$|[_.])", text):
            return match[1].zfill(5)
    return None


def _strip_signatures(value: Any) -> Any:
    """Remove the query from signed URLs, which some catalogues return."""
    if isinstance(value, dict):
        return {key: _strip_signatures(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strip_signatures(item) for item in value]
    return SIGNED_QUERY.sub("", value) if isinstance(value, str) and "?" in value else value
