"""Checks of the label features: invalid, duplicate, conflicting, lost and unlabelled ones.

They read the "snapshot", the dataset's own copy of its vector labels, in which a "row" is a
feature's index. An object's "link" starts with the row of its feature, counted from 1.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import shapely

from ..dataset.patch_files import valid_mask
from ..errors import DatasetError
from ..grid import Array, Bools, Window
from ..host import Host
from ..labels.rasterize import LabelShapes, rasterize_windows
from ..review.label_snapshot import LabelSnapshot
from ..splits.features import vector_label_keys
from ..tasks.clipping import SNAP_PIXELS, clip_to_valid_pixels, to_snapped_pixels
from ..vector.geometry import keep_polygons, window_polygon
from .findings import AuditedDataset, Finding, FindingKind

DUPLICATE_IOU, CONFLICT_IOU = 0.9, 0.5  # intersection over union
# Shares of the smaller feature's area that the other feature covers.
CONFLICT_SHARE, NESTED_SHARE, HIDDEN_SHARE = 0.1, 0.9, 0.999
GRAZING_SHARE = 0.25  # of a feature's area; a feature at a corner of four sites has more in one
CLIPPED_AT_ONCE = 64  # pairs of a patch and a feature
# Why a feature is in no patch.
NO_PIXEL_CENTRE = "covers no pixel's centre"
OVER_NO_DATA = "lies over missing imagery"
BARELY_VISIBLE = "is below min_visible or the minimum size in every patch"
UNCOVERED = "lies where no patch was kept, for example because of NoData or a filter"


def label_findings(dataset: AuditedDataset, host: Host, skipped: list[str]) -> Iterator[Finding]:
    """Run the checks that need the label snapshot, or say in `skipped` why they cannot run."""
    manifest, are_objects = dataset.manifest, dataset.task.has_objects
    if not (manifest.grid and manifest.extension.fingerprints):
        reason = "The features are not checked, since only Patchmill's datasets keep them."
        if manifest.target:
            skipped.append(reason)
        return
    for key in vector_label_keys(manifest):
        try:
            labels = dataset.labels(key)
        except DatasetError as error:
            skipped.append("The features are not checked: " + str(error) + ".")
            continue
        yield from _invalid_features(labels, are_objects=are_objects)
        yield from _overlapping_features(labels, are_objects=are_objects)
        yield from _lost_features(dataset, labels, host)
        if are_objects:
            yield from _unlabelled_objects(dataset, labels, host)


def _invalid_features(labels: LabelSnapshot, *, are_objects: bool) -> Iterator[Finding]:
    """Report each invalid source feature once, even if it has several rows."""
    treatment = "repaired" if are_objects else "filled as drawn"
    rows_by_feature = defaultdict[tuple[str, int | None], list[int]](list)
    for row in np.flatnonzero(labels.was_invalid).tolist():
        rows_by_feature[labels.describe(row), None if labels.has_source_id(row) else row].append(
            row
        )
    for (name, _), rows in rows_by_feature.items():
        message = f"{name} crosses itself or is otherwise invalid. It was {treatment}."
        shape = shapely.union_all(labels.repaired[rows])
        yield Finding(FindingKind.REPAIRED_FEATURE, message, shape=shape)


def _overlapping_features(labels: LabelSnapshot, *, are_objects: bool) -> Iterator[Finding]:
    """Report pairs of features that duplicate, contradict or hide each other."""
    shapes = labels.repaired.copy()
    shapes[~labels.is_label] = None
    # Pairs of rows in drawing order: `upper` is drawn on top of `lower`.
    lower, upper = shapely.STRtree(shapes).query(shapes, "intersects")
    lower, upper = lower[lower < upper], upper[lower < upper]
    intersections, areas = shapely.intersection(shapes[lower], shapes[upper]), shapely.area(shapes)
    shared_area = shapely.area(intersections)
    iou = shared_area / (areas[lower] + areas[upper] - shared_area)
    same_class = labels.values[lower] == labels.values[upper]
    is_conflict, is_hidden = iou >= CONFLICT_IOU, np.zeros(len(iou), bool)
    if not are_objects:  # in a mask, a pixel belongs to only one of them
        is_nested = shared_area >= NESTED_SHARE * areas[upper]  # such as a house on its yard
        smaller = np.minimum(areas[lower], areas[upper])
        min_area = np.maximum(smaller * CONFLICT_SHARE, labels.grid.pixel_area)
        if not labels.fingerprints.ranked:  # a class priority makes overlaps intentional
            is_conflict |= (shared_area >= min_area) & ~is_nested
        is_hidden = ~same_class & ~is_conflict & (shared_area >= HIDDEN_SHARE * areas[lower])
    for kind, is_match, verb in (
        (FindingKind.LOST_FEATURE, is_hidden, "wholly hides"),
        (FindingKind.DUPLICATE_FEATURE, same_class & (iou >= DUPLICATE_IOU), "repeats"),
        (FindingKind.CONFLICTING_FEATURES, ~same_class & is_conflict, "lies over"),
    ):
        for pair in np.flatnonzero(is_match).tolist():
            message = f"{labels.describe(upper[pair])} {verb} {labels.describe(lower[pair])}."
            yield Finding(kind, message, shape=intersections[pair], cause=verb)


def _lost_features(dataset: AuditedDataset, labels: LabelSnapshot, host: Host) -> Iterator[Finding]:
    """Report the features that no patch has a label for, with the cause."""
    to_check, are_objects = labels.is_label & labels.is_in_area, dataset.task.has_objects
    footprints = dataset.footprints(range(len(dataset.names)))
    patches_by_feature = defaultdict(list)
    for patch, row in shapely.STRtree(labels.repaired).query(footprints, "intersects").T.tolist():
        patches_by_feature[row].append(patch)
    patch_objects = [dataset.objects[name] for name in dataset.names] if are_objects else []
    # These IDs are snapshot rows plus 1.
    labelled_ids = {link[0] for objects in patch_objects for link in objects.links}
    omitted_ids = {link[0] for objects in patch_objects for link in objects.left_out}
    if not are_objects:
        to_check = to_check & ~_certainly_burned(dataset, labels, patches_by_feature)
    for row in np.flatnonzero(to_check).tolist():
        host.stop_if_cancelled()
        if row + 1 in labelled_ids or _is_mostly_off_grid(labels, row):
            continue
        cause: str | None = BARELY_VISIBLE
        if row + 1 not in omitted_ids:
            cause = _why_not_burned(dataset, labels, row, patches_by_feature[row])
        if cause or are_objects:  # an object that has pixels but no label was too small
            cause, shape = cause or NO_PIXEL_CENTRE, labels.repaired[row]
            message = f"{labels.describe(row)} {cause}."
            yield Finding(FindingKind.LOST_FEATURE, message, shape=shape, cause=cause)


def _is_mostly_off_grid(labels: LabelSnapshot, row: int) -> bool:
    """Return whether a feature only grazes the dataset. It may be whole in a neighbouring site."""
    shape, outline = labels.repaired[row], window_polygon(labels.grid, labels.grid.window)
    return bool(shapely.intersection(shape, outline).area < GRAZING_SHARE * shape.area)


def _unlabelled_objects(
    dataset: AuditedDataset, labels: LabelSnapshot, host: Host
) -> Iterator[Finding]:
    """Report objects that are visible in a patch but have no label there.

    Slivers below the minimum size are left out on purpose, and are not reported.
    """
    in_use = np.flatnonzero(dataset.in_use)
    footprints = dataset.footprints(in_use)
    positions, rows = shapely.STRtree(labels.repaired).query(footprints, "intersects")
    labelled_rows = [{link[0] - 1 for link in dataset.objects[n].links} for n in dataset.names]
    pairs = [
        (patch, row)
        for patch, row in zip(in_use[positions].tolist(), rows.tolist(), strict=True)
        if labels.is_label[row] and row not in labelled_rows[patch]
    ]
    pieces = []
    for start in range(0, len(pairs), CLIPPED_AT_ONCE):
        host.stop_if_cancelled()
        batch = pairs[start : start + CLIPPED_AT_ONCE]
        for (patch, row), clipped in zip(batch, _clip(dataset, labels, batch), strict=True):
            if piece := _visible_part(dataset, labels, row, patch, clipped):
                pieces.append((piece, patch, row))
    pieces.sort(key=lambda item: (-round(item[0].area, 3), item[1]))  # largest first
    for piece, patch, row in pieces:
        visible = shapely.transform(piece, labels.grid.to_world)
        share = visible.area / labels.repaired[row].area
        feature = labels.describe(row)
        message = f"{dataset.describe(patch)} shows {share:.0%} of {feature} as background."
        yield Finding(FindingKind.UNLABELLED_OBJECT, message, [patch], visible)


def _clip(dataset: AuditedDataset, labels: LabelSnapshot, pairs: list[tuple[int, int]]) -> Array:
    """Return, for each patch and row, the feature's part in the patch, in pixel coordinates."""
    manifest, (patches, rows) = dataset.manifest, zip(*pairs, strict=True)
    windows = (manifest.window(manifest.entries[patch]) for patch in patches)
    boxes = shapely.box(*np.transpose([(w.col, w.row, w.right, w.bottom) for w in windows]))
    distinct_rows, index = np.unique(rows, return_inverse=True)
    features = shapely.transform(
        labels.repaired[distinct_rows], lambda xy: to_snapped_pixels(xy, labels.grid)
    )
    return keep_polygons(shapely.intersection(shapely.make_valid(features)[index], boxes))


def _visible_part(
    dataset: AuditedDataset, labels: LabelSnapshot, row: int, patch: int, clipped: shapely.Geometry
) -> shapely.Geometry | None:
    """Return a clipped feature's part on valid pixels, or None if it is below the minimum."""
    manifest, entry = dataset.manifest, dataset.manifest.entries[patch]
    window, options = manifest.window(entry), manifest.options
    valid = valid_mask(manifest, entry, window.shape)
    piece = clipped if valid.all() else clip_to_valid_pixels(clipped, window, valid)
    if not piece.area:
        return None
    left, top, right, bottom = piece.bounds
    if min(right - left, bottom - top) < options.get("min_box_pixels", 0) - SNAP_PIXELS:
        return None
    if "min_area" in options:
        pixels = np.count_nonzero(_burned_pixels(dataset, labels, row, window) & valid)
        return piece if pixels >= options["min_area"] else None
    return piece


def _burned_pixels(
    dataset: AuditedDataset, labels: LabelSnapshot, row: int, window: Window
) -> Bools:
    """Return the pixels of a window that a feature is burned into."""
    shape = LabelShapes.on_grid(labels.grid, labels.shapes[[row]], np.ones(1, np.uint8))
    label_settings = dataset.manifest.target.labels
    label_sets = label_settings, label_settings.get("before", {}), label_settings.get("after", {})
    all_touched = any(settings.get("all_touched") for settings in label_sets)
    return np.asarray(rasterize_windows(shape, [window], 0, all_touched=all_touched)[0] > 0)


def _certainly_burned(
    dataset: AuditedDataset, labels: LabelSnapshot, patches_by_feature: dict[int, list[int]]
) -> Bools:
    """Return which features contain a pixel centre in a patch without missing imagery.

    This quick test settles most features, so that few need to be rasterized.
    """
    grid, size = labels.grid, dataset.split_inputs.patch_size
    rows = np.flatnonzero(~labels.was_invalid & ~shapely.is_empty(labels.repaired))
    inner_points = shapely.get_coordinates(shapely.point_on_surface(labels.repaired[rows]))
    pixels = np.floor(grid.to_pixels(inner_points))
    centres = shapely.points(grid.to_world(pixels + 0.5))
    has_centre = shapely.contains(labels.repaired[rows], centres)
    has_centre &= (pixels < (grid.width, grid.height)).all(axis=1)
    entries, is_burned = dataset.manifest.entries, np.zeros(len(labels.repaired), bool)
    for row, (x, y) in zip(rows[has_centre].tolist(), pixels[has_centre].tolist(), strict=True):
        is_burned[row] = any(
            0 <= x - e["col"] < size
            and 0 <= y - e["row"] < size
            and "missing" not in e.get("patchmill", ())
            for e in map(entries.__getitem__, patches_by_feature[row])
        )
    return is_burned


def _why_not_burned(
    dataset: AuditedDataset, labels: LabelSnapshot, row: int, patches: list[int]
) -> str | None:
    """Return why a feature has no valid pixel in these patches, or None if it has one."""
    manifest, cause = dataset.manifest, UNCOVERED
    for entry in map(manifest.entries.__getitem__, patches):
        window = manifest.window(entry)
        burned = _burned_pixels(dataset, labels, row, window)
        if (burned & valid_mask(manifest, entry, window.shape)).any():
            return None
        cause = OVER_NO_DATA if burned.any() else cause
    if cause == UNCOVERED and patches:
        is_covered = shapely.union_all(dataset.footprints(patches)).covers(labels.repaired[row])
        return NO_PIXEL_CENTRE if is_covered else cause
    return cause
