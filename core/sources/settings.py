"""The recipe's `region`, `imagery` and `grid` blocks."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import RecipeError
from ..host import VectorRef
from ..remedies import remedy
from ..settings.blocks import Block, required, setting
from ..settings.kinds import (
    POSITIVE,
    Boolean,
    Choice,
    ListOf,
    Number,
    RasterPath,
    Text,
    VectorPath,
    integer,
)
from ..settings.secrets import url_without_secrets

if TYPE_CHECKING:
    from ..host import Host
    from ..raster.source import Source, VirtualSource
    from ..report import Report
    from .area import Area

SOURCE_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,31}")
RESAMPLINGS = ("bilinear", "nearest", "cubic", "average")


class OpenContext(NamedTuple):
    """What opening a source may depend on and report to."""

    area: Area | None
    output: Path
    host: Host
    report: Report


class OneOrMore(ListOf):
    """A list that is written bare when it has one item."""

    def dump(self, value: Any, folder: Path) -> Any:
        items = super().dump(value, folder)
        return items[0] if len(items) == 1 else items

    def describe(self) -> str:
        return f"{self.item.describe()}, or a list of them"


@dataclass(frozen=True, kw_only=True)
class Region:
    """The area to cut: a box or polygons. Without this block, the whole image."""

    west: float | None = setting(Number(), "The box's west edge, in degrees unless `crs` is set.")
    south: float | None = setting(Number(), "The box's south edge.")
    east: float | None = setting(Number(), "The box's east edge.")
    north: float | None = setting(Number(), "The box's north edge.")
    crs: str | None = setting(Text(), "The CRS of the box or of the polygons.", extension=True)
    path: VectorRef | None = setting(VectorPath(), "Polygons. A patch is kept if it overlaps one.")
    layer: str | None = setting(Text(), "The layer, in a file that has several.")
    name_field: str | None = setting(
        Text(), "Names the regions, for `split.strategy: region`.", title="Field naming the regions"
    )
    clip: bool = setting(
        Boolean(),
        "Ground outside the polygons is unknown. If false, it counts as labelled.",
        True,
        extension=True,
        title="Ground outside the area is unknown",
    )

    def __post_init__(self) -> None:
        edges = (self.west, self.south, self.east, self.north)
        if self.path is not None:
            if edges != (None,) * 4:
                raise RecipeError("give either a path or the four edges of a box, not both.")
            return
        if self.layer or self.name_field:
            raise RecipeError("layer and name_field need a path.")
        west, south, east, north = self.box
        if west >= east or south >= north:
            raise RecipeError("west must be less than east, and south less than north.")
        if self.crs is None and (max(-west, east) > 180 or max(-south, north) > 90):
            raise RecipeError(
                "the box is not in degrees. Name its CRS "
                + remedy(
                    cli="with region.crs.",
                    recipe_algorithm="with region.crs.",
                    algorithm="after EXTENT, as in [EPSG:32633].",
                    dock="with {region: {crs: ...}} in 'Other settings'.",
                )
            )

    @property
    def box(self) -> tuple[float, float, float, float]:
        if self.west is None or self.south is None or self.east is None or self.north is None:
            raise RecipeError("give west, south, east and north, or a path to polygons.")
        return self.west, self.south, self.east, self.north

    @property
    def polygons(self) -> VectorRef | None:
        return self.path and replace(self.path, layer=self.layer or self.path.layer)


@dataclass(frozen=True, kw_only=True)
class Stretch:
    """Scales the bands to 8 bits. `{}` takes the 2nd and 98th percentiles of the area."""

    percentiles: tuple[float, ...] = setting(
        ListOf(Number(0, 100)),
        "The percentiles that become 0 and 255.",
        (2.0, 98.0),
        title="Stretch percentiles",
    )
    min: tuple[float, ...] | None = setting(
        OneOrMore(Number(), unique=False),
        "A fixed value that becomes 0, or one per band.",
        title="Or stretch from",
    )
    max: tuple[float, ...] | None = setting(
        OneOrMore(Number(), unique=False),
        "A fixed value that becomes 255, or one per band.",
        title="Stretch to",
    )

    def __post_init__(self) -> None:
        if (self.min is None) != (self.max is None):
            raise RecipeError("give both min and max, or neither.")
        if len(self.percentiles) != 2 or self.percentiles[0] > self.percentiles[1]:
            raise RecipeError("percentiles takes a low and a high value, such as [2, 98].")


@dataclass(frozen=True, kw_only=True)
class Imagery:
    """What every kind of imagery has."""

    name: str | None = setting(Text(), "The source's name and folder; only, and always, in a list.")
    chunk_rows: int = setting(
        integer(1),
        "Rows per chunk, the unit of resuming. It also orders the patches.",
        1024,
        title="Rows per chunk",
    )
    resampling: str = setting(
        Choice(*RESAMPLINGS),
        "Used if the source must be warped. Bands of classes always use nearest.",
        "bilinear",
        extension=True,
        title="Resampling",
    )
    stretch: Stretch | None = setting(Block(Stretch), "Scale to 8 bits.", extension=True)

    def __post_init__(self) -> None:
        name = self.name or "image"
        if not SOURCE_NAME.fullmatch(name) or name == "mask" or name.endswith("_world"):
            raise RecipeError(
                f"'{name}' cannot name a source. Use up to 32 lower-case letters, digits, _ or -, "
                "but not 'mask' or an ending of '_world'."
            )

    def open(self, opening: OpenContext) -> Source | VirtualSource:
        """Each kind imports its source here, so that settings load without the raster packages."""
        raise NotImplementedError

    def with_recorded_date(self, fingerprint: dict[str, Any], notes: dict[str, Any]) -> Imagery:
        """Keep the date that a dataset records. Over a larger area, another might be clearer."""
        return self

    def without_secrets(self) -> Imagery:
        """Return the block as it may be written down."""
        return self


@dataclass(frozen=True, kw_only=True, repr=False)  # an address can hold a key
class RasterImagery(Imagery):
    """Any raster that GDAL opens. A list of such blocks puts several sources on one grid."""

    path: tuple[str, ...] = required(
        OneOrMore(RasterPath()),
        "A raster, local or remote. A folder, a glob or a list is one mosaic.",
    )
    bands: tuple[int, ...] | None = setting(
        ListOf(integer(1)),
        "The bands to keep, from 1, in output order. Default: all but a transparency mask.",
    )
    overview: int = setting(
        integer(0), "Read this overview; 0 is full resolution.", 0, title="Overview"
    )
    nodata: float | None = setting(
        Number(nan=True),
        "Replaces the file's NoData value. With any value, even `nan`, no collar is looked for.",
        title="NoData",
    )
    ignore_values: tuple[float, ...] = setting(
        ListOf(Number(), allow_empty=True),
        "A pixel is also missing when all its bands hold one of these.",
        (),
        extension=True,
        title="Also missing",
    )
    crs: str | None = setting(
        Text(), "Replaces the file's CRS, without warping.", extension=True, title="Assume CRS"
    )
    expand_palette: bool = setting(
        Boolean(),
        "Write a paletted band as RGB, not as indices.",
        True,
        extension=True,
        title="Write a palette as RGB",
    )
    keep_alpha: bool = setting(
        Boolean(),
        "A transparency mask is also written as a band.",
        False,
        extension=True,
        title="Keep transparency as a band",
    )
    missing_if: str = setting(
        Choice("any_band", "all_bands", titles={"any_band": "Any band", "all_bands": "All bands"}),
        "A pixel is missing if it lacks any chosen band, or only if it lacks all. "
        "8-bit pictures and integers with a NoData of 0 always need all.",
        "any_band",
        extension=True,
        title="A pixel is missing if it lacks",
    )
    categorical: bool | None = setting(
        Boolean(),
        "The bands hold classes, so they are never interpolated. Default: judged from the file.",
        extension=True,
    )
    match_bands: str = setting(
        Choice("name", "position", titles={"name": "Name", "position": "Position"}),
        "How the bands of a mosaic's files are matched to those of its first.",
        "name",
        extension=True,
        title="Match a mosaic's bands by",
    )
    mosaic_grid: str = setting(
        Choice(
            "commonest",
            "first",
            titles={"commonest": "The one that covers most", "first": "The first file's"},
        ),
        "A mosaic keeps the pixel size that covers most ground, or that of its first file.",
        "commonest",
        extension=True,
        title="A mosaic's pixel size",
    )
    mosaic_transform: tuple[float, ...] | None = setting(
        ListOf(Number(), unique=False),
        "The affine transform of a mosaic's pixels, kept while its files have nearly that pixel "
        "size. An update sets it.",
        extension=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mosaic_transform and len(self.mosaic_transform) != 6:
            raise RecipeError("mosaic_transform takes six numbers.")

    def open(self, opening: OpenContext) -> Source:
        from .geotiff.source import open_rasters

        return open_rasters(self, opening.output, opening.host, opening.report, opening.area)

    def without_secrets(self) -> RasterImagery:
        numbers = [None] if len(self.path) == 1 else map(str, range(1, len(self.path) + 1))
        numbered = zip(self.path, numbers, strict=True)
        paths = (url_without_secrets(path, self.name or "imagery", n) for path, n in numbered)
        return replace(self, path=tuple(paths))


@dataclass(frozen=True, kw_only=True)
class TargetGrid:
    """Warps the imagery. Without this block, patches keep the first source's own pixels."""

    crs: str | None = setting(
        Text(),
        "Default: the first source's or, if that is in degrees, the UTM zone.",
        title="Warp to CRS",
    )
    resolution: float | None = setting(
        POSITIVE,
        "The pixel size in metres of ground, in the middle of the area. "
        "Default: the first source's.",
        title="Warp to pixels of (m)",
    )
    pixel_size: tuple[float, ...] | None = setting(
        OneOrMore(POSITIVE, unique=False),
        "The exact pixel size in units of the CRS, or a width and a height. An update sets it.",
    )

    def __post_init__(self) -> None:
        if self.crs is None and self.resolution is None and self.pixel_size is None:
            raise RecipeError("give a crs, a resolution or both.")
        if len(self.pixel_size or ()) > 2:
            raise RecipeError("pixel_size takes one number, or a width and a height.")
