"""The export's page: the formats that fit the dataset, their options, and what was lost."""

from __future__ import annotations

from pathlib import Path

from qgis.PyQt.QtCore import QUrl, pyqtSignal
from qgis.PyQt.QtGui import QDesktopServices
from qgis.PyQt.QtWidgets import QWidget

from ...core.dataset.manifest import Manifest
from ...core.export.registry import FORMATS, formats_for, task_of
from ...core.settings.blocks import settings_of
from ...core.settings.kinds import LocalPath
from ...processing_provider.algorithms.export import option_parameters
from ..context import PluginContext
from ..jobs import AlgorithmJob, JobResult, JobRunner
from ..widgets import controls
from ..widgets.basic import HINT, WARNING, MessageLabel, button, row, set_column_layout, tr
from ..widgets.folder_row import FolderRow
from ..widgets.form import Form, Rows


class ExportPage(QWidget):
    starting = pyqtSignal()

    def __init__(self, desk: PluginContext) -> None:
        super().__init__()
        self._desk, self._options = desk, option_parameters()
        self._dataset: Path | None = None
        self._export_path = ""
        self.form, rows = Form(self), Rows()
        self.form.add(rows, "format", tr("Format"), controls.choice({}))
        for knob in self._options:
            about = knob.setting
            if isinstance(about.kind, LocalPath):
                control = controls.file(tr(knob.label))
            elif knob.choices:
                control = controls.choice({word: tr(word) for word in knob.choices})
            else:
                control = controls.text(str(about.default or ""))
            self.form.add(rows, knob.key, tr(knob.label), control, tip=tr(about.help))
        self.output = FolderRow(desk, self.form, rows, "folder", tr("The export's folder"))
        self.runner, self.message, self.losses = JobRunner(desk), MessageLabel(), MessageLabel()
        self.run_button = button(tr("Export"), self._run, "mActionSharingExport")
        self.open_button = button(tr("Open Folder"), self._open_folder, "mIconFolderOpen")
        buttons = row(self.run_button, self.open_button, None)
        self.runner.busy_changed.connect(lambda: buttons.setVisible(not self.runner.is_busy))
        self.form.changed.connect(self._on_form_changed)
        set_column_layout(
            self, rows, buttons, self.runner, self.message, self.losses, None, margin=4
        )

    def set_dataset(self, manifest: Manifest) -> None:
        """An export that is running goes on: its result names its own folder."""
        formats = formats_for(task_of([manifest]))
        controls.set_items(self.form.widget("format"), {f.name: tr(f.title) for f in formats})
        if manifest.folder != self._dataset:
            self._dataset, self.form["folder"] = manifest.folder, ""
            self._clear_result()
        self._on_format_changed()

    def _on_form_changed(self, name: str) -> None:
        if name == "format":
            self._on_format_changed()

    def _on_format_changed(self) -> None:
        chosen = FORMATS[self.form["format"]]
        for knob in self._options:
            self.form.show(knob.key, knob.key in settings_of(chosen.options))
        if self._dataset:
            self.output.suggest(self._dataset.parent / f"{self._dataset.name}-{chosen.name}")

    def _clear_result(self) -> None:
        self.message.set_message()
        self.losses.set_message()
        self.open_button.setEnabled(False)

    def _run(self) -> None:
        job = AlgorithmJob("export", self._desk.processing_context())
        job.set_parameters(DATASET=str(self._dataset), FORMAT=self.form["format"])
        job.set_parameters(OUTPUT=str(self.output.folder))
        job.set_parameters(
            **{knob.name: self.form.value_if_shown(knob.key) for knob in self._options}
        )
        self._clear_result()
        self.starting.emit()
        self.runner.start(job, self._on_finished)

    def _on_finished(self, outcome: JobResult) -> None:
        if outcome.is_cancelled:
            self.message.set_message(tr("Cancelled. Nothing was exported."), HINT)
        elif outcome.error:
            self.message.set_message(str(outcome.error))
        else:
            self._export_path = outcome.results["OUTPUT"]
            self.open_button.setEnabled(True)
            self.message.set_message(outcome.lines, HINT)
            self.losses.set_message(outcome.warnings, WARNING)

    def _open_folder(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(self._export_path))
