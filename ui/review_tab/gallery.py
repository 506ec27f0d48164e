"""The gallery of patch thumbnails. A worker thread reads only the visible ones.

`with_targets` means that the labels (masks, boxes or class names) are drawn over the imagery.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from qgis.PyQt.QtCore import (
    QItemSelection,
    QItemSelectionModel,
    QModelIndex,
    QRect,
    QSize,
    QStringListModel,
    Qt,
    pyqtSignal,
)
from qgis.PyQt.QtGui import QColor, QImage, QPen, QPixmap
from qgis.PyQt.QtWidgets import QAbstractItemView, QListView, QStyle, QStyledItemDelegate, QToolTip

from ...core.dataset.decisions import REJECTED
from ...core.evaluation.run import format_score
from ...core.evaluation.stored import StoredEvaluation
from ...core.grid import Array
from ...core.review.colours import STATUS_COLOURS
from ...core.review.table import PatchTable
from ...core.review.thumbnails import GAP, Thumbnails
from ...core.tasks.base import Overlay
from ..context import PluginContext
from ..widgets.basic import dock_text, plain_tooltip, tr
from .renderers import status_titles

MIN_THUMBNAIL_SIZE = 100
MARGIN = 3
MAX_CACHED_THUMBNAILS = 600
UNSCORED_DIMMING = 4  # so that it does not look as if the model had found nothing
SelectionFlag = QItemSelectionModel.SelectionFlag


class Gallery(QListView):
    """A grid of thumbnails. It uses QStringListModel, as a Python model is slow on many rows."""

    selection_edited = pyqtSignal(list)  # patch indices, when the user changes the selection

    def __init__(self, plugin: PluginContext, patch_tooltip: Callable[[int], str]) -> None:
        super().__init__()
        self._worker = plugin.create_worker()
        self._patch_tooltip = patch_tooltip
        self.table: PatchTable | None = None
        self.patches: Array = np.zeros(0, int)  # patch index by row
        self._thumbnails: Thumbnails | None = None
        self.with_targets = True
        self.scores: StoredEvaluation | None = None  # if set, predictions are beside the labels
        self._is_syncing = False
        self.thumbnail_size = MIN_THUMBNAIL_SIZE
        self._cache: OrderedDict[int, QPixmap | str] = OrderedDict()  # a string is an error
        self._load_timer = plugin.timer(self, 10, self._load_visible)
        self._model = QStringListModel(self)
        self.setModel(self._model)
        self.setItemDelegate(_ThumbnailDelegate(self))
        self.setAccessibleName(tr("Patches"))
        self.setFlow(QListView.Flow.LeftToRight)
        self.setWrapping(True)
        self.setUniformItemSizes(True)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setVerticalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        self.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self._selection = cast("Any", self.selectionModel())
        self._selection.selectionChanged.connect(self._emit_selection)
        self._viewport: Any = self.viewport()

    @property
    def _panels(self) -> int:
        """The number of images that an item has side by side."""
        return (self._thumbnails.panels if self._thumbnails else 1) * (2 if self.scores else 1)

    @property
    def item_size(self) -> QSize:
        width = self._panels * (self.thumbnail_size + GAP) - GAP
        height = self.thumbnail_size + self.fontMetrics().height() + 2
        return QSize(width + 2 * MARGIN, height + 2 * MARGIN)

    def set_thumbnails(
        self, table: PatchTable | None, thumbnails: Thumbnails | None, *, with_targets: bool
    ) -> None:
        self.table = table
        self._thumbnails = thumbnails
        self.with_targets = with_targets
        self._fit_items()
        self._clear_cache()

    def set_scores(self, scores: StoredEvaluation | None) -> None:
        if scores is not self.scores:
            self.scores = scores
            self._fit_items()
            self._clear_cache()

    def set_patches(self, patches: Array) -> None:
        if self.table is None or not np.array_equal(patches, self.patches):
            self._is_syncing, self.patches = True, patches
            names = self.table.names if self.table else []
            self._model.setStringList([names[patch] for patch in patches.tolist()])
            self._is_syncing = False
        self._viewport.update()

    def select_patches(self, patches: Sequence[int]) -> None:
        """Select patches and scroll to the first, without emitting `selection_edited`."""
        rows = np.flatnonzero(np.isin(self.patches, patches))
        selection, index = QItemSelection(), self._model.index
        runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1) if len(rows) else []
        for run in runs:  # each is a range of consecutive rows
            selection.select(index(int(run[0])), index(int(run[-1])))
        self._is_syncing = True
        self._selection.select(selection, SelectionFlag.ClearAndSelect)
        if len(rows):
            self._selection.setCurrentIndex(index(int(rows[0])), SelectionFlag.NoUpdate)
            self.scrollTo(index(int(rows[0])))
        self._is_syncing = False

    def thumbnail(self, patch: int) -> QPixmap | str | None:
        """Return a cached thumbnail or its error. If there is neither, schedule loading."""
        if patch in self._cache:
            self._cache.move_to_end(patch)
            return self._cache[patch]
        if not self._load_timer.isActive():
            self._load_timer.start()
        return None

    def tooltip_for(self, patch: int) -> str:
        error = self._cache.get(patch)
        return self._patch_tooltip(patch) + (f"\n{error}" if isinstance(error, str) else "")

    def resizeEvent(self, event: Any) -> None:
        self._fit_items()
        super().resizeEvent(event)

    def _fit_items(self) -> None:
        """Resize the thumbnails so that the columns fill the width."""
        panels, available_width = self._panels, self._viewport.width() - 1
        padding = 2 * MARGIN + (panels - 1) * GAP
        min_size = MIN_THUMBNAIL_SIZE if panels == 1 else MIN_THUMBNAIL_SIZE * 3 // 4
        columns = max(available_width // (min_size * panels + padding), 1)
        side = max((available_width // columns - padding) // panels, 16)
        if side != self.thumbnail_size:
            self.thumbnail_size = side
            self._clear_cache()
        self.setGridSize(self.item_size)
        if bar := self.verticalScrollBar():
            bar.setSingleStep(self.thumbnail_size // 3)

    def _clear_cache(self) -> None:
        self._worker.cancel()
        self._cache.clear()
        self._viewport.update()

    def _load_visible(self) -> None:
        """Load the visible thumbnails, and cancel those that were scrolled out of view."""
        self._worker.cancel()
        top, size = self.verticalOffset(), self.item_size
        columns = max((self._viewport.width() - 1) // size.width(), 1)
        first_row = top // size.height()
        last_row = (top + self._viewport.height()) // size.height()
        visible = self.patches[first_row * columns : (last_row + 1) * columns].tolist()
        side = round(self.thumbnail_size * self.devicePixelRatioF())
        for patch in (p for p in visible if self._thumbnails and p not in self._cache):
            work = partial(
                _render_thumbnail, self._thumbnails, patch, side, self.with_targets, self.scores
            )
            on_loaded = partial(self._on_loaded, patch)
            self._worker.submit(work, on_result=on_loaded, on_error=on_loaded)

    def _on_loaded(self, patch: int, result: Any) -> None:
        is_image = isinstance(result, QImage)
        self._cache[patch] = QPixmap.fromImage(result) if is_image else dock_text(result)
        if len(self._cache) > MAX_CACHED_THUMBNAILS:
            self._cache.popitem(last=False)
        for row in np.flatnonzero(self.patches == patch).tolist():
            self._viewport.update(self.visualRect(self._model.index(row)))

    def _emit_selection(self) -> None:
        if not self._is_syncing:
            ranges = self._selection.selection()
            runs = [self.patches[part.top() : part.bottom() + 1] for part in ranges]
            self.selection_edited.emit(np.concatenate(runs).tolist() if runs else [])


class _ThumbnailDelegate(QStyledItemDelegate):
    """Paints a thumbnail above a caption with the patch's split and number."""

    def __init__(self, gallery: Gallery) -> None:
        super().__init__(gallery)
        self._gallery, self._titles = gallery, status_titles()

    def sizeHint(self, option: Any, index: QModelIndex) -> QSize:
        return self._gallery.item_size

    def helpEvent(self, event: Any, view: Any, option: Any, index: QModelIndex) -> bool:
        if index.isValid():
            text = self._gallery.tooltip_for(int(self._gallery.patches[index.row()]))
            QToolTip.showText(event.globalPos(), plain_tooltip(text), view)
        return index.isValid()

    def paint(self, painter: Any, option: Any, index: QModelIndex) -> None:
        gallery, table = self._gallery, self._gallery.table
        if table is None or index.row() >= len(gallery.patches):
            return
        patch = int(gallery.patches[index.row()])
        palette = option.palette
        is_selected = bool(option.state & QStyle.StateFlag.State_Selected)
        content_rect = option.rect.adjusted(MARGIN, MARGIN, -MARGIN, -MARGIN)
        frame = QRect(
            content_rect.left(), content_rect.top(), content_rect.width(), gallery.thumbnail_size
        )
        status = table.status(patch)
        painter.save()
        if is_selected:
            painter.fillRect(option.rect, palette.highlight())
        painter.setPen((palette.highlightedText() if is_selected else palette.text()).color())
        thumbnail = gallery.thumbnail(patch)
        if isinstance(thumbnail, QPixmap):
            painter.drawPixmap(frame, thumbnail)
        else:
            painter.fillRect(frame, QColor(128, 128, 128, 50))
            text = tr("Unreadable") if thumbnail else ""  # a string is an error, None is loading
            painter.drawText(frame, Qt.AlignmentFlag.AlignCenter, text)

        has_patch_level_classes = table.unit == "patches"
        label_frame = frame.adjusted(0, 0, -frame.width() // 2 if gallery.scores else 0, 0)
        if has_patch_level_classes and gallery.with_targets:
            _draw_strip(painter, label_frame, ", ".join(table.class_names(patch)), is_at_top=False)
        if gallery.scores:
            right = frame.adjusted(frame.width() // 2, 0, 0, 0)
            error = gallery.scores.errors.get(patch)
            text = tr("not scored") if error is None else format_score(error)
            _draw_strip(painter, right, text, is_at_top=False)
        _draw_strip(painter, frame, table.sites[table.site_indices[patch]].name, is_at_top=True)

        caption = content_rect.adjusted(0, gallery.thumbnail_size + 2, 0, 0)
        colour = QColor(*STATUS_COLOURS[status])
        painter.fillRect(QRect(caption.left(), caption.top() + 2, 5, caption.height() - 4), colour)
        caption.adjust(8, 0, 0, 0)
        arrow = "" if table.verdicts[patch] in ("", REJECTED) else "→ "  # marks a moved patch
        painter.drawText(caption, Qt.AlignmentFlag.AlignLeft, arrow + self._titles[status])
        number = index.data().partition(".")[0].rpartition("_")[2].lstrip("0") or "0"
        painter.drawText(caption, Qt.AlignmentFlag.AlignRight, number)
        if status == REJECTED:
            painter.fillRect(frame, QColor(0, 0, 0, 130))
            painter.setPen(QPen(colour, 2))
            painter.drawLine(frame.topLeft(), frame.bottomRight())
            painter.drawLine(frame.topRight(), frame.bottomLeft())
        painter.restore()


def _draw_strip(painter: Any, frame: QRect, text: str, *, is_at_top: bool) -> None:
    """Draw a line of text over a thumbnail."""
    metrics, strip = painter.fontMetrics(), frame.adjusted(2, 2, -2, -2)
    spare_height = strip.height() - metrics.height()
    strip.adjust(0, 0 if is_at_top else spare_height, 0, -spare_height if is_at_top else 0)
    # The names of sites often differ only at their ends.
    mode = Qt.TextElideMode.ElideMiddle if is_at_top else Qt.TextElideMode.ElideRight
    text = metrics.elidedText(text, mode, strip.width())
    painter.save()
    painter.fillRect(strip, QColor(0, 0, 0, 150 if text else 0))
    painter.setPen(QColor("white"))
    painter.drawText(strip, Qt.AlignmentFlag.AlignCenter, text)
    painter.restore()


def _render_thumbnail(
    thumbnails: Any, patch: int, side: int, with_targets: bool, scores: StoredEvaluation | None
) -> QImage:
    pixels = thumbnails.draw(patch, side, with_targets=with_targets)
    if scores:
        is_scored = patch in scores.errors
        found = thumbnails.draw(
            patch, side, overlay=scores.overlay(patch) if is_scored else Overlay()
        )
        gap = np.full((side, GAP, 3), 255, np.uint8)
        pixels = np.hstack([pixels, gap, found if is_scored else found // UNSCORED_DIMMING])
    height, width, _ = pixels.shape
    data = pixels.tobytes()  # QImage does not own this buffer, hence the copy
    return QImage(data, width, height, 3 * width, QImage.Format.Format_RGB888).copy()
