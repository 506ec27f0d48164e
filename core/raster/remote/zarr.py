"""Arrays of a Zarr version 2 store, in a folder or on a server.

The zarr package is not used, because its requests cannot be cancelled or use QGIS's proxy.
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
from ...net.client import HttpResponse
from ...net.location import RemoteAddress, replaced_imagery_error
from ...net.remote_file import FileVersion, reject_web_page
from ...net.retry import TransientError
from ...remedies import pip_remedy
from .downloads import Downloads

METADATA_FILE, GROUP_FILE = ".zmetadata", ".zgroup"
NOT_FOUND = 404
# A store names its own codecs, and some, such as pickle, would run code from it.
SAFE_CODECS = {"blosc", "zstd", "zlib", "gzip", "lz4", "bz2", "lzma", "delta", "shuffle"}
MAX_CHUNK_BYTES = 1 << 30


class ZarrStore:
    """Reads a store's metadata and raw chunks, and detects if the store is replaced meanwhile."""

    def __init__(self, root: RemoteAddress | Path, downloads: Downloads) -> None:
        self._root, self.downloads, self.name = root, downloads, root.name
        self.title = root.title if isinstance(root, RemoteAddress) else str(root)
        self._consolidated = (self._load_json(METADATA_FILE) or {}).get("metadata")
        self._version_key = METADATA_FILE if self._consolidated else GROUP_FILE
        if self.read_json(GROUP_FILE) is None:
            if self.read_json("zarr.json") is not None:
                raise InputError(f"{self.title} is Zarr version 3, and only version 2 can be read.")
            raise InputError(
                f"There is no Zarr store at {self.title}. Give the product's .zarr folder, "
                "and unpack a zipped one first."
            )
        self.version = self._current_version()

    def read_json(self, key: str) -> dict[str, Any] | None:
        """Return a metadata document, or None if the store has none under `key`."""
        return self._consolidated.get(key) if self._consolidated else self._load_json(key)

    def read_chunk(self, key: str) -> bytes | None:
        """Return a chunk's bytes, or None for an empty chunk."""
        data = self._read_bytes(key)
        # A store omits its empty chunks, but chunks also vanish while it is being replaced.
        if self._current_version() != self.version:
            raise replaced_imagery_error(self.title)
        return data

    def local_files(self, path: str) -> list[Path]:
        """Return the files under a path of the store, or none if it is on a server."""
        if isinstance(self._root, RemoteAddress):
            return []
        files = (file for file in (self._root / path).rglob("*") if file.is_file())
        return sorted(file for file in files if not file.name.startswith(("._", ".DS_")))

    def _load_json(self, key: str) -> dict[str, Any] | None:
        data = self._read_bytes(key, is_text=True)
        try:
            return None if data is None else dict(json.loads(data))
        except (ValueError, TypeError):
            raise InputError(f"{self.title}/{key} is damaged: it is not JSON.") from None

    def _read_bytes(self, key: str, *, is_text: bool = False) -> bytes | None:
        def check(response: HttpResponse) -> None:
            # Raw pixels can start with "<", so a chunk is tested for a doctype or <html> first.
            is_html = response.body[:20].lstrip().lower().startswith((b"<!doc", b"<html"))
            if is_text or is_html:
                reject_web_page(response.body, f"{self.title}/{key}")
            if not response.body:
                raise TransientError(f"{self.title}/{key} is empty")

        if isinstance(self._root, RemoteAddress):
            response = self._root.get(key, accept=[NOT_FOUND], check=check)
            return None if response.status == NOT_FOUND else response.body
        try:
            return (self._root / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise InputError(f"Cannot read {self.title}/{key}: {error.strerror}.") from error

    def _current_version(self) -> object:
        if isinstance(self._root, RemoteAddress):
            response = self._root.get(self._version_key, byte_range=(0, 1), accept=[NOT_FOUND])
            is_absent = response.status == NOT_FOUND
            # A plain tuple, since it goes into the fingerprint.
            return None if is_absent else tuple(FileVersion.from_response(response))
        path = self._root / self._version_key
        return path.stat().st_mtime_ns if path.exists() else None


class ZarrArray:
    """One numeric array of a store, read through the download cache."""

    def __init__(self, store: ZarrStore, path: str) -> None:
        self._store, self._path = store, path
        self.attributes = store.read_json(f"{path}/.zattrs") or {}
        meta = store.read_json(f"{path}/.zarray") or {}
        try:
            self.shape, self.chunks = (tuple(map(int, meta[key])) for key in ("shape", "chunks"))
            self.dtype, self._order = np.dtype(meta["dtype"]), meta["order"]
            self._separator = meta.get("dimension_separator") or "."
            self._fill = math.nan if meta["fill_value"] is None else float(meta["fill_value"])
            configs = [meta["compressor"], *reversed(meta.get("filters") or ())]
            self._codecs = [_get_codec(config, store.title) for config in configs if config]
            self.chunk_bytes = math.prod(self.chunks) * self.dtype.itemsize
            is_valid = self.dtype.kind in "iuf" and 0 < self.chunk_bytes <= MAX_CHUNK_BYTES
        except (KeyError, TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise InputError(f"{store.title}/{path} is missing, or is not an array of numbers.")

    def local_files(self) -> list[Path]:
        return self._store.local_files(self._path)

    def read(self, *slices: slice) -> Array:
        """Return scaled values in float64, with NaN for the fill value and for absent chunks."""
        values = np.full([span.stop - span.start for span in slices], np.nan)
        axes = [
            _chunks_along(span, chunk_size)
            for span, chunk_size in zip(slices, self.chunks, strict=True)
        ]
        sizes = dict.fromkeys(product(*axes), self.chunk_bytes)
        chunks = self._store.downloads.get_blocks(self, sizes, self._load_chunks)
        for index, chunk in zip(sizes, chunks, strict=True):
            if chunk is not None:
                overlaps = (axis[number] for axis, number in zip(axes, index, strict=True))
                in_chunk, in_result = zip(*overlaps, strict=True)
                values[in_result] = chunk[in_chunk]
        values[values == self._fill] = np.nan
        values *= self.attributes.get("scale_factor", 1)
        values += self.attributes.get("add_offset", 0)
        return values

    def _load_chunks(self, indices: Sequence[tuple[int, ...]]) -> list[Array | None]:
        return list(map(self._load_chunk, indices))

    def _load_chunk(self, index: tuple[int, ...]) -> Array | None:
        key = f"{self._path}/{self._separator.join(map(str, index))}"
        if (data := self._store.read_chunk(key)) is None:
            return None
        try:
            for codec in self._codecs:
                # Blosc trusts its header, and would read past the end of a truncated chunk.
                if codec.codec_id == "blosc" and int.from_bytes(data[12:16], "little") != len(data):
                    raise ValueError(key)
                data = bytes(codec.decode(data))
            return np.frombuffer(data, self.dtype).reshape(self.chunks, order=self._order)
        except Exception:  # noqa: BLE001 (each codec has errors of its own)
            raise InputError(f"{self._store.title}/{key} is damaged or truncated.") from None


def _chunks_along(span: slice, chunk_size: int) -> dict[int, tuple[slice, slice]]:
    """Return the chunks that a slice overlaps along one axis, by chunk number.

    Each overlap is given twice: relative to the chunk, and relative to the slice.
    """
    overlaps = {}
    for start in range(span.start // chunk_size * chunk_size, span.stop, chunk_size):
        low, high = max(start, span.start), min(start + chunk_size, span.stop)
        in_slice = slice(low - span.start, high - span.start)
        overlaps[start // chunk_size] = slice(low - start, high - start), in_slice
    return overlaps


def _get_codec(config: dict[str, Any], title: str) -> Any:
    if config["id"] not in SAFE_CODECS:
        raise InputError(
            f"{title} needs the codec {config['id']}. Only {join_names(sorted(SAFE_CODECS))} work."
        )
    try:
        import numcodecs
    except ImportError:
        raise InputError(
            "Reading Zarr needs the Python package numcodecs. " + pip_remedy("numcodecs")
        ) from None
    return numcodecs.get_codec(dict(config))
