"""A patch's imagery as OpenEXR channels, and as the 8-bit picture that goes with them."""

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
from ..patches import ExportPatch

TARGET = "target"
SAMPLED_PATCHES, SAMPLED_VALUES = 64, 16_384  # the values are per patch and band
MAX_NAME_LENGTH = 60  # in characters; OpenEXR takes 255 bytes


class Channels:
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

    def read(self, member: ExportPatch) -> tuple[Array, dict[str, Array], dict[str, Any]]:
        """Return the picture, the channels, and what a reader must know of them."""
        images, size = member.images(), self._export.patch_size
        # The mask of an instance dataset only numbers what the mattes already hold.
        mask = None if member.site.task.object_row_length else member.mask()
        if any(v.shape[-2:] != (size, size) for v in (*images.values(), mask) if v is not None):
            raise DatasetError(f"A file of {member.name} is not {size} x {size} pixels.")
        first = next(iter(images.values()))
        colours = _colour_bands(member, first)
        valid = member.valid_mask()
        planes = {key: self._floats(first[n]) for key, n in zip(COLOURS, colours, strict=True)}
        planes[ALPHA] = valid.astype(planes["R"].dtype)
        bands = []
        for number, (band, values) in enumerate(_bands(member, images)):
            if number in colours:
                channel = COLOURS[colours.index(number)]
            else:
                channel = _unique_name(band["name"], planes)
                planes[channel] = self._floats(values)
            bands.append(band | {"channel": channel})
        if mask is not None:
            planes[TARGET] = self._floats(mask)
        about: dict[str, Any] = {"bands": bands}
        picture = first[colours]
        if self._limits is not None:
            parts = zip(picture, _valid_values(member, picture, valid), *self._limits, strict=True)
            picture = np.stack([to_uint8(*part) for part in parts])
            about["png_stretch"] = dict(zip(("min", "max"), self._limits, strict=True))
        return picture.transpose(1, 2, 0), planes, about

    def _floats(self, values: Array) -> Array:
        """Half floats hold every byte exactly, and limbo-ml previews no others."""
        with np.errstate(over="ignore"):
            floats = values.astype(np.float16 if values.itemsize == 1 else np.float32)
        if not np.can_cast(values.dtype, floats.dtype):
            rounded = int(np.count_nonzero((floats != values) & ~np.isnan(floats)))
            self._export.count_loss("Values rounded to OpenEXR's 32-bit floats", rounded)
        return floats

    def _sampled_limits(self) -> tuple[list[float], list[float]] | None:
        """Return the low and the high value of red, green and blue; None for 8-bit imagery."""
        members, samples = next(iter(self._export.splits.values())), []  # train, if there is one
        for member in members[:: -(-len(members) // SAMPLED_PATCHES)]:
            self._export.host.stop_if_cancelled()
            first = next(iter(member.images().values()))
            if first.dtype == np.uint8:
                return None
            picture = first[_colour_bands(member, first)]
            valid = member.valid_mask()
            known = map(np.extract, _valid_values(member, picture, valid), picture)
            samples.append([its[:: len(its) // SAMPLED_VALUES + 1].astype(float) for its in known])
        return limits_from_samples(list(zip(*samples, strict=True)), PERCENTILES)


def _colour_bands(member: ExportPatch, first: Array) -> list[int]:
    """Return the first source's bands, from 0, that serve as red, green and blue."""
    names = band_names_or_default(member.manifest.sources[0], len(first))
    return [n - 1 for n in default_bands(names) * 3][:3]


def _valid_values(member: ExportPatch, values: Array, valid: Bools) -> Bools:
    return valid & has_data(values, source_nodata(member.manifest, member.manifest.sources[0]))


def _bands(member: ExportPatch, images: dict[str, Array]) -> Iterator[tuple[dict[str, Any], Array]]:
    for source in member.manifest.sources:
        name, values = source.name, images[source.name]
        notes = member.manifest.source_notes(name)
        nodata = source_nodata(member.manifest, source)
        for number, band in enumerate(band_names_or_default(source, len(values))):
            about = {"name": f"{name}.{band}" if len(images) > 1 else band}
            for key in ("scale", "offset"):
                if len(figures := notes.get(f"{key}s", ())) == len(values):
                    about[key] = figures[number]
            yield about | ({} if nodata is None else {"nodata": nodata}), values[number]


def _unique_name(band: str, planes: dict[str, Array]) -> str:
    name = start = "".join(filter(str.isprintable, band))[:MAX_NAME_LENGTH] or "band"
    number = 1
    while name in planes or name in (DEPTH, TARGET):
        number += 1
        name = f"{start}_{number}"
    return name
