"""Single keys that act on the map, without taking typing away from any field."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from qgis.gui import QgsLayerTreeView
from qgis.PyQt import sip
from qgis.PyQt.QtCore import QEvent, QObject, Qt
from qgis.PyQt.QtWidgets import QAbstractItemView, QApplication, QListWidget

from ..context import PluginContext

Action = Callable[[], Any]
# Not Shift, since some keyboards need it for the digits.
COMMAND_MODIFIERS = (
    Qt.KeyboardModifier.ControlModifier
    | Qt.KeyboardModifier.AltModifier
    | Qt.KeyboardModifier.MetaModifier
)


class MapKeys(QObject):
    """Handles keys while the map has the focus, or has the mouse and nothing is being typed.

    It watches only the focused widget. A filter on the whole application would slow QGIS down.
    """

    def __init__(
        self, plugin: PluginContext, parent: QObject, action_for: Callable[[int], Action | None]
    ) -> None:
        """`action_for` returns what a key does, or None to leave the key to QGIS."""
        super().__init__(parent)
        self._canvas, self._action_for = plugin.canvas, action_for
        self._watched: Any = None
        application: Any = QApplication.instance()
        plugin.connect(application.focusChanged, lambda: self._watch(QApplication.focusWidget()))
        plugin.on_close(lambda: self._watch(None))
        self._watch(QApplication.focusWidget())

    def eventFilter(self, watched: QObject | None, event: Any) -> bool:
        if event.type() not in (QEvent.Type.ShortcutOverride, QEvent.Type.KeyPress):
            return False
        is_for_map = watched is self._canvas or self._canvas.underMouse()
        if not is_for_map or event.modifiers() & COMMAND_MODIFIERS:
            return False
        if (action := self._action_for(event.key())) is None:
            return False
        event.accept()
        if event.type() == QEvent.Type.KeyPress:
            action()
        return True

    def _watch(self, widget: Any) -> None:
        if self._watched is not None and not sip.isdeleted(self._watched):
            self._watched.removeEventFilter(self)
        self._watched = None
        if widget is not None and (widget is self._canvas or not _takes_typing(widget)):
            self._watched = widget
            widget.installEventFilter(self)


def _takes_typing(widget: Any) -> bool:
    if QApplication.activeModalWidget() is not None:
        return True
    if isinstance(widget, QAbstractItemView):
        # A click on a layer, a drafted block or a suspected fault leaves the focus in its list.
        return not isinstance(widget, QgsLayerTreeView | QListWidget)
    return bool(widget.testAttribute(Qt.WidgetAttribute.WA_InputMethodEnabled))
