"""Drafting labels in a block, and what a dataset makes of the drafts."""

import numpy as np
import pytest
import shapely
from qgis.core import (
    QgsEditorWidgetSetup,
    QgsProcessingFeatureSourceDefinition,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import Qt
from rasterio.features import rasterize

from patchmill import core
from patchmill.core.vector.drafts import ACCEPTED, BLOCK, DRAFT
from patchmill.processing_provider.bridge.features import to_shapely
from patchmill.ui.build_tab import sharing
from patchmill.ui.build_tab.new_layers import configure_class_field
from support.inputs import CRS, TRANSFORM, box, in_crs, write_raster, write_vectors
from support.running import make

LABELS = [box(10, 10, 30, 30), box(110, 30, 130, 50)]
# The second label drawn too large, two new objects, and one outside the block.
PREDICTED = [
    box(109, 29, 131, 51),
    box(140, 30, 160, 50),
    box(120, 70, 140, 90),
    box(40, 100, 60, 120),
]
NAMES = ["shed", "house", "shed", "house"]
BLOCK_BOX = 100, 20, 180, 100


def start(analyst, here, name="labels.gpkg", answer="everywhere", predictions=None, **columns):
    """Put the labels, in degrees, and predictions on the map, and go to the Draft page."""
    columns = columns or {"kind": ["house", "shed"]}
    path = write_vectors(here / name, in_crs(np.array(LABELS), "EPSG:4326"), "EPSG:4326", **columns)
    _, labels = analyst.add(here / "rgb.tif", path)
    analyst.settle()
    analyst.set(analyst.build.form, labels=labels, sampler__patch_size=200)
    analyst.answer(answer)
    predictions = predictions or write_vectors(here / "found.gpkg", PREDICTED, **{"class": NAMES})
    analyst.go_to(analyst.predict)
    analyst.predict.pages.setCurrentWidget(page := analyst.predict.draft)
    analyst.set(page.form, predictions=analyst.add(predictions)[0])
    return page, labels


def draw(analyst, left, top, right, bottom):
    analyst.click(analyst.predict.draft.rectangle_tool.toggle_button)
    analyst.drag(TRANSFORM * (left, top), TRANSFORM * (right, bottom))
    analyst.settle()


def press(analyst, button):
    analyst.click(button)
    analyst.settle()


def drafts_of(layer, field="kind", marks="pm_draft"):
    """Return the value and the bounds, in whole pixels, of each draft."""
    rows = []
    for feature in layer.getFeatures(f"{marks} = '{DRAFT}'"):
        shape = in_crs(to_shapely(feature.geometry()), CRS, layer.crs().authid())
        in_pixels = shapely.transform(shape, lambda xy: np.column_stack(~TRANSFORM * xy.T))
        rows.append((feature[field], tuple(round(edge) for edge in in_pixels.bounds)))
    return sorted(rows)


def run(analyst):
    analyst.go_to(analyst.build)
    analyst.run()
    (patch,) = core.open_dataset(analyst.review.table.folder, "all")
    analyst.go_to(analyst.predict)
    return patch["target"]


def samples(mask):
    """Return the values at an old label, a draft, the block's open ground, and outside it."""
    return [int(mask[row, col]) for col, row in ((120, 40), (150, 40), (170, 90), (50, 110))]


EXPECTED = [("house", (140, 30, 160, 50)), ("shed", (120, 70, 140, 90))]


@pytest.mark.parametrize("name", ["labels.gpkg", "labels.shp", "labels.geojson"])
def test_drafts_count_only_once_accepted(analyst, here, name):
    page, labels = start(analyst, here, name)
    fields = labels.fields().names()
    draw(analyst, *BLOCK_BOX)
    assert drafts_of(labels) == EXPECTED, page.message.message
    assert page.blocks.outlines.drafts.size() == 2
    assert samples(run(analyst)) == [2, 255, 255, 0]

    labels.undoStack().undo()
    analyst.settle()
    assert (labels.featureCount(), labels.fields().names()) == (2, fields)
    assert page.blocks.outlines.drafts.size() == 0
    labels.undoStack().redo()
    assert labels.commitChanges()
    keys = {"labels": {"path": name, "label_field": "kind"}, "sampler": {"patch_size": 200}}
    (patch,) = core.open_dataset(make(here, imagery="rgb.tif", **keys).folder, "all")
    assert samples(patch["target"]) == [2, 255, 255, 0]

    analyst.settle()
    press(analyst, page.blocks.accept_button)
    assert (labels.featureCount(), drafts_of(labels)) == (4, [])
    assert len(list(labels.getFeatures(f"pm_draft = '{ACCEPTED}'"))) == 2
    assert samples(run(analyst)) == [2, 1, 0, 0]


def test_accepting_adds_the_block_to_the_annotated_area_with_its_labels_saved(analyst, here):
    page, labels = start(analyst, here, answer="blocks")
    draw(analyst, *BLOCK_BOX)
    assert analyst.build.completeness.layer is None
    assert page.blocks.accept_button.text() == "Accept and Save"
    press(analyst, page.blocks.accept_button)
    labels.rollBack()
    assert samples(run(analyst)) == [2, 1, 0, 255]


def test_a_second_click_accepts_no_other_block(analyst, here):
    page, labels = start(analyst, here)
    draw(analyst, 30, 90, 70, 130)
    draw(analyst, *BLOCK_BOX)
    press(analyst, page.blocks.accept_button)
    assert not page.blocks.accept_button.isEnabled()
    assert drafts_of(labels) == [("house", (40, 100, 60, 120))]
    analyst.click_row(page.blocks.list, 0)
    press(analyst, page.blocks.accept_button)
    assert drafts_of(labels) == []


def test_the_magnet_snaps_a_drafted_block(analyst, here):
    page, labels = start(analyst, here, answer="blocks")
    analyst.go_to(analyst.build)
    analyst.set(analyst.build.form, sampler__patch_size=50, snap_blocks=True)
    analyst.settle()
    analyst.go_to(analyst.predict)
    draw(analyst, 110, 55, 160, 95)
    press(analyst, page.blocks.accept_button)
    blocks = analyst.build.completeness.layer
    (block,) = (to_shapely(feature.geometry()) for feature in blocks.getFeatures())
    assert (
        in_crs(block, CRS, blocks.crs().authid()).hausdorff_distance(box(100, 50, 150, 100)) < 0.01
    )
    assert labels.featureCount() == 3


def test_number_keys_work_after_a_click_on_a_block(analyst, here):
    page, labels = start(analyst, here)
    draw(analyst, *BLOCK_BOX)
    page.blocks.list.setFocus()
    analyst.canvas.setAttribute(Qt.WidgetAttribute.WA_UnderMouse)
    analyst.press(Qt.Key.Key_2, on=page.blocks.list)
    analyst.canvas.setAttribute(Qt.WidgetAttribute.WA_UnderMouse, False)
    assert labels.defaultValue(labels.fields().indexOf("kind")) == "shed"


def test_selections_and_saved_recipes_keep_the_drafts_unknown(analyst, here):
    _, labels = start(analyst, here)
    draw(analyst, *BLOCK_BOX)
    labels.selectByIds([1, 2])
    job = analyst.build.job()
    job.set_parameters(LABELS=QgsProcessingFeatureSourceDefinition(labels.id(), True))
    sharing.save_recipe(job, here / "job.yaml", here / "job_inputs")
    (patch,) = core.open_dataset(core.generate(core.load_recipe(here / "job.yaml")).folder, "all")
    assert samples(patch["target"]) == [2, 255, 255, 0]


@pytest.mark.parametrize("name", ["labels.gpkg", "labels.shp"])
def test_drafts_that_a_filter_hides_stay_unknown(analyst, here, name):
    page, labels = start(analyst, here, name)
    draw(analyst, *BLOCK_BOX)
    assert labels.commitChanges()
    assert labels.setSubsetString("pm_draft IS NULL")
    assert labels.featureCount() == 2
    assert samples(run(analyst)) == [2, 255, 255, 0]
    sharing.save_recipe(analyst.build.job(), here / "job.yaml", here / "job_inputs")
    copy = QgsVectorLayer(str(next(here.glob("job_inputs/*.gpkg"))))
    assert drafts_of(copy) == EXPECTED

    assert labels.setSubsetString("kind IN ('house', 'shed')")
    analyst.settle()
    press(analyst, page.blocks.accept_button)  # in the file, they are still drafts
    assert samples(run(analyst)) == [2, 1, 0, 0]


def test_a_class_map_gives_the_layers_codes_and_leaves_the_users_field_alone(analyst, here):
    ids = [1 + (name == "shed") for name in NAMES]
    classes = rasterize(zip(PREDICTED, ids, strict=True), (150, 200), transform=TRANSFORM)
    found = write_raster(here / "found.tif", classes.astype("uint8"))
    page, labels = start(analyst, here, predictions=found, code=[30, 40], pm_draft=["yes", "no"])
    value_map = {"map": [{"house": "30"}, {"shed": "40"}]}
    labels.setEditorWidgetSetup(1, QgsEditorWidgetSetup("ValueMap", value_map))
    analyst.set(analyst.build.form, field="code")
    draw(analyst, *BLOCK_BOX)
    assert "labels has no class '1', '2'. It has: house, shed" in page.message.message
    assert not labels.isModified()
    analyst.set(page.form, match="1=house, 2=shed")
    draw(analyst, *BLOCK_BOX)
    assert drafts_of(labels, "code", "pm_draft2") == [(30, EXPECTED[0][1]), (40, EXPECTED[1][1])]
    press(analyst, page.blocks.accept_button)
    assert [labels.getFeature(n)["pm_draft"] for n in (1, 2)] == ["yes", "no"]


def test_a_drafted_class_that_is_new_to_the_layer_joins_its_legend(analyst, here):
    page, labels = start(analyst, here)
    configure_class_field(labels, ["house", "shed"])
    labels.renderer().setClassAttribute("kind")
    analyst.set(page.form, match="shed=barn")
    draw(analyst, *BLOCK_BOX)
    assert [kind for kind, _ in drafts_of(labels)] == ["barn", "house"]
    assert [item.value() for item in labels.renderer().categories()] == ["house", "shed", "barn"]


def test_drafts_lie_on_the_imagery_after_the_labels_shift(analyst, here):
    page, labels = start(analyst, here)
    analyst.set(
        analyst.build.form, shift=[30, 0]
    )  # which takes the shed onto the second prediction
    draw(analyst, *BLOCK_BOX)
    assert drafts_of(labels) == [("shed", (79, 29, 101, 51)), ("shed", (90, 70, 110, 90))]
    press(analyst, page.blocks.accept_button)
    assert (run(analyst)[70:90, 120:140] == 2).all()


@pytest.mark.parametrize(("task", "right"), [("segmentation", 150), ("instance", 160)])
def test_a_block_clips_regions_but_not_objects_and_no_ground_is_drafted_twice(
    analyst, here, task, right
):
    page, labels = start(analyst, here)
    analyst.set(analyst.build.form, task=task)
    draw(analyst, 100, 20, 150, 60)
    ((_, bounds),) = first = drafts_of(labels)
    assert bounds == pytest.approx((140, 30, right, 50), abs=1)
    draw(analyst, 105, 25, 145, 55)
    assert "Accept or discard it first" in page.message.message
    draw(analyst, 145, 10, 180, 60)
    assert len(drafts_of(labels)) == (2 if task == "segmentation" else 1)
    press(analyst, page.blocks.discard_button)
    assert drafts_of(labels) == first
    assert len(list(labels.getFeatures(f"pm_draft = '{BLOCK}'"))) == 1


def test_layers_that_cannot_take_drafts_say_why(analyst, here):
    page, labels = start(analyst, here)
    labels.setReadOnly(True)
    draw(analyst, *BLOCK_BOX)
    assert page.message.message.startswith("labels cannot be edited. Save it as a GeoPackage")
    points = analyst.project.addMapLayer(QgsVectorLayer(f"Point?crs={CRS}", "trees", "memory"))
    analyst.set(analyst.build.form, labels=points)
    draw(analyst, *BLOCK_BOX)
    assert page.message.message == "Drafts are polygons, but trees holds points."
