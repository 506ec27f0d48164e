"""Google Earth Engine: it has no files, and computes the pixels of each window on request."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any, ClassVar

from shapely import Geometry

from ...errors import ServiceError
from ...net.earth_engine.session import URL, EarthEngineSession
from .. import lonlat
from ..scene import Scene
from ..stac import MAX_ITEMS, PARSE_ERRORS, Item
from .base import PRODUCT_FAMILIES, Provider
from .gee_items import stac_item

if TYPE_CHECKING:
    from ...raster.source import Source

SETTING_NAMES = ("provider_options.stac_url", "provider_options.gee_project")
SATELLITES = ("LT04", "LT05", "LE07", "LC08", "LC09")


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
            url, project = self.options.stac_url, self.options.gee_project
            self._session = self._session or EarthEngineSession(
                self.client, url, project, SETTING_NAMES
            )
            return self._session

    def check_login(self) -> None:
        _ = self.session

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

    def computed_band(self, scene: Scene, band: str, fill: int) -> Source:
        from .gee_band import ComputedBand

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
        raise ServiceError(f"over {MAX_ITEMS:,} scenes match. Ask for less at once")
