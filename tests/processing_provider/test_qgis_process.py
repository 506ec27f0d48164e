"""The real qgis_process."""

import html
import shutil
import signal
import subprocess

import pyogrio
import pytest

from support.inputs import box, write_vectors
from support.running import (
    all_bytes,
    make,
    manifest,
    mapcv,
    patchmill,
    qgis_command,
    qgis_process,
    run,
    wait_for,
)

JOB = {
    "IMAGERY": "rgb.tif",
    "LABELS": "buildings.geojson",
    "CLASS_FIELD": "kind",
    "PATCH_SIZE": 32,
    "OUTPUT": "out",
}


def test_segmentation_matches_its_recipe_and_can_be_split_again(here):
    results = qgis_process(
        here, "segmentation", **JOB, STRIDE=24, IMAGE_FORMAT="tif", WORLD_FILES="no"
    )
    keys = {
        "imagery": "rgb.tif",
        "labels": {"path": "buildings.geojson", "label_field": "kind", "unmapped": "ignore"},
        "sampler": {"stride": 24, "drop_unannotated": True},
        "writer": {"image_format": "tif"},
    }
    expected = make(here, "by_recipe", split={"strategy": "balanced"}, **keys)

    assert all_bytes(here / "out") == all_bytes(expected.folder)
    assert (results["PATCH_COUNT"], results["FOOTPRINTS"]) == (
        63,
        str(here / "out/patches.geojson"),
    )
    mapcv("verify", "--deep", here / "out")
    qgis_process(here, "generate", RECIPE="out/recipe.yaml", IF_EXISTS="overwrite")
    assert all_bytes(here / "out") == all_bytes(expected.folder)
    assert (
        qgis_process(here, "split", DATASET="out", STRATEGY="random", TEST_RATIO=0)["TRAIN_COUNT"]
        == 56
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"STRID": 3}, "no parameter 'STRID'. Did you mean 'STRIDE'?"),
        ({"IMAGE_FORMAT": "tiff"}, "Did you mean 'tif'?"),
        ({"PATCH_SIZE": "32.5"}, "PATCH_SIZE: expected a whole number"),
        ({"CLASS_FIELD": "class"}, "Its fields are: kind, code"),
        ({"LABELS": "two.gpkg"}, "several layers: a, b"),
        ({"LABELS": "two.gpkg|layername=b"}, "The labels miss the imagery"),
    ],
)
def test_bad_input_fails_with_a_message(here, changes, message):
    for layer in "ab":
        write_vectors(here / "two.gpkg", [box(900, 0, 909, 9)], layer=layer, kind=["x"])
    assert message in run(*qgis_command("segmentation", **JOB | changes), code=1, cwd=here)
    assert not (here / "out").exists()


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_fails_the_run_and_the_same_command_finishes_it(here, name):
    job = JOB | {"STRIDE": 3, "SETTINGS": "imagery: {chunk_rows: 16}"}
    with subprocess.Popen(
        qgis_command("segmentation", **job), cwd=here, stderr=subprocess.PIPE, text=True
    ) as process:
        wait_for(here / "out/Images/patch_0000050.png", process)
        process.send_signal(getattr(signal, name))
        assert "Run the same job again" in process.communicate(timeout=20)[1]
    assert process.returncode != 0
    assert manifest(here / "out")["complete"] is False
    assert qgis_process(here, "segmentation", **job)["PATCH_COUNT"] == 50 * 67


def test_a_dataset_is_split_by_hand_updated_and_audited(here):
    write_vectors(here / "own.gpkg", [box(5, 5, 20, 20)], kind=["hut"])
    write_vectors(here / "held.gpkg", [box(0, 0, 64, 160)], part=["test"])
    job = {"IMAGERY": "rgb.tif", "LABELS": "own.gpkg", "CLASS_FIELD": "kind", "OUTPUT": "out"}
    job |= {"PATCH_SIZE": 32, "SPLIT_POLYGONS": "held.gpkg", "SPLIT_FIELD": "part"}
    assert qgis_process(here, "segmentation", **job, BACKGROUND_RATIO=0.9)["PATCH_COUNT"] == 10
    write_vectors(
        here / "own.gpkg", [box(5, 5, 20, 20), box(99, 99, 109, 109)], kind=["hut", "barn"]
    )
    results = qgis_process(here, "segmentation", **job, IF_EXISTS="update", REPORT="page.html")
    assert (results["PATCH_COUNT"], (here / results["REPORT"]).is_file()) == (35, True)
    assert len((here / "out/splits/test.txt").read_text().split()) == 10

    results = qgis_process(here, "audit", DATASET="out", OUTPUT="found.gpkg", REPORT="audit.html")
    assert (results["ERROR_COUNT"], results["COUNTS"]) == (0, {"missing_class": 2})
    assert pyogrio.read_info(here / "found.gpkg")["features"] == 2
    assert "'barn' is missing" in html.unescape((here / "audit.html").read_text())

    (here / "out/splits/val.txt").write_text((here / "out/splits/test.txt").read_text())
    run(*qgis_command("audit", DATASET="out", FAIL_ON_ERRORS="true"), cwd=here, code=1)
    assert qgis_process(here, "split", DATASET="out", GAP=1, FOLDS=2)["PATCH_COUNT"] < 35
    assert (here / "out/splits/fold_2/val.txt").read_text()


def test_review_rejects_moves_and_leaves_overlaps_out(here):
    labels = {"path": "buildings.geojson", "label_field": "kind"}
    folder = make(here, imagery="rgb.tif", labels=labels, split={}, sampler={"stride": 16}).folder
    first, second, third = (folder / "splits/train.txt").read_text().split()[:3]
    val = len((folder / "splits/val.txt").read_text().split())
    results = qgis_process(
        here, "review", DATASET=folder, REJECT=f"{first}, {second}", MOVE=third, TO="val"
    )
    assert (results["REJECTED_COUNT"], results["VAL_COUNT"]) == (2, val + 1)
    patchmill("review", folder, "--restore", third)
    last = (folder / "splits/train.txt").read_text().split()[-1]
    assert "went to no split" in patchmill("review", folder, "--move", "test", last)


def test_without_json_a_file_is_still_read_as_a_recipe_reads_it(here):
    def plain(labels, **options):
        command = qgis_command("segmentation", IMAGERY="rgb.tif", LABELS=labels, OUTPUT="out")
        return run(*(word for word in command if word != "--json"), cwd=here, **options)

    for layer in ("roofs", "roads"):
        write_vectors(here / "two.gpkg", [box(5, 5, 25, 25)], layer=layer)
    assert "several layers" in plain("two.gpkg", code=1)
    write_vectors(here / "one.gpkg", [box(5, 5, 25, 25)])
    assert "PATCH_COUNT:\t1" in plain("one.gpkg")


def test_plain_paths_get_no_statistics_file_beside_them(here):
    (folder := here / "inputs").mkdir()
    first, second = (shutil.copy(here / "six.tif", folder / name) for name in ("a.tif", "b.tif"))
    inputs = {"IMAGERY": first, "MORE_IMAGERY": second, "COMBINE": "stacked"}
    assert qgis_process(here, "segmentation", **JOB | inputs)["PATCH_COUNT"]
    assert sorted(path.name for path in folder.iterdir()) == ["a.tif", "b.tif"]
