"""Decide from a quality band which pixels to keep."""

from collections.abc import Callable

import numpy as np

from .. import crs
from ..catalog.quality import Quality
from ..grid import Array, Bools, Grid, Window
from .base import MaskedImagery


class QualityFilter:
    """Leaves out missing pixels and, as the settings say, cloud, a buffer around it and snow."""

    def __init__(self, quality: Quality, settings: MaskedImagery, grid: Grid) -> None:
        self.quality, self._settings, self._extent = quality, settings, grid.window
        self._buffer: Array = np.zeros(1, int)
        if settings.cloud_buffer:
            pixel_size = crs.pixel_metres(grid, (grid.width / 2, grid.height / 2))
            self._buffer = _disc_half_widths(settings.cloud_buffer, *pixel_size)

    def kept(self, window: Window, read_band: Callable[[Window], Array]) -> Bools:
        """Return which pixels of a window are kept. `read_band` reads the quality band."""
        # Cloud beyond the window casts its buffer into it.
        margin = max(len(self._buffer) - 1, int(self._buffer[0]))
        outer = window.padded(margin).intersection(self._extent)
        masks = self.quality.masks(read_band(outer))
        masked = masks.missing
        if self._settings.mask_clouds:
            masked |= _dilate(masks.cloud, self._buffer)
        if self._settings.mask_snow:
            masked |= masks.snow
        return ~masked[window.slices_in(outer)]


def _disc_half_widths(radius: float, pixel_width: float, pixel_height: float) -> Array:
    """Return how many columns a disc reaches sideways, in its centre row and each row beyond."""
    radius *= 1 + 1e-9  # so that rounding does not lose the last whole pixel
    heights = np.arange(int(radius / pixel_height) + 1) * pixel_height
    return np.asarray(np.sqrt((radius**2 - heights**2).clip(0)) / pixel_width, int)


def _dilate(mask: Bools, half_widths: Array) -> Bools:
    """Return the pixels within a disc of any true pixel."""
    if not ((len(half_widths) > 1 or half_widths[0]) and mask.any()):
        return mask
    height, width = mask.shape
    cols, far = np.arange(width, dtype=np.int32), np.int32(2**30)
    left = np.maximum.accumulate(np.where(mask, cols, -far), axis=1)
    right = np.minimum.accumulate(np.where(mask, cols, far)[:, ::-1], axis=1)[:, ::-1]
    distance = np.minimum(cols - left, right - cols)  # to the nearest true pixel in the row
    dilated = np.zeros_like(mask)
    for rows, half_width in enumerate(half_widths[:height].tolist()):
        is_near = distance <= half_width
        dilated[rows:] |= is_near[: height - rows]
        dilated[: height - rows] |= is_near[rows:]
    return dilated
