"""Open a recipe's imagery: align all sources on one grid, then crop and stretch them.

A block is one source's settings in the recipe. The area is the recipe's area of interest.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .. import crs
from ..dataset.settings import Sampler
from ..errors import InputError, RecipeError, error_subject
from ..grid import Grid, Window
from ..host import Host
from ..raster import lattice
from ..raster.convert import WithNoData, common_nodata
from ..raster.longitudes import wrap_longitudes
from ..raster.source import Source, VirtualSource
from ..raster.stretch import Stretched, percentile_limits
from ..raster.warp import Warped, footprint, to_grid
from ..remedies import RESOLUTION_SETTING
from ..report import Report
from ..vector.transform_context import TransformContext
from ..vector.transformer import GridTransformer
from .area import Area
from .base import Imagery, OpenContext
from .registry import open_source
from .settings import Stretch, TargetGrid
from .target_grid import target_grid
from .units import require_one_level


@dataclass(frozen=True)
class AlignedSource:
    """A source on the dataset's grid, and how its native pixels map to that grid."""

    name: str
    source: Source
    native_grid: Grid
    alignment: lattice.Alignment = lattice.Alignment(1, 0, 0)
    covered: Window | None = None  # the part with imagery, if the grid was padded to an origin
    surroundings: Source | None = None  # like `source`, but also readable outside the area
    transformer: GridTransformer | None = None  # set if the project overrides PROJ's operation

    def wrap(self, convert: Callable[[Source], Source]) -> AlignedSource:
        """Return a copy with `convert` applied to both the source and its surroundings."""
        surroundings = self.surroundings and convert(self.surroundings)
        return replace(self, source=convert(self.source), surroundings=surroundings)


class GridSpec(NamedTuple):
    """The settings that determine a dataset's grid, apart from its first source."""

    area: Area | None
    target: TargetGrid | None
    sampler: Sampler
    needs_surroundings: bool = False  # whether patches include imagery outside the area
    transforms: TransformContext | None = None


def open_imagery(
    blocks: Sequence[Imagery], spec: GridSpec, output: Path, host: Host, report: Report
) -> list[AlignedSource]:
    """Open and align the sources, in order. The first one determines the grid."""
    context = OpenContext(spec.area, output, host, report)
    if blocks[0].needs_area and spec.area is None:
        with error_subject("region"):
            raise InputError("This imagery needs an area (in a recipe: region).")
    first = open_source(blocks[0], context)
    if spec.transforms:
        spec.transforms.set_imagery_crs(first.profile.grid.crs)
    source = _align_first(first, blocks[0], spec)
    aligned = [_snap_to_origin(blocks[0].name or "image", source, spec.sampler)]
    grid = aligned[0].native_grid
    context = context._replace(years=source.profile.years)
    others = [
        wrap_longitudes(other, grid.bounds, grid.crs) if isinstance(other, Source) else other
        for other in (open_source(block, context) for block in blocks[1:])
    ]
    for block, other in zip(blocks[1:], others, strict=True):
        aligned.append(_align_other(block, other, aligned[0], spec, report))
    if spec.area and spec.needs_surroundings:
        margin = spec.sampler.patch_size
        aligned = [
            replace(item, surroundings=_with_surroundings(uncropped, item, block, margin))
            for item, uncropped, block in zip(aligned, (first, *others), blocks, strict=True)
        ]
    require_one_level({a.source.profile.product_id: a.source.profile.notes for a in aligned})
    apply_stretch(aligned, blocks, spec.area, host)
    return aligned


def with_common_nodata(
    imagery: Sequence[AlignedSource], *, is_stacked: bool
) -> list[AlignedSource]:
    """Give sources of one data type the same NoData value. A stack first gets one data type."""
    profiles = [item.source.profile for item in imagery]
    widest = np.result_type(*(profile.dtype for profile in profiles)).name
    dtypes = [widest if is_stacked else profile.dtype for profile in profiles]
    converted = []
    for item, dtype in zip(imagery, dtypes, strict=True):
        values = (p.nodata for p, other in zip(profiles, dtypes, strict=True) if other == dtype)
        convert = partial(WithNoData, nodata=common_nodata(values, dtype), dtype=dtype)
        converted.append(item.wrap(convert))
    return converted


def with_nodata_values(
    imagery: Sequence[AlignedSource], values: Mapping[str, float | None]
) -> list[AlignedSource]:
    """Give sources other NoData values, by name. They are padded like files with that value."""

    def convert(source: Source, name: str) -> Source:
        old = source.profile
        return WithNoData(source, values[name], old.dtype, pads=old.pads_with_nodata)

    return [
        item.wrap(partial(convert, name=item.name)) if item.name in values else item
        for item in imagery
    ]


def _with_surroundings(
    uncropped: Source | VirtualSource, item: AlignedSource, block: Imagery, margin: int
) -> Source:
    """Return a source on the dataset's grid that can be read `margin` pixels past its edges."""
    grid = item.source.profile.grid
    padded = grid.crop(grid.window.padded(margin))
    if isinstance(uncropped, Source):
        native = uncropped.profile.grid
        box = crs.project_bounds(padded.bounds, padded.crs, native.crs)
        window = native.window_covering(box) if box else native.window
        overhang = max(
            0, -window.row, -window.col, window.bottom - native.height, window.right - native.width
        )
        source = uncropped.with_margin(overhang)
        is_warped = "warped" in item.source.profile.notes
        if item.transformer:
            source = Warped(source, padded, block.resampling, item.transformer.backward)
        else:
            source = to_grid(source, padded, block.resampling if is_warped else "nearest")
    else:
        source = uncropped.on_other_grid(padded)
    return lattice.Regridded(source, grid, lattice.Alignment(1, -margin, -margin))


def _align_first(source: Source | VirtualSource, block: Imagery, spec: GridSpec) -> Source:
    """Put the first source on the target grid, if there is one, and crop it to the area."""
    area, target, grid = spec.area, spec.target, source.profile.grid
    if source.profile.fits_area and not (target or (area and area.site)):
        area = None
    target_has_resolution = target and (target.resolution or target.pixel_size)
    if not (source.profile.has_resolution or target_has_resolution):
        raise RecipeError(
            f"{source.profile.product_id} has no pixel size of its own. Choose one, as "
            + RESOLUTION_SETTING
            + "."
        )
    corner = spec.sampler.origin or (None if source.profile.has_resolution else (0, 0))
    grid = target_grid(grid, target, corner, area) if target else grid
    window = area.dataset_window(replace(source.profile, grid=grid)) if area else grid.window
    if not isinstance(source, Source):
        return _on_grid(source, grid.crop(window), area)
    source = to_grid(source, grid, block.resampling) if target else source
    return lattice.Cropped(source, window) if area else source


def _on_grid(source: VirtualSource, grid: Grid, area: Area | None) -> Source:
    return source.on_grid(grid, area.in_pixels(grid) if area else None)


def _snap_to_origin(name: str, source: Source, sampler: Sampler) -> AlignedSource:
    """Move the grid's corner to a whole number of strides from `sampler.origin`.

    The corner moves outwards if patches may be padded, and otherwise inwards.
    """
    grid = source.profile.grid
    if sampler.origin is None:
        return AlignedSource(name, source, grid)
    origin = np.rint(grid.to_pixels(np.array([sampler.origin]))[0, ::-1]).astype(int)
    outwards, inwards = -(-origin % sampler.step), origin % sampler.step
    row, col = (outwards if sampler.edge_strategy == "pad" else inwards).tolist()
    if row == col == 0:
        return AlignedSource(name, source, grid)
    height, width = max(grid.height - row, 1), max(grid.width - col, 1)
    moved = grid.crop(Window(row=row, col=col, height=height, width=width))
    alignment = lattice.Alignment(1, -row, -col)
    covered = alignment.window(grid).intersection(moved.window)
    return AlignedSource(name, lattice.Regridded(source, moved, alignment), moved, covered=covered)


def _align_other(
    block: Imagery,
    source: Source | VirtualSource,
    first: AlignedSource,
    spec: GridSpec,
    report: Report,
) -> AlignedSource:
    """Put an additional source on the first source's grid, warping it only if need be."""
    name, grid, area = block.name or "image", first.native_grid, spec.area
    native = source.profile.grid
    if not footprint(native, grid).area:
        raise InputError(
            f"Source '{name}' misses '{first.name}'. Check both files and their CRSs.\n"
            + crs.compare_extents(name, native.bounds, native.crs, grid)
        )
    if not isinstance(source, Source):
        return AlignedSource(name, _on_grid(source, grid, area), grid)
    transformer = spec.transforms.imagery_transformer(native.crs, grid) if spec.transforms else None
    if not transformer and lattice.alignment(native, grid):
        if area and not source.profile.fits_area:
            source = lattice.Cropped(source, area.window(source.profile))
        if alignment := lattice.alignment(source.profile.grid, grid):
            regridded = lattice.Regridded(source, grid, alignment)
            return AlignedSource(name, regridded, source.profile.grid, alignment)
    warped = Warped(source, grid, block.resampling, transformer.backward if transformer else None)
    if transformer:  # recorded so that an update with other operations reads the pixels again
        steps = [step.pipeline for step in transformer.steps]
        warped.profile = replace(warped.profile, notes=warped.profile.notes | {"route": steps})
    report.warn(
        f"Source '{name}' is not on the grid of '{first.name}', so it is warped onto it "
        f"({warped.profile.notes['warped']})."
    )
    return AlignedSource(name, warped, grid, transformer=transformer)


def apply_stretch(
    aligned: list[AlignedSource], blocks: Sequence[Imagery], area: Area | None, host: Host
) -> None:
    """Replace the sources that have a `stretch` block with stretched ones."""
    for (stretch, _, band_count), indexes in stretch_groups(aligned, blocks).items():
        if stretch.min and stretch.max:
            low, high = _per_band(stretch.min, band_count), _per_band(stretch.max, band_count)
            if any(a >= b for a, b in zip(low, high, strict=True)):
                raise RecipeError("imagery.stretch: min must be less than max.")
        else:
            polygons = area.in_pixels(aligned[0].native_grid) if area else None
            sources = [aligned[index].source for index in indexes]
            low, high = percentile_limits(sources, stretch.percentiles, polygons, host)
        for index in indexes:
            aligned[index] = aligned[index].wrap(partial(Stretched, low=low, high=high))


def stretch_groups(
    aligned: Sequence[AlignedSource], blocks: Sequence[Imagery]
) -> dict[tuple[Stretch, str, int], list[int]]:
    """Return the indexes of the sources to stretch, by their settings, data type and band count.

    The sources of a group share their limits, to keep dates comparable.
    """
    groups: dict[tuple[Stretch, str, int], list[int]] = {}
    for index, (item, block) in enumerate(zip(aligned, blocks, strict=True)):
        if block.stretch:
            profile = item.source.profile
            groups.setdefault((block.stretch, profile.dtype, len(profile.bands)), []).append(index)
    return groups


def _per_band(limits: Sequence[float], count: int) -> list[float]:
    if len(limits) not in (1, count):
        raise RecipeError(f"imagery.stretch: give one limit, or one for each of {count} bands.")
    return list(limits) * (count // len(limits))
