"""The table of label values, in which the user renames, numbers, merges and orders classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

from qgis.PyQt.QtCore import QSignalBlocker, Qt, pyqtSignal
from qgis.PyQt.QtGui import QColor
from qgis.PyQt.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem, QWidget

from ...core.errors import RecipeError
from ...core.labels import classes
from ...core.labels.classes import BACKGROUND, BACKGROUND_NAME, ClassChoice, case_key, find_id
from ...core.labels.value_counts import ValueCounts
from ...core.review.colours import Colour, class_colour
from ..widgets.basic import button, column, row, set_column_layout, tool_button, tr
from ..widgets.controls import Control, check_state
from .class_ids import ClassIds

VALUE, COUNT, NAME, ID = range(4)  # column indexes
MAX_VISIBLE_ROWS = 7
ALIGN_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


class ClassTable(QWidget):
    """An editable table of label values and their classes.

    It stores only the user's edits, so that new values in the layer appear with defaults.
    """

    edited = pyqtSignal()
    populated = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self._renames: dict[str, str] = {}  # class name by value, if not the default
        self._skipped: set[str] = set()
        self._value_order: list[str] = []  # highest priority first; empty until the user reorders
        self._class_ids: dict[str, int] = {}  # class IDs from a loaded recipe
        self._ids = ClassIds()
        self._added: list[str] = []  # values that the user has declared, and may not have drawn
        self._default_names: dict[str, str] = {}  # class name by value, for every row
        self._value_counts: ValueCounts | None = None  # of the whole layers
        self._area_counts: ValueCounts | None = None  # on the imagery, in the area
        self._colours: Mapping[str, Colour] = {}
        self._is_raster = False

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
        return Control(self, self._state, self._restore, self.edited)

    @property
    def values(self) -> list[str]:
        """The label values in row order: those that the user has ordered, then the rest."""
        ordered = [v for v in dict.fromkeys(self._value_order) if v in self._default_names]
        return ordered + [value for value in self._default_names if value not in self._value_order]

    @property
    def class_names(self) -> list[str]:
        return list(dict.fromkeys(self._name(v) for v in self.values if v not in self._skipped))

    def colours_by_name(self) -> dict[str, Colour]:
        return {self._name(value): self._colour(value) for value in reversed(self.values)}

    def names_by_value(self) -> dict[str, str]:
        """Return each value's class name. Of spellings that differ only in case, it has one."""
        names = {value: self._name(value) for value in self.values}
        return {
            value: name
            for value, name in names.items()
            if value == (usual := self._default_names[value])
            or not (usual in names and case_key(usual) == case_key(value))
        }

    def colour_of(self, value: str) -> Colour | None:
        return self._colour(value) if value in self._default_names else self._colours.get(value)

    def new_ids(self) -> dict[str, int]:
        """Return the recipe's `renumber`: the IDs that the user has chosen, by class name."""
        ids = self._ids.of(self.class_names)
        return {name: number for name, number in ids.items() if name in self._ids.chosen}

    def load_ids(self, ids: Mapping[str, int]) -> None:
        self._ids = ClassIds(ids)
        self._populate()

    def add_classes(self, names: Mapping[str, str]) -> None:
        """Add a class for each value, after the others. A code is its ID, if that is free."""
        self._guess_ids()
        for value, name in names.items():
            is_id = value.isdecimal() and 0 < int(value) < classes.MAX_CLASSES
            number = (
                int(value) if is_id and self._ids.is_free(int(value)) else self._ids.next_number()
            )
            if name.casefold() != BACKGROUND_NAME:
                self._ids.choose(self.class_names, name, number)
            self._added.append(value)
            self._default_names[value] = value
            self._rename(value, name)
        self._populate()
        self.edited.emit()

    def show_keys(self, keys: Mapping[str, str]) -> None:
        """Show beside each value the key that draws it."""
        self.view.setVerticalHeaderLabels([keys.get(value, "") for value in self.values])
        self.view.verticalHeader().setVisible(bool(keys))

    def show_preview(self, counts: ValueCounts | None, ids: Mapping[str, int]) -> None:
        """Show the counts in the area and the IDs that a run would give. None if unknown."""
        self._area_counts = counts
        if counts is not None:
            self._ids.expected = dict(ids)
        self._show_numbers()

    def set_numbered(self, has_ids: bool) -> None:
        self.view.setColumnHidden(ID, not has_ids)
        self._enable_buttons()

    def set_orderable(self, can_order: bool) -> None:
        self.up.setVisible(can_order)
        self.down.setVisible(can_order)

    def set_value_counts(
        self, counts: ValueCounts, colours: Mapping[str, Colour], *, is_raster: bool
    ) -> bool:
        """Show the values found in the labels. Return whether the classes or priority changed."""
        before = self.choices(), self.priority()
        values = [value for value in {*counts.counts, *self._class_ids, *self._added} if value]
        if self._class_ids and self._value_counts is None:
            self._skip_unlisted({*values} - {*self._class_ids, *self._default_names})
        default_names = _default_names(values, counts.names, is_raster=is_raster)
        current = self._value_counts, self._colours, self._default_names
        if (counts, colours, default_names) != current:
            self._value_counts = counts
            self._colours = colours
            self._default_names = default_names
            self._is_raster = is_raster
            self._populate()
        return before != (self.choices(), self.priority())

    def choices(self) -> dict[str, Any] | None:
        """Return the recipe's `classes`, or None if no value is renamed, merged or skipped."""
        edited_values = self._skipped | self._renames.keys()
        is_edited = self._class_ids or edited_values & self._default_names.keys()
        return self._all_choices() if is_edited else None

    def _all_choices(self) -> dict[str, Any]:
        included = [value for value in self._default_names if value not in self._skipped]
        values_are_ids = all(v.isdecimal() and int(v) < classes.MAX_CLASSES for v in included)
        values_are_ids &= all(self._name(v) == BACKGROUND_NAME for v in included if v == "0")
        ids = {BACKGROUND_NAME: BACKGROUND}
        for value in included:
            class_id = self._class_ids.get(value, int(value) if values_are_ids else None)
            if class_id and class_id not in ids.values():
                ids.setdefault(self._name(value), class_id)
        choices = {v: ClassChoice(ids.get(self._name(v)), self._name(v)) for v in included}
        table = classes.table_from_choices(choices, is_raster=self._is_raster)
        # A recipe matches values in any letter case, so map skipped spellings to background.
        keys = set(map(case_key, included))
        variants = [v for v in self._default_names if v in self._skipped and case_key(v) in keys]
        return {
            **{v: {"id": table.ids[v], "name": self._name(v)} for v in included},
            **{value: {"id": BACKGROUND, "name": BACKGROUND_NAME} for value in variants},
        }

    def priority(self) -> list[str]:
        """Return the class names as the user ordered them, highest priority first."""
        ordered = (v for v in self.values if v in self._value_order and v not in self._skipped)
        return [name for name in dict.fromkeys(map(self._name, ordered)) if name != BACKGROUND_NAME]

    def load_classes(
        self, choices: Mapping[str, ClassChoice], priority: Sequence[str], *, is_raster: bool
    ) -> None:
        """Show a recipe's classes. Values that it does not list are skipped."""
        table = classes.table_from_choices(choices, is_raster=is_raster)
        names = {BACKGROUND: BACKGROUND_NAME} | table.names
        class_names = {value: names[class_id] for value, class_id in table.ids.items()}
        order: list[str] = []
        for name in priority:
            order += [value for value in class_names if class_names[value] == name] or [name]
        defaults = {value: value for value in (*table.ids, *order)}
        self._restore({"ids": table.ids, "names": class_names, "order": order, "found": defaults})

    def _skip_unlisted(self, unlisted: set[str]) -> None:
        """Skip the values that a loaded recipe lacks, unless they differ from one only in case."""
        listed_by_key = {case_key(value): value for value in self._class_ids}
        for value in sorted(unlisted):
            if (class_id := find_id(value, self._class_ids)) is None:
                self._skipped.add(value)
            else:
                self._class_ids[value] = class_id
                self._renames[value] = self._name(listed_by_key[case_key(value)])

    def _name(self, value: str) -> str:
        return self._renames.get(value) or self._default_names[value]

    def _colour(self, value: str) -> Colour:
        if not self._is_raster and self._default_names[value] in self._default_names:
            value = self._default_names[value]  # a case variant takes its class's colour
        foreground = [v for v, name in self._default_names.items() if name != BACKGROUND_NAME]
        position = foreground.index(value) if value in foreground else len(foreground)
        return self._colours.get(value) or class_colour(position)

    def _state(self) -> dict[str, Any]:
        return {
            "names": dict(self._renames),
            "skipped": sorted(self._skipped),
            "order": list(self._value_order),
            "ids": dict(self._class_ids),
            "found": dict(self._default_names),
            "added": list(self._added),
            "new_ids": dict(self._ids.chosen),
        }

    def _restore(self, state: Mapping[str, Any] | None) -> None:
        state = state or {}
        self._renames = dict(state.get("names", {}))
        self._skipped = set(state.get("skipped", ()))
        self._value_order = list(state.get("order", ()))
        self._class_ids = dict(state.get("ids", {}))
        self._default_names = dict(state.get("found", {v: v for v in self._class_ids}))
        self._added, self._ids = list(state.get("added", ())), ClassIds(state.get("new_ids"))
        self._value_counts = self._area_counts = None
        self._populate()

    def _populate(self) -> None:
        view = self.view
        was_blocked = view.blockSignals(True)
        view.setHorizontalHeaderLabels([tr("Value"), "", tr("Class"), tr("ID")])
        view.setRowCount(len(self._default_names))
        for index, value in enumerate(self.values):
            items = [QTableWidgetItem(text) for text in (value, "", self._name(value), "")]
            items[VALUE].setCheckState(check_state(value not in self._skipped))
            items[VALUE].setData(Qt.ItemDataRole.DecorationRole, QColor(*self._colour(value)))
            for column_index, item in enumerate(items):
                if column_index in (COUNT, ID):
                    item.setTextAlignment(ALIGN_RIGHT)
                if column_index in (VALUE, COUNT):
                    item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsEditable)
                view.setItem(index, column_index, item)
        rows = min(max(len(self._default_names), 2), MAX_VISIBLE_ROWS)
        header_height = view.horizontalHeader().sizeHint().height() + 2 * view.frameWidth()
        view.setFixedHeight(header_height + rows * view.verticalHeader().defaultSectionSize())
        view.blockSignals(was_blocked)
        self._show_numbers()
        self.populated.emit()

    def _show_numbers(self) -> None:
        """Fill in the counts and IDs. A cell that is being edited keeps what is typed."""
        counts, view = self._area_counts or self._value_counts, self.view
        prefix = "≈ " if counts and counts.is_sample else ""
        ids = {BACKGROUND_NAME: BACKGROUND} | self._ids.of(self.class_names)
        with QSignalBlocker(view):
            if header := view.horizontalHeaderItem(COUNT):
                unit = tr("Pixels") if self._is_raster else tr("Count")
                header.setText(unit if self._area_counts else tr("Total"))
                in_area = tr("On the imagery, in the area")
                header.setToolTip(in_area if self._area_counts else tr("In the whole layer"))
            for index, value in enumerate(self.values):
                number = "" if value in self._skipped else ids.get(self._name(value), "")
                view.item(index, COUNT).setText(
                    f"{prefix}{counts.counts[value] if counts else 0:,}"
                )
                view.item(index, ID).setText(str(number))
        self._enable_buttons()

    def _selected_rows(self) -> list[int]:
        return sorted({index.row() for index in self.view.selectedIndexes()})

    def _enable_buttons(self) -> None:
        rows, ids = self._selected_rows(), self._ids.of(self.class_names)
        has_gaps = max(ids.values(), default=0) > len(ids)
        self.consecutive.setVisible(has_gaps and not self.view.isColumnHidden(ID))
        several = tr("Renumber from 1 to {}").format(len(ids))
        self.consecutive.setText(several if len(ids) > 1 else tr("Renumber as 1"))
        self.merge.setEnabled(len(rows) > 1)
        self.up.setEnabled(len(rows) == 1 and rows[0] > 0)
        self.down.setEnabled(len(rows) == 1 and rows[0] < len(self._default_names) - 1)

    def _on_item_changed(self, item: QTableWidgetItem) -> None:
        """Apply an edit to a value and its case variants.

        Renaming a variant to its own spelling makes it a separate class.
        """
        values, name = self.values, item.text().strip()
        value = values[item.row()]
        key = case_key(value), self._name(value)
        variants = {v for v in values if (case_key(v), self._name(v)) == key}
        if item.column() == VALUE:
            is_ticked = item.checkState() == Qt.CheckState.Checked
            self._skipped = self._skipped - variants if is_ticked else self._skipped | variants
        elif item.column() == ID:
            self._choose_id(value, name)
        else:
            for other in {value} if name == value else variants:
                self._rename(other, name)
        with QSignalBlocker(self.view):
            for index, other in enumerate(values):
                self.view.item(index, VALUE).setCheckState(check_state(other not in self._skipped))
                self.view.item(index, NAME).setText(self._name(other))
        self._show_numbers()
        self.edited.emit()

    def _rename(self, value: str, name: str) -> None:
        old_name, name = self._name(value), classes.normalise(name) or ""
        self._renames.pop(value, None)
        if name and name != self._default_names[value]:
            self._renames[value] = name
        if old_name not in map(self._name, self._default_names):
            self._ids.rename(old_name, self._name(value))

    def _choose_id(self, value: str, text: str) -> None:
        """Give a value's class a typed ID, unless that is no possible one."""
        has_class = value not in self._skipped and self._name(value) != BACKGROUND_NAME
        if has_class and text.isdecimal() and 0 < int(text) <= classes.MAX_CLASSES:
            self._guess_ids()
            self._ids.choose(self.class_names, self._name(value), int(text))

    def _guess_ids(self) -> None:
        """Without a preview, expect the IDs of a fresh build."""
        if not (self._ids.expected or self._ids.chosen):
            with suppress(RecipeError):  # too many values, which the preview reports
                self._ids.expected = {c["name"]: c["id"] for c in self._all_choices().values()}

    def _make_consecutive(self) -> None:
        self._ids.make_consecutive(self.class_names)
        self._show_numbers()
        self.edited.emit()

    def _merge(self) -> None:
        first, *others = (self.values[index] for index in self._selected_rows())
        for value in others:
            self._rename(value, self._name(first))
        self._populate()
        self.edited.emit()

    def _move(self, step: int) -> None:
        (index,), order = self._selected_rows(), self.values
        order.insert(index + step, order.pop(index))
        self._value_order = order
        self._populate()
        self.view.selectRow(index + step)
        self.edited.emit()


def _default_names(values: list[str], names: dict[str, str], *, is_raster: bool) -> dict[str, str]:
    """Return each value's class name before any edit, in the order of the rows."""
    if is_raster:
        names = {"0": BACKGROUND_NAME} | names
        ordered = sorted(values, key=classes.sort_key)
        return {value: names.get(value, f"value_{value}") for value in ordered}

    def sort_key(value: str) -> Any:
        # Keep the case variants of one class next to each other.
        name = names.get(value, value)
        return classes.sort_key(name if case_key(name) == case_key(value) else value), value

    return {value: names.get(value, value) for value in sorted(values, key=sort_key)}
