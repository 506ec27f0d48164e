"""A stand-in for `iface` and QGIS's main window, made of real QGIS widgets."""

from qgis.core import QgsProject
from qgis.gui import QgsLayerTreeMapCanvasBridge, QgsMapCanvas, QgsMessageBar, QgsStatusBar
from qgis.PyQt import sip
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtGui import QFont
from qgis.PyQt.QtWidgets import QAction, QMainWindow, QMenu


class Window(QMainWindow):
    currentLayerChanged = pyqtSignal(object)  # noqa: N815

    def __init__(self):
        super().__init__()
        canvas, bar, status, menu = QgsMapCanvas(), QgsMessageBar(), QgsStatusBar(), QMenu(self)
        bridge = QgsLayerTreeMapCanvasBridge(QgsProject.instance().layerTreeRoot(), canvas, canvas)
        bridge.setAutoSetupOnFirstLayer(False)
        self.setCentralWidget(canvas)
        self.toolbar, self.active = self.addToolBar(""), None
        self.mapCanvas, self.messageBar = lambda: canvas, lambda: bar
        self.layerTreeCanvasBridge = lambda: bridge
        self.statusBarIface, self.rasterMenu = lambda: status, lambda: menu
        self.addToolBarIcon, self.removeToolBarIcon = (
            self.toolbar.addAction,
            self.toolbar.removeAction,
        )
        for name in ("actionMapTips", "actionAddFeature", "actionSelectRectangle"):
            setattr(self, name, lambda action=QAction(self): action)  # noqa: B008
        self.setFont(QFont(self.font().family(), 10))  # the largest common default size
        self.resize(1366, 700)

    def mainWindow(self):
        return self

    def activeLayer(self):
        return None if self.active is None or sip.isdeleted(self.active) else self.active

    def setActiveLayer(self, layer):
        self.active = layer
        self.currentLayerChanged.emit(layer)

    def messages(self):
        return [item.text() for item in self.messageBar().items()]
