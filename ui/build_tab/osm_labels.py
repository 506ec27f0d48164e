"""Fetching a label layer from OpenStreetMap: the dialog and the background job."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from qgis.core import QgsGeometry, QgsRasterLayer, QgsVectorLayer
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QDialog, QDialogButtonBox, QWidget

from ...core.crs import WGS84
from ...core.errors import InputError, PatchmillError
from ...core.labels.osm.presets import parse_classes
from ...core.labels.osm.settings import CREDIT
from ...processing_provider.algorithms.osm_labels import TAGS_HELP
from ...processing_provider.bridge.features import crs_from_string
from ..area import AreaBox
from ..context import PluginContext
from ..jobs import AlgorithmJob, JobResult, JobRunner
from ..widgets import controls
from ..widgets.basic import HINT, MessageLabel, PlainLabel, set_column_layout, tool_button, tr
from ..widgets.form import Form, Group, Rows
from .imagery import ImageryGroup
from .new_layers import add_styled_layer, configure_class_field

IMAGE_MARGIN = 25  # metres; a road beside an image can reach into it


class OsmDialog(QDialog):
    """Asks what to download. Its values are not saved, since a server URL can contain a key."""

    def __init__(self, start: Callable[[dict[str, Any]], None], parent: QWidget) -> None:
        super().__init__(parent)
        self._start_fetch, self.form = start, Form(self)
        self.setWindowTitle(tr("Labels from OpenStreetMap"))
        self.kinds = {
            "buildings": controls.checkbox(tr("Buildings"), True).widget,
            "roads": controls.checkbox(tr("Roads")).widget,
            "water": controls.checkbox(tr("Water")).widget,
            "landuse": controls.checkbox(tr("Land use")).widget,
        }
        rows = Rows()
        more = Group(tr("More"), collapsed=True)
        add = self.form.add
        for checkbox in self.kinds.values():
            rows.add(None, checkbox)
        width = controls.number(0.1, 500, None, decimals=1, unit="m", unset=tr("By type of road"))
        add(rows, "ROAD_WIDTH", tr("Road width"), width).setEnabled(False)
        self.kinds["roads"].toggled.connect(width.widget.setEnabled)
        tags = controls.text("pool: leisure=swimming_pool")
        add(rows, "TAGS", tr("Other tags"), tags, tip=tr(TAGS_HELP))
        add(more.rows, "DATE", tr("The map as of"), controls.text(tr("Now, or YYYY-MM-DD")))
        add(more.rows, "OVERPASS_URL", tr("Overpass server"), controls.text(tr("Default")))
        refresh = controls.checkbox(tr("Ask again, even if fetched this week"))
        add(more.rows, "REFRESH", None, refresh)
        self.error_label = MessageLabel()
        roles = QDialogButtonBox.ButtonRole
        buttons = QDialogButtonBox()
        buttons.addButton(tr("Cancel"), roles.RejectRole)
        self.fetch_button = buttons.addButton(tr("Fetch"), roles.AcceptRole)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        notice = PlainLabel(tr("The data is {}. Datasets carry this attribution.").format(CREDIT))
        set_column_layout(self, rows, more, None, notice, self.error_label, buttons, margin=10)
        self.resize(60 * self.fontMetrics().horizontalAdvance("x"), self.sizeHint().height())

    def accept(self) -> None:
        kinds = [kind for kind, box in self.kinds.items() if box.isChecked()]
        values = self.form.state() | {"KINDS": kinds}
        if "roads" not in kinds:
            del values["ROAD_WIDTH"]
        try:
            if not (parse_classes(self.form["TAGS"] or "") or kinds):
                raise InputError(tr("Tick what to fetch, or type some tags."))
            self._start_fetch(values)
        except PatchmillError as error:
            self.error_label.set_message(error)
            return
        self.error_label.set_message()
        super().accept()


class OsmFetcher(QWidget):
    """Runs the download, and shows its progress and result. The caller lays out `button`."""

    fetched = pyqtSignal(object)  # the layer

    def __init__(self, plugin: PluginContext, area: AreaBox, imagery: ImageryGroup) -> None:
        super().__init__()
        self._plugin, self._area, self._imagery = plugin, area, imagery
        self.dialog = OsmDialog(self._start_fetch, self)
        title = tr("Labels from OpenStreetMap…")
        self.button = tool_button("mActionAddWfsLayer", title, self.dialog.open)
        self.runner, self.message = JobRunner(plugin), MessageLabel()
        set_column_layout(self, self.message, self.runner, margin=0)
        self.runner.busy_changed.connect(self._on_busy_changed)
        self.hide()

    def clear_message(self) -> None:
        """Clear the last fetch's message, which does not apply to another label layer."""
        if not self.runner.is_busy:
            self._set_message()

    def _set_message(self, *message: Any) -> None:
        self.message.set_message(*message)
        self.setVisible(bool(self.message.message))

    def _on_busy_changed(self) -> None:
        self.button.setEnabled(not self.runner.is_busy)
        self._set_message(
            tr("Downloading from OpenStreetMap…") if self.runner.is_busy else "", HINT
        )

    def _start_fetch(self, values: dict[str, Any]) -> None:
        job = AlgorithmJob("osmlabels", self._plugin.processing_context())
        self._area.fill_job(job)
        if self._area.is_whole:
            self._set_area_of_images(job)
        path = self._plugin.unused_path("osm_labels", ".gpkg")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(tr("Cannot write {}: {}.").format(path, error.strerror)) from error
        job.set_parameters(OUTPUT=str(path), **values)
        job.checked_values()  # so that the dialog reports a bad value
        self.runner.start(job, self._on_finished)

    def _set_area_of_images(self, job: AlgorithmJob) -> None:
        job.set_parameters(MARGIN=IMAGE_MARGIN)
        if self._imagery.is_folder_of_files:
            job.set_parameters(IMAGERY_PATH=self._imagery.folder)
            return
        rasters = (layer for layer in self._imagery.layers if isinstance(layer, QgsRasterLayer))
        if not (images := [image for image in rasters if image.crs().isValid() and image.width()]):
            raise InputError(tr("Choose an area first, or an image file that has a CRS."))
        wgs84 = crs_from_string(WGS84)
        boxes = ((QgsGeometry.fromRect(i.extent()).densifyByCount(16), i.crs()) for i in images)
        job.set_area([self._plugin.transformed(*box, wgs84) for box in boxes], wgs84)

    def _on_finished(self, result: JobResult) -> None:
        if result.error:
            self._set_message("" if result.is_cancelled else result.error)
            return
        path = Path(result.job.parameters["OUTPUT"])
        layer = QgsVectorLayer(f"{path}|layername={path.stem}", path.stem)
        configure_class_field(layer, result.outputs["CLASSES"])
        add_styled_layer(self._plugin, layer)
        self._plugin.iface.setActiveLayer(layer)
        self.fetched.emit(layer)
        self._set_message([*result.log.lines, *result.log.warnings], HINT)
