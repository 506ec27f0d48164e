"""The scale and offset that convert a scene's integers to reflectance.

From processing baseline 04.00 on, ESA adds 1000 to every Sentinel-2 value. The Earth Search
catalogue subtracts it again in some of its files, while its STAC items still declare the offset.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..grid import Array
from .scene import Scene
from .sensors import Sensor

ESA_OFFSET, FIRST_BASELINE_WITH_OFFSET = -0.1, "04.00"
# With ESA's offset, DARK_VALUE is a reflectance of -0.02, which hardly any pixel has.
DARK_VALUE, MIN_DARK_FRACTION = 800, 0.02


class Scaling(NamedTuple):
    scale: float
    offset: float

    def reflectance(self, raw: Array, sensor: Sensor) -> Array:
        """Convert stored values to float32, with NaN where they are NoData or saturated."""
        values = raw.astype(np.float32)
        values *= np.float32(self.scale)
        values += np.float32(self.offset)
        values[sensor.is_missing(raw)] = np.nan
        return values


UNSCALED = Scaling(1.0, 0.0)


def scaling_from_record(
    scene: Scene, scale: float | None = None, offset: float | None = None
) -> Scaling | None:
    """Return the scaling that a scene's metadata implies, or None if the metadata is ambiguous.

    `scale` and `offset` override the metadata.
    """
    sensor = scene.sensor
    asset = next((asset for band, asset in scene.assets.items() if band != sensor.qa), None)
    scale = scale or (asset.scale if asset else None) or sensor.scale
    if offset is not None:
        return Scaling(scale, offset)
    asset_offset = asset.offset if asset else None
    if not sensor.has_baselines:
        return Scaling(scale, sensor.offset if asset_offset is None else asset_offset)
    predates_offset = scene.baseline and scene.baseline < FIRST_BASELINE_WITH_OFFSET
    if scene.offset_removed or predates_offset:
        return Scaling(scale, 0.0)
    lacks_metadata = asset_offset is None and not scene.baseline
    if scene.offset_removed is False or lacks_metadata:
        return None
    return Scaling(scale, ESA_OFFSET if asset_offset is None else asset_offset)


def scaling_from_pixels(
    scene: Scene, samples: Iterable[Array], scale: float | None = None
) -> tuple[Scaling, dict[str, Any]]:
    """Infer the offset from the share of dark pixels. Return the scaling and its provenance."""
    dark_fraction = 0.0
    for raw in samples:
        valid = raw[raw > 0]
        dark_fraction = max(dark_fraction, float((valid < DARK_VALUE).sum() / max(valid.size, 1)))
        if dark_fraction >= MIN_DARK_FRACTION:
            break
    offset = 0.0 if dark_fraction >= MIN_DARK_FRACTION else ESA_OFFSET
    record = {"by": "pixels", "offset": offset, "shareUnder800": round(dark_fraction, 4)}
    return Scaling(scale or scene.sensor.scale, offset), record
