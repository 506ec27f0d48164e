"""The scale and offset that convert a scene's stored values to reflectance.

From processing baseline 04.00 on, ESA adds 1000 to every Sentinel-2 value. The Earth Search
catalogue subtracts it again in some of its files, while its STAC items still declare the offset.
"""

from typing import NamedTuple

import numpy as np

from ..grid import Array
from .scene import Scene
from .sensors import FIRST_BASELINE_WITH_OFFSET, Sensor

ESA_OFFSET = -0.1  # in reflectance


class Scaling(NamedTuple):
    scale: float
    offset: float

    def apply(self, raw: Array, out: Array | None = None) -> Array:
        """Return `raw * scale + offset` in float32, in `out` if that is given."""
        # Shifting first is exact for Sentinel-2, so that no bit differs between baselines.
        shift = np.float32(self.offset / (self.scale or 1))
        values: Array = np.add(raw, shift, out=out, dtype=np.float32)
        values *= np.float32(self.scale)
        return values

    def reflectance(self, raw: Array, sensor: Sensor) -> Array:
        """Convert stored values to float32, with NaN where they are NoData or saturated."""
        values = self.apply(raw)
        values[sensor.is_missing(raw)] = np.nan
        return values


UNSCALED = Scaling(1.0, 0.0)


def declared_scale(scene: Scene, band: str, in_file: Scaling = UNSCALED) -> float:
    """Return a band's scale: the catalogue's, else its file's, else the sensor's usual one."""
    file_scale = None if in_file == UNSCALED else in_file.scale
    return scene.assets[band].scale or file_scale or scene.sensor.scale


def declared_offset(scene: Scene, band: str, in_file: Scaling = UNSCALED) -> float | None:
    """Return the offset that a band's metadata implies, or None if the metadata is ambiguous."""
    sensor, offset = scene.sensor, scene.assets[band].offset
    if offset is None and in_file.offset:  # GDAL reports 0 for a file that states none
        offset = in_file.offset
    if not sensor.has_baselines:
        has_usual_scale = declared_scale(scene, band, in_file) == sensor.scale
        return (sensor.offset if has_usual_scale else 0.0) if offset is None else offset
    predates_offset = scene.baseline and scene.baseline < FIRST_BASELINE_WITH_OFFSET
    if scene.offset_removed or predates_offset:
        return 0.0
    if scene.offset_removed is False or (offset is None and not scene.baseline):
        return None
    return ESA_OFFSET if offset is None else offset
