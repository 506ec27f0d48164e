"""The group that asks where the labels are complete.

Complete means that every object is labelled, so unlabelled pixels can be learned as background.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from qgis.core import QgsGeometry

from ...core.errors import InputError, error_subject
from ...core.labels.settings import UNDER_FEATURES
from ...core.tasks.registry import TASKS
from ...processing_provider.versions import POLYGON_LAYERS
from ..context import PluginContext
from ..jobs import AlgorithmJob
from ..widgets.basic import PlainLabel, tool_button, tr
from ..widgets.controls import Control, toggle
from ..widgets.draw_tool import DrawTool
from ..widgets.form import Form, Group, RadioButtons
from ..widgets.layer_box import LayerBox, valid_layer_id
from ..widgets.messages import Banner
from .new_layers import add_block, new_blocks_layer
from .preview import JobEstimate
from .snapping import snap_to_grid

EVERYWHERE, IN_ANNOTATED_AREA, SAMPLES = "everywhere", "blocks", UNDER_FEATURES


class CompletenessGroup(Group):
    """Asks whether the labels are complete everywhere, in blocks, or only under the features.

    Blocks are the polygons of the annotated area, which the user draws or picks as a layer.
    Vector labels get no default answer, since a wrong one silently spoils the model.
    """

    def __init__(self, plugin: PluginContext, form: Form) -> None:
        super().__init__(tr("Where are the labels complete?"))
        self._plugin, self._form, self._needs_answer = plugin, form, False
        self._task, self._supports_samples = "", False
        titles = {
            EVERYWHERE: tr("Everywhere in the area"),
            IN_ANNOTATED_AREA: tr("Only inside blocks that I draw"),
            SAMPLES: tr("Only under the features (samples)"),
        }
        radios = RadioButtons(titles)
        self.answer_buttons = radios.buttons
        choice = Control(radios, radios.answer, radios.set_answer, radios.group.buttonToggled)
        form.add(self.rows, "complete", None, choice)
        self.layer_box = LayerBox(plugin, POLYGON_LAYERS, tr("Draw one"))
        draw_tool = partial(DrawTool, plugin, on_drawn=self._add_drawn_block)
        self.rectangle_tool = draw_tool(tr("Draw rectangular blocks"), is_rectangle=True)
        self.polygon_tool = draw_tool(tr("Draw blocks of any shape"), is_rectangle=False)
        self.snap_button = tool_button("mIconSnapping", tr("Snap blocks to the patch grid"), None)
        form.register("snap_blocks", toggle(self.snap_button))
        self.estimate: JobEstimate | None = None  # has the grid to snap to
        buttons = (
            self.rectangle_tool.toggle_button,
            self.polygon_tool.toggle_button,
            self.snap_button,
        )
        form.add(self.rows, "blocks", tr("Blocks"), self.layer_box.control, *buttons)
        self._explanation = PlainLabel()
        self.rows.add(None, self._explanation)
        self.message = Banner()
        form.widget("classes").populated.connect(self._update_samples_option)

    @property
    def layer(self) -> Any:
        return self.layer_box.layer if self._form.is_shown("blocks") else None

    @property
    def is_unanswered(self) -> bool:
        return self._needs_answer and self._form["complete"] is None

    def refresh(self, algorithm: Any, changed: str, label_kind: str | None) -> None:
        has_labels, has_vector_labels = label_kind is not None, label_kind == "vector"
        has_parameter = bool(algorithm.parameterDefinition("ONLY_UNDER_FEATURES"))
        self._task = algorithm.name()
        self._supports_samples = has_vector_labels and has_parameter
        can_ignore = TASKS[self._task].can_ignore_pixels
        self._needs_answer = has_vector_labels and TASKS[self._task].has_classes
        if changed == "labels":  # the answer applied to the previous layer
            self._form["complete"] = None
        self.setVisible(has_labels)
        self._update_samples_option()
        answer = self._form["complete"]
        self._form.show("blocks", has_labels and answer == IN_ANNOTATED_AREA)
        if not self._form.is_shown("blocks"):
            self.rectangle_tool.stop()
            self.polygon_tool.stop()
        explanations = {
            EVERYWHERE: tr("Unlabelled pixels are learned as background."),
            IN_ANNOTATED_AREA: tr(
                "Unlabelled pixels are background inside the blocks, and ignored outside."
            )
            if can_ignore
            else tr("Unlabelled pixels are background inside the blocks, and blanked outside."),
            SAMPLES: tr("Everything between the features is ignored."),
        }
        warning = tr("An object that you have not labelled would be learned as background.")
        default_text = warning if self._needs_answer else tr("The default is everywhere.")
        self._explanation.setText(explanations.get(answer, default_text))
        self._explanation.setVisible(self._needs_answer or answer != EVERYWHERE)

    def fill_job(self, job: AlgorithmJob) -> None:
        if self.isHidden():
            return
        if self._form["complete"] == SAMPLES:
            job.set_parameters(ONLY_UNDER_FEATURES=True)
        elif self._form["complete"] == IN_ANNOTATED_AREA:
            with error_subject("complete"):
                if self.layer is None or not self.layer.featureCount():
                    message = tr("Draw a block around each part that is fully labelled.")
                    job.ask_to_draw(message, "complete")
                else:
                    job.set_parameters(ANNOTATED_AREA=valid_layer_id(self.layer))

    def _update_samples_option(self) -> None:
        """Offer "samples" only with several classes: a single class has no counterexamples."""
        is_offered = self._supports_samples and not self._has_one_class()
        self.answer_buttons[SAMPLES].setVisible(is_offered)
        if self._form["complete"] == SAMPLES and not (is_offered or self.isHidden()):
            self._form["complete"] = None

    def _has_one_class(self) -> bool:
        form = self._form
        if form.value_if_shown("more_labels"):
            return False
        if TASKS[self._task].detects_change and not form.value_if_shown("labels_after"):
            return True  # every feature is a change
        return not form.is_shown("classes") or len(form.widget("classes").classes.class_names) == 1

    def _add_drawn_block(self, shape: QgsGeometry) -> bool:
        try:
            if self._form["snap_blocks"]:
                shift = self._form.value_if_shown("shift") or ()
                shape = snap_to_grid(self._plugin, shape, self.estimate, shift)
        except InputError as error:
            self._plugin.warn(error)
            return True
        return self.add_block(shape)

    def add_block(self, shape: QgsGeometry) -> bool:
        """Add a drawn block, creating its layer if needed. Return whether to keep drawing."""
        try:
            if self.layer is None:
                self.layer_box.set_layer(new_blocks_layer(self._plugin))
            add_block(self._plugin, self.layer, shape)
        except InputError as error:
            self._plugin.warn(error)
            return False
        return True
