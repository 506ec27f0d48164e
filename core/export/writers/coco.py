"""COCO annotation files, and the export with polygons for tools that cannot read RLE."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count, groupby
from pathlib import Path
from typing import Any

from ...formats.json_schema import compact_json
from ...labels.classes import UNNAMED_CLASS
from ..job import Export
from ..outlines import polygon_shapes, rings_without_holes
from ..patch_files import ImageEncoder
from ..patches import ExportPatch
from ..shapes import Shape

CocoAnnotations = list[dict[str, Any]]
DECIMALS = 4


def write_polygons(export: Export, folder: Path) -> None:
    encoder = ImageEncoder(export, folder, must_be_8_bits=False)

    def annotation(patch: ExportPatch, shape: Shape) -> dict[str, Any]:
        rings = rings_without_holes(export, shape)
        return {
            "image_id": export.coco_ids(patch)[0],
            "category_id": shape.class_id,
            "segmentation": [ring[:-1].round(DECIMALS).ravel().tolist() for ring in rings],
            "bbox": [round(value, DECIMALS) for value in shape.box],
            "area": round(shape.polygon.area, DECIMALS),
            "iscrowd": 0,
            "truncated": shape.is_truncated,
        }

    def write_patch(patch: ExportPatch, shapes: list[Shape]) -> CocoAnnotations:
        encoder.write(patch, folder / patch.split_name)
        return [annotation(patch, shape) for shape in polygon_shapes(export, patch, shapes)]

    annotated = export.map_with_shapes(write_patch)
    write_coco_files(export, folder, export.splits, encoder.file_name, annotated)


def write_coco_files(
    export: Export,
    folder: Path,
    splits: Mapping[str, Sequence[ExportPatch]],
    file_name: Callable[[ExportPatch], str],
    annotated: Iterable[tuple[ExportPatch, CocoAnnotations]],
) -> None:
    """Write `annotations/instances_<split>.json`, numbering annotations that have no ID.

    `annotated` has the patches in the order of `splits`.
    """
    (folder / "annotations").mkdir()
    categories = [
        {"id": class_id, "name": name, "supercategory": UNNAMED_CLASS}
        for class_id, name in export.object_classes.items()
    ]
    size, ids = {"width": export.patch_size, "height": export.patch_size}, count(1)
    split_of = {patch: split for split, patches in splits.items() for patch in patches}
    for split, results in groupby(annotated, lambda r: split_of[r[0]]):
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
                file.write(b",\n" if index else b"\n")
                file.write(compact_json({"id": next(ids)} | item).encode())
            file.write(b"\n]}\n")
