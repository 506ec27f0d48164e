"""An algorithm as one of QGIS's tasks, with a progress bar and a button to cancel it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from json import dumps
from typing import Any, NamedTuple

from qgis.core import QgsApplication, QgsProcessingAlgRunnerTask, QgsProcessingContext
from qgis.PyQt.QtCore import QCoreApplication, QEventLoop, QThread, pyqtSignal
from qgis.PyQt.QtWidgets import QProgressBar, QWidget

from ..core.errors import InputError, PatchmillError
from ..core.settings.yaml_text import parse_yaml
from ..processing_provider.host import DockFeedback
from ..processing_provider.parameters.base import deep_merge
from . import priority
from .context import PluginContext
from .widgets.basic import button, row, set_column_layout, tr


class IncompleteFormError(InputError):
    """The form is unfinished rather than wrong, so it shows as a hint until Run is clicked."""


@dataclass
class AlgorithmJob:
    """What the form asks of one algorithm. Layers go by ID, since they may be removed meanwhile."""

    name: str
    context: QgsProcessingContext
    parameters: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def algorithm(self) -> Any:
        return find_algorithm(self.name)

    def set_parameters(self, **parameters: Any) -> None:
        self.parameters |= {k: v for k, v in parameters.items() if v not in (None, "", [])}

    def set(self, dotted_key: str, value: Any) -> None:
        for key in reversed(dotted_key.split(".")):
            value = {key: value}
        self.settings = deep_merge(self.settings, value)

    def merge_yaml(self, text: str) -> None:
        keys = parse_yaml(text, tr("Other settings")) or {}
        if not isinstance(keys, dict):
            raise PatchmillError(tr("Other settings takes blocks of keys, as in the grey example."))
        self.settings = deep_merge(self.settings, keys)

    def values(self) -> dict[str, Any]:
        text = dumps(self.settings, ensure_ascii=False, default=str)
        return self.parameters | ({"SETTINGS": text} if self.settings else {})


class JobResult(NamedTuple):
    job: AlgorithmJob
    results: dict[str, Any]
    lines: list[str]
    warnings: list[str]
    error: PatchmillError | None
    is_cancelled: bool


def find_algorithm(name: str) -> Any:
    registry: Any = QgsApplication.processingRegistry()
    return registry.algorithmById(f"patchmill:{name}")


class JobRunner(QWidget):
    """Shows only while it runs. Closing the project cancels it."""

    busy_changed = pyqtSignal()

    def __init__(self, desk: PluginContext) -> None:
        super().__init__()
        self._bar, self.cancel_button = QProgressBar(), button(tr("Cancel"), self.cancel)
        set_column_layout(self, row(self._bar, self.cancel_button), margin=0)
        self.hide()
        self._running: tuple[Any, AlgorithmJob, DockFeedback] | None = (
            None  # kept alive for the task
        )
        self._on_finished: Callable[[JobResult], Any] | None = None
        self.busy_changed.connect(lambda: priority.favour_interface(self, self.is_busy))
        desk.connect(desk.project.cleared, self.abandon)
        desk.on_close(self._cancel_and_wait)

    @property
    def is_busy(self) -> bool:
        return self._running is not None

    def start(self, job: AlgorithmJob, then: Callable[[JobResult], Any]) -> None:
        feedback, manager = DockFeedback(), QgsApplication.taskManager()
        task = QgsProcessingAlgRunnerTask(job.algorithm, job.values(), job.context, feedback)
        self._running, self._on_finished = (task, job, feedback), then
        task.executed.connect(self._on_executed)
        task.progressChanged.connect(self._show_progress)
        self._bar.setRange(0, 0)
        self.cancel_button.setEnabled(True)
        self.show()
        self.busy_changed.emit()
        if manager:
            manager.addTask(task)

    def cancel(self) -> None:
        if self._running:
            self.cancel_button.setEnabled(False)
            self._running[0].cancel()

    def abandon(self) -> None:
        """Cancel, and never call back."""
        self._on_finished = None
        self.cancel()

    def _show_progress(self, percent: float) -> None:
        if self._running and percent:
            self._bar.setRange(0, 100)
            self._bar.setValue(round(percent))
            self._bar.setFormat(self._running[2].status or "%p%")

    def _on_executed(self, is_done: bool, results: dict[str, Any]) -> None:
        if self._running is None:
            return
        _, job, feedback = self._running
        self._running = None
        self.hide()
        self.busy_changed.emit()
        unexpected = PatchmillError(feedback.textLog().strip() or tr("The run failed."))
        error = None if is_done else feedback.error or unexpected
        is_cancelled = feedback.isCanceled() and not is_done
        if self._on_finished:
            self._on_finished(
                JobResult(job, results, feedback.lines, feedback.warnings, error, is_cancelled)
            )

    def _cancel_and_wait(self) -> None:
        """The task must not outlive the plugin's code."""
        self.abandon()
        while self._running:
            QCoreApplication.processEvents(QEventLoop.ProcessEventsFlag.ExcludeUserInputEvents)
            QThread.msleep(5)
