"""Styles for layers of sites. A failed site is one for which a run got no patches."""

from pathlib import Path
from typing import Any

from qgis.core import (
    QgsCentroidFillSymbolLayer,
    QgsMarkerSymbol,
    QgsPalLayerSettings,
    QgsProcessingContext,
    QgsSingleSymbolRenderer,
    QgsTextBufferSettings,
    QgsTextFormat,
    QgsVectorLayer,
    QgsVectorLayerSimpleLabeling,
)

from ...core.dataset.decisions import REJECTED
from ...core.review.colours import STATUS_COLOURS, Colour
from .footprints import TOP_SORT_KEY, fill_category, load_on_completion

LABEL_POINTS, LABEL_DISTANCE_MM = 8, 1.5


def show_failed_sites(path: Path, context: QgsProcessingContext) -> None:
    layer = QgsVectorLayer(
        f"{path}|geometrytype=Polygon", f"{path.parent.name} sites without patches"
    )
    if layer.featureCount() > 0:  # the place of a damaged file is not known
        load_on_completion(style_failed_sites(layer), context, TOP_SORT_KEY + 1)


def style_failed_sites(layer: Any) -> Any:
    """Hatch, mark and name polygons with the fields `site` and `reason`. Return the layer."""
    colour = STATUS_COLOURS[REJECTED]
    category: Any = fill_category("", colour, 255, "", "b_diagonal")
    symbol, marker = category.symbol().clone(), QgsCentroidFillSymbolLayer()
    marker.setSubSymbol(site_marker("triangle", colour))
    symbol.appendSymbolLayer(marker)
    layer.setRenderer(QgsSingleSymbolRenderer(symbol))
    # A map tip is HTML, and a reason can quote a file's name.
    escaped_reason = "replace(\"reason\", array('&', '<'), array('&amp;', '&lt;'))"
    layer.setMapTipTemplate(f'<b>[% "site" %]</b><br>[% {escaped_reason} %]')
    return with_site_names(layer)


def site_marker(shape: str, colour: Colour) -> Any:
    style = {"name": shape, "color": ",".join(map(str, colour)), "outline_color": "white"}
    return QgsMarkerSymbol.createSimple(style | {"size": "3"})


def with_site_names(layer: Any) -> Any:
    """Label a layer's features with their sites' names, and return it."""
    settings, text_format, halo = QgsPalLayerSettings(), QgsTextFormat(), QgsTextBufferSettings()
    halo.setEnabled(True)
    text_format.setBuffer(halo)
    text_format.setSize(LABEL_POINTS)
    settings.setFormat(text_format)
    settings.fieldName, settings.dist = "site", LABEL_DISTANCE_MM
    layer.setLabeling(QgsVectorLayerSimpleLabeling(settings))
    layer.setLabelsEnabled(True)
    layer.setDisplayExpression('"site"')
    layer.updateExtents()
    return layer
