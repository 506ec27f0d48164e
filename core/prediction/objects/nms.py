"""Non-maximum suppression. The boxes are of one class, and sorted from the highest score."""

import numpy as np

from ...grid import Array, Bools

EPSILON = 1e-7
UNIFORM_VARIANCE = 1 / 12  # of a position along a side of length 1


def suppress_boxes(boxes: Array, max_iou: float) -> Bools:
    """Return which rows of left, top, right and bottom stay."""
    areas, is_kept = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), np.ones(len(boxes), bool)
    for index, box in enumerate(boxes):
        if is_kept[index]:
            later = np.s_[index + 1 :]
            sides = np.minimum(box[2:], boxes[later, 2:]) - np.maximum(box[:2], boxes[later, :2])
            shared = sides.clip(0).prod(axis=1)
            is_kept[later] &= shared <= max_iou * (areas[index] + areas[later] - shared)
    return is_kept


def suppress_oriented_boxes(boxes: Array, angles: Array, max_iou: float) -> Bools:
    """Return which rows of centre and size stay.

    As in Ultralytics, the overlap is ProbIoU: 1 less the Hellinger distance of the two Gaussians
    that have the boxes' moments. A box that is suppressed still suppresses others.
    """
    along, across = (boxes[:, 2:].astype(float) ** 2 * UNIFORM_VARIANCE).T
    cos, sin = np.cos(angles), np.sin(angles)
    xx, yy = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
    covariances, spreads = np.array([xx, yy, (along - across) * cos * sin]), np.sqrt(along * across)
    is_kept = np.ones(len(boxes), bool)
    for index in range(1, len(boxes)):
        xx, yy, xy = (covariances[:, :index] + covariances[:, index, None]) / 2
        dx, dy = (boxes[:index, :2] - boxes[index, :2]).T
        determinants = np.maximum(xx * yy - xy**2, EPSILON)
        squared_distances = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / determinants
        alike = np.sqrt(spreads[:index] * spreads[index] / determinants)
        bhattacharyya = (alike * np.exp(-squared_distances / 8)).max()
        is_kept[index] = 1 - np.sqrt(max(1 - bhattacharyya, 0)) < max_iou
    return is_kept
