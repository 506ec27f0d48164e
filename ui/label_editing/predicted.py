"""Reading the predictions that a layer has in a block."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

import shapely
from qgis.core import QgsFeatureRequest, QgsVectorLayer

from ...core.errors import InputError
from ...core.evaluation.inputs import ID_FIELD, NAME_FIELDS
from ...core.labels.classes import BACKGROUND_NAME, UNNAMED_CLASS, normalise
from ...core.prediction.drafting import MAX_DRAFTS, TOO_LARGE, Drafts, trace_block
from ...core.raster.raster_file import RasterFile
from ...core.report import Report
from ...core.vector.files import require_fields
from ...core.vector.geometry import object_array
from ...processing_provider.bridge.features import to_python_value, to_qgs_geometry, to_shapely
from ...processing_provider.bridge.value_maps import value_map_names
from ...processing_provider.parameters.layers import raster_input
from ..widgets.basic import tr


def guess_class_field(layer: Any, label_field: str | None) -> str | None:
    by_lower_case = {name.lower(): name for name in layer.fields().names()}
    names = *NAME_FIELDS, (label_field or "").lower(), ID_FIELD
    return next(filter(None, map(by_lower_case.get, names)), None)


def block_reader(
    layer: Any, field: str | None, block: shapely.Geometry, classes: Mapping[int, str]
) -> Callable[[], Drafts]:
    """Return a function for any thread that gives the predictions near a block.

    The block is in the layer's CRS. `classes` names the numbers that the layer does not.
    """
    by_number = {str(number): name for number, name in classes.items()}
    if isinstance(layer, QgsVectorLayer):
        is_id = (field or "").lower() == ID_FIELD
        names = {"0": BACKGROUND_NAME} | by_number if is_id else {}
        drafts = _read_features(layer, field, block, names | value_map_names(layer, field))
        return lambda: drafts
    raster = raster_input(layer)

    def trace() -> Drafts:
        keys = raster.keys
        file = RasterFile(
            keys["path"],
            Report(),
            nodata=keys.get("nodata"),
            ignore_values=keys.get("ignore_values", ()),
            crs_override=keys.get("crs"),
        )
        shapes, names = trace_block(file, block, raster.class_names)
        return Drafts(shapes, object_array([by_number.get(name, name) for name in names]))

    return trace


def _read_features(
    layer: Any, field: str | None, block: shapely.Geometry, names: Mapping[str, str]
) -> Drafts:
    require_fields(layer.name(), [field] if field else [], layer.fields().names())
    iterator = layer.getFeatures(QgsFeatureRequest(to_qgs_geometry(block).boundingBox()))
    features = [feature for feature in islice(iterator, MAX_DRAFTS + 1) if feature.hasGeometry()]
    iterator.close()
    if len(features) > MAX_DRAFTS:
        raise InputError(TOO_LARGE)
    values = [normalise(to_python_value(f[field])) if field else UNNAMED_CLASS for f in features]
    if None in values:
        text = tr("A prediction of {} in the block has no value in '{}'.")
        raise InputError(text.format(layer.name(), field))
    shapes = object_array([to_shapely(feature.geometry()) for feature in features])
    return Drafts(shapes, object_array([names.get(str(value), value) for value in values]))
