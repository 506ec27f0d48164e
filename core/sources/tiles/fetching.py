"""Getting a tile as pixels, from the cache or the server."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import rasterio
from rasterio.io import DatasetReader, MemoryFile

from ...cache import Shelf, lifetime
from ...encode.png import is_plain_rgb
from ...errors import ServiceError
from ...grid import Window
from ...host import Host
from ...imagery.source import none_if_all
from ...network import Call, Client, PassingError, Reply, is_web_page
from ..cells import Cells, Picture
from .service import Tile, TileService
from .settings import TileImagery

ABSENT = (204, 404, 410)
ESRI_STAND_IN = '"vvvvvvvvvvvvf"'  # the ETag of its grey picture that says there is no imagery

Taken = TypeVar("Taken")


class TileFetcher:
    def __init__(self, service: TileService, settings: TileImagery, host: Host) -> None:
        self._service, self.client = service, Client(host, settings.max_connections)
        identity = json.dumps([service.product_id, service.fingerprint], sort_keys=True)
        name = hashlib.sha256(identity.encode()).hexdigest()[:16]
        self._shelf = Shelf(name) if settings.cache else None

    def fetch(self, tile: Tile, take: Callable[[bytes, str], Taken]) -> Taken:
        """`take` gets the tile's file and its name. If it fails, the tile is asked for again."""
        key, name = f"{tile.zoom}-{tile.x}/{tile.y}", f"tile {tile} of {self._service.product_id}"
        found: list[Taken] = []

        def decode(data: bytes) -> Taken:
            try:
                return take(data, name)
            except (OSError, SyntaxError, ValueError):
                what = "a web page" if is_web_page(data) else "damaged, or no picture"
                raise PassingError(f"{name} is {what}") from None

        def check(reply: Reply) -> None:
            if reply.status in ABSENT or reply.headers.get("ETag") == ESRI_STAND_IN:
                raise ServiceError(f"{name} is not on the server", 404)
            found.append(decode(reply.body))

        if stored := self._shelf and self._shelf.get(key):
            with suppress(PassingError):  # damaged on the disk
                return decode(stored)
        call = Call(self._service.url(tile), headers=self._service.headers, title=name)
        reply = self.client.send(call, accept=ABSENT, check=check)
        if self._shelf:
            self._shelf.put(key, reply.body, lifetime(reply.headers))
        return found[0]

    def side_of(self, tile: Tile) -> int | None:
        from .any_picture import side_in

        with suppress(ServiceError):  # the run will meet that fault again, and judge it
            return self.fetch(tile, lambda data, _: side_in(data))
        return None


class TileCells(Cells):
    def __init__(self, fetcher: TileFetcher, settings: TileImagery, zoom: int, side: int) -> None:
        super().__init__(settings, fetcher.client)
        self._fetcher, self._zoom, self._side = fetcher, zoom, side
        self._black_is_missing = settings.black_is_missing

    def surroundings(self) -> Any:
        return rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR")

    def picture(self, cell: Window) -> Picture:
        tile = Tile(self._zoom, cell.col // self._side, cell.row // self._side)
        picture = self._fetcher.fetch(tile, self._decoded)
        if self._black_is_missing and not (rgb := picture.rgb).min():
            has_colour = (rgb[..., 0] | rgb[..., 1] | rgb[..., 2]) > 0
            return picture._replace(valid=none_if_all(has_colour))
        return picture

    def _decoded(self, data: bytes, name: str) -> Picture:
        if is_plain_rgb(data, self._side):
            return _plain_png(data, self._side)
        from .any_picture import decoded  # Pillow is slow to import

        return decoded(data, name, self._side)


def _plain_png(data: bytes, side: int) -> Picture:
    """GDAL decodes a PNG in under half of Pillow's time, but would not notice all damage."""
    rgb = np.empty((side, side, 3), np.uint8)
    memory = MemoryFile(data, dirname=f"tile-{threading.get_ident()}", filename="tile")
    with memory, DatasetReader(memory.name, driver="PNG") as file:
        file.read(out=rgb.transpose(2, 0, 1))
    return Picture(rgb, None, png=data)
