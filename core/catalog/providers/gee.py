"""Google Earth Engine: it has no files, and computes the pixels of each window on request."""

from __future__ import annotations

import io
from collections.abc import Iterator
from datetime import date, datetime, timedelta, timezone
from typing import Any, ClassVar

import numpy as np
from shapely import Geometry

from ... import crs
from ...errors import ServiceError
from ...formats.tiff import Band
from ...grid import Array, Grid, Window
from ...net.client import HttpResponse
from ...net.earth_engine import URL, EarthEngineSession
from ...net.retry import TransientError
from ...raster.source import Pixels, Profile, Source
from .. import lonlat
from ..scaling import ESA_OFFSET
from ..scene import Scene
from ..sensors import (
    FIRST_BASELINE_WITH_OFFSET,
    LANDSAT,
    OLI_BAND_NUMBERS,
    SENTINEL2,
    TM_BAND_NUMBERS,
)
from ..stac import MAX_ITEMS, PARSE_ERRORS, Item
from .base import PRODUCT_FAMILIES, Provider

SCHEME = "ee:"
EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
# STAC property names, by Earth Engine's.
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
# Our asset keys, by Earth Engine's band names, such as B4.
SENTINEL_KEYS = {keys[1].replace("B0", "B"): keys[0] for keys in SENTINEL2.assets.values()}


SETTING_NAMES = ("provider_options.stac_url", "provider_options.gee_project")
SATELLITES = ("LT04", "LT05", "LE07", "LC08", "LC09")
# The service allows 48 MiB and 32,768 pixels a side, and counts a byte of mask for each pixel.
MAX_BYTES, MAX_SIDE, PIXEL_BYTES = 24 << 20, 16_384, 3
AFFINE_KEYS = ("scaleX", "shearX", "translateX", "shearY", "scaleY", "translateY")


class Gee(Provider):
    title, stac_url = "Google Earth Engine", URL
    collections: ClassVar = {
        "sentinel2": "COPERNICUS/S2_SR_HARMONIZED",
        "landsat": "LANDSAT/*/C02/T1_L2",
    }
    product_families: ClassVar = PRODUCT_FAMILIES | {"sentinel2": "esa_s2_l2a_harmonized"}
    file_options = ()
    extra_options = ("gee_project",)
    page_size = 250
    connections = 20  # half of a project's quota

    _session: EarthEngineSession | None = None

    @property
    def session(self) -> EarthEngineSession:
        with self._lock:
            if not self._session:
                url, project = self.options.stac_url, self.options.gee_project
                self._session = EarthEngineSession(self.client, url, project, SETTING_NAMES)
            return self._session

    def check_login(self) -> None:
        _ = self.session  # creating the session checks the login and the project

    def search(self, sensor: str, interval: str, area: Geometry) -> Iterator[Item]:
        first, last = (date.fromisoformat(text[:10]) for text in interval.split("/"))
        pattern = self.collection(sensor)
        for collection in dict.fromkeys(pattern.replace("*", code) for code in SATELLITES):
            for box in lonlat.search_boxes(area):
                images = self.session.images(collection, box)
                images = images.filterDate(str(first), str(last + timedelta(1)))
                for image in self._list_images(images):
                    try:
                        record = stac_item(image)
                    except PARSE_ERRORS:  # the caller counts an item like this as malformed
                        record = {"id": image.get("id")}
                    yield Item(record, self.catalogue_url)

    def computed_band(self, scene: Scene, band: str, fill: float) -> Source:
        return ComputedBand(self.session, scene, band, fill)

    def _list_images(self, images: Any) -> Iterator[dict[str, Any]]:
        """Yield a collection's images in pages, since one response holds at most 5,000."""
        for offset in range(0, MAX_ITEMS, self.page_size):
            page = self.session.compute_value(images.toList(self.page_size, offset))
            if not isinstance(page, list) or not all(isinstance(image, dict) for image in page):
                raise ServiceError(f"{self.title} sent no list of images")
            yield from page
            if len(page) < self.page_size:
                return
        raise ServiceError(f"over {MAX_ITEMS:,} scenes match. Use a smaller area or fewer dates")


class ComputedBand(Source):
    """One band of an image, on its native grid."""

    def __init__(self, session: EarthEngineSession, scene: Scene, band: str, fill: float) -> None:
        href = scene.assets[band].href
        asset = next(record for record in scene.record["assets"].values() if record["href"] == href)
        image_id, _, self._name = href.removeprefix(SCHEME).partition("#")
        self._session, self._crs_code = session, asset["proj:code"]
        image = session.ee.Image(image_id).select(self._name)
        if band != scene.sensor.qa:  # dark water can be 0 there, which is NoData here
            image = image.max(1)
        # Earth Engine does not document the value of masked pixels, so set them to `fill`.
        self._image = image.unmask(fill, False).toUint16()
        a, b, c, d, e, f = map(float, asset["proj:transform"])
        grid = Grid(crs.canonical(self._crs_code), (a, b, c, d, e, f), *asset["proj:shape"])
        self.profile = Profile(grid, (Band(band),), "uint16", fill, scene.id, {})

    def read(self, window: Window) -> Pixels:
        values = self.profile.new_array(window.shape)
        width = min(window.width, MAX_SIDE)
        height = min(MAX_BYTES // (width * PIXEL_BYTES), MAX_SIDE)
        for row in range(window.row, window.bottom, height):
            for col in range(window.col, window.right, width):
                chunk = Window(row=row, col=col, height=height, width=width).intersection(window)
                values[0][chunk.slices_in(window)] = self._compute(chunk)
        return Pixels(values, None)

    def _compute(self, chunk: Window) -> Array:
        decoded: list[Array] = []

        def decode(response: HttpResponse) -> None:
            try:
                values = np.load(io.BytesIO(response.body))[self._name]
            except (ValueError, IndexError, EOFError):
                raise TransientError("the pixels that Earth Engine sent are damaged") from None
            if values.shape != chunk.shape:
                raise TransientError("Earth Engine sent other pixels than those asked for")
            decoded.append(values)

        transform = self.profile.grid.crop(chunk).transform
        grid = {
            "crsCode": self._crs_code,
            "affineTransform": dict(zip(AFFINE_KEYS, transform, strict=True)),
            "dimensions": {"width": int(chunk.width), "height": int(chunk.height)},
        }
        self._session.post("image:computePixels", self._image, decode, fileFormat="NPY", grid=grid)
        return decoded[0]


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
    offset_field = {}
    if satellite := ee_properties.get("SPACECRAFT_ID"):
        properties["platform"] = satellite.lower().replace("_", "-")
        numbers = TM_BAND_NUMBERS if satellite[-1] in "457" else OLI_BAND_NUMBERS
        keys = {f"SR_B{n}": LANDSAT.assets[band][0] for band, n in numbers.items()}
        keys["QA_PIXEL"] = "qa_pixel"
    else:
        is_recent = str(ee_properties.get("PROCESSING_BASELINE", "")) >= FIRST_BASELINE_WITH_OFFSET
        has_offset = is_recent and "HARMONIZED" not in collection
        keys, offset_field = SENTINEL_KEYS, {"raster:offset": ESA_OFFSET if has_offset else 0.0}
    is_ring = ring.get("type") == "LinearRing"
    return {
        "type": "Feature",
        "id": name,
        "collection": collection,
        "geometry": {"type": "Polygon", "coordinates": [ring["coordinates"]]} if is_ring else ring,
        "properties": ee_properties | properties,
        "assets": {
            keys[band["id"]]: _asset(image["id"], band) | offset_field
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
