"""The confirmation dialog for a run that would replace a dataset, or much of it."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import QMessageBox, QWidget

from ..core.cut.losses import DataLossError
from ..core.recipe import FORCED_UPDATE, OVERWRITE, RESUME, UPDATE
from .context import PluginContext
from .widgets.basic import dock_text, tr


class Confirmation(NamedTuple):
    """The dialog's content: why a run needs confirming, and what it would discard."""

    cause: str
    loss: str
    if_exists: str  # the IF_EXISTS value that lets the run proceed in the same folder


class ConfirmationDialog:
    """A non-blocking message box. Closing the project dismisses it."""

    def __init__(self, plugin: PluginContext, parent: QWidget) -> None:
        self._parent = parent
        self.box: QMessageBox | None = None
        plugin.connect(plugin.project.cleared, self.dismiss)
        plugin.on_close(self.dismiss)

    def ask(
        self,
        reason: Confirmation | DataLossError,
        folder: Path,
        proceed: Callable[[Path, str], Any],
    ) -> None:
        """Call `proceed` with a folder and a value for IF_EXISTS, unless the user cancels."""
        self.dismiss()
        new_folder = unused_folder(folder)
        roles = QMessageBox.ButtonRole
        titles = {
            OVERWRITE: tr("Replace"),
            FORCED_UPDATE: tr("Remove Them"),
            UPDATE: tr("Update"),
            RESUME: tr("Split Again"),
        }
        alternative = tr("New Folder keeps this dataset unchanged, and makes a new one in {}.")
        cause = dock_text(reason.cause).replace(str(folder), folder.name)
        self.box = box = QMessageBox(self._parent)
        box.setWindowTitle(tr("Dataset in the Folder"))
        box.setIcon(QMessageBox.Icon.Warning)
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setText(
            "\n\n".join([cause, dock_text(reason.loss), alternative.format(new_folder.name)])
        )
        new_folder_button = box.addButton(tr("New Folder"), roles.AcceptRole)
        proceed_button = box.addButton(titles[reason.if_exists], roles.DestructiveRole)
        box.addButton(QMessageBox.StandardButton.Cancel)
        box.setDefaultButton(new_folder_button)

        def on_finished(_: int) -> None:
            clicked, self.box = box.clickedButton(), None
            box.deleteLater()
            if clicked is new_folder_button:
                proceed(new_folder, RESUME)
            elif clicked is proceed_button:
                proceed(folder, reason.if_exists)

        box.finished.connect(on_finished)
        box.open()

    def dismiss(self) -> None:
        if self.box:
            self.box.reject()


def unused_folder(folder: Path) -> Path:
    """Return the first of name_2, name_3 and so on that is free, with and without .yaml."""
    stem = re.sub(r"_[2-9]$", "", folder.name)
    candidates = (folder.with_name(f"{stem}_{number}") for number in count(2))
    return next(path for path in candidates if not (path.exists() or Path(f"{path}.yaml").exists()))
