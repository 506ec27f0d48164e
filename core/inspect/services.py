"""Trying each online service once, to say what is wrong with the network. No login is sent."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import shapely

from ..catalog import stac
from ..catalog.providers import cdse, usgs_ard
from ..catalog.providers.base import FetchScope, Provider
from ..catalog.providers.earth_search import EarthSearch
from ..catalog.providers.options import ProviderOptions
from ..catalog.providers.planetary_computer import PlanetaryComputer
from ..errors import CancelledError, PatchmillError, ServiceError
from ..host import Host
from ..labels.osm.settings import server_url
from ..net import earth_engine
from ..net.client import Client, HttpRequest
from ..net.location import RemoteAddress
from ..net.remote_file import RemoteFile
from ..net.urls import basic_auth_header, check_url, public_url
from ..parallel.threads import parallel_map
from ..sources.products.settings import ZarrImagery
from ..sources.xyz.service import Tile, TileService

# Every provider has scenes of Oregon in this month.
AREA, INTERVAL = (-123.1, 44.0, -123.0, 44.1), "2023-07-01T00:00:00Z/2023-07-31T23:59:59Z"
# A service that answers a bare request with one of these is in reach.
EXPECTED_REFUSALS = (400, 401, 404, 405)

Check = Callable[[Client], object]  # raises a PatchmillError if the service does not work


class ServiceStatus(NamedTuple):
    name: str
    seconds: float
    problem: str | None

    def __str__(self) -> str:
        outcome = f"FAILED: {self.problem}" if self.problem else f"answered in {self.seconds:.1f} s"
        return f"{self.name}: {outcome.removesuffix('.')}."


def built_in_checks() -> dict[str, Check]:
    """Return a check for each service that Patchmill knows, by the service's name."""
    return {
        PlanetaryComputer.title: partial(_search_and_read, PlanetaryComputer),
        EarthSearch.title: partial(_search_and_read, EarthSearch),
        "USGS catalogue": partial(_search, usgs_ard.UsgsArd),
        "USGS M2M": partial(_reach, usgs_ard.M2M_URL),
        "Copernicus catalogue": partial(_search, cdse.Cdse),
        "Copernicus login": partial(_reach, cdse.TOKEN_URL),
        "Earth Engine": partial(_reach, earth_engine.URL),
        "EOPF catalogue": partial(_open_catalogue, ZarrImagery.default_catalog),
        "Overpass": lambda client: _reach(server_url(), client),
        "Esri tiles": partial(_read, TileService.named("esri_satellite").url(Tile(1, 0, 0))),
    }


def check_services(host: Host, catalogues: Sequence[str] = ()) -> list[ServiceStatus]:
    """Try the STAC APIs in `catalogues` or, if there are none, every built-in service."""
    checks: dict[str, Check] = {
        public_url(url): partial(_open_catalogue, url) for url in catalogues
    } or built_in_checks()

    def run(name: str, _stop: object) -> ServiceStatus:
        started, problem = time.monotonic(), None
        try:
            checks[name](client)
        except CancelledError:
            raise
        except PatchmillError as error:
            problem = str(error)
        return ServiceStatus(name, time.monotonic() - started, problem)

    with closing(Client(host, len(checks))) as client:
        client.quick_waits, client.outage_seconds = (), 0
        return list(parallel_map(run, checks, host, len(checks), stop=client.stop))


def _search(provider: type[Provider], client: Client) -> stac.Item:
    collection, area = next(iter(provider.collections.values())), shapely.box(*AREA)
    for item in stac.search(client, provider.stac_url, collection, INTERVAL, area, page_size=1):
        return item
    raise ServiceError(f"a search of {collection} found nothing where there are scenes")


def _search_and_read(provider_type: type[Provider], client: Client) -> None:
    """Read the start of a file too, since a firewall may block the hosts of files or tokens."""
    item = _search(provider_type, client)
    try:
        asset = next(a for a in map(item.asset, item.record["assets"]) if "tiff" in a.media_type)
    except (StopIteration, *stac.PARSE_ERRORS):
        raise ServiceError("the scene that a search found lists no GeoTIFF") from None
    provider = provider_type(client, client.host, ProviderOptions(), FetchScope())
    signer = partial(provider.sign, asset)
    RemoteFile(RemoteAddress(asset.href, client, from_user=False, signer=signer)).open()


def _read(url: str, client: Client) -> None:
    RemoteFile(RemoteAddress(url, client)).open()


def _open_catalogue(url: str, client: Client) -> None:
    check_url(url)
    response = client.send(HttpRequest(url.removesuffix("/search"), headers=basic_auth_header(url)))
    if "stac_version" not in response.json():
        raise ServiceError(f"{public_url(url)} is not the root of a STAC catalogue")


def _reach(url: str, client: Client) -> None:
    host = public_url(url).split("/")[2]  # the path can hold an API key
    request = HttpRequest(url, headers=basic_auth_header(url), display_name=host)
    client.send(request, accept=EXPECTED_REFUSALS)
