"""Apply a raster file's scale, offset and quality mask, and compute indices from its bands."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ...catalog.indices import NORMALISED_DIFFERENCES
from ...catalog.quality import QUALITY_BANDS, Quality
from ...errors import InputError, RecipeError, join_names
from ...grid import Window
from ...raster.raster_file import RasterFile
from ...raster.remote.downloads import Downloads
from ...raster.source import Pixels, Source, none_if_all_valid
from ...raster.warp import footprint, rectify, to_grid
from ...report import Report
from ..masked_scene import MaskedScene, StoredBand
from .band_selection import BandSelection
from .settings import NONZERO, STORED, QualityMask, RasterImagery


class _ScaledFile(MaskedScene):
    """The file decides which pixels are missing, so a gap in one band can leave the others."""

    def read(self, window: Window) -> Pixels:
        values, valid = self.read_unmasked(window)
        valid &= np.isfinite(values).any(axis=0)
        if not valid.all():
            values.transpose(1, 2, 0)[~valid] = np.nan
        return Pixels(values, none_if_all_valid(valid))


def with_values(
    file: RasterFile,
    source: Source,
    selection: BandSelection,
    settings: RasterImagery,
    downloads: Downloads,
) -> Source:
    """Return a file's bands as float32 if they are scaled, masked or computed, and else `source`.

    `source` is the file with its palette, collar and control points applied.
    """
    bands = source.profile.bands
    declared = [(1.0, 0.0) if settings.values == STORED else band[1:] for band in bands]
    scales = selection.scales or [scale for scale, _ in declared]
    offsets = selection.offsets or [offset for _, offset in declared]
    if len(scales) != len(bands) or len(offsets) != len(bands):
        raise RecipeError(f"imagery: {file.name} has a palette of colours, which takes no scale.")
    stored = {
        band.name: StoredBand(source, n, scales[n], offsets[n], _nodata_values(source))
        for n, band in enumerate(bands)
    }
    names = selection.outputs or list(stored)
    is_scaled = set(scales) != {1} or set(offsets) != {0}
    if not (is_scaled or settings.scale or settings.quality or names != list(stored)):
        settings.check_without_quality_band(file.name)
        return source
    unscaled = [name for name in names if name not in (*stored, *NORMALISED_DIFFERENCES)]
    if unscaled and not is_scaled and np.dtype(source.profile.dtype).kind != "f":
        raise RecipeError(f"imagery: {join_names(unscaled)} needs reflectance. Give a scale.")
    if is_scaled:
        require_reachable_stretch(settings, stored.values(), file.name)
    fingerprint = source.profile.fingerprint | {"scales": scales, "offsets": offsets}
    paths, quality = source.profile.part_files[0], None
    if mask := settings.quality:
        mask_file = _open_mask(file, selection, mask, downloads, settings.crs)
        quality = _quality(mask, mask_file)
        stored[quality.name] = StoredBand(_on_grid_of(source, mask_file))
        paths = tuple(dict.fromkeys((*paths, *mask_file.profile.part_files[0])))
        identity = mask_file.profile.fingerprint | {"mtime_ns": None}
        fingerprint["quality"] = {"file": identity, quality.encoding: list(quality.cloud)}
    scene = _ScaledFile(stored, names, quality, settings, file.name)
    class_bands = {bands[index].name for index in source.profile.categorical}
    scene.profile = replace(
        scene.profile,
        fingerprint=fingerprint,
        categorical=frozenset(n for n, name in enumerate(names) if name in class_bands),
        notes=source.profile.notes | scene.profile.notes,
        parts=((fingerprint, source.profile.grid),),
        part_files=(paths,),
    )
    return scene


def require_reachable_stretch(
    settings: RasterImagery, bands: Iterable[StoredBand], title: str
) -> None:
    """Raise if the stretch is beyond all scaled values, as when it is meant for stored ones."""
    highest = 1.0
    for band in bands:
        dtype = np.dtype(band.source.profile.dtype)
        top = np.inf if dtype.kind == "f" else np.iinfo(dtype).max * abs(band.scale)
        highest = max(highest, top + band.offset)
    if settings.stretch and (limit := max(settings.stretch.max or [0])) > highest:
        raise RecipeError(
            f"imagery.stretch goes up to {limit:g}, but the scaled values of {title} cannot exceed "
            f"{highest:.4g}. Give the limits in those values, or set imagery.values to stored."
        )


def _nodata_values(source: Source) -> tuple[float, ...]:
    """Return the NoData value that makes one band missing. A 0 can also be a dark pixel."""
    nodata = source.profile.nodata
    return (nodata,) if nodata and source.profile.dtype != "uint8" else ()


def _open_mask(
    file: RasterFile,
    selection: BandSelection,
    mask: QualityMask,
    downloads: Downloads,
    crs: str | None,
) -> RasterFile:
    if mask.path:
        storage, band, overview = downloads.open_storage(mask.path), int(mask.band or 1), 0
    else:
        storage, band = file.storage, selection.quality_band or 1
        overview = file.profile.fingerprint["overview"]
    mask_file = RasterFile(
        storage, Report(), key="imagery.quality", bands=[band], overview=overview, crs_override=crs
    )
    mask_file.ignore_nodata()  # many masks declare 0, their clear value, as NoData
    return mask_file


def _on_grid_of(source: Source, mask_file: RasterFile) -> Source:
    mask, grid = rectify(mask_file), source.profile.grid
    if footprint(mask.profile.grid, grid) != grid.window:
        raise InputError(
            f"The quality mask {mask_file.name} does not cover all of {source.profile.product_id}."
        )
    return to_grid(mask, grid, "nearest")


def _quality(mask: QualityMask, file: RasterFile) -> Quality:
    """Return the meaning of a mask's values: as stated, or else as its name implies."""
    nodata = file.profile.nodata
    missing = (int(nodata),) if nodata and np.isfinite(nodata) else ()
    # Under a name that no band of the image can have.
    if mask.classes:
        return Quality(name="", encoding="classes", nodata=missing, cloud=mask.classes)
    if mask.bits or mask.type == NONZERO:
        bits = mask.bits or tuple(range(32))
        return Quality(name="", encoding="bitmask", nodata=missing, cloud=bits)
    names = f"{file.profile.bands[0].name} {file.name if mask.path else mask.band}".lower()
    implied = (name for name in QUALITY_BANDS if re.search(rf"(?<![a-z]){name}(?![a-z])", names))
    if kind := mask.type or next(implied, None):
        return replace(QUALITY_BANDS[kind], name="")
    raise RecipeError("imagery.quality: say what its values mean, with type, bits or classes.")
