"""The layers that mark a collection's sites, which can be too small to see at its full extent.

A failed site is one for which a run got no patches.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import shapely
from qgis.core import (
    QgsCategorizedSymbolRenderer,
    QgsCentroidFillSymbolLayer,
    QgsMarkerSymbol,
    QgsPalLayerSettings,
    QgsRendererCategory,
    QgsSingleSymbolRenderer,
    QgsTextBufferSettings,
    QgsTextFormat,
    QgsVectorLayerSimpleLabeling,
)

from ...core import crs
from ...core.dataset.decisions import REJECTED
from ...core.formats.geopackage import to_wkb
from ...core.host import Host
from ...core.review.colours import SPLIT_COLOURS, STATUS_COLOURS, Colour
from ...core.review.table import NO_SPLIT, PatchTable
from ...processing_provider.bridge.features import crs_from_string
from ...processing_provider.styling.footprints import fill_category
from ..memory_layers import add_features, memory_layer
from ..widgets.basic import tr
from .footprints import REVIEW_ROLE

VISIBLE_PATCH_METRES = 0.008  # on the screen; the markers are hidden once patches are this large
LABEL_POINTS, LABEL_DISTANCE_MM = 8, 1.5


def sites_layer(table: PatchTable) -> Any:
    """Return a layer with a point for each site, coloured by the split that it is assigned to."""
    fields = "site:string", "split:string", "patches:integer"
    layer = memory_layer(tr("Sites"), REVIEW_ROLE, crs_from_string(table.crs), fields, "Point")
    centres, attributes = [], []
    for site, rows in zip(table.sites, table.site_rows, strict=True):
        if (
            len(rings := table.rings[rows])
            and np.isfinite(centre := rings[:, :4].mean((0, 1))).all()
        ):
            centres.append(centre)
            attributes.append([site.name, site.site_split or NO_SPLIT, len(rings)])
    points = to_wkb(np.asarray(shapely.points(np.reshape(centres, (-1, 2)))))
    add_features(layer.dataProvider(), zip(points, attributes, strict=True), Host())

    splits = {split for _, split, _ in attributes}
    categories = [
        QgsRendererCategory(split, _marker("circle", colour), split or tr("site"))
        for split, colour in SPLIT_COLOURS.items()
        if split in splits
    ]
    layer.setRenderer(QgsCategorizedSymbolRenderer("split", categories))
    if table.crs and centres:
        ring = table.rings[table.is_located][0]
        side = np.hypot(*((ring[1] - ring[0]) * crs.metres_per_unit(table.crs, ring[0, 1])))
        layer.setMaximumScale(float(side) / VISIBLE_PATCH_METRES)
        layer.setMinimumScale(0)
        layer.setScaleBasedVisibility(True)
    return _with_names(layer)


def failed_sites_layer(table: PatchTable) -> Any:
    """Return a layer with the outline of each failed site whose place is known."""
    wgs84, fields = crs_from_string(crs.WGS84), ("site:string", "reason:string")
    layer = memory_layer(tr("Sites without patches"), REVIEW_ROLE, wgs84, fields, "Polygon")
    sites = [site for site in table.failed_sites if len(site.outline or ()) > 3]
    outlines = to_wkb([shapely.Polygon(site.outline) for site in sites])
    attributes = ([site.name, site.reason] for site in sites)
    add_features(layer.dataProvider(), zip(outlines, attributes, strict=True), Host())

    colour = STATUS_COLOURS[REJECTED]
    category: Any = fill_category("", colour, 255, "", "b_diagonal")
    symbol, marker = category.symbol().clone(), QgsCentroidFillSymbolLayer()
    marker.setSubSymbol(_marker("triangle", colour))
    symbol.appendSymbolLayer(marker)
    layer.setRenderer(QgsSingleSymbolRenderer(symbol))
    # A map tip is HTML, and a reason can quote a file's name.
    escaped_reason = "replace(\"reason\", array('&', '<'), array('&amp;', '&lt;'))"
    layer.setMapTipTemplate(f'<b>[% "site" %]</b><br>[% {escaped_reason} %]')
    return _with_names(layer)


def _marker(shape: str, colour: Colour) -> Any:
    style = {"name": shape, "color": ",".join(map(str, colour)), "outline_color": "white"}
    return QgsMarkerSymbol.createSimple(style | {"size": "3"})


def _with_names(layer: Any) -> Any:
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
