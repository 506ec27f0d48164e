"""Renderers and legends for the Review tab's layers."""

from __future__ import annotations

from typing import Any

import numpy as np
from qgis.core import (
    QgsCategorizedSymbolRenderer,
    QgsPalettedRasterRenderer,
)
from qgis.PyQt.QtGui import QColor

from ...core import crs
from ...core.dataset.decisions import REJECTED
from ...core.dataset.split_lists import SPLITS
from ...core.evaluation.report import ERROR_COLOURS, NO_ERROR, NOT_SCORED
from ...core.evaluation.run import format_score
from ...core.evaluation.stored import StoredEvaluation
from ...core.review.colours import IGNORED_COLOUR, STATUS_COLOURS, Colour, value_colours
from ...core.review.table import NO_CLASS, NO_SPLIT, PatchTable
from ...core.review.thumbnails import Thumbnails
from ...processing_provider.styling.footprints import fill_category
from ...processing_provider.styling.predictions import value_renderer
from ..widgets.basic import tr

SHARE_STEPS = (0, 5, 25, 50, 75, 100)  # the upper limits of the legend's ranges, in per cent
UNSCORED = "unscored"
IGNORED_ALPHA = 110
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
        "error": tr("Map by error"),
    }


def footprints_renderer(
    field: str,
    table: PatchTable,
    thumbnails: Thumbnails,
    scores: StoredEvaluation | None,
    *,
    is_filled: bool,
) -> Any:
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
    elif field == "error":
        key_expression, legend = _error_legend(scores)
    else:
        cases = (f"WHEN \"{field}\" <= {step / 100} THEN '{step}'" for step in SHARE_STEPS)
        key_expression, legend = f"CASE {' '.join(cases)} END", _share_legend()
    opacity, width = (100 if field == "split" else 130, 0.5) if is_filled else (0, 1)
    categories = _categories(legend, opacity, width)
    if field == "error":
        categories.append(fill_category(UNSCORED, NOT_SCORED, 0, tr("not scored"), width=0.15))
    rejected = fill_category(REJECTED, STATUS_COLOURS[REJECTED], 255, tr("rejected"), "diagonal_x")
    expression = f"if(\"status\" = '{REJECTED}', '{REJECTED}', {key_expression})"
    return QgsCategorizedSymbolRenderer(expression, [*categories, rejected])


def patch_scale(table: PatchTable, screen_metres: float) -> float:
    """Return the map scale at which a patch has a width on the screen, or 0 if that is unknown."""
    if not (table.crs and table.is_located.any()):
        return 0
    ring = table.rings[table.is_located.argmax()]
    side = np.hypot(*((ring[1] - ring[0]) * crs.metres_per_unit(table.crs, ring[0, 1])))
    return float(side) / screen_metres


def shapes_renderer(table: PatchTable, thumbnails: Thumbnails, *, is_filled: bool) -> Any:
    """Return a renderer that colours boxes or instance outlines by class."""
    categories = _categories(_class_legend(table, thumbnails), opacity=90 if is_filled else 0)
    return QgsCategorizedSymbolRenderer('to_string("class_id")', categories)


def mask_renderer(provider: Any, table: PatchTable, thumbnails: Thumbnails) -> Any:
    """Return a paletted renderer for class masks, or a colour ramp for regression targets."""
    if table.manifest.target.dtype == "float32":
        return value_renderer(provider, *thumbnails.value_range)
    legend, entry = _class_legend(table, thumbnails), QgsPalettedRasterRenderer.Class
    classes = [entry(int(key), QColor(*colour), title) for key, (colour, title) in legend.items()]
    if (ignore_index := table.manifest.ignore_index) is not None:
        classes.append(entry(ignore_index, QColor(*IGNORED_COLOUR, IGNORED_ALPHA), tr("ignored")))
    return QgsPalettedRasterRenderer(provider, 1, classes)


def _categories(legend: Legend, opacity: int, width: float = 0.5) -> list[Any]:
    return [
        fill_category(key, colour, opacity, title, width=width)
        for key, (colour, title) in legend.items()
    ]


def _class_legend(table: PatchTable, thumbnails: Thumbnails) -> Legend:
    return {str(n): (thumbnails.colours[n], name) for n, name in table.classes.items()}


def _error_legend(scores: StoredEvaluation | None) -> tuple[str, Legend]:
    """Return the key expression and the legend for equal steps up to the largest error."""
    if scores is None:
        return f"'{UNSCORED}'", {}
    largest, title = max(scores.errors.values(), default=0), tr(scores.error_title)
    limits = np.linspace(0, largest, len(ERROR_COLOURS) + 1).tolist() if largest else [0]
    legend: Legend = {"0": (NO_ERROR, f"{title}: 0")}
    for step, (colour, limit) in enumerate(zip(ERROR_COLOURS, limits[1:], strict=False), 1):
        legend[str(step)] = colour, tr("up to {}").format(format_score(limit))
    cases = (f"WHEN \"error\" <= {limit!r} THEN '{step}'" for step, limit in enumerate(limits))
    return f"CASE {' '.join(cases)} ELSE '{UNSCORED}' END", legend


def _share_legend() -> Legend:
    """Return the legend for a share of pixels, with an entry for each of SHARE_STEPS."""
    colours = value_colours(np.linspace(0, 1, len(SHARE_STEPS))).astype(int).tolist()
    titles = [tr("none"), *(tr("up to {} %").format(step) for step in SHARE_STEPS[1:])]
    entries = zip(SHARE_STEPS, colours, titles, strict=True)
    return {str(step): (tuple(colour), title) for step, colour, title in entries}
