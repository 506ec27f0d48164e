"""Combo boxes for layers and fields, and a watcher for changes to the chosen layers."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from qgis.core import QgsVectorLayer
from qgis.gui import QgsFieldComboBox, QgsMapLayerComboBox
from qgis.PyQt.QtCore import QSignalBlocker, pyqtSignal

from ...core.errors import InputError
from ..context import PluginContext, is_display_only
from .basic import allow_shrinking, tr
from .controls import Control

FOLDER, GROUP = "folder", "group"


class LayerBox(QgsMapLayerComboBox):
    """A layer combo box that also lists folders and groups, and never switches layer by itself."""

    # Unlike currentIndexChanged, this is not emitted when a new layer only shifts the index.
    changed = pyqtSignal()

    def __init__(self, plugin: PluginContext, filters: Any, placeholder: str) -> None:
        super().__init__()
        self._plugin = plugin
        self._extras: dict[str, tuple[str, str]] = {}  # by title: FOLDER or GROUP, and its path
        self._last_emitted: Any = None
        self._excluded_ids: set[str] = set()
        self.is_users_choice = False
        allow_shrinking(self)
        self.setFilters(filters)
        self.setAllowEmptyLayer(True, placeholder)
        self.setLayer(None)
        self._hide_display_layers()
        self.currentIndexChanged.connect(self._emit_if_changed)
        self.activated.connect(lambda: setattr(self, "is_users_choice", True))
        project = plugin.project
        model: Any = self.model()
        plugin.connect(project.layersAdded, self._hide_display_layers)
        plugin.connect_with_args(project.layersWillBeRemoved["QStringList"], self._drop_excepted)
        plugin.connect_with_args(model.rowsAboutToBeRemoved, self._clear_if_removed)

    @property
    def control(self) -> Control:
        return Control(self, self._value, self._choose, self.changed)

    @property
    def layer(self) -> Any:
        return self.currentLayer()

    @property
    def folder(self) -> str | None:
        return self._extra(FOLDER)

    @property
    def group(self) -> str | None:
        return self._extra(GROUP)

    def candidates(self) -> list[Any]:
        """Return the layers that may be chosen automatically.

        After the chosen layer is removed, these are only the layers added since.
        """
        layers = self._plugin.input_layers()
        return [layer for layer in layers if layer.id() not in self._excluded_ids]

    def choose_folder(self, folder: str) -> None:
        name, extra = Path(folder).name, (FOLDER, folder)
        self._choose_extra(name if self._extras.get(name, extra) == extra else folder, extra)

    def set_groups(self, paths: Iterable[str]) -> None:
        """List these layer groups. A chosen group that is gone stays, so the job can report it."""
        chosen = self.currentText() if self.folder or self.group else None
        kept = {k: extra for k, extra in self._extras.items() if extra[0] == FOLDER or k == chosen}
        extras = kept | {_group_title(path): (GROUP, path) for path in sorted(paths)}
        if extras != self._extras:
            self._extras = extras
            with QSignalBlocker(self):
                self.setAdditionalItems(list(extras))
                if chosen:
                    self._choose_extra(chosen, extras[chosen])

    def set_layer(self, layer: Any) -> None:
        self.setLayer(layer)
        if layer is None:
            self.setCurrentIndex(0)

    def _extra(self, kind: str) -> str | None:
        is_extra = self.currentLayer() is None and self.currentIndex() > 0
        found = self._extras.get(self.currentText()) if is_extra else None
        return found[1] if found and found[0] == kind else None

    def _choose_extra(self, title: str, extra: tuple[str, str]) -> None:
        if title not in self._extras:
            self._extras[title] = extra
            self.setAdditionalItems(list(self._extras))
        indices = range(self.count() - len(self._extras), self.count())
        self.setCurrentIndex(next(index for index in indices if self.itemText(index) == title))

    def _value(self) -> Any:
        if self.group:
            return {GROUP: self.group}
        if self.folder:
            return {FOLDER: self._plugin.stored_path(self.folder)}
        if self.layer is not None:
            return self.layer.id()
        return "" if self.is_users_choice else None  # "" means that the user chose no layer

    def _choose(self, value: Any) -> None:
        self.is_users_choice = value is not None
        self._excluded_ids = set()
        if isinstance(value, dict) and GROUP in value:
            self._choose_extra(_group_title(value[GROUP]), (GROUP, value[GROUP]))
        elif isinstance(value, dict):
            self.choose_folder(self._plugin.full_path(value[FOLDER]))
        else:
            self.set_layer(self._plugin.project.mapLayer(value or ""))

    def _emit_if_changed(self) -> None:
        if (chosen := self._value() or None) != self._last_emitted:
            self._last_emitted = chosen
            self.changed.emit()

    def _hide_display_layers(self) -> None:
        layers = self._plugin.project.mapLayers().values()
        display_only = [layer for layer in layers if is_display_only(layer)]
        if display_only != self.exceptedLayerList():
            self.setExceptedLayerList(display_only)

    def _drop_excepted(self, ids: list[str]) -> None:
        """Drop removed layers from the excepted list, which holds raw pointers."""
        remaining = [layer for layer in self.exceptedLayerList() if layer.id() not in ids]
        self.setExceptedLayerList(remaining)

    def _clear_if_removed(self, _parent: Any, first: int, last: int) -> None:
        """Clear the choice when its layer is removed. QGIS would silently select the next one."""
        if self.layer is not None and first <= self.currentIndex() <= last:
            self.is_users_choice = False
            self._excluded_ids = set(self._plugin.project.mapLayers())
            self.set_layer(None)


def valid_layer_id(layer: Any) -> str:
    """Return a layer's ID. Raise InputError if the layer is broken or has no CRS."""
    if not layer.isValid():
        raise InputError(tr("{} cannot be found. Repair its data source.").format(layer.name()))
    if not layer.crs().isValid():
        message = tr("{} has no CRS. Right-click it in the Layers panel and choose Layer CRS.")
        raise InputError(message.format(layer.name()))
    return str(layer.id())


def _group_title(path: str) -> str:
    return tr("Group: {}").format(path)


class LayerWatcher:
    """Calls a function when a watched layer's data, CRS or style changes."""

    SIGNALS = (
        *("crsChanged", "dataSourceChanged", "rendererChanged", "styleChanged", "dataChanged"),
        # Only vector layers have these.
        *("layerModified", "updatedFields", "afterRollBack", "afterCommitChanges"),
        "subsetStringChanged",
    )

    def __init__(self, plugin: PluginContext, changed: Any) -> None:
        self._project = plugin.project
        self._changed = lambda *_: changed()
        self._connections: set[tuple[str, str]] = set()
        plugin.on_close(lambda: self.watch([]))

    def watch(self, layers: list[Any], selections: Iterable[Any] = ()) -> None:
        """Watch these layers only, ignoring None. For `selections`, watch the selection too."""
        wanted = {(layer.id(), n) for layer in layers for n in self.SIGNALS if hasattr(layer, n)}
        wanted |= {(layer.id(), "selectionChanged") for layer in selections}
        for layer_id, name in wanted ^ self._connections:
            if (layer := self._project.mapLayer(layer_id)) is None:
                continue
            if (layer_id, name) in wanted:
                getattr(layer, name).connect(self._changed)
            else:
                getattr(layer, name).disconnect(self._changed)
        self._connections = wanted


class FieldBox(QgsFieldComboBox):
    """A field combo box that follows a renamed field, and never drops its choice silently.

    Create it before its layer box is added to a form, so that it is updated before the form emits
    `changed`.
    """

    changed = pyqtSignal()

    def __init__(self, box: LayerBox) -> None:
        super().__init__()
        self._box, self._chosen, self._names = box, "", list[str]()
        allow_shrinking(self)
        self.setAllowEmptyFieldName(True)
        box.changed.connect(self._on_layer_changed)
        self.activated.connect(lambda _: self._choose(self.currentField()))
        model: Any = self.model()
        for signal in (model.modelReset, model.rowsInserted, model.rowsRemoved):
            signal.connect(lambda *_: self._on_fields_changed())

    @property
    def control(self) -> Control:
        return Control(self, lambda: self._chosen or None, self._choose, self.changed)

    def _choose(self, name: str | None) -> None:
        is_new = (name or "") != self._chosen
        self._chosen = name or ""
        self.setField(self._chosen)
        if is_new:
            self.changed.emit()

    def _on_layer_changed(self) -> None:
        layer = self._box.layer if isinstance(self._box.layer, QgsVectorLayer) else None
        if layer is not self.layer():
            self._chosen = ""
            self.setLayer(layer)
            self._on_fields_changed()

    def _on_fields_changed(self) -> None:
        """Follow a rename. A deleted field stays chosen, so that the job reports it as missing."""
        before, self._names = self._names, self.fields().names()
        is_gone = self._chosen in before and self._chosen not in self._names
        if is_gone and len(before) == len(self._names):
            self._chosen = self._names[before.index(self._chosen)]
        self.setField(self._chosen)
