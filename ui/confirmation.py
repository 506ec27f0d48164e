"""The question before a run that would replace a dataset, or much of it."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from pathlib import Path
from re import sub
from typing import Any, NamedTuple

from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import QMessageBox, QWidget

from ..core.cut.losses import DataLossError
from ..core.recipe import FORCED_UPDATE, OVERWRITE, RESUME, UPDATE
from .context import PluginContext
from .widgets.basic import tr


class Confirmation(NamedTuple):
    cause: str
    loss: str
    if_exists: str  # what goes ahead in the same folder

    @classmethod
    def from_error(cls, error: DataLossError) -> Confirmation:
        return cls(error.cause, error.loss, error.if_exists)


class ConfirmationDialog:
    """Asks without blocking. Closing the project withdraws the question."""

    def __init__(self, desk: PluginContext, parent: QWidget) -> None:
        self._parent = parent
        self.box: QMessageBox | None = None
        desk.connect(desk.project.cleared, self.dismiss)
        desk.on_close(self.dismiss)

    def ask(self, question: Confirmation, folder: Path, then: Callable[[Path, str], Any]) -> None:
        """Call `then` with a folder and a value for IF_EXISTS, unless the user cancels."""
        self.dismiss()
        new, roles = unused_folder(folder), QMessageBox.ButtonRole
        titles = {
            OVERWRITE: tr("Replace"),
            FORCED_UPDATE: tr("Remove Them"),
            UPDATE: tr("Update"),
            RESUME: tr("Split Again"),
        }
        offer = tr("New Folder leaves it as it is, and makes a dataset in {}.").format(new.name)
        text = "\n\n".join([question.cause.replace(str(folder), folder.name), question.loss, offer])
        self.box = box = QMessageBox(self._parent)
        box.setWindowTitle(tr("Dataset in the Folder"))
        box.setIcon(QMessageBox.Icon.Warning)
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setText(text)
        safe = box.addButton(tr("New Folder"), roles.AcceptRole)
        ahead = box.addButton(titles[question.if_exists], roles.DestructiveRole)
        box.addButton(QMessageBox.StandardButton.Cancel)
        box.setDefaultButton(safe)

        def answer(_: int) -> None:
            clicked, self.box = box.clickedButton(), None
            box.deleteLater()
            if clicked is safe:
                then(new, RESUME)
            elif clicked is ahead:
                then(folder, question.if_exists)

        box.finished.connect(answer)
        box.open()

    def dismiss(self) -> None:
        if self.box:
            self.box.reject()


def unused_folder(folder: Path) -> Path:
    """Return the first of name_2, name_3 and so on that names no folder and no recipe."""
    stem = sub(r"_[2-9]$", "", folder.name)
    names = (folder.with_name(f"{stem}_{number}") for number in count(2))
    return next(path for path in names if not (path.exists() or Path(f"{path}.yaml").exists()))
