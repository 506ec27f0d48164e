"""Google Earth Engine: it has no files, and computes the pixels of each window on request."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any, ClassVar

from ...archive.area import SceneArea
from ...errors import ServiceError
from ...net.earth_engine.session import URL, EarthEngineSession
from .. import lonlat
from ..scene import PARSE_ERRORS, Scene
from ..stac import MAX_ITEMS
from .base import FAMILIES, Provider
from .gee_items import stac_item

if TYPE_CHECKING:
    from ...raster.source import Source

SETTING_NAMES = ("provider_options.stac_url", "provider_options.gee_project")
SATELLITES = ("LT04", "LT05", "LE07", "LC08", "LC09")


class Gee(Provider):
    name, title, stac_url = "gee", "Google Earth Engine", URL
    collections: ClassVar = {
        "sentinel2": "COPERNICUS/S2_SR_HARMONIZED",
        "landsat": "LANDSAT/*/C02/T1_L2",
    }
    product_families: ClassVar = FAMILIES | {"sentinel2": "esa_s2_l2a_harmonized"}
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

    def items(self, query: dict[str, Any], area: SceneArea) -> Iterator[tuple[Any, str]]:
        first, last = (date.fromisoformat(text[:10]) for text in query["datetime"].split("/"))
        names = dict.fromkeys(query["collections"][0].replace("*", its) for its in SATELLITES)
        for name in names:
            for box in lonlat.search_boxes(area.shape):
                images = self.session.images(name, box)
                for image in self._list_images(
                    images.filterDate(str(first), str(last + timedelta(1)))
                ):
                    try:
                        yield stac_item(image), self.catalogue_url
                    except PARSE_ERRORS:  # as it is, so that it is counted as that
                        yield {"id": image.get("id")}, self.catalogue_url

    def computed_band(self, scene: Scene, band: str, fill: int) -> Source:
        from .gee_band import ComputedBand

        return ComputedBand(self.session, scene, band, fill)

    def _list_images(self, images: Any) -> Iterator[dict[str, Any]]:
        """One reply may describe at most 5,000 images."""
        for offset in range(0, MAX_ITEMS, self.page_size):
            page = self.session.compute_value(images.toList(self.page_size, offset))
            if not isinstance(page, list) or not all(isinstance(image, dict) for image in page):
                raise ServiceError(f"{self.title} sent no list of images")
            yield from page
            if len(page) < self.page_size:
                return
        raise ServiceError(f"over {MAX_ITEMS:,} scenes match. Ask for less at once")
