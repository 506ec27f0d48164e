"""Converting Earth Engine's description of an image to a STAC item."""

from datetime import datetime, timedelta, timezone
from typing import Any

from ..scaling import ESA_OFFSET, FIRST_BASELINE_WITH_OFFSET
from ..sensors import OLI_BAND_NUMBERS, TM_BAND_NUMBERS, Landsat, Sentinel2

SCHEME = "ee:"
EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
PROPERTIES = {
    "CLOUD_COVER": "eo:cloud_cover",
    "CLOUDY_PIXEL_PERCENTAGE": "eo:cloud_cover",
    "SPACECRAFT_NAME": "platform",
    "PROCESSING_BASELINE": "s2:processing_baseline",
    "DATATAKE_IDENTIFIER": "s2:datatake_id",
    "DATASTRIP_ID": "s2:datastrip_id",
    "GRANULE_ID": "s2:granule_id",
    "MGRS_TILE": "s2:mgrs_tile",
    "PRODUCT_ID": "s2:product_uri",
    "LANDSAT_PRODUCT_ID": "landsat:product_id",
    "LANDSAT_SCENE_ID": "landsat:scene_id",
    "WRS_PATH": "landsat:wrs_path",
    "WRS_ROW": "landsat:wrs_row",
    "COLLECTION_CATEGORY": "landsat:collection_category",
    "COLLECTION_NUMBER": "landsat:collection_number",
}
SENTINEL_KEYS = {keys[1].replace("B0", "B"): keys[0] for keys in Sentinel2.assets.values()}


def stac_item(image: Any) -> dict[str, Any]:
    """Return an image as STAC JSON. A malformed one raises one of `PARSE_ERRORS`."""
    ee_properties = dict(image["properties"])
    collection, _, name = image["id"].rpartition("/")
    ring = ee_properties.pop("system:footprint", {})
    properties = {
        key: ee_properties[ee_key] for ee_key, key in PROPERTIES.items() if ee_key in ee_properties
    }
    properties["datetime"] = _iso_time(ee_properties["system:time_start"])
    if "GENERATION_TIME" in ee_properties:
        properties["s2:generation_time"] = _iso_time(ee_properties["GENERATION_TIME"])
    declared = {}
    if satellite := ee_properties.get("SPACECRAFT_ID"):
        properties["platform"] = satellite.lower().replace("_", "-")
        numbers = TM_BAND_NUMBERS if satellite[-1] in "457" else OLI_BAND_NUMBERS
        keys = {f"SR_B{n}": Landsat.assets[band][0] for band, n in numbers.items()}
        keys["QA_PIXEL"] = "qa_pixel"
    else:
        is_recent = str(ee_properties.get("PROCESSING_BASELINE", "")) >= FIRST_BASELINE_WITH_OFFSET
        has_offset = is_recent and "HARMONIZED" not in collection
        keys, declared = SENTINEL_KEYS, {"raster:offset": ESA_OFFSET if has_offset else 0.0}
    is_ring = ring.get("type") == "LinearRing"
    return {
        "type": "Feature",
        "id": name,
        "collection": collection,
        "geometry": {"type": "Polygon", "coordinates": [ring["coordinates"]]} if is_ring else ring,
        "properties": ee_properties | properties,
        "assets": {
            keys[band["id"]]: _asset(image["id"], band) | declared
            for band in image["bands"]
            if band["id"] in keys
        },
    }


def _asset(image_id: str, band: Any) -> dict[str, Any]:
    a, b, c, d, e, f = band["crs_transform"]
    (col, row), (width, height) = band.get("origin", (0, 0)), band["dimensions"]
    return {
        "href": f"{SCHEME}{image_id}#{band['id']}",
        "proj:code": band["crs"],
        "proj:shape": [int(height), int(width)],
        "proj:transform": [a, b, c + a * col + b * row, d, e, f + d * col + e * row],
    }


def _iso_time(milliseconds: float) -> str:
    moment = EPOCH + timedelta(milliseconds=milliseconds)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
