"""The sensor, bands and dates that a recipe selects from an archive.

An archive is a folder of downloaded satellite scenes. A row is one line of its index, items.jsonl,
and describes one scene or one composite. A step is one period of a time stack, such as a month.
"""

import json
from collections import defaultdict
from datetime import date, timedelta
from functools import cached_property
from typing import Any

import numpy as np
import shapely

from ... import crs
from ...archive.grids import grid_from_record
from ...archive.reader import Archive
from ...archive.store import AREA_NAME, EXTENSION_KEY, Row, failed_sources, row_date
from ...archive.time_windows import period_start, split_by_period
from ...catalog import lonlat
from ...catalog.sensors import SENSORS, Sensor
from ...catalog.stac import PARSE_ERRORS
from ...errors import InputError, RecipeError, join_names
from ...formats.tiff import Band
from ...grid import Array, Grid, Window
from ...raster.source import Profile
from ...remedies import remedy, setting_name
from ...report import Report
from ..masked_scene import require_bands
from .settings import CLEAREST, ArchiveImagery

MAX_STEPS = 1000
MIN_AREA_PIXELS = 4


class ArchiveSelection:
    """The rows of an archive's index that a recipe selects.

    `dates` groups them by label: a scene's day or a composite's name.
    """

    def __init__(self, settings: ArchiveImagery, report: Report) -> None:
        self.settings, self._report = settings, report
        self._archive, self.name = Archive(settings.path), settings.path.name
        self.sensor = self._choose_sensor()
        self.bands = self._choose_bands()
        self.dates = self._rows_by_date()
        if settings.mask_clouds and not self.is_cloud_masked:
            report.warn(
                f"{self.name} has neither a cloud mask nor a quality band, so its clouds count as "
                "ground. Fetch it with filters.pixel_cloud_mask, or scenes with output.qa_band."
            )

    @cached_property
    def profile(self) -> Profile:
        """The profile on the grid with the most imagery, extended to cover the other grids."""
        records = self._archive.manifest.get("grids", {}).get(self.sensor.name, {})
        pixel_counts: dict[str, float] = defaultdict(float)
        for row in self._archive.items(sensor=self.sensor.name):
            if record := records.get(row.get("grid")):
                fraction = row.get("validFraction")
                fraction = fraction if isinstance(fraction, int | float) else 1.0
                pixel_counts[row["grid"]] += fraction * record["width"] * record["height"]
        if not pixel_counts:
            raise InputError(f"The manifest of {self.name} does not describe its grids.")
        names = sorted(pixel_counts, key=lambda name: (-pixel_counts[name], name))
        grids = [grid_from_record(records[name]) for name in names]
        boxes = (crs.project_bounds(grid.bounds, grid.crs, grids[0].crs) for grid in grids)
        windows = [grids[0].window_covering(box) for box in boxes if box]
        grid = grids[0].crop(Window.union(windows))
        return Profile(grid, tuple(map(Band, self.bands)), "float32", np.nan, self.name, {})

    def candidate_dates(self) -> list[str]:
        """Return the dates that the setting `date` allows."""
        choice = self.settings.date_ or CLEAREST
        if choice in self.dates:
            return [choice]
        matches = [label for label in self.dates if choice == CLEAREST or label.startswith(choice)]
        if not matches:
            raise InputError(
                f"{self.name} has nothing for {choice}. It has: {join_names(self.dates)}."
            )
        return matches

    def steps(self) -> dict[str, list[str]]:
        """Return the dates in each step of a time stack, for the periods that were fetched."""
        settings = self.settings
        days = {label: date.fromisoformat(row_date(rows[0])) for label, rows in self.dates.items()}
        full_range = min(days.values()), max(days.values())
        fetched = _time_windows(self._archive.manifest) or [full_range]
        start = max(settings.start or date.min, fetched[0][0])
        end = min(settings.end or date.max, fetched[-1][1])
        step = settings.step or ""
        ranges = _step_ranges(start, end, step)
        steps = {
            name: [label for label, day in days.items() if first <= day <= last]
            for name, (first, last) in ranges.items()
            if any(since <= last and first <= until for since, until in fetched)
        }
        for label, (row, *_) in self.dates.items():
            row_end = min(date.fromisoformat(row.get("windowEnd") or row_date(row)), end)
            if any(first <= days[label] <= last < row_end for first, last in ranges.values()):
                raise RecipeError(
                    f"The composite {label} of {self.name} spans more than one {step}. Choose a "
                    "longer imagery.step, or fetch scenes."
                )
        if self._archive.manifest.get("coverage", {}).get("openEnded") and not settings.end:
            while len(steps) > 1 and not steps[latest := next(reversed(steps))]:
                del steps[latest]  # its scenes have not been published yet
        if len(steps) > MAX_STEPS:
            raise RecipeError(
                f"A time stack has at most {MAX_STEPS:,} steps. Set "
                + remedy(
                    cli="imagery.start and end.",
                    recipe_algorithm="imagery.start and end.",
                    algorithm="{imagery: {start: ..., end: ...}} in SETTINGS.",
                    dock="'Not before' and 'Not after'.",
                )
            )
        return steps

    def polygons(self, grid: Grid) -> Array | None:
        """Return the polygons that the archive was fetched for, in pixels; None if off `grid`."""
        try:
            (feature,) = json.loads((self._archive.folder / AREA_NAME).read_bytes())["features"]
            shape = lonlat.to_crs(shapely.geometry.shape(feature["geometry"]), grid.crs)
        except (OSError, *PARSE_ERRORS):
            return None
        extent = shapely.box(0, 0, grid.width, grid.height)
        inside = shapely.transform(shape, grid.to_pixels) & extent
        return np.array([inside]) if inside.area > MIN_AREA_PIXELS else None

    def metadata_clear_fraction(self, label: str) -> float:
        """Return a date's clear fraction from its metadata, or 1 if clouds are masked anyway."""
        if self.is_cloud_masked:
            return 1.0
        values = [
            (row.get(EXTENSION_KEY) or {}).get("areaCloudPercent", row.get("eo:cloud_cover"))
            for row in self.dates[label]
        ]
        cloud_percent = np.mean([v for v in values if isinstance(v, int | float)] or [0])
        # Divide by 101, so that fully cloudy dates still rank by how much of the area they cover.
        return 1 - float(cloud_percent) / 101

    def _choose_sensor(self) -> Sensor:
        available = [name for name in self._archive.manifest.get("bandSets", {}) if name in SENSORS]
        name = self.settings.sensor or (available[0] if len(available) == 1 else None)
        if name is None or name not in available:
            raise InputError(
                f"{self.name} holds {join_names(available)}. Choose one as "
                + setting_name("imagery.sensor", dock="'Sensor'")
                + "."
            )
        return SENSORS[name]

    @property
    def _stored_bands(self) -> list[str]:
        band_set = self._archive.manifest["bandSets"][self.sensor.name]
        return [band["name"] for key in ("bands", "indices") for band in band_set.get(key) or ()]

    def _choose_bands(self) -> list[str]:
        available = [name for name in self._stored_bands if name != self.sensor.qa]
        require_bands(self.settings.bands or (), available, self.name)
        return list(self.settings.bands or available)

    def _rows_by_date(self) -> dict[str, list[Row]]:
        """Return the usable rows by day or, for composites, by a name such as 2023-08."""
        settings, dates = self.settings, defaultdict(list)
        rows = list(self._archive.items(sensor=self.sensor.name, end=settings.end))
        ids = {row.get("itemId") for row in rows}
        for row in rows:
            is_in_range = (row.get("windowEnd") or row_date(row)) >= str(settings.start or "0")
            is_superseded = str(row.get("supersededBy")) in ids
            if row.get("files") and is_in_range and not is_superseded:
                dates[row.get("date") or row["key"].rpartition("/")[2]].append(row)
        if not dates:
            limits = " within imagery.start and end" if settings.start or settings.end else ""
            raise InputError(f"{self.name} has no acquired scene{limits}.")
        counts = self._archive.status()["byStatus"]
        if unfinished := counts.get("failed", 0) + counts.get("pending", 0):
            self._report.warn(
                f"Scenes of {self.name} that are failed or pending, and not used: {unfinished:,}"
            )
        if missing := failed_sources(row for day_rows in dates.values() for row in day_rows):
            self._report.warn(
                f"Composites of {self.name} lack scenes that failed: "
                f"{join_names(missing, 5)}. Run its request again."
            )
        return dates

    @cached_property
    def is_cloud_masked(self) -> bool:
        """Whether clouds are masked, either on reading or already in the archive's files."""
        rule = self._archive.manifest.get("processing", {}).get("pixelCloudMask")
        can_mask = self.settings.mask_clouds and self.sensor.qa in self._stored_bands
        return can_mask or (isinstance(rule, dict) and bool(rule.get("applied")))


def _step_ranges(start: date, end: date, step: str) -> dict[str, tuple[date, date]]:
    """Return the first and last day of each step, by its name."""
    if step == "week":
        starts = (start + timedelta(days) for days in range(0, (end - start).days + 1, 7))
        return {str(first): (first, first + timedelta(6)) for first in starts}
    name_length = len("2000" if step == "year" else "2000-01")
    return {
        str(period_start(first, step))[:name_length]: (first, last)
        for first, last in split_by_period(start, end, step)
    }


def _time_windows(manifest: dict[str, Any]) -> list[tuple[date, date]]:
    try:
        windows = manifest["coverage"]["timeWindows"]
        return sorted(
            (date.fromisoformat(w["start"]), date.fromisoformat(w["end"])) for w in windows
        )
    except (KeyError, TypeError, ValueError):
        return []
