"""Class names from a field's value map, which QGIS shows in place of the stored codes."""

from collections.abc import Iterable
from typing import Any

from ...core.errors import InputError
from ...core.labels.classes import case_key, normalise
from .features import to_python_value

NULL_CODE = "{2839923C-8B7D-419E-B84B-CA2FE9B80EC7}"  # how a QGIS value map stores NULL


def value_map_names(layer: Any, field: str | None) -> dict[str, str]:
    """Return the name of each code that has one other than itself."""
    return {code: name for code, name in value_map_entries(layer, field).items() if code != name}


def value_map_entries(layer: Any, field: str | None) -> dict[str, str]:
    """Return the name of each code, or an empty dict for a field without a value map."""
    index = layer.fields().indexOf(field or "")
    if index < 0 or (setup := layer.editorWidgetSetup(index)).type() != "ValueMap":
        return {}
    value_map = setup.config().get("map") or []
    entries = [value_map] if isinstance(value_map, dict) else value_map  # QGIS stores either form
    pairs = (
        (normalise(to_python_value(code)), normalise(name))
        for entry in entries
        for name, code in entry.items()
    )
    return {code: name for code, name in pairs if code and name and code != NULL_CODE}


def merge_value_maps(fields: Iterable[tuple[Any, str | None]]) -> dict[str, str]:
    """Merge the value maps of (layer, field) pairs. Raise if a code has two different names."""
    names: dict[str, str] = {}
    for layer, field in fields:
        for code, name in value_map_names(layer, field).items():
            if case_key(names.setdefault(code, name)) != case_key(name):
                raise InputError(
                    f"The code {code} means '{names[code]}' in one label layer and '{name}' in "
                    "another. Give the layers the same codes or, if these are one class, the same "
                    "value map."
                )
    return names
