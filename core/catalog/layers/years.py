"""Choose the one year of a STAC layer that a dataset uses."""

from collections.abc import Mapping, Sequence
from statistics import multimode
from typing import NamedTuple

from ...errors import InputError, join_names
from ...report import Report
from .settings import LayerSettings

COVERAGE_TOLERANCE = 0.01  # shares of the area that differ by less count as equal


def main_year(years: Sequence[int]) -> int | None:
    """Return the year of most of the imagery's dates; None if they span over two years."""
    return max(multimode(years)) if years and max(years) - min(years) <= 1 else None


class YearRequest(NamedTuple):
    """What decides the year if the recipe does not state it."""

    setting: str  # what messages call the year's setting
    imagery_years: Sequence[int]  # of the imagery that the layer goes with; empty if unknown
    must_match: bool = False  # no neighbouring year may stand in for the imagery's
    until: int | None = None  # the latest year to choose without imagery


class YearChooser:
    """Chooses among the years in `coverage`, which gives the share of the area that each covers."""

    def __init__(
        self, settings: LayerSettings, request: YearRequest, coverage: Mapping[int, float]
    ) -> None:
        self._settings, self._layer = settings, settings.stac_layer
        self._request, self._coverage = request, coverage
        self._choices = f"In this area it has {join_names(sorted(coverage))}."
        self._advice = f"{self._choices} Choose one as " + request.setting

    def choose(self, report: Report) -> int:
        """Return the stated year, or else the recorded one, or else the best for the imagery."""
        title, recorded = self._layer.title, self._settings.recorded
        imagery_years = self._request.imagery_years
        imagery_year, year = main_year(imagery_years), self._settings.year
        if recorded and (not imagery_years or imagery_year == recorded.imagery_year):
            year = year or recorded.year
        if year is None and imagery_year:
            year = self._nearest(imagery_year)
        elif year is None:
            year = self._latest(report)
        if year not in self._coverage:
            raise InputError(f"{title} has nothing for {year}. " + self._advice + ".")
        if imagery_year and year != imagery_year:
            report.warn(
                f"{title} is of {year}, but the imagery is of {imagery_year}. They disagree "
                "wherever the ground has changed."
            )
        return year

    def _nearest(self, imagery_year: int) -> int:
        max_gap = 0 if self._request.must_match else self._layer.max_year_gap
        near = [year for year in self._coverage if abs(year - imagery_year) <= max_gap]
        if not near:
            raise InputError(
                f"The imagery is of {imagery_year}, which {self._layer.title} lacks. "
                + self._advice
                + " if the ground has not changed, or use imagery of such a year."
            )
        return min(self._most_complete(near), key=lambda year: (abs(year - imagery_year), year))

    def _latest(self, report: Report) -> int:
        title, (_, imagery_years, _, until) = self._layer.title, self._request
        if self._layer.has_classes:
            cause = "The imagery's date is unknown"
            if imagery_years:
                cause = f"The imagery spans {min(imagery_years)} to {max(imagery_years)}"
            raise InputError(f"{cause}, so {title} needs a year. " + self._advice + ".")
        years = [year for year in self._coverage if year <= (until or year)]
        if not years:
            raise InputError(f"{title} has nothing until {until}. " + self._advice + ".")
        year = max(self._most_complete(years))
        if len(self._coverage) > 1:
            report.warn(f"{title} of {year} is used. {self._choices}")
        return year

    def _most_complete(self, years: Sequence[int]) -> list[int]:
        best = max(self._coverage[year] for year in years)
        return [year for year in years if self._coverage[year] >= best - COVERAGE_TOLERANCE]
