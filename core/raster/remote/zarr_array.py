"""A numeric array of a Zarr store. We fetch its chunks, and TensorStore decodes them.

TensorStore's own requests could be neither cancelled nor signed, and would not use QGIS's proxy.
"""

import math
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...grid import Array
from ...remedies import pip_remedy
from .zarr import ZarrStore

MAX_CHUNK_BYTES = 1 << 30
ABSENT = 2**64 - 1  # the offset, in a shard's index, of a chunk that is not stored
CRC_BYTES = 4

Index = tuple[int, ...]


class ZarrArray:
    """One array of Zarr version 2 or 3, read through the download cache."""

    def __init__(self, store: ZarrStore, path: str) -> None:
        self._store, self._path = store, path
        self.attributes, meta = store.attributes(path), store.array_metadata(path) or {}
        self._sharding: dict[str, Any] = {}
        try:
            self.shape = tuple(map(int, meta["shape"]))
            self._spec = self._parse_v2(meta) if store.format == 2 else self._parse_v3(meta)
            self.chunks = tuple(map(int, self._spec["metadata"]["shape"]))
            self.dtype = _create(self._spec).dtype.numpy_dtype
            self.chunk_bytes = math.prod(self.chunks) * self.dtype.itemsize
            if self.dtype.kind not in "iuf" or not 0 < self.chunk_bytes <= MAX_CHUNK_BYTES:
                raise ValueError("it is not an array of numbers in chunks of under 1 GB")
            fills = meta["fill_value"], self.attributes.get("_FillValue")
            self._missing = [value for value in fills if isinstance(value, int | float)]
        except (LookupError, TypeError):
            raise InputError(f"{store.title}/{path} is missing, or is not an array.") from None
        except ValueError as error:
            reason = str(error).partition(" [")[0]  # TensorStore appends its source locations
            raise InputError(f"{store.title}/{path} cannot be read: {reason}.") from None

    def _parse_v2(self, meta: dict[str, Any]) -> dict[str, Any]:
        """Note how chunks are named, and return the TensorStore spec of one chunk."""
        self._key_prefix, self._separator = "", meta.get("dimension_separator") or "."
        chunk = {key: meta[key] for key in ("chunks", "dtype", "order", "compressor")}
        chunk |= {"shape": meta["chunks"], "filters": meta.get("filters") or None}
        if compressor := meta["compressor"]:  # TensorStore rejects this option of Zstandard
            chunk["compressor"] = {key: compressor[key] for key in compressor if key != "checksum"}
        return {"driver": "zarr", "metadata": chunk}

    def _parse_v3(self, meta: dict[str, Any]) -> dict[str, Any]:
        """Note how chunks are named and sharded, and return the TensorStore spec of one chunk."""
        keys, codecs = meta["chunk_key_encoding"], meta["codecs"]
        default_separator = "." if keys["name"] == "v2" else "/"
        self._separator = keys.get("configuration", {}).get("separator", default_separator)
        self._key_prefix = "" if keys["name"] == "v2" else f"c{self._separator}"
        shape = meta["chunk_grid"]["configuration"]["chunk_shape"]
        if [codec["name"] for codec in codecs] == ["sharding_indexed"]:
            self._sharding = codecs[0]["configuration"]
            shard, shape, codecs = shape, self._sharding["chunk_shape"], self._sharding["codecs"]
            self._chunks_per_shard = [a // b for a, b in zip(shard, shape, strict=True)]
        return _v3_spec(shape, meta["data_type"], codecs)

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
        shard_indexes = self._shard_indexes(list(sizes)) if self._sharding else {}

        def load(indices: Sequence[Index]) -> list[Array | None]:
            return [self._load_chunk(index, shard_indexes) for index in indices]

        chunks = self._store.downloads.get_blocks(self, sizes, load)
        for index, chunk in zip(sizes, chunks, strict=True):
            if chunk is not None:
                overlaps = (axis[number] for axis, number in zip(axes, index, strict=True))
                in_chunk, in_result = zip(*overlaps, strict=True)
                values[in_result] = chunk[in_chunk]
        values[np.isin(values, self._missing)] = np.nan
        values *= self.attributes.get("scale_factor", 1)
        values += self.attributes.get("add_offset", 0)
        return values

    def _load_chunk(self, index: Index, shard_indexes: dict[str, Array | None]) -> Array | None:
        if not self._sharding:
            key = self._key(index)
            return self._decode(self._spec, key, self._store.read_chunk(key))
        key, position = self._place_in_shard(index)
        if (shard_index := shard_indexes[key]) is None:
            return None
        offset, size = map(int, shard_index[position])
        if offset == ABSENT:
            return None
        return self._decode(self._spec, key, self._store.read_chunk(key, (offset, size)))

    def _shard_indexes(self, chunks: Sequence[Index]) -> dict[str, Array | None]:
        """Return the index of each shard that holds one of these chunks; None if it is absent.

        A shard is one file of many chunks. Its index has the offset and the size of each.
        """
        shape, codecs = [*self._chunks_per_shard, 2], self._sharding["index_codecs"]
        size = 8 * math.prod(shape) + CRC_BYTES * sum(c["name"] == "crc32c" for c in codecs)
        offset = 0 if self._sharding.get("index_location") == "start" else -size
        spec, store = _v3_spec(shape, "uint64", codecs), self._store

        def load(keys: Sequence[str]) -> list[Array | None]:
            return [self._decode(spec, key, store.read_chunk(key, (offset, size))) for key in keys]

        sizes = {self._place_in_shard(chunk)[0]: size for chunk in chunks}
        return dict(zip(sizes, store.downloads.get_blocks(self, sizes, load), strict=True))

    def _place_in_shard(self, chunk: Index) -> tuple[str, Index]:
        """Return the key of a chunk's shard, and the chunk's position in it."""
        shard, position = np.divmod(chunk, self._chunks_per_shard)
        return self._key(shard.tolist()), tuple(position)

    def _key(self, index: Sequence[int]) -> str:
        return f"{self._path}/{self._key_prefix}{self._separator.join(map(str, index))}"

    def _decode(self, spec: dict[str, Any], key: str, data: bytes | None) -> Array | None:
        if data is None:
            return None
        try:
            chunk = _create(spec)
            chunk.kvstore[".".join("0" * chunk.rank)] = data
            return np.asarray(chunk.read().result())
        except ValueError:
            raise InputError(f"{self._store.title}/{key} is damaged or truncated.") from None


def _v3_spec(shape: Sequence[int], data_type: str, codecs: Any) -> dict[str, Any]:
    """Return the TensorStore spec of a version 3 array that has a single chunk."""
    metadata = {
        "shape": shape,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shape}},
        "chunk_key_encoding": {"name": "v2"},
        "data_type": data_type,
        "codecs": codecs,
    }
    return {"driver": "zarr3", "metadata": metadata}


def _create(spec: dict[str, Any]) -> Any:
    """Create an empty array in memory. An unknown type or codec raises a ValueError."""
    try:
        import tensorstore
    except ImportError:
        raise InputError(
            "Reading Zarr needs the Python package tensorstore. " + pip_remedy("tensorstore")
        ) from None
    return tensorstore.open(spec | {"kvstore": "memory://"}, create=True).result()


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
