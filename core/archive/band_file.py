"""Opening the remote file of one band of a scene as a raster source."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from ..catalog.providers.base import Provider
from ..catalog.stac import Asset
from ..errors import ServiceError
from ..grid import Grid
from ..net.client import HttpRequest, HttpResponse, redact_urls
from ..net.location import DENIED_STATUSES, Check, Location, SignerAuth
from ..net.remote_file import Checksum, RemoteFile
from ..raster.block_cache import BlockCache
from ..raster.preview import Preview
from ..raster.raster_file import RasterFile
from ..raster.remote.storage import RemoteStorage, is_remote_tiff
from ..raster.remote.tiff_band import TiffBand
from ..raster.source import Source
from ..raster.storage import Storage
from ..raster.warp import footprint
from ..report import Report

# If a read needs this much of a file, verifying its checksum is worth downloading the rest.
FULL_DOWNLOAD_FRACTION = 0.5
# STAC gives a checksum as a multihash, whose prefix names the algorithm and the digest's bytes.
MULTIHASH_PREFIXES = {
    "1220": "sha256",
    "1340": "sha512",
    "1620": "sha3_256",
    "1440": "sha3_512",
    "d50110": "md5",
}


def may_use_ranges(provider: Provider, asset: Asset) -> bool:
    return provider.supports_ranges and "jp2" not in asset.media_type


class BandFile:
    """An asset that is read by byte ranges if possible, and otherwise downloaded."""

    def __init__(self, provider: Provider, asset: Asset, nodata: float, scratch: Path) -> None:
        self._file = RemoteFile(_AssetLocation(provider, asset), _parse_checksum(asset), scratch)
        self._may_use_ranges = may_use_ranges(provider, asset)
        self._nodata = nodata

    @property
    def local_path(self) -> Path | None:
        return self._file.local_path

    @property
    def verified_with(self) -> str | None:
        """The algorithm of the checksum that the file has passed, if any."""
        checksum = self._file.checksum
        return checksum.algorithm if checksum and self.local_path else None

    def open(self, target: Grid, open_band: Callable[[Storage], Source] | None = None) -> Source:
        """Return the band on its native grid. `target` is the extent that will be read.

        By default it is the file's first band, as stored. `open_band` reads it in another way.
        """
        self._storage: Storage
        if self._may_use_ranges and is_remote_tiff(self._file):
            self._storage = storage = RemoteStorage(self._file)
            band = open_band(storage) if open_band else TiffBand(storage, self._nodata)
            if self._file.checksum:
                window = footprint(target, band.profile.grid)
                if storage.fraction_needed_for(window) >= FULL_DOWNLOAD_FRACTION:
                    self._file.download()
            return BlockCache(band)
        self._storage = Storage(str(self._file.download()))
        if open_band:
            return BlockCache(open_band(self._storage))
        raster = RasterFile(self._storage, Report(), nodata=self._nodata)
        # RemoteBand decides which bands are categorical, so clear RasterFile's guess.
        raster.profile = replace(raster.profile, categorical=frozenset())
        return BlockCache(raster)

    def preview(self) -> Source:
        """Return the whole band in coarse pixels. `open` must be called first."""
        return Preview(self._storage)

    def discard(self) -> None:
        self._file.discard()


class _AssetLocation(Location):
    """An asset whose provider signs each request."""

    title = name = "the file"

    def __init__(self, provider: Provider, asset: Asset) -> None:
        self._client, self._href = provider.client, asset.href
        self._auth = SignerAuth(partial(provider.sign, asset))

    def get(
        self,
        *,
        byte_range: tuple[int, int] | None = None,
        sink: IO[bytes] | None = None,
        accept: Collection[int] = (),
        check: Check = lambda _: None,
    ) -> HttpResponse:
        response = self._client.send(
            HttpRequest(self._href, byte_range=byte_range),
            auth=self._auth,
            sink=sink,
            accept=(*accept, *DENIED_STATUSES),
            check=lambda response: check(response) if response.status < 300 else None,
        )
        if response.status in DENIED_STATUSES:
            url = redact_urls(response.url)
            raise ServiceError(f"{url} denied access (HTTP {response.status})")
        return response


def _parse_checksum(asset: Asset) -> Checksum | None:
    """Return an asset's checksum, or None if it is bare hex, which names no algorithm."""
    multihash = (asset.checksum or "").lower()
    for prefix, algorithm in MULTIHASH_PREFIXES.items():
        digest, length = multihash.removeprefix(prefix), 2 * int(prefix[-2:], 16)
        if multihash.startswith(prefix) and len(digest) == length:
            return Checksum(algorithm, digest)
    return None
