"""Choose the date or the time stack of an archive, and read it on any grid.

An archive is a folder of downloaded satellite scenes, and a row is the index entry of a scene or
a composite. A date's `label` is a day or a composite's name, such as 2023-08, not a class label.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from ... import crs
from ...archive.store import Row, row_date
from ...catalog.indices import INDEX_BANDS, NORMALISED_DIFFERENCES
from ...catalog.radar import to_decibels, to_power
from ...catalog.sensors import DECIBEL_UNIT
from ...errors import InputError, RecipeError, join_names, pluralize
from ...grid import Array, Bools, Grid, Window
from ...host import Host
from ...raster.band_contents import require_data_in_every_band
from ...raster.raster_file import RasterFile
from ...raster.sampling import sample_windows, sample_windows_in_area
from ...raster.source import Pixels, Profile, Source, none_if_all_valid
from ...raster.time_series import GapRules, Step, TimeStack, median
from ...raster.warp import footprint, to_grid
from ...remedies import setting_name
from ...report import Report
from ..masked_scene import MaskedScene, StoredBand
from .selection import ArchiveSelection
from .settings import ArchiveImagery
from .steps import STEP_DAYS

MAX_SAMPLE_WINDOWS = 36  # a large area's clear fraction is estimated from this many windows
LOW_VALID_FRACTION = 0.5


class ArchiveView:
    """An archive that can become a source on any grid, with each file warped at most once."""

    def __init__(self, settings: ArchiveImagery, host: Host, report: Report) -> None:
        self._settings, self._host, self._report = settings, host, report
        self._selection, self._name = ArchiveSelection(settings, report), settings.path.name
        self.profile = self._selection.profile
        self._dates: list[str] = []  # `on_grid` sets this and `_notes`
        self._notes: dict[str, Any] = {}

    def on_grid(self, grid: Grid, area: Array | None) -> Source:
        """Choose the date or the stack, and return it on `grid`.

        `area` holds the polygons over which dates are compared, in pixels of `grid`.
        """
        area = self._selection.polygons(grid) if area is None else area
        samples = list(islice(sample_windows_in_area(grid.window, area), MAX_SAMPLE_WINDOWS))
        if self._settings.step:
            return self._checked_stack(grid, samples)
        fractions = {
            label: self._valid_fraction(self._date(label, grid), samples)
            for label in self._selection.candidate_dates()
        }
        scores = {
            label: fraction * self._selection.metadata_clear_fraction(label)
            for label, fraction in fractions.items()
        }
        label = max(scores, key=lambda d: (scores[d], -self._selection.days_from_site_date(d)))
        if not fractions[label]:
            self._check_every_band(list(fractions), grid)
            raise InputError(
                f"{self._name} has no clear pixel in the area on {join_names(fractions, 5)}. "
                "Choose another date, or turn off "
                + setting_name("imagery.mask_clouds", dock="'Treat cloud as missing'")
                + "."
            )
        if len(fractions) > 1 or fractions[label] < LOW_VALID_FRACTION:
            among = f", the clearest of {len(fractions):,}," if len(fractions) > 1 else ""
            coverage = f"it covers {fractions[label]:.0%} of the area"
            self._report.warn(f"From {self._name}, {label}{among} is used: {coverage}.")
        notes = {"date": label, "valid_share": round(fractions[label], 4)}
        if (row := self._selection.dates[label][0]).get("windowEnd"):  # a composite
            notes["period"] = [row_date(row), row["windowEnd"]]
        self._use([label], notes)
        return self.on_other_grid(grid)

    def on_other_grid(self, grid: Grid) -> Source:
        """Return the date or the stack that `on_grid` chose, on another grid."""
        if self._settings.step:
            return self._time_stack(self._all_steps(grid))
        return self._with_provenance(self._date(self._dates[0], grid))

    def _checked_stack(self, grid: Grid, samples: list[tuple[Window, Bools]]) -> Source:
        """Return the time stack, after checking and recording each step's valid fraction."""
        settings, step_dates = self._settings, self._selection.steps
        if (step_count := sum(map(bool, step_dates.values()))) < settings.min_valid_steps:
            raise RecipeError(
                f"imagery.min_valid_steps is {settings.min_valid_steps}, but {self._name} has "
                f"imagery for only {pluralize(step_count, 'step')}."
            )
        steps = self._all_steps(grid)
        fractions = {
            step: round(self._valid_fraction(source, samples), 4) for step, source in steps.items()
        }
        if not any(fractions.values()):
            self._check_every_band(list(self._selection.dates), grid)
        if empty := [step.name for step, fraction in fractions.items() if not fraction]:
            self._report.warn(
                f"These steps of {self._name} have no clear pixel in the area: "
                f"{join_names(empty, 12)}. Where they cannot be filled, they are NaN."
            )
        records = [
            {"step": step.name, "dates": dates, "valid_share": fractions[step]}
            for step, dates in step_dates.items()
        ]
        self._use([label for dates in step_dates.values() for label in dates], {"steps": records})
        return self._time_stack(steps)

    def _use(self, dates: list[str], notes: dict[str, Any]) -> None:
        self._dates, self._notes = dates, notes
        self._selection.warn_of_clouds(dates)

    def _all_steps(self, grid: Grid) -> dict[Step, Source]:
        return {
            step: self._composite(self._selection.overpasses(dates), grid)
            for step, dates in self._selection.steps.items()
        }

    def _date(self, label: str, grid: Grid) -> Source:
        return self._composite([self._selection.rows_of_date(label)], grid)

    def _time_stack(self, steps: dict[Step, Source]) -> Source:
        settings = self._settings
        rules = GapRules(
            fill=settings.fill,
            max_gap_steps=settings.max_gap_days // STEP_DAYS[settings.step or ""],
            min_valid_steps=settings.min_valid_steps,
            mark_gaps=settings.mark_gaps,
        )
        return self._with_provenance(TimeStack(steps, rules))

    def _check_every_band(self, dates: list[str], grid: Grid) -> None:
        scenes = self._scenes(row for label in dates for row in self._selection.dates[label])
        samples = (sample for scene in scenes for sample in _bands_with_data(scene, grid))
        require_data_in_every_band(samples, self._selection.bands, self._name)

    def _scenes(self, rows: Iterable[Row]) -> Iterator[MaskedScene]:
        for row in rows:
            self._host.stop_if_cancelled()
            yield _open_scene(row, self._selection)

    def _composite(self, mosaics: list[list[Row]], grid: Grid) -> Source:
        """Return the median of some mosaics. Radar is warped and combined as linear power."""
        selection = self._selection
        scenes: list[list[Source]] = [
            [
                _Converted(s, to_power) if selection.stores_decibels else s
                for s in self._scenes(rows)
            ]
            for rows in mosaics
        ]
        for mosaic in scenes:  # pixels that need no warping come first
            mosaic.sort(key=lambda scene: not crs.is_same(scene.profile.grid.crs, grid.crs))
        composite = _Composite(scenes, replace(self.profile, grid=grid), self._settings.resampling)
        return _Converted(composite, to_decibels) if selection.gives_decibels else composite

    def _valid_fraction(self, source: Source, samples: list[tuple[Window, Bools]]) -> float:
        valid_count = 0
        for sample, inside in samples:
            self._host.stop_if_cancelled()
            mask = source.read(sample).valid
            valid_count += int(np.count_nonzero(inside if mask is None else inside & mask))
        return valid_count / max(sum(int(inside.sum()) for _, inside in samples), 1)

    def _with_provenance(self, source: Source) -> Source:
        """Record in the source's profile which archive rows it is made from."""
        selection = self._selection
        rows_of = selection.dates.__getitem__ if self._settings.step else selection.rows_of_date
        rows = [row for label in self._dates for row in rows_of(label)]
        content = [(row["key"], [file.get("sha256") for file in row["files"]]) for row in rows]
        fingerprint = {
            "kind": "archive",
            "sha256": hashlib.sha256(repr(content).encode()).hexdigest(),
            "nodata": "nan",
        }
        notes = {
            "unit": DECIBEL_UNIT if selection.gives_decibels else selection.sensor.unit,
            **({"orbit": selection.orbit} if selection.orbit else {}),
            "clouds_masked": all(map(self._selection.is_cloud_masked, self._dates)),
            "resampling": self._settings.resampling,
            "items": [row["key"] for row in rows],
        }
        source.profile = replace(
            source.profile,
            fingerprint=fingerprint,
            years=tuple(int(row_date(row)[:4]) for row in rows),
            parts=(),
            part_files=(),
            notes=source.profile.notes
            | {"archive": self._notes | notes | self._settings.masking_notes()},
        )
        return source


def _open_scene(row: Row, selection: ArchiveSelection) -> MaskedScene:
    """Open the files of a scene or a composite."""
    settings, sensor = selection.settings, selection.sensor
    stored: dict[str, StoredBand] = {}
    for record in row.get("files") or ():
        path = settings.path / record["path"]
        if not path.is_file():
            raise InputError(f"{path} is missing. Run the archive's request again to fetch it.")
        file = RasterFile(str(path), Report())
        file.ignore_nodata()
        for position, band in enumerate(file.profile.bands):
            missing: tuple[float, ...]
            if np.dtype(file.profile.dtype).kind == "f":
                missing = () if file.profile.nodata is None else (file.profile.nodata,)
                stored[band.name] = StoredBand(file, position, missing_values=missing)
            else:
                scaling = (record.get("bandScaleOffset") or {}).get(band.name, band[1:])
                missing = (sensor.nodata, sensor.saturated or sensor.nodata)
                stored[band.name] = StoredBand(file, position, scaling[0], scaling[1], missing)
    # The indices that Patchmill 0.1 stored have no bounds, so compute them again if possible.
    for name in stored.keys() & INDEX_BANDS.keys() - sensor.mapping.keys():
        if stored.keys() >= {*INDEX_BANDS[name]}:
            del stored[name]
        elif name in NORMALISED_DIFFERENCES:
            stored[name] = stored[name]._replace(limits=(-1, 1))
    return MaskedScene(stored, selection.bands, sensor.quality, settings, row["key"])


def _bands_with_data(scene: MaskedScene, grid: Grid) -> Iterator[Bools]:
    """Yield, for sample windows under a grid, which bands have any data there."""
    for sample in sample_windows(footprint(grid, scene.profile.grid)):
        values, _ = scene.read_unmasked(sample)
        yield np.asarray(np.isfinite(values).any(axis=(1, 2)))


class _Converted(Source):
    """A source in another unit."""

    def __init__(self, source: Source, convert: Callable[[Array], Array]) -> None:
        self._source, self._convert, self.profile = source, convert, source.profile

    def read(self, window: Window) -> Pixels:
        values, valid = self._source.read(window)
        return Pixels(self._convert(values), valid)


class _Composite(Source):
    """The median of some mosaics, in each of which the first valid pixel wins."""

    def __init__(
        self, mosaics: Sequence[Sequence[Source]], profile: Profile, resampling: str
    ) -> None:
        self.profile, grid = profile, profile.grid
        self._mosaics = [
            [(to_grid(s, grid, resampling), footprint(s.profile.grid, grid)) for s in scenes]
            for scenes in mosaics
        ]

    def read(self, window: Window) -> Pixels:
        layers = [self._mosaic(scenes, window) for scenes in self._mosaics]
        values = layers[0] if len(layers) == 1 else self.profile.new_array(window.shape, np.nan)
        if len(layers) > 1:
            for band, out in enumerate(values):
                out[:] = median([layer[band] for layer in layers])
        return Pixels(values, none_if_all_valid(~np.isnan(values[0])))

    def _mosaic(self, scenes: Sequence[tuple[Source, Window]], window: Window) -> Array:
        values = self.profile.new_array(window.shape, np.nan)
        for scene, extent in scenes:
            part = extent.intersection(window)
            rows, cols = part.slices_in(window)
            out = values[:, rows, cols]
            if part.area and (unfilled := np.isnan(out[0])).any():
                np.copyto(out, scene.read(part).values, where=unfilled)
        return values
