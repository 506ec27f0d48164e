"""Change detection: before and after images in `A/` and `B/`, and a change mask in `label/`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..catalog.layers.registry import StacLayer, label_layers
from ..dataset.settings import Sampler
from ..errors import RecipeError, did_you_mean, join_names
from ..grid import Array, Bools
from ..labels.classes import (
    BACKGROUND,
    BACKGROUND_NAME,
    UNNAMED_CLASS,
    find_id,
    normalise,
    share_ids,
)
from ..labels.settings import (
    LABELS,
    ContinuousLabels,
    LabelRequirements,
    LabelSettings,
    RasterLabels,
    VectorLabels,
)
from ..report import Report
from ..settings.blocks import Block, setting
from ..settings.kinds import ListOf, Text, integer
from .base import Patch, RecipeBlocks, TaskOptions
from .segmentation import Segmentation

if TYPE_CHECKING:
    from ..labels.label_set import LabelSet
    from ..labels.reading import LabelSets

ClassLabels = VectorLabels | RasterLabels
MASK_VALUES = 256  # the number of values in a uint8 mask


@dataclass(frozen=True, kw_only=True)
class Transition:
    """A change of class to mark in the mask. The name `background` stands for no class."""

    from_: tuple[str, ...] | None = setting(
        ListOf(Text()),
        "The classes that a pixel may have before. Default: any class.",
        title="Count only changes from",
        advanced=False,
    )
    to: tuple[str, ...] | None = setting(
        ListOf(Text()),
        "The classes that a pixel may have after. Default: any class.",
        title="Count only changes to",
        advanced=False,
    )


@dataclass(frozen=True, kw_only=True)
class ChangeOptions(TaskOptions):
    """Before and after images with a change mask, from `labels` or from two label sets."""

    change_value: int = setting(
        integer(1, 255), "The mask value of a changed pixel.", 1, title="Mask value of a change"
    )
    before: LabelSettings | None = setting(
        LABELS, "The labels of the earlier date, in a block like `labels`."
    )
    after: LabelSettings | None = setting(
        LABELS, "The labels of the later date, in a block like `labels`."
    )
    transitions: tuple[Transition, ...] | None = setting(
        ListOf(Block(Transition)),
        "The changes of class to mark in the mask. Default: every change.",
        patchmill_only=True,
    )


class Change(Segmentation):
    name = "change"
    title = "Change detection"
    tagline = "before and after"
    help_text = (
        "Cuts two dates into pairs of patches, each with a mask of what changed.\n"
        "Give labels that outline the changes, or labels before and after to have them compared."
    )
    example = "IMAGERY=ortho.tif IMAGERY_AFTER=later.tif LABELS=changes.gpkg OUTPUT=pairs"
    options_class = ChangeOptions
    needs_labels = True
    source_names = ("before", "after")
    has_feature_shapes = False
    detects_change = True
    layout = "change"
    image_folder = "A"
    mask_folder = "label"

    @classmethod
    def label_blocks(cls, options: Any, labels: LabelSettings | None) -> dict[str, LabelSettings]:
        if options.before and options.after and labels is None:
            before, after = _with_shared_class_ids(options.before, options.after)
            return {"before": before, "after": after}
        if options.before or options.after or labels is None:
            raise RecipeError("change needs either labels, or both change.before and change.after.")
        if options.transitions:
            raise RecipeError("change.transitions needs labels before and after.")
        return {"labels": labels}

    @classmethod
    def check(cls, recipe: RecipeBlocks) -> None:
        super().check(recipe)
        if recipe.source_count != 2 or recipe.writer.stack_sources:
            raise RecipeError("change needs a list of two imagery sources, not stacked.")
        blocks = [block for block in recipe.labels if not isinstance(block, ContinuousLabels)]
        if recipe.options.change_value == blocks[0].ignore_index:
            raise RecipeError(
                "change_value equals ignore_index. Set another ignore_index, or null."
            )
        if len(blocks) == 2:
            _check_comparable(*blocks)
        elif isinstance(blocks[0], RasterLabels) and blocks[0].collection:
            raise RecipeError(
                "one year of land cover marks no change. Give the collection as both "
                "change.before and change.after."
            )

    @classmethod
    def label_requirements(cls, options: ChangeOptions) -> LabelRequirements:
        return LabelRequirements(merges_classes=options.before is None)

    @classmethod
    def source_folders(cls, names: Sequence[str | None]) -> list[str]:
        return ["A", "B"]

    def __init__(
        self, labels: LabelSets, options: ChangeOptions, sampler: Sampler, report: Report
    ) -> None:
        super().__init__(labels, options, sampler, report)
        self.class_map = {"change": options.change_value}
        self.options_block = {"change_value": options.change_value}
        if "labels" in labels:
            is_change = np.arange(MASK_VALUES) != BACKGROUND
        else:
            before, after = labels["before"], labels["after"]
            self.ignore_index = self.mask_nodata = before.ignore_index
            self.labels_block = _labels_block(before, after)
            is_change = _change_matrix(before, after, options.transitions)
        # The mask value for each class ID, or for each pair of IDs before and after.
        self._lookup = np.where(is_change, options.change_value, 0).astype(np.uint8)
        if self.ignore_index is not None:
            self._lookup[self.ignore_index] = self.ignore_index
            self._lookup[..., self.ignore_index] = self.ignore_index

    def masks(self, patches: Sequence[Patch]) -> list[Array]:
        rasterized = [self.rasterize(patches, index) for index in range(len(self.rasterizers))]
        return [self._lookup[masks] for masks in zip(*rasterized, strict=True)]


def _with_shared_class_ids(*blocks: Any) -> Sequence[LabelSettings]:
    """Return label blocks in which a class name has the same ID throughout."""
    tables = [getattr(block, "classes", None) or {} for block in blocks]
    if not all(tables):
        return blocks
    return [replace(b, classes=t) for b, t in zip(blocks, share_ids(*tables), strict=True)]


def _check_comparable(before: ClassLabels, after: ClassLabels) -> None:
    """Raise unless the class IDs of the two label blocks can be compared pixel by pixel."""
    if before.ignore_index != after.ignore_index:
        raise RecipeError("change.before and change.after need the same ignore_index.")
    vectors = [block for block in (before, after) if isinstance(block, VectorLabels)]
    if before.ignore_index is None and len(vectors) < 2:
        raise RecipeError("comparing label rasters needs an ignore_index for their gaps.")
    if len({block.has_classes for block in vectors}) > 1:
        raise RecipeError("give a class field for the labels before and after, or for neither.")
    collections = {getattr(block, "collection", None) for block in (before, after)}
    if len(collections) == 1 and isinstance(before, RasterLabels) and before.collection:
        _check_comparable_years(before.stac_layer)
    has_same_codes = type(before) is type(after) and len(collections) == 1
    needs_classes = before.classes or after.classes or not has_same_codes
    if needs_classes and not (before.classes and after.classes):
        raise RecipeError(
            "to compare these labels, give `classes` with matching IDs in both "
            "change.before and change.after."
        )


def _check_comparable_years(layer: StacLayer) -> None:
    if not layer.has_comparable_years:
        others = (item for item in label_layers("raster").values() if item.has_comparable_years)
        raise RecipeError(
            f"each year of {layer.title} was made by another method, so their differences are not "
            f"changes on the ground. Use {' or '.join(item.title for item in others)}."
        )


def _labels_block(before: LabelSet[Any], after: LabelSet[Any]) -> dict[str, Any]:
    block = {"before": before.manifest_block(), "after": after.manifest_block()}
    settings = before.settings
    if isinstance(settings, VectorLabels) and settings.has_classes and not settings.classes:
        block["classes"] = before.table.class_map
    return block


def _change_matrix(
    before: LabelSet[Any], after: LabelSet[Any], transitions: Sequence[Transition] | None
) -> Bools:
    """Return which (before, after) pairs of class IDs count as a change."""
    for name, class_id in before.table.class_map.items():
        if after.table.class_map.get(name, class_id) != class_id and not name.startswith("value_"):
            raise RecipeError(
                f"The class '{name}' has the ID {class_id} in change.before and "
                f"{after.table.class_map[name]} in change.after. Give it one ID in both."
            )
    differs = ~np.eye(MASK_VALUES, dtype=bool)
    if transitions is None:
        return differs
    selected = np.zeros_like(differs)
    for transition in transitions:
        from_ids = _selected_ids(transition.from_, before)
        selected |= from_ids[:, None] & _selected_ids(transition.to, after)
    return np.asarray(differs & selected)


def _selected_ids(names: Sequence[str] | None, labels: LabelSet[Any]) -> Bools:
    """Return which class IDs are selected by class names or layer values. None selects all."""
    classes = {BACKGROUND_NAME: BACKGROUND} | (labels.table.class_map or {UNNAMED_CLASS: 1})
    ids = labels.table.ids | classes
    selected = np.full(MASK_VALUES, names is None)
    for name in names or ():
        class_id = find_id(normalise(name) or "", ids)
        if class_id is None:
            raise RecipeError(
                f"change.transitions names '{name}', which is not a class."
                f"{did_you_mean(name, ids)} The classes are: {join_names(classes)}."
            )
        selected[class_id] = True
    return selected
