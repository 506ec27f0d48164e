"""Access to the running QGIS, and cleanup of everything that the dock adds to it.

A layer's role is a custom property that says what the dock created it for.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from html import escape
from itertools import count
from pathlib import Path
from typing import Any

from qgis.core import (
    Qgis,
    QgsCoordinateTransform,
    QgsGeometry,
    QgsLayerTreeLayer,
    QgsProcessingContext,
    QgsProject,
    QgsRasterLayer,
)
from qgis.gui import QgsRubberBand
from qgis.PyQt import sip
from qgis.PyQt.QtCore import QCoreApplication, QObject, QStandardPaths, QTimer
from qgis.PyQt.QtGui import QColor

from ..core.remedies import FrontEnd, text_for
from ..processing_provider.provider import NAME
from ..processing_provider.versions import POLYGON, CsError
from .worker import SerialWorker

ROLE_PROPERTY = "patchmill/role"  # marks the layers and groups that the dock creates
RESULT_ROLE = "result"  # of the layers that the Predict tab adds
DISPLAY_ONLY_ROLES = ("review", "search", "trial", "folder")  # never offered as inputs
STATUS_MS = 4000


class PluginContext:
    """Wraps `iface` and the project.

    Signal connections, threads, timers and canvas items made through it are released by `close`.
    """

    def __init__(self, iface: Any) -> None:
        self.iface, self.canvas = iface, iface.mapCanvas()
        self.project: Any = QgsProject.instance()
        self._cleanup = ExitStack()
        self.busy_checks: list[Callable[[], bool]] = []  # one for each worker, timer and job runner

    @property
    def is_idle(self) -> bool:
        return not any(is_busy() for is_busy in self.busy_checks)

    def on_close(self, action: Callable[[], Any]) -> None:
        self._cleanup.callback(action)

    def close(self) -> None:
        self._cleanup.close()

    def connect(self, signal: Any, action: Callable[[], Any]) -> None:
        """Connect `action`, without the signal's arguments, until the dock closes."""
        self.connect_with_args(signal, lambda *_: action())

    def connect_with_args(self, signal: Any, action: Callable[..., Any]) -> None:
        signal.connect(action)
        self.on_close(lambda: signal.disconnect(action))

    def create_worker(self) -> SerialWorker:
        worker = SerialWorker()
        self.on_close(worker.close)
        self.busy_checks.append(lambda: worker.is_busy)
        return worker

    def timer(self, parent: QObject, milliseconds: int, action: Callable[[], Any]) -> QTimer:
        """Return a debounce timer: several `start` calls in a row give one call of `action`."""
        timer = QTimer(parent)
        timer.setSingleShot(True)
        timer.setInterval(milliseconds)
        timer.timeout.connect(action)
        self.on_close(timer.stop)
        self.busy_checks.append(timer.isActive)
        return timer

    def rubber_band(self, colour: QColor, *, fill: int = 0, width: int = 2) -> Any:
        """Return a polygon rubber band on the canvas. `fill` is the fill's alpha, 0 to 255."""
        band = QgsRubberBand(self.canvas, POLYGON)
        band.setStrokeColor(colour)
        band.setFillColor(QColor(colour.red(), colour.green(), colour.blue(), fill))
        band.setWidth(width)
        self.on_close(lambda: None if sip.isdeleted(band) else sip.delete(band))
        return band

    def notify(self, message: str | Exception, level: Any = Qgis.MessageLevel.Success) -> None:
        text = escape(text_for(message, FrontEnd.DOCK), quote=False)
        self.iface.messageBar().pushMessage(NAME, text, level)

    def warn(self, message: str | Exception) -> None:
        self.notify(message, Qgis.MessageLevel.Warning)

    def show_status(self, text: str) -> None:
        """Show a short note in QGIS's status bar, for a few seconds."""
        self.iface.statusBarIface().showMessage(text, STATUS_MS)

    def processing_context(self) -> QgsProcessingContext:
        context = QgsProcessingContext()
        context.setProject(self.project)
        return context

    def input_layers(self) -> list[Any]:
        """Return the layers that can be inputs, in legend order."""
        layers = filter(None, (node.layer() for node in self.project.layerTreeRoot().findLayers()))
        return [layer for layer in layers if layer.isValid() and not is_display_only(layer)]

    def add_on_top(self, layer: Any, group: Any = None) -> Any:
        """Add a layer at the top of the legend or of `group`, and return its tree node."""
        self.project.addMapLayer(layer, False)
        return (self.project.layerTreeRoot() if group is None else group).insertLayer(0, layer)

    def hide_layer(self, layer: Any) -> None:
        if (node := self.project.layerTreeRoot().findLayer(layer)) is not None:
            node.setItemVisibilityChecked(False)

    def hide_predictions(self, chosen: Any = None) -> None:
        """Hide the maps that the dock predicted, and a `chosen` layer, which cover the imagery."""
        results = self.layers_with_role(RESULT_ROLE)
        maps = [layer for layer in results if isinstance(layer, QgsRasterLayer)]
        for layer in maps if chosen is None else [*maps, chosen]:
            self.hide_layer(layer)

    def imagery_insert_index(self) -> int:
        """Return the layer tree index just above the topmost imagery, so labels stay on top."""
        nodes = self.project.layerTreeRoot().children()
        for index, node in enumerate(nodes):
            layer: Any = node.layer() if isinstance(node, QgsLayerTreeLayer) else None
            is_raster = isinstance(layer, QgsRasterLayer)
            if is_raster and layer.customProperty(ROLE_PROPERTY) != RESULT_ROLE:
                return index
        return len(nodes)

    def layers_with_role(self, role: str) -> list[Any]:
        layers = self.project.mapLayers().values()
        return [layer for layer in layers if layer.customProperty(ROLE_PROPERTY) == role]

    def remove_layers(self, role: str) -> None:
        """Remove the layers and groups of a role, including those loaded from a saved project."""
        if ids := [layer.id() for layer in self.layers_with_role(role)]:
            self.project.removeMapLayers(ids)
            self.canvas.refresh()
        for group in _nested_groups(self.project.layerTreeRoot()):
            if group.customProperty(ROLE_PROPERTY) == role:  # move the user's layers out of it
                parent = group.parent()
                children = [node.clone() for node in group.children()]
                parent.insertChildNodes(parent.children().index(group), children)
                parent.removeChildNode(group)

    @contextmanager
    def keeping_dirty_state(self) -> Iterator[None]:
        """Keep changes made inside the block from marking the project as modified."""
        was_dirty = self.project.isDirty()
        yield
        # Flush the layer tree's queued canvas updates, which would set the dirty flag later.
        QCoreApplication.sendPostedEvents(self.iface.layerTreeCanvasBridge())
        self.project.setDirty(was_dirty)

    @property
    def crs(self) -> Any:
        return self.canvas.mapSettings().destinationCrs()

    def transformed(self, geometry: QgsGeometry, source: Any, target: Any) -> QgsGeometry:
        """Return a copy in the `target` CRS, or an empty geometry if the transform fails."""
        copy = QgsGeometry(geometry)
        with suppress(CsError):
            copy.transform(QgsCoordinateTransform(source, target, self.project))
            return copy
        return QgsGeometry()

    def view_extent(self, crs: Any) -> Any:
        view = QgsGeometry.fromRect(self.canvas.extent()).densifyByCount(8)
        return self.transformed(view, self.crs, crs).boundingBox()

    def zoom_to(
        self, shape: QgsGeometry, crs: Any, factor: float = 1.2, least_side: float = 0
    ) -> None:
        """Show `factor` times a shape's extent, and at least `least_side` units of its CRS."""
        box = shape.boundingBox()
        box.scale(factor)
        box.grow(max(least_side - max(box.width(), box.height()), 0) / 2)
        on_map = self.transformed(QgsGeometry.fromRect(box), crs, self.crs)
        if not on_map.isEmpty():
            self.canvas.setExtent(on_map.boundingBox())
            self.canvas.refresh()

    @property
    def home(self) -> Path:
        """The default folder for new files: the project's home, or else one in Documents."""
        documents = QStandardPaths.StandardLocation.DocumentsLocation
        fallback = Path(QStandardPaths.writableLocation(documents)) / NAME
        return Path(self.project.homePath() or fallback)

    def unused_path(self, stem: str, suffix: str = "") -> Path:
        """Return a path in `home` that does not exist yet, numbered if necessary."""
        paths = (self.home / (f"{stem}_{n}{suffix}" if n > 1 else stem + suffix) for n in count(1))
        return next(path for path in paths if not path.exists())

    def resolve(self, typed: str) -> Path:
        """Return a path that the user has typed or pasted. A relative one starts at `home`."""
        return self.home / Path(typed.strip('"')).expanduser()

    def stored_path(self, path: str) -> str:
        """Return a path as the project stores it: usually relative to the project file."""
        return str(self.project.writePath(path)) if path else ""

    def full_path(self, stored: str) -> str:
        """Return the absolute path for one that `stored_path` returned."""
        return str(self.project.readPath(stored)) if stored else ""


def is_display_only(layer: Any) -> bool:
    return layer.customProperty(ROLE_PROPERTY) in DISPLAY_ONLY_ROLES


def _nested_groups(node: Any) -> Iterator[Any]:
    """Yield all groups below a layer tree node, children first."""
    for group in node.findGroups():
        yield from _nested_groups(group)
        yield group
