"""The targets that a dataset's files hold, put back where they lie on the ground."""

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
TIFF = {"driver": "GTiff", "count": 1, "tiled": True, "compress": "deflate", "sparse_ok": True}


class MapOverlay(NamedTuple):
    raster: Path | None
    shapes: list[tuple[int, str, bytes]]  # class ID, patch name, and WKB in the dataset's CRS
    is_filled: bool


def max_overlay_patches(table: PatchTable) -> int:
    return min(max(MAX_PIXELS // (table.manifest.patch_size or 1) ** 2, 4), MAX_PATCHES)


def patches_near(table: PatchTable, view: Bounds) -> list[int]:
    """Return as many patches as can be shown, from the middle of the view outwards."""
    middle = np.reshape(view, (2, 2)).mean(axis=0)
    distances = np.abs(table.footprints()[:, :4].mean(axis=1) - middle).max(axis=1)
    return sorted(np.argsort(distances)[: max_overlay_patches(table)].tolist())


def build_map_overlay(
    table: PatchTable, patches: Sequence[int], path: Path, host: Host
) -> MapOverlay:
    """Masks become one GeoTIFF at `path`, without the background. Objects become shapes."""
    manifest, masks, shapes, is_filled = table.manifest, {}, [], False
    if manifest.grid is None:
        return MapOverlay(None, [], is_filled)
    for patch in patches:
        host.stop_if_cancelled()
        window, drawing = manifest.window(manifest.entries[patch]), table.overlay(patch)
        if drawing.mask is not None:
            masks[window] = drawing.mask
        outlines = np.array([shape for _, shape in drawing.shapes], object)
        wkb = to_wkb(shapely.transform(outlines, manifest.grid.crop(window).to_world))
        shapes += [
            (n, table.names[patch], w) for (n, _), w in zip(drawing.shapes, wkb, strict=True)
        ]
        is_filled |= drawing.is_filled
    if masks:
        _write_mosaic(masks, manifest.grid, path, host)
    return MapOverlay(path if masks else None, shapes, is_filled)


def _write_mosaic(masks: dict[Window, Array], grid: Grid, path: Path, host: Host) -> None:
    whole, dtype = Window.union(masks), next(iter(masks.values())).dtype
    profile: dict[str, Any] = {"height": whole.height, "width": whole.width, "dtype": dtype}
    profile |= {"crs": grid.crs, "transform": rasterio.Affine(*grid.crop(whole).transform)}
    path.parent.mkdir(parents=True, exist_ok=True)
    nodata = np.nan if dtype.kind == "f" else 0
    with rasterio.open(path, "w", nodata=nodata, **TIFF, **profile) as file:
        for window, mask in masks.items():
            host.stop_if_cancelled()
            rows, cols = window.slices_in(whole)
            file.write(mask, 1, window=((rows.start, rows.stop), (cols.start, cols.stop)))
