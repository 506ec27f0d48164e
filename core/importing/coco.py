"""Reading COCO datasets, COCO results, and the predictions.json of Ultralytics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from ..errors import InputError
from ..formats.rle import decode_mask
from ..grid import Grid
from ..host import Host
from .classes import CLASSES_OPTION, ClassList, class_name, coco_class_list
from .values import Annotation, Annotations, finite, parsing, polygon_from_rings, scaled_to, trace

MAX_MASK_PIXELS = 1 << 30
ULTRALYTICS_NAME = "predictions.json"


def is_coco(document: Any) -> bool:
    """Return whether parsed JSON is a COCO dataset or a list of results."""
    if isinstance(document, list):
        return all(isinstance(item, dict) and "image_id" in item for item in document[:1])
    return isinstance(document, dict) and isinstance(document.get("images"), list)


def read_coco(
    path: Path, document: Any, classes: ClassList | None, found: Annotations, host: Host
) -> None:
    """Add the annotations of one file to `found`."""
    with parsing(path, "a COCO file"):
        sizes: dict[str, tuple[float, float]] = {}
        if isinstance(document, dict):
            items, classes = document.get("annotations") or [], coco_class_list(document)
            for item in document["images"]:
                width, height = finite(item.get(key) or 0 for key in ("width", "height"))
                sizes[str(item["id"])] = width, height
            found.class_ids |= {name: number for number, name in classes.names.items()}
            images = {key: found.add_image(name) for key, name in classes.image_names.items()}
        else:
            items, classes = document, _result_classes(path, document, classes, found)
            found.lists_empty_images = False
            keys = dict.fromkeys(str(item["image_id"]) for item in items)
            names = classes.image_names
            images = {key: found.add_image(names.get(key, f"image ID {key}")) for key in keys}
    for number, item in enumerate(items, 1):
        host.stop_if_cancelled()
        with parsing(f"{path}, annotation {number:,},", "a COCO annotation"):
            if (key := str(item["image_id"])) not in images:
                raise ValueError(f"the file lists no image with the ID {key}")
            if image := images[key]:
                label = class_name(classes.names, int(item["category_id"]), path)
                found.add(image, _annotation(item, label, sizes.get(key, (0, 0)), image.grid))


def _result_classes(
    path: Path, items: Sequence[Any], given: ClassList | None, found: Annotations
) -> ClassList:
    """Return what the class numbers and image IDs of a list of results stand for."""
    positions = found.images.positions
    names = given.names if given else positions.classes
    has_file_names = any("file_name" in item or _is_text(item["image_id"]) for item in items[:1])
    image_names: Mapping[Any, str] = (given and given.image_names) or {
        str(number): name for number, name in positions.coco_names.items()
    }
    if has_file_names or (path.name == ULTRALYTICS_NAME and not image_names):
        image_names = {str(i["image_id"]): str(i.get("file_name", i["image_id"])) for i in items}
        # Ultralytics counts the classes from 1, whatever their IDs. Older versions count from 0.
        numbers = {int(item["category_id"]) for item in items}
        if max(numbers, default=0) <= len(names):
            names = dict(enumerate(names.values(), 0 if 0 in numbers else 1))
    elif items and not image_names:
        raise InputError(
            f"{path} names its images only by ID. Give the COCO dataset that has those IDs as "
            + CLASSES_OPTION
            + "."
        )
    found.class_ids |= {name: number for number, name in (given.names if given else {}).items()}
    return ClassList(names, image_names)


def _is_text(image_id: Any) -> bool:
    return isinstance(image_id, str) and not image_id.isdecimal()


def _annotation(item: Any, label: str, size: tuple[float, float], grid: Grid) -> Annotation:
    """Return an annotation's outline, or else its box. `size` is what the file gives its image."""
    outline, is_box = item.get("segmentation") or (item.get("poly") and [item["poly"]]), False
    shape = shapely.Polygon()
    if isinstance(outline, dict):
        height, width = map(int, outline["size"])
        shape, size = rle_outline(outline["counts"], height, width), (width, height)
    elif outline:
        shape = polygon_from_rings(outline if isinstance(outline[0], list) else [outline])
    if not outline or (shape.is_empty and isinstance(outline, list)):
        x, y, box_width, box_height = finite(item["bbox"])
        shape, is_box = shapely.box(x, y, x + box_width, y + box_height), True
    score = None if item.get("score") is None else finite([item["score"]])[0]
    is_truncated = bool(item["truncated"]) if "truncated" in item else None
    return Annotation(label, scaled_to(shape, size, grid), score, is_box, is_truncated)


def rle_outline(counts: str | Sequence[int], height: int, width: int) -> Any:
    """Return the outline of a mask in COCO's compressed or plain run-length encoding."""
    if height * width > MAX_MASK_PIXELS:
        raise ValueError(f"its mask has more than {MAX_MASK_PIXELS:,} pixels")
    if isinstance(counts, str):
        return trace(decode_mask(counts, height, width))
    if sum(counts) != height * width:
        raise ValueError(f"the run lengths do not fill {height} x {width} pixels")
    return trace(np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(width, height).T)
