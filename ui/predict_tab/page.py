"""What the Predict tab's pages share: a form above a footer that runs one algorithm."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QFileDialog, QWidget

from ...core.errors import PatchmillError
from ...core.review.colours import Colour
from ...processing_provider.styling.predictions import (
    MAX_LAYERS,
    ResultStyle,
    layers_of,
    remove_layers_of,
    result_layers,
)
from ..context import RESULT_ROLE, ROLE_PROPERTY, PluginContext
from ..jobs import AlgorithmJob, IncompleteFormError, JobResult, JobRunner
from ..widgets.basic import (
    HINT,
    WARNING,
    MessageLabel,
    button,
    row,
    scroll_area,
    set_column_layout,
    tool_button,
    tr,
)
from ..widgets.form import Form
from .facts import DatasetFacts


class Page(QWidget):
    def __init__(self, plugin: PluginContext) -> None:
        super().__init__()
        self._plugin, self.form = plugin, Form(self)
        self.facts: DatasetFacts | None = None
        self.message, self.warning_label = MessageLabel(), MessageLabel()

    def set_facts(self, facts: DatasetFacts | None) -> None:
        self.facts = facts
        self.refresh()

    def refresh(self, changed: str = "") -> None:
        """Show the rows that apply, after a change to the control named `changed`."""

    def clear_result(self) -> None:
        self.message.set_message()
        self.warning_label.set_message()

    def _lay_out(self, parts: list[QWidget], *buttons: QWidget | None) -> None:
        content, footer, button_row = QWidget(), QWidget(), row(*buttons)
        set_column_layout(content, *parts, self.warning_label, None)
        self.scroller = scroll_area(content)
        self.runner = JobRunner(self._plugin, replaces=button_row)
        set_column_layout(footer, self.message, button_row, self.runner)
        set_column_layout(self, self.scroller, footer, margin=0).setStretch(0, 1)
        self.form.changed.connect(self.refresh)

    def _require_facts(self) -> DatasetFacts:
        if self.facts is None:
            raise IncompleteFormError(tr("Choose a dataset above, or open one in Review."))
        return self.facts

    def _start(
        self, make_job: Callable[[], AlgorithmJob], on_success: Callable[[JobResult], Any]
    ) -> None:
        self.clear_result()
        try:
            job = make_job()
        except PatchmillError as error:
            self._show_error(error)
        else:
            self.runner.start(job, partial(self._on_finished, on_success))

    def _on_finished(self, on_success: Callable[[JobResult], Any], result: JobResult) -> None:
        if result.is_cancelled:
            self.message.set_message(self._cancelled_text(result.job), HINT)
        elif result.error:
            self._show_error(result.error)
        else:
            self.warning_label.set_message(result.log.warnings, WARNING)
            on_success(result)

    def _cancelled_text(self, job: AlgorithmJob) -> str:
        return tr("Cancelled.")

    def _show_error(self, error: PatchmillError) -> None:
        self.message.set_message(error)

    def _browse_button(self, title: str, choose: Callable[[str], Any], *, is_folder: bool) -> Any:
        def browse() -> None:
            home = str(self._plugin.home)
            if is_folder:
                path = QFileDialog.getExistingDirectory(self, title, home)
            else:
                path, _ = QFileDialog.getOpenFileName(self, title, home)
            if path:
                choose(path)

        return tool_button("mActionFileOpen" if is_folder else "mIconFile", title, browse)


class ExistingOutputError(PatchmillError):
    """The output exists, and the user has not clicked Replace."""


class WritingPage(Page):
    """A page whose algorithm writes files, which it adds to the map."""

    layer_added = pyqtSignal(object)  # a result that is one layer, and can be scored

    def __init__(self, plugin: PluginContext, colours: Callable[[], dict[str, Colour]]) -> None:
        """`colours` returns those of the dataset's labels, by class name."""
        super().__init__(plugin)
        self._colours = colours
        self.replace_button = button(tr("Replace"), lambda: self.run(overwrite=True))
        self.replace_button.hide()
        self.form.changed.connect(self.replace_button.hide)

    def run(self, *, overwrite: bool = False) -> None:
        self._start(partial(self._job_with_output, overwrite=overwrite), self._show_result)

    def clear_result(self) -> None:
        super().clear_result()
        self.replace_button.hide()

    def _job(self) -> AlgorithmJob:
        raise NotImplementedError

    def _output_path(self) -> Path:
        raise NotImplementedError

    def _job_with_output(self, *, overwrite: bool) -> AlgorithmJob:
        job, path = self._job(), self._output_path()
        files = list(path.glob("*.tif")) if path.is_dir() else [path] * path.exists()
        if files and not overwrite:
            text = tr("{} exists. Choose another name, or click Replace.")
            raise ExistingOutputError(text.format(path.name))
        project = self._plugin.project
        for layer in layers_of(files, project):  # Windows cannot replace a file that is open
            if layer.customProperty(ROLE_PROPERTY) == RESULT_ROLE and not layer.isEditable():
                project.removeMapLayer(layer.id())
        job.set_parameters(OUTPUT=str(path), OVERWRITE=overwrite)
        return job

    def _show_error(self, error: PatchmillError) -> None:
        is_question = isinstance(error, ExistingOutputError)
        self.replace_button.setVisible(is_question)
        if is_question:
            self.message.set_message(error, WARNING)
        else:
            super()._show_error(error)

    def _styled_layers(self, result: JobResult) -> list[Any]:
        style = ResultStyle.from_json(result.outputs["STYLE"]).with_colours(self._colours())
        return result_layers(result.outputs, style)

    def _show_result(self, result: JobResult) -> None:
        remove_layers_of(result.outputs["FILES"], self._plugin.project)
        layers, lines = self._styled_layers(result), result.log.lines
        for layer in reversed(layers):
            layer.setCustomProperty(ROLE_PROPERTY, RESULT_ROLE)
            self._plugin.add_on_top(layer).setExpanded(len(layers) == 1)
        if len(layers) == MAX_LAYERS:
            lines = [*lines, tr("The map gets at most {} layers.").format(MAX_LAYERS)]
        self.refresh()
        self.message.set_message(lines, HINT)
        if layers and len(result.outputs["FILES"]) == 1:
            self.layer_added.emit(layers[0])
