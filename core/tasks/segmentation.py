"""Segmentation: a class mask per patch, or only images if there are no labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..dataset.entries import Entry
from ..dataset.manifest import Manifest
from ..dataset.objects import PatchObjects
from ..dataset.patch_files import read_mask
from ..dataset.settings import Sampler
from ..grid import Array
from ..report import Reason, Report
from .base import ClassCounts, Patch, Tables, Target, Task, by_class_name, count_values

if TYPE_CHECKING:
    from ..labels.reading import LabelSets


class Segmentation(Task):
    name = "segmentation"
    title = "Segmentation"
    tagline = "a class per pixel"
    help_text = (
        "Cuts imagery into patches, each with a mask of classes.\n"
        "Without labels, it cuts only images."
    )
    example = (
        "IMAGERY=ortho.tif LABELS=buildings.gpkg CLASS_FIELD=kind PATCH_SIZE=128 STRIDE=64 "
        "OUTPUT=masks"
    )
    needs_labels = False
    has_class_masks = True
    has_feature_shapes = True

    def __init__(self, labels: LabelSets, options: Any, sampler: Sampler, report: Report) -> None:
        super().__init__(labels, options, sampler, report)
        self.mask_nodata = self.ignore_index
        if not labels:
            self.mask_dtype = None

    def targets(self, patches: Sequence[Patch]) -> list[Target]:
        if not self.rasterizers:
            return [Target() for _ in patches]
        return list(map(self._target, patches, self.masks(patches)))

    def masks(self, patches: Sequence[Patch]) -> list[Array]:
        """Return the class mask over each patch's `inside`."""
        return self.rasterize(patches)

    def _target(self, patch: Patch, mask: Array) -> Target:
        ignore_index = self.ignore_index
        if ignore_index is None:
            mask = patch.pad(mask, 0, self.sampler.pad_mode)
        else:
            if patch.valid is not None:
                mask = np.where(patch.valid, mask, np.uint8(ignore_index))
            mask = patch.pad(mask, ignore_index)
        mask = np.ascontiguousarray(mask)
        counts = count_values(mask)
        is_unannotated = self.sampler.drop_unannotated and list(counts) == [ignore_index]
        return Target(
            {"class_pixels": {str(value): count for value, count in counts.items()}},
            sum(count for value, count in counts.items() if value not in (0, ignore_index)),
            mask,
            drop_reason=Reason.PATCHES_UNANNOTATED if is_unannotated else None,
        )

    @classmethod
    def class_counts(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> ClassCounts:
        counts, skipped_ids = entry["summary"].get("class_pixels", {}), (0, manifest.ignore_index)
        pixels = {c: n for key, n in counts.items() if n and (c := int(key)) not in skipped_ids}
        return pixels, sum(pixels.values()) / (sum(counts.values()) or manifest.patch_area)

    @classmethod
    def verify_target(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> str | None:
        recorded = entry["summary"].get("class_pixels")
        if "mask" not in entry["files"] or recorded is None:
            return None
        mask = read_mask(manifest, entry)
        if mask.dtype != np.uint8:
            return f"its mask is {mask.dtype}, not uint8"
        actual = {str(value): count for value, count in count_values(mask).items()}
        if actual == recorded:
            return None
        return f"its mask has the pixel counts {actual}, not {recorded}"

    @classmethod
    def class_balance(cls, manifest: Manifest, entries: Sequence[Entry]) -> Tables:
        pixels: Counter[int] = Counter()
        patch_totals: Counter[int] = Counter()  # by class: all pixels of the patches containing it
        for entry in entries:
            counts = {int(k): n for k, n in entry["summary"].get("class_pixels", {}).items() if n}
            if manifest.ignore_index is not None:
                counts.pop(manifest.ignore_index, None)
            pixels.update(counts)
            patch_totals.update(dict.fromkeys(counts, sum(counts.values())))
        frequencies = {c: count / patch_totals[c] for c, count in pixels.items()}
        median = float(np.median([*frequencies.values()] or [0]))
        tables: dict[str, Any] = {
            "pixels": pixels,
            "frequency": {c: count / pixels.total() for c, count in pixels.items()},
            "median_frequency_weights": {n: median / share for n, share in frequencies.items()},
        }
        return {key: by_class_name(table, cls.classes(manifest)) for key, table in tables.items()}
