"""Pin a recipe's bands and pixel grid to those of an existing dataset, for an update."""

from dataclasses import replace

from .. import crs
from ..dataset.manifest import Manifest
from ..grid import Grid
from .base import Imagery
from .settings import TargetGrid
from .target_grid import ground_scale, has_resolution

UTM_PREFIXES = ("EPSG:326", "EPSG:327")


def with_recorded_settings(
    imagery: tuple[Imagery, ...], target: TargetGrid | None, manifest: Manifest
) -> tuple[tuple[Imagery, ...], TargetGrid | None]:
    """Return a recipe's `imagery` and `grid`, adjusted to match an existing dataset.

    No imagery is opened. A setting that the recipe explicitly changes is left as it is.
    """
    imagery = with_recorded_values(imagery, manifest)
    first, *others = (_with_recorded_bands(block, manifest) for block in imagery)
    if manifest.grid and target:
        target = _with_recorded_pixel_size(target, manifest.grid)
    elif manifest.grid:
        first = first.with_recorded_grid(manifest.sources[0].fingerprint, manifest.grid)
    return (first, *others), target


def with_recorded_values(imagery: tuple[Imagery, ...], manifest: Manifest) -> tuple[Imagery, ...]:
    """Return a recipe's `imagery`, with values that are stored or scaled like a dataset's."""
    product_ids = {source.name: source.product_id or "" for source in manifest.sources}
    names = (block.name or "image" for block in imagery)
    return tuple(
        block.with_recorded_values(
            product_ids.get(name, ""), manifest.source_notes(name), is_legacy=manifest.is_legacy
        )
        for block, name in zip(imagery, names, strict=True)
    )


def _with_recorded_bands(block: Imagery, manifest: Manifest) -> Imagery:
    name = block.name or "image"
    fingerprint, notes = manifest.source_fingerprint(name), manifest.source_notes(name)
    return block.with_recorded_bands(fingerprint, notes, is_legacy=manifest.is_legacy)


def _with_recorded_pixel_size(target: TargetGrid, grid: Grid) -> TargetGrid:
    """Pin the UTM zone and the pixel size, which could otherwise change when the area moves."""
    if not target.resolution or target.pixel_size or not has_resolution(grid, target.resolution):
        return target
    if target.crs and not crs.is_same(target.crs, grid.crs):
        return target
    pixel_size = None if _follows_from_resolution(grid, target.resolution) else grid.pixel_size
    if target.crs is None and grid.crs.startswith(UTM_PREFIXES):
        return replace(target, crs=grid.crs, pixel_size=pixel_size)
    return replace(target, pixel_size=pixel_size)


def _follows_from_resolution(grid: Grid, resolution: float) -> bool:
    """Return whether the resolution alone gives the grid's pixel size, wherever the area lies."""
    size = resolution / crs.metres_per_unit(grid.crs, 0)[1]
    is_projected = not crs.parse(grid.crs).is_geographic
    return is_projected and grid.pixel_size == (size, size) and ground_scale(grid) == 1
