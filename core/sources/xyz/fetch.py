"""Fetch XYZ tiles from the cache or the server, and decode them."""

import hashlib
import io
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import rasterio
from PIL import Image
from rasterio.io import MemoryFile

from ...errors import InputError, ServiceError
from ...formats.png import is_plain_rgb
from ...grid import Window
from ...host import Host
from ...net.cache import DiskCache, cache_lifetime
from ...net.client import Client, HttpRequest, HttpResponse, is_web_page
from ...net.retry import TransientError
from ...raster.source import none_if_all_valid
from ...raster.storage import UngeoreferencedReader
from ...remedies import remedy
from ..tiled import TileImage, TileLoader
from .service import Tile, TileService
from .settings import XyzImagery

MISSING_STATUSES = (204, 404, 410)
ESRI_PLACEHOLDER_ETAG = '"vvvvvvvvvvvvf"'  # of Esri's grey "no imagery" tile
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF")
TILE_SIZE_STEP = 64  # real tiles are a multiple of this; other sizes are placeholders

Decoded = TypeVar("Decoded")


class TileFetcher:
    """Downloads the tiles of one service, through the disk cache."""

    def __init__(self, service: TileService, settings: XyzImagery, host: Host) -> None:
        self._service, self.client = service, Client(host, settings.max_connections)
        identity = json.dumps([service.product_id, service.fingerprint], sort_keys=True)
        cache_name = hashlib.sha256(identity.encode()).hexdigest()[:16]
        self._cache = DiskCache(cache_name) if settings.cache else None

    def fetch(self, tile: Tile, decode: Callable[[bytes, str], Decoded]) -> Decoded:
        """Fetch a tile and return `decode(data, name)`. If decoding fails, the tile is retried."""
        key, name = f"{tile.zoom}-{tile.x}/{tile.y}", f"tile {tile} of {self._service.product_id}"
        results: list[Decoded] = []

        def decode_or_retry(data: bytes) -> Decoded:
            try:
                return decode(data, name)
            except (OSError, SyntaxError, ValueError):
                problem = "a web page" if is_web_page(data) else "damaged, or not an image"
                raise TransientError(f"{name} is {problem}") from None

        def check(response: HttpResponse) -> None:
            is_placeholder = response.headers.get("ETag") == ESRI_PLACEHOLDER_ETAG
            if response.status in MISSING_STATUSES or is_placeholder:
                raise ServiceError(f"{name} is not on the server", 404)
            results.append(decode_or_retry(response.body))

        if cached := self._cache and self._cache.get(key):
            with suppress(TransientError):  # the cached file is damaged
                return decode_or_retry(cached)
        url, headers = self._service.url(tile), self._service.headers
        request = HttpRequest(url, headers=headers, display_name=name)
        response = self.client.send(request, accept=MISSING_STATUSES, check=check)
        if self._cache:
            self._cache.put(key, response.body, cache_lifetime(response.headers))
        return results[0]

    def detect_tile_size(self, tile: Tile) -> int | None:
        """Return the service's tile size in pixels, or None if this tile does not reveal it."""
        with suppress(ServiceError):  # it is reported later, when the tile is read
            return self.fetch(tile, lambda data, _: _tile_size_of(data))
        return None


class XyzTileLoader(TileLoader):
    def __init__(self, fetcher: TileFetcher, settings: XyzImagery, zoom: int, size: int) -> None:
        super().__init__(settings, fetcher.client)
        self._fetcher, self._zoom, self._size = fetcher, zoom, size
        self._black_is_missing = settings.black_is_missing

    def thread_context(self) -> Any:
        return rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR")

    def load_tile(self, window: Window) -> TileImage:
        tile = Tile(self._zoom, window.col // self._size, window.row // self._size)
        image = self._fetcher.fetch(tile, self._decode)
        if self._black_is_missing and image.rgb.min() == 0:
            has_colour = (image.rgb[..., 0] | image.rgb[..., 1] | image.rgb[..., 2]) > 0
            return image._replace(valid=none_if_all_valid(has_colour))
        return image

    def _decode(self, data: bytes, name: str) -> TileImage:
        if is_plain_rgb(data, self._size):
            return _decode_plain_png(data, self._size)
        return _decode_image(data, name, self._size)


def _decode_plain_png(data: bytes, size: int) -> TileImage:
    """Decode a PNG that `is_plain_rgb` has verified.

    GDAL takes under half of Pillow's time, but does not notice all damage.
    """
    rgb = np.empty((size, size, 3), np.uint8)
    memory = MemoryFile(data, dirname=f"tile-{threading.get_ident()}", filename="tile")
    with memory, UngeoreferencedReader(memory.name, driver="PNG") as file:
        file.read(out=rgb.transpose(2, 0, 1))
    return TileImage(rgb, None, png=data)


def _decode_image(data: bytes, name: str, size: int) -> TileImage:
    """Decode a tile of any format. A damaged file raises OSError, SyntaxError or ValueError."""
    image = _open_image(data)
    width, height = image.size
    if image.mode[0] in "IF":
        raise InputError(f"The {name} holds more than 8 bits. Only 8-bit images can be tiles.")
    if width == height != size and width % TILE_SIZE_STEP == 0:
        setting = remedy(
            cli="imagery.tile_size",
            recipe_algorithm="imagery.tile_size",
            algorithm="the Tile Resolution of the XYZ connection",
        )
        problem = f"The {name} has {width} pixels a side, not {size}."
        raise InputError(problem + " Set " + setting + f" to {width}.")
    if image.size != (size, size):
        raise TransientError(f"{name} is a placeholder of {width} x {height} pixels")
    _open_image(data).verify()  # decoding alone does not verify a PNG's checksums
    if image.mode == "RGB" and "transparency" not in image.info:
        return TileImage(np.asarray(image), None)
    return TileImage.from_rgba(np.asarray(image.convert("RGBA")))


def _tile_size_of(data: bytes) -> int | None:
    width, height = _open_image(data).size
    return width if width == height and width % TILE_SIZE_STEP == 0 else None


def _open_image(data: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except Image.DecompressionBombError as error:
        raise ValueError(error) from None
