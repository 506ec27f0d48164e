"""YOLO label files, image lists and Ultralytics' dataset.yaml."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..dataset.manifest import Manifest
from ..dataset.objects import ObjectRow, Objects
from ..dataset.split_lists import SPLITS, Split
from ..errors import DatasetError
from ..remedies import YOLO_EXPORT
from ..report import Report
from ..settings.yaml_text import parse_yaml, to_yaml
from .coco import categories

YAML_NAME = "dataset.yaml"
PATTERNS = (YAML_NAME, *(f"{name}.txt" for name in SPLITS))
LABEL_PATTERNS = ("labels/**/patch_*.txt",)
LINE_FORMAT = "%d %.10f %.10f %.10f %.10f\n"
TRAILING_ZEROS = re.compile(r"\.0{10}|(?<=[1-9])0+(?=\s)(?<=\.\d{10})")
HEADER = "# Without a `path` key Ultralytics starts from this folder, so the dataset can move.\n"


def label_files(manifest: Manifest, objects: Objects) -> Iterator[tuple[str, str]]:
    """Yield the path and text of each patch's label file.

    A rejected patch keeps its label file. Without one, its image would count as background.
    """
    classes, size = categories(manifest), manifest.patch_size or 1
    indices = {class_id: index for index, class_id in enumerate(classes)}
    for name, image in _image_paths(manifest).items():
        if objects[name].rows:
            stem = image.partition("/")[2].rpartition(".")[0]
            yield f"labels/{stem}.txt", _label_text(objects[name].rows, indices, size)


def split_files(
    manifest: Manifest, split: Split | None, report: Report
) -> Iterator[tuple[str, str]]:
    """Yield the path and text of each image list, and of dataset.yaml."""
    images = _image_paths(manifest)
    for split_name, names in split.lists.items() if split else ():
        yield (
            f"{split_name}.txt",
            "".join(f"./{images[name]}\n" for name in names if name in images),
        )
    if not ultralytics_can_read(manifest):
        report.warn(
            "Ultralytics misreads all but 8-bit RGB or grey png, jpg and tif, so there is no "
            f"{YAML_NAME}. " + YOLO_EXPORT + " writes images that it can read."
        )
    elif split is None:
        report.warn(f"Ultralytics needs a split: there is no {YAML_NAME} until you make one.")
    else:
        yield YAML_NAME, yaml_text(manifest, split)


def ultralytics_can_read(manifest: Manifest) -> bool:
    """Return whether Ultralytics reads the dataset's images correctly.

    It keeps only the top 8 bits of 16, treats a fourth band as alpha, and refuses other formats.
    """
    suffix = manifest.writer.image_format
    dtypes = [source.dtype for source in manifest.sources for _ in source.bands]
    return suffix in ("png", "jpg") or (suffix == "tif" and dtypes in (["uint8"], ["uint8"] * 3))


def yaml_text(manifest: Manifest, split: Split) -> str:
    """Return the text of dataset.yaml. An empty test split is left out."""
    lists = {
        split_name: f"{split_name}.txt"
        for split_name in SPLITS
        if split_name != "test" or split.lists[split_name]
    }
    return HEADER + to_yaml({**lists, "names": dict(enumerate(categories(manifest).values()))})


def parse(relative: str, text: str) -> Any:
    """Return the content of a YOLO file in a form that can be compared."""
    if relative.endswith(".yaml"):  # users add `path`, `channels` and the like
        config = parse_yaml(text, relative)
        names = {index: str(name) for index, name in config["names"].items()}
        return [config.get(split_name) for split_name in SPLITS], names
    return text.split()


def _image_paths(manifest: Manifest) -> dict[str, str]:
    """Return the path of each patch's first image, by the patch's name."""
    role = manifest.image_roles[0]
    return dict(zip(manifest.names(), (e["files"][role] for e in manifest.entries), strict=True))


def _label_text(rows: Sequence[ObjectRow], indices: Mapping[int, int], size: int) -> str:
    """Return a label file's text: class index, centre x and y, width and height per object."""
    classes, *columns = list(zip(*rows, strict=True))[:5]
    if unknown := set(classes) - set(indices):
        raise DatasetError(f"An object has the class ID {min(unknown)}, which the manifest lacks.")
    x, y, width, height = np.array(columns, float)
    normalised = (np.array([x + width / 2, y + height / 2, width, height]) / size).clip(0, 1)
    numbers = np.vstack([[indices[c] for c in classes], normalised]).T.ravel().tolist()
    return TRAILING_ZEROS.sub("", LINE_FORMAT * len(rows) % tuple(numbers))
