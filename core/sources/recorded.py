"""Stating the bands and the pixel grid of an existing dataset, which its updates keep."""

from dataclasses import replace

from .. import crs
from ..dataset.manifest import Manifest
from ..grid import Grid
from .base import Imagery
from .settings import TargetGrid
from .target_grid import ground_scale, has_resolution

UTM_PREFIXES = ("EPSG:326", "EPSG:327")


def with_recorded_settings(
    imagery: tuple[Imagery, ...], wanted: TargetGrid | None, old: Manifest
) -> tuple[tuple[Imagery, ...], TargetGrid | None]:
    """Return a recipe's `imagery` and `grid`, with the keys that give the dataset's bands and grid.

    It opens no imagery. What the recipe asks to be different stays as it asks.
    """
    blocks = tuple(_block_as_recorded(block, old) for block in imagery)
    first, fingerprint = blocks[0], old.sources[0].fingerprint
    if old.grid and wanted is None:
        blocks = first.with_recorded_grid(fingerprint, old.grid), *blocks[1:]
    return blocks, _grid_as_recorded(wanted, old.grid) if wanted and old.grid else wanted


def _block_as_recorded(block: Imagery, old: Manifest) -> Imagery:
    name = block.name or "image"
    return block.with_recorded_bands(
        old.source_fingerprint(name),
        old.source_notes(name),
        is_legacy=old.is_legacy,
    )


def _grid_as_recorded(wanted: TargetGrid, grid: Grid) -> TargetGrid:
    """The UTM zone and the scale of a map depend on the area, which an update may move."""
    if not wanted.resolution or wanted.pixel_size or not has_resolution(grid, wanted.resolution):
        return wanted
    if wanted.crs is None and grid.crs.startswith(UTM_PREFIXES):
        return replace(wanted, crs=grid.crs, pixel_size=_unless_plain(grid, wanted.resolution))
    is_same_crs = wanted.crs is None or crs.is_same(wanted.crs, grid.crs)
    return replace(
        wanted, pixel_size=_unless_plain(grid, wanted.resolution) if is_same_crs else None
    )


def _unless_plain(grid: Grid, resolution: float) -> tuple[float, float] | None:
    """Return the pixel size, unless the resolution alone gives it."""
    unit = crs.metres_per_unit(grid.crs, 0)[1]
    is_plain = grid.pixel_size == (resolution / unit,) * 2 and not crs.parse(grid.crs).is_geographic
    return None if is_plain and ground_scale(grid) == 1 else grid.pixel_size
