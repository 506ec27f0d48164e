"""Running a plan's jobs on threads, or on a Dask cluster."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import RecipeError
from ..host import Host
from ..parallel.executor import open_executor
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
    """Yield the jobs' results in order. The jobs write to `folder`."""
    with open_executor(plan.imagery, host, folder) as executor:

        def run(job: PatchJob, stop: threading.Event) -> JobResult:
            # The imagery is the executor's state, so that a worker unpickles it only once.
            return executor.run(_run_job, replace(job, imagery=()), stop)

        # Each slot of a cluster has one job running and one on its way.
        yield from parallel_map(run, jobs, host, 2 * executor.slots)


def _run_job(imagery: Sequence[AlignedSource], job: PatchJob, stop: threading.Event) -> JobResult:
    return replace(job, imagery=imagery).run(stop)
