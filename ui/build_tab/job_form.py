"""The form of the Build tab: its groups, their saved state, and the job that they describe."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from qgis.PyQt.QtWidgets import QWidget

from ...core.dataset.manifest import EXTENSION_FORMAT
from ...core.errors import InputError, PatchmillError, error_subject
from ...core.recipe import UPDATE
from ...core.tasks.registry import TASKS
from ...processing_provider.parameters.task_inputs import AS_MOSAIC
from ..area import AreaBox
from ..context import PluginContext
from ..jobs import AlgorithmJob, find_algorithm
from ..widgets import controls
from ..widgets.basic import MessageLabel, scroll_area, set_column_layout, tr
from ..widgets.form import Form, Group, Rows
from ..widgets.messages import Banner
from ..widgets.unused_labels import UnusedLabels
from .advanced import AdvancedInputs, ManualSplitRows
from .completeness import CompletenessGroup
from .date_pair import DatePair
from .footer import Footer
from .imagery import ImageryGroup
from .labels import LabelsGroup
from .output import OutputRows, RunInputs
from .settings import RADAR, SettingControls
from .shift import ShiftRows
from .transform_choice import TransformChoice

# The defaults of Patchmill 0.1, which saved them in the project as if the user had set them.
V0_1_DEFAULTS = {
    "sampler.pad_mode": "zero",
    "sampler.max_empty_ratio": 1.0,
    "detection.min_visible": 0.3,
    "instance.min_visible": 0.3,
    "raster.band": 1,
    "continuous.scale": "1.0",
    "continuous.offset": "0.0",
}


class JobForm(QWidget):
    """Lays out the groups of controls, and combines their values into an AlgorithmJob."""

    def __init__(self, plugin: PluginContext, area: AreaBox) -> None:
        super().__init__()
        self.plugin, self.area, self.form = plugin, area, Form(self)
        self._create_widgets()

    @property
    def algorithm(self) -> Any:
        return find_algorithm(self.form["task"])

    def attach_area(self) -> None:
        """Move the Area rows, which the tabs share, into this tab."""
        self._page_layout.insertWidget(1, self.area)
        self.area.set_whole_title(tr("Whole image"))

    def set_keys_active(self, is_active: bool) -> None:
        """Turn the keys for labelling on or off. They work under any tab of the open dock."""
        self.labels.drawing.set_active(is_active)
        self.dates.set_active(is_active)

    def state(self) -> dict[str, Any]:
        return {
            "form": self.form.state(),
            "made": dict(self.output.past_runs),
            "defaults": EXTENSION_FORMAT,  # its presence marks a state saved after Patchmill 0.1
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.output.past_runs = dict(state.get("made") or {})
        form = state.get("form") or {}
        if "defaults" not in state:  # saved by Patchmill 0.1
            form = without_old_defaults(form)
        if form:  # before there were sites, several files were always a mosaic
            form = {"files_as": AS_MOSAIC, **form}
        with self.form.batch():
            self.form.restore(form)
            self.settings.set_algorithm(self.algorithm, keep_values=True)
            for name, value in self.settings.defaults.items():
                self.form[name] = form.get(name, value)

    def job(self) -> AlgorithmJob:
        """Return the job that the form describes. Raise PatchmillError for a missing input."""
        job = AlgorithmJob(self.form["task"], self.plugin.processing_context())
        yaml_text = self.form["yaml"]
        with error_subject("yaml"):
            job.merge_yaml(yaml_text)  # first, so that the groups see which inputs it supplies
        inputs = self.imagery, self.area, self.labels, self.completeness, self.transform_choice
        for part in (*inputs, self.shift, self.advanced, self.manual_split, self.settings):
            part.fill_job(job)
        job.merge_yaml(yaml_text)  # again, since it overrides the controls
        if_exists = UPDATE if self.output.has_dataset else None
        job.set_parameters(OUTPUT=str(self.output.folder), IF_EXISTS=if_exists)
        return job

    def job_for(self, folder: Path) -> AlgorithmJob | None:
        """Return the form's job, if it is complete and its output is `folder`."""
        with suppress(PatchmillError):
            if self.output.folder.resolve() == folder.resolve():
                return self._complete_job()
        return None

    def _create_widgets(self) -> None:
        plugin, form, task_rows = self.plugin, self.form, Rows()
        tasks = {name: f"{tr(task.title)}: {tr(task.tagline)}" for name, task in TASKS.items()}
        form.add(task_rows, "task", tr("Task"), controls.choice(tasks))
        titles = {
            "sampling": tr("Placing and filtering"),
            "splitting": tr("Splitting"),
            "imagery": tr("More about imagery"),
            "labels": tr("More about labels"),
            "files": tr("Files"),
            "other": tr("Other settings"),
        }
        collapsed = {name: Group(title, collapsed=True) for name, title in titles.items()}
        rows = {name: group.rows for name, group in collapsed.items()}
        self.imagery = ImageryGroup(plugin, form, rows["imagery"])
        self.dates = DatePair(plugin, form, self.imagery)
        self.labels = LabelsGroup(plugin, form, self.area, self.imagery)
        self.completeness = CompletenessGroup(plugin, form)
        patches = Group(tr("Patches"))
        self.output = OutputRows(plugin, form)
        self.shift = ShiftRows(form, rows["labels"])
        self.advanced = AdvancedInputs(plugin, form, rows["imagery"], rows["labels"], rows["other"])
        self.settings = SettingControls(form, rows | {"patches": patches.rows})
        patches.rows.add(None, self.imagery.output_rows)
        self.manual_split = ManualSplitRows(plugin, form, rows["splitting"])
        page, self.footer = QWidget(), Footer(plugin, self.output)
        self._patches_message = Banner()
        messages = self.completeness.message, self.imagery.message, self.labels.message
        notes = self.labels.count_error, self._patches_message, self.output.update_hint
        self.unused_labels = UnusedLabels(plugin)
        self.footer.messages.add(*messages, self.dates.message, self.unused_labels, *notes)
        self.transform_choice = TransformChoice(plugin, form)
        inputs = self.imagery, self.labels, self.transform_choice, self.completeness
        parts = task_rows, *inputs, self.labels.class_group, patches, *collapsed.values()
        self._page_layout = set_column_layout(page, *parts, None)
        self.scroller = scroll_area(page)
        set_column_layout(self, self.scroller, self.footer, margin=0).setStretch(0, 1)

    def _refresh_rows(self, changed: str) -> None:
        """Show the rows that the task and layers need. `changed` names the edited control."""
        form, algorithm, imagery, labels = self.form, self.algorithm, self.imagery, self.labels
        with form.batch(notify=False):
            self.settings.set_algorithm(algorithm)
            is_new_type = labels.collection.suggest_imagery(imagery, changed)
            imagery.refresh(form["task"], "imagery_type" if is_new_type else changed)
            self.advanced.refresh(algorithm, imagery.layer, labels.box.layer)
            has_more_layers = form.value_if_shown("more_imagery") and form["combine"] == AS_MOSAIC
            imagery.several.refresh_choice(
                has_more_files=bool(imagery.is_folder_of_files or has_more_layers),
                has_feature_sites=self.area.has_sites,
            )
            labels.refresh(algorithm, changed)
            self.shift.refresh(
                changed, labels.layers, imagery.source_id if imagery.is_chosen else ""
            )
            self.dates.refresh(changed)
            self.completeness.refresh(algorithm, changed, labels.kind)
            self.settings.refresh(algorithm, self._settings_blocks_in_use())
            self.manual_split.refresh(changed)
            name, source_id = imagery.name, imagery.source_id
            if self.area.has_sites:  # a collection needs a folder of its own
                name += f" {self.area.layer.name()}"
                source_id += f" at {self.area.layer.id()}"
            self.output.refresh(name, RunInputs(source_id, form["task"], str(form["labels"] or "")))

    def _settings_blocks_in_use(self) -> set[str | None]:
        """Return the keys of settings.BLOCKS that apply to the job, and RADAR if that does."""
        task = self.form["task"]
        blocks = {"recipe", "grid", "sampler", "writer", "split", task, self.labels.kind}
        if self.imagery.name:
            blocks |= {"imagery", self.imagery.settings_block}
        if "file" in blocks:
            blocks.add("quality")
        if self.imagery.archive and self.imagery.archive.is_radar:
            blocks.add(RADAR)
        if self.imagery.is_stretched_by_percentiles:
            blocks.add("stretch")
        if self.labels.box.collection:
            blocks.add("collection")
        if self.area.has_polygons and not self.area.has_sites:
            blocks.add("region")
        return blocks

    def _layers_in_use(self) -> list[Any]:
        """Return the job's layers except the area's, with None for those that are not chosen."""
        polygons = self.completeness.layer, self.manual_split.layer
        return [*self.imagery.layers, *self.labels.layers, *polygons, *self.advanced.layers]

    def _message_labels(self) -> dict[str | None, MessageLabel]:
        """Return the label in which to show an error, by the error's subject."""
        return {
            **dict.fromkeys(("imagery", "grid"), self.imagery.message),
            **dict.fromkeys(("labels", self.form["task"]), self.labels.message),
            **dict.fromkeys(("sampler", "split"), self._patches_message),
            "complete": self.completeness.message,
            None: self.footer.message,
        }

    def _scroll_to(self, subject: str | None) -> None:
        """Bring the controls into view that an error with this subject is about."""
        parts: dict[str | None, QWidget] = {
            **dict.fromkeys(("region", "sites"), self.area),
            **dict.fromkeys(("labels", self.form["task"]), self.labels),
            "imagery": self.imagery,
            "complete": self.completeness,
            "transform": self.transform_choice,
        }
        if part := parts.get(subject):
            self._page_layout.activate()
            self.plugin.timer(
                self, 0, lambda: self.scroller.ensureWidgetVisible(part, 0, 0)
            ).start()

    def _complete_job(self) -> AlgorithmJob:
        """Return the job for a run. Unlike a preview, it needs every answer and drawing."""
        job = self.job()
        if job.undrawn:
            raise job.undrawn
        if self.completeness.is_unanswered:
            with error_subject("complete"):
                raise InputError(tr("Say where the labels are complete."))
        return job


def without_old_defaults(form: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the values that equal Patchmill 0.1's defaults, so that the current defaults apply."""
    has_masks = form.get("task") in ("segmentation", "change")
    defaults = V0_1_DEFAULTS | {"vector.unmapped": "ignore" if has_masks else "background"}
    return {name: value for name, value in form.items() if (name, value) not in defaults.items()}
