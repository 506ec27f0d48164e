"""No run loses the user's work without consent."""

import os
import re
import shutil

import numpy as np
import pytest
import shapely
import yaml
from PIL import Image
from rasterio import Affine

from patchmill import core
from patchmill.core.cut.generate import make_dataset, prepare
from patchmill.core.host import Host
from support.comparing import pixels
from support.inputs import (
    CRS,
    TRANSFORM,
    box,
    edit_with_sql,
    noise,
    write_raster,
    write_vectors,
)
from support.running import all_bytes, make, manifest, mapcv, patchmill, write_recipe

ROOFS = [box(x, y, x + 12, y + 10) for y in (10, 74) for x in (10, 74, 138)]
JOB = {"imagery": "rgb.tif", "labels": {"path": "own.gpkg", "label_field": "kind"}, "split": {}}
PAIR = [{"name": "before", "path": "holed.tif"}, {"name": "after", "path": "coarse.tif"}]


def save_labels(folder, shapes=ROOFS):
    (folder / "own.gpkg").unlink(missing_ok=True)
    write_vectors(folder / "own.gpkg", shapes, kind=["house"] * len(shapes), n=[2.5] * len(shapes))


def area(*edges):
    bounds = box(*edges).bounds
    return dict(zip(("west", "south", "east", "north"), bounds, strict=True), crs=CRS)


def corners_and_splits(folder):
    """Return each patch's corner in map coordinates and its split, by name."""
    document = manifest(folder)
    transform = Affine(*document["sources"][0]["transform"])
    return {
        entry["files"]["image"].rpartition("/")[2]: (
            transform * (entry["col"], entry["row"]),
            entry["patchmill"]["split"],
        )
        for entry in document["patches"]
    }


def names(folder, split="all"):
    return [item["name"] for item in core.open_dataset(folder, split)]


def flip(path):
    """Edit a mask without changing its pixel count per class."""
    Image.fromarray(np.asarray(Image.open(path))[::-1]).save(path)
    return path.read_bytes()


@pytest.fixture
def dataset(here):
    save_labels(here)
    return make(here, **JOB).folder


def test_update_that_removes_most_patches_needs_overwrite(here, dataset):
    patchmill("review", dataset, "--reject", "patch_0000001", "--reject", "patch_0000020")
    before, corners_before = all_bytes(dataset), corners_and_splits(dataset)
    for change in ({"region": area(0, 0, 96, 64)}, {"sampler": {"min_label_ratio": 0.01}}):
        recipe = write_recipe(here, JOB | change)
        output = " ".join(patchmill("generate", recipe, "--update", code=1).split())
        assert "remove 29 of the 35 patches" in output
        assert "new folder, or accept that with --update --overwrite" in output
        assert all_bytes(dataset) == before

    patchmill("generate", recipe, "--update", "--overwrite")
    assert len(corners_and_splits(dataset)) == 6
    assert corners_and_splits(dataset).items() < corners_before.items()


def test_update_may_remove_under_half_of_the_patches(here, dataset):
    assert make(here, update=True, region=area(0, 0, 128, 150), **JOB).patches == 20


def test_refusal_says_what_overwriting_would_lose(here, dataset):
    patchmill("review", dataset, "--reject", "patch_0000001")
    lost = "35 patches, with their names, splits and class IDs. Its 1 review decision.*new folder"
    for options in ({}, {"update": True}, {"update": True, "overwrite": True}):
        with pytest.raises(core.DatasetError, match=lost):
            make(here, sampler={"patch_size": 16}, **JOB, **options)


@pytest.mark.parametrize("how", ["update", "overwrite", "removal"])
def test_edited_mask_is_backed_up_before_it_is_discarded(here, dataset, how):
    edited = flip(dataset / "Masks/patch_0000004.png")
    save_labels(here, [*ROOFS, box(130, 22, 150, 30)])
    options = {"region": area(0, 0, 128, 150)} if how == "removal" else {}
    outcome = make(here, overwrite=how == "overwrite", update=how != "overwrite", **JOB, **options)
    assert all_bytes(dataset / "backup") == {"1/Masks/patch_0000004.png": edited}
    assert any(str(dataset / "backup/1") in warning for warning in outcome.warnings)
    assert "Warning" not in patchmill("verify", dataset, "--deep")


def test_each_edit_gets_its_own_backup(here, dataset):
    edits = []
    for step in range(3):
        save_labels(here, [*ROOFS, box(1, 1, 4 + step, 5)])
        make(here, update=True, **JOB)
        assert len(all_bytes(dataset / "backup")) == step
        edits.append(flip(dataset / "Masks/patch_0000000.png"))
    make(here, overwrite=True, **JOB)
    make(here, overwrite=True, sampler={"patch_size": 16}, **JOB)
    kept = all_bytes(dataset / "backup")
    assert kept == {f"{n}/Masks/patch_0000000.png": edit for n, edit in enumerate(edits, 1)}


def test_edited_mask_stays_until_its_patch_is_redone(here, dataset):
    edited = flip(mask := dataset / "Masks/patch_0000000.png")
    (dataset / "Images/patch_0000000.png").unlink()
    assert "1 restored" in make(here, **JOB).lines[0]
    save_labels(here, ROOFS[:-1])
    make(here, update=True, **JOB)
    assert (mask.read_bytes(), (dataset / "backup").exists()) == (edited, False)

    (dataset / "Images/patch_0000000.png").unlink()
    make(here, **JOB)
    assert (dataset / "backup/1/Masks/patch_0000000.png").read_bytes() == edited


def test_edited_mask_of_mapcv_dataset_is_backed_up(here):
    region = {"path": "done.geojson"}
    job = {"imagery": "rgb.tif", "labels": {"path": "buildings.geojson"}, "region": region}
    mapcv("generate", write_recipe(here, job | {"writer": {"image_format": "png"}}), "-y")
    Image.fromarray(np.ones((32, 32), "uint8")).save(mask := here / "out/Masks/patch_0000003.png")
    edited = mask.read_bytes()
    make(here, overwrite=True, **job)
    assert all_bytes(here / "out/backup") == {"1/Masks/patch_0000003.png": edited}


@pytest.mark.parametrize("how", ["update", "changed labels", "overwrite", "lost recipe"])
def test_edited_snapshot_is_backed_up_before_it_is_discarded(here, dataset, how):
    edit_with_sql(snapshot := dataset / "snapshot/labels.gpkg", "UPDATE labels SET class = 'hut'")
    edited = snapshot.read_bytes()
    if how == "changed labels":
        save_labels(here, ROOFS[1:])
    elif how == "lost recipe":
        (dataset / "recipe.yaml").unlink()
    is_update = how in ("update", "changed labels")
    outcome = make(here, overwrite=how == "overwrite", update=is_update, **JOB)
    assert all_bytes(dataset / "backup") == {"1/snapshot/labels.gpkg": edited}
    assert snapshot.read_bytes() != edited
    assert any("snapshot/labels.gpkg" in warning for warning in outcome.warnings)


@pytest.mark.parametrize("how", ["update", "overwrite"])
def test_labels_that_exist_only_in_the_snapshot_are_backed_up(here, dataset, how):
    own_copy = {"path": dataset / "snapshot/labels.gpkg", "label_field": "class"}
    make(here, overwrite=True, **JOB | {"labels": own_copy})
    only_copy = (dataset / "snapshot/labels.gpkg").read_bytes()
    save_labels(here, ROOFS[:1])
    make(here, **JOB, **{how: True})
    assert all_bytes(dataset / "backup") == {"1/snapshot/labels.gpkg": only_copy}


class InterferingHost(Host):
    """Calls a function once, when the first patches are cut."""

    def __init__(self, action):
        self.action = action

    def progress(self, done, total, seconds_left, unit="patches"):
        if done and unit == "patches" and self.action:
            action, self.action = self.action, None
            action()


def run_while(action, folder, job, if_exists="resume"):
    recipe = core.load_recipe(write_recipe(folder, job))
    return make_dataset(prepare(recipe, InterferingHost(action), if_exists))


def edit_in_the_middle(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(50))


@pytest.mark.parametrize("if_exists", ["resume", "update", "overwrite"])
@pytest.mark.parametrize("name", ["image.tif", "classes.tif"])
def test_run_fails_if_raster_changes_meanwhile(tmp_path, name, if_exists):
    write_raster(tmp_path / "image.tif", noise(shape=(400, 400)))
    write_raster(tmp_path / "classes.tif", noise(1, shape=(400, 400)) % 3)
    job = {"imagery": "image.tif", "labels": {"type": "raster", "path": "classes.tif"}}
    job["sampler"] = {"patch_size": 100}
    if if_exists != "resume":
        make(tmp_path, region=area(0, 0, 300, 300), **job)
    before = all_bytes(tmp_path / "out")
    with pytest.raises(core.InputError, match=f"{name} changed during the run"):
        run_while(lambda: edit_in_the_middle(tmp_path / name), tmp_path, job, if_exists)
    assert all_bytes(tmp_path / "out") == before
    assert make(tmp_path, update=True, **job).patches == 16


def test_run_fails_but_keeps_patches_if_labels_change_meanwhile(here):
    save_labels(here)
    with pytest.raises(core.InputError, match=r"own.gpkg changed during the run.*update=True"):
        run_while(lambda: save_labels(here, ROOFS[1:]), here, JOB)
    assert make(here, update=True, **JOB).lines[0] == "1 feature was removed: 1 patch changed."


def test_new_modification_time_alone_is_no_change(here):
    save_labels(here)
    write_raster(here / "image.tif", noise())

    def touch():
        for name in ("image.tif", "own.gpkg"):
            os.utime(here / name, (1e9, 1e9))

    assert run_while(touch, here, JOB | {"imagery": "image.tif"}).patches == 35


def test_copied_project_is_the_same_job_until_its_imagery_is_edited(tmp_path):
    write_raster(tmp_path / "a/image.tif", noise(shape=(400, 400)))
    save_labels(tmp_path / "a")
    job = JOB | {"imagery": "image.tif", "sampler": {"patch_size": 100}}
    before = all_bytes(make(tmp_path / "a", **job).folder)
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    for update in (False, True):
        assert "already complete" in make(copy, update=update, **job).lines[0]
        assert all_bytes(copy / "out") == before
    edit_in_the_middle(copy / "image.tif")
    with pytest.raises(core.DatasetError, match="differs in its imagery"):
        make(copy, **job)
    assert "Images rewritten: 1" in make(copy, update=True, **job).lines[0]


@pytest.mark.parametrize("update", [False, True])
def test_saved_recipe_follows_moved_input_file(here, dataset, update):
    (here / "labels").mkdir()
    (here / "own.gpkg").rename(here / "labels/own.gpkg")
    make(here, update=update, **JOB | {"labels": JOB["labels"] | {"path": "labels/own.gpkg"}})
    assert "already complete" in patchmill("generate", dataset / "recipe.yaml")


WITHOUT_IMAGERY = {
    "segmentation": {"imagery": "holed.tif", "region": area(5, 3, 190, 120)},
    "stretched": {"imagery": {"path": "six.tif", "bands": [3, 2, 1], "stretch": {}}},
    "warped mosaic": {"imagery": "tiles", "grid": {"crs": "EPSG:3857", "resolution": 1.5}},
    "detection": {"task": "detection", "imagery": "grey.tif"},
    "instance": {"task": "instance", "region": {"path": "done.geojson"}},
    "classification": {"task": "classification", "classification": {"empty": "background"}},
    "change": {"task": "change", "imagery": PAIR},
    "regression": {"task": "regression", "labels": {"path": "own.gpkg", "label_field": "n"}},
    "random": {"sampler": {"mode": "random", "random_count": 30}},
}


def hide_imagery(folder):
    (folder / "away").mkdir()
    for path in [*folder.glob("*.tif"), folder / "tiles"]:
        path.rename(folder / "away" / path.name)


@pytest.mark.parametrize("name", WITHOUT_IMAGERY)
def test_labels_are_updated_while_imagery_is_offline(here, name):
    job = JOB | WITHOUT_IMAGERY[name]
    save_labels(here)
    folder = make(here, **job).folder
    shutil.copytree(folder, here / "start")
    save_labels(here, [*ROOFS, box(108, 76, 120, 88)])
    summary = make(here, update=True, **job).update_summary
    expected = all_bytes(folder)
    shutil.rmtree(folder)
    (here / "start").rename(folder)

    hide_imagery(here)
    outcome = make(here, update=True, **job)
    assert outcome.lines[0] == summary
    assert re.fullmatch(r"1 feature was added: \d+ patch(es)? changed\.", summary)
    assert any("imagery was not read" in warning for warning in outcome.warnings)
    assert all_bytes(folder) == expected
    assert "already complete" in patchmill("generate", folder / "recipe.yaml", "--update")
    assert all_bytes(folder) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"imagery": "misspelt.tif"}, "misspelt.tif does not exist"),
        ({"imagery": {"path": "rgb.tif", "bands": [3, 2, 1]}}, "rgb.tif does not exist"),
        ({"region": area(0, 0, 160, 150)}, "rgb.tif does not exist"),
        ({"sampler": {}}, "needs the imagery.*rgb.tif does not exist"),
    ],
)
def test_update_that_needs_pixels_names_the_missing_imagery(here, change, message):
    save_labels(here)
    job = JOB | {"sampler": {"min_label_ratio": 0.01}}
    before = all_bytes(folder := make(here, **job).folder)
    hide_imagery(here)
    with pytest.raises(core.InputError, match=message):
        make(here, update=True, **job | change)
    assert all_bytes(folder) == before


def test_damaged_imagery_does_not_count_as_offline(here):
    save_labels(here)
    write_raster(here / "image.tif", noise())
    make(here, **(job := JOB | {"imagery": "image.tif"}))
    (here / "image.tif").write_text("no picture")
    with pytest.raises(core.InputError, match="cannot be opened"):
        make(here, update=True, **job)


def test_patch_that_moves_with_its_feature_keeps_name_split_and_decision(here):
    shapes = [box(x, y, x + 8, y + 8) for y in (20, 70, 120) for x in (20, 70, 120, 170)]
    save_labels(here, shapes)
    folder = make(here, **(job := JOB | {"sampler": {"mode": "features"}})).folder
    moved = names(folder, "train")[-1]
    patchmill("review", folder, "--reject", "patch_0000000", "--move", moved, "--to", "test")
    before, lists = (
        corners_and_splits(folder),
        [names(folder, part) for part in ("train", "val", "test")],
    )

    save_labels(here, [shapely.affinity.translate(shape, 3, -2) for shape in shapes])
    summary = make(here, update=True, **job).lines[0]
    assert summary == "12 features changed: 12 patches changed. Images rewritten: 12."
    assert corners_and_splits(folder) == {
        n: ((x + 3, y - 2), part) for n, ((x, y), part) in before.items()
    }
    assert [names(folder, part) for part in ("train", "val", "test")] == lists
    assert pixels(folder / "Masks/patch_0000005.png").squeeze()[12:20, 12:20].all()
    patchmill("verify", folder, "--deep")


def test_patch_that_moves_onto_a_test_patch_leaves_its_split(here):
    save_labels(here, [box(x, 60, x + 8, 68) for x in (20, 56, 150)])
    job = JOB | {"sampler": {"mode": "features"}}
    folder = make(here, **job).folder
    for part, numbers in (("test", [0]), ("train", [1, 2]), ("val", [])):
        listed = "".join(f"patch_000000{number}.png\n" for number in numbers)
        (folder / f"splits/{part}.txt").write_text(listed)
    save_labels(here, [box(x, 60, x + 8, 68) for x in (20, 46, 150)])
    make(here, update=True, **job)
    assert [part for _, part in corners_and_splits(folder).values()] == ["test", None, "train"]


def test_random_patches_stay_when_area_or_count_grows(here):
    save_labels(here)
    job = JOB | {"sampler": {"mode": "random", "random_count": 12, "patch_size": 16}}
    folder = make(here, region=area(60, 40, 150, 120), **job).folder
    patchmill("review", folder, "--reject", "patch_0000003")
    for count in (12, 40):
        before, job["sampler"]["random_count"] = corners_and_splits(folder), count
        summary = make(here, update=True, **job).lines[0]
        after = corners_and_splits(folder)
        assert re.search(rf" {len(after) - len(before)} (patches )?added\.", summary)
        assert "removed" not in summary
        assert all(after[name][0] == corner for name, (corner, _) in before.items())
        assert len(after) > max(len(before), count - 1)
        assert "patch_0000003.png" not in names(folder)
        for update in (False, True):
            assert "already complete" in make(here, update=update, **job).lines[0]
    assert min(x for (x, _), _ in after.values()) < TRANSFORM.c + 50

    keys = yaml.safe_load((folder / "recipe.yaml").read_text())
    keys["writer"]["staging_dir"] = "../fresh"
    (folder / "again.yaml").write_text(yaml.safe_dump(keys))
    fresh = core.generate(core.load_recipe(folder / "again.yaml")).folder
    assert {c for c, _ in corners_and_splits(fresh).values()} == {c for c, _ in after.values()}


def test_saved_recipe_follows_new_split_of_updated_dataset(here, dataset):
    save_labels(here, ROOFS[1:])
    make(here, update=True, **JOB)
    make(here, **JOB | {"split": {"test_ratio": 0.5}})
    split_before = corners_and_splits(dataset)
    patchmill("generate", dataset / "recipe.yaml")
    assert corners_and_splits(dataset) == split_before
    assert len(names(dataset, "test")) > 12


@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_class_ids_survive_runs_without_a_class_field(here, task):
    def update(kinds, **labels):
        write_vectors(here / "own.gpkg", ROOFS[: len(kinds)], kind=kinds)
        job = JOB | {"task": task, "labels": {"path": "own.gpkg", **labels}}
        return manifest(make(here, update=True, **job).folder)["target"]["class_map"]

    update(["house", "shed"], label_field="kind")
    expected = {"house": 1, "shed": 2, "annex": 3}
    assert update(["house", "shed", "annex"], label_field="kind") == expected
    for kinds in (["house", "shed", "annex"], ["house", "shed", "annex", "shed"]):
        assert "house" not in update(kinds)
    assert update(kinds, label_field="kind") == expected
