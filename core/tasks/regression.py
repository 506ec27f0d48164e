"""Regression: a float32 target per pixel, with NaN where there is none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..dataset.entries import Entry
from ..dataset.manifest import Manifest
from ..dataset.objects import PatchObjects
from ..dataset.patch_files import read_mask
from ..errors import RecipeError
from ..grid import Array
from ..labels.settings import LabelRequirements
from ..report import Reason
from ..settings.blocks import setting
from ..settings.kinds import Number
from .base import ClassCounts, Patch, RecipeBlocks, Target, Task, TaskOptions


@dataclass(frozen=True, kw_only=True)
class RegressionOptions(TaskOptions):
    """A float32 target for each pixel, from a raster or from a numeric field."""

    background: float | None = setting(
        Number(),
        "The target value of pixels outside all polygons. Default: NaN.",
        patchmill_only=True,
        title="Value between features",
    )


class Regression(Task):
    name = "regression"
    title = "Regression"
    tagline = "a number per pixel"
    help_text = "Cuts imagery into patches, with a number for each pixel, from a raster or a field."
    example = "IMAGERY=ortho.tif LABEL_RASTER=height.tif OUTPUT=heights"
    hub_category = "depth-estimation"
    options_class = RegressionOptions
    label_types = ("continuous", "vector")
    has_classes = False
    mask_formats = ("tif", "npy")
    mask_dtype = "float32"
    mask_nodata = math.nan

    @classmethod
    def check(cls, recipe: RecipeBlocks) -> None:
        super().check(recipe)
        if recipe.options.background is not None and not recipe.vector_labels:
            raise RecipeError("regression.background is for features. A raster has its own values.")
        for block in recipe.vector_labels:
            if not all(layer.label_field for layer in block.layers):
                raise RecipeError("regression from features needs a label_field with numbers.")
            if block.classes or block.priority:
                raise RecipeError("regression has no use for labels.classes or labels.priority.")

    @classmethod
    def label_requirements(cls, options: RegressionOptions) -> LabelRequirements:
        background = math.nan if options.background is None else options.background
        return LabelRequirements(is_continuous=True, background=background)

    def targets(self, patches: Sequence[Patch]) -> list[Target]:
        return list(map(self._target, patches, self.rasterize(patches)))

    def _target(self, patch: Patch, values: Array) -> Target:
        if patch.valid is not None:
            values = np.where(patch.valid, values, np.float32("nan"))
        statistics = _statistics(values)
        is_unannotated = self.sampler.drop_unannotated and not statistics["valid"]
        return Target(
            {"values": statistics},
            statistics["valid"],
            patch.pad(values, math.nan),
            drop_reason=Reason.PATCHES_UNANNOTATED if is_unannotated else None,
        )

    @classmethod
    def classes(cls, manifest: Manifest) -> dict[int, str]:
        return {}

    @classmethod
    def class_counts(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> ClassCounts:
        return {}, entry["summary"].get("values", {}).get("valid", 0) / manifest.patch_area

    @classmethod
    def verify_target(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> str | None:
        actual, recorded = _statistics(read_mask(manifest, entry)), entry["summary"].get("values")
        if recorded is None or all(
            math.isclose(value, recorded.get(key, math.nan), rel_tol=1e-6, abs_tol=1e-9)
            for key, value in actual.items()
        ):
            return None
        return f"its target has the statistics {actual}, not {recorded}"


def _statistics(values: Array) -> dict[str, float]:
    finite = values[np.isfinite(values)].astype(np.float64)
    if not len(finite):
        return {"valid": 0}
    low, high, mean = map(float, (finite.min(), finite.max(), finite.mean()))
    return {"valid": len(finite), "min": low, "max": high, "mean": mean}
