"""A row for an output folder, which shows a suggestion until the user chooses one."""

from __future__ import annotations

from pathlib import Path

from ..context import PluginContext
from . import controls
from .basic import tr
from .form import Form, Rows


class FolderRow:
    def __init__(
        self, plugin: PluginContext, form: Form, rows: Rows, name: str, dialog_title: str
    ) -> None:
        self._plugin = plugin
        self._picker = controls.folder(dialog_title)
        self._suggested = ""
        form.add(rows, name, tr("Folder"), self._picker._replace(get=self._get, set=self._set))

    @property
    def folder(self) -> Path:
        return self._plugin.home / Path(self._picker.get() or self._suggested).expanduser()

    @property
    def is_suggested(self) -> bool:
        return self._picker.get() in ("", self._suggested)

    def choose(self, folder: Path) -> None:
        self._picker.set(str(folder))

    def suggest(self, folder: Path) -> None:
        """Show a default folder, unless the user has chosen one or is typing."""
        can_replace = self.is_suggested and not self._picker.widget.lineEdit().hasFocus()
        if can_replace and self._picker.get() != str(folder):
            self._suggested = str(folder)
            self.choose(folder)

    def _get(self) -> str:
        return "" if self.is_suggested else self._plugin.stored_path(str(self.folder))

    def _set(self, stored: str) -> None:
        self._picker.set(self._plugin.full_path(stored))
