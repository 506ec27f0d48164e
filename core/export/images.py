"""Image files for trainers that need 8 bits: the chosen bands, with one stretch for all patches."""

import io
import json
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from ..errors import RecipeError, join_names
from ..formats.encoders import PICTURE_FORMATS
from ..formats.png import encode_png
from ..grid import Array, Bools
from ..raster.raster_file import has_data
from ..raster.stretch import limits_from_samples, to_uint8
from ..remedies import remedy
from ..summaries.patch_stats import source_nodata
from .job import Export
from .output import write_file
from .patch_files import PatchFiles, band_names, encode_image, read_bands, sources_in
from .patches import ExportPatch, even_sample

STRETCH_NAME = "stretch.json"
PERCENTILES = (2, 98)
MAX_SAMPLED_PATCHES, MAX_SAMPLED_VALUES = 256, 16_000_000


class ImageEncoder:
    """Encodes one image per patch, or one per source if `by_source` is set.

    Values are converted only if the `bands` option is given or `must_be_8_bits` is set.
    """

    def __init__(
        self, export: Export, folder: Path, *, must_be_8_bits: bool, by_source: bool = False
    ) -> None:
        self._files, bands_option = PatchFiles(export, instead_of_npy="tif"), export.options.bands
        first, roles = export.patches[0], self._files.image_roles
        self._roles: list[str | None] = list(roles) if by_source or len(roles) == 1 else [None]
        values = min((read_bands(first, role) for role in self._roles), key=len)
        if bands_option and max(bands_option) > len(values):
            raise RecipeError(
                f"There is no band {max(bands_option)}: the patches have {len(values)}."
            )
        self._band_indexes = (
            [number - 1 for number in bands_option] if bands_option else list(range(len(values)))
        )
        self.band_count = len(self._band_indexes)
        self.suffix = "tif" if self._roles == [None] else self._files.suffixes[roles[0]]
        self._limits: list[tuple[float, float]] = []
        is_picture = self.suffix in PICTURE_FORMATS
        self._is_converted = bool(bands_option) or (must_be_8_bits and not is_picture)
        if not self._is_converted:
            return
        self.suffix = "png" if self.band_count in (1, 3) else "tif"
        names = band_names(first, self._roles[0])
        names += [f"b{n + 1}" for n in range(len(names), len(values))]
        if left_out := [name for n, name in enumerate(names) if n not in self._band_indexes]:
            export.warn(f"These bands are left out: {join_names(left_out)}.")
        if self.suffix == "tif":
            export.warn(
                f"The {self.band_count} bands are the pages of a TIFF. Ultralytics reads them all, "
                "other tools only the first. For ordinary pictures, "
                "choose three with " + remedy(cli="--bands.", algorithm="BANDS.", dock="'Bands'.")
            )
        if not is_picture:
            export.warn("The images are not georeferenced. The dataset's manifest places them.")
        if any(read_bands(first, role).dtype != np.uint8 for role in self._roles):
            self._limits = self._compute_stretch(
                export, folder, [names[n] for n in self._band_indexes]
            )

    def file_name(self, patch: ExportPatch) -> str:
        return f"{patch.stem}.{self.suffix}"

    def encode(self, patch: ExportPatch, role: str | None = None) -> bytes:
        role = role or self._roles[0]
        if not self._is_converted:
            return self._files.content(patch, role) if role else encode_image(patch, None, "tif")
        values = read_bands(patch, role)[self._band_indexes]
        if self._limits:
            masks = self._valid_masks(patch, role, values)
            bands = zip(values, masks, self._limits, strict=True)
            values = np.stack([to_uint8(band, valid, *limits) for band, valid, limits in bands])
        if self.suffix == "png":
            return encode_png(values.transpose(1, 2, 0))
        first, *others = map(Image.fromarray, values)
        buffer = io.BytesIO()
        first.save(buffer, "TIFF", save_all=True, append_images=others, compression="tiff_deflate")
        return buffer.getvalue()

    def _compute_stretch(
        self, export: Export, folder: Path, names: list[str]
    ) -> list[tuple[float, float]]:
        """Compute each band's stretch limits from a sample of patches, and save them."""
        sampled = even_sample(export.training_patches, MAX_SAMPLED_PATCHES)
        max_values = max(MAX_SAMPLED_VALUES // (len(sampled) * len(names) * len(self._roles)), 1)
        samplers = (partial(self._sample, max_values, role) for role in self._roles)
        by_patch = [samples for sample in samplers for _, samples in export.map(sample, sampled)]
        low, high = limits_from_samples(list(zip(*by_patch, strict=True)), PERCENTILES)
        record = {"bands": names, "min": low, "max": high}
        write_file(folder / STRETCH_NAME, json.dumps(record, indent=2, ensure_ascii=False) + "\n")
        export.warn(
            f"The values are stretched to 8 bits, between each band's percentiles "
            f"{PERCENTILES[0]} and {PERCENTILES[1]}. {STRETCH_NAME} has the limits, which "
            "prediction must use too."
        )
        return list(zip(low, high, strict=True))

    def _sample(self, max_values: int, role: str | None, patch: ExportPatch) -> list[Array]:
        values = read_bands(patch, role)[self._band_indexes]
        bands = map(np.extract, self._valid_masks(patch, role, values), values)
        return [band[:: len(band) // max_values + 1].copy() for band in bands]

    def _valid_masks(self, patch: ExportPatch, role: str | None, values: Array) -> list[Bools]:
        """Return the valid pixels of each chosen band."""
        manifest, sources = patch.manifest, sources_in(patch, role)
        nodata = [source_nodata(manifest, s) for s in sources for _ in s.bands]
        nodata = nodata or [None] * (max(self._band_indexes) + 1)
        valid = patch.valid_mask()
        bands = zip(self._band_indexes, values, strict=True)
        return [valid & has_data(band, nodata[index]) for index, band in bands]
