"""The Build tab on a small screen, and its folder of tiles or product on the map."""

import numpy as np
import pytest
import rasterio
from qgis.core import QgsCoordinateReferenceSystem, QgsMapRendererSequentialJob
from qgis.PyQt.QtCore import QPoint
from rasterio.enums import ColorInterp
from rasterio.windows import Window

from support.analyst import pause
from support.inputs import CRS, noise, write_raster
from support.products import SIDE, ground, pack, write_hls, write_landsat, write_safe


def is_in_view(widget):
    return widget.visibleRegion().boundingRect().height() == widget.height()


def drawn(layer):
    """Return a raster layer's pixels as QGIS draws them: (rows, columns, RGBA)."""
    width, height = layer.width(), layer.height()
    image = layer.brightnessFilter().block(1, layer.extent(), width, height).image()
    return np.array(
        [[image.pixelColor(x, y).getRgb() for x in range(width)] for y in range(height)]
    )


def show(analyst, path):
    analyst.build.imagery.box.choose_folder(str(path))
    analyst.settle()
    (layer,) = analyst.project.mapLayers().values()
    return layer


def test_questions_folder_and_problem_are_in_view_together(ready):
    tab = ready.build
    ready.iface.resize(1366, 640)  # the height that QGIS leaves a dock on a screen of 768 pixels
    ready.set(tab.form, field="kind", bands="listed")
    ready.set(tab.form, band_list="9")
    widgets = [
        tab.form.widget(name) for name in ("task", "imagery", "labels", "complete", "output")
    ]
    assert tab.imagery.message.message
    assert all(map(is_in_view, [*widgets, tab.imagery.message]))


@pytest.mark.parametrize("offset", [0, 10_000])
def test_form_stays_in_place_as_a_message_comes_and_is_closed(ready, offset):
    tab, message = ready.build, ready.build.footer.message

    def places():
        pause(50)
        return [tab.form.widget(name).mapTo(tab, QPoint()) for name in ("task", "output")]

    message.set_message("A note.\nIn two lines.", "60,140,220")
    pause(50)
    tab.scroller.verticalScrollBar().setValue(offset)
    before = places()
    ready.click(message.close_button)
    assert (places(), message.isVisible()) == (before, False)
    message.set_message("An error.")
    assert (places(), is_in_view(message)) == (before, True)
    assert not message.close_button.isVisible()


@pytest.mark.parametrize("name", ["rgb.tif", "six.tif"])
def test_folder_of_tiles_is_drawn_while_it_is_chosen(analyst, here, name):
    (folder := here / "pieces").mkdir()
    with rasterio.open(here / name) as image:
        for col in (0, 64):
            window = Window(col, 0, 64, 64)
            keys = {"width": 64, "height": 64, "transform": image.window_transform(window)}
            with rasterio.open(folder / f"{col}.tif", "w", **image.profile | keys) as tile:
                tile.write(image.read(window=window))
    analyst.canvas.setDestinationCrs(QgsCoordinateReferenceSystem(CRS))
    box = analyst.build.imagery.box
    box.choose_folder(str(folder))
    analyst.settle()

    (layer,) = analyst.project.mapLayers().values()
    assert (layer.name(), layer.width(), layer.height()) == ("pieces", 128, 64)
    assert (
        layer.crs() == layer.dataProvider().crs() == analyst.canvas.mapSettings().destinationCrs()
    )
    assert (box.folder, layer.isTemporary()) == (str(folder), False)
    job = QgsMapRendererSequentialJob(analyst.canvas.mapSettings())
    job.start()
    job.waitForFinished()
    picture = job.renderedImage()
    greys = [picture.pixelColor(x, picture.height() // 2).value() for x in range(picture.width())]
    assert np.std(greys) > 10
    box.set_layer(None)
    analyst.settle()
    assert not analyst.project.mapLayers()
    assert sorted(path.name for path in folder.iterdir()) == ["0.tif", "64.tif"]


@pytest.mark.parametrize("is_mask", [False, True])
def test_tiles_are_transparent_only_where_their_alpha_is_a_mask(analyst, here, is_mask):
    def tag_alpha(dataset):
        dataset.colorinterp = [*dataset.colorinterp[:3], ColorInterp.alpha]

    values = noise(4, "uint8", (32, 32))
    if is_mask:
        values[3] = np.tri(32) * 255
    write_raster(here / "pieces" / "a.tif", values, edit=tag_alpha)
    picture = drawn(show(analyst, here / "pieces"))
    np.testing.assert_array_equal(picture[..., 3], values[3] if is_mask else 255)
    np.testing.assert_array_equal(picture[-1, :, :3].T, values[:3, -1])


@pytest.mark.parametrize("kind", ["safe", "landsat", "hls"])
def test_downloaded_product_is_drawn_in_true_colour(analyst, here, kind):
    if kind == "landsat":
        path = pack(write_landsat(here / "scene"), "tar")
        reflectance = [(ground(code) + 8000) * 2.75e-5 - 0.2 for code in ("B4", "B3", "B2")]
    else:
        path = pack(write_safe(here), "zip") if kind == "safe" else write_hls(here / "scene")
        reflectance = [ground(code) / 1e4 for code in ("B04", "B03", "B02")]
    layer = show(analyst, path)
    assert (layer.width(), layer.height()) == (SIDE, SIDE)
    assert analyst.canvas.extent().contains(layer.extent())
    expected = 255 * (np.dstack(reflectance) / 0.3).clip(0, 1) ** (1 / 1.6)
    np.testing.assert_allclose(drawn(layer)[:20, :20, :3], expected[:20, :20], atol=6)
    assert not {"zip", "tar"} & set(analyst.build.form["output"].split("_"))
