"""The `sensors` of a request, which says what satellite scenes to fetch into an archive."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..catalog.mapping import BAND_MAPPINGS, BAND_NAME, BandMapping, QualityMapping
from ..catalog.sensors import BAND_ALIASES, BANDS, MIXED_ORBITS, ORBIT_DIRECTIONS, SENSORS, Sensor
from ..errors import RecipeError, join_names
from ..settings.blocks import Block, required, setting
from ..settings.kinds import (
    Choice,
    KeyPath,
    ListOf,
    Text,
    integer,
)
from ..settings.text_kinds import Pattern

SENSOR = Choice(*SENSORS, aliases={"sentinel-1": "sentinel1", "sentinel-2": "sentinel2"})
ORBIT = Choice(*ORBIT_DIRECTIONS, MIXED_ORBITS)
PLATFORMS = dict.fromkeys(name for sensor in SENSORS.values() for name in sensor.platforms)
PLATFORM = Choice(*PLATFORMS, aliases={name.replace("-", "_"): name for name in PLATFORMS})
POLICY = Pattern(
    r"any|latest|allow_mixed|pinned:\d\d\.\d\d", "any, latest, allow_mixed or like pinned:05.00"
)


class BandName(Choice):
    """A known band, or any name that a band mapping may give. The sensor decides if it exists."""

    def parse(self, value: Any, key_path: KeyPath) -> str:
        name = value.strip().lower() if isinstance(value, str) else ""
        if BAND_NAME.fullmatch(name):
            return self.aliases.get(name, name)
        return super().parse(value, key_path)

    def describe(self) -> str:
        return f"{super().describe()}, or a name from the band mapping"


BAND = BandName(*BANDS, aliases=BAND_ALIASES)


@dataclass(frozen=True, kw_only=True)
class SensorSettings:
    """The settings of one sensor. A plain name is accepted in place of this block."""

    name: str = required(SENSOR, "The sensor.")
    product_family: str | None = setting(
        Text(), "The product family to expect. It must match the provider's."
    )
    processing_version_policy: str = setting(
        POLICY, "Which versions to keep if an acquisition was processed more than once.", "any"
    )
    platforms: tuple[str, ...] | None = setting(
        ListOf(PLATFORM),
        "The satellites to use. Default: all.",
        patchmill_only=True,
        title="Platforms",
    )
    orbit: str | None = setting(
        ORBIT,
        "For radar, the one orbit direction to fetch. By default both are fetched, and each gets "
        "its own composites. `mixed` joins them.",
        patchmill_only=True,
        title="Orbit direction",
    )
    relative_orbits: tuple[int, ...] | None = setting(
        ListOf(integer(1)),
        "For radar, the tracks to fetch. Each sees the ground at its own angle. Default: all.",
        patchmill_only=True,
        title="Relative orbits",
    )
    bands: dict[str, BandMapping] | None = setting(
        BAND_MAPPINGS,
        "The band mapping of the sensor `custom`: each band's name, and where it is.",
        patchmill_only=True,
    )
    quality: QualityMapping | None = setting(
        Block(QualityMapping), "The quality band of the sensor `custom`.", patchmill_only=True
    )

    def __post_init__(self) -> None:
        sensor = SENSORS[self.name]
        if sensor.takes_mapping and not self.bands:
            raise RecipeError(
                f"{self.name} needs a band mapping, such as bands: {{red: B04, nir: B08}}."
            )
        if (self.bands or self.quality) and not sensor.takes_mapping:
            raise RecipeError(
                "a band mapping is for the sensor custom. output.bands chooses among the bands of "
                f"{self.name}."
            )
        if (self.orbit or self.relative_orbits) and not (sensor.is_radar or self.bands):
            raise RecipeError(f"orbit and relative_orbits are for radar, which {self.name} is not.")
        if sensor.platforms and not set(self.platforms or ()) <= set(sensor.platforms):
            raise RecipeError(f"the platforms of {self.name} are {join_names(sensor.platforms)}.")
        if not sensor.has_baselines and self.processing_version_policy.startswith("pinned"):
            raise RecipeError(f"{sensor.title} has no processing baseline to pin.")

    def allows_orbit(self, direction: str | None, relative_orbit: object) -> bool:
        is_on_track = not self.relative_orbits or relative_orbit in self.relative_orbits
        return is_on_track and self.orbit in (None, MIXED_ORBITS, direction)

    @cached_property
    def sensor(self) -> Sensor:
        sensor = SENSORS[self.name]
        return sensor.with_mapping(self.bands, self.quality) if self.bands else sensor
