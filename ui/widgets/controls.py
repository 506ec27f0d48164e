"""Input widgets with a common interface and JSON-serialisable values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from qgis.core import QgsCoordinateReferenceSystem
from qgis.gui import (
    QgsCheckableComboBox,
    QgsDoubleSpinBox,
    QgsFileWidget,
    QgsFilterLineEdit,
    QgsProjectionSelectionWidget,
    QgsSpinBox,
)
from qgis.PyQt.QtCore import QDate, QSignalBlocker, Qt
from qgis.PyQt.QtWidgets import QCheckBox, QComboBox, QDateEdit, QPlainTextEdit, QSizePolicy

from ...processing_provider.bridge.features import crs_from_string, crs_to_string
from ...processing_provider.parameters.base import MAX_INT32
from ..context import PluginContext
from .basic import allow_shrinking, tr

ISO_DATE = Qt.DateFormat.ISODate


class Control(NamedTuple):
    """A widget, with its getter, setter and change signal."""

    widget: Any
    get: Callable[[], Any]
    set: Callable[[Any], Any]
    changed: Any = None  # a pyqtBoundSignal


def choice(titles: Mapping[Any, str]) -> Control:
    """Return a combo box. `titles` maps each value to its text."""
    combo = QComboBox()
    allow_shrinking(combo)
    set_items(combo, titles)

    def set_value(value: Any) -> None:
        combo.setCurrentIndex(max(combo.findData(value), 0))

    return Control(combo, combo.currentData, set_value, combo.currentIndexChanged)


def set_items(combo: Any, titles: Mapping[Any, str]) -> None:
    """Replace a combo box's items without emitting signals. Keep the selection if possible."""
    items = [(combo.itemData(n), combo.itemText(n)) for n in range(combo.count())]
    if items == list(titles.items()):
        return
    is_checkable = isinstance(combo, QgsCheckableComboBox)
    selection = combo.checkedItemsData() if is_checkable else combo.currentData()
    with QSignalBlocker(combo):
        combo.clear()
        if is_checkable:
            for value, title in titles.items():
                combo.addItemWithCheckState(title, check_state(value in selection), value)
            combo.setDefaultText(combo.defaultText())  # refreshes the displayed text
        else:
            for value, title in titles.items():
                combo.addItem(title, value)
            combo.setCurrentIndex(max(combo.findData(selection), 0))


def enable_items(combo: Any, values: Iterable[Any], is_enabled: bool) -> None:
    """Enable or disable some items. If the current one is disabled, choose the first."""
    for index in map(combo.findData, values):
        combo.model().item(index).setEnabled(is_enabled)
        if index == combo.currentIndex() and not is_enabled:
            combo.setCurrentIndex(0)


def show_automatic(combo: QComboBox, resolved: object) -> None:
    """Title the first item "Automatic: <resolved>" while it is selected, else "Automatic"."""
    is_resolved = resolved and combo.currentIndex() == 0
    combo.setItemText(0, tr("Automatic: {}").format(resolved) if is_resolved else tr("Automatic"))


def multi_choice(titles: Mapping[str, str], placeholder: str) -> Control:
    """Return a combo box of checkable items, whose value is a list."""
    combo = QgsCheckableComboBox()
    allow_shrinking(combo)
    combo.setDefaultText(placeholder)
    set_items(combo, titles)

    def set_value(values: Any) -> None:
        for value in values or ():  # a saved project may check items that are not listed yet
            if combo.findData(value) < 0:
                combo.addItemWithCheckState(value, check_state(True), value)
        for index in range(combo.count()):
            combo.setItemCheckState(index, check_state(combo.itemData(index) in (values or ())))
        combo.setDefaultText(placeholder)  # refreshes the displayed text

    return Control(combo, combo.checkedItemsData, set_value, combo.checkedItemsChanged)


def check_state(is_checked: bool) -> Qt.CheckState:
    return Qt.CheckState.Checked if is_checked else Qt.CheckState.Unchecked


def checkbox(title: str, default: bool = False) -> Control:
    box = QCheckBox(title)
    box.setChecked(default)
    return toggle(box)


def toggle(button: Any) -> Control:
    """Make a button checkable, and return it as a control."""
    button.setCheckable(True)
    return Control(button, button.isChecked, lambda on: button.setChecked(bool(on)), button.toggled)


def number(
    minimum: float,
    maximum: float,
    default: float | None,
    *,
    decimals: int = 0,
    unit: str = "",
    unset: str | None = None,
) -> Control:
    """Return a spin box. If `unset` is given, it labels an extra lowest step that means None."""
    spin: Any = QgsDoubleSpinBox() if decimals else QgsSpinBox()
    number_type, step = (float, 10.0**-decimals) if decimals else (int, 1)
    lowest = number_type(max(minimum, -MAX_INT32 + 1) - (step if unset else 0))
    if decimals:
        spin.setDecimals(decimals)
        spin.setSingleStep(0.05 if maximum <= 1 else 1)
    spin.setRange(lowest, number_type(min(maximum, MAX_INT32)))
    spin.setSuffix(f" {unit}" if unit else "")
    if unset:
        spin.setSpecialValueText(f"{unset} ({unit})" if unit else unset)
    spin.setClearValue(lowest if default is None else number_type(default))
    spin.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def set_value(value: float | None) -> None:
        if decimals and value is not None:  # do not round a recipe's value
            spin.setDecimals(max(decimals, -int(Decimal(str(value)).as_tuple().exponent)))
        spin.setValue(lowest if value is None else number_type(value))

    def get_value() -> float | None:
        return None if unset and spin.value() == spin.minimum() else number_type(spin.value())

    set_value(default)
    return Control(spin, get_value, set_value, spin.valueChanged)


def text(placeholder: str = "") -> Control:
    edit = QgsFilterLineEdit()
    edit.setPlaceholderText(placeholder)

    def set_value(value: Any) -> None:
        edit.setText("" if value is None else str(value))

    return Control(edit, lambda: edit.text().strip() or None, set_value, edit.textChanged)


def split_list(value: Any) -> list[str]:
    """Split a text box's value at commas and spaces."""
    return str(value or "").replace(",", " ").split()


def multiline_text(placeholder: str) -> Control:
    edit = QPlainTextEdit()
    edit.setPlaceholderText(placeholder)
    edit.setTabChangesFocus(True)
    edit.setFixedHeight(4 * edit.fontMetrics().lineSpacing())
    return Control(edit, edit.toPlainText, edit.setPlainText, edit.textChanged)


def date(default: QDate, display_format: str = "yyyy-MM-dd") -> Control:
    edit = QDateEdit(default)
    edit.setCalendarPopup(True)
    edit.setDisplayFormat(display_format)
    edit.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def set_value(value: str) -> None:
        edit.setDate(QDate.fromString(value, ISO_DATE))

    return Control(edit, lambda: edit.date().toString(ISO_DATE), set_value, edit.dateChanged)


def folder(title: str) -> Control:
    control = file(title)
    control.widget.setStorageMode(QgsFileWidget.StorageMode.GetDirectory)
    return control


def file(title: str) -> Control:
    edit: Any = QgsFileWidget()
    edit.setDialogTitle(title)
    return Control(edit, lambda: edit.filePath().strip(), edit.setFilePath, edit.fileChanged)


def stored_path(picker: Control, plugin: PluginContext) -> Control:
    """Return a file or folder control whose value is a path as the project stores it."""

    def get_value() -> str:
        return plugin.stored_path(str(plugin.resolve(picker.get()))) if picker.get() else ""

    return picker._replace(get=get_value, set=lambda value: picker.set(plugin.full_path(value)))


def crs(unset_text: str) -> Control:
    picker = QgsProjectionSelectionWidget()
    picker.setOptionVisible(QgsProjectionSelectionWidget.CrsOption.CrsNotSet, True)
    picker.setNotSetText(unset_text)
    picker.setCrs(QgsCoordinateReferenceSystem())
    allow_shrinking(picker.findChild(QComboBox))

    def set_value(value: str | None) -> None:
        picker.setCrs(crs_from_string(value))

    return Control(picker, lambda: crs_to_string(picker.crs()), set_value, picker.crsChanged)
