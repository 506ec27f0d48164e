"""Reading a folder of masks, each placed by its own georeferencing or by that of its image."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from ..dataset.patch_files import read_patch
from ..errors import InputError
from ..formats.tiff import Band
from ..grid import Array, Grid, Window
from ..host import Host
from ..labels.classes import BACKGROUND, MAX_CLASSES
from ..raster import features
from ..raster.raster_file import RasterFile
from ..raster.source import Pixels, Profile, Source
from ..report import Report
from .classes import white_class
from .images import Image
from .values import Annotation, Annotations

MASK_FOLDERS = ("masks", "mask", "label", "labels")
MASK_WORD = r"(mask|pred|prediction|label|gt|seg)"
AFFIXES = re.compile(rf"^{MASK_WORD}[_.-]|[_.-]{MASK_WORD}$", re.IGNORECASE)
PNG_SIDECARS = (".png.aux.xml", ".pgw", ".pngw", ".wld")


class Mask(NamedTuple):
    path: Path
    image: Image  # with the mask's own grid, which can be coarser than the image's
    source: Source


class _PlainFile(Source):
    """An npy or PNG file without georeferencing, which GDAL cannot open or would warn of."""

    def __init__(self, path: Path) -> None:
        self._path = path
        values = self._values()
        bands, grid = (Band(""),) * len(values), Grid("", (1, 0, 0, 0, 1, 0), *values.shape[1:])
        self.profile = Profile(grid, bands, values.dtype.name, None, path.name, {})

    def _values(self) -> Array:
        values = np.atleast_2d(read_patch(self._path))
        return values.reshape(-1, *values.shape[-2:]).astype(np.result_type(values, np.uint8))

    def read(self, window: Window) -> Pixels:
        return Pixels(self._values(), None).crop(*window.slices_in(self.profile.grid.window))


def open_masks(paths: Sequence[Path], found: Annotations, host: Host) -> list[Mask]:
    """Open image files as masks. If some lie in a folder such as `masks`, only those count."""
    in_mask_folders = [path for path in paths if path.parent.name.lower() in MASK_FOLDERS]
    paths, masks = in_mask_folders or paths, []
    for done, path in enumerate(paths, 1):
        host.stop_if_cancelled()
        host.progress(done, len(paths), None, "masks")
        if mask := _open_mask(path, found):
            masks.append(mask)
        else:
            found.missing_images[path.name] = None
    return masks


def _open_mask(path: Path, found: Annotations) -> Mask | None:
    source: Source
    stems = path.stem, AFFIXES.sub("", path.stem)
    has_sidecar = any(path.with_suffix(suffix).exists() for suffix in PNG_SIDECARS)
    if path.suffix == ".npy" or (path.suffix == ".png" and not has_sidecar):
        source = _PlainFile(path)
    else:
        source = file = RasterFile(str(path), Report(), georeferenced=False)
        if file.is_lossy:
            raise InputError(
                f"{path} is compressed like a photograph, which changes a mask's values. Give a "
                "folder with only masks, as PNG or TIFF."
            )
        with suppress(InputError):  # it has no georeferencing of its own
            source = RasterFile(str(path), Report())
    patches = found.images.positions.grids
    if (grid := source.profile.grid).crs:
        name = next((stem for stem in stems if stem in patches), path.stem)
        return Mask(path, Image(name, grid), source)
    names = (path.with_name(stem).as_posix() for stem in reversed(stems))
    if not (image := next(filter(None, map(found.images.find, names)), None)):
        return None
    x, y = image.grid.width / grid.width, image.grid.height / grid.height
    a, b, c, d, e, f = image.grid.transform
    grid = Grid(image.grid.crs, (a * x, b * y, c, d * x, e * y, f), grid.height, grid.width)
    source.profile = replace(source.profile, grid=grid)
    return Mask(path, image._replace(grid=grid), source)


def trace_masks(
    masks: Sequence[Mask], names: Mapping[int, str], found: Annotations, host: Host
) -> None:
    """Add each connected region of a class to `found`. A colour is a class, and black is none."""
    regions = []
    for done, mask in enumerate(masks, 1):
        host.stop_if_cancelled()
        host.progress(done, len(masks), None, "masks")
        values, is_coloured = _class_values(mask)
        found.by_image.setdefault(mask.image, [])
        for outline, value in features.shapes(values, values != BACKGROUND):
            regions.append((mask.image, shapely.geometry.shape(outline), int(value), is_coloured))
    white = white_class({value for _, _, value, _ in regions}, names)
    for image, shape, value, is_coloured in regions:
        if is_coloured:
            found.add(image, Annotation(f"#{value:06x}", shape))
        elif white or value != found.images.positions.ignore_index:
            label = names.get(white or value, str(value))
            found.class_ids[label] = white or value
            found.add(image, Annotation(label, shape))


def _class_values(mask: Mask) -> tuple[Array, bool]:
    """Return a mask as int32 with 0 for NoData, and whether the values are RGB colours."""
    bands, valid = mask.source.read(mask.image.grid.window)
    bands = np.nan_to_num(bands[:3] if valid is None else np.where(valid, bands[:3], BACKGROUND))
    is_coloured = len(bands) == 3 and not (bands == bands[0]).all()
    values = np.tensordot((1 << 16, 1 << 8, 1), bands, 1) if is_coloured else bands[0]
    if (values % 1).any() or len(np.unique(values)) > MAX_CLASSES + 1:
        raise InputError(
            f"{mask.path} is not a mask of classes: it holds fractions, or more than "
            f"{MAX_CLASSES} values."
        )
    return values.astype(np.int32), is_coloured
