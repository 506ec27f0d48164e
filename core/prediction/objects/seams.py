"""Turning the pieces that overlapping windows saw into objects that are whole, and there once.

1. Pieces that agree on the ground that their windows share are linked, the closest first. Two that
   one window told apart never join, so neighbours that touch stay apart.
2. A group of pieces takes the shape of the one that is farthest from its window's edges, if that
   window saw all of it. Otherwise the pieces are united.
3. Where windows disagree, and two groups claim the same ground, the more confident one stays.

A piece is "cut" if it reaches an edge of its window beyond which there is another window.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

import numpy as np
import shapely

from ...grid import Array, Bools, batches
from ...host import Host
from ...importing.agreement import REACH, SharedGround
from ...importing.join import join_oriented_boxes, join_outlines
from ...vector.geometry import object_array
from ..windows import Tiling
from .detections import Form, clip_shapes
from .duplicates import MIN_AREA_RATIO, MIN_CONTAINED, MIN_IOU
from .pieces import NO_PIECES, Pieces

EDGE_SHARE = 1 / 64  # of a window; a model's box can stop this far short of the edge that cuts it
MIN_BATCH, PAIRS_PER_BATCH = 2000, 500


def whole_objects(
    rows: Iterable[tuple[Pieces, float]], tiling: Tiling, host: Host
) -> Iterator[Pieces]:
    """Yield objects, from each row of windows and the top of the next, which is infinite at last.

    Only the pieces that a later row can still change are kept in memory.
    """
    if tiling.is_one_patch:
        yield from (pieces for pieces, _ in rows)
        return
    waiting, held_count = NO_PIECES, 0
    for pieces, next_top in rows:
        waiting = Pieces.concatenate([waiting, pieces])
        if len(waiting.shapes) > (0 if np.isinf(next_top) else held_count + MIN_BATCH):
            finished, waiting = _Joiner(waiting, tiling, host).finish_above(next_top)
            held_count = len(waiting.shapes)
            yield finished


class _Joiner:
    def __init__(self, pieces: Pieces, tiling: Tiling, host: Host) -> None:
        self._pieces, self._host, self._bounds = pieces, host, shapely.bounds(pieces.shapes)
        self._windows: list[tuple[int, int]] = list(map(tuple, pieces.corners.tolist()))
        self._frames = np.hstack([pieces.corners, pieces.corners + tiling.size])
        self._visible = clip_shapes(pieces.shapes, self._frames)  # an oriented box can jut out
        self._has_seams = tiling.size - tiling.stride <= 2 * REACH  # the windows only adjoin
        self._edge = max(tiling.size * EDGE_SHARE, REACH)
        # The frames without the edges at which the scene ends.
        extent = 0, 0, tiling.cols[-1] + tiling.size, tiling.rows[-1] + tiling.size
        self._views = np.where(
            self._frames == extent, np.inf * np.array([-1, -1, 1, 1]), self._frames
        )
        self._clearances = _clearance(self._bounds, self._views)
        self._is_cut = self._clearances <= self._edge

    def finish_above(self, top: float) -> tuple[Pieces, Pieces]:
        """Return the objects that no window from `top` down can change, and the other pieces."""
        groups = self._groups()
        chosen, shapes, is_partial = zip(*map(self._unite, groups), strict=True)
        objects = self._pieces.take(np.array(chosen))._replace(shapes=object_array(shapes))
        winners, losers = self._rivals(objects, groups, np.array(is_partial))
        is_kept = np.ones(len(groups), bool)
        for winner, loser in zip(winners.tolist(), losers.tolist(), strict=True):
            is_kept[loser] &= ~is_kept[winner]
        is_open = np.array([self._bounds[group, 3].max() + 2 * REACH >= top for group in groups])
        while (spreads := is_open[winners] != is_open[losers]).any():
            is_open[winners[spreads]] = is_open[losers[spreads]] = True
        held = sorted(piece for number in np.flatnonzero(is_open) for piece in groups[number])
        return objects.take(is_kept & ~is_open), self._pieces.take(np.array(held, int))

    def _groups(self) -> list[list[int]]:
        groups = [[piece] for piece in range(len(self._bounds))]  # each piece's group
        for _, is_certain, first, second in sorted(self._links(), reverse=True):
            smaller, larger = sorted((groups[first], groups[second]), key=len)
            if smaller is larger or self._are_told_apart(smaller, larger):
                continue
            # A part of something belongs to another group only if no window saw it whole.
            if is_certain or self._is_cut[groups[first]].all():
                larger += smaller
                for piece in smaller:
                    groups[piece] = larger
        return [sorted(group) for piece, group in enumerate(groups) if piece == min(group)]

    def _links(self) -> Iterator[tuple[float, bool, int, int]]:
        """Yield a rank, whether it is certain, and two pieces. The first may lie in the second."""
        reach = shapely.box(*(self._bounds + np.array([-1, -1, 1, 1]) * REACH).T)
        pairs, corners = shapely.STRtree(reach).query(reach).T, self._pieces.corners
        pairs = pairs[pairs[:, 0] < pairs[:, 1]]
        pairs = pairs[(corners[pairs[:, 0]] != corners[pairs[:, 1]]).any(axis=1)]
        for batch in batches(pairs, PAIRS_PER_BATCH):
            self._host.stop_if_cancelled()
            shared = _common(self._frames[batch])
            is_seam = (shared[:, 2:] - shared[:, :2]).min(axis=1) <= 2 * REACH
            yield from self._links_in_overlaps(batch[~is_seam], shared[~is_seam])
            if self._has_seams:
                yield from self._links_on_seams(batch[is_seam])

    def _links_in_overlaps(
        self, pairs: Array, overlaps: Array
    ) -> Iterator[tuple[float, bool, int, int]]:
        areas, shared = self._areas_within(pairs, overlaps), np.zeros(len(pairs))
        # Intersecting outlines is slow, and the bounds of most pairs already rule a link out.
        is_near = _common_area(self._bounds[pairs]) >= MIN_CONTAINED * areas.min(axis=1)
        shared[is_near] = shapely.area(shapely.intersection(*self._visible[pairs[is_near]].T))
        for index in np.flatnonzero(shared):
            first, second = pairs[index, np.argsort(areas[index], kind="stable")].tolist()
            iou = shared[index] / (areas[index].sum() - shared[index])
            is_alike = self._pieces.class_ids[first] == self._pieces.class_ids[second]
            if iou >= MIN_IOU:
                yield iou + is_alike, True, first, second
            elif is_alike and shared[index] >= MIN_CONTAINED * areas[index].min():
                # The box of a corner that an edge cuts off is half empty, and can cover neighbours.
                is_oriented = self._pieces.forms[first] == Form.ORIENTED_BOX
                if is_oriented and areas[index].min() < MIN_AREA_RATIO * areas[index].max():
                    continue
                yield iou, False, first, second

    def _areas_within(self, pairs: Array, overlaps: Array) -> Array:
        areas = shapely.area(self._visible[pairs])
        for overlap in np.unique(overlaps, axis=0):
            is_beyond = _clearance(self._bounds[pairs], overlap) < 0
            is_beyond &= (overlaps == overlap).all(axis=1, keepdims=True)
            parts = shapely.clip_by_rect(self._visible[pairs[is_beyond]], *overlap.tolist())
            areas[is_beyond] = shapely.area(parts)
        return np.asarray(areas)

    def _links_on_seams(self, pairs: Array) -> Iterator[tuple[float, bool, int, int]]:
        shapes, class_ids, _, forms, _ = self._pieces
        is_alike = class_ids[pairs[:, 0]] == class_ids[pairs[:, 1]]
        for pair in pairs[is_alike & self._is_cut[pairs].all(axis=1)]:
            seam, is_box = (
                SharedGround(*shapely.box(*self._frames[pair].T)),
                forms[pair[0]] != Form.OUTLINE,
            )
            if agreement := seam.on_seam(*shapes[pair], is_box=is_box, is_exact=False):
                yield agreement, True, int(pair[0]), int(pair[1])

    def _are_told_apart(self, group: Sequence[int], other: Sequence[int]) -> bool:
        """Return whether one window has a piece in each, which are not two arms of one object."""
        shapes = self._pieces.shapes
        return any(
            not (self._is_cut[a] and self._is_cut[b]) or shapes[a].distance(shapes[b]) <= REACH
            for a, b in product(group, other)
            if self._windows[a] == self._windows[b]
        )

    def _unite(self, group: list[int]) -> tuple[int, shapely.Geometry, bool]:
        """Return the piece that speaks for a group, the shape, and whether that is still cut."""
        shapes, _, scores, forms, _ = self._pieces
        bounds, clearest = _total(self._bounds[group]), group[self._clearances[group].argmax()]
        sees_all = _clearance(bounds, self._views[clearest]) >= -self._edge
        if len(group) == 1 or (sees_all and not self._is_cut[clearest]):
            return clearest, shapes[clearest], self._is_cut[clearest]
        self._host.stop_if_cancelled()
        if forms[clearest] == Form.OUTLINE:
            shape = join_outlines(shapes[group])
        elif forms[clearest] == Form.BOX:
            shape = shapely.box(*bounds)
        else:
            shape = join_oriented_boxes(shapes[group], self._visible[group])
        is_partial = _clearance(bounds, _total(self._views[group])) <= self._edge
        return group[scores[group].argmax()], shape, bool(is_partial)

    def _rivals(
        self, objects: Pieces, groups: list[list[int]], is_partial: Bools
    ) -> tuple[Array, Array]:
        """Return pairs of objects of which the first, if it stays, removes the second."""
        shapes, areas = objects.shapes, shapely.area(objects.shapes)
        order = np.lexsort((-objects.scores, is_partial))
        ranks, windows = order.argsort(), [{self._windows[n] for n in group} for group in groups]
        pairs = shapely.STRtree(shapes).query(shapes).T
        is_alike = objects.class_ids[pairs[:, 0]] == objects.class_ids[pairs[:, 1]]
        is_near = _common_area(shapely.bounds(shapes)[pairs]) >= MIN_CONTAINED * areas[pairs].min(
            axis=1
        )
        found = []
        for pair in pairs[is_alike & is_near & (ranks[pairs[:, 0]] < ranks[pairs[:, 1]])].tolist():
            self._host.stop_if_cancelled()
            small, large = sorted(pair, key=areas.__getitem__)
            is_outline = objects.forms[small] == Form.OUTLINE
            if windows[small] & windows[large] and not is_outline:
                continue  # the boxes of two objects can overlap
            if (shapes[small] & shapes[large]).area < MIN_CONTAINED * areas[small]:
                continue
            is_cut = [self._is_cut[groups[number]].all() for number in (small, large)]
            if not is_outline and is_cut == [
                True,
                False,
            ]:  # the corners of a box that was seen whole
                found.append((-1, large, small))
            elif is_outline or areas[small] >= MIN_AREA_RATIO * areas[large]:
                found.append((ranks[pair[0]], *pair))
            elif is_partial[small]:
                found.append((len(ranks), large, small))
        _, winners, losers = np.array(sorted(found), int).reshape(-1, 3).T
        return winners, losers


def _clearance(inner: Array, outer: Array) -> Array:
    """Return the least distance of bounds from the edges of others. It is negative beyond them."""
    return np.asarray(((inner - outer) * (1, 1, -1, -1)).min(axis=-1))


def _common(pairs: Array) -> Array:
    """Return the bounds that each of (pairs, 2, 4) has in common."""
    return np.hstack([pairs[:, :, :2].max(axis=1), pairs[:, :, 2:].min(axis=1)])


def _common_area(pairs: Array) -> Array:
    common = _common(pairs)
    return np.asarray((common[:, 2:] - common[:, :2]).clip(0).prod(axis=1))


def _total(bounds: Array) -> Array:
    return np.concatenate([bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0)])
