"""Recognising the format of a file or a folder of annotations, and reading it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, join_names
from ..host import Host
from ..labels.classes import BACKGROUND, BACKGROUND_NAME
from .classes import ClassList, find_class, nearby_class_list
from .coco import is_coco, read_coco
from .images import IMAGE_SUFFIXES, Images, list_files
from .masks import MASK_FOLDERS, Mask, open_masks
from .tables import CLASSES_TABLE, METADATA_NAME, read_class_table, read_metadata
from .values import Annotations, parsing
from .voc import is_voc_file, read_voc
from .yolo import is_label_file, read_yolo

FILE_SUFFIXES = (".json", ".jsonl", ".txt", ".xml", ".csv")
FORMATS = "COCO, YOLO, DOTA, Pascal VOC, a table of classes, or masks"


def is_annotations(path: Path) -> bool:
    """Return whether a path holds annotations in pixels, and not a layer or a raster."""
    if path.is_dir():
        return path.suffix.lower() != ".gdb"
    if path.suffix.lower() == ".json":
        return is_coco(_load_json(path))
    return path.suffix.lower() in FILE_SUFFIXES


def read_annotations(
    path: Path, images: Images, classes: ClassList | None, host: Host
) -> tuple[Annotations, list[Mask]]:
    """Read a file or a folder. Masks are opened but not traced, so they are returned apart."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    found, files, masks = Annotations("", images), list(list_files(path)), []
    pictures = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    if not _read_documents(path, files, classes, found, host) and pictures:
        if _are_in_class_folders(pictures, images):
            found.format = "folders of classes"
            for picture in pictures:
                if image := found.add_image(picture.as_posix()):
                    found.add_class(image, picture.parent.name)
        else:
            found.format, masks = "masks", open_masks(pictures, found, host)
    if not found.format:
        raise InputError(f"{path} holds no annotations. Patchmill reads {FORMATS}.")
    if found.missing_images and not (found.by_image or masks):
        raise InputError(
            f"{images.folder} has none of the images that {path.name} names: "
            f"{join_names(found.missing_images, 3)}. Give their "
            "folder, or the dataset or export that they come from, as the images."
        )
    return found, masks


def _read_documents(
    path: Path, files: Sequence[Path], classes: ClassList | None, found: Annotations, host: Host
) -> bool:
    """Read the files of the first format that occurs, and return whether there was one."""
    task = found.images.positions.task
    if documents := _coco_documents(path, files):
        found.format = "COCO"
        for file, document in documents.items():
            read_coco(file, document, classes, found, host)
        return True
    if (
        task
        and task.has_pixel_targets
        and any(f.parent.name.lower() in MASK_FOLDERS and f.suffix != ".txt" for f in files)
    ):
        return False
    if tables := [f for f in files if f.name == METADATA_NAME and task]:
        found.format = "the export's metadata"
        for table in tables:
            read_metadata(table, found)
    elif tables := [
        f for f in files if f.name == CLASSES_TABLE or (f == path and f.suffix.lower() == ".csv")
    ]:
        found.format = "a table of classes"
        read_class_table(tables[0], found)
    else:
        read_voc(list(filter(is_voc_file, files)), found, host)
        if found.by_image or found.missing_images:
            found.format = "Pascal VOC"
        elif labels := list(filter(is_label_file, files)):
            found.format = "YOLO or DOTA"
            _read_labels(path, labels, classes, found, host)
    return bool(found.format)


def _read_labels(
    path: Path, labels: Sequence[Path], classes: ClassList | None, found: Annotations, host: Host
) -> None:
    known = classes or nearby_class_list(path)
    names = dict(enumerate((known.names if known else found.images.positions.classes).values()))
    found.class_ids |= {name: index for index, name in names.items()}
    read_yolo(labels, names, found, host)


def _coco_documents(path: Path, files: Sequence[Path]) -> dict[Path, Any]:
    """Return the parsed COCO files. Several may be the splits of one dataset, but not results."""
    documents = {
        file: document
        for file in files
        if file.suffix.lower() == ".json" and is_coco(document := _load_json(file))
    }
    if len(documents) > 1 and any(isinstance(item, list) for item in documents.values()):
        names = (file.relative_to(path) for file in documents)
        raise InputError(f"{path} holds several COCO files: {join_names(names, 5)}. Give one.")
    return documents


def _load_json(path: Path) -> Any:
    with parsing(path, "valid JSON"):
        return json.loads(path.read_bytes())


def _are_in_class_folders(pictures: Sequence[Path], images: Images) -> bool:
    task, classes = images.positions.task, images.positions.classes
    ids = {BACKGROUND_NAME: BACKGROUND} | {name: number for number, name in classes.items()}
    is_class = (find_class(picture.parent.name, ids) is not None for picture in pictures)
    return bool(task and task.has_patch_labels) and any(is_class)
