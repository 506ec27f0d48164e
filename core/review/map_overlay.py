"""Georeference the stored images and targets of some patches, to show them on the map.

A collection joins several datasets, called its sites, each on its own grid. Sites whose grids have
the same CRS and rotation share one mosaic.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio
import shapely
from rasterio.dtypes import dtype_rev, typename_fwd

from ..formats.geopackage import to_wkb
from ..grid import Array, Bools, Bounds, Floats, Grid, Window
from ..host import Host
from .locations import project_parts
from .table import PatchTable

MAX_PATCHES, MAX_PIXELS = 2000, 1 << 26
MAX_MOSAICS = 3
MAX_MOSAIC_SIDE = 1 << 30  # GDAL counts pixels in 32 bits
SUBPIXELS = 8  # a mosaic of several sites is this much finer, since their grids do not line up
GEOTIFF_OPTIONS = {"driver": "GTiff", "tiled": True, "compress": "deflate", "sparse_ok": True}
VRT_SOURCE = (
    '<ComplexSource><SourceFilename relativeToVRT="1">{name}</SourceFilename>'
    "<SourceBand>{band}</SourceBand><NODATA>{nodata}</NODATA>"
    '<SrcRect xOff="0" yOff="0" xSize="{grid.width}" ySize="{grid.height}"/>'
    '<DstRect xOff="{x}" yOff="{y}" xSize="{width}" ySize="{height}"/></ComplexSource>'
)


class MapOverlay(NamedTuple):
    mosaics: dict[Path, str]  # the CRS of each raster
    shapes: Sequence[tuple[int, str, bytes]] = ()  # class ID, patch name, WKB in the table's CRS
    is_filled: bool = False  # whether to draw the shapes filled, or as outlines


def patches_near(table: PatchTable, map_extent: Bounds, is_candidate: Bools) -> list[int]:
    """Return the patches nearest to the centre of the map, as many as can be shown at once."""
    count = min(max(MAX_PIXELS // table.manifest.patch_area, 4), MAX_PATCHES)
    patches = np.flatnonzero(is_candidate & table.is_located)
    centre = np.reshape(map_extent, (2, 2)).mean(axis=0)
    distances = np.abs(table.rings[patches, :4].mean(axis=1) - centre).max(axis=1)
    patches = patches[np.argsort(distances)[:count]]
    groups = _by_orientation(table, dict.fromkeys(table.site_indices[patches].tolist()))
    sites = [site for group in groups[:MAX_MOSAICS] for site in group]
    return sorted(patches[np.isin(table.site_indices[patches], sites)].tolist())


def targets_overlay(
    table: PatchTable, patches: Sequence[int], folder: Path, host: Host
) -> MapOverlay:
    """Mosaic the masks in `folder`, with background as NoData, and collect the shapes."""
    masks, shapes, is_filled = {}, [], False
    for patch in patches:
        host.stop_if_cancelled()
        overlay = table.overlay(patch)
        if overlay.mask is not None:
            masks[patch] = overlay.mask[None]
        outlines = np.array([shape for _, shape in overlay.shapes], object)
        wkb = to_wkb(shapely.transform(outlines, partial(_to_map, table, patch)))
        for (class_id, _), outline in zip(overlay.shapes, wkb, strict=True):
            shapes.append((class_id, table.names[patch], outline))
        is_filled |= overlay.is_filled
    mosaics = write_mosaics(table, list(masks), masks.__getitem__, folder, host)
    return MapOverlay(mosaics, shapes, is_filled)


def write_mosaics(
    table: PatchTable,
    patches: Sequence[int],
    read: Callable[[int], Array],
    folder: Path,
    host: Host,
) -> dict[Path, str]:
    """Write the (bands, height, width) values that `read` gives. Return each mosaic's CRS."""
    by_site, mosaics = defaultdict[int, list[int]](list), {}
    for patch in patches:
        by_site[table.site_indices[patch]].append(patch)
    for sites in _by_orientation(table, by_site):
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / f"{site}.tif" for site in sites]
        grids = [
            _write_site(table, by_site[site], read, path, host)
            for site, path in zip(sites, paths, strict=True)
        ]
        mosaic_path = paths[0].with_suffix(".vrt")
        mosaic_path.write_text(_vrt_text(paths, grids), "utf-8")
        mosaics[mosaic_path] = grids[0].crs
    return mosaics


def _site_grid(table: PatchTable, site: int) -> Any:
    return table.sites[site].manifest.grid


def _window(table: PatchTable, patch: int) -> Window:
    site, entry = table.site_and_entry(patch)
    return site.manifest.window(entry)


def _to_map(table: PatchTable, patch: int, pixels: Floats) -> Floats:
    grid = _site_grid(table, table.site_indices[patch]).crop(_window(table, patch))
    return np.asarray(
        project_parts(grid.to_world(pixels)[None], grid.crs, table.crs or grid.crs)[0]
    )


def _by_orientation(table: PatchTable, sites: Iterable[int]) -> list[list[int]]:
    """Group the sites whose grids have one CRS and parallel axes, keeping their order."""
    groups = defaultdict[tuple[Any, ...], list[int]](list)
    for site in sites:
        grid = _site_grid(table, site)
        a, b, _, d, e, _ = grid.transform
        angles = tuple(np.arctan2((d, e), (a, b)).round(6))
        groups[grid.crs, angles].append(site)
    return list(groups.values())


def _write_site(
    table: PatchTable, patches: Sequence[int], read: Callable[[int], Array], path: Path, host: Host
) -> Grid:
    """Write patches of one site into a GeoTIFF, and return its grid."""
    windows = {patch: _window(table, patch) for patch in patches}
    extent, first = Window.union(windows.values()), read(patches[0])
    grid: Grid = _site_grid(table, table.site_indices[patches[0]]).crop(extent)
    profile: dict[str, Any] = {"count": len(first), "dtype": first.dtype, **GEOTIFF_OPTIONS}
    profile |= {"nodata": np.nan if first.dtype.kind == "f" else 0}
    profile |= {"height": grid.height, "width": grid.width}
    with rasterio.open(path, "w", transform=rasterio.Affine(*grid.transform), **profile) as file:
        for patch, window in windows.items():
            host.stop_if_cancelled()
            rows, cols = window.slices_in(extent)
            values = first if patch == patches[0] else read(patch)
            file.write(values, window=((rows.start, rows.stop), (cols.start, cols.stop)))
    return grid


def _vrt_text(paths: Sequence[Path], grids: Sequence[Grid]) -> str:
    """Return a VRT of GeoTIFFs whose grids have parallel axes."""
    finest = min(grids, key=lambda grid: grid.pixel_area)
    corners = np.array(
        [finest.to_pixels(g.to_world(np.array([(0, 0), (g.width, g.height)]))) for g in grids]
    )
    low = corners.min(axis=(0, 1))
    scale = min(SUBPIXELS if len(grids) > 1 else 1, MAX_MOSAIC_SIDE / (corners - low).max())
    corners = np.rint((corners - low) * scale).astype(int)
    ((left, top),) = finest.to_world(low[None])
    a, b, _, d, e, _ = np.array(finest.transform) / scale
    geotransform = left, a, b, top, d, e
    with rasterio.open(paths[0]) as first:
        band_numbers, nodata, kind = (
            first.indexes,
            first.nodata,
            typename_fwd[dtype_rev[first.dtypes[0]]],
        )
    width, height = corners.max(axis=(0, 1))
    lines = [
        f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}">',
        f"<SRS>{escape(finest.crs)}</SRS>",
        f"<GeoTransform>{', '.join(map(str, map(float, geotransform)))}</GeoTransform>",
    ]
    for band in band_numbers:
        lines.append(f'<VRTRasterBand dataType="{kind}"><NoDataValue>{nodata}</NoDataValue>')
        for path, grid, ((x, y), (right, bottom)) in zip(paths, grids, corners, strict=True):
            place = {"x": x, "y": y, "width": right - x, "height": bottom - y}
            lines.append(
                VRT_SOURCE.format(name=path.name, band=band, nodata=nodata, grid=grid, **place)
            )
        lines.append("</VRTRasterBand>")
    return "\n".join([*lines, "</VRTDataset>"])
