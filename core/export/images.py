"""Images for trainers that take 8 bits: the chosen bands, under one stretch for all patches."""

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
from .output import write_draft_file
from .patch_files import PatchFiles, band_names, encode_image, read_bands, sources_in
from .patches import ExportPatch

STRETCH_NAME = "stretch.json"
PERCENTILES = (2, 98)
MAX_SAMPLED_PATCHES, MAX_SAMPLED_VALUES = 256, 16_000_000


class ImageEncoder:
    """One image for each patch, or for each of its sources if `by_source`.

    Without the option `bands` and without `must_be_8_bits`, the values are left as they are.
    """

    def __init__(
        self, export: Export, folder: Path, *, must_be_8_bits: bool, by_source: bool = False
    ) -> None:
        self._files, chosen = PatchFiles(export, instead_of_npy="tif"), export.options.bands
        first, roles = export.patches[0], self._files.image_roles
        self._roles: list[str | None] = list(roles) if by_source or len(roles) == 1 else [None]
        values = min((read_bands(first, role) for role in self._roles), key=len)
        if chosen and max(chosen) > len(values):
            raise RecipeError(f"There is no band {max(chosen)}: the patches have {len(values)}.")
        self._picked = [number - 1 for number in chosen] if chosen else list(range(len(values)))
        self.band_count = len(self._picked)
        self.suffix = "tif" if self._roles == [None] else self._files.suffixes[roles[0]]
        self._limits: list[tuple[float, float]] = []
        is_picture = self.suffix in PICTURE_FORMATS
        self._is_converted = bool(chosen) or (must_be_8_bits and not is_picture)
        if not self._is_converted:
            return
        self.suffix = "png" if self.band_count in (1, 3) else "tif"
        names = band_names(first, self._roles[0])
        names += [f"b{n + 1}" for n in range(len(names), len(values))]
        if left_out := [name for n, name in enumerate(names) if n not in self._picked]:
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
            self._limits = self._stretch(export, folder, [names[n] for n in self._picked])

    def file_name(self, member: ExportPatch) -> str:
        return f"{member.stem}.{self.suffix}"

    def encode(self, member: ExportPatch, role: str | None = None) -> bytes:
        role = role or self._roles[0]
        if not self._is_converted:
            return self._files.content(member, role) if role else encode_image(member, None, "tif")
        values = read_bands(member, role)[self._picked]
        if self._limits:
            known = self._known(member, role, values)
            bands = zip(values, known, self._limits, strict=True)
            values = np.stack([to_uint8(band, its, *limits) for band, its, limits in bands])
        if self.suffix == "png":
            return encode_png(values.transpose(1, 2, 0))
        first, *others = map(Image.fromarray, values)
        buffer = io.BytesIO()
        first.save(buffer, "TIFF", save_all=True, append_images=others, compression="tiff_deflate")
        return buffer.getvalue()

    def _stretch(self, export: Export, folder: Path, names: list[str]) -> list[tuple[float, float]]:
        pool = next(iter(export.splits.values()))  # train, if there is one
        pool = pool[:: -(-len(pool) // MAX_SAMPLED_PATCHES)]
        most = max(MAX_SAMPLED_VALUES // (len(pool) * len(names) * len(self._roles)), 1)
        samplers = (partial(self._sample, most, role) for role in self._roles)
        by_patch = [samples for sample in samplers for _, samples in export.map(sample, pool)]
        low, high = limits_from_samples(list(zip(*by_patch, strict=True)), PERCENTILES)
        record = {"bands": names, "min": low, "max": high}
        write_draft_file(
            folder / STRETCH_NAME, json.dumps(record, indent=2, ensure_ascii=False) + "\n"
        )
        export.warn(
            f"The values are stretched to 8 bits, between each band's percentiles "
            f"{PERCENTILES[0]} and {PERCENTILES[1]}. {STRETCH_NAME} has the limits, which "
            "prediction must use too."
        )
        return list(zip(low, high, strict=True))

    def _sample(self, most: int, role: str | None, member: ExportPatch) -> list[Array]:
        values = read_bands(member, role)[self._picked]
        bands = map(np.extract, self._known(member, role, values), values)
        return [band[:: len(band) // most + 1].copy() for band in bands]

    def _known(self, member: ExportPatch, role: str | None, values: Array) -> list[Bools]:
        manifest, sources = member.manifest, sources_in(member, role)
        nodata = [source_nodata(manifest, s) for s in sources for _ in s.bands]
        nodata = nodata or [None] * (max(self._picked) + 1)
        shown = member.valid_mask()
        bands = zip(self._picked, values, strict=True)
        return [shown & has_data(band, nodata[index]) for index, band in bands]
