"""A bar chart of each class's distribution over the splits."""

from __future__ import annotations

from typing import Any, NamedTuple

from qgis.PyQt.QtCore import QRectF, Qt
from qgis.PyQt.QtGui import QColor, QPainter
from qgis.PyQt.QtWidgets import QWidget

from ...core.dataset.split_lists import SPLITS
from ...core.review.colours import STATUS_COLOURS, Colour
from ...core.review.table import STATUSES, PatchTable
from ...core.review.thumbnails import Thumbnails
from ..widgets.basic import tr
from .renderers import status_titles

LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
LINES_PER_BAR = 2.5


class Bar(NamedTuple):
    title: str
    colour: Colour | None
    amounts: dict[str, float]  # by status: a split, none or rejected
    caption: str


class SplitChart(QWidget):
    """Each bar spans 100% of its class, so rare classes are as readable as common ones."""

    def __init__(self) -> None:
        super().__init__()
        self.bars: list[Bar] = []

    def set_table(self, table: PatchTable, thumbnails: Thumbnails) -> None:
        statuses, balance = table.statuses, table.class_balance()
        counts = {status: float((statuses == status).sum()) for status in STATUSES}
        units = {
            "pixels": tr("{} pixels"),
            "objects": tr("{} objects"),
            "patches": tr("{} patches"),
        }
        self.bars = [Bar(tr("All patches"), None, counts, f"{len(table):,}")]
        for number, name in table.classes.items():
            amounts = {status: balance[status][number] for status in STATUSES}
            caption = units[table.unit].format(f"{sum(amounts.values()):,.0f}")
            if absent_from := [split for split in SPLITS if counts[split] and not amounts[split]]:
                caption = tr("{}; none in {}").format(caption, ", ".join(absent_from))
            self.bars.append(Bar(name, thumbnails.colours[number], amounts, caption))
        self.setAccessibleName(tr("Classes per split"))
        self.setAccessibleDescription("\n".join(f"{bar.title}: {bar.caption}" for bar in self.bars))
        self.setFixedHeight(
            round((len(self.bars) * LINES_PER_BAR + 1.5) * self.fontMetrics().height())
        )
        self.update()

    def paintEvent(self, event: Any) -> None:
        painter = QPainter(self)
        line_height = self.fontMetrics().height()
        left = 0.0
        for status, title in status_titles().items():
            if self.bars and self.bars[0].amounts[status]:
                colour = STATUS_COLOURS[status]
                right = self._draw_legend_item(painter, left, 0, colour, title, self.width())
                left = right + line_height
        for index, bar in enumerate(self.bars):
            top = (1.5 + index * LINES_PER_BAR) * line_height
            painter.setPen(self.palette().text().color())
            painter.drawText(QRectF(0, top, self.width(), line_height), RIGHT, bar.caption)
            max_width = (
                self.width() - self.fontMetrics().horizontalAdvance(bar.caption) - 2 * line_height
            )
            self._draw_legend_item(painter, 0, top, bar.colour, bar.title, max_width)
            self._draw_bar(painter, top + line_height, bar.amounts)

    def _draw_legend_item(
        self,
        painter: QPainter,
        left: float,
        top: float,
        colour: Colour | None,
        title: str,
        max_width: int,
    ) -> float:
        """Draw a colour swatch and its title, and return the x at which they end."""
        metrics = self.fontMetrics()
        line_height = self.fontMetrics().height()
        if colour:
            painter.fillRect(
                QRectF(left, top + line_height / 5, line_height * 0.6, line_height * 0.6),
                QColor(*colour),
            )
            left += line_height * 0.8
        title = metrics.elidedText(title, Qt.TextElideMode.ElideRight, max_width)
        painter.drawText(QRectF(left, top, self.width(), line_height), LEFT, title)
        return left + metrics.horizontalAdvance(title)

    def _draw_bar(self, painter: QPainter, top: float, amounts: dict[str, float]) -> None:
        total = sum(amounts.values()) or 1
        left = 0.0
        line_height = self.fontMetrics().height()
        painter.fillRect(QRectF(0, top, self.width(), line_height), QColor(128, 128, 128, 50))
        for status, amount in amounts.items():
            part = QRectF(left, top, self.width() * amount / total, line_height)
            colour = STATUS_COLOURS[status]
            painter.fillRect(part, QColor(*colour))
            share = f"{amount / total:.0%}"
            if self.fontMetrics().horizontalAdvance(share) < part.width():
                is_light = colour[1] > 115  # green stands in for luminance
                painter.setPen(QColor("black" if is_light else "white"))
                painter.drawText(part, Qt.AlignmentFlag.AlignCenter, share)
            left = part.right()
