"""Faults in the labels themselves.

Features that the patches do not show, or show without a label.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import shapely

from ..dataset.patch_files import valid_mask
from ..grid import Bools, Window
from ..host import Host
from ..labels.rasterize import LabelShapes, rasterize_windows
from ..tasks.clipping import SNAP_PIXELS, clip_to_valid_pixels, to_snapped_pixels
from ..vector.geometry import keep_polygons
from .findings import AuditedDataset, Finding, FindingKind
from .label_snapshot import LabelSnapshot

SAME_SHAPE, SAME_OBJECT = 0.9, 0.5  # of the union that two features share
MIN_CONFLICT, NESTED, HIDDEN = 0.1, 0.9, 0.999  # of the smaller feature that the other covers


def feature_findings(labels: LabelSnapshot, *, are_objects: bool) -> Iterator[Finding]:
    how = "repaired" if are_objects else "filled as drawn"
    parts = defaultdict[tuple[str, int | None], list[int]](list)
    for row in np.flatnonzero(labels.was_invalid).tolist():
        parts[labels.describe(row), None if labels.is_saved(row) else row].append(row)
    for (name, _), rows in parts.items():
        message = f"{name} crosses itself or is otherwise invalid. It was {how}."
        yield Finding(
            FindingKind.REPAIRED_FEATURE, message, shape=shapely.union_all(labels.repaired[rows])
        )

    shapes = labels.repaired.copy()
    shapes[~labels.is_label] = None
    under, over = shapely.STRtree(shapes).query(shapes, "intersects")
    under, over = under[under < over], over[under < over]
    shared, areas = shapely.intersection(shapes[under], shapes[over]), shapely.area(shapes)
    common = shapely.area(shared)
    alike = common / (areas[under] + areas[over] - common)
    is_one_class = labels.values[under] == labels.values[over]
    is_conflict, is_hidden = alike >= SAME_OBJECT, np.zeros(len(alike), bool)
    if not are_objects:  # in a mask, only one of them can have a pixel
        is_nested = common >= NESTED * areas[over]  # such as a house, drawn over its yard
        least = np.maximum(
            np.minimum(areas[under], areas[over]) * MIN_CONFLICT, labels.grid.pixel_area
        )
        is_conflict |= (common >= least) & ~is_nested & (not labels.fingerprints.ranked)
        is_hidden = ~is_one_class & ~is_conflict & (common >= HIDDEN * areas[under])
    for kind, where, verb in (
        (FindingKind.LOST_FEATURE, is_hidden, "wholly hides"),
        (FindingKind.DUPLICATE_FEATURE, is_one_class & (alike >= SAME_SHAPE), "repeats"),
        (FindingKind.CONFLICTING_FEATURES, ~is_one_class & is_conflict, "lies over"),
    ):
        for pair in np.flatnonzero(where).tolist():
            message = f"{labels.describe(over[pair])} {verb} {labels.describe(under[pair])}."
            yield Finding(kind, message, shape=shared[pair])


TINY = "covers no pixel's centre"
OVER_NO_DATA = "lies over missing imagery"
BARELY_VISIBLE = "is too little visible in every patch, by min_visible or the least size"
UNCOVERED = "lies where no patch was kept, as over NoData or after a filter"


def lost_features(
    subject: AuditedDataset, labels: LabelSnapshot, host: Host, *, are_objects: bool
) -> Iterator[Finding]:
    wanted = labels.is_label & labels.is_in_area
    squares = subject.footprints(range(len(subject.names)))
    near = defaultdict(list)  # patches by feature
    for patch, row in shapely.STRtree(labels.repaired).query(squares, "intersects").T.tolist():
        near[row].append(patch)
    stored = [subject.table.objects[name] for name in subject.names] if are_objects else []
    labelled = {link[0] for its in stored for link in its.links}
    left_out = {link[0] for its in stored for link in its.left_out}
    is_sure = _certainly_burned(subject, labels, near) if not are_objects else ~wanted
    for row in np.flatnonzero(wanted & ~is_sure).tolist():
        host.stop_if_cancelled()
        if row + 1 in labelled:
            continue
        cause = (
            BARELY_VISIBLE
            if row + 1 in left_out
            else _why_not_burned(subject, labels, row, near[row])
        )
        if cause := cause or (TINY if are_objects else None):
            yield Finding(
                FindingKind.LOST_FEATURE,
                f"{labels.describe(row)} {cause}.",
                shape=labels.repaired[row],
            )


def unlabelled_objects(
    subject: AuditedDataset, labels: LabelSnapshot, host: Host
) -> Iterator[Finding]:
    """Find the pieces that show and have no label, but for the slivers that cutting leaves out."""
    in_use = np.flatnonzero(subject.in_use)
    squares = subject.footprints(in_use)
    position, rows = shapely.STRtree(labels.repaired).query(squares, "intersects")
    linked = [{link[0] - 1 for link in subject.table.objects[n].links} for n in subject.names]
    pieces = []
    for at, row in zip(position.tolist(), rows.tolist(), strict=True):
        if labels.is_label[row] and row not in linked[patch := int(in_use[at])]:
            host.stop_if_cancelled()
            if piece := _visible_part(subject, labels, row, patch):
                pieces.append((piece, patch, row))
    for piece, patch, row in sorted(pieces, key=lambda found: (-round(found[0].area, 3), found[1])):
        shown = shapely.transform(piece, labels.grid.to_world)
        share = shown.area / labels.repaired[row].area
        message = (
            f"{subject.describe(patch)} shows {share:.0%} of {labels.describe(row)} as background."
        )
        yield Finding(FindingKind.UNLABELLED_OBJECT, message, [patch], shown)


def _visible_part(
    subject: AuditedDataset, labels: LabelSnapshot, row: int, patch: int
) -> shapely.Geometry | None:
    """Return what a patch shows of a feature, in pixels, unless that is under the least size."""
    manifest, entry = subject.manifest, subject.manifest.entries[patch]
    window, options = manifest.window(entry), manifest.options
    shown = valid_mask(manifest, entry, window.shape)
    whole = shapely.transform(labels.repaired[row], lambda xy: to_snapped_pixels(xy, labels.grid))
    frame = shapely.box(window.col, window.row, window.right, window.bottom)
    cut = keep_polygons(np.array([shapely.make_valid(whole).intersection(frame)]))[0]
    piece = clip_to_valid_pixels(cut, window, shown)
    if not piece.area:
        return None
    left, top, right, bottom = piece.bounds
    if min(right - left, bottom - top) < options.get("min_box_pixels", 0) - SNAP_PIXELS:
        return None
    if "min_area" in options:
        pixels = np.count_nonzero(_burned_pixels(subject, labels, row, window) & shown)
        return piece if pixels >= options["min_area"] else None
    return piece


def _burned_pixels(
    subject: AuditedDataset, labels: LabelSnapshot, row: int, window: Window
) -> Bools:
    """Return the pixels of a window that a feature is burnt into."""
    shape = LabelShapes.on_grid(labels.grid, labels.shapes[[row]], np.ones(1, np.uint8))
    touched = any(block.get("all_touched") for block in _label_blocks(subject))
    return np.asarray(rasterize_windows(shape, [window], 0, all_touched=touched)[0] > 0)


def _certainly_burned(
    subject: AuditedDataset, labels: LabelSnapshot, near: dict[int, list[int]]
) -> Bools:
    """Most features plainly hold the centre of one pixel, in a patch that lacks none."""
    grid, size = labels.grid, subject.split_inputs.patch_size
    rows = np.flatnonzero(~labels.was_invalid & ~shapely.is_empty(labels.repaired))
    inner = shapely.get_coordinates(shapely.point_on_surface(labels.repaired[rows]))
    pixels = np.floor(grid.to_pixels(inner))
    holds = shapely.contains(labels.repaired[rows], shapely.points(grid.to_world(pixels + 0.5)))
    holds &= (pixels < (grid.width, grid.height)).all(axis=1)
    entries, sure = subject.manifest.entries, np.zeros(len(labels.repaired), bool)
    for row, (x, y) in zip(rows[holds].tolist(), pixels[holds].tolist(), strict=True):
        sure[row] = any(
            0 <= x - e["col"] < size
            and 0 <= y - e["row"] < size
            and "missing" not in e.get("patchmill", ())
            for e in map(entries.__getitem__, near[row])
        )
    return sure


def _why_not_burned(
    subject: AuditedDataset, labels: LabelSnapshot, row: int, patches: list[int]
) -> str | None:
    manifest, cause = subject.manifest, UNCOVERED
    for entry in map(manifest.entries.__getitem__, patches):
        window = manifest.window(entry)
        marks = _burned_pixels(subject, labels, row, window)
        if (marks & valid_mask(manifest, entry, window.shape)).any():
            return None
        cause = OVER_NO_DATA if marks.any() else cause
    if cause == UNCOVERED and patches:
        is_covered = shapely.union_all(subject.footprints(patches)).covers(labels.repaired[row])
        return TINY if is_covered else cause
    return cause


def _label_blocks(subject: AuditedDataset) -> list[dict[str, object]]:
    block = subject.manifest.target.labels
    return [block, *(block[key] for key in ("before", "after") if key in block)]
