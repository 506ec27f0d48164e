"""Input widgets behind one small interface, with values that JSON can hold."""

from __future__ import annotations

from collections.abc import Callable, Mapping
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
from qgis.PyQt.QtCore import QDate, Qt
from qgis.PyQt.QtWidgets import QCheckBox, QComboBox, QDateEdit, QPlainTextEdit, QSizePolicy

from ...processing_provider.bridge.features import crs_from_string, crs_to_string
from ...processing_provider.parameters.base import MAX_INT32
from .basic import allow_shrinking


class Control(NamedTuple):
    widget: Any
    get: Callable[[], Any]
    set: Callable[[Any], Any]
    changed: Any  # a signal


def choice(titles: Mapping[Any, str]) -> Control:
    combo = QComboBox()
    allow_shrinking(combo)
    set_items(combo, titles)

    def choose(value: Any) -> None:
        combo.setCurrentIndex(max(combo.findData(value), 0))

    return Control(combo, combo.currentData, choose, combo.currentIndexChanged)


def set_items(combo: QComboBox, titles: Mapping[Any, str]) -> None:
    """Replace a combo's items without a signal, keeping its value if that is still on offer."""
    if _has_items(combo, titles):
        return
    current, was_blocked = combo.currentData(), combo.blockSignals(True)
    combo.clear()
    for value, title in titles.items():
        combo.addItem(title, value)
    combo.setCurrentIndex(max(combo.findData(current), 0))
    combo.blockSignals(was_blocked)


def multi_choice(titles: Mapping[str, str], placeholder: str) -> Control:
    combo = QgsCheckableComboBox()
    allow_shrinking(combo)
    combo.setDefaultText(placeholder)
    set_checkable_items(combo, titles)

    def tick(values: Any) -> None:
        for value in values or ():  # a project may tick what is not on offer yet
            if combo.findData(value) < 0:
                combo.addItemWithCheckState(value, check_state(True), value)
        for index in range(combo.count()):
            combo.setItemCheckState(index, check_state(combo.itemData(index) in (values or ())))
        combo.setDefaultText(placeholder)  # renews the text that it shows

    return Control(combo, lambda: list(combo.checkedItemsData()), tick, combo.checkedItemsChanged)


def set_checkable_items(combo: Any, titles: Mapping[str, str]) -> None:
    if _has_items(combo, titles):
        return
    ticked, was_blocked = combo.checkedItemsData(), combo.blockSignals(True)
    combo.clear()
    for value, title in titles.items():
        combo.addItemWithCheckState(title, check_state(value in ticked), value)
    combo.setDefaultText(combo.defaultText())
    combo.blockSignals(was_blocked)


def _has_items(combo: QComboBox, titles: Mapping[Any, str]) -> bool:
    items = [(combo.itemData(n), combo.itemText(n)) for n in range(combo.count())]
    return items == list(titles.items())


def check_state(is_ticked: bool) -> Qt.CheckState:
    return Qt.CheckState.Checked if is_ticked else Qt.CheckState.Unchecked


def checkbox(title: str, default: bool = False) -> Control:
    box = QCheckBox(title)
    box.setChecked(default)
    return Control(box, box.isChecked, lambda value: box.setChecked(bool(value)), box.toggled)


def number(
    minimum: float,
    maximum: float,
    default: float | None,
    *,
    decimals: int = 0,
    unit: str = "",
    unset: str | None = None,
) -> Control:
    """With `unset`, the step below `least` shows that text and stands for None."""
    spin: Any = QgsDoubleSpinBox() if decimals else QgsSpinBox()
    kind, step = (float, 10.0**-decimals) if decimals else (int, 1)
    lowest = kind(max(minimum, -MAX_INT32 + 1) - (step if unset else 0))
    if decimals:
        spin.setDecimals(decimals)
        spin.setSingleStep(0.05 if maximum <= 1 else 1)
    spin.setRange(lowest, kind(min(maximum, MAX_INT32)))
    spin.setSuffix(f" {unit}" if unit else "")
    if unset:
        spin.setSpecialValueText(unset)
    spin.setClearValue(lowest if default is None else kind(default))
    spin.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def put(value: float | None) -> None:
        if decimals and value is not None:  # a recipe's number is not rounded
            spin.setDecimals(max(decimals, -int(Decimal(str(value)).as_tuple().exponent)))
        spin.setValue(lowest if value is None else kind(value))

    def get() -> float | None:
        return None if unset and spin.value() == spin.minimum() else kind(spin.value())

    put(default)
    return Control(spin, get, put, spin.valueChanged)


def text(placeholder: str = "") -> Control:
    edit = QgsFilterLineEdit()
    edit.setPlaceholderText(placeholder)

    def put(value: Any) -> None:
        edit.setText("" if value is None else str(value))

    return Control(edit, lambda: edit.text().strip() or None, put, edit.textChanged)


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

    def put(value: str) -> None:
        edit.setDate(QDate.fromString(value, Qt.DateFormat.ISODate))

    return Control(edit, lambda: edit.date().toString(Qt.DateFormat.ISODate), put, edit.dateChanged)


def folder(title: str) -> Control:
    control = file(title)
    control.widget.setStorageMode(QgsFileWidget.StorageMode.GetDirectory)
    return control


def file(title: str) -> Control:
    picker: Any = QgsFileWidget()
    picker.setDialogTitle(title)
    return Control(
        picker, lambda: picker.filePath().strip(), picker.setFilePath, picker.fileChanged
    )


def crs(when_unset: str) -> Control:
    picker = QgsProjectionSelectionWidget()
    picker.setOptionVisible(QgsProjectionSelectionWidget.CrsOption.CrsNotSet, True)
    picker.setNotSetText(when_unset)
    picker.setCrs(QgsCoordinateReferenceSystem())
    allow_shrinking(picker.findChild(QComboBox))

    def put(value: str | None) -> None:
        picker.setCrs(crs_from_string(value))

    return Control(picker, lambda: crs_to_string(picker.crs()), put, picker.crsChanged)
