"""Divide the time that an archive covers into the steps of a time stack.

A season is the part of each year that was fetched, which may span New Year. Only the step called
"season" means three calendar months.
"""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from itertools import groupby
from typing import Any

from ...archive.time_windows import TimeWindow, period_start, recorded_windows, split_by_period
from ...raster.time_series import Step

STEP_DAYS = {"week": 7, "month": 30, "season": 90, "year": 365}


def fetched_windows(manifest: dict[str, Any], days: Sequence[date]) -> list[TimeWindow]:
    """Return the time windows that a manifest records, or else the calendar years of `days`."""
    years = split_by_period(min(days), max(days), "year")
    return recorded_windows(manifest) or [TimeWindow(year[0].year, *year, "") for year in years]


def make_steps(windows: Sequence[TimeWindow], start: date, end: date, length: str) -> list[Step]:
    """Return the steps from `start` to `end` that overlap a window."""
    start, end = max(start, windows[0].start), min(end, windows[-1].end)
    steps = []
    for name, first, last in _periods(windows, start, end, length):
        years = [w.season_year for w in windows if w.start <= last and first <= w.end]
        if years and first <= last:
            steps.append(Step(name, first, last, years[0]))
    return steps


def _periods(
    windows: Sequence[TimeWindow], start: date, end: date, length: str
) -> Iterator[tuple[str, date, date]]:
    """Yield the name, first day and last day of each period."""
    if length == "year":
        for year, group in groupby(windows, lambda window: window.season_year):
            season = list(group)
            yield str(year), max(season[0].start, start), min(season[-1].end, end)
    elif length == "week":
        for first in (start + timedelta(days) for days in range(0, (end - start).days + 1, 7)):
            yield str(first), first, first + timedelta(6)
    else:
        for first, last in split_by_period(start, end, length):
            yield f"{period_start(first, length):%Y-%m}", first, last
