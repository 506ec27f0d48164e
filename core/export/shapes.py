"""The objects of a patch as polygons, from the label snapshot or else traced from the masks.

The "snapshot" is the dataset's own copy of its vector labels. A "site" is one dataset of a merged
collection. An object's row is: class ID, x, y, width, height, area, truncated and, for an instance,
its RLE. Its link starts with its feature's row in the snapshot, counted from 1.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
import shapely

from ..dataset.patch_files import read_mask
from ..errors import DatasetError
from ..grid import Array
from ..labels.classes import BACKGROUND
from ..raster import features
from ..review.label_snapshot import LabelSnapshot
from ..tasks.clipping import (
    SHARE_TOLERANCE,
    SNAP_PIXELS,
    clip_to_valid_pixels,
    to_snapped_pixels,
)
from ..vector.geometry import keep_polygons, object_array, repair, split_disjoint_parts
from .patches import ExportPatch, SiteView

TRACED = (
    "The shapes are traced from the masks, so they follow the pixels' edges: the dataset has no "
    "usable snapshot of vector labels."
)
TRACED_REGIONS = TRACED + " Objects of one class that touch have become one."
ONLY_BOXES = "The dataset has no usable snapshot of its labels and no masks, only upright boxes."


class Shape(NamedTuple):
    class_id: int
    polygon: Any  # a valid Polygon or MultiPolygon; (0, 0) is the patch's top-left corner
    is_truncated: bool  # by the patch's edge, or by unknown ground
    is_box: bool = False  # only the object's bounding box is known

    @property
    def box(self) -> tuple[float, float, float, float]:
        """The bounding box as x, y, width and height."""
        left, top, right, bottom = self.polygon.bounds
        return left, top, right - left, bottom - top


class SiteShapes:
    """Finds the shapes in one site's patches.

    An object task has one shape per object, and a class mask one per visible feature. Other tasks
    have none. `caveat` is a warning if the shapes are less exact than the original features.
    """

    def __init__(self, view: SiteView) -> None:
        site, manifest = view.site, view.site.manifest
        self._site, self._has_objects = site, site.task.has_objects
        self._has_masks = bool(manifest.target) and site.task.has_class_masks
        self._snapshot: LabelSnapshot | None = None
        if manifest.target and site.task.has_feature_shapes and (grid := manifest.grid):
            with suppress(KeyError, DatasetError):
                self._snapshot = LabelSnapshot(manifest, grid, "labels")
        self.caveat: str | None = None
        known_ground = view.known_ground
        min_visible = known_ground and known_ground.recipe_value(manifest.task, "min_visible")
        self._min_visible = min_visible if isinstance(min_visible, int | float) else 0
        if self._snapshot:
            grid, geometries = self._snapshot.grid, self._snapshot.repaired
            self._rows: Array = np.arange(len(geometries))  # each geometry's row in the snapshot
            if manifest.is_legacy:  # Patchmill 0.1 did not split multipart features
                geometries, self._rows = split_disjoint_parts(geometries)
            in_pixels = shapely.transform(geometries, lambda xy: to_snapped_pixels(xy, grid))
            self._geometries = repair(in_pixels)
            needs_index = self._has_masks or manifest.is_legacy
            self._tree = shapely.STRtree(self._geometries if needs_index else [])
        elif self._has_objects:
            self.caveat = TRACED if site.task.has_object_masks else ONLY_BOXES
        elif self._has_masks:
            self.caveat = TRACED_REGIONS

    def in_patches(self, patches: Sequence[ExportPatch]) -> list[list[Shape]]:
        if self._has_objects and self._snapshot and self._site.manifest.is_legacy:
            # The objects that Patchmill 0.1 stored omit small pieces and merge separate parts.
            by_patch = (self._features(patch, self._snapshot) for patch in patches)
            return [list(filter(self._is_large_enough, shapes)) for shapes in by_patch]
        if self._has_objects:
            return self._objects(patches)
        return list(map(self._in_mask, patches))

    def _in_mask(self, patch: ExportPatch) -> list[Shape]:
        if not self._has_masks:
            return []
        if self._snapshot and not _has_edited_mask(patch):
            return self._features(patch, self._snapshot)
        return self._traced(patch)

    def _traced(self, patch: ExportPatch) -> list[Shape]:
        """Return one shape for each connected region of a class in the patch's mask."""
        mask, shapes = read_mask(patch.manifest, patch.entry), []
        is_object = patch.valid_mask() & (mask != BACKGROUND)
        for outline, value in features.shapes(mask, is_object, connectivity=8):
            polygon = repair(np.array([shapely.geometry.shape(outline)]))[0]
            is_truncated = min(polygon.bounds) == 0 or max(polygon.bounds) == len(mask)
            shapes.append(Shape(self._site.class_id(int(value)), polygon, is_truncated))
        return shapes

    def _objects(self, patches: Sequence[ExportPatch]) -> list[list[Shape]]:
        """Return one shape for each stored object, by patch."""
        if self._snapshot:
            by_patch = _clip(patches, list(map(self._linked_features, patches)))
        else:
            by_patch = list(map(self._stored_outlines, patches))
        return [
            [
                Shape(row[0], polygon, bool(row[6]), self.caveat == ONLY_BOXES)
                for row, polygon in zip(patch.objects().rows, polygons, strict=True)
            ]
            for patch, polygons in zip(patches, by_patch, strict=True)
        ]

    def _linked_features(self, patch: ExportPatch) -> Array:
        """Return the whole feature of each stored object."""
        objects = patch.objects()
        rows = [link[0] - 1 for link in objects.links]
        in_range = all(0 <= row < len(self._geometries) for row in rows)
        if len(rows) != len(objects.rows) or not in_range:
            raise DatasetError(f"The objects of {patch.name} do not match the label snapshot.")
        return np.asarray(self._geometries[rows])

    def _stored_outlines(self, patch: ExportPatch) -> Array:
        """Return the outline of each stored object's mask or box."""
        overlay = self._site.task.overlay(patch.manifest, patch.entry, patch.objects())
        return repair(np.array([polygon for _, polygon in overlay.shapes], object))

    def _features(self, patch: ExportPatch, snapshot: LabelSnapshot) -> list[Shape]:
        """Return the visible features. In a class mask, later ones cover those of other classes."""
        window = patch.manifest.window(patch.entry)
        patch_box = shapely.box(window.col, window.row, window.right, window.bottom)
        indexes = np.sort(self._tree.query(patch_box))
        rows, geometries = self._rows[indexes], self._geometries[indexes]
        visible, values = _clip([patch], [geometries])[0], snapshot.values[rows]
        areas, full_areas = shapely.area(visible), shapely.area(geometries)
        is_truncated = areas < full_areas * (1 - SHARE_TOLERANCE)
        is_visible_enough = areas >= full_areas * (self._min_visible - SHARE_TOLERANCE)
        uncovered = visible.copy()
        if self._has_masks:
            under, over = shapely.STRtree(visible).query(visible, "intersects")
            hides = (over > under) & (values[over] != values[under])
            for lower, upper in zip(under[hides], over[hides], strict=True):
                uncovered[lower] = uncovered[lower].difference(visible[upper])
        is_kept = snapshot.is_label[rows] & is_visible_enough & (shapely.area(uncovered) > 0)
        return [
            Shape(self._site.class_id(int(values[n])), uncovered[n], bool(is_truncated[n]))
            for n in np.flatnonzero(is_kept)
        ]

    def _is_large_enough(self, shape: Shape) -> bool:
        options = self._site.manifest.options
        is_wide = min(shape.box[2:]) >= options.get("min_box_pixels", 0) - SNAP_PIXELS
        return bool(is_wide and shape.polygon.area >= options.get("min_area", 0))


def _clip(patches: Sequence[ExportPatch], by_patch: Sequence[Array]) -> list[Array]:
    """Clip each patch's polygons to its valid pixels, and return them in its own coordinates."""
    counts = list(map(len, by_patch))
    runs = list(starmap(slice, pairwise(accumulate(counts, initial=0))))
    windows = [patch.manifest.window(patch.entry) for patch in patches]
    bounds = np.array([(w.col, w.row, w.right, w.bottom) for w in windows])
    boxes = shapely.box(*bounds.T).repeat(counts)
    visible = keep_polygons(shapely.intersection(np.concatenate(by_patch), boxes))
    for patch, window, run in zip(patches, windows, runs, strict=True):
        if len(visible[run]) and not (valid := patch.valid_mask()).all():
            pieces = [clip_to_valid_pixels(shape, window, valid) for shape in visible[run]]
            visible[run] = keep_polygons(object_array(pieces))
    corners = bounds[:, :2].repeat(counts, 0).repeat(shapely.get_num_coordinates(visible), 0)
    visible = repair(shapely.transform(visible, lambda xy: xy - corners))
    return [visible[run] for run in runs]


def _has_edited_mask(patch: ExportPatch) -> bool:
    """Return whether the user has edited the mask, which then overrides the features."""
    stored_crc = patch.entry.get("patchmill", {}).get("mask_crc32")
    return stored_crc is not None and zlib.crc32(patch.stored_bytes("mask")) != stored_crc
