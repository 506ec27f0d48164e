"""The Model page: runs an ONNX model on the view, or on a whole area."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...core.errors import PatchmillError
from ...core.prediction.channels import UnknownScalingError
from ...core.prediction.objects.decoder import RasterOfObjectsError
from ...core.prediction.settings import FEATURES_SUFFIX, RASTER_SUFFIXES, PredictOptions
from ...core.review.colours import Colour
from ...core.settings.blocks import settings_of
from ...core.settings.kinds import Boolean
from ...processing_provider.algorithms.predict import MODEL_FILES
from ...processing_provider.versions import RASTER_LAYERS
from ..area import AreaBox, extent_parameter
from ..build_tab.settings import setting_control
from ..context import PluginContext
from ..installing import ExtraOffer
from ..jobs import AlgorithmJob, IncompleteFormError, JobResult
from ..widgets import controls
from ..widgets.basic import HINT, WARNING, button, tr
from ..widgets.form import FileRow, Group, Rows
from ..widgets.layer_box import LayerBox, valid_layer_id
from . import trial
from .page import WritingPage

CLASSES, POLYGONS, SCORES = "classes", "polygons", "scores"
MAX_SOURCES = 4
OUTLINE_OPTIONS, OBJECT_OPTIONS = ("min_pixels", "simplify"), ("min_score", "max_iou")


class ModelPage(WritingPage):
    def __init__(self, plugin: PluginContext, colours: Callable[[], dict[str, Colour]]) -> None:
        super().__init__(plugin, colours)
        # The other tabs' area is that of the dataset, which changing it here would recut.
        self.area = AreaBox(plugin, offers_sites=False)
        self.offer = ExtraOffer(
            plugin, "predict", tr("Running a model needs onnxruntime."), self._on_installed
        )
        self._options = {k: s for k, s in settings_of(PredictOptions).items() if k != SCORES}
        self._is_trial_cropped = False
        self._asked_about: str | None = None  # the model whose values the user was asked for
        self._detector: str | None = None  # the model that has turned out to find objects
        self._running_model = ""  # the form can change during a run
        self.try_button = button(tr("Try on This View"), self._try, "mActionMapIdentification")
        self.run_button = button(tr("Predict"), self.run, "mActionStart")
        parts = [self.offer, self._input_rows(), self.area, self._output_rows(), self._more_group()]
        self._lay_out(parts, self.try_button, None, self.replace_button, self.run_button)
        self.refresh()
        plugin.on_close(self.remove_trial)

    def remove_trial(self) -> None:
        with self._plugin.keeping_dirty_state():
            self._plugin.remove_layers(trial.ROLE)

    def refresh(self, changed: str = "") -> None:
        form, facts = self.form, self.facts
        with form.batch(notify=False):
            if changed == "model":  # the answer was about another model
                form["normalize"] = None
            if changed in ("", "model"):
                form.show("normalize", form["normalize"] or self._asked_about == form["model"])
            sources = facts.sources if facts else []
            for index in range(MAX_SOURCES):
                title = sources[index] if len(sources) > max(index, 1) else tr("Imagery")
                form.show(f"imagery{index}", index < max(len(sources), 1), title)
            has_objects = self._finds_objects
            form.show("result", facts and facts.task.has_classes and not has_objects)
            has_outlines = form.value_if_shown("result") == POLYGONS or bool(
                facts and (facts.task.has_object_masks or self._detector == form["model"])
            )
            applies = dict.fromkeys(OUTLINE_OPTIONS, has_outlines) | {"logits": not has_objects}
            applies |= dict.fromkeys(OBJECT_OPTIONS, has_objects)
            for key, is_shown in applies.items():
                form.show(key, is_shown)
            is_own = not self._chosen_imagery()
            self.area.set_whole_title(tr("The dataset's area") if is_own else tr("Whole image"))
            stem = Path(form["model"]).stem.replace(".", "_") or "model"
            self.output.suggest(self._plugin.unused_path(f"{stem}_predictions", self._suffix))

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self.offer.check()
        self.area.set_active(True)

    def hideEvent(self, event: Any) -> None:
        super().hideEvent(event)
        self.area.set_active(False)

    def _input_rows(self) -> Rows:
        form, rows = self.form, Rows()
        model = controls.stored_path(controls.file(tr("An ONNX model")), self._plugin)
        form.add(rows, "model", tr("Model"), model).setFilter(MODEL_FILES)
        model.widget.lineEdit().setPlaceholderText(tr("An ONNX file"))
        self._model_picker = model.widget
        scalings = {
            None: tr("Choose one…"),
            "none": tr("As in the patches, such as 0 to 255"),
            "unit": tr("Scaled to 0 to 1"),
            "stats": tr("Standardised by the train split"),
        }
        tip = tr("The values that the model was trained on. Look in its training script.")
        form.add(rows, "normalize", tr("Values"), controls.choice(scalings), tip=tip)
        own = tr("The dataset's own")
        self.imagery = [LayerBox(self._plugin, RASTER_LAYERS, own) for _ in range(MAX_SOURCES)]
        title = tr("Choose a folder of tiles, a product or a scene archive")
        browse = self._browse_button(title, self.imagery[0].choose_folder, is_folder=True)
        for index, box in enumerate(self.imagery):
            form.add(rows, f"imagery{index}", tr("Imagery"), box.control, *[browse][index:])
        return rows

    def _output_rows(self) -> Rows:
        rows = Rows()
        kinds = {CLASSES: tr("Class map"), POLYGONS: tr("Polygons"), SCORES: tr("Probabilities")}
        self.form.add(rows, "result", tr("Result"), controls.choice(kinds))
        self.output = FileRow(self._plugin, self.form, rows, "output", tr("The predictions"))
        return rows

    def _more_group(self) -> Group:
        self.more = Group(tr("More"), collapsed=True)
        for key, setting in self._options.items():
            if key == "normalize":
                continue
            title: str | None = tr(setting.title)
            if isinstance(setting.kind, Boolean) and setting.default is None:
                control = controls.choice(
                    {None: tr("Automatic"), "true": tr("Yes"), "false": tr("No")}
                )
            else:
                control = setting_control(key, setting, setting.default)
                title = None if isinstance(setting.kind, Boolean) else title
            self.form.add(self.more.rows, key, title, control, tip=tr(setting.help))
        return self.more

    @property
    def _finds_objects(self) -> bool:
        facts = self.facts
        return bool(facts and (facts.task.has_objects or self._detector == self.form["model"]))

    @property
    def _suffix(self) -> str:
        """The output's suffix. It has none if it is a folder, with a map of each site."""
        facts = self.facts
        if self.form.value_if_shown("result") == POLYGONS or self._finds_objects:
            return FEATURES_SUFFIX
        has_sites = facts and facts.has_sites and not self._chosen_imagery()
        return "" if has_sites else RASTER_SUFFIXES[0]

    def _chosen_imagery(self) -> dict[int, LayerBox]:
        """Return the boxes in which other imagery is chosen, by the index of their source."""
        shown = (
            item for item in enumerate(self.imagery) if self.form.is_shown(f"imagery{item[0]}")
        )
        return {index: box for index, box in shown if box.layer is not None or box.folder}

    def _output_path(self) -> Path:
        return self.output.path_with(self._suffix, (*RASTER_SUFFIXES, FEATURES_SUFFIX))

    def _job(self) -> AlgorithmJob:
        job = self._job_without_area()
        self.area.fill_job(job)
        return job

    def _job_without_area(self) -> AlgorithmJob:
        facts, job = (
            self._require_facts(),
            AlgorithmJob("predict", self._plugin.processing_context()),
        )
        if not (model := self._model_picker.filePath().strip()):
            raise IncompleteFormError(tr("Choose the model: an ONNX file."))
        if not self.offer.check():
            raise IncompleteFormError(tr("Install onnxruntime first, with the button above."))
        self._running_model = self.form["model"]
        job.set_parameters(DATASET=str(facts.folder), MODEL=str(self._plugin.resolve(model)))
        is_scores = self.form.value_if_shown("result") == SCORES
        job.set_parameters(SCORES=is_scores, **self.form.parameters(*self._options))
        if chosen := self._chosen_imagery():
            first, *others = chosen.values()
            job.set_parameters(
                IMAGERY=None if first.folder else valid_layer_id(first.layer),
                IMAGERY_PATH=first.folder,
                MORE_IMAGERY=[valid_layer_id(box.layer) for box in others],
                SOURCES=",".join(facts.sources[n] for n in chosen) if facts.sources[1:] else None,
            )
        return job

    def _try(self) -> None:
        self._start(self._trial_job, self._show_trial)

    def _trial_job(self) -> AlgorithmJob:
        job = self._job_without_area()
        box, self._is_trial_cropped = trial.extent(self._plugin, self._require_facts())
        job.set_parameters(EXTENT=extent_parameter(box, self._plugin.crs))
        job.set_parameters(OUTPUT=str(trial.output_path(self._suffix)))
        return job

    def _show_trial(self, result: JobResult) -> None:
        self.remove_trial()
        trial.add_layers(self._plugin, self._styled_layers(result))
        lines = [tr("This is a trial, which is not saved. Predict maps the whole area.")]
        if self._is_trial_cropped:
            lines.insert(0, tr("The view is large, so only its middle was predicted."))
        if result.outputs["FEATURE_COUNT"] == 0:
            lines.insert(0, tr("The model found nothing here."))
        self.message.set_message(" ".join(lines), HINT)

    def _show_result(self, result: JobResult) -> None:
        self.remove_trial()
        super()._show_result(result)

    def _on_finished(self, on_success: Callable[[JobResult], Any], result: JobResult) -> None:
        is_trial, error = trial.is_output(Path(result.job.parameters["OUTPUT"])), result.error
        if isinstance(error, RasterOfObjectsError) and not self._finds_objects:
            # A segmentation dataset can train either kind of model, and only its file says which.
            self._detector = self._running_model
            self.refresh()
            (self._try if is_trial else self.run)()
        elif is_trial and error and error.subject == "region" and not self._chosen_imagery():
            text = tr("The view misses the dataset's own imagery. Choose another under Imagery.")
            self.message.set_message(text, WARNING)
        else:
            super()._on_finished(on_success, result)

    def _show_error(self, error: PatchmillError) -> None:
        if not isinstance(error, UnknownScalingError):
            super()._show_error(error)
            return
        question = tr(
            "Which values was the model trained on? Its file does not say, and a wrong guess "
            "would give a wrong map. Choose them under Values, and run it again."
        )
        self.message.set_message(question, WARNING)
        self._asked_about = self.form["model"]
        self.refresh()
        self.form.widget("normalize").setFocus()

    def _cancelled_text(self, job: AlgorithmJob) -> str:
        if trial.is_output(Path(job.parameters["OUTPUT"])):
            return super()._cancelled_text(job)
        return tr("Cancelled. With the same settings, Predict resumes where it stopped.")

    def _on_installed(self) -> None:
        self.offer.check()
        self.clear_result()
