"""Decoding a tile of any format. A damaged file gives an OSError, SyntaxError or ValueError.

Getting a tile as pixels, from the cache or the server.
"""

from __future__ import annotations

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
from rasterio.io import DatasetReader, MemoryFile

from ...errors import InputError, ServiceError
from ...formats.png import is_plain_rgb
from ...grid import Window
from ...host import Host
from ...net.cache import DiskCache, cache_lifetime
from ...net.client import Client, HttpRequest, HttpResponse, is_web_page
from ...net.retry import TransientError
from ...raster.source import none_if_all_valid
from ...remedies import remedy
from ..tiled import TileImage, TileLoader
from .service import Tile, TileService
from .settings import XyzImagery

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF")
TILE_SIZE_STEP = 64  # a picture of another size is a server's way to say that it has none


def _tile_size_of(data: bytes) -> int | None:
    width, height = _open_image(data).size
    return width if width == height and width % TILE_SIZE_STEP == 0 else None


def _decode_image(data: bytes, name: str, side: int) -> TileImage:
    image = _open_image(data)
    width, height = image.size
    if image.mode[0] in "IF":
        raise InputError(f"The {name} holds more than 8 bits. Only pictures can be tiles.")
    if width == height != side and width % TILE_SIZE_STEP == 0:
        raise InputError(
            f"The {name} has {width} pixels a side, not {side}. Set "
            + remedy(
                cli="imagery.tile_size",
                recipe_algorithm="imagery.tile_size",
                algorithm="the Tile Resolution of the XYZ connection",
            )
            + f" to {width}."
        )
    if image.size != (side, side):
        raise TransientError(f"{name} is a stand-in of {width} x {height} pixels")
    _open_image(data).verify()  # decoding alone does not look at a PNG's checksums
    if image.mode == "RGB" and "transparency" not in image.info:
        return TileImage(np.asarray(image), None)
    return TileImage.from_rgba(np.asarray(image.convert("RGBA")))


def _open_image(data: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except Image.DecompressionBombError as error:
        raise ValueError(error) from None


MISSING_STATUSES = (204, 404, 410)
ESRI_PLACEHOLDER_ETAG = (
    '"vvvvvvvvvvvvf"'  # the ETag of its grey picture that says there is no imagery
)

Decoded = TypeVar("Decoded")


class TileFetcher:
    def __init__(self, service: TileService, settings: XyzImagery, host: Host) -> None:
        self._service, self.client = service, Client(host, settings.max_connections)
        identity = json.dumps([service.product_id, service.fingerprint], sort_keys=True)
        name = hashlib.sha256(identity.encode()).hexdigest()[:16]
        self._shelf = DiskCache(name) if settings.cache else None

    def fetch(self, tile: Tile, take: Callable[[bytes, str], Decoded]) -> Decoded:
        """`take` gets the tile's file and its name. If it fails, the tile is asked for again."""
        key, name = f"{tile.zoom}-{tile.x}/{tile.y}", f"tile {tile} of {self._service.product_id}"
        found: list[Decoded] = []

        def decode(data: bytes) -> Decoded:
            try:
                return take(data, name)
            except (OSError, SyntaxError, ValueError):
                what = "a web page" if is_web_page(data) else "damaged, or no picture"
                raise TransientError(f"{name} is {what}") from None

        def check(reply: HttpResponse) -> None:
            if (
                reply.status in MISSING_STATUSES
                or reply.headers.get("ETag") == ESRI_PLACEHOLDER_ETAG
            ):
                raise ServiceError(f"{name} is not on the server", 404)
            found.append(decode(reply.body))

        if stored := self._shelf and self._shelf.get(key):
            with suppress(TransientError):  # damaged on the disk
                return decode(stored)
        call = HttpRequest(
            self._service.url(tile), headers=self._service.headers, display_name=name
        )
        reply = self.client.send(call, accept=MISSING_STATUSES, check=check)
        if self._shelf:
            self._shelf.put(key, reply.body, cache_lifetime(reply.headers))
        return found[0]

    def detect_tile_size(self, tile: Tile) -> int | None:

        with suppress(ServiceError):  # the run will meet that fault again, and judge it
            return self.fetch(tile, lambda data, _: _tile_size_of(data))
        return None


class XyzTileLoader(TileLoader):
    def __init__(self, fetcher: TileFetcher, settings: XyzImagery, zoom: int, side: int) -> None:
        super().__init__(settings, fetcher.client)
        self._fetcher, self._zoom, self._side = fetcher, zoom, side
        self._black_is_missing = settings.black_is_missing

    def thread_context(self) -> Any:
        return rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR")

    def load_tile(self, cell: Window) -> TileImage:
        tile = Tile(self._zoom, cell.col // self._side, cell.row // self._side)
        picture = self._fetcher.fetch(tile, self._decoded)
        if self._black_is_missing and not (rgb := picture.rgb).min():
            has_colour = (rgb[..., 0] | rgb[..., 1] | rgb[..., 2]) > 0
            return picture._replace(valid=none_if_all_valid(has_colour))
        return picture

    def _decoded(self, data: bytes, name: str) -> TileImage:
        if is_plain_rgb(data, self._side):
            return _decode_plain_png(data, self._side)
        # Pillow is slow to import

        return _decode_image(data, name, self._side)


class _UngeoreferencedReader(DatasetReader):  # type: ignore[misc]
    """Reads a tile without rasterio's warning that it has no geotransform."""

    def read_transform(self) -> list[float]:
        return [0.0, 1.0, 0.0, 0.0, 0.0, 1.0]


def _decode_plain_png(data: bytes, side: int) -> TileImage:
    """GDAL decodes a PNG in under half of Pillow's time, but would not notice all damage."""
    rgb = np.empty((side, side, 3), np.uint8)
    memory = MemoryFile(data, dirname=f"tile-{threading.get_ident()}", filename="tile")
    with memory, _UngeoreferencedReader(memory.name, driver="PNG") as file:
        file.read(out=rgb.transpose(2, 0, 1))
    return TileImage(rgb, None, png=data)
