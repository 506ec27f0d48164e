"""Retrying work: a few times after a bad reply, and for minutes while a service is unavailable."""

import math
import os
import re
import time
from collections.abc import Callable
from itertools import count
from typing import TypeVar

from ..errors import OutageError, PassingError, RecipeError, ServiceError
from ..host import Host, format_duration
from ..parallel.threads import Waiter

Result = TypeVar("Result")

RETRY_WAITS = (1.0, 2.0, 4.0)  # seconds; every transient failure gets these
# The waits that follow do not grow, since a failing service often answers some of its requests.
OUTAGE_WAIT = 10.0
MINUTES_VARIABLE, DEFAULT_MINUTES = "PATCHMILL_RETRY_MINUTES", 5
MAX_RETRY_AFTER = 300.0
NOTICE_SECONDS = 3.0  # the least time between two notices, since many threads may be waiting
AFTER_HOST = re.compile(r"(://[^/\s]+)/\S*")


class TransientError(ServiceError):
    """A failure that may not happen on the next attempt, such as a damaged reply."""


class UnavailableError(TransientError):
    """The service is busy, failing or out of reach, which can last for minutes."""

    retry_after = 0.0  # the seconds that the server asks us to wait


class UnreachableError(UnavailableError):
    """No connection was made. If nothing has answered yet, the address is probably wrong."""


class Retrier(Waiter):
    """Retries the work of one job's threads, and has the host show why they wait."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.quick_waits: tuple[float, ...] = RETRY_WAITS
        self.outage_seconds = _outage_seconds() if host.waits_out_outages else 0
        self._has_connected = False
        # Once one request has waited in vain, the others do not, until a retry succeeds again.
        # Otherwise each tile or scene of a service that is down would take minutes to fail.
        self._has_given_up = False
        self._last_notice = -math.inf

    def retry(self, work: Callable[[], Result], on: type[ServiceError] = TransientError) -> Result:
        """Return `work()`, retrying on errors of type `on`.

        The error that ends it is no TransientError, so that nested retries do not multiply.
        """
        waited, failures = 0.0, count()
        while True:
            try:
                result = work()
            except on as error:
                seconds = self._next_wait(error, next(failures), waited)
                if seconds is None:
                    raise _final_error(error) from None
                self._show_wait(error, seconds)
            else:
                self._has_connected = True
                if waited:
                    self._has_given_up = False
                return result
            self.sleep(seconds)
            waited += seconds

    def _next_wait(self, error: ServiceError, earlier_failures: int, waited: float) -> float | None:
        """Return the seconds to wait after a failure, or None to give up."""
        retry_after = error.retry_after if isinstance(error, UnavailableError) else 0
        if not isinstance(error, UnreachableError):
            self._has_connected = True
        if retry_after > MAX_RETRY_AFTER:
            return None
        if earlier_failures < len(self.quick_waits):
            return max(self.quick_waits[earlier_failures], retry_after)
        if not isinstance(error, UnavailableError) or not self._has_connected or self._has_given_up:
            return None
        if waited >= self.outage_seconds:
            self._has_given_up = True
            return None
        return max(OUTAGE_WAIT, retry_after)

    def _show_wait(self, error: ServiceError, seconds: float) -> None:
        if seconds > 1 and time.monotonic() - self._last_notice > NOTICE_SECONDS:
            self._last_notice = time.monotonic()
            problem = AFTER_HOST.sub(r"\1", str(error))  # a path can hold an API key
            self.host.show_wait(f"Trying again in {format_duration(seconds)}: {problem}.")


def _final_error(error: ServiceError) -> ServiceError:
    """Return the error to raise in place of one that retrying has not mended."""
    if isinstance(error, TransientError):
        kind = OutageError if isinstance(error, UnavailableError) else PassingError
        return kind(str(error), error.status)
    return ServiceError(str(error), error.status)


def _outage_seconds() -> int:
    minutes = os.environ.get(MINUTES_VARIABLE, "").strip() or str(DEFAULT_MINUTES)
    if not minutes.isdecimal():
        raise RecipeError(f"{MINUTES_VARIABLE} must be a whole number, not '{minutes}'.")
    return 60 * int(minutes)
