"""Open the XYZ tiles that cover an area as a source."""

import math
from dataclasses import replace

import numpy as np

from ... import crs
from ...errors import InputError, RecipeError, error_subject
from ...grid import Bounds, Grid, Window
from ...net.urls import expand_variables
from ...raster.convert import RGB
from ...raster.source import Profile, Source, WebTiles
from ...remedies import remedy
from ..area import Area
from ..base import OpenContext
from ..tiled import TERMS_WARNING, TiledSource
from .earth_engine import map_service
from .fetch import TileFetcher, XyzTileLoader
from .service import Tile, TileService
from .settings import DEFAULT_TILE_SIZE, XyzImagery

MERCATOR, HALF_WORLD, MAX_LATITUDE = "EPSG:3857", math.pi * 6_378_137, 85.05112878
MAX_TILES = 12_000_000


def open_xyz(settings: XyzImagery, context: OpenContext) -> Source:
    with error_subject("region"):
        box = _mercator_bounds(context.area)
    service = _tile_service(settings, context, box)
    context.report.warn(TERMS_WARNING.format(service.product_id.rpartition(":")[2]))
    fetcher = TileFetcher(service, settings, context.host)
    size = settings.tile_size or fetcher.detect_tile_size(_centre_tile(settings, box))
    size = size or DEFAULT_TILE_SIZE
    zoom = _zoom_for(settings, box, size)
    world = _world_grid(zoom, size)
    covered = world.window_covering(box).intersection(world.window)
    top_left = covered._replace(height=1, width=1)
    bottom_right = top_left.shifted(covered.height - 1, covered.width - 1)
    window = Window.union(top_left.blocks(size) + bottom_right.blocks(size))  # of whole tiles
    if (count := window.area // size**2) > MAX_TILES:
        raise RecipeError(
            f"The area has {count:,} tiles at zoom {zoom}, and the limit is {MAX_TILES:,}. "
            "Use a smaller area or a lower zoom."
        )
    profile = Profile(
        grid=world.crop(window),
        bands=RGB,
        dtype="uint8",
        nodata=None,
        product_id=service.product_id,
        fingerprint=service.fingerprint,
        block_shape=(size, size),
        notes={} if settings.black_is_missing else {"black": "valid"},
        parts=(([service.product_id, service.fingerprint], world),),
        source_type="xyz",
        credit=service.attribution,
        fits_area=True,
        web_tiles=WebTiles(zoom, count),
    )
    return TiledSource(profile, XyzTileLoader(fetcher, settings, zoom, size), world, window)


def _tile_service(settings: XyzImagery, context: OpenContext, box: Bounds) -> TileService:
    if settings.source:
        service = TileService.named(settings.source)
    elif settings.earth_engine:
        degrees = _tile_bounds_in_degrees(settings, box)
        service = map_service(settings.earth_engine, degrees, context.host)
    else:
        service = TileService.custom(expand_variables(settings.url_template or ""))
    headers = {name: expand_variables(value) for name, value in (settings.headers or {}).items()}
    if invalid := [k for k, text in headers.items() if not (text.isascii() and text.isprintable())]:
        raise RecipeError(f"The header {invalid[0]} can hold only one line of plain ASCII text.")
    if settings.auth_id:
        headers |= context.host.stored_headers(settings.auth_id)
    attribution = settings.credit or service.attribution
    return replace(service, headers={**service.headers, **headers}, attribution=attribution)


def _mercator_bounds(area: Area | None) -> Bounds:
    """Return the area's bounds in Web Mercator."""
    if area is None:
        as_key = ", as region."
        hint = remedy(cli=as_key, recipe_algorithm=as_key, algorithm=": AOI or EXTENT.", dock=".")
        raise InputError("Tiles cover the whole world, so choose an area" + hint)
    degrees = crs.project_bounds(area.box, area.box_crs, crs.WGS84)
    box = crs.project_bounds(area.box, area.box_crs, MERCATOR)
    if not (degrees and box) or max(-degrees[1], degrees[3]) > MAX_LATITUDE:
        raise InputError("The area reaches past 85.05 degrees north or south, the tiles' limit.")
    if degrees[0] > degrees[2]:
        raise InputError("The area crosses 180 degrees. Cut each side as a dataset of its own.")
    return box


def _world_grid(zoom: int, size: int) -> Grid:
    pixel = 2 * HALF_WORLD / (size << zoom)
    transform = (pixel, 0.0, -HALF_WORLD, 0.0, -pixel, HALF_WORLD)
    return Grid(MERCATOR, transform, size << zoom, size << zoom)


def _centre_tile(settings: XyzImagery, box: Bounds) -> Tile:
    zoom = _zoom_for(settings, box, DEFAULT_TILE_SIZE)
    tiles = _world_grid(zoom, 1).window_covering(box)
    return Tile(zoom, tiles.col + tiles.width // 2, tiles.row + tiles.height // 2)


def _tile_bounds_in_degrees(settings: XyzImagery, box: Bounds) -> Bounds:
    """Return the bounds, in degrees, of the whole tiles that cover a Web Mercator box."""
    tiles_across = 2 ** _zoom_for(settings, box, DEFAULT_TILE_SIZE)
    edges = np.array(box) / (2 * HALF_WORLD) * tiles_across
    west, south = np.floor(edges[:2]) / tiles_across
    east, north = np.ceil(edges[2:]) / tiles_across
    south, north = np.degrees(np.arctan(np.sinh(2 * np.pi * np.array([south, north]))))
    return 360 * west, south, 360 * east, north


def _zoom_for(settings: XyzImagery, box: Bounds, size: int) -> int:
    """Return the zoom setting, or else the zoom whose pixel size is nearest to the resolution."""
    scale_factor = math.cosh((box[1] + box[3]) / 2 / HALF_WORLD * math.pi)
    nearest = round(math.log2(2 * HALF_WORLD / size / scale_factor / (settings.resolution or 1)))
    return settings.zoom or min(max(nearest, 1), settings.max_zoom)
