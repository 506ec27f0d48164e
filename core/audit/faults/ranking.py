"""Scoring suspects: the model's doubt, weighed against the imagery's edges and the usual shapes.

Each piece of evidence is added as log odds. The weights were tuned on buildings.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import shapely

from ...grid import Array
from .edges import EdgeModel
from .outlines import are_rectangular, widths

MAX_DOUBT = 0.99  # a map of classes is sure of everything
# For a region. The model draws its outline only roughly, so its edges count for less.
EDGE_WEIGHT, WIDTH_WEIGHT, COMPACTNESS_WEIGHT = 0.6, 3, 2
ALLOWANCE = 1  # for the terms of its shape, which can only lower its score


class Typical(NamedTuple):
    """What the features of a class are like. The defaults serve a class that has none."""

    width: float = 10  # in pixels
    compactness: float = 0.25
    is_rectangular: bool = False

    @classmethod
    def of(cls, shapes: Array) -> Typical:
        if not len(shapes := shapes[shapely.area(shapes) > 0]):
            return cls()
        width, compactness = np.median([widths(shapes), _compactness(shapes)], axis=1).tolist()
        return cls(width, compactness, are_rectangular(shapes))


def score_spurious(doubt: float, contrast: float, edges: EdgeModel) -> float:
    return _from_log_odds(_log_odds(doubt) - edges.evidence(contrast))


def score_region(
    shape: Any, doubt: float, contrast: float, edges: EdgeModel, typical: Typical
) -> float:
    """Score a region lower if it is thinner or more ragged than the class's features."""
    return _from_log_odds(
        _log_odds(doubt)
        + ALLOWANCE
        + EDGE_WEIGHT * edges.evidence(contrast)
        + WIDTH_WEIGHT * math.log(min(float(widths(shape)) / typical.width, 1))
        + COMPACTNESS_WEIGHT * math.log(min(float(_compactness(shape)) / typical.compactness, 1))
    )


def _compactness(shapes: Array) -> Array:
    """Return 1 for a square, and less for a long or ragged shape."""
    return np.asarray(widths(shapes) ** 2 / shapely.area(shapes))


def _log_odds(doubt: float) -> float:
    doubt = min(max(doubt, 1 - MAX_DOUBT), MAX_DOUBT)
    return math.log(doubt / (1 - doubt))


def _from_log_odds(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds))
