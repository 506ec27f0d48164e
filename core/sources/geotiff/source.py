"""Open the paths or URLs of a `geotiff` block as one source: an image or a mosaic."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...grid import Bools, Grid
from ...net.urls import is_url, url_basename
from ...raster.band_contents import categorical_bands, require_data_in_every_band
from ...raster.collar import CollarMasked
from ...raster.convert import PaletteExpanded, WithNoData, common_nodata
from ...raster.longitudes import wrap_longitudes
from ...raster.raster_file import RasterFile
from ...raster.remote.downloads import Downloads
from ...raster.sampling import sample_windows
from ...raster.source import Source
from ...raster.storage import Storage
from ...raster.warp import footprint, rectify
from ...report import Report
from ..base import OpenContext
from .band_files import StackedFiles
from .band_selection import BandSelection, BandSelector
from .images import find_product_images, find_rasters
from .mosaic import FileMosaic
from .product import open_products
from .scaled import with_values
from .settings import STORED, RasterImagery

SAMPLED_FILES = 3  # how many of a mosaic's files are sampled to detect categorical bands


def open_rasters(settings: RasterImagery, context: OpenContext) -> Source:
    area, output, host, report, _ = context
    patterns = () if settings.values == STORED else settings.path
    products = [find_product_images(pattern, output) for pattern in patterns]
    if any(products) and not all(products):
        raise InputError(
            f"A mosaic cannot join satellite products and other rasters, such as "
            f"{Path(patterns[products.index([])]).name}: their values mean different things."
        )
    if any(products):
        tiles, counts = open_products(products, settings, context), []
    else:
        downloads = Downloads(host)
        groups = [find_rasters(pattern, output, downloads) for pattern in settings.path]
        tiles = _open_tiles([*chain.from_iterable(groups)], settings, context, downloads)
        counts = list(map(len, groups))
    source = tiles[0]
    if len(tiles) > 1:
        first = settings.path[0]
        name = url_basename(first) if is_url(first) else Path(first).name
        source = mosaic = FileMosaic(tiles, name, settings, report)
        for count, end in zip(counts, accumulate(counts), strict=True):
            mosaic.require_no_covered_tile(range(end - count, end), host)
    return wrap_longitudes(source, area.box, area.box_crs) if area else source


def _open_tiles(
    storages: list[Storage], settings: RasterImagery, context: OpenContext, downloads: Downloads
) -> list[Source]:
    settings = settings.with_mask_of(storages[0])
    selector, selections, files = BandSelector(storages, settings), [], []
    for storage in storages:
        context.host.stop_if_cancelled()
        with storage.open() as dataset:
            selections.append(selector.select(storage, dataset))
            files.append(_open_file(storage, dataset, selections[-1], settings, context.report))
    _mark_categorical_bands(files, settings)
    _require_no_empty_band(files, context)
    tiles = []
    for file, selection in zip(files, selections, strict=True):
        source = rectify(file, _apply_palette_or_collar(file, settings, len(files), context.report))
        source = _with_one_nodata(file, source)
        tiles.append(with_values(file, source, selection, settings, downloads))
    return tiles


def _open_file(
    storage: Storage,
    dataset: Any,
    selection: BandSelection,
    settings: RasterImagery,
    report: Report,
) -> RasterFile:
    file = RasterFile(
        storage,
        report,
        dataset=dataset,
        title=settings.name or "",
        bands=selection.bands,
        overview=settings.overview,
        nodata=settings.nodata,
        ignore_values=settings.ignore_values,
        crs_override=settings.crs,
        masks_by_alpha=selection.masks_by_alpha,
        needs_every_band=settings.missing_if == "any_band",
    )
    bands = file.profile.bands
    if len(selection.names) == len(bands):
        bands = tuple(b._replace(name=n) for b, n in zip(bands, selection.names, strict=True))
    notes = file.profile.notes | selection.notes
    file.profile = replace(file.profile, bands=bands, colours=selection.colours, notes=notes)
    return file


def _with_one_nodata(file: RasterFile, source: Source) -> Source:
    """Give a stack one NoData value, if those of its files differ."""
    profile, storage = source.profile, file.storage
    if isinstance(storage, StackedFiles) and file.has_nodata_or_mask and profile.nodata is None:
        return WithNoData(
            source, common_nodata(storage.nodata_values, profile.dtype), profile.dtype
        )
    return source


def _mark_categorical_bands(files: list[RasterFile], settings: RasterImagery) -> None:
    first = files[0]
    band_count = len(first.profile.bands)
    categorical = frozenset(range(band_count) if settings.categorical else ())
    # Sampling costs a download, so a remote file is sampled only if it is one of several sources.
    is_one_of_several = bool(settings.name)  # only the sources of a list have names
    should_sample = is_one_of_several or (band_count == 1 and not first.storage.is_remote)
    is_colour_image = first.is_8_bit_image and band_count > 1
    if settings.categorical is None and should_sample and not is_colour_image:
        sampled_files = files[:: math.ceil(len(files) / SAMPLED_FILES)]
        categorical = frozenset().union(*map(categorical_bands, sampled_files))
    for file in files:
        file.profile = replace(file.profile, categorical=file.profile.categorical | categorical)


def _require_no_empty_band(files: list[RasterFile], context: OpenContext) -> None:
    """Raise if a band has no data in any sampled window."""
    first, area = files[0], context.area
    band_count = len(first.profile.bands)
    if not all(f.may_have_empty_band and len(f.profile.bands) == band_count for f in files):
        return
    box = area and Grid.from_bounds(area.box_crs, area.box)

    def samples() -> Iterator[Bools]:
        for file in files:
            grid = file.profile.grid
            for sample in sample_windows(footprint(box, grid) if box else grid.window):
                context.host.stop_if_cancelled()
                yield file.bands_with_data(sample)

    numbered = zip(first.profile.fingerprint["bands"], first.profile.bands, strict=True)
    names = [str(n) if band.name == f"b{n}" else f"{n} ({band.name})" for n, band in numbered]
    title = first.name if len(files) == 1 else f"{first.name} and the other files"
    require_data_in_every_band(samples(), names, title)


def _apply_palette_or_collar(
    file: RasterFile, settings: RasterImagery, file_count: int, report: Report
) -> Source:
    """Return the file with its palette expanded to RGB, or its black or white border masked."""
    if file.palette is not None:
        return PaletteExpanded(file, file.palette) if settings.expand_palette else file
    profile = file.profile
    # A single band among several sources is seldom a photograph, so 0 is an ordinary value there.
    is_photo = len(profile.bands) > 2 or settings.name in (None, "before", "after")
    may_have_collar = file.is_8_bit_image and is_photo and not profile.categorical
    if file.has_nodata_or_mask or not may_have_collar:
        return file
    source = CollarMasked(file, is_lossy=file.is_lossy, may_be_blank=file_count > 1)
    # For mosaic tiles and remote files, the collar is detected only when they are read.
    if file_count == 1 and not profile.is_remote and (colours := " and ".join(source.colours)):
        notes = profile.notes | {"missing_from": f"{colours} collar"}
        source.profile = replace(profile, notes=notes)
        report.warn(
            f"The {colours} collar of {file.name} counts as missing imagery. "
            "If it is real imagery, set imagery.nodata to nan."
        )
    return source
