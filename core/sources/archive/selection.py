"""The sensor, bands and dates that a recipe selects from an archive.

An archive is a folder of downloaded satellite scenes. A row is one line of its index, items.jsonl,
and describes one scene or one composite. A step is one period of a time stack, such as a month.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date, datetime
from functools import cached_property

import numpy as np
import shapely

from ... import crs
from ...archive.grids import grid_from_record
from ...archive.overpasses import group_overpasses
from ...archive.sites import site_of_grid
from ...archive.store import (
    AREA_NAME,
    Row,
    clear_fraction,
    failed_sources,
    row_date,
    row_orbit,
    valid_fraction,
)
from ...catalog import lonlat
from ...catalog.sensors import DECIBEL_UNIT, MIXED_ORBITS, ORBIT_DIRECTIONS, SENSORS
from ...catalog.stac import PARSE_ERRORS
from ...errors import InputError, RecipeError, join_names
from ...formats.tiff import Band
from ...formats.times import parse_utc
from ...grid import Array, Grid, Window
from ...raster.source import Profile
from ...raster.time_series import Step
from ...remedies import remedy, setting_name
from ...report import Report
from ..masked_scene import require_bands
from .index import read_index
from .settings import CLEAREST, ArchiveImagery
from .steps import fetched_windows, make_steps

MAX_STEPS = 1000
MIN_AREA_PIXELS = 4


class ArchiveSelection:
    """The rows of an archive's index that a recipe selects.

    `dates` groups them by label: a scene's day or a composite's name.
    """

    def __init__(self, settings: ArchiveImagery, report: Report) -> None:
        self.settings, self._report = settings, report
        self._index, self.name = read_index(settings.path), settings.path.name
        self._archive, self._rows = self._index.archive, self._index.rows(settings.site)
        fetched = self._archive.sensor_settings(self._choose_sensor())
        self.sensor = fetched.sensor
        self.bands = self._choose_bands()
        if settings.backscatter and not self.sensor.is_radar:
            raise InputError(f"{self.name} is not Sentinel-1, so its unit cannot be changed.")
        # Only its rows show whether a mapped collection is radar.
        may_be_radar = self.sensor.is_radar or self.sensor.takes_mapping
        has_orbits = may_be_radar and any(map(row_orbit, self._usable_rows()))
        if settings.orbit in ORBIT_DIRECTIONS and not has_orbits:
            raise InputError(f"{self.name} has no separate orbit directions to choose from.")
        self.orbit = (
            self._choose_orbit(fetched.orbit) if has_orbits or self.sensor.is_radar else None
        )
        self.dates = self._rows_by_date()

    @property
    def stores_decibels(self) -> bool:
        bands = self._archive.manifest["bandSets"][self.sensor.name].get("bands") or ()
        return any(band.get("unit") == DECIBEL_UNIT for band in bands)

    @property
    def gives_decibels(self) -> bool:
        unit = self.settings.backscatter
        return unit == "db" if unit else self.stores_decibels

    @cached_property
    def profile(self) -> Profile:
        """The profile on the grid with the most imagery, extended to cover the other grids."""
        records = self._archive.manifest.get("grids", {}).get(self.sensor.name, {})
        pixel_counts: dict[str, float] = defaultdict(float)
        for row in self._acquired_rows():
            if record := records.get(row.get("grid")):
                pixel_counts[row["grid"]] += (
                    valid_fraction(row) * record["width"] * record["height"]
                )
        if not pixel_counts:
            raise InputError(f"The manifest of {self.name} does not describe its grids.")
        names = sorted(pixel_counts, key=lambda name: (-pixel_counts[name], name))
        if self._index.sites and not self.settings.site:  # no one grid suits them all
            names = names[:1]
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

    def overpasses(self, labels: Iterable[str]) -> list[list[Row]]:
        """Return the rows of some dates by overpass. A composite's rows count as one."""
        rows = [row for label in labels for row in self.dates[label]]
        return group_overpasses(rows, _time, lambda row: row.get("platform"))

    def rows_of_date(self, label: str) -> list[Row]:
        """Return a date's rows, and then the rest of any overpass that spans midnight in UTC."""
        return self.dates[label] + self._rows_past_midnight.get(label, [])

    @cached_property
    def _rows_past_midnight(self) -> dict[str, list[Row]]:
        rows: dict[str, list[Row]] = defaultdict(list)
        for overpass in self.overpasses(self.dates):
            for label in {*map(_label, overpass)}:
                rows[label] += [row for row in overpass if _label(row) != label]
        return rows

    @cached_property
    def steps(self) -> dict[Step, list[str]]:
        """The dates in each step of a time stack, for the periods that were fetched."""
        settings, length = self.settings, self.settings.step or ""
        days = {label: date.fromisoformat(row_date(rows[0])) for label, rows in self.dates.items()}
        windows = fetched_windows(self._archive.manifest, list(days.values()))
        end = min(settings.end or date.max, windows[-1].end)
        steps = {
            step: [label for label, day in days.items() if step.first_day <= day <= step.last_day]
            for step in make_steps(windows, settings.start or date.min, end, length)
        }
        for step, label in ((step, label) for step, labels in steps.items() for label in labels):
            row = self.dates[label][0]
            if step.last_day < min(date.fromisoformat(row.get("windowEnd") or row_date(row)), end):
                raise RecipeError(
                    f"The composite {label} of {self.name} spans more than one {length}. Choose a "
                    "longer imagery.step, or fetch scenes."
                )
        if self._archive.manifest.get("coverage", {}).get("openEnded") and not settings.end:
            # All sites get the same steps.
            last_day = (
                date.fromisoformat(self._index.last_day)
                if self._index.sites
                else max(days.values())
            )
            while len(steps) > 1 and (latest := next(reversed(steps))).first_day > last_day:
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
            shape = lonlat.to_crs(self._fetched_area(), grid.crs)
        except (OSError, *PARSE_ERRORS):
            return None
        extent = shapely.box(0, 0, grid.width, grid.height)
        inside = shapely.transform(shape, grid.to_pixels) & extent
        return np.array([inside]) if inside.area > MIN_AREA_PIXELS else None

    def _fetched_area(self) -> shapely.Geometry:
        if names := self.settings.site:
            return shapely.union_all([self._index.sites[name].outline for name in names])
        (feature,) = json.loads((self._archive.folder / AREA_NAME).read_bytes())["features"]
        return shapely.geometry.shape(feature["geometry"])

    def days_from_site_date(self, label: str) -> int:
        """Return how far a date is from the middle of its site's own dates, or 0 without those."""
        row = self.dates[label][0]
        site = self._index.sites.get(site_of_grid(row.get("grid")))
        day = date.fromisoformat(row_date(row))
        return site.days.distance_from_middle(day) if site and site.days else 0

    def metadata_clear_fraction(self, label: str) -> float:
        """Return a date's clear fraction from its metadata, or 1 if clouds are masked anyway."""
        return 1.0 if self.is_cloud_masked(label) else clear_fraction(self.dates[label])

    def _choose_sensor(self) -> str:
        available = [name for name in self._archive.manifest.get("bandSets", {}) if name in SENSORS]
        name = self.settings.sensor or (available[0] if len(available) == 1 else None)
        if name is None or name not in available:
            raise InputError(
                f"{self.name} holds {join_names(available)}. Choose one as "
                + setting_name("imagery.sensor", dock="'Sensor'")
                + "."
            )
        return name

    def _choose_orbit(self, fetched: str | None) -> str:
        """Return the direction to use: the setting's, the request's, or the one with most imagery.

        The whole archive is counted, so that the two images of a pair choose alike if they can.
        """
        if chosen := self.settings.orbit or fetched:
            return chosen
        coverage = {
            d: self._index.orbit_coverage.get((self.sensor.name, d), 0) for d in ORBIT_DIRECTIONS
        }
        day = (self.settings.date_ or "").removeprefix(CLEAREST)
        offered = {row_orbit(row) for row in self._usable_rows() if _label(row).startswith(day)}
        directions = [direction for direction in ORBIT_DIRECTIONS if direction in offered]
        orbit = max(directions, key=coverage.__getitem__, default=MIXED_ORBITS)
        if len(directions) > 1:
            self._report.warn(
                f"{self.name} has both orbit directions, whose values differ. Only the {orbit} "
                "one is used; "
                + setting_name("imagery.orbit", dock="'Radar orbit direction'")
                + " chooses another."
            )
        return orbit

    @property
    def _stored_bands(self) -> list[str]:
        band_set = self._archive.manifest["bandSets"][self.sensor.name]
        return [band["name"] for key in ("bands", "indices") for band in band_set.get(key) or ()]

    def _choose_bands(self) -> list[str]:
        available = [name for name in self._stored_bands if name != self.sensor.qa]
        require_bands(self.settings.bands or (), available, self.name)
        return list(self.settings.bands or available)

    def _acquired_rows(self) -> Iterator[Row]:
        rows = (row for row in self._rows if row["status"] == "acquired")
        return (row for row in rows if row.get("sensor") == self.sensor.name)

    def _usable_rows(self) -> Iterator[Row]:
        settings = self.settings
        rows = [
            row for row in self._acquired_rows() if row_date(row) <= str(settings.end or date.max)
        ]
        ids = {row.get("itemId") for row in rows}
        for row in rows:
            is_in_range = (row.get("windowEnd") or row_date(row)) >= str(settings.start or "0")
            is_superseded = str(row.get("supersededBy")) in ids
            if row.get("files") and is_in_range and not is_superseded:
                yield row

    def _rows_by_date(self) -> dict[str, list[Row]]:
        """Return the usable rows by day or, for composites, by a name such as 2023-08."""
        settings, dates = self.settings, defaultdict(list)
        for row in self._usable_rows():
            if self.orbit in (None, MIXED_ORBITS, row_orbit(row)):
                dates[_label(row)].append(row)
        if not dates:
            limits = f" of only the {self.orbit} orbit" if self.orbit in ORBIT_DIRECTIONS else ""
            limits += " within imagery.start and end" if settings.start or settings.end else ""
            raise InputError(f"{self.name} has no acquired scene{limits}.")
        if unfinished := sum(row["status"] in ("failed", "pending") for row in self._rows):
            self._report.warn(
                f"Scenes of {self.name} that are failed or pending, and not used: {unfinished:,}"
            )
        if missing := failed_sources(row for day_rows in dates.values() for row in day_rows):
            self._report.warn(
                f"Composites of {self.name} lack scenes that failed: "
                f"{join_names(missing, 5)}. Run its request again."
            )
        return dates

    def is_cloud_masked(self, label: str) -> bool:
        """Return whether a date's clouds are masked, on reading or already in its files."""
        rule = self._archive.manifest.get("processing", {}).get("pixelCloudMask")
        if isinstance(rule, dict) and rule.get("applied"):
            return True
        band_sets = ([file.get("bandSet") for file in row["files"]] for row in self.dates[label])
        has_quality = self.sensor.qa in self._stored_bands or all("qa" in s for s in band_sets)
        return self.settings.mask_clouds and has_quality

    def warn_of_clouds(self, labels: Iterable[str]) -> None:
        """Warn if the clouds of some dates should be masked, but cannot be."""
        unmasked = [label for label in labels if not self.is_cloud_masked(label)]
        if unmasked and self.settings.mask_clouds and self.sensor.quality:
            are_scenes = all("itemId" in row for row in self._rows)
            remedy = (
                "Run its request again, which fetches the quality bands."
                if are_scenes
                else "Fetch it again into a new folder."
            )
            self._report.warn(
                f"{self.name} has neither a cloud mask nor a quality band for "
                f"{join_names(unmasked, 5)}, so its clouds count as ground. {remedy}"
            )


def _time(row: Row) -> datetime:
    """Return when a scene was taken, or else the start of the row's first day."""
    try:
        return parse_utc(row["datetime"])
    except PARSE_ERRORS:
        return parse_utc(row_date(row))


def _label(row: Row) -> str:
    """Return a scene's day, or a composite's name."""
    return str(row.get("date") or row["key"].rpartition("/")[2])
