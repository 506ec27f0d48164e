"""The form as Patchmill 0.1 saved it in a project, with every default spelt out."""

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
    """Keep only what the user chose, so that the rest takes today's defaults."""
    has_masks = form.get("task") in ("segmentation", "change")
    defaults = V0_1_DEFAULTS | {"vector.unmapped": "ignore" if has_masks else "background"}
    return {name: value for name, value in form.items() if (name, value) not in defaults.items()}
