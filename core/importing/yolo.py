"""Reading text files with one annotation on each line: YOLO's labels and predictions, and DOTA."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from ..grid import Grid
from ..host import Host
from .classes import CLASS_FILES, class_name
from .images import Image
from .values import Annotation, Annotations, finite, parsing, polygon_from_rings
from .yolo_extras import BOX_NUMBERS, without_keypoints_and_tracks

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
DOTA_HEADERS = ("imagesource:", "gsd:", "acquisition")
DOTA_FOLDER, DOTA_NUMBERS = "labeltxt", 8
EXPECTED = "a YOLO or DOTA label"
MAX_FRACTION = 2  # the corners of an oriented box can lie outside the image
LIST_NAMES = ("train", "val", "valid", "test", "trainval", "all", "readme", "license", "licence")


class _ObjectLine(NamedTuple):
    image: Image
    place: str  # for messages
    label: str
    numbers: list[float]  # those after the class


def is_label_file(path: Path) -> bool:
    is_list = path.name in CLASS_FILES or path.name.lower().partition(".")[0] in LIST_NAMES
    return path.suffix.lower() == ".txt" and not is_list and path.parent.name != "splits"


def read_yolo(
    paths: Sequence[Path], names: Mapping[int, str], found: Annotations, host: Host
) -> None:
    """Add the annotations of label files to `found`. `names` has the classes by index from 0."""
    found.lists_empty_images = False
    objects: list[_ObjectLine] = []
    for done, path in enumerate(paths, 1):
        host.stop_if_cancelled()
        host.progress(done, len(paths), None, "files")
        if image := found.add_image(path.with_suffix("").as_posix()):
            objects += _read_file(path, image, names, found)
    rows = without_keypoints_and_tracks([item.numbers for item in objects])
    for (image, place, label, _), numbers in zip(objects, rows, strict=True):
        host.stop_if_cancelled()
        with parsing(place, EXPECTED):
            found.add(image, _annotation(label, numbers, image.grid))


def _read_file(
    path: Path, image: Image, names: Mapping[int, str], found: Annotations
) -> Iterator[_ObjectLine]:
    """Yield YOLO's objects, whose meaning depends on other lines. Add the rest to `found`."""
    with parsing(path, "text"):
        lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    seen: set[str] = set()  # a second run of Ultralytics appends the same lines
    for number, line in enumerate(lines, 1):
        if not line or line in seen or line.startswith(("#", *DOTA_HEADERS)):
            continue
        seen.add(line)
        words, place = line.split(), f"{path}, line {number},"
        count = next((n for n, w in enumerate(words) if not NUMBER.fullmatch(w)), len(words))
        with parsing(place, EXPECTED):
            if path.parent.name.lower() == DOTA_FOLDER or count == DOTA_NUMBERS < len(words):
                shape = polygon_from_rings([words[:DOTA_NUMBERS]])
                found.add(image, Annotation(words[DOTA_NUMBERS], shape))
            elif _is_probability_and_name(words, count):
                if len(seen) == 1:  # the classes are listed by falling probability
                    found.add_class(image, line.split(None, 1)[1], float(words[0]))
            else:
                index, *numbers = finite(words)
                if len(numbers) < BOX_NUMBERS or not index.is_integer():
                    raise ValueError("expected a class number and at least four coordinates")
                yield _ObjectLine(image, place, class_name(names, int(index), place), numbers)


def _is_probability_and_name(words: Sequence[str], number_count: int) -> bool:
    return (
        len(words) > 1
        and "." in words[0]
        and (number_count == 1 or number_count == len(words) == 2)
    )


def _annotation(label: str, numbers: list[float], grid: Grid) -> Annotation:
    """Parse a box or a polygon in fractions of the image, and then any confidence."""
    numbers, score = (numbers[:-1], numbers[-1]) if len(numbers) % 2 else (numbers, None)
    if np.abs(numbers).max() > MAX_FRACTION:
        raise ValueError("its coordinates are not fractions of the image")
    points = np.reshape(numbers, (-1, 2)) * (grid.width, grid.height)
    if len(numbers) > BOX_NUMBERS:
        return Annotation(label, polygon_from_rings([points.ravel().tolist()]), score)
    centre, size = points
    return Annotation(label, shapely.box(*centre - size / 2, *centre + size / 2), score, True)
