"""Encoded files read back exactly through Pillow, GDAL and pycocotools."""

import io
import zlib

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as coco_mask
from rasterio import Affine
from rasterio.io import MemoryFile

from patchmill.core.formats import deflate, encoders
from patchmill.core.formats.png import RowCache, encode_png
from patchmill.core.formats.rle import decode_mask, encode_mask
from patchmill.core.formats.tiff import Band
from patchmill.core.grid import Grid
from support.inputs import CRS, TRANSFORM

DTYPES = ("uint8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64")
ALBERS = rasterio.CRS.from_proj4(
    "+proj=aea +lat_0=23 +lon_0=-96 +lat_1=29.5 +lat_2=45.5 +datum=WGS84"
)
GEOREFERENCES = [
    (CRS, TRANSFORM),
    ("EPSG:4326", Affine(0.1, 0, 10, 0, 0.1, -20)),
    (ALBERS.to_wkt(), Affine(30, 0, -500, 0, -30, 900) * Affine.rotation(25)),
]


@pytest.fixture(params=["isal", "zlib"])
def codec(request, monkeypatch):
    module = zlib if request.param == "zlib" else pytest.importorskip("isal.isal_zlib")
    monkeypatch.setattr(deflate, "codec", module)


def random_array(shape, dtype):
    return np.frombuffer(
        np.random.default_rng(0).bytes(np.prod(shape) * np.dtype(dtype).itemsize), dtype
    ).reshape(shape)


@pytest.mark.usefixtures("codec")
@pytest.mark.parametrize(("bands", "dtype"), [(3, "uint8"), (1, "uint8"), (1, "uint16")])
@pytest.mark.parametrize("shape", [(1, 1), (7, 300), (256, 256)])
def test_png_reads_back(shape, bands, dtype):
    pixels = random_array((*shape, bands), dtype)
    with Image.open(io.BytesIO(encode_png(pixels))) as picture:
        np.testing.assert_array_equal(np.atleast_3d(picture), pixels)


@pytest.mark.usefixtures("codec")
@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
def test_png_row_cache_does_not_change_the_output():
    column, segments = random_array((160, 96, 3), "uint8"), {}
    for row in (0, 32, 64):
        pixels = column[row : row + 96]
        encoded = encode_png(pixels, RowCache(32, row, segments))
        assert encoded == encode_png(pixels, RowCache(32, row, {}))
        assert len(zlib.decompress(encoded[41:-16])) == 96 * (1 + 96 * 3)  # checks the checksum
        with MemoryFile(encoded) as memory, memory.open() as dataset:
            np.testing.assert_array_equal(dataset.read().transpose(1, 2, 0), pixels)


@pytest.mark.usefixtures("codec")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("bands", "place"), [(1, 0), (3, 1), (4, 2), (13, 0)])
def test_tif_reads_back_with_its_georeference_and_bands(dtype, bands, place):
    crs, transform = GEOREFERENCES[place]
    values, named = (
        random_array((bands, 130, 130), dtype),
        [Band(f"é <{n}>", 0.5, -1) for n in range(bands)],
    )
    moved = transform * Affine.translation(130, 260)
    encoder = encoders.GeoTiffEncoder(Grid(crs, transform[:6], 130, 130), named, dtype, 7)

    with MemoryFile(encoder.encode(values, moved[:6])) as memory, memory.open() as dataset:
        assert dataset.read().tobytes() == values.tobytes()
        assert (dataset.transform, dataset.crs, dataset.nodata) == (
            moved,
            rasterio.CRS.from_user_input(crs),
            7,
        )
        assert (
            list(zip(dataset.descriptions, dataset.scales, dataset.offsets, strict=True)) == named
        )
        assert rasterio.enums.ColorInterp.alpha not in dataset.colorinterp


def test_output_does_not_depend_on_the_compressor_address():
    mask = np.zeros((40, 100, 1), np.uint8)
    mask[np.random.default_rng(0).random(mask.shape) < 0.02] = 1
    results, live_compressors = set(), []
    for _ in range(15_000):
        results.add(encode_png(mask))
        live_compressors.append(deflate.codec.compressobj(1))
    assert len(results) == 1


def test_gdal_reads_the_world_file(tmp_path):
    transform = GEOREFERENCES[2][1]
    (tmp_path / "a.png").write_bytes(encode_png(random_array((4, 4, 3), "uint8")))
    (tmp_path / "a.pgw").write_bytes(encoders.world_file(transform[:6]))
    with rasterio.open(tmp_path / "a.png") as dataset:
        assert dataset.transform.almost_equals(transform, 1e-9)


@given(
    arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=70)).filter(np.any),
    st.integers(1, 9),
)
def test_rle_equals_pycocotools(small, scale):
    mask = small.repeat(scale, 0).repeat(scale, 1)
    expected = coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    assert encode_mask(mask) == expected
    np.testing.assert_array_equal(decode_mask(expected, *mask.shape), mask)
