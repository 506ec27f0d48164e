"""A Zarr store of format 2, one patch to a chunk. It is simple enough to need no package."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..contents.collection import Site
from ..dataset.manifest import MANIFEST_NAME, OURS, Entry
from ..dataset.split_lists import SPLITS, Split, read_split, write_split
from ..encode.deflate import deflate
from ..errors import DatasetError
from ..grid import Array
from .addresses import without_addresses
from .coco import write_documents
from .job import Export
from .output import put
from .patches import Patch, without_alpha
from .stored import MASK, annotations, mask_of, place, stacked

SPLIT_CODES, NO_SPLIT = {name: code for code, name in enumerate(SPLITS)}, 255


def write(export: Export, folder: Path) -> None:
    data, roles = export.data, export.data.manifests[0].image_roles
    export.take_every_patch()
    members = export.members
    if data.sites[0].task.object_row_length:
        # Without their objects, the patches in no split would pass for background.
        parts = export.parts | {"none": [m for m in members if export.is_split and not m.split]}
        write_documents(export, folder, parts, lambda m: m.name, partial(annotations, export))
    has_masks = all(MASK in member.entry["files"] for member in members)
    if not has_masks and any(MASK in member.entry["files"] for member in members):
        export.note("The masks are left out, since not every site has them.")

    def arrays_of(member: Patch) -> dict[str, Array]:
        arrays = {f"images/{role}": _image(member, role) for role in roles}
        return arrays | ({"masks": mask_of(member)} if has_masks else {})

    models = arrays_of(members[0])
    rows = {member.name: index for index, member in enumerate(members)}

    def write_patch(member: Patch) -> None:
        for name, values in arrays_of(member).items():
            if (values.shape, values.dtype) != (models[name].shape, models[name].dtype):
                raise DatasetError(f"{member.name} differs from the others in size or data type.")
            _put_chunk(folder / name, rows[member.name], values[None])

    export.for_each(write_patch)
    for name, model in models.items():
        _describe(folder / name, len(members), model[None])
    for name, column in _columns(export).items():
        _put_chunk(folder / name, 0, column)
        _describe(folder / name, len(members), column)
    for group in (folder, folder / "images"):
        put(group / ".zgroup", json.dumps({"zarr_format": 2}))
    ours = {"task": data.task, "classes": export.classes, "ignore_index": data.ignore_index}
    names = {"names": list(rows)}  # as an array, text would make mapcv refuse the store
    attributes = {"mapcv": {"image_keys": roles, "split_codes": SPLIT_CODES}, OURS: ours | names}
    put(folder / ".zattrs", json.dumps(attributes))
    _write_records(export, folder)


def _image(member: Patch, role: str) -> Array:
    """As `open_dataset` gives it: the sources of an npy stack are a further axis."""
    if member.manifest.writer.get("stack_sources") and member.name.endswith(".npy"):
        return np.stack(list(member.images().values()))
    return stacked(member, role)


def _columns(export: Export) -> dict[str, Array]:
    members = export.members
    places = list(map(place, members))
    codes = [SPLIT_CODES.get(member.split or "", NO_SPLIT) for member in members]
    columns = {key: np.array([its[key] for its in places], np.int64) for key in ("row", "col")}
    columns["split"] = np.array(codes, np.uint8)
    if all(its["crs"] for its in places):
        columns["transform"] = np.array([its["transform"] for its in places])
    if export.data.task == "classification":
        columns["labels"] = np.array([member.target() for member in members])
    return columns


def _write_records(export: Export, folder: Path) -> None:
    """A manifest lists what the arrays hold, in their order, and gives its site's CRS."""
    entries: dict[Site, list[Entry]] = {}
    for member in export.members:
        entries.setdefault(member.site, []).append(member.site.renumbered_entry(member.entry))
    for site, its in entries.items():
        home = folder / "sites" / site.name if site.name else folder
        shown = without_alpha(site.renumbered, export.views[site].with_alpha)
        head = without_addresses(shown.head)
        put(home / MANIFEST_NAME, replace(shown, head=head, entries=its).text())
    if export.is_split:
        lists = {part: [m.name for m in export.parts.get(part, ())] for part in SPLITS}
        own = read_split(export.data.folder) if export.data.is_plain else None
        rejected = export.data.sites[0].decisions.rejected
        write_split(folder, replace(own.without(rejected), lists=lists) if own else Split(lists))


def _put_chunk(folder: Path, index: int, values: Array) -> None:
    key = ".".join([str(index), *"0" * (values.ndim - 1)])
    put(folder / key, deflate(np.frombuffer(values.tobytes(), np.uint8)))


def _describe(folder: Path, length: int, chunk: Array) -> None:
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
    put(folder / ".zarray", json.dumps(about))
