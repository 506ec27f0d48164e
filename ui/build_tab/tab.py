"""The Build tab: previews the form's job, runs it, and saves or loads it as a recipe."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QApplication, QFileDialog

from ...core.cut.losses import DataLossError, describe_overwrite_loss
from ...core.cut.splitting import SPLIT_KEPT_WARNING
from ...core.dataset.manifest import Manifest, is_collection
from ...core.errors import PatchmillError
from ...core.recipe import OVERWRITE, RESUME
from ...core.review.colours import Colour
from ..area import AreaBox
from ..confirmation import Confirmation, ConfirmationDialog
from ..context import PluginContext
from ..jobs import AlgorithmJob, IncompleteFormError, JobResult
from ..widgets.basic import ERROR, HINT, WARNING, dock_text, icon, patches_text, tr
from ..widgets.layer_box import LayerWatcher
from . import sharing
from .job_form import JobForm
from .load_recipe import load_recipe
from .output import RunInputs
from .patch_grid import PatchGrid
from .preview import Preview

RECIPE_FILTER = "YAML (*.yaml *.yml *.YAML *.YML)"
PREVIEW_DELAY_MS = 40  # after the last keystroke
TREE_SIGNALS = ("addedChildren", "removedChildren", "nameChanged", "visibilityChanged")


class BuildTab(JobForm):
    built = pyqtSignal(object)  # the arguments of ReviewTab.open

    def __init__(self, plugin: PluginContext, area: AreaBox) -> None:
        super().__init__(plugin, area)
        self._is_active, self._layer_revision = False, 0
        self.preview = Preview(plugin, self)
        self.grid = PatchGrid(plugin, self)
        self.confirmation = ConfirmationDialog(plugin, self)
        self._layer_watcher = LayerWatcher(plugin, self._on_layer_changed)
        self._preview_timer = plugin.timer(self, PREVIEW_DELAY_MS, self._start_preview)
        self._suggest_timer = plugin.timer(self, 0, self._suggest_layers)

        self.form.changed.connect(self._refresh)
        area.changed.connect(self._refresh)
        area.changed.connect(self._suggest_timer.start)
        self.preview.changed.connect(self._show_preview)
        self.grid.redrawn.connect(self._show_summary)
        self.footer.run_button.clicked.connect(lambda: self._try_action(self._run))
        self.footer.runner.busy_changed.connect(self._refresh)
        for icon_name, title, action in (
            ("mActionFileSave", tr("Save Recipe…"), self._save_recipe),
            ("mActionFileOpen", tr("Load Recipe…"), self._load_recipe),
            ("mActionEditCopy", tr("Copy as qgis_process Command"), self._copy_command),
            ("mActionRefresh", tr("Make the Dataset Anew…"), self._replace_dataset),
        ):
            self.footer.menu.addAction(icon(icon_name), title, lambda a=action: self._try_action(a))
        for signal in (
            plugin.project.layersAdded,
            plugin.project.layersRemoved,
            plugin.project.homePathChanged,
            *(getattr(plugin.project.layerTreeRoot(), name) for name in TREE_SIGNALS),
        ):
            plugin.connect(signal, self._suggest_timer.start)

    def set_active(self, is_active: bool) -> None:
        """Start or stop the live preview, as the tab is shown or hidden."""
        if is_active != self._is_active:
            self._is_active = is_active
            self._refresh()
            if not is_active:
                self.grid.show(None)

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self._suggest_timer.start()

    def _suggest_layers(self) -> None:
        self._refresh()
        self.imagery.suggest()
        area = None if self.area.has_sites else self.area.layer  # plots carry their own labels
        self.labels.suggest([area, self.completeness.layer, self.manual_split.layer])

    def _on_layer_changed(self) -> None:
        self._layer_revision += 1
        self._suggest_timer.start()

    def _refresh(self, changed: str = "") -> None:
        """Update the rows after a change, and schedule a new preview."""
        self._refresh_rows(changed)
        layers = self._layers_in_use()
        self.transform_choice.refresh([*layers, self.area.layer])
        uses_selection = self.form.value_if_shown("only_selected")
        self._layer_watcher.watch(layers, self.labels.layers if uses_selection else [])
        self.preview.stop()
        if self._is_active and not self.footer.runner.is_busy:
            self._preview_timer.start()

    def _start_preview(self) -> None:
        if self._is_active and not self.footer.runner.is_busy:
            self.preview.start(self.job, (self.area.revision, self._layer_revision))
            self.labels.count_values()

    def _show_preview(self) -> None:
        estimate, error = self.preview.estimate, self.preview.error
        message_labels = self._message_labels()
        messages: dict[Any, tuple[Any, str]] = dict.fromkeys(message_labels.values(), ("", HINT))
        if estimate:
            messages[self.labels.message] = estimate.label_notes, HINT
            messages[self._patches_message] = estimate.warnings, WARNING
            self.imagery.show_automatic_choices(estimate.zoom, estimate.image_format)
        if estimate or self.preview.has_sites:
            self.imagery.several.show_automatic_choice(has_sites=self.preview.has_sites)
        if error and not self.transform_choice.ask_if_needed(error):
            level = HINT if isinstance(error, IncompleteFormError) else ERROR
            messages[message_labels.get(error.subject, self.footer.message)] = error, level
        for label, (text, level) in messages.items():
            label.set_message(text, level)
        self.grid.show(estimate if self._is_active else None)
        self.completeness.estimate = estimate
        self.unused_labels.set_labels(estimate.unused_labels if estimate else [])
        if not self.preview.is_pending:
            self.labels.show_estimate(estimate)

    def _show_summary(self) -> None:
        preview = self.preview
        self.footer.show_summary(preview.estimate, is_aggregated=self.grid.is_aggregated)
        if preview.has_sites and not (preview.estimate or preview.error):
            self.footer.summary.setText(tr("Opening the sites…"))

    def _try_action(self, action: Callable[[], Any]) -> None:
        """Call `action`, and show its error."""
        try:
            action()
        except PatchmillError as error:
            self._show_error(error)

    def _show_error(self, error: PatchmillError) -> None:
        if self.transform_choice.ask_if_needed(error):
            self.transform_choice.message.set_message(tr("Choose one, and run again."))
            self._scroll_to("transform")
        else:
            self._message_labels().get(error.subject, self.footer.message).set_message(error)
            self._scroll_to(error.subject)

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
        if is_collection(folder):
            loss = tr(
                "Replacing it discards the patches of all its sites, with their names, splits and "
                "class IDs. Review decisions will apply again only where a patch is cut at exactly "
                "the same position."
            )
        else:
            loss = describe_overwrite_loss(Manifest.load(folder))
        self._confirm(Confirmation(tr("{} holds a dataset.").format(folder), loss, OVERWRITE), job)

    def _confirm(self, confirmation: Confirmation | DataLossError, job: AlgorithmJob) -> None:
        def on_confirmed(folder: Path, if_exists: str) -> None:
            if str(folder) != job.parameters["OUTPUT"]:
                self.output.choose(folder)
            job.set_parameters(OUTPUT=str(folder), IF_EXISTS=if_exists)
            self._start(job)

        self.confirmation.ask(confirmation, Path(job.parameters["OUTPUT"]), on_confirmed)

    def _start(self, job: AlgorithmJob) -> None:
        self.footer.message.set_message()
        colours = self.labels.colours_by_name()
        bands = self.imagery.bands_to_show()
        folder = Path(job.parameters["OUTPUT"])
        inputs = self.output.inputs
        if not folder.exists():  # keep suggesting this folder even if the run is cancelled
            self.output.record_run(folder, inputs)
        self.footer.runner.start(job, partial(self._on_finished, inputs, colours, bands))

    def _on_finished(
        self, inputs: RunInputs, colours: dict[str, Colour], bands: list[int], result: JobResult
    ) -> None:
        if result.error:
            self._preview_timer.stop()  # the preview would clear the error message
            if result.is_cancelled:
                self.footer.message.set_message(tr("Cancelled. Run again to resume."), HINT)
            elif isinstance(result.error, DataLossError):
                self._confirm(result.error, result.job)
            else:
                self._show_error(result.error)
            return
        self.output.record_run(Path(result.job.parameters["OUTPUT"]), inputs)
        count = patches_text(result.outputs["PATCH_COUNT"])
        self.plugin.notify(tr("The dataset is ready: {}.").format(count))
        self.built.emit((Path(result.outputs["OUTPUT"]), colours, bands, result))
        if dock_text(SPLIT_KEPT_WARNING) in result.log.warnings:
            cause = tr("The split's settings have changed, but the update kept the old splits.")
            loss = tr(
                "Splitting again reassigns all patches, so test patches may move to train. Names "
                "and review decisions stay."
            )
            self._confirm(Confirmation(cause, loss, RESUME), result.job)

    def _save_recipe(self) -> None:
        job = self._complete_job()
        default_path = f"{self.output.folder}.yaml"
        name, _ = QFileDialog.getSaveFileName(self, tr("Save Recipe"), default_path, RECIPE_FILTER)
        if name:
            path = Path(name if Path(name).suffix else f"{name}.yaml")
            sharing.save_recipe(job, path, sharing.inputs_folder(path.with_suffix("")))
            self.plugin.notify(tr("Saved {}.").format(path))

    def _load_recipe(self) -> None:
        default_path = str(self.plugin.home)
        name, _ = QFileDialog.getOpenFileName(self, tr("Load Recipe"), default_path, RECIPE_FILTER)
        if name:
            try:
                load_recipe(self, Path(name))
            except PatchmillError as error:
                self.plugin.warn(error)

    def _copy_command(self) -> None:
        if clipboard := QApplication.clipboard():
            clipboard.setText(sharing.command_line(self._complete_job()))
            self.plugin.notify(tr("The command is on the clipboard."))
