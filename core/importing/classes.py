"""Reading lists of classes, and matching the classes of annotations to those of a dataset."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError
from ..labels.classes import BACKGROUND, find_id, normalise
from ..remedies import remedy
from ..settings.yaml_text import parse_yaml, read_settings_file
from .values import parsing

CLASS_FILES = ("dataset.yaml", "data.yaml", "classes.txt", "obj.names")
LEVELS_SEARCHED = 2  # from labels/train up to the folder of dataset.yaml
SEPARATORS = re.compile(r"[\s_-]+")  # some formats cannot hold a space in a name
WHITE = 255
CLASSES_OPTION = remedy(
    cli="--classes", python="`classes`", algorithm="CLASSES", dock="'Class names'"
)


class ClassList(NamedTuple):
    """Class names by number. From a COCO dataset, it also has the file name of each image ID."""

    names: Mapping[int, str]
    image_names: Mapping[Any, str]


def read_class_list(path: Path) -> ClassList:
    """Read a COCO dataset, Ultralytics' YAML, or a text file with one name on each line."""
    with parsing(path, "a list of classes"):
        if path.suffix.lower() == ".json":
            return coco_class_list(json.loads(path.read_bytes()))
        if path.suffix.lower() in (".yaml", ".yml"):
            names = parse_yaml(read_settings_file(path, "file"), path.name)["names"]
        else:
            names = path.read_text("utf-8-sig").strip().splitlines()
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return ClassList({int(n): normalise(name) or str(n) for n, name in sorted(pairs)}, {})


def coco_class_list(document: Any) -> ClassList:
    names = {
        int(item["id"]): normalise(item.get("name")) or str(item["id"])
        for item in sorted(document.get("categories", ()), key=lambda item: int(item["id"]))
    }
    return ClassList(names, {str(item["id"]): item["file_name"] for item in document["images"]})


def nearby_class_list(path: Path) -> ClassList | None:
    """Return the class list that belongs to a YOLO label file or folder, if there is one."""
    folder = path.absolute() if path.is_dir() else path.absolute().parent
    for parent in (folder, *folder.parents[:LEVELS_SEARCHED]):
        for name in CLASS_FILES:
            if (parent / name).is_file():
                return read_class_list(parent / name)
    return None


def class_name(names: Mapping[int, str], number: int, place: Path | str) -> str:
    """Return the name of a class number. Without any names, the number is the name."""
    if names and number not in names:
        raise InputError(
            f"{place} has the class number {number}, but the classes are numbered "
            f"{min(names)} to {max(names)}. Give the model's own list of classes as "
            + CLASSES_OPTION
            + "."
        )
    return names.get(number, str(number))


def find_class(name: str, ids: Mapping[str, int]) -> int | None:
    """Return the ID of a name. Letter case and separators matter only if two classes differ so."""
    if (number := find_id(name, ids)) is not None:
        return number
    key = SEPARATORS.sub(" ", name).casefold()
    matches = {n for other, n in ids.items() if SEPARATORS.sub(" ", other).casefold() == key}
    return matches.pop() if len(matches) == 1 else None


def white_class(values: Collection[int], classes: Collection[int]) -> int | None:
    """Return the class that 255 stands for in black and white masks, or None for other masks."""
    ids = {*classes} - {BACKGROUND}
    return ids.pop() if len(ids) == 1 and {*values} - {BACKGROUND} == {WHITE} else None
