"""Importing and evaluating in the Predict tab, and the scores in Review."""

import numpy as np
import pytest
import shapely
from qgis.core import QgsFeatureRequest, QgsRectangle, QgsRenderContext

from patchmill import core
from patchmill.core.install import private_packages
from support.analyst import until
from support.exports import FEATURES, KINDS, dataset, two_sites
from support.inputs import NORTH, WEST, on_map, write_raster, write_vectors


def press(analyst, button):
    analyst.click(button)
    analyst.settle()


def flawed(here):
    """Write the labels with every fourth one missed."""
    kept = [n for n in range(len(FEATURES)) if n % 4]
    shapes = on_map([FEATURES[n] for n in kept])
    return write_vectors(here / "found.gpkg", shapes, kind=[KINDS[n] for n in kept])


def evaluate(analyst, layer, **values):
    page = analyst.predict.evaluate
    analyst.go_to(analyst.predict)
    analyst.predict.pages.setCurrentWidget(page)
    analyst.set(page.form, predictions=layer, **values)
    press(analyst, page.run_button)
    return page


def colours_on_map(layer):
    renderer, context = layer.renderer().clone(), QgsRenderContext()
    renderer.startRender(context, layer.fields())
    colours = {}
    for feature in layer.getFeatures():
        context.expressionContext().setFeature(feature)
        colours[feature["name"]] = renderer.symbolForFeature(feature, context).color().getRgb()
    renderer.stopRender(context)
    return colours


@pytest.mark.parametrize(
    ("task", "make_dataset"),
    [("segmentation", two_sites), ("instance", dataset), ("classification", dataset)],
)
def test_review_sorts_and_colours_by_error(analyst, open_in_review, here, task, make_dataset):
    folder, review = open_in_review(make_dataset(here, task)), analyst.review
    assert not review.scores_bar.scores
    page = evaluate(analyst, analyst.add(flawed(here))[0], split="train")
    assert page.message.message == ""
    press(analyst, page.review_button)

    scores = core.evaluate(folder, here / "found.gpkg", split="train")
    errors = {name: e for name, e in scores["patch_errors"].items() if e is not None}
    listed = [review.table.names[patch] for patch in review.browser.gallery.patches]
    assert [errors[name] for name in listed[: len(errors)]] == sorted(errors.values())[::-1]
    colours = colours_on_map(review.map_layers.footprints)
    assert colours[listed[0]][:3] == (127, 0, 0)
    assert {name for name, colour in colours.items() if colour[:3] != (130,) * 3} == errors.keys()
    kinds = [feature["kind"] for feature in review.map_layers.mistakes.layer.getFeatures()]
    assert {"miss", "wrong_class"} & {*kinds}
    assert review.scores_bar.warning.message == ""


def test_the_gallery_shows_the_prediction_beside_the_label(analyst, open_in_review, here):
    open_in_review(dataset(here, "segmentation", sampler={"patch_size": 50}))
    press(analyst, evaluate(analyst, analyst.add(flawed(here))[0], split="all").review_button)
    review, gallery = analyst.review, analyst.review.browser.gallery

    def difference():
        image = gallery.thumbnail(int(gallery.patches[0])).toImage()
        side = image.height()
        assert image.width() == 2 * side + 2
        pixels = np.array([[image.pixel(x, y) for x in range(image.width())] for y in range(side)])
        return (pixels[:, :side] != pixels[:, -side:]).mean()

    worst = difference()
    analyst.set(review.browser.filters.form, order="error")
    assert difference() < 0.001 < 0.05 < worst
    analyst.set(review.form, predictions=False, mistakes=False)
    assert gallery.thumbnail(int(gallery.patches[0])).width() == gallery.thumbnail_size
    assert review.map_layers.mistakes.layer is None


def test_misses_lie_on_the_missed_labels(analyst, open_in_review, here):
    open_in_review(dataset(here, "segmentation"))
    press(analyst, evaluate(analyst, analyst.add(flawed(here))[0], split="all").review_button)
    layer = analyst.review.map_layers.mistakes.layer
    request = QgsFeatureRequest().setFilterExpression("kind = 'miss'")
    found = shapely.union_all(
        [shapely.from_wkt(f.geometry().asWkt()) for f in layer.getFeatures(request)]
    )
    missed = shapely.union_all(on_map(FEATURES[::4]))
    assert layer.crs().authid() == "EPSG:32631"
    assert (found & missed).area > 0.9 * found.area > 0


def test_the_map_moves_to_the_scored_patches_unless_it_shows_one(analyst, open_in_review, here):
    open_in_review(dataset(here, "segmentation"))
    page, canvas = evaluate(analyst, analyst.add(flawed(here))[0]), analyst.canvas
    canvas.setExtent(QgsRectangle(WEST + 5000, NORTH, WEST + 5100, NORTH + 100))
    press(analyst, page.review_button)
    mistakes = analyst.review.map_layers.mistakes.layer
    assert canvas.extent().contains(mistakes.extent())
    canvas.setExtent(next(mistakes.getFeatures()).geometry().boundingBox())
    chosen = canvas.extent()
    analyst.go_to(analyst.predict)
    press(analyst, page.review_button)
    assert canvas.extent() == chosen


def test_ground_without_a_prediction_can_be_left_out(analyst, open_in_review, here):
    folder = open_in_review(dataset(here, "segmentation"))
    first_patch = core.open_dataset(folder, "all")[0]["target"].astype("uint8")
    (layer,) = analyst.add(write_raster(here / "part.tif", first_patch))
    perfect = ">Accuracy</td><th align='right' style='white-space: pre'>1.000<"
    page = evaluate(analyst, layer, split="all")
    assert perfect not in page.scores.tables.text()
    assert "leave it out with 'Score only predicted ground'" in page.warning_label.message
    page.more.setCollapsed(False)
    analyst.settle()
    analyst.click(page.form.widget("predicted_only"))
    press(analyst, page.run_button)
    assert perfect in page.scores.tables.text()
    assert "is not scored" in page.warning_label.message


def test_pycocotools_is_offered_only_for_objects(analyst, open_in_review, here, monkeypatch):
    extra, installed = {"not_installed": "pycocotools"}, []

    def install(specs, *_):
        installed.extend(specs)
        del extra["not_installed"]

    monkeypatch.setitem(private_packages.EXTRAS, "evaluate", extra)
    monkeypatch.setattr(private_packages, "install", install)
    open_in_review(dataset(here, "segmentation"))
    page = evaluate(analyst, analyst.add(flawed(here))[0])
    assert (page.offer.isVisible(), page.scores.isVisible()) == (False, True)
    analyst.predict.dataset.choose(dataset(here, "instance"))
    analyst.settle()
    press(analyst, page.run_button)
    assert page.message.message.startswith("Install pycocotools first")
    press(analyst, page.offer.install_button)
    assert (installed, page.offer.isVisible()) == (["pycocotools"], False)
    press(analyst, page.run_button)
    assert ">AP50<" in page.scores.tables.text()


def test_review_says_when_the_scores_are_out_of_date(analyst, open_in_review, here):
    folder, review = open_in_review(dataset(here, "segmentation")), analyst.review
    press(analyst, evaluate(analyst, analyst.add(flawed(here))[0]).review_button)
    buttons, warning = review.browser.decision_bar.buttons, review.scores_bar.warning
    analyst.click_row(review.browser.gallery, 0)
    press(analyst, buttons["rejected"])
    assert "out of date: patches have been rejected" in warning.message

    core.evaluate(folder, here / "found.gpkg")  # as another program would
    until(lambda: not warning.message)
    assert len(review.scores_bar.scores.errors) == 3

    dataset(here, "segmentation", kinds=[KINDS[1], *KINDS[1:]], update=True)
    until(lambda: "out of date: the dataset has changed" in warning.message)


def test_review_notices_edited_predictions_but_not_a_saved_style(analyst, open_in_review, here):
    open_in_review(dataset(here, "segmentation"))
    (layer,), bar = analyst.add(flawed(here)), analyst.review.scores_bar
    press(analyst, evaluate(analyst, layer).review_button)
    layer.startEditing()
    layer.rollBack()
    layer.saveStyleToDatabase("red", "", True, "")
    bar.read_if_changed()
    analyst.settle()
    assert bar.warning.message == ""
    layer.startEditing()
    layer.deleteFeature(1)
    assert layer.commitChanges()
    until(lambda: "out of date: the predictions have changed" in bar.warning.message, 10)
    press(analyst, evaluate(analyst, layer).review_button)
    assert bar.warning.message == ""


def test_another_dataset_shows_nothing_of_the_scores(analyst, open_in_review, here):
    open_in_review(dataset(here, "segmentation"))
    press(analyst, evaluate(analyst, analyst.add(flawed(here))[0]).review_button)
    review = analyst.review
    review.picker.set(str(dataset(here, "detection")))
    analyst.settle()
    assert (review.form["colouring"], review.browser.gallery.scores) == ("split", None)
    assert (review.map_layers.mistakes.layer, review.scores_bar.isVisible()) == (None, False)
    analyst.go_to(analyst.predict)
    assert not analyst.predict.evaluate.review_button.isEnabled()


def test_unsaved_edits_count_and_unknown_classes_can_be_matched(analyst, open_in_review, here):
    open_in_review(dataset(here, "segmentation"))
    (layer,) = analyst.add(write_vectors(here / "found.gpkg", on_map(FEATURES), kind=KINDS))
    layer.startEditing()
    for feature in layer.getFeatures(QgsFeatureRequest().setFilterExpression("kind = 'house'")):
        layer.changeAttributeValue(feature.id(), layer.fields().indexOf("kind"), "<b>roof")
    page = evaluate(analyst, layer, split="all")
    assert "lacks: <b>roof" in page.message.message
    assert page.form.widget("match").isVisible()
    evaluate(analyst, layer, match="<b>roof=house")
    assert page.scores.summary.text().startswith("found on all: 20 patches")
    perfect = ">Mean IoU</td><th align='right' style='white-space: pre'>1.000<"
    assert perfect in page.scores.tables.text()
    layer.rollBack()


def test_imported_labels_are_styled_and_can_be_scored(analyst, open_in_review, here):
    labels = open_in_review(dataset(here, "detection")) / "labels"
    page = analyst.predict.importing
    analyst.predict.pages.setCurrentWidget(page)
    press(analyst, page.run_button)
    assert page.message.message.startswith("Choose the annotations")
    page.picker.set(f'"{labels}"')  # as Windows copies a path
    press(analyst, page.run_button)
    layer = analyst.predict.evaluate.layer_box.layer
    assert (layer.source(), layer.readOnly()) == (str(here / "labels.gpkg"), False)
    colours = {c.value(): c.symbol().color().getRgb() for c in layer.renderer().categories()[:-1]}
    assert colours == {name: (*rgb, 0) for name, rgb in analyst.review.class_colours.items()}

    scores = evaluate(analyst, {"folder": str(labels)}).scores
    assert ">AP50</td><th align='right' style='white-space: pre'>1.000<" in scores.tables.text()
