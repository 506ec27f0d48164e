"""The base classes for a type of imagery. `registry.py` says how to add one.

A block is an `Imagery` instance: one source's settings in a recipe. The `with_recorded_*` methods
take the `fingerprint` and `notes` that an existing dataset's manifest holds for that source.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from ..errors import InputError, RecipeError
from ..grid import Grid
from ..host import Host
from ..net.urls import is_url
from ..raster.source import Profile
from ..remedies import setting_name
from ..report import Report
from ..settings.blocks import Block, Redo, setting, settings_of
from ..settings.kinds import FRACTION, Boolean, Choice, Number, Text, integer
from .settings import Stretch

if TYPE_CHECKING:  # importing it would load shapely and pyproj
    from shapely import Geometry

    from ..archive.site_dates import LabelDates
    from ..vector.sites import FeatureSite
    from .area import Area

SOURCE_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,31}")
RESAMPLINGS = ("bilinear", "nearest", "cubic", "average")


class OpenContext(NamedTuple):
    """The arguments for opening any source, besides its settings."""

    area: Area | None
    output: Path  # the dataset's folder
    host: Host
    report: Report
    years: tuple[int, ...] = ()  # for a later source, those of the first


class Probe(NamedTuple):
    """The facts about a source that the Processing algorithms need to complete a recipe."""

    crs: str | None = None  # assumed for an extent without a CRS; None means degrees
    needs_stretch: bool = False  # whether PNG and JPEG need a stretch to 8 bits
    has_bands: bool = True  # whether it has all the bands that the block selects


@dataclass(frozen=True, kw_only=True)
class Imagery:
    """The settings that every type of imagery has.

    Code outside a source never tests its type. It uses these attributes and methods, which a
    subclass overrides where the default does not fit.
    """

    can_be_mosaic: ClassVar[bool] = False  # its `path` takes a list, which is read as one image
    needs_qgis: ClassVar[bool] = False  # if true, the workers of a cluster cannot read it
    needs_area: ClassVar[bool] = False  # it has no extent, so as the first source it needs a region
    is_slow_to_read: ClassVar[bool] = False  # if true, a size estimate samples fewer patches
    # The error if change detection gets the same image twice. If None, that is only a warning.
    identical_pair_error: ClassVar[str | None] = None

    name: str | None = setting(
        Text(),
        "The name of the source and its folder. Required in a list, and not allowed otherwise.",
    )
    chunk_rows: int = setting(
        integer(1),
        "The pixel rows per chunk. A run resumes at a chunk, and patches are ordered by chunk.",
        1024,
        title="Rows per chunk",
        redo=Redo.NOTHING,
    )
    resampling: str = setting(
        Choice(*RESAMPLINGS),
        "The method used if the source must be warped. Categorical bands always use nearest.",
        "bilinear",
        patchmill_only=True,
        title="Resampling",
    )
    stretch: Stretch | None = setting(
        Block(Stretch), "Scales the bands to 8 bits.", patchmill_only=True
    )

    def __post_init__(self) -> None:
        name = self.name or "image"
        if not SOURCE_NAME.fullmatch(name) or name == "mask" or name.endswith("_world"):
            raise RecipeError(
                f"'{name}' cannot name a source. Use up to 32 lower-case letters, digits, _ or -, "
                "but not 'mask' or an ending of '_world'."
            )

    def probe(self, host: Host, output: Path) -> Probe | None:
        """Return the source's `Probe`, without opening all of it.

        If this returns None, the source is opened without an area and its profile is used.
        """
        return None

    @property
    def has_sites(self) -> bool:
        """Whether it holds many places on grids of their own, which one dataset cannot show."""
        return False

    def own_sites(self) -> list[FeatureSite]:
        """Return its places, if it `has_sites`. They are the default of the recipe's `sites`."""
        raise NotImplementedError

    def at_site(self, outline: Geometry | None, name: str) -> Imagery:
        """Return the block with only what lies under a lon/lat outline, if it `has_sites`."""
        raise NotImplementedError

    def label_dates(self) -> LabelDates | None:
        """Return the dates that labels must lie in, if it is one site with dates of its own."""
        return None

    def local_paths(self) -> list[str]:
        """Return the local files, folders and globs that the `path` setting names, if any."""
        paths = getattr(self, "path", None) or ()
        entries = paths if isinstance(paths, tuple) else (paths,)
        return [str(path) for path in entries if not is_url(str(path))]

    def local_files(self, output: Path) -> Iterator[str]:
        """Yield the local files that must not change during a run that writes to `output`."""
        for path in map(Path, self.local_paths()):
            yield from map(str, [path] if path.is_file() else path.rglob("*.tif"))

    def image_identity(self, profile: Profile) -> object:
        """Return a value that is equal for two sources only if they show the same image."""
        return profile.fingerprint

    def check_pair(self, before: Profile, after: Profile) -> None:
        """Raise a RecipeError if unchanged ground would differ between the images of a pair."""

    def with_recorded_date(self, fingerprint: dict[str, Any], notes: dict[str, Any]) -> Imagery:
        """Return the block with the date that an existing dataset used.

        An update must keep that date, even if its area has fewer clouds on another.
        """
        return self

    def with_recorded_bands(
        self, fingerprint: dict[str, Any], notes: dict[str, Any], *, is_legacy: bool
    ) -> Imagery:
        """Return the block with the settings that give the bands of an existing dataset.

        `is_legacy` means that Patchmill 0.1 made the dataset.
        """
        return self

    def with_recorded_values(
        self, product_id: str, notes: dict[str, Any], *, is_legacy: bool
    ) -> Imagery:
        """Return the block with the settings that give values in an existing dataset's unit."""
        return self

    def with_recorded_grid(self, fingerprint: dict[str, Any], grid: Grid) -> Imagery:
        """Return the block with the settings that give the pixel grid of an existing dataset."""
        return self

    def without_secrets(self) -> Imagery:
        """Return the block with variables in place of its secrets, so that it can be saved."""
        return self


@dataclass(frozen=True, kw_only=True)
class MaskedImagery(Imagery):
    """Imagery that can have a quality band, which marks its cloud and snow."""

    mask_clouds: bool = setting(
        Boolean(),
        "Treat clouds and their shadows as missing pixels.",
        True,
        patchmill_only=True,
        title="Treat cloud as missing",
    )
    cloud_buffer: float = setting(
        Number(0, 1000),
        "Also treat pixels within this many metres of a cloud or its shadow as missing.",
        0.0,
        patchmill_only=True,
        title="Buffer around cloud (metres)",
    )
    mask_snow: bool = setting(
        Boolean(),
        "Treat snow and ice as missing pixels.",
        False,
        patchmill_only=True,
        title="Treat snow as missing",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cloud_buffer and not self.mask_clouds:
            raise RecipeError("cloud_buffer needs mask_clouds.")

    def masking_notes(self) -> dict[str, Any]:
        """Return the settings that differ from their defaults, so an update detects a change."""
        settings = settings_of(MaskedImagery)
        values = {key: getattr(self, key) for key in ("mask_clouds", "cloud_buffer", "mask_snow")}
        return {key: value for key, value in values.items() if value != settings[key].default}

    def check_without_quality_band(self, title: str) -> None:
        """Raise an InputError if a setting needs the quality band that the imagery lacks."""
        for key in ("cloud_buffer", "mask_snow"):
            if getattr(self, key):
                label = settings_of(self)[key].title
                name = setting_name(f"imagery.{key}", parameter=key.upper(), dock=f"'{label}'")
                raise InputError(f"{title} has no quality band, so leave out " + name + ".")


@dataclass(frozen=True, kw_only=True)
class WebImagery(Imagery):
    """Imagery that is loaded in tiles, any of which can fail."""

    is_slow_to_read = True

    credit: str | None = setting(
        Text(), "The attribution for the dataset card.", patchmill_only=True, title="Credit"
    )
    max_connections: int = setting(
        integer(1, 64), "The maximum number of simultaneous requests.", 16, redo=Redo.NOTHING
    )
    policy: str = setting(
        Choice(
            "lenient",
            "strict",
            "ignore",
            titles={"lenient": "Go on, if they are few", "strict": "Stop", "ignore": "Go on"},
        ),
        "When failed tiles stop the run: lenient stops if they exceed `max_failed_ratio` of a "
        "chunk, strict stops at the first one, and ignore never stops.",
        "lenient",
        title="If tiles fail",
    )
    max_failed_ratio: float = setting(
        FRACTION,
        "The fraction of a chunk that failed tiles may cover.",
        0.05,
        title="Max. failed share",
    )

    @property
    def tolerance(self) -> float:
        """The fraction of a chunk that may fail under the policy."""
        return {"strict": 0, "lenient": self.max_failed_ratio, "ignore": 1}[self.policy]
