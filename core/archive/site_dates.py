"""Reading a site's own dates from its fields."""

import calendar
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, timedelta
from typing import Any, NamedTuple

from ..errors import InputError
from ..vector.sites import FeatureSite
from .settings import RequestSites
from .time_windows import FIRST_YEAR, Days

DEFAULT_MARGIN_DAYS = 15  # around a single day; a satellite passes every 5 to 16 days
LAST_YEAR = 2200
EMPTY_TEXTS = ("", "none", "nan", "nat", "na", "n/a", "null")
FORMS = (
    r"(?P<year>\d{4})([-/.](?P<month>\d\d?)([-/.](?P<day>\d\d?)([T ].*)?)?)?",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
    r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
)


class LabelDates(NamedTuple):
    """A site's own dates, and the fields that date the features of the layer it came from."""

    fields: tuple[str, ...]
    days: Days

    def distance(self, values: Mapping[str, Any]) -> int | None:
        """Return how many days a feature is from the site's date; None if outside its dates."""
        periods = [_period(values[field]) for field in self.fields]
        start, end = periods[0], periods[-1] or periods[0]
        if not (start and end) or end.last < self.days.first or self.days.last < start.first:
            return None
        return self.days.distance_from_middle(start.first + (end.last - start.first) / 2)


def site_days(site: FeatureSite, settings: RequestSites) -> Days | None:
    """Return the days to search for a site, or None if its date is empty."""
    periods = [_site_period(site, field) for field in settings.date_fields]
    start, end = periods[0], periods[-1] or periods[0]
    if not (start and end):
        return None
    if end.last < start.first:
        raise InputError(f"The dates of the site {site.name} end before they start.")
    margin = settings.margin_days
    if margin is None:
        margin = DEFAULT_MARGIN_DAYS if start.first == end.last else 0
    return Days(start.first - timedelta(margin), end.last + timedelta(margin))


def _site_period(site: FeatureSite, field: str) -> Days | None:
    text = str(site.values[field]).strip()
    if (period := _period(text)) or text.lower() in EMPTY_TEXTS:
        return period
    raise InputError(
        f"The site {site.name} has '{text[:40]}' in {field}. Write a date with its year first, "
        f"as 2023-08-15, 2023-08 or 2023, and from {FIRST_YEAR} on."
    )


def _period(value: Any) -> Days | None:
    """Return the day, the month or the year that a field's value names, if any."""
    text = str(value).strip().removesuffix(".0")  # integers can be read as floats
    for match in filter(None, (re.fullmatch(form, text) for form in FORMS)):
        year, month, day = (int(match[part] or -1) for part in ("year", "month", "day"))
        with suppress(ValueError):
            first = date(year, 1 if month < 0 else month, 1 if day < 0 else day)
            month = 12 if month < 0 else month
            last = date(year, month, calendar.monthrange(year, month)[1] if day < 0 else day)
            if FIRST_YEAR <= year <= LAST_YEAR:
                return Days(first, last)
    return None
