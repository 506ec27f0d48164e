"""The files that each patch has, and how the manifest describes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from ..dataset.header import SourceRecord, WriterRecord
from ..dataset.settings import Writer
from ..errors import RecipeError
from ..formats import encoders
from ..formats.encoders import Encoder
from ..formats.png import RowCache
from ..formats.tiff import Band
from ..grid import Array, Grid, Transform, Window
from ..raster.source import Profile
from ..recipe import Recipe
from ..remedies import join_messages, setting_name
from ..report import Report
from ..sources.aligned import AlignedSource
from ..tasks.base import Task

MAX_PATCH_BYTES = 2 << 30


@dataclass(frozen=True)
class PatchFile:
    """One of the files that every patch has, such as its image or its mask."""

    role: str  # its key in a manifest entry's `files`: a source's name, or "mask"
    folder: str
    encoder: Encoder
    has_world_file: bool

    def path(self, stem: str, *, world: bool = False) -> str:
        suffix = encoders.WORLD_SUFFIXES[self.encoder.suffix] if world else self.encoder.suffix
        return f"{self.folder}/{stem}.{suffix}"


@dataclass(frozen=True)
class Layout:
    """The image files and the mask file of each patch."""

    images: tuple[PatchFile, ...]
    mask: PatchFile | None
    stacked: bool  # all sources are in one image file

    @property
    def outputs(self) -> tuple[PatchFile, ...]:
        return (*self.images, self.mask) if self.mask else self.images

    def paths(self, number: int) -> dict[str, str]:
        """Return a patch's files by role."""
        stem = f"patch_{number:07d}"
        paths = {output.role: output.path(stem) for output in self.outputs}
        with_world_file = (output for output in self.outputs if output.has_world_file)
        return paths | {
            f"{output.role}_world": output.path(stem, world=True) for output in with_world_file
        }

    def encode(
        self,
        images: Sequence[Array],
        mask: Array | None,
        transform: Transform,
        row_caches: Sequence[RowCache],
        pngs: Sequence[bytes | None],
    ) -> Iterator[tuple[str, bytes]]:
        """Yield the role and bytes of each of a patch's files. Without `images`, only the mask's.

        `pngs` holds, for each source, a PNG file of exactly these pixels, if one exists already.
        """
        arrays = [np.concatenate(images)] if self.stacked and images else list(images)
        if mask is not None:
            arrays.append(mask[None])
        outputs = self.outputs if images else self.outputs[len(self.images) :]
        row_caches = row_caches[: len(self.images)] if images else ()
        pngs = pngs if self.images[0].encoder.suffix == "png" else ()
        for output, values, row_cache, png in zip_longest(outputs, arrays, row_caches, pngs):
            yield output.role, png or output.encoder.encode(values, transform, row_cache)
            if output.has_world_file:
                yield f"{output.role}_world", encoders.world_file(transform)


def choose_formats(recipe: Recipe, imagery: Sequence[AlignedSource]) -> Writer:
    """Return the writer settings with the default image and mask formats filled in."""
    writer = recipe.writer
    profiles = [item.source.profile for item in imagery]
    # PNG and JPEG hold only 1 or 3 bands of 8 bits.
    need_tif = (p for p in profiles if p.dtype != "uint8" or len(p.bands) not in (1, 3))
    unsupported = next(need_tif, None)
    image_format = writer.image_format or ("tif" if unsupported or writer.stack_sources else "png")
    if unsupported and image_format in encoders.PICTURE_FORMATS:
        remedies = [] if len(unsupported.bands) in (1, 3) else ["choose 1 or 3 bands"]
        if unsupported.dtype != "uint8":
            remedies.append("set " + setting_name("imagery.stretch", dock="'Values' to 8 bits"))
        raise RecipeError(
            f"{image_format} holds 1 or 3 bands of 8 bits, but {unsupported.product_id} gives "
            f"{len(unsupported.bands)} of {unsupported.dtype}. Use the format tif or npy, or "
            + join_messages(" and ", remedies)
            + "."
        )
    if writer.stack_sources and image_format == "npy" and len({len(p.bands) for p in profiles}) > 1:
        raise RecipeError("A stack in npy needs as many bands from each source. Use tif.")
    task, mask_format = recipe.task_class, writer.mask_format
    if not mask_format and task.writes_masks(recipe.options):
        mask_format = task.mask_formats[0]
    return replace(writer, image_format=image_format, mask_format=mask_format)


def make_layout(
    recipe: Recipe, writer: Writer, imagery: Sequence[AlignedSource], task: Task, report: Report
) -> Layout:
    """Choose the folder and the encoder for each of a patch's files."""
    size = recipe.sampler.patch_size
    profiles = [item.source.profile for item in imagery]
    patch_bytes = size * size * sum(profile.pixel_bytes for profile in profiles)
    if patch_bytes > MAX_PATCH_BYTES:
        raise RecipeError("One patch would hold over 2 GiB. Use a smaller size, or fewer bands.")
    grid = profiles[0].grid.crop(Window(row=0, col=0, height=size, width=size))

    def patch_file(role: str, folder: str, encoder: Encoder) -> PatchFile:
        if isinstance(encoder, encoders.GeoTiffEncoder) and not encoder.preserves_crs:
            report.warn("GeoTIFF cannot hold this CRS. Take it from the manifest.")
        has_world_file = writer.world_files and encoder.suffix in encoders.PICTURE_FORMATS
        return PatchFile(role, folder, encoder, has_world_file)

    if writer.stack_sources:
        shape = (len(profiles), len(profiles[0].bands), size, size)
        encoder = _image_encoder(writer, _stacked_profile(imagery), grid, shape)
        images = [patch_file("image", task.image_folder, encoder)]
    else:
        folders = task.source_folders([block.name for block in recipe.imagery])
        images = [
            patch_file(
                item.name, folder, _image_encoder(writer, p, grid, (len(p.bands), size, size))
            )
            for item, folder, p in zip(imagery, folders, profiles, strict=True)
        ]
    mask = None
    if task.mask_dtype:
        mask = patch_file(
            "mask", task.mask_folder, _mask_encoder(writer, task, task.mask_dtype, grid)
        )
    layout = Layout(tuple(images), mask, writer.stack_sources)
    if writer.world_files and not any(item.has_world_file for item in layout.outputs):
        report.warn("World files go only with png and jpg, so this dataset has none.")
    return layout


def writer_record(writer: Writer, task: Task) -> WriterRecord:
    record = WriterRecord()
    record.layout = task.layout
    record.image_format = writer.image_format
    record.jpg_quality = writer.jpg_quality
    record.jpg_subsampling = writer.jpg_subsampling
    record.mask_format = writer.mask_format
    record.world_files = writer.world_files
    record.stack_sources = writer.stack_sources
    return record.without_empty()


def source_record(item: AlignedSource, writer: Writer, size: int) -> SourceRecord:
    profile, grid = item.source.profile, item.native_grid
    bands = [band.name for band in profile.bands]
    is_rgb = writer.image_format in encoders.PICTURE_FORMATS  # PNG and JPEG are always RGB
    record = SourceRecord()
    record.name = item.name
    record.source_type = profile.source_type
    record.product_id = profile.product_id
    record.bands = bands * 3 if is_rgb and len(bands) == 1 else bands
    record.dtype = profile.dtype
    record.crs = grid.crs
    record.transform = list(grid.transform)
    record.patch_shape = [size, size, 3] if is_rgb else [len(bands), size, size]
    record.width, record.height = grid.width, grid.height
    if profile.fingerprint:
        record.fingerprint = profile.fingerprint
    if item.alignment != (1, 0, 0):
        record.factor = item.alignment.factor
        record.offset = [item.alignment.row, item.alignment.col]
    return record


def source_notes(profile: Profile) -> dict[str, Any]:
    """Return the facts about a source that mapcv's manifest has no keys for."""
    notes = dict(profile.notes)
    if any((band.scale, band.offset) != (1, 0) for band in profile.bands):
        notes["scales"] = [band.scale for band in profile.bands]
        notes["offsets"] = [band.offset for band in profile.bands]
    return notes


def _stacked_profile(imagery: Sequence[AlignedSource]) -> Profile:
    bands = tuple(
        band._replace(name=f"{item.name}_{band.name}")
        for item in imagery
        for band in item.source.profile.bands
    )
    return replace(imagery[0].source.profile, bands=bands)


def _image_encoder(writer: Writer, profile: Profile, grid: Grid, shape: Sequence[int]) -> Encoder:
    if writer.image_format == "png":
        return encoders.PngEncoder(is_mask=False)
    if writer.image_format == "jpg":
        return encoders.JpegEncoder(writer.jpg_quality, writer.jpg_subsampling)
    if writer.image_format == "npy":
        return encoders.NpyEncoder(shape)
    return encoders.GeoTiffEncoder(grid, profile.bands, profile.dtype, profile.nodata)


def _mask_encoder(writer: Writer, task: Task, dtype: str, grid: Grid) -> Encoder:
    if writer.mask_format == "png":
        return encoders.PngEncoder(is_mask=True)
    if writer.mask_format == "npy":
        return encoders.NpyEncoder(grid.window.shape)
    return encoders.GeoTiffEncoder(grid, [Band("")], dtype, task.mask_nodata)
