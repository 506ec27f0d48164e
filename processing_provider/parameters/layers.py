"""Converts layer parameters into the paths and keys of a recipe."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsPalettedRasterRenderer,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingUtils,
    QgsRasterLayer,
    QgsVectorLayer,
)

from ...core.errors import InputError
from ...core.host import VectorRef
from ...core.labels.classes import normalise
from ...core.settings.kinds import LAYER_SEPARATOR, KeyPath, VectorPath
from ...core.vector.files import SINGLE_LAYER_SUFFIXES
from ..bridge.features import (
    CapturedLayer,
    FeatureSource,
    crs_to_string,
    equivalent_file,
    layer_uri,
)
from ..bridge.web_layers import MBTILES, XYZ, mbtiles_path, safe_name, service_type, tile_keys
from ..host import QgisHost
from ..rendering.layers import layer_reference
from .base import Keys, ParameterValues, as_list
from .paths import is_unloaded_path

RENDERED = "rendered"


def vector_path(params: ParameterValues, name: str, host: QgisHost) -> str:
    """Return a path from which `host.read_features` reads a vector parameter's features."""
    value = params.raw[name]
    if is_unloaded_path(value, params.context):
        return str(value)
    layer, subset = vector_parameter(params, name)
    if subset.get("selected") and not layer.selectedFeatureCount():
        raise InputError(
            f"No feature of {layer.name()} is selected. Select some, or untick "
            "'Selected features only'."
        )
    return layer_path(params, layer, host, **subset)


def vector_ref(params: ParameterValues, name: str, host: QgisHost) -> VectorRef:
    return VectorPath().parse(vector_path(params, name, host), KeyPath(name, Path.cwd()))


def vector_parameter(params: ParameterValues, name: str) -> tuple[QgsVectorLayer, Keys]:
    """Return a parameter's layer, and FeatureSource keywords for its selection, filter or limit."""
    value, subset = params.raw[name], {}
    if isinstance(value, QgsProcessingFeatureSourceDefinition):
        text, _ = value.source.valueAsString(params.context.expressionContext())
        layer = QgsProcessingUtils.mapLayerFromString(text, params.context)
        subset = {
            "selected": value.selectedFeaturesOnly,
            "where": getattr(value, "filterExpression", ""),
        }
        subset = {key: item for key, item in subset.items() if item}
        subset |= {"limit": value.featureLimit} if value.featureLimit >= 0 else {}
    else:
        layer = params.read("VectorLayer", name)
    if not isinstance(layer, QgsVectorLayer):
        raise InputError(f"{name} cannot be opened as a vector layer.")
    return layer, keeping_drafts(layer, subset) if name.startswith("LABELS") else subset


def keeping_drafts(layer: QgsVectorLayer, subset: Keys) -> Keys:
    """Make a subset of labels include all drafts, or their ground would count as background."""
    return subset | {"with_drafts": True} if subset or layer.subsetString() else subset


def extent_parameter(
    params: ParameterValues, name: str
) -> tuple[tuple[float, float, float, float], str | None]:
    """Return an extent's edges, and its CRS if it has one."""
    box, value = params.read("Extent", name), params.raw[name]
    # For an extent without a CRS, QGIS would return the project's CRS.
    lacks_crs = isinstance(value, str) and re.fullmatch(r"[-+\d.eE\s,]+", value)
    crs = None if lacks_crs else crs_to_string(params.read("ExtentCrs", name))
    return (box.xMinimum(), box.yMinimum(), box.xMaximum(), box.yMaximum()), crs


def layer_title(layer: QgsVectorLayer) -> str:
    """Return a layer's name, or its table name if Processing named the layer after the file."""
    path, _, rest = layer.source().partition(LAYER_SEPARATOR)
    return rest.partition("|")[0] if rest and layer.name() == Path(path).stem else safe_name(layer)


def layer_path(params: ParameterValues, layer: Any, host: QgisHost, **subset: Any) -> str:
    """Register a layer with the host, and return its file's path or a placeholder path."""
    if not isinstance(layer, QgsVectorLayer) or not layer.isValid():
        raise InputError(f"{layer.name()} cannot be opened as a vector layer.")
    if layer.providerType() == "memory" and not layer.featureCount():
        host.warn(f"{layer.name()} is an empty scratch layer. Projects do not save their data.")
    ref = None if subset else equivalent_file(layer)
    path = f"/qgis/layer-{len(host.layers)}"
    if ref:
        path = layer_uri(ref)
        project = params.context.project()
        is_on_map = project and project.mapLayer(layer.id())
        is_table_known = is_on_map or ref.layer or ref.path.suffix.lower() in SINGLE_LAYER_SUFFIXES
        if not is_table_known:
            return path  # QGIS would silently take the first of several tables
    provider = layer.dataProvider()
    file_fields = provider.fields().names() if ref and provider else []
    captured = CapturedLayer(
        str(ref or safe_name(layer)), FeatureSource(layer, **subset), ref, file_fields
    )
    host.layers[VectorPath().parse(path, KeyPath("", Path.cwd()))] = captured
    return path


@dataclass
class RasterInput:
    """A raster parameter as recipe keys, with the class names from its legend."""

    name: str
    keys: Keys
    class_names: dict[str, str] = field(default_factory=dict)
    crs: str | None = None  # of its layer, if it is on the map


def raster_parameter(
    params: ParameterValues, name: str, *, is_imagery: bool = False
) -> RasterInput:
    value = params.raw[name]
    is_rendered = is_imagery and params.flag("AS_SHOWN")
    if is_unloaded_path(value, params.context, is_raster=True) and not is_rendered:
        return _path_input(value)
    layer = params.read("RasterLayer", name)
    if layer is None:
        raise InputError(f"{name} cannot be opened as a raster.")
    return imagery_input(layer, params) if is_imagery else raster_input(layer)


def raster_list_parameter(
    params: ParameterValues, name: str, *, is_imagery: bool = False
) -> list[RasterInput]:
    """Return the rasters of a list of layers or paths. QGIS would drop those it cannot open."""
    rasters, is_rendered = [], is_imagery and params.flag("AS_SHOWN")
    for value in as_list(params.raw[name]) if params.has(name) else ():
        if is_unloaded_path(value, params.context, is_raster=True) and not is_rendered:
            rasters.append(_path_input(value))
        elif layers := replace(params, raw={name: [value]}).layers(name):
            rasters += [imagery_input(x, params) if is_imagery else raster_input(x) for x in layers]
        else:
            raise InputError(f"{name}: {value} cannot be opened as a raster.")
    return rasters


def _path_input(path: str) -> RasterInput:
    return RasterInput(Path(path.partition("?")[0]).stem, {"path": path})


def imagery_input(layer: QgsRasterLayer, params: ParameterValues) -> RasterInput:
    """Return a layer as imagery. It is rendered only with AS_SHOWN, or if it cannot be read."""
    name, service = safe_name(layer), service_type(layer)
    if params.flag("AS_SHOWN") or needs_rendering(layer):
        reference = layer_reference(layer, params.context.project())
        return RasterInput(name, {"type": RENDERED, "layer": reference})
    return RasterInput(name, tile_keys(layer)) if service == XYZ else raster_input(layer)


def needs_rendering(layer: QgsRasterLayer) -> bool:
    return layer.providerType() != "gdal" and service_type(layer) not in (XYZ, MBTILES)


def raster_input(layer: QgsRasterLayer) -> RasterInput:
    keys, crs = _raster_keys(layer), crs_to_string(layer.crs())
    return RasterInput(safe_name(layer), keys, _legend_names(layer), crs)


def _raster_keys(layer: QgsRasterLayer) -> Keys:
    """Return a layer's path, with the CRS and NoData value that the user gave it in QGIS."""
    provider = layer.dataProvider()
    if service_type(layer) == MBTILES:
        return {"path": mbtiles_path(layer)}
    if not provider or layer.providerType() != "gdal":
        raise InputError(
            f"{safe_name(layer)} is not a raster file. Export it first (Export > Save As), and "
            "choose that."
        )
    keys: Keys = {"path": layer.source().partition("|option:")[0]}
    if layer.crs().isValid() and layer.crs() != provider.crs():
        keys["crs"] = crs_to_string(layer.crs())
    ranges = provider.userNoDataValues(1)
    if any(item.min() != item.max() for item in ranges):
        raise InputError(f"{layer.name()} has a range as NoData. Only single values can be used.")
    nodata_values = [item.min() for item in ranges]
    uses_file_nodata = provider.sourceHasNoDataValue(1) and provider.useSourceNoDataValue(1)
    if nodata_values and not uses_file_nodata:
        keys["nodata"] = nodata_values.pop(0)
    return keys | {"ignore_values": nodata_values} if nodata_values else keys


def _legend_names(layer: QgsRasterLayer) -> dict[str, str]:
    """Return the class names that a paletted layer's legend shows."""
    renderer = layer.renderer()
    if not isinstance(renderer, QgsPalettedRasterRenderer):
        return {}
    entries = ((normalise(item.value), normalise(item.label)) for item in renderer.classes())
    return {
        value: label
        for value, label in entries
        if value and label and label != value and value.lstrip("-").isdecimal()
    }
