"""Blocks of settings: frozen dataclasses whose fields carry their kind, default and help.

A block is one YAML mapping, such as `imagery` in a recipe (the file that describes a dataset).
mapcv is another tool, whose recipes and dataset manifests Patchmill stays compatible with.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import MISSING, dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import RecipeError, did_you_mean, join_names
from .kinds import Choice, KeyPath, Kind


class Redo(Enum):
    """What an update of a dataset must redo when a setting changes.

    Without `redo`, a setting takes its block's default: TARGETS in `sampler` and in task options.
    Imagery and labels are compared by what is read from them, such as the bands, the grid and the
    features. So declare `redo` there if a setting changes the patches in any other way.
    """

    IMAGES = auto()  # read every patch's imagery again
    TARGETS = auto()  # filter every patch again, and rewrite its mask or other target
    SELECTION = auto()  # reconsider the candidate windows that were left without a patch
    POSITIONS = auto()  # patches move, which an update detects by comparing their windows
    NOTHING = auto()  # it affects only how the data is fetched


@dataclass(frozen=True)
class Setting:
    """The declaration of one setting."""

    kind: Kind
    help: str
    default: Any
    nullable: bool
    patchmill_only: bool  # only Patchmill has this key; mapcv, whose recipes it reads, does not
    title: str = ""  # its label in the Processing algorithms and the dock widget
    advanced: bool = True  # forms show it in their collapsed section
    redo: Redo | None = None

    @property
    def required(self) -> bool:
        return self.default is MISSING


def setting(
    kind: Kind,
    help_text: str,
    default: Any = None,
    *,
    nullable: bool = False,
    patchmill_only: bool = False,
    title: str = "",
    advanced: bool = True,
    redo: Redo | None = None,
) -> Any:
    """Declare a field. Its YAML key is its name without a trailing underscore."""
    is_nullable = nullable or default is None
    spec = Setting(kind, help_text, default, is_nullable, patchmill_only, title, advanced, redo)
    return dataclasses.field(default=default, metadata={"setting": spec})


def required(
    kind: Kind, help_text: str, *, title: str = "", advanced: bool = True, redo: Redo | None = None
) -> Any:
    """Declare a field that has no default."""
    return setting(kind, help_text, MISSING, title=title, advanced=advanced, redo=redo)


def settings_of(block: Any) -> dict[str, Setting]:
    """Return the settings of a block or block class, by YAML key."""
    return {key: field.metadata["setting"] for key, field in _fields(block).items()}


def values_of(block: Any) -> dict[str, Any]:
    return {key: getattr(block, field.name) for key, field in _fields(block).items()}


def _fields(block: Any) -> dict[str, dataclasses.Field[Any]]:
    return _class_fields(block if isinstance(block, type) else type(block))


@cache
def _class_fields(block: Any) -> dict[str, dataclasses.Field[Any]]:
    return {f.name.rstrip("_"): f for f in dataclasses.fields(block) if "setting" in f.metadata}


def mapcv_values(block: Any) -> dict[str, Any]:
    """Return a flat block as a manifest records it: mapcv's keys only, as JSON values."""
    settings = settings_of(block)
    return {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in values_of(block).items()
        if not settings[key].patchmill_only
    }


def patchmill_values(block: Any) -> dict[str, Any]:
    """Return the settings of a block that mapcv lacks and that differ from their default."""
    settings = settings_of(block)
    return {
        key: settings[key].kind.dump(value, Path())
        for key, value in values_of(block).items()
        if settings[key].patchmill_only and value != settings[key].default
    }


def with_defaults(dumped: Any, value: Any, folder: Path) -> Any:
    """Add the default values of all nested blocks to `dumped`, the YAML form of `value`.

    Defaults that are None or an empty list are left out.
    """
    if isinstance(value, tuple) and isinstance(dumped, list):
        return [with_defaults(*pair, folder) for pair in zip(dumped, value, strict=False)]
    block = value[0] if isinstance(value, tuple) and value else value  # a list of one
    if not (dataclasses.is_dataclass(block) and isinstance(dumped, dict)):
        return dumped
    settings = settings_of(block)
    result = {key: item for key, item in dumped.items() if key not in settings}
    for key, item in values_of(block).items():
        if key in dumped or item not in (None, ()):
            item_dumped = dumped[key] if key in dumped else settings[key].kind.dump(item, folder)
            result[key] = with_defaults(item_dumped, item, folder)
    return result


@dataclass(frozen=True)
class Block(Kind):
    """A mapping parsed into `cls`, whose `__post_init__` may raise a RecipeError."""

    cls: type[Any]

    def parse(self, value: Any, key_path: KeyPath, **arguments: Any) -> Any:
        """Parse a mapping. `arguments` fills the fields that are not settings."""
        settings = settings_of(self.cls)
        known_keys = f" The keys here: {join_names(settings)}."
        if not isinstance(value, dict):
            raise self.invalid(value, key_path, known_keys)
        for key in value:
            if key not in settings:
                hint = did_you_mean(str(key), settings) or known_keys
                raise key_path.error(f"unknown key '{key}'.{hint}")
        for key, field in _fields(self.cls).items():
            spec = settings[key]
            if key not in value:
                if spec.required:
                    raise key_path.error(f"the key '{key}' is missing. {spec.help}")
            elif value[key] is None and spec.nullable:
                arguments[field.name] = None
            else:
                arguments[field.name] = spec.kind.parse(value[key], key_path.child(key))
        try:
            return self.cls(**arguments)
        except RecipeError as error:
            raise key_path.error(str(error)) from None

    def dump(self, value: Any, folder: Path) -> dict[str, Any]:
        settings = settings_of(self.cls)
        return {
            key: None if item is None else settings[key].kind.dump(item, folder)
            for key, item in values_of(value).items()
            if item != settings[key].default
        }

    def describe(self) -> str:
        return "a block of keys"


@dataclass(frozen=True)
class ShortBlock(Block):
    """A block that may be shortened to the value of its key `key`."""

    key: str

    def parse(self, value: Any, key_path: KeyPath, **arguments: Any) -> Any:
        keys = {self.key: value} if isinstance(value, str) else value
        return super().parse(keys, key_path, **arguments)


class Variants(Kind):
    """One of several blocks, chosen by its `type` key. The first is the default."""

    def __init__(self, types: Mapping[str, type[Any]]) -> None:
        self._types = types

    @property
    def types(self) -> Mapping[str, type[Any]]:
        return self._types

    def block_class(self, value: Any, key_path: KeyPath) -> type[Any]:
        """Return the class that the `type` key of a YAML mapping selects."""
        if not isinstance(value, dict):
            raise self.invalid(value, key_path)
        name = value.get("type", next(iter(self.types)))
        return self.types[Choice(*self.types).parse(name, key_path.child("type"))]

    def parse(self, value: Any, key_path: KeyPath) -> Any:
        cls = self.block_class(value, key_path)
        return Block(cls).parse({k: item for k, item in value.items() if k != "type"}, key_path)

    def dump(self, value: Any, folder: Path) -> dict[str, Any]:
        name = next(name for name, cls in self.types.items() if type(value) is cls)
        return {"type": name, **Block(type(value)).dump(value, folder)}

    def describe(self) -> str:
        return "a block of keys"
