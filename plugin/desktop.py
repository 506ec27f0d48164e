"""The toolbar button and the Raster > Patchmill menu. The dock is created on first use."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from qgis.core import QgsApplication, QgsProject, QgsSettings
from qgis.PyQt.QtCore import QCoreApplication, QLocale, Qt, QTranslator
from qgis.PyQt.QtWidgets import QMenu

from ..core.install.doctor import missing_packages
from ..processing_provider.bridge.open_layers import LayerCloser
from ..processing_provider.provider import ICON, NAME, Provider
from ..processing_provider.styling.review import REVIEW_REQUESTS
from ..ui.dock import PROJECT_KEY, Dock
from ..ui.widgets.basic import single_shot_timer, tr

if TYPE_CHECKING:
    from qgis.gui import QgisInterface

TRANSLATIONS = ICON.parents[1] / "i18n"
DOCK_OPEN_KEY = "patchmill/dock_is_open"
DOCK_WIDTH = 380


class DesktopIntegration:
    """Adds the menu, the toolbar button and the dock to the QGIS window."""

    def __init__(self, iface: QgisInterface, provider: Provider) -> None:
        self._iface = cast("Any", iface)
        self._project = cast("Any", QgsProject.instance())
        self.dock: Dock | None = None
        self._layer_closer = LayerCloser(self._project)
        self._translator = QTranslator()
        locale = QLocale(QgsApplication.locale())
        if self._translator.load(locale, "patchmill", "_", str(TRANSLATIONS)):
            QCoreApplication.installTranslator(self._translator)

        self._menu = menu = QMenu(NAME, self._iface.rasterMenu())
        menu.setIcon(provider.icon())
        self.action = cast("Any", menu.addAction(provider.icon(), tr("Patchmill Panel")))
        self.action.setObjectName("PatchmillPanel")
        self.action.setCheckable(True)
        self.action.triggered.connect(self.show_dock)
        for group in provider.algorithms_by_group():
            menu.addSeparator()
            for algorithm in group:
                if action := menu.addAction(f"{algorithm.displayName()}…"):
                    action.triggered.connect(partial(self._open_algorithm, algorithm.id()))
        self._iface.rasterMenu().addMenu(menu)
        self._iface.addToolBarIcon(self.action)
        # Opening the dock removes layers, so a timer defers it until the project has loaded.
        timer = single_shot_timer(menu, 0, self._restore_dock)
        self._on_project_read = lambda _: timer.start()
        self._project.readProject.connect(self._on_project_read)
        # Queued, since Processing still uses the layer of footprints when it asks.
        REVIEW_REQUESTS.made.connect(self._review, Qt.ConnectionType.QueuedConnection)
        if QgsSettings().value(DOCK_OPEN_KEY, False, bool):
            self.show_dock()

    def show_dock(self, is_shown: bool = True) -> None:
        if self.dock is None:
            self.dock = Dock(self._iface)
            self.dock.openedStateChanged.connect(self.action.setChecked)
            self._iface.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, self.dock)
            self._iface.mainWindow().resizeDocks(
                [self.dock], [DOCK_WIDTH], Qt.Orientation.Horizontal
            )
        self.dock.setUserVisible(is_shown)
        self.action.setChecked(is_shown)

    def remove(self) -> None:
        QgsSettings().setValue(DOCK_OPEN_KEY, self.action.isChecked())
        self._project.readProject.disconnect(self._on_project_read)
        REVIEW_REQUESTS.made.disconnect(self._review)
        if self.dock is not None:
            self.dock.openedStateChanged.disconnect(self.action.setChecked)
            self._iface.removeDockWidget(self.dock)
            self.dock.shut_down()
            self.dock.deleteLater()
        self._layer_closer.remove()
        self._iface.removeToolBarIcon(self.action)
        self._iface.rasterMenu().removeAction(self._menu.menuAction())
        self._menu.deleteLater()
        QCoreApplication.removeTranslator(self._translator)

    def _restore_dock(self) -> None:
        """Open the dock for a project that used it, since only the dock fills the review layers."""
        if self.dock is None and self._project.readEntry(*PROJECT_KEY)[0]:
            self.show_dock()

    def _review(self, folder: Path, footprints_id: str) -> None:
        """Open a result of the Toolbox in Review, whose layers replace its plain footprints."""
        self._project.removeMapLayer(footprints_id)
        self.show_dock()
        cast("Dock", self.dock).tabs.open_in_review([folder])

    def _open_algorithm(self, algorithm_id: str, _checked: bool = False) -> None:
        from qgis import processing

        if missing_packages():
            self.show_dock()  # the dock offers to install them
        else:
            processing.execAlgorithmDialog(algorithm_id)
