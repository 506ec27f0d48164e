"""Finds and describes the layers that a recipe renders."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsCoordinateTransform,
    QgsLayerTree,
    QgsMapLayer,
    QgsProcessingContext,
    QgsProcessingUtils,
    QgsProviderRegistry,
    QgsReadWriteContext,
    QgsRectangle,
)
from qgis.PyQt.QtXml import QDomDocument

from ...core.errors import InputError, did_you_mean, join_names
from ...core.grid import Grid
from ...core.host import LayerInfo
from ...core.remedies import remedy
from ...core.sources.xyz.service import reject_unusable_tiles, slow_hash
from ..bridge.features import crs_to_string
from ..bridge.web_layers import attribution, is_jpeg_service, is_online, safe_name, source_uri
from ..versions import CsError
from .raster import native_grid


def layer_groups(project: Any) -> dict[str, Any]:
    """Return the groups by their paths, as in Imagery/2024."""

    def walk(parent: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for group in filter(QgsLayerTree.isGroup, parent.children()):
            yield prefix + group.name(), group
            yield from walk(group, f"{prefix}{group.name()}/")

    return dict(reversed(list(walk(project.layerTreeRoot(), "")))) if project else {}


def layer_reference(layer: Any, project: Any) -> str:
    """Return a name, ID or source by which `find_layers` finds a layer."""
    if project and project.mapLayer(layer.id()):
        name = layer.name()
        is_unique = len(project.mapLayersByName(name)) == 1 and name not in layer_groups(project)
        return str(name if is_unique and name == safe_name(layer).strip() else layer.id())
    is_file = layer.providerType() == "gdal"
    return str(layer.source() if is_file else f"{layer.providerType()}://{layer.source()}")


def find_layers(reference: str, context: QgsProcessingContext) -> tuple[str, list[Any]]:
    """Return the name of a layer or group, and its layers to draw, topmost first."""
    project: Any = context.project()
    groups, matches = layer_groups(project), project.mapLayersByName(reference) if project else []
    if reference in groups:
        if not (layers := list(checked_layers(groups[reference]))):
            raise InputError(f"The group {reference} shows no layer. Tick one.")
        return reference, layers
    if len(matches) > 1:
        raise InputError(f"{len(matches)} layers are called {reference}. Rename all but one.")
    layer = matches[0] if matches else QgsProcessingUtils.mapLayerFromString(reference, context)
    if layer is not None:
        return safe_name(layer), [layer]
    if "://" in reference:
        raise InputError("The layer to draw cannot be opened. Check its address and login.")
    names = [*groups, *map(safe_name, project.mapLayers().values())] if project else []
    hint = did_you_mean(reference, names) or f" It has: {join_names(names)}."
    raise InputError(
        f"The project has no layer or group called {reference}.{hint}"
        if names
        else f"{reference} is in no open project."
        + remedy(cli="", algorithm=" For qgis_process, add --PROJECT_PATH.", dock="")
    )


def describe_layers(name: str, layers: Sequence[Any], context: QgsProcessingContext) -> LayerInfo:
    """Describe the layers to render.

    The top raster sets the CRS. If it is a file and the only raster, it sets the pixel grid too.
    """
    for layer in layers:
        if not (layer.isValid() and layer.crs().isValid()):
            problem = "has no CRS" if layer.isValid() else "cannot be opened"
            raise InputError(f"{safe_name(layer)} {problem}, so it cannot be drawn.")
        reject_unusable_tiles(source_uri(layer).param("url") if is_online(layer) else "")
    rasters = [layer for layer in layers if hasattr(layer, "bandCount")]
    top_layer = (rasters or layers)[0]
    box, crs = (
        _combined_extent(layers, top_layer.crs(), context),
        crs_to_string(top_layer.crs()) or "",
    )
    grid = Grid.from_bounds(crs, (box.xMinimum(), box.yMinimum(), box.xMaximum(), box.yMaximum()))
    has_pixels = rasters == [top_layer] and top_layer.providerType() == "gdal"
    fingerprint_text = json.dumps(
        [[*_data_fingerprint(layer), _style_fingerprint(layer)] for layer in layers]
    )
    web_layers = [layer for layer in rasters if is_online(layer) and layer.providerType() != "gdal"]
    warnings = [
        f"{safe_name(layer)} is drawn only if the pixel size suits its scale limits."
        for layer in layers
        if layer.hasScaleBasedVisibility()
    ]
    warnings += [
        f"Unsaved edits of {safe_name(layer)} are not drawn."
        for layer in layers
        if layer.isModified()
    ]
    return LayerInfo(
        name,
        fingerprint={"layers_pbkdf2": slow_hash(fingerprint_text)},
        grid=native_grid(top_layer, crs) if has_pixels else grid,
        has_pixels=has_pixels,
        credit="; ".join(dict.fromkeys(filter(None, map(attribution, layers)))) or None,
        remote_layers=tuple(map(safe_name, web_layers)),
        needs_margin=len(web_layers) < len(layers) or any(map(is_jpeg_service, web_layers)),
        warnings=tuple(warnings),
    )


def checked_layers(group: Any) -> Iterator[Any]:
    """Yield the spatial layers that are ticked in a layer tree group, recursively."""
    for node in group.children():
        if node.itemVisibilityChecked() and QgsLayerTree.isGroup(node):
            yield from checked_layers(node)
        elif node.itemVisibilityChecked() and node.layer() and node.layer().isSpatial():
            yield node.layer()


def _combined_extent(
    layers: Sequence[Any], crs: Any, context: QgsProcessingContext
) -> QgsRectangle:
    """Return the layers' extent, ignoring any that cannot be transformed to `crs`."""
    extent = QgsRectangle(next(layer for layer in layers if layer.crs() == crs).extent())
    for layer in layers:
        try:
            to_crs = QgsCoordinateTransform(layer.crs(), crs, context.transformContext())
            extent.combineExtentWith(to_crs.transformBoundingBox(layer.extent()))
        except CsError:
            continue
    if extent.isEmpty():
        raise InputError("The layers to draw have an empty extent.")
    return extent


def _data_fingerprint(layer: Any) -> list[Any]:
    """Identify a layer's data. For a file this uses name, size and mtime, so it can be moved."""
    registry: Any = QgsProviderRegistry.instance()
    path = registry.decodeUri(layer.providerType(), layer.source()).get("path")
    crs = crs_to_string(layer.crs())
    if path and Path(path).is_file():
        name, stat = Path(path).name, Path(path).stat()
        return [name, layer.source().rpartition(name)[2], stat.st_size, stat.st_mtime_ns, crs]
    if layer.providerType() == "memory":
        return [f.geometry().asWkt() + str(f.attributes()) for f in layer.getFeatures()]
    return [sorted(layer.source().split("&")), crs]


def _style_fingerprint(layer: Any) -> Any:
    document, flags = QDomDocument(), QgsMapLayer.StyleCategory
    document.appendChild(root := document.createElement("style"))
    layer.writeStyle(root, document, "", QgsReadWriteContext(), flags.Symbology | flags.Rendering)
    return _canonical_xml(root)


def _canonical_xml(node: Any) -> Any:
    """Return XML as lists, without Qt's varying attribute order and QGIS's random IDs."""
    attributes, children = node.attributes(), node.childNodes()
    items = map(attributes.item, range(attributes.count()))
    pairs = [(item.nodeName(), item.nodeValue()) for item in items]
    child_lists = [_canonical_xml(children.item(n)) for n in range(children.count())]
    return [
        node.nodeName(),
        node.nodeValue(),
        sorted(p for p in pairs if p[0] != "id"),
        child_lists,
    ]
