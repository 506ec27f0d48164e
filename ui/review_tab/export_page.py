"""The Export page: the formats that suit the dataset, their options, and the result."""

from __future__ import annotations

from pathlib import Path

from qgis.PyQt.QtCore import QUrl
from qgis.PyQt.QtGui import QDesktopServices
from qgis.PyQt.QtWidgets import QWidget

from ...core.export.registry import FORMATS, Targets, formats_for
from ...core.review.table import PatchTable
from ...core.settings.blocks import settings_of
from ...core.settings.kinds import LocalPath
from ...processing_provider.algorithms.export import option_parameters
from ..context import PluginContext
from ..jobs import AlgorithmJob, JobResult, JobRunner
from ..widgets import controls
from ..widgets.basic import HINT, WARNING, MessageLabel, button, row, set_column_layout, tr
from ..widgets.code_box import CodeBox
from ..widgets.form import FolderRow, Form, Rows


class ExportPage(QWidget):
    def __init__(self, plugin: PluginContext) -> None:
        super().__init__()
        self._plugin, self._options = plugin, option_parameters()
        self._dataset_folder: Path | None = None
        self._export_path = ""
        self.form, rows = Form(self), Rows()
        self.form.add(rows, "format", tr("Format"), controls.choice({}))
        for option in self._options:
            setting = option.setting
            if isinstance(setting.kind, LocalPath):
                control = controls.file(tr(option.label))
            elif option.choices:
                control = controls.choice({key: tr(text) for key, text in option.choices.items()})
            else:
                control = controls.text(str(setting.default or ""))
            self.form.add(rows, option.key, tr(option.label), control, tip=tr(setting.help))
        self.output = FolderRow(plugin, self.form, rows, "folder", tr("The export's folder"))
        self.message = MessageLabel()
        self.warning_label = MessageLabel()
        self.script = CodeBox()
        self.run_button = button(tr("Export"), self._run, "mActionSharingExport")
        self.open_button = button(tr("Open Folder"), self._open_folder, "mIconFolderOpen")
        buttons = row(self.run_button, self.open_button, None)
        self.runner = JobRunner(plugin, replaces=buttons)
        self.form.widget("format").currentIndexChanged.connect(self._on_format_changed)
        parts = rows, buttons, self.runner, self.warning_label, self.message, self.script
        set_column_layout(self, *parts, None, margin=4)

    def set_dataset(self, table: PatchTable) -> None:
        """Offer the formats for a dataset. An export that is already running continues."""
        formats = formats_for(Targets.of([site.manifest for site in table.sites]))
        controls.set_items(self.form.widget("format"), {f.name: tr(f.title) for f in formats})
        if table.folder != self._dataset_folder:
            self._dataset_folder, self.form["folder"] = table.folder, ""
            self._clear_result()
        self._on_format_changed()

    def _on_format_changed(self) -> None:
        export_format = FORMATS[self.form["format"]]
        for option in self._options:
            self.form.show(option.key, option.key in settings_of(export_format.options))
        if self._dataset_folder:
            name = f"{self._dataset_folder.name}-{export_format.name}"
            self.output.suggest(self._dataset_folder.parent / name)

    def _clear_result(self) -> None:
        self.message.set_message()
        self.warning_label.set_message()
        self.script.set_code()
        self.open_button.setEnabled(False)

    def _run(self) -> None:
        job = AlgorithmJob("export", self._plugin.processing_context())
        job.set_parameters(DATASET=str(self._dataset_folder), FORMAT=self.form["format"])
        options = {option.name: self.form.value_if_shown(option.key) for option in self._options}
        job.set_parameters(OUTPUT=str(self.output.folder), **options)
        self._clear_result()
        self.runner.start(job, self._on_finished)

    def _on_finished(self, result: JobResult) -> None:
        if result.is_cancelled:
            self.message.set_message(tr("Cancelled. Nothing was exported."), HINT)
        elif result.error:
            self.message.set_message(result.error)
        else:
            self._export_path = result.outputs["OUTPUT"]
            self.open_button.setEnabled(True)
            self.message.set_message(result.log.lines, HINT)
            self.warning_label.set_message(result.log.warnings, WARNING)
            self.script.set_code(result.outputs["TRAINING_SCRIPT"])

    def _open_folder(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(self._export_path))
