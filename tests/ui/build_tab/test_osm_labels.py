"""Labels from OpenStreetMap in the dock."""

from patchmill.core.labels.osm.settings import CREDIT
from patchmill.ui.build_tab import sharing
from patchmill.ui.build_tab.load_recipe import load_recipe
from support.analyst import until
from support.inputs import box, write_vectors
from support.overpass import square
from support.running import make, manifest, patchmill, write_recipe
from support.server import Response
from support.sites import write_images


def start_fetch(analyst, *toggled, **values):
    osm = analyst.build.labels.osm
    analyst.click(osm.button)
    for kind in toggled:
        analyst.click(osm.dialog.kinds[kind])
    analyst.set(osm.dialog.form, **values)
    analyst.click(osm.dialog.fetch_button)
    return osm


def wait_for(analyst, osm):
    until(lambda: not osm.runner.is_busy)
    analyst.settle()


def test_fetched_layer_can_be_edited_and_used_as_labels(ready, overpass, here):
    wait_for(ready, osm := start_fetch(ready, "roads"))
    build, layer = ready.build, ready.build.labels.box.layer
    assert (layer.name(), build.form["field"]) == ("osm_labels", "class")
    assert build.labels.table.classes.class_names == ["building", "road"]
    assert "building 4, road 3" in osm.message.message

    assert layer.startEditing()
    assert layer.deleteFeature(1)
    ready.answer("everywhere")
    ready.run()
    assert manifest(build.output.folder)["patchmill"]["credits"] == [CREDIT]
    sharing.save_recipe(build.job(), here / "saved.yaml", here / "copies")
    patchmill("generate", here / "saved.yaml", "--overwrite")
    assert manifest(build.output.folder)["patchmill"]["credits"] == [CREDIT]
    assert layer.commitChanges()


def test_fetch_can_fail_or_be_cancelled(ready, overpass, here):
    overpass.fail("", Response(404), 1)
    wait_for(
        ready, osm := start_fetch(ready, OVERPASS_URL=f"{overpass.url}/s3cret/api/interpreter")
    )
    assert "HTTP 404" in osm.message.message
    assert osm.message.isVisible()
    assert "s3cret" not in osm.message.message + repr(ready.build.state())

    overpass.fail("", Response(200, b"{}", sent=1, stalls=True))
    start_fetch(ready)
    until(lambda: len(overpass.log) == 2)
    ready.click(osm.runner.cancel_button)
    wait_for(ready, osm)
    assert not osm.isVisible()
    assert ready.build.labels.box.layer is ready.buildings
    assert not list(here.glob("osm_labels*"))


def test_dialog_reports_missing_or_invalid_input(analyst, overpass, here):
    dialog = start_fetch(analyst).dialog
    assert "Choose an area" in dialog.error_label.message
    analyst.add(here / "rgb.tif")
    for values, message in (({"TAGS": "pools"}, "is not a tag"), ({"DATE": "May"}, "YYYY-MM-DD")):
        analyst.set(dialog.form, **{"TAGS": None} | values)
        analyst.click(dialog.fetch_button)
        assert message in dialog.error_label.message
    assert dialog.isVisible()
    assert overpass.log == []


def test_recipe_with_osm_is_loaded_and_run(ready, overpass, here):
    osm = overpass.osm({"road": {"highway": "*"}, "building": {"building": "*"}})
    keys = {"imagery": "rgb.tif", "labels": {"osm": osm, "buffer": {"line": 3}}}
    load_recipe(ready.build, write_recipe(here, keys))
    ready.run()
    make(here, "direct", **keys)
    from_dock, direct = manifest(here / "out"), manifest(here / "direct")
    assert (from_dock["target"], from_dock["patches"]) == (direct["target"], direct["patches"])

    ready.go_to(ready.build)
    load_recipe(ready.build, here / "direct/recipe.yaml")
    ready.build.output.choose(here / "again")
    ready.run()
    assert manifest(here / "again")["patchmill"]["credits"] == [CREDIT]


def test_scattered_sites_get_their_labels_and_none_between(analyst, overpass, here):
    _, far = (overpass.way(square(x, 5, x + 9, 14), building="yes") for x in (20_000, 40_005))

    def fetch_distant_ids():
        earlier = analyst.build.labels.box.layer
        wait_for(analyst, start_fetch(analyst))
        assert analyst.build.labels.box.layer is not earlier
        features = analyst.build.labels.box.layer.getFeatures()
        return [f["osm_id"] for f in features if f.geometry().centroid().asPoint().x() > 3.1]

    analyst.add(*write_images(here / "images", a=0, b=40_000))
    analyst.settle()
    analyst.click(analyst.build.form.widget("similar_images"))
    assert fetch_distant_ids() == [f"way/{far}"]

    analyst.build.imagery.box.choose_folder(str(here / "images"))
    assert fetch_distant_ids() == [f"way/{far}"]

    # The building lies in a corner of the second square, beyond the margin around its point.
    centres = [box(x, 0, x + 800, 800).centroid for x in (0, 40_000)]
    (plots,) = analyst.add(write_vectors(here / "plots.gpkg", centres))
    analyst.set(analyst.area.form, kind="layer", layer=plots, as_sites=True, site_size=800)
    assert fetch_distant_ids() == [f"way/{far}"]
