"""Parquet files with the images inside, as Hugging Face's `datasets` reads them."""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from ..job import Export
from ..patch_files import WORLD_FILE_SUFFIX, PatchFiles, georeference, object_columns
from ..patches import ExportPatch
from .hub_card import write_card

Row = dict[str, Any]

GROUP_ROWS, GROUP_BYTES = 100, 32_000_000  # the Hub's viewer reads whole groups
FILE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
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
    room = export.options.shard_mb * 1_000_000

    def row_of(member: ExportPatch) -> tuple[Row, int]:
        row = georeference(member) | {"name": member.name, "site": member.site.name}
        row |= {"labels": member.summary.get("labels"), "objects": object_columns(export, member)}
        contents = files.contents(member)
        for role, content in contents.items():
            path = f"{member.stem}.{files.suffixes[role]}"
            row[_column(role)] = {"bytes": content, "path": path}
        return row, sum(map(len, contents.values()))

    (folder / "data").mkdir()
    for part, results in groupby(export.map(row_of), lambda result: export.split_of(result[0])):
        shards = []
        for number, groups in groupby(_groups((r for _, r in results), room), lambda g: g[0]):
            shards.append(folder / "data" / f"{part}-{number:05d}")
            with shards[-1].open("wb") as file, parquet.ParquetWriter(file, schema) as writer:
                for _, rows in groups:
                    writer.write_table(pa.Table.from_pylist(rows, schema))
        for shard in shards:
            shard.rename(f"{shard}-of-{len(shards):05d}.parquet")
    write_card(export, folder, "data/{}-*")


def _groups(rows: Iterable[tuple[Row, int]], room: int) -> Iterator[tuple[int, list[Row]]]:
    """Yield groups of rows, each with the number of its file."""
    number = in_file = in_group = 0
    group: list[Row] = []
    for row, size in rows:
        is_full = in_file + size > room
        if group and (is_full or len(group) == GROUP_ROWS or in_group > GROUP_BYTES):
            yield number, group
            group, in_group = [], 0
            number, in_file = (number + 1, 0) if is_full else (number, in_file)
        group.append(row)
        in_file, in_group = in_file + size, in_group + size
    yield number, group


def _column(role: str) -> str:
    """A source may have any name."""
    is_taken = role in ("name", "row", "col", "crs", "transform", "labels", "objects", "site")
    return f"{role}_image" if is_taken else role


def _schema(export: Export, files: PatchFiles) -> Any:
    columns = {"name": pa.string(), **{_column(role): FILE for role in files.suffixes}}
    columns |= {"row": pa.int64(), "col": pa.int64(), "crs": pa.string()}
    has_grid = all(manifest.grid for manifest in export.collection.manifests)
    columns["transform"] = pa.list_(pa.float64(), 6 if has_grid else -1)
    if export.collection.task == "classification":
        columns["labels"] = pa.list_(pa.int64())
    if export.collection.sites[0].task.object_row_length:
        kinds = OBJECT_COLUMNS | (
            {"rle": pa.string()} if export.collection.task == "instance" else {}
        )
        columns["objects"] = pa.struct({key: pa.list_(kind) for key, kind in kinds.items()})
    if not export.collection.is_single:
        columns["site"] = pa.string()
    features = {}
    for role, suffix in files.suffixes.items():
        if files.pillow_can_read(export.patches[0], role):
            features[_column(role)] = {"_type": "Image"}
        elif not role.endswith(WORLD_FILE_SUFFIX):
            export.warn(
                f"`datasets` cannot decode '{role}' faithfully, so that column holds the bytes "
                f"of {suffix} files."
            )
    return pa.schema(columns, {"huggingface": json.dumps({"info": {"features": features}})})
