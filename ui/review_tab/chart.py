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
LEGEND_LINES, LINES_PER_BAR = 1.5, 2.5  # heights, in lines of text


class Bar(NamedTuple):
    """One bar of the chart: a class, or all patches."""

    title: str
    colour: Colour | None
    counts: dict[str, float]  # pixels, objects or patches by status (split, no split, rejected)
    caption: str


class SplitChart(QWidget):
    """A stacked bar for each class. All have the same length, so rare classes stay readable."""

    def __init__(self) -> None:
        super().__init__()
        self.bars: list[Bar] = []

    def set_table(self, table: PatchTable, thumbnails: Thumbnails) -> None:
        statuses, balance = table.statuses, table.class_balance()
        patch_counts = {status: float((statuses == status).sum()) for status in STATUSES}
        units = {
            "pixels": tr("{} pixels"),
            "objects": tr("{} objects"),
            "patches": tr("{} patches"),
        }
        self.bars = [Bar(tr("All patches"), None, patch_counts, f"{len(table):,}")]
        for class_id, name in table.classes.items():
            counts = {status: balance[status][class_id] for status in STATUSES}
            caption = units[table.unit].format(f"{sum(counts.values()):,.0f}")
            if absent_from := [
                split for split in SPLITS if patch_counts[split] and not counts[split]
            ]:
                caption = tr("{}; none in {}").format(caption, ", ".join(absent_from))
            self.bars.append(Bar(name, thumbnails.colours[class_id], counts, caption))
        self.setAccessibleName(tr("Classes per split"))
        self.setAccessibleDescription("\n".join(f"{bar.title}: {bar.caption}" for bar in self.bars))
        lines = LEGEND_LINES + len(self.bars) * LINES_PER_BAR
        self.setFixedHeight(round(lines * self.fontMetrics().height()))
        self.update()

    def paintEvent(self, event: Any) -> None:
        painter = QPainter(self)
        line_height = self.fontMetrics().height()
        left = 0.0
        for status, title in status_titles().items():
            if self.bars and self.bars[0].counts[status]:
                rect = QRectF(left, 0, self.width(), line_height)
                left = _draw_title(painter, rect, STATUS_COLOURS[status], title) + line_height
        for index, bar in enumerate(self.bars):
            top = (LEGEND_LINES + index * LINES_PER_BAR) * line_height
            painter.setPen(self.palette().text().color())
            line = QRectF(0, top, self.width(), line_height)
            painter.drawText(line, RIGHT, bar.caption)
            caption_width = self.fontMetrics().horizontalAdvance(bar.caption) + 2 * line_height
            _draw_title(painter, line.adjusted(0, 0, -caption_width, 0), bar.colour, bar.title)
            _draw_bar(painter, line.translated(0, line_height), bar.counts)


def _draw_title(painter: QPainter, rect: QRectF, colour: Colour | None, title: str) -> float:
    """Draw a colour swatch and its title, and return the x at which they end."""
    metrics, height = painter.fontMetrics(), rect.height()
    if colour:
        swatch = QRectF(rect.left(), rect.top() + height / 5, height * 0.6, height * 0.6)
        painter.fillRect(swatch, QColor(*colour))
        rect = rect.translated(height * 0.8, 0)
    title = metrics.elidedText(title, Qt.TextElideMode.ElideRight, int(rect.width()))
    painter.drawText(rect, LEFT, title)
    return rect.left() + metrics.horizontalAdvance(title)


def _draw_bar(painter: QPainter, rect: QRectF, counts: dict[str, float]) -> None:
    total, left = sum(counts.values()) or 1, rect.left()
    painter.fillRect(rect, QColor(128, 128, 128, 50))
    for status, count in counts.items():
        segment = QRectF(left, rect.top(), rect.width() * count / total, rect.height())
        colour = STATUS_COLOURS[status]
        painter.fillRect(segment, QColor(*colour))
        share = f"{count / total:.0%}"
        if painter.fontMetrics().horizontalAdvance(share) < segment.width():
            is_light = colour[1] > 115  # the green channel approximates luminance
            painter.setPen(QColor("black" if is_light else "white"))
            painter.drawText(segment, Qt.AlignmentFlag.AlignCenter, share)
        left = segment.right()
