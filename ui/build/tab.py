"""The Build tab: it joins the groups of the form into one job, previews it and runs it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QApplication, QFileDialog, QWidget

from ...core.cut.losses import LossError, replacement_loss
from ...core.cut.update import SPLIT_IS_KEPT
from ...core.dataset.manifest import OUR_FORMAT, Manifest
from ...core.errors import InputError, PatchmillError, concerning
from ...core.recipe import OVERWRITE, RESUME, UPDATE
from .. import controls
from ..area import AreaBox
from ..consent import Consent, Question
from ..desk import Desk
from ..form import Form, Group, Rows
from ..layer_box import LayerWatch
from ..running import Job, NextStepError, Outcome, algorithm_named
from ..widgets import ERROR, HINT, WARNING, Note, delayed, fill, icon, patches_text, scrolling, tr
from . import sharing
from .completeness import CompletenessGroup
from .earlier_state import without_old_defaults
from .extras import Extras
from .footer import Footer
from .imagery import ImageryGroup
from .labels import LabelsGroup
from .loading import load_recipe
from .output import OutputRows, Purpose
from .patch_grid import PatchGrid
from .preview import Preview
from .route_question import RouteQuestion
from .settings import SettingFields
from .splitting import SplitByHand
from .titles import folded_titles, patch_titles, task_titles

RECIPE_FILES = "YAML (*.yaml *.yml *.YAML *.YML)"
TYPING_PAUSE = 40  # milliseconds
TREE_SIGNALS = ("addedChildren", "removedChildren", "nameChanged", "visibilityChanged")


class BuildTab(QWidget):
    starting = pyqtSignal()
    built = pyqtSignal(object)  # the arguments of ReviewTab.open

    def __init__(self, desk: Desk, area: AreaBox) -> None:
        super().__init__()
        self.desk, self.area, self.form = desk, area, Form(self)
        self._is_active, self._layer_changes = False, 0
        self._lay_out()
        self.preview, self.grid = Preview(desk, self), PatchGrid(desk, self)
        self.consent = Consent(desk, self)
        self._watch = LayerWatch(desk, self._layer_changed)
        self._soon = delayed(self, TYPING_PAUSE, self._look)
        self._after_layers = delayed(self, 0, self._suggest)

        self.form.changed.connect(self._adapt)
        area.changed.connect(self._adapt)
        area.changed.connect(self._after_layers.start)
        self.preview.changed.connect(self._show_preview)
        self.grid.redrawn.connect(self._describe)
        self.footer.run_button.clicked.connect(lambda: self._guarded(self._run))
        self.footer.runner.busy_changed.connect(self._adapt)
        for icon_name, title, action in (
            ("mActionFileSave", tr("Save Recipe…"), self._ask_to_save),
            ("mActionFileOpen", tr("Load Recipe…"), self._ask_to_load),
            ("mActionEditCopy", tr("Copy as qgis_process Command"), self._copy_command),
            ("mActionRefresh", tr("Make the Dataset Anew…"), self._ask_to_replace),
        ):
            self.footer.menu.addAction(icon(icon_name), title, lambda a=action: self._guarded(a))
        for signal in (
            desk.project.layersAdded,
            desk.project.layersRemoved,
            desk.project.homePathChanged,
            *(getattr(desk.project.layerTreeRoot(), name) for name in TREE_SIGNALS),
        ):
            desk.listen(signal, self._after_layers.start)
        desk.on_close(self._soon.stop)
        desk.on_close(self._after_layers.stop)

    @property
    def algorithm(self) -> Any:
        return algorithm_named(self.form["task"])

    @property
    def is_settled(self) -> bool:
        """Whether the preview and the class table have caught up with the form."""
        waiting = self._soon.isActive() or self._after_layers.isActive()
        return not (waiting or self.preview.is_busy or self.labels.is_busy)

    def take_area(self) -> None:
        self._page.insertWidget(1, self.area)
        self.area.name_whole(tr("Whole image"))

    def set_active(self, is_active: bool) -> None:
        if is_active != self._is_active:
            self._is_active = is_active
            self.area.message.say()
            self._adapt()
            if not is_active:
                self.grid.show(None)

    def state(self) -> dict[str, Any]:
        return {"form": self.form.state(), "made": dict(self.output.made), "defaults": OUR_FORMAT}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.output.made = dict(state.get("made") or {})
        form = state.get("form") or {}
        form = form if "defaults" in state else without_old_defaults(form)
        with self.form.at_once():
            self.form.restore(form)
            self.settings.follow(self.algorithm, keep_values=True)
            for name, value in self.settings.defaults.items():
                self.form[name] = form.get(name, value)
        self._after_layers.start()

    def job(self) -> Job:
        job, text = Job(self.form["task"], self.desk.context()), self.form["yaml"]
        with concerning("yaml"):
            job.set_yaml(text)  # so that the groups know what it supplies
        for part in (
            self.imagery,
            self.area,
            self.labels,
            self.completeness,
            self.route,
            self.extras,
            self.by_hand,
            self.settings,
        ):
            part.fill(job)
        job.set_yaml(text)
        job.give(
            OUTPUT=str(self.output.folder),
            IF_EXISTS=UPDATE if self.output.holds_dataset else None,
        )
        return job

    def job_for(self, folder: Path) -> Job | None:
        """Return the form's job, if it is whole and makes this dataset."""
        with suppress(PatchmillError):
            if self.output.folder.resolve() == folder.resolve():
                return self._finished_job()
        return None

    def _lay_out(self) -> None:
        desk, form, top = self.desk, self.form, Rows()
        form.add(top, "task", tr("Task"), controls.choice(task_titles()))
        self.imagery = ImageryGroup(desk, form)
        self.labels = LabelsGroup(desk, form, self.area, lambda: self.imagery.box.layer)
        self.completeness, patches = CompletenessGroup(desk, form), Group(tr("Patches"))
        self.settings, self.output = SettingFields(form), OutputRows(desk, form)
        self.settings.add(patches.rows, patch_titles())
        self._patches_message = patches.rows.note()
        folded = [Group(title, folded=True) for title in (*folded_titles(), tr("Other settings"))]
        self.extras = Extras(desk, form, folded[2].rows, folded[3].rows, folded[-1].rows)
        for group, titles in zip(folded, folded_titles().values(), strict=False):
            self.settings.add(group.rows, titles)
        self.by_hand = SplitByHand(desk, form, folded[1].rows)
        page, self.footer = QWidget(), Footer(desk)
        self.route = RouteQuestion(desk, form)
        parts = top, self.imagery, self.labels, self.route, self.completeness, patches, self.output
        self._page, self.scroller = fill(page, *parts, *folded, None), scrolling(page)
        fill(self, self.scroller, self.footer, margin=0).setStretch(0, 1)

    def _suggest(self) -> None:
        self._adapt()
        self.imagery.suggest()
        self.labels.suggest([self.area.layer, self.completeness.layer, self.by_hand.layer])

    def _layer_changed(self) -> None:
        self._layer_changes += 1
        self._after_layers.start()

    def _adapt(self, changed: str = "") -> None:
        """Show what the task and the layers need, and have the preview follow."""
        form, algorithm, imagery, labels = self.form, self.algorithm, self.imagery, self.labels
        with form.at_once(tell=False):
            self.settings.follow(algorithm)
            imagery.adapt(form["task"], changed)
            self.extras.adapt(algorithm, imagery.box.layer, labels.box.layer)
            labels.adapt(algorithm, changed)
            self.completeness.adapt(
                algorithm,
                changed,
                has_labels=bool(labels.kind),
                has_features=labels.kind == "vector",
            )
            blocks = {"recipe", "grid", "sampler", "writer", "split", form["task"], labels.kind}
            blocks |= {"imagery", imagery.block} if imagery.name else set()
            blocks |= {"stretch"} if imagery.is_stretched_by_percentiles else set()
            self.settings.adapt(
                algorithm, blocks | ({"region"} if self.area.has_polygons else set())
            )
            self.by_hand.adapt(changed)
            source = imagery.box.folder or str(form["imagery"])
            self.output.adapt(
                imagery.name, Purpose(source, form["task"], str(form["labels"] or ""))
            )
        layers = [*imagery.layers, *labels.layers, self.completeness.layer, self.by_hand.layer]
        layers += self.extras.layers
        self.route.adapt([*layers, self.area.layer])
        self._watch.watch(layers, labels.layers if form.shown("only_selected") else [])
        self.preview.stop()
        if self._is_active and not self.footer.runner.is_busy:
            self._soon.start()

    def _look(self) -> None:
        if self._is_active and not self.footer.runner.is_busy:
            self.preview.look_at(self.job, (self.area.revision, self._layer_changes))
            self.labels.count()

    def _notes(self) -> dict[str | None, Note]:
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
        outlook, problem, notes = self.preview.outlook, self.preview.problem, self._notes()
        said: dict[Note, tuple[Any, str]] = dict.fromkeys(notes.values(), ("", HINT))
        if outlook:
            said[self.labels.message] = outlook.label_notes, HINT
            said[self._patches_message] = outlook.warnings, WARNING
            self.imagery.web.show_zoom(outlook.zoom)
            if outlook.image_format:
                self.imagery.show_format(outlook.image_format)
        if problem and not self.route.takes(problem):
            level = HINT if isinstance(problem, NextStepError) else ERROR
            said[notes.get(problem.subject, self.footer.message)] = str(problem), level
        for note, (text, level) in said.items():
            note.say(text, level)
        self.grid.show(outlook if self._is_active else None)

    def _describe(self) -> None:
        self.footer.describe(self.preview.outlook, is_thinned=self.grid.is_thinned)

    def _guarded(self, action: Callable[[], Any]) -> None:
        try:
            action()
        except PatchmillError as error:
            self._point_at(error)

    def _point_at(self, error: PatchmillError) -> None:
        note = self._notes().get(error.subject, self.footer.message)
        if self.route.takes(error):
            note, error = self.route.message, InputError(tr("Choose one, and run again."))
        note.say(str(error))
        self._page.activate()
        delayed(self, 0, lambda: self.scroller.ensureWidgetVisible(note, 0, 120)).start()

    def _finished_job(self) -> Job:
        job = self.job()
        if self.completeness.is_unanswered:
            with concerning("complete"):
                raise InputError(tr("Say where the labels are complete."))
        return job

    def _run(self) -> None:
        job = self._finished_job()
        if question := self.output.question_for(job):
            self._ask(question, job)
        else:
            self._start(job)

    def _ask_to_replace(self) -> None:
        job, folder = self._finished_job(), self.output.folder
        if not self.output.holds_dataset:
            self._start(job)
            return
        loss = replacement_loss(Manifest.load(folder))
        self._ask(Question(tr("{} holds a dataset.").format(folder), loss, OVERWRITE), job)

    def _ask(self, question: Question, job: Job) -> None:
        def go_ahead(folder: Path, if_exists: str) -> None:
            if str(folder) != job.parameters["OUTPUT"]:
                self.output.choose(folder)
            job.give(OUTPUT=str(folder), IF_EXISTS=if_exists)
            self._start(job)

        self.consent.ask(question, Path(job.parameters["OUTPUT"]), go_ahead)

    def _start(self, job: Job) -> None:
        self.starting.emit()
        self.footer.message.say()
        look = self.labels.colours_by_name(), self.imagery.bands_to_show()
        folder, purpose = Path(job.parameters["OUTPUT"]), self.output.purpose
        if not folder.exists():  # so that it stays the suggestion, also if the run is cancelled
            self.output.note_run(folder, purpose)
        self.footer.runner.start(job, lambda outcome: self._ended(outcome, purpose, *look))

    def _ended(self, outcome: Outcome, purpose: Purpose, *look: Any) -> None:
        if outcome.error:
            self._soon.stop()  # the preview would wipe the message
            if outcome.is_cancelled:
                self.footer.message.say(tr("Cancelled. Run goes on from where it was."), HINT)
            elif isinstance(outcome.error, LossError):
                self._ask(Question.of(outcome.error), outcome.job)
            else:
                self._point_at(outcome.error)
            return
        self.output.note_run(Path(outcome.job.parameters["OUTPUT"]), purpose)
        count = patches_text(outcome.results["PATCH_COUNT"])
        self.desk.tell(tr("The dataset is ready: {}.").format(count))
        self.built.emit((Path(outcome.results["OUTPUT"]), *look, outcome))
        if SPLIT_IS_KEPT in outcome.warnings:
            cause = tr("The split's settings have changed, but the update kept the old splits.")
            loss = tr(
                "Splitting again deals all patches anew, so test patches may go to train. Names "
                "and review decisions stay."
            )
            self._ask(Question(cause, loss, RESUME), outcome.job)

    def _ask_to_save(self) -> None:
        job, start = self._finished_job(), f"{self.output.folder}.yaml"
        if name := QFileDialog.getSaveFileName(self, tr("Save Recipe"), start, RECIPE_FILES)[0]:
            path = Path(name if Path(name).suffix else f"{name}.yaml")
            sharing.save_recipe(job, path, sharing.inputs_folder(path.with_suffix("")))
            self.desk.tell(tr("Saved {}.").format(path))

    def _ask_to_load(self) -> None:
        start = str(self.desk.home)
        if name := QFileDialog.getOpenFileName(self, tr("Load Recipe"), start, RECIPE_FILES)[0]:
            try:
                load_recipe(self, Path(name))
            except PatchmillError as error:
                self.desk.warn(str(error))

    def _copy_command(self) -> None:
        if clipboard := QApplication.clipboard():
            clipboard.setText(sharing.command(self._finished_job()))
            self.desk.tell(tr("The command is on the clipboard."))
