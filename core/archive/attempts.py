"""Processing scenes in parallel with retries, and stopping if the service is down."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing

from ..errors import PassingError, ServiceError, StoppedError
from ..host import Host
from ..net.client import redact_urls
from ..parallel.executor import Executor
from ..parallel.progress import Progress
from ..parallel.threads import parallel_map
from .batches import SceneTask, make_batches, run_batch
from .discovery import MatchedScene
from .remote_bands import FetchContext
from .store import Row

RETRY_PASS_SECONDS = 5.0
MAX_ERROR_LENGTH = 1000
PIXEL_BUDGET = 40_000_000  # summed over the scenes in progress
MIN_WORKERS, MAX_WORKERS = 2, 8

Attempt = tuple[MatchedScene, ServiceError | None]


class RetryRunner:
    """Runs work on scenes with retries, and calls `on_change` when a failure count changes."""

    def __init__(
        self,
        executor: Executor[FetchContext],
        host: Host,
        on_change: Callable[[MatchedScene], None],
    ) -> None:
        self._request, self._client = executor.state.request, executor.state.provider.client
        self._executor, self._cluster_slots = executor, executor.slots
        self._host, self._on_change = host, on_change
        self.failures: Counter[str] = Counter()  # by scene key, over all runs
        # Failures that were not the scene's fault. They use up attempts for this run only.
        self._passing_failures: Counter[str] = Counter()
        self.errors: dict[str, str] = {}
        self._consecutive_failures: list[tuple[MatchedScene, Counter[str]]] = []

    def has_failed(self, match: MatchedScene) -> bool:
        return self.failures[match.key] + self._passing_failures[match.key] > 0

    def _is_exhausted(self, match: MatchedScene) -> bool:
        return (
            self.failures[match.key] + self._passing_failures[match.key]
            >= self._request.max_attempts
        )

    def run(
        self,
        task: Callable[[MatchedScene], SceneTask],
        on_result: Callable[[MatchedScene, Row], None],
        matches: Sequence[MatchedScene],
        unit: str,
    ) -> None:
        """Run each scene's task, here or on Dask, until it succeeds or has no attempts left."""
        context = self._executor.state

        def attempt(batch: list[MatchedScene], _stop: object) -> list[Attempt]:
            outcomes, report = self._executor.run(
                run_batch, list(map(task, batch)), self._client.stop
            )
            context.report.merge(report)
            attempts: list[Attempt] = []
            for match, outcome in zip(batch, outcomes, strict=True):
                if not isinstance(outcome, ServiceError):
                    on_result(match, outcome)
                attempts.append((match, outcome if isinstance(outcome, ServiceError) else None))
            return attempts

        pending = [match for match in matches if not self._is_exhausted(match)]
        progress, is_first_pass = Progress(self._host, len(pending), unit), True
        while pending:
            workers, stop = self._worker_count(pending), self._client.stop
            batches = make_batches(pending, context.provider)
            results = parallel_map(attempt, batches, self._host, workers, ordered=False, stop=stop)
            pending = []
            with closing(results):
                for attempts in results:
                    for match, error in attempts:
                        self._record_result(match, error, is_first_pass=is_first_pass)
                    retries = [m for m, error in attempts if error and not self._is_exhausted(m)]
                    pending += retries
                    if finished := len(attempts) - len(retries):
                        progress.advance(finished)
            is_first_pass = False
            self._client.sleep(RETRY_PASS_SECONDS if pending else 0)

    def _worker_count(self, matches: Sequence[MatchedScene]) -> int:
        """Return how many scenes to work on at once.

        Small areas are limited by the network, and large ones by cores and memory.
        """
        if self._cluster_slots:
            return min(self._cluster_slots, self._request.workers or self._cluster_slots)
        pixels = max(match.grid.grid.window.area for match in matches)
        return self._request.workers or min(max(PIXEL_BUDGET // pixels, MIN_WORKERS), MAX_WORKERS)

    def _record_result(
        self, match: MatchedScene, error: ServiceError | None, *, is_first_pass: bool
    ) -> None:
        if error is None:
            self._consecutive_failures.clear()
            return
        counts = self._passing_failures if isinstance(error, PassingError) else self.failures
        counts[match.key] += 1
        self.errors[match.key] = redact_urls(str(error))[:MAX_ERROR_LENGTH]
        self._on_change(match)
        if is_first_pass:  # a retry pass holds only scenes that have already failed
            self._consecutive_failures.append((match, counts))
        # Sites share scenes, so a scene that fails for many counts once.
        scene_count = len({failed.scene for failed, _ in self._consecutive_failures})
        if 0 < self._request.max_consecutive_failures <= scene_count:
            for failed, counted_in in self._consecutive_failures:  # none was the scene's fault
                counted_in[failed.key] -= 1
                self._on_change(failed)
            raise StoppedError(
                f"{scene_count} scenes failed in a row, so the service or the "
                "connection seems to be down. Run the same job again later. The last: "
                f"{match.scene.id}, {self.errors[match.key]}."
            )
