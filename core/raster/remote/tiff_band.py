"""The first band of a remote GeoTIFF, as a source that is cheap to open."""

import re
from contextlib import suppress
from functools import lru_cache

import numpy as np
import rasterio
from rasterio.io import MemoryFile

from ... import crs
from ...errors import InputError
from ...formats import tiff_tags as tags
from ...formats.tiff import Band
from ...formats.tiff_tags import Tag, Tags
from ...grid import Grid, Transform, Window
from ..source import Pixels, Profile, Source
from ..storage import ReadRequest, UngeoreferencedReader
from .storage import RemoteStorage

BITS_PER_SAMPLE, PHOTOMETRIC, SAMPLE_FORMAT = 258, 262, 339
GEO_KEY_TAGS = (34735, 34736, 34737)
POSITION_TAGS = (tags.TIE_POINT, tags.TRANSFORMATION)
PROFILE_TAGS = (BITS_PER_SAMPLE, SAMPLE_FORMAT, tags.PIXEL_SCALE, *POSITION_TAGS, *GEO_KEY_TAGS)
SCALING_ITEM = re.compile(rb'<Item name="\w+" sample="0" role="(scale|offset)">([^<]+)<')


class TiffBand(Source):
    """Reads raw values, without the masks and checks of RasterFile.

    Most of the time that GDAL takes to open a file goes into its CRS. Downloading scenes opens
    hundreds of files with a few CRSs, so each CRS is parsed once and files are opened without one.
    """

    def __init__(self, storage: RemoteStorage, nodata: float) -> None:
        self._storage, image = storage, storage.full_image
        profile_tags = tuple((n, tag) for n, tag in image.tags.items() if n in PROFILE_TAGS)
        crs_name, transform, dtype = _parse_tags(profile_tags)
        grid = Grid(crs_name, transform, *image.shape)
        band_count = image.tags.get(tags.SAMPLES, Tag.from_number(1)).numbers[0]
        bands = tuple(
            Band(f"b{index + 1}", **_stated_scaling(image.tags)) for index in range(band_count)
        )
        self.profile = Profile(grid, bands, dtype, nodata, storage.name, {}, image.block_shape)

    def read(self, window: Window) -> Pixels:
        request = ReadRequest(self.profile.grid.window.shape, window, [1])
        ranges = (window.row, window.bottom), (window.col, window.right)
        with (
            self._storage.gdal_path(request) as path,
            rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"),
            UngeoreferencedReader(path, driver="GTiff", GEOREF_SOURCES="NONE") as dataset,
        ):
            return Pixels(np.asarray(dataset.read([1], window=ranges)), None)


def _stated_scaling(image: Tags) -> dict[str, float]:
    """Return the `scale` and `offset` that GDAL has stored for the first band, if any."""
    with suppress(KeyError, ValueError):
        items = SCALING_ITEM.findall(image[tags.GDAL_METADATA].data)
        return {role.decode(): float(number) for role, number in items}
    return {}


@lru_cache(maxsize=256)
def _parse_tags(profile_tags: tuple[tuple[int, Tag], ...]) -> tuple[str, Transform, str]:
    """Return the CRS, transform and dtype that GDAL reads from a one-pixel TIFF with these tags."""
    one = Tag.from_number(1)
    image = {tags.WIDTH: one, tags.HEIGHT: one, PHOTOMETRIC: one, **dict(profile_tags)}
    if not image.keys() & POSITION_TAGS:
        raise InputError("it has no geotransform")
    data = tags.encode_file(image, [bytes(16)], tags.STRIP_OFFSETS, tags.STRIP_BYTE_COUNTS)
    with MemoryFile(data) as memory, memory.open(driver="GTiff") as dataset:
        if not dataset.crs:
            raise InputError("it has no CRS")
        a, b, c, d, e, f = tuple(dataset.transform)[:6]
        return crs.canonical(dataset.crs.to_wkt()), (a, b, c, d, e, f), dataset.dtypes[0]
