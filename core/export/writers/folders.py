"""Separate train/, val/ and test/ folders, which Hugging Face's `datasets` can also load.

A "role" is the key of one of a patch's files in the manifest, such as "image" or "mask".
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import join_names
from ...formats.png import encode_png
from ..job import Export
from ..names import NOT_IN_FOLDER_NAMES, safe_class_names
from ..output import write_file
from ..patch_files import MASK, ImageEncoder, object_columns
from ..patches import BLANKED, ExportPatch
from .hub_card import write_card

CHANGED_VALUE = 255
SPLIT_PATTERN = "{}/**"


def write(export: Export, folder: Path) -> None:
    is_multi_label = export.collection.manifests[0].is_multi_label
    if export.task.has_patch_labels and not is_multi_label:
        _write_by_class(export, folder)
        # By default `datasets` drops the labels if a class is called "test" or is the only one.
        write_card(export, folder, SPLIT_PATTERN, drop_labels=False)
    else:
        if is_multi_label:
            export.warn("A patch can have several classes, so they are in metadata.jsonl.")
        _write_with_metadata(export, folder)
        write_card(export, folder, SPLIT_PATTERN)


def _write_by_class(export: Export, folder: Path) -> None:
    """Write one folder of images per class, as torchvision's ImageFolder expects."""
    encoder = ImageEncoder(export, folder, must_be_8_bits=False)
    names = safe_class_names(export, export.classes, NOT_IN_FOLDER_NAMES, "_")
    used_ids = {int(patch.target()) for patch in export.patches}

    def write_patch(patch: ExportPatch) -> None:
        encoder.write(patch, folder / patch.split_name / names[int(patch.target())])

    export.for_each(write_patch)
    # Loaders number the folders that they find, so a missing one would shift the classes.
    for split in export.splits:
        if missing := [
            names[n] for n in sorted(used_ids) if not (folder / split / names[n]).exists()
        ]:
            export.warn(f"{split} has no patch of {join_names(missing)}. Such a folder is empty.")
        for name in missing:
            (folder / split / name).mkdir()
    if unused_classes := [
        name for number, name in export.classes.items() if number not in used_ids
    ]:
        export.warn(f"No patch has the class {join_names(unused_classes)}, so it has no folder.")


def _write_with_metadata(export: Export, folder: Path) -> None:
    """Write images and masks, and a metadata.jsonl that lists them."""
    encoder = ImageEncoder(export, folder, must_be_8_bits=False, by_source=True)
    files, is_change = encoder.files, export.task.detects_change
    first_role, *other_roles = files.image_roles
    subfolders = {r: f"images/{r}" if other_roles else "images" for r in files.image_roles}
    subfolders |= {MASK: "masks"} if MASK in files.suffixes else {}
    if is_change:
        subfolders = dict(zip(subfolders, ("A", "B", "label"), strict=True))
        export.warn(f"As in LEVIR-CD, a mask is 0, or {CHANGED_VALUE} where there is change.")

    def suffix_and_content(patch: ExportPatch, role: str) -> tuple[str, bytes]:
        if is_change and role == MASK:
            return "png", _change_mask(export, patch)
        if export.options.bands and role != MASK:
            return encoder.suffix, encoder.encode(patch, role)
        return files.suffixes[role], files.content(patch, role)

    def write_patch(patch: ExportPatch) -> dict[str, Any]:
        row: dict[str, Any] = {}
        for role, subfolder in subfolders.items():
            suffix, content = suffix_and_content(patch, role)
            relative_path = f"{subfolder}/{patch.stem}.{suffix}"
            write_file(folder / patch.split_name / relative_path, content)
            row["file_name" if role == first_role else f"{role}_file_name"] = relative_path
        row |= patch.georeference() | ({"site": patch.site.name} if patch.site.name else {})
        if "labels" in patch.summary:
            row["labels"] = patch.summary["labels"]
        if export.task.has_objects:
            row["objects"] = object_columns(export, patch)
        return row

    for split, rows in export.map_by_split(write_patch):
        with (folder / split / "metadata.jsonl").open("wb") as file:
            file.writelines(f"{json.dumps(row)}\n".encode() for row in rows)


def _change_mask(export: Export, patch: ExportPatch) -> bytes:
    """Return a PNG mask in LEVIR-CD's convention, which has no value for ignored pixels."""
    valid = patch.valid_mask()
    export.count_data_loss(BLANKED, int(not valid.all()))
    changed = np.where(valid & (patch.require_mask() != 0), CHANGED_VALUE, 0).astype(np.uint8)
    return encode_png(changed[..., None])
