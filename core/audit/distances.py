"""The distance from each test patch to the nearest train patch, in metres between their edges.

A collection joins several datasets, called its sites, which can be in any CRSs.
"""

import numpy as np
import pyproj
import shapely

from ..collection.overlaps import to_unit_sphere
from ..errors import InputError, RecipeError
from ..grid import Array, Floats
from ..host import Host
from ..review.table import PatchTable
from ..splits.spacing import Spacing
from ..splits.splitter import TEST, TRAIN
from .findings import AuditedDataset

ELLIPSOID = pyproj.Geod(ellps="WGS84")
SPHERE_ERROR = 1.02  # a distance on the sphere is within this factor of that on the ellipsoid
DECIMALS = 2  # so that sites which touch are 0 m apart, despite the rounding of coordinates


def distances_within_site(dataset: AuditedDataset) -> dict[int, float]:
    """Return the distances within one site. There are none if they cannot be measured."""
    test, train = (np.flatnonzero(dataset.split_codes == code) for code in (TEST, TRAIN))
    if not (len(test) and len(train)):
        return {}
    try:  # with any gap above 0, Spacing measures in metres
        _, metres = Spacing(dataset.split_inputs, gap=1).nearest(test, train)
    except (RecipeError, InputError):  # no grid, or an unknown CRS
        return {}
    return dict(zip(test.tolist(), metres.tolist(), strict=True))


def distances_across_sites(table: PatchTable, split_codes: Array, host: Host) -> dict[int, float]:
    """Return the distances to the train patches of other sites. The table is in WGS 84."""
    if len(table.sites) < 2:
        return {}
    test, train = (np.flatnonzero((split_codes == c) & table.is_located) for c in (TEST, TRAIN))
    corners = to_unit_sphere(table.rings[:, :4])
    centres, distances = corners.mean(axis=1), dict[int, float]()
    radii = np.linalg.norm(corners - centres[:, None], axis=2).max(axis=1)
    for site in np.unique(table.site_indices[test]):
        host.stop_if_cancelled()
        patches, others = (
            test[table.site_indices[test] == site],
            train[table.site_indices[train] != site],
        )
        if not len(others):
            continue
        # Only train patches that can be the nearest to one of the site's patches are projected.
        middle = patches[
            np.linalg.norm(centres[patches] - centres[patches].mean(axis=0), axis=1).argmin()
        ]
        reach = (np.linalg.norm(centres[patches] - centres[middle], axis=1) + radii[patches]).max()
        chords = np.linalg.norm(centres[others] - centres[middle], axis=1)
        others = others[chords - radii[others] <= (chords.min() + 2 * reach) * SPHERE_ERROR]
        origin = table.rings[middle, 0]
        tree = shapely.STRtree(_in_metres(table.rings[others], origin))
        outlines = _in_metres(table.rings[patches], origin)
        _, metres = tree.query_nearest(outlines, return_distance=True, all_matches=False)
        distances.update(zip(patches.tolist(), metres.round(DECIMALS).tolist(), strict=True))
    return distances


def _in_metres(rings: Floats, origin: Floats) -> Array:
    """Return polygons in the azimuthal equidistant projection around a longitude and latitude."""
    points = rings.reshape(-1, 2)
    azimuths, _, metres = ELLIPSOID.inv(*np.broadcast_to(origin, points.shape).T, *points.T)
    angles = np.radians(azimuths)
    xy = np.column_stack([np.sin(angles), np.cos(angles)]) * metres[:, None]
    return np.asarray(shapely.polygons(xy.reshape(rings.shape)))
