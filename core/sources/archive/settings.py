"""The recipe's `imagery` block with `type: archive`.

An archive is a folder of satellite scenes that Patchmill has downloaded.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...archive.sensor_settings import ORBIT, SENSOR, BandName
from ...archive.settings import PERIODS
from ...archive.store import MANIFEST_NAME
from ...catalog.indices import INDEX_BANDS
from ...catalog.sensors import BAND_ALIASES, BANDS
from ...errors import RecipeError
from ...remedies import setting_name
from ...settings.blocks import required, setting
from ...settings.kinds import Boolean, Choice, ListOf, LocalPath, Text, integer
from ...settings.text_kinds import Day, Pattern
from ..base import MaskedImagery

if TYPE_CHECKING:
    from shapely import Geometry

    from ...archive.site_dates import LabelDates
    from ...raster.source import Profile
    from ...vector.sites import FeatureSite
    from .index import ArchiveIndex

CLEAREST = "clearest"
DATE_CHOICE = Pattern(
    rf"{CLEAREST}|\d{{4}}(-\d\d){{0,2}}", "clearest, or like 2023, 2023-08 or 2023-08-15"
)


@dataclass(frozen=True, kw_only=True)
class ArchiveImagery(MaskedImagery):
    """A scene archive, read as float32 physical values with NaN for missing pixels."""

    identical_pair_error = "Before and after are the same date of the archive. Give each its own."

    path: Path = required(LocalPath(), "The archive's folder.")
    site: tuple[str, ...] | None = setting(
        ListOf(Text()),
        "In an archive of sites, the one to cut as a plain dataset, or several that adjoin. "
        "Default: all of them, as a collection.",
    )
    sensor: str | None = setting(
        SENSOR, "The sensor to use, if the archive has more than one.", title="Sensor"
    )
    bands: tuple[str, ...] | None = setting(
        ListOf(BandName(*BANDS, *INDEX_BANDS, aliases=BAND_ALIASES)),
        "The bands and indices, in output order. An index is computed from the archive's bands. "
        "Default: all that the archive stores.",
    )
    date_: str | None = setting(
        DATE_CHOICE,
        "A day, or the name of a composite. A month or year selects its least cloudy date. "
        "Default: the least cloudy date in the archive.",
        title="Date in the archive",
    )
    start: date | None = setting(Day(), "The first day to use.", title="Not before")
    end: date | None = setting(Day(), "The last day to use.", title="Not after")
    orbit: str | None = setting(
        ORBIT,
        "For radar, the orbit direction to use. Default: the one with more imagery, or the one "
        "of `date`. `mixed` uses both, though their values differ.",
        title="Radar orbit direction",
    )
    backscatter: str | None = setting(
        Choice("linear", "db", titles={"linear": "Linear power", "db": "dB"}),
        "The unit of radar values. Default: as the archive stores them.",
        title="Radar unit",
    )
    step: str | None = setting(
        Choice(*PERIODS, "week"),
        "Make a time stack with steps of this length. Each is the median of its clear pixels.",
        title="Time stack by",
    )
    min_valid_steps: int = setting(
        integer(1),
        "A pixel of a stack is missing if it is clear in fewer steps.",
        1,
        title="Fewest clear steps",
    )
    fill: str = setting(
        Choice("linear", "previous", "none", titles={"none": "None"}),
        "How gaps in a stack are filled: by interpolation, from the previous step, or with NaN.",
        "linear",
        title="Fill gaps",
    )
    max_gap_days: int = setting(
        integer(0, 366),
        "The longest gap that is filled. A month counts as 30 days. A gap is never filled from "
        "another year's season.",
        60,
        title="Longest gap to fill (days)",
    )
    mark_gaps: bool = setting(
        Boolean(),
        "Add to each step a band that is 1 where observed and 0 in a gap.",
        False,
        title="Add bands that mark the gaps",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step and self.date_:
            raise RecipeError("give a date or a step, not both. start and end limit a time stack.")
        if self.start and self.end and self.start > self.end:
            raise RecipeError("start is later than end.")

    @property
    def has_sites(self) -> bool:
        return not self.site and (self.path / MANIFEST_NAME).is_file() and bool(self._index.sites)

    def own_sites(self) -> list[FeatureSite]:
        return [site.feature for site in self._index.sites.values()]

    def at_site(self, outline: Geometry | None, name: str) -> ArchiveImagery:
        return replace(self, site=self._index.sites_at(outline, name))

    def label_dates(self) -> LabelDates | None:
        return self._index.label_dates(self.site[0]) if self.site and len(self.site) == 1 else None

    def local_files(self, output: Path) -> Iterator[str]:
        if not self.site:
            return super().local_files(output)
        rows = self._index.rows(self.site)
        return (str(self.path / file["path"]) for row in rows for file in row.get("files") or ())

    @property
    def _index(self) -> ArchiveIndex:
        from .index import read_index

        return read_index(self.path)

    def with_recorded_date(
        self, fingerprint: dict[str, Any], notes: dict[str, Any]
    ) -> ArchiveImagery:
        recorded, orbit = (notes.get("archive", {}).get(key) for key in ("date", "orbit"))
        if orbit and self.orbit not in (None, orbit):
            return self
        if self.step or not recorded:
            return replace(self, orbit=orbit)
        is_allowed = self.date_ in (None, CLEAREST) or recorded.startswith(self.date_)
        return replace(self, date_=recorded, orbit=orbit) if is_allowed else self

    def check_pair(self, before: Profile, after: Profile) -> None:
        notes = [profile.notes.get("archive", {}) for profile in (before, after)]
        remedies = {
            "orbit": "Choose dates of one direction, or the same "
            + setting_name("imagery.orbit", dock="'Radar orbit direction'"),
            "unit": "Choose the same " + setting_name("imagery.backscatter", dock="'Radar unit'"),
        }
        for key, remedy in remedies.items() if all("orbit" in n for n in notes) else ():
            if notes[0][key] != notes[1][key]:
                raise RecipeError(
                    f"The radar's {key} is '{notes[0][key]}' before and '{notes[1][key]}' after, "
                    "which would look like change. " + remedy + " for both."
                )
