"""Downloaded products and scaled rasters in the dock, which runs them through the algorithms."""

import numpy as np
import pytest
import shapely
from qgis.core import QgsCoordinateReferenceSystem, QgsRasterLayer, QgsRectangle
from qgis.PyQt.QtWidgets import QFileDialog, QToolButton

from patchmill import core
from support.inputs import noise, write_raster, write_vectors
from support.products import CRS, LEFT, SIDE, TOP, ground, pack, write_landsat, write_safe


def browse(analyst, monkeypatch, path, *, is_after=False):
    """Click the button for a folder or for a zip, and choose `path` in its dialog."""
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(path))
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
    group = analyst.build.imagery
    box = group.after_box if is_after else group.box
    buttons = box.parent().findChildren(QToolButton)
    assert not any(button.icon().isNull() for button in buttons)
    analyst.click(buttons[path.is_file()])
    analyst.settle()


def run(analyst, size=SIDE):
    analyst.set(analyst.build.form, sampler__patch_size=size)
    analyst.run()
    assert analyst.tabs.currentWidget() is analyst.review, analyst.build.footer.message.message
    return core.open_dataset(analyst.review.table.manifest.folder)[0]["image"]


@pytest.mark.filterwarnings("ignore:Tile .* not found")  # GDAL's, for the bands that it lacks
@pytest.mark.parametrize("kind", ["folder", "zip", "subdataset"])
def test_safe_is_masked_reflectance(analyst, here, monkeypatch, kind):
    safe, form = write_safe(here), analyst.build.form
    if kind == "subdataset":
        name = f"SENTINEL2_L2A:{safe}/MTD_MSIL2A.xml:10m:EPSG_32633"
        analyst.project.addMapLayer(layer := QgsRasterLayer(name, "10m"))
        analyst.set(form, imagery=layer.id())
        assert form.widget("stretch").findData("shown") < 0  # those limits are stored values
    else:
        browse(analyst, monkeypatch, pack(safe, "zip") if kind == "zip" else safe)
    analyst.set(form, bands="listed", band_list="4" if kind == "subdataset" else "nir")
    (nir,) = run(analyst)
    assert np.isnan(nir[:12]).all()
    np.testing.assert_allclose(nir[12:], ground("B08")[12:] / 1e4, atol=1e-6)


def test_change_pair_of_two_products(analyst, here, monkeypatch):
    analyst.set(analyst.build.form, task="change")
    browse(analyst, monkeypatch, write_safe(here, "20210705", "03.01"))
    browse(analyst, monkeypatch, pack(write_safe(here), "zip"), is_after=True)
    write_vectors(here / "new.gpkg", [shapely.box(LEFT, TOP - 400, LEFT + 99, TOP - 300)], CRS)
    (labels,) = analyst.add(here / "new.gpkg")
    analyst.set(analyst.build.form, labels=labels, sampler__patch_size=SIDE)
    analyst.answer("everywhere")
    analyst.run()
    assert analyst.tabs.currentWidget() is analyst.review, analyst.build.footer.message.message
    item = core.open_dataset(analyst.review.table.manifest.folder)[0]
    np.testing.assert_array_equal(item["images"]["before"], item["images"]["after"])


def test_scale_names_and_mask_of_a_raster(analyst, here):
    stored = noise(3, "uint16", (32, 32))
    stored[2] = np.eye(32)
    (layer,) = analyst.add(write_raster(here / "a.tif", stored))
    form = analyst.build.form
    analyst.set(form, imagery=layer.id())
    analyst.set(form, file__scale="0.001", file__offset="-1", file__band_names="red, nir, cloud")
    analyst.set(form, quality__band="cloud", quality__type="nonzero")
    expected = np.where(np.eye(32), np.nan, stored[:2] / 1000 - 1)
    np.testing.assert_allclose(run(analyst, 32), expected, atol=1e-5)
    assert analyst.review.table.manifest.sources[0].bands == ["red", "nir"]


def test_scenes_tab_makes_an_archive_of_a_folder(analyst, here):
    for day in ("0705", "0721"):
        product = f"LC08_L2SP_190027_2023{day}_20230811_02_T1"
        pack(write_landsat(here / "downloads" / product, product), "tar")
    area, tab = QgsRectangle(LEFT + 90, TOP - 900, LEFT + 900, TOP - 90), analyst.scenes
    analyst.canvas.setDestinationCrs(QgsCoordinateReferenceSystem(CRS))
    analyst.canvas.setExtent(area.buffered(500))
    analyst.go_to(tab)
    analyst.set(tab.form, provider="local", products=str(here / "downloads"), sensor="landsat")
    analyst.set(tab.form, start="2023-01-01", end="2023-12-31")
    analyst.click(analyst.area.rectangle.toggle_button)
    analyst.drag((area.xMinimum(), area.yMinimum()), (area.xMaximum(), area.yMaximum()))
    for button in (tab.search_button, tab.tick_all, tab.fetch_button):
        analyst.click(button)
        analyst.settle()
    assert [row.text(3) for row in tab.list.rows] == ["Fetched"] * 2, tab.message.message
