"""Review decisions: the files that they change, and the operations that they survive."""

import csv
import itertools

import pytest
from pycocotools.coco import COCO

from patchmill import core
from patchmill.core import files
from patchmill.core.host import Host
from patchmill.core.review.decide import review
from support.inputs import NORTH, WEST, lon_lat_box
from support.running import (
    all_bytes,
    make,
    manifest,
    mapcv,
    patchmill,
    read_json,
    write_recipe,
)

LABELS = {"path": "buildings.geojson", "label_field": "kind"}
JOB = {"imagery": "rgb.tif", "labels": LABELS, "split": {}}


def listed(folder, split):
    return (folder / f"splits/{split}.txt").read_text().split()


def decided(folder):
    """Reject one patch of train, and move another to test."""
    gone, moved = listed(folder, "10/labeled")[:2]
    patchmill(
        "review",
        folder,
        "--reject",
        gone.partition(".")[0],
        "--move",
        f"Masks/{moved}",
        "--to",
        "test",
    )
    return gone, moved


def mentions(folder, name):
    return {path for path, data in all_bytes(folder).items() if name.encode() in data}


def test_a_decision_leaves_the_yolo_label_files_and_their_checksums_alone(here):
    folder = make(here, **JOB, task="detection").folder
    patchmill("verify", folder, "--write-checksums")
    label = min(folder.glob("labels/*.txt"))
    line = f"{files.sha256(label)}  labels/{label.name}"
    label.write_text("edited")
    gone, _ = decided(folder)
    assert gone not in (folder / "train.txt").read_text()
    assert label.read_text() == "edited"
    assert line in (folder / "SHA256SUMS").read_text().splitlines()


@pytest.mark.parametrize("task", ["segmentation", "detection", "instance", "classification"])
def test_decisions_update_derived_files_and_restoring_gives_same_bytes(here, task):
    folder = make(here, **JOB, task=task).folder
    patchmill("stats", folder)
    before, train = all_bytes(folder), len(listed(folder, "train"))
    gone, moved = decided(folder)

    truth = {
        "manifest.json",
        "review.json",
        "patches.geojson",
        "annotations/objects/chunk_000000.json",
    }
    assert mentions(folder, gone) <= truth
    assert not [path for path in mentions(folder, moved) if "train" in path or "labeled" in path]
    assert set(before) < set(all_bytes(folder))
    assert (
        read_json(folder / "stats.json")["patches"]
        == read_json(folder / "splits/split.json")["train"]
        == len(listed(folder, "train"))
        <= train - 2  # the neighbours that share a feature with the moved patch leave too
    )
    footprints = {
        f["properties"]["filename"]: f["properties"]
        for f in read_json(folder / "patches.geojson")["features"]
    }
    assert (
        footprints[gone]["rejected"],
        footprints[gone]["split"],
        footprints[moved]["split"],
    ) == (True, None, "test")
    assert gone not in [item["name"] for item in core.open_dataset(folder)]
    if task == "classification":
        assert moved in [
            row["image"] for row in csv.DictReader((folder / "labels_test.csv").open())
        ]
    elif task != "segmentation":
        assert moved in [
            i["file_name"] for i in COCO(folder / "annotations/instances_test.json").imgs.values()
        ]
    patchmill("verify", folder, "--deep")
    mapcv("verify", folder)

    patchmill("review", folder, f"--restore={gone},{moved}")
    assert all_bytes(folder) == before


def test_without_a_split_a_patch_can_be_rejected_but_not_moved(here):
    folder = make(here, imagery="rgb.tif", labels=LABELS, task="detection").folder
    before = read_json(folder / "annotations/instances_all.json")["annotations"]
    patchmill("review", folder, "--reject", "patch_0000000.png")
    after = read_json(folder / "annotations/instances_all.json")["annotations"]
    assert after == [item for item in before if item["image_id"] != 1] != before
    assert "Split it first" in patchmill("review", folder, "--move", "val", "patch_0000001", code=1)


def test_decisions_survive_resplit_by_patchmill_or_mapcv(here):
    folder, fresh = (make(here, name, **JOB).folder for name in ("out", "fresh"))
    gone, moved = decided(folder)
    for target in (folder, fresh):
        patchmill("split", target, "--seed", 5, "--strategy", "random")
    assert moved in listed(folder, "test")
    assert not mentions(folder / "splits", gone)

    for target in (folder, fresh):
        mapcv("split", target, "--seed", 6)
    assert "do not follow review.json" in patchmill("verify", folder, code=1)
    patchmill("review", folder)
    assert not mentions(folder / "splits", gone)
    patchmill("review", folder, "--restore", gone, moved)
    assert [listed(folder, s) for s in ("train", "test", "10/labeled")] == [
        listed(fresh, s) for s in ("train", "test", "10/labeled")
    ]


def test_decision_follows_location_when_patches_are_renumbered(here):
    folder = make(here, **JOB).folder
    patchmill("review", folder, "--reject", "patch_0000009", "patch_0000000")  # row 32, column 64
    box = {"west": WEST + 32, "east": WEST + 200, "south": NORTH - 150, "north": NORTH - 32}

    outcome = make(here, **JOB, region=box | {"crs": "EPSG:32631"}, overwrite=True)
    rejected = [
        f["properties"]
        for f in read_json(folder / "patches.geojson")["features"]
        if "rejected" in f["properties"]
    ]
    assert [(p["filename"], p["row"], p["col"]) for p in rejected] == [("patch_0000001.png", 0, 32)]
    assert any("match no patch of this dataset" in warning for warning in outcome.warnings)
    make(here, **JOB, sampler={"patch_size": 64}, overwrite=True)
    assert len(core.open_dataset(folder)) == len(manifest(folder)["patches"])
    make(here, **JOB, overwrite=True)
    assert len(core.open_dataset(folder)) == len(manifest(folder)["patches"]) - 2
    patchmill("verify", folder)


def test_review_leaves_mapcv_manifest_unchanged(here):
    mapcv(
        "generate",
        write_recipe(here, JOB | {"task": "detection", "region": lon_lat_box(1, 1, 190, 140)}),
        "-y",
    )
    before = (here / "out/manifest.json").read_bytes()
    gone, _ = decided(here / "out")
    assert gone not in (here / "out/train.txt").read_text()
    assert (here / "out/manifest.json").read_bytes() == before


def test_interrupted_review_keeps_decisions_and_can_be_undone(here, monkeypatch):
    folder = make(here, **JOB).folder
    before, (gone, moved), write = all_bytes(folder), decided(folder), files.write_atomic
    for allowed in itertools.count():
        review(folder, {gone: "rejected", moved: "test"}, Host())
        writes = itertools.count()

        def failing(*arguments, writes=writes, allowed=allowed, **options):
            if next(writes) == allowed:
                raise OSError(28, "No space left on device")
            write(*arguments, **options)

        with monkeypatch.context() as patch:
            patch.setattr(files, "write_atomic", failing)
            try:
                review(folder, {gone: None, moved: "val"}, Host())
                break
            except core.DatasetError:
                pass
        review(folder, {gone: None, moved: None}, Host())
        assert all_bytes(folder) == before
    assert allowed > 10


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("--reject patch_0000001 patch_77", 1, "has no patch patch_77"),
        ("--move patch_0000001", 1, "needs both the patches and their new split"),
        ("--reject patch_0000001 --restore patch_0000001", 1, "two different decisions"),
        ("--rejcet patch_0000001", 2, "Expected one of --reject"),
    ],
)
def test_a_wrong_command_changes_nothing(here, words, code, message):
    before = all_bytes(folder := make(here, **JOB).folder)
    assert message in patchmill("review", folder, *words.split(), code=code)
    assert all_bytes(folder) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not valid JSON"),
        ('{"format": 2, "patches": []}', "Upgrade Patchmill"),
        ('{"format": 1, "patches": [{"decision": "maybe"}]}', r"patches\[0\].decision"),
    ],
)
def test_damaged_review_file_is_never_overwritten(here, text, message):
    (make(here, **JOB).folder / "review.json").write_text(text)
    with pytest.raises(core.DatasetError, match=message):
        make(here, **JOB, overwrite=True)
    assert (here / "out/review.json").read_text() == text
