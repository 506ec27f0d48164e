"""Recognising keypoints and track IDs in YOLO's lines, which would pass for a polygon's corners.

After its class, a line has a box or a polygon, then any keypoints, any confidence and any track ID.
Nothing in the file says which, so the lines of all files are judged together.
"""

from __future__ import annotations

import numpy as np
import shapely

from ..grid import Bools, Floats
from ..vector.geometry import repair

Row = list[float]  # the numbers after a line's class

BOX_NUMBERS = 4
VISIBILITIES = (0, 1, 2)
MARGIN = 0.25  # of a box's size; a keypoint can lie this far outside
OVERHANG = 0.05  # of the image; a box can reach this far beyond it
MIN_INSIDE = 0.8  # of the keypoints
SAMPLED_ROWS = 500


def without_keypoints_and_tracks(rows: list[Row]) -> list[Row]:
    """Return each row's box or polygon, and its confidence if it has one."""
    untracked = _without_tracks(rows)
    # A keypoint is x and y, and can have a visibility, which would pass for a track ID.
    in_pairs, in_triples = _keypoint_fit(untracked, 2), _keypoint_fit(rows, 3)
    if max(in_pairs, in_triples) < MIN_INSIDE:
        return untracked
    if in_pairs >= in_triples:
        return _without_keypoints(untracked, 2)
    return _without_tracks(_without_keypoints(rows, 3))


def _without_tracks(rows: list[Row]) -> list[Row]:
    """Remove the track IDs, which count from 1. A row may lack one, if its track is too new."""
    ids = [row[-1] if len(row) > BOX_NUMBERS and row[-1].is_integer() else 0 for row in rows]
    # A lone 1 can be a coordinate or a confidence, but boxes with both are all of one length.
    is_one_track = min(ids, default=0) == 1 and {*map(len, rows)} == {BOX_NUMBERS + 2}
    if max(ids, default=0) <= 1 and not (is_one_track and len(rows) > 1):
        return rows
    return [row[:-1] if track >= 1 else row for row, track in zip(rows, ids, strict=True)]


def _without_keypoints(rows: list[Row], width: int) -> list[Row]:
    return [row[:BOX_NUMBERS] + row[len(row) - (len(row) - BOX_NUMBERS) % width :] for row in rows]


def _keypoint_fit(rows: list[Row], width: int) -> float:
    """Return the share of keypoints of `width` numbers that lie in their box, or 0 for polygons."""
    counts = {(len(row) - BOX_NUMBERS) // width for row in rows}
    if len(counts) != 1 or not (count := counts.pop()):
        return 0
    sample = rows[:: len(rows) // SAMPLED_ROWS + 1]
    table = np.array([row[: BOX_NUMBERS + count * width] for row in sample])
    boxes, points = table[:, :BOX_NUMBERS], table[:, BOX_NUMBERS:].reshape(-1, count, width)
    has_visibility = width == 3 and np.isin(points[..., 2], VISIBILITIES).all()
    if not has_visibility and (
        all(map(_is_oriented_box, sample)) or _can_be_polygons(table).mean() >= 0.5
    ):
        return 0
    is_placed = points[..., :2].any(axis=2)  # a hidden keypoint is at 0, 0
    return float(_are_in_boxes(points[..., :2], boxes)[is_placed].mean()) if is_placed.any() else 1


def _are_in_boxes(points: Floats, boxes: Floats) -> Bools:
    centres, sizes = boxes[:, None, :2], boxes[:, None, 2:]
    return np.asarray((np.abs(points - centres) <= (0.5 + MARGIN) * sizes).all(axis=2))


def _is_oriented_box(row: Row) -> bool:
    """Return whether a row starts with four corners whose diagonals halve each other."""
    return len(row) >= 8 and np.allclose(
        np.add(row[:2], row[4:6]), np.add(row[2:4], row[6:8]), 0, 1e-4
    )


def _can_be_polygons(table: Floats) -> Bools:
    """Return for each row whether its numbers are likelier corners than a box with keypoints.

    A small polygon's corners also lie in the "box" that its first two make. But then so does the
    second corner, while the width and height of a real box are a point far from its object.
    """
    corners = table[:, : table.shape[1] // 2 * 2].reshape(len(table), -1, 2)
    is_far = ~_are_in_boxes(corners[:, 1:2], table[:, :BOX_NUMBERS])[:, 0]
    polygons = shapely.polygons(corners)
    crosses_itself = ~np.isclose(shapely.area(polygons), shapely.area(repair(polygons)), 0.05, 0)
    is_in_image = (np.abs(table[:, :2] - 0.5) + table[:, 2:4] / 2 < 0.5 + OVERHANG).all(axis=1)
    return np.asarray(~(is_in_image & (is_far | crosses_itself)))
