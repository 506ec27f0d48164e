"""Stating the bands and the pixel grid of an existing dataset, which its updates keep."""

from dataclasses import replace
from typing import Any

from .. import crs
from ..dataset.manifest import Manifest
from ..grid import Grid
from .settings import Imagery, RasterImagery, TargetGrid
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
    is_mosaic = fingerprint.get("kind") == "mosaic" and wanted is None
    if is_mosaic and old.grid and isinstance(first, RasterImagery):
        blocks = replace(first, mosaic_transform=old.grid.transform), *blocks[1:]
    return blocks, _grid_as_recorded(wanted, old.grid) if wanted and old.grid else wanted


def _block_as_recorded(block: Imagery, old: Manifest) -> Imagery:
    if not isinstance(block, RasterImagery):
        return block
    name = block.name or "image"
    fingerprint = old.source_fingerprint(name)
    notes = old.source_notes(name)
    is_first_format = old.is_legacy
    had_alpha = "alpha" in notes or (is_first_format and notes.get("missing_from") == "alpha")
    bands: Any = fingerprint.get("bands")
    if had_alpha and _is_band_list(bands) and block.bands is None:
        is_channel = notes["alpha"] == "channel" if "alpha" in notes else len(bands) not in (1, 3)
        block = replace(block, bands=tuple(bands), keep_alpha=block.keep_alpha or is_channel)
    if "mosaic_grid" in notes or (is_first_format and fingerprint.get("kind") == "mosaic"):
        block = replace(block, mosaic_grid="first")
    return block


def _is_band_list(bands: Any) -> Any:
    return isinstance(bands, list) and bands and all(type(n) is int and n > 0 for n in bands)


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
