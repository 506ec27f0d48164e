"""Features that the patches do not show, or show without a label."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import shapely

from ...dataset.patch_files import with_imagery
from ...grid import Bools, Window
from ...host import Host
from ...labels.burn import Shapes, burn
from ...labels.shapes import polygonal
from ...tasks.objects import SNAP_PIXELS, over_imagery, snapped_pixels
from .findings import Finding, Kind, Subject
from .snapshot import Snapshot

TINY = "covers no pixel's centre"
OVER_NO_DATA = "lies over missing imagery"
BARELY_VISIBLE = "is too little visible in every patch, by min_visible or the least size"
UNCOVERED = "lies where no patch was kept, as over NoData or after a filter"


def lost_features(
    subject: Subject, labels: Snapshot, host: Host, *, are_objects: bool
) -> Iterator[Finding]:
    wanted = labels.is_label & labels.is_wanted
    squares = subject.squares(range(len(subject.names)))
    near = defaultdict(list)  # patches by feature
    for patch, row in shapely.STRtree(labels.valid).query(squares, "intersects").T.tolist():
        near[row].append(patch)
    stored = [subject.table.objects[name] for name in subject.names] if are_objects else []
    labelled = {link[0] for its in stored for link in its.links}
    left_out = {link[0] for its in stored for link in its.left_out}
    is_sure = _surely_marked(subject, labels, near) if not are_objects else ~wanted
    for row in np.flatnonzero(wanted & ~is_sure).tolist():
        host.stop_if_cancelled()
        if row + 1 in labelled:
            continue
        cause = (
            BARELY_VISIBLE
            if row + 1 in left_out
            else _why_unmarked(subject, labels, row, near[row])
        )
        if cause := cause or (TINY if are_objects else None):
            yield Finding(
                Kind.LOST_FEATURE, f"{labels.describe(row)} {cause}.", shape=labels.valid[row]
            )


def unlabelled_objects(subject: Subject, labels: Snapshot, host: Host) -> Iterator[Finding]:
    """Find the pieces that show and have no label, but for the slivers that cutting leaves out."""
    in_use = np.flatnonzero(subject.in_use)
    squares = subject.squares(in_use)
    position, rows = shapely.STRtree(labels.valid).query(squares, "intersects")
    linked = [{link[0] - 1 for link in subject.table.objects[n].links} for n in subject.names]
    pieces = []
    for at, row in zip(position.tolist(), rows.tolist(), strict=True):
        if labels.is_label[row] and row not in linked[patch := int(in_use[at])]:
            host.stop_if_cancelled()
            if piece := _piece_to_label(subject, labels, row, patch):
                pieces.append((piece, patch, row))
    for piece, patch, row in sorted(pieces, key=lambda found: (-round(found[0].area, 3), found[1])):
        shown = shapely.transform(piece, labels.grid.to_world)
        share = shown.area / labels.valid[row].area
        message = (
            f"{subject.named(patch)} shows {share:.0%} of {labels.describe(row)} as background."
        )
        yield Finding(Kind.UNLABELLED_OBJECT, message, [patch], shown)


def _piece_to_label(
    subject: Subject, labels: Snapshot, row: int, patch: int
) -> shapely.Geometry | None:
    """Return what a patch shows of a feature, in pixels, unless that is under the least size."""
    manifest, entry = subject.manifest, subject.manifest.entries[patch]
    window, options = manifest.window(entry), manifest.options
    shown = with_imagery(manifest, entry, window.shape)
    whole = shapely.transform(labels.valid[row], lambda xy: snapped_pixels(xy, labels.grid))
    frame = shapely.box(window.col, window.row, window.right, window.bottom)
    cut = polygonal(np.array([shapely.make_valid(whole).intersection(frame)]))[0]
    piece = over_imagery(cut, window, shown)
    if not piece.area:
        return None
    left, top, right, bottom = piece.bounds
    if min(right - left, bottom - top) < options.get("min_box_pixels", 0) - SNAP_PIXELS:
        return None
    if "min_area" in options:
        pixels = np.count_nonzero(_marks(subject, labels, row, window) & shown)
        return piece if pixels >= options["min_area"] else None
    return piece


def _marks(subject: Subject, labels: Snapshot, row: int, window: Window) -> Bools:
    """Return the pixels of a window that a feature is burnt into."""
    shape = Shapes.of(labels.grid, labels.shapes[[row]], np.ones(1, np.uint8))
    touched = any(block.get("all_touched") for block in _label_blocks(subject))
    return np.asarray(burn(shape, [window], 0, all_touched=touched)[0] > 0)


def _surely_marked(subject: Subject, labels: Snapshot, near: dict[int, list[int]]) -> Bools:
    """Most features plainly hold the centre of one pixel, in a patch that lacks none."""
    grid, size = labels.grid, subject.stock.size
    rows = np.flatnonzero(~labels.was_invalid & ~shapely.is_empty(labels.valid))
    inner = shapely.get_coordinates(shapely.point_on_surface(labels.valid[rows]))
    pixels = np.floor(grid.to_pixels(inner))
    holds = shapely.contains(labels.valid[rows], shapely.points(grid.to_world(pixels + 0.5)))
    holds &= (pixels < (grid.width, grid.height)).all(axis=1)
    entries, sure = subject.manifest.entries, np.zeros(len(labels.valid), bool)
    for row, (x, y) in zip(rows[holds].tolist(), pixels[holds].tolist(), strict=True):
        sure[row] = any(
            0 <= x - e["col"] < size
            and 0 <= y - e["row"] < size
            and "missing" not in e.get("patchmill", ())
            for e in map(entries.__getitem__, near[row])
        )
    return sure


def _why_unmarked(subject: Subject, labels: Snapshot, row: int, patches: list[int]) -> str | None:
    manifest, cause = subject.manifest, UNCOVERED
    for entry in map(manifest.entries.__getitem__, patches):
        window = manifest.window(entry)
        marks = _marks(subject, labels, row, window)
        if (marks & with_imagery(manifest, entry, window.shape)).any():
            return None
        cause = OVER_NO_DATA if marks.any() else cause
    if cause == UNCOVERED and patches:
        is_covered = shapely.union_all(subject.squares(patches)).covers(labels.valid[row])
        return TINY if is_covered else cause
    return cause


def _label_blocks(subject: Subject) -> list[dict[str, object]]:
    block = subject.manifest.target.get("labels") or {}
    return [block, *(block[key] for key in ("before", "after") if key in block)]
