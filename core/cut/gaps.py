"""The places where a dataset lacks imagery because a tile failed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from .. import crs
from ..dataset.manifest import Manifest
from ..errors import ServiceError, pluralize
from ..formats.json_schema import EXTENSION_KEY
from ..grid import Array, Grid, Window
from ..raster.gaps import RESUME_HINT, Gap
from ..raster.warp import footprint
from .job import JobResult
from .plan import DatasetPlan

GAPS = "gaps"  # a key of ours in the manifest: a row, column, height, width and problem for each
DENIED = re.compile("HTTP 40[13]")
IF_NOT_DENIED = (
    "If the server is busy, try later or lower imagery.max_connections; if it has no such tiles, "
    "try larger pixels, or set imagery.policy to ignore."
)
Gaps = dict[Window, Gap]


def newly_failed(
    results: Iterable[JobResult], plan: DatasetPlan, known: Iterable[Window] = ()
) -> Gaps:
    found = {_window(gap.grid, plan.grid): gap for result in results for gap in result.gaps}
    return {window: found[window] for window in sorted(found.keys() - known)}


def recorded(manifest: Manifest, shift: tuple[int, int] = (0, 0)) -> list[Window]:
    return [Window.from_list(row[:4]).shifted(*shift) for row in manifest.extension.get(GAPS, ())]


def record(manifest: Manifest, gaps: Gaps) -> None:
    rows = (
        {Window.from_list(row[:4]): row[4] for row in manifest.extension.get(GAPS, ())}
        if gaps
        else {}
    )
    if rows := rows | {window: gap.problem for window, gap in gaps.items()}:
        manifest.header[EXTENSION_KEY][GAPS] = [[*window, rows[window]] for window in sorted(rows)]


def require_few(gaps: Gaps, plan: DatasetPlan, chunk: Array) -> None:
    if not gaps:
        return
    whole = plan.window_of(chunk).intersection(plan.grid.window)
    inside = {window: gap for window, gap in gaps.items() if window.intersection(whole).area}
    share = min(sum(window.intersection(whole).area for window in inside) / whole.area, 1)
    if failed := next((gap for gap in inside.values() if share > gap.tolerance), None):
        advice = "Check the login or key." if DENIED.search(failed.problem) else IF_NOT_DENIED
        raise ServiceError(
            f"Too many tiles failed: {share:.1%} of a chunk, where {failed.tolerance:.1%} may. "
            f"For one, {failed.problem}. {advice} {RESUME_HINT}"
        )


def require_none_under(gaps: Gaps, places: Sequence[tuple[int, int]], plan: DatasetPlan) -> None:
    """A patch that is cut again must not lose the pixels that it had."""
    anchors, size = np.reshape(places if gaps else [], (-1, 2)), plan.recipe.sampler.patch_size
    for window, gap in gaps.items():
        corners = np.array([window[:2], (window.bottom, window.right)])
        if ((anchors + size > corners[0]) & (anchors < corners[1])).all(axis=1).any():
            raise ServiceError(
                f"The {gap.problem}, and a patch of the dataset needs it again. {RESUME_HINT}"
            )


def warnings(manifest: Manifest) -> Iterator[str]:
    if rows := manifest.extension.get(GAPS):
        yield (
            f"{pluralize(len(rows), 'tile')} failed; for one, {rows[0][4]}. Those pixels count as "
            "missing. Run the same job again to fill them in."
        )


def _window(own: Grid, grid: Grid) -> Window:
    return (
        grid.window_covering(own.bounds) if crs.is_same(own.crs, grid.crs) else footprint(own, grid)
    )
