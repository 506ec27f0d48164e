"""Layer parameters that leave a plain path for Patchmill to open."""

import os
from typing import Any

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterMapLayer,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterRasterLayer,
    QgsProcessingUtils,
)

from ...core.settings.kinds import LAYER_SEPARATOR


def is_unloaded_path(value: Any, context: QgsProcessingContext, *, is_raster: bool = False) -> bool:
    """Return whether a value is a file or folder that is not on the map.

    Patchmill opens such paths without QGIS, which would scan a whole raster and save its
    statistics beside it, or silently take the first of several tables. QGIS 3.22 cannot
    open a signed /vsicurl/ raster or a NetCDF variable at all.
    """
    path, _, table = value.partition(LAYER_SEPARATOR) if isinstance(value, str) else ("", "", "")
    is_gdal_name = is_raster and path.lower().startswith(("/vsicurl/", "netcdf:"))
    if "|" in table or not (is_gdal_name or os.path.exists(path)):  # noqa: PTH110 (never raises)
        return False
    # QGIS may have loaded the file for another purpose, though not into the project.
    layer, project = QgsProcessingUtils.mapLayerFromString(value, context, False), context.project()
    return layer is None or project is None or project.mapLayer(layer.id()) is None


class _KeepsPaths:
    """Overrides the methods in which QGIS loads a path as a layer, only to check or print it."""

    def checkValueIsAcceptable(self, value: Any, context: Any = None) -> bool:
        if self._is_path(value, context):
            return True
        return bool(self._base.checkValueIsAcceptable(value, context))

    def valueAsPythonString(self, value: Any, context: Any) -> Any:
        if self._is_path(value, context):
            return repr(value)
        return self._base.valueAsPythonString(value, context)

    def valueAsJsonObject(self, value: Any, context: Any) -> Any:
        if self._is_path(value, context):
            return value
        return self._base.valueAsJsonObject(value, context)

    def valueAsString(self, value: Any, context: Any) -> Any:
        if isinstance(value, str) and self._is_path(value, context):
            return value, True
        return self._base.valueAsString(value, context)

    @property
    def _base(self) -> Any:
        return super()

    def _is_path(self, value: Any, context: Any) -> bool:
        """Return whether a value is an unloaded path, or a list of them."""
        items = value if value and isinstance(value, list) else [value]
        is_raster = isinstance(self, RasterParameter | RastersParameter)
        return context is not None and all(
            is_unloaded_path(item, context, is_raster=is_raster) for item in items
        )


class RasterParameter(_KeepsPaths, QgsProcessingParameterRasterLayer):
    pass


class RastersParameter(_KeepsPaths, QgsProcessingParameterMultipleLayers):
    def checkValueIsAcceptable(self, value: Any, context: Any = None) -> bool:
        if isinstance(value, list):
            value = [item for item in value if not self._is_path(item, context)] or None
        return super().checkValueIsAcceptable(value, context)


class FeaturesParameter(_KeepsPaths, QgsProcessingParameterFeatureSource):
    pass


class MapLayerParameter(_KeepsPaths, QgsProcessingParameterMapLayer):
    pass
