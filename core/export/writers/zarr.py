"""A Zarr version 2 store with one chunk per patch, written without the zarr package.

The layout is that of the mapcv tool, whose dataset format Patchmill shares. A "site" is one dataset
of a merged collection; a lone dataset is one unnamed site.
"""

import json
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ...collection.sites import Site
from ...dataset.entries import Entry
from ...dataset.manifest import MANIFEST_NAME
from ...dataset.split_lists import SPLITS, Split, read_split, write_split
from ...errors import DatasetError
from ...formats.deflate import deflate
from ...formats.json_schema import EXTENSION_KEY
from ...grid import Array
from ..job import Export
from ..output import write_file
from ..patch_files import MASK, coco_annotations
from ..patches import ExportPatch, without_alpha
from ..redact import redact_locations
from .coco import write_coco_files

SPLIT_CODES, NO_SPLIT = {name: code for code, name in enumerate(SPLITS)}, 255


def write(export: Export, folder: Path) -> None:
    collection, roles = export.collection, export.collection.manifests[0].image_roles
    export.include_unassigned()
    patches = export.patches
    if export.task.has_objects:
        # Without their objects, the patches in no split would look like background.
        splits = export.splits | {"none": [p for p in patches if export.is_split and not p.split]}
        annotated = export.map(partial(coco_annotations, export), [*chain(*splits.values())])
        write_coco_files(export, folder, splits, lambda patch: patch.name, annotated)
    has_masks = all(MASK in patch.entry["files"] for patch in patches)
    if not has_masks and any(MASK in patch.entry["files"] for patch in patches):
        export.warn("The masks are left out, since not every site has them.")

    def arrays_of(patch: ExportPatch) -> dict[str, Array]:
        arrays = {f"images/{role}": patch.read_array(role) for role in roles}
        return arrays | ({"masks": patch.require_mask()} if has_masks else {})

    first_arrays = arrays_of(patches[0])
    index_of = {patch.name: index for index, patch in enumerate(patches)}

    def write_patch(patch: ExportPatch) -> None:
        for name, values in arrays_of(patch).items():
            if (values.shape, values.dtype) != (first_arrays[name].shape, first_arrays[name].dtype):
                raise DatasetError(f"{patch.name} differs from the others in size or data type.")
            _write_chunk(folder / name, index_of[patch.name], values[None])

    export.for_each(write_patch)
    for name, values in first_arrays.items():
        _write_array_metadata(folder / name, len(patches), values[None])
    for name, column in _columns(export).items():
        _write_chunk(folder / name, 0, column)
        _write_array_metadata(folder / name, len(patches), column)
    for group in (folder, folder / "images"):
        write_file(group / ".zgroup", json.dumps({"zarr_format": 2}))
    extension = {
        "task": collection.task,
        "classes": export.classes,
        "bands": {role: patches[0].band_names(role) for role in roles},
        "ignore_index": collection.ignore_index,
        "names": list(index_of),  # an attribute, because mapcv rejects a store with a text array
    }
    mapcv_attributes = {"image_keys": roles, "split_codes": SPLIT_CODES}
    write_file(
        folder / ".zattrs", json.dumps({"mapcv": mapcv_attributes, EXTENSION_KEY: extension})
    )
    _write_manifests_and_splits(export, folder)


def _columns(export: Export) -> dict[str, Array]:
    """Return the arrays that hold one small value per patch."""
    patches = export.patches
    georefs = [patch.georeference() for patch in patches]
    codes = [SPLIT_CODES.get(patch.split or "", NO_SPLIT) for patch in patches]
    columns = {key: np.array([g[key] for g in georefs], np.int64) for key in ("row", "col")}
    columns["split"] = np.array(codes, np.uint8)
    if all(georef["crs"] for georef in georefs):
        columns["transform"] = np.array([georef["transform"] for georef in georefs])
    if export.task.has_patch_labels:
        columns["labels"] = np.array([patch.target() for patch in patches])
    return columns


def _write_manifests_and_splits(export: Export, folder: Path) -> None:
    """Write each site's manifest, listing the patches in array order, and the split lists."""
    entries: dict[Site, list[Entry]] = {}
    for patch in export.patches:
        entries.setdefault(patch.site, []).append(patch.site.renumbered_entry(patch.entry))
    for site, site_entries in entries.items():
        site_folder = folder / "sites" / site.name if site.name else folder
        manifest = without_alpha(site.renumbered, export.views[site].alpha_sources)
        manifest = replace(manifest, data=redact_locations(manifest.data), entries=site_entries)
        write_file(site_folder / MANIFEST_NAME, manifest.to_json())
    if export.is_split:
        lists = {name: [p.name for p in export.splits.get(name, ())] for name in SPLITS}
        stored_split = read_split(export.collection.folder) if export.collection.is_single else None
        rejected = export.collection.sites[0].decisions.rejected
        split = (
            replace(stored_split.without(rejected), lists=lists) if stored_split else Split(lists)
        )
        write_split(folder, split)


def _write_chunk(folder: Path, index: int, values: Array) -> None:
    key = ".".join([str(index)] + ["0"] * (values.ndim - 1))
    write_file(folder / key, deflate(np.frombuffer(values.tobytes(), np.uint8)))


def _write_array_metadata(folder: Path, length: int, chunk: Array) -> None:
    metadata: dict[str, Any] = {
        "zarr_format": 2,
        "shape": [length, *chunk.shape[1:]],
        "chunks": chunk.shape,
        "dtype": chunk.dtype.str,
        "compressor": {"id": "zlib", "level": 1},
        "fill_value": None,
        "filters": None,
        "order": "C",
    }
    write_file(folder / ".zarray", json.dumps(metadata))
