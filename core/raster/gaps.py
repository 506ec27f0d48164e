"""Imagery that a server failed to give. It is missing for now, and a later run may get it.

A source notes a gap on the thread that reads it, so no wrapper in between need know of gaps.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ..errors import ServiceError
from ..grid import Grid

RESUME_HINT = "What was finished is kept, so the same job can be run again."


class Gap(NamedTuple):
    grid: Grid
    problem: str
    tolerance: float  # the share of a chunk that such gaps may take


_noted: ContextVar[list[Gap] | None] = ContextVar("gaps", default=None)


def record(gap: Gap) -> None:
    if gap.tolerance == 0:
        raise ServiceError(f"The {gap.problem}, and no tile may fail. {RESUME_HINT}")
    if (noted := _noted.get()) is not None:
        noted.append(gap)


@contextmanager
def recording(found: list[Gap]) -> Iterator[None]:
    token = _noted.set(found)
    try:
        yield
    finally:
        _noted.reset(token)
