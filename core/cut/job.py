"""The unit of work: cutting a few patches. A job depends on nothing but its own fields.

A position is the row and column of a patch's top-left pixel. A target is what a model learns from a
patch: its mask, boxes or classes. To blank a pixel is to set it to NoData or 0, which is done to
unannotated pixels when the target has no way to ignore them.
"""

import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..dataset.entries import Entry
from ..dataset.objects import PatchObjects
from ..files import write_unbuffered
from ..formats.deflate import Segment
from ..formats.png import RowCache
from ..formats.rle import decode_mask, encode_mask
from ..grid import Array, Bools, Window
from ..raster.gaps import Gap, recording
from ..raster.source import Pixels, combine_masks
from ..report import Reason, Report
from ..sources.aligned import AlignedSource
from ..tasks.base import Patch, Target, Task
from .grouping import clusters
from .layout import Layout

MIN_GAP = 256  # pixels; patches that are closer than this are cheaper to read together
MIN_SHARED_ROWS = 32  # a strip of fewer rows compresses badly on its own


class StoredImage(NamedTuple):
    """What a manifest entry records about its patch's image."""

    missing: str | None  # RLE of the pixels that show no imagery of the area
    blanked: str | None  # RLE of those missing pixels that were blanked for being unannotated
    empty_ratio: float

    @classmethod
    def from_entry(cls, entry: Entry) -> "StoredImage":
        extension = entry.get("patchmill", {})
        empty_ratio = entry["summary"].get("empty_ratio", 0)
        return cls(extension.get("missing"), extension.get("blanked"), empty_ratio)


# By position index: the existing patches whose imagery has not changed.
StoredImages = Mapping[int, StoredImage]


class CutPatch(NamedTuple):
    """A patch that passed the filters. Its files have temporary names until it is numbered."""

    position_index: int
    patch: Patch
    summary: dict[str, Any]
    is_labelled: bool
    objects: PatchObjects | None
    image: StoredImage
    mask_crc32: int | None  # tells a later run whether the user edited the mask
    size: int  # of its files, in bytes


@dataclass
class JobResult:
    position_count: int  # includes the positions whose patches were dropped
    cuts: list[CutPatch] = field(default_factory=list)
    report: Report = field(default_factory=Report)
    gaps: list[Gap] = field(default_factory=list)


@dataclass(frozen=True)
class PatchJob:
    """Cuts the patches at some positions. Its dicts are keyed by position index in the plan."""

    indices: Array  # of the positions in the plan
    positions: Array
    imagery: Sequence[AlignedSource]
    task: Task
    layout: Layout | None  # None to filter the patches without encoding them
    folder: Path | None  # None to measure the files without writing them
    stored: StoredImages
    # Compressed PNG rows, by source and column, that overlapping patches reuse.
    _segments: dict[tuple[int, int], dict[int, Segment]] = field(default_factory=dict, init=False)
    _blanked: dict[int, Bools | None] = field(default_factory=dict, init=False)

    def run(self, stop: threading.Event) -> JobResult:
        """Cut the patches. Targets come first, so that no imagery is read for dropped patches."""
        result = JobResult(len(self.positions))
        patches, targets = self._make_targets(result.report)
        reusable = {n for n in targets if self._can_reuse_image(n, patches[n])}
        for group in self._clusters({n: patches[n] for n in targets if n not in reusable}):
            if not stop.is_set():
                with recording(result.gaps):
                    pixels = self._read(group)
                self._cut(group, pixels, targets, result, stop)
                del pixels  # free the memory before the next read
        if group := {n: self._with_stored_mask(n, patches[n]) for n in targets if n in reusable}:
            self._cut(group, {index: [] for index in group}, targets, result, stop)
        return result

    def prefilter(self) -> dict[int, bool]:
        """Filter by labels alone. Return the positions that pass, and whether each has a label."""
        targets = self._make_targets(Report())[1]
        return {index: target.labelled_pixels > 0 for index, target in targets.items()}

    @cached_property
    def unlabelled_drop_reason(self) -> Reason | None:
        """Why all unpadded patches are dropped, in a job without labels; otherwise None."""
        if not self.task.is_uniform:
            return None
        size, report = self.task.sampler.patch_size, Report()
        row, col = self.positions[0].tolist()
        window = Window(row=row, col=col, height=size, width=size)
        self._filter_by_labels({-1: Patch(window, window)}, report)
        return next(iter(report.counts), None)

    def _make_targets(self, report: Report) -> tuple[dict[int, Patch], dict[int, Target]]:
        """Return the patches, and the targets of those that pass the label filters."""
        size, extent = self.task.sampler.patch_size, self.imagery[0].source.profile.grid.window
        indices, positions = self.indices, self.positions
        if self.unlabelled_drop_reason:
            is_inside = ((positions >= 0) & (positions + size <= extent.shape)).all(axis=1)
            examples = (_position_text(*position) for position in positions[is_inside])
            report.add(self.unlabelled_drop_reason, int(is_inside.sum()), examples)
            indices, positions = indices[~is_inside], positions[~is_inside]
        patches = {}
        for index, (row, col) in zip(indices.tolist(), positions.tolist(), strict=True):
            window = Window(row=row, col=col, height=size, width=size)
            patches[index] = Patch(window, window.intersection(extent))
        targets: dict[int, Target] = {}
        for group in self._clusters(patches):
            targets |= self._filter_by_labels(group, report)
            patches |= group
        return patches, targets

    def _filter_by_labels(self, patches: dict[int, Patch], report: Report) -> dict[int, Target]:
        """Return the targets that pass the filters. Blanked pixels become invalid in `patches`."""
        to_blank = self.task.pixels_to_blank(list(patches.values()))
        for index, blanked in zip(list(patches), to_blank, strict=True):
            self._blanked[index] = blanked
            if blanked is not None and blanked.all():
                example = _position_text(*patches.pop(index).window[:2])
                report.add(Reason.PATCHES_UNANNOTATED, 1, [example])
            elif blanked is not None:
                patches[index] = patches[index]._replace(valid=~blanked)
        targets = self.task.targets(list(patches.values())) if patches else []
        return {
            index: target
            for index, target in zip(patches, targets, strict=True)
            if not self._is_dropped(patches[index], target, report, is_final=False)
        }

    def _can_reuse_image(self, index: int, patch: Patch) -> bool:
        stored = self.stored.get(index)
        return stored is not None and stored.blanked == self._blanked_rle(index, patch)

    def _blanked_rle(self, index: int, patch: Patch) -> str | None:
        blanked = self._blanked.get(index)
        return None if blanked is None else encode_mask(patch.pad(blanked, False))

    def _clusters(self, patches: dict[int, Patch]) -> Iterator[dict[int, Patch]]:
        """Yield groups of patches that are close enough to be read together."""
        indices = np.array(list(patches))
        positions = np.array([patch.window[:2] for patch in patches.values()])
        for cluster in clusters(positions, self.task.sampler.patch_size, MIN_GAP):
            yield {index: patches[index] for index in indices[cluster].tolist()}

    def _with_stored_mask(self, index: int, patch: Patch) -> Patch:
        """Return a patch with the valid mask that its manifest entry stores."""
        missing = self.stored[index].missing
        valid = patch.crop(~decode_mask(missing, *patch.window.shape)) if missing else None
        return patch._replace(valid=valid)

    def _read(self, patches: dict[int, Patch]) -> dict[int, list[Pixels]]:
        """Return each patch's pixels by source, and set the valid masks in `patches`."""
        windows = [patch.inside for patch in patches.values()]
        by_patch = zip(*(item.source.read_many(windows) for item in self.imagery), strict=True)
        pixels = dict(zip(patches, map(list, by_patch), strict=True))
        for index, patch in patches.items():
            valid = reduce(combine_masks, (p.valid for p in pixels[index]), patch.valid)
            patches[index] = patch._replace(valid=valid)
        return pixels

    def _cut(
        self,
        patches: dict[int, Patch],
        pixels: dict[int, list[Pixels]],
        targets: dict[int, Target],
        result: JobResult,
        stop: threading.Event,
    ) -> None:
        """Redo the targets of patches with missing pixels, filter again, and write the rest."""
        incomplete = {n: patch for n, patch in patches.items() if patch.valid is not None}
        incomplete = {n: p for n, p in incomplete.items() if not self._empty_drop_reason(p)}
        for group in self._clusters(incomplete):
            targets.update(zip(group, self.task.targets(list(group.values())), strict=True))
        for index, patch in patches.items():
            target = targets.pop(index)
            if stop.is_set():
                return
            if not self._is_dropped(patch, target, result.report, is_final=True):
                result.cuts.append(self._write(index, patch, pixels[index], target))
                if target.skipped:
                    result.report.merge(target.skipped)

    def _empty_drop_reason(self, patch: Patch) -> Reason | None:
        """Return the reason to drop a patch that has too little imagery, or None."""
        ratio = _empty_ratio(patch)
        if ratio == 1:
            return Reason.PATCHES_WITHOUT_IMAGERY
        limit = self.task.sampler.max_empty_ratio
        return Reason.PATCHES_TOO_EMPTY if limit is not None and ratio > limit else None

    def _is_dropped(self, patch: Patch, target: Target, report: Report, *, is_final: bool) -> bool:
        """Filter a patch, and report it if dropped. `is_final` means its imagery was read."""
        reason = self._empty_drop_reason(patch)
        if not reason and target.drop_reason and target.drop_is_final:
            reason = target.drop_reason
        share = target.labelled_pixels / patch.window.area
        if not reason and self.task.rasterizers and share < self.task.sampler.min_label_ratio:
            reason = Reason.PATCHES_TOO_FEW_LABELS
        if not reason and is_final:
            reason = target.drop_reason
        if reason:
            report.add(reason, 1, [_position_text(*patch.window[:2])])
        return reason is not None

    def _row_caches(self, patch: Patch) -> list[RowCache]:
        """Return, for each source, the cache of compressed rows that overlapping patches share."""
        sampler, (row, col, size, _) = self.task.sampler, patch.window
        is_regular = sampler.mode == "grid" and size % sampler.step == 0
        if not (is_regular and sampler.step >= MIN_SHARED_ROWS and self._is_in_area(patch)):
            return []
        columns = (self._segments.setdefault((n, col), {}) for n in range(len(self.imagery)))
        return [RowCache(sampler.step, row, segments) for segments in columns]

    def _write(
        self, index: int, patch: Patch, pixels: Sequence[Pixels], target: Target
    ) -> CutPatch:
        """Encode and write a patch's files. Without `pixels`, only its target is written."""
        if not self.task.can_ignore_pixels and patch.valid is not None:
            pixels = [_blank(p, patch.valid, i) for p, i in zip(pixels, self.imagery, strict=False)]
        images, valid_outside = self._padded_images(patch, pixels)
        transform = self.imagery[0].source.profile.grid.crop(patch.window).transform
        size, pngs = 0, [item.as_png() for item in pixels if self._is_in_area(patch)]
        encoded = self.layout and self.layout.encode(
            images, target.mask, transform, self._row_caches(patch), pngs
        )
        crc32 = None
        for role, content in encoded or ():
            size += len(content)
            crc32 = zlib.crc32(content) if role == "mask" else crc32
            if self.folder:
                write_unbuffered(waiting_path(self.folder, index, role), content)
        if pixels:
            missing = None if patch.valid is None else encode_mask(patch.pad(~patch.valid, True))
            empty_ratio = _empty_ratio(patch, valid_outside)
            image = StoredImage(missing, self._blanked_rle(index, patch), empty_ratio)
        else:
            image = self.stored[index]
        summary = target.summary | {"empty_ratio": image.empty_ratio}
        is_labelled = target.labelled_pixels > 0
        patch = patch._replace(valid=None)  # the result need not hold the mask in memory
        return CutPatch(index, patch, summary, is_labelled, target.objects, image, crc32, size)

    def _is_in_area(self, patch: Patch) -> bool:
        return self._part_in_area(patch) == patch.window

    def _part_in_area(self, patch: Patch) -> Window:
        return patch.inside.intersection(self.imagery[0].covered or patch.inside)

    def _padded_images(self, patch: Patch, pixels: Sequence[Pixels]) -> tuple[list[Array], int]:
        """Return each source's padded patch, and the count of valid pixels outside the area."""
        images = [
            patch.pad(data.values, item.source.profile.pad_value, self.task.sampler.pad_mode)
            for data, item in zip(pixels, self.imagery, strict=False)
        ]
        surroundings = [item.surroundings for item in self.imagery if item.surroundings]
        if not (images and surroundings and self.layout) or self._is_in_area(patch):
            return images, 0
        is_outside = np.ones(patch.window.shape, bool)
        is_outside[self._part_in_area(patch).slices_in(patch.window)] = False
        valid_in_all = is_outside.copy()
        for source_index, source in enumerate(surroundings):
            with recording([]):  # no target covers these pixels, so ignore failed tiles
                values, valid = source.read(patch.window)
            is_valid = is_outside if valid is None else is_outside & valid
            images[source_index] = np.where(is_valid, values, images[source_index])
            valid_in_all &= is_valid
        return images, int(np.count_nonzero(valid_in_all))


def _blank(pixels: Pixels, is_valid: Bools, item: AlignedSource) -> Pixels:
    """Return the pixels with NoData, or else 0, wherever they are not valid."""
    values, blank = pixels.values, pixels.values.dtype.type(item.source.profile.nodata or 0)
    return Pixels(np.where(is_valid | np.isnan(values), values, blank), is_valid)


def waiting_path(folder: Path | str, index: int, role: str) -> str:
    """Return the temporary path of a patch file, as a string because Path is slow."""
    return f"{folder}/{index}.{role}.tmp"


def _position_text(row: int, col: int) -> str:
    return f"row {row}, column {col}"


def _empty_ratio(patch: Patch, valid_outside: int = 0) -> float:
    return (patch.window.area - patch.valid_count - valid_outside) / patch.window.area
