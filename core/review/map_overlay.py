"""Georeference the stored targets of some patches, to show them on the map."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio
import shapely

from ..formats.geopackage import to_wkb
from ..grid import Array, Bounds, Grid, Window
from ..host import Host
from .table import PatchTable

MAX_PATCHES, MAX_PIXELS = 2000, 1 << 26
GEOTIFF_OPTIONS = {
    "driver": "GTiff",
    "count": 1,
    "tiled": True,
    "compress": "deflate",
    "sparse_ok": True,
}


class MapOverlay(NamedTuple):
    raster: Path | None
    shapes: list[tuple[int, str, bytes]]  # class ID, patch name, and WKB in the dataset's CRS
    is_filled: bool  # whether to draw the shapes filled, or as outlines


def max_overlay_patches(table: PatchTable) -> int:
    return min(max(MAX_PIXELS // (table.manifest.patch_size or 1) ** 2, 4), MAX_PATCHES)


def patches_near(table: PatchTable, map_extent: Bounds) -> list[int]:
    """Return the patches nearest to the centre of the map, as many as can be shown at once."""
    centre = np.reshape(map_extent, (2, 2)).mean(axis=0)
    distances = np.abs(table.footprints()[:, :4].mean(axis=1) - centre).max(axis=1)
    return sorted(np.argsort(distances)[: max_overlay_patches(table)].tolist())


def build_map_overlay(
    table: PatchTable, patches: Sequence[int], path: Path, host: Host
) -> MapOverlay:
    """Mosaic the masks into a GeoTIFF at `path`, with background as NoData, and collect shapes."""
    manifest, masks, shapes, is_filled = table.manifest, {}, [], False
    if manifest.grid is None:
        return MapOverlay(None, [], is_filled)
    for patch in patches:
        host.stop_if_cancelled()
        window, overlay = manifest.window(manifest.entries[patch]), table.overlay(patch)
        if overlay.mask is not None:
            masks[window] = overlay.mask
        outlines = np.array([shape for _, shape in overlay.shapes], object)
        wkb = to_wkb(shapely.transform(outlines, manifest.grid.crop(window).to_world))
        for (class_id, _), outline in zip(overlay.shapes, wkb, strict=True):
            shapes.append((class_id, table.names[patch], outline))
        is_filled |= overlay.is_filled
    if masks:
        _write_mosaic(masks, manifest.grid, path, host)
    return MapOverlay(path if masks else None, shapes, is_filled)


def _write_mosaic(masks: dict[Window, Array], grid: Grid, path: Path, host: Host) -> None:
    extent, dtype = Window.union(masks), next(iter(masks.values())).dtype
    profile: dict[str, Any] = {"height": extent.height, "width": extent.width, "dtype": dtype}
    profile |= {"crs": grid.crs, "transform": rasterio.Affine(*grid.crop(extent).transform)}
    path.parent.mkdir(parents=True, exist_ok=True)
    nodata = np.nan if dtype.kind == "f" else 0
    with rasterio.open(path, "w", nodata=nodata, **GEOTIFF_OPTIONS, **profile) as file:
        for window, mask in masks.items():
            host.stop_if_cancelled()
            rows, cols = window.slices_in(extent)
            file.write(mask, 1, window=((rows.start, rows.stop), (cols.start, cols.stop)))
