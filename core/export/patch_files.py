"""A patch's files and facts, the same in kind whichever site it comes from."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from ..dataset.header import SourceRecord
from ..dataset.patch_files import check_not_truncated
from ..dataset.settings import Writer
from ..errors import DatasetError
from ..formats import encoders
from ..formats.png import encode_png
from ..formats.tiff import Band
from ..grid import Array, Grid, Window
from ..raster.raster_file import has_data
from ..remedies import remedy
from ..summaries.patch_stats import source_nodata
from .job import Export
from .patches import ExportPatch

MASK = "mask"
WORLD_FILE_SUFFIX = "_world"
NO_TRANSFORM = (1, 0, 0, 0, 1, 0)
PILLOW_READS = ((1, "uint8"), (3, "uint8"), (1, "uint16"), (1, "float32"))


class PatchFiles:
    """Files are passed on as they are, unless their format, class IDs or pixels must change."""

    def __init__(self, export: Export, *, instead_of_npy: str = "npy") -> None:
        firsts = [m.entries[0]["files"] for m in export.collection.manifests if m.entries]
        self.image_roles = export.collection.manifests[0].image_roles
        self.suffixes: dict[str, str] = {}
        for role in firsts[0]:
            found = {_suffix(its.get(role, "")) for its in firsts}
            if "" in found or (role.endswith(WORLD_FILE_SUFFIX) and len(found) > 1):
                export.warn(f"The '{role}' files are left out, since not every site has the same.")
                continue
            if len(found) > 1:
                found = {"png" if found <= set(encoders.PICTURE_FORMATS) else "tif"}
            self.suffixes[role] = found.pop().replace("npy", instead_of_npy)

    def contents(self, member: ExportPatch) -> dict[str, bytes]:
        return {role: self.content(member, role) for role in self.suffixes}

    def content(self, member: ExportPatch, role: str) -> bytes:
        site, suffix = member.site, self.suffixes[role]
        is_renumbered = role == MASK and site.is_renumbered and site.task.has_class_masks
        is_altered = is_renumbered or (role in self.image_roles and member.is_altered)
        if _suffix(member.entry["files"].get(role, "")) == suffix and not is_altered:
            return stored_bytes(member, role)
        if role == MASK:
            mask = require_mask(member)
            ignored = site.target.ignore_index if site.task.has_class_masks else None
            values = mask if suffix == "npy" else mask[None]
            return encode_array(member, values, suffix, (), ignored)
        return encode_image(member, role, suffix)

    def pillow_can_read(self, member: ExportPatch, role: str) -> bool:
        """Say whether Pillow, which most loaders use, gives back a file's values."""
        if self.suffixes[role] != "tif":
            return self.suffixes[role] in encoders.PICTURE_FORMATS
        values = require_mask(member)[None] if role == MASK else read_bands(member, role)
        return (len(values), values.dtype.name) in PILLOW_READS


def warn_if_not_plain_images(export: Export) -> None:
    files, first = PatchFiles(export, instead_of_npy="tif"), export.patches[0]
    if not (
        export.options.bands or all(files.pillow_can_read(first, r) for r in files.image_roles)
    ):
        export.warn(
            "The images are GeoTIFFs that a loader of ordinary pictures refuses or cuts to 8 "
            "bits. For such a loader, choose three with "
            + remedy(cli="--bands.", algorithm="BANDS.", dock="'Bands'.")
        )


def sources_in(member: ExportPatch, role: str | None) -> list[SourceRecord]:
    """Return the sources whose bands are in a role's file; for None, all of them."""
    manifest = member.manifest
    is_all = role is None or manifest.writer.stack_sources
    return [source for source in manifest.sources if is_all or source.name == role]


def read_bands(member: ExportPatch, role: str | None = None) -> Array:
    images = member.images()
    return np.concatenate([images[source.name] for source in sources_in(member, role)])


def band_names(member: ExportPatch, role: str | None = None) -> list[str]:
    sources = sources_in(member, role)
    return [
        f"{source.name}_{band}" if len(sources) > 1 else band
        for source in sources
        for band in source.bands
    ]


def encode_image(member: ExportPatch, role: str | None, suffix: str) -> bytes:
    """A file has one NoData value. Where its sources have several, they become NaN, or else 0."""
    sources = sources_in(member, role)
    values, nodata = read_bands(member, role), [source_nodata(member.manifest, s) for s in sources]
    if len(set(nodata)) > 1:
        by_band = (n for n, s in zip(nodata, sources, strict=True) for _ in s.bands)
        for band, own in zip(values, by_band, strict=False):
            band[~has_data(band, own)] = np.nan if values.dtype.kind == "f" else 0
    shared = nodata[0] if len(set(nodata)) == 1 else None
    stored = member.manifest.writer.stack_sources and suffix == "npy"
    values = np.stack(list(member.images().values())) if stored else values
    return encode_array(member, values, suffix, band_names(member, role), shared)


def stored_bytes(member: ExportPatch, role: str) -> bytes:
    with member.site.named_errors():
        if role not in member.entry["files"]:
            raise DatasetError(f"The manifest lists no {role} for {member.name}.")
        path = member.manifest.path(member.entry["files"][role])
        check_not_truncated(path)
        return path.read_bytes()


def require_mask(member: ExportPatch) -> Array:
    mask = member.mask()
    if mask is None:
        raise DatasetError(f"The manifest lists no mask for {member.name}.")
    return mask


def encode_array(
    member: ExportPatch,
    values: Array,
    suffix: str,
    bands: Sequence[str],
    nodata: float | None = None,
) -> bytes:
    """Encode (bands, height, width) values. Only JPEG loses some, and as the dataset's did."""
    if suffix == "jpg":
        writer = member.manifest.writer
        quality = writer.jpg_quality or Writer.jpg_quality
        encoder = encoders.JpegEncoder(quality, writer.jpg_subsampling or Writer.jpg_subsampling)
        return encoder.encode(values, NO_TRANSFORM)
    if suffix == "png":
        return encode_png(values.transpose(1, 2, 0))
    if suffix == "npy":
        return encoders.NpyEncoder(values.shape).encode(values, NO_TRANSFORM)
    whole, own = member.manifest.grid, member.grid
    if whole is None or own is None:
        raise DatasetError(f"The manifest does not say where {member.name} lies.")
    names = tuple(bands) if len(bands) == len(values) else ("",) * len(values)
    first = whole.crop(Window.from_shape(values.shape[1:]))
    return _tiff_encoder(first, names, values.dtype.name, nodata).encode(values, own.transform)


def georeference(member: ExportPatch) -> dict[str, Any]:
    grid = member.grid
    return {
        "row": member.entry["row"],
        "col": member.entry["col"],
        "crs": grid.crs if grid else None,
        "transform": [float(number) for number in grid.transform] if grid else None,
    }


def coco_annotations(export: Export, member: ExportPatch) -> list[dict[str, Any]]:
    """Return a patch's objects as COCO annotations, an instance with its RLE."""
    image_id, ids = export.coco_ids(member)
    found = []
    for number, (category, *box, area, truncated), counts in (
        (n, row[:7], row[7:]) for n, row in zip(ids, member.objects().rows, strict=True)
    ):
        item = {"id": number, "image_id": image_id, "category_id": category, "bbox": box}
        item |= {"area": area, "iscrowd": 0, "truncated": bool(truncated)}
        if counts:
            item["segmentation"] = {
                "size": [export.patch_size, export.patch_size],
                "counts": counts[0],
            }
        found.append(item)
    return found


def object_columns(export: Export, member: ExportPatch) -> dict[str, list[Any]]:
    """Return a patch's objects as Hugging Face's detection datasets have them."""
    rows = member.objects().rows
    columns = {
        "id": list(export.coco_ids(member)[1]),
        "category": [row[0] for row in rows],
        "bbox": [list(map(float, row[1:5])) for row in rows],
        "area": [float(row[5]) for row in rows],
        "truncated": [bool(row[6]) for row in rows],
    }
    return columns | (
        {"rle": [row[7] for row in rows]} if export.collection.task == "instance" else {}
    )


def _suffix(relative: str) -> str:
    return PurePosixPath(relative).suffix[1:]


@lru_cache(8)
def _tiff_encoder(
    grid: Grid, names: tuple[str, ...], dtype: str, nodata: float | None
) -> encoders.GeoTiffEncoder:
    return encoders.GeoTiffEncoder(grid, list(map(Band, names)), dtype, nodata)
