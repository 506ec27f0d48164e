"""How each class is shared out between the splits."""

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
    amounts: dict[str, float]  # by standing
    caption: str


class SplitChart(QWidget):
    """Each bar is one whole class, so a rare class reads as well as a common one."""

    def __init__(self) -> None:
        super().__init__()
        self.bars: list[Bar] = []

    def set_table(self, table: PatchTable, pictures: Thumbnails) -> None:
        standings, balance = table.statuses, table.class_balance()
        counts = {standing: float((standings == standing).sum()) for standing in STATUSES}
        units = {
            "pixels": tr("{} pixels"),
            "objects": tr("{} objects"),
            "patches": tr("{} patches"),
        }
        self.bars = [Bar(tr("All patches"), None, counts, f"{len(table):,}")]
        for number, name in table.classes.items():
            amounts = {standing: balance[standing][number] for standing in STATUSES}
            remark = units[table.unit].format(f"{sum(amounts.values()):,.0f}")
            if lacking := [split for split in SPLITS if counts[split] and not amounts[split]]:
                remark = tr("{}; none in {}").format(remark, ", ".join(lacking))
            self.bars.append(Bar(name, pictures.colours[number], amounts, remark))
        self.setAccessibleName(tr("Classes per split"))
        self.setAccessibleDescription("\n".join(f"{bar.title}: {bar.caption}" for bar in self.bars))
        self.setFixedHeight(
            round((len(self.bars) * LINES_PER_BAR + 1.5) * self.fontMetrics().height())
        )
        self.update()

    def paintEvent(self, event: Any) -> None:
        painter, line = QPainter(self), self.fontMetrics().height()
        left = 0.0
        for standing, title in status_titles().items():
            if self.bars and self.bars[0].amounts[standing]:
                left = (
                    self._draw_legend_item(
                        painter, left, 0, STATUS_COLOURS[standing], title, self.width()
                    )
                    + line
                )
        for index, bar in enumerate(self.bars):
            top = (1.5 + index * LINES_PER_BAR) * line
            painter.setPen(self.palette().text().color())
            painter.drawText(QRectF(0, top, self.width(), line), RIGHT, bar.caption)
            room = self.width() - self.fontMetrics().horizontalAdvance(bar.caption) - 2 * line
            self._draw_legend_item(painter, 0, top, bar.colour, bar.title, room)
            self._draw_bar(painter, top + line, bar.amounts)

    def _draw_legend_item(
        self,
        painter: QPainter,
        left: float,
        top: float,
        colour: Colour | None,
        title: str,
        room: int,
    ) -> float:
        """Draw a colour with its name, and return where they end."""
        metrics, line = self.fontMetrics(), self.fontMetrics().height()
        if colour:
            painter.fillRect(QRectF(left, top + line / 5, line * 0.6, line * 0.6), QColor(*colour))
            left += line * 0.8
        title = metrics.elidedText(title, Qt.TextElideMode.ElideRight, room)
        painter.drawText(QRectF(left, top, self.width(), line), LEFT, title)
        return left + metrics.horizontalAdvance(title)

    def _draw_bar(self, painter: QPainter, top: float, amounts: dict[str, float]) -> None:
        total, left, line = sum(amounts.values()) or 1, 0.0, self.fontMetrics().height()
        painter.fillRect(QRectF(0, top, self.width(), line), QColor(128, 128, 128, 50))
        for standing, amount in amounts.items():
            part, colour = (
                QRectF(left, top, self.width() * amount / total, line),
                STATUS_COLOURS[standing],
            )
            painter.fillRect(part, QColor(*colour))
            if (
                self.fontMetrics().horizontalAdvance(share := f"{amount / total:.0%}")
                < part.width()
            ):
                painter.setPen(QColor("black" if colour[1] > 115 else "white"))
                painter.drawText(part, Qt.AlignmentFlag.AlignCenter, share)
            left = part.right()
