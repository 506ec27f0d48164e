"""The time windows that a request covers: years, seasons or months.

"Season" has two meanings. `time.season` is the part of each year to fetch, such as 06-01 to 09-15.
The period "season" is three months that start in March, June, September or December.
"""

import calendar
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple

from ..errors import RecipeError
from .settings import Season, Time

NEW_YEAR, MID_YEAR = "01-01", "07-01"
WHOLE_YEAR = Season(start=NEW_YEAR, end="12-31")
DAY = timedelta(days=1)
FIRST_YEAR = 1972


class Days(NamedTuple):
    """A range of days, with both ends included."""

    first: date
    last: date

    def distance_from_middle(self, day: date) -> int:
        return abs((day - self.first) - (self.last - day)).days // 2


class TimeWindow(NamedTuple):
    season_year: int  # the calendar year in which its season, or its year, starts
    start: date
    end: date
    label: str

    def record(self) -> dict[str, Any]:
        record = {"seasonYear": self.season_year, "start": str(self.start), "end": str(self.end)}
        is_whole_year = self.label == str(self.season_year)
        return record if is_whole_year else record | {"label": self.label}


def time_windows(time: Time) -> list[TimeWindow]:
    """Return the windows that the time settings cover, in order and up to today."""
    windows = list(_yearly_windows(time, date.today()))  # noqa: DTZ011 (the local date is intended)
    if not windows:
        raise RecipeError("time: no day up to today lies within these dates and this season.")
    if time.year_start:
        windows = list(_divided_at(time.year_start, windows))
    if time.window == "year":
        return windows
    periods: list[TimeWindow] = []
    for window in windows:
        for start, end in split_by_period(window.start, window.end, time.window):
            is_adjacent = periods and periods[-1].end + DAY == start
            starts_mid_period = period_start(start, time.window) < start
            if is_adjacent and starts_mid_period:  # such as a winter that spans new year
                periods[-1] = periods[-1]._replace(end=end)
            else:
                label = f"{window.season_year if time.season else start.year}-{start.month:02}"
                # A season of 12 months can start and end in the same calendar month.
                if any(period.label == label for period in periods[-13:]):
                    label += f"-{start.year}"
                periods.append(TimeWindow(window.season_year, start, end, label))
    return periods


def implied_year_start(time: Time) -> str | None:
    """Return a `year_start` that keeps a range of dates over New Year whole, if it fits in a year.

    July is preferred to the range's own start, so that a winter can be widened later.
    """
    start, end = time.start_date, time.end_date
    if time.season or not (start and end) or end.year != start.year + 1:
        return None
    first, last = f"{start:%m-%d}", f"{end:%m-%d}"
    if last >= first:
        return None
    return MID_YEAR if last < MID_YEAR <= first else first


def recorded_windows(manifest: dict[str, Any]) -> list[TimeWindow]:
    """Return the windows that an archive's manifest records, in order; none if they are damaged."""
    windows = []
    try:
        for record in manifest["coverage"]["timeWindows"]:
            start, end = (date.fromisoformat(record[key]) for key in ("start", "end"))
            year = int(record.get("seasonYear", start.year))
            windows.append(TimeWindow(year, start, end, str(record.get("label", year))))
    except (KeyError, TypeError, ValueError):
        return []
    return sorted(windows)


def widened(window: TimeWindow, others: Iterable[TimeWindow]) -> TimeWindow:
    """Return a window extended over those of `others` that have its label."""
    same = [window, *(other for other in others if other.label == window.label)]
    return window._replace(start=min(w.start for w in same), end=max(w.end for w in same))


def merge_overlapping(windows: Iterable[TimeWindow]) -> list[TimeWindow]:
    """Return windows in order, with those that share days joined."""
    merged: list[TimeWindow] = []
    for window in sorted(windows, key=lambda window: window.start):
        if merged and window.start <= merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(merged[-1].end, window.end))
        else:
            merged.append(window)
    return merged


def windows_within(windows: Sequence[TimeWindow], days: Days, time: Time) -> list[TimeWindow]:
    """Limit windows to a site's own days. New Year does not divide a range of up to a year."""
    clipped = (
        w._replace(start=max(w.start, days.first), end=min(w.end, days.last)) for w in windows
    )
    kept = [window for window in clipped if window.start <= window.end]
    if kept and time.window == "year" and not time.season and (days.last - days.first).days < 366:
        return [kept[0]._replace(end=kept[-1].end)]
    return kept


def merge_adjacent(windows: Iterable[TimeWindow]) -> list[Days]:
    """Return the days of each run of consecutive or overlapping windows."""
    ranges: list[Days] = []
    for window in sorted(windows, key=lambda window: window.start):
        if ranges and ranges[-1].last + DAY >= window.start:
            ranges[-1] = Days(ranges[-1].first, max(ranges[-1].last, window.end))
        else:
            ranges.append(Days(window.start, window.end))
    return ranges


def period_start(day: date, period: str) -> date:
    """Return the first day of the year, season or month that holds `day`."""
    months_back = {"year": day.month - 1, "season": day.month % 3, "month": 0}[period]
    return _add_months(day, -months_back)


def split_by_period(start: date, end: date, period: str) -> Iterator[tuple[date, date]]:
    """Cut a range of days at each new year, season or month."""
    months = {"year": 12, "season": 3, "month": 1}[period]
    while start <= end:
        next_start = _add_months(period_start(start, period), months)
        yield start, min(next_start - DAY, end)
        start = next_start


def _add_months(day: date, months: int) -> date:
    """Return the first day of the month that is `months` after that of `day`."""
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    return date(year, month + 1, 1)


def _yearly_windows(time: Time, today: date) -> Iterator[TimeWindow]:
    season = time.season or WHOLE_YEAR
    first_year = max(time.start_date.year - 1, FIRST_YEAR) if time.start_date else time.start_year
    for year in sorted(
        time.years or range(first_year or FIRST_YEAR, (time.end_year or today.year) + 1)
    ):
        start = max(_date_in_year(year, season.start), time.start_date or date.min)
        end_year = year + 1 if season.start > season.end else year
        end = min(_date_in_year(end_year, season.end), time.end_date or today, today)
        if start <= end:
            yield TimeWindow(year, start, end, str(year))


def _divided_at(year_start: str, windows: Iterable[TimeWindow]) -> Iterator[TimeWindow]:
    """Yield the same days as `windows`, divided at `year_start` instead of New Year."""
    for first, last in merge_adjacent(windows):
        for year in range(first.year - 1, last.year + 1):
            start = max(_date_in_year(year, year_start), first)
            end = min(_date_in_year(year + 1, year_start) - DAY, last)
            if start <= end:
                yield TimeWindow(year, start, end, str(year))


def _date_in_year(year: int, month_day: str) -> date:
    """Return the date for MM-DD, clamped to the length of the month."""
    month, day = map(int, month_day.split("-"))
    return date(year, month, min(day, calendar.monthrange(year, month)[1]))
