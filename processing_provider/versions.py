"""Aliases for the QGIS enums and classes that moved between QGIS 3.22 and 4.

They are read through `Any`, since the type stubs have only the newest names.
"""

from typing import Any

import qgis.core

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
# A combo box takes a single filter as an int, which is deprecated, so these are sets of flags.
RASTER_LAYERS, POLYGON_LAYERS, FEATURE_LAYERS = map(
    getattr(_core.Qgis, "LayerFilters", None) or _core.QgsMapLayerProxyModel.Filters,
    (_filters.RasterLayer, _filters.PolygonLayer, _filters.HasGeometry),
)
LAYER_ENABLED = _core.QgsSymbolLayer.Property.PropertyLayerEnabled
POINT, LINE, POLYGON = _types.PointGeometry, _types.LineGeometry, _types.PolygonGeometry
BYTE = _core.Qgis.DataType.Byte
FAST_INSERT = _core.QgsFeatureSink.Flag.FastInsert
_forms = _core.QgsEditFormConfig
FORM_HIDDEN = _forms.SuppressOn  # whether a new feature's form opens
FORM_SUPPRESSIONS = _forms.SuppressDefault, FORM_HIDDEN, _forms.SuppressOff


def set_selection_symbol(layer: Any, symbol: Any) -> None:
    """Draw a layer's selected features with a symbol. This does nothing before QGIS 3.34."""
    if hasattr(_core.Qgis, "SelectionRenderingMode"):
        properties = layer.selectionProperties()
        properties.setSelectionRenderingMode(_core.Qgis.SelectionRenderingMode.CustomSymbol)
        properties.setSelectionSymbol(symbol)


def save_default_style(layer: Any) -> None:
    """Store a layer's style in its database. QGIS 3.44 deprecates the older method."""
    save = getattr(layer, "saveStyleToDatabaseV2", None) or layer.saveStyleToDatabase
    save(layer.name(), "", True, "")
