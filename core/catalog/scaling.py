"""The scale and offset that turn a scene's integers into reflectance.

From baseline 04.00 on, ESA adds 1000 to every value. Earth Search takes that out of some of its
files again, while its records go on declaring the offset.
"""

from collections.abc import Iterable
from typing import Any

from ..archive.product import Scaling
from ..archive.settings import ProviderOptions
from ..grid import Array
from .scene import Scene

ESA_OFFSET, FIRST_BASELINE_WITH_OFFSET = -0.1, "04.00"
# With ESA's offset this is a reflectance of -0.02, which hardly any pixel has.
DARK_VALUE, MIN_DARK_FRACTION = 800, 0.02


def scaling_from_record(scene: Scene, options: ProviderOptions) -> Scaling | None:
    """Return None where only the pixels can tell."""
    sensor = scene.sensor
    declared = next((a for band, a in scene.assets.items() if band != sensor.qa), None)
    scale = options.scale or (declared and declared.scale) or sensor.scale
    offset = declared.offset if declared else None
    if options.offset is not None:
        return Scaling(scale, options.offset)
    if sensor.name == "landsat":
        return Scaling(scale, sensor.offset if offset is None else offset)
    if scene.offset_removed or (scene.baseline and scene.baseline < FIRST_BASELINE_WITH_OFFSET):
        return Scaling(scale, 0.0)
    if scene.offset_removed is False or (offset is None and not scene.baseline):
        return None
    return Scaling(scale, ESA_OFFSET if offset is None else offset)


def scaling_from_pixels(
    scene: Scene, options: ProviderOptions, samples: Iterable[Array]
) -> tuple[Scaling, dict[str, Any]]:
    """Decide by the darkest of some bands. Also return a record of the decision."""
    share = 0.0
    for numbers in samples:
        valid = numbers[numbers > 0]
        share = max(share, float((valid < DARK_VALUE).sum() / max(valid.size, 1)))
        if share >= MIN_DARK_FRACTION:
            break
    offset = 0.0 if share >= MIN_DARK_FRACTION else ESA_OFFSET
    record = {"by": "pixels", "offset": offset, "shareUnder800": round(share, 4)}
    return Scaling(options.scale or scene.sensor.scale, offset), record
