"""Mending a suspected fault in its label layer: adding, deleting or reclassing a feature.

A feature is found by its outline, since saving or sorting a layer may change its IDs.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import shapely
from qgis.core import QgsGeometry

from ...core.audit.findings import FindingKind
from ...core.audit.label_fault import LabelFault
from ...core.errors import InputError
from ...core.vector import geometry
from ...core.vector.drafts import MARKS
from ...processing_provider.bridge.features import crs_from_string
from ...processing_provider.versions import LINE, POINT
from ..build_tab.tab import BuildTab
from ..layer_editor import LayerEditor
from ..widgets.basic import tr
from .class_values import ClassValues
from .dataset_labels import DatasetLabels

SAME_IOU = 0.95  # of a feature with its outline in the dataset, if it was not reshaped
RESHAPED_IOU = 0.3  # enough for a feature that also still has its ID
LABELLED_SHARE = 0.5  # of a missing label, under features that were added since


class _Target(NamedTuple):
    """The parts of a feature that a fault is about, and its other parts."""

    feature: Any
    parts: QgsGeometry
    rest: QgsGeometry


class Mender:
    def __init__(self, editor: LayerEditor, values: ClassValues) -> None:
        self._editor, self._values, self.layer = editor, values, editor.layer

    @classmethod
    def for_fault(cls, fault: LabelFault, dataset: DatasetLabels, build: BuildTab) -> Mender:
        """Return the mender of the layer on the map that a fault is about."""
        if not dataset.files:
            raise InputError(tr("Only labels from a layer of features can be mended here."))
        if not (layers := dataset.layers(build, fault.layer)):
            name = fault.layer or dataset.files[0]
            raise InputError(tr("Add the labels, {}, to the map first.").format(name))
        layer = max(layers, key=lambda layer: layer.isEditable())  # of a file that is added twice
        crs, via = crs_from_string(fault.crs), crs_from_string(dataset.project_crs)
        values = ClassValues(layer, dataset.field_of(layer), dataset.values)
        return cls(LayerEditor(build.plugin, layer, crs, via), values)

    def is_needed(self, fault: LabelFault) -> bool:
        """Return whether the layer still has a fault."""
        if fault.kind is FindingKind.MISSING_LABEL:
            return not self._is_labelled(fault.shape)
        return self._find(fault) is not None

    def mend(self, fault: LabelFault) -> None:
        if fault.kind is FindingKind.MISSING_LABEL:
            self._add(fault)
        elif (target := self._find(fault)) is None:
            text = tr(
                "{} has no feature with this outline and class. It was changed since, or this is "
                "only a part of one. Edit it with QGIS's tools."
            )
            raise InputError(text.format(self.layer.name()))
        elif fault.kind is FindingKind.SPURIOUS_LABEL:
            with self._editor.step(tr("Delete a spurious label")):
                self._remove(target)
        else:
            self._reclass(target, fault.suggested_class or "")

    def _add(self, fault: LabelFault) -> None:
        layer, shape = self.layer, fault.shape
        if layer.geometryType() == LINE:
            text = tr("{} holds lines. Draw this one with QGIS's tools.")
            raise InputError(text.format(layer.name()))
        if self._is_labelled(shape):
            raise InputError(tr("{} has a label here by now.").format(layer.name()))
        if layer.geometryType() == POINT:
            shape = shape.centroid if shape.contains(shape.centroid) else shape.point_on_surface()
        values = self._values.attributes(fault.suggested_class or "")
        with self._editor.step(tr("Add a missing label")):
            self._editor.add([(shape, values)])

    def _remove(self, target: _Target) -> None:
        layer, feature_id = self.layer, target.feature.id()
        if target.rest.isEmpty():
            self._editor.check(layer.deleteFeature(feature_id))
        else:
            self._editor.check(layer.changeGeometry(feature_id, target.rest))

    def _reclass(self, target: _Target, name: str) -> None:
        layer, editor, values = self.layer, self._editor, self._values.attributes(name)
        if not values:
            text = tr("{} has no class field. Move the feature to the layer of '{}' yourself.")
            raise InputError(text.format(layer.name(), name))
        with editor.step(tr("Change a label's class")):
            if target.rest.isEmpty():
                editor.check(layer.changeAttributeValues(target.feature.id(), values))
            else:
                self._remove(target)
                copied = dict(enumerate(target.feature.attributes()))
                for index in layer.primaryKeyAttributes():
                    del copied[index]
                editor.add_geometries([(target.parts, copied | values)])

    def _is_labelled(self, shape: shapely.Geometry) -> bool:
        _, shapes = self._editor.near(shape)  # with drafts, which would become duplicates
        if self.layer.geometryType() == POINT:
            return bool(shapely.intersects(shapes, shape).any())
        covered = shapely.union_all(shapely.intersection(shapely.make_valid(shapes), shape))
        return bool(covered.area >= LABELLED_SHARE * shape.area)

    def _find(self, fault: LabelFault) -> _Target | None:
        """Return the feature of the fault's class that fits its outline best, if any fits."""
        best, best_rank = None, (False, False, 0.0)
        for feature, shape in zip(*self._editor.near(fault.shape), strict=True):
            is_draft = any(value in MARKS for value in feature.attributes())
            if is_draft or not self._values.is_of_class(feature, fault.present_class):
                continue
            is_meant, fit = _fit(shapely.get_parts(shape), fault.shape)
            has_id = feature.id() == fault.feature_id
            rank = fit >= SAME_IOU, has_id, fit
            if fit >= (RESHAPED_IOU if has_id else SAME_IOU) and rank > best_rank:
                best = _Target(feature, _select(feature, is_meant), _select(feature, ~is_meant))
                best_rank = rank
        return best


def _fit(parts: Any, outline: shapely.Geometry) -> tuple[Any, float]:
    """Return which parts of a feature lie in an outline, and how well they fit it, from 0 to 1."""
    if (shapely.get_dimensions(parts) == geometry.POLYGON).all():
        parts = geometry.repair(parts)
        shared = shapely.area(shapely.intersection(parts, outline))
        is_meant = shared > RESHAPED_IOU * shapely.area(parts)
        shape = shapely.union_all(parts[is_meant])
        return is_meant, (shape & outline).area / (shape | outline).area
    # The outline of a point or a line is its buffer, so buffering it again must give the same.
    is_meant = shapely.contains(outline, parts)
    if not is_meant.any():
        return is_meant, 0
    shape = shapely.union_all(parts[is_meant])
    if shape.geom_type == "Point":  # its buffer may be a square, or an ellipse in degrees
        offset = shape.distance(outline.centroid) / np.sqrt(outline.area)
        return is_meant, max(1 - offset, 0)
    buffered = shape.buffer(shape.distance(outline.boundary))
    return is_meant, buffered.area / outline.area


def _select(feature: Any, is_kept: Any) -> Any:
    """Return some parts of a feature's geometry, with their vertices as they are."""
    if not is_kept.any():
        return QgsGeometry()
    shape = QgsGeometry(feature.geometry())
    for index in reversed(np.flatnonzero(~is_kept).tolist()):
        shape.deletePart(index)
    return shape
