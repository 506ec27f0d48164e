"""A collection in the Review tab."""

import numpy as np
import pytest
import rasterio
import shapely
from qgis.core import QgsCoordinateReferenceSystem, QgsGeometry, QgsPointXY
from qgis.PyQt.QtCore import Qt

from patchmill import core
from support.analyst import CONTROL
from support.inputs import CRS, NORTH, WEST, in_crs
from support.running import all_bytes, edit_json
from support.sites import FIRST, SECOND, make_site, run_cli, splits_of

CLOUDY = {"name": "cloudy", "reason": "every scene is <cloudy>", "outline": None}


def open_collection(analyst, here, monkeypatch, failed=(), **keys):
    """Open three sites: `a` and `c` are in one zone on different grids, and `b` has other IDs."""
    monkeypatch.chdir(here)
    make_site(here / "a", FIRST, 0, **keys)
    make_site(here / "b", SECOND, 1, crs="EPSG:32632", **keys)
    make_site(here / "c", SECOND, 2, corner=(WEST + 200.25, NORTH - 70.5), **keys)
    run_cli("merge", "all", "a", "b", "c", "--test-ratio", 0.33, "--val-ratio", 0.5)
    edit_json(here / "all/collection.json", lambda listing: listing.update(failed=list(failed)))
    analyst.canvas.setDestinationCrs(QgsCoordinateReferenceSystem(CRS))
    analyst.go_to(analyst.review)
    analyst.review.picker.set(str(here / "all"))
    analyst.settle()
    return analyst.review


def outline(item):
    return shapely.box(
        *rasterio.transform.array_bounds(32, 32, rasterio.Affine(*item["transform"]))
    )


def map_splits(review):
    features = review.map_layers.footprints.getFeatures()
    return {f["name"]: f["split"] for f in features if f["split"] and f["status"] != "rejected"}


def test_decisions_and_undo_reach_every_site(analyst, here, monkeypatch):
    review = open_collection(analyst, here, monkeypatch, sampler={"stride": 16})
    gallery, before, files = review.browser.gallery, splits_of(), all_bytes(here / "b")
    assert map_splits(review) == before
    analyst.set(review.browser.filters.form, site=1)
    names = gallery.model().stringList()
    assert names == [name for name in review.table.names if name.startswith("b__")]
    to, key = ("val", Qt.Key.Key_2) if before[names[0]] != "val" else ("test", Qt.Key.Key_3)
    analyst.click_row(gallery, 0)
    analyst.press(key, on=gallery)
    analyst.click_row(gallery, len(names) - 1)
    analyst.press(Qt.Key.Key_X, on=gallery)
    analyst.settle()
    after = splits_of()
    assert (after[names[0]], names[1] in after, names[-1] in after) == (to, False, False)
    assert map_splits(review) == after
    for _ in range(2):
        analyst.press(Qt.Key.Key_Z, CONTROL, on=gallery)
    analyst.settle()
    assert (map_splits(review), all_bytes(here / "b")) == (before, files)

    run_cli("review", "c", "--reject", "patch_0000000")  # the site on its own
    review._reopen_if_changed()
    analyst.settle()
    assert review.table.status(review.table.names.index("c__patch_0000000.png")) == "rejected"


def test_images_and_masks_of_all_sites_lie_in_place_on_a_few_layers(analyst, here, monkeypatch):
    review = open_collection(analyst, here, monkeypatch)
    analyst.set(review.form, targets=True, images=True)
    layers = review.map_layers
    assert len(layers.target_layers.layers) == len(layers.image_layers.layers) == 2
    footprints = {f["name"]: f.geometry().asWkt() for f in layers.footprints.getFeatures()}
    rows, cols = np.indices((32, 32)).reshape(2, -1)
    for item in core.open_dataset(here / "all"):
        on_map = in_crs(shapely.from_wkt(footprints[item["name"]]), item["crs"], "EPSG:4326")
        assert on_map.hausdorff_distance(outline(item)) < 1e-3
        xs, ys = rasterio.Affine(*item["transform"]) * (cols + 0.1, rows + 0.9)
        images = np.maximum(item["image"], 1)  # 0 is transparent
        for overlay, expected in (
            (layers.target_layers, item["target"]),
            (layers.image_layers, images),
        ):
            (layer,) = (x for x in overlay.layers if x.crs().authid() == item["crs"])
            with rasterio.open(layer.source()) as mosaic:
                values = mosaic.read()[
                    (slice(None), *rasterio.transform.rowcol(mosaic.transform, xs, ys))
                ]
            np.testing.assert_array_equal(values.reshape(expected.shape), expected)
    analyst.set(review.browser.filters.form, site=1)
    assert [layer.crs().authid() for layer in layers.target_layers.layers] == ["EPSG:32632"]


def test_boxes_have_common_classes_and_failed_sites_are_shown(analyst, here, monkeypatch):
    place = shapely.box(WEST + 5000, NORTH, WEST + 5100, NORTH + 100)
    ring = shapely.get_coordinates(in_crs(place, "EPSG:4326")).tolist()
    failed = [CLOUDY | {"outline": ring}, CLOUDY | {"name": "damaged"}]
    review = open_collection(analyst, here, monkeypatch, failed, task="detection")
    analyst.set(review.form, targets=True)
    assert [f["class"] for f in review.map_layers.targets.getFeatures()] == FIRST + SECOND * 2
    assert review.message.message.startswith("Sites without patches: 2.")
    (layer,) = analyst.project.mapLayersByName("Sites without patches")
    assert [f.attributes() for f in layer.getFeatures()] == [["cloudy", CLOUDY["reason"]]]

    review.pages.setCurrentWidget(review.sites)
    analyst.click_row(review.sites.tree, 0)
    assert review.sites.detail.message == f"cloudy: {CLOUDY['reason']}"
    view = analyst.canvas.extent()
    assert list(view.center()) == pytest.approx(place.centroid.coords[0], abs=1)
    assert view.width() < 1000


def test_audit_and_export_take_the_collection(analyst, here, monkeypatch):
    review = open_collection(analyst, here, monkeypatch)
    review.pages.setCurrentWidget(review.audit)
    analyst.click(review.audit.run_button)
    analyst.settle()
    assert "0 of 4 test patches touch a train patch" in review.audit.summary.text()
    tree = review.audit.tree
    tree.setCurrentItem(tree.topLevelItem(0).child(0))
    selected = review.map_layers.footprints.selectedFeatures()[0].geometry().centroid()
    point = in_crs(shapely.from_wkt(selected.asWkt()), CRS, "EPSG:4326")
    assert QgsGeometry.fromRect(analyst.canvas.extent()).contains(QgsPointXY(point.x, point.y))

    review.pages.setCurrentIndex(review.pages.count() - 1)
    analyst.click(review.export.run_button)
    analyst.settle()
    assert "12 patches" in review.export.message.message
