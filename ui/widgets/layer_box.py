"""Combo boxes for layers and fields, and a watcher for changes to the chosen layers."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from qgis.core import QgsVectorLayer
from qgis.gui import QgsFieldComboBox, QgsMapLayerComboBox
from qgis.PyQt.QtCore import QSignalBlocker, pyqtSignal

from ...core.catalog.layers.registry import STAC_LAYERS
from ...core.errors import InputError
from ..context import PluginContext, is_display_only
from .basic import allow_shrinking, tr
from .controls import Control

FOLDER, GROUP, COLLECTION = "folder", "group", "collection"


class _ExtraItem(NamedTuple):
    """An item of a LayerBox that is not a layer."""

    kind: str  # FOLDER, GROUP or COLLECTION
    path: str  # for a STAC collection, its ID


class LayerBox(QgsMapLayerComboBox):
    """A layer combo box that can list folders, groups and collections. It never auto-selects."""

    # Unlike currentIndexChanged, this is not emitted when a new layer only shifts the index.
    changed = pyqtSignal()

    def __init__(self, plugin: PluginContext, filters: Any, placeholder: str) -> None:
        super().__init__()
        self._plugin = plugin
        self._extra_items: dict[str, _ExtraItem] = {}  # by title
        self._last_emitted: Any = None
        self._excluded_ids: set[str] = set()  # layers that `candidates` leaves out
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
        plugin.connect_with_args(project.layersWillBeRemoved["QStringList"], self._forget_removed)
        plugin.connect_with_args(model.rowsAboutToBeRemoved, self._clear_if_removed)

    @property
    def control(self) -> Control:
        return Control(self, self._value, self._choose, self.changed)

    @property
    def layer(self) -> Any:
        return self.currentLayer()

    @property
    def folder(self) -> str | None:
        return self._extra_path(FOLDER)

    @property
    def group(self) -> str | None:
        return self._extra_path(GROUP)

    @property
    def collection(self) -> str | None:
        return self._extra_path(COLLECTION)

    def candidates(self) -> list[Any]:
        """Return the layers that may be chosen automatically.

        After the chosen layer is removed, these are only the layers added since.
        """
        layers = self._plugin.input_layers()
        return [layer for layer in layers if layer.id() not in self._excluded_ids]

    def choose_folder(self, folder: str) -> None:
        name, extra = Path(folder).name, _ExtraItem(FOLDER, folder)
        self._choose_extra(name if self._extra_items.get(name, extra) == extra else folder, extra)

    def set_groups(self, paths: Iterable[str]) -> None:
        """List these layer groups. A deleted group stays while chosen, so the job reports it."""
        self._set_extras(GROUP, {_group_title(path): path for path in sorted(paths)})

    def set_collections(self, names: Iterable[str]) -> None:
        """List these STAC collections, and the chosen one."""
        self._set_extras(COLLECTION, {_collection_title(name): name for name in names})

    def _set_extras(self, kind: str, paths: dict[str, str]) -> None:
        """Replace the items of one kind, except the chosen item. `paths` is by title."""
        title = self.currentText() if self.folder or self.group or self.collection else None
        extras = {
            k: item for k, item in self._extra_items.items() if item.kind != kind or k == title
        }
        extras |= {k: _ExtraItem(kind, path) for k, path in paths.items()}
        if extras != self._extra_items:
            self._extra_items = extras
            with QSignalBlocker(self):
                self.setAdditionalItems(list(extras))
                if title:
                    self._choose_extra(title, extras[title])

    def set_layer(self, layer: Any) -> None:
        self.setLayer(layer)
        if layer is None:
            self.setCurrentIndex(0)

    def _extra_path(self, kind: str) -> str | None:
        """Return the path of the current item, if it is of this `kind`."""
        is_extra = self.currentLayer() is None and self.currentIndex() > 0
        extra = self._extra_items.get(self.currentText()) if is_extra else None
        return extra.path if extra and extra.kind == kind else None

    def _choose_extra(self, title: str, extra: _ExtraItem) -> None:
        if title not in self._extra_items:
            self._extra_items[title] = extra
            self.setAdditionalItems(list(self._extra_items))
        indices = range(self.count() - len(self._extra_items), self.count())
        self.setCurrentIndex(next(index for index in indices if self.itemText(index) == title))

    def _value(self) -> Any:
        if self.group:
            return {GROUP: self.group}
        if self.collection:
            return {COLLECTION: self.collection}
        if self.folder:
            return {FOLDER: self._plugin.stored_path(self.folder)}
        if self.layer is not None:
            return self.layer.id()
        return "" if self.is_users_choice else None  # "" means that the user chose no layer

    def _choose(self, value: Any) -> None:
        self.is_users_choice = value is not None
        self._excluded_ids = set()
        if isinstance(value, dict) and GROUP in value:
            self._choose_extra(_group_title(value[GROUP]), _ExtraItem(GROUP, value[GROUP]))
        elif isinstance(value, dict) and (name := value.get(COLLECTION)):
            self._choose_extra(_collection_title(name), _ExtraItem(COLLECTION, name))
        elif isinstance(value, dict):
            self.choose_folder(self._plugin.full_path(value[FOLDER]))
        else:
            self.set_layer(self._plugin.project.mapLayer(value or ""))

    def _emit_if_changed(self) -> None:
        if (value := self._value() or None) != self._last_emitted:
            self._last_emitted = value
            self.changed.emit()

    def _hide_display_layers(self) -> None:
        layers = self._plugin.project.mapLayers().values()
        display_only = [layer for layer in layers if is_display_only(layer)]
        if display_only != self.exceptedLayerList():
            self.setExceptedLayerList(display_only)

    def _forget_removed(self, ids: list[str]) -> None:
        """Drop removed layers from QGIS's `exceptedLayerList`, which holds raw pointers."""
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


def _collection_title(name: str) -> str:
    return tr("Online: {}").format(STAC_LAYERS[name].title)


class LayerWatcher:
    """Calls a function when a watched layer's data, CRS or style changes."""

    SIGNALS: tuple[str, ...] = (
        *("crsChanged", "dataSourceChanged", "rendererChanged", "styleChanged", "dataChanged"),
        # Only vector layers have these.
        *("layerModified", "updatedFields", "afterRollBack", "afterCommitChanges"),
        "subsetStringChanged",
    )

    def __init__(self, plugin: PluginContext, on_changed: Any) -> None:
        self._project = plugin.project
        self._on_changed = lambda *_: on_changed()
        self._connections: set[tuple[str, str]] = set()
        plugin.connect_with_args(plugin.project.layersRemoved, self._forget)
        plugin.on_close(lambda: self.watch([]))

    def _forget(self, layer_ids: list[str]) -> None:
        """Drop the connections of removed layers. A reopened project has new ones of these IDs."""
        self._connections = {pair for pair in self._connections if pair[0] not in layer_ids}

    def watch(self, layers: list[Any], selections: Iterable[Any] = ()) -> None:
        """Watch only `layers` (skipping None), and the selection of the `selections` layers."""
        connections = {
            (layer.id(), name) for layer in layers for name in self.SIGNALS if hasattr(layer, name)
        }
        connections |= {(layer.id(), "selectionChanged") for layer in selections}
        connections = {pair for pair in connections if self._project.mapLayer(pair[0]) is not None}
        for layer_id, name in connections ^ self._connections:
            if (layer := self._project.mapLayer(layer_id)) is None:  # it is just being removed
                continue
            if (layer_id, name) in connections:
                getattr(layer, name).connect(self._on_changed)
            else:
                getattr(layer, name).disconnect(self._on_changed)
        self._connections = connections


class FieldBox(QgsFieldComboBox):
    """A field combo box that follows a renamed field, and keeps a deleted one as its value.

    Create it before its layer box is added to a form, so that it is updated before the form emits
    `changed`.
    """

    changed = pyqtSignal()

    def __init__(self, box: LayerBox) -> None:
        super().__init__()
        self._box, self._field_name, self._field_names = box, "", list[str]()
        allow_shrinking(self)
        self.setAllowEmptyFieldName(True)
        box.changed.connect(self._on_layer_changed)
        self.activated.connect(lambda _: self._choose(self.currentField()))
        model: Any = self.model()
        for signal in (model.modelReset, model.rowsInserted, model.rowsRemoved):
            signal.connect(lambda *_: self._on_fields_changed())

    @property
    def control(self) -> Control:
        return Control(self, lambda: self._field_name or None, self._choose, self.changed)

    def _choose(self, name: str | None) -> None:
        is_new = (name or "") != self._field_name
        self._field_name = name or ""
        self.setField(self._field_name)
        if is_new:
            self.changed.emit()

    def _on_layer_changed(self) -> None:
        layer = self._box.layer if isinstance(self._box.layer, QgsVectorLayer) else None
        if layer is not self.layer():
            self._field_name = ""
            self.setLayer(layer)
            self._on_fields_changed()

    def _on_fields_changed(self) -> None:
        """Follow a rename. A deleted field stays chosen, so that the job reports it as missing."""
        old_names, self._field_names = self._field_names, self.fields().names()
        is_missing = self._field_name in old_names and self._field_name not in self._field_names
        if is_missing and len(old_names) == len(self._field_names):
            self._field_name = self._field_names[old_names.index(self._field_name)]
        self.setField(self._field_name)
