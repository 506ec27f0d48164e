"""Running the work on each scene, in this process or on a Dask cluster."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ..host import Host
from ..parallel.executor import Executor, open_executor
from ..report import Report
from .remote_bands import FetchContext

Result = TypeVar("Result")


class SceneExecutor:
    """An executor that also brings back the warnings of each scene."""

    def __init__(self, executor: Executor[FetchContext]) -> None:
        self._executor, self.context, self.slots = executor, executor.state, executor.slots

    def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Return `work(*arguments, context)`."""
        task, stop = partial(work, *arguments), self.context.provider.client.stop
        outcome: tuple[Result, Report] = self._executor.run(_run_with_own_report, task, stop)
        result, report = outcome
        self.context.report.merge(report)
        return result


@contextmanager
def open_scene_executor(context: FetchContext, host: Host) -> Iterator[SceneExecutor]:
    provider = context.provider
    if host.scheduler:
        provider.share_with_workers(context.scratch)
    with open_executor(context, host, context.scratch, provider.connections) as executor:
        yield SceneExecutor(executor)


def _run_with_own_report(
    context: FetchContext, task: Callable[[FetchContext], Any], _stop: threading.Event
) -> tuple[Any, Report]:
    report = Report()
    return task(replace(context, report=report)), report
