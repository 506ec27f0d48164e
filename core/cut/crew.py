"""Where a plan's jobs run: on threads, or on a cluster."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import RecipeError
from ..host import Host
from ..sources.aligned import Aligned
from ..workers import in_order
from .job import Job, Result
from .plan import Plan


def require_portable(plan: Plan, host: Host) -> None:
    for profile in (item.source.profile for item in plan.imagery):
        if host.scheduler and profile.kind == "rendered":
            raise RecipeError(
                f"{profile.product_id} is drawn by QGIS, which the workers of a cluster do not "
                "run. Leave the scheduler out, or export the layer to a file."
            )


def results_of(
    jobs: Iterable[Job], plan: Plan, host: Host, folder: Path
) -> Generator[Result, None, None]:
    """Yield the jobs' results in order. They write to `folder`."""
    if not host.scheduler:
        yield from in_order(Job.run, jobs, host)
        return
    from ..cluster import joined
    from ..parcels import Parcel

    with joined(host.scheduler, folder) as cluster:
        imagery = Parcel.of(plan.imagery, cluster.processes)

        def send(job: Job, stop: threading.Event) -> Result:
            return cluster.run(run_with, imagery, replace(job, imagery=()), stop)

        yield from in_order(send, jobs, host, 2 * cluster.seats)  # one to work on, one on its way


def run_with(imagery: Sequence[Aligned], job: Job, stop: threading.Event) -> Result:
    return replace(job, imagery=imagery).run(stop)
