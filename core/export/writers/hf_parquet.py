"""Parquet files with embedded images, as Hugging Face's `datasets` reads them.

A "role" is the key of one of a patch's files in the manifest, such as "image" or "mask".
"""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from ...files_in_use import move
from ..job import Export
from ..patch_files import WORLD_FILE_SUFFIX, PatchFiles, object_columns
from ..patches import ExportPatch
from .hub_card import write_card

Row = dict[str, Any]

GROUP_ROWS, GROUP_BYTES = 100, 32_000_000  # the Hub's viewer reads whole row groups
FILE_TYPE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
OBJECT_COLUMNS = {
    "id": pa.int64(),
    "category": pa.int64(),
    "bbox": pa.list_(pa.float64(), 4),
    "area": pa.float64(),
    "truncated": pa.bool_(),
}


def write(export: Export, folder: Path) -> None:
    files = PatchFiles(export)
    schema = _schema(export, files)
    max_bytes = export.options.shard_mb * 1_000_000

    def row_and_size(patch: ExportPatch) -> tuple[Row, int]:
        row = patch.georeference() | {"name": patch.name, "site": patch.site.name}
        row |= {"labels": patch.summary.get("labels"), "objects": object_columns(export, patch)}
        contents = files.contents(patch)
        for role, content in contents.items():
            path = f"{patch.stem}.{files.suffixes[role]}"
            row[_column_name(role)] = {"bytes": content, "path": path}
        return row, sum(map(len, contents.values()))

    (folder / "data").mkdir()
    for split, results in export.map_by_split(row_and_size):
        shards = []
        for shard_index, groups in groupby(_row_groups(results, max_bytes), itemgetter(0)):
            shards.append(folder / "data" / f"{split}-{shard_index:05d}")
            with shards[-1].open("wb") as file, parquet.ParquetWriter(file, schema) as writer:
                for _, rows in groups:
                    writer.write_table(pa.Table.from_pylist(rows, schema))
        for shard in shards:
            move(shard, f"{shard}-of-{len(shards):05d}.parquet")
    write_card(export, folder, "data/{}-*")


def _row_groups(rows: Iterable[tuple[Row, int]], max_bytes: int) -> Iterator[tuple[int, list[Row]]]:
    """Yield each Parquet row group with the index of its shard."""
    shard_index = shard_bytes = group_bytes = 0
    group: list[Row] = []
    for row, size in rows:
        is_shard_full = shard_bytes + size > max_bytes
        if group and (is_shard_full or len(group) == GROUP_ROWS or group_bytes > GROUP_BYTES):
            yield shard_index, group
            group, group_bytes = [], 0
            if is_shard_full:
                shard_index, shard_bytes = shard_index + 1, 0
        group.append(row)
        shard_bytes, group_bytes = shard_bytes + size, group_bytes + size
    yield shard_index, group


def _column_name(role: str) -> str:
    """Return the column for a file role, avoiding the reserved column names."""
    is_reserved = role in ("name", "row", "col", "crs", "transform", "labels", "objects", "site")
    return f"{role}_image" if is_reserved else role


def _schema(export: Export, files: PatchFiles) -> Any:
    columns = {"name": pa.string(), **{_column_name(role): FILE_TYPE for role in files.suffixes}}
    columns |= {"row": pa.int64(), "col": pa.int64(), "crs": pa.string()}
    has_grid = all(manifest.grid for manifest in export.collection.manifests)
    columns["transform"] = pa.list_(pa.float64(), 6 if has_grid else -1)
    if export.task.has_patch_labels:
        columns["labels"] = pa.list_(pa.int64())
    if export.task.has_objects:
        types = OBJECT_COLUMNS | ({"rle": pa.string()} if export.task.has_object_masks else {})
        columns["objects"] = pa.struct({key: pa.list_(dtype) for key, dtype in types.items()})
    if not export.collection.is_single:
        columns["site"] = pa.string()
    features = {}
    for role, suffix in files.suffixes.items():
        if files.pillow_can_read(export.patches[0], role):
            features[_column_name(role)] = {"_type": "Image"}
        elif not role.endswith(WORLD_FILE_SUFFIX):
            export.warn(
                f"`datasets` cannot decode '{role}' faithfully, so that column holds the bytes "
                f"of {suffix} files."
            )
    bands = {_column_name(role): names for role, names in files.band_names.items()}
    metadata = {"huggingface": {"info": {"features": features}}, "bands": bands}
    return pa.schema(columns, {key: json.dumps(value) for key, value in metadata.items()})
