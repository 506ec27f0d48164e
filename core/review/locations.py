"""Where the patches of all sites lie, in one CRS.

A collection joins several datasets, called its sites, and each site has a CRS of its own.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from .. import crs
from ..dataset.footprints import CORNERS, can_have_footprints
from ..dataset.manifest import Manifest
from ..grid import Floats


def common_crs(manifests: Sequence[Manifest]) -> str | None:
    """Return a CRS in which all sites can be shown, or None if none is georeferenced.

    Sites in several zones of one datum get its longitudes and latitudes. In WGS 84 their labels
    could lie beside the imagery, since a project chooses its own datum shift.
    """
    by_crs = {m.grid.crs: m for m in manifests if m.grid}
    if len(by_crs) > 1:
        by_crs = {name: m for name, m in by_crs.items() if can_have_footprints(m)}
    if len(by_crs) < 2:
        return next(iter(by_crs), None)
    bases = (crs.parse(name).geodetic_crs for name in by_crs)
    first, *others = {crs.canonical(base.to_wkt()) if base else crs.WGS84 for base in bases}
    return first if not others and crs.is_in_degrees(first) else crs.WGS84


def patch_rings(manifests: Sequence[Manifest], target_crs: str | None) -> Floats:
    """Return the (patches, 5, 2) outlines of all sites' patches; NaN for those with no location."""
    rings = np.full((sum(len(m.entries) for m in manifests), 5, 2), np.nan)
    rows_by_crs, start = defaultdict[str, list[range]](list), 0
    for manifest in manifests:
        grid, size = manifest.grid, manifest.patch_size
        rows = range(start, start + len(manifest.entries))
        start = rows.stop
        if rows and grid and size and (grid.crs == target_crs or can_have_footprints(manifest)):
            origins = np.array([(entry["col"], entry["row"]) for entry in manifest.entries])
            pixels = (origins[:, None] + CORNERS * size).reshape(-1, 2)
            rings[rows.start : start] = grid.to_world(pixels).reshape(-1, 5, 2)
            rows_by_crs[grid.crs].append(rows)
    for source_crs, ranges in rows_by_crs.items():
        if target_crs and source_crs != target_crs:
            patches = np.concatenate(ranges)
            rings[patches] = project_parts(rings[patches], source_crs, target_crs)
    return np.where(np.isfinite(rings).all(axis=(1, 2), keepdims=True), rings, np.nan)


def project_parts(parts: Floats, source_crs: str, target_crs: str) -> Floats:
    """Project (parts, points, 2) coordinates. A part on the antimeridian stays in one piece."""
    if source_crs == target_crs or not parts.size:
        return parts
    projected = crs.project(parts.reshape(-1, 2), source_crs, target_crs).reshape(parts.shape)
    if crs.is_in_degrees(target_crs) and not crs.is_in_degrees(source_crs):
        with np.errstate(invalid="ignore"):
            projected[..., 0] -= 360 * np.rint((projected[..., 0] - projected[:, :1, 0]) / 360)
    return projected
