"""The Build tab: it joins the groups of the form into one job, previews it and runs it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QApplication, QFileDialog, QWidget

from ...core.cut.losses import DataLossError, describe_overwrite_loss
from ...core.cut.update import SPLIT_KEPT_WARNING
from ...core.dataset.manifest import EXTENSION_FORMAT, Manifest
from ...core.errors import InputError, PatchmillError, error_subject
from ...core.recipe import OVERWRITE, RESUME, UPDATE
from ...core.remedies import FrontEnd, worded
from ..area import AreaBox
from ..confirmation import Confirmation, ConfirmationDialog
from ..context import PluginContext
from ..jobs import AlgorithmJob, IncompleteFormError, JobResult, find_algorithm
from ..widgets import controls
from ..widgets.basic import (
    ERROR,
    HINT,
    WARNING,
    MessageLabel,
    icon,
    patches_text,
    scroll_area,
    set_column_layout,
    single_shot_timer,
    tr,
)
from ..widgets.form import Form, Group, Rows
from ..widgets.layer_box import LayerWatcher
from . import sharing
from .advanced import AdvancedInputs, ManualSplitRows
from .completeness import CompletenessGroup
from .footer import Footer
from .imagery import ImageryGroup
from .labels import LabelsGroup
from .load_recipe import load_recipe
from .migration import without_old_defaults
from .output import OutputRows, RunInputs
from .patch_grid import PatchGrid
from .preview import Preview
from .settings import SettingControls
from .titles import task_titles
from .transform_choice import TransformChoice

RECIPE_FILES = "YAML (*.yaml *.yml *.YAML *.YML)"
PREVIEW_DELAY_MS = 40  # milliseconds
TREE_SIGNALS = ("addedChildren", "removedChildren", "nameChanged", "visibilityChanged")


class BuildTab(QWidget):
    starting = pyqtSignal()
    built = pyqtSignal(object)  # the arguments of ReviewTab.open

    def __init__(self, plugin: PluginContext, area: AreaBox) -> None:
        super().__init__()
        self.plugin, self.area, self.form = plugin, area, Form(self)
        self._is_active, self._layer_changes = False, 0
        self._create_widgets()
        self.preview, self.grid = Preview(plugin, self), PatchGrid(plugin, self)
        self.confirmation = ConfirmationDialog(plugin, self)
        self._watcher = LayerWatcher(plugin, self._on_layer_changed)
        self._preview_timer = single_shot_timer(self, PREVIEW_DELAY_MS, self._start_preview)
        self._layers_timer = single_shot_timer(self, 0, self._suggest_layers)

        self.form.changed.connect(self._refresh)
        area.changed.connect(self._refresh)
        area.changed.connect(self._layers_timer.start)
        self.preview.changed.connect(self._show_preview)
        self.grid.redrawn.connect(self._show_summary)
        self.footer.run_button.clicked.connect(lambda: self._catching_errors(self._run))
        self.footer.runner.busy_changed.connect(self._refresh)
        for icon_name, title, action in (
            ("mActionFileSave", tr("Save Recipe…"), self._save_recipe),
            ("mActionFileOpen", tr("Load Recipe…"), self._load_recipe),
            ("mActionEditCopy", tr("Copy as qgis_process Command"), self._copy_command),
            ("mActionRefresh", tr("Make the Dataset Anew…"), self._replace_dataset),
        ):
            self.footer.menu.addAction(
                icon(icon_name), title, lambda a=action: self._catching_errors(a)
            )
        for signal in (
            plugin.project.layersAdded,
            plugin.project.layersRemoved,
            plugin.project.homePathChanged,
            *(getattr(plugin.project.layerTreeRoot(), name) for name in TREE_SIGNALS),
        ):
            plugin.connect(signal, self._layers_timer.start)
        plugin.on_close(self._preview_timer.stop)
        plugin.on_close(self._layers_timer.stop)

    @property
    def algorithm(self) -> Any:
        return find_algorithm(self.form["task"])

    @property
    def is_idle(self) -> bool:
        """Whether the preview and the class table have caught up with the form."""
        waiting = self._preview_timer.isActive() or self._layers_timer.isActive()
        return not (waiting or self.preview.is_busy or self.labels.is_busy)

    def attach_area(self) -> None:
        self._page.insertWidget(1, self.area)
        self.area.set_no_area_title(tr("Whole image"))

    def set_active(self, is_active: bool) -> None:
        if is_active != self._is_active:
            self._is_active = is_active
            self.area.message.set_message()
            self._refresh()
            if not is_active:
                self.grid.show(None)

    def state(self) -> dict[str, Any]:
        return {
            "form": self.form.state(),
            "made": dict(self.output.past_runs),
            "defaults": EXTENSION_FORMAT,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.output.past_runs = dict(state.get("made") or {})
        form = state.get("form") or {}
        form = form if "defaults" in state else without_old_defaults(form)
        with self.form.batch():
            self.form.restore(form)
            self.settings.set_algorithm(self.algorithm, keep_values=True)
            for name, value in self.settings.defaults.items():
                self.form[name] = form.get(name, value)
        self._layers_timer.start()

    def job(self) -> AlgorithmJob:
        job, text = (
            AlgorithmJob(self.form["task"], self.plugin.processing_context()),
            self.form["yaml"],
        )
        with error_subject("yaml"):
            job.merge_yaml(text)  # so that the groups know what it supplies
        for part in (
            self.imagery,
            self.area,
            self.labels,
            self.completeness,
            self.transform_choice,
            self.advanced,
            self.manual_split,
            self.settings,
        ):
            part.fill_job(job)
        job.merge_yaml(text)
        job.set_parameters(
            OUTPUT=str(self.output.folder),
            IF_EXISTS=UPDATE if self.output.has_dataset else None,
        )
        return job

    def job_for(self, folder: Path) -> AlgorithmJob | None:
        """Return the form's job, if it is whole and makes this dataset."""
        with suppress(PatchmillError):
            if self.output.folder.resolve() == folder.resolve():
                return self._complete_job()
        return None

    def _create_widgets(self) -> None:
        plugin, form, top = self.plugin, self.form, Rows()
        form.add(top, "task", tr("Task"), controls.choice(task_titles()))
        self.imagery = ImageryGroup(plugin, form)
        self.labels = LabelsGroup(plugin, form, self.area, lambda: self.imagery.layer)
        self.completeness, patches = CompletenessGroup(plugin, form), Group(tr("Patches"))
        self.output = OutputRows(plugin, form)
        titles = {
            "placing": tr("Placing and filtering"),
            "splitting": tr("Splitting"),
            "imagery": tr("More about imagery"),
            "labels": tr("More about labels"),
            "files": tr("Files"),
            "other": tr("Other settings"),
        }
        collapsed = {name: Group(title, collapsed=True) for name, title in titles.items()}
        rows = {name: group.rows for name, group in collapsed.items()}
        self.advanced = AdvancedInputs(plugin, form, rows["imagery"], rows["labels"], rows["other"])
        self.settings = SettingControls(form, rows | {"patches": patches.rows})
        self._patches_message = patches.rows.add_message()
        self.manual_split = ManualSplitRows(plugin, form, rows["splitting"])
        page, self.footer = QWidget(), Footer(plugin)
        self.transform_choice = TransformChoice(plugin, form)
        parts = (
            top,
            self.imagery,
            self.labels,
            self.transform_choice,
            self.completeness,
            patches,
            self.output,
        )
        self._page, self.scroller = (
            set_column_layout(page, *parts, *collapsed.values(), None),
            scroll_area(page),
        )
        set_column_layout(self, self.scroller, self.footer, margin=0).setStretch(0, 1)

    def _suggest_layers(self) -> None:
        self._refresh()
        self.imagery.suggest()
        self.labels.suggest([self.area.layer, self.completeness.layer, self.manual_split.layer])

    def _on_layer_changed(self) -> None:
        self._layer_changes += 1
        self._layers_timer.start()

    def _refresh(self, changed: str = "") -> None:
        """Show what the task and the layers need, and have the preview follow."""
        form, algorithm, imagery, labels = self.form, self.algorithm, self.imagery, self.labels
        with form.batch(notify=False):
            self.settings.set_algorithm(algorithm)
            imagery.refresh(form["task"], changed)
            self.advanced.refresh(algorithm, imagery.layer, labels.box.layer)
            labels.refresh(algorithm, changed)
            self.completeness.refresh(
                algorithm,
                changed,
                has_labels=bool(labels.kind),
                has_features=labels.kind == "vector",
            )
            blocks = {"recipe", "grid", "sampler", "writer", "split", form["task"], labels.kind}
            blocks |= {"imagery", imagery.block} if imagery.name else set()
            blocks |= {"stretch"} if imagery.is_stretched_by_percentiles else set()
            self.settings.refresh(
                algorithm, blocks | ({"region"} if self.area.has_polygons else set())
            )
            self.manual_split.refresh(changed)
            source = imagery.source_id
            self.output.refresh(
                imagery.name, RunInputs(source, form["task"], str(form["labels"] or ""))
            )
        layers = [*imagery.layers, *labels.layers, self.completeness.layer, self.manual_split.layer]
        layers += self.advanced.layers
        self.transform_choice.refresh([*layers, self.area.layer])
        self._watcher.watch(layers, labels.layers if form.value_if_shown("only_selected") else [])
        self.preview.stop()
        if self._is_active and not self.footer.runner.is_busy:
            self._preview_timer.start()

    def _start_preview(self) -> None:
        if self._is_active and not self.footer.runner.is_busy:
            self.preview.start(self.job, (self.area.revision, self._layer_changes))
            self.labels.count_values()

    def _message_labels(self) -> dict[str | None, MessageLabel]:
        """By the subject of a problem."""
        return {
            **dict.fromkeys(("imagery", "grid"), self.imagery.message),
            **dict.fromkeys(("labels", self.form["task"]), self.labels.message),
            **dict.fromkeys(("sampler", "split"), self._patches_message),
            "region": self.area.message,
            "complete": self.completeness.message,
            "writer": self.output.message,
            None: self.footer.message,
        }

    def _show_preview(self) -> None:
        estimate, error, labels_by_subject = (
            self.preview.estimate,
            self.preview.error,
            self._message_labels(),
        )
        messages: dict[MessageLabel, tuple[Any, str]] = dict.fromkeys(
            labels_by_subject.values(), ("", HINT)
        )
        if estimate:
            messages[self.labels.message] = estimate.label_notes, HINT
            messages[self._patches_message] = estimate.warnings, WARNING
            self.imagery.web.show_zoom(estimate.zoom)
            if estimate.image_format:
                self.imagery.show_format(estimate.image_format)
        if error and not self.transform_choice.ask_if_needed(error):
            level = HINT if isinstance(error, IncompleteFormError) else ERROR
            messages[labels_by_subject.get(error.subject, self.footer.message)] = str(error), level
        for label, (text, level) in messages.items():
            label.set_message(text, level)
        self.grid.show(estimate if self._is_active else None)

    def _show_summary(self) -> None:
        self.footer.show_summary(self.preview.estimate, is_aggregated=self.grid.is_aggregated)

    def _catching_errors(self, action: Callable[[], Any]) -> None:
        try:
            action()
        except PatchmillError as error:
            self._show_error(error)

    def _show_error(self, error: PatchmillError) -> None:
        label = self._message_labels().get(error.subject, self.footer.message)
        if self.transform_choice.ask_if_needed(error):
            label, error = (
                self.transform_choice.message,
                InputError(tr("Choose one, and run again.")),
            )
        label.set_message(str(error))
        self._page.activate()
        single_shot_timer(self, 0, lambda: self.scroller.ensureWidgetVisible(label, 0, 120)).start()

    def _complete_job(self) -> AlgorithmJob:
        job = self.job()
        if self.completeness.is_unanswered:
            with error_subject("complete"):
                raise InputError(tr("Say where the labels are complete."))
        return job

    def _run(self) -> None:
        job = self._complete_job()
        if confirmation := self.output.confirmation_for(job):
            self._confirm(confirmation, job)
        else:
            self._start(job)

    def _replace_dataset(self) -> None:
        job, folder = self._complete_job(), self.output.folder
        if not self.output.has_dataset:
            self._start(job)
            return
        loss = describe_overwrite_loss(Manifest.load(folder))
        self._confirm(Confirmation(tr("{} holds a dataset.").format(folder), loss, OVERWRITE), job)

    def _confirm(self, confirmation: Confirmation, job: AlgorithmJob) -> None:
        def on_confirmed(folder: Path, if_exists: str) -> None:
            if str(folder) != job.parameters["OUTPUT"]:
                self.output.choose(folder)
            job.set_parameters(OUTPUT=str(folder), IF_EXISTS=if_exists)
            self._start(job)

        self.confirmation.ask(confirmation, Path(job.parameters["OUTPUT"]), on_confirmed)

    def _start(self, job: AlgorithmJob) -> None:
        self.starting.emit()
        self.footer.message.set_message()
        style = self.labels.colours_by_name(), self.imagery.bands_to_show()
        folder, inputs = Path(job.parameters["OUTPUT"]), self.output.inputs
        if not folder.exists():  # so that it stays the suggestion, also if the run is cancelled
            self.output.record_run(folder, inputs)
        self.footer.runner.start(job, lambda result: self._on_finished(result, inputs, *style))

    def _on_finished(self, result: JobResult, inputs: RunInputs, *style: Any) -> None:
        if result.error:
            self._preview_timer.stop()  # the preview would wipe the message
            if result.is_cancelled:
                self.footer.message.set_message(
                    tr("Cancelled. Run goes on from where it was."), HINT
                )
            elif isinstance(result.error, DataLossError):
                self._confirm(Confirmation.from_error(result.error), result.job)
            else:
                self._show_error(result.error)
            return
        self.output.record_run(Path(result.job.parameters["OUTPUT"]), inputs)
        count = patches_text(result.outputs["PATCH_COUNT"])
        self.plugin.notify(tr("The dataset is ready: {}.").format(count))
        self.built.emit((Path(result.outputs["OUTPUT"]), *style, result))
        if worded(SPLIT_KEPT_WARNING, FrontEnd.DOCK) in result.warnings:
            cause = tr("The split's settings have changed, but the update kept the old splits.")
            loss = tr(
                "Splitting again deals all patches anew, so test patches may go to train. Names "
                "and review decisions stay."
            )
            self._confirm(Confirmation(cause, loss, RESUME), result.job)

    def _save_recipe(self) -> None:
        job, start = self._complete_job(), f"{self.output.folder}.yaml"
        if name := QFileDialog.getSaveFileName(self, tr("Save Recipe"), start, RECIPE_FILES)[0]:
            path = Path(name if Path(name).suffix else f"{name}.yaml")
            sharing.save_recipe(job, path, sharing.inputs_folder(path.with_suffix("")))
            self.plugin.notify(tr("Saved {}.").format(path))

    def _load_recipe(self) -> None:
        start = str(self.plugin.home)
        if name := QFileDialog.getOpenFileName(self, tr("Load Recipe"), start, RECIPE_FILES)[0]:
            try:
                load_recipe(self, Path(name))
            except PatchmillError as error:
                self.plugin.warn(str(error))

    def _copy_command(self) -> None:
        if clipboard := QApplication.clipboard():
            clipboard.setText(sharing.command(self._complete_job()))
            self.plugin.notify(tr("The command is on the clipboard."))
