"""Every export format, with the tasks that it fits and its options.

Nothing here imports a raster library: QGIS and the command line list these at start.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..settings.blocks import setting, settings_of
from ..settings.kinds import Choice, ListOf, RasterPath, Text, integer
from ..tasks.registry import TASKS

if TYPE_CHECKING:
    from ..dataset.manifest import Manifest

# These stand for the task of a dataset without labels, and of mapcv's detections.
IMAGES_ONLY, BOXES_ONLY = "images", "boxes"
EVERY_TASK = (*TASKS, IMAGES_ONLY, BOXES_ONLY)
OBJECT_TASKS = ("detection", "instance")
SHAPE_TASKS = (*OBJECT_TASKS, "segmentation")


@dataclass(frozen=True, kw_only=True)
class NoOptions:
    pass


@dataclass(frozen=True, kw_only=True)
class ShardOptions:
    shard_mb: int = setting(
        integer(1), "The largest size of one file, in MB.", 1000, title="Shard size (MB)"
    )


@dataclass(frozen=True, kw_only=True)
class BandOptions:
    bands: tuple[int, ...] | None = setting(
        ListOf(integer(1), unique=False),
        "Make 8-bit images of these bands, such as 4,3,2.",
        title="Bands",
    )


@dataclass(frozen=True, kw_only=True)
class LimboOptions:
    elevation: str | None = setting(
        RasterPath(), "A raster of heights, to become channel Z.", title="Elevation"
    )
    overlaps: str = setting(
        Choice("hide", "keep"),
        "Where objects overlap: hide the earlier one's matte, or keep both whole.",
        "hide",
        title="Overlaps",
    )
    copyright: str | None = setting(
        Text(), "Who owns the imagery and the labels.", title="Copyright"
    )
    license: str | None = setting(Text(), "The name of their licence.", title="License")
    license_uri: str | None = setting(
        Text(), "The address of the licence's text.", title="License address"
    )
    source_uri: str | None = setting(
        Text(), "The address that the imagery comes from.", title="Source address"
    )


@dataclass(frozen=True)
class ExportFormat:
    """Its module is named after it, and has `write(export, folder)`."""

    name: str
    title: str
    tasks: tuple[str, ...]
    options: type[Any] = NoOptions  # each setting becomes a flag and a parameter
    packages: tuple[str, ...] = ()  # optional ones that it imports
    file_name: str | None = None  # if it can also be one file, from the module's `text(export)`
    blanked_tasks: tuple[str, ...] = ()  # for which it cannot mark unknown ground as ignored

    @property
    def module(self) -> ModuleType:
        return import_module(f".writers.{self.name.replace('-', '_')}", __package__)


def _of_shapes(name: str, title: str, tasks: tuple[str, ...] = SHAPE_TASKS) -> ExportFormat:
    return ExportFormat(name, title, tasks, BandOptions, blanked_tasks=tasks)


FORMATS = {
    entry.name: entry
    for entry in (
        ExportFormat(
            "folders",
            "Train, val and test folders",
            EVERY_TASK,
            BandOptions,
            blanked_tasks=("change",),
        ),
        _of_shapes("yolo-seg", "YOLO polygons"),
        _of_shapes("yolo-obb", "YOLO oriented boxes"),
        _of_shapes("dota", "DOTA oriented boxes"),
        _of_shapes("coco-polygons", "COCO polygons"),
        _of_shapes("voc", "Pascal VOC boxes", (*OBJECT_TASKS, BOXES_ONLY)),
        ExportFormat("hf-parquet", "Hugging Face Parquet", EVERY_TASK, ShardOptions, ("pyarrow",)),
        ExportFormat("webdataset", "WebDataset shards", EVERY_TASK, ShardOptions),
        ExportFormat(
            "limbo",
            "Limbo, with exact mattes",
            EVERY_TASK,
            LimboOptions,
            ("OpenEXR", "mmh3"),
            blanked_tasks=(*SHAPE_TASKS, "change"),
        ),
        ExportFormat("zarr", "Zarr store", EVERY_TASK),
        ExportFormat(
            "terratorch", "TerraTorch", ("segmentation", "regression"), file_name="terratorch.yaml"
        ),
    )
}


def task_of(manifests: Sequence[Manifest]) -> str:
    if not any(manifest.target for manifest in manifests):
        return IMAGES_ONLY
    is_boxes = any(
        manifest.task == "detection" and not manifest.extension for manifest in manifests
    )
    return BOXES_ONLY if is_boxes else manifests[0].task


def formats_for(task: str) -> list[ExportFormat]:
    return [entry for entry in FORMATS.values() if task in entry.tasks]


def formats_by_option() -> dict[str, list[ExportFormat]]:
    """Return the formats that take each option. An option means the same in all of them."""
    owners: dict[str, list[ExportFormat]] = {}
    for entry in FORMATS.values():
        for key in settings_of(entry.options):
            owners.setdefault(key, []).append(entry)
    return owners
