"""Where a run's scenes are read: here, or on a cluster."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from ..host import Host
from ..report import Report
from .remote_bands import FetchContext

if TYPE_CHECKING:
    from ..parallel.executor import Cluster

Result = TypeVar("Result")


class SceneExecutor:
    slots: int | None = None  # scenes at once, where that is not for the run to choose

    def __init__(self, shop: FetchContext) -> None:
        self.context = shop

    def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Return `work(*arguments, a workshop)`."""
        return work(*arguments, self.context)


class _FarHands(SceneExecutor):
    def __init__(self, shop: FetchContext, cluster: Cluster) -> None:
        from ..parallel.pickling import PickledState

        super().__init__(shop)
        self._cluster, self.slots = cluster, min(cluster.seats, shop.provider.connections)
        shop.provider.share_with_workers(shop.scratch)
        self._parcel = PickledState.of(shop, min(cluster.processes, self.slots))

    def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        stop = self.context.provider.client.stop
        result, report = self._cluster.run(_do_there, self._parcel, (work, arguments), stop)
        self.context.report.merge(report)
        return result  # type: ignore[no-any-return]


@contextmanager
def open_scene_executor(shop: FetchContext, host: Host) -> Iterator[SceneExecutor]:
    if not host.scheduler:
        yield SceneExecutor(shop)
        return
    from ..parallel.executor import joined

    with joined(host.scheduler, shop.scratch) as cluster:
        yield _FarHands(shop, cluster)


def _do_there(shop: FetchContext, order: Any, _stop: threading.Event) -> tuple[Any, Report]:
    (work, arguments), report = order, Report()
    return work(*arguments, replace(shop, report=report)), report
