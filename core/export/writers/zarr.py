"""A Zarr store of format 2, one patch to a chunk. It is simple enough to need no package."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...collection.sites import Site
from ...dataset.entries import Entry
from ...dataset.header import Header
from ...dataset.manifest import MANIFEST_NAME
from ...dataset.split_lists import SPLITS, Split, read_split, write_split
from ...errors import DatasetError
from ...formats.deflate import deflate
from ...formats.json_schema import EXTENSION_KEY
from ...grid import Array
from ..job import Export
from ..output import write_draft_file
from ..patch_files import MASK, coco_annotations, georeference, read_bands, require_mask
from ..patches import ExportPatch, without_alpha
from ..redact import redact_locations
from .coco import write_coco_files

SPLIT_CODES, NO_SPLIT = {name: code for code, name in enumerate(SPLITS)}, 255


def write(export: Export, folder: Path) -> None:
    data, roles = export.collection, export.collection.manifests[0].image_roles
    export.include_unassigned()
    members = export.patches
    if data.sites[0].task.object_row_length:
        # Without their objects, the patches in no split would pass for background.
        parts = export.splits | {"none": [m for m in members if export.is_split and not m.split]}
        write_coco_files(export, folder, parts, lambda m: m.name, partial(coco_annotations, export))
    has_masks = all(MASK in member.entry["files"] for member in members)
    if not has_masks and any(MASK in member.entry["files"] for member in members):
        export.warn("The masks are left out, since not every site has them.")

    def arrays_of(member: ExportPatch) -> dict[str, Array]:
        arrays = {f"images/{role}": _image(member, role) for role in roles}
        return arrays | ({"masks": require_mask(member)} if has_masks else {})

    models = arrays_of(members[0])
    rows = {member.name: index for index, member in enumerate(members)}

    def write_patch(member: ExportPatch) -> None:
        for name, values in arrays_of(member).items():
            if (values.shape, values.dtype) != (models[name].shape, models[name].dtype):
                raise DatasetError(f"{member.name} differs from the others in size or data type.")
            _write_chunk(folder / name, rows[member.name], values[None])

    export.for_each(write_patch)
    for name, model in models.items():
        _write_array_metadata(folder / name, len(members), model[None])
    for name, column in _columns(export).items():
        _write_chunk(folder / name, 0, column)
        _write_array_metadata(folder / name, len(members), column)
    for group in (folder, folder / "images"):
        write_draft_file(group / ".zgroup", json.dumps({"zarr_format": 2}))
    ours = {"task": data.task, "classes": export.classes, "ignore_index": data.ignore_index}
    names = {"names": list(rows)}  # as an array, text would make mapcv refuse the store
    attributes = {
        "mapcv": {"image_keys": roles, "split_codes": SPLIT_CODES},
        EXTENSION_KEY: ours | names,
    }
    write_draft_file(folder / ".zattrs", json.dumps(attributes))
    _write_manifests_and_splits(export, folder)


def _image(member: ExportPatch, role: str) -> Array:
    """As `open_dataset` gives it: the sources of an npy stack are a further axis."""
    if member.manifest.writer.stack_sources and member.name.endswith(".npy"):
        return np.stack(list(member.images().values()))
    return read_bands(member, role)


def _columns(export: Export) -> dict[str, Array]:
    members = export.patches
    places = list(map(georeference, members))
    codes = [SPLIT_CODES.get(member.split or "", NO_SPLIT) for member in members]
    columns = {key: np.array([its[key] for its in places], np.int64) for key in ("row", "col")}
    columns["split"] = np.array(codes, np.uint8)
    if all(its["crs"] for its in places):
        columns["transform"] = np.array([its["transform"] for its in places])
    if export.collection.task == "classification":
        columns["labels"] = np.array([member.target() for member in members])
    return columns


def _write_manifests_and_splits(export: Export, folder: Path) -> None:
    """A manifest lists what the arrays hold, in their order, and gives its site's CRS."""
    entries: dict[Site, list[Entry]] = {}
    for member in export.patches:
        entries.setdefault(member.site, []).append(member.site.renumbered_entry(member.entry))
    for site, its in entries.items():
        home = folder / "sites" / site.name if site.name else folder
        shown = without_alpha(site.renumbered, export.views[site].alpha_sources)
        head = Header(redact_locations(shown.header.data))
        write_draft_file(home / MANIFEST_NAME, replace(shown, header=head, entries=its).to_json())
    if export.is_split:
        lists = {part: [m.name for m in export.splits.get(part, ())] for part in SPLITS}
        own = read_split(export.collection.folder) if export.collection.is_single else None
        rejected = export.collection.sites[0].decisions.rejected
        write_split(folder, replace(own.without(rejected), lists=lists) if own else Split(lists))


def _write_chunk(folder: Path, index: int, values: Array) -> None:
    key = ".".join([str(index), *"0" * (values.ndim - 1)])
    write_draft_file(folder / key, deflate(np.frombuffer(values.tobytes(), np.uint8)))


def _write_array_metadata(folder: Path, length: int, chunk: Array) -> None:
    about: dict[str, Any] = {
        "zarr_format": 2,
        "shape": [length, *chunk.shape[1:]],
        "chunks": chunk.shape,
        "dtype": chunk.dtype.str,
        "compressor": {"id": "zlib", "level": 1},
        "fill_value": None,
        "filters": None,
        "order": "C",
    }
    write_draft_file(folder / ".zarray", json.dumps(about))
