"""Arrays of a Zarr version 2 store, in a folder or on a server.

The zarr package would bring its own HTTP, which can be neither cancelled nor given QGIS's proxy.
"""

import json
import math
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError, join_names
from ...grid import Array
from ...net import ranges
from ...net.client import HttpResponse, TransientError
from ...net.link import RemoteAddress
from ...remedies import pip_remedy
from .downloads import Downloads

CONSOLIDATED, GROUP, ABSENT = ".zmetadata", ".zgroup", 404
# A store names its own codecs, and some others, such as pickle, would run its code.
CODECS = {"blosc", "zstd", "zlib", "gzip", "lz4", "bz2", "lzma", "delta", "shuffle"}
MAX_CHUNK_BYTES = 1 << 30


class ZarrStore:
    def __init__(self, place: RemoteAddress | Path, downloads: Downloads) -> None:
        self._place, self.downloads, self.name = place, downloads, place.name
        self.title = place.title if isinstance(place, RemoteAddress) else str(place)
        self._listed: dict[str, Any] | None = None
        self._listed = (self.read_json(CONSOLIDATED) or {}).get("metadata")
        self._marker = CONSOLIDATED if self._listed else GROUP
        if self.read_json(GROUP) is None:
            is_newer = self.read_json("zarr.json") is not None
            raise InputError(
                f"{self.title} is Zarr version 3, and only version 2 can be read."
                if is_newer
                else f"There is no Zarr store at {self.title}. Give the product's .zarr folder, "
                "and unpack a zipped one first."
            )
        self.version = self._version_now()

    def read_json(self, key: str) -> dict[str, Any] | None:
        if self._listed:
            return self._listed.get(key)
        data = self._bytes(key, is_text=True)
        try:
            return None if data is None else dict(json.loads(data))
        except (ValueError, TypeError):
            raise InputError(f"{self.title}/{key} is damaged: it is not JSON.") from None

    def read_chunk(self, key: str) -> bytes | None:
        """A store leaves out its empty chunks, and so does one that is being taken away."""
        data = self._bytes(key)
        if self._version_now() != self.version:
            raise ranges.replaced_error(self.title)
        return data

    def _bytes(self, key: str, *, is_text: bool = False) -> bytes | None:
        if isinstance(self._place, RemoteAddress):

            def check(reply: HttpResponse) -> None:
                # Raw pixels can start like a web page.
                if is_text or reply.body[:20].lstrip().lower().startswith((b"<!doc", b"<html")):
                    ranges.reject_web_page(reply.body, f"{self.title}/{key}")
                if not reply.body:
                    raise TransientError(f"{self.title}/{key} is empty")

            reply = self._place.get(key, accept=[ABSENT], check=check)
            return None if reply.status == ABSENT else reply.body
        try:
            return (self._place / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise InputError(f"Cannot read {self.title}/{key}: {error.strerror}.") from error

    def local_files(self, path: str) -> list[Path]:
        """Return the files under a path of the store; none, if that is on a server."""
        if isinstance(self._place, RemoteAddress):
            return []
        found = (file for file in (self._place / path).rglob("*") if file.is_file())
        return sorted(file for file in found if not file.name.startswith(("._", ".DS_")))

    def _version_now(self) -> object:
        if isinstance(self._place, RemoteAddress):
            reply = self._place.get(self._marker, span=(0, 1), accept=[ABSENT])
            return None if reply.status == ABSENT else ranges.version_of(reply)
        marker = self._place / self._marker
        return marker.stat().st_mtime_ns if marker.exists() else None


class ZarrArray:
    def __init__(self, store: ZarrStore, path: str) -> None:
        self._store, self._path = store, path
        self.attributes = store.read_json(f"{path}/.zattrs") or {}
        about = store.read_json(f"{path}/.zarray") or {}
        try:
            self.shape, self.chunks = (tuple(map(int, about[key])) for key in ("shape", "chunks"))
            self.dtype, self._order = np.dtype(about["dtype"]), about["order"]
            self._separator = about.get("dimension_separator") or "."
            self._fill = math.nan if about["fill_value"] is None else float(about["fill_value"])
            steps = [about["compressor"], *reversed(about.get("filters") or ())]
            self._codecs = [_codec(step, store.title) for step in steps if step]
            self.chunk_bytes = math.prod(self.chunks) * self.dtype.itemsize
            is_sound = self.dtype.kind in "iuf" and 0 < self.chunk_bytes <= MAX_CHUNK_BYTES
        except (KeyError, TypeError, ValueError):
            is_sound = False
        if not is_sound:
            raise InputError(f"{store.title}/{path} is missing, or is no array of numbers.")

    def local_files(self) -> list[Path]:
        return self._store.local_files(self._path)

    def read(self, *wanted: slice) -> Array:
        """Return scaled values in float64, with NaN for the fill value and for absent chunks."""
        values = np.full([part.stop - part.start for part in wanted], np.nan)
        axes = [_chunks_along(part, side) for part, side in zip(wanted, self.chunks, strict=True)]
        sizes = dict.fromkeys(product(*axes), self.chunk_bytes)
        for index, chunk in zip(
            sizes, self._store.downloads.blocks(self, sizes, self._decoded), strict=True
        ):
            if chunk is not None:
                inside, there = zip(*(a[n] for a, n in zip(axes, index, strict=True)), strict=True)
                values[there] = chunk[inside]
        values[values == self._fill] = np.nan
        values *= self.attributes.get("scale_factor", 1)
        values += self.attributes.get("add_offset", 0)
        return values

    def _decoded(self, indices: Sequence[tuple[int, ...]]) -> list[Array | None]:
        key = f"{self._path}/{self._separator.join(map(str, indices[0]))}"
        if (data := self._store.read_chunk(key)) is None:
            return [None]
        try:
            for codec in self._codecs:
                # Blosc trusts its header, and would read past the end of a chunk that is cut short.
                if codec.codec_id == "blosc" and int.from_bytes(data[12:16], "little") != len(data):
                    raise ValueError(key)
                data = bytes(codec.decode(data))
            return [np.frombuffer(data, self.dtype).reshape(self.chunks, order=self._order)]
        except Exception:  # noqa: BLE001 (each codec has errors of its own)
            raise InputError(f"{self._store.title}/{key} is damaged or cut short.") from None


def _chunks_along(part: slice, side: int) -> dict[int, tuple[slice, slice]]:
    """Return by number the chunks under a slice: the part of each, and its place in the slice."""
    found = {}
    for start in range(part.start // side * side, part.stop, side):
        low, high = max(start, part.start), min(start + side, part.stop)
        there = slice(low - part.start, high - part.start)
        found[start // side] = slice(low - start, high - start), there
    return found


def _codec(step: dict[str, Any], title: str) -> Any:
    if step["id"] not in CODECS:
        raise InputError(
            f"{title} needs the codec {step['id']}. Only {join_names(sorted(CODECS))} work."
        )
    try:
        import numcodecs
    except ImportError:
        raise InputError(
            "Reading Zarr needs the Python package numcodecs. " + pip_remedy("numcodecs")
        ) from None
    return numcodecs.get_codec(dict(step))
