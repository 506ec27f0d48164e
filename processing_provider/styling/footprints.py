"""Adds footprint layers to the map: patches coloured by split, and scenes by status."""

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsCategorizedSymbolRenderer,
    QgsFillSymbol,
    QgsMapLayer,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingLayerPostProcessorInterface,
    QgsProperty,
    QgsRendererCategory,
    QgsSimpleLineSymbolLayer,
    QgsSingleSymbolRenderer,
    QgsVectorLayer,
)
from qgis.PyQt import sip
from qgis.PyQt.QtGui import QColor

from ...core.review.colours import SPLIT_COLOURS
from ..host import QgisHost
from ..versions import LAYER_ENABLED, set_selection_symbol

TOP_SORT_KEY = 1_000_000
WARPED_VRT = (
    '<OGRVRTDataSource><OGRVRTWarpedLayer><OGRVRTLayer name="{layer}">'
    "<SrcDataSource>{path}</SrcDataSource></OGRVRTLayer>"
    "<TargetSRS>{crs}</TargetSRS></OGRVRTWarpedLayer></OGRVRTDataSource>"
)
SEVERITY_COLOURS = {"error": (230, 40, 40), "warning": (255, 214, 0)}
STATUS_COLOURS = {
    "acquired": (0, 158, 115),
    "pending": (86, 180, 233),
    "failed": (213, 94, 0),
    "filtered": (130, 130, 130),
}


def show_footprints(path: Path, context: QgsProcessingContext) -> None:
    name, renderer = f"{path.parent.name} patches", categorized("split", SPLIT_COLOURS, 70)
    _add_or_reload(path, name, renderer, context, _warped_source(path, context))


def _warped_source(path: Path, context: QgsProcessingContext) -> str | None:
    """Return a VRT of the footprints in the imagery's CRS, or None if none is needed.

    Footprints are stored in WGS 84, so the project's datum shift can offset them from the imagery.
    """
    from ...core import crs
    from ...core.cut.recorded_transform import read_transform
    from ...core.dataset.manifest import MANIFEST_NAME, Manifest
    from ...core.vector.settings import Transform
    from ...core.vector.transform_context import TransformContext

    host = QgisHost(QgsProcessingFeedback())
    host.capture_project(context)
    if not (host.project_transforms().crs and (path.parent / MANIFEST_NAME).is_file()):
        return None
    manifest = Manifest.load(path.parent)
    if (grid := manifest.grid) is None:
        return None
    imagery_crs = (read_transform(manifest) or Transform()).imagery_crs or grid.crs
    transforms = TransformContext(None, host)
    transforms.set_imagery_crs(imagery_crs)
    transforms.register(crs.WGS84)
    if transforms.pixel_offsets_from(TransformContext(), grid)[crs.WGS84] < 0.5:
        return None
    return WARPED_VRT.format(path=escape(str(path)), layer=path.stem, crs=escape(imagery_crs))


def show_scene_footprints(path: Path, name: str, context: QgsProcessingContext) -> None:
    """Add scene footprints as outlines, since dozens of them can overlap."""
    _add_or_reload(path, name, categorized("status", STATUS_COLOURS, 0), context)


def outline_renderer() -> QgsSingleSymbolRenderer:
    """Return a renderer for search results, whose fills would hide the map and each other."""
    outline: Any = fill_category("", STATUS_COLOURS["pending"], 0, "")
    return QgsSingleSymbolRenderer(outline.symbol().clone())


def findings_renderer() -> QgsCategorizedSymbolRenderer:
    return categorized("severity", SEVERITY_COLOURS, 60)


def outline_when_near(renderer: Any, scale: float) -> Any:
    """Make a renderer of `fill_category` symbols draw no fill once the map is zoomed in to `scale`.

    The outlines then lie inside their polygons, so that neighbours do not cover each other's.
    """
    is_near, is_far = (
        QgsProperty.fromExpression(f"@map_scale {is_} {scale}") for is_ in ("<=", ">")
    )
    for index, category in enumerate(renderer.categories()):
        symbol = category.symbol().clone()
        fill = symbol.symbolLayer(0)
        fill.setDataDefinedProperty(LAYER_ENABLED, is_far)
        for colour, width in ((QColor("white"), 1.0), (fill.strokeColor(), 0.7)):
            line = QgsSimpleLineSymbolLayer(colour, width)
            line.setOffset(width / 2)
            line.setDataDefinedProperty(LAYER_ENABLED, is_near)
            symbol.appendSymbolLayer(line)
        renderer.updateCategorySymbol(index, symbol)
    return renderer


def outline_selection(layer: Any, colour: str = "yellow") -> None:
    """Mark a layer's selected polygons by their outlines, since a fill would hide the imagery."""
    lines = (
        QgsSimpleLineSymbolLayer(QColor("black"), 1.8),
        QgsSimpleLineSymbolLayer(QColor(colour), 1.2),
    )
    set_selection_symbol(layer, QgsFillSymbol(list(lines)))


def categorized(
    field: str, colours: Mapping[str, Sequence[int]], opacity: int
) -> QgsCategorizedSymbolRenderer:
    """Return a renderer that fills polygons by a field's value. "" is labelled "in no split".

    `opacity` is the fill's alpha, from 0 to 255.
    """
    categories = [fill_category(k, rgb, opacity, k or "in no split") for k, rgb in colours.items()]
    return QgsCategorizedSymbolRenderer(field, categories)


class _Styler(QgsProcessingLayerPostProcessorInterface):
    def __init__(self, renderer: Any) -> None:
        super().__init__()
        self._renderer = renderer

    def postProcessLayer(self, layer: Any, context: QgsProcessingContext, feedback: Any) -> None:
        layer.setRenderer(self._renderer.clone())


def style_on_loading(
    name: str | None, renderer: Any, context: QgsProcessingContext, title: str
) -> None:
    """Style and name a sink's layer, if it is to be added to the project."""
    if context.willLoadLayerOnCompletion(name):
        details = context.layerToLoadOnCompletionDetails(name)
        details.name = title or details.name
        set_post_processor(name, _Styler(renderer), context)


def set_post_processor(layer_id: str | None, processor: Any, context: Any) -> None:
    context.layerToLoadOnCompletionDetails(layer_id).setPostProcessor(processor)
    sip.transferto(processor, context)  # otherwise Python frees its methods before they are called


def load_on_completion(layer: QgsMapLayer, context: QgsProcessingContext, order: int = 0) -> None:
    """Add a layer to the project when the algorithm ends.

    A higher `order` puts it higher in the layer tree, if this version of QGIS can sort layers.
    """
    store = context.temporaryLayerStore()
    if store is None or not layer.isValid():
        return
    store.addMapLayer(layer)
    details = QgsProcessingContext.LayerDetails(layer.name(), context.project(), layer.name())
    details.forceName = True
    details.layerSortKey = order
    context.addLayerToLoadOnCompletion(layer.id(), details)


def find_project_layer(path: Path, context: QgsProcessingContext) -> QgsMapLayer | None:
    project = context.project()
    layers = project.mapLayers().values() if project else ()
    return next((layer for layer in layers if _source_uses_file(layer.source(), path)), None)


def _source_uses_file(source: str, path: Path) -> bool:
    return Path(source.partition("|")[0]) == path or f">{escape(str(path))}<" in source


def _add_or_reload(
    path: Path, name: str, renderer: Any, context: QgsProcessingContext, source: str | None = None
) -> None:
    """Add the layer to the project, or reload it if it is already there."""
    existing = find_project_layer(path, context)
    if isinstance(existing, QgsVectorLayer):
        if source and existing.source() != source:
            existing.setDataSource(source, existing.name(), "ogr")
        existing.reload()
        existing.updateExtents()
        existing.triggerRepaint()
        return
    layer = QgsVectorLayer(source or str(path), name)
    layer.setRenderer(renderer)
    load_on_completion(layer, context, TOP_SORT_KEY)


def fill_category(
    value: str,
    colour: Sequence[int],
    opacity: int,
    label: str,
    style: str = "solid",
    width: float = 0.5,
) -> QgsRendererCategory:
    rgb = ",".join(map(str, colour))
    outline = {"outline_color": f"{rgb},255", "outline_width": str(width)}
    symbol = QgsFillSymbol.createSimple({"color": f"{rgb},{opacity}", "style": style, **outline})
    return QgsRendererCategory(value, symbol, label)
