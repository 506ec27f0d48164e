"""The grids of an archive, and which of them each scene goes onto."""

from __future__ import annotations

import math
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

STRIP_ROWS = 2 * TILE_SIZE
MAX_PIXELS = 100_000_000_000
EDGE_TOLERANCE = 0.02  # pixels; an edge on the lattice has been through degrees and back
UTM_BAND = shapely.box(0, -1e7, 1e6, 1e7)  # no scene of a zone reaches further east or west
ON_LATTICE = "onSourceLattice"


@dataclass(frozen=True, eq=False)
class ArchiveGrid:
    name: str
    record: dict[str, Any]
    grid: Grid
    area: Geometry  # the request's, in the grid's CRS
    skips_outside: bool  # tiles that miss the area stay blank

    @property
    def is_source_aligned(self) -> bool:
        return bool(self.record.get(ON_LATTICE))

    def strips(self, reach: Window) -> Iterator[list[Window]]:
        """Yield the tiles that touch `reach` from the top down, in groups for one read each."""
        whole = self.grid.window
        for top in range(reach.row // STRIP_ROWS * STRIP_ROWS, reach.bottom, STRIP_ROWS):
            strip = Window(
                row=top, col=reach.col, height=STRIP_ROWS, width=reach.width
            ).intersection(reach)
            tiles = (
                [cell.intersection(whole) for cell in strip.cells(TILE_SIZE)] if strip.area else []
            )
            if self.skips_outside:
                tiles = [
                    tile for tile in tiles if self.area.intersects(window_polygon(self.grid, tile))
                ]
            group: list[Window] = []
            for tile in sorted(tiles, key=lambda tile: tile.col):
                if group and tile.col > group[-1].right:
                    yield group
                    group = []
                group.append(tile)
            if group:
                yield group


def grid_from_record(record: dict[str, Any]) -> Grid:
    stated = record.get("crs") or record.get("crsWkt")
    if not isinstance(stated, str):
        raise DatasetError("The archive's manifest is damaged: a grid has no CRS.")
    a, b, c, d, e, f = map(float, record["transform"])
    return Grid(crs.canonical(stated), (a, b, c, d, e, f), record["height"], record["width"])


def assign_grids(
    scenes: Sequence[Scene], request: Request, area: SceneArea, recorded: dict[str, Any]
) -> list[tuple[Scene, ArchiveGrid]]:
    """Pair one sensor's scenes with their grids. Those that are `recorded` never change."""
    records = dict(recorded)
    if request.grid_crs == "native":
        names = _assign_tile_grids(scenes, request, area, records)
    else:
        names = _assign_area_grids(scenes, request, area, records)
    grids = {}
    for name in set(names.values()):
        grid = grid_from_record(records[name])
        shape = lonlat.to_crs(area.shape, grid.crs)
        skips_outside = area.is_polygons and records[name].get("kind") == "aoi"
        grids[name] = ArchiveGrid(name, records[name], grid, shape, skips_outside)
    return [(scene, grids[name]) for scene, name in names.items()]


def _assign_tile_grids(
    scenes: Sequence[Scene], request: Request, area: SceneArea, records: dict[str, Any]
) -> dict[Scene, str]:
    wanted = request.aoi.tiles or [tile.name for tile in ard_tiles.intersecting(area.shape)]
    names = {}
    for scene in scenes:
        tile = scene.ard_tile
        if tile and tile.name in wanted:
            names[scene] = tile.name
            if tile.name not in records:
                is_same = scene.crs and crs.is_equivalent_at(tile.grid, scene.crs)
                stated = {"crsWkt": crs.wkt(scene.crs) if is_same and scene.crs else tile.grid.crs}
                about = {"kind": "tile", "tile": tile.record(), **stated, "epsg": None}
                records[tile.name] = about | _shape_record(tile.grid, 30.0)
    return names


def _assign_area_grids(
    scenes: Sequence[Scene], request: Request, area: SceneArea, records: dict[str, Any]
) -> dict[Scene, str]:
    if "aoi" in records and not records["aoi"].get(ON_LATTICE):
        return dict.fromkeys(scenes, "aoi")  # in a chosen CRS, or made by DataLoader
    chosen = None if request.grid_crs == "auto" else crs.canonical(request.grid_crs)
    homes = {scene: chosen or _native_crs(scene, area) for scene in scenes}
    systems = list(dict.fromkeys(homes.values()))
    name_of = {}
    for system in systems:
        known = (
            name for name, its in records.items() if crs.is_same(grid_from_record(its).crs, system)
        )
        name = next(known, None)
        if name is None:
            first = next((scene for scene in scenes if _native_crs(scene, area) == system), None)
            name = (
                f"aoi_{_grid_suffix(system, first, len(records))}"
                if records or len(systems) > 1
                else "aoi"
            )
            resolution = request.grid.resolution_m or scenes[0].sensor.resolution
            grid = _covering_grid(area, system, resolution, first.pixel_origin if first else (0, 0))
            about = {"kind": "aoi", "crs": system, "aoi": _corners(request, area)}
            records[name] = about | _shape_record(grid, resolution) | {ON_LATTICE: not chosen}
        name_of[system] = name
    return {scene: name_of[system] for scene, system in homes.items()}


def _native_crs(scene: Scene, area: SceneArea) -> str:
    if scene.ard_tile:
        return scene.ard_tile.region.crs
    inside = (scene.footprint or area.shape).representative_point()
    return scene.crs or crs.utm_zone(inside.x, inside.y)


def _grid_suffix(system: str, scene: Scene | None, number: int) -> str:
    if system.startswith("EPSG:"):
        return system.removeprefix("EPSG:")
    return scene.ard_tile.region.code if scene and scene.ard_tile else str(number + 1)


def _covering_grid(
    area: SceneArea, system: str, metres: float, corner: tuple[float, float]
) -> Grid:
    shape = lonlat.to_crs(area.shape, system)
    if crs.parse(system).utm_zone and shape.intersects(UTM_BAND):
        shape = shape.intersection(UTM_BAND)
    if shape.is_empty:
        raise RecipeError(f"grid.crs: the area has no place in {crs.display_name(system)}.")
    size = metres / crs.metres_per_unit(system, 0)[1]
    left, bottom, right, top = (np.array(shape.bounds) - np.tile(corner, 2)) / size
    west, south = (math.floor(edge + EDGE_TOLERANCE) for edge in (left, bottom))
    east, north = (math.ceil(edge - EDGE_TOLERANCE) for edge in (right, top))
    height, width = max(north - south, 1), max(east - west, 1)
    if height * width > MAX_PIXELS:
        raise RecipeError(
            f"The area would be {width:,} x {height:,} pixels of {metres:g} m; the limit is "
            f"{MAX_PIXELS:,} in all. Use a smaller area, or a larger grid.resolution_m."
        )
    transform = (size, 0.0, corner[0] + west * size, 0.0, -size, corner[1] + north * size)
    return Grid(system, transform, height, width)


def _corners(request: Request, area: SceneArea) -> dict[str, list[float]]:
    boxes = lonlat.search_boxes(area.shape)  # the eastern hemisphere's comes last
    south, north = area.shape.bounds[1::2]
    return {
        "upperLeft": list(request.aoi.upper_left or (boxes[-1][0], north)),
        "lowerRight": list(request.aoi.lower_right or (boxes[0][2], south)),
    }


def _shape_record(grid: Grid, metres: float) -> dict[str, Any]:
    size = {"width": grid.width, "height": grid.height}
    return {"resolutionM": metres, "transform": list(grid.transform), **size}
