"""COCO with polygons, for tools that take no RLE."""

from pathlib import Path

from .coco import Annotations, write_documents
from .job import Export
from .outlines import rings, true_shapes
from .output import put
from .patches import Patch
from .pictures import Pictures
from .stored import note_if_unusual

DECIMALS = 4


def write(export: Export, folder: Path) -> None:
    pictures = Pictures(export, folder, must_be_8_bits=False)
    note_if_unusual(export)

    def write_patch(member: Patch) -> Annotations:
        put(folder / export.part_of(member) / pictures.name(member), pictures.of(member))
        annotations = []
        for shape in true_shapes(export, member):
            left, top, right, bottom = shape.polygon.bounds
            outlines = [ring[:-1].round(DECIMALS).ravel().tolist() for ring in rings(export, shape)]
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

    write_documents(export, folder, export.parts, pictures.name, write_patch)
