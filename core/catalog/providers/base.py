"""What every provider does unless it knows better."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple
from urllib.parse import quote, urlsplit

from ...archive.area import SceneArea
from ...archive.settings import Request
from ...errors import RecipeError, StoppedError, join_names
from ...host import Host
from ...net.client import Client, HttpRequest
from ...net.trust import require_trusted
from ...remedies import remedy
from ...settings.blocks import values_of
from .. import lonlat, stac
from ..scene import Scene

if TYPE_CHECKING:
    from ...raster.source import Source

FAMILIES = {"landsat": "usgs_c2_l2", "sentinel2": "esa_s2_l2a"}
COMMON_OPTIONS = ("stac_url", "collection", "scale", "offset")


class Login(NamedTuple):
    name: str
    secret: str


class Provider:
    name: ClassVar[str]
    title: ClassVar[str]
    stac_url: ClassVar[str]
    collections: ClassVar[dict[str, str]]  # by sensor
    product_families: ClassVar[dict[str, str]] = FAMILIES
    file_options: ClassVar[tuple[str, ...]] = ("bands", "files_url")
    extra_options: ClassVar[tuple[str, ...]] = ()
    login_variables: ClassVar[tuple[str, str] | None] = None
    page_size: ClassVar[int] = 100
    connections: ClassVar[int] = 32
    supports_ranges: ClassVar[bool] = True
    shared_folder: Path | None = None

    def __init__(self, request: Request, client: Client, host: Host) -> None:
        self.request, self.options, self.client = request, request.provider_options, client
        self._stored_login = (
            host.stored_login(self.options.auth_id) if self.options.auth_id else None
        )
        self._login_error: StoppedError | None = None
        self._lock = threading.Lock()  # around whatever gets or renews a token

    def share_with_workers(self, folder: Path) -> None:
        """Let copies in other processes use this one's login, and take turns in `folder`."""
        self.shared_folder = folder
        if self.needs_login() and self.login_variables:
            self._stored_login = self.login()

    @classmethod
    def product_family(cls, sensor: str) -> str:
        return cls.product_families[sensor]

    @classmethod
    def check(cls, request: Request) -> None:
        """Refuse a request that this provider cannot serve."""
        for sensor in request.sensors:
            if sensor.name not in cls.collections:
                raise RecipeError(f"sensors: {cls.name} has only {join_names(cls.collections)}.")
            if sensor.product_family not in (None, cls.product_family(sensor.name)):
                raise RecipeError(
                    f"sensors: the product_family of {sensor.name} at {cls.name} is "
                    f"{cls.product_family(sensor.name)}, not {sensor.product_family}."
                )
        known = (*COMMON_OPTIONS, *cls.file_options, *cls.extra_options)
        given = values_of(request.provider_options)
        if unused := [key for key in given if given[key] is not None and key not in known]:
            raise RecipeError(f"provider_options: {cls.name} has no use for {join_names(unused)}.")

    @property
    def catalogue_url(self) -> str:
        return self.options.stac_url or self.stac_url

    def collection(self, sensor: str) -> str:
        return self.options.collection or self.collections[sensor]

    def items(self, query: dict[str, Any], area: SceneArea) -> Iterator[tuple[Any, str]]:
        """Yield the records that match a search of collection and time, over the area."""
        for box in lonlat.search_boxes(area.shape):
            yield from stac.search(self.client, self.catalogue_url, query | {"bbox": list(box)})

    @classmethod
    def takes_login(cls, sensor: str) -> bool:
        return cls.login_variables is not None

    def needs_login(self) -> bool:
        return any(self.takes_login(sensor.name) for sensor in self.request.sensors)

    def check_login(self) -> None:
        """Raise if files cannot be read for want of a login. Asks no service."""
        if self.needs_login():
            self.login()

    def computed_band(self, scene: Scene, band: str, fill: int) -> Source | None:
        """Return a band that the service computes, with `fill` where it is empty. None: a file."""
        return None

    def call_for(self, scene: Scene, band: str, refused: HttpRequest | None) -> HttpRequest:
        """Return how to get a band's file now. `refused` is a call that has just been denied."""
        return HttpRequest(self.file_url(scene.assets[band].href))

    def file_url(self, href: str, region: str = "") -> str:
        parts, replacement = urlsplit(href), self.options.files_url
        if parts.scheme == "s3":
            endpoint = replacement or f"https://s3{region and '.'}{region}.amazonaws.com"
            return f"{endpoint}/{parts.netloc}{quote(parts.path)}"
        if replacement:
            return f"{replacement}{parts.path}{parts.query and '?'}{parts.query}"
        return href

    def login(self) -> Login:
        if self._login_error:  # more tries could lock the account
            raise self._login_error
        name, secret = self.login_variables or ("", "")
        found = self._stored_login or (os.environ.get(name, ""), os.environ.get(secret, ""))
        if not all(found):
            raise RecipeError(
                f"{self.title} needs a login. "
                + remedy(
                    cli=f"Set the environment variables {name} and {secret}.",
                    algorithm="Choose a stored Basic authentication as AUTH, or set the "
                    "environment "
                    f"variables {name} and {secret}.",
                    dock="Choose a stored Basic authentication as the login.",
                )
            )
        return Login(*found)

    def require_trust(self, *options: str) -> None:
        for option in options:
            if address := getattr(self.options, option):
                require_trusted(address, f"provider_options.{option}", self.title)

    def login_error(self, detail: str) -> StoppedError:
        self._login_error = StoppedError(f"{self.title} refused the login ({detail}). Check it.")
        return self._login_error


class GenericStac(Provider):
    name, title, stac_url = "stac", "The STAC catalogue", ""
    collections: ClassVar = dict.fromkeys(FAMILIES, "")

    @classmethod
    def check(cls, request: Request) -> None:
        super().check(request)
        if not (request.provider_options.stac_url and request.provider_options.collection):
            raise RecipeError(
                "provider_options: the provider stac needs a stac_url and a collection."
            )
