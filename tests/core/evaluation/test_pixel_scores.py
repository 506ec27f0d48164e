"""Scores of masks, patch classes and regression, beside scikit-learn's."""

import json

import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image
from pyogrio import raw
from rasterio import Affine
from rasterio.features import rasterize
from rasterio.vrt import WarpedVRT
from sklearn import metrics

from patchmill import core
from patchmill.core.evaluation.intervals import bootstrap
from patchmill.core.evaluation.stored import StoredEvaluation
from patchmill.core.host import Host
from patchmill.core.merge.run import merge
from patchmill.core.review.table import PatchTable
from support.exports import FEATURES, KINDS, dataset, sources
from support.inputs import (
    CLASSES,
    HEIGHT,
    TRANSFORM,
    WIDTH,
    box,
    in_crs,
    on_map,
    write_raster,
    write_vectors,
)
from support.running import make, patchmill

NAMES = ["background", *CLASSES]
TRUTH = rasterize(
    [(shape, NAMES.index(kind)) for shape, kind in zip(FEATURES, KINDS, strict=True)],
    (HEIGHT, WIDTH),
    dtype="uint8",
)
GUESS = np.roll(TRUTH, (2, 3), (0, 1))


def on_ground(folder, split, values):
    """Return the label and the value of each known pixel of a split, once."""
    labels = np.full((HEIGHT + 64, WIDTH + 64), np.nan)
    for item in core.open_dataset(folder, split):
        col, row = map(round, ~TRANSFORM * tuple(item["transform"][[2, 5]]))
        size = len(item["target"])
        labels[row : row + size, col : col + size] = item["target"]
    labels = labels[:HEIGHT, :WIDTH]
    is_known = np.isfinite(labels) & (labels != 255)
    return labels[is_known], values[is_known]


def assert_as_sklearn(scores, labels, predicted):
    ids = range(len(scores["classes"]))
    assert scores["confusion"] == metrics.confusion_matrix(labels, predicted, labels=ids).tolist()
    for key, metric in {
        "iou": metrics.jaccard_score,
        "f1": metrics.f1_score,
        "users_accuracy": metrics.precision_score,
        "producers_accuracy": metrics.recall_score,
    }.items():
        expected = metric(labels, predicted, average=None, labels=ids, zero_division=0)
        assert [value or 0 for value in scores[key].values()] == pytest.approx(expected)
    mean_iou = metrics.jaccard_score(labels, predicted, average="macro")
    assert scores["mean_iou"] == pytest.approx(mean_iou)
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(labels, predicted))


@pytest.mark.parametrize("stride", [48, 20])
def test_known_ground_of_unrejected_patches_counts_once(here, stride):
    labels = {"path": "segmentation.gpkg", "label_field": "kind", "annotated_area": "done.geojson"}
    sampler = {"patch_size": 48, "stride": stride}
    folder = dataset(here, "segmentation", labels=labels, sampler=sampler)
    path = write_raster(here / "guess.tif", GUESS)
    before = core.evaluate(folder, path, "train")
    patchmill("review", folder, "--reject", next(iter(before["patch_errors"])))

    scores = core.evaluate(folder, path, "train")

    assert scores["patches"] == before["patches"] - 1
    assert_as_sklearn(scores, *on_ground(folder, "train", GUESS))
    assert (scores["coverage"], scores["warnings"]) == (1, [])


def test_every_form_of_one_prediction_scores_the_same(here):
    folder = dataset(here, "segmentation")
    fine = GUESS.repeat(3, 0).repeat(3, 1)
    write_raster(here / "fine.tif", fine, TRANSFORM * Affine.scale(1 / 3))
    with rasterio.open(here / "fine.tif") as f, WarpedVRT(f, crs="EPSG:4326", nodata=255) as vrt:
        write_raster(here / "lonlat.tif", vrt.read(), vrt.transform, vrt.crs, nodata=255)
    write_raster(here / "scores.tif", np.eye(4, dtype="float32")[GUESS].transpose(2, 0, 1))
    write_raster(here / "zero.tif", GUESS, nodata=0)
    write_raster(here / "named.tif", np.array([0, 3, 1, 2], "uint8")[GUESS])
    categories = "".join(f"<Category>{n}</Category>" for n in ("", "Shed", "tree", "house"))
    (here / "named.tif.aux.xml").write_text(
        f'<PAMDataset><PAMRasterBand band="1"><CategoryNames>{categories}</CategoryNames>'
        "</PAMRasterBand></PAMDataset>"
    )
    regions = list(rasterio.features.shapes(GUESS, GUESS > 0, transform=TRANSFORM))
    shapes = in_crs([shapely.geometry.shape(outline) for outline, _ in regions], "EPSG:3857")
    ids = [int(value) for _, value in regions]
    write_vectors(here / "names.geojson", shapes, "EPSG:3857", Class=[NAMES[n] for n in ids])
    write_vectors(here / "ids.gpkg", shapes, "EPSG:3857", class_id=ids)
    (here / "masks").mkdir()
    for item in core.open_dataset(folder):
        col, row = map(round, ~TRANSFORM * tuple(item["transform"][[2, 5]]))
        mask = np.pad(GUESS, (0, 48))[row : row + 48, col : col + 48]
        Image.fromarray(mask).save(here / "masks" / item["name"].replace(".", "_pred."), "PNG")

    for name in [
        "fine.tif",
        "lonlat.tif",
        "scores.tif",
        "zero.tif",
        "named.tif",
        "names.geojson",
        "ids.gpkg",
        "masks",
    ]:
        assert_as_sklearn(core.evaluate(folder, here / name), *on_ground(folder, "test", GUESS))


def test_ground_without_a_prediction_is_not_background(here):
    folder = dataset(here, "segmentation", split=None)
    part = np.where(np.arange(HEIGHT)[:, None] < 30, 200, GUESS)[:, :100].astype("uint8")

    path = write_raster(here / "part.tif", part, nodata=200)

    scores = core.evaluate(folder, path, predicted_only=True)

    assert_as_sklearn(scores, TRUTH[30:, :100].ravel(), GUESS[30:, :100].ravel())
    assert scores["coverage"] == pytest.approx(0.4)
    assert "60% of the known ground has no prediction" in scores["warnings"][0]
    corner = write_vectors(here / "corner.gpkg", [box(0, 0, 40, 40)], kind=["shed"])
    assert "beyond all of the features" in core.evaluate(folder, corner)["warnings"][0]
    far_raster = write_raster(here / "far.tif", GUESS, TRANSFORM * Affine.translation(900, 0))
    far_layer = write_vectors(here / "far.gpkg", [box(900, 0, 940, 40)], kind=["shed"])
    for path in (far_raster, far_layer):
        with pytest.raises(core.InputError, match="no prediction on the known ground"):
            core.evaluate(folder, path)


@pytest.mark.parametrize("gap", [np.float32("nan"), np.uint8(255)])
def test_a_model_gains_nothing_by_leaving_out_its_mistakes(here, gap):
    folder = dataset(here, "segmentation", split=None)
    path = write_raster(here / "sure.tif", np.where(GUESS == TRUTH, GUESS, gap))

    scores = core.evaluate(folder, path)

    labels, predicted = TRUTH.ravel(), np.where(GUESS == TRUTH, GUESS.astype(int), -1).ravel()
    expected = metrics.jaccard_score(labels, predicted, labels=range(4), average=None)
    assert list(scores["iou"].values()) == pytest.approx(expected)
    assert scores["accuracy"] == pytest.approx(np.mean(GUESS == TRUTH))
    assert "counts as wrong" in scores["warnings"][0]
    printed = patchmill("evaluate", folder, "--predictions", path, "--predicted-only", "--json")
    assert '"accuracy": 1.0' in printed


def test_a_patch_without_a_class_counts_as_wrong(here):
    folder = dataset(here, "classification", sampler={"patch_size": 25})
    header, *rows = (folder / "labels.csv").read_text().splitlines()
    (here / "some.csv").write_text("\n".join([header, *rows[3:]]))

    scores = core.evaluate(folder, here / "some.csv", "all")

    assert scores["accuracy"] == pytest.approx(1 - 3 / len(rows))
    assert core.evaluate(folder, here / "some.csv", "all", predicted_only=True)["accuracy"] == 1


def test_a_missing_number_counts_as_the_mean(here):
    heights = np.random.default_rng(0).normal(300, 9, TRUTH.shape).astype("float32")
    labels = {"type": "continuous", "path": write_raster(here / "heights.tif", heights)}
    folder = dataset(here, "regression", labels=labels)
    true, guess = on_ground(folder, "all", heights)
    limit = np.median(true)
    path = write_raster(here / "low.tif", np.where(heights > limit, np.nan, heights))

    scores = core.evaluate(folder, path, "all")

    filled = np.where(guess > limit, true.mean(), guess)
    assert scores["rmse"] == pytest.approx(metrics.mean_squared_error(true, filled) ** 0.5)
    assert core.evaluate(folder, path, "all", predicted_only=True)["rmse"] == 0


def test_the_notes_say_what_a_score_is_worth(here):
    folder, path = dataset(here, "segmentation"), write_raster(here / "none.tif", 0 * TRUTH)

    scores, seen = core.evaluate(folder, path), core.evaluate(folder, path, "train")

    assert scores["notes"][1] == (
        f"Always predicting background would give a mean IoU of {scores['mean_iou']:.3f} and an "
        f"accuracy of {scores['accuracy']:.3f}."
    )
    assert "trained on these patches" in seen["notes"][-1]
    assert scores["support"]["shed"] == 0
    assert scores["notes"][2] == "Untested classes, which have no label here: shed."


def test_classes_that_cannot_be_matched_are_refused(here):
    labels = {"path": "segmentation.gpkg", "label_field": "kind"}
    folder = dataset(
        here, "segmentation", labels=labels | {"classes": {"house": 3, "shed": 7, "tree": 20}}
    )
    by_position = write_raster(here / "positions.tif", TRUTH)
    kinds = [kind.replace("house", "roof") for kind in KINDS]
    layer = write_vectors(here / "roofs.gpkg", on_map(FEATURES), what=kinds)

    with pytest.raises(core.InputError, match=r"dataset lacks: 1, 2\. .*house \(3\)"):
        core.evaluate(folder, by_position, "all")
    with pytest.raises(core.InputError, match=r"Which field.*what"):
        core.evaluate(folder, layer)
    with pytest.raises(core.InputError, match="dataset lacks: roof"):
        core.evaluate(folder, layer, class_field="what")
    with pytest.raises(core.InputError, match="3 different bands"):
        core.evaluate(folder, here / "rgb.tif")
    assert (
        core.evaluate(folder, layer, class_field="what", match={"roof": "house"})["mean_iou"] == 1
    )
    assert core.evaluate(folder, by_position, match=dict(enumerate(NAMES)))["mean_iou"] == 1


def test_classes_counted_from_zero_are_not_taken_for_ids(here):
    cover = write_raster(here / "full.tif", np.maximum(TRUTH, 1))
    folder = dataset(here, "segmentation", labels={"type": "raster", "path": cover})
    path = write_raster(here / "guess.tif", np.maximum(TRUTH, 1) - 1)

    with pytest.raises(core.InputError, match="count the classes from 0"):
        core.evaluate(folder, path, "all")
    assert core.evaluate(folder, path, "all", match={0: 1, 1: 2, 2: 3})["accuracy"] == 1


@pytest.mark.parametrize("task", ["segmentation", "classification", "regression"])
def test_the_map_from_predict_is_scored(here, task):
    """The images show the labels, so the model only has to read them."""
    cells = (
        np.random.default_rng(0).integers(4, size=(5, 6), dtype="uint8").repeat(32, 0).repeat(32, 1)
    )
    path, kind = (
        write_raster(here / "cells.tif", cells),
        "continuous" if task == "regression" else "raster",
    )
    options = {task: {"empty": "background"}} if task == "classification" else {}
    folder = make(
        here, task=task, imagery=path, labels={"type": kind, "path": path}, **options
    ).folder

    def model(batch):
        scores = (batch[:, :1] == np.arange(4)[:, None, None]).astype("float32")
        return {"regression": batch[:, :1], "classification": scores.mean((2, 3))}.get(task, scores)

    core.predict(folder, model, here / "map.tif")

    scores = core.evaluate(folder, here / "map.tif")
    assert scores["r2" if task == "regression" else "mean_iou"] == pytest.approx(1)


@pytest.mark.parametrize("value", [np.uint8(1), np.uint8(255), np.float32(0.7)])
def test_change_as_a_binary_mask_or_a_probability(here, value):
    imagery = sources(before="rgb.tif", after="later.tif")
    folder = dataset(here, "change", imagery=imagery, labels={"path": "change.gpkg"})

    scores = core.evaluate(folder, write_raster(here / "guess.tif", (GUESS > 0) * value))

    assert_as_sklearn(scores, *on_ground(folder, "test", GUESS > 0))


def test_regression_averages_finer_predictions(here):
    labels = {"type": "continuous", "path": "height.tif"}
    folder = dataset(here, "regression", labels=labels, sampler={"patch_size": 32, "stride": 24})
    fine = np.random.default_rng(0).integers(0, 900, (2 * HEIGHT, 2 * WIDTH), "int16")
    path = write_raster(
        here / "guess.tif",
        fine.astype("float32"),
        TRANSFORM * Affine.scale(0.5),
        edit=lambda file: setattr(file, "scales", [10]),
    )

    scores = core.evaluate(folder, path, "train")

    true, guess = on_ground(folder, "train", 10 * fine.reshape(HEIGHT, 2, WIDTH, 2).mean((1, 3)))
    assert scores["rmse"] == pytest.approx(metrics.mean_squared_error(true, guess) ** 0.5)
    assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(true, guess))
    assert scores["r2"] == pytest.approx(metrics.r2_score(true, guess))
    assert scores["bias"] == pytest.approx(np.mean(guess - true))


@pytest.mark.parametrize("mode", ["single", "multi"])
def test_patch_classes(here, mode):
    options = {"mode": mode, "empty": "background"}
    folder = dataset(here, "classification", classification=options, sampler={"patch_size": 25})
    items, rng = list(core.open_dataset(folder)), np.random.default_rng(0)
    labels, guess = np.array([item["target"] for item in items]), rng.integers(4, size=len(items))
    rows = (f"{item['name']};{NAMES[n]}" for item, n in zip(items, guess, strict=True))
    (here / "guess.csv").write_text("\r\n".join(["Image;Prediction", *rows]), "utf-8-sig")
    cells = np.zeros((6, 8), "uint8")
    for item, number in zip(items, guess, strict=True):
        col, row = ~TRANSFORM * tuple(item["transform"][[2, 5]])
        cells[round(row / 25), round(col / 25)] = number
    write_raster(here / "guess.tif", cells, TRANSFORM * Affine.scale(25))

    for name in ("guess.csv", "guess.tif"):
        scores = core.evaluate(folder, here / name, "all")
        if mode == "single":
            assert_as_sklearn(scores, labels, guess)
            continue
        hot = np.eye(4)[guess]
        assert scores["confusion"] == metrics.multilabel_confusion_matrix(labels, hot).tolist()
        assert scores["mean_f1"] == pytest.approx(metrics.f1_score(labels, hot, average="macro"))
        assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(labels, hot))
    for perfect in (here / "classification.gpkg", folder / "labels.csv"):
        assert core.evaluate(folder, perfect, "all")["accuracy"] == 1


def test_sites_share_classes_and_ground(here):
    """The second site has other class IDs, and half of it lies on the first."""
    folders = []
    for name, left, ids in (("west", 0, (1, 2, 3)), ("east", 70, (3, 1, 2))):
        transform = TRANSFORM * Affine.translation(left, 0)
        write_raster(here / f"{name}.tif", np.ones((HEIGHT, 130), "uint8"), transform)
        classes = dict(zip(CLASSES, ids, strict=True))
        labels = {"path": f"{name}.gpkg", "label_field": "kind", "classes": classes}
        folders.append(
            dataset(here, "segmentation", name, f"{name}.tif", labels=labels, split=None)
        )
    merge(here / "both", folders, Host())
    names = core.open_dataset(here / "both").classes
    ids = np.array([list(names.values()).index(name) for name in NAMES], "uint8")

    scores = core.evaluate(here / "both", write_raster(here / "guess.tif", ids[GUESS]), "all")

    assert_as_sklearn(scores, ids[TRUTH].ravel(), ids[GUESS].ravel())


def test_intervals_need_five_blocks_and_repeat(here):
    folder, path = dataset(here, "segmentation"), write_raster(here / "guess.tif", GUESS)

    scores, few = core.evaluate(folder, path, "all"), core.evaluate(folder, path)

    low, high = scores["intervals"]["mean_iou"]
    assert 0 < low < scores["mean_iou"] < high < 1
    assert scores == core.evaluate(folder, path, "all")
    assert (few["blocks"] < 5, few["intervals"]["mean_iou"]) == (True, None)
    assert "too few to tell" in few["notes"][0]


def test_an_interval_of_six_blocks_mostly_holds_the_true_mean(monkeypatch):
    monkeypatch.setattr("patchmill.core.evaluation.intervals.RESAMPLES", 300)
    held = []
    for values in np.random.default_rng(0).normal(size=(150, 6)):
        mean = bootstrap(lambda w, v=values: {"m": w @ v / 6}, np.arange(6), Host())["m"]
        held.append(mean[0] < 0 < mean[1])
    assert 0.9 <= np.mean(held) < 1


def test_the_command_reports_and_keeps_the_mistakes(here):
    kinds = [kind.replace("shed", "<b>shed") for kind in KINDS]
    folder = dataset(here, "segmentation", kinds=kinds, split=None)
    patchmill("verify", folder, "--write-checksums")
    labels = [item["target"] for item in core.open_dataset(folder)]
    guess = np.array([0, 2, 1, 3], "uint8")[TRUTH]
    assert (guess[:48, :48] == labels[0]).all()
    row, col = next(
        c
        for c in np.argwhere(guess[:40, :40] == 0)
        if not guess[c[0] : c[0] + 5, c[1] : c[1] + 5].any()
    )
    guess[row : row + 5, col : col + 5] = 3
    path = write_raster(here / "guess.tif", guess)

    printed = patchmill("evaluate", folder, "--predictions", path, "--json", "--report")

    page, table = (folder / "evaluation.html").read_text(), PatchTable.open(folder, Host())
    assert "&lt;b&gt;shed" in page
    assert "<b>shed" not in page
    assert "://" not in page
    stored = StoredEvaluation.load(table)
    assert stored.scores == json.loads(printed)
    assert {row: error for row, error in stored.errors.items() if error} == {0: 25 / 48**2}
    assert (stored.overlay(0).mask == guess[:48, :48]).all()
    _, _, wkb, (kind, _, predicted, _, patch) = raw.read(stored.mistakes)
    assert (list(kind), list(predicted), list(patch)) == (
        ["false_alarm"],
        ["tree"],
        [table.names[0]],
    )
    assert shapely.from_wkb(wkb[0]).equals(box(col, row, col + 5, row + 5))
    assert not stored.is_outdated
    patchmill("verify", folder)
    make(
        here,
        "segmentation",
        overwrite=True,
        imagery="rgb.tif",
        labels={"path": "segmentation.gpkg"},
    )
    stale = StoredEvaluation.load(PatchTable.open(folder, Host()))
    assert (stale.is_outdated, stale.errors) == (True, {})
