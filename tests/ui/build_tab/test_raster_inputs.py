"""The dock reads alpha bands and RGB label rasters as a recipe does."""

import numpy as np
import pytest

from patchmill import core
from support.inputs import noise, write_raster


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
