"""Instance segmentation: an exact mask for each feature, straight from the fill's runs."""

from collections.abc import Iterator, Sequence, Set
from typing import Any

import numpy as np
import shapely
from rasterio import Affine, features

from ..dataset.entries import Entry
from ..dataset.manifest import Manifest
from ..dataset.objects import ObjectRow, PatchObjects
from ..dataset.patch_files import read_mask
from ..dataset.settings import Sampler
from ..dataset.split_lists import Split
from ..errors import DatasetError, InputError
from ..formats.rle import decode_mask, encode_runs
from ..grid import Array, Bools, Window
from ..labels import scanline
from ..labels.rasterize import rasterize_with_gdal, write_runs
from ..labels.reading import LabelSets
from ..labels.scanline import Runs
from ..report import Report
from . import coco
from .base import Overlay, Patch
from .objects import Annotations, ClippedObjects, ObjectTask
from .registry import InstanceOptions

MAX_MASK_IDS = 65_535


class Instance(ObjectTask):
    """Runs go down the columns here, as COCO's do: a run's `line` is a column."""

    object_row_length = 8
    derived_patterns = coco.PATTERNS

    def __init__(
        self, labels: LabelSets, options: InstanceOptions, sampler: Sampler, report: Report
    ) -> None:
        super().__init__(labels, options, sampler, report)
        self._min_area = options.min_area
        self._all_touched: bool = labels["labels"].settings.all_touched
        self.mask_dtype = "uint16" if options.id_mask else None

    def annotate(
        self, patches: Sequence[Patch], seen: Sequence[ClippedObjects]
    ) -> list[Annotations]:
        whole = Window.union(patch.inside for patch in patches)
        runs, ties = scanline.fill(self.shapes.geometries, self.shapes.grid, whole, down=True)
        firsts = np.searchsorted(runs.owner, np.arange(len(self.shapes) + 1))
        found = []
        for patch, sightings in zip(patches, seen, strict=True):
            index, frame = sightings.indices, scanline.transposed(patch.inside)
            for_gdal = np.full(len(index), self._all_touched)
            if len(ties.owner):
                for_gdal |= np.isin(index, ties.owner[ties.touching(frame)])
            # From here on a run's owner is its place among the patch's sightings.
            counts = np.where(for_gdal, 0, firsts[index + 1] - firsts[index])
            own = runs.take(scanline.concat_ranges(firsts[index], counts))
            own = _clip_runs(own._replace(owner=np.repeat(np.arange(len(index)), counts)), frame)
            burned = [self._burned(index[i], i, patch) for i in np.flatnonzero(for_gdal)]
            if burned:
                own = Runs(*map(np.concatenate, zip(own, *burned, strict=True)))
            if patch.valid is not None:
                own = _valid_runs(own, patch.valid)
            found.append(self._instances(own, sightings, patch.window.height))
        return found

    def _burned(self, shape: int, owner: Any, patch: Patch) -> Runs:
        one = self.shapes.take(np.array([shape]))
        mask = patch.crop(rasterize_with_gdal(one, patch.window, 0, all_touched=self._all_touched))
        line, edges = np.nonzero(np.diff(mask.T > 0, axis=1, prepend=False, append=False))
        return Runs(np.full(len(line) // 2, owner), line[::2], edges[::2], edges[1::2])

    def _instances(self, runs: Runs, seen: ClippedObjects, size: int) -> Annotations:
        areas = np.bincount(runs.owner, runs.stop - runs.start, len(seen.indices)).astype(int)
        kept = areas >= self._min_area
        runs = runs.take(kept[runs.owner])
        order = np.argsort((runs.owner * size + runs.line) * size + runs.start, kind="stable")
        owner, line, start, stop = runs.take(order)
        seen = seen.take(kept)

        rows: list[ObjectRow] = []
        if len(owner):
            firsts = np.searchsorted(owner, np.flatnonzero(kept))
            left, top = line[firsts], np.minimum.reduceat(start, firsts)
            right, bottom = np.maximum.reduceat(line, firsts) + 1, np.maximum.reduceat(stop, firsts)
            classes = self.shapes.values[seen.indices]
            numbers = np.column_stack([classes, left, top, right - left, bottom - top, areas[kept]])
            texts = encode_runs(owner, line * size + start, line * size + stop, size * size)
            columns = zip(numbers.tolist(), seen.truncated, texts, strict=True)
            rows = [(*head, truncated, text) for head, truncated, text in columns]
        if not self.mask_dtype and not self.sampler.min_label_ratio:
            return Annotations(kept, rows, len(rows))

        if self.mask_dtype and len(rows) > MAX_MASK_IDS:
            raise InputError(
                f"A patch holds {len(rows):,} instances, more than an ID mask can number. Use a "
                "smaller patch size, a larger instance.min_area, or no instance.id_mask."
            )
        by_column = np.zeros((size, size), np.uint32)
        write_runs(by_column, line * size + start, stop - start, np.cumsum(kept)[owner])
        mask = by_column.T.astype(np.uint16, order="C") if self.mask_dtype else None
        return Annotations(kept, rows, int(np.count_nonzero(by_column)), mask)

    @classmethod
    def derived_files(
        cls, manifest: Manifest, split: Split | None, rejected: Set[str], report: Report
    ) -> Iterator[tuple[str, str]]:
        return coco.documents(manifest, cls.load_objects(manifest), split, rejected)

    @classmethod
    def read_target(
        cls, manifest: Manifest, entry: Entry, objects: PatchObjects
    ) -> dict[str, Array]:
        masks = np.zeros((len(objects.rows), *manifest.window(entry).shape), np.uint8)
        for index, mask in enumerate(_decode_masks(manifest, entry, objects)):
            masks[index] = mask
        return super().read_target(manifest, entry, objects) | {"masks": masks}

    @classmethod
    def overlay(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> Overlay:
        masks = zip(objects.rows, _decode_masks(manifest, entry, objects), strict=True)
        return Overlay(
            shapes=[(row[0], _polygonize(mask, row)) for row, mask in masks], is_filled=True
        )

    @classmethod
    def verify_target(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> str | None:
        numbered = np.zeros(manifest.window(entry).shape, np.uint32)
        for index, mask in enumerate(_decode_masks(manifest, entry, objects)):
            _, left, top, width, height, area = objects.rows[index][:6]
            box = slice(int(top), int(top + height)), slice(int(left), int(left + width))
            if not np.count_nonzero(mask) == np.count_nonzero(mask[box]) == area:
                return f"the mask of instance {index + 1} does not have its stated box and area"
            numbered[box][mask[box]] = index + 1
        if "mask" in entry["files"] and not np.array_equal(read_mask(manifest, entry), numbered):
            return "its ID mask does not show its instances"
        return super().verify_target(manifest, entry, objects)


def _decode_masks(manifest: Manifest, entry: Entry, objects: PatchObjects) -> Iterator[Bools]:
    try:
        for row in objects.rows:
            yield decode_mask(row[-1], *manifest.window(entry).shape)
    except ValueError as error:
        raise DatasetError(f"An instance of {manifest.name(entry)} is damaged: {error}.") from error


def _polygonize(mask: Bools, row: ObjectRow) -> shapely.MultiPolygon:
    left, top, width, height = map(int, row[1:5])
    box = np.ascontiguousarray(mask[top : top + height + 1, left : left + width + 1])
    found = features.shapes(box.view(np.uint8), box, transform=Affine.translation(left, top))
    return shapely.MultiPolygon([shapely.geometry.shape(outline) for outline, _ in found])


def _clip_runs(runs: Runs, frame: Window) -> Runs:
    """Return the parts of the runs inside `frame`, counted from its corner."""
    owner, line, start, stop = runs.take(runs.touching(frame))
    start, stop = np.maximum(start, frame.col), np.minimum(stop, frame.right)
    return Runs(owner, line - frame.row, start - frame.col, stop - frame.col)


def _valid_runs(runs: Runs, valid: Bools) -> Runs:
    """Return the valid pixels of the runs, each as a run of its own."""
    lengths = runs.stop - runs.start
    start: Array = scanline.concat_ranges(runs.start, lengths)
    pixels = Runs(np.repeat(runs.owner, lengths), np.repeat(runs.line, lengths), start, start + 1)
    return pixels.take(valid[start, pixels.line])
