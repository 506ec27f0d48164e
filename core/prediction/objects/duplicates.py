"""Removing the detections with which a model has found one object several times in a window.

NMS compares boxes by IoU, so it keeps a roof beside its own half, and beside itself in another
class. The join of the windows would take them for objects that the model has told apart.
"""

import numpy as np
import shapely

from .detections import Detections, Form

MIN_IOU = 0.7  # of shapes that are the same beyond doubt, even if their classes differ
MIN_CONTAINED = 0.5  # the share of a shape within another, from which they are not two objects
MIN_BOX_CONTAINED = 0.8  # the same for boxes, which overlap where neighbours stand at an angle
MIN_AREA_RATIO = 0.25  # a much smaller box can be a neighbour, within a large one's box


def without_duplicates(found: Detections) -> Detections:
    """Keep the most confident detection of each object, and the largest in a tie."""
    shapes, areas = found.shapes, shapely.area(found.shapes)
    order, tree = np.lexsort((-areas, -found.scores)), shapely.STRtree(shapes)
    ranks, is_kept = order.argsort(), np.ones(len(shapes), bool)
    for index in order:
        if not is_kept[index]:
            continue
        others = tree.query(shapes[index])
        others = others[is_kept[others] & (ranks[others] > ranks[index])]
        shared = shapely.area(shapely.intersection(shapes[index], shapes[others]))
        small, large = (pick(areas[index], areas[others]) for pick in (np.minimum, np.maximum))
        if found.form == Form.OUTLINE:
            is_part = shared >= MIN_CONTAINED * small
        else:
            is_part = (shared >= MIN_BOX_CONTAINED * small) & (small >= MIN_AREA_RATIO * large)
        is_alike = found.class_ids[others] == found.class_ids[index]
        is_same = shared >= MIN_IOU * (small + large - shared)
        is_kept[others[is_same | (is_alike & is_part)]] = False
    return found.take(is_kept)
