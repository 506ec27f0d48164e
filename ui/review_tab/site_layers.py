"""The layers that mark a collection's sites, which can be too small to see at its full extent.

A failed site is one for which a run got no patches.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import shapely
from qgis.core import (
    QgsCategorizedSymbolRenderer,
    QgsRendererCategory,
)

from ...core import crs
from ...core.formats.geopackage import to_wkb
from ...core.host import Host
from ...core.review.colours import SPLIT_COLOURS
from ...core.review.table import NO_SPLIT, PatchTable
from ...processing_provider.bridge.features import crs_from_string
from ...processing_provider.styling.sites import site_marker, style_failed_sites, with_site_names
from ..memory_layers import add_features, memory_layer
from ..widgets.basic import dock_text, tr
from .footprints import REVIEW_ROLE
from .renderers import patch_scale

VISIBLE_PATCH_METRES = 0.008  # on the screen; the markers are hidden once patches are this large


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
        QgsRendererCategory(split, site_marker("circle", colour), split or tr("site"))
        for split, colour in SPLIT_COLOURS.items()
        if split in splits
    ]
    layer.setRenderer(QgsCategorizedSymbolRenderer("split", categories))
    if scale := patch_scale(table, VISIBLE_PATCH_METRES):
        layer.setMaximumScale(scale)
        layer.setMinimumScale(0)
        layer.setScaleBasedVisibility(True)
    return with_site_names(layer)


def failed_sites_layer(table: PatchTable) -> Any:
    """Return a layer with the outline of each failed site whose place is known."""
    wgs84, fields = crs_from_string(crs.WGS84), ("site:string", "reason:string")
    layer = memory_layer(tr("Sites without patches"), REVIEW_ROLE, wgs84, fields, "Polygon")
    sites = [site for site in table.failed_sites if len(site.outline or ()) > 3]
    outlines = to_wkb([shapely.Polygon(site.outline) for site in sites])
    attributes = ([site.name, dock_text(site.reason)] for site in sites)
    add_features(layer.dataProvider(), zip(outlines, attributes, strict=True), Host())
    return style_failed_sites(layer)
