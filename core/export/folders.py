"""Real train/, val/ and test/ folders, which `datasets` also loads as an imagefolder."""

import json
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import listing
from .card import write_card
from .job import Export
from .names import NOT_IN_FOLDER_NAMES, fitted_names
from .output import put
from .patches import BLANKED, Patch
from .pictures import Pictures
from .stored import MASK, Files, encoded, mask_of, note_if_unusual, object_columns, place

CHANGED = 255
SPLIT_PATTERN = "{}/**"


def write(export: Export, folder: Path) -> None:
    is_multi = export.data.manifests[0].options.get("mode") == "multi"
    note_if_unusual(export)
    if export.data.task == "classification" and not is_multi:
        _write_by_class(export, folder)
        # Left to guess, `datasets` finds no labels where one is called "test", or there is one.
        write_card(export, folder, SPLIT_PATTERN, drop_labels=False)
    else:
        if is_multi:
            export.note("A patch can have several classes, so they are in metadata.jsonl.")
        _write_with_table(export, folder)
        write_card(export, folder, SPLIT_PATTERN)


def _write_by_class(export: Export, folder: Path) -> None:
    pictures = Pictures(export, folder, must_be_8_bits=False)
    names = fitted_names(export, export.classes, NOT_IN_FOLDER_NAMES, "_")
    used = {int(member.target()) for member in export.members}

    def write_patch(member: Patch) -> None:
        home = folder / export.part_of(member) / names[int(member.target())]
        put(home / pictures.name(member), pictures.of(member))

    export.for_each(write_patch)
    # Loaders number the folders that they find, so a missing one would shift the classes.
    for part in export.parts:
        if lacking := [names[n] for n in sorted(used) if not (folder / part / names[n]).exists()]:
            export.note(f"{part} has no patch of {listing(lacking)}. Such a folder is empty.")
        for name in lacking:
            (folder / part / name).mkdir()
    if unused := [name for number, name in export.classes.items() if number not in used]:
        export.note(f"No patch has the class {listing(unused)}, so it has no folder.")


def _write_with_table(export: Export, folder: Path) -> None:
    files, is_change = Files(export, instead_of_npy="tif"), export.data.task == "change"
    first, *others = files.image_roles
    pictures = Pictures(export, folder, must_be_8_bits=False, by_source=True)
    homes = {role: f"images/{role}" if others else "images" for role in files.image_roles}
    homes |= {MASK: "masks"} if MASK in files.suffixes else {}
    if is_change:
        homes = dict(zip(homes, ("A", "B", "label"), strict=True))
        export.note(f"As in LEVIR-CD, a mask is 0, or {CHANGED} where there is change.")

    def file_of(member: Patch, role: str) -> tuple[str, bytes]:
        if is_change and role == MASK:
            return "png", _change_mask(export, member)
        if export.options.bands and role != MASK:
            return pictures.suffix, pictures.of(member, role)
        return files.suffixes[role], files.content(member, role)

    def write_patch(member: Patch) -> dict[str, Any]:
        row: dict[str, Any] = {}
        for role, home in homes.items():
            suffix, content = file_of(member, role)
            relative = f"{home}/{member.stem}.{suffix}"
            put(folder / export.part_of(member) / relative, content)
            row["file_name" if role == first else f"{role}_file_name"] = relative
        row |= place(member) | ({"site": member.site.name} if member.site.name else {})
        if "labels" in member.summary:
            row["labels"] = member.summary["labels"]
        if member.site.task.object_row_length:
            row["objects"] = object_columns(export, member)
        return row

    for part, rows in groupby(export.map(write_patch), lambda result: export.part_of(result[0])):
        with (folder / part / "metadata.jsonl").open("wb") as table:
            table.writelines(f"{json.dumps(row)}\n".encode() for _, row in rows)


def _change_mask(export: Export, member: Patch) -> bytes:
    shown = member.shown()
    export.count(BLANKED, int(not shown.all()))
    changed = np.where(shown & (mask_of(member) != 0), CHANGED, 0).astype(np.uint8)
    return encoded(member, changed[None], "png", ())
