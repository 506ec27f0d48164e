"""Renderers and legends for the Review tab's layers."""

from __future__ import annotations

from typing import Any

import numpy as np
from qgis.core import (
    QgsCategorizedSymbolRenderer,
    QgsColorRampShader,
    QgsGradientColorRamp,
    QgsGradientStop,
    QgsPalettedRasterRenderer,
    QgsRasterShader,
    QgsSingleBandPseudoColorRenderer,
)
from qgis.PyQt.QtGui import QColor

from ...core.dataset.decisions import REJECTED
from ...core.dataset.split_lists import SPLITS
from ...core.review.colours import IGNORED_COLOUR, STATUS_COLOURS, VALUE_RAMP, Colour, value_colours
from ...core.review.table import NO_CLASS, NO_SPLIT, PatchTable
from ...core.review.thumbnails import Thumbnails
from ...processing_provider.styling.footprints import fill_category
from ..widgets.basic import tr

SHARE_STEPS = (0, 5, 25, 50, 75, 100)  # the upper limits of the legend's ranges, in per cent
Legend = dict[str, tuple[Colour, str]]  # the colour and title, by attribute value


def status_titles() -> dict[str, str]:
    return {split: split for split in SPLITS} | {NO_SPLIT: tr("no split"), REJECTED: tr("rejected")}


def colouring_titles() -> dict[str, str]:
    """Return the choices for colouring the footprints, by attribute name."""
    return {
        "split": tr("Map by split"),
        "class_id": tr("Map by main class"),
        "label_share": tr("Map by label share"),
        "missing_share": tr("Map by missing share"),
    }


def footprints_renderer(field: str, table: PatchTable, thumbnails: Thumbnails) -> Any:
    """Return a renderer that colours footprints by a field, and hatches the rejected ones."""
    legend: Legend
    if field == "split":
        titles, key_expression = status_titles(), '"split"'
        keys = list(SPLITS) if table.is_movable.any() else []
        if (table.splits == NO_SPLIT).any():
            keys.append(NO_SPLIT)
        legend = {key: (STATUS_COLOURS[key], titles[key]) for key in keys}
    elif field == "class_id":
        key_expression = 'to_string("class_id")'
        legend = _class_legend(table, thumbnails)
        legend[str(NO_CLASS)] = IGNORED_COLOUR, tr("no class")
    else:
        cases = (f"WHEN \"{field}\" <= {step / 100} THEN '{step}'" for step in SHARE_STEPS)
        key_expression, legend = f"CASE {' '.join(cases)} END", _share_legend()
    categories = _categories(legend, opacity=80 if field == "split" else 130)
    rejected = fill_category(REJECTED, STATUS_COLOURS[REJECTED], 255, tr("rejected"), "diagonal_x")
    expression = f"if(\"status\" = '{REJECTED}', '{REJECTED}', {key_expression})"
    return QgsCategorizedSymbolRenderer(expression, [*categories, rejected])


def shapes_renderer(table: PatchTable, thumbnails: Thumbnails, *, is_filled: bool) -> Any:
    """Return a renderer that colours boxes or instance outlines by class."""
    categories = _categories(_class_legend(table, thumbnails), opacity=90 if is_filled else 0)
    return QgsCategorizedSymbolRenderer('to_string("class_id")', categories)


def mask_renderer(provider: Any, table: PatchTable, thumbnails: Thumbnails) -> Any:
    """Return a paletted renderer for class masks, or a colour ramp for regression targets."""
    if table.manifest.target.dtype == "float32":
        return _value_renderer(provider, *thumbnails.value_range)
    legend = _class_legend(table, thumbnails)
    if table.manifest.ignore_index is not None:
        legend[str(table.manifest.ignore_index)] = IGNORED_COLOUR, tr("ignored")
    entry = QgsPalettedRasterRenderer.Class
    classes = [entry(int(key), QColor(*colour), title) for key, (colour, title) in legend.items()]
    return QgsPalettedRasterRenderer(provider, 1, classes)


def _value_renderer(provider: Any, low: float, high: float) -> Any:
    first, *middle, last = colours = [QColor(*colour) for colour in VALUE_RAMP]
    stops = [QgsGradientStop(n / (len(colours) - 1), c) for n, c in enumerate(middle, 1)]
    ramp_shader = QgsColorRampShader(low, high, QgsGradientColorRamp(first, last, False, stops))
    values = np.linspace(low, high, len(colours)).tolist()
    item = QgsColorRampShader.ColorRampItem
    items = [item(value, c, f"{value:.4g}") for value, c in zip(values, colours, strict=True)]
    ramp_shader.setColorRampItemList(items)
    shader = QgsRasterShader(low, high)
    shader.setRasterShaderFunction(ramp_shader)
    renderer = QgsSingleBandPseudoColorRenderer(provider, 1, shader)
    renderer.setClassificationMin(low)
    renderer.setClassificationMax(high)
    return renderer


def _categories(legend: Legend, opacity: int) -> list[Any]:
    return [fill_category(key, colour, opacity, title) for key, (colour, title) in legend.items()]


def _class_legend(table: PatchTable, thumbnails: Thumbnails) -> Legend:
    return {str(n): (thumbnails.colours[n], name) for n, name in table.classes.items()}


def _share_legend() -> Legend:
    """Return the legend for a share of pixels, with an entry for each of SHARE_STEPS."""
    colours = value_colours(np.linspace(0, 1, len(SHARE_STEPS))).astype(int).tolist()
    titles = [tr("none"), *(tr("up to {} %").format(step) for step in SHARE_STEPS[1:])]
    entries = zip(SHARE_STEPS, colours, titles, strict=True)
    return {str(step): (tuple(colour), title) for step, colour, title in entries}
