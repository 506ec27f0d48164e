"""`labels.renumber` and `labels.class_name`, in a fresh build and in an update."""

import numpy as np
import pytest

from patchmill import core
from patchmill.core import jobs
from patchmill.core.host import Host
from support.inputs import box, write_raster, write_vectors
from support.running import make, manifest, patchmill, write_recipe

VECTOR = {"path": "codes.gpkg", "label_field": "code"}
NEW_IDS = {"7": 1, "2": 2, "4": 3}
LOOKUP = {7: 1, 2: 2, 4: 3}
JOBS = {
    "masks": {"labels": VECTOR},
    "boxes": {"labels": VECTOR, "task": "detection"},
    "scenes": {"labels": VECTOR, "task": "classification"},
    "raster": {
        "labels": {"type": "raster", "path": "codes.tif", "names": {2: "2", 4: "4", 7: "7"}}
    },
    "sites": {"labels": VECTOR, "sites": {"path": "plots.gpkg"}},
}


@pytest.fixture
def codes(here):
    write_vectors(
        here / "codes.gpkg", [box(c, 2, c + 28, 30) for c in (2, 34, 130)], code=[2, 4, 7]
    )
    write_vectors(here / "plots.gpkg", [box(0, 0, 64, 64), box(128, 0, 192, 64)])
    values = np.zeros((64, 192), "uint8")
    values[2:30, 2:30], values[2:30, 34:62], values[2:30, 130:158] = 2, 4, 7
    write_raster(here / "codes.tif", values)
    return here


def targets(folder):
    items = (item["target"] for item in core.open_dataset(folder))
    return [np.asarray(t["labels"] if isinstance(t, dict) else t).tolist() for t in items]


@pytest.mark.parametrize("job", JOBS)
def test_update_renumbers_like_a_fresh_build(codes, job):
    keys = {"imagery": "rgb.tif", **JOBS[job]}
    folder = make(codes, **keys).folder
    before = targets(folder)
    keys["labels"] = keys["labels"] | {"renumber": NEW_IDS}
    assert jobs.renumbered_classes(core.load_recipe(write_recipe(codes, keys))) == ["4", "7"]
    outcome = make(codes, update=True, **keys)
    assert not any("class IDs are kept" in warning for warning in outcome.warnings)
    assert job == "sites" or outcome.update_summary.startswith("The class IDs changed: ")
    classes = core.open_dataset(folder).classes
    assert {name: n for n, name in classes.items() if n} == NEW_IDS
    assert before != targets(folder) == targets(make(codes, "fresh", **keys).folder)
    if job != "scenes":
        renumber = np.vectorize(lambda n: LOOKUP.get(n, n), otypes=[int])
        assert targets(folder) == [renumber(target).tolist() for target in before]
    patchmill("verify", folder)

    saved = core.load_recipe(folder / "recipe.yaml")
    assert jobs.pending_changes(saved, Host()) == jobs.renumbered_classes(saved) == []
    make(codes, update=True, imagery="rgb.tif", **JOBS[job])
    assert core.open_dataset(folder).classes == classes


def test_class_whose_id_is_taken_gets_a_free_one(codes):
    make(codes, imagery="rgb.tif", labels=VECTOR)
    outcome = make(codes, update=True, imagery="rgb.tif", labels=VECTOR | {"renumber": {7: 2}})
    assert manifest(outcome.folder)["target"]["class_map"] == {"2": 1, "7": 2, "4": 4}


@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_only_class_is_named_and_renamed_under_one_id(codes, task):
    keys = {"imagery": "rgb.tif", "task": task}
    folder = make(codes, labels={"path": "codes.gpkg"}, **keys).folder
    before = targets(folder)
    for name in ("roof", "5"):
        make(codes, update=True, labels={"path": "codes.gpkg", "class_name": name}, **keys)
        assert (manifest(folder)["target"]["class_map"], targets(folder)) == ({name: 1}, before)
    write_vectors(codes / "kinds.gpkg", [box(2, 2, 30, 30), box(34, 2, 62, 30)], kind=["5", "1"])
    make(codes, update=True, labels={"path": "kinds.gpkg", "label_field": "kind"}, **keys)
    assert manifest(folder)["target"]["class_map"] == {"5": 1, "1": 2}


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (VECTOR | {"renumber": {2: 1, 4: 1}}, "its own ID"),
        (VECTOR | {"renumber": {2: 255}}, "reserved for unlabelled"),
        (VECTOR | {"class_name": "roof"}, "without label_field"),
        ({"path": "codes.gpkg", "renumber": {"roof": 2}}, "needs a label_field or a class_name"),
    ],
)
def test_bad_settings_are_refused(codes, labels, message):
    with pytest.raises(core.RecipeError, match=message):
        make(codes, imagery="rgb.tif", labels=labels)
