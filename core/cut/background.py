"""`sampler.background_ratio`: limiting the share of patches that hold no label.

A position is the row and column of a patch's top-left pixel. `indices` refer to `plan.positions`.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping
from dataclasses import replace
from random import Random

import numpy as np

from ..grid import Array
from ..host import Host
from ..parallel.threads import parallel_map
from ..report import Reason
from .job import PatchJob, StoredImages
from .plan import DatasetPlan

# Steps of the R2 low-discrepancy sequence. The n patches that it ranks first are evenly spread.
R2_STEPS = (0.7548776662466927, 0.5698402909980532)
MIN_BATCH = 8


def cap_background(plan: DatasetPlan, host: Host) -> DatasetPlan:
    """Return the plan without the background patches that exceed the ratio."""
    surplus = surplus_background(plan, host, {}, {})
    if not len(surplus):
        return plan
    plan.report.add(Reason.PATCHES_OF_BACKGROUND, len(surplus))
    is_kept = ~np.isin(np.arange(len(plan.positions)), surplus)
    chunks = (chunk[is_kept[chunk]] for chunk in plan.chunks)
    return replace(plan, chunks=[chunk for chunk in chunks if len(chunk)])


def surplus_background(
    plan: DatasetPlan, host: Host, accepted: Mapping[int, bool], stored: StoredImages
) -> Array:
    """Return the indices of the positions that exceed the ratio, after all other filters.

    The keys of `accepted` are the indices that are known to pass those filters. Each value says
    whether that patch holds a label.
    """
    ratio = plan.recipe.sampler.background_ratio
    if ratio == 1:
        return np.zeros(0, int)
    unchecked = np.setdiff1d(np.arange(len(plan.positions)), list(accepted))
    candidates = run_filters(plan, unchecked, host, None)
    with_labels = np.array([index for index, has_label in candidates.items() if has_label], int)
    passing = {**accepted, **run_filters(plan, with_labels, host, stored)}
    quota = math.floor(sum(passing.values()) * ratio / (1 - ratio) + 1e-9)

    has_labels = candidates | passing
    background = np.array([index for index in has_labels if not has_labels[index]], int)
    queue: Array = background[np.lexsort((background, _ranks(plan, background)))]
    while quota and len(queue):  # read only as many patches as it takes to fill the quota
        batch = queue[: max(quota, MIN_BATCH)].tolist()
        passing |= run_filters(plan, np.setdiff1d(batch, list(passing)), host, stored)
        selected = np.flatnonzero([index in passing for index in batch])[:quota]
        quota -= len(selected)
        queue = queue[len(batch) if quota else selected[-1] + 1 :]
    return queue


def run_filters(
    plan: DatasetPlan, indices: Array, host: Host, stored: StoredImages | None
) -> dict[int, bool]:
    """Return the positions that pass the filters, and whether each holds a label.

    If `stored` is None, only the labels are checked, and no imagery is read.
    """

    def run(job: PatchJob, stop: threading.Event) -> dict[int, bool]:
        if stored is None:
            return job.prefilter()
        cuts = replace(job, layout=None).run(stop).cuts
        return {cut.position_index: cut.is_labelled for cut in cuts}

    results = parallel_map(run, plan.jobs_for(indices, None, stored or {}), host)
    return {index: has_label for result in results for index, has_label in result.items()}


def _ranks(plan: DatasetPlan, indices: Array) -> Array:
    """Rank patches by map coordinates, so that an update selects mostly the same patches."""
    sampler, (x, y) = plan.recipe.sampler, plan.grid.to_pixels(np.zeros((1, 2)))[0]
    grid_indices = (plan.positions[indices] - np.floor([y + 0.25, x + 0.25])) // sampler.step
    return np.asarray((grid_indices @ R2_STEPS + Random(sampler.random_seed).random()) % 1)  # nosec B311
