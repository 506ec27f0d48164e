"""The layer of patch footprints, and its map tip. A feature's ID is its patch index plus one."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
from qgis.core import QgsExpression, QgsExpressionFunction

from ...core.dataset.decisions import REJECTED
from ...core.errors import PatchmillError
from ...core.grid import Array
from ...core.host import Host
from ...core.review.table import PatchTable
from ...core.review.thumbnails import data_uri
from ...processing_provider.bridge.features import crs_from_string
from ...processing_provider.styling.footprints import outline_selection
from ..context import PluginContext
from ..memory_layers import add_features, memory_layer
from ..widgets.basic import dock_text, tr

MAP_TIP_FUNCTION = "patchmill_tip"
REVIEW_ROLE = "review"  # tags the map layers and the group that the Review tab creates
WKB_HEADER = struct.pack("<BIII", 1, 3, 1, 5)  # little-endian, a polygon, one ring, five points
EMPTY_WKB = struct.pack("<BII", 1, 3, 0)
FIELDS = (
    "split:string",
    "status:string",
    "name:string",
    "class:string",
    "class_id:integer",
    "label_share:double",
    "missing_share:double",
    "error:double(0,0)",  # not rounded
)


class MapTip(QgsExpressionFunction):
    """The expression function that returns the HTML of a patch's map tip."""

    def __init__(
        self, plugin: PluginContext, get_content: Callable[[int], tuple[Array, str] | None]
    ) -> None:
        """`get_content` returns a patch's thumbnail and caption."""
        help_text = "Returns the thumbnail of a patch in Patchmill's Review tab, as HTML."
        super().__init__(MAP_TIP_FUNCTION, 1, "Custom", help_text)
        self._get_content = get_content
        QgsExpression.registerFunction(self)
        plugin.on_close(lambda: QgsExpression.unregisterFunction(self.name()))

    def func(self, values: Any, context: Any, parent: Any, node: Any) -> str:
        try:
            content = self._get_content(values[0]) if isinstance(values[0], int) else None
        except PatchmillError as error:
            return escape(dock_text(error))
        if content is None:
            return ""
        pixels, text = content
        height, width, _ = pixels.shape
        caption = escape(text).replace("\n", "<br>")
        return f'<img src="{data_uri(pixels)}" width="{width}" height="{height}"><br>{caption}'


def empty_footprints(table: PatchTable) -> Any:
    fields = FIELDS if table.is_single else (*FIELDS, "site:string")
    layer = memory_layer(tr("Patches"), REVIEW_ROLE, crs_from_string(table.crs), fields, "Polygon")
    layer.setDisplayExpression('"name"')
    layer.setMapTipTemplate(f"[% {MAP_TIP_FUNCTION}($id - 1) %]")
    outline_selection(layer)
    return layer


def fill_footprints(layer: Any, table: PatchTable, host: Host) -> None:
    """Add a feature for each patch to a layer from `empty_footprints`."""
    class_ids = table.main_classes.tolist()
    columns: list[Sequence[Any]] = [
        *_decision_columns(table, slice(None)),
        table.names,
        [table.classes.get(class_id) for class_id in class_ids],
        class_ids,
        table.label_shares.tolist(),
        table.missing_shares.tolist(),
        [None] * len(table),
    ]
    if not table.is_single:
        columns.append([table.sites[site].name for site in table.site_indices.tolist()])
    attributes = map(list, zip(*columns, strict=True))
    # Making the WKB with shapely would make a large dataset open 10% slower.
    outlines = [WKB_HEADER + ring.tobytes() for ring in table.rings.astype("<f8")]
    for patch in np.flatnonzero(~table.is_located):  # it still needs a feature, to keep the IDs
        outlines[patch] = EMPTY_WKB
    add_features(layer.dataProvider(), zip(outlines, attributes, strict=True), host)


def show_decisions(layer: Any, table: PatchTable, patches: Sequence[int]) -> None:
    """Update the `split` and `status` attributes of these patches' features."""
    rows = zip(patches, *_decision_columns(table, list(patches)), strict=True)
    changes = {patch + 1: {0: split, 1: status} for patch, split, status in rows}
    layer.dataProvider().changeAttributeValues(changes)
    layer.triggerRepaint()


def show_errors(layer: Any, errors: Mapping[int, float | None]) -> None:
    """Update the `error` attribute of these patches' features."""
    field = layer.fields().indexOf("error")
    changes = {patch + 1: {field: error} for patch, error in errors.items()}
    layer.dataProvider().changeAttributeValues(changes)


def _decision_columns(table: PatchTable, patches: Any) -> tuple[list[str], list[str]]:
    """Return the `split` and `status` attributes. `patches` is a list of indices or a slice."""
    verdicts = table.verdicts[patches]  # the user's decisions: a split, REJECTED, or "" for none
    statuses = np.select([verdicts == "", verdicts == REJECTED], ["kept", REJECTED], "moved")
    return table.splits[patches].tolist(), statuses.tolist()
