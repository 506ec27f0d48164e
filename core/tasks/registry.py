"""Every task, with its block of the recipe and the rules that it sets for the other blocks.

Nothing here imports a raster library: QGIS shows these settings even where one is missing.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from ..dataset.settings import Sampler, Writer
from ..errors import DatasetError, RecipeError, join_names
from ..labels.classes import share_ids
from ..labels.settings import (
    LABELS,
    UNDER_FEATURES,
    ContinuousLabels,
    LabelSettings,
    RasterLabels,
    VectorLabels,
)
from ..settings.blocks import Block, setting, settings_of
from ..settings.kinds import FRACTION, POSITIVE, Boolean, Choice, ListOf, Number, Text, integer

if TYPE_CHECKING:
    from .base import Task

MIN_VISIBLE_HELP = "Leave an object out of a patch that shows a smaller share of its area."


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    name: ClassVar[str]
    label_types: ClassVar[tuple[str, ...]]
    source_names: ClassVar[tuple[str, ...]] = ()  # where the task needs certain sources
    separate_sources: ClassVar[bool] = True  # whether its files can name several images per patch
    mask_formats: ClassVar[tuple[str, ...]] = ("png", "npy", "tif")  # the default first
    max_empty_ratio: ClassVar[float] = 1.0  # unless the sampler states one
    can_ignore_pixels: ClassVar[bool] = True  # if not, ground without known labels is blanked

    @classmethod
    def task_class(cls) -> type[Task]:
        module = import_module(f".{cls.name}", __package__)
        task: type[Task] = getattr(module, cls.name.capitalize())
        return task

    @property
    def has_masks(self) -> bool:
        return bool(self.mask_formats)

    def label_blocks(self, labels: LabelSettings | None) -> dict[str, LabelSettings]:
        """Return the label blocks that the task reads, given the recipe's `labels`."""
        if labels is None:
            raise RecipeError(f"{self.name} needs labels.")
        return {"labels": labels}

    def with_sampler_defaults(self, sampler: Sampler) -> Sampler:
        """Return the sampler with this task's default for what it leaves out."""
        if sampler.max_empty_ratio is not None:
            return sampler
        return replace(sampler, max_empty_ratio=self.max_empty_ratio)

    def with_label_blocks(self, blocks: Mapping[str, LabelSettings]) -> TaskOptions:
        """Return these options with those of `blocks` that belong to them replaced."""
        return replace(self, **{k: v for k, v in blocks.items() if k in settings_of(self)})

    def check(
        self, labels: Sequence[LabelSettings], sources: int, sampler: Sampler, writer: Writer
    ) -> None:
        """Refuse what the rest of the recipe asks for and this task cannot give."""
        if not all(isinstance(b, tuple(LABELS.types[t] for t in self.label_types)) for b in labels):
            raise RecipeError(f"{self.name} needs labels of type {' or '.join(self.label_types)}.")
        if sources > 1 and not (self.separate_sources or writer.stack_sources):
            raise RecipeError(
                f"{self.name} takes one image per patch. Set writer.stack_sources to put the "
                "sources in one file."
            )
        if writer.mask_format and not self.has_masks:
            raise RecipeError(f"writer.mask_format is set, but this {self.name} has no masks.")
        if writer.mask_format and writer.mask_format not in self.mask_formats:
            raise RecipeError(
                f"{self.name} needs a mask_format of {join_names(self.mask_formats)}."
            )


@dataclass(frozen=True, kw_only=True)
class SegmentationOptions(TaskOptions):
    name = "segmentation"
    label_types = ("vector", "raster")

    def label_blocks(self, labels: LabelSettings | None) -> dict[str, LabelSettings]:
        return {"labels": labels} if labels else {}


@dataclass(frozen=True, kw_only=True)
class MasklessOptions(TaskOptions):
    """Tasks whose targets cannot mark a pixel as ignored."""

    separate_sources = False
    mask_formats: ClassVar[tuple[str, ...]] = ()

    def check(
        self, labels: Sequence[LabelSettings], sources: int, sampler: Sampler, writer: Writer
    ) -> None:
        super().check(labels, sources, sampler, writer)
        if sampler.pad_mode == "reflect" and sampler.edge_strategy == "pad":
            raise RecipeError(
                f"pad_mode: reflect would show mirrored objects that {self.name} leaves "
                "unlabelled. Use pad_mode: zero, or another edge_strategy."
            )


@dataclass(frozen=True, kw_only=True)
class ObjectOptions(MasklessOptions):
    label_types = ("vector",)
    can_ignore_pixels = False
    min_visible: float = setting(FRACTION, MIN_VISIBLE_HELP, 0.0, title="Least visible share")

    def check(
        self, labels: Sequence[LabelSettings], sources: int, sampler: Sampler, writer: Writer
    ) -> None:
        super().check(labels, sources, sampler, writer)
        for block in vector_blocks(labels):
            if block.ignore_index != settings_of(block)["ignore_index"].default:
                raise RecipeError(f"{self.name} has no use for labels.ignore_index.")
            if block.annotated_area == UNDER_FEATURES:
                raise RecipeError(
                    f"{self.name} cannot ignore the pixels between features. Draw polygons "
                    "around what is fully labelled, and give them as annotated_area."
                )


@dataclass(frozen=True, kw_only=True)
class DetectionOptions(ObjectOptions):
    """A box around each feature, as COCO and YOLO."""

    name = "detection"
    min_box_pixels: float = setting(
        Number(0), "Leave out a box with a shorter side.", 2.0, title="Shortest box side"
    )
    formats: tuple[str, ...] = setting(
        ListOf(Choice("coco", "yolo")),
        "The annotation files to write.",
        ("coco", "yolo"),
        title="Formats",
    )
    point_box_size: float | None = setting(
        POSITIVE, "The side, in pixels, of the box that a point becomes."
    )

    def check(
        self, labels: Sequence[LabelSettings], sources: int, sampler: Sampler, writer: Writer
    ) -> None:
        super().check(labels, sources, sampler, writer)
        for block in vector_blocks(labels):
            if block.all_touched:
                raise RecipeError("detection has no use for labels.all_touched.")
            if self.point_box_size and any(x.buffer and x.buffer.point for x in block.layers):
                raise RecipeError("give points either a point_box_size or a buffer, not both.")


@dataclass(frozen=True, kw_only=True)
class InstanceOptions(ObjectOptions):
    """An exact mask for each feature, as COCO RLE."""

    name = "instance"
    mask_formats = TaskOptions.mask_formats
    min_area: int = setting(
        integer(1), "Leave out an instance with fewer pixels.", 4, title="Fewest pixels"
    )
    id_mask: bool = setting(
        Boolean(),
        "Also write a 16-bit mask that numbers the instances.",
        False,
        title="Also write ID masks",
    )

    @property
    def has_masks(self) -> bool:
        return self.id_mask


@dataclass(frozen=True, kw_only=True)
class ClassificationOptions(MasklessOptions):
    """One or more classes for each patch, from what covers it."""

    name = "classification"
    max_empty_ratio = 0.5
    label_types = ("vector", "raster")
    mode: str = setting(
        Choice("single", "multi", titles={"single": "One", "multi": "Several"}),
        "The class that covers most, or all that qualify.",
        "single",
        title="Classes per patch",
        advanced=False,
    )
    min_fraction: float = setting(
        FRACTION,
        "The share of a patch that a class must cover.",
        0.0,
        title="Least share of a class",
        advanced=False,
    )
    empty: str = setting(
        Choice("skip", "background", titles={"skip": "Skip", "background": "Background"}),
        "What becomes of a patch where no class qualifies.",
        "skip",
        title="Patches without a class",
    )

    def check(
        self, labels: Sequence[LabelSettings], sources: int, sampler: Sampler, writer: Writer
    ) -> None:
        super().check(labels, sources, sampler, writer)
        if self.empty == "background" and sampler.min_label_ratio > 0:
            raise RecipeError("min_label_ratio would drop what empty: background asks to keep.")


@dataclass(frozen=True, kw_only=True)
class Transition:
    """A change that counts. `background` names what has no class."""

    from_: tuple[str, ...] | None = setting(ListOf(Text()), "Classes before. Default: any.")
    to: tuple[str, ...] | None = setting(ListOf(Text()), "Classes after. Default: any.")


@dataclass(frozen=True, kw_only=True)
class ChangeOptions(TaskOptions):
    """Before and after images with a change mask, from `labels` or from two label sets."""

    name = "change"
    source_names = ("before", "after")
    label_types = ("vector", "raster")
    change_value: int = setting(
        integer(1, 255), "The mask value of a changed pixel.", 1, title="Mask value of a change"
    )
    before: LabelSettings | None = setting(LABELS, "The labels before: a block like `labels`.")
    after: LabelSettings | None = setting(LABELS, "The labels after: a block like `labels`.")
    transitions: tuple[Transition, ...] | None = setting(
        ListOf(Block(Transition)), "The changes that count. Default: all.", extension=True
    )

    def label_blocks(self, labels: LabelSettings | None) -> dict[str, LabelSettings]:
        if self.before and self.after and labels is None:
            return dict(
                zip(
                    ("before", "after"),
                    _with_shared_class_ids(self.before, self.after),
                    strict=True,
                )
            )
        if self.before or self.after or labels is None:
            raise RecipeError("change needs either labels, or both change.before and change.after.")
        if self.transitions:
            raise RecipeError("change.transitions needs labels before and after.")
        return {"labels": labels}

    def check(
        self, labels: Sequence[LabelSettings], sources: int, sampler: Sampler, writer: Writer
    ) -> None:
        super().check(labels, sources, sampler, writer)
        if sources != 2 or writer.stack_sources:
            raise RecipeError("change needs a list of two imagery sources, not stacked.")
        blocks = [block for block in labels if not isinstance(block, ContinuousLabels)]
        first, last = blocks[0], blocks[-1]
        if self.change_value == first.ignore_index:
            raise RecipeError(
                "change_value equals ignore_index. Set another ignore_index, or null."
            )
        if first.ignore_index != last.ignore_index:
            raise RecipeError("change.before and change.after need the same ignore_index.")
        if len(blocks) == 1:
            return
        if first.ignore_index is None and any(isinstance(b, RasterLabels) for b in blocks):
            raise RecipeError("comparing label rasters needs an ignore_index for their gaps.")
        if len({block.has_classes for block in vector_blocks(blocks)}) > 1:
            raise RecipeError("give a class field for the labels before and after, or for neither.")
        if bool(first.classes) != bool(last.classes) or (
            type(first) is not type(last) and not first.classes
        ):
            raise RecipeError(
                "to compare these labels, give `classes` with matching IDs in both "
                "change.before and change.after."
            )


@dataclass(frozen=True, kw_only=True)
class RegressionOptions(TaskOptions):
    """A float32 target for each pixel, from a raster or from a numeric field."""

    name = "regression"
    label_types = ("continuous", "vector")
    mask_formats = ("tif", "npy")
    background: float | None = setting(
        Number(),
        "The value between polygons. Default: none, that is NaN.",
        extension=True,
        title="Value between features",
    )

    def check(
        self, labels: Sequence[LabelSettings], sources: int, sampler: Sampler, writer: Writer
    ) -> None:
        super().check(labels, sources, sampler, writer)
        if self.background is not None and not vector_blocks(labels):
            raise RecipeError("regression.background is for features. A raster has its own values.")
        for block in vector_blocks(labels):
            if not all(layer.label_field for layer in block.layers):
                raise RecipeError("regression from features needs a label_field with numbers.")
            if block.classes or block.priority:
                raise RecipeError("regression has no use for labels.classes or labels.priority.")


TASKS: dict[str, type[TaskOptions]] = {
    options.name: options
    for options in (
        SegmentationOptions,
        DetectionOptions,
        InstanceOptions,
        ClassificationOptions,
        ChangeOptions,
        RegressionOptions,
    )
}


def task_class(name: str) -> type[Task]:
    """Return the task of a stored dataset."""
    if name not in TASKS:
        raise DatasetError(f"The dataset's task '{name}' is unknown. Known: {join_names(TASKS)}.")
    return TASKS[name].task_class()


def _with_shared_class_ids(*blocks: Any) -> Sequence[LabelSettings]:
    tables = [getattr(block, "classes", None) or {} for block in blocks]
    if not all(tables):
        return blocks
    return [replace(b, classes=t) for b, t in zip(blocks, share_ids(*tables), strict=True)]


def vector_blocks(labels: Sequence[Any]) -> list[VectorLabels]:
    return [block for block in labels if isinstance(block, VectorLabels)]
