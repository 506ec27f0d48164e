"""Coordinate reference systems, always with x (east) before y (north)."""

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pyproj

from .errors import InputError
from .grid import Bounds, Floats, Grid

SCALE_TOLERANCE = 0.002  # relative
WGS84 = "EPSG:4326"
METRES_PER_DEGREE = 111_320.0


@lru_cache(maxsize=64)
def parse(crs: str) -> pyproj.CRS:
    try:
        return pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError as error:
        raise InputError(
            f"'{crs[:80]}' is not a known CRS. Give a code such as EPSG:32631, or WKT."
        ) from error


@lru_cache(maxsize=64)
def canonical(crs: str) -> str:
    """Return 'EPSG:<code>' if the CRS has an EPSG identifier, else its WKT.

    A code is never guessed: a similar CRS can have another datum.
    """
    parsed = parse(crs)
    unbound = parsed.source_crs if parsed.is_bound and parsed.source_crs else parsed
    identifier = unbound.to_json_dict().get("id", {})
    if identifier.get("authority") == "EPSG":
        return f"EPSG:{identifier['code']}"
    return crs if _is_wkt(crs) else str(parsed.to_wkt())


@lru_cache(maxsize=64)
def wkt(crs: str) -> str:
    """Return the CRS as WKT for a file. WKT 1 is preferred, since all readers support it."""
    if _is_wkt(crs):
        return crs
    try:
        return str(parse(crs).to_wkt("WKT1_GDAL"))
    except pyproj.exceptions.CRSError:
        return str(parse(crs).to_wkt())


def _is_wkt(crs: str) -> bool:
    return "[" in crs


def display_name(crs: str) -> str:
    """Return a short name for messages."""
    name = canonical(crs)
    return name if name.startswith("EPSG:") else f"custom CRS '{parse(crs).name}'"


@lru_cache(maxsize=64)
def is_same(first: str, second: str) -> bool:
    return first == second or parse(first).equals(parse(second), ignore_axis_order=True)


def is_equivalent_at(grid: Grid, other: str) -> bool:
    """Return whether the grid's centre has the same coordinates in `other` as in the grid's CRS.

    One CRS can have many definitions, so this compares coordinates instead of text.
    """
    centre = grid.to_world(np.array([(grid.width / 2, grid.height / 2)]))
    try:
        shift = np.abs(project(centre, grid.crs, other) - centre).max()
    except InputError:
        return False
    return bool(shift < 1e-3 * min(grid.pixel_size))


@lru_cache(maxsize=64)
def is_in_degrees(crs: str) -> bool:
    """Return whether x is a longitude that repeats every 360."""
    parsed = parse(crs)
    return parsed.is_geographic and math.isclose(
        parsed.axis_info[0].unit_conversion_factor, math.radians(1)
    )


def is_on_earth(crs: str) -> bool:
    """Return whether the CRS can be converted to longitude and latitude."""
    try:
        _transformer(crs, WGS84)
    except InputError:
        return False
    return True


def project(xy: Floats, source: str, target: str) -> Floats:
    """Transform (n, 2) coordinates. Those outside the domain of `target` become infinite."""
    if is_same(source, target):
        return xy
    converted = apply_transformer(_transformer(source, target), xy)
    if not np.isfinite(converted).all():
        _check_grid_download(xy[~np.isfinite(converted).all(axis=1)][0], source, target)
    return converted


def apply_transformer(
    transformer: pyproj.Transformer, xy: Floats, direction: str = "FORWARD"
) -> Floats:
    x, y = xy[:, 0].copy(), xy[:, 1].copy()
    if len(xy) == 1:  # pyproj would treat a one-item array as a scalar
        return np.array([transformer.transform(x[0], y[0], direction=direction)])
    return np.column_stack(transformer.transform(x, y, direction=direction, inplace=True))


def operation_definition(source: str, target: str) -> str:
    """Return the PROJ string that `project` uses, or "unavailable..." if it varies by location."""
    return str(_transformer(source, target).definition)


def _check_grid_download(point: Iterable[float], source: str, target: str) -> None:
    """Raise if a point became infinite only because PROJ could not download a datum grid."""
    if not _transformer(source, target).is_network_enabled:
        return
    x, y = point
    try:  # bypass the cache: PROJ 9.1 reports the cause only on a transformer's first failure
        _transformer.__wrapped__(source, target).transform(x, y, errcheck=True)
    except pyproj.exceptions.ProjError as error:
        if "network" in str(error).lower():
            raise InputError(
                f"PROJ cannot download the datum grid between {display_name(source)} and "
                f"{display_name(target)}. Go online, or set the environment variable "
                "PROJ_NETWORK=OFF to do without it."
            ) from error


def project_bounds(bounds: Bounds, source: str, target: str) -> Bounds | None:
    """Return the transformed bounds, or None if they are outside the domain of `target`.

    In a geographic target, x min exceeds x max when the box crosses 180 degrees.
    """
    if is_same(source, target):
        return bounds
    try:
        converted = _transformer(source, target).transform_bounds(*bounds, densify_pts=21)
    except pyproj.exceptions.ProjError:
        converted = (math.inf,) * 4
    if all(map(math.isfinite, converted)):
        return converted
    _check_grid_download(bounds[:2], source, target)
    return None


def metres_per_unit(crs: str, y: float) -> tuple[float, float]:
    """Return the length of one CRS unit along x and y; for degrees, at latitude `y`."""
    parsed = parse(crs)
    if parsed.is_geographic:
        return METRES_PER_DEGREE * math.cos(math.radians(y)), METRES_PER_DEGREE
    factor = float(parsed.axis_info[0].unit_conversion_factor)
    return factor, factor


def pixel_metres(grid: Grid, col_row: tuple[float, float]) -> tuple[float, float]:
    """Return the width and height on the ground of the pixel at a position."""
    corners = grid.to_world(np.add(col_row, [(0, 0), (1, 0), (0, 1)]))
    unit = metres_per_unit(grid.crs, corners[0, 1])
    width, height = np.hypot(*((corners[1:] - corners[0]) * unit).T).tolist()
    if is_on_earth(grid.crs):
        start, *ends = project(corners, grid.crs, WGS84)
        geodesic = [pyproj.Geod(ellps="WGS84").inv(*start, *end)[2] for end in ends]
        # Where the CRS is nearly true to scale, as UTM is, users expect the nominal pixel size.
        is_true_to_scale = np.allclose(geodesic, (width, height), SCALE_TOLERANCE)
        if np.isfinite(geodesic).all() and not is_true_to_scale:
            return geodesic[0], geodesic[1]
    return width, height


def utm_zone(longitude: float, latitude: float) -> str:
    zone = int((longitude + 180) % 360 // 6) + 1
    return f"EPSG:{(32600 if latitude >= 0 else 32700) + zone}"


def format_extent(bounds: Bounds, crs: str) -> str:
    left, bottom, right, top = (f"{value:.9g}" for value in bounds)
    return f"x {left} to {right}, y {bottom} to {top} in {display_name(crs)}"


def compare_extents(name: str, bounds: Bounds, crs: str, grid: Grid) -> str:
    """List an input's extent and the imagery's, for an error saying that they do not overlap."""
    lines = [f"  {name}: {format_extent(bounds, crs)}"]
    converted = None if is_same(crs, grid.crs) else project_bounds(bounds, crs, grid.crs)
    if converted:
        lines.append(f"    that is {format_extent(converted, grid.crs)}")
    return "\n".join([*lines, f"  Imagery: {format_extent(grid.bounds, grid.crs)}"])


@lru_cache(maxsize=64)
def _transformer(source: str, target: str) -> pyproj.Transformer:
    try:
        return pyproj.Transformer.from_crs(parse(source), parse(target), always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise InputError(
            f"There is no conversion from {display_name(source)} to {display_name(target)}. "
            "Check the CRS of both layers."
        ) from error
