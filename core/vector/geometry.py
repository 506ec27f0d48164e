"""Operations on arrays of shapely geometries: parse, reproject, split, repair and hash."""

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
    """Return the override or the features' CRS. `key` is the recipe block to name in an error."""
    name = override or features.crs
    if not name or crs.parse(name).name.lower().startswith("undefined"):
        raise InputError(f"{features.name} has no CRS. " + crs_remedy(key))
    return crs.canonical(name)


def object_array(items: Sequence[Any]) -> Array:
    return np.fromiter(items, object, len(items))


def parse_wkb(wkb: Array) -> Array:
    """Return 2D geometries, with None where the WKB is missing, empty or unreadable."""
    with np.errstate(invalid="ignore"):
        parts = [shapely.from_wkb(batch, on_invalid=ON_INVALID) for batch in batches(wkb)]
    shapes: Array = np.concatenate(parts)
    shapes[shapely.is_empty(shapes)] = None
    has_z = shapely.has_z(shapes)
    shapes[has_z] = shapely.force_2d(shapes[has_z])
    return shapes


def has_valid_coordinates(shapes: Array, source_crs: str) -> Bools:
    """Return which shapes have finite coordinates and, if geographic, latitudes within ±90."""
    xy, owner = shapely.get_coordinates(shapes, return_index=True)
    is_invalid = ~np.isfinite(xy).all(axis=1)
    if crs.parse(source_crs).is_geographic:
        is_invalid |= np.abs(xy[:, 1]) > 90
    return np.asarray(np.bincount(owner[is_invalid], minlength=len(shapes)) == 0)


def wrong_crs_error(name: str, shapes: Array, source_crs: str, key: str | None) -> InputError:
    left, bottom, right, top = shapely.total_bounds(shapes).tolist()
    return InputError(
        f"The coordinates of {name} do not fit its CRS: "
        f"{crs.format_extent((left, bottom, right, top), source_crs)}. They are probably in "
        "another one. " + crs_remedy(key)
    )


def reproject(shapes: Array, source: str, target: str) -> tuple[Array, Bools]:
    """Reproject vertex by vertex. Also return which shapes could be reprojected."""
    if crs.is_same(source, target) or not len(shapes):
        return shapes, np.ones(len(shapes), bool)
    return transform_vertices(shapes, lambda xy: crs.project(xy, source, target))


def transform_vertices(shapes: Array, convert: Callable[[Floats], Floats]) -> tuple[Array, Bools]:
    """Apply `convert` to every vertex. Also return which shapes stay finite."""
    xy, owner = shapely.get_coordinates(shapes, return_index=True)
    xy = convert(xy)
    is_finite = np.bincount(owner[~np.isfinite(xy).all(axis=1)], minlength=len(shapes)) == 0
    xy[~is_finite[owner]] = 0
    result, start = shapes.copy(), 0
    for batch in batches(result):
        stop = start + int(shapely.get_num_coordinates(batch).sum())
        batch[:], start = shapely.set_coordinates(batch.copy(), xy[start:stop]), stop
    return result, is_finite


def explode(shapes: Array) -> tuple[Array, Array]:
    """Split multi-geometries and collections; also return each part's index in `shapes`."""
    owner = np.arange(len(shapes))
    while (shapely.get_type_id(shapes) >= GeometryType.MULTIPOINT).any():
        shapes, index = shapely.get_parts(shapes, return_index=True)
        owner = owner[index]
    is_present = ~shapely.is_empty(shapes)
    return shapes[is_present], owner[is_present]


def keep_polygons(shapes: Array) -> Array:
    """Keep only the polygons of each shape. A shape without any becomes empty."""
    result = shapes.copy()
    kinds = shapely.get_type_id(shapes)
    is_other = (kinds != GeometryType.POLYGON.value) & (kinds != GeometryType.MULTIPOLYGON.value)
    for index in np.flatnonzero(is_other):
        parts, _ = explode(shapes[index : index + 1])
        result[index] = shapely.MultiPolygon(list(parts[shapely.get_dimensions(parts) == POLYGON]))
    return result


def repair(shapes: Array, is_valid: Bools | None = None) -> Array:
    """Return valid polygons. Pass `is_valid` if it is already known."""
    is_invalid = ~(shapely.is_valid(shapes) if is_valid is None else is_valid)
    result = shapes.copy()
    if is_invalid.any():
        result[is_invalid] = keep_polygons(shapely.make_valid(shapes[is_invalid]))
    return result


def fill_holes(shapes: Array) -> Array:
    """Return polygons without their holes. Other geometries are unchanged."""
    result = shapes.copy()
    for index in np.flatnonzero(shapely.get_dimensions(shapes) == POLYGON):
        shells = shapely.get_exterior_ring(shapely.get_parts(shapes[index]))
        result[index] = shapely.union_all(repair(shapely.polygons(shells)))
    return result


def subtract(shapes: Array, others: Array) -> Array:
    """Return polygons without their parts under `others`. One that is covered becomes empty."""
    result, tree = shapes.copy(), shapely.STRtree(repair(others))
    for index, shape in enumerate(repair(shapes)):
        if len(touching := tree.query(shape, "intersects")):
            result[index] = shape.difference(shapely.union_all(tree.geometries[touching]))
    return keep_polygons(result)


def window_polygon(grid: Grid, window: Window) -> shapely.Polygon:
    """Return a window as a polygon in the grid's CRS."""
    left, top, right, bottom = window.col, window.row, window.right, window.bottom
    corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    return shapely.Polygon(grid.to_world(corners))


def ring_bounds(shapes: Array) -> Floats:
    """Return (n, 4) bounds over all rings.

    GEOS's bounds cover only the shell, but GDAL also fills a hole that lies outside it.
    """
    bounds: Floats = shapely.bounds(shapes)
    is_polygon = shapely.get_type_id(shapes) == GeometryType.POLYGON
    has_more_rings = ~is_polygon | (shapely.get_num_interior_rings(shapes) > 0)
    bounds[has_more_rings] = shapely.bounds(shapely.boundary(shapes[has_more_rings]))
    return bounds


def digest(wkb: Sequence[bytes], values: Sequence[float | None] | Floats = ()) -> str:
    """Hash geometries and values only, so that re-saving or renumbering a file changes nothing."""
    content = hashlib.sha256()
    for batch in batches(wkb):
        content.update(b"".join(batch))
    content.update(nan_to_inf(values).tobytes())
    return content.hexdigest()


def nan_to_inf(values: Sequence[float | None] | Floats) -> Floats:
    """Replace NaN and None with infinity, which compares equal and has one bit pattern."""
    numbers = np.array(values, "<f8")
    return np.where(np.isnan(numbers), np.inf, numbers)


def from_wkb(wkb: Sequence[bytes]) -> Array:
    return np.asarray(shapely.from_wkb(object_array(wkb)), object)


def split_disjoint_parts(shapes: Array) -> tuple[Array, Array]:
    """Split multipolygons into disjoint pieces. Also return each piece's index in `shapes`.

    Parts that touch or overlap stay one piece. Other geometries are unchanged.
    """
    is_multi = shapely.get_num_geometries(shapes) > 1
    if not is_multi.any():
        return shapes, np.arange(len(shapes))
    parts, owner = explode(shapes[is_multi])
    owner = np.flatnonzero(is_multi)[owner]
    components = _touching_parts(parts, owner)
    first_parts, group, sizes = np.unique(components, return_inverse=True, return_counts=True)
    order = np.argsort(group, kind="stable")
    pieces = shapely.multipolygons(parts[order], indices=group[order])
    pieces[sizes == 1] = parts[first_parts[sizes == 1]]
    owners = np.append(np.flatnonzero(~is_multi), owner[first_parts])
    order = np.argsort(owners, kind="stable")
    return np.append(shapes[~is_multi], pieces)[order], owners[order]


def _touching_parts(parts: Array, owner: Array) -> Array:
    """Return, for each part, the first part of the same shape that it is connected to."""
    left, right = shapely.STRtree(parts).query(parts)
    is_pair = (left < right) & (owner[left] == owner[right])
    left, right = left[is_pair], right[is_pair]
    touches = shapely.intersects(shapely.make_valid(parts[left]), shapely.make_valid(parts[right]))
    return connected_components(left[touches], right[touches], len(parts))


def connected_components(left: Array, right: Array, count: int) -> Array:
    """Return, for each of `count` nodes, the first node that the edges connect it to."""
    root = np.arange(count)
    while (root[left] != root[right]).any():
        lower = np.minimum(root[left], root[right])
        np.minimum.at(root, np.append(root[left], root[right]), np.append(lower, lower))
        while (root[root] != root).any():
            root = root[root]
    return root
