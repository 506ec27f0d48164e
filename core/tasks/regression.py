"""Regression: a float32 target per pixel, with NaN where there is none."""

import math
from collections.abc import Sequence

import numpy as np

from ..dataset.entries import Entry
from ..dataset.manifest import Manifest
from ..dataset.objects import PatchObjects
from ..dataset.patch_files import read_mask
from ..grid import Array
from ..labels.label_set import LabelRequirements
from ..report import Reason
from .base import Patch, Target, Task
from .registry import RegressionOptions


class Regression(Task):
    hub_category = "depth-estimation"
    mask_dtype = "float32"
    mask_nodata = math.nan

    @classmethod
    def label_use(cls, options: RegressionOptions) -> LabelRequirements:
        background = math.nan if options.background is None else options.background
        return LabelRequirements(is_continuous=True, background=background)

    def targets(self, patches: Sequence[Patch]) -> list[Target]:
        return list(map(self._target, patches, self.rasterize(patches)))

    def _target(self, patch: Patch, values: Array) -> Target:
        if patch.valid is not None:
            values = np.where(patch.valid, values, np.float32("nan"))
        figures = _statistics(values)
        is_unannotated = self.sampler.drop_unannotated and not figures["valid"]
        return Target(
            {"values": figures},
            figures["valid"],
            patch.pad(values, math.nan),
            drop_reason=Reason.PATCHES_UNANNOTATED if is_unannotated else None,
        )

    @classmethod
    def classes(cls, manifest: Manifest) -> dict[int, str]:
        return {}

    @classmethod
    def class_amounts(
        cls, manifest: Manifest, entry: Entry, objects: PatchObjects, area: int
    ) -> tuple[dict[int, float], float]:
        return {}, entry["summary"].get("values", {}).get("valid", 0) / area

    @classmethod
    def verify_target(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> str | None:
        found, stated = _statistics(read_mask(manifest, entry)), entry["summary"].get("values")
        if stated is None or all(
            math.isclose(figure, stated.get(key, math.nan), rel_tol=1e-6, abs_tol=1e-9)
            for key, figure in found.items()
        ):
            return None
        return f"its target has the figures {found}, not {stated}"


def _statistics(values: Array) -> dict[str, float]:
    known = values[np.isfinite(values)].astype(np.float64)
    names = ("min", "max", "mean") if len(known) else ()
    return {"valid": len(known), **{name: float(getattr(known, name)()) for name in names}}
