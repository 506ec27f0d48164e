"""Choose the date or the time stack of an archive, and read it on any grid."""

import hashlib
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from ... import crs
from ...errors import InputError, RecipeError, join_names, pluralize
from ...grid import Array, Bools, Grid, Window
from ...host import Host
from ...raster.band_contents import require_data_in_every_band
from ...raster.sampling import sample_cells_in_area
from ...raster.source import Source
from ...raster.time_series import TimeStack
from ...remedies import setting_name
from ...report import Report
from .layers import RowSource, TimeStep
from .selection import ArchiveSelection
from .settings import ArchiveImagery

MAX_SAMPLE_CELLS = 36  # a large area's clear fraction is estimated from this many windows
LOW_VALID_FRACTION = 0.5


class ArchiveView:
    """An archive that can become a source on any grid, with each file warped at most once."""

    def __init__(self, settings: ArchiveImagery, host: Host, report: Report) -> None:
        self._settings, self._host, self._report = settings, host, report
        self._selection, self._name = ArchiveSelection(settings, report), settings.path.name
        self.profile = self._selection.profile
        self._dates: list[str] = []  # this and the notes are set by `on_grid`
        self._notes: dict[str, Any] = {}

    def on_grid(self, grid: Grid, area: Array | None) -> Source:
        """Choose the date or the stack, and return it on `grid`.

        `area` holds the polygons over which dates are compared, in pixels of `grid`.
        """
        area = self._selection.polygons(grid) if area is None else area
        cells = list(islice(sample_cells_in_area(grid.window, area), MAX_SAMPLE_CELLS))
        if self._settings.step:
            return self._choose_stack(grid, cells)
        fractions = {
            label: self._valid_fraction(self._step([label], grid), cells)
            for label in self._selection.candidate_dates()
        }
        scores = {k: v * self._selection.unmasked_clear_fraction(k) for k, v in fractions.items()}
        label = max(scores, key=scores.__getitem__)
        if not fractions[label]:
            self._require_every_band(list(fractions), grid)
            raise InputError(
                f"{self._name} has no clear pixel in the area on {join_names(fractions, 5)}. "
                "Choose another date, or turn off "
                + setting_name("imagery.mask_clouds", dock="'Treat cloud as missing'")
                + "."
            )
        if len(fractions) > 1 or fractions[label] < LOW_VALID_FRACTION:
            among = f", the clearest of {len(fractions):,}," if len(fractions) > 1 else ""
            coverage = f"it shows {fractions[label]:.0%} of the area"
            self._report.warn(f"From {self._name}, {label}{among} is used: {coverage}.")
        self._dates = [label]
        self._notes = {"date": label, "valid_share": round(fractions[label], 4)}
        return self.on_other_grid(grid)

    def on_other_grid(self, grid: Grid) -> Source:
        """Return the date or the stack that `on_grid` chose, on another grid."""
        if self._settings.step:
            return self._time_stack(self._steps(grid))
        return self._with_provenance(self._step(self._dates, grid))

    def _choose_stack(self, grid: Grid, cells: list[tuple[Window, Bools]]) -> Source:
        settings, step_dates = self._settings, self._selection.steps()
        if (with_imagery := sum(map(bool, step_dates.values()))) < settings.min_valid_steps:
            raise RecipeError(
                f"imagery.min_valid_steps is {settings.min_valid_steps}, but {self._name} has "
                f"imagery for only {pluralize(with_imagery, 'step')}."
            )
        steps = self._steps(grid)
        shares = {name: round(self._valid_fraction(step, cells), 4) for name, step in steps.items()}
        if not any(shares.values()):
            self._require_every_band(list(self._selection.dates), grid)
        if empty := [name for name, share in shares.items() if not share]:
            self._report.warn(
                f"These steps show nothing of the area (fill: {settings.fill}): "
                f"{join_names(empty, 12)}."
            )
        records = [{"step": n, "dates": step_dates[n], "valid_share": shares[n]} for n in steps]
        self._dates, self._notes = list(self._selection.dates), {"steps": records}
        return self._time_stack(steps)

    def _steps(self, grid: Grid) -> dict[str, Source]:
        return {name: self._step(dates, grid) for name, dates in self._selection.steps().items()}

    def _time_stack(self, steps: dict[str, Source]) -> Source:
        settings = self._settings
        stack = TimeStack(steps, settings.fill, settings.min_valid_steps, settings.mark_gaps)
        return self._with_provenance(stack)

    def _require_every_band(self, dates: list[str], grid: Grid) -> None:
        scenes = (scene for label in dates for scene in self._scenes(label))
        samples = (sample for scene in scenes for sample in scene.bands_with_data(grid))
        require_data_in_every_band(samples, self._selection.bands, self._name)

    def _scenes(self, label: str) -> list[RowSource]:
        self._host.stop_if_cancelled()
        return [RowSource(row, self._selection) for row in self._selection.dates[label]]

    def _step(self, dates: list[str], grid: Grid) -> TimeStep:
        self._host.stop_if_cancelled()
        scenes = [self._scenes(label) for label in dates]
        for day in scenes:  # pixels that need no warping come first
            day.sort(key=lambda scene: not crs.is_same(scene.profile.grid.crs, grid.crs))
        return TimeStep(scenes, replace(self.profile, grid=grid), self._settings.resampling)

    def _valid_fraction(self, source: Source, cells: list[tuple[Window, Bools]]) -> float:
        valid = 0
        for cell, inside in cells:
            self._host.stop_if_cancelled()
            mask = source.read(cell).valid
            valid += int(np.count_nonzero(inside if mask is None else inside & mask))
        return valid / max(sum(int(inside.sum()) for _, inside in cells), 1)

    def _with_provenance(self, source: Source) -> Source:
        """Record in the source's profile which rows it is made from."""
        rows = [row for label in self._dates for row in self._selection.dates[label]]
        content = [(row["key"], [file.get("sha256") for file in row["files"]]) for row in rows]
        fingerprint = {
            "kind": "archive",
            "sha256": hashlib.sha256(repr(content).encode()).hexdigest(),
            "nodata": "nan",
        }
        notes = {
            "unit": "surface reflectance",
            "clouds_masked": self._selection.is_masked,
            "resampling": self._settings.resampling,
            "items": [row["key"] for row in rows],
        }
        source.profile = replace(
            source.profile,
            fingerprint=fingerprint,
            parts=(),
            part_files=(),
            notes=source.profile.notes | {"archive": self._notes | notes},
        )
        return source
