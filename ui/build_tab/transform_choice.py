"""Asks which coordinate transformation to use when the project's differs from the direct one.

The map draws labels and imagery through the project's CRS. The direct transformation goes from
the labels' CRS straight to the imagery's, and may put the labels elsewhere.
"""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from qgis.PyQt.QtCore import pyqtSignal

from ...core.errors import PatchmillError
from ...core.vector.transform_context import TransformMismatchError
from ...processing_provider.bridge.features import crs_to_string
from ...processing_provider.bridge.project import ASK, DIRECT, FOLLOW_PROJECT
from ..context import PluginContext
from ..jobs import AlgorithmJob
from ..widgets.basic import WARNING, PlainLabel, tr
from ..widgets.controls import Control
from ..widgets.form import Form, Group, RadioButtons


class TransformChoice(Group):
    """Radio buttons that choose between the project's transformation and the direct one.

    They are hidden until a preview or run finds a mismatch. A CRS change resets the answer.
    """

    _changed = pyqtSignal()

    def __init__(self, plugin: PluginContext, form: Form) -> None:
        super().__init__(tr("Where do the labels belong?"))
        self._plugin, self._crs_digest = plugin, ""
        # Saved in the project. "setting" is the `_crs_digest` at the time of the question.
        self._question = {"setting": "", "text": "", "answer": ""}
        titles = {
            FOLLOW_PROJECT: tr("Where the map shows them"),
            DIRECT: tr("Where the direct transformation puts them"),
        }
        self._radios = RadioButtons(titles)
        self._radios.group.buttonClicked.connect(self._on_answered)
        self.answer_buttons = self._radios.buttons
        self.mismatch_message = self.rows.add_message()
        self.message = self.rows.add_message()
        choice = Control(self._radios, lambda: dict(self._question), self._restore, self._changed)
        form.add(self.rows, "route", None, choice)  # saved projects use this key
        advice = tr(
            "Choose the map if the labels were drawn or checked on it. Choose the direct "
            "transformation for surveyed coordinates that look shifted on the map."
        )
        self.rows.add(None, PlainLabel(advice))
        for signal in (plugin.project.crsChanged, plugin.project.transformContextChanged):
            plugin.connect(signal, lambda: form.changed.emit(""))
        self.hide()

    def refresh(self, layers: Sequence[Any]) -> None:
        """Hide the question if a CRS or coordinate operation changed after it was asked."""
        project = self._plugin.project
        crs_names = sorted({crs_to_string(layer.crs()) or "" for layer in layers if layer})
        operations = sorted(project.transformContext().coordinateOperations().items())
        text = repr((crs_to_string(project.crs()), crs_names, operations))
        self._crs_digest = sha256(text.encode()).hexdigest()
        self._update_widgets()

    def fill_job(self, job: AlgorithmJob) -> None:
        answer = self._question["answer"] if self._is_current else ""
        job.set_parameters(TRANSFORM=answer or ASK)

    def ask_if_needed(self, error: PatchmillError | None) -> bool:
        """Show the question if `error` is a transformation mismatch, and return whether it is."""
        if not isinstance(error, TransformMismatchError):
            return False
        template = tr("For layers in {}, the map and the direct transformation are {} apart.")
        text = template.format(error.crs_title, error.distance)
        self._question = {"setting": self._crs_digest, "text": text, "answer": ""}
        self._update_widgets()
        return True

    def _on_answered(self) -> None:
        self._question["answer"] = self._radios.answer() or ""
        self.message.set_message()
        self._changed.emit()

    @property
    def _is_current(self) -> bool:
        """Whether a question was asked, and no CRS or operation has changed since."""
        return bool(self._question["text"]) and self._question["setting"] == self._crs_digest

    def _update_widgets(self) -> None:
        self.setVisible(self._is_current)
        self.mismatch_message.set_message(self._question["text"], WARNING)
        self._radios.set_answer(self._question["answer"])

    def _restore(self, state: dict[str, str]) -> None:
        self._question = {key: str(state[key]) for key in self._question}
        if self._question["answer"] not in self.answer_buttons:
            self._question["answer"] = ""
        self._update_widgets()
