"""Real train/, val/ and test/ folders, which `datasets` also loads as an imagefolder."""

import json
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import join_names
from ..images import ImageEncoder
from ..job import Export
from ..names import NOT_IN_FOLDER_NAMES, safe_class_names
from ..output import write_draft_file
from ..patch_files import (
    MASK,
    PatchFiles,
    encode_array,
    georeference,
    object_columns,
    require_mask,
    warn_if_not_plain_images,
)
from ..patches import BLANKED, ExportPatch
from .hub_card import write_card

CHANGED = 255
SPLIT_PATTERN = "{}/**"


def write(export: Export, folder: Path) -> None:
    is_multi = export.collection.manifests[0].options.get("mode") == "multi"
    warn_if_not_plain_images(export)
    if export.collection.task == "classification" and not is_multi:
        _write_by_class(export, folder)
        # Left to guess, `datasets` finds no labels where one is called "test", or there is one.
        write_card(export, folder, SPLIT_PATTERN, drop_labels=False)
    else:
        if is_multi:
            export.warn("A patch can have several classes, so they are in metadata.jsonl.")
        _write_with_table(export, folder)
        write_card(export, folder, SPLIT_PATTERN)


def _write_by_class(export: Export, folder: Path) -> None:
    pictures = ImageEncoder(export, folder, must_be_8_bits=False)
    names = safe_class_names(export, export.classes, NOT_IN_FOLDER_NAMES, "_")
    used = {int(member.target()) for member in export.patches}

    def write_patch(member: ExportPatch) -> None:
        home = folder / export.split_of(member) / names[int(member.target())]
        write_draft_file(home / pictures.file_name(member), pictures.encode(member))

    export.for_each(write_patch)
    # Loaders number the folders that they find, so a missing one would shift the classes.
    for part in export.splits:
        if lacking := [names[n] for n in sorted(used) if not (folder / part / names[n]).exists()]:
            export.warn(f"{part} has no patch of {join_names(lacking)}. Such a folder is empty.")
        for name in lacking:
            (folder / part / name).mkdir()
    if unused := [name for number, name in export.classes.items() if number not in used]:
        export.warn(f"No patch has the class {join_names(unused)}, so it has no folder.")


def _write_with_table(export: Export, folder: Path) -> None:
    files, is_change = PatchFiles(export, instead_of_npy="tif"), export.collection.task == "change"
    first, *others = files.image_roles
    pictures = ImageEncoder(export, folder, must_be_8_bits=False, by_source=True)
    homes = {role: f"images/{role}" if others else "images" for role in files.image_roles}
    homes |= {MASK: "masks"} if MASK in files.suffixes else {}
    if is_change:
        homes = dict(zip(homes, ("A", "B", "label"), strict=True))
        export.warn(f"As in LEVIR-CD, a mask is 0, or {CHANGED} where there is change.")

    def file_of(member: ExportPatch, role: str) -> tuple[str, bytes]:
        if is_change and role == MASK:
            return "png", _change_mask(export, member)
        if export.options.bands and role != MASK:
            return pictures.suffix, pictures.encode(member, role)
        return files.suffixes[role], files.content(member, role)

    def write_patch(member: ExportPatch) -> dict[str, Any]:
        row: dict[str, Any] = {}
        for role, home in homes.items():
            suffix, content = file_of(member, role)
            relative = f"{home}/{member.stem}.{suffix}"
            write_draft_file(folder / export.split_of(member) / relative, content)
            row["file_name" if role == first else f"{role}_file_name"] = relative
        row |= georeference(member) | ({"site": member.site.name} if member.site.name else {})
        if "labels" in member.summary:
            row["labels"] = member.summary["labels"]
        if member.site.task.object_row_length:
            row["objects"] = object_columns(export, member)
        return row

    for part, rows in groupby(export.map(write_patch), lambda result: export.split_of(result[0])):
        with (folder / part / "metadata.jsonl").open("wb") as table:
            table.writelines(f"{json.dumps(row)}\n".encode() for _, row in rows)


def _change_mask(export: Export, member: ExportPatch) -> bytes:
    shown = member.valid_mask()
    export.count_loss(BLANKED, int(not shown.all()))
    changed = np.where(shown & (require_mask(member) != 0), CHANGED, 0).astype(np.uint8)
    return encode_array(member, changed[None], "png", ())
