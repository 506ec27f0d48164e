"""Running the jobs that cut patches, on threads or on a Dask cluster."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent import futures
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..host import Host
from ..parallel.executor import Executor, open_executor
from ..parallel.threads import parallel_map, run_into_future, worker_count
from ..sources.aligned import AlignedSource
from .job import JobResult, PatchJob


class Workers:
    """Starts threads, or connects to the host's cluster, for one dataset."""

    def run_jobs(
        self, jobs: Iterable[PatchJob], imagery: Sequence[AlignedSource], host: Host, folder: Path
    ) -> Generator[JobResult, None, None]:
        """Yield the results in order. The jobs write to `folder`."""
        with open_executor(imagery, host, folder) as executor:

            def run(job: PatchJob, stop: threading.Event) -> JobResult:
                # The imagery is the executor's state, so that a worker unpickles it only once.
                return executor.run(_run_job, replace(job, imagery=()), stop)

            # Each slot of a cluster has one job running and one queued.
            yield from parallel_map(run, jobs, host, 2 * executor.slots)

    def saver(self) -> futures.Executor:
        """Return the executor that saves the dataset's inputs while its patches are cut."""
        return futures.ThreadPoolExecutor(1)


class SharedWorkers(Workers):
    """One set of workers for many datasets that are made at once, each on a thread of its own.

    A small dataset starts no thread: that, and PROJ's set-up in it, would cost more than its work.
    """

    def __init__(self, executor: Executor[Sequence[AlignedSource]], stop: threading.Event) -> None:
        self.count = 2 * executor.slots or worker_count()
        self._executor, self._stop, self._slots = executor, stop, threading.Semaphore(self.count)

    def run_jobs(
        self, jobs: Iterable[PatchJob], imagery: Sequence[AlignedSource], host: Host, folder: Path
    ) -> Generator[JobResult, None, None]:
        first_jobs = list(islice(jobs := iter(jobs), 2))
        if len(first_jobs) == 1:
            results: Iterable[JobResult] = [self._run(first_jobs[0], self._stop)]
            host.stop_if_cancelled()  # a job that was stopped has only some of its patches
        else:
            results = parallel_map(self._run, chain(first_jobs, jobs), host, self.count)
        yield from results

    def saver(self) -> futures.Executor:
        return _CallingThread()

    def _run(self, job: PatchJob, stop: threading.Event) -> JobResult:
        with self._slots:
            return self._executor.run(_run_job, job, stop)


class _CallingThread(futures.Executor):
    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> futures.Future[Any]:
        run_into_future(future := futures.Future[Any](), partial(fn, *args, **kwargs))
        return future


def _run_job(imagery: Sequence[AlignedSource], job: PatchJob, stop: threading.Event) -> JobResult:
    return replace(job, imagery=imagery or job.imagery).run(stop)
