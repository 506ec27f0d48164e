"""The settings of a request, which says what satellite scenes to fetch into an archive folder.

The format is that of eMapR's DataLoader, a scene downloader. `patchmill_only` marks added keys.
"""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from ..catalog.indices import INDEX_BANDS, input_bands
from ..catalog.providers.options import ProviderOptions
from ..catalog.registry import PROVIDER_TITLES, PROVIDERS
from ..catalog.sensors import BANDS, Sensor
from ..errors import RecipeError, did_you_mean, join_names
from ..host import VectorRef
from ..settings.blocks import Block, ShortBlock, required, setting
from ..settings.kinds import (
    POSITIVE,
    Boolean,
    Choice,
    KeyPath,
    ListOf,
    LocalPath,
    Number,
    Text,
    VectorPath,
    integer,
)
from ..settings.text_kinds import Corner, Day, MonthDay, Pattern
from ..vector.site_settings import FeatureSites
from .sensor_settings import BAND, SensorSettings

# DataLoader's providers that Patchmill does not have, each with the closest alternative.
UNSUPPORTED_PROVIDERS = {"glad_ard": "usgs_ard", "usgs_m2m": "planetary_computer"}
PERIODS = ("year", "season", "month")
ONE_TIME_FORM = "give one of these: start_date, start_year, or years."
YEAR = integer(1972, 2200)
GRID_CRS = Pattern(
    r"auto|native|EPSG:\d+",
    "auto, native or a code like EPSG:3035",
    lambda t: f"EPSG:{t}" if t.isdecimal() else t.lower().replace("epsg", "EPSG"),
)


def _tile_id(text: str) -> str:
    """Normalise a tile ID's case, and drop the default region prefix CU_."""
    region, _, position = text.rpartition("_")
    return f"{region.upper()}_{position.lower()}".removeprefix("CU").removeprefix("_")


TILE_ID = Pattern(r"(AK_|HI_)?h\d{3}v\d{3}", "a tile like h003v004 or AK_h021v008", _tile_id)


class ProviderName(Choice):
    """A provider's name. For one that only DataLoader has, the error suggests an alternative."""

    def parse(self, value: Any, key_path: KeyPath) -> str:
        if closest := UNSUPPORTED_PROVIDERS.get(str(value).strip().lower()):
            raise key_path.error(f"Patchmill lacks DataLoader's provider {value}. Try {closest}.")
        return super().parse(value, key_path)


@dataclass(frozen=True, kw_only=True)
class AoiSettings:
    """The area: a box, polygons or tiles."""

    upper_left: tuple[float, float] | None = setting(Corner(), "The box's north-west corner.")
    lower_right: tuple[float, float] | None = setting(
        Corner(), "The box's south-east corner. The box may cross the antimeridian."
    )
    tiles: tuple[str, ...] = setting(
        ListOf(TILE_ID, allow_empty=True),
        "The Landsat ARD tiles to fetch from the provider `usgs_ard`.",
        (),
        title="Or Landsat ARD tiles",
    )
    path: VectorRef | None = setting(
        VectorPath(), "A vector file of polygons, in any CRS.", patchmill_only=True
    )
    crs: str | None = setting(Text(), "Overrides the CRS of the polygons.", patchmill_only=True)

    def __post_init__(self) -> None:
        if sum(map(bool, (self.upper_left or self.lower_right, self.tiles, self.path))) != 1:
            raise RecipeError("give one of these: upper_left with lower_right, a path, or tiles.")
        if self.crs and not self.path:
            raise RecipeError("crs needs a path. Corners are in degrees.")
        if self.tiles or self.path:
            return
        if not (self.upper_left and self.lower_right):
            raise RecipeError("a box needs both upper_left and lower_right.")
        (west, north), (east, south) = self.upper_left, self.lower_right
        if south >= north or 0 <= west - east <= 180:
            raise RecipeError(
                "upper_left must lie north and west of lower_right. Each is [longitude, latitude]."
            )


@dataclass(frozen=True, kw_only=True)
class RequestSites(FeatureSites):
    """Makes each feature of a layer a site, with its own grid and its own clearest dates."""

    date_field: str | None = setting(
        Text(),
        "The field with each site's own day, month or year, such as 2023-08-15 or 2023. `time` "
        "then needs no dates, and any that it has are limits.",
        title="Field with each site's date",
        advanced=False,
    )
    end_field: str | None = setting(
        Text(),
        "The field with each site's last day, if `date_field` has its first.",
        title="Field with each site's last day",
    )
    margin_days: int | None = setting(
        integer(0, 3660),
        "Also search this many days before and after a site's dates. Default: 15 around a single "
        "day, and otherwise 0.",
        title="Days around a site's date",
    )

    def __post_init__(self) -> None:
        if not self.date_field and (self.end_field or self.margin_days is not None):
            raise RecipeError("end_field and margin_days need a date_field.")

    @property
    def date_fields(self) -> list[str]:
        return [field for field in (self.date_field, self.end_field) if field]


@dataclass(frozen=True, kw_only=True)
class Season:
    """The part of each year to use. If `end` is before `start`, it spans the new year."""

    start: str = required(MonthDay(), "The season's first day.", title="Each year from (MM-DD)")
    end: str = required(MonthDay(), "The season's last day.", title="Each year until (MM-DD)")


@dataclass(frozen=True, kw_only=True)
class Time:
    """A range of dates, a range of years, or a list of years. The end defaults to today."""

    start_date: date | None = setting(
        Day(), "The first day.", title="First day (YYYY-MM-DD)", advanced=False
    )
    end_date: date | None = setting(
        Day(), "The last day.", title="Last day (default: today)", advanced=False
    )
    start_year: int | None = setting(YEAR, "The first year.")
    end_year: int | None = setting(YEAR, "The last year.")
    years: tuple[int, ...] | None = setting(
        ListOf(YEAR), "The years to fetch.", patchmill_only=True, title="Or a list of years"
    )
    season: Season | None = setting(Block(Season), "The part of each year to fetch.")
    year_start: str | None = setting(
        MonthDay(),
        "Without a season, the day that divides one year's composite or step from the next. "
        "Default: the archive's own; in a new one 01-01, unless that would divide a range of dates "
        "of up to a year.",
        patchmill_only=True,
        title="A year starts on (MM-DD)",
    )
    window: str = setting(
        Choice(*PERIODS),
        "The period that one composite covers, and within which `clearest` ranks the dates. "
        "Seasons start in March, June, September and December.",
        "year",
        patchmill_only=True,
        title="Time window",
        advanced=False,
    )

    def __post_init__(self) -> None:
        forms = (self.start_date or self.end_date, self.start_year or self.end_year, self.years)
        if sum(map(bool, forms)) > 1:
            raise RecipeError(ONE_TIME_FORM)
        ranges: list[tuple[Any, Any]] = [
            (self.start_date, self.end_date),
            (self.start_year, self.end_year),
        ]
        if any(end and not (start and start <= end) for start, end in ranges):
            raise RecipeError("an end needs a start, which must not be after it.")
        if self.season and self.year_start:
            raise RecipeError("give either season or year_start.")

    @property
    def has_dates(self) -> bool:
        return bool(self.start_date or self.start_year or self.years)


@dataclass(frozen=True, kw_only=True)
class Filters:
    """Which scenes, and which of their pixels, are kept."""

    max_cloud_percent: float = setting(
        Number(0, 100),
        "Leave out scenes with more cloud and shadow than this.",
        100.0,
        title="Max. cloud (%)",
        advanced=False,
    )
    cloud_over: str | None = setting(
        Choice("area", "scene"),
        "Measure cloud over the area, from the quality band, or take the catalogue's figure for "
        "the whole scene. The default is `area`, or `scene` in an archive made by DataLoader.",
        patchmill_only=True,
    )
    clearest: int | None = setting(
        integer(1),
        "Keep only this many dates in each time window, those with the largest cloud-free area.",
        patchmill_only=True,
        title="Keep only the clearest dates",
        advanced=False,
    )
    pixel_cloud_mask: bool | None = setting(
        Boolean(),
        "Store cloud and its shadow as NoData. Default: true for composites and false for scenes, "
        "or what an existing archive has.",
    )
    scenes: tuple[str, ...] | None = setting(
        ListOf(Text(), unique=False), "Fetch only the scenes with these IDs.", patchmill_only=True
    )

    @property
    def filters_by_cloud(self) -> bool:
        return self.max_cloud_percent < 100 or bool(self.clearest)


@dataclass(frozen=True, kw_only=True)
class ArchiveGridSettings:
    """The CRS and resolution of the archive's files."""

    crs: str | None = setting(
        GRID_CRS,
        "`auto` keeps the scenes' own CRS and pixel grid. `native` gives whole ARD tiles, and "
        "is the default with `aoi.tiles`. An EPSG code reprojects the scenes.",
    )
    resolution_m: float | None = setting(
        POSITIVE,
        "The pixel size in metres. Default: the sensor's own.",
        title="Pixel size (metres)",
    )


@dataclass(frozen=True, kw_only=True)
class Output:
    """What is stored, and where."""

    dir: Path = required(LocalPath(), "The archive's folder.")
    encoding: str = setting(
        Choice("float32", "native"),
        "`float32` stores physical values, such as reflectance. `native` stores the provider's "
        "integers, with a scale and offset for each file.",
        "float32",
    )
    bands: tuple[str, ...] = setting(
        ListOf(BAND, allow_empty=True), "The bands, in order.", (), title="Bands", advanced=False
    )
    indices: tuple[str, ...] = setting(
        ListOf(Choice(*INDEX_BANDS), allow_empty=True),
        "The spectral indices to compute. They are stored in a separate file.",
        (),
        title="Indices",
    )
    qa_band: bool = setting(
        Boolean(), "Store the quality band as the last band, not in a file of its own.", False
    )

    decibels: bool = setting(
        Boolean(),
        "Store radar backscatter in dB, rather than as linear power.",
        False,
        patchmill_only=True,
        title="Radar in dB",
    )

    def __post_init__(self) -> None:
        if not (self.bands or self.indices):
            raise RecipeError("list some bands or indices, such as bands: [red, green, blue].")
        if self.indices and self.encoding == "native":
            raise RecipeError("indices need the encoding float32.")
        if self.decibels and self.encoding == "native":
            raise RecipeError("decibels need the encoding float32.")
        if self.qa_band and not self.bands:
            raise RecipeError("qa_band needs bands.")

    def check_sensor(self, sensor: Sensor) -> None:
        """Raise if a sensor cannot give this output."""
        needs = [("bands", self.bands), ("indices", input_bands(self.indices))]
        for key, bands in needs:
            if missing := [band for band in bands if band not in sensor.bands]:
                hint = did_you_mean(missing[0], sensor.bands) if missing[0] not in BANDS else ""
                raise RecipeError(
                    f"output.{key}: {sensor.name} has no {join_names(missing)}."
                    + (hint or f" It has {join_names(sensor.bands)}.")
                )
        if twice := set(self.bands) & set(self.indices):
            raise RecipeError(f"output: {join_names(sorted(twice))} is both a band and an index.")
        if self.decibels and not sensor.is_radar:
            raise RecipeError(f"output.decibels is for radar, which {sensor.name} is not.")
        if self.qa_band and not sensor.quality:
            raise RecipeError(f"output.qa_band: {sensor.name} has no quality band.")
        if self.qa_band and sensor.takes_mapping:
            raise RecipeError("leave out output.qa_band: a mapped quality band has its own file.")
        if sensor.takes_mapping and self.encoding == "native" and sensor.dtype == "float32":
            raise RecipeError(
                "output.encoding: native needs the same integer dtype and nodata in the mapping "
                "of every band. Add them, or use float32."
            )


@dataclass(frozen=True, kw_only=True)
class Request:
    """The settings of one archive. Create it with `load_request`; its fields are not public API."""

    version: int = required(integer(1, 1), "The version of the request format.")
    provider: str = setting(
        ProviderName(*PROVIDERS, titles=PROVIDER_TITLES),
        "The service to fetch the scenes from.",
        next(iter(PROVIDERS)),
        title="Provider",
        advanced=False,
    )
    sensors: tuple[SensorSettings, ...] = required(
        ListOf(ShortBlock(SensorSettings, "name"), unique=False),
        "The sensors. Each must have all the bands.",
    )
    aoi: AoiSettings | None = setting(
        Block(AoiSettings), "The area. Polygons that lie scattered are fetched as sites."
    )
    sites: RequestSites | None = setting(
        Block(RequestSites), "Many places, in place of `aoi`.", patchmill_only=True
    )
    time: Time = setting(
        Block(Time), "The dates. Required, unless the sites have their own.", Time()
    )
    temporal_mode: str = setting(
        Choice("scene", "annual_composite", aliases={"composite": "annual_composite"}),
        "Whether to store each scene, or one composite per `time.window`.",
        "scene",
    )
    reduce: str = setting(
        Choice("median", "mean"),
        "The statistic that combines a composite's scenes.",
        "median",
        title="Join a composite's scenes by",
    )
    filters: Filters = setting(Block(Filters), "Cloud and other filters.", Filters())
    grid: ArchiveGridSettings = setting(
        Block(ArchiveGridSettings), "The CRS and resolution.", ArchiveGridSettings()
    )
    output: Output = required(Block(Output), "The folder, bands and encoding of the files.")
    workers: int | None = setting(
        integer(1, 64),
        "How many scenes to fetch at once. Default: 8 for a small area, down to 2 for a large one.",
    )
    max_attempts: int = setting(
        integer(1), "How often to try each scene, counted over all runs.", 3
    )
    max_consecutive_failures: int = setting(
        integer(0), "Stop when this many scenes fail in a row; 0 never stops.", 20
    )
    provider_options: ProviderOptions = setting(
        Block(ProviderOptions), "The provider's URLs, asset keys and login.", ProviderOptions()
    )

    def __post_init__(self) -> None:
        if bool(self.aoi) == bool(self.sites):
            raise RecipeError("give one of these: the area as aoi, or many places as sites.")
        if not (self.time.has_dates or self.has_site_dates):
            raise RecipeError("time: " + ONE_TIME_FORM)
        if self.sites and self.grid_crs == "native":
            raise RecipeError("grid.crs: native stores whole tiles. For sites, leave it out.")
        if len({sensor.name for sensor in self.sensors}) < len(self.sensors):
            raise RecipeError("sensors: the list names one sensor twice.")
        for settings in self.sensors:
            self.output.check_sensor(settings.sensor)
            if settings.bands:
                self.provider_options.check_for_mapping()
        if self.is_composite and (self.output.encoding == "native" or self.output.qa_band):
            raise RecipeError("a composite has the encoding float32 and no qa_band.")
        if self.ard_tiles and self.grid_crs != "native":
            raise RecipeError("aoi.tiles keeps the tiles' own grids. Leave grid.crs out.")
        if self.provider_options.collection and len(self.sensors) > 1:
            raise RecipeError("provider_options.collection is for a request of one sensor.")

    @property
    def folder(self) -> Path:
        return self.output.dir

    @property
    def ard_tiles(self) -> tuple[str, ...]:
        return self.aoi.tiles if self.aoi else ()

    @property
    def has_site_dates(self) -> bool:
        return bool(self.sites and self.sites.date_field)

    @property
    def is_composite(self) -> bool:
        return self.temporal_mode == "annual_composite"

    @property
    def masks_cloud(self) -> bool:
        stated = self.filters.pixel_cloud_mask
        return self.is_composite if stated is None else stated

    @property
    def grid_crs(self) -> str:
        return self.grid.crs or ("native" if self.ard_tiles else "auto")
