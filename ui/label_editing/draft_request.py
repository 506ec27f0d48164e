"""The drafting of one block, from a layer of predictions into a label layer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import shapely

from ...core.errors import InputError
from ...core.grid import Grid
from ...core.prediction.drafting import new_objects, new_regions
from ...core.vector import geometry
from ...core.vector.shift import GroundShift
from ...processing_provider.bridge.features import crs_to_string, to_shapely
from ..context import PluginContext
from ..widgets.basic import tr
from ..widgets.layer_box import valid_layer_id
from .class_values import ClassValues
from .dataset_labels import DatasetLabels
from .draft_layer import DraftLayer
from .predicted import block_reader

MIN_FREE_SHARE = 0.05  # of a new block, outside those that are not yet accepted


class DraftedBlock(NamedTuple):
    """A block and its drafts, placed as the label layer is."""

    outline: shapely.Geometry
    drafts: Sequence[tuple[shapely.Geometry, Mapping[int, Any]]]  # each with its attributes
    counts: Counter[str]  # by predicted class


@dataclass(frozen=True)
class DraftRequest:
    plugin: PluginContext
    block: Any  # a QgsGeometry that was drawn over the imagery
    crs: Any  # the map's at that time
    layer_id: str
    field: str | None
    shift: Sequence[float]  # what brings the labels onto the imagery
    has_objects: bool
    match: Mapping[str, str]  # the user's choice of class, by predicted class
    dataset: DatasetLabels | None

    def target(self, crs: Any = None) -> DraftLayer:
        """Return the label layer, to be read and written in `crs`."""
        if (layer := self.plugin.project.mapLayer(self.layer_id)) is None:
            raise InputError(tr("The label layer was removed from the map."))
        return DraftLayer(self.plugin, layer, crs or self.crs, self.crs)

    def prepare(self, predictions: Any, field: str | None) -> Callable[[], DraftedBlock]:
        """Read the layers. Return a function for any thread that drafts in the predictions' CRS."""
        valid_layer_id(predictions)
        crs, dataset = predictions.crs(), self.dataset
        target = self.target(crs)
        block, shift = self._free_ground(target, crs)
        outline = shift.inverse.apply_to_shape(block)
        labels = shift.apply_to_shapes(target.covered_near(outline))
        read = block_reader(predictions, field, block, dataset.classes if dataset else {})
        values = ClassValues(target.layer, self.field, dataset.values if dataset else {})

        def work() -> DraftedBlock:
            predicted = read()
            predicted = predicted.take(shapely.intersects(geometry.repair(predicted.shapes), block))
            attributes = values.match({*predicted.classes}, self.match)
            predicted = predicted.take([name in attributes for name in predicted.classes])
            drafts = (new_objects if self.has_objects else new_regions)(predicted, block, labels)
            shapes = shift.inverse.apply_to_shapes(drafts.shapes)
            rows = list(zip(shapes, map(attributes.__getitem__, drafts.classes), strict=True))
            return DraftedBlock(outline, rows, Counter(drafts.classes))

        return work

    def check(self) -> None:
        """Raise if the block cannot be drafted, before any time is spent on predicting."""
        target = self.target()
        target.require_draftable()
        self._free_ground(target, self.crs)

    def _free_ground(self, target: DraftLayer, crs: Any) -> tuple[shapely.Geometry, GroundShift]:
        """Return the block less those that are not yet accepted, and the labels' shift there."""
        drawn = self.plugin.transformed(self.block, self.crs, crs)
        if drawn.isEmpty():
            raise InputError(tr("The block lies outside the predictions."))
        (block,) = geometry.repair(geometry.object_array([to_shapely(drawn)]))
        shift = GroundShift(Grid.from_bounds(crs_to_string(crs) or "", block.bounds), *self.shift)
        waiting = [item.outline for item in target.blocks() if item.frame_id is not None]
        block = block.difference(shapely.union_all(list(map(shift.apply_to_shape, waiting))))
        parts = shapely.get_parts(block)
        is_used_up = block.area < MIN_FREE_SHARE * drawn.area()
        if is_used_up or shapely.get_num_interior_rings(parts).any():
            raise InputError(tr("There is a drafted block here. Accept or discard it first."))
        return block, shift
