"""Finding the value that a label layer's class field stores for a class."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from qgis.core import QgsCategorizedSymbolRenderer

from ...core.errors import InputError, join_names
from ...core.evaluation.classes import DEFAULT_NAMES
from ...core.importing.classes import find_class
from ...core.labels.classes import BACKGROUND_NAME, MAX_CLASSES, normalise, sort_key
from ...core.vector.files import require_fields
from ...processing_provider.bridge.features import to_python_value
from ...processing_provider.bridge.value_maps import value_map_names
from ..widgets.basic import tr

LabelValues = Mapping[str, Sequence[str]]  # by a dataset's class: the layer's values that give it


class UnknownClassError(InputError):
    """A class has no value in the label layer."""


class ClassValues:
    """The classes of a layer's field. Without a field, the layer has one class.

    It keeps no reference to the layer, so any thread can use it.
    """

    def __init__(self, layer: Any, field: str | None, in_dataset: LabelValues) -> None:
        require_fields(layer.name(), [field] if field else [], layer.fields().names())
        self._layer_name, self._fields = layer.name(), layer.fields()
        self._in_dataset = in_dataset
        self.index: int = self._fields.indexOf(field or "")
        self._names = value_map_names(layer, field)
        self._values = sorted({*self._names, *_known_values(layer, field)}, key=sort_key)

    def is_of_class(self, feature: Any, name: str | None) -> bool:
        """Return whether a feature has a value that gives a dataset's class."""
        if self.index < 0 or name is None:
            return True
        value = normalise(to_python_value(feature[self.index]))
        return value is not None and value in (*self._in_dataset.get(name, ()), self._find(name))

    def attributes(self, name: str) -> dict[int, Any]:
        """Return what a feature of a dataset's class stores, by field index."""
        if self.index < 0:
            return {}
        if (value := self._find(name)) is None:
            raise self._unknown_error([name])
        return self._stored(value)

    def match(self, names: Collection[str], chosen: Mapping[str, str]) -> dict[str, dict[int, Any]]:
        """Return the attributes for each predicted class, leaving out background.

        `chosen` has the user's choice of class for some, which may be new to the layer.
        """
        may_be_new = {name: target for name in names if (target := _lookup(name, chosen))}
        targets = {name: name for name in names} | may_be_new
        targets = {n: t for n, t in targets.items() if t.casefold() != BACKGROUND_NAME}
        if self.index < 0:
            if len(unchosen := targets.keys() - may_be_new.keys()) > 1:
                text = tr("The labels are one class, but the predictions have several: {}.")
                raise UnknownClassError(text.format(join_names(sorted(unchosen))))
            return {name: {} for name in targets}
        values = {name: self._find(target) for name, target in targets.items()}
        for name in [name for name, value in values.items() if value is None]:
            if name in may_be_new or not self._values:
                values[name] = targets[name]
            elif len(values) == len(self._values) == 1 and _is_unnamed(name):
                values[name] = self._values[0]
        if unknown := [name for name, value in values.items() if value is None]:
            raise self._unknown_error(unknown)
        return {name: self._stored(str(value)) for name, value in values.items()}

    def _find(self, name: str) -> str | None:
        """Return a class's value. Of several that a dataset merged, prefer one of its name."""
        merged = _lookup(name, self._in_dataset) or ()
        candidates = [value for value in merged if value in self._values] or merged or self._values
        by_name = {value: value for value in candidates}
        by_name |= {self._names[value]: value for value in candidates if value in self._names}
        found: str | None = _lookup(name, by_name)
        return found or (candidates[0] if merged else None)

    def _stored(self, value: str) -> dict[int, Any]:
        field = self._fields.at(self.index)
        try:
            return {self.index: field.convertCompatible(value)}
        except ValueError:
            text = tr("The field '{}' of {} cannot hold '{}'.")
            raise UnknownClassError(text.format(field.name(), self._layer_name, value)) from None

    def _unknown_error(self, names: Collection[str]) -> UnknownClassError:
        known = join_names(self._names.get(value, value) for value in self._values)
        text = tr("{} has no class {}. It has: {}.")
        quoted = join_names(f"'{name}'" for name in sorted(names, key=sort_key))
        return UnknownClassError(text.format(self._layer_name, quoted, known))


def _known_values(layer: Any, field: str | None) -> set[str]:
    """Return the values that a layer's features have, and those in its legend."""
    if not field:
        return set()
    values = list(layer.uniqueValues(layer.fields().indexOf(field), MAX_CLASSES + 1))
    renderer: Any = layer.renderer()
    is_styled = isinstance(renderer, QgsCategorizedSymbolRenderer)
    if is_styled and renderer.classAttribute().strip('"') == field:
        values += [c.value() for c in renderer.categories() if not isinstance(c.value(), list)]
    return {text for value in values if (text := normalise(to_python_value(value)))}


def _lookup(name: str, table: Mapping[str, Any]) -> Any:
    """Return a name's entry, in any spelling that is unambiguous, or None."""
    position = find_class(name, {key: position for position, key in enumerate(table)})
    return None if position is None else list(table.values())[position]


def _is_unnamed(name: str) -> bool:
    return name.isdecimal() or name.lower() in DEFAULT_NAMES
