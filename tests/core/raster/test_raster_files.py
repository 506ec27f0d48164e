"""Raster files as they reach a disk: copied, edited, cut short, or with several rasters inside."""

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


def pack(project):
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
    pack(folder)
    make(folder, sampler={"patch_size": 256}, **JOBS[request.param])
    return folder


@pytest.mark.parametrize("recipe", ["out.yaml", "out/recipe.yaml"])
def test_a_copied_project_is_the_same_job(project, recipe):
    copy = shutil.copytree(project, project.parent / "copy", copy_function=shutil.copy)
    shutil.rmtree(project)
    before = all_bytes(copy)
    assert "already complete" in core.generate(core.load_recipe(copy / recipe)).lines[0]
    assert all_bytes(copy) == before


def test_an_edit_that_keeps_the_size_and_the_time_is_noticed(project):
    with (project / "parts/a.tif").open("r+b") as file:
        file.seek(600_000)
        file.write(bytes([251] * 9))
    os.utime(project / "parts/a.tif", (1e9, 1e9))
    pack(project)
    recipe = core.load_recipe(project / "out.yaml")
    with pytest.raises(core.PatchmillError, match=r"differs in its (imagery|labels)"):
        core.generate(recipe)
    assert "Patches: 1 changed" in "".join(core.generate(recipe, update=True).lines)


def test_an_edited_mask_file_is_noticed_but_not_what_qgis_writes(tmp_path):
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


def test_a_huge_raster_is_known_by_its_time(tmp_path, monkeypatch):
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
def test_a_half_copied_raster_is_refused(tmp_path, name, options, role):
    whole = write_raster(tmp_path / "a.tif", noise(1, shape=SHAPE))
    rasterio.shutil.copy(whole, path := tmp_path / name, **options)
    keys = {"imagery": path, "sampler": {"patch_size": 640}}
    if role == "labels":
        keys |= {"task": "regression", "imagery": whole}
        keys |= {"labels": {"type": "continuous", "path": path}}
    assert make(tmp_path, "whole", **keys).patches == 1
    os.truncate(path, path.stat().st_size * 6 // 10)
    with pytest.raises(core.PatchmillError, match="cut short"):
        make(tmp_path, **keys)


@pytest.mark.parametrize(("name", "driver"), [("b.jpg", "JPEG"), ("b.jp2", "JP2OpenJPEG")])
def test_a_picture_whose_rest_is_zeros_is_refused(tmp_path, name, driver):
    whole = write_raster(tmp_path / "a.tif", noise())
    rasterio.shutil.copy(whole, path := tmp_path / name, driver=driver)
    data = path.read_bytes()
    path.write_bytes(data + bytes(500))
    assert make(tmp_path, "padded", imagery=path).patches
    path.write_bytes(data[: len(data) * 7 // 10].ljust(len(data), b"\0"))
    with pytest.raises(core.PatchmillError, match="cut short"):
        make(tmp_path, imagery=path)


def test_a_tiff_that_lost_only_its_mask_is_refused(tmp_path):
    path = write_raster(tmp_path / "a.tif", noise())
    size = path.stat().st_size
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(path, "r+") as file:
        file.write_mask(noise(1)[0] > 99)
    os.truncate(path, size)
    with pytest.raises(core.PatchmillError, match="cut short"):
        make(tmp_path, imagery=path)


@pytest.fixture
def netcdf(tmp_path):
    values = noise(2, "float32")
    (tmp_path / "my data").mkdir()
    source = write_raster(tmp_path / "a.tif", values)
    rasterio.shutil.copy(source, tmp_path / "my data/rain.nc", driver="netCDF")
    return values


def test_a_netcdf_variable_is_named_as_the_message_gives_it(tmp_path, netcdf):
    with pytest.raises(core.PatchmillError, match="several rasters") as refusal:
        make(tmp_path, imagery="my data/rain.nc")
    names = re.split(", ", str(refusal.value).partition("imagery.path: ")[2])
    assert len(names) == 2
    for number, name in enumerate(names):
        image = core.open_dataset(make(tmp_path, str(number), imagery=name).folder)[0]["image"]
        np.testing.assert_array_equal(image[0], netcdf[number, :32, :32])


@pytest.mark.parametrize(
    "name", ['NETCDF:"{}":Band2', "NETCDF:{}:Band2", "netcdf:{}:Band2", 'netcdf:"{}":Band2']
)
def test_a_netcdf_name_starts_from_the_recipes_folder(tmp_path, netcdf, name):
    name = name.format("my data/rain.nc")
    labels = {"type": "continuous", "path": name}
    path = write_recipe(tmp_path, {"task": "regression", "imagery": name, "labels": labels})
    item = core.open_dataset(core.generate(core.load_recipe(path)).folder)[0]
    np.testing.assert_array_equal(np.squeeze(item["target"]), netcdf[1, :32, :32])
    assert '"../my data/rain.nc"' in (tmp_path / "out/recipe.yaml").read_text()
