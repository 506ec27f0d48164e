"""COCO with polygons, for tools that take no RLE."""

from pathlib import Path

from ..images import ImageEncoder
from ..job import Export
from ..outlines import polygon_shapes, rings_without_holes
from ..output import write_draft_file
from ..patch_files import warn_if_not_plain_images
from ..patches import ExportPatch
from .coco import Annotations, write_coco_files

DECIMALS = 4


def write(export: Export, folder: Path) -> None:
    pictures = ImageEncoder(export, folder, must_be_8_bits=False)
    warn_if_not_plain_images(export)

    def write_patch(member: ExportPatch) -> Annotations:
        write_draft_file(
            folder / export.split_of(member) / pictures.file_name(member), pictures.encode(member)
        )
        annotations = []
        for shape in polygon_shapes(export, member):
            left, top, right, bottom = shape.polygon.bounds
            outlines = [
                ring[:-1].round(DECIMALS).ravel().tolist()
                for ring in rings_without_holes(export, shape)
            ]
            annotation = {
                "image_id": export.coco_ids(member)[0],
                "category_id": shape.class_id,
                "segmentation": outlines,
                "bbox": [round(n, DECIMALS) for n in (left, top, right - left, bottom - top)],
                "area": round(shape.polygon.area, DECIMALS),
                "iscrowd": 0,
                "truncated": shape.is_truncated,
            }
            annotations.append(annotation)
        return annotations

    write_coco_files(export, folder, export.splits, pictures.file_name, write_patch)
