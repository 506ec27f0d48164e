"""The base class of providers: a public STAC API whose files need no signature."""

import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple
from urllib.parse import quote, urlsplit

from shapely import Geometry

from ...errors import RecipeError, StoppedError, join_names
from ...host import Host
from ...net.client import Client, HttpRequest
from ...net.urls import require_trusted
from ...raster.source import Source
from ...remedies import remedy
from ...settings.blocks import values_of
from .. import stac
from ..saved_pages import SavedPages
from ..scene import Scene
from .options import ProviderOptions

PRODUCT_FAMILIES = {
    "sentinel2": "esa_s2_l2a",
    "landsat": "usgs_c2_l2",
    "hls": "nasa_hls_v2",
    "sentinel1": "s1_rtc",
    "custom": "",  # the collection stands for it
}


class Login(NamedTuple):
    name: str
    secret: str


@dataclass(frozen=True)
class FetchScope:
    """The sensors, bands and tiles that a run needs from its provider."""

    sensors: tuple[str, ...] = ()
    bands: tuple[str, ...] = ()
    ard_tiles: tuple[str, ...] = ()  # by name; if empty, those under the area
    whole_tiles: bool = False  # whether whole ARD tiles are stored, rather than the area


class Provider:
    """A service that provides scenes. A subclass sets the class attributes, and usually `sign`."""

    title: ClassVar[str]
    stac_url: ClassVar[str]
    # By sensor, with commas between several, or "" if the request must name it. The first sensor
    # is the default.
    collections: ClassVar[dict[str, str]]
    product_families: ClassVar[dict[str, str]] = PRODUCT_FAMILIES  # DataLoader's names, by sensor
    # The provider_options that it accepts.
    common_options: ClassVar[tuple[str, ...]] = ("stac_url", "collection", "scale", "offset")
    file_options: ClassVar[tuple[str, ...]] = ("bands", "files_url")
    extra_options: ClassVar[tuple[str, ...]] = ()
    login_variables: ClassVar[tuple[str, str] | None] = None  # names of environment variables
    login_note: ClassVar[str] = ""  # what an account needs besides, in whole sentences
    page_size: ClassVar[int] = stac.DEFAULT_PAGE_SIZE
    connections: ClassVar[int] = 32
    supports_ranges: ClassVar[bool] = True
    has_ard_tiles: ClassVar[bool] = False

    def __init__(
        self, client: Client, host: Host, options: ProviderOptions, scope: FetchScope
    ) -> None:
        self.client, self.options, self.scope = client, options, scope
        self.shared_folder: Path | None = None
        self.saved_pages: SavedPages | None = None
        self._stored_login = host.stored_login(options.auth_id) if options.auth_id else None
        self._login_error: StoppedError | None = None
        self._lock = threading.Lock()  # held while a token is fetched or renewed

    @classmethod
    def check(cls, name: str, options: ProviderOptions, scope: FetchScope) -> None:
        """Raise a RecipeError if this provider, registered as `name`, cannot serve a request."""
        if not set(scope.sensors) <= set(cls.collections):
            raise RecipeError(f"sensors: {name} has only {join_names(cls.collections)}.")
        accepted = (*cls.common_options, *cls.file_options, *cls.extra_options)
        keys_set = [key for key, value in values_of(options).items() if value is not None]
        if unused := [key for key in keys_set if key not in accepted]:
            raise RecipeError(f"provider_options: {name} has no use for {join_names(unused)}.")

    @classmethod
    def product_family(cls, sensor: str, options: ProviderOptions) -> str:
        """Return what a sensor's values are. An archive never mixes two families."""
        return cls.product_families[sensor] or str(options.collection)

    @property
    def catalogue_url(self) -> str:
        return self.options.stac_url or self.stac_url

    def collection(self, sensor: str) -> str:
        return self.options.collection or self.collections[sensor]

    def check_area(self, area: Geometry) -> None:
        """Raise if all of a lon/lat area lies outside what the provider covers."""

    def search(self, sensor: str, interval: str, area: Geometry) -> Iterator[stac.Item]:
        """Yield a sensor's items in a `start/end` interval, over a lon/lat area."""
        url, page_size = self.catalogue_url, self.page_size
        for collection in map(str.strip, self.collection(sensor).split(",")):
            yield from stac.search(
                self.client,
                url,
                collection,
                interval,
                area,
                page_size=page_size,
                saved=self.saved_pages,
            )

    def sign(self, asset: stac.Asset, rejected: HttpRequest | None) -> HttpRequest:
        """Return an authorised request for a file.

        `rejected` is the previous request if the server denied it; its token must then be renewed.
        """
        return HttpRequest(self.file_url(asset.href))

    def computed_band(self, scene: Scene, band: str, fill: float) -> Source | None:
        """Return a band that the service computes on request, or None if the band is a file."""
        return None

    def file_url(self, href: str, region: str = "") -> str:
        """Return the HTTP URL of an asset, on the host of the option `files_url` if that is set."""
        parts, mirror = urlsplit(href), self.options.files_url
        if parts.scheme == "s3":
            amazon = f"https://s3.{region}.amazonaws.com" if region else "https://s3.amazonaws.com"
            return f"{mirror or amazon}/{parts.netloc}{quote(parts.path)}"
        return f"{mirror}{parts.path}?{parts.query}".removesuffix("?") if mirror else href

    @classmethod
    def takes_login(cls, sensor: str) -> bool:
        """Return whether this sensor's files need a login."""
        return cls.login_variables is not None

    def needs_login(self) -> bool:
        return any(map(self.takes_login, self.scope.sensors))

    def check_login(self) -> None:
        """Raise a RecipeError if a needed login is missing. This makes no request."""
        if self.needs_login():
            self.login()

    def login(self) -> Login:
        """Return the login stored in QGIS, or else the one in the environment."""
        if self._login_error:  # another try could lock the account
            raise self._login_error
        name_var, secret_var = self.login_variables or ("", "")
        login = self._stored_login or (os.getenv(name_var, ""), os.getenv(secret_var, ""))
        if not all(login):
            variables = f"the environment variables {name_var} and {secret_var}"
            raise RecipeError(
                f"{self.title} needs a login. "
                + remedy(
                    cli=f"Set {variables}.",
                    algorithm=f"Choose a stored Basic authentication as AUTH, or set {variables}.",
                    dock="Choose a stored Basic authentication as the login.",
                )
                + f" {self.login_note}".rstrip()
            )
        return Login(*login)

    def login_error(self, detail: str) -> StoppedError:
        """Remember that the service refused the login, and return the error to raise."""
        advice = self.login_note or "Check it."
        self._login_error = StoppedError(f"{self.title} refused the login ({detail}). {advice}")
        return self._login_error

    def require_trusted_urls(self, *options: str) -> None:
        """Raise if one of these URL options would send the login to an untrusted host."""
        for option in options:
            if url := getattr(self.options, option):
                require_trusted(url, f"provider_options.{option}", self.title)

    def share_with_workers(self, folder: Path) -> None:
        """Prepare for pickling to Dask workers: store the login, and keep locks in `folder`."""
        self.shared_folder = folder
        if self.needs_login() and self.login_variables:
            self._stored_login = self.login()


class GenericStac(Provider):
    """Any STAC API, given by its URL."""

    title, stac_url = "The STAC catalogue", ""
    collections: ClassVar = dict.fromkeys(PRODUCT_FAMILIES, "")

    @classmethod
    def check(cls, name: str, options: ProviderOptions, scope: FetchScope) -> None:
        super().check(name, options, scope)
        if not (options.stac_url and options.collection):
            raise RecipeError(
                f"provider_options: the provider {name} needs a stac_url and a collection."
            )
