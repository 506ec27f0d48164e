"""Change detection: before and after images in `A/` and `B/`, and a change mask in `label/`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dataset.settings import Sampler
from ..errors import RecipeError, did_you_mean, join_names
from ..grid import Array, Bools
from ..labels.classes import BACKGROUND, BACKGROUND_NAME, UNNAMED_CLASS, find_id, normalise
from ..labels.label_set import LabelRequirements, LabelSet
from ..labels.reading import LabelSets
from ..labels.settings import VectorLabels
from ..report import Report
from .base import Patch
from .registry import ChangeOptions, Transition
from .segmentation import Segmentation

MASK_VALUES = 256


class Change(Segmentation):
    layout = "change"
    image_folder = "A"
    mask_folder = "label"

    def __init__(
        self, labels: LabelSets, options: ChangeOptions, sampler: Sampler, report: Report
    ) -> None:
        super().__init__(labels, options, sampler, report)
        self.class_map = {"change": options.change_value}
        self.options_block = {"change_value": options.change_value}
        if "labels" in labels:
            changed = np.arange(MASK_VALUES) != BACKGROUND
        else:
            before, after = labels["before"], labels["after"]
            self.ignore_index = self.mask_nodata = before.ignore_index
            self.labels_block = _labels_block(before, after)
            changed = _change_matrix(before, after, options.transitions)
        # Indexed by the label, or by the labels before and after.
        self._outcomes = np.where(changed, options.change_value, 0).astype(np.uint8)
        if self.ignore_index is not None:
            self._outcomes[self.ignore_index] = self.ignore_index
            self._outcomes[..., self.ignore_index] = self.ignore_index

    @classmethod
    def label_use(cls, options: ChangeOptions) -> LabelRequirements:
        return LabelRequirements(merges_classes=options.before is None)

    @classmethod
    def source_folders(cls, names: Sequence[str | None]) -> list[str]:
        return ["A", "B"]

    def masks(self, patches: Sequence[Patch]) -> list[Array]:
        painted = [self.rasterize(patches, painter) for painter in range(len(self.rasterizers))]
        return [self._outcomes[masks] for masks in zip(*painted, strict=True)]


def _labels_block(before: LabelSet[Any], after: LabelSet[Any]) -> dict[str, Any]:
    block = {"before": before.manifest_block(), "after": after.manifest_block()}
    settings = before.settings
    if isinstance(settings, VectorLabels) and settings.has_classes and not settings.classes:
        block["classes"] = before.table.class_map
    return block


def _change_matrix(
    before: LabelSet[Any], after: LabelSet[Any], transitions: Sequence[Transition] | None
) -> Bools:
    """Return which pairs of class IDs count as a change."""
    for name, number in before.table.class_map.items():
        if after.table.class_map.get(name, number) != number and not name.startswith("value_"):
            raise RecipeError(
                f"The class '{name}' has the ID {number} in change.before and "
                f"{after.table.class_map[name]} in change.after. Give it one ID in both."
            )
    differs = ~np.eye(MASK_VALUES, dtype=bool)
    if transitions is None:
        return differs
    wanted = np.zeros_like(differs)
    for transition in transitions:
        wanted |= _selected_ids(transition.from_, before)[:, None] & _selected_ids(
            transition.to, after
        )
    return np.asarray(differs & wanted)


def _selected_ids(names: Sequence[str] | None, labels: LabelSet[Any]) -> Bools:
    """Return which IDs are meant by class names or by values of the layer."""
    classes = {BACKGROUND_NAME: BACKGROUND} | (labels.table.class_map or {UNNAMED_CLASS: 1})
    known = labels.table.ids | classes
    picked = np.full(MASK_VALUES, names is None)
    for name in names or ():
        number = find_id(normalise(name) or "", known)
        if number is None:
            raise RecipeError(
                f"change.transitions names '{name}', which is no class.{did_you_mean(name, known)} "
                f"The classes are: {join_names(classes)}."
            )
        picked[number] = True
    return picked
