"""Trying scenes side by side, again after a failure, and giving up when nothing works."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing

from ..errors import ServiceError, StoppedError
from ..host import Host
from ..net.client import redact_urls
from ..parallel.progress import Progress
from ..parallel.threads import parallel_map
from .discovery import MatchedScene
from .execution import SceneExecutor

RETRY_PASS_SECONDS = 5.0
MAX_ERROR_LENGTH = 1000
PIXELS_AT_ONCE, MIN_WORKERS, MAX_WORKERS = 40_000_000, 2, 8


class Attempts:
    """`changed(sighting)` is called when a scene has failed, or has had a failure taken back."""

    def __init__(
        self, hands: SceneExecutor, host: Host, changed: Callable[[MatchedScene], None]
    ) -> None:
        provider, self._seats = hands.context.provider, hands.slots
        self._request, self._client = hands.context.request, provider.client
        self._host, self._on_change = host, changed
        self.failures: Counter[str] = Counter()  # by key
        self.errors: dict[str, str] = {}
        self._consecutive_failures: list[MatchedScene] = []

    def is_exhausted(self, sighting: MatchedScene) -> bool:
        return self.failures[sighting.key] >= self._request.max_attempts

    def run(
        self, work: Callable[[MatchedScene], None], sightings: Sequence[MatchedScene], unit: str
    ) -> None:
        """Return when each scene has either worked or used up its attempts."""

        def attempt(
            sighting: MatchedScene, _stop: object
        ) -> tuple[MatchedScene, ServiceError | None]:
            try:
                work(sighting)
            except ServiceError as error:
                return sighting, error
            return sighting, None

        due = [sighting for sighting in sightings if not self.is_exhausted(sighting)]
        progress, is_first_pass = Progress(self._host, len(due), unit), True
        while due:
            results = parallel_map(
                attempt, due, self._host, self._workers(due), ordered=False, stop=self._client.stop
            )
            due = []
            with closing(results):
                for sighting, error in results:
                    self._count(sighting, error, is_first_pass=is_first_pass)
                    if error and not self.is_exhausted(sighting):
                        due.append(sighting)
                    else:
                        progress.advance()
            is_first_pass = False
            self._client.sleep(RETRY_PASS_SECONDS * bool(due))

    def _workers(self, sightings: Sequence[MatchedScene]) -> int:
        """A small area waits on the network; a large one is bound by cores and memory."""
        if self._seats:
            return min(self._seats, self._request.workers or self._seats)
        pixels = max(sighting.grid.grid.window.area for sighting in sightings)
        return self._request.workers or min(max(PIXELS_AT_ONCE // pixels, MIN_WORKERS), MAX_WORKERS)

    def _count(
        self, sighting: MatchedScene, error: ServiceError | None, *, is_first_pass: bool
    ) -> None:
        if error is None:
            self._consecutive_failures.clear()
            return
        self.failures[sighting.key] += 1
        self.errors[sighting.key] = redact_urls(str(error))[:MAX_ERROR_LENGTH]
        self._on_change(sighting)
        self._consecutive_failures += [sighting] * is_first_pass
        if 0 < self._request.max_consecutive_failures <= len(self._consecutive_failures):
            for blameless in self._consecutive_failures:
                self.failures[blameless.key] -= 1
                self._on_change(blameless)
            raise StoppedError(
                f"{len(self._consecutive_failures)} scenes failed in a row, so the service or the "
                "connection seems to be down. Run the same job again later. The last: "
                f"{sighting.scene.id}, {self.errors[sighting.key]}."
            )
