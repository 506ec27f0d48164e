"""The grids of an archive, and the assignment of scenes to them.

A grid is either a whole Landsat ARD (Analysis Ready Data) tile, or covers the requested area or
one of its sites. In `strips`, a tile is instead a block of the output GeoTIFF.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from shapely import Geometry

from .. import crs
from ..catalog import ard_tiles, lonlat
from ..catalog.scene import Scene
from ..errors import DatasetError, RecipeError
from ..formats.tiled_tiff import TILE_SIZE
from ..grid import Grid, Window
from ..vector.geometry import window_polygon
from .area import SceneArea
from .settings import Request
from .sites import ArchiveSite

STRIP_ROWS = 2 * TILE_SIZE
MAX_PIXELS = 100_000_000_000
EDGE_TOLERANCE = 0.02  # pixels; allows for an edge that was converted to degrees and back
UTM_ZONE_EXTENT = shapely.box(0, -1e7, 1e6, 1e7)  # every scene of a zone lies within this
SOURCE_ALIGNED_KEY = "onSourceLattice"  # see ArchiveGrid.is_source_aligned


@dataclass(frozen=True, eq=False)
class ArchiveGrid:
    """A grid of the archive, with its record in the manifest."""

    name: str
    record: dict[str, Any]
    grid: Grid
    part: SceneArea  # the request's area, or the site that the grid is for
    area: Geometry  # that part, in the grid's CRS
    skips_outside: bool  # whether tiles outside the area are left blank

    @property
    def is_source_aligned(self) -> bool:
        """Whether the grid keeps the scenes' own CRS and pixel alignment."""
        return bool(self.record.get(SOURCE_ALIGNED_KEY))

    def strips(self, extent: Window) -> Iterator[list[Window]]:
        """Yield the tiles that touch `extent`, top down, in groups that are read together."""
        grid_window = self.grid.window
        for top in range(extent.row // STRIP_ROWS * STRIP_ROWS, extent.bottom, STRIP_ROWS):
            strip = Window(row=top, col=extent.col, height=STRIP_ROWS, width=extent.width)
            strip = strip.intersection(extent)
            if not strip.area:
                continue
            tiles = [tile.intersection(grid_window) for tile in strip.blocks(TILE_SIZE)]
            if self.skips_outside:
                tiles = [t for t in tiles if self.area.intersects(window_polygon(self.grid, t))]
            group: list[Window] = []
            for tile in sorted(tiles, key=lambda tile: tile.col):
                if group and tile.col > group[-1].right:
                    yield group
                    group = []
                group.append(tile)
            if group:
                yield group


def grid_from_record(record: dict[str, Any]) -> Grid:
    crs_text = record.get("crs") or record.get("crsWkt")
    if not isinstance(crs_text, str):
        raise DatasetError("The archive's manifest is damaged: a grid has no CRS.")
    a, b, c, d, e, f = map(float, record["transform"])
    return Grid(crs.canonical(crs_text), (a, b, c, d, e, f), record["height"], record["width"])


def assign_grids(
    scenes: Sequence[Scene], request: Request, area: SceneArea, recorded: dict[str, Any]
) -> list[tuple[Scene, ArchiveGrid]]:
    """Pair one sensor's scenes with their grids. The grids in `recorded` are reused as they are.

    A site takes only the scenes of one zone, if those cover it.
    """
    records = dict(recorded)
    if area.site and request.grid_crs == "auto":
        scenes = _in_one_zone(scenes, area, area.site, records)
    assign = _assign_tile_grids if request.grid_crs == "native" else _assign_area_grids
    names = assign(scenes, request, area, records)
    grids = {}
    for name in set(names.values()):
        grid = grid_from_record(records[name])
        is_square = area.site and area.site.size
        shape = shapely.box(*grid.bounds) if is_square else lonlat.to_crs(area.shape, grid.crs)
        skips_outside = area.is_from_file and records[name].get("kind") == "aoi"
        grids[name] = ArchiveGrid(name, records[name], grid, area, shape, skips_outside)
    return [(scene, grids[name]) for scene, name in names.items()]


def _in_one_zone(
    scenes: Sequence[Scene], area: SceneArea, site: ArchiveSite, records: dict[str, Any]
) -> Sequence[Scene]:
    """Return the scenes of the one CRS that suits a site, so that none is ever warped.

    That is its recorded CRS, or its own zone, unless another covers it on twice as many dates.
    """
    by_crs = defaultdict(list)
    for scene in scenes:
        by_crs[_native_crs(scene, area)].append(scene)
    if len(by_crs) < 2:
        return scenes
    own_zone = crs.parse(site.feature.metric_crs).utm_zone or ""
    counts = {name: _covering_dates(group, area.shape) for name, group in by_crs.items()}

    def rank(name: str) -> tuple[bool, int, bool, str]:
        is_own = (crs.parse(name).utm_zone or "")[:-1] == own_zone[:-1]  # in either hemisphere
        return bool(_find_grid(records, name)), counts[name] * (2 if is_own else 1), is_own, name

    covering = [name for name, count in counts.items() if count]
    return by_crs[max(covering, key=rank)] if covering else scenes


def _covering_dates(scenes: Sequence[Scene], shape: Geometry) -> int:
    footprints = defaultdict(list)
    for scene in scenes:
        footprints[scene.date].append(scene.footprint or shape)
    return sum(shapely.union_all(same_day).covers(shape) for same_day in footprints.values())


def _assign_tile_grids(
    scenes: Sequence[Scene], request: Request, area: SceneArea, records: dict[str, Any]
) -> dict[Scene, str]:
    """Return each scene's ARD tile name, and add new tiles to `records`."""
    tile_names = request.ard_tiles or [tile.name for tile in ard_tiles.intersecting(area.shape)]
    names = {}
    for scene in scenes:
        tile = scene.ard_tile
        if tile and tile.name in tile_names:
            names[scene] = tile.name
            if tile.name not in records:
                wkt = tile.grid.crs
                if scene.crs and crs.is_equivalent_at(tile.grid, scene.crs):
                    wkt = crs.wkt(scene.crs)
                record = {"kind": "tile", "tile": tile.record(), "crsWkt": wkt, "epsg": None}
                records[tile.name] = record | _geometry_record(tile.grid, 30.0)
    return names


def _assign_area_grids(
    scenes: Sequence[Scene], request: Request, area: SceneArea, records: dict[str, Any]
) -> dict[Scene, str]:
    """Return each scene's grid name, with one grid per CRS, and add new grids to `records`."""
    if "aoi" in records and not records["aoi"].get(SOURCE_ALIGNED_KEY):
        # All scenes are warped to the archive's single grid. Either the user chose its CRS, or
        # the archive was made by eMapR's DataLoader, a downloader that writes the same format.
        return dict.fromkeys(scenes, "aoi")
    fixed_crs = None if request.grid_crs == "auto" else crs.canonical(request.grid_crs)
    crs_by_scene = {scene: fixed_crs or _native_crs(scene, area) for scene in scenes}
    crs_list = list(dict.fromkeys(crs_by_scene.values()))
    name_by_crs = {}
    for grid_crs in crs_list:
        name = _find_grid(records, grid_crs)
        if name is None:
            sample = next((scene for scene in scenes if _native_crs(scene, area) == grid_crs), None)
            is_only_grid = not records and len(crs_list) == 1
            name, separator = (area.site.name, ".") if area.site else ("aoi", "_")
            if not is_only_grid:
                name += separator + _grid_suffix(grid_crs, sample, len(records))
            resolution = request.grid.resolution_m or (sample or scenes[0]).resolution
            if not resolution:
                raise RecipeError("The catalogue states no pixel size. Set grid.resolution_m.")
            origin = sample.pixel_origin if sample else (0, 0)
            grid = _covering_grid(area, grid_crs, resolution, origin)
            record = {"kind": "aoi", "crs": grid_crs, "aoi": _corners_record(request, area)}
            record |= _geometry_record(grid, resolution)
            records[name] = record | {SOURCE_ALIGNED_KEY: not fixed_crs}
        name_by_crs[grid_crs] = name
    return {scene: name_by_crs[grid_crs] for scene, grid_crs in crs_by_scene.items()}


def _find_grid(records: dict[str, Any], grid_crs: str) -> str | None:
    """Return the name of the recorded grid in this CRS, if there is one."""
    names = (name for name in records if crs.is_same(grid_from_record(records[name]).crs, grid_crs))
    return next(names, None)


def _native_crs(scene: Scene, area: SceneArea) -> str:
    if scene.ard_tile:
        return scene.ard_tile.region.crs
    point = (scene.footprint or area.shape).representative_point()
    return scene.crs or crs.utm_zone(point.x, point.y)


def _grid_suffix(grid_crs: str, scene: Scene | None, grid_count: int) -> str:
    if grid_crs.startswith("EPSG:"):
        return grid_crs.removeprefix("EPSG:")
    return scene.ard_tile.region.code if scene and scene.ard_tile else str(grid_count + 1)


def _covering_grid(
    area: SceneArea, grid_crs: str, metres: float, origin: tuple[float, float]
) -> Grid:
    """Return the smallest grid that covers the area and has a pixel corner at `origin`.

    A site's square gets the whole pixels that a recipe would give it.
    """
    shape = lonlat.to_crs(area.shape, grid_crs)
    if crs.parse(grid_crs).utm_zone and shape.intersects(UTM_ZONE_EXTENT):
        shape = shape.intersection(UTM_ZONE_EXTENT)
    if shape.is_empty:
        name = crs.display_name(grid_crs)
        raise RecipeError(f"grid.crs: the area cannot be projected to {name}.")
    size = metres / crs.metres_per_unit(grid_crs, 0)[1]
    left, bottom, right, top = (np.array(shape.bounds) - np.tile(origin, 2)) / size
    west, south = (math.floor(edge + EDGE_TOLERANCE) for edge in (left, bottom))
    east, north = (math.ceil(edge - EDGE_TOLERANCE) for edge in (right, top))
    height, width = max(north - south, 1), max(east - west, 1)
    if height * width > MAX_PIXELS:
        raise RecipeError(
            f"The area would be {width:,} x {height:,} pixels of {metres:g} m; the limit is "
            f"{MAX_PIXELS:,} in all. Use a smaller area, or a larger grid.resolution_m."
        )
    transform = (size, 0.0, origin[0] + west * size, 0.0, -size, origin[1] + north * size)
    grid = Grid(grid_crs, transform, height, width)
    return grid.crop(area.site.feature.window(grid)) if area.site and area.site.size else grid


def _corners_record(request: Request, area: SceneArea) -> dict[str, list[float]]:
    boxes = lonlat.search_boxes(area.shape)  # across the antimeridian, the last is the west side
    south, north = area.shape.bounds[1::2]
    aoi = request.aoi
    return {
        "upperLeft": list((aoi and aoi.upper_left) or (boxes[-1][0], north)),
        "lowerRight": list((aoi and aoi.lower_right) or (boxes[0][2], south)),
    }


def _geometry_record(grid: Grid, metres: float) -> dict[str, Any]:
    size = {"width": grid.width, "height": grid.height}
    return {"resolutionM": metres, "transform": list(grid.transform), **size}
