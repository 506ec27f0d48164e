"""Where a plan's jobs run: on threads, or on a cluster."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import RecipeError
from ..host import Host
from ..parallel.threads import parallel_map
from ..sources.aligned import AlignedSource
from .job import JobResult, PatchJob
from .plan import DatasetPlan


def check_cluster_support(plan: DatasetPlan, host: Host) -> None:
    for block, item in zip(plan.recipe.imagery, plan.imagery, strict=True):
        if host.scheduler and block.needs_qgis:
            profile = item.source.profile
            raise RecipeError(
                f"{profile.product_id} is drawn by QGIS, which the workers of a cluster do not "
                "run. Leave the scheduler out, or export the layer to a file."
            )


def run_jobs(
    jobs: Iterable[PatchJob], plan: DatasetPlan, host: Host, folder: Path
) -> Generator[JobResult, None, None]:
    """Yield the jobs' results in order. They write to `folder`."""
    if not host.scheduler:
        yield from parallel_map(PatchJob.run, jobs, host)
        return
    from ..parallel.executor import joined
    from ..parallel.pickling import PickledState

    with joined(host.scheduler, folder) as cluster:
        imagery = PickledState.of(plan.imagery, cluster.processes)

        def send(job: PatchJob, stop: threading.Event) -> JobResult:
            return cluster.run(run_with, imagery, replace(job, imagery=()), stop)

        yield from parallel_map(
            send, jobs, host, 2 * cluster.seats
        )  # one to work on, one on its way


def run_with(imagery: Sequence[AlignedSource], job: PatchJob, stop: threading.Event) -> JobResult:
    return replace(job, imagery=imagery).run(stop)
