"""Capping the share of patches that hold no label."""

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
from .job import Known, PatchJob
from .plan import DatasetPlan

# The R2 sequence: however many of its smallest values are taken, they lie evenly over a lattice.
SPREADING = (0.7548776662466927, 0.5698402909980532)
LEAST_BATCH = 8


def surplus_background(
    plan: DatasetPlan, host: Host, judged: Mapping[int, bool], known: Known
) -> Array:
    """Return the anchors that the cap leaves out. It comes after all other filters.

    `judged` has the anchors that are known to pass those, with whether each holds a label.
    """
    ratio = plan.recipe.sampler.background_ratio
    if ratio == 1:
        return np.zeros(0, int)
    open_anchors = np.setdiff1d(np.arange(len(plan.anchors)), list(judged))
    hopeful = _passing(plan, open_anchors, host, None)
    with_labels = np.array([n for n, is_labelled in hopeful.items() if is_labelled], int)
    passed = {**judged, **_passing(plan, with_labels, host, known)}
    room = math.floor(sum(passed.values()) * ratio / (1 - ratio) + 1e-9)

    empty = np.array([n for n, is_labelled in (hopeful | passed).items() if not is_labelled], int)
    waiting: Array = empty[np.lexsort((empty, _ranks(plan, empty)))]
    while room and len(waiting):  # only as many are read as it takes
        batch = waiting[: max(room, LEAST_BATCH)].tolist()
        passed |= _passing(plan, np.setdiff1d(batch, list(passed)), host, known)
        places = np.flatnonzero([number in passed for number in batch])[:room]
        room -= len(places)
        waiting = waiting[len(batch) if room else places[-1] + 1 :]
    return waiting


def capped(plan: DatasetPlan, host: Host) -> DatasetPlan:
    surplus = surplus_background(plan, host, {}, {})
    if not len(surplus):
        return plan
    plan.report.add(Reason.PATCHES_OF_BACKGROUND, len(surplus))
    is_wanted = ~np.isin(np.arange(len(plan.anchors)), surplus)
    chunks = (chunk[is_wanted[chunk]] for chunk in plan.chunks)
    return replace(plan, chunks=[chunk for chunk in chunks if len(chunk)])


def _passing(plan: DatasetPlan, numbers: Array, host: Host, known: Known | None) -> dict[int, bool]:
    """Return whether each anchor that passes holds a label. Without `known`, by labels alone."""

    def judge(job: PatchJob, stop: threading.Event) -> dict[int, bool]:
        if known is None:
            return job.prefilter()
        return {cut.anchor: cut.is_labelled for cut in replace(job, layout=None).run(stop).cuts}

    results = parallel_map(judge, plan.jobs_for(numbers, None, known or {}), host)
    return {number: is_labelled for result in results for number, is_labelled in result.items()}


def _ranks(plan: DatasetPlan, numbers: Array) -> Array:
    """A rank belongs to a place on the ground, so that an update keeps most of its choice."""
    sampler, (x, y) = plan.recipe.sampler, plan.grid.to_pixels(np.zeros((1, 2)))[0]
    cells = (plan.anchors[numbers] - np.floor([y + 0.25, x + 0.25])) // sampler.step
    return np.asarray((cells @ SPREADING + Random(sampler.random_seed).random()) % 1)  # nosec B311
