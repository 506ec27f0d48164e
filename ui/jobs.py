"""Running a Processing algorithm as a QGIS task, with a progress bar and a Cancel button.

A recipe is the description of a dataset job, as saved in a YAML file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from json import dumps
from typing import Any, NamedTuple

from qgis.core import (
    QgsApplication,
    QgsFeature,
    QgsGeometry,
    QgsProcessingAlgRunnerTask,
    QgsProcessingContext,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QCoreApplication, QEventLoop, QThread, pyqtSignal
from qgis.PyQt.QtWidgets import QProgressBar, QWidget

from ..core.errors import InputError, PatchmillError
from ..core.recipe import Recipe
from ..core.settings.yaml_text import parse_yaml
from ..processing_provider.host import DockFeedback, QgisHost
from ..processing_provider.parameters.base import deep_merge
from .context import PluginContext
from .widgets.basic import WARNING, MessageLabel, button, row, set_column_layout, tr


class IncompleteFormError(InputError):
    """The form lacks an input. Shown as a hint, and as an error only once Run is clicked."""


@dataclass
class AlgorithmJob:
    """The parameters and recipe settings for one run of an algorithm.

    Layers are given by ID, since the user may remove them during the run.
    """

    name: str
    context: QgsProcessingContext
    parameters: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    # What the user has yet to draw. It stops a run, but the preview can show the grid to draw on.
    undrawn: IncompleteFormError | None = None

    @property
    def algorithm(self) -> Any:
        return find_algorithm(self.name)

    def set_parameters(self, **parameters: Any) -> None:
        """Set parameters, skipping empty values."""
        self.parameters |= {k: v for k, v in parameters.items() if v not in (None, "", [])}

    def ask_to_draw(self, message: str, subject: str) -> None:
        if self.undrawn is None:
            self.undrawn = IncompleteFormError(message)
            self.undrawn.subject = subject

    def set_area(self, polygons: Iterable[QgsGeometry], crs: Any) -> None:
        """Set AOI to a layer of these polygons, which lasts as long as the job."""
        layer: Any = QgsVectorLayer("Polygon", tr("drawn area"), "memory")
        layer.setCrs(crs)
        for polygon in polygons:
            feature = QgsFeature()
            feature.setGeometry(polygon)
            layer.dataProvider().addFeature(feature)
        store: Any = self.context.temporaryLayerStore()
        self.set_parameters(AOI=store.addMapLayer(layer).id())

    def set(self, dotted_key: str, value: Any) -> None:
        """Set a recipe key, such as `sampler.stride`."""
        for key in reversed(dotted_key.split(".")):
            value = {key: value}
        self.settings = deep_merge(self.settings, value)

    def merge_yaml(self, text: str) -> None:
        """Merge YAML text from the "Other settings" box into the recipe settings."""
        overrides = parse_yaml(text, tr("Other settings")) or {}
        if not isinstance(overrides, dict):
            raise PatchmillError(tr("Other settings must be a YAML mapping, like the example."))
        self.settings = deep_merge(self.settings, overrides)

    def values(self) -> dict[str, Any]:
        """Return the algorithm's parameters, with the recipe settings under SETTINGS."""
        text = dumps(self.settings, ensure_ascii=False, default=str)
        return self.parameters | ({"SETTINGS": text} if self.settings else {})

    def checked_values(self) -> Any:
        """Return the values as the algorithm reads them. Raise PatchmillError for a bad one."""
        return self.algorithm.parameter_values(self.values(), self.context)

    def recipe_reader(self, host: QgisHost) -> Callable[[], Recipe]:
        """Capture the layers, and return a function that builds the recipe on any thread."""
        reader: Callable[[], Recipe] = self.algorithm.recipe(self.checked_values(), host)
        return reader


class JobResult(NamedTuple):
    job: AlgorithmJob
    outputs: dict[str, Any]
    error: PatchmillError | None
    is_cancelled: bool
    log: DockFeedback  # the run's log lines and warnings


class _RunningJob(NamedTuple):
    task: Any
    job: AlgorithmJob
    feedback: DockFeedback


def find_algorithm(name: str) -> Any:
    registry: Any = QgsApplication.processingRegistry()
    return registry.algorithmById(f"patchmill:{name}")


class JobRunner(QWidget):
    """Runs one job at a time, with a progress bar. Closing the project cancels the job."""

    starting = pyqtSignal()
    busy_changed = pyqtSignal()

    def __init__(self, plugin: PluginContext, replaces: QWidget | None = None) -> None:
        """While a job runs, show the runner in place of the widget `replaces`."""
        super().__init__()
        if replaces is not None:
            self.busy_changed.connect(lambda: replaces.setVisible(not self.is_busy))
        self._progress_bar = QProgressBar()
        self.cancel_button = button(tr("Cancel"), self.cancel)
        self.wait_label = MessageLabel()
        progress = row(self._progress_bar, self.cancel_button)
        set_column_layout(self, self.wait_label, progress, margin=0)
        self.hide()
        # The task does not own the job's context or the feedback, so they are kept alive here.
        self._running: _RunningJob | None = None
        self._on_finished: Callable[[JobResult], Any] | None = None
        plugin.connect(plugin.project.cleared, self.abandon)
        plugin.on_close(self._cancel_and_wait)
        plugin.busy_checks.append(lambda: self.is_busy)

    @property
    def is_busy(self) -> bool:
        return self._running is not None

    def start(self, job: AlgorithmJob, on_finished: Callable[[JobResult], Any]) -> None:
        self.starting.emit()
        feedback = DockFeedback()
        manager: Any = QgsApplication.taskManager()
        task = QgsProcessingAlgRunnerTask(job.algorithm, job.values(), job.context, feedback)
        self._running = _RunningJob(task, job, feedback)
        self._on_finished = on_finished
        task.executed.connect(self._on_executed)
        task.progressChanged.connect(self._show_progress)
        feedback.waiting.connect(self._show_wait)
        self.wait_label.set_message()
        self._progress_bar.setRange(0, 0)
        self.cancel_button.setEnabled(True)
        self.show()
        self.busy_changed.emit()
        manager.addTask(task)

    def cancel(self) -> None:
        if self._running:
            self.cancel_button.setEnabled(False)
            self._running.task.cancel()

    def abandon(self) -> None:
        """Cancel the job without calling its callback."""
        self._on_finished = None
        self.cancel()

    def _show_wait(self, reason: str) -> None:
        self.wait_label.set_message(reason, WARNING)

    def _show_progress(self, percent: float) -> None:
        if self._running and percent:
            self.wait_label.set_message()
            self._progress_bar.setRange(0, 100)
            self._progress_bar.setValue(round(percent))
            self._progress_bar.setFormat(self._running.feedback.status or "%p%")

    def _on_executed(self, succeeded: bool, outputs: dict[str, Any]) -> None:
        if self._running is None:
            return
        _, job, feedback = self._running
        self._running = None
        self.hide()
        self.busy_changed.emit()
        fallback_error = PatchmillError(feedback.textLog().strip() or tr("The run failed."))
        error = None if succeeded else feedback.error or fallback_error
        is_cancelled = feedback.isCanceled() and not succeeded
        if self._on_finished:
            self._on_finished(JobResult(job, outputs, error, is_cancelled, feedback))

    def _cancel_and_wait(self) -> None:
        """Cancel the task and wait for it, since it must not outlive the plugin's code."""
        self.abandon()
        while self._running:
            QCoreApplication.processEvents(QEventLoop.ProcessEventsFlag.ExcludeUserInputEvents)
            QThread.msleep(5)
