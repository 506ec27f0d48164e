"""Forms: named controls in labelled rows, with a state that can be saved and restored."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from qgis.gui import QgsCollapsibleGroupBoxBasic, QgsFileWidget
from qgis.PyQt.QtCore import QObject, pyqtSignal
from qgis.PyQt.QtWidgets import QButtonGroup, QGridLayout, QLabel, QRadioButton, QWidget

from ..context import PluginContext
from . import controls
from .basic import SPACING, MessageLabel, plain_tooltip, row, set_column_layout, tr
from .controls import Control

TITLE_WIDTH_CHARS = 15


class Rows(QWidget):
    """Labelled rows in a grid. Unlike a QFormLayout, it leaves no gap for a hidden row."""

    def __init__(self) -> None:
        super().__init__()
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setSpacing(SPACING)
        self._grid.setColumnStretch(1, 1)

    def add(
        self, title: str | None, widget: QWidget, buddy: QWidget | None = None
    ) -> list[QWidget]:
        """Add a row and return its widgets. A row without a title takes the whole width."""
        row_index = self._grid.rowCount()
        if title is None:
            self._grid.addWidget(widget, row_index, 0, 1, 2)
            return [widget]
        label = QLabel(title)
        label.setWordWrap(True)
        label.setFixedWidth(TITLE_WIDTH_CHARS * label.fontMetrics().horizontalAdvance("x"))
        label.setBuddy(widget if buddy is None else buddy)
        self._grid.addWidget(label, row_index, 0)
        self._grid.addWidget(widget, row_index, 1)
        return [label, widget]

    def add_message(self) -> MessageLabel:
        label = MessageLabel()
        self.add(None, label)
        return label


class Group(QgsCollapsibleGroupBoxBasic):
    """A collapsible group box that holds `rows`."""

    def __init__(self, title: str, *, collapsed: bool = False) -> None:
        super().__init__(title)
        self.rows = Rows()
        set_column_layout(self, self.rows)
        self.setCollapsed(collapsed)


class RadioButtons(QWidget):
    """Radio buttons with string keys. Unlike a plain button group, all can be unchecked."""

    def __init__(self, titles: Mapping[str, str]) -> None:
        super().__init__()
        self.buttons = {key: QRadioButton(title) for key, title in titles.items()}
        self.group = QButtonGroup(self)
        for button in self.buttons.values():
            self.group.addButton(button)
        set_column_layout(self, *self.buttons.values(), margin=0)

    def answer(self) -> str | None:
        return next((key for key, button in self.buttons.items() if button.isChecked()), None)

    def set_answer(self, answer: str | None) -> None:
        self.group.setExclusive(False)  # an exclusive group cannot be cleared
        for key, button in self.buttons.items():
            button.setChecked(key == answer)
        self.group.setExclusive(True)


class Form(QObject):
    """A set of controls, whose values are read and written by name."""

    changed = pyqtSignal(str)  # the control's name; empty after a batch of changes

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._controls: dict[str, Control] = {}
        self._rows: dict[str, list[QWidget]] = {}
        self._initial_values: dict[str, Any] = {}
        self._hidden: set[str] = set()
        self._is_batching = False

    def add(
        self,
        rows: Rows,
        name: str,
        title: str | None,
        control: Control,
        *beside: QWidget,
        tip: str = "",
    ) -> Any:
        """Add a control as a row, with any `beside` widgets on its right. Return its widget."""
        content = row(control.widget, *beside) if beside else control.widget
        self._rows[name] = rows.add(title, content, control.widget)
        if title:
            control.widget.setAccessibleName(title)
        for widget in self._rows[name] if tip else ():
            widget.setToolTip(plain_tooltip(tip))
        return self.register(name, control)

    def register(self, name: str, control: Control) -> Any:
        """Add a control that is laid out elsewhere, and return its widget."""
        self._controls[name] = control
        self._initial_values[name] = control.get()
        if control.changed is not None:
            control.changed.connect(lambda *_: self._emit_changed(name))
        return control.widget

    def __getitem__(self, name: str) -> Any:
        return self._controls[name].get()

    def __setitem__(self, name: str, value: Any) -> None:
        self._controls[name].set(value)

    def widget(self, name: str) -> Any:
        return self._controls[name].widget

    def show(self, name: str, is_shown: object, title: str | None = None) -> None:
        """Show or hide a row, and optionally change its title."""
        if title:
            label: Any = self._rows[name][0]
            label.setText(title)
        if bool(is_shown) != self.is_shown(name):
            self._hidden ^= {name}  # add the name, or remove it
            for widget in self._rows[name]:
                widget.setVisible(bool(is_shown))

    def is_shown(self, name: str) -> bool:
        return name not in self._hidden

    def value_if_shown(self, name: str) -> Any:
        """Return a control's value, or None if it is hidden and so must not affect the job."""
        return self[name] if self.is_shown(name) else None

    def parameters(self, *names: str) -> dict[str, Any]:
        """Return the visible controls' values as Processing parameters, named in upper case."""
        return {name.upper(): self[name] for name in names if self.is_shown(name)}

    def state(self) -> dict[str, Any]:
        return {name: control.get() for name, control in self._controls.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Set all values. A control with a missing or invalid value gets its initial one."""
        with self.batch():
            for name, initial in self._initial_values.items():
                self[name] = initial
                if name in state:
                    with suppress(TypeError, ValueError, LookupError, AttributeError):
                        self[name] = state[name]

    @contextmanager
    def batch(self, *, notify: bool = True) -> Iterator[None]:
        """Suppress `changed` inside the block. With `notify`, emit it once at the end."""
        was_batching, self._is_batching = self._is_batching, True
        try:
            yield
        finally:
            self._is_batching = was_batching
        if notify:
            self._emit_changed("")

    def _emit_changed(self, name: str) -> None:
        if not self._is_batching:
            self.changed.emit(name)


class FolderRow:
    """A row for an output folder, which shows a suggestion until the user chooses one."""

    def __init__(
        self, plugin: PluginContext, form: Form, rows: Rows, key: str, title: str, label: str = ""
    ) -> None:
        self._plugin = plugin
        self._picker = controls.folder(title)
        self._suggested = ""
        control = self._picker._replace(get=self._stored_value, set=self._restore)
        form.add(rows, key, label or tr("Folder"), control)

    @property
    def folder(self) -> Path:
        return self._plugin.resolve(self._picker.get() or self._suggested)

    @property
    def is_set(self) -> bool:
        return bool(self._picker.get())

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

    def _stored_value(self) -> str:
        return "" if self.is_suggested else self._plugin.stored_path(str(self.folder))

    def _restore(self, stored: str) -> None:
        self._picker.set(self._plugin.full_path(stored))


class FileRow(FolderRow):
    """The same for an output file."""

    def __init__(self, plugin: PluginContext, form: Form, rows: Rows, key: str, title: str) -> None:
        super().__init__(plugin, form, rows, key, title, tr("Save as"))
        self._picker.widget.setStorageMode(QgsFileWidget.StorageMode.SaveFile)
        self._picker.widget.setConfirmOverwrite(False)  # running asks

    def path_with(self, suffix: str, replaced: Collection[str]) -> Path:
        """Return the path, ending in `suffix`. That takes the place of any suffix in `replaced`."""
        path = self.folder
        stem = path.stem if path.suffix.lower() in replaced else path.name
        return path.with_name(stem + suffix)
