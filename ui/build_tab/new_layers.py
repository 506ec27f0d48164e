"""Creating GeoPackage layers: one for drawing labels, and one for blocks.

A block is a polygon that the user draws around an area in which every object is labelled.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsCategorizedSymbolRenderer,
    QgsDefaultValue,
    QgsEditorWidgetSetup,
    QgsExpression,
    QgsFeature,
    QgsFillSymbol,
    QgsGeometry,
    QgsVectorLayer,
)
from qgis.gui import QgsFileWidget
from qgis.PyQt.QtWidgets import QDialog, QDialogButtonBox, QPlainTextEdit, QWidget

from ...core.errors import InputError
from ...core.labels.classes import MAX_CLASSES, case_key, normalise
from ...processing_provider.parameters.portable import write_features
from ...processing_provider.versions import save_default_style
from ..context import ROLE_PROPERTY, PluginContext
from ..widgets import controls
from ..widgets.basic import MessageLabel, set_column_layout, tr
from ..widgets.form import Rows
from .label_layer import CLASS_FIELD, class_category
from .layer_defaults import BLOCKS_ROLE


class NewLabelsDialog(QDialog):
    """Creates a label layer. Once accepted, `layer` is on the map."""

    def __init__(self, plugin: PluginContext, crs: Any, parent: QWidget) -> None:
        super().__init__(parent)
        self._plugin, self._crs = plugin, crs
        self.layer: Any = None
        self.class_names: list[str] = []
        self.setWindowTitle(tr("New Label Layer"))
        self.names = QPlainTextEdit()
        self.names.setPlaceholderText(tr("One class per line, such as\nbuilding\nroad"))
        self.names.setTabChangesFocus(True)
        self.geometry_type = controls.choice(
            {"MultiPolygon": tr("Polygons"), "MultiLineString": tr("Lines"), "Point": tr("Points")}
        )
        self.file = QgsFileWidget()
        self.file.setStorageMode(QgsFileWidget.StorageMode.SaveFile)
        self.file.setFilter("GeoPackage (*.gpkg)")
        self.file.setConfirmOverwrite(False)
        self.file.setFilePath(str(plugin.unused_path("labels", ".gpkg")))
        rows, self.error_label = Rows(), MessageLabel()
        rows.add(tr("Classes"), self.names)
        rows.add(tr("Drawn as"), self.geometry_type.widget)
        rows.add(tr("Saved in"), self.file)
        standard = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(standard.Ok | standard.Cancel)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        set_column_layout(self, rows, self.error_label, buttons, margin=10)
        metrics = self.fontMetrics()
        self.resize(60 * metrics.horizontalAdvance("x"), 18 * metrics.height())

    def accept(self) -> None:
        lines = self.names.toPlainText().replace(",", "\n").splitlines()
        by_key = {case_key(name): name for name in filter(None, map(normalise, lines))}
        self.class_names = names = list(by_key.values())
        path = self._plugin.home / Path(self.file.filePath().strip() or "labels").expanduser()
        try:
            if not 0 < len(names) < MAX_CLASSES:
                raise InputError(tr("Name at least one class, and at most 254."))
            path = path if path.suffix.lower() == ".gpkg" else Path(f"{path}.gpkg")
            definition = f"{self.geometry_type.get()}?field={CLASS_FIELD}:string"
            self.layer = _new_layer(path, definition, self._crs)
        except InputError as error:
            self.error_label.set_message(error)
            return
        configure_class_field(self.layer, names)
        add_styled_layer(self._plugin, self.layer)
        super().accept()


def new_blocks_layer(plugin: PluginContext) -> Any:
    """Create a layer for the fully labelled blocks, and add it to the map."""
    layer = _new_layer(plugin.unused_path("labelled_blocks", ".gpkg"), "MultiPolygon", plugin.crs)
    outline = {"outline_color": "0,230,118", "outline_width": "0.8", "outline_style": "dash"}
    layer.renderer().setSymbol(QgsFillSymbol.createSimple({"style": "no"} | outline))
    layer.setCustomProperty(ROLE_PROPERTY, BLOCKS_ROLE)
    add_styled_layer(plugin, layer)
    return layer


def add_block(plugin: PluginContext, layer: Any, shape: QgsGeometry) -> None:
    """Add a polygon to the blocks layer, and commit it unless the user is editing the layer."""
    feature = QgsFeature(layer.fields())
    was_editing = layer.isEditable()
    reprojected = plugin.transformed(shape, plugin.crs, layer.crs())
    feature.setGeometry(next(iter(reprojected.coerceToType(layer.wkbType())), reprojected))
    is_added = (was_editing or layer.startEditing()) and layer.addFeature(feature)
    if not (is_added and (was_editing or layer.commitChanges())):
        raise InputError(tr("The block cannot be added to {}.").format(layer.name()))
    layer.triggerRepaint()


def _new_layer(path: Path, definition: str, crs: Any) -> Any:
    if path.exists():
        raise InputError(tr("{} exists. Choose another name.").format(path))
    template = QgsVectorLayer(definition, "", "memory")
    write_features(path, path.stem, template.fields(), template.wkbType(), crs, [])
    return QgsVectorLayer(f"{path}|layername={path.stem}", path.stem)


def add_styled_layer(plugin: PluginContext, layer: Any) -> None:
    """Save a layer's style in its GeoPackage, and add the layer to the map."""
    save_default_style(layer)  # for use in other projects
    plugin.add_on_top(layer)


def configure_class_field(layer: Any, names: Sequence[str]) -> None:
    """Style a layer by class, and give its class field a drop-down list of the names."""
    categories = [class_category(layer, name, name, n) for n, name in enumerate(names)]
    layer.setRenderer(QgsCategorizedSymbolRenderer(CLASS_FIELD, categories))

    index = layer.fields().indexOf(CLASS_FIELD)
    drop_down = QgsEditorWidgetSetup("ValueMap", {"map": [{name: name} for name in names]})
    layer.setEditorWidgetSetup(index, drop_down)
    layer.setEditorWidgetSetup(layer.fields().indexOf("fid"), QgsEditorWidgetSetup("Hidden", {}))
    layer.setDefaultValueDefinition(index, QgsDefaultValue(QgsExpression.quotedString(names[0])))
    config = layer.editFormConfig()
    config.setReuseLastValue(index, True)
    layer.setEditFormConfig(config)
