"""The map tool that draws a rectangle or a polygon."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from qgis.core import QgsGeometry, QgsPointXY
from qgis.gui import QgsMapTool
from qgis.PyQt.QtCore import QEvent, QObject, QPoint, Qt
from qgis.PyQt.QtGui import QColor

from ...processing_provider.versions import POLYGON
from ..context import PluginContext
from .basic import tool_button, tr

MIN_DRAG_PIXELS = 4  # a shorter drag is a click
LEFT_BUTTON = Qt.MouseButton.LeftButton
UNDO_KEYS = (Qt.Key.Key_Backspace, Qt.Key.Key_Delete)
FINISH_KEYS = (Qt.Key.Key_Return, Qt.Key.Key_Enter)


class DrawTool(QgsMapTool):
    """Draws a rectangle (drag, or click twice) or a polygon (end with a right click or Enter)."""

    def __init__(
        self,
        plugin: PluginContext,
        title: str,
        on_drawn: Callable[[QgsGeometry], Any],
        *,
        is_rectangle: bool,
    ) -> None:
        """`on_drawn` receives the shape in the canvas CRS, and returns true to keep drawing."""
        super().__init__(plugin.canvas)
        self._plugin = plugin
        self._on_drawn = on_drawn
        self._is_rectangle = is_rectangle
        self._rubber_band = plugin.rubber_band(QColor(255, 60, 0), fill=40)
        self._points: list[QgsPointXY] = []
        self._previous_tool: Any = None
        self._hint = (
            tr("Drag a rectangle on the map. Esc cancels.")
            if is_rectangle
            else tr("Click the corners. Right-click ends, Backspace undoes, Esc cancels.")
        )
        icon_name = "mActionRectangleExtent" if is_rectangle else "mActionCapturePolygon"
        self.toggle_button = tool_button(icon_name, f"{title}\n{self._hint}", self._toggle)
        self.toggle_button.setCheckable(True)
        self.setCursor(Qt.CursorShape.CrossCursor)
        plugin.connect(plugin.project.cleared, self.stop)
        plugin.on_close(self._dispose)

    def stop(self) -> None:
        """Deactivate this tool, and restore the previous one."""
        canvas, previous = self._plugin.canvas, self._previous_tool
        if canvas.mapTool() is self:
            canvas.unsetMapTool(self)
            if previous is not None and not isinstance(previous, DrawTool):
                canvas.setMapTool(previous)

    def activate(self) -> None:
        super().activate()
        self.toggle_button.setChecked(True)
        self._plugin.canvas.installEventFilter(self)
        self._plugin.canvas.setFocus()
        self._plugin.iface.statusBarIface().showMessage(self._hint)

    def deactivate(self) -> None:
        self._set_points([])
        self.toggle_button.setChecked(False)
        self._plugin.canvas.removeEventFilter(self)
        self._plugin.iface.statusBarIface().clearMessage()
        super().deactivate()

    def canvasPressEvent(self, event: Any) -> None:
        if event.button() == Qt.MouseButton.RightButton:
            self._finish([] if self._is_rectangle else self._points)
        elif event.button() == LEFT_BUTTON and not (self._is_rectangle and self._points):
            self._set_points([*self._points, event.mapPoint()])

    def canvasMoveEvent(self, event: Any) -> None:
        self._set_points(self._points, event.mapPoint())

    def canvasReleaseEvent(self, event: Any) -> None:
        if self._is_rectangle and self._points and event.button() == LEFT_BUTTON:
            drag = event.pixelPoint() - self.toCanvasCoordinates(self._points[0])
            if min(abs(drag.x()), abs(drag.y())) >= MIN_DRAG_PIXELS:
                self._finish(self._corners(event.mapPoint()))

    def canvasDoubleClickEvent(self, event: Any) -> None:
        if not self._is_rectangle and len(self._points) > 2:
            self._finish(self._points)
        else:
            self.canvasPressEvent(event)

    def eventFilter(self, watched: QObject | None, event: Any) -> bool:
        """Handle the tool's keys first: QGIS would delete selected features on Backspace."""
        is_key = event.type() in (QEvent.Type.ShortcutOverride, QEvent.Type.KeyPress)
        if not is_key or event.key() not in (Qt.Key.Key_Escape, *UNDO_KEYS, *FINISH_KEYS):
            return False
        event.accept()
        if event.type() == QEvent.Type.ShortcutOverride:
            return True
        if event.key() in UNDO_KEYS:
            self._set_points(self._points[:-1])
        elif event.key() in FINISH_KEYS:
            self._finish(self._points)
        else:
            self.stop()
        return True

    def _toggle(self) -> None:
        if self._plugin.canvas.mapTool() is self:
            self.stop()
        else:
            self._previous_tool = self._plugin.canvas.mapTool()
            self._plugin.canvas.setMapTool(self)

    def _corners(self, opposite: QgsPointXY) -> list[QgsPointXY]:
        """Return the corners of a rectangle that is upright on screen, even on a rotated map."""
        first = self._points[0]
        if self._plugin.canvas.rotation():
            start, end = self.toCanvasCoordinates(first), self.toCanvasCoordinates(opposite)
            second = self.toMapCoordinates(QPoint(end.x(), start.y()))
            last = self.toMapCoordinates(QPoint(start.x(), end.y()))
        else:
            second, last = QgsPointXY(opposite.x(), first.y()), QgsPointXY(first.x(), opposite.y())
        return [first, second, opposite, last]

    def _set_points(self, points: list[QgsPointXY], cursor: QgsPointXY | None = None) -> None:
        """Set the clicked points, and redraw the outline through them and the cursor."""
        self._points = outline = points
        if points and cursor is not None:
            outline = self._corners(cursor) if self._is_rectangle else [*points, cursor]
        self._rubber_band.reset(POLYGON)
        for point in outline:
            self._rubber_band.addPoint(point)

    def _finish(self, points: list[QgsPointXY]) -> None:
        shape = QgsGeometry.fromPolygonXY([points]) if len(points) > 2 else QgsGeometry()
        self._set_points([])
        has_area = not shape.isEmpty() and shape.makeValid().area() > 0
        keep_drawing = has_area and self._on_drawn(shape)
        if not keep_drawing:
            self.stop()

    def _dispose(self) -> None:
        self.stop()
        self.deleteLater()  # the canvas owns the tool, and would keep it alive
