"""Work on an existing Dask cluster, whose workers share the output folder with us."""

from __future__ import annotations

import logging
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from ..errors import CancelledError, PatchmillError, RecipeError, StoppedError, join_names
from ..host import CANCELLED
from ..version import version
from .pickling import PickledState, unpacked
from .threads import POLL_SECONDS, is_stop_requested, using_stop_event

Result = TypeVar("Result")

CONNECT_SECONDS, WATCH_SECONDS = 10, 0.25
SIGN_PREFIX = ".cluster-"
GO_ON = "What was finished is kept, so the same job can be run again."

_unpacking = threading.Lock()


class Cluster:
    def __init__(self, client: Any, sign: Path) -> None:
        """A worker goes on for as long as it sees the file `sign`."""
        self._client, self._sign = client, sign
        threads = client.nthreads()
        self.processes, self.seats = len(threads), sum(threads.values())

    def run(
        self, work: Callable[..., Result], shared: PickledState, own: Any, stop: threading.Event
    ) -> Result:
        """Return `work(shared's content, own, its stop)`. If its worker dies, another does it."""
        from distributed import KilledWorker

        done, own = threading.Event(), PickledState.of(own, 1)
        future = self._client.submit(_on_a_worker, work, shared, own, self._sign, pure=False)
        future.add_done_callback(lambda _: done.set())
        while not done.wait(POLL_SECONDS) and self._client.status == "running":
            if stop.is_set() or is_stop_requested():
                raise CancelledError(CANCELLED)
        if future.status not in ("finished", "error"):
            raise StoppedError(f"The Dask scheduler has gone. {GO_ON}")
        try:
            result: Result | PatchmillError | OSError = future.result()
        except KilledWorker:
            raise StoppedError(
                f"Several workers died on one piece of work, perhaps for want of memory. {GO_ON}"
            ) from None
        if isinstance(result, PatchmillError | OSError):
            raise result
        return result


@contextmanager
def joined(address: str, folder: Path) -> Iterator[Cluster]:
    """`folder` is one that only this run writes to."""
    for old in folder.glob(f"{SIGN_PREFIX}*"):  # which stops what a killed run left at work
        old.unlink()
    with _connected(address) as client:
        (sign := folder / f"{SIGN_PREFIX}{uuid.uuid4().hex}").touch()
        try:
            _check_workers(client, sign, address)
            yield Cluster(client, sign)
        finally:
            sign.unlink(missing_ok=True)


def _connected(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise RecipeError(
            "A scheduler needs the Python package distributed: pip install distributed."
        ) from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # we say what went wrong
    try:
        return Client(address.strip(), timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise RecipeError(
            f"No Dask scheduler answers at {address}. Give its address as in tcp://host:8786."
        ) from None


def _check_workers(client: Any, sign: Path, address: str) -> None:
    def look(path: str) -> tuple[str | None, bool]:  # it is sent whole, so needs no Patchmill
        from importlib import import_module

        with suppress(ImportError):
            return import_module("patchmill.core.version").version(), Path(path).exists()
        return None, True

    if not (found := client.run(look, str(sign))):
        raise RecipeError(f"The scheduler at {address} has no workers.")
    if others := [name for name, (its, _) in found.items() if its != version()]:
        raise RecipeError(f"Install Patchmill {version()} for the workers {join_names(others, 5)}.")
    if blind := [name for name, (_, sees) in found.items() if not sees]:
        raise RecipeError(
            f"The workers {join_names(blind, 5)} do not see {sign.parent}. They need the inputs and "
            "the output in a shared folder, under the same path."
        )


def _on_a_worker(
    work: Callable[..., Any], shared: PickledState, own: PickledState, sign: Path
) -> Any:
    """An error of ours is returned, since Dask would log one that is raised."""
    stop, done = threading.Event(), threading.Event()

    def watch() -> None:
        while not done.wait(WATCH_SECONDS):
            if not sign.exists():
                stop.set()

    if not sign.exists():
        return CancelledError(CANCELLED)
    threading.Thread(target=watch, name="patchmill-watch", daemon=True).start()
    try:
        with _unpacking:
            content = unpacked(shared, sign.name)
        with using_stop_event(stop):
            return work(content, unpacked.__wrapped__(own), stop)
    except (PatchmillError, OSError) as error:
        return error
    finally:
        done.set()
