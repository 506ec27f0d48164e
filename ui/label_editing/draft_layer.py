"""The drafts in a label layer: adding, accepting and discarding them, a block at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from qgis.core import QgsEditorWidgetSetup, QgsWkbTypes

from ...core.errors import InputError
from ...core.grid import Array, Bools
from ...core.vector import geometry
from ...core.vector.drafts import ACCEPTED, BLOCK, DRAFT, FIELD, MARKS, mark_fields
from ...processing_provider.bridge.features import drawing_order, marked_features, to_python_value
from ...processing_provider.versions import LINE, POINT
from ..layer_editor import Capability, LayerEditor, text_field
from ..widgets.basic import tr

FRAME_WIDTH = 0.001  # as a share of the block's side
MIN_SHARE = 0.01  # of a draft, that lies in a block that it belongs to
FIELD_NAMES = (FIELD, *(f"{FIELD}{number}" for number in range(2, 10)))
FIELD_LENGTH = 20
OWN_VALUES = (*MARKS, ACCEPTED)


class Block(NamedTuple):
    """A block that is not yet accepted. Drafts that lie in none form one without a frame."""

    outline: shapely.Geometry
    frame_id: int | None
    drafts: dict[int, shapely.Geometry]  # by feature ID


class DraftLayer(LayerEditor):
    def require_draftable(self) -> None:
        layer = self.layer
        if layer.geometryType() in (POINT, LINE):
            kind = QgsWkbTypes.geometryDisplayString(layer.geometryType()).lower()
            raise InputError(
                tr("Drafts are polygons, but {} holds {}s.").format(layer.name(), kind)
            )
        self.require_editable()
        if self._mark_field() is None and not self.can(Capability.AddAttributes):
            text = tr(
                "{} cannot take the field that marks drafts. Save it as a GeoPackage (Export > "
                "Save Features As), or give it a text field named {}."
            )
            raise InputError(text.format(layer.name(), self._free_name()))

    def blocks(self) -> list[Block]:
        """Return the blocks that wait to be accepted, oldest first."""
        marked = [feature for feature in marked_features(self.layer) if feature.hasGeometry()]
        marked.sort(key=lambda feature: drawing_order(feature.id()))
        ids, shapes = np.array([feature.id() for feature in marked], int), self.shapes(marked)
        is_frame = _are_frames(marked)
        draft_ids, drafts = ids[~is_frame], geometry.repair(shapes[~is_frame])
        blocks, is_loose = [], np.ones(len(drafts), bool)

        def members(chosen: Any) -> dict[int, shapely.Geometry]:
            return dict(zip(draft_ids[chosen].tolist(), drafts[chosen], strict=True))

        outlines = geometry.fill_holes(shapes[is_frame])
        for frame_id, outline in zip(ids[is_frame].tolist(), outlines, strict=True):
            shared = shapely.area(shapely.intersection(drafts, outline))
            is_inside = shared > MIN_SHARE * shapely.area(drafts)
            blocks.append(Block(outline, frame_id, members(is_inside)))
            is_loose &= ~is_inside
        if is_loose.any():
            extent = shapely.box(*shapely.total_bounds(drafts[is_loose]))
            blocks.append(Block(extent, None, members(is_loose)))
        return blocks

    def covered_near(self, shape: shapely.Geometry) -> Array:
        """Return the polygons of the labels and drafts near a shape."""
        features, shapes = self.near(shape)
        is_polygon = shapely.get_dimensions(shapes) == geometry.POLYGON
        return np.asarray(shapes[is_polygon & ~_are_frames(features)])

    def add_block(
        self,
        outline: shapely.Geometry,
        drafts: Sequence[tuple[shapely.Geometry, Mapping[int, Any]]],
    ) -> None:
        """Add a block and its drafts, each with its attributes."""
        self.require_draftable()
        with self.step(tr("Draft labels")):
            mark = self._mark_field()
            mark = self._add_mark_field() if mark is None else mark
            # With a class, the frame passes the layer's constraints and filter as a draft does.
            values = drafts[0][1] if drafts else {}
            frames = [
                (_frame(part), {**values, mark: BLOCK}) for part in shapely.get_parts(outline)
            ]
            self.add([*frames, *((shape, {**own, mark: DRAFT}) for shape, own in drafts)])

    def accept(self, block: Block) -> None:
        """Make a block's drafts labels."""
        layer = self.layer
        indices = list(map(layer.fields().indexOf, mark_fields(layer.fields().names())))
        with self.step(tr("Accept drafts")):
            for feature_id in block.drafts:
                feature = layer.getFeature(feature_id)
                for index in (index for index in indices if feature[index] == DRAFT):
                    self.check(layer.changeAttributeValue(feature_id, index, ACCEPTED, DRAFT, True))
            self.check(block.frame_id is None or layer.deleteFeature(block.frame_id))

    def discard(self, block: Block) -> None:
        """Delete a block and its drafts, except those that reach into another block."""
        others = (other.drafts for other in self.blocks() if other.frame_id != block.frame_id)
        ids = {block.frame_id, *block.drafts}.difference([None], *others)
        with self.step(tr("Discard drafts")):
            self.check(self.layer.deleteFeatures(list(ids)))

    def _mark_field(self) -> int | None:
        """Return the index of a field that is fit for marks and holds nothing of the user's."""
        fields, stored = self.layer.fields(), self.layer.dataProvider().fields()
        buffer = self.layer.editBuffer()
        own = [*stored.names(), *(f.name() for f in (buffer.addedAttributes() if buffer else ()))]
        for index in map(fields.indexOf, mark_fields(set(own) & set(fields.names()))):
            field = fields.at(index)
            is_short = 0 < field.length() < max(map(len, OWN_VALUES))
            values = set(map(to_python_value, self.layer.uniqueValues(index, len(OWN_VALUES) + 3)))
            is_text = field.type() == text_field(FIELD, FIELD_LENGTH).type()
            if is_text and not is_short and values <= {None, "", *OWN_VALUES}:
                return int(index)
        return None

    def _free_name(self) -> str:
        taken = {name.lower() for name in self.layer.fields().names()}
        return next((name for name in FIELD_NAMES if name not in taken), FIELD)

    def _add_mark_field(self) -> int:
        name = self._free_name()
        self.check(self.layer.addAttribute(text_field(name, FIELD_LENGTH)))
        index: int = self.layer.fields().indexOf(name)
        self.layer.setEditorWidgetSetup(index, QgsEditorWidgetSetup("Hidden", {}))
        return index


def _are_frames(features: Sequence[Any]) -> Bools:
    return np.array([BLOCK in feature.attributes() for feature in features], bool)


def _frame(outline: shapely.Geometry) -> shapely.Geometry:
    inside = outline.buffer(-FRAME_WIDTH * math.sqrt(outline.area), join_style="mitre")
    return outline.difference(inside)
