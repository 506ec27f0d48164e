"""Messages that can be closed, and the widgets that keep them from moving a form."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from qgis.gui import QgsScrollArea
from qgis.PyQt.QtCore import QEvent, QSize, Qt, pyqtSignal
from qgis.PyQt.QtWidgets import QFrame, QSizePolicy, QWidget

from .basic import ERROR, MessageLabel, set_column_layout, tool_button, tr

CLOSE_BUTTON_SIZE = 20
MAX_LINES = 6  # of a MessageList, which scrolls beyond them


class Banner(MessageLabel):
    """A message with a close button. It stays closed until it changes. An error has no button."""

    closed = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.close_button = tool_button("mIconClose", tr("Close this message"), self._close)
        self.close_button.setFixedSize(CLOSE_BUTTON_SIZE, CLOSE_BUTTON_SIZE)
        self.close_button.setParent(self)

    def set_message(self, lines: str | Exception | Iterable[str] = "", level: str = ERROR) -> None:
        self.close_button.setVisible(level != ERROR)
        super().set_message(lines, level)

    def resizeEvent(self, event: Any) -> None:
        super().resizeEvent(event)
        self.close_button.move(self.width() - CLOSE_BUTTON_SIZE, 1)

    def style_sheet(self) -> str:
        space = f"; padding-right: {CLOSE_BUTTON_SIZE}px" if self.level != ERROR else ""
        return super().style_sheet() + space

    def _close(self) -> None:
        self.hide()
        self.closed.emit()


class MessageList(QgsScrollArea):
    """A form's messages, kept in view below it. It is as high as they are, up to MAX_LINES."""

    def __init__(self) -> None:
        super().__init__()
        self._content = QWidget()
        self._layout = set_column_layout(self._content, margin=0)
        self.setWidget(self._content)
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def add(self, *widgets: QWidget) -> None:
        for widget in widgets:
            self._layout.addWidget(widget)

    def sizeHint(self) -> QSize:
        return QSize(0, min(self._full_height(), MAX_LINES * self.fontMetrics().lineSpacing()))

    def minimumSizeHint(self) -> QSize:
        return self.sizeHint()

    def viewportEvent(self, event: Any) -> bool:
        if event.type() in (QEvent.Type.LayoutRequest, QEvent.Type.Resize):
            # Left to itself, a scroll bar would stay, since it makes the lines wrap.
            policy, fits = Qt.ScrollBarPolicy, self._full_height() == self.sizeHint().height()
            self.setVerticalScrollBarPolicy(
                policy.ScrollBarAlwaysOff if fits else policy.ScrollBarAlwaysOn
            )
            self.updateGeometry()
        return super().viewportEvent(event)

    def _full_height(self) -> int:
        return max(self._layout.totalHeightForWidth(self.width()), 0)
