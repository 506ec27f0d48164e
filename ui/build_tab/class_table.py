"""The table of label values, in which the user renames, numbers, merges and orders classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

from qgis.PyQt.QtCore import QSignalBlocker, Qt, pyqtSignal
from qgis.PyQt.QtGui import QColor
from qgis.PyQt.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem, QWidget

from ...core.labels.classes import BACKGROUND, BACKGROUND_NAME, ClassChoice
from ...core.labels.value_counts import ValueCounts
from ...core.review.colours import Colour
from ..widgets.basic import button, column, row, set_column_layout, tool_button, tr
from ..widgets.controls import Control, check_state
from .class_edits import ClassEdits
from .class_ids import ClassIds

VALUE, COUNT, NAME, ID = range(4)  # column indexes
MAX_VISIBLE_ROWS = 7
ALIGN_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


class ClassTable(QWidget):
    """Shows and edits `classes`, with one row for each label value."""

    edited = pyqtSignal()
    populated = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.classes = ClassEdits()
        self._area_counts: ValueCounts | None = None  # on the imagery, in the area

        self.view = cast("Any", QTableWidget(0, 4))
        self.view.setAccessibleName(tr("Classes"))
        self.view.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.view.setTabKeyNavigation(False)
        self.view.setWordWrap(False)
        self.view.setMinimumWidth(1)
        self.view.verticalHeader().hide()
        self.view.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)
        header = self.view.horizontalHeader()
        header.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        for narrow in (COUNT, ID):
            header.setSectionResizeMode(narrow, QHeaderView.ResizeMode.ResizeToContents)
        header.setHighlightSections(False)
        self.view.setToolTip(
            tr("Untick a value to skip it. Double-click a class or ID to edit it.")
        )
        self.view.itemChanged.connect(self._on_item_changed)
        self.view.itemSelectionChanged.connect(self._enable_buttons)
        title = tr("Move up: higher classes win overlaps")
        self.up = tool_button("mActionArrowUp", title, lambda: self._move(-1))
        self.down = tool_button("mActionArrowDown", tr("Move down"), lambda: self._move(1))
        title = tr("Merge the selected values into one class")
        self.merge = tool_button("mActionMergeFeatureAttributes", title, self._merge)
        buttons = column(self.merge, self.up, self.down, None)
        self.consecutive = button("", self._make_consecutive)
        self.consecutive.setToolTip(tr("Most trainers expect class IDs without gaps."))
        set_column_layout(self, row(self.view, buttons), self.consecutive, margin=0)
        self.consecutive.hide()

    @property
    def control(self) -> Control:
        return Control(self, self.classes.state, self._restore, self.edited)

    def load_classes(
        self, choices: Mapping[str, ClassChoice], priority: Sequence[str], *, is_raster: bool
    ) -> None:
        self.classes.load_classes(choices, priority, is_raster=is_raster)
        self._area_counts = None
        self._populate()

    def load_ids(self, ids: Mapping[str, int]) -> None:
        self.classes.ids = ClassIds(ids)
        self._populate()

    def add_classes(self, names: Mapping[str, str]) -> None:
        self.classes.add_classes(names)
        self._populate()
        self.edited.emit()

    def set_value_counts(
        self, counts: ValueCounts, colours: Mapping[str, Colour], *, is_raster: bool
    ) -> bool:
        """Show the values found in the labels. Return whether the classes or priority changed."""
        before = self.classes.choices(), self.classes.priority()
        if self.classes.set_value_counts(counts, colours, is_raster=is_raster):
            self._populate()
        return before != (self.classes.choices(), self.classes.priority())

    def show_keys(self, keys: Mapping[str, str]) -> None:
        """Show beside each value the key that draws it."""
        self.view.setVerticalHeaderLabels([keys.get(value, "") for value in self.classes.values])
        self.view.verticalHeader().setVisible(bool(keys))

    def show_preview(self, counts: ValueCounts | None, ids: Mapping[str, int]) -> None:
        """Show the counts in the area and the IDs that a run would give. None if unknown."""
        self._area_counts = counts
        if counts is not None:
            self.classes.ids.expected = dict(ids)
        self._show_numbers()

    def set_numbered(self, has_ids: bool) -> None:
        self.view.setColumnHidden(ID, not has_ids)
        self._enable_buttons()

    def set_orderable(self, can_order: bool) -> None:
        self.up.setVisible(can_order)
        self.down.setVisible(can_order)

    def _restore(self, state: Mapping[str, Any] | None) -> None:
        self.classes.restore(state)
        self._area_counts = None
        self._populate()

    def _populate(self) -> None:
        view, classes = self.view, self.classes
        was_blocked = view.blockSignals(True)
        view.setHorizontalHeaderLabels([tr("Value"), "", tr("Class"), tr("ID")])
        view.setRowCount(len(classes.values))
        for index, value in enumerate(classes.values):
            items = [QTableWidgetItem(text) for text in (value, "", classes.name(value), "")]
            items[VALUE].setCheckState(check_state(value not in classes.skipped))
            items[VALUE].setData(Qt.ItemDataRole.DecorationRole, QColor(*classes.colour(value)))
            for column_index, item in enumerate(items):
                if column_index in (COUNT, ID):
                    item.setTextAlignment(ALIGN_RIGHT)
                if column_index in (VALUE, COUNT):
                    item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsEditable)
                view.setItem(index, column_index, item)
        rows = min(max(view.rowCount(), 2), MAX_VISIBLE_ROWS)
        header_height = view.horizontalHeader().sizeHint().height() + 2 * view.frameWidth()
        view.setFixedHeight(header_height + rows * view.verticalHeader().defaultSectionSize())
        view.blockSignals(was_blocked)
        self._show_numbers()
        self.populated.emit()

    def _show_numbers(self) -> None:
        """Fill in the counts and IDs. A cell that is being edited keeps what is typed."""
        view, classes = self.view, self.classes
        counts = self._area_counts or classes.value_counts
        prefix = "≈ " if counts and counts.is_sample else ""
        ids = {BACKGROUND_NAME: BACKGROUND} | classes.ids.of(classes.class_names)
        with QSignalBlocker(view):
            if header := view.horizontalHeaderItem(COUNT):
                unit = tr("Pixels") if classes.is_raster else tr("Count")
                header.setText(unit if self._area_counts else tr("Total"))
                in_area = tr("On the imagery, in the area")
                header.setToolTip(in_area if self._area_counts else tr("In the whole layer"))
            for index, value in enumerate(classes.values):
                number = "" if value in classes.skipped else ids.get(classes.name(value), "")
                view.item(index, COUNT).setText(
                    f"{prefix}{counts.counts[value] if counts else 0:,}"
                )
                view.item(index, ID).setText(str(number))
        self._enable_buttons()

    def _selected_rows(self) -> list[int]:
        return sorted({index.row() for index in self.view.selectedIndexes()})

    def _enable_buttons(self) -> None:
        rows, ids = self._selected_rows(), self.classes.ids.of(self.classes.class_names)
        has_gaps = max(ids.values(), default=0) > len(ids)
        self.consecutive.setVisible(has_gaps and not self.view.isColumnHidden(ID))
        several = tr("Renumber from 1 to {}").format(len(ids))
        self.consecutive.setText(several if len(ids) > 1 else tr("Renumber as 1"))
        self.merge.setEnabled(len(rows) > 1)
        self.up.setEnabled(len(rows) == 1 and rows[0] > 0)
        self.down.setEnabled(len(rows) == 1 and rows[0] < len(self.classes.values) - 1)

    def _on_item_changed(self, item: QTableWidgetItem) -> None:
        """Apply an edit to a value and its case variants.

        Renaming a variant to its own spelling makes it a separate class.
        """
        classes, name = self.classes, item.text().strip()
        value = classes.values[item.row()]
        variants = classes.variants(value)
        if item.column() == VALUE:
            is_ticked, skipped = item.checkState() == Qt.CheckState.Checked, classes.skipped
            classes.skipped = skipped - variants if is_ticked else skipped | variants
        elif item.column() == ID:
            classes.choose_id(value, name)
        else:
            for other in {value} if name == value else variants:
                classes.rename(other, name)
        with QSignalBlocker(self.view):
            for index, other in enumerate(classes.values):
                is_ticked = other not in classes.skipped
                self.view.item(index, VALUE).setCheckState(check_state(is_ticked))
                self.view.item(index, NAME).setText(classes.name(other))
        self._show_numbers()
        self.edited.emit()

    def _make_consecutive(self) -> None:
        self.classes.ids.make_consecutive(self.classes.class_names)
        self._show_numbers()
        self.edited.emit()

    def _merge(self) -> None:
        first, *others = (self.classes.values[index] for index in self._selected_rows())
        for value in others:
            self.classes.rename(value, self.classes.name(first))
        self._populate()
        self.edited.emit()

    def _move(self, step: int) -> None:
        (index,) = self._selected_rows()
        self.classes.move(index, step)
        self._populate()
        self.view.selectRow(index + step)
        self.edited.emit()
