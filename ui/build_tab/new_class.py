"""Adding a class to a label layer, before any feature has it."""

from __future__ import annotations

from typing import Any

from qgis.PyQt.QtCore import QObject, Qt, pyqtSignal
from qgis.PyQt.QtWidgets import QInputDialog, QWidget

from ...core.errors import InputError
from ...core.labels.classes import MAX_CLASSES, UNNAMED_CLASS, case_key, normalise
from ...processing_provider.bridge.value_maps import value_map_entries
from ..context import PluginContext
from ..layer_editor import LayerEditor
from ..widgets.basic import tool_button, tr
from ..widgets.form import Form
from .class_table import ClassTable
from .label_layer import add_class_field, list_class, style_by_class, typed_value


class ClassAdder(QObject):
    added = pyqtSignal(str)  # the value that the class's features have in the class field

    def __init__(
        self, plugin: PluginContext, form: Form, table: ClassTable, parent: QWidget
    ) -> None:
        super().__init__(parent)
        self._plugin, self._form, self._table = plugin, form, table
        self.button = tool_button("symbologyAdd", tr("Add a class…"), self._ask)

    def _ask(self) -> None:
        dialog = QInputDialog(self.button)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.setWindowTitle(tr("Add a Class"))
        needs_field = tr("The layer gets a class field. Name of the new class:")
        dialog.setLabelText(tr("Name:") if self._form["field"] else needs_field)
        dialog.textValueSelected.connect(self._try_adding)
        dialog.open()

    def _try_adding(self, text: str) -> None:
        layer = self._form.widget("field").layer()
        try:
            if (name := normalise(text)) and layer is not None:
                add = self._add if self._form["field"] else self._add_second
                self.added.emit(add(layer, name))
        except InputError as error:
            self._plugin.warn(error)

    def _add(self, layer: Any, name: str) -> str:
        field = self._form["field"]
        if layer.fields().indexOf(field) < 0:
            raise InputError(tr("Choose the class field first."))
        names = value_map_entries(layer, field) | self._table.classes.names_by_value()
        _require_new(name, list(names.values()))
        value = _new_value(name, list(names), is_numeric=layer.fields().field(field).isNumeric())
        _require_new(value, list(names))
        typed_value(layer, field, value)
        list_class(layer, field, value, name)
        self._table.add_classes({value: name})
        return value

    def _add_second(self, layer: Any, name: str) -> str:
        """Give a layer of one class a class field. That class keeps the ID 1."""
        first = normalise(self._form["class_name"]) or UNNAMED_CLASS
        _require_new(name, [first])
        field = add_class_field(LayerEditor(self._plugin, layer), first)
        style_by_class(layer, field, first)
        list_class(layer, field, name, name)
        self._form["field"] = field
        self._form["classes"] = None
        self._table.add_classes({first: first, name: name})
        return name


def _require_new(name: str, names: list[str]) -> None:
    if case_key(name) in map(case_key, names):
        raise InputError(tr("The layer already has the class '{}'.").format(name))
    if len(names) >= MAX_CLASSES - 1:
        raise InputError(tr("At most 254 classes are possible."))


def _new_value(name: str, values: list[str], *, is_numeric: bool) -> str:
    """Return what a new class's features store: the next code if the field has codes."""
    codes = [int(value) for value in values if value.isdecimal()]
    has_codes = is_numeric or (codes and len(codes) == len(values))
    return str(max(codes, default=0) + 1) if has_codes and not name.isdecimal() else name
