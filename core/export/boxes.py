"""The upright boxes of a patch's objects."""

from typing import Any

from .job import Export
from .patches import ExportPatch


def upright_boxes(export: Export, patch: ExportPatch) -> list[tuple[Any, ...]]:
    """Return each object's class, x, y, width and height, and whether it is truncated."""
    if patch.manifest.is_legacy:
        # Recompute the boxes: Patchmill 0.1 left out small pieces of features, and stored one box
        # for all parts of a multipart feature.
        return [(shape.class_id, *shape.box, shape.is_truncated) for shape in export.shapes(patch)]
    # A stored row is: class ID, x, y, width, height, area, truncated.
    return [(*row[:5], row[6]) for row in patch.objects().rows]
