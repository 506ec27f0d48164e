"""The Build tab on a small screen, and its folder of tiles on the map."""

import numpy as np
import pytest
import rasterio
from qgis.core import QgsCoordinateReferenceSystem, QgsMapRendererSequentialJob
from qgis.PyQt.QtCore import QPoint
from rasterio.windows import Window

from support.analyst import pause
from support.inputs import CRS


def is_in_view(widget):
    return widget.visibleRegion().boundingRect().height() == widget.height()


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
