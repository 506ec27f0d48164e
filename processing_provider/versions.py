"""Aliases for the QGIS enums and classes that moved between QGIS 3.22 and 4.

They are read through `Any`, since the type stubs have only the newest names.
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
PADS_TILES = _core.Qgis.versionInt() >= 34000  # since 3.40, QGIS pads tiles to whole pixels
_map_flags = _core.QgsMapSettings.Flag  # QGIS 3.22 cannot combine these with |
ANTIALIASING_FLAGS = _map_flags.Antialiasing, _map_flags.UseAdvancedEffects
_filters, _types = _core.QgsMapLayerProxyModel.Filter, _core.QgsWkbTypes.GeometryType
RASTER_LAYERS, POLYGON_LAYERS = _filters.RasterLayer, _filters.PolygonLayer
FEATURE_LAYERS = _filters.HasGeometry
POINT, LINE, POLYGON = _types.PointGeometry, _types.LineGeometry, _types.PolygonGeometry
BYTE = _core.Qgis.DataType.Byte
FAST_INSERT = _core.QgsFeatureSink.Flag.FastInsert


def set_selection_colour(layer: Any, colour: QColor) -> None:
    """Set a layer's own selection colour. This does nothing before QGIS 3.34."""
    if hasattr(_core.Qgis, "SelectionRenderingMode"):
        properties = layer.selectionProperties()
        properties.setSelectionRenderingMode(_core.Qgis.SelectionRenderingMode.CustomColor)
        properties.setSelectionColor(colour)
