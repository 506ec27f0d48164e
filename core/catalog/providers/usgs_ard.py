"""Landsat Analysis Ready Data from the USGS: an open catalogue, and files by way of M2M."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

from ...archive.area import SceneArea
from ...archive.product import bands_to_read
from ...archive.settings import Request
from ...errors import RecipeError, ServiceError
from ...net.client import HttpRequest
from .. import ard_tiles, lonlat, stac
from ..scene import Scene
from ..sensors import OLI_BAND_NUMBERS, TM_BAND_NUMBERS
from .base import Provider
from .m2m import M2mClient

M2M_URL = "https://m2m.cr.usgs.gov/api/api/json/stable"


class UsgsArd(Provider):
    name, title = "usgs_ard", "USGS"
    stac_url = "https://landsatlook.usgs.gov/stac-server"
    collections: ClassVar = {"landsat": "landsat-c2ard-sr"}
    product_families: ClassVar = {"landsat": "usgs_ard_sr"}
    extra_options = ("auth_id", "m2m_url")
    login_variables = ("USGS_M2M_USERNAME", "USGS_M2M_TOKEN")
    page_size = 250

    @cached_property
    def _m2m(self) -> M2mClient:
        return M2mClient(self, self.options.m2m_url or M2M_URL)

    @cached_property
    def _urls(self) -> dict[str, dict[str, str]]:
        """By scene and file."""
        return {}

    @classmethod
    def check(cls, request: Request) -> None:
        super().check(request)
        for name in request.aoi.tiles:
            ard_tiles.from_name(name)

    def check_login(self) -> None:
        super().check_login()
        self.require_trust("m2m_url")

    def items(self, query: dict[str, Any], area: SceneArea) -> Iterator[tuple[Any, str]]:
        tiles = list(map(ard_tiles.from_name, self.request.aoi.tiles)) or ard_tiles.intersecting(
            area.shape
        )
        if not tiles:
            raise RecipeError(
                "The area lies outside Landsat ARD, which covers the conterminous United States, "
                "Alaska and Hawaii. Use the provider planetary_computer."
            )
        if self.request.grid_crs != "native":
            yield from super().items(query, area)
            return
        for tile in tiles:
            # A record's outline is that of its data, so the box must span the whole tile.
            for box in lonlat.search_boxes(tile.outline):
                yield from self._items_of(tile, query | {"bbox": list(box)})

    def _items_of(self, tile: ard_tiles.Tile, query: dict[str, Any]) -> list[tuple[Any, str]]:
        fields = {
            "region": tile.region.code,
            "horizontal": f"{tile.h:02}",
            "vertical": f"{tile.v:02}",
        }
        only_this = {
            "query": {f"landsat:grid_{key}": {"eq": value} for key, value in fields.items()}
        }
        found = list(stac.search(self.client, self.catalogue_url, query | only_this))
        # A mirror without the query extension matches nothing. Neighbours are sorted out later.
        return found or list(stac.search(self.client, self.catalogue_url, query))

    def call_for(self, scene: Scene, band: str, refused: HttpRequest | None) -> HttpRequest:
        wanted = _file_name(scene, band)
        with self._lock:
            url = self._urls.get(scene.id, {}).get(wanted)
            if url is None or (refused and refused.url == self.file_url(url)):
                bands = {band, scene.sensor.qa, *bands_to_read(self.request.output)}
                names = sorted({_file_name(scene, item) for item in bands})
                self._urls[scene.id] = self._m2m.file_urls(scene.id.removesuffix("_SR"), names)
                url = self._urls[scene.id].get(wanted)
        if url is None:
            raise ServiceError(f"the USGS offers no file {wanted}")
        return HttpRequest(self.file_url(url))


def _file_name(scene: Scene, band: str) -> str:
    entity = scene.id.removesuffix("_SR")
    if band == scene.sensor.qa:
        return f"{entity}_QA_PIXEL.TIF"
    numbers = OLI_BAND_NUMBERS if entity.startswith(("LC08", "LC09")) else TM_BAND_NUMBERS
    return f"{entity}_SR_B{numbers[band]}.TIF"
