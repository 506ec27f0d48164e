"""Parameters generated from the core's settings, and the parameter values of a run."""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingContext, QgsProcessingParameterNumber

from ...core.errors import RecipeError, did_you_mean, join_names
from ...core.settings.blocks import Setting, settings_of
from ...core.settings.kinds import Boolean, Choice, KeyPath, Kind, ListOf, Number
from ...core.settings.yaml_text import parse_yaml
from ..bridge.profile import is_temporary
from . import define

Keys = dict[str, Any]  # a block of a recipe or a request
AUTO = "auto"  # the choice that lets Patchmill decide
MAX_INT32 = 2**31 - 1


@dataclass(frozen=True)
class SettingParameter:
    """A parameter that sets one recipe key. It is defined by that key's Setting."""

    name: str
    block: type[Any]
    key: str
    advanced: bool | None = None  # overrides the setting's own flag
    default: Any = None  # overrides the recipe's default
    title: str | None = None  # overrides the setting's own
    extra_choice: str | None = None
    keeps_dataset_value: bool = False  # has no default; if unset, the dataset's value applies

    @property
    def setting(self) -> Setting:
        return settings_of(self.block)[self.key]

    @property
    def label(self) -> str:
        return self.title or self.setting.title or self.key.replace("_", " ").capitalize()

    @property
    def choices(self) -> dict[str, str]:
        """The title of each option, if the parameter is an enum."""
        kind, is_optional = self.setting.kind, self.setting.default is None
        if isinstance(kind, Boolean) and is_optional:  # a checkbox could not be left unset
            return {"true": "Yes", "false": "No", AUTO: "Automatic"}
        if not isinstance(kind, Choice):
            return {}
        titles = {option: kind.title(option) for option in kind.options}
        if self.keeps_dataset_value or is_optional:
            return titles | {AUTO: "As it is" if self.keeps_dataset_value else "Default"}
        extra = self.extra_choice
        return titles | {extra: extra.capitalize()} if extra else titles

    def definition(self) -> define.Parameter:
        setting, kind, default = self.setting, self.setting.kind, self.default
        if default is None and not (setting.required or self.keeps_dataset_value):
            default = setting.default
        if self.choices:
            parameter = define.choice(self.name, self.label, self.choices, setting.help)
            parameter.setDefaultValue(default or AUTO)
        elif isinstance(kind, Boolean):
            parameter = define.flag(self.name, self.label, setting.help, default=default)
        elif isinstance(kind, Number):
            types = QgsProcessingParameterNumber.Type
            parameter = QgsProcessingParameterNumber(
                self.name,
                self.label,
                types.Integer if kind.is_integer else types.Double,
                default,
                optional=default is None,
                minValue=max(kind.minimum, -MAX_INT32),
                maxValue=min(kind.maximum, MAX_INT32),
            )
            parameter.setHelp(setting.help)
        else:
            items = default if isinstance(default, tuple | list) else filter(None, [default])
            text = ", ".join(map(str, items)) or None
            hint = " Separate several with commas." if isinstance(kind, ListOf) else ""
            parameter = define.text(self.name, self.label, setting.help + hint, defaultValue=text)
        is_advanced = setting.advanced if self.advanced is None else self.advanced
        return define.advanced(parameter) if is_advanced else parameter

    def check(self, value: Any) -> None:
        """Raise if a plain text or number is not valid for the setting."""
        if not isinstance(value, str | int | float) or value == "":
            return
        kind = self.setting.kind
        if not self.choices or (isinstance(kind, Boolean) and value != AUTO):
            kind.parse(_split_if_list(kind, value), KeyPath(self.name, Path()))
        elif value not in self.choices:
            options, hint = join_names(self.choices), did_you_mean(str(value), self.choices)
            raise RecipeError(f"{self.name} is one of {options}, not '{value}'.{hint}")


Inputs = list[define.Parameter | SettingParameter]


def block_parameters(block: type[Any], *, skip: Collection[str] = ()) -> list[SettingParameter]:
    """Return a parameter for each setting that has a title, named by its key in upper case.

    `skip` lists the keys whose parameter is defined elsewhere, or that only SETTINGS can set.
    """
    return [
        SettingParameter(key.upper(), block, key)
        for key, setting in settings_of(block).items()
        if setting.title and key not in skip
    ]


@dataclass
class ParameterValues:
    """The parameter values of one run."""

    algorithm: Any
    raw: dict[str, Any]
    context: QgsProcessingContext

    def has(self, name: str) -> bool:
        value = self.raw.get(name)
        is_null = hasattr(value, "isNull") and value.isNull()  # type: ignore[union-attr]
        return not (value is None or is_null or (isinstance(value, str | list) and not value))

    def read(self, type_name: str, name: str) -> Any:
        """Call the algorithm's `parameterAs<type_name>`."""
        return getattr(self.algorithm, f"parameterAs{type_name}")(self.raw, name, self.context)

    def text(self, name: str) -> str | None:
        return self.read("String", name) if self.has(name) else None

    def items(self, name: str) -> list[Any]:
        """Return the items of a comma-separated list."""
        value = self.raw.get(name)
        return value if isinstance(value, list) else _split_commas(self.text(name) or "")

    def flag(self, name: str) -> bool:
        value = self.raw.get(name)
        if isinstance(value, str) and value:  # QGIS would read "no" as true
            return Boolean().parse(value, KeyPath(name, Path()))
        return bool(self.algorithm.parameterDefinition(name) and self.read("Boolean", name))

    def path(self, name: str) -> Path:
        return Path(self.read("File", name)).expanduser().absolute()

    def optional_path(self, name: str) -> Path | None:
        return self.path(name) if self.has(name) else None

    def destination(self, name: str) -> Path | None:
        text = self.read("FileOutput", name) if self.has(name) else None
        return Path(text).expanduser().absolute() if text else None

    def output_path(self, temporary_name: str = "") -> Path:
        """Return the path of a required OUTPUT. A temporary one can get a more telling name."""
        path = Path(self.read("FileOutput", "OUTPUT")).expanduser().absolute()
        is_unnamed = path.stem == "OUTPUT" and is_temporary(path) and not path.exists()
        return (
            path.with_name(temporary_name + path.suffix) if temporary_name and is_unnamed else path
        )

    def layers(self, name: str) -> list[Any]:
        return self.read("LayerList", name) if self.has(name) else []

    def choice(self, name: str) -> str:
        """Return the option chosen in an enum, or its default."""
        definition = self.algorithm.parameterDefinition(name)
        value = self.text(name) if self.has(name) else definition.defaultValue()
        kind = Choice(*definition.options(), aliases={"true": "yes", "false": "no"})
        return kind.parse(value, KeyPath(name, Path()))

    def at_most_one(self, *names: str) -> str | None:
        """Return the name of the parameter that is set, if any. Raise if several are."""
        set_names = [name for name in names if self.has(name)]
        if len(set_names) > 1:
            raise RecipeError(f"Give either {' or '.join(set_names)}, not both.")
        return set_names[0] if set_names else None

    def recipe_keys(self, block: type[Any]) -> Keys:
        """Return the values of one settings block's parameters, as recipe keys."""
        values = {
            parameter.key: self._value(parameter)
            for parameter in self.algorithm.setting_parameters
            if parameter.block is block
        }
        return {key: value for key, value in values.items() if value not in (None, AUTO)}

    def overrides(self) -> Any:
        """Parse SETTINGS, whose recipe or request keys override the other parameters."""
        return self.yaml("SETTINGS") or {}

    def yaml(self, name: str) -> Any:
        """Parse a parameter that holds YAML. A script may pass a dict or a list instead."""
        value = self.raw.get(name)
        text = json.dumps(value) if isinstance(value, dict | list) else self.text(name)
        return parse_yaml(text or "", name)

    def _value(self, parameter: SettingParameter) -> Any:
        kind = parameter.setting.kind
        if isinstance(kind, Boolean) and not parameter.choices:
            return self.flag(parameter.name)
        if not self.has(parameter.name):
            is_cleared = self.raw.get(parameter.name) == ""
            if is_cleared and isinstance(kind, ListOf) and kind.allow_empty:
                return []
            return parameter.default
        value = self.raw[parameter.name]
        is_plain = isinstance(value, str | int | float | list)
        return _split_if_list(kind, value if is_plain else self.read("String", parameter.name))


def _split_if_list(kind: Kind, value: Any) -> Any:
    if isinstance(kind, ListOf) and isinstance(value, str):
        return [] if kind.allow_empty and value.strip().lower() == "none" else _split_commas(value)
    return value


def _split_commas(text: str) -> list[str]:
    return [part.strip() for part in text.strip("[]").split(",") if part.strip()]


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def deep_merge(keys: Any, overrides: Any) -> Any:
    """Merge nested dicts. Values of `overrides` win."""
    if not isinstance(keys, dict) or not isinstance(overrides, dict):
        return overrides
    result = keys | {key: deep_merge(keys.get(key), value) for key, value in overrides.items()}
    if overrides.get("ignore_index", True) is None and "unmapped" not in overrides:
        result.pop("unmapped", None)  # UNMAPPED defaults to "ignore", which needs an ignore_index
    return result
