"""Migration of the form state that Patchmill 0.1 saved, in which every default is explicit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

V0_1_DEFAULTS = {
    "sampler.pad_mode": "zero",
    "sampler.max_empty_ratio": 1.0,
    "detection.min_visible": 0.3,
    "instance.min_visible": 0.3,
    "raster.band": 1,
    "continuous.scale": "1.0",
    "continuous.offset": "0.0",
}


def without_old_defaults(form: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the values that equal the defaults of 0.1, so that the current defaults apply."""
    has_masks = form.get("task") in ("segmentation", "change")
    defaults = V0_1_DEFAULTS | {"vector.unmapped": "ignore" if has_masks else "background"}
    return {name: value for name, value in form.items() if (name, value) not in defaults.items()}
