"""A patch's imagery as OpenEXR channels and as an 8-bit RGB image."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...errors import DatasetError
from ...formats.limbo.exr import ALPHA, COLOURS, DEPTH
from ...grid import Array, Bools
from ...raster.raster_file import has_data
from ...raster.stretch import limits_from_samples, to_uint8
from ...review.thumbnails import PERCENTILES, default_bands
from ...summaries.patch_stats import source_nodata
from ...summaries.stats import band_names_or_default
from ..job import Export
from ..patches import ExportPatch, even_sample

TARGET = "target"
SAMPLED_PATCHES, SAMPLED_VALUES = 64, 16_384  # the values are per patch and band
MAX_NAME_LENGTH = 60  # in characters; OpenEXR takes 255 bytes


class Channels:
    """Converts patches, with one stretch to 8 bits for the whole export."""

    def __init__(self, export: Export) -> None:
        self._export = export
        self._limits = self._sampled_limits()
        if self._limits is not None:
            export.warn(
                "The PNGs are stretched to 8 bits, all alike. The values themselves are in the "
                "OpenEXR images."
            )
        for manifest in export.collection.manifests:
            if any("stretch" in notes for notes in manifest.extension.source_notes.values()):
                export.warn(
                    "The patches were stretched to 8 bits when they were cut, so the OpenEXR "
                    "images hold no more. For unquantised values, cut them as tif with no stretch."
                )

    def read(self, patch: ExportPatch) -> tuple[Array, dict[str, Array], dict[str, Any]]:
        """Return the RGB image, the OpenEXR channels, and the metadata that describes them."""
        images, size = patch.images(), self._export.patch_size
        # An instance ID mask adds nothing to the mattes.
        mask = None if patch.site.task.has_objects else patch.mask()
        if any(v.shape[-2:] != (size, size) for v in (*images.values(), mask) if v is not None):
            raise DatasetError(f"A file of {patch.name} is not {size} x {size} pixels.")
        first = next(iter(images.values()))
        colours = _colour_bands(patch, first)
        valid = patch.valid_mask()
        planes = {key: self._floats(first[n]) for key, n in zip(COLOURS, colours, strict=True)}
        planes[ALPHA] = valid.astype(planes["R"].dtype)
        bands = []
        for number, (band, values) in enumerate(_bands(patch, images)):
            if number in colours:
                channel = COLOURS[colours.index(number)]
            else:
                channel = _unique_name(band["name"], planes)
                planes[channel] = self._floats(values)
            bands.append(band | {"channel": channel})
        if mask is not None:
            planes[TARGET] = self._floats(mask)
        metadata: dict[str, Any] = {"bands": bands}
        rgb = first[colours]
        if self._limits is not None:
            parts = zip(rgb, _valid_values(patch, rgb, valid), *self._limits, strict=True)
            rgb = np.stack([to_uint8(*part) for part in parts])
            metadata["png_stretch"] = dict(zip(("min", "max"), self._limits, strict=True))
        return rgb.transpose(1, 2, 0), planes, metadata

    def _floats(self, values: Array) -> Array:
        """Convert to float16 for 8-bit values, and to float32 for all others.

        float16 holds every byte exactly, and is the only type that limbo-ml previews.
        """
        with np.errstate(over="ignore"):
            floats = values.astype(np.float16 if values.itemsize == 1 else np.float32)
        if not np.can_cast(values.dtype, floats.dtype):
            rounded = int(np.count_nonzero((floats != values) & ~np.isnan(floats)))
            self._export.count_loss("Values rounded to OpenEXR's 32-bit floats", rounded)
        return floats

    def _sampled_limits(self) -> tuple[list[float], list[float]] | None:
        """Return the low and high stretch limits of R, G and B, or None for 8-bit imagery."""
        samples = []
        for patch in even_sample(self._export.training_patches, SAMPLED_PATCHES):
            self._export.host.stop_if_cancelled()
            first = next(iter(patch.images().values()))
            if first.dtype == np.uint8:
                return None
            rgb = first[_colour_bands(patch, first)]
            valid = patch.valid_mask()
            known = map(np.extract, _valid_values(patch, rgb, valid), rgb)
            samples.append(
                [band[:: len(band) // SAMPLED_VALUES + 1].astype(float) for band in known]
            )
        return limits_from_samples(list(zip(*samples, strict=True)), PERCENTILES)


def _colour_bands(patch: ExportPatch, first: Array) -> list[int]:
    """Return the zero-based indexes of the first source's red, green and blue bands."""
    names = band_names_or_default(patch.manifest.sources[0], len(first))
    return [n - 1 for n in default_bands(names) * 3][:3]


def _valid_values(patch: ExportPatch, values: Array, valid: Bools) -> Bools:
    return valid & has_data(values, source_nodata(patch.manifest, patch.manifest.sources[0]))


def _bands(patch: ExportPatch, images: dict[str, Array]) -> Iterator[tuple[dict[str, Any], Array]]:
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
            yield metadata | ({} if nodata is None else {"nodata": nodata}), values[number]


def _unique_name(band: str, planes: dict[str, Array]) -> str:
    """Return a channel name for a band that is not yet used or reserved."""
    name = base = "".join(filter(str.isprintable, band))[:MAX_NAME_LENGTH] or "band"
    number = 1
    while name in planes or name in (DEPTH, TARGET):
        number += 1
        name = f"{base}_{number}"
    return name
