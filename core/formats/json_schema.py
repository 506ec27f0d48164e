"""Reading JSON files, and validating their values.

A `Rule` is a predicate for one JSON value. A `JsonObject` exposes a dict's keys as attributes.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from copy import copy
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar, overload

from ..errors import DatasetError

Rule = Callable[[Any], bool]
T = TypeVar("T")
Child = TypeVar("Child", bound="JsonObject")

EXTENSION_KEY = "patchmill"  # holds what Patchmill adds to the file formats of other tools
# Parts separated by "/", none of them empty, "." or "..", with no characters special to Windows.
SAFE_PATH = re.compile(r"(?:(?!\.+ *(?:/|$))[^/\\:\0-\x1f\ud800-\udfff]{1,255}(?:/(?!$)|$))+")
MAX_INTEGER = 2**53  # larger integers lose precision as floats

compact_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise DatasetError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise DatasetError(f"{path} is damaged: it is not valid JSON ({error}).") from error


def check_version(path: Path, version: Any, newest: int) -> None:
    """Raise unless `version` is a format version from 1 to `newest`."""
    if type(version) is not int or version < 1:
        raise DatasetError(f"{path} is damaged: its version is {version!r}, not a whole number.")
    if version > newest:
        raise DatasetError(
            f"{path} has format version {version}, and this Patchmill reads up to {newest}. "
            "Upgrade Patchmill."
        )


def malformed(path: Path, key: str) -> DatasetError:
    """Return the error for a bad value. `key` is its full name, such as `sources[0].crs`."""
    return DatasetError(f"{path} is damaged: {key} is missing or malformed.")


def of_type(*types: type) -> Rule:
    return lambda value: type(value) in types


def in_range(minimum: float, maximum: float, *types: type) -> Rule:
    return lambda value: type(value) in types and minimum <= value <= maximum


def optional(rule: Rule) -> Rule:
    return lambda value: value is None or rule(value)


def list_of(rule: Rule, *lengths: int) -> Rule:
    """Return a rule for a list, which must have one of the `lengths` if any are given."""
    return lambda v: type(v) is list and all(map(rule, v)) and (not lengths or len(v) in lengths)


def map_of(rule: Rule) -> Rule:
    return lambda value: type(value) is dict and all(map(rule, value.values()))


def object_with(rules: dict[str, Rule], *, sparse: bool = False) -> Rule:
    """Return a rule for an object. A missing key counts as null, or is skipped if `sparse`."""
    return lambda value: (
        type(value) is dict
        and all(rule(value.get(key)) for key, rule in rules.items() if key in value or not sparse)
    )


def check_object(path: Path, value: Any, rules: dict[str, Rule], prefix: str = "") -> None:
    """Like `object_with`, but raise an error that names the file and the key."""
    if not OBJECT(value):
        raise DatasetError(f"{path} is damaged: {prefix.rstrip('.')} is not an object.")
    for key, rule in rules.items():
        if not rule(value.get(key)):
            raise malformed(path, prefix + key)


def is_safe_path(path: Any) -> bool:
    """Return whether a value is a relative path that cannot lead out of its folder."""
    return type(path) is str and bool(SAFE_PATH.fullmatch(path))


def is_transform(value: Any) -> bool:
    """Return whether a value is the six numbers of an invertible affine transform."""
    return list_of(NUMBER, 6)(value) and abs(value[0] * value[4] - value[1] * value[3]) > 1e-30


def anything(value: Any) -> bool:
    return True


TEXT, BOOLEAN, OBJECT = of_type(str), of_type(bool), of_type(dict)
INTEGER = in_range(-MAX_INTEGER, MAX_INTEGER, int)
NUMBER = in_range(-MAX_INTEGER, MAX_INTEGER, int, float)
COUNT, SIZE = in_range(0, MAX_INTEGER, int), in_range(1, MAX_INTEGER, int)


class JsonObject:
    """A typed view of a JSON object. A subclass declares each key once, as a `Field`.

    The parsed dict stays in `data`, so unknown keys and the order of the keys survive a save.
    Setting a field writes to it. An empty object is falsy.
    """

    fields: ClassVar[tuple[Field[Any], ...]] = ()

    def __init_subclass__(cls) -> None:
        cls.fields += tuple(field for field in vars(cls).values() if isinstance(field, Field))

    def __init__(self, data: dict[str, Any] | None = None) -> None:
        self.data = {} if data is None else data

    def __bool__(self) -> bool:
        return bool(self.data)

    def copy(self: Child) -> Child:
        """Return a shallow copy: nested objects are shared."""
        return type(self)(dict(self.data))

    def without_empty(self: Child) -> Child:
        """Return a copy without the keys whose value is null, false or empty."""
        return type(self)({key: value for key, value in self.data.items() if value})

    def check(self, path: Path, prefix: str = "") -> None:
        """Raise a DatasetError that names the first bad key, at any depth."""
        for field in self.fields:
            name = prefix + field.key
            is_valid = field.rule(self.data[field.key]) if field.is_in(self) else not field.required
            if not is_valid:
                raise malformed(path, name)
            for suffix, child in field.children(self):
                child.check(path, f"{name}{suffix}.")

    def require(self, path: Path, prefix: str, *fields: Field[Any]) -> None:
        """Raise a DatasetError if one of these fields is missing or null."""
        for field in fields:
            if self.data.get(field.key) is None:
                raise malformed(path, prefix + field.key)


class Field(Generic[T]):
    """One key of a `JsonObject`. Where the key is missing or null, it reads as `default`."""

    def __init__(
        self, rule: Rule, default: Any = None, *, required: bool = False, key: str = ""
    ) -> None:
        self.rule, self.default, self.required, self.key = rule, default, required, key

    def __set_name__(self, owner: type, name: str) -> None:
        self.key = self.key or name

    @overload
    def __get__(self, view: None, owner: type) -> Field[T]: ...

    @overload
    def __get__(self, view: JsonObject, owner: type) -> T: ...

    def __get__(self, view: JsonObject | None, owner: type) -> Any:
        if view is None:
            return self
        value = view.data.get(self.key)
        return self._from_json(copy(self.default) if value is None else value)

    def __set__(self, view: JsonObject, value: T) -> None:
        view.data[self.key] = self._to_json(value)

    def __delete__(self, view: JsonObject) -> None:
        del view.data[self.key]

    def is_in(self, view: JsonObject) -> bool:
        return self.key in view.data

    def children(self, view: JsonObject) -> Iterator[tuple[str, JsonObject]]:
        """Yield the objects nested under this key, each with a suffix such as `[0]`."""
        return iter(())

    def _from_json(self, value: Any) -> Any:
        return value

    def _to_json(self, value: Any) -> Any:
        return value


class Nested(Field[Child]):
    """A key that holds an object. A missing key reads as an empty object that is not stored."""

    def __init__(self, child: type[Child], *, nullable: bool = False, key: str = "") -> None:
        super().__init__(optional(OBJECT) if nullable else OBJECT, key=key)
        self._child, self._nullable = child, nullable

    def children(self, view: JsonObject) -> Iterator[tuple[str, JsonObject]]:
        if (data := view.data.get(self.key)) is not None:
            yield "", self._child(data)

    def _from_json(self, value: Any) -> Child:
        return self._child(value)

    def _to_json(self, value: Child) -> Any:
        return None if self._nullable and not value else value.data


class NestedList(Field[list[Child]]):
    """A required key that holds one or more objects. Assign the whole list to change it."""

    def __init__(self, child: type[Child]) -> None:
        super().__init__(lambda value: list_of(OBJECT)(value) and bool(value), [], required=True)
        self._child = child

    def children(self, view: JsonObject) -> Iterator[tuple[str, JsonObject]]:
        return ((f"[{n}]", self._child(data)) for n, data in enumerate(view.data[self.key]))

    def _from_json(self, value: Any) -> list[Child]:
        return list(map(self._child, value))

    def _to_json(self, value: list[Child]) -> Any:
        return [child.data for child in value]


class NestedMap(Field[dict[str, Child]]):
    """A key that holds objects by name. Assign the whole dict to change it."""

    def __init__(self, child: type[Child], *, required: bool = False) -> None:
        super().__init__(map_of(OBJECT), {}, required=required)
        self._child = child

    def children(self, view: JsonObject) -> Iterator[tuple[str, JsonObject]]:
        return ((f".{name}", self._child(d)) for name, d in view.data.get(self.key, {}).items())

    def _from_json(self, value: Any) -> dict[str, Child]:
        return {name: self._child(data) for name, data in value.items()}

    def _to_json(self, value: dict[str, Child]) -> Any:
        return {name: child.data for name, child in value.items()}
