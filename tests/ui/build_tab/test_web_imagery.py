"""Tiles, web layers and groups in the Build tab."""

import shlex
import shutil

import pytest
from qgis.core import QgsCoordinateReferenceSystem, QgsGeometry, QgsRasterLayer, QgsRectangle
from qgis.PyQt.QtWidgets import QApplication

from patchmill.ui.build_tab.load_recipe import load_recipe
from support.map_services import PIXEL, MapServer, write_positions, xyz_layer
from support.running import all_bytes, make, manifest, qgis_command, run
from support.tiles import TileServer, assert_in_place, region

KEY = "k3yK3Yk3y"
AREA = region(30.5, 40.5, 999.5, 699.5)


@pytest.fixture
def tiles():
    with TileServer() as server:
        yield server


def choose_imagery(analyst, layer):
    analyst.project.addMapLayer(layer)
    analyst.canvas.freeze()  # so that the canvas requests no tiles
    box = QgsGeometry.fromRect(QgsRectangle(*AREA.values()))
    analyst.area.set_shape(box, QgsCoordinateReferenceSystem("EPSG:4326"))
    analyst.settle()
    analyst.set(analyst.build.form, imagery=layer)
    return analyst.build.form


def test_pixel_size_sets_zoom_and_preview_counts_tiles(analyst, tiles):
    keys = {"url": f"{tiles.template}?k={KEY}", "username": "me", "password": KEY}
    form = choose_imagery(analyst, xyz_layer(tiles, tilePixelRatio=1, **keys))
    assert [form.is_shown(name) for name in ("zoom", "bands", "stretch")] == [True, False, False]
    analyst.set(form, pixel_size=0.7)
    assert form.widget("zoom").currentText() == "Automatic: 17"
    assert "4 tiles at zoom 17" in analyst.build.footer.summary.text()
    analyst.set(form, zoom=18)
    assert "12 tiles at zoom 18" in analyst.build.footer.summary.text()
    assert not form.is_shown("pixel_size")
    analyst.run()
    assert_in_place(analyst.build.output.folder)
    assert KEY not in str(analyst.build.state()) + str(all_bytes(analyst.build.output.folder))


def test_command_for_a_web_layer_needs_the_project_and_holds_no_key(analyst, here):
    with MapServer(here, KEY) as server:
        form = choose_imagery(analyst, server.layer())
        assert not form.is_shown("as_shown")
        analyst.set(form, pixel_size=PIXEL)
        analyst.run()
        expected, copy = (
            all_bytes(analyst.build.output.folder),
            analyst.build.footer.menu.actions()[2],
        )
        analyst.go_to(analyst.build)
        copy.trigger()
        assert "Save the project first" in analyst.build.footer.message.text()
        analyst.project.write(str(here / "map.qgs"))
        copy.trigger()
        command = QApplication.clipboard().text()
        assert KEY not in command
        server.log.clear()
        shutil.rmtree(analyst.build.output.folder)  # or the command would find nothing to update
        run(*qgis_command("")[:2], *shlex.split(command))
        assert server.requests("GetMap")
    assert all_bytes(analyst.build.output.folder) == expected


def test_layer_group_can_be_chosen_watched_and_loaded_from_recipe(analyst, here):
    group, form = analyst.project.layerTreeRoot().addGroup("Base"), analyst.build.form
    layer = QgsRasterLayer(str(write_positions(here / "p.tif")), "Ortho")
    group.addLayer(analyst.project.addMapLayer(layer, False))
    analyst.settle()
    box = analyst.build.imagery.box
    box.setCurrentIndex(box.findText("Group: Base"))
    analyst.run()
    folder = analyst.build.output.folder
    assert manifest(folder)["sources"][0]["product_id"] == "Base"
    assert_in_place(folder)

    analyst.go_to(analyst.build)
    group.children()[0].setItemVisibilityChecked(False)
    analyst.settle()
    assert "shows no layer" in analyst.build.imagery.message.text()
    analyst.set(form, imagery=layer)
    load_recipe(analyst.build, folder / "recipe.yaml")
    assert (form["imagery"], form["yaml"]) == ({"group": "Base"}, "")


def test_xyz_recipe_loads_as_layer_and_gives_same_dataset(analyst, here, tiles):
    keys = {"region": AREA, "imagery": tiles.imagery(), "sampler": {"patch_size": 300}}
    expected = all_bytes(make(here, **keys).folder)
    analyst.canvas.freeze()
    load_recipe(analyst.build, (here / "out.yaml").rename(here / "tiles.yaml"))
    analyst.settle()
    analyst.build.output.choose(here / "again")
    analyst.run()
    assert (analyst.build.form["zoom"], analyst.build.form["yaml"]) == (18, "")
    again = all_bytes(here / "again")
    assert {k: v for k, v in again.items() if ".png" in k} == {
        k: v for k, v in expected.items() if ".png" in k
    }
