"""The objects of a patch as polygons: the features as drawn, or else traced from the masks."""

from __future__ import annotations

import zlib
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import shapely

from ..audit.label_snapshot import LabelSnapshot
from ..dataset.objects import PatchObjects
from ..dataset.patch_files import read_mask
from ..errors import DatasetError
from ..grid import Array
from ..labels.classes import BACKGROUND
from ..raster import features
from ..tasks.clipping import SHARE_TOLERANCE, SNAP_PIXELS, clip_to_valid_pixels, to_snapped_pixels
from ..vector import geometry
from ..vector.geometry import split_disjoint_parts
from .known_ground import made_by_0_1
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
    is_box: bool = False  # nothing more of the object is known than this box


class SiteShapes:
    """There is one shape for each object, or in class masks for each feature, that shows.

    Other tasks have none.
    """

    def __init__(self, view: SiteView) -> None:
        site, manifest = view.site, view.site.manifest
        self._site, self._has_objects = site, bool(site.task.object_row_length)
        self._has_masks = bool(manifest.target) and site.task.has_class_masks
        self._snapshot: LabelSnapshot | None = None
        # A change mask is not what any one set of features shows.
        is_drawn = self._has_objects or (self._has_masks and manifest.task == "segmentation")
        if is_drawn and (grid := manifest.grid):
            with suppress(KeyError, DatasetError):
                self._snapshot = LabelSnapshot(manifest, grid, "labels")
        self.caveat: str | None = None
        self._is_first_format = made_by_0_1(manifest)
        stated = view.known_ground and view.known_ground.recipe_value(manifest.task, "min_visible")
        self._min_visible = stated if isinstance(stated, int | float) else 0
        if self._snapshot:
            grid, whole = self._snapshot.grid, self._snapshot.repaired
            self._rows: Array = np.arange(len(whole))  # of each piece, in the snapshot
            if self._is_first_format:
                whole, self._rows = split_disjoint_parts(whole)
            self._whole = _valid(shapely.transform(whole, lambda xy: to_snapped_pixels(xy, grid)))
            is_searched = self._has_masks or self._is_first_format
            self._tree = shapely.STRtree(self._whole if is_searched else [])
        elif self._has_objects:
            self.caveat = TRACED if manifest.task == "instance" else ONLY_BOXES
        elif self._has_masks:
            self.caveat = TRACED_REGIONS

    def in_patch(self, member: ExportPatch) -> list[Shape]:
        if self._has_objects and self._snapshot and self._is_first_format:
            return list(filter(self._is_no_sliver, self._features(member, self._snapshot)))
        if self._has_objects:
            return self._objects(member, member.objects())
        if not self._has_masks:
            return []
        if self._snapshot and not _has_edited_mask(member):
            return self._features(member, self._snapshot)
        mask, shapes = read_mask(member.manifest, member.entry), []
        is_object = member.valid_mask() & (mask != BACKGROUND)
        for outline, value in features.shapes(mask, is_object, connectivity=8):
            polygon = _valid(np.array([shapely.geometry.shape(outline)]))[0]
            is_cut = min(polygon.bounds) == 0 or max(polygon.bounds) == len(mask)
            shapes.append(Shape(self._site.class_id(int(value)), polygon, is_cut))
        return shapes

    def _objects(self, member: ExportPatch, objects: PatchObjects) -> list[Shape]:
        if self._snapshot:
            rows = [link[0] - 1 for link in objects.links]
            if len(rows) != len(objects.rows) or not all(0 <= n < len(self._whole) for n in rows):
                raise DatasetError(f"The objects of {member.name} do not match the label snapshot.")
            polygons = self._visible(member, self._whole[rows])
        else:
            drawing = self._site.task.overlay(member.manifest, member.entry, objects)
            polygons = _valid(np.array([polygon for _, polygon in drawing.shapes], object))
        return [
            Shape(row[0], polygon, bool(row[6]), self.caveat == ONLY_BOXES)
            for row, polygon in zip(objects.rows, polygons, strict=True)
        ]

    def _features(self, member: ExportPatch, snapshot: LabelSnapshot) -> list[Shape]:
        """As in a class mask, a later feature hides what it covers of another class."""
        window = member.manifest.window(member.entry)
        frame = shapely.box(window.col, window.row, window.right, window.bottom)
        pieces = np.sort(self._tree.query(frame))
        rows, whole = self._rows[pieces], self._whole[pieces]
        visible, values = self._visible(member, whole), snapshot.values[rows]
        areas, whole_areas = shapely.area(visible), shapely.area(whole)
        is_cut = areas < whole_areas * (1 - SHARE_TOLERANCE)
        is_enough = areas >= whole_areas * (self._min_visible - SHARE_TOLERANCE)
        shown = visible.copy()
        if self._has_masks:
            under, over = shapely.STRtree(visible).query(visible, "intersects")
            hides = (over > under) & (values[over] != values[under])
            for lower, upper in zip(under[hides], over[hides], strict=True):
                shown[lower] = shown[lower].difference(visible[upper])
        return [
            Shape(self._site.class_id(int(values[n])), shown[n], bool(is_cut[n]))
            for n in np.flatnonzero(snapshot.is_label[rows] & is_enough & (shapely.area(shown) > 0))
        ]

    def _is_no_sliver(self, shape: Shape) -> bool:
        options = self._site.manifest.options
        left, top, right, bottom = shape.polygon.bounds
        is_wide = min(right - left, bottom - top) >= options.get("min_box_pixels", 0) - SNAP_PIXELS
        return bool(is_wide and shape.polygon.area >= options.get("min_area", 0))

    def _visible(self, member: ExportPatch, whole: Array) -> Array:
        window = member.manifest.window(member.entry)
        frame = shapely.box(window.col, window.row, window.right, window.bottom)
        visible = geometry.keep_polygons(shapely.intersection(whole, frame))
        if len(visible) and not (known := member.valid_mask()).all():
            for index, shape in enumerate(visible):
                visible[index] = clip_to_valid_pixels(shape, window, known)
        corner = (window.col, window.row)
        return _valid(shapely.transform(geometry.keep_polygons(visible), lambda xy: xy - corner))


def _has_edited_mask(member: ExportPatch) -> bool:
    """Say whether a person has painted in the mask, which then knows better than the features."""
    written = member.entry.get("patchmill", {}).get("mask_crc32")
    path = member.manifest.path(member.entry["files"]["mask"])
    return written is not None and zlib.crc32(path.read_bytes()) != written


def _valid(shapes: Array) -> Array:
    return geometry.repair(shapes, shapely.is_valid(shapes))
