"""Checks that GeoTIFF tags, world files and footprints put patches where the manifest does."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from .. import crs
from ..dataset.footprints import CORNERS, FOOTPRINTS_NAME, can_have_footprints, footprint_rings
from ..dataset.manifest import Manifest
from ..dataset.patch_files import open_tiff
from ..errors import join_names
from ..formats.encoders import WORLD_SUFFIXES
from ..formats.json_schema import read_json
from ..grid import Grid, Transform

PIXEL_TOLERANCE = 0.01
# Two PROJ installations can differ by this much in a datum shift.
DATUM_SHIFT_DEGREES = 3 / crs.METRES_PER_DEGREE


def georeferencing_problem(path: Path, patch: Grid | None) -> str | None:
    """Return how a file's georeferencing differs from its patch's grid, or None."""
    if path.suffix == ".tif":
        with open_tiff(path) as dataset:
            transform, file_crs = dataset.transform[:6], dataset.crs and dataset.crs.to_wkt()
        if patch and file_crs and not _has_crs(patch, file_crs):
            found, expected = crs.display_name(file_crs), crs.display_name(patch.crs)
            return f"has the CRS {found}, but the manifest has {expected}"
    elif path.suffix[1:] in WORLD_SUFFIXES.values():
        try:
            a, d, b, e, x, y = map(float, path.read_bytes().split())
        except ValueError:
            return "does not hold six numbers"
        transform = a, b, x - a / 2 - b / 2, d, e, y - d / 2 - e / 2
    else:
        return None
    if patch and _is_shifted(transform, patch):
        return "does not lie where the manifest says"
    return None


def _has_crs(grid: Grid, other_crs: str) -> bool:
    return _same_crs(other_crs, grid.crs) or crs.is_equivalent_at(grid, other_crs)


@lru_cache(maxsize=8)
def _same_crs(first: str, second: str) -> bool:
    return crs.canonical(first) == crs.canonical(second)


def _is_shifted(transform: Transform, patch: Grid) -> bool:
    corners = CORNERS * patch.width
    placed = Grid(patch.crs, transform, patch.height, patch.width).to_world(corners)
    return not np.abs(patch.to_pixels(placed) - corners).max() < PIXEL_TOLERANCE


def footprint_problems(manifest: Manifest, split_by_name: Mapping[str, str]) -> Iterator[str]:
    """Yield the ways in which the footprints file disagrees with the manifest and the splits."""
    path, names = manifest.path(FOOTPRINTS_NAME), manifest.names()
    if not path.exists():
        return
    try:
        features = read_json(path)["features"]
        stored = {feature["properties"]["filename"]: feature for feature in features}
        if len(features) != len(names) or set(stored) != set(names):
            yield f"{FOOTPRINTS_NAME} does not list the patches of the manifest."
            return
        moved = [n for n in names if stored[n]["properties"].get("split") != split_by_name.get(n)]
        if moved:
            yield f"{FOOTPRINTS_NAME} has another split than the lists for {join_names(moved, 3)}."
        if can_have_footprints(manifest) and (misplaced := _misplaced_footprints(manifest, stored)):
            examples = join_names(misplaced, 3)
            yield f"{FOOTPRINTS_NAME} puts {examples} elsewhere than the manifest does."
    except (LookupError, TypeError, AttributeError, ValueError):
        yield f"{FOOTPRINTS_NAME} is damaged: it is not a collection of footprints."


def _misplaced_footprints(manifest: Manifest, stored: Mapping[str, Any]) -> list[str]:
    grid, misplaced = manifest.grid, []
    datum = grid and crs.parse(grid.crs).datum
    tolerance = 0 if datum and "1984" in datum.name else DATUM_SHIFT_DEGREES
    for name, ring in zip(manifest.names(), footprint_rings(manifest), strict=True):
        if np.isfinite(ring).all():
            found = np.array(stored[name]["geometry"]["coordinates"][0])
            # From each true corner to the nearest stored one, since a ring may start anywhere.
            gaps = np.abs((found[None] - ring[:, None] + 180) % 360 - 180).max(axis=2).min(axis=1)
            pixel = np.abs(ring[2] - ring[0]).max() / (manifest.patch_size or 1)
            if not gaps.max() <= pixel / 2 + tolerance:
                misplaced.append(name)
    return misplaced
