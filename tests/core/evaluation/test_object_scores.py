"""Scores of boxes and instances, beside those of pycocotools."""

import json
import shutil
import sys

import numpy as np
import pytest
import shapely
import shapely.affinity
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from pyogrio import raw

from patchmill import core
from support.exports import FEATURES, KINDS, dataset
from support.inputs import box, in_crs, on_map, write_vectors
from support.running import make, patchmill, read_json

TASKS = {"detection": "bbox", "instance": "segm"}


def as_pycocotools(annotations, results, iou_type):
    truth = COCO(annotations)
    scorer = COCOeval(truth, truth.loadRes(results), iou_type)
    scorer.params.maxDets = [10_000]
    scorer.evaluate()
    scorer.accumulate()
    precision = scorer.eval["precision"][..., 0, 0]
    return precision[precision >= 0].mean(), precision[0][precision[0] >= 0].mean()


def noisy_results(annotations, size):
    """Return each label up to twice, shifted and sometimes of another class, with tied scores."""
    rng, results = np.random.default_rng(0), []
    for item in read_json(annotations)["annotations"]:
        for _ in range(rng.integers(3)):
            category = item["category_id"] if rng.random() < 0.9 else 1
            result = {"image_id": item["image_id"], "category_id": category}
            result["score"] = round(rng.random(), 1)
            if "segmentation" in item:
                mask = np.roll(
                    coco_masks.decode(item["segmentation"]), rng.integers(2, size=2), (0, 1)
                )
                counts = coco_masks.encode(np.asfortranarray(mask))["counts"].decode()
                result["segmentation"] = {"size": [size, size], "counts": counts}
            else:
                result["bbox"] = (np.array(item["bbox"]) + rng.uniform(0, 1.5, 4)).tolist()
            results.append(result)
    return results


@pytest.mark.parametrize("task", TASKS)
def test_coco_results_score_as_in_pycocotools(here, task, capsys):
    folder = dataset(here, task, sampler={"patch_size": 50})
    annotations = folder / "annotations/instances_train.json"
    results = noisy_results(annotations, 50)
    (here / "results.json").write_text(json.dumps(results))

    scores = core.evaluate(folder, here / "results.json", "train")

    assert not capsys.readouterr().out
    assert (scores["ap"], scores["ap50"]) == pytest.approx(
        as_pycocotools(annotations, results, TASKS[task])
    )
    assert 0.1 < scores["ap"] < scores["ap50"] < 0.9
    with pytest.raises(core.InputError, match=r"the split 'test'\. Its patches are in: train"):
        core.evaluate(folder, here / "results.json")


@pytest.mark.parametrize("task", TASKS)
def test_a_dense_layer_scores_as_in_pycocotools_without_its_limit(here, task):
    corners = [(x, y) for x in range(1, 145, 9) for y in range(1, 145, 9)]
    write_vectors(here / "dense.gpkg", [box(x, y, x + 6, y + 6) for x, y in corners])
    folder = make(
        here,
        task=task,
        imagery="rgb.tif",
        labels={"path": "dense.gpkg"},
        sampler={"patch_size": 200},
    ).folder
    rng = np.random.default_rng(0)
    moved = np.array(corners) + rng.integers(3, size=(len(corners), 2))
    confidences = rng.random(len(moved))
    shapes = [box(x, y, x + 6, y + 6) for x, y in moved]
    layer = write_vectors(here / "found.gpkg", shapes, score=confidences)
    results = [
        {"image_id": 1, "category_id": 1, "bbox": [x, y, 6, 6], "score": score}
        for (x, y), score in zip(moved.tolist(), confidences, strict=True)
    ]

    scores = core.evaluate(folder, layer)

    expected = as_pycocotools(folder / "annotations/instances_all.json", results, "bbox")
    assert (scores["ap"], scores["ap50"]) == pytest.approx(expected)
    assert scores["recall"]["object"] * 256 > 100


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("has_snapshot", [True, False])
def test_the_labels_are_a_perfect_layer_wherever_patches_cut_them(here, task, has_snapshot):
    labels = {"path": f"{task}.gpkg", "label_field": "kind", "annotated_area": "done.geojson"}
    folder = dataset(here, task, labels=labels, sampler={"patch_size": 48, "stride": 30})
    parts = [
        (part, kind)
        for f, kind in zip(FEATURES, KINDS, strict=True)
        for part in shapely.get_parts(f)
    ]
    shapes, kinds = zip(*parts, strict=True)
    layer = write_vectors(
        here / "found.geojson", in_crs(on_map(shapes), "EPSG:4326"), "EPSG:4326", kind=kinds
    )
    if not has_snapshot:
        shutil.rmtree(folder / "snapshot")

    scores = core.evaluate(folder, layer, "train")

    assert set(scores["precision"].values()) == {1}
    assert scores["ap50"] == 1
    # Without whole features, the slivers that the dataset left out are missing from the boxes.
    assert scores["ap"] == 1 if has_snapshot else scores["ap"] > 0.9


@pytest.fixture
def six_houses(here):
    """Return a dataset of overlapping patches, whose right quarter is unknown, and its labels."""
    houses = [box(x, y, x + 12, y + 12) for x in (10, 44, 100) for y in (20, 90)]
    write_vectors(here / "houses.gpkg", houses)
    write_vectors(here / "known.gpkg", [box(0, 0, 150, 150)])
    labels = {"path": "houses.gpkg", "annotated_area": "known.gpkg"}
    sampler = {"patch_size": 50, "stride": 25}
    return make(
        here, task="detection", imagery="rgb.tif", labels=labels, sampler=sampler
    ).folder, houses


def test_a_miss_and_a_false_alarm_count_once_and_reach_the_map(here, six_houses):
    folder, houses = six_houses
    false_alarm, on_unknown = box(70, 55, 80, 65), box(147, 50, 160, 60)
    found = [*houses[1:], false_alarm, on_unknown]
    layer = write_vectors(here / "found.gpkg", found, score=[0.9] * 5 + [0.2, 0.9])

    printed = patchmill("evaluate", folder, "--predictions", layer, "--layer", here / "wrong.gpkg")

    scores = core.evaluate(folder, layer)
    assert [scores[key]["object"] for key in ("support", "precision", "recall")] == [
        6,
        5 / 6,
        5 / 6,
    ]
    assert "with the scores from 0.9 up" in printed
    assert core.evaluate(folder, layer, min_score=0.5)["precision"]["object"] == 1
    _, _, wkb, (kinds, *_) = raw.read(here / "wrong.gpkg")
    mistakes = dict(zip(kinds, shapely.from_wkb(wkb), strict=True))
    assert len(kinds) == 2
    assert mistakes["miss"].equals(houses[0])
    assert mistakes["false_alarm"].equals(false_alarm)


def test_results_for_overlapping_patches_count_each_object_once(here, six_houses):
    folder, _ = six_houses
    coco = read_json(folder / "annotations/instances_all.json")
    results = [item | {"score": 0.9} for item in coco["annotations"]]
    for number, patch in enumerate(read_json(folder / "manifest.json")["patches"], 1):
        x, y = 80 - patch["col"], 55 - patch["row"]
        if 0 <= x < 40 and 0 <= y < 40:
            results.append(
                {"image_id": number, "category_id": 1, "bbox": [x, y, 9, 9], "score": 0.5}
            )
    (here / "results.json").write_text(json.dumps(results))

    scores = core.evaluate(folder, here / "results.json")

    assert len(results) > 20
    assert [scores[key]["object"] for key in ("support", "predicted", "recall")] == [6, 7, 1]
    assert core.evaluate(folder, folder / "labels")["ap"] == 1


def test_objects_on_images_that_a_file_leaves_out_are_missed(here, six_houses):
    folder, _ = six_houses
    coco = read_json(folder / "annotations/instances_all.json")
    first = coco["annotations"][0]
    coco["images"] = [image for image in coco["images"] if image["id"] == first["image_id"]]
    found = [item for item in coco["annotations"] if item["image_id"] == first["image_id"]]
    (here / "found.json").write_text(json.dumps(coco | {"annotations": found}))

    assert core.evaluate(folder, here / "found.json")["recall"]["object"] == 1 / 6
    assert core.evaluate(folder, here / "found.json", predicted_only=True)["ap"] == 1


def test_without_a_snapshot_an_object_predicted_in_halves_is_not_two_hits(here):
    write_vectors(here / "one.gpkg", [box(40, 10, 60, 20)])
    keys = {"imagery": "rgb.tif", "labels": {"path": "one.gpkg"}, "sampler": {"patch_size": 50}}
    folder = make(here, task="detection", **keys).folder
    shutil.rmtree(folder / "snapshot")
    halves = write_vectors(here / "halves.gpkg", [box(40, 10, 50, 20), box(50, 10, 60, 20)])

    scores = core.evaluate(folder, halves)

    assert (scores["support"]["object"], scores["precision"]["object"]) == (1, 0.5)


def test_without_pycocotools_the_message_says_what_to_install(here, six_houses, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocotools.cocoeval", None)
    with pytest.raises(core.PatchmillError, match="pip install pycocotools"):
        core.evaluate(six_houses[0], here / "houses.gpkg")
