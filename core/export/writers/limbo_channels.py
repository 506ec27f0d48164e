"""The pixels of a Limbo sample: an 8-bit RGB image, and OpenEXR channels with elevation as Z.

Limbo is the training data format of the limbo-ml package. A "site" is one dataset of a merged
collection; a lone dataset is one unnamed site.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from ...collection.bands import band_names_or_default, source_nodata
from ...collection.sites import Site
from ...errors import DatasetError, InputError
from ...formats.limbo.exr import ALPHA, COLOURS, DEPTH
from ...grid import Array, Bools, Window
from ...raster.nodata import has_data
from ...raster.source import Pixels, Source, combine_masks
from ...raster.stretch import limits_from_samples, to_uint8
from ...raster.warp import MAX_TILE_SIZE, to_grid
from ...report import Report
from ...review.thumbnails import PERCENTILES, default_bands
from ...sources.base import OpenContext
from ...sources.geotiff.settings import RasterImagery
from ...sources.geotiff.source import open_rasters
from ..job import Export
from ..patches import ExportPatch, even_sample
from ..redact import redact_location

TARGET = "target"  # the OpenEXR channel that holds the patch's mask
SAMPLED_PATCHES, SAMPLED_VALUES = 64, 16_384  # SAMPLED_VALUES is per patch and band
MAX_NAME_LENGTH = 60  # in characters; OpenEXR takes 255 bytes

RESAMPLING = "bilinear"
CACHED_BLOCKS = 64


class Channels:
    """Converts patches to PNG and OpenEXR channels, with one 8-bit stretch for all PNGs."""

    def __init__(self, export: Export) -> None:
        self._export = export
        self._limits = self._sampled_limits()
        if self._limits is not None:
            export.warn(
                "The PNGs are stretched to 8 bits with shared limits. The original values are in "
                "the OpenEXR images."
            )
        for manifest in export.collection.manifests:
            if any("stretch" in notes for notes in manifest.extension.source_notes.values()):
                export.warn(
                    "The patches were stretched to 8 bits when they were cut, so the OpenEXR "
                    "images have only 8 bits too. For full precision, cut as tif with no stretch."
                )

    def read(self, patch: ExportPatch) -> tuple[Array, dict[str, Array], dict[str, Any]]:
        """Return the RGB image, the OpenEXR channels, and the metadata that describes them."""
        images, size = patch.images(), self._export.patch_size
        # An instance ID mask is skipped, since the mattes already hold the instances.
        mask = None if patch.site.task.has_objects else patch.mask()
        if any(v.shape[-2:] != (size, size) for v in (*images.values(), mask) if v is not None):
            raise DatasetError(f"A file of {patch.name} is not {size} x {size} pixels.")
        first_image = next(iter(images.values()))
        rgb_indexes = _rgb_band_indexes(patch, first_image)
        valid = patch.valid_mask()
        planes = {
            c: self._to_float(first_image[n]) for c, n in zip(COLOURS, rgb_indexes, strict=True)
        }
        planes[ALPHA] = valid.astype(planes["R"].dtype)
        bands = []
        for number, (band, values) in enumerate(_band_records(patch, images)):
            if number in rgb_indexes:
                channel = COLOURS[rgb_indexes.index(number)]
            else:
                channel = _unique_name(band["name"], planes)
                planes[channel] = self._to_float(values)
            bands.append(band | {"channel": channel})
        if mask is not None:
            planes[TARGET] = self._to_float(mask)
        metadata: dict[str, Any] = {"bands": bands}
        rgb = first_image[rgb_indexes]
        if self._limits is not None:
            per_band = zip(rgb, _valid_values(patch, rgb, valid), *self._limits, strict=True)
            rgb = np.stack([to_uint8(*arguments) for arguments in per_band])
            metadata["png_stretch"] = dict(zip(("min", "max"), self._limits, strict=True))
        return rgb.transpose(1, 2, 0), planes, metadata

    def _to_float(self, values: Array) -> Array:
        """Convert to float16 for 8-bit values, and to float32 for all others.

        float16 holds every byte exactly, and is the only type that limbo-ml previews.
        """
        with np.errstate(over="ignore"):
            floats = values.astype(np.float16 if values.itemsize == 1 else np.float32)
        if not np.can_cast(values.dtype, floats.dtype):
            rounded = int(np.count_nonzero((floats != values) & ~np.isnan(floats)))
            self._export.count_data_loss("Values rounded to OpenEXR's 32-bit floats", rounded)
        return floats

    def _sampled_limits(self) -> tuple[list[float], list[float]] | None:
        """Return the low and high stretch limits of R, G and B, or None for 8-bit imagery."""
        samples = []
        for patch in even_sample(self._export.training_patches, SAMPLED_PATCHES):
            self._export.host.stop_if_cancelled()
            first_image = next(iter(patch.images().values()))
            if first_image.dtype == np.uint8:
                return None
            rgb = first_image[_rgb_band_indexes(patch, first_image)]
            bands = map(np.extract, _valid_values(patch, rgb, patch.valid_mask()), rgb)
            samples.append([b[:: len(b) // SAMPLED_VALUES + 1].astype(float) for b in bands])
        return limits_from_samples(list(zip(*samples, strict=True)), PERCENTILES)


def _rgb_band_indexes(patch: ExportPatch, first_image: Array) -> list[int]:
    """Return the zero-based indexes of the first source's red, green and blue bands."""
    names = band_names_or_default(patch.manifest.sources[0], len(first_image))
    return [n - 1 for n in default_bands(names) * 3][:3]  # a single band is repeated, as grey


def _valid_values(patch: ExportPatch, values: Array, valid: Bools) -> Bools:
    return valid & has_data(values, source_nodata(patch.manifest, patch.manifest.sources[0]))


def _band_records(
    patch: ExportPatch, images: dict[str, Array]
) -> Iterator[tuple[dict[str, Any], Array]]:
    """Yield the metadata and values of every band of every source."""
    for source in patch.manifest.sources:
        name, values = source.name, images[source.name]
        notes = patch.manifest.source_notes(name)
        nodata = source_nodata(patch.manifest, source)
        for number, band in enumerate(band_names_or_default(source, len(values))):
            metadata = {"name": f"{name}.{band}" if len(images) > 1 else band}
            for key in ("scale", "offset"):
                if len(per_band := notes.get(f"{key}s", ())) == len(values):
                    metadata[key] = per_band[number]
            yield (
                metadata | ({} if nodata is None or np.isnan(nodata) else {"nodata": nodata}),
                values[number],
            )


def _unique_name(band: str, planes: dict[str, Array]) -> str:
    """Return a channel name for a band that is not yet used or reserved."""
    name = base = "".join(filter(str.isprintable, band))[:MAX_NAME_LENGTH] or "band"
    number = 1
    while name in planes or name in (DEPTH, TARGET):
        number += 1
        name = f"{base}_{number}"
    return name


class _FloatElevation(Source):
    """An elevation source as float32, so that integer heights interpolate smoothly."""

    def __init__(self, source: Source) -> None:
        self._source, profile = source, source.profile
        self.profile = replace(profile, dtype="float32", nodata=np.nan, categorical=frozenset())

    def read(self, window: Window) -> Pixels:
        (values, valid), profile = self._source.read(window), self._source.profile
        has_height = combine_masks(valid, has_data(values[0], profile.nodata))
        return Pixels(
            np.where(np.asarray(has_height), values, np.nan).astype(np.float32), has_height
        )


class Elevation:
    """Reads the heights under each patch."""

    def __init__(self, export: Export) -> None:
        self._export, self._has_overlap, report = export, False, Report()
        settings = RasterImagery(path=(export.options.elevation,), resampling=RESAMPLING)
        source = open_rasters(settings, OpenContext(None, export.out, export.host, report))
        self._name = source.profile.product_id
        if (bands := len(source.profile.bands)) != 1:
            raise InputError(f"{self._name} has {bands} bands, but an elevation raster has one.")
        for warning in report.warnings:
            export.warn(warning)
        self._warped = {
            s: _warp_to_site(_FloatElevation(source), s) for s in export.collection.sites
        }
        self._cached_block = lru_cache(CACHED_BLOCKS)(self._read_block)
        # In rendered samples Z is the distance from the camera, which decreases with height.
        self.metadata = {"meaning": "elevation", "source": redact_location(self._name)}

    def read(self, patch: ExportPatch) -> Array:
        """Return float32 heights, with NaN where the raster has none and on unknown ground."""
        window = patch.manifest.window(patch.entry)
        heights = np.empty(window.shape, np.float32)
        for block in window.blocks(MAX_TILE_SIZE):
            part = block.intersection(window)
            block_heights = self._cached_block(patch.site, block)
            heights[part.slices_in(window)] = block_heights[part.slices_in(block)]
        is_missing = np.isnan(heights)
        if is_missing.any():
            self._export.count_data_loss("Samples whose Z is NaN where the elevation has no value")
        if not is_missing.all():
            self._has_overlap = True
        if patch.view.known_ground:  # blank Z too, or it would reveal unlabelled objects
            heights[~patch.valid_mask()] = np.nan
        return heights

    def check_overlap(self) -> None:
        """Raise if the raster had no height under any of the patches that were read."""
        if not self._has_overlap:
            raise InputError(f"{self._name} has no value under any patch. Check it and its CRS.")

    def _read_block(self, site: Site, block: Window) -> Array:
        source, heights = self._warped[site], np.full(block.shape, np.nan, np.float32)
        if (part := block.intersection(source.profile.grid.window)).area:
            values, valid = source.read(part)
            has_height = True if valid is None else valid
            heights[part.slices_in(block)] = np.where(has_height, values[0], np.nan)
        return heights


def _warp_to_site(source: Source, site: Site) -> Source:
    manifest, grid = site.manifest, site.manifest.grid
    if grid is None or not manifest.patch_size:
        raise DatasetError(
            f"The manifest in {manifest.folder} has no georeferencing, so the patches' "
            "elevation cannot be read."
        )
    extent = Window.union([grid.window, *map(manifest.window, manifest.entries)])
    return to_grid(source, replace(grid, height=extent.bottom, width=extent.right), RESAMPLING)
