"""A recipe's imagery: every source on one grid, cut to the area and stretched."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .. import crs
from ..dataset.settings import Sampler
from ..errors import InputError, RecipeError
from ..grid import Grid, Window
from ..host import Host
from ..raster import lattice
from ..raster.longitudes import wrap_longitudes
from ..raster.source import Source, VirtualSource
from ..raster.stretch import Stretched, percentile_limits
from ..raster.warp import Warped, footprint, to_grid
from ..remedies import setting_name
from ..report import Report
from ..vector.transform_context import TransformContext
from ..vector.transformer import GridTransformer
from .area import Area
from .base import Imagery, OpenContext
from .registry import open_source
from .settings import Stretch, TargetGrid
from .target_grid import target_grid


@dataclass(frozen=True)
class AlignedSource:
    """A source on the dataset's grid, and how its own pixels lie there."""

    name: str
    source: Source
    native_grid: Grid
    alignment: lattice.Alignment = lattice.Alignment(1, 0, 0)
    covered: Window | None = None  # the part with imagery, if the grid was grown to an origin
    surroundings: Source | None = None  # like `source`, but also readable beyond the area
    route: GridTransformer | None = None  # if it is warped as a map shows it, not directly

    def wrap(self, convert: Callable[[Source], Source]) -> AlignedSource:
        """Return this with other values, beyond the area as within it."""
        around = self.surroundings and convert(self.surroundings)
        return replace(self, source=convert(self.source), surroundings=around)


class GridSpec(NamedTuple):
    """What decides a dataset's grid, beside its first source."""

    area: Area | None
    target: TargetGrid | None
    sampler: Sampler
    shows_surroundings: bool = False
    routes: TransformContext | None = None


def open_imagery(
    blocks: Sequence[Imagery],
    frame: GridSpec,
    output: Path,
    host: Host,
    report: Report,
) -> list[AlignedSource]:
    """Return the sources in order. The first one sets the grid."""
    context = OpenContext(frame.area, output, host, report)
    first, *others = (open_source(block, context) for block in blocks)
    if frame.routes:
        frame.routes.set_imagery_crs(first.profile.grid.crs)
    source, area = _align_first(first, blocks[0], frame), frame.area
    aligned = [_snap_to_origin(blocks[0].name or "image", source, frame.sampler)]
    grid = aligned[0].native_grid
    others = [
        wrap_longitudes(o, grid.bounds, grid.crs) if isinstance(o, Source) else o for o in others
    ]
    for block, other in zip(blocks[1:], others, strict=True):
        aligned.append(_align_other(block, other, aligned[0], frame, report))
    if area and frame.shows_surroundings:
        margin = frame.sampler.patch_size
        aligned = [
            replace(item, surroundings=_surroundings(whole, item, block, margin))
            for item, whole, block in zip(aligned, (first, *others), blocks, strict=True)
        ]
    return _apply_stretch(aligned, blocks, area, host)


def _surroundings(
    whole: Source | VirtualSource, item: AlignedSource, block: Imagery, margin: int
) -> Source:
    """Return a source on the dataset's grid that can be read `margin` pixels past its edges."""
    grid = item.source.profile.grid
    larger = grid.crop(grid.window.padded(margin))
    if isinstance(whole, Source):
        own = whole.profile.grid
        box = crs.project_bounds(larger.bounds, larger.crs, own.crs)
        needed = own.window_covering(box) if box else own.window
        overhangs = -needed.row, -needed.col, needed.bottom - own.height, needed.right - own.width
        source, is_warped = (
            whole.with_margin(max(0, *overhangs)),
            "warped" in item.source.profile.notes,
        )
        if item.route:
            source = Warped(source, larger, block.resampling, item.route.backward)
        else:
            source = to_grid(source, larger, block.resampling if is_warped else "nearest")
    else:
        source = whole.on_other_grid(larger)
    return lattice.Regridded(source, grid, lattice.Alignment(1, -margin, -margin))


def _align_first(source: Source | VirtualSource, block: Imagery, frame: GridSpec) -> Source:
    (area, wanted, sampler, *_), grid = frame, source.profile.grid
    if source.profile.fits_area and not wanted:
        area = None
    if not (source.profile.has_resolution or (wanted and (wanted.resolution or wanted.pixel_size))):
        raise RecipeError(
            f"{source.profile.product_id} has no pixel size of its own. Choose one, as "
            + setting_name("grid.resolution", parameter="RESOLUTION", dock="'Pixel size'")
            + "."
        )
    corner = sampler.origin or (None if source.profile.has_resolution else (0, 0))
    grid = target_grid(grid, wanted, corner, area) if wanted else grid
    window = area.window(replace(source.profile, grid=grid)) if area else grid.window
    if not isinstance(source, Source):
        return source.on_grid(
            grid.crop(window), area.in_pixels(grid.crop(window)) if area else None
        )
    source = to_grid(source, grid, block.resampling) if wanted else source
    return lattice.Cropped(source, window) if area else source


def _snap_to_origin(name: str, source: Source, sampler: Sampler) -> AlignedSource:
    """Move the grid's corner onto the origin's lattice: outwards if patches may be padded."""
    grid = source.profile.grid
    if sampler.origin is None:
        return AlignedSource(name, source, grid)
    place = np.rint(grid.to_pixels(np.array([sampler.origin]))[0, ::-1]).astype(int)
    is_padded = sampler.edge_strategy == "pad"
    row, col = (-(-place % sampler.step) if is_padded else place % sampler.step).tolist()
    if row == col == 0:
        return AlignedSource(name, source, grid)
    moved = grid.crop(
        Window(row=row, col=col, height=max(grid.height - row, 1), width=max(grid.width - col, 1))
    )
    fit = lattice.Alignment(1, -row, -col)
    covered = fit.window(grid).intersection(moved.window)
    return AlignedSource(name, lattice.Regridded(source, moved, fit), moved, covered=covered)


def _align_other(
    block: Imagery,
    source: Source | VirtualSource,
    first: AlignedSource,
    frame: GridSpec,
    report: Report,
) -> AlignedSource:
    name, grid, area = block.name or "image", first.native_grid, frame.area
    if not footprint(source.profile.grid, grid).area:
        own = source.profile.grid
        raise InputError(
            f"Source '{name}' misses '{first.name}'. Check both files and their CRSs.\n"
            + crs.compare_extents(name, own.bounds, own.crs, grid)
        )
    if not isinstance(source, Source):
        return AlignedSource(
            name, source.on_grid(grid, area.in_pixels(grid) if area else None), grid
        )
    route = (
        frame.routes.imagery_transformer(source.profile.grid.crs, grid) if frame.routes else None
    )
    is_on_lattice = not route and lattice.alignment(source.profile.grid, grid)
    if is_on_lattice and area and not source.profile.fits_area:
        source = lattice.Cropped(source, area.window(source.profile))
    fit = lattice.alignment(source.profile.grid, grid)
    if fit and not route:
        return AlignedSource(name, lattice.Regridded(source, grid, fit), source.profile.grid, fit)
    warped = Warped(source, grid, block.resampling, route.backward if route else None)
    if route:  # so that an update with other operations reads these pixels again
        steps = [step.pipeline for step in route.steps]
        warped.profile = replace(warped.profile, notes=warped.profile.notes | {"route": steps})
    report.warn(
        f"Source '{name}' is not on the grid of '{first.name}', so it is warped onto it "
        f"({warped.profile.notes['warped']})."
    )
    return AlignedSource(name, warped, grid, route=route)


def _apply_stretch(
    aligned: list[AlignedSource], blocks: Sequence[Imagery], area: Area | None, host: Host
) -> list[AlignedSource]:
    """Like sources with like settings share their limits, so that dates stay comparable."""
    groups: dict[tuple[Stretch, str, int], list[int]] = {}
    for index, (item, block) in enumerate(zip(aligned, blocks, strict=True)):
        if block.stretch:
            profile = item.source.profile
            groups.setdefault((block.stretch, profile.dtype, len(profile.bands)), []).append(index)
    result = list(aligned)
    for (stretch, _, bands), members in groups.items():
        if stretch.min and stretch.max:
            low, high = _per_band(stretch.min, bands), _per_band(stretch.max, bands)
            if any(a >= b for a, b in zip(low, high, strict=True)):
                raise RecipeError("imagery.stretch: min must be less than max.")
        else:
            polygons = area.in_pixels(aligned[0].native_grid) if area else None
            sources = [aligned[index].source for index in members]
            low, high = percentile_limits(sources, stretch.percentiles, polygons, host)
        for index in members:
            result[index] = aligned[index].wrap(partial(Stretched, low=low, high=high))
    return result


def _per_band(limits: Sequence[float], bands: int) -> list[float]:
    if len(limits) not in (1, bands):
        raise RecipeError(f"imagery.stretch: give one limit, or one for each of {bands} bands.")
    return list(limits) * (bands // len(limits))
