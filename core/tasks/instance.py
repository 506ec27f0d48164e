"""Instance segmentation: an exact mask for each feature, as COCO RLE.

A row is one stored instance: class ID, x, y, width, height, area, truncated and RLE.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..dataset.entries import Entry
from ..dataset.manifest import Manifest
from ..dataset.objects import Objects, PatchObjects
from ..dataset.patch_files import read_mask
from ..dataset.settings import Sampler
from ..dataset.split_lists import Split
from ..errors import DatasetError, InputError
from ..formats.rle import decode_mask
from ..grid import Bools
from ..report import Report
from ..settings.blocks import setting
from ..settings.kinds import Boolean, integer
from . import coco
from .base import Overlay, Patch, Task
from .objects import Annotations, Arrays, ObjectOptions, ObjectTask

if TYPE_CHECKING:
    from ..labels.reading import LabelSets
    from ..labels.scanline import Runs
    from .clipping import ClippedObjects

MAX_MASK_IDS = 65_535


@dataclass(frozen=True, kw_only=True)
class InstanceOptions(ObjectOptions):
    """An exact mask for each feature, as COCO RLE."""

    min_area: int = setting(
        integer(1),
        "Leave out an instance that has fewer pixels than this.",
        4,
        title="Smallest instance (pixels)",
    )
    id_mask: bool = setting(
        Boolean(),
        "Also write a 16-bit mask that numbers the instances.",
        False,
        title="Also write instance ID masks",
    )


class Instance(ObjectTask):
    name = "instance"
    title = "Instance segmentation"
    tagline = "a mask per object"
    help_text = "Cuts imagery into patches, with an exact mask for each feature, as COCO RLE."
    example = (
        "IMAGERY=ortho.tif LABELS=buildings.gpkg CLASS_FIELD=kind MIN_AREA=20 OUTPUT=instances"
    )
    options_class = InstanceOptions
    has_object_masks = True
    mask_formats = Task.mask_formats
    mask_option = "id_mask"
    object_row_length = 8
    derived_patterns = coco.PATTERNS

    def __init__(
        self, labels: LabelSets, options: InstanceOptions, sampler: Sampler, report: Report
    ) -> None:
        super().__init__(labels, options, sampler, report)
        self._all_touched: bool = labels["labels"].settings.all_touched
        self.mask_dtype = "uint16" if options.id_mask else None

    def annotate(
        self, patches: Sequence[Patch], objects: Sequence[ClippedObjects]
    ) -> list[Annotations]:
        from .instance_masks import runs_by_patch

        runs = runs_by_patch(self.shapes, patches, objects, all_touched=self._all_touched)
        return list(map(self._instances, patches, objects, runs))

    def _instances(self, patch: Patch, objects: ClippedObjects, runs: Runs) -> Annotations:
        """Return a patch's instances, without those that are too small, and its ID mask."""
        from .instance_masks import id_mask, object_rows, renumber_and_sort

        size = patch.window.height
        areas = np.bincount(runs.owner, runs.stop - runs.start, len(objects.indices)).astype(int)
        keep = areas >= self.options.min_area
        runs, objects = renumber_and_sort(runs, keep, size), objects.take(keep)
        classes = self.shapes.values[objects.indices]
        rows = object_rows(runs, classes, areas[keep], objects.truncated, size)
        if not (self.options.id_mask or self.sampler.min_label_ratio):
            return Annotations(keep, rows, len(rows))

        if self.options.id_mask and len(rows) > MAX_MASK_IDS:
            raise InputError(
                f"A patch holds {len(rows):,} instances, more than an ID mask can number. Use a "
                "smaller patch size, a larger instance.min_area, or no instance.id_mask."
            )
        ids = id_mask(runs, size)
        mask = ids.astype(np.uint16, order="C") if self.options.id_mask else None
        return Annotations(keep, rows, int(np.count_nonzero(ids)), mask)

    @classmethod
    def derived_files(
        cls,
        manifest: Manifest,
        objects: Objects,
        split: Split | None,
        rejected: Set[str],
        report: Report,
    ) -> Iterator[tuple[str, str]]:
        return coco.documents(manifest, objects, split, rejected)

    @classmethod
    def read_target(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> Arrays:
        masks = np.zeros((len(objects.rows), *manifest.window(entry).shape), np.uint8)
        for index, mask in enumerate(_decode_masks(manifest, entry, objects)):
            masks[index] = mask
        return super().read_target(manifest, entry, objects) | {"masks": masks}

    @classmethod
    def overlay(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> Overlay:
        from .instance_masks import polygonize

        masks = zip(objects.rows, _decode_masks(manifest, entry, objects), strict=True)
        shapes = [(row[0], polygonize(mask, row)) for row, mask in masks]  # row[0] is the class ID
        return Overlay(shapes=shapes, is_filled=True)

    @classmethod
    def verify_target(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> str | None:
        ids = np.zeros(manifest.window(entry).shape, np.uint32)
        for index, mask in enumerate(_decode_masks(manifest, entry, objects)):
            _, left, top, width, height, area = objects.rows[index][:6]
            box = slice(int(top), int(top + height)), slice(int(left), int(left + width))
            if not np.count_nonzero(mask) == np.count_nonzero(mask[box]) == area:
                return f"the mask of instance {index + 1} does not have its recorded box and area"
            ids[box][mask[box]] = index + 1
        if "mask" in entry["files"] and not np.array_equal(read_mask(manifest, entry), ids):
            return "its ID mask does not match its instances"
        return super().verify_target(manifest, entry, objects)


def _decode_masks(manifest: Manifest, entry: Entry, objects: PatchObjects) -> Iterator[Bools]:
    try:
        for row in objects.rows:
            yield decode_mask(row[-1], *manifest.window(entry).shape)
    except ValueError as error:
        raise DatasetError(f"An instance of {manifest.name(entry)} is damaged: {error}.") from error
