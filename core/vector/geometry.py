"""Arrays of shapely geometries: made from features, projected, repaired and digested.

The separate objects in multipolygons, such as the roofs of a dissolved layer.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import shapely
from shapely import GeometryType

from .. import crs
from ..errors import InputError
from ..grid import Array, Bools, Floats, Grid, Window, batches
from ..host import Features
from ..remedies import crs_remedy

# Closing an open ring, as OGR and QGIS do when they draw it, needs shapely 2.1.
ON_INVALID = "fix" if hasattr(shapely, "orient_polygons") else "ignore"
POINT, LINE, POLYGON = 0, 1, 2  # shapely's dimensions


def layer_crs(features: Features, override: str | None, key: str | None) -> str:
    stated = override or features.crs
    if not stated or crs.parse(stated).name.lower().startswith("undefined"):
        raise InputError(f"{features.name} has no CRS. " + crs_remedy(key))
    return crs.canonical(stated)


def object_array(items: Sequence[Any]) -> Array:
    return np.fromiter(items, object, len(items))


def parse_wkb(wkb: Array) -> Array:
    """Return flat geometries, with None for those that are missing, empty or unreadable."""
    with np.errstate(invalid="ignore"):
        parts = [shapely.from_wkb(part, on_invalid=ON_INVALID) for part in batches(wkb)]
    shapes: Array = np.concatenate(parts)
    shapes[shapely.is_empty(shapes)] = None
    raised = shapely.has_z(shapes)
    shapes[raised] = shapely.force_2d(shapes[raised])
    return shapes


def has_valid_coordinates(shapes: Array, own_crs: str) -> Bools:
    """Return which shapes have finite coordinates and, in degrees, possible latitudes."""
    xy, owner = shapely.get_coordinates(shapes, return_index=True)
    wrong = ~np.isfinite(xy).all(axis=1)
    if crs.parse(own_crs).is_geographic:
        wrong |= np.abs(xy[:, 1]) > 90
    return np.asarray(np.bincount(owner[wrong], minlength=len(shapes)) == 0)


def wrong_crs_error(name: str, shapes: Array, own_crs: str, key: str | None) -> InputError:
    left, bottom, right, top = shapely.total_bounds(shapes).tolist()
    return InputError(
        f"The coordinates of {name} do not fit its CRS: "
        f"{crs.format_extent((left, bottom, right, top), own_crs)}. They are probably in another "
        "one. " + crs_remedy(key)
    )


def reproject(shapes: Array, source: str, target: str) -> tuple[Array, Bools]:
    """Convert vertex by vertex. Also return which shapes have a place in `target`."""
    if crs.is_same(source, target) or not len(shapes):
        return shapes, np.ones(len(shapes), bool)
    return transform_vertices(shapes, lambda xy: crs.project(xy, source, target))


def transform_vertices(shapes: Array, convert: Callable[[Floats], Floats]) -> tuple[Array, Bools]:
    """Convert every vertex. Also return which shapes have only finite ones."""
    xy, owner = shapely.get_coordinates(shapes, return_index=True)
    xy = convert(xy)
    fits = np.bincount(owner[~np.isfinite(xy).all(axis=1)], minlength=len(shapes)) == 0
    xy[~fits[owner]] = 0
    moved, start = shapes.copy(), 0
    for part in batches(moved):
        stop = start + int(shapely.get_num_coordinates(part).sum())
        part[:], start = shapely.set_coordinates(part.copy(), xy[start:stop]), stop
    return moved, fits


def explode(shapes: Array) -> tuple[Array, Array]:
    """Split multi-geometries and collections; also return each part's index in `shapes`."""
    owner = np.arange(len(shapes))
    while (shapely.get_type_id(shapes) >= GeometryType.MULTIPOINT).any():
        shapes, index = shapely.get_parts(shapes, return_index=True)
        owner = owner[index]
    filled = ~shapely.is_empty(shapes)
    return shapes[filled], owner[filled]


def keep_polygons(shapes: Array) -> Array:
    """Keep only the polygons of each shape; one that has none becomes empty."""
    result = shapes.copy()
    kinds = shapely.get_type_id(shapes)
    for index in np.flatnonzero(~np.isin(kinds, (GeometryType.POLYGON, GeometryType.MULTIPOLYGON))):
        parts, _ = explode(shapes[index : index + 1])
        result[index] = shapely.MultiPolygon(list(parts[shapely.get_dimensions(parts) == POLYGON]))
    return result


def repair(shapes: Array, is_valid: Bools) -> Array:
    result = shapes.copy()
    result[~is_valid] = keep_polygons(shapely.make_valid(shapes[~is_valid]))
    return result


def window_polygon(grid: Grid, window: Window) -> shapely.Polygon:
    """Return a window as a polygon in the grid's CRS."""
    left, top, right, bottom = window.col, window.row, window.right, window.bottom
    corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    return shapely.Polygon(grid.to_world(corners))


def ring_bounds(shapes: Array) -> Floats:
    """Return (n, 4) bounds. GEOS's are the shell's, but GDAL also fills a hole outside it."""
    bounds: Floats = shapely.bounds(shapes)
    is_plain = shapely.get_type_id(shapes) == GeometryType.POLYGON
    others = ~is_plain | (shapely.get_num_interior_rings(shapes) > 0)
    bounds[others] = shapely.bounds(shapely.boundary(shapes[others]))
    return bounds


def digest(wkb: Sequence[bytes], values: Sequence[float | None] | Floats = ()) -> str:
    """Hash content alone, so that saving a file again or renumbering it changes nothing."""
    content = hashlib.sha256()
    for part in batches(wkb):
        content.update(b"".join(part))
    content.update(nan_to_inf(values).tobytes())
    return content.hexdigest()


def nan_to_inf(values: Sequence[float | None] | Floats) -> Floats:
    """NaN has many bit patterns, and equals none of them."""
    numbers = np.array(values, "<f8")
    return np.where(np.isnan(numbers), np.inf, numbers)


def from_wkb(wkb: Sequence[bytes]) -> Array:
    return np.asarray(shapely.from_wkb(object_array(wkb)), object)


def split_disjoint_parts(shapes: Array) -> tuple[Array, Array]:
    """Split multipolygons where their parts lie apart. Also return each piece's index in `shapes`.

    Parts that touch or overlap stay one piece, and whatever is no multipolygon stays as it is.
    """
    is_geometry = shapely.is_geometry(shapes)
    is_multi = is_geometry.copy()
    is_multi[is_geometry] = shapely.get_num_geometries(shapes[is_geometry]) > 1
    if not is_multi.any():
        return shapes, np.arange(len(shapes))
    parts, owner = explode(shapes[is_multi])
    owner = np.flatnonzero(is_multi)[owner]
    firsts, group, sizes = np.unique(
        _connected_components(parts, owner), return_inverse=True, return_counts=True
    )
    order = np.argsort(group, kind="stable")
    pieces = shapely.multipolygons(parts[order], indices=group[order])
    pieces[sizes == 1] = parts[firsts[sizes == 1]]
    owners = np.append(np.flatnonzero(~is_multi), owner[firsts])
    order = np.argsort(owners, kind="stable")
    return np.append(shapes[~is_multi], pieces)[order], owners[order]


def _connected_components(parts: Array, owner: Array) -> Array:
    """Return, for each part, the first part of its owner that a chain of touching parts reaches."""
    one, other = shapely.STRtree(parts).query(parts)
    is_pair = (one < other) & (owner[one] == owner[other])
    one, other = one[is_pair], other[is_pair]
    touches = shapely.intersects(shapely.make_valid(parts[one]), shapely.make_valid(parts[other]))
    one, other = one[touches], other[touches]
    first = np.arange(len(parts))
    while (first[one] != first[other]).any():
        lower = np.minimum(first[one], first[other])
        np.minimum.at(first, np.append(first[one], first[other]), np.append(lower, lower))
        while (first[first] != first).any():
            first = first[first]
    return first
