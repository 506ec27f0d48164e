"""The COCO annotation files of a dataset, one per split.

`rejected` names the patches that the user rejected in a review. An object's link is its feature's
row in the dataset's saved copy of the labels, and that feature's ID in its own layer.
"""

import json
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import zip_longest
from typing import Any

from ..dataset.manifest import PATCH_NAME, Manifest
from ..dataset.objects import Objects, PatchObjects, annotation_ids
from ..dataset.split_lists import SPLITS, Split
from ..formats.json_schema import EXTENSION_KEY
from ..labels.classes import UNNAMED_CLASS, class_names

PATTERNS = tuple(f"annotations/instances_{name}.json" for name in (*SPLITS, "all"))

_json = json.JSONEncoder(ensure_ascii=False).encode


def categories(manifest: Manifest) -> dict[int, str]:
    return class_names(manifest.class_map) or {1: UNNAMED_CLASS}


def image_ids(names: Iterable[str]) -> list[int]:
    """Return each image's COCO ID: its patch number plus 1, or else its index from 1."""
    matches = map(PATCH_NAME.fullmatch, names)
    return [int(match[1]) + 1 if match else n for n, match in enumerate(matches, 1)]


def documents(
    manifest: Manifest, objects: Objects, split: Split | None, rejected: Set[str]
) -> Iterator[tuple[str, str]]:
    """Yield the path and text of each split's file.

    IDs come from the patch numbers and the stored objects, so removing a patch changes no other ID.
    """
    names, size = manifest.names(), manifest.patch_size or 0
    patch_ids, object_ids = image_ids(names), annotation_ids(objects)
    # COCO has one file name per image, so use the first source's.
    role = manifest.image_roles[0]
    paths = [entry["files"][role].partition("/")[2] for entry in manifest.entries]
    category_lines = [
        _json({"id": class_id, "name": name, "supercategory": UNNAMED_CLASS})
        for class_id, name in categories(manifest).items()
    ]

    for split_name, members in (split.lists if split else {"all": names}).items():
        included = set(members) - rejected
        indexes = [index for index, name in enumerate(names) if name in included]
        info = {"description": f"Patchmill {manifest.task} dataset, {split_name} patches"}
        images = (
            _json({"id": patch_ids[i], "file_name": paths[i], "width": size, "height": size})
            for i in indexes
        )
        annotations = (
            line
            for i in indexes
            for line in _annotations(objects[names[i]], object_ids[names[i]], patch_ids[i], size)
        )
        text = (
            f'{{\n  "info": {_json(info | {"mapcv_version": None})},\n  "licenses": [],\n'
            f'  "categories": {_json_array(category_lines)},\n  "images": {_json_array(images)},\n'
            f'  "annotations": {_json_array(annotations)}\n}}\n'
        )
        yield f"annotations/instances_{split_name}.json", text


def parse(text: str) -> Any:
    """Return a file's categories, its annotations by image, and its number of distinct IDs."""
    document = json.loads(text)
    images = {image["id"]: image for image in document["images"]}
    by_image: dict[Any, list[Any]] = {image_id: [] for image_id in images}
    for item in document["annotations"]:
        keys = ("category_id", "bbox", "area", "segmentation")
        by_image[item["image_id"]].append([item.get(key) or None for key in keys])
    return (
        [(category["id"], category["name"]) for category in document["categories"]],
        {i["file_name"]: (i["width"], i["height"], by_image[n]) for n, i in images.items()},
        len({item["id"] for item in document["annotations"]}),
    )


def _annotations(
    objects: PatchObjects, ids: Sequence[int], image_id: int, size: int
) -> Iterator[str]:
    """Yield each annotation as JSON, built with f-strings because `json.dumps` is slower."""
    for annotation_id, row, link in zip_longest(ids, objects.rows, objects.links):
        category, x, y, width, height, area, truncated, *rle = row
        mask_json = link_json = ""
        if rle:
            mask_json = f'"segmentation": {{"size": [{size}, {size}], "counts": {_json(rle[0])}}}, '
        if link:
            snapshot_row, source_id = link
            id_json = "null" if source_id is None else source_id
            link_keys = f'"feature": {snapshot_row}, "source_id": {id_json}'
            link_json = f', "{EXTENSION_KEY}": {{{link_keys}}}'
        yield (
            f'{{"id": {annotation_id}, "image_id": {image_id}, "category_id": {category}, '
            f'{mask_json}"bbox": [{x}, {y}, {width}, {height}], "area": {area}, "iscrowd": 0, '
            f'"truncated": {"true" if truncated else "false"}{link_json}}}'
        )


def _json_array(items: Iterable[str]) -> str:
    lines = ",\n    ".join(items)
    return f"[\n    {lines}\n  ]" if lines else "[]"
