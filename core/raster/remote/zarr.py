"""The metadata and the undecoded chunks of a Zarr store, in a folder or on a server."""

import json
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...net.client import HttpResponse
from ...net.location import RemoteAddress, replaced_imagery_error
from ...net.remote_file import ByteRange, FileVersion, reject_web_page
from ...net.retry import TransientError
from .downloads import Downloads

V2_CONSOLIDATED_FILE, V2_GROUP_FILE, V3_FILE = ".zmetadata", ".zgroup", "zarr.json"
NOT_FOUND, PARTIAL_CONTENT = 404, 206


class NoStoreError(InputError):
    """There is no Zarr store at a path or an address."""


class ZarrStore:
    """Reads a store of Zarr version 2 or 3, and detects if it is replaced meanwhile."""

    def __init__(self, root: RemoteAddress | Path, downloads: Downloads) -> None:
        self._root, self.downloads, self.name = root, downloads, root.name
        self.title = root.title if isinstance(root, RemoteAddress) else str(root)
        for key in (V2_CONSOLIDATED_FILE, V2_GROUP_FILE, V3_FILE):
            if (document := self._load_json(key)) is not None:
                break
        else:
            raise NoStoreError(
                f"There is no Zarr store at {self.title}. Give the product's .zarr folder, "
                "and unpack a zipped one first."
            )
        self._root_key, self.format = key, 3 if key == V3_FILE else 2
        self._consolidated: dict[str, Any] | None = document.get("metadata")
        if nodes := (document.get("consolidated_metadata") or {}).get("metadata"):
            self._consolidated = {f"{path}/{V3_FILE}": node for path, node in nodes.items()}
            self._consolidated[V3_FILE] = document
        self.version = self._file_version(key)

    def array_metadata(self, path: str) -> dict[str, Any] | None:
        """Return the document that describes an array, or None if there is none at `path`."""
        return self._read_json(path, ".zarray" if self.format == 2 else V3_FILE)

    def attributes(self, path: str = "") -> dict[str, Any]:
        """Return the attributes of an array or a group; by default, of the root."""
        if self.format == 2:
            return self._read_json(path, ".zattrs") or {}
        return (self._read_json(path, V3_FILE) or {}).get("attributes") or {}

    def read_chunk(self, key: str, part: ByteRange | None = None) -> bytes | None:
        """Return a file's bytes, or None if it is absent. A negative offset counts from its end."""
        data = self._read_part(key, *part) if part else self._read_bytes(key)
        # A store omits its empty chunks, but chunks also vanish while it is being replaced.
        if self._file_version(self._root_key) != self.version:
            raise replaced_imagery_error(self.title)
        return data

    def local_files(self, path: str) -> list[Path]:
        """Return the files under a path of the store, or none if it is on a server."""
        if isinstance(self._root, RemoteAddress):
            return []
        files = (file for file in (self._root / path).rglob("*") if file.is_file())
        return sorted(file for file in files if not file.name.startswith(("._", ".DS_")))

    def _read_json(self, path: str, name: str) -> dict[str, Any] | None:
        key = f"{path}/{name}".removeprefix("/")
        return self._consolidated.get(key) if self._consolidated else self._load_json(key)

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
        return self._read_local(self._root / key)

    def _read_part(self, key: str, offset: int, size: int) -> bytes | None:
        def check(response: HttpResponse) -> None:
            if response.status != PARTIAL_CONTENT:
                reject_web_page(response.body, f"{self.title}/{key}")
                raise InputError(f"The server of {self.title} cannot send parts of a file.")
            if len(response.body) != size:
                raise TransientError(f"the response from {self.title}/{key} was truncated")

        if not isinstance(self._root, RemoteAddress):
            return self._read_local(self._root / key, offset, size)
        if offset < 0:
            if (version := _remote_version(self._root, key)) is None:
                return None
            offset = max(offset + (version.size or 0), 0)
        response = self._root.get(key, byte_range=(offset, size), accept=[NOT_FOUND], check=check)
        return None if response.status == NOT_FOUND else response.body

    def _read_local(self, path: Path, offset: int = 0, size: int = -1) -> bytes | None:
        try:
            with path.open("rb") as file:
                end = path.stat().st_size
                file.seek(min(offset, end) if offset >= 0 else max(end + offset, 0))
                return file.read(min(size, end))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error

    def _file_version(self, key: str) -> object:
        if isinstance(self._root, RemoteAddress):
            version = _remote_version(self._root, key)
            return version and tuple(version)  # a plain tuple, since it goes into the fingerprint
        path = self._root / key
        return path.stat().st_mtime_ns if path.exists() else None


def _remote_version(root: RemoteAddress, key: str) -> FileVersion | None:
    response = root.get(key, byte_range=(0, 1), accept=[NOT_FOUND])
    return None if response.status == NOT_FOUND else FileVersion.from_response(response)
