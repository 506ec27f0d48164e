"""Widgets for the algorithms' dialogs: choices in words, and imagery that is marked as required.

A parameter's metadata names its class, so only a dialog imports this module.
"""

from __future__ import annotations

from typing import Any

from processing.gui.wrappers import DIALOG_MODELER, DIALOG_STANDARD, dialogTypes
from qgis.core import QgsProcessingParameters
from qgis.gui import (
    QgsAbstractProcessingParameterWidgetWrapper,
    QgsGui,
    QgsProcessingMapLayerComboBox,
)
from qgis.PyQt import sip
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import QComboBox


class _Wrapper(QgsAbstractProcessingParameterWidgetWrapper):
    """A parameter's widget, whose label lacks QGIS's "[optional]"."""

    combo_class: Any = QComboBox
    label_suffix = ""

    def __new__(cls, parameter: Any, dialog: Any, *_: int, **titles: str) -> Any:
        """Return QGIS's own widget for a model's step, which can also connect it to others."""
        if _dialog_type(dialog) != DIALOG_MODELER:
            return super().__new__(cls)
        registry: Any = QgsGui.processingGuiRegistry()
        step = dialog.model, dialog.childId
        widget = registry.createModelerParameterWidget(*step, parameter, dialog.context)
        widget.setDialog(dialog)
        for combo in widget.findChildren(QComboBox):
            _show_titles(combo, titles)
        return widget

    def __init__(self, parameter: Any, dialog: Any, *_: int, **titles: str) -> None:
        super().__init__(parameter, _dialog_type(dialog))
        self._parameter, self._titles = parameter, titles

    @property
    def _combo(self) -> Any:
        # QGIS hands the widget back as a plain QWidget if PyQt does not know its class.
        widget: Any = self.wrappedWidget()
        return sip.cast(widget, self.combo_class)

    def createLabel(self) -> Any:
        if (label := super().createLabel()) is not None:
            label.setText(self._parameter.description() + self.label_suffix)
        return label

    def _emit_change(self) -> None:
        self.widgetValueHasChanged.emit(self)


class ChoiceWrapper(_Wrapper):
    """Shows the titles of an enum's options. Its value is the option's key."""

    def createWidget(self) -> Any:
        combo = QComboBox()
        for key in self._parameter.options():
            combo.addItem(key, key)
        _show_titles(combo, self._titles)
        combo.setToolTip(self._parameter.toolTip())
        combo.currentIndexChanged.connect(self._emit_change)
        return combo

    def setWidgetValue(self, value: Any, context: Any) -> None:
        key = QgsProcessingParameters.parameterAsString(self._parameter, value, context)
        self._combo.setCurrentIndex(self._combo.findData(key.lower()))

    def widgetValue(self) -> Any:
        return self._combo.currentData()


class ImageryWrapper(_Wrapper):
    """QGIS's list of rasters. The parameter is optional only because it has alternatives."""

    combo_class = QgsProcessingMapLayerComboBox
    label_suffix = " (required, here or below)"

    def createWidget(self) -> Any:
        combo = QgsProcessingMapLayerComboBox(self._parameter, self.type())
        combo.setWidgetContext(self.widgetContext())
        combo.setToolTip(self._parameter.toolTip())
        combo.valueChanged.connect(self._emit_change)
        return combo

    def setWidgetValue(self, value: Any, context: Any) -> None:
        self._combo.setValue(value, context)

    def widgetValue(self) -> Any:
        return self._combo.value()


def _dialog_type(dialog: Any) -> Any:
    return dialogTypes.get(type(dialog).__name__, DIALOG_STANDARD)


def _show_titles(combo: Any, titles: dict[str, str]) -> None:
    """Give each item whose data is a key of `titles` its title, and the key as its tooltip."""
    for key, title in titles.items():
        if (index := combo.findData(key)) >= 0:
            combo.setItemText(index, title)
            combo.setItemData(index, f"In scripts: {key}", Qt.ItemDataRole.ToolTipRole)
