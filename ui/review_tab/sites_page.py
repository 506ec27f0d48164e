"""The Sites page: the sites of a collection, and why some of them have no patches."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem, QWidget

from ...core import crs
from ...core.dataset.split_lists import SPLITS
from ...core.review.table import PatchTable
from ..widgets.basic import (
    HINT,
    WARNING,
    MessageLabel,
    dock_text,
    icon,
    plain_tooltip,
    set_column_layout,
    tr,
)
from .map_layers import DatasetLayers


class SitesPage(QWidget):
    """Lists the failed sites with their reasons, and then the others with their patch counts."""

    site_opened = pyqtSignal(int)  # the index of a site whose patches the user wants to see

    def __init__(self, map_layers: DatasetLayers) -> None:
        super().__init__()
        self._map_layers = map_layers
        self._table: PatchTable | None = None
        self.detail = MessageLabel()
        self.tree = cast("Any", QTreeWidget())
        self.tree.setHeaderLabels([tr("Site"), *SPLITS])
        self.tree.setRootIsDecorated(False)
        self.tree.setUniformRowHeights(True)
        self.tree.setAccessibleName(tr("Sites"))
        header = self.tree.header()
        header.setStretchLastSection(False)
        header.setDefaultSectionSize(7 * self.fontMetrics().horizontalAdvance("0"))
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.tree.currentItemChanged.connect(lambda item, _: self._show_site(item))
        self.tree.itemActivated.connect(lambda item, _: self._open_site(item))
        set_column_layout(self, self.tree, self.detail, margin=4)

    def set_table(self, table: PatchTable | None) -> None:
        self._table = None  # so that clearing the list does not move the map
        self.tree.clear()
        self.detail.set_message(
            tr("Click a site to zoom to it, or double-click for its patches."), HINT
        )
        if table is None or table.is_single:
            return
        self._table = table
        for site in table.failed_sites:
            item = QTreeWidgetItem(self.tree, [f"{site.name}: {dock_text(site.reason)}"])
            item.setIcon(0, icon("mIconWarning"))
            item.setToolTip(0, plain_tooltip(dock_text(site.reason)))
            item.setFirstColumnSpanned(True)
        self.tree.addTopLevelItems([QTreeWidgetItem([site.name]) for site in table.sites])
        self.show_counts()

    def show_counts(self) -> None:
        """Show how many patches each site has in each split now."""
        if (table := self._table) is None:
            return
        statuses, first_row = table.statuses, len(table.failed_sites)
        for column, split in enumerate(SPLITS, 1):
            counts = np.bincount(table.site_indices[statuses == split], minlength=len(table.sites))
            for row, count in enumerate(counts.tolist(), first_row):
                self.tree.topLevelItem(row).setText(column, f"{count:,}" if count else "")

    def _show_site(self, item: Any) -> None:
        if (table := self._table) is None or item is None:
            return
        row = self.tree.indexOfTopLevelItem(item)
        if row >= len(table.failed_sites):
            self.detail.set_message()
            self._map_layers.zoom_to_site(row - len(table.failed_sites))
            return
        site = table.failed_sites[row]
        self.detail.set_message(f"{site.name}: " + site.reason, WARNING)
        self._map_layers.zoom_to_points(np.reshape(site.outline or [], (-1, 2)), crs.WGS84)

    def _open_site(self, item: Any) -> None:
        row = self.tree.indexOfTopLevelItem(item)
        if self._table is not None and row >= len(self._table.failed_sites):
            self.site_opened.emit(row - len(self._table.failed_sites))
