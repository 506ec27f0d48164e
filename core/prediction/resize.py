"""Resizing windows to the size that a model takes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..grid import Array

PADDING = 114 / 255  # the grey of a letterbox


def linear_weights(source: int, target: int, *, antialias: bool = False) -> Array:
    """Return the (target, source) matrix that resizes one axis by linear interpolation."""
    step = source / target
    centres = (np.arange(target)[:, None] + 0.5) * step
    distances = np.abs(np.arange(source) + 0.5 - centres) / (max(step, 1) if antialias else 1)
    weights = np.maximum(1 - distances, 0)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def resize(images: Array, side: int, *, antialias: bool = False) -> Array:
    """Resize square images, of (..., height, width)."""
    if images.shape[-1] == side:
        return images
    weights = linear_weights(images.shape[-1], side, antialias=antialias)
    return np.asarray(weights @ images @ weights.T)


@dataclass(frozen=True)
class Letterbox:
    """Fits a square window into the middle of a model's input, and pads the rest."""

    size: int  # of the window
    height: int  # of the input
    width: int

    @property
    def side(self) -> int:
        """The window's size in the input."""
        return min(self.height, self.width)

    @property
    def corner(self) -> tuple[int, int]:
        """The x and y at which the window starts in the input."""
        return (self.width - self.side) // 2, (self.height - self.side) // 2

    def apply(self, images: Array) -> Array:
        (left, top), side = self.corner, self.side
        padded = np.full((*images.shape[:2], self.height, self.width), PADDING, np.float32)
        padded[..., top : top + side, left : left + side] = resize(images, side)
        return padded

    def to_window(self, points: Array) -> Array:
        """Move (..., 2) points from the input's pixels to the window's."""
        return np.asarray((points - self.corner) * (self.size / self.side))
