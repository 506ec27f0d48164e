"""Gaps: the windows where a dataset lacks imagery because a web tile failed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from http import HTTPStatus

import numpy as np

from .. import crs
from ..dataset.manifest import Manifest
from ..errors import RESUME_HINT, ServiceError, pluralize
from ..grid import Array, Grid, Window
from ..raster.gaps import Gap
from ..raster.warp import footprint
from .job import JobResult
from .plan import DatasetPlan

Gaps = dict[Window, Gap]
ACCESS_DENIED = HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN
SERVER_ADVICE = (
    "If the server is busy, try later or lower imagery.max_connections; if it has no such tiles, "
    "try larger pixels, or set imagery.policy to ignore."
)


def collect(results: Iterable[JobResult], plan: DatasetPlan, skip: Iterable[Window] = ()) -> Gaps:
    """Return the jobs' gaps by window of the plan's grid, except those in `skip`."""
    by_window = {
        _tile_window(gap.grid, plan.grid): gap for result in results for gap in result.gaps
    }
    return {window: by_window[window] for window in sorted(by_window.keys() - skip)}


def recorded(manifest: Manifest) -> dict[Window, str]:
    """Return the window and the error message of each gap in a manifest."""
    return {Window.from_list(row[:4]): row[4] for row in manifest.extension.gaps}


def record(manifest: Manifest, gaps: Gaps) -> None:
    """Add gaps to a manifest."""
    if gaps:
        problems = recorded(manifest) | {window: gap.problem for window, gap in gaps.items()}
        manifest.extension.gaps = [[*window, problems[window]] for window in sorted(problems)]


def check_tolerance(gaps: Gaps, plan: DatasetPlan, chunk: Array) -> None:
    """Raise if gaps cover more of a chunk than the imagery's policy allows."""
    if not gaps:
        return
    extent = plan.window_of(chunk).intersection(plan.grid.window)
    overlapping = {window: gap for window, gap in gaps.items() if window.intersection(extent).area}
    share = min(sum(window.intersection(extent).area for window in overlapping) / extent.area, 1)
    if failed_gap := next((gap for gap in overlapping.values() if share > gap.tolerance), None):
        advice = "Check the login or key." if failed_gap.status in ACCESS_DENIED else SERVER_ADVICE
        raise ServiceError(
            f"Too many tiles failed: {share:.1%} of a chunk, and the limit is "
            f"{failed_gap.tolerance:.1%}. For example, {failed_gap.problem}. {advice} {RESUME_HINT}"
        )


def check_existing_patches(
    gaps: Gaps, positions: Sequence[Sequence[int]], plan: DatasetPlan
) -> None:
    """Raise if a gap touches an existing patch, which would lose pixels if it were cut again."""
    starts, size = np.reshape(positions if gaps else [], (-1, 2)), plan.recipe.sampler.patch_size
    for window, gap in gaps.items():
        top_left, bottom_right = (window.row, window.col), (window.bottom, window.right)
        if ((starts + size > top_left) & (starts < bottom_right)).all(axis=1).any():
            raise ServiceError(
                f"The {gap.problem}, and a patch of the dataset needs it again. {RESUME_HINT}"
            )


def warnings(manifest: Manifest) -> list[str]:
    """Return a warning about the failed tiles that a manifest records, if there are any."""
    if not (problems := list(recorded(manifest).values())):
        return []
    summary = f"{pluralize(len(problems), 'tile')} failed; for example, {problems[0]}."
    return [f"{summary} Those pixels count as missing. Run the same job again to fill them in."]


def _tile_window(tile: Grid, grid: Grid) -> Window:
    """Return the window of `grid` that a tile covers."""
    if crs.is_same(tile.crs, grid.crs):
        return grid.window_covering(tile.bounds)
    return footprint(tile, grid)
