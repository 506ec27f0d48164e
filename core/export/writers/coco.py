"""COCO documents, written as the patches come."""

import json
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from ...formats.json_schema import compact_json
from ...labels.classes import UNNAMED_CLASS
from ..job import Export
from ..outlines import object_classes
from ..patches import ExportPatch

Annotations = list[dict[str, Any]]


def write_coco_files(
    export: Export,
    folder: Path,
    parts: Mapping[str, Sequence[ExportPatch]],
    file_name: Callable[[ExportPatch], str],
    annotate: Callable[[ExportPatch], Annotations],
) -> None:
    """Write `annotations/instances_<split>.json`. An annotation without an ID is given one."""
    (folder / "annotations").mkdir()
    categories = [
        {"id": number, "name": name, "supercategory": UNNAMED_CLASS}
        for number, name in object_classes(export).items()
    ]
    size, count = {"width": export.patch_size, "height": export.patch_size}, 0
    part_of = {member: part for part, members in parts.items() for member in members}
    for part, results in groupby(export.map(annotate, [*part_of]), lambda r: part_of[r[0]]):
        images = [
            {"id": export.coco_ids(member)[0], "file_name": file_name(member), **size}
            for member in parts[part]
        ]
        info = {"description": f"Patchmill {export.collection.task} dataset, {part} patches"}
        head = {"info": info, "licenses": [], "categories": categories, "images": images}
        with (folder / "annotations" / f"instances_{part}.json").open("wb") as file:
            # ASCII, since pycocotools reads in the system's encoding.
            file.write(json.dumps(head).removesuffix("}").encode() + b', "annotations": [')
            items = (item for _, annotations in results for item in annotations)
            for index, item in enumerate(items):
                count += 1
                file.write(f"{',' * bool(index)}\n{compact_json({'id': count} | item)}".encode())
            file.write(b"\n]}\n")
