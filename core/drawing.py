"""Layers that only the host can draw."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from .grid import Array, Grid


@dataclass(frozen=True)
class Sight:
    """What is known of a layer or a group before it is drawn."""

    name: str
    fingerprint: dict[str, str]  # of the sources and the styles; it holds no secret
    grid: Grid  # its own pixels or, if it has none, its extent as one pixel
    has_pixels: bool
    credit: str | None
    servers: tuple[str, ...]  # the names of its layers that come from one
    needs_margin: bool  # for resampling, symbols and collars; else a server is just asked for more
    warnings: tuple[str, ...]


class Drawing(ABC):
    sight: Sight

    @abstractmethod
    def draw(self, grid: Grid, is_given_up: Callable[[], bool]) -> tuple[Array, str | None]:
        """Return RGBA, bands last, on a north-up grid of square pixels. Any thread may call it.

        The grid is in the CRS of `sight`.

        A layer that fails gives a ServiceError. One that lacks only some of its tiles leaves them
        transparent, and the second value then says so.
        """
