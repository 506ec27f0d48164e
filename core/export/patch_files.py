"""A patch's files and metadata, in the same form for every site of a collection.

A "site" is one of the datasets that a collection merges. An object's row is: class ID, x, y, width,
height, area, truncated and, for an instance, its RLE.
"""

import io
import json
import posixpath
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..dataset.settings import Writer
from ..errors import DatasetError, RecipeError, join_names
from ..formats import encoders
from ..formats.encoders import PICTURE_FORMATS
from ..formats.png import encode_png
from ..formats.tiff import Band
from ..grid import Array, Bools, Grid, Window
from ..raster.nodata import has_data
from ..raster.stretch import limits_from_samples, to_uint8
from ..remedies import remedy
from .job import Export
from .output import write_file
from .patches import ExportPatch, even_sample
from .positions import POSITIONS_NAME, Positions
from .source import Channels

MASK = "mask"
WORLD_FILE_SUFFIX = "_world"
NO_TRANSFORM = (1, 0, 0, 0, 1, 0)
PILLOW_LAYOUTS = ((1, "uint8"), (3, "uint8"), (1, "uint16"), (1, "float32"))  # bands, dtype

CHOOSE_BANDS = "choose three with " + remedy(cli="--bands.", algorithm="BANDS.", dock="'Bands'.")
STRETCH_NAME, BANDS_NAME = "stretch.json", "bands.json"
PERCENTILES = (2, 98)
MAX_SAMPLED_PATCHES, MAX_SAMPLED_VALUES = 256, 16_000_000


class PatchFiles:
    """The files to export for each patch, by role: the key in the manifest, such as "mask".

    A stored file is copied unchanged, unless its format, class IDs or pixels must change.
    """

    def __init__(self, export: Export, *, instead_of_npy: str = "npy") -> None:
        files_by_site = [m.entries[0]["files"] for m in export.collection.manifests if m.entries]
        self.image_roles = export.collection.manifests[0].image_roles
        self.suffixes: dict[str, str] = {}
        for role in files_by_site[0]:
            suffixes = {_suffix(paths.get(role, "")) for paths in files_by_site}
            if "" in suffixes or (role.endswith(WORLD_FILE_SUFFIX) and len(suffixes) > 1):
                export.warn(f"The '{role}' files are left out, since they differ between sites.")
                continue
            if len(suffixes) > 1:
                suffixes = {"png" if suffixes <= set(PICTURE_FORMATS) else "tif"}
            self.suffixes[role] = suffixes.pop().replace("npy", instead_of_npy)
        # The names of the bands in each image file; in a collection, those of the first patch.
        self.band_names = {role: export.patches[0].band_names(role) for role in self.image_roles}

    def contents(self, patch: ExportPatch) -> dict[str, bytes]:
        return {role: self.content(patch, role) for role in self.suffixes}

    def content(self, patch: ExportPatch, role: str) -> bytes:
        site, suffix = patch.site, self.suffixes[role]
        is_renumbered = role == MASK and site.is_renumbered and site.task.has_class_masks
        is_altered = is_renumbered or (role in self.image_roles and patch.is_altered)
        if _suffix(patch.entry["files"].get(role, "")) == suffix and not is_altered:
            return patch.stored_bytes(role)
        if role == MASK:
            mask = patch.require_mask()
            nodata = site.target.ignore_index if site.task.has_class_masks else None
            return _encode_array(patch, mask if suffix == "npy" else mask[None], suffix, (), nodata)
        return encode_image(patch, role, suffix)

    def pillow_can_read(self, patch: ExportPatch, role: str) -> bool:
        """Return whether Pillow, which most loaders use, reads a file's values correctly."""
        if self.suffixes[role] != "tif":
            return self.suffixes[role] in PICTURE_FORMATS
        values = patch.require_mask()[None] if role == MASK else patch.read_bands(role)
        return (len(values), values.dtype.name) in PILLOW_LAYOUTS


def encode_image(patch: ExportPatch, role: str | None, suffix: str) -> bytes:
    """Encode the imagery of one role, or of all sources for None."""
    values = patch.read_array(role) if suffix == "npy" else patch.read_bands(role)
    return _encode_array(patch, values, suffix, patch.band_names(role), patch.nodata(role))


def _encode_array(
    patch: ExportPatch, values: Array, suffix: str, bands: Sequence[str], nodata: float | None
) -> bytes:
    """Encode (bands, height, width) values. JPEG uses the dataset's quality settings."""
    if suffix == "jpg":
        writer = patch.manifest.writer
        quality = writer.jpg_quality or Writer.jpg_quality
        encoder = encoders.JpegEncoder(quality, writer.jpg_subsampling or Writer.jpg_subsampling)
        return encoder.encode(values, NO_TRANSFORM)
    if suffix == "png":
        return encode_png(values.transpose(1, 2, 0))
    if suffix == "npy":
        return encoders.NpyEncoder(values.shape).encode(values, NO_TRANSFORM)
    site_grid, patch_grid = patch.manifest.grid, patch.grid
    if site_grid is None or patch_grid is None:
        raise DatasetError(f"The manifest has no georeferencing for {patch.name}.")
    names = tuple(bands) if len(bands) == len(values) else ("",) * len(values)
    # One encoder serves all patches of a site, so it gets the grid of a patch at the origin.
    origin_grid = site_grid.crop(Window.from_shape(values.shape[1:]))
    encode = _tiff_encoder(origin_grid, names, values.dtype.name, nodata).encode
    return encode(values, patch_grid.transform)


def coco_annotations(export: Export, patch: ExportPatch) -> list[dict[str, Any]]:
    """Return a patch's objects as COCO annotations, with RLE masks if they have any."""
    image_id, ids = export.coco_ids(patch)
    annotations = []
    for object_id, row in zip(ids, patch.objects().rows, strict=True):
        category, *box, area, truncated = row[:7]
        item = {"id": object_id, "image_id": image_id, "category_id": category, "bbox": box}
        item |= {"area": area, "iscrowd": 0, "truncated": bool(truncated)}
        if export.task.has_object_masks:
            item["segmentation"] = {"size": [export.patch_size] * 2, "counts": row[7]}
        annotations.append(item)
    return annotations


def object_columns(export: Export, patch: ExportPatch) -> dict[str, list[Any]]:
    """Return a patch's objects in the columns of Hugging Face's detection datasets."""
    rows = patch.objects().rows
    columns = {
        "id": list(export.coco_ids(patch)[1]),
        "category": [row[0] for row in rows],
        "bbox": [list(map(float, row[1:5])) for row in rows],
        "area": [float(row[5]) for row in rows],
        "truncated": [bool(row[6]) for row in rows],
    }
    return columns | ({"rle": [row[7] for row in rows]} if export.task.has_object_masks else {})


def _write_json(path: Path, document: Any) -> None:
    write_file(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")


def _suffix(relative_path: str) -> str:
    return posixpath.splitext(relative_path)[1][1:]


@lru_cache(8)
def _tiff_encoder(
    grid: Grid, names: tuple[str, ...], dtype: str, nodata: float | None
) -> encoders.GeoTiffEncoder:
    return encoders.GeoTiffEncoder(grid, list(map(Band, names)), dtype, nodata)


class ImageEncoder:
    """Encodes one image per patch, or one per source if `by_source` is set.

    It writes the names of their bands to bands.json, and their places to positions.json. Values
    are converted only if the `bands` option is given or `must_be_8_bits` is set.
    """

    def __init__(
        self, export: Export, folder: Path, *, must_be_8_bits: bool, by_source: bool = False
    ) -> None:
        self.files, bands = PatchFiles(export, instead_of_npy="tif"), export.options.bands
        first, roles = export.patches[0], self.files.image_roles
        # The role None stands for one image that combines all sources.
        self._roles: list[str | None] = list(roles) if by_source or len(roles) == 1 else [None]
        values = min((first.read_bands(role) for role in self._roles), key=len)
        if bands and max(bands) > len(values):
            raise RecipeError(f"There is no band {max(bands)}: the patches have {len(values)}.")
        self._band_indexes = [number - 1 for number in bands] if bands else list(range(len(values)))
        self.band_count = len(self._band_indexes)
        names_by_role = {role or "image": self._names(first, role) for role in self._roles}
        self.band_names = {
            role: [names[n] for n in self._band_indexes] if bands else names
            for role, names in names_by_role.items()
        }
        _write_json(folder / BANDS_NAME, self.band_names)
        stems = {patch.stem for patch in export.patches}
        write_file(folder / POSITIONS_NAME, Positions.of(export.collection).to_json(stems))
        self.suffix = "tif" if self._roles == [None] else self.files.suffixes[roles[0]]
        self._limits: list[tuple[float, float]] = []
        is_png_or_jpeg = self.suffix in PICTURE_FORMATS
        self._is_converted = bool(bands) or (must_be_8_bits and not is_png_or_jpeg)
        if not self._is_converted:
            if not all(self.files.pillow_can_read(first, role) for role in roles):
                export.warn(
                    "The images are GeoTIFFs that ordinary image loaders reject or reduce to "
                    "8 bits. For such a loader, " + CHOOSE_BANDS
                )
            return
        self.suffix = "png" if self.band_count in (1, 3) else "tif"
        names = self._names(first, self._roles[0])
        if omitted_bands := [name for n, name in enumerate(names) if n not in self._band_indexes]:
            export.warn(f"These bands are left out: {join_names(omitted_bands)}.")
        if self.suffix == "tif":
            export.warn(
                f"The {self.band_count} bands are the pages of a TIFF. Ultralytics reads them all, "
                "other tools only the first. For ordinary images, " + CHOOSE_BANDS
            )
        if not is_png_or_jpeg:
            export.warn("The images are not georeferenced. Their places are in positions.json.")
        if any(first.read_bands(role).dtype != np.uint8 for role in self._roles):
            self._limits = self._compute_stretch(
                export, folder, [names[n] for n in self._band_indexes]
            )
        export.channels = self._channels(export)

    def _channels(self, export: Export) -> Channels:
        """Return the bands that the images hold, one image after the other."""
        indexes, start = [], 0
        for role in self._roles:
            count = len(export.patches[0].band_names(role))
            own = export.channels.indexes[start : start + count]
            indexes += [own[n] for n in self._band_indexes if n < count]
            start += count
        return Channels(indexes, self._limits * len(self._roles) if indexes else ())

    @staticmethod
    def _names(patch: ExportPatch, role: str | None) -> list[str]:
        """Return a name for every band of an image, even if the manifest has none."""
        names = patch.band_names(role)
        return names + [f"b{n + 1}" for n in range(len(names), len(patch.read_bands(role)))]

    def file_name(self, patch: ExportPatch) -> str:
        return f"{patch.stem}.{self.suffix}"

    def write(self, patch: ExportPatch, folder: Path) -> None:
        write_file(folder / self.file_name(patch), self.encode(patch))

    def encode(self, patch: ExportPatch, role: str | None = None) -> bytes:
        role = role or self._roles[0]
        if not self._is_converted:
            return self.files.content(patch, role) if role else encode_image(patch, None, "tif")
        values = patch.read_bands(role)[self._band_indexes]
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
        patches = even_sample(export.training_patches, MAX_SAMPLED_PATCHES)
        max_values = max(MAX_SAMPLED_VALUES // (len(patches) * len(names) * len(self._roles)), 1)
        samplers = (partial(self._sample, max_values, role) for role in self._roles)
        by_patch = [samples for sample in samplers for _, samples in export.map(sample, patches)]
        low, high = limits_from_samples(list(zip(*by_patch, strict=True)), PERCENTILES)
        _write_json(folder / STRETCH_NAME, {"bands": names, "min": low, "max": high})
        export.warn(
            f"The values are stretched to 8 bits, between each band's percentiles "
            f"{PERCENTILES[0]} and {PERCENTILES[1]}. {STRETCH_NAME} has the limits, which "
            "prediction must use too."
        )
        return list(zip(low, high, strict=True))

    def _sample(self, max_values: int, role: str | None, patch: ExportPatch) -> list[Array]:
        values = patch.read_bands(role)[self._band_indexes]
        bands = map(np.extract, self._valid_masks(patch, role, values), values)
        return [band[:: len(band) // max_values + 1].copy() for band in bands]

    def _valid_masks(self, patch: ExportPatch, role: str | None, values: Array) -> list[Bools]:
        """Return the valid pixels of each exported band."""
        valid, nodata = patch.valid_mask(), patch.nodata(role)
        return [valid & has_data(band, nodata) for band in values]
