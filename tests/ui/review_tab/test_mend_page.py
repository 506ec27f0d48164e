"""The queue of suspected label faults, and their mends."""

import numpy as np
import pytest
import shapely
from qgis.core import QgsGeometry
from qgis.PyQt.QtCore import Qt

from patchmill.core.audit.findings import FindingKind
from patchmill.core.audit.label_fault import LabelFault
from patchmill.processing_provider.bridge.features import to_qgs_geometry, to_shapely
from support.analyst import CONTROL
from support.inputs import CRS, box, in_crs, write_vectors
from support.running import make

MISSING, SPURIOUS, WRONG = (
    FindingKind.MISSING_LABEL,
    FindingKind.SPURIOUS_LABEL,
    FindingKind.WRONG_CLASS,
)
HOUSES = [box(10 + 30 * n, 10, 30 + 30 * n, 30) for n in range(6)]
SHEDS = [box(10 + 30 * n, 60, 30 + 30 * n, 80) for n in range(6)]
UNLABELLED = box(100, 110, 120, 130)
KINDS = ["house"] * 6 + ["shed"] * 6


def open_labels(analyst, here, name="labels.gpkg", shapes=(*HOUSES, *SHEDS), kinds=KINDS, **keys):
    """Make a dataset outside QGIS from labels in degrees, and go to its Mend page."""
    in_degrees = in_crs(np.array(shapes), "EPSG:4326")
    path = write_vectors(here / name, in_degrees, "EPSG:4326", kind=kinds)
    labels = {"path": name, "label_field": "kind", **keys}
    folder = make(here, imagery="rgb.tif", labels=labels, sampler={"patch_size": 50}).folder
    _, layer = analyst.add(here / "rgb.tif", path)
    analyst.go_to(analyst.review)
    analyst.review.picker.set(str(folder))
    analyst.settle()
    analyst.review.pages.setCurrentWidget(analyst.review.mend)
    return analyst.review.mend, layer


def fault(kind, shape, feature_id=None, present=None, suggested=None):
    classes = {"present_class": present, "suggested_class": suggested}
    return LabelFault(kind, "", shape=shape, crs=CRS, score=1, feature_id=feature_id, **classes)


def key(analyst, name):
    analyst.press(getattr(Qt.Key, f"Key_{name}"), on=analyst.review.mend.queue.list)
    analyst.settle()


def kinds_at(layer, shape):
    point = in_crs(shape.centroid, "EPSG:4326")
    return [f["kind"] for f in layer.getFeatures() if to_shapely(f.geometry()).intersects(point)]


def test_faults_are_found_mended_dismissed_and_updated(analyst, here):
    page, labels = open_labels(analyst, here, shift=[4, 0])
    truth = [*HOUSES[1:], *SHEDS, UNLABELLED]
    on_imagery = shapely.transform(truth, lambda xy: np.add(xy, (4, 0)))
    names = ["house"] * 6 + ["shed"] * 6  # so the first shed is a house
    found = write_vectors(here / "found.gpkg", on_imagery, **{"class": names})
    page.layer_box.set_layer(analyst.add(found)[0])

    def find():
        analyst.click(page.run_button)
        analyst.settle()
        return sorted(item.kind.key for item in page.queue.faults)

    assert find() == ["missing_label", "spurious_label", "wrong_class"], page.message.message
    assert "half" in page.caution.text()
    assert not labels.isModified()
    for item in page.queue.faults:
        centre = analyst.canvas.center()
        assert item.shape.contains(shapely.Point(centre.x(), centre.y()))
        key(analyst, "D" if item.kind is SPURIOUS else "A")
    assert [kinds_at(labels, shape) for shape in (HOUSES[0], SHEDS[0])] == [["house"], ["house"]]
    added = in_crs(to_shapely(next(labels.getFeatures("$id < 0")).geometry()), CRS, "EPSG:4326")
    assert shapely.hausdorff_distance(added, UNLABELLED) < 0.6

    assert labels.commitChanges()
    analyst.settle()
    analyst.click(analyst.review.update_banner.update_button)
    analyst.settle()
    assert analyst.review.pages.currentWidget() is page
    assert page.queue.progress.text() == "0 to look at, 2 mended, 1 dismissed"
    assert find() == []


def test_undo_reopens_a_fault(analyst, here):
    page, labels = open_labels(analyst, here, classes={"house": "home", "shed": "hut"})
    queue = page.queue
    queue.set_faults(
        [fault(SPURIOUS, HOUSES[0], 1, "home"), fault(MISSING, UNLABELLED, suggested="hut")]
    )
    key(analyst, "N")
    key(analyst, "A")
    assert kinds_at(labels, UNLABELLED) == ["shed"]
    assert page.message.message.startswith("Save labels before you update")
    key(analyst, "D")
    assert "home" in (here / "out/review.json").read_text()
    for _ in range(2):
        analyst.press(Qt.Key.Key_Z, CONTROL, on=queue.list)
        analyst.settle()
    assert (queue.states, labels.featureCount()) == ({}, 12)
    assert "home" not in "".join(path.read_text() for path in here.glob("out/review.json"))
    labels.undoStack().redo()
    analyst.settle()
    assert queue.states == {1: "mended"}
    labels.rollBack()
    analyst.settle()
    assert queue.states == {}


@pytest.mark.parametrize("name", ["labels.shp", "labels.geojson"])
def test_a_mend_finds_its_feature_after_edits_and_new_ids(analyst, here, name):
    page, labels = open_labels(analyst, here, name)
    faults = [fault(SPURIOUS, HOUSES[n], n, "house") for n in (2, 0)]
    page.queue.set_faults([fault(WRONG, SHEDS[0], 6, "shed", "house"), *faults])
    labels.startEditing()
    labels.deleteFeature(0)
    assert labels.commitChanges()
    labels.reload()
    for _ in range(3):
        key(analyst, "A")
    assert "has no feature with this outline and class" in page.message.message
    assert [kinds_at(labels, shape) for shape in HOUSES[1:4]] == [["house"], [], ["house"]]
    assert [kinds_at(labels, shape) for shape in SHEDS[:2]] == [["house"], ["shed"]]


def test_a_mend_changes_only_its_part_and_follows_a_reshaped_feature(analyst, here):
    shapes = [shapely.MultiPolygon(HOUSES[:3]), shapely.MultiPolygon(SHEDS[:1])]
    page, labels = open_labels(analyst, here, shapes=shapes, kinds=["house", "shed"])
    labels.startEditing()
    larger = to_qgs_geometry(in_crs(shapely.MultiPolygon([SHEDS[0].buffer(3)]), "EPSG:4326"))
    labels.changeGeometry(2, QgsGeometry(larger))
    page.queue.set_faults(
        [
            fault(SPURIOUS, HOUSES[0], 1, "house"),
            fault(WRONG, HOUSES[2], 1, "house", "shed"),
            fault(SPURIOUS, SHEDS[0], 2, "shed"),
            fault(MISSING, HOUSES[1], suggested="house"),
        ]
    )
    for _ in range(4):
        key(analyst, "A")
    assert page.message.message == "labels has a label here by now."
    assert labels.commitChanges()
    found = [kinds_at(labels, shape) for shape in (*HOUSES[:3], SHEDS[0])]
    assert found == [[], ["house"], ["shed"], []]


def test_points_are_mended_as_points(analyst, here):
    points = shapely.centroid([*HOUSES, *SHEDS])
    page, labels = open_labels(analyst, here, shapes=points, buffer={"point": 8})
    spurious = fault(SPURIOUS, points[1].buffer(4), None, "house")
    page.queue.set_faults([spurious, fault(MISSING, UNLABELLED, suggested="shed")])
    key(analyst, "A")
    key(analyst, "A")
    now = [in_crs(to_shapely(f.geometry()), CRS, "EPSG:4326") for f in labels.getFeatures()]
    assert len(now) == 12
    assert shapely.distance(now, points[1]).min() > 20
    assert shapely.distance(now, UNLABELLED.centroid).min() < 0.01


def test_a_layer_that_is_locked_or_absent_is_named(analyst, here):
    page, labels = open_labels(analyst, here)
    page.queue.set_faults([fault(SPURIOUS, HOUSES[0], 1, "house")])
    labels.setReadOnly(True)
    key(analyst, "A")
    assert page.message.message.startswith("labels cannot be edited.")
    analyst.project.removeMapLayer(labels.id())
    key(analyst, "A")
    assert page.message.message == "Add the labels, labels.gpkg, to the map first."
