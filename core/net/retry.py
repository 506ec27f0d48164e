"""Retrying work after a transient failure."""

from collections.abc import Callable
from typing import TypeVar

from ..errors import ServiceError
from ..parallel.threads import Waiter

Result = TypeVar("Result")

RETRY_WAITS = (1.0, 2.0, 4.0)  # seconds
MAX_RETRY_AFTER = 300.0


class TransientError(ServiceError):
    """A failure that may not happen on the next attempt."""

    retry_after = 0.0  # the seconds that the server asks us to wait


def retry(
    work: Callable[[], Result],
    waiter: Waiter,
    *,
    on: type[ServiceError] = TransientError,
    rounds: int = 1,
) -> Result:
    """Return `work()`, retrying on errors of type `on`. The waits are repeated `rounds` times.

    The last failure is raised as a plain ServiceError, so that nested retries do not multiply.
    """
    waits = iter(RETRY_WAITS * rounds)
    while True:
        try:
            return work()
        except on as error:
            seconds = next(waits, None)
            retry_after = error.retry_after if isinstance(error, TransientError) else 0
            if seconds is None or retry_after > MAX_RETRY_AFTER:
                raise ServiceError(str(error), error.status) from None
        waiter.sleep(max(seconds, retry_after))
