"""Raster files that are copied, edited or truncated, and files with subdatasets."""

import os
import re
import shutil
from zipfile import ZipFile

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from rasterio import Affine

from patchmill import core
from patchmill.core.raster import identity
from support.inputs import TRANSFORM, noise, write_raster
from support.running import all_bytes, make, write_recipe

SHAPE = 600, 640  # over a megabyte, so that its checksum is cached
JOBS = {
    "file": {"imagery": "parts/a.tif"},
    "mosaic": {"imagery": "parts"},
    "vrt": {"imagery": "a.vrt"},
    "vrt of a vrt": {"imagery": "b.vrt"},
    "zip": {"imagery": "/vsizip/a.zip/a.tif"},
    "labels": {
        "task": "regression",
        "imagery": "image.tif",
        "labels": {"type": "continuous", "path": "parts/a.tif"},
    },
}


def write_zip(project):
    with ZipFile(project / "a.zip", "w") as archive:
        archive.write(project / "parts/a.tif", "a.tif")


@pytest.fixture(params=JOBS)
def project(request, tmp_path):
    folder = tmp_path / "project"
    path = write_raster(folder / "parts/a.tif", noise(shape=SHAPE))
    os.utime(path, (1e9, 1e9))
    write_raster(folder / "parts/b.tif", noise(), TRANSFORM * Affine.translation(640, 0))
    write_raster(folder / "image.tif", noise(shape=SHAPE))
    rasterio.shutil.copy(path, folder / "a.vrt", driver="VRT")
    (folder / "b.vrt").write_text((folder / "a.vrt").read_text().replace("parts/a.tif", "a.vrt"))
    write_zip(folder)
    make(folder, sampler={"patch_size": 256}, **JOBS[request.param])
    return folder


@pytest.mark.parametrize("recipe", ["out.yaml", "out/recipe.yaml"])
def test_copied_project_needs_no_update(project, recipe):
    copy = shutil.copytree(project, project.parent / "copy", copy_function=shutil.copy)
    shutil.rmtree(project)
    before = all_bytes(copy)
    assert "already complete" in core.generate(core.load_recipe(copy / recipe)).lines[0]
    assert all_bytes(copy) == before


def test_edit_with_same_size_and_mtime_is_detected(project):
    with (project / "parts/a.tif").open("r+b") as file:
        file.seek(600_000)
        file.write(bytes([251] * 9))
    os.utime(project / "parts/a.tif", (1e9, 1e9))
    write_zip(project)
    recipe = core.load_recipe(project / "out.yaml")
    with pytest.raises(core.PatchmillError, match=r"differs in its (imagery|labels)"):
        core.generate(recipe)
    assert ": 1 patch changed" in core.generate(recipe, update=True).lines[0]


def test_edited_mask_file_is_detected_but_aux_xml_is_ignored(tmp_path):
    def write_mask(row):
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as file:
            file.write_mask(np.indices(file.shape)[0] != row)

    path = write_raster(tmp_path / "a.tif", noise())
    write_mask(3)
    make(tmp_path, imagery=path)
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(path) as file:
        (tmp_path / "a.tif.aux.xml").write_text("<PAMDataset></PAMDataset>")
    assert "already complete" in make(tmp_path, imagery=file.name).lines[0]
    write_mask(4)
    with pytest.raises(core.PatchmillError, match="differs in its imagery"):
        make(tmp_path, imagery=path)


def test_huge_raster_is_identified_by_mtime(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "MAX_CHECKSUM_BYTES", 1000)
    monkeypatch.setattr(identity, "_checksum", None)
    make(tmp_path, imagery=(path := write_raster(tmp_path / "a.tif", noise())))
    assert "already complete" in make(tmp_path, imagery=path).lines[0]
    os.utime(path, (1e9, 1e9))
    with pytest.raises(core.PatchmillError, match="differs in its imagery"):
        make(tmp_path, imagery=path)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("b.tif", {"driver": "GTiff"}),
        ("b.tif", {"driver": "GTiff", "compress": "deflate", "tiled": True, "bigtiff": "yes"}),
        ("b.tif", {"driver": "COG"}),
        ("b.dat", {"driver": "ENVI"}),
        ("b.bil", {"driver": "EHdr"}),
        ("b.img", {"driver": "HFA"}),
        ("b.asc", {"driver": "AAIGrid"}),
        ("b.nc", {"driver": "netCDF"}),
        ("b.nc", {"driver": "netCDF", "format": "NC4"}),
        ("b.png", {"driver": "PNG"}),
        ("b.jpg", {"driver": "JPEG"}),
        ("b.jp2", {"driver": "JP2OpenJPEG"}),
        ("b.gpkg", {"driver": "GPKG"}),
    ],
)
@pytest.mark.parametrize("role", ["imagery", "labels"])
def test_truncated_raster_is_rejected(tmp_path, name, options, role):
    intact = write_raster(tmp_path / "a.tif", noise(1, shape=SHAPE))
    rasterio.shutil.copy(intact, path := tmp_path / name, **options)
    keys = {"imagery": path, "sampler": {"patch_size": 640}}
    if role == "labels":
        keys |= {"task": "regression", "imagery": intact}
        keys |= {"labels": {"type": "continuous", "path": path}}
    assert make(tmp_path, "whole", **keys).patches == 1
    os.truncate(path, path.stat().st_size * 6 // 10)
    with pytest.raises(core.PatchmillError, match="truncated"):
        make(tmp_path, **keys)


@pytest.mark.parametrize(("name", "driver"), [("b.jpg", "JPEG"), ("b.jp2", "JP2OpenJPEG")])
def test_jpeg_with_zero_filled_tail_is_rejected(tmp_path, name, driver):
    intact = write_raster(tmp_path / "a.tif", noise())
    rasterio.shutil.copy(intact, path := tmp_path / name, driver=driver)
    data = path.read_bytes()
    path.write_bytes(data + bytes(500))
    assert make(tmp_path, "padded", imagery=path).patches
    path.write_bytes(data[: len(data) * 7 // 10].ljust(len(data), b"\0"))
    with pytest.raises(core.PatchmillError, match="truncated"):
        make(tmp_path, imagery=path)


def test_tiff_with_truncated_mask_is_rejected(tmp_path):
    path = write_raster(tmp_path / "a.tif", noise())
    size = path.stat().st_size
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(path, "r+") as file:
        file.write_mask(noise(1)[0] > 99)
    os.truncate(path, size)
    with pytest.raises(core.PatchmillError, match="truncated"):
        make(tmp_path, imagery=path)


@pytest.fixture
def netcdf(tmp_path):
    values = noise(2, "float32")
    (tmp_path / "my data").mkdir()
    source = write_raster(tmp_path / "a.tif", values)
    rasterio.shutil.copy(source, tmp_path / "my data/rain.nc", driver="netCDF")
    return values


def test_subdataset_names_from_the_error_message_can_be_opened(tmp_path, netcdf):
    with pytest.raises(core.PatchmillError, match="several rasters") as error:
        make(tmp_path, imagery="my data/rain.nc")
    names = re.split(", ", str(error.value).partition("imagery.path: ")[2])
    assert len(names) == 2
    for number, name in enumerate(names):
        image = core.open_dataset(make(tmp_path, str(number), imagery=name).folder)[0]["image"]
        np.testing.assert_array_equal(image[0], netcdf[number, :32, :32])


@pytest.mark.parametrize(
    "name", ['NETCDF:"{}":Band2', "NETCDF:{}:Band2", "netcdf:{}:Band2", 'netcdf:"{}":Band2']
)
def test_netcdf_path_is_relative_to_the_recipe(tmp_path, netcdf, name):
    name = name.format("my data/rain.nc")
    labels = {"type": "continuous", "path": name}
    path = write_recipe(tmp_path, {"task": "regression", "imagery": name, "labels": labels})
    item = core.open_dataset(core.generate(core.load_recipe(path)).folder)[0]
    np.testing.assert_array_equal(np.squeeze(item["target"]), netcdf[1, :32, :32])
    assert '"../my data/rain.nc"' in (tmp_path / "out/recipe.yaml").read_text()
