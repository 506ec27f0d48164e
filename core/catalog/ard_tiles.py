"""The three tile grids of Landsat Collection 2 U.S. Analysis Ready Data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import shapely
from shapely import Geometry

from .. import crs
from ..errors import RecipeError
from ..grid import Bounds, Grid
from . import lonlat

TILE_PIXELS, TILE_METRES = 5000, 150_000
SYSTEM_NAMES = {"CU": "usgs_ard_conus", "AK": "usgs_ard_alaska", "HI": "usgs_ard_hawaii"}


@dataclass(frozen=True)
class Region:
    """The tile grid of the conterminous U.S. (CU), Alaska (AK) or Hawaii (HI)."""

    code: str
    parallels: tuple[float, float]  # the standard parallels of the Albers projection
    origin: tuple[float, float]  # longitude and latitude
    corner: tuple[int, int]  # the upper left of the first tile
    columns: int
    rows: int
    lonlat_bounds: Bounds  # shapes are clipped to these before they are projected

    @cached_property
    def crs(self) -> str:
        """The Albers CRS on WGS 84. It has no EPSG code; EPSG:5070 uses another datum."""
        (first, second), (longitude, latitude) = self.parallels, self.origin
        parameters = f"+lat_1={first} +lat_2={second} +lat_0={latitude} +lon_0={longitude}"
        return crs.wkt(f"+proj=aea {parameters} +datum=WGS84 +units=m")


REGIONS = {
    "CU": Region("CU", (29.5, 45.5), (-96, 23), (-2565585, 3314805), 33, 22, (-135, 18, -60, 55)),
    "AK": Region("AK", (55, 65), (-154, 50), (-2201715, 2474325), 26, 14, (-205, 45, -105, 75)),
    "HI": Region("HI", (8, 18), (-157, 3), (-444345, 2168895), 5, 3, (-163, 17, -152, 24)),
}


@dataclass(frozen=True)
class Tile:
    region: Region
    h: int  # the column
    v: int  # the row

    @property
    def name(self) -> str:
        return f"{self.region.code}_h{self.h:03}v{self.v:03}".removeprefix("CU_")

    @property
    def grid(self) -> Grid:
        x, y = self.region.corner
        left, top = float(x + TILE_METRES * self.h), float(y - TILE_METRES * self.v)
        return Grid(self.region.crs, (30.0, 0.0, left, 0.0, -30.0, top), TILE_PIXELS, TILE_PIXELS)

    @cached_property
    def outline(self) -> Geometry:
        return lonlat.from_bounds(self.grid.bounds, self.region.crs)

    def record(self) -> dict[str, Any]:
        bounds = self.grid.bounds
        return {
            "system": SYSTEM_NAMES[self.region.code],
            "id": self.name,
            "h": self.h,
            "v": self.v,
            "region": self.region.code,
            "boundsAlbers": list(bounds),
            "bboxLonLat": list(crs.project_bounds(bounds, self.region.crs, crs.WGS84) or ()),
        }


def from_name(name: str) -> Tile:
    """Parse a tile name such as h003v004 or AK_h021v008."""
    code, _, position = name.rpartition("_")
    tile = Tile(REGIONS[code or "CU"], int(position[1:4]), int(position[5:]))
    if tile.h >= tile.region.columns or tile.v >= tile.region.rows:
        last = Tile(tile.region, tile.region.columns - 1, tile.region.rows - 1)
        raise RecipeError(f"aoi.tiles: there is no tile {name}. That grid ends at {last.name}.")
    return tile


def from_properties(properties: dict[str, Any]) -> Tile | None:
    """Return the tile that a STAC item's properties name, or None if it is not an ARD item."""
    region = REGIONS.get(str(properties.get("landsat:grid_region")))
    if region is None:
        return None
    h, v = (int(properties[f"landsat:grid_{axis}"]) for axis in ("horizontal", "vertical"))
    return Tile(region, h, v)


def intersecting(shape: Geometry) -> list[Tile]:
    """Return the tiles that a lon/lat shape touches."""
    matches = []
    for region in REGIONS.values():
        part = lonlat.to_crs(lonlat.clip(shape, region.lonlat_bounds), region.crs)
        tiles = (Tile(region, h, v) for h in range(region.columns) for v in range(region.rows))
        matches += [tile for tile in tiles if shapely.box(*tile.grid.bounds).intersects(part)]
    return matches
