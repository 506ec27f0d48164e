"""The question of where labels lie, when the map and a direct transformation disagree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QButtonGroup, QRadioButton

from ...core.errors import PatchmillError
from ...core.labels.routes import RoutesDifferError
from ...processing_provider.features import crs_text
from ...processing_provider.project import ASK, DIRECT, FOLLOW
from ...processing_provider.stated_transform import stated_transform
from ..controls import Control
from ..desk import Desk
from ..form import Form, Group
from ..running import Job
from ..widgets import WARNING, Text, column, tr


def without_project(job: Job) -> Job:
    """Return a job whose settings state what it takes from the project's transformations."""
    parameters = {name: value for name, value in job.parameters.items() if name != "TRANSFORM"}
    keys = stated_transform(job.algorithm.given(job.values(), job.context))
    settings = ({"transform": keys} if keys is not None else {}) | job.settings
    return replace(job, parameters=parameters, settings=settings)


class RouteQuestion(Group):
    """Hidden until a preview or a run finds a difference. An answer holds for the same CRSs."""

    _changed = pyqtSignal()

    def __init__(self, desk: Desk, form: Form) -> None:
        super().__init__(tr("Where do the labels belong?"))
        self._desk, self._setting = desk, ""
        self._asked = {"setting": "", "text": "", "answer": ""}
        self.answers = {
            FOLLOW: QRadioButton(tr("Where the map shows them")),
            DIRECT: QRadioButton(tr("Where the direct way puts them")),
        }
        self._buttons = QButtonGroup(self)
        for key, answer in self.answers.items():
            self._buttons.addButton(answer)
            answer.clicked.connect(lambda _checked, key=key: self.choose(key))
        self.distance, self.message = self.rows.note(), self.rows.note()
        choice = Control(column(*self.answers.values()), self._state, self._restore, self._changed)
        form.add(self.rows, "route", None, choice)
        advice = tr(
            "Choose the map if the labels were drawn or checked on it. Choose direct for surveyed "
            "coordinates that look shifted on it."
        )
        self.rows.add(None, Text(advice))
        for signal in (desk.project.crsChanged, desk.project.transformContextChanged):
            desk.listen(signal, lambda: form.changed.emit(""))
        self.hide()

    def adapt(self, layers: Sequence[Any]) -> None:
        project = self._desk.project
        names = sorted({crs_text(layer.crs()) or "" for layer in layers if layer})
        chosen = sorted(project.transformContext().coordinateOperations().items())
        self._setting = sha256(repr((crs_text(project.crs()), names, chosen)).encode()).hexdigest()
        self._show()

    def fill(self, job: Job) -> None:
        answer = self._asked["answer"] if self._is_current else ""
        job.give(TRANSFORM=answer or ASK)

    def takes(self, problem: PatchmillError | None) -> bool:
        """Put the question, if that is what a problem calls for."""
        if not isinstance(problem, RoutesDifferError):
            return False
        words = tr("For layers in {}, the map and the direct transformation are {} apart.")
        text = words.format(problem.crs_title, problem.distance)
        self._asked = {"setting": self._setting, "text": text, "answer": ""}
        self._show()
        return True

    def choose(self, answer: str) -> None:
        self._asked["answer"] = answer
        self.message.say()
        self._show()
        self._changed.emit()

    @property
    def _is_current(self) -> bool:
        return bool(self._asked["text"]) and self._asked["setting"] == self._setting

    def _show(self) -> None:
        self.setVisible(self._is_current)
        self.distance.say(self._asked["text"], WARNING)
        self._buttons.setExclusive(False)
        for key, answer in self.answers.items():
            answer.setChecked(key == self._asked["answer"])
        self._buttons.setExclusive(True)

    def _state(self) -> dict[str, str]:
        return dict(self._asked)

    def _restore(self, state: dict[str, str]) -> None:
        self._asked = {key: str(state[key]) for key in self._asked}
        if self._asked["answer"] not in self.answers:
            self._asked["answer"] = ""
        self._show()
