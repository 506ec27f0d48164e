"""Small widgets and layout helpers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from html import escape
from itertools import pairwise
from typing import Any

from qgis.core import QgsApplication
from qgis.gui import QgsScrollArea
from qgis.PyQt.QtCore import QCoreApplication, Qt, QTimer
from qgis.PyQt.QtGui import QIcon
from qgis.PyQt.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLayout,
    QPushButton,
    QSizePolicy,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

from ...core.remedies import FrontEnd, text_for

SPACING = 4
# A message level is its RGB colour, which is drawn translucent to suit light and dark themes.
ERROR, WARNING, HINT = "220,50,47", "240,160,0", "60,140,220"
ZERO_WIDTH_SPACE = "\u200b"


def tr(text: str) -> str:
    return QCoreApplication.translate("@default", text)


def dock_text(message: str | Exception) -> str:
    """Return a message or error as text, with any advice in it worded for the dock."""
    return text_for(message, FrontEnd.DOCK)


def patches_text(count: int) -> str:
    return tr("1 patch") if count == 1 else tr("{} patches").format(f"{count:,}")


def icon(name: str) -> QIcon:
    return QgsApplication.getThemeIcon(f"/{name}.svg")


def plain_tooltip(text: str) -> str:
    """Return a word-wrapped tooltip with HTML escaped."""
    return f"<p style='white-space:pre-wrap'>{escape(text)}</p>" if text else ""


def tool_button(
    icon_or_name: str | QIcon, title: str, action: Callable[[], Any] | None
) -> QToolButton:
    """Return a flat button. The icon may be given by its name in QGIS's theme."""
    widget = QToolButton()
    widget.setIcon(icon(icon_or_name) if isinstance(icon_or_name, str) else icon_or_name)
    widget.setToolTip(title)
    widget.setAccessibleName(title)
    widget.setAutoRaise(True)
    widget.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    if action:
        widget.clicked.connect(lambda _checked: action())
    return widget


def button(title: str, action: Callable[[], Any], icon_name: str = "") -> QPushButton:
    widget = QPushButton(icon(icon_name) if icon_name else QIcon(), title)
    widget.clicked.connect(lambda _checked: action())
    return widget


def allow_shrinking(combo: Any) -> None:
    """Keep a combo box's long items from widening the dock."""
    combo.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    combo.setMinimumContentsLength(4)
    combo.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)


def row(*widgets: QWidget | None) -> QWidget:
    """Return a container with the widgets side by side. None adds a stretch."""
    container = QWidget()
    _fill_layout(QHBoxLayout(container), widgets, margin=0)
    return container


def column(*widgets: QWidget | None) -> QWidget:
    container = QWidget()
    set_column_layout(container, *widgets, margin=0)
    return container


def set_column_layout(parent: QWidget, *widgets: QWidget | None, margin: int = 6) -> QVBoxLayout:
    """Lay the widgets out vertically in `parent`. None adds a stretch."""
    layout = QVBoxLayout(parent)
    _fill_layout(layout, widgets, margin)
    return layout


class _SteadyScrollArea(QgsScrollArea):
    """A scroll area whose content stays in place when it grows, even if scrolled to the end."""

    def resizeEvent(self, event: Any) -> None:
        content: Any = self.widget()
        offset = self.verticalScrollBar().value()  # type: ignore[union-attr]
        filled = content.height() - content.contentsMargins().bottom()
        padding = max(offset + event.size().height() - filled, 0) if offset else 0
        content.setContentsMargins(0, 0, 0, padding)
        super().resizeEvent(event)


def scroll_area(content: QWidget) -> QgsScrollArea:
    area = _SteadyScrollArea()
    area.setWidgetResizable(True)
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setWidget(content)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    return area


def single_shot_timer(parent: Any, milliseconds: int, action: Callable[[], Any]) -> QTimer:
    """Return a debounce timer: several `start` calls in a row give one call of `action`."""
    timer = QTimer(parent)
    timer.setSingleShot(True)
    timer.setInterval(milliseconds)
    timer.timeout.connect(action)
    return timer


def set_tab_order(top: QWidget) -> None:
    """Make the Tab key follow the layout. By default it follows the order of creation."""
    widgets = [w for w in _in_layout_order(top) if w.focusPolicy() != Qt.FocusPolicy.NoFocus]
    for first, second in pairwise(widgets):
        QWidget.setTabOrder(first, second)


class PlainLabel(QLabel):
    """A word-wrapped label that never renders HTML, since it often shows names from user files."""

    def __init__(self, text: str = "") -> None:
        super().__init__(text)
        self.setWordWrap(True)
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setMinimumWidth(1)


class MessageLabel(PlainLabel):
    """A hint, warning or error beside a control. It is hidden while empty."""

    def __init__(self) -> None:
        super().__init__()
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.message, self.level = "", HINT
        self.hide()

    def set_message(self, lines: str | Exception | Iterable[str] = "", level: str = ERROR) -> None:
        """Show a message at a level. Without arguments, clear it."""
        texts = [lines] if isinstance(lines, str | Exception) else lines
        message = "\n".join(map(dock_text, texts))
        if (message, level) == (self.message, self.level):
            return
        self.message, self.level = message, level
        self.setText(re.sub(r"([/\\])", rf"\1{ZERO_WIDTH_SPACE}", message))  # lets paths wrap
        self.setStyleSheet(f"QLabel {{ {self.style_sheet()} }}")
        self.setVisible(bool(message))

    def style_sheet(self) -> str:
        colour = self.level
        return f"background: rgba({colour},45); border-left: 3px solid rgb({colour}); padding: 3px"


def _fill_layout(layout: QBoxLayout, widgets: Iterable[QWidget | None], margin: int) -> None:
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(SPACING)
    for child in widgets:
        if child is None:
            layout.addStretch(1)
        else:
            layout.addWidget(child)


def _in_layout_order(item: Any) -> Iterable[QWidget]:
    if isinstance(item, QgsScrollArea):
        yield from _in_layout_order(item.widget())
    elif isinstance(item, QLayout):
        children: list[Any] = [item.itemAt(index) for index in range(item.count())]
        for child in children:
            widget = child.widget()
            yield from _in_layout_order(child.layout() if widget is None else widget)
    elif isinstance(item, QWidget):
        yield item
        yield from _in_layout_order(item.layout())
