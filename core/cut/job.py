"""Cutting a few patches. A job depends on nothing but its own fields."""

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

LEAST_GAP = 256  # a narrower gap costs less to read through than to read around
LEAST_SHARED_ROWS = 32  # fewer compress badly on their own


class StoredImage(NamedTuple):
    """What an entry records of its image."""

    missing: str | None  # RLE of the pixels that show no imagery of the area
    blanked: str | None  # RLE of those of them that lie on unknown ground
    empty_ratio: float

    @classmethod
    def of(cls, entry: Entry) -> "StoredImage":
        ours = entry.get("patchmill", {})
        return cls(ours.get("missing"), ours.get("blanked"), entry["summary"].get("empty_ratio", 0))


# By anchor, the patches whose imagery has not changed.
Known = Mapping[int, StoredImage]


class CutPatch(NamedTuple):
    """A kept patch, whose files wait in the job's folder until it gets its number."""

    anchor: int
    patch: Patch
    summary: dict[str, Any]
    is_labelled: bool
    objects: PatchObjects | None
    image: StoredImage
    mask_crc32: int | None  # by which a later run tells a mask that the user edited
    size: int  # of its files, in bytes


@dataclass
class JobResult:
    handled: int
    cuts: list[CutPatch] = field(default_factory=list)
    report: Report = field(default_factory=Report)
    gaps: list[Gap] = field(default_factory=list)


@dataclass(frozen=True)
class PatchJob:
    numbers: Array  # of the anchors in the plan
    anchors: Array
    imagery: Sequence[AlignedSource]
    task: Task
    layout: Layout | None  # None to judge the patches without encoding them
    folder: Path | None  # None to measure the files without writing them
    known: Known
    _pieces: dict[tuple[int, int], dict[int, Segment]] = field(default_factory=dict, init=False)
    _blanked: dict[int, Bools | None] = field(default_factory=dict, init=False)  # by anchor

    def run(self, stop: threading.Event) -> JobResult:
        """Targets come first, so that imagery is read only for patches that can stay."""
        result = JobResult(len(self.anchors))
        patches, targets = self._targets(result)
        stored = {n for n in targets if self._keeps_image(n, patches[n])}
        for group in self._clusters({n: patches[n] for n in targets if n not in stored}):
            if not stop.is_set():
                with recording(result.gaps):
                    pixels = self._read(group)
                self._cut(group, pixels, targets, result, stop)
                del pixels  # before the next are read
        if known := {n: self._recalled(n, patches[n]) for n in targets if n in stored}:
            self._cut(known, {number: [] for number in known}, targets, result, stop)
        return result

    def prefilter(self) -> dict[int, bool]:
        """Return the anchors that their labels do not rule out, with whether each holds one."""
        targets = self._targets(JobResult(0))[1]
        return {number: target.labelled_pixels > 0 for number, target in targets.items()}

    @cached_property
    def blank_reason(self) -> Reason | None:
        """Why each whole patch is dropped, where no label is near. Asking one is then enough."""
        if not self.task.is_uniform:
            return None
        size, trial = self.task.sampler.patch_size, JobResult(0)
        row, col = self.anchors[0].tolist()
        window = Window(row=row, col=col, height=size, width=size)
        self._judge({-1: Patch(window, window)}, trial)
        return next(iter(trial.report.counts), None)

    def _targets(self, result: JobResult) -> tuple[dict[int, Patch], dict[int, Target]]:
        size, raster = self.task.sampler.patch_size, self.imagery[0].source.profile.grid.window
        numbers, anchors = self.numbers, self.anchors
        if self.blank_reason:
            is_whole = ((anchors >= 0) & (anchors + size <= raster.shape)).all(axis=1)
            places = (_place_text(*anchor) for anchor in anchors[is_whole])
            result.report.add(self.blank_reason, int(is_whole.sum()), places)
            numbers, anchors = numbers[~is_whole], anchors[~is_whole]
        windows = [
            Window(row=row, col=col, height=size, width=size) for row, col in anchors.tolist()
        ]
        patches = {
            n: Patch(w, w.intersection(raster))
            for n, w in zip(numbers.tolist(), windows, strict=True)
        }
        targets: dict[int, Target] = {}
        for group in self._clusters(patches):
            targets |= self._judge(group, result)
            patches |= group
        return patches, targets

    def _judge(self, patches: dict[int, Patch], result: JobResult) -> dict[int, Target]:
        """Return the targets that pass the filters, and note in `patches` what is blanked."""
        unknown = self.task.pixels_to_blank(list(patches.values()))
        for number, blanked in zip(list(patches), unknown, strict=True):
            self._blanked[number] = blanked
            if blanked is not None and blanked.all():
                place = _place_text(*patches.pop(number).window[:2])
                result.report.add(Reason.PATCHES_UNANNOTATED, 1, [place])
            elif blanked is not None:
                patches[number] = patches[number]._replace(valid=~blanked)
        targets = self.task.targets(list(patches.values())) if patches else []
        found = zip(patches, targets, strict=True)
        return {n: t for n, t in found if not self._drops(patches[n], t, result, is_final=False)}

    def _keeps_image(self, number: int, patch: Patch) -> bool:
        stored = self.known.get(number)
        return stored is not None and stored.blanked == self._blanked_rle(number, patch)

    def _blanked_rle(self, number: int, patch: Patch) -> str | None:
        blanked = self._blanked.get(number)
        return None if blanked is None else encode_mask(patch.pad(blanked, False))

    def _clusters(self, patches: dict[int, Patch]) -> Iterator[dict[int, Patch]]:
        numbers = np.array(list(patches))
        anchors = np.array([patch.window[:2] for patch in patches.values()])
        for index in clusters(anchors, self.task.sampler.patch_size, LEAST_GAP):
            yield {number: patches[number] for number in numbers[index].tolist()}

    def _recalled(self, number: int, patch: Patch) -> Patch:
        missing = self.known[number].missing
        valid = patch.crop(~decode_mask(missing, *patch.window.shape)) if missing else None
        return patch._replace(valid=valid)

    def _read(self, patches: dict[int, Patch]) -> dict[int, list[Pixels]]:
        """Return each patch's pixels by source, and note in `patches` which are valid."""
        insides = [patch.inside for patch in patches.values()]
        by_patch = zip(*(item.source.read_many(insides) for item in self.imagery), strict=True)
        pixels = dict(zip(patches, map(list, by_patch), strict=True))
        for number, patch in patches.items():
            valid = reduce(combine_masks, (p.valid for p in pixels[number]), patch.valid)
            patches[number] = patch._replace(valid=valid)
        return pixels

    def _cut(
        self,
        patches: dict[int, Patch],
        pixels: dict[int, list[Pixels]],
        targets: dict[int, Target],
        result: JobResult,
        stop: threading.Event,
    ) -> None:
        holed = {n: p for n, p in patches.items() if p.valid is not None and not self._too_empty(p)}
        for group in self._clusters(holed):
            targets.update(zip(group, self.task.targets(list(group.values())), strict=True))
        for number, patch in patches.items():
            target = targets.pop(number)
            if stop.is_set():
                return
            if not self._drops(patch, target, result, is_final=True):
                result.cuts.append(self._write(number, patch, pixels[number], target))
                if target.skipped:
                    result.report.merge(target.skipped)

    def _too_empty(self, patch: Patch) -> Reason | None:
        ratio = _empty_ratio(patch)
        if ratio == 1:
            return Reason.PATCHES_WITHOUT_IMAGERY
        limit = self.task.sampler.max_empty_ratio
        return Reason.PATCHES_TOO_EMPTY if limit is not None and ratio > limit else None

    def _drops(self, patch: Patch, target: Target, result: JobResult, *, is_final: bool) -> bool:
        """Apply the filters. Before the imagery is read, only those that it cannot undo."""
        reason = self._too_empty(patch)
        if not reason and target.drop_reason and target.drop_is_final:
            reason = target.drop_reason
        share = target.labelled_pixels / patch.window.area
        if not reason and self.task.rasterizers and share < self.task.sampler.min_label_ratio:
            reason = Reason.PATCHES_TOO_FEW_LABELS
        if not reason and is_final:
            reason = target.drop_reason
        if reason:
            result.report.add(reason, 1, [_place_text(*patch.window[:2])])
        return reason is not None

    def _overlaps(self, patch: Patch) -> list[RowCache]:
        """Return, for each source, the rows that a patch shares with the one below it."""
        sampler, (row, col, size, _) = self.task.sampler, patch.window
        is_regular = sampler.mode == "grid" and size % sampler.step == 0
        if (
            not is_regular
            or sampler.step < LEAST_SHARED_ROWS
            or self._in_area(patch) != patch.window
        ):
            return []
        columns = (self._pieces.setdefault((n, col), {}) for n in range(len(self.imagery)))
        return [RowCache(sampler.step, row, pieces) for pieces in columns]

    def _write(
        self, number: int, patch: Patch, pixels: Sequence[Pixels], target: Target
    ) -> CutPatch:
        """Without `pixels` the stored image stays, and only the target is written."""
        if not self.task.can_ignore_pixels and patch.valid is not None:
            pixels = [_blank(p, patch.valid, i) for p, i in zip(pixels, self.imagery, strict=False)]
        images, shown_beyond = self._images(patch, pixels)
        transform = self.imagery[0].source.profile.grid.crop(patch.window).transform
        size, pngs = 0, [item.as_png() for item in pixels if self._in_area(patch) == patch.window]
        encoded = self.layout and self.layout.encode(
            images, target.mask, transform, self._overlaps(patch), pngs
        )
        crc32 = None
        for role, content in encoded or ():
            size += len(content)
            crc32 = zlib.crc32(content) if role == "mask" else crc32
            if self.folder:
                write_unbuffered(waiting_path(self.folder, number, role), content)
        if pixels:
            missing = None if patch.valid is None else encode_mask(patch.pad(~patch.valid, True))
            empty_ratio = _empty_ratio(patch, shown_beyond)
            image = StoredImage(missing, self._blanked_rle(number, patch), empty_ratio)
        else:
            image = self.known[number]
        summary = target.summary | {"empty_ratio": image.empty_ratio}
        light = patch._replace(valid=None)
        return CutPatch(
            number, light, summary, target.labelled_pixels > 0, target.objects, image, crc32, size
        )

    def _in_area(self, patch: Patch) -> Window:
        return patch.inside.intersection(self.imagery[0].covered or patch.inside)

    def _images(self, patch: Patch, pixels: Sequence[Pixels]) -> tuple[list[Array], int]:
        """Return each source's whole patch, and how many pixels beyond the area they all show."""
        images = [
            patch.pad(read.values, item.source.profile.pad_value, self.task.sampler.pad_mode)
            for read, item in zip(pixels, self.imagery, strict=False)
        ]
        surroundings = [item.surroundings for item in self.imagery if item.surroundings]
        if not (images and surroundings and self.layout) or self._in_area(patch) == patch.window:
            return images, 0
        is_beyond = np.ones(patch.window.shape, bool)
        is_beyond[self._in_area(patch).slices_in(patch.window)] = False
        in_all = is_beyond.copy()
        for index, source in enumerate(surroundings):
            with recording(
                []
            ):  # no target covers these pixels, so a tile that fails may stay black
                values, valid = source.read(patch.window)
            shown = is_beyond if valid is None else is_beyond & valid
            images[index] = np.where(shown, values, images[index])
            in_all &= shown
        return images, int(np.count_nonzero(in_all))


def _blank(pixels: Pixels, shown: Bools, item: AlignedSource) -> Pixels:
    """Return the pixels with NoData, or else 0, wherever they are not to be shown."""
    values, blank = pixels.values, pixels.values.dtype.type(item.source.profile.nodata or 0)
    return Pixels(np.where(shown | np.isnan(values), values, blank), shown)


def waiting_path(folder: Path | str, anchor: int, role: str) -> str:
    """Text, because building Path objects here would hold up the other threads."""
    return f"{folder}/{anchor}.{role}.tmp"


def _place_text(row: int, col: int) -> str:
    return f"row {row}, column {col}"


def _empty_ratio(patch: Patch, shown_beyond: int = 0) -> float:
    return (patch.window.area - patch.valid_count - shown_beyond) / patch.window.area
