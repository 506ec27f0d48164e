import pytest

from support.exports import dataset
from support.inputs import noise, write_raster


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, which holds rgb.tif and later.tif."""
    monkeypatch.chdir(tmp_path)
    write_raster(tmp_path / "rgb.tif", noise(), tiled=True, blockxsize=64, blockysize=64)
    write_raster(tmp_path / "later.tif", noise(seed=2))
    return tmp_path


@pytest.fixture
def roofs(folder):
    """A segmentation dataset of rgb.tif, with background and three classes."""
    return dataset(folder, "segmentation")
