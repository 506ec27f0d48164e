"""How well outlines follow edges in the imagery.

A model of pixels takes an unusual roof for ground, but the roof's label still lies on its edges.
An outline's "contrast" is how much more the image changes across it than along it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import shapely

from ...baseline.mosaic import read_image
from ...collection.sites import Site
from ...evaluation.ground import Ground
from ...grid import Array, Floats
from ...host import Host
from ...parallel.threads import map_with_progress

CELLS_PER_WIDTH, MIN_CELLS = 25, 16  # across a typical feature, and across a patch
OFFSETS = np.arange(-2, 3)  # in cells, across an outline, which is never exact
MIN_FEATURES = 10
NORMAL_MAD = 1.4826  # the standard deviation of a normal distribution, in median deviations
EVIDENCE_LIMITS = (-4, 2)  # a wrong label can lie on edges too, so these never outvote a sure model


class EdgeModel(NamedTuple):
    """The contrast of a class's labels. Where it is about 0, as for boxes, edges tell nothing."""

    median: float = 0
    deviation: float = 1

    @classmethod
    def fit(cls, contrasts: Floats) -> EdgeModel:
        contrasts = contrasts[np.isfinite(contrasts)]
        if len(contrasts) < MIN_FEATURES or (median := float(np.median(contrasts))) <= 0:
            return cls()
        deviation = NORMAL_MAD * float(np.median(np.abs(contrasts - median)))
        return cls(median, max(deviation, median / 4))

    def evidence(self, contrast: float) -> float:
        """Return the log odds that an outline is of this class, and does not lie at random."""
        log_ratio = self.median * (contrast - self.median / 2) / self.deviation**2
        return float(np.clip(np.nan_to_num(log_ratio), *EVIDENCE_LIMITS))


def measure_contrasts(
    ground: Ground, shapes: Mapping[Site, Array], width: float, host: Host
) -> dict[Site, Floats]:
    """Return the contrast of each shape, or NaN. `width` is that of a typical one, in pixels."""
    cell = max(min(round(width / CELLS_PER_WIDTH), ground.size // MIN_CELLS), 1)
    trees = {site: shapely.STRtree(shapely.boundary(own)) for site, own in shapes.items()}

    def measure(index: int) -> tuple[Site, Array, Array]:
        patch, window = ground.patches[index], ground.windows[index]
        tree = trees[patch.site]
        if not len(rows := tree.query(ground.outline(index), "intersects")):
            return patch.site, rows, np.zeros(0)
        lines = shapely.clip_by_rect(tree.geometries[rows], *ground.outline(index).bounds)
        lines = shapely.transform(lines, lambda xy: (xy - (window.col, window.row)) / cell)
        with patch.site.named_errors():
            owners, values = _along_lines(lines, _gradients(read_image(patch), cell))
        return patch.site, rows[owners], values

    totals = {site: np.zeros((2, len(own))) for site, own in shapes.items()}
    for site, rows, values in map_with_progress(measure, range(len(ground)), host, batch=2):
        np.add.at(totals[site][0], rows, values)
        np.add.at(totals[site][1], rows, 1)
    with np.errstate(invalid="ignore"):
        return {site: sums / counts for site, (sums, counts) in totals.items()}


def _gradients(image: Array, cell: int) -> Array:
    """Return the gradient of brightness in square cells, as complex numbers, in a border of NaN."""
    count = image.shape[1] // cell
    cells = image[:, : count * cell, : count * cell].mean(axis=0).reshape(count, cell, count, cell)
    brightness = np.pad(cells.mean(axis=(1, 3)), 1, constant_values=np.nan)
    down, right = np.gradient(brightness)
    return np.asarray(right + 1j * down)


def _along_lines(lines: Array, gradients: Array) -> tuple[Array, Array]:
    """Return the line and the contrast of points on and beside some lines, about a cell apart."""
    parts, owners = shapely.get_parts(shapely.segmentize(lines, 1), return_index=True)
    xy, part_numbers = shapely.get_coordinates(parts, return_index=True)
    points = xy[:, 0] + 1j * xy[:, 1]
    steps = np.diff(points)
    starts = np.flatnonzero((np.diff(part_numbers) == 0) & (steps != 0))
    normals = 1j * steps[starts] / np.abs(steps[starts])
    places = points[starts] + steps[starts] / 2 + OFFSETS[:, None] * normals
    rows, cols = (
        np.clip(v + 1, 0, len(gradients) - 1).astype(int) for v in (places.imag, places.real)
    )
    turned = gradients[rows, cols] * normals.conj()
    # The roots keep one strong edge from outweighing the rest of an outline.
    contrasts = np.sqrt(np.abs(turned.real)) - np.sqrt(np.abs(turned.imag))
    is_known = np.isfinite(contrasts)
    return owners[part_numbers[starts]][is_known.nonzero()[1]], contrasts[is_known]
