"""Reading the bands of a remote scene on a grid of the archive."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from .. import crs
from ..catalog.providers.base import Provider
from ..catalog.scaling import Scaling
from ..catalog.scene import Scene
from ..catalog.sensors import Sensor
from ..errors import InputError, PassingError, ServiceError
from ..grid import Array, Window
from ..parallel.threads import POLL_SECONDS, is_stop_requested
from ..raster import lattice
from ..raster.source import Pixels, Source
from ..raster.storage import GDAL_ERRORS
from ..raster.warp import Warped, footprint, to_grid
from ..report import Report
from .band_file import BandFile
from .discovery import MatchedScene
from .grids import ArchiveGrid
from .mapped_band import MappedBand
from .product import QA_DTYPE
from .settings import Request

Item = TypeVar("Item")
Result = TypeVar("Result")

MIN_AVERAGING_RATIO = 1.5  # average if the grid's pixels are this many times larger
UNREADABLE_MESSAGE = "the file is damaged or truncated, or this GDAL cannot read its format"


@dataclass(frozen=True)
class FetchContext:
    """What the scenes of one run share. Each batch, of one scene for nearby sites, has a copy."""

    request: Request
    provider: Provider
    pool: Executor  # for bands and tiles; its tasks never wait for one another
    scratch: Path
    report: Report
    bands: dict[tuple[Scene, str], RemoteBand] = field(default_factory=dict)  # open in the batch
    results: dict[object, Any] = field(default_factory=dict)  # see `once`

    def once(self, key: object, work: Callable[[], Result]) -> Result:
        """Do some work for the first site of a batch, and give the others its result or error."""
        if key not in self.results:
            try:
                self.results[key] = work()
            except ServiceError as error:
                self.results[key] = error
        if isinstance(result := self.results[key], ServiceError):
            raise result
        return cast(Result, result)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Run `work` on all items in parallel. An error is raised only once all have ended."""
        self.provider.client.stop_if_cancelled()
        futures = [self.pool.submit(work, item) for item in items]
        while wait(futures, POLL_SECONDS).not_done:
            if is_stop_requested():  # on a Dask worker, nothing else would end their retries
                self.provider.client.stop.set()
        return [future.result() for future in futures]


class RemoteBand:
    """One band of a scene. `open_bands` makes it ready to read on a grid."""

    def __init__(self, match: MatchedScene, name: str, context: FetchContext) -> None:
        self.name, self._match, self._report = name, match, context.report
        self._provider = context.provider
        sensor = match.scene.sensor
        self._is_qa = name == sensor.qa
        self.fill = sensor.quality.fill if sensor.quality and self._is_qa else sensor.nodata
        self._dtype = QA_DTYPE if self._is_qa else sensor.dtype
        self.file = BandFile(context.provider, match.scene.assets[name], self.fill, context.scratch)

    def open(self) -> None:
        scene, grid = self._match.scene, self._match.grid.grid
        # Radar's NoData value differs between catalogues.
        is_described = scene.sensor.mapping or scene.sensor.is_radar
        mapped = partial(MappedBand, scene=scene, name=self.name, dtype=self._dtype, fill=self.fill)
        with self._band_errors():
            computed = self._provider.computed_band(scene, self.name, self.fill)
            self._native = computed or self.file.open(grid, mapped if is_described else None)
            self._check_profile()
        if self._is_qa:
            self._native.profile = replace(self._native.profile, categorical=frozenset([0]))
        self.stated_scaling = Scaling(*self._native.profile.bands[0][1:])

    def read(self, window: Window) -> Array:
        with self._band_errors("its pixels are damaged"):
            values, valid = self._source.read(window)
        if valid is not None:
            values[0][~valid] = self.fill
        return np.asarray(values[0], self._dtype)

    def preview(self) -> Source:
        """Return the whole scene in coarse pixels, not only the area."""
        with self._band_errors():
            return self.file.preview()

    def resample(
        self, target: ArchiveGrid, quality: RemoteBand | None, *, masks_cloud: bool
    ) -> None:
        """Put the band on the archive's grid. No missing pixel is mixed into its neighbours."""
        native = self._native.profile.grid
        self.extent = footprint(native, target.grid)
        if alignment := lattice.alignment(native, target.grid):
            self._source: Source = lattice.Regridded(self._native, target.grid, alignment)
            return
        native_size, size = (
            g.pixel_size[1] * crs.metres_per_unit(g.crs, 0)[1] for g in (native, target.grid)
        )
        if size >= MIN_AVERAGING_RATIO * native_size:
            resampling = "average"
        elif target.is_source_aligned and crs.is_same(native.crs, target.grid.crs):
            resampling = "nearest"
        else:
            resampling = "bilinear"
        source = self._native
        if resampling != "nearest" and not self._is_qa:
            qa = to_grid(quality._native, native, "nearest") if quality else None
            source = _Masked(source, qa, self._match.scene.sensor, masks_cloud=masks_cloud)
        self._source = Warped(source, target.grid, resampling)

    def _check_profile(self) -> None:
        """Raise unless the file is one band of its type. Warn if it contradicts the catalogue."""
        profile, scene = self._native.profile, self._match.scene
        if len(profile.bands) > 1 or not np.can_cast(profile.dtype, self._dtype):
            raise InputError(
                f"the file holds {len(profile.bands)} bands of {profile.dtype}, not one of "
                f"{self._dtype}"
            )
        size = profile.grid.pixel_size[0]
        if scene.crs and not (
            crs.is_same(profile.grid.crs, scene.crs)
            or crs.is_equivalent_at(profile.grid, scene.crs)
        ):
            self._report.warn(
                f"Some files are in {crs.display_name(profile.grid.crs)}, though the catalogue "
                f"says {crs.display_name(scene.crs)}. The files' own CRS is used."
            )
        elif self.name == "red" and scene.transform and abs(size - scene.transform[0]) > size / 100:
            self._report.warn(
                f"Some files have pixels of {size:.0f} m, though the catalogue says "
                f"{scene.transform[0]:g} m. The files' own pixel size is used."
            )

    @contextmanager
    def _band_errors(self, fallback: str = UNREADABLE_MESSAGE) -> Iterator[None]:
        """Prefix errors with the band's name.

        `fallback` replaces GDAL's messages, and those that name a temporary file.
        """
        try:
            yield
        except (ServiceError, InputError, *GDAL_ERRORS) as error:
            is_from_gdal = any(isinstance(e, GDAL_ERRORS) for e in (error, error.__cause__))
            mentions_temp_file = self.file.local_path and self.file.local_path.name in str(error)
            problem = fallback if is_from_gdal or mentions_temp_file else error
            error_class = PassingError if isinstance(error, PassingError) else ServiceError
            raise error_class(f"band {self.name}: {problem}") from None


class _Masked(Source):
    """A band whose saturated, defective and, on request, cloudy pixels are invalid."""

    def __init__(
        self, band: Source, qa: Source | None, sensor: Sensor, *, masks_cloud: bool
    ) -> None:
        self._band, self._qa, self._sensor, self._masks_cloud = band, qa, sensor, masks_cloud
        self.profile = band.profile

    def read(self, window: Window) -> Pixels:
        values = self._band.read(window).values
        valid = ~self._sensor.is_missing(values[0])
        if self._qa and self._sensor.quality:
            masks = self._sensor.quality.masks(self._qa.read(window).values[0])
            valid &= masks.clear if self._masks_cloud else ~masks.missing
        return Pixels(values, valid)


def open_bands(
    match: MatchedScene, names: Sequence[str], context: FetchContext, *, masks_cloud: bool = False
) -> dict[str, RemoteBand]:
    """Open bands of a scene, or take those that the batch has open, and put them on its grid.

    With `masks_cloud`, resampling leaves cloudy pixels out.
    """
    for name in names:
        if (match.scene, name) not in context.bands:
            context.bands[match.scene, name] = RemoteBand(match, name, context)
    bands = {name: context.bands[match.scene, name] for name in names}
    context.map(lambda band: context.once(band, band.open), list(bands.values()))
    quality = bands.get(match.scene.sensor.qa or "")
    for band in bands.values():
        band.resample(match.grid, quality, masks_cloud=masks_cloud)
    return bands


def integrity_record(bands: Sequence[RemoteBand]) -> dict[str, Any]:
    """Return the items.jsonl field that counts the files that passed the catalogue's checksum."""
    algorithms = [band.file.verified_with for band in bands if band.file.verified_with]
    record = {
        "method": f"file:checksum {', '.join(sorted(set(algorithms)))}",
        "files": len(algorithms),
        "of": len(bands),
    }
    return {"sourceIntegrity": record} if algorithms else {}
