"""Land cover and heights from a catalogue, in the dock and the algorithms."""

import numpy as np
import pytest
from qgis.core import QgsCoordinateReferenceSystem, QgsProcessingException, QgsRectangle
from qgis.PyQt.QtCore import Qt
from rasterio import Affine

from patchmill import core
from patchmill.core.sources.products.settings import CogImagery
from patchmill.ui.build_tab.load_recipe import load_recipe
from support import scenes
from support.running import manifest
from support.stac_layers import DEM, IO, WORLDCOVER

AREA = scenes.pixels(200, 140, 400, 300)


@pytest.fixture
def viewer(analyst, layers, stac, monkeypatch):
    """Return the simulated user with an empty map, whose view is the area."""
    monkeypatch.setattr(CogImagery, "default_catalog", stac.stub_catalogue)
    crs = QgsCoordinateReferenceSystem(scenes.CRS)
    analyst.project.setCrs(crs)
    analyst.canvas.setDestinationCrs(crs)
    analyst.canvas.setExtent(QgsRectangle(*AREA.bounds))
    analyst.set(analyst.build.form, sampler__patch_size=64)
    return analyst


def pick(analyst, name, title):
    box = analyst.build.form.widget(name)
    assert box.isVisible()
    assert box.findText(title) >= 0
    box.setCurrentIndex(box.findText(title))
    analyst.settle()


def add_flat_dem(layers):
    values, transform = (
        np.full((1, 360, 720), 250, "float32"),
        Affine(1 / 360, 0, 14, 0, -1 / 360, 47),
    )
    layers.add(DEM, "N46", None, values, "EPSG:4326", transform)


def test_an_area_is_enough_for_a_land_cover_dataset(viewer, layers, stac):
    for year in (2020, 2021):
        layers.add_cover(WORLDCOVER, year)
        scenes.sentinel(stac, f"{year}-01-15")  # clearer, but in winter
        scenes.sentinel(stac, f"{year}-07-01", clouds=[np.s_[200:240, 280:320]])
    tab, table = viewer.build, viewer.build.labels.table
    pick(viewer, "labels", "Online: ESA WorldCover")
    assert "needs an area" in tab.footer.message.message
    viewer.click(viewer.area.view_button)
    viewer.settle()
    assert table.classes.class_names == [
        "Tree cover",
        "Cropland",
        "Built-up",
        "Permanent water bodies",
    ]
    assert table.classes.colours_by_name()["Tree cover"] == (0, 100, 0)

    pick(viewer, "label_year", "2020")
    table.view.item(1, 0).setCheckState(Qt.CheckState.Unchecked)
    viewer.run()
    written = manifest(tab.output.folder)
    assert written["sources"][0]["product_id"] == "S2A_33TWM_20200701_0_L2A"
    assert written["target"]["labels"]["fingerprint"]["stac"]["year"] == 2020
    assert list(written["target"]["class_map"].values()) == [10, 50, 80]
    found = {
        int(n) for patch in core.open_dataset(tab.output.folder) for n in np.unique(patch["target"])
    }
    assert found == {10, 50, 80, 255}
    patches = list(core.open_dataset(tab.output.folder))
    under_cloud = np.concatenate([p["target"][np.isnan(p["image"][0])] for p in patches])
    assert under_cloud.tolist() == [255] * 40 * 40

    viewer.go_to(tab)
    job, state = tab.job().values(), tab.state()
    tab.restore({})
    tab.restore(state)
    viewer.settle()
    assert tab.job().values() == job
    load_recipe(tab, tab.output.folder / "recipe.yaml")
    viewer.settle()
    assert (tab.form["labels"], tab.form["label_year"]) == ({"collection": WORLDCOVER}, 2020)
    assert table.classes.class_names == ["Tree cover", "Built-up", "Permanent water bodies"]


def test_naip_is_of_a_year_that_the_labels_have(viewer, layers):
    layers.add_cover(WORLDCOVER, 2021)
    transform = Affine(10, 0, scenes.WEST, 0, -10, scenes.NORTH)
    for year in (2021, 2023):
        layers.add(
            "naip", f"m_{year}", year, np.full((4, 600, 600), 9, "uint8"), scenes.CRS, transform
        )
    add_flat_dem(layers)
    viewer.click(viewer.area.view_button)
    pick(viewer, "labels", "Online: ESA WorldCover")
    pick(viewer, "label_imagery", "NAIP, online (USA)")
    viewer.set(viewer.build.form, more_collections=[DEM])
    viewer.run()
    folder = viewer.build.output.folder
    titles = [source["product_id"] for source in manifest(folder)["sources"]]
    assert titles == ["NAIP aerial imagery 2021", "Copernicus DEM"]
    assert core.open_dataset(folder)[0]["image"][:, 0, 0].tolist() == [9, 9, 9, 9, 250]


def test_each_task_lists_the_collections_that_it_can_use(viewer):
    tab, box = viewer.build, viewer.build.labels.box
    for task, count in (("regression", 1), ("detection", 0), ("change", 3), ("segmentation", 3)):
        viewer.set(tab.form, task=task)
        assert len(box.additionalItems()) == count
    pick(viewer, "labels", "Online: ESA WorldCover")
    viewer.set(tab.form, task="detection")
    assert "cannot be the labels of this task" in tab.labels.message.message


@pytest.mark.usefixtures("analyst")
def test_algorithms_take_a_collection(layers, here):
    from qgis import processing

    def run(task, **parameters):
        parameters |= {"IMAGERY": str(image), "PATCH_SIZE": 300, "OUTPUT": str(here / task)}
        return core.open_dataset(processing.run(f"patchmill:{task}", parameters)["OUTPUT"])

    image = layers.add_cover(IO, 2018)[0]
    later = layers.add_cover(IO, 2022)[0]
    add_flat_dem(layers)
    with pytest.raises(QgsProcessingException, match="Choose one as LABEL_YEAR"):
        run("segmentation", LABEL_COLLECTION=IO)
    run("segmentation", LABEL_COLLECTION=IO, LABEL_YEAR=2018, CLASSES=["1", "", "2", "forest"])
    assert manifest(here / "segmentation")["target"]["class_map"] == {"Water": 1, "forest": 2}
    assert np.nanmax(run("regression", LABEL_COLLECTION=DEM)[0]["target"]) == 250
    years = {"LABEL_YEAR": 2018, "LABEL_YEAR_AFTER": 2022}
    pair = run("change", IMAGERY_AFTER=str(later), LABEL_COLLECTION=IO, **years)[0]
    assert set(np.unique(pair["target"])) == {0, 1, 255}
