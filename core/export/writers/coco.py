"""COCO annotation files, and the export with polygons for tools that cannot read RLE."""

import json
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from ...formats.json_schema import compact_json
from ...labels.classes import UNNAMED_CLASS
from ..job import Export
from ..outlines import object_classes, polygon_shapes, rings_without_holes
from ..output import write_file
from ..patch_files import ImageEncoder, warn_if_not_plain_images
from ..patches import ExportPatch

CocoAnnotations = list[dict[str, Any]]
DECIMALS = 4


def write_polygons(export: Export, folder: Path) -> None:
    encoder = ImageEncoder(export, folder, must_be_8_bits=False)
    warn_if_not_plain_images(export)

    def write_patch(patch: ExportPatch) -> CocoAnnotations:
        write_file(
            folder / export.split_of(patch) / encoder.file_name(patch), encoder.encode(patch)
        )
        annotations = []
        for shape in polygon_shapes(export, patch):
            left, top, right, bottom = shape.polygon.bounds
            outlines = [
                ring[:-1].round(DECIMALS).ravel().tolist()
                for ring in rings_without_holes(export, shape)
            ]
            annotation = {
                "image_id": export.coco_ids(patch)[0],
                "category_id": shape.class_id,
                "segmentation": outlines,
                "bbox": [round(n, DECIMALS) for n in (left, top, right - left, bottom - top)],
                "area": round(shape.polygon.area, DECIMALS),
                "iscrowd": 0,
                "truncated": shape.is_truncated,
            }
            annotations.append(annotation)
        return annotations

    write_coco_files(export, folder, export.splits, encoder.file_name, write_patch)


def write_coco_files(
    export: Export,
    folder: Path,
    splits: Mapping[str, Sequence[ExportPatch]],
    file_name: Callable[[ExportPatch], str],
    annotate: Callable[[ExportPatch], CocoAnnotations],
) -> None:
    """Write `annotations/instances_<split>.json`, numbering annotations that have no ID."""
    (folder / "annotations").mkdir()
    categories = [
        {"id": number, "name": name, "supercategory": UNNAMED_CLASS}
        for number, name in object_classes(export).items()
    ]
    size, count = {"width": export.patch_size, "height": export.patch_size}, 0
    split_of = {patch: split for split, patches in splits.items() for patch in patches}
    for split, results in groupby(export.map(annotate, [*split_of]), lambda r: split_of[r[0]]):
        images = [
            {"id": export.coco_ids(patch)[0], "file_name": file_name(patch), **size}
            for patch in splits[split]
        ]
        info = {"description": f"Patchmill {export.collection.task} dataset, {split} patches"}
        header = {"info": info, "licenses": [], "categories": categories, "images": images}
        with (folder / "annotations" / f"instances_{split}.json").open("wb") as file:
            # ASCII, since pycocotools reads in the system's encoding.
            file.write(json.dumps(header).removesuffix("}").encode() + b', "annotations": [')
            items = (item for _, annotations in results for item in annotations)
            for index, item in enumerate(items):
                count += 1
                file.write(f"{',' * bool(index)}\n{compact_json({'id': count} | item)}".encode())
            file.write(b"\n]}\n")
