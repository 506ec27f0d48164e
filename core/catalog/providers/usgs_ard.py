"""Landsat Analysis Ready Data from the USGS: an open catalogue, with downloads through M2M."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import ClassVar

from shapely import Geometry

from ...errors import RecipeError, ServiceError
from ...net.client import HttpRequest
from .. import ard_tiles, stac
from ..sensors import OLI_BAND_NUMBERS, TM_BAND_NUMBERS, Landsat
from .base import FetchScope, Provider
from .m2m import M2mClient
from .options import ProviderOptions

M2M_URL = "https://m2m.cr.usgs.gov/api/api/json/stable"


class UsgsArd(Provider):
    title = "USGS"
    stac_url = "https://landsatlook.usgs.gov/stac-server"
    collections: ClassVar = {"landsat": "landsat-c2ard-sr"}
    product_families: ClassVar = {"landsat": "usgs_ard_sr"}
    extra_options = ("auth_id", "m2m_url")
    login_variables = ("USGS_M2M_USERNAME", "USGS_M2M_TOKEN")
    page_size = 250
    has_ard_tiles = True

    @cached_property
    def _m2m(self) -> M2mClient:
        return M2mClient(self, self.options.m2m_url or M2M_URL)

    @cached_property
    def _urls(self) -> dict[str, dict[str, str]]:
        """The signed URLs, by product and file name."""
        return {}

    @classmethod
    def check(cls, name: str, options: ProviderOptions, scope: FetchScope) -> None:
        super().check(name, options, scope)
        for tile in scope.ard_tiles:
            ard_tiles.from_name(tile)

    def check_login(self) -> None:
        super().check_login()
        self.require_trust("m2m_url")

    def search(self, sensor: str, interval: str, area: Geometry) -> Iterator[stac.Item]:
        tiles = list(map(ard_tiles.from_name, self.scope.ard_tiles)) or ard_tiles.intersecting(area)
        if not tiles:
            raise RecipeError(
                "The area lies outside Landsat ARD, which covers the conterminous United States, "
                "Alaska and Hawaii. Use the provider planetary_computer."
            )
        if not self.scope.whole_tiles:
            yield from super().search(sensor, interval, area)
            return
        for tile in tiles:
            yield from self._search_tile(sensor, interval, tile)

    def _search_tile(self, sensor: str, interval: str, tile: ard_tiles.Tile) -> list[stac.Item]:
        # An item's geometry outlines only its data, so the search must span the whole tile.
        arguments = self.catalogue_url, self.collection(sensor), interval, tile.outline
        search = partial(stac.search, self.client, *arguments, page_size=self.page_size)
        this_tile = {
            "landsat:grid_region": tile.region.code,
            "landsat:grid_horizontal": f"{tile.h:02}",
            "landsat:grid_vertical": f"{tile.v:02}",
        }
        # A mirror without the query extension matches nothing. Other tiles are dropped later.
        return list(search(where=this_tile)) or list(search())

    def sign(self, asset: stac.Asset, rejected: HttpRequest | None) -> HttpRequest:
        product = asset.item_id.removesuffix("_SR")
        name = _file_name(product, asset.name)
        with self._lock:
            url = self._urls.get(product, {}).get(name)
            if url is None or (rejected and rejected.url == self.file_url(url)):
                bands = {asset.name, Landsat.qa, *self.scope.bands}  # one order serves them all
                names = sorted({_file_name(product, band) for band in bands})
                self._urls[product] = self._m2m.file_urls(product, names)
                url = self._urls[product].get(name)
        if url is None:
            raise ServiceError(f"the USGS offers no file {name}")
        return HttpRequest(self.file_url(url))


def _file_name(product: str, band: str) -> str:
    if band == Landsat.qa:
        return f"{product}_QA_PIXEL.TIF"
    numbers = OLI_BAND_NUMBERS if product.startswith(("LC08", "LC09")) else TM_BAND_NUMBERS
    return f"{product}_SR_B{numbers[band]}.TIF"
