"""Reading and changing a label layer through its edit buffer, in steps that Undo reverts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import shapely
from qgis.core import QgsFeatureRequest, QgsVectorDataProvider, QgsVectorLayer, QgsVectorLayerUtils

from ..core.errors import InputError
from ..core.grid import Array
from ..core.vector import geometry
from ..processing_provider.bridge.features import to_qgs_geometry, to_shapely
from .context import PluginContext
from .widgets.basic import tr
from .widgets.layer_box import valid_layer_id

Capability: Any = QgsVectorDataProvider.Capability
EDITS = Capability.AddFeatures, Capability.DeleteFeatures, Capability.ChangeAttributeValues
EDGE_POINTS = 8  # added to each edge of a search box, which projecting may bend


class LayerEditor:
    """A vector layer whose geometries are given and returned as shapely's, in `crs`."""

    def __init__(self, plugin: PluginContext, layer: Any, crs: Any = None, via: Any = None) -> None:
        """`crs` is the layer's by default. Coordinates are projected through `via`, if given."""
        valid_layer_id(layer)
        self._plugin, self.layer = plugin, layer
        self._route = [item for item in (layer.crs(), via, crs) if item and item.isValid()]

    def can(self, capability: Any) -> bool:
        return bool(self.layer.dataProvider().capabilities() & capability)

    def require_editable(self) -> None:
        if self.layer.readOnly() or not all(map(self.can, EDITS)):
            text = tr(
                "{} cannot be edited. Save it as a GeoPackage (Export > Save Features As), and "
                "use that as the labels."
            )
            raise InputError(text.format(self.layer.name()))

    def start_editing(self) -> None:
        self.require_editable()
        self.check(self.layer.isEditable() or self.layer.startEditing())

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        """Make the edits inside the block one step for Undo, or none if the block raises."""
        layer = self.layer
        self.start_editing()
        layer.beginEditCommand(title)
        try:
            yield
        except Exception:
            layer.destroyEditCommand()
            raise
        layer.endEditCommand()
        layer.triggerRepaint()
        self._plugin.iface.setActiveLayer(layer)  # QGIS's Undo acts on the active layer

    def check(self, has_succeeded: bool) -> None:
        if not has_succeeded:
            text = tr("QGIS cannot change {}. Is its file read-only, or open in another program?")
            raise InputError(text.format(self.layer.name()))

    def near(self, shape: shapely.Geometry) -> tuple[list[Any], Array]:
        """Return the features in a shape's bounding box, and their geometries."""
        box = to_qgs_geometry(shape.envelope).densifyByCount(EDGE_POINTS)
        bounds = self._projected(box, self._route[::-1]).boundingBox()
        found = self.layer.getFeatures(QgsFeatureRequest(bounds))
        features = [feature for feature in found if not feature.geometry().isEmpty()]
        return features, self.shapes(features)

    def shapes(self, features: Iterable[Any]) -> Array:
        projected = (self._projected(feature.geometry(), self._route) for feature in features)
        return geometry.object_array(list(map(to_shapely, projected)))

    def add(self, rows: Iterable[tuple[shapely.Geometry, Mapping[int, Any]]]) -> None:
        """Add shapes, each with its values by field index. Other fields get their defaults."""
        self.add_geometries((self.to_layer(shape), values) for shape, values in rows)

    def add_geometries(self, rows: Iterable[tuple[Any, Mapping[int, Any]]]) -> None:
        """Do the same for QgsGeometry values that are in the layer's CRS."""
        layer, utils = self.layer, QgsVectorLayerUtils
        data = [
            utils.QgsFeatureData(part, dict(values))
            for shape, values in rows
            for part in shape.coerceToType(layer.wkbType())
        ]
        features = utils.createFeatures(layer, data, layer.createExpressionContext())
        self.check(layer.addFeatures(features))

    def to_layer(self, shape: shapely.Geometry) -> Any:
        """Return a shape as a QgsGeometry in the layer's CRS."""
        return self._projected(to_qgs_geometry(shape), self._route[::-1])

    def _projected(self, shape: Any, route: list[Any]) -> Any:
        for source, target in pairwise(route):
            shape = self._plugin.transformed(shape, source, target)
        if shape.isEmpty():
            raise InputError(tr("This place lies outside the CRS of {}.").format(self.layer.name()))
        return shape


def text_field(name: str, length: int) -> Any:
    """Return a text field. QgsField's own constructor differs between QGIS versions."""
    template = QgsVectorLayer(f"None?field={name}:string({length})", "", "memory")
    return template.fields().at(0)
