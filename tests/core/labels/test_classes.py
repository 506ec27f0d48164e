"""Class names match in any letter case, and codes can be given names."""

import pytest

from patchmill import core
from support.inputs import box, write_vectors
from support.running import make, manifest

JOB = {"imagery": "rgb.tif", "sampler": {"patch_size": 128}}


def field_labels(here, crops, name="fields.gpkg", **keys):
    (here / name).unlink(missing_ok=True)
    squares = [box(10 * n, 0, 10 * n + 9, 9) for n in range(len(crops))]
    write_vectors(here / name, squares, crop=crops)
    return {"path": name, "label_field": "crop", **keys}


def mask_values(folder, count):
    return core.open_dataset(folder)[0]["target"][5, 5 : 10 * count : 10].tolist()


def class_map(folder):
    return manifest(folder)["target"]["class_map"]


@pytest.mark.parametrize(
    ("crops", "keys", "classes", "ids"),
    [
        (["Wheat", "WHEAT", "Wheat", "rye"], {}, {"Wheat": 1, "rye": 2}, [1, 1, 1, 2]),
        (["Forêt", "FORÊT", "forêt"], {}, {"forêt": 1}, [1, 1, 1]),
        (["Qa", "QA", "Kgr1", "KGR1"], {}, {"KGR1": 1, "Kgr1": 2, "QA": 3, "Qa": 4}, [4, 3, 2, 1]),
        (["Wheat", "wheat", "oats"], {"classes": {"WHEAT": 7}}, {"WHEAT": 7}, [7, 7, 0]),
        (
            ["Wheat", "wheat"],
            {"classes": {"Wheat": 1, "wheat": 2}},
            {"Wheat": 1, "wheat": 2},
            [1, 2],
        ),
        (["Wheat", "wheat"], {"classes": {"Wheat": 0, "wheat": 2}}, {"wheat": 2}, [0, 2]),
        (["Qa", "QA"], {"classes": {"Qa": 1}}, {"Qa": 1}, [1, 0]),
        (
            ["Wheat", "wheat"],
            {"class_ids": {"Wheat": 4, "wheat": 2}},
            {"Wheat": 4, "wheat": 2},
            [4, 2],
        ),
        (
            [7, 3, 9],
            {"names": {3: "Wheat", 7: "Oats", 8: "Rye"}},
            {"Wheat": 3, "Oats": 7, "9": 9},
            [7, 3, 9],
        ),
        (["W", "w", "wheat"], {"names": {"W": "wheat"}}, {"wheat": 1, "w": 2}, [1, 2, 1]),
    ],
)
def test_values_are_grouped_into_classes(here, crops, keys, classes, ids):
    out = make(here, **JOB, labels=field_labels(here, crops, **keys)).folder
    assert (class_map(out), mask_values(out, len(crops))) == (classes, ids)


@pytest.mark.parametrize("task", ["detection", "instance", "classification"])
def test_every_task_merges_letter_cases(here, task):
    write_vectors(
        here / "a.gpkg", [box(0, 0, 99, 150), box(99, 0, 200, 150)], crop=["Oats", "oats"]
    )
    labels = {"path": "a.gpkg", "label_field": "crop"}
    assert class_map(make(here, task=task, imagery="rgb.tif", labels=labels).folder) == {"oats": 1}


def test_update_keeps_existing_spellings_and_distinct_classes(here):
    apart = field_labels(
        here, ["Wheat", "wheat", "Oats"], classes={"Wheat": 1, "wheat": 2, "Oats": 3}
    )
    out = make(here, **JOB, labels=apart).folder
    for crops in (["wheat", "Wheat", "oats", "oats"], ["wheat", "Wheat", "oats", "OATS"]):
        make(here, update=True, **JOB, labels=field_labels(here, crops))
        assert (class_map(out), mask_values(out, 4)) == (
            {"Wheat": 1, "wheat": 2, "Oats": 3},
            [2, 1, 3, 3],
        )


def test_updates_keep_the_ids_of_named_codes(here):
    names = {"O": "Oats", "W": "Wheat", "B": "Barley"}
    out = make(here, **JOB, labels=field_labels(here, ["O", "W"])).folder
    for crops in (["O", "W", "B"], ["O", "W", "B", "W"]):
        make(here, update=True, **JOB, labels=field_labels(here, crops, names=names))
        assert (class_map(out), mask_values(out, 3)) == (
            {"Oats": 1, "Wheat": 2, "Barley": 3},
            [1, 2, 3],
        )


def test_priority_matches_any_letter_case(here):
    shapes = [box(0, 0, 9, 9), box(10, 0, 19, 9), box(0, 0, 40, 9)]
    write_vectors(here / "a.gpkg", shapes, crop=["Pond", "pond", "grass"])
    labels = {"path": "a.gpkg", "label_field": "crop", "priority": ["POND"]}
    assert mask_values(make(here, **JOB, labels=labels).folder, 3) == [2, 2, 1]


@pytest.mark.parametrize("keys", [{}, {"transitions": [{"from": ["WHEAT"], "to": ["Oats"]}]}])
def test_other_letter_case_is_not_a_change(here, keys):
    before = field_labels(here, ["Wheat", "Wheat"], "before.gpkg")
    after = field_labels(here, ["wheat", "oats"], "after.gpkg")
    imagery = [{"name": "before", "path": "rgb.tif"}, {"name": "after", "path": "later.tif"}]
    change = {"before": before, "after": after, **keys}
    out = make(here, **JOB | {"imagery": imagery}, task="change", change=change).folder
    assert [bool(value) for value in mask_values(out, 2)] == [False, True]
