"""The list of export formats, with their options and the datasets that each supports.

QGIS and the command line read this list at startup, so a writer is imported only when it runs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from ..settings.blocks import setting, settings_of
from ..settings.kinds import Choice, ListOf, RasterPath, Text, integer

if TYPE_CHECKING:
    from ..dataset.manifest import Manifest
    from ..tasks.base import Task


class Targets(NamedTuple):
    """The kind of targets that a dataset holds."""

    task: type[Task] | None  # None for a dataset without labels
    has_only_boxes: bool = False  # true for boxes from the mapcv tool, which stores no polygons

    @classmethod
    def of(cls, manifests: Sequence[Manifest]) -> Targets:
        from ..tasks.registry import task_class

        if not any(manifest.target for manifest in manifests):
            return cls(None)
        # Only Patchmill writes a manifest's `extension`, and keeps a copy of the label polygons.
        task, has_snapshots = task_class(manifests[0].task), all(m.extension for m in manifests)
        return cls(task, task.has_objects and not (task.has_object_masks or has_snapshots))


def always(_: Targets) -> bool:
    return True


def never(_: Targets) -> bool:
    return False


def has_objects(targets: Targets) -> bool:
    return bool(targets.task and targets.task.has_objects)


def has_polygons(targets: Targets) -> bool:
    return bool(targets.task and targets.task.has_feature_shapes and not targets.has_only_boxes)


def has_changes(targets: Targets) -> bool:
    return bool(targets.task and targets.task.detects_change)


def has_mattes(targets: Targets) -> bool:
    """Return whether per-object coverage masks (mattes) can be made from the targets."""
    return has_polygons(targets) or bool(targets.task and targets.task.has_class_masks)


def has_one_image_and_mask(targets: Targets) -> bool:
    return bool(targets.task and targets.task.has_pixel_targets and not targets.task.source_names)


@dataclass(frozen=True, kw_only=True)
class NoOptions:
    pass


@dataclass(frozen=True, kw_only=True)
class ShardOptions:
    shard_mb: int = setting(
        integer(1), "The maximum size of each shard file, in MB.", 1000, title="Shard size (MB)"
    )


@dataclass(frozen=True, kw_only=True)
class BandOptions:
    bands: tuple[int, ...] | None = setting(
        ListOf(integer(1), unique=False),
        "The bands to export as 8-bit images, such as 4,3,2.",
        title="Bands",
    )


@dataclass(frozen=True, kw_only=True)
class LimboOptions:
    elevation: str | None = setting(
        RasterPath(), "An elevation raster, which is written as the Z channel.", title="Elevation"
    )
    overlaps: str = setting(
        Choice("hide", "keep"),
        "Where objects overlap, hide clips the earlier one's matte and keep leaves both whole.",
        "hide",
        title="Overlaps",
    )
    copyright: str | None = setting(
        Text(), "The copyright holder of the imagery and the labels.", title="Copyright"
    )
    license: str | None = setting(
        Text(), "The name of the licence of the imagery and the labels.", title="License"
    )
    license_uri: str | None = setting(
        Text(), "The URL of the licence text.", title="License address"
    )
    source_uri: str | None = setting(
        Text(), "The URL of the imagery's source.", title="Source address"
    )


@dataclass(frozen=True)
class ExportFormat:
    """An export format. Its functions are named as `module:function`, relative to `writers`."""

    name: str
    title: str
    writer: str  # takes the `Export` and an empty folder
    fits: Callable[[Targets], bool] = always
    options: type[Any] = NoOptions  # each setting becomes a flag and a parameter
    packages: tuple[str, ...] = ()  # the optional packages that the writer imports
    # Whether pixels without complete labels must be erased from the images, because the format
    # cannot mark them as ignored.
    blanks_unknown: Callable[[Targets], bool] = never
    # For a format that can also be a single YAML file: its default name, and a function that takes
    # the `Export` and returns the text.
    file_name: str | None = None
    file_writer: str | None = None


def load_writer(reference: str) -> Callable[..., Any]:
    module, _, function = reference.partition(":")
    writer: Callable[..., Any] = getattr(import_module(f".writers.{module}", __package__), function)
    return writer


def _object_format(
    name: str, title: str, writer: str, fits: Callable[[Targets], bool] = has_polygons
) -> ExportFormat:
    return ExportFormat(name, title, writer, fits, BandOptions, blanks_unknown=always)


_FORMATS = (
    ExportFormat(
        "folders",
        "Train, val and test folders",
        "folders:write",
        options=BandOptions,
        blanks_unknown=has_changes,
    ),
    _object_format("yolo", "YOLO boxes", "yolo:write_boxes", has_objects),
    _object_format("yolo-seg", "YOLO polygons", "yolo:write_polygons"),
    _object_format("yolo-obb", "YOLO oriented boxes", "yolo:write_oriented_boxes"),
    _object_format("dota", "DOTA oriented boxes", "dota:write"),
    _object_format("coco-polygons", "COCO polygons", "coco:write_polygons"),
    _object_format("voc", "Pascal VOC boxes", "voc:write", has_objects),
    ExportFormat(
        "hf-parquet",
        "Hugging Face Parquet",
        "hf_parquet:write",
        options=ShardOptions,
        packages=("pyarrow",),
    ),
    ExportFormat("webdataset", "WebDataset shards", "webdataset:write", options=ShardOptions),
    ExportFormat(
        "limbo",
        "Limbo, with exact mattes",
        "limbo:write",
        options=LimboOptions,
        packages=("OpenEXR", "mmh3"),
        blanks_unknown=has_mattes,
    ),
    ExportFormat("zarr", "Zarr store", "zarr:write"),
    ExportFormat(
        "terratorch",
        "TerraTorch",
        "terratorch:write",
        has_one_image_and_mask,
        file_name="terratorch.yaml",
        file_writer="terratorch:config_in_place",
    ),
)
FORMATS = {export_format.name: export_format for export_format in _FORMATS}


def formats_for(targets: Targets) -> list[ExportFormat]:
    return [export_format for export_format in FORMATS.values() if export_format.fits(targets)]


def formats_by_option() -> dict[str, list[ExportFormat]]:
    """Return the formats that take each option. An option means the same in all of them."""
    by_option: dict[str, list[ExportFormat]] = {}
    for export_format in FORMATS.values():
        for key in settings_of(export_format.options):
            by_option.setdefault(key, []).append(export_format)
    return by_option
