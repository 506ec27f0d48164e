"""Labels as pixels. A painter is small enough to travel with a job."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import shapely

from ..grid import Array, Window
from .burn import Shapes, burn


class Painter(ABC):
    @abstractmethod
    def paint(self, windows: Sequence[Window]) -> list[Array]:
        """Return the labels of windows that lie close together. The arrays may share memory."""

    def near(self, window: Window) -> Painter:
        """Return a painter that needs to be right only inside `window`."""
        return self

    @property
    def is_blank(self) -> bool:
        """Whether it is known to paint every pixel alike."""
        return False


@dataclass(frozen=True)
class ShapePainter(Painter):
    shapes: Shapes
    background: float
    all_touched: bool = False

    def paint(self, windows: Sequence[Window]) -> list[Array]:
        return burn(self.shapes, windows, self.background, all_touched=self.all_touched)

    def near(self, window: Window) -> ShapePainter:
        return replace(self, shapes=self.shapes.near(window))

    def covers(self, window: Window) -> bool:
        """Say whether one of these valid shapes holds all of a window."""
        box = shapely.box(*self.shapes.grid.crop(window.grown(1)).bounds)
        with suppress(shapely.errors.GEOSException):  # this quick cut can fail on a thin spike
            pieces = shapely.clip_by_rect(self.shapes.geometries, *box.bounds)
            is_box = shapely.get_num_coordinates(pieces) == shapely.get_num_coordinates(box)
            return bool(shapely.equals(pieces[is_box], box).any())
        return False

    @property
    def is_blank(self) -> bool:
        return not len(self.shapes)


@dataclass(frozen=True)
class AnnotatedPainter(Painter):
    """Gives `unknown` to the pixels whose centres lie outside the annotated area."""

    labels: Painter
    area: ShapePainter
    unknown: float

    def paint(self, windows: Sequence[Window]) -> list[Array]:
        pairs = zip(self.labels.paint(windows), self.area.paint(windows), strict=True)
        return [np.where(inside, mask, mask.dtype.type(self.unknown)) for mask, inside in pairs]

    def near(self, window: Window) -> Painter:
        labels, area = self.labels.near(window), self.area.near(window)
        return labels if area.covers(window) else replace(self, labels=labels, area=area)

    @property
    def is_blank(self) -> bool:
        return self.area.is_blank


@dataclass(frozen=True)
class UnknownPainter(ShapePainter):
    """Paints 0 but under features without a class. Where none is near, it has nothing to fill."""

    def near(self, window: Window) -> ShapePainter:
        shapes = self.shapes.near(window)
        return replace(
            self, shapes=shapes if shapes.values.any() else shapes.take(np.zeros(0, int))
        )
