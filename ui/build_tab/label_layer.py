"""Changes to a label layer: the class of new features, and its legend, value map and field."""

from __future__ import annotations

import json
from itertools import count
from typing import Any

from qgis.core import (
    QgsCategorizedSymbolRenderer,
    QgsDefaultValue,
    QgsEditorWidgetSetup,
    QgsExpression,
    QgsRendererCategory,
    QgsSettings,
    QgsSingleSymbolRenderer,
    QgsSymbol,
)
from qgis.PyQt.QtGui import QColor

from ...core.errors import InputError
from ...core.review.colours import class_colour
from ...processing_provider.bridge.value_maps import value_map_entries
from ...processing_provider.versions import FORM_HIDDEN, FORM_SUPPRESSIONS, POLYGON
from ..layer_editor import LayerEditor, text_field
from ..widgets.basic import tr
from .layer_defaults import legend_colours

CLASS_FIELD, FIELD_LENGTH = "class", 80
# The layer's own form settings, while `preset_class` overrides them.
OWN_FORM_PROPERTY = "patchmill/own_form"
# QGIS's option to reuse the last values entered, before and since 3.30.
REUSE_SETTINGS = ("qgis/digitizing/reuseLastValues", "digitizing/reuse-last-values")


def preset_class(layer: Any, field: str | None, value: str) -> None:
    """Give new features this value, without opening their form, until `restore_form`."""
    index = layer.fields().indexOf(field or "")
    expression = QgsExpression.quotedValue(typed_value(layer, field, value)) if index >= 0 else ""
    own = _own_form(layer)
    if own and (own["field"], own["preset"]) == (field, expression):
        return
    restore_form(layer)
    config, default = layer.editFormConfig(), layer.defaultValueDefinition(index)
    own = {
        "field": field,
        "preset": expression,
        "default": [default.expression(), default.applyOnUpdate()],
        "reuses": config.reuseLastValue(index),
        "suppress": FORM_SUPPRESSIONS.index(config.suppress()),
    }
    layer.setCustomProperty(OWN_FORM_PROPERTY, json.dumps(own))
    # With that option an earlier value can beat the default, which only the form would reveal.
    shows_form = any(QgsSettings().value(key, False, bool) for key in REUSE_SETTINGS)
    suppress = config.suppress() if shows_form else FORM_HIDDEN
    _set_form(layer, index, QgsDefaultValue(expression), suppress, reuses=False)


def restore_form(layer: Any) -> None:
    """Undo `preset_class`, if it was called."""
    if own := _own_form(layer):
        layer.removeCustomProperty(OWN_FORM_PROPERTY)
        index, default = layer.fields().indexOf(own["field"] or ""), own["default"]
        suppress = FORM_SUPPRESSIONS[own["suppress"]]
        _set_form(layer, index, QgsDefaultValue(*default), suppress, reuses=own["reuses"])


def typed_value(layer: Any, field: str | None, value: str) -> Any:
    """Return a class's value in the field's type. Raise InputError if the field cannot hold it."""
    try:
        return layer.fields().field(field).convertCompatible(value)
    except (KeyError, ValueError):
        raise InputError(tr("The field {} cannot hold '{}'.").format(field, value)) from None


def assign_class(editor: LayerEditor, field: str, value: str) -> None:
    """Give the selected features a class, as one step that can be undone."""
    with editor.step(tr("Change the class")):
        _set_values(editor, field, value, editor.layer.selectedFeatureIds())


def add_class_field(editor: LayerEditor, value: str) -> str:
    """Add a field in which all features have this value, as one step. Return its name."""
    layer = editor.layer
    if layer.subsetString():
        raise InputError(tr("Clear the filter of {} first.").format(layer.name()))
    names = (CLASS_FIELD if n == 1 else f"{CLASS_FIELD}_{n}" for n in count(1))
    name = next(name for name in names if layer.fields().lookupField(name) < 0)
    with editor.step(tr("Add a class field")):
        editor.check(layer.addAttribute(text_field(name, FIELD_LENGTH)))
        _set_values(editor, name, value, layer.allFeatureIds())
    return name


def list_class(layer: Any, field: str, value: str, name: str) -> None:
    """Add a class to the field's value map and to the legend, where the layer has those."""
    if (entries := value_map_entries(layer, field)) and value not in entries:
        index = layer.fields().indexOf(field)
        config = layer.editorWidgetSetup(index).config()
        items = config["map"]
        config["map"] = (
            items | {name: value} if isinstance(items, dict) else [*items, {name: value}]
        )
        layer.setEditorWidgetSetup(index, QgsEditorWidgetSetup("ValueMap", config))
    renderer, colours = layer.renderer(), legend_colours(layer, field)
    if isinstance(renderer, QgsCategorizedSymbolRenderer) and colours and value not in colours:
        unused = (n for n in range(len(colours)) if class_colour(n) not in colours.values())
        position = next(unused, len(colours))
        extended: Any = renderer.clone()
        extended.addCategory(
            class_category(layer, typed_value(layer, field, value), name, position)
        )
        layer.setRenderer(extended)  # without a category, its features would be invisible
        layer.triggerRepaint()


def style_by_class(layer: Any, field: str, value: str) -> None:
    """Turn a layer's single symbol into a legend, in which it stands for this class."""
    if isinstance(renderer := layer.renderer(), QgsSingleSymbolRenderer):
        # The empty value matches all others, so the features still show if the field is undone.
        labels = {value: value, "": tr("Other")}
        symbol: Any = renderer.symbol()
        categories = [QgsRendererCategory(v, symbol.clone(), text) for v, text in labels.items()]
        layer.setRenderer(QgsCategorizedSymbolRenderer(field, categories))


def class_category(layer: Any, value: Any, name: str, position: int) -> QgsRendererCategory:
    """Return the legend's entry for a class, in the colour at `position` of the palette."""
    symbol: Any = QgsSymbol.defaultSymbol(layer.geometryType())
    colour = QColor(*class_colour(position))
    if layer.geometryType() == POLYGON:  # the imagery must show through
        symbol.symbolLayer(0).setStrokeColor(colour)
        symbol.symbolLayer(0).setStrokeWidth(0.5)
        colour.setAlpha(70)
    symbol.setColor(colour)
    return QgsRendererCategory(value, symbol, name)


def _own_form(layer: Any) -> Any:
    return json.loads(layer.customProperty(OWN_FORM_PROPERTY) or "null")


def _set_form(layer: Any, index: int, default: Any, suppress: Any, *, reuses: bool) -> None:
    config = layer.editFormConfig()
    config.setSuppress(suppress)
    config.setReuseLastValue(index, reuses)
    layer.setEditFormConfig(config)
    layer.setDefaultValueDefinition(index, default)


def _set_values(editor: LayerEditor, field: str, value: str, feature_ids: list[int]) -> None:
    layer = editor.layer
    index, typed = layer.fields().indexOf(field), typed_value(layer, field, value)
    editor.check(all(layer.changeAttributeValue(n, index, typed) for n in feature_ids))
