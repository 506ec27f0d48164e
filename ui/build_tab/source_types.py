"""Form rows for imagery sources that are not map layers, generated from their settings."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from ...core.settings.blocks import Block, Setting, settings_of
from ...core.settings.kinds import Boolean, ListOf
from ...core.settings.secrets import Secret, secret_as_variable, url_without_secrets
from ...core.sources.base import Imagery
from ...core.sources.registry import listed_source_types
from ..jobs import AlgorithmJob, IncompleteFormError
from ..widgets import controls
from ..widgets.basic import tr
from ..widgets.form import Form, Rows
from .settings import setting_control


class _SettingRow(NamedTuple):
    """A source type's setting and its control."""

    source_type: str
    key: str  # dotted, inside the recipe's `imagery` section
    title: str
    setting: Setting
    is_required: bool
    control: controls.Control
    initial_value: Any


class SourceTypeRows:
    """The Source choice, and a row for each titled or required setting of the chosen type."""

    def __init__(self, form: Form, rows: Rows) -> None:
        self._form, types = form, listed_source_types()
        titles: dict[str | None, str] = {None: tr("A layer or a folder")}
        titles |= {name: tr(source_type.title) for name, source_type in types.items()}
        form.add(rows, "imagery_type", tr("Source"), controls.choice(titles))
        self._rows: dict[str, _SettingRow] = {}
        for name, source_type in types.items():
            shared = settings_of(Imagery)  # these already have rows
            for key, setting, is_required in _row_settings(source_type.settings, skip=shared):
                self._add_row(rows, name, key, setting, is_required=is_required)

    @property
    def type_name(self) -> str | None:
        """The name of the chosen type; None if the imagery is a layer or a folder."""
        name: str | None = self._form["imagery_type"]
        return name

    def refresh(self) -> None:
        for name, row in self._rows.items():
            self._form.show(name, row.source_type == self.type_name)

    def fill_job(self, job: AlgorithmJob) -> None:
        job.set_parameters(IMAGERY_TYPE=self.type_name)
        for row in self._rows.values():
            if row.source_type != self.type_name:
                continue
            value = row.control.get()
            if value is None and row.is_required:
                message = tr("Fill in '{}', under More about imagery.")
                raise IncompleteFormError(message.format(row.title))
            if value is None or (value == row.initial_value and not row.is_required):
                continue
            is_list = isinstance(row.setting.kind, ListOf)
            job.set(f"imagery.{row.key}", controls.split_list(value) if is_list else value)

    def _add_row(
        self, rows: Rows, source_type: str, key: str, setting: Setting, *, is_required: bool
    ) -> None:
        name = f"source.{source_type}.{key}"
        title = tr(setting.title or key)
        default = None if setting.required else setting.default
        control = setting_control(name, setting, default)
        row = _SettingRow(source_type, key, title, setting, is_required, control, control.get())
        self._rows[name] = row
        # The project saves the form's values, so redact secrets there. The job reads `control`.
        redacted_control = control._replace(get=lambda: _without_secrets(row))
        label = None if isinstance(setting.kind, Boolean) else title
        self._form.add(rows, name, label, redacted_control, tip=tr(setting.help))


def _row_settings(
    block: type[Any], skip: Collection[str] = ()
) -> Iterator[tuple[str, Setting, bool]]:
    """Yield (dotted key, setting, is_required) for each setting that gets a row."""
    for key, setting in settings_of(block).items():
        if key in skip:
            continue
        if isinstance(setting.kind, Block):
            for inner_key, inner, is_required in _row_settings(setting.kind.cls):
                yield f"{key}.{inner_key}", inner, is_required and setting.required
        elif setting.title or setting.required:
            yield key, setting, setting.required


def _without_secrets(row: _SettingRow) -> Any:
    value = row.control.get()
    if not isinstance(value, str):
        return value
    if isinstance(row.setting.kind, Secret):
        return secret_as_variable(value, row.key)
    return url_without_secrets(value, row.key)
