"""Drawing labels: the row and the number keys that choose the class of the next features."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from qgis.core import QgsVectorLayer
from qgis.PyQt.QtCore import QObject, QSignalBlocker, Qt
from qgis.PyQt.QtGui import QColor

from ...core.errors import InputError
from ...core.labels.classes import UNNAMED_CLASS
from ...processing_provider.bridge.value_maps import value_map_entries
from ..context import PluginContext
from ..layer_editor import LayerEditor
from ..widgets import controls
from ..widgets.basic import row, tool_button, tr
from ..widgets.form import Rows
from ..widgets.layer_box import LayerWatcher
from ..widgets.map_keys import Action, MapKeys
from .class_table import ClassTable
from .label_layer import assign_class, preset_class, restore_form

DIGITS = "1234567890"
KEYS = [getattr(Qt.Key, f"Key_{digit}") for digit in DIGITS]


class _EditingWatcher(LayerWatcher):
    SIGNALS = ("editingStarted", "editingStopped")


class DrawingRow(QObject):
    """While a label layer is edited and a class is chosen, new features get it without a form."""

    def __init__(self, plugin: PluginContext, table: ClassTable, parent: QObject) -> None:
        super().__init__(parent)
        self._plugin, self._table = plugin, table
        self._fields: dict[str, str | None] = {}  # the class field, by the ID of each label layer
        self._class_name = UNNAMED_CLASS  # of a layer without a field
        self._names: dict[str, str] = {}  # by value, in the order of the keys
        self._value: str | None = None  # None leaves the class to QGIS's form
        self._is_active = self._has_classes = False
        self.combo = controls.choice({}).widget
        self.combo.setAccessibleName(tr("Draw as"))
        self.combo.setToolTip(tr("The class of the next features. On the map, press its number."))
        self.combo.activated.connect(lambda _: self._choose_in_list())
        title = tr("Give the selected features this class")
        self.assign_button = tool_button("mActionMultiEdit", title, self._assign)
        self._row: list[Any] = []
        self.start_button = tool_button("mActionToggleEditing", tr("Draw labels"), self.start)
        self._watcher = _EditingWatcher(plugin, self._update)
        MapKeys(plugin, self, self._action_for)
        table.populated.connect(self._update)
        table.edited.connect(self._update)
        # A project must keep the layers' own forms, since it may be opened without Patchmill.
        plugin.connect(plugin.project.writeProject, lambda: self._apply_to([]))
        plugin.connect(plugin.project.writeProject, plugin.timer(self, 0, self._update).start)
        plugin.on_close(lambda: self.set_active(False))

    def add_to(self, rows: Rows) -> None:
        self._row = rows.add(tr("Draw as"), row(self.combo, self.assign_button), self.combo)

    def set_active(self, is_active: bool) -> None:
        """Take over the label layers' forms and the keys, or give them back to QGIS."""
        self._is_active = is_active
        self._update()

    def refresh(
        self, layers: Sequence[tuple[Any, str | None]], class_name: str | None, *, has_classes: bool
    ) -> None:
        """Follow the label layers, which come with their class fields."""
        fields = {i.id(): field for i, field in layers if isinstance(i, QgsVectorLayer)}
        if (fields, has_classes) != (self._fields, self._has_classes):
            self._fields, self._names, self._value = fields, {}, None
        self._class_name, self._has_classes = class_name or UNNAMED_CLASS, has_classes
        self._watcher.watch(self._layers)
        self._update()

    def start(self, value: str | None = None) -> None:
        """Start QGIS's tool for adding features, with this class, the chosen one or the first."""
        iface, layers = self._plugin.iface, self._layers
        layer = iface.activeLayer() if iface.activeLayer() in layers else layers[0]
        try:
            LayerEditor(self._plugin, layer).start_editing()
        except InputError as error:
            self._plugin.warn(error)
            return
        iface.setActiveLayer(layer)
        iface.actionAddFeature().trigger()
        self.choose(value or self._value or next(iter(self._names), None))
        self._plugin.canvas.setFocus()

    def choose(self, value: str | None) -> None:
        self._value = value
        self._update()
        if self._value is not None:
            self._plugin.show_status(tr("Drawing as {}").format(self._names[self._value]))

    @property
    def _layers(self) -> list[Any]:
        layers = map(self._plugin.project.mapLayer, self._fields)
        return [layer for layer in layers if layer is not None]

    @property
    def _edited_layers(self) -> list[Any]:
        return [layer for layer in self._layers if layer.isEditable()] if self._is_active else []

    def _update(self) -> None:
        # A class keeps its key when others appear and, until editing ends, when any vanishes.
        names = self._current_names()
        kept = {v: name for v, name in self._names.items() if v in names or self._edited_layers}
        self._names = kept | names
        if self._value not in self._names:
            self._value = None
        layers = self._edited_layers if self._names else []
        self._apply_to(layers if self._value else [])
        keys = dict(zip(self._names, DIGITS, strict=False))
        self._table.show_keys(keys if layers else {})
        self._populate(keys)
        for widget in self._row:
            widget.setVisible(bool(layers))

    def _current_names(self) -> dict[str, str]:
        """Return the name of each value in the layers' value maps, and then in the table."""
        if not self._has_classes:  # a measurement is typed into QGIS's form
            return {}
        if not any(self._fields.values()):
            return {"1": self._class_name}
        names: dict[str, str] = {}
        for layer in self._layers:
            names |= value_map_entries(layer, self._fields[layer.id()])
        return names | self._table.classes.names_by_value()

    def _apply_to(self, layers: Sequence[Any]) -> None:
        for layer in self._plugin.project.mapLayers().values():
            if layer not in layers:
                restore_form(layer)
        try:
            for layer in layers:
                preset_class(layer, self._fields[layer.id()], self._value or "")
        except InputError as error:
            self._plugin.warn(error)
            self._value = None
            self._apply_to([])

    def _populate(self, keys: dict[str, str]) -> None:
        names = list(self._names.values())
        titles: dict[str | None, str] = {None: tr("Ask for each feature")}
        for value, name in self._names.items():
            title = name if names.count(name) == 1 or name == value else f"{name} ({value})"
            titles[value] = f"{keys[value]}  {title}" if value in keys else title
        controls.set_items(self.combo, titles)
        with QSignalBlocker(self.combo):
            self.combo.setCurrentIndex(list(titles).index(self._value))
        for index, value in enumerate(self._names, 1):
            colour = self._table.classes.colour_of(value)
            self.combo.setItemData(
                index, colour and QColor(*colour), Qt.ItemDataRole.DecorationRole
            )
        self.assign_button.setEnabled(bool(self._value) and any(self._fields.values()))

    def _choose_in_list(self) -> None:
        self.choose(self.combo.currentData())
        self._plugin.canvas.setFocus()

    def _action_for(self, key: int) -> Action | None:
        values = dict(zip(KEYS, self._names, strict=False))
        is_drawing = key in values and self._plugin.iface.activeLayer() in self._edited_layers
        return partial(self.choose, values[key]) if is_drawing else None

    def _assign(self) -> None:
        layers = [layer for layer in self._edited_layers if layer.selectedFeatureCount()]
        if not layers:
            self._plugin.warn(tr("Select some labels on the map first."))
        try:
            for layer in layers:
                if (field := self._fields[layer.id()]) and self._value:
                    assign_class(LayerEditor(self._plugin, layer), field, self._value)
        except InputError as error:
            self._plugin.warn(error)
