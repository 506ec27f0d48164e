"""patches.geojson: the outline of every patch, in longitude and latitude."""

from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np

from .. import crs
from ..errors import InputError
from ..formats.json_schema import compact_json
from ..grid import Floats
from .manifest import Manifest

FOOTPRINTS_NAME = "patches.geojson"
CORNERS = np.array([(0, 1), (1, 1), (1, 0), (0, 0), (0, 1)])  # column and row
# A rectangle's corners and the middles of its sides, which another CRS may bend.
OUTLINE = np.array([(0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1)]) / 2
DECIMALS = 9


def can_have_footprints(manifest: Manifest) -> bool:
    """Return whether the patches' positions can be converted to longitude and latitude."""
    grid = manifest.grid
    try:
        return bool(grid and manifest.patch_size and crs.is_on_earth(grid.crs))
    except InputError:
        return False


def footprints_geojson(
    manifest: Manifest, split_by_name: Mapping[str, str], rejected: Set[str]
) -> str:
    return feature_collection(footprint_features(manifest, split_by_name, rejected))


def feature_collection(features: Iterable[dict[str, Any]]) -> str:
    lines = ",\n".join(map(compact_json, features))
    return f'{{"type":"FeatureCollection","features":[\n{lines}\n]}}\n'


def footprint_features(
    manifest: Manifest, split_by_name: Mapping[str, str], rejected: Set[str]
) -> Iterator[dict[str, Any]]:
    rings = footprint_rings(manifest)
    is_on_earth = np.asarray(np.isfinite(rings).all(axis=(1, 2)))
    for index, (entry, name) in enumerate(zip(manifest.entries, manifest.names(), strict=True)):
        summary = entry["summary"]
        properties: dict[str, Any] = {
            "filename": name,
            "split": split_by_name.get(name),
            "row": entry["row"],
            "col": entry["col"],
            "padded": entry.get("padded", False),
            "empty_ratio": summary.get("empty_ratio", 0.0),
        }
        if "class_pixels" in summary:
            properties["class_pixels"] = summary["class_pixels"]
        if name in rejected:
            properties["rejected"] = True
        # The corners of a patch from a full-disc image can lie off the Earth.
        polygon = {"type": "Polygon", "coordinates": [rings[index].tolist()]}
        geometry = polygon if is_on_earth[index] else None
        yield {"type": "Feature", "properties": properties, "geometry": geometry}


def footprint_rings(manifest: Manifest) -> Floats:
    """Return (patches, 5, 2) closed, counter-clockwise rings."""
    grid, size = manifest.grid, manifest.patch_size
    if grid is None or size is None or not manifest.entries:
        return np.zeros((0, 5, 2))
    origins = np.array([(entry["col"], entry["row"]) for entry in manifest.entries])
    pixels = (origins[:, None] + CORNERS * size).reshape(-1, 2)
    return lonlat_rings(grid.to_world(pixels), grid.crs)


def lonlat_rings(corners: Floats, source_crs: str) -> Floats:
    """Project rings of five corners each to WGS 84, and orient them counter-clockwise."""
    rings = crs.project(corners, source_crs, crs.WGS84).reshape(-1, 5, 2)
    with np.errstate(invalid="ignore"):
        if not crs.parse(source_crs).is_geographic:
            # A patch on the antimeridian extends past 180 degrees, instead of wrapping around.
            rings[..., 0] -= 360 * np.rint((rings[..., 0] - rings[:, :1, 0]) / 360)
        (x1, x2), (y1, y2) = (rings[:, 1:3] - rings[:, :1]).T
        clockwise = x1 * y2 < x2 * y1
    rings[clockwise] = rings[clockwise][:, [3, 2, 1, 0, 3]]
    return rings.round(DECIMALS)
