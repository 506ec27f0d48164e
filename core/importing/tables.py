"""Reading tables with a row for each image: a CSV of classes, and the export's metadata.jsonl."""

from __future__ import annotations

import csv
import json
from pathlib import Path

import shapely

from ..errors import InputError, join_names
from ..labels.classes import BACKGROUND, BACKGROUND_NAME, normalise
from .classes import class_name, find_class
from .coco import rle_outline
from .values import Annotation, Annotations, finite, parsing

METADATA_NAME, CLASSES_TABLE = "metadata.jsonl", "labels.csv"
IMAGE_COLUMNS = ("image", "file_name", "filename", "file", "patch", "name")
CLASS_COLUMNS = ("prediction", "predicted", "labels", "label", "class")


def read_class_table(path: Path, found: Annotations) -> None:
    """Add the rows of a CSV file to `found`. Spaces separate several classes of one image."""
    ids = {name: number for number, name in found.images.positions.classes.items()}
    found.has_image_classes = True
    with parsing(path, "a table of classes"):
        lines = path.read_text("utf-8-sig").strip().splitlines(keepends=True) or ["\n"]
        delimiter = max(",;\t", key=lines[0].count)
        header, *rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    columns = [name.strip().lower() for name in header]
    image_column, class_column = (
        _column(path, columns, choices) for choices in (IMAGE_COLUMNS, CLASS_COLUMNS)
    )
    for number, row in enumerate(rows, 2):
        if not "".join(row).strip():
            continue
        if len(row) <= max(image_column, class_column):
            raise InputError(f"{path}, line {number}, has too few columns.")
        if image := found.add_image(row[image_column]):
            text = normalise(row[class_column].removeprefix("'")) or ""
            is_list = find_class(text, ids) is None and all(w in ids for w in text.split())
            for label in text.split() if is_list else [text]:
                found.add_class(image, label)


def _column(path: Path, columns: list[str], choices: tuple[str, ...]) -> int:
    if not (name := next((name for name in choices if name in columns), None)):
        raise InputError(f"The first line of {path} must name one of: {join_names(choices)}.")
    return columns.index(name)


def read_metadata(path: Path, found: Annotations) -> None:
    """Add the `objects` or `labels` of a `folders` export to `found`."""
    names = {BACKGROUND: BACKGROUND_NAME} | found.images.positions.classes
    with parsing(path, "the metadata of an export"):
        for row in map(json.loads, path.read_bytes().splitlines()):
            if not (image := found.add_image(row["file_name"])):
                continue
            for number in row.get("labels", ()):
                found.add_class(image, class_name(names, number, path))
            objects = row.get("objects", {})
            for index, number in enumerate(objects.get("category", ())):
                x, y, width, height = finite(objects["bbox"][index])
                shape = shapely.box(x, y, x + width, y + height)
                if has_masks := "rle" in objects:
                    shape = rle_outline(objects["rle"][index], *image.grid.window.shape)
                label, is_truncated = class_name(names, number, path), objects["truncated"][index]
                found.add(image, Annotation(label, shape, None, not has_masks, is_truncated))
