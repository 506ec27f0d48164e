"""Raster inputs in the dock: alpha bands, and label rasters that are RGB or remote."""

import numpy as np
import pytest
from qgis.core import QgsSettings

from patchmill import core
from support.inputs import noise, write_raster
from support.remote import FileServer
from support.server import Response, Server


def run(analyst):
    analyst.set(analyst.build.form, sampler__patch_size=32)
    analyst.answer("everywhere")
    analyst.run()
    assert analyst.tabs.currentWidget() is analyst.review, analyst.build.footer.message.message
    return core.open_dataset(analyst.review.table.manifest.folder)


@pytest.mark.parametrize(("fourth", "count"), [(255, 3), (noise(1, seed=1)[0], 4)])
def test_all_bands_excludes_alpha_unless_it_holds_data(analyst, here, fourth, count):
    values = noise(4)
    values[3] = fourth
    path = write_raster(here / "a.tif", values, photometric="RGB", alpha="YES")
    analyst.add(path, here / "buildings.geojson")
    analyst.settle()
    assert analyst.build.form.widget("bands").currentText() == f"All {count}"
    np.testing.assert_array_equal(run(analyst)[0]["image"], values[:count, :32, :32])


def test_rgb_label_raster_gives_a_class_per_colour(analyst, here):
    stripes = np.indices((150, 200))[0] // 11 % 3
    colours = np.array([(0, 0, 0), (255, 0, 0), (255, 255, 255)], "uint8")
    analyst.add(here / "rgb.tif")
    analyst.settle()
    analyst.build.imagery.box.is_users_choice = True
    (layer,) = analyst.add(write_raster(here / "a.tif", colours[stripes].transpose(2, 0, 1)))
    analyst.set(analyst.build.form, labels=layer.id())
    dataset = run(analyst)
    names = [dataset.classes.get(n) for n in dataset[0]["target"][[11, 22], 0].tolist()]
    assert names == ["#ff0000", "#ffffff"]
    assert not dataset[0]["target"][:11].any()


@pytest.fixture
def remote_labels(analyst, here, monkeypatch):
    """Yield a label layer on a server that refuses every direct request."""
    _, layer = analyst.add(here / "rgb.tif", here / "cover.tif")
    analyst.set(analyst.build.form, labels="")
    with Server({"/": lambda _: Response(403)}) as server:
        # Only the plugin sees the URL: GDAL would block this process while its server must answer.
        monkeypatch.setattr(layer, "source", lambda: f"/vsicurl/{server.url}/cover.tif")
        yield layer


def test_remote_label_raster_is_counted_through_the_qgis_proxy(analyst, here, remote_labels):
    settings = QgsSettings()
    with FileServer(here) as proxy:
        values = {"Enabled": True, "Type": "HttpProxy", "Host": "127.0.0.1"}
        for key, value in (values | {"Port": proxy.server_port}).items():
            settings.setValue(f"proxy/proxy{key}", value)
        try:
            analyst.set(analyst.build.form, labels=remote_labels)
        finally:
            settings.remove("proxy")
    assert analyst.build.labels.count_error.message == ""
    assert {"10", "20", "30"} <= set(analyst.build.labels.table.classes.values)


def test_failure_to_count_a_label_raster_is_shown(analyst, remote_labels):
    analyst.set(analyst.build.form, labels=remote_labels)
    error = analyst.build.labels.count_error
    assert error.message.startswith("The classes cannot be listed.")
    assert "403" in error.message
    analyst.set(analyst.build.form, labels="")
    assert error.message == ""
