"""Record imagery that a server failed to deliver, so that a later run can fill it in.

A source records a gap in a context variable of the reading thread, so the sources that wrap it need
not pass gaps on.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ..errors import RESUME_HINT, ServiceError
from ..grid import Grid


class Gap(NamedTuple):
    """An area that could not be read, and why."""

    grid: Grid
    problem: str
    tolerance: float  # the run stops if gaps exceed this fraction of a chunk (its unit of work)
    status: int | None = None  # the HTTP status code, if the server responded


_current_gaps: ContextVar[list[Gap] | None] = ContextVar("gaps", default=None)


def record(gap: Gap) -> None:
    """Record a gap on this thread, or raise a ServiceError if none is tolerated."""
    if gap.tolerance == 0:
        raise ServiceError(f"The {gap.problem}, and no tile may fail. {RESUME_HINT}")
    if (gaps := _current_gaps.get()) is not None:
        gaps.append(gap)


@contextmanager
def recording(gaps: list[Gap]) -> Iterator[None]:
    """Append the gaps recorded on this thread to `gaps`."""
    token = _current_gaps.set(gaps)
    try:
        yield
    finally:
        _current_gaps.reset(token)
