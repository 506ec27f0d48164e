"""The search results: a checkable list of scenes, linked to their footprints on the map."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from qgis.PyQt.QtCore import QItemSelection, QItemSelectionModel, QSignalBlocker, Qt, pyqtSignal
from qgis.PyQt.QtWidgets import QAbstractItemView, QHeaderView, QTreeWidget, QTreeWidgetItem

from ...processing_provider.bridge.features import to_python_value
from ...processing_provider.styling.footprints import outline_renderer, outline_selection
from ..context import PluginContext
from ..memory_layers import mark_display_only
from ..widgets.basic import icon, plain_tooltip, tr
from ..widgets.controls import check_state

SEARCH_ROLE = "search"  # tags the map layer of results; not a Qt item role
DATE, PLATFORM, CLOUD, STATUS = range(4)  # column indexes
SCENE_ID_ROLE = Qt.ItemDataRole.UserRole
STATUS_ICONS = {"acquired": "mIconSuccess", "failed": "mIconCritical"}


class SceneList(QTreeWidget):
    ticks_changed = pyqtSignal()

    def __init__(self, plugin: PluginContext) -> None:
        super().__init__()
        self._plugin, self._layer_id, self._is_syncing = plugin, "", False
        self.scenes: dict[str, dict[str, Any]] = {}  # attributes by scene ID
        self.statuses: Mapping[str, tuple[str, str]] = {}  # (status, reason) by scene ID
        self.setAccessibleName(tr("Scenes"))
        self.setHeaderLabels([tr("Date"), tr("Satellite"), tr("Cloud %"), tr("Status")])
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        header: Any = self.header()
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setResizeContentsPrecision(20)
        self.setSortingEnabled(True)
        self.sortByColumn(DATE, Qt.SortOrder.AscendingOrder)
        self.itemChanged.connect(lambda *_: self.ticks_changed.emit())
        self.itemSelectionChanged.connect(self._select_on_map)
        plugin.on_close(self.clear_scenes)

    @property
    def layer(self) -> Any:
        return self._plugin.project.mapLayer(self._layer_id)

    @property
    def rows(self) -> list[Any]:
        return [self.topLevelItem(index) for index in range(self.topLevelItemCount())]

    @property
    def ticked_ids(self) -> list[str]:
        """The IDs of the checked scenes."""
        rows = [row for row in self.rows if row.checkState(DATE) == Qt.CheckState.Checked]
        return [row.data(DATE, SCENE_ID_ROLE) for row in rows]

    @property
    def selected_ids(self) -> list[str]:
        """The IDs of the highlighted scenes."""
        return [row.data(DATE, SCENE_ID_ROLE) for row in self.selectedItems()]

    def ids_with_status(self, status: str) -> list[str]:
        """Return the IDs of the listed scenes with this download status, such as "failed"."""
        ids = [scene_id for scene_id, (actual, _) in self.statuses.items() if actual == status]
        return [scene_id for scene_id in ids if scene_id in self.scenes]

    def clear_scenes(self) -> None:
        self.scenes, self.statuses, self._layer_id = {}, {}, ""
        self.clear()
        self._plugin.remove_layers(SEARCH_ROLE)

    def show_scenes(self, layer: Any) -> None:
        """List the features of a search's result layer, and add the layer to the map."""
        self.clear_scenes()
        field_names, rows = layer.fields().names(), []
        orbits = {"ascending": tr("Asc."), "descending": tr("Desc.")}
        for feature in layer.getFeatures():
            scene = dict(zip(field_names, map(to_python_value, feature.attributes()), strict=True))
            self.scenes[scene["id"]] = scene | {"feature": feature.id()}
            row = QTreeWidgetItem([scene["date"], (scene["platform"] or "").title()])
            rows.append(row)
            row.setData(DATE, SCENE_ID_ROLE, scene["id"])
            cloud = None if scene["cloud"] is None else round(scene["cloud"])
            row.setData(CLOUD, Qt.ItemDataRole.DisplayRole, orbits.get(scene["orbit"], cloud))
            row.setCheckState(DATE, check_state(False))
            for column in (DATE, PLATFORM, CLOUD):
                row.setToolTip(column, plain_tooltip(scene["id"]))
        is_radar = any(scene["orbit"] for scene in self.scenes.values())
        header: Any = self.headerItem()
        header.setText(CLOUD, tr("Orbit") if is_radar else tr("Cloud %"))
        self.addTopLevelItems(rows)
        layer.setRenderer(outline_renderer())
        layer.setName(tr("Scenes found"))
        outline_selection(layer)
        self._plugin.add_on_top(mark_display_only(layer, SEARCH_ROLE))
        self._layer_id = layer.id()
        layer.selectionChanged.connect(self._select_in_list)

    def show_statuses(self, statuses: Mapping[str, tuple[str, str]]) -> None:
        titles = {
            "acquired": tr("Fetched"),
            "failed": tr("Failed"),
            "pending": tr("Waiting"),
            "filtered": tr("Left out"),
        }
        self.statuses = statuses
        with QSignalBlocker(self):
            for row in self.rows:
                status, reason = statuses.get(row.data(DATE, SCENE_ID_ROLE), ("", ""))
                status_icon = icon(STATUS_ICONS[status]) if status in STATUS_ICONS else None
                row.setText(STATUS, titles.get(status, ""))
                row.setData(STATUS, Qt.ItemDataRole.DecorationRole, status_icon)
                row.setToolTip(STATUS, plain_tooltip(reason))

    def tick(self, is_ticked: bool, rows: list[Any] | None = None) -> None:
        """Check or uncheck `rows`, or by default all rows."""
        with QSignalBlocker(self):
            for row in self.rows if rows is None else rows:
                row.setCheckState(DATE, check_state(is_ticked))
        self.ticks_changed.emit()

    def keyPressEvent(self, event: Any) -> None:
        """Toggle all selected rows on Space, whichever column the cursor is in."""
        if event.key() == Qt.Key.Key_Space and self.selected_ids:
            all_ticked = set(self.selected_ids) <= set(self.ticked_ids)
            self.tick(not all_ticked, self.selectedItems())
        else:
            super().keyPressEvent(event)

    def _select_on_map(self) -> None:
        if self.layer is not None and not self._is_syncing:
            self._is_syncing = True
            feature_ids = [self.scenes[scene_id]["feature"] for scene_id in self.selected_ids]
            self.layer.selectByIds(feature_ids)
            self._is_syncing = False

    def _select_in_list(self) -> None:
        if self._is_syncing or self.layer is None:
            return
        feature_ids = set(self.layer.selectedFeatureIds())
        selection = QItemSelection()
        for row in reversed(self.rows):
            if self.scenes[row.data(DATE, SCENE_ID_ROLE)]["feature"] in feature_ids:
                selection.select(self.indexFromItem(row), self.indexFromItem(row, STATUS))
                self.scrollToItem(row)
        self._is_syncing = True
        model: Any = self.selectionModel()
        model.select(selection, QItemSelectionModel.SelectionFlag.ClearAndSelect)
        self._is_syncing = False
