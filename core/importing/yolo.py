"""Reading text files with one annotation on each line: YOLO's labels and predictions, and DOTA."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import shapely

from ..grid import Grid
from ..host import Host
from .classes import CLASS_FILES, class_name
from .values import Annotation, Annotations, finite, parsing, polygon_from_rings

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
DOTA_HEADERS = ("imagesource:", "gsd:", "acquisition")
DOTA_FOLDER, DOTA_NUMBERS = "labeltxt", 8
BOX_NUMBERS = 4
MAX_FRACTION = 2  # the corners of an oriented box can lie outside the image
LIST_NAMES = ("train", "val", "valid", "test", "trainval", "all", "readme", "license", "licence")


def is_label_file(path: Path) -> bool:
    is_list = path.name in CLASS_FILES or path.name.lower().partition(".")[0] in LIST_NAMES
    return path.suffix.lower() == ".txt" and not is_list and path.parent.name != "splits"


def read_yolo(
    paths: Sequence[Path], names: Mapping[int, str], found: Annotations, host: Host
) -> None:
    """Add the annotations of label files to `found`. `names` has the classes by index from 0."""
    found.lists_empty_images = False
    for done, path in enumerate(paths, 1):
        host.stop_if_cancelled()
        host.progress(done, len(paths), None, "files")
        if not (image := found.add_image(path.with_suffix("").as_posix())):
            continue
        with parsing(path, "text"):
            lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
        seen: set[str] = set()  # a second run of Ultralytics appends the same lines
        for number, line in enumerate(lines, 1):
            if not line or line in seen or line.startswith(("#", *DOTA_HEADERS)):
                continue
            seen.add(line)
            words, place = line.split(), f"{path}, line {number},"
            count = next((n for n, w in enumerate(words) if not NUMBER.fullmatch(w)), len(words))
            with parsing(place, "a YOLO or DOTA label"):
                if path.parent.name.lower() == DOTA_FOLDER or count == DOTA_NUMBERS < len(words):
                    shape = polygon_from_rings([words[:DOTA_NUMBERS]])
                    found.add(image, Annotation(words[DOTA_NUMBERS], shape))
                elif _is_probability_and_name(words, count):
                    if len(seen) == 1:  # the classes are listed by falling probability
                        found.add_class(image, line.split(None, 1)[1], float(words[0]))
                else:
                    found.add(image, _annotation(words, names, image.grid, place))


def _is_probability_and_name(words: Sequence[str], number_count: int) -> bool:
    return (
        len(words) > 1
        and "." in words[0]
        and (number_count == 1 or number_count == len(words) == 2)
    )


def _annotation(
    words: Sequence[str], names: Mapping[int, str], grid: Grid, place: str
) -> Annotation:
    """Parse a class, then a box or a polygon in fractions of the image, then any confidence."""
    index, *numbers = finite(words)
    if len(numbers) < BOX_NUMBERS or not index.is_integer():
        raise ValueError("expected a class number and at least four coordinates")
    score = numbers.pop() if len(numbers) % 2 else None
    if np.abs(numbers).max() > MAX_FRACTION:
        raise ValueError("its coordinates are not fractions of the image")
    label = class_name(names, int(index), place)
    points = np.reshape(numbers, (-1, 2)) * (grid.width, grid.height)
    if len(numbers) > BOX_NUMBERS:
        return Annotation(label, polygon_from_rings([points.ravel().tolist()]), score)
    centre, size = points
    return Annotation(label, shapely.box(*centre - size / 2, *centre + size / 2), score, True)
