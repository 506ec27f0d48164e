"""Open a downloaded product's bands and quality band as sources of stored values."""

import xml.etree.ElementTree as ET  # nosec B405
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import rasterio
from rasterio.features import rasterize

from ...errors import InputError
from ...formats.tiff import Band
from ...grid import Array, Grid, Window
from ...raster.nodata import has_data
from ...raster.raster_file import RasterFile
from ...raster.source import Pixels, Profile, Source
from ...raster.storage import ReadRequest, Storage
from ...report import Report
from .listing import ProductFile
from .product import Product, band_number
from .sentinel2 import CLOUD_MASK

CLOUD_MASK_METRES = 60
PREVIEW_SIDE = 256


class ProductStorage(Storage):
    """A raster of a product, which may lie in a zip or tar."""

    def __init__(self, file: ProductFile) -> None:
        super().__init__(str(file.path))
        self._gdal_path = file.gdal_path

    @contextmanager
    def gdal_path(self, request: ReadRequest | None = None) -> Iterator[str]:
        # GDAL would otherwise write a file of its own beside a .tar.gz.
        with rasterio.Env(CPL_VSIL_GZIP_WRITE_PROPERTIES=False):
            yield self._gdal_path


def open_stored(file: ProductFile) -> RasterFile:
    """Open one of a product's rasters. The product says what is missing, so no pixel is invalid."""
    raster = RasterFile(ProductStorage(file), Report())
    raster.ignore_nodata()
    return raster


def open_band(file: ProductFile) -> RasterFile:
    """Open a band of reflectance, which every maker stores in 16 bits and in a file of its own."""
    raster = open_stored(file)
    dtype, count = raster.profile.dtype, len(raster.profile.bands)
    if dtype not in ("uint16", "int16") or count > 1:
        content = f"{count} bands" if count > 1 else dtype
        raise InputError(
            f"{file.path} holds {content}, so it was converted after the download, and the "
            "product's scale no longer applies. To read the files as they are, set "
            "imagery.values to stored."
        )
    return raster


def read_preview(file: ProductFile) -> Array:
    """Return a band's stored values in coarse pixels, with 0 for NoData."""
    with ProductStorage(file).open() as dataset:
        shape = tuple(min(side, PREVIEW_SIDE) for side in dataset.shape)
        values = dataset.read(out_shape=(1, *shape))
        return np.where(has_data(values, dataset.nodata), values, 0)


def open_quality(product: Product, bands: Iterable[str], grid: Grid) -> Source | None:
    """Open the quality band, if it was downloaded. `grid` is that of the `bands` to be read."""
    file = product.quality_file
    if file is None:
        return None
    if product.quality is CLOUD_MASK:
        return _cloud_polygons(file, grid) if file.name.endswith(".gml") else _cloud_layers(file)
    if product.saturation_file is None:
        return open_stored(file)
    numbers = {int(band_number(product.bands[band].code) or 1) for band in bands}
    bits = sum(1 << (number - 1) for number in numbers)
    saturation = open_stored(product.saturation_file)
    return _WithSaturation(open_stored(file), saturation, bits, product.quality.fill)


class _WithSaturation(Source):
    """Landsat's QA_PIXEL, set to `fill` where QA_RADSAT has one of `bits`."""

    def __init__(self, quality: Source, saturation: Source, bits: int, fill: int) -> None:
        self._quality, self._saturation, self._bits, self._fill = quality, saturation, bits, fill
        paths = (*quality.profile.part_files[0], *saturation.profile.part_files[0])
        self.profile = replace(quality.profile, part_files=(paths,))

    def read(self, window: Window) -> Pixels:
        values = self._quality.read(window).values
        values[self._saturation.read(window).values & self._bits != 0] = self._fill
        return Pixels(values, None)


class _CloudMask(Source):
    """The bits of `CLOUD_MASK`, held in memory: a whole tile of them has 3 MB."""

    def __init__(self, bits: Array, grid: Grid, file: ProductFile) -> None:
        self._bits = bits[None]
        bands, paths = (Band(CLOUD_MASK.name),), ((file.container,),)
        self.profile = Profile(grid, bands, "uint8", None, file.name, {}, part_files=paths)

    def read(self, window: Window) -> Pixels:
        rows, cols = window.slices_in(self.profile.grid.window)
        return Pixels(self._bits[:, rows, cols], None)


def _cloud_layers(file: ProductFile) -> Source:
    """Read MSK_CLASSI, which has one band each for opaque cloud, cirrus and snow."""
    raster = open_stored(file)
    layers = raster.read(raster.profile.grid.window).values
    return _CloudMask(np.packbits(layers > 0, 0, bitorder="little")[0], raster.profile.grid, file)


def _cloud_polygons(file: ProductFile, band_grid: Grid) -> Source:
    """Read MSK_CLOUDS, whose polygons are in the CRS of the bands."""
    left, bottom, right, top = band_grid.bounds
    size = CLOUD_MASK_METRES
    shape = int(np.ceil((top - bottom) / size)), int(np.ceil((right - left) / size))
    grid = Grid(band_grid.crs, (size, 0.0, left, 0.0, -size, top), *shape)
    with file.parsing():
        root = ET.fromstring(file.read_bytes())  # nosec B314 (loads no external entities)
        polygons = [
            {"type": "Polygon", "coordinates": list(map(_ring, polygon.iterfind(".//{*}posList")))}
            for polygon in root.iterfind(".//{*}Polygon")
        ]
    bits = np.zeros(shape, np.uint8)
    if polygons:
        rasterize(polygons, out=bits, transform=rasterio.Affine(*grid.transform))
    return _CloudMask(bits, grid, file)


def _ring(positions: ET.Element) -> list[list[float]]:
    numbers = np.array((positions.text or "").split(), float)
    return list(numbers.reshape(-1, int(positions.get("srsDimension", 2)))[:, :2].tolist())
