"""Joining the pieces of objects that are cut by the edges of images, or seen in several.

Two pieces are one object if they agree on the ground that their images share: along the seam of
images that adjoin, or in the overlap of those that overlap. An object has at most one piece in an
image, so neighbours that merely touch stay apart.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely.affinity import rotate

from .. import crs
from ..grid import Array, Grid
from ..host import Host
from ..review.locations import project_parts
from ..vector.geometry import keep_polygons, object_array, repair
from .agreement import EXACT_REACH, REACH, SharedGround, regions_meet
from .values import Annotation

PRECISION = 1 / 256  # pixels; joined outlines are rounded to this, which closes hairline gaps
RECTANGLE_TOLERANCE, MIN_RECTANGLES = 0.01, 0.9  # of a box's area, and of all shapes
MIN_EXACT = 0.8  # of the pieces near an edge; the others are whole objects that lie there
ANGLE_TOLERANCE = 1  # degrees
MIN_COVERED = 0.45  # a triangle fills half of its box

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
        self._are_exact = self._are_clipped_exactly()
        # Many tools write "not truncated" for every object, which then says nothing.
        has_flags = any(item.is_truncated for item in items)
        self._is_whole = np.array([has_flags and i.is_truncated is False for i in items], bool)

    def _are_clipped_exactly(self) -> bool:
        """Return whether no model made the pieces, and those near an edge mostly end on it."""
        sizes = np.array([(grid.width, grid.height) for grid in self._grids])[self.tiles]
        bounds = shapely.bounds(self._shapes)
        gaps = np.hstack([bounds[:, :2], sizes - bounds[:, 2:]]).min(axis=1)
        has_scores = any(item.score is not None for item in self.annotations)
        return not has_scores and bool(
            (gaps < EXACT_REACH).sum() >= MIN_EXACT * (gaps < REACH).sum()
        )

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
        shared = SharedGround(frame(grid), other_frame)
        for piece, index in zip(own[near][is_alike], other_near[is_alike], strict=True):
            other = others[index]
            shape, other_shape = self._shapes[piece], repair(moved[[index]])[0]
            is_box = self._is_box[piece] or self._is_box[other]
            if self._are_regions:
                agreement = float(regions_meet(shape, other_shape))
            elif all(features := [self.annotations[n].feature for n in (piece, other)]):
                agreement = float(features[0] == features[1])
            elif not shared.is_seam:
                agreement = shared.in_overlap(shape, other_shape, is_box=is_box)
            elif self._is_whole[piece] or self._is_whole[other]:
                agreement = 0
            else:
                agreement = shared.on_seam(
                    shape, other_shape, is_box=is_box, is_exact=self._are_exact
                )
            if agreement:
                yield agreement, piece, other

    def join(self, group: Sequence[int], target_crs: str) -> JoinedObject:
        tiles = self.tiles[group].tolist()
        grid, shape = self._grids[tiles[0]], self._shapes[group[0]]
        if len(group) > 1:
            grids = [self._grids[tile] for tile in tiles]
            pairs = [(self._shapes[n], frame(own)) for n, own in zip(group, grids, strict=True)]
            moved = np.array(
                list(map(between_grids, map(object_array, pairs), grids, repeat(grid)))
            )
            wholes = repair(moved[:, 0])
            parts = keep_polygons(shapely.intersection(wholes, moved[:, 1]))
            if self._are_oriented:
                shape = join_oriented_boxes(wholes, parts)
            elif all(self._is_box[group]):
                shape = shapely.box(*shapely.total_bounds(wholes))
            else:
                shape = join_outlines(parts)
        best = max((self.annotations[piece] for piece in group), key=lambda item: item.score or 0)
        return JoinedObject(best._replace(shape=to_map(shape, grid, target_crs)), tiles)


def join_outlines(parts: Array) -> Any:
    """Return the union of outlines in pixels, without the gap that a seam leaves between them."""
    shape = keep_polygons(object_array([shapely.union_all(parts, grid_size=PRECISION)]))[0]
    if (part_count := shapely.get_num_geometries(shape)) > 1:  # they stop short of the seam
        closed = shape.buffer(REACH, join_style="mitre").buffer(-REACH, join_style="mitre")
        shape = closed if 0 < shapely.get_num_geometries(closed) < part_count else shape
    return shape.simplify(PRECISION)


def join_oriented_boxes(boxes: Array, visible_parts: Array) -> Any:
    """Extend the box of the largest piece over the others.

    A corner that an edge cuts off is a triangle, whose box can have any of three directions. It is
    left out, since the box of the rest already covers that corner.
    """
    corners = (shapely.get_coordinates(box) for box in shapely.oriented_envelope(boxes))
    angles = [np.degrees(np.arctan2(*(xy[1] - xy[0])[::-1])) for xy in corners]
    first, *others = np.argsort(-shapely.area(boxes), kind="stable")
    turned, parts = (
        object_array([rotate(s, -angles[first], (0, 0)) for s in shapes])
        for shapes in (boxes, visible_parts)
    )
    is_askew = abs((np.array(angles) - angles[first] + 45) % 90 - 45) > ANGLE_TOLERANCE
    joined = shapely.box(*shapely.total_bounds(turned[~is_askew]))
    for other in others:
        if is_askew[other] and (parts[other] & joined).area < MIN_COVERED * parts[other].area:
            joined = shapely.box(*shapely.total_bounds([joined, parts[other]]))
    return rotate(joined, angles[first], (0, 0))


def _are_oriented_boxes(shapes: Array) -> bool:
    """Return whether the shapes are rotated rectangles, but for a few that an edge has clipped."""
    if not (len(shapes) and (shapely.get_num_coordinates(shapes) == 5).all()):
        return False
    areas = shapely.area(shapes) * (1 + RECTANGLE_TOLERANCE)
    is_rectangle = shapely.area(shapely.oriented_envelope(shapes)) <= areas
    is_upright = shapely.area(shapely.envelope(shapes)) <= areas
    return bool(is_rectangle.mean() >= MIN_RECTANGLES and (is_rectangle & ~is_upright).any())
