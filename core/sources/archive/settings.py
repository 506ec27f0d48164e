"""The recipe's `imagery` block with `type: archive`.

An archive is a folder of satellite scenes that Patchmill has downloaded.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

from ...archive.settings import PERIODS, SENSOR
from ...catalog.indices import INDEX_BANDS
from ...catalog.sensors import BAND_ALIASES, BANDS
from ...errors import RecipeError
from ...settings.blocks import required, setting
from ...settings.kinds import Boolean, Choice, ListOf, LocalPath, integer
from ...settings.text_kinds import Day, Pattern
from ..base import MaskedImagery

CLEAREST = "clearest"
DATE_CHOICE = Pattern(
    rf"{CLEAREST}|\d{{4}}(-\d\d){{0,2}}", "clearest, or like 2023, 2023-08 or 2023-08-15"
)


@dataclass(frozen=True, kw_only=True)
class ArchiveImagery(MaskedImagery):
    """A scene archive, read as float32 reflectance with NaN for missing pixels."""

    identical_pair_error = "Before and after are the same date of the archive. Give each its own."

    path: Path = required(LocalPath(), "The archive's folder.")
    sensor: str | None = setting(
        SENSOR, "The sensor to use, if the archive has more than one.", title="Sensor"
    )
    bands: tuple[str, ...] | None = setting(
        ListOf(Choice(*BANDS, *INDEX_BANDS, aliases=BAND_ALIASES)),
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

    def with_recorded_date(
        self, fingerprint: dict[str, Any], notes: dict[str, Any]
    ) -> ArchiveImagery:
        recorded = notes.get("archive", {}).get("date")
        if self.step or not recorded:
            return self
        is_allowed = self.date_ in (None, CLEAREST) or recorded.startswith(self.date_)
        return replace(self, date_=recorded) if is_allowed else self
