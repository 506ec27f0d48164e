"""The buttons and shortcuts that reject or move patches. Decisions are saved in the background."""

from __future__ import annotations

from functools import partial
from typing import Any

from qgis.PyQt.QtCore import QEvent, QObject, Qt, pyqtSignal
from qgis.PyQt.QtGui import QColor, QIcon, QKeySequence, QPixmap
from qgis.PyQt.QtWidgets import QToolButton, QWidget

from ...core.dataset.decisions import REJECTED
from ...core.dataset.split_lists import SPLITS
from ...core.errors import DatasetError, PatchmillError
from ...core.host import Host
from ...core.review.colours import STATUS_COLOURS
from ...core.review.decide import review
from ...core.review.stamps import dataset_stamp
from ...core.review.table import PatchTable, SplitColumns
from ..context import PluginContext
from ..widgets.basic import dock_text, row, set_column_layout, tool_button, tr

Change = dict[int, str | None]  # decision by patch index; None clears it
SHORTCUTS = {
    Qt.Key.Key_X: REJECTED,
    Qt.Key.Key_Delete: REJECTED,
    Qt.Key.Key_R: None,
    **dict(zip((Qt.Key.Key_1, Qt.Key.Key_2, Qt.Key.Key_3), SPLITS, strict=True)),
}


class DecisionBar(QWidget):
    decided = pyqtSignal(list, bool)  # patch indices, is_undo_or_redo
    splits_changed = pyqtSignal(list)  # the patches that a saved move has affected in turn
    saved = pyqtSignal(object)  # a list of warnings
    failed = pyqtSignal(str)

    def __init__(self, plugin: PluginContext, tab: QWidget) -> None:
        """The shortcut keys work while `tab` is visible."""
        super().__init__()
        self._worker, self._tab = plugin.create_worker(), tab
        self._table: PatchTable | None = None
        self._selected: list[int] = []
        self._undo_stack: list[Change] = []
        self._redo_stack: list[Change] = []
        self._unsaved: dict[str, str | None] = {}  # decision by patch name
        self.buttons: dict[str | None, QToolButton] = {}
        reject_tip = tr("Leave out of the dataset (X)")
        self._add_button(REJECTED, "mActionDeleteSelected", tr("Reject"), reject_tip)
        self._add_button(None, "mActionRefresh", "", tr("Restore: clear the decision (R)"))
        for digit, split in enumerate(SPLITS, 1):
            swatch = QPixmap(5, 12)
            swatch.fill(QColor(*STATUS_COLOURS[split]))
            tip = tr("Move to {} ({})").format(split, digit)
            self._add_button(split, QIcon(swatch), split, tip)
            self.buttons[split].setIconSize(swatch.size())
        undo = partial(self._undo_or_redo, self._undo_stack, self._redo_stack)
        redo = partial(self._undo_or_redo, self._redo_stack, self._undo_stack)
        self.undo_button = tool_button("mActionUndo", tr("Undo (Ctrl+Z)"), undo)
        self.redo_button = tool_button("mActionRedo", tr("Redo"), redo)
        buttons = row(*self.buttons.values(), None, self.undo_button, self.redo_button)
        set_column_layout(self, buttons, margin=0)
        self.set_selected([])
        plugin.on_close(self.finish_saving)

    @property
    def is_busy(self) -> bool:
        return self._worker.is_busy

    def set_table(self, table: PatchTable | None) -> None:
        self.finish_saving()
        self._table = table
        self._undo_stack.clear()
        self._redo_stack.clear()
        self.set_selected([])

    def set_selected(self, patches: list[int]) -> None:
        self._selected = patches
        can_move = self._table is not None and bool(self._table.is_movable[patches].all())
        for decision, button in self.buttons.items():
            button.setEnabled(bool(patches) and (can_move or decision not in SPLITS))
        self.undo_button.setEnabled(bool(self._undo_stack))
        self.redo_button.setEnabled(bool(self._redo_stack))

    def finish_saving(self) -> None:
        """Block until all decisions are saved. Call before closing or running a job."""
        if self._unsaved:
            self._start_saving()
        if self._worker.is_busy:
            self._worker.wait()

    def eventFilter(self, watched: QObject | None, event: Any) -> bool:
        """Handle the decision keys before QGIS's own shortcuts see them."""
        if event.type() not in (QEvent.Type.ShortcutOverride, QEvent.Type.KeyPress):
            return False
        button = self._button_for(event) if self._tab.isVisible() else None
        if button is None:
            return False
        event.accept()
        if event.type() == QEvent.Type.KeyPress:
            button.click()
        return True

    def _button_for(self, event: Any) -> QToolButton | None:
        if event.matches(QKeySequence.StandardKey.Undo):
            return self.undo_button
        if event.matches(QKeySequence.StandardKey.Redo):
            return self.redo_button
        modifiers = Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.AltModifier
        is_shortcut = event.key() in SHORTCUTS and not event.modifiers() & modifiers
        return self.buttons[SHORTCUTS[event.key()]] if is_shortcut else None

    def _add_button(self, decision: str | None, icon: str | QIcon, text: str, tip: str) -> None:
        self.buttons[decision] = button = tool_button(icon, tip, partial(self._decide, decision))
        if text:
            button.setText(text)
            button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)

    def _decide(self, decision: str | None) -> None:
        selected = self._selected
        if inverse := self._apply(dict.fromkeys(selected, decision)):
            self._undo_stack.append(inverse)
            self._redo_stack.clear()
        self.decided.emit(selected, False)

    def _undo_or_redo(self, source: list[Change], target: list[Change]) -> None:
        """Apply the last change on the `source` stack, and push its inverse onto `target`."""
        change = source.pop()
        target.append(self._apply(change))
        self.decided.emit(list(change), True)

    def _apply(self, change: Change) -> Change:
        """Apply decisions to the table, queue them for saving, and return the inverse change."""
        if self._table is None:
            return {}
        inverse = self._table.apply_verdicts(change)
        self._unsaved |= {self._table.names[patch]: change[patch] for patch in inverse}
        if self._unsaved and not self._worker.is_busy:
            self._start_saving()
        return inverse

    def _start_saving(self) -> None:
        if self._table:
            decisions, self._unsaved = self._unsaved, {}
            work = partial(_save, self._table, decisions)
            self._worker.submit(work, partial(self._on_saved, self._table), self._on_save_failed)

    def _on_saved(self, table: PatchTable, result: tuple[SplitColumns, list[str]]) -> None:
        columns, warnings = result
        if self._unsaved:  # decisions made during the save go in one batch
            self._start_saving()
        is_current = table is self._table and not self._worker.is_busy
        if is_current and (patches := table.set_splits(columns)):
            self.splits_changed.emit(patches)
        if warnings or not self._worker.is_busy:
            self.saved.emit(warnings)

    def _on_save_failed(self, error: PatchmillError) -> None:
        self._unsaved = {}
        self.failed.emit(tr("The last decisions were not saved. {}").format(dock_text(error)))


def _save(table: PatchTable, decisions: dict[str, str | None]) -> tuple[SplitColumns, list[str]]:
    """Save decisions, unless the dataset changed on disk, which may have renamed its patches."""
    folder = table.folder
    if dataset_stamp(folder) != table.stamp:
        raise DatasetError(tr("The dataset had changed on disk, and has been reloaded."))
    result = review(folder, decisions, Host())
    table.stamp = dataset_stamp(folder)
    return SplitColumns.read(result.collection), result.warnings
