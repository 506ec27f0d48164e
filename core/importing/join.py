"""Joining the pieces of objects that are cut by the edges of images, or seen in several.

Two pieces are one object if they agree on the ground that their images share: along the seam of
images that adjoin, or in the overlap of those that overlap. An object has at most one piece in an
image, so neighbours that merely touch stay apart.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely

from .. import crs
from ..grid import Array, Floats, Grid
from ..host import Host
from ..review.locations import project_parts
from ..vector.geometry import keep_polygons, object_array, repair
from .values import Annotation

REACH = 1.5  # pixels; a piece that ends this near an edge may be cut by it
EXACT_REACH = 0.05  # the same for outlines that were clipped exactly
PRECISION = 1 / 256  # pixels; joined outlines are rounded to this, which closes hairline gaps
MIN_AGREEMENT = 0.5  # the least IoU of two pieces on their shared ground
MIN_DRAWN_AGREEMENT = 0.8  # the same along a seam, for outlines that no model has predicted
MIN_CONTAINED = 0.9  # the share of a tip's contact that must lie within that of the rest
TIP_DEPTH = 3  # pixels; a piece that reaches no further from the seam is the tip of an object
RECTANGLE_TOLERANCE = 0.01

Tile = tuple[Grid, Sequence[Annotation]]  # an image, and the annotations in its pixels


class JoinedObject(NamedTuple):
    annotation: Annotation  # in map coordinates, with the score of its best piece
    tiles: list[int]  # the tiles that have a piece of it


def join_pieces(
    tiles: Sequence[Tile], target_crs: str, host: Host, *, are_regions: bool = False
) -> list[JoinedObject]:
    """Return whole objects. With `are_regions`, all pieces of a class that meet become one."""
    pieces = _Pieces(tiles, are_regions=are_regions)
    links, pairs = (
        list[tuple[float, int, int]](),
        _neighbours([grid for grid, _ in tiles], target_crs),
    )
    for done, (first, second) in enumerate(pairs, 1):
        host.stop_if_cancelled()
        host.progress(done, len(pairs), None, "seams")
        links += pieces.links(first, second)
    groups = [[piece] for piece in range(len(pieces.annotations))]  # each piece's group
    for _, first, second in sorted(links, key=lambda link: -link[0]):
        smaller, larger = sorted((groups[first], groups[second]), key=len)
        if smaller is larger:
            continue
        if are_regions or not {*pieces.tiles[smaller]} & {*pieces.tiles[larger]}:
            larger += smaller
            for piece in smaller:
                groups[piece] = larger
    objects = []
    for piece, group in enumerate(groups):
        host.stop_if_cancelled()
        if piece == group[0]:
            objects.append(pieces.join(sorted(group), target_crs))
    return objects


def to_map(shapes: Any, grid: Grid, target_crs: str) -> Any:
    """Move one shape, or an array of them, from a grid's pixels to a CRS."""
    return shapely.transform(
        shapes, lambda xy: project_parts(grid.to_world(xy)[None], grid.crs, target_crs)[0]
    )


def between_grids(shapes: Any, source: Grid, target: Grid) -> Any:
    """Move one shape, or an array of them, from the pixels of one grid to those of another."""
    return shapely.transform(
        shapes,
        lambda xy: target.to_pixels(crs.project(source.to_world(xy), source.crs, target.crs)),
    )


def frame(grid: Grid, margin: float = 0) -> Any:
    """Return a grid's outline in its own pixels."""
    return shapely.box(-margin, -margin, grid.width + margin, grid.height + margin)


def _neighbours(grids: Sequence[Grid], target_crs: str) -> list[list[int]]:
    """Return the pairs of grids that adjoin or overlap."""
    outlines = object_array([to_map(frame(grid, REACH), grid, target_crs) for grid in grids])
    pairs = shapely.STRtree(outlines).query(outlines, "intersects").T
    return list(pairs[pairs[:, 0] < pairs[:, 1]].tolist())


class _Pieces:
    """The annotations of all tiles, numbered through."""

    def __init__(self, tiles: Sequence[Tile], *, are_regions: bool) -> None:
        self._grids, self._are_regions = [grid for grid, _ in tiles], are_regions
        self.annotations = items = [item for _, annotations in tiles for item in annotations]
        counts = [len(annotations) for _, annotations in tiles]
        self.tiles, self._starts = np.repeat(np.arange(len(tiles)), counts), np.cumsum([0, *counts])
        self._shapes = object_array([item.shape for item in items])
        self._labels = np.array([item.label for item in items])
        self._are_oriented = not are_regions and _are_oriented_boxes(self._shapes)
        self._is_box = np.array([item.is_box or self._are_oriented for item in items], bool)
        has_scores = any(item.score is not None for item in items)
        self._min_seam_agreement = MIN_AGREEMENT if has_scores else MIN_DRAWN_AGREEMENT
        # Many tools write "not truncated" for every object, which then says nothing.
        has_flags = any(item.is_truncated for item in items)
        self._is_whole = np.array([has_flags and i.is_truncated is False for i in items], bool)

    def links(self, first: int, second: int) -> Iterator[tuple[float, int, int]]:
        """Yield the agreement and the numbers of pieces in two tiles that can be one object."""
        grid, other_grid = self._grids[first], self._grids[second]
        other_frame = between_grids(frame(other_grid), other_grid, grid)
        own, others = (np.arange(*self._starts[tile : tile + 2]) for tile in (first, second))
        own = own[shapely.distance(self._shapes[own], other_frame) <= REACH]
        if not (len(own) and len(others)):
            return
        moved = between_grids(self._shapes[others], other_grid, grid)
        left, top, right, bottom = shapely.bounds(moved).T
        reach = shapely.box(*np.add((left, top), -2 * REACH), *np.add((right, bottom), 2 * REACH))
        near, other_near = shapely.STRtree(reach).query(self._shapes[own])
        is_alike = self._labels[own[near]] == self._labels[others[other_near]]
        overlap = frame(grid) & other_frame
        is_seam = overlap.buffer(-REACH).is_empty
        for piece, index in zip(own[near][is_alike], other_near[is_alike], strict=True):
            other = others[index]
            shape, other_shape = self._shapes[piece], repair(moved[[index]])[0]
            is_box = self._is_box[piece] or self._is_box[other]
            if self._are_regions:
                agreement = float(_regions_meet(shape, other_shape))
            elif not is_seam:
                agreement = _agreement_in_overlap(shape, other_shape, overlap, is_box=is_box)
            elif self._is_whole[piece] or self._is_whole[other]:
                agreement = 0
            else:
                clipped = shape & frame(grid), other_shape & other_frame
                agreement = self._agreement_on_seam(clipped, grid, other_frame, is_box=is_box)
            if agreement:
                yield agreement, piece, other

    def _agreement_on_seam(
        self, shapes: tuple[Any, Any], grid: Grid, other_frame: Any, *, is_box: bool
    ) -> float:
        """Return the IoU of the stretches of the seam that two pieces touch, or 0 if too low."""
        seam = np.reshape((frame(grid, REACH) & other_frame).bounds, (2, 2))
        along = int(np.diff(seam, axis=0).argmax())  # the axis that the seam follows
        best = 0.0
        for reach in (REACH,) if is_box else (EXACT_REACH, REACH):
            strips = other_frame.buffer(reach, join_style="mitre"), frame(grid, reach)
            contacts = [_extent(s & strip, along) for s, strip in zip(shapes, strips, strict=True)]
            if not (shared := shapely.intersection(*contacts).length):
                continue
            iou = shared / shapely.union(*contacts).length
            shorter = int(contacts[1].length < contacts[0].length)
            contained = shared / contacts[shorter].length
            is_tip = _extent(shapes[shorter], 1 - along).length <= TIP_DEPTH
            # A box also covers the parts of its object that are away from the seam.
            is_enough = contained >= MIN_AGREEMENT if is_box else iou >= self._min_seam_agreement
            if is_enough or (is_tip and contained >= MIN_CONTAINED):
                best = max(best, iou)
        return best

    def join(self, group: Sequence[int], target_crs: str) -> JoinedObject:
        tiles = self.tiles[group].tolist()
        grid, shape = self._grids[tiles[0]], self._shapes[group[0]]
        if len(group) > 1:
            parts = [
                between_grids(
                    self._shapes[piece] & frame(self._grids[tile]), self._grids[tile], grid
                )
                for piece, tile in zip(group, tiles, strict=True)
            ]
            shape = self._merge(
                repair(keep_polygons(object_array(parts))), all(self._is_box[group])
            )
        best = max((self.annotations[piece] for piece in group), key=lambda item: item.score or 0)
        return JoinedObject(best._replace(shape=to_map(shape, grid, target_crs)), tiles)

    def _merge(self, parts: Array, is_box: bool) -> Any:
        shape = shapely.union_all(parts, grid_size=PRECISION)
        if is_box:
            return shape.minimum_rotated_rectangle if self._are_oriented else shape.envelope
        shape = keep_polygons(object_array([shape]))[0]
        if (part_count := shapely.get_num_geometries(shape)) > 1:  # they stop short of the seam
            closed = shape.buffer(REACH, join_style="mitre").buffer(-REACH, join_style="mitre")
            shape = closed if 0 < shapely.get_num_geometries(closed) < part_count else shape
        return shape.simplify(PRECISION)


def _regions_meet(shape: Any, other: Any) -> bool:
    """Return whether two regions share an edge or an area, and not only a corner."""
    return bool((shape.buffer(0.25, join_style="mitre") & other).area > 0.2)


def _agreement_in_overlap(shape: Any, other: Any, overlap: Any, *, is_box: bool) -> float:
    """Return the IoU of two pieces within the overlap of their images, or 0 if it is too low."""
    first, second = shape & overlap, other & overlap
    if not (shared := (first & second).area):
        return 0
    iou: float = shared / (first.area + second.area - shared)
    # The box of an object's tip is smaller than the part of the whole box that is in the overlap.
    smaller = min(first, second, key=lambda part: part.area)
    is_tip = is_box and smaller.distance(overlap.boundary) <= REACH
    return iou if iou >= MIN_AGREEMENT or (is_tip and shared >= MIN_CONTAINED * smaller.area) else 0


def _extent(shape: Any, axis: int) -> Any:
    """Return a shape's projection onto an axis, as lines."""
    parts = shapely.get_parts(shape)
    ranges: Floats = shapely.bounds(parts[shapely.area(parts) > 0])[:, axis::2]
    return shapely.union_all(shapely.linestrings(np.stack([ranges, 0 * ranges], axis=-1)))


def _are_oriented_boxes(shapes: Array) -> bool:
    """Return whether the shapes are rotated rectangles, but for a few that an edge has clipped."""
    if not (len(shapes) and (shapely.get_num_coordinates(shapes) == 5).all()):
        return False
    areas = shapely.area(shapes) * (1 + RECTANGLE_TOLERANCE)
    is_rectangle = shapely.area(shapely.oriented_envelope(shapes)) <= areas
    is_upright = shapely.area(shapely.envelope(shapes)) <= areas
    return bool(is_rectangle.mean() >= MIN_CONTAINED and (is_rectangle & ~is_upright).any())
