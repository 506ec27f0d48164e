"""The recipe's `region` and `grid` blocks, and the `stretch` block of any imagery."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..errors import RecipeError
from ..host import VectorRef
from ..remedies import remedy
from ..settings.blocks import setting
from ..settings.kinds import POSITIVE, Boolean, ListOf, Number, OneOrMore, Text, VectorPath


@dataclass(frozen=True, kw_only=True)
class Region:
    """The area to cut: a box or polygons. Without this block, the whole image is cut."""

    west: float | None = setting(Number(), "The box's west edge, in degrees unless `crs` is set.")
    south: float | None = setting(Number(), "The box's south edge.")
    east: float | None = setting(Number(), "The box's east edge.")
    north: float | None = setting(Number(), "The box's north edge.")
    crs: str | None = setting(Text(), "The CRS of the box or of the polygons.", patchmill_only=True)
    path: VectorRef | None = setting(
        VectorPath(), "A polygon file. A patch is kept if it overlaps a polygon."
    )
    layer: str | None = setting(Text(), "The layer, in a file that has several.")
    name_field: str | None = setting(
        Text(),
        "The field that names the regions, for `split.strategy: region`.",
        title="Field naming the regions",
    )
    clip: bool = setting(
        Boolean(),
        "Treat pixels outside the polygons as unlabelled. If false, they count as labelled.",
        True,
        patchmill_only=True,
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
    """Scales the bands to 8 bits. An empty block uses the area's 2nd and 98th percentiles."""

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
class TargetGrid:
    """Warps the imagery. Without this block, patches keep the first source's own pixels."""

    crs: str | None = setting(
        Text(),
        "The CRS to warp to. Default: the first source's CRS, or the UTM zone if it is in degrees.",
        title="Warp to CRS",
    )
    resolution: float | None = setting(
        POSITIVE,
        "The pixel size in metres on the ground, at the centre of the area. "
        "Default: the first source's pixel size.",
        title="Pixel size (metres)",
        advanced=False,
    )
    pixel_size: tuple[float, ...] | None = setting(
        OneOrMore(POSITIVE, unique=False),
        "The exact pixel size in units of the CRS, or a width and a height. "
        "Updating a dataset sets it automatically.",
    )

    def __post_init__(self) -> None:
        if self.crs is None and self.resolution is None and self.pixel_size is None:
            raise RecipeError("give a crs, a resolution or both.")
        if len(self.pixel_size or ()) > 2:
            raise RecipeError("pixel_size takes one number, or a width and a height.")
