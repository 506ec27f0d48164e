"""The objects of a patch as polygons: the features as drawn, or else traced from the masks."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import shapely
from rasterio import features

from ..contents.collection import Member, Site
from ..dataset.objects import Objects
from ..dataset.patch_files import read_mask, with_imagery
from ..errors import DatasetError
from ..grid import Array, Bools
from ..labels import shapes as geometry
from ..labels.classes import BACKGROUND
from ..review.audit.snapshot import Snapshot
from ..tasks.objects import SHARE_TOLERANCE, over_imagery, snapped_pixels

TRACED = (
    "The shapes are traced from the masks, so they follow the pixels' edges: the dataset has no "
    "usable snapshot of vector labels."
)
TRACED_REGIONS = TRACED + " Objects of one class that touch have become one."
BOXES = "The dataset has no usable snapshot of its labels and no masks, only upright boxes."


class Shape(NamedTuple):
    class_id: int
    polygon: Any  # a valid Polygon or MultiPolygon; (0, 0) is the patch's top-left corner
    is_truncated: bool  # by the patch's edge, or by missing imagery
    is_box: bool = False  # nothing more of the object is known than this box


class SiteShapes:
    """Where objects are stored there is one shape for each, in their order.

    Of class masks there is one for each feature that shows. Other tasks have none.
    """

    def __init__(self, site: Site) -> None:
        self._site, manifest = site, site.manifest
        self._has_objects = bool(site.task.object_row_length)
        self._has_masks = bool(manifest.target) and site.task.has_class_masks
        self._snapshot: Snapshot | None = None
        # A change mask is not what any one set of features shows.
        is_drawn = self._has_objects or (self._has_masks and manifest.task == "segmentation")
        if is_drawn and (grid := manifest.grid):
            with suppress(KeyError, DatasetError):
                self._snapshot = Snapshot(manifest, grid, "labels")
        self.caveat: str | None = None
        if self._snapshot:
            grid = self._snapshot.grid
            pixels = shapely.transform(self._snapshot.valid, lambda xy: snapped_pixels(xy, grid))
            self._whole = _valid(pixels)
            self._tree = shapely.STRtree(self._whole) if self._has_masks else None
        elif self._has_objects:
            self.caveat = TRACED if manifest.task == "instance" else BOXES
        elif self._has_masks:
            self.caveat = TRACED_REGIONS

    def of(self, member: Member) -> list[Shape]:
        if self._has_objects:
            return self._objects(member, member.objects())
        if not self._has_masks:
            return []
        mask, ignored = read_mask(member.manifest, member.entry), member.manifest.ignore_index
        known = np.ones(mask.shape, bool) if ignored is None else mask != ignored
        if self._snapshot:
            return self._features(member, self._snapshot, known)
        shapes = []
        for outline, value in features.shapes(mask, known & (mask != BACKGROUND)):
            polygon = _valid(np.array([shapely.geometry.shape(outline)]))[0]
            is_cut = min(polygon.bounds) == 0 or max(polygon.bounds) == len(mask)
            shapes.append(Shape(self._site.class_id(int(value)), polygon, is_cut))
        return shapes

    def _objects(self, member: Member, objects: Objects) -> list[Shape]:
        if self._snapshot:
            rows = [link[0] - 1 for link in objects.links]
            if len(rows) != len(objects.rows) or not all(0 <= n < len(self._whole) for n in rows):
                raise DatasetError(f"The objects of {member.name} do not match the label snapshot.")
            polygons = self._visible(member, self._whole[rows])
        else:
            drawing = self._site.task.drawing(member.manifest, member.entry, objects)
            polygons = _valid(np.array([polygon for _, polygon in drawing.shapes], object))
        return [
            Shape(row[0], polygon, bool(row[6]), self.caveat == BOXES)
            for row, polygon in zip(objects.rows, polygons, strict=True)
        ]

    def _features(self, member: Member, snapshot: Snapshot, known: Bools) -> list[Shape]:
        """As in the mask, a later feature hides what it covers of another class."""
        window = member.manifest.window(member.entry)
        frame = shapely.box(window.col, window.row, window.right, window.bottom)
        rows = np.sort(self._tree.query(frame)) if self._tree else np.zeros(0, int)
        visible, values = self._visible(member, self._whole[rows], known), snapshot.values[rows]
        is_cut = shapely.area(visible) < shapely.area(self._whole[rows]) * (1 - SHARE_TOLERANCE)
        under, over = shapely.STRtree(visible).query(visible, "intersects")
        hides = (over > under) & (values[over] != values[under])
        shown = visible.copy()
        for lower, upper in zip(under[hides], over[hides], strict=True):
            shown[lower] = shown[lower].difference(visible[upper])
        return [
            Shape(self._site.class_id(int(values[n])), shown[n], bool(is_cut[n]))
            for n in np.flatnonzero(snapshot.is_label[rows] & (shapely.area(shown) > 0))
        ]

    def _visible(self, member: Member, whole: Array, known: Bools | bool = True) -> Array:
        window = member.manifest.window(member.entry)
        frame = shapely.box(window.col, window.row, window.right, window.bottom)
        visible = geometry.polygonal(shapely.intersection(whole, frame))
        valid = with_imagery(member.manifest, member.entry, window.shape) & known
        if not valid.all():
            for index, shape in enumerate(visible):
                visible[index] = over_imagery(shape, window, valid)
        corner = (window.col, window.row)
        return _valid(shapely.transform(geometry.polygonal(visible), lambda xy: xy - corner))


def _valid(shapes: Array) -> Array:
    return geometry.repaired(shapes, shapely.is_valid(shapes))
