"""Names whose home differs between QGIS 3.22 and 4. These spellings run on all of them.

The type stubs know only the newest homes.

Names whose home differs between QGIS 3.22 and 4. These spellings run on all of them.
"""

from typing import Any

import qgis.core
from qgis.PyQt.QtGui import QColor

_core: Any = qgis.core

ProcessingError: type[Exception] = _core.QgsProcessingException
CsError: type[Exception] = _core.QgsCsException
ADVANCED = _core.QgsProcessingParameterDefinition.Flag.FlagAdvanced
NO_GEOMETRY = _core.QgsFeatureRequest.Flag.NoGeometry
FULL_WKT = _core.QgsCoordinateReferenceSystem.WktVariant.WKT_PREFERRED
ANY_GEOMETRY = _core.QgsProcessing.SourceType.TypeVectorAnyGeometry
POLYGONS = _core.QgsProcessing.SourceType.TypeVectorPolygon
RASTERS = _core.QgsProcessing.SourceType.TypeRaster
PADS_TILES = _core.Qgis.versionInt() >= 34000  # to whole pixels, against seams
_drawing = _core.QgsMapSettings.Flag
ANTIALIASING_FLAGS = (_drawing.Antialiasing, _drawing.UseAdvancedEffects)  # 3.22 cannot join these


_core_versions: Any = qgis.core
_filters, _shapes = (
    _core_versions.QgsMapLayerProxyModel.Filter,
    _core_versions.QgsWkbTypes.GeometryType,
)

RASTER_LAYERS, POLYGON_LAYERS = _filters.RasterLayer, _filters.PolygonLayer
FEATURE_LAYERS = _filters.HasGeometry
POINT, LINE, POLYGON = _shapes.PointGeometry, _shapes.LineGeometry, _shapes.PolygonGeometry
BYTE = _core_versions.Qgis.DataType.Byte
FAST_INSERT = _core_versions.QgsFeatureSink.Flag.FastInsert


def set_selection_colour(layer: Any, colour: QColor) -> None:
    """Before QGIS 3.34 a layer cannot have its own."""
    if hasattr(_core_versions.Qgis, "SelectionRenderingMode"):
        properties = layer.selectionProperties()
        properties.setSelectionRenderingMode(_core_versions.Qgis.SelectionRenderingMode.CustomColor)
        properties.setSelectionColor(colour)
