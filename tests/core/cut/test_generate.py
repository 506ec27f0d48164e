"""Planning, stopping, resuming and replacing."""

import os
import shutil
import subprocess
import sys

import psutil
import pytest

from patchmill import core
from patchmill.core.cut import commit
from patchmill.core.cut.generate import make_dataset, prepare
from patchmill.core.host import Host, format_progress
from support.processes import ON_WINDOWS, kill, press_ctrl_c, start
from support.running import PATCHMILL, all_bytes, make, manifest, patchmill, wait_for, write_recipe

KINDS = {"path": "buildings.geojson", "label_field": "kind"}
SMALL = {
    "imagery": {"type": "geotiff", "path": "holed.tif", "chunk_rows": 16},
    "labels": KINDS,
    "split": {},
}
LONG = SMALL | {"sampler": {"stride": 3, "min_label_ratio": 0.1}}


class CancellingHost(Host):
    def __init__(self, patches):
        self.patches, self.done = patches, 0

    def progress(self, done, total, seconds_left, unit="patches"):
        self.done = done

    def is_cancelled(self):
        return self.done >= self.patches


def run_until(patches, recipe, *, overwrite=False):
    if_exists = "overwrite" if overwrite else "resume"
    with pytest.raises(core.CancelledError):
        make_dataset(prepare(core.load_recipe(recipe), CancellingHost(patches), if_exists))


def start_run(recipe):
    process = start([*PATCHMILL, "generate", recipe], stderr=subprocess.PIPE, text=True)
    wait_for(recipe.with_suffix("") / "Images/patch_0000050.png", process)
    return process


@pytest.mark.parametrize("task", ["segmentation", "detection", "instance", "classification"])
def test_cancelled_run_resumes_to_the_same_bytes(here, task, monkeypatch):
    monkeypatch.setattr(commit, "MIN_SECONDS_BETWEEN_SAVES", 0)
    keys = SMALL | {"task": task, "sampler": {"stride": 16, "min_label_ratio": 0.1}}
    uninterrupted = all_bytes(make(here, "uninterrupted", **keys).folder)
    recipe = write_recipe(here, keys)

    for patches in (30, 80):
        run_until(patches, recipe)
        assert manifest(here / "out")["complete"] is False
    outcome = core.generate(core.load_recipe(recipe))

    assert "resumed after" in outcome.lines[0]
    assert all_bytes(here / "out") == uninterrupted


def terminate(process):
    process.terminate()


@pytest.mark.parametrize("stop", [press_ctrl_c, kill] + [terminate] * (not ON_WINDOWS))
def test_same_command_finishes_run_stopped_by_signal(here, stop):
    recipe = write_recipe(here, LONG)
    with start_run(recipe) as process:
        stop(process)
        printed = process.communicate(timeout=20)[1]
    assert process.returncode != 0
    assert stop is kill or "Run the same job again" in printed
    assert manifest(here / "out")["complete"] is False

    patchmill("generate", recipe)
    assert all_bytes(here / "out") == all_bytes(make(here, "uninterrupted", **LONG).folder)


def test_two_runs_cannot_write_one_folder(here):
    recipe = write_recipe(here, LONG)
    with start_run(recipe) as process:
        psutil.Process(process.pid).suspend()
        try:
            assert "Another run is writing" in patchmill("generate", recipe, code=1)
        finally:
            psutil.Process(process.pid).resume()
        process.communicate()
    assert process.returncode == 0
    patchmill("verify", here / "out")


def test_any_number_of_workers_gives_the_same_bytes(here, monkeypatch):
    results = []
    for workers in ("1", "5"):
        monkeypatch.setenv("PATCHMILL_WORKERS", workers)
        keys = SMALL | {"imagery": "holed.tif", "sampler": {"patch_size": 64, "stride": 32}}
        results.append(all_bytes(make(here, f"by{workers}", **keys).folder))
    assert results[0] == results[1]


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=300k", "tmpfs", folder]
    if sys.platform != "linux" or os.getuid() or subprocess.run(mount, check=False).returncode:
        pytest.skip("cannot mount a small disk")
    yield folder
    subprocess.run(["umount", folder], check=True)


def test_full_disk_is_reported_and_run_resumes(here, small_disk):
    recipe = write_recipe(here, SMALL | {"writer": {"staging_dir": "disk/out"}})
    assert "is full" in patchmill("generate", recipe, code=1)
    subprocess.run(["mount", "-o", "remount,size=9m", small_disk], check=True)
    patchmill("generate", recipe)
    uninterrupted = make(here, **SMALL, writer={"staging_dir": "roomy/out"})
    assert all_bytes(small_disk / "out") == all_bytes(uninterrupted.folder)


def test_rerun_restores_lost_files_and_keeps_later_split(here):
    folder = make(here, task="detection", **SMALL).folder
    patchmill("split", folder, "--seed", 9, "--strategy", "random")
    before = all_bytes(folder)
    (folder / "images/patch_0000003.png").unlink()
    (folder / "images/patch_0000009.png").write_bytes(b"")
    shutil.rmtree(folder / "annotations")

    make(here, task="detection", **SMALL)
    assert all_bytes(folder) == before


def test_rerun_keeps_split_lists_edited_by_hand(here):
    folder = make(here, task="detection", **SMALL).folder
    moved, *train = (folder / "splits/train.txt").read_text().split()
    (folder / "splits/train.txt").write_bytes("\r\n".join(train).encode("utf-8-sig"))
    with (folder / "splits/test.txt").open("a") as file:
        file.write(f"\n{moved} \n")
    assert "stale" in patchmill("verify", folder, code=1)

    make(here, task="detection", **SMALL)
    assert moved in (folder / "annotations/instances_test.json").read_text()
    patchmill("verify", folder)


def test_other_settings_need_overwrite_which_keeps_unrelated_files(here):
    folder = make(here, task="detection", **SMALL).folder
    for name in ("notes.txt", "images/mine.png"):
        (folder / name).write_text("mine")
    before, other = all_bytes(folder), SMALL | {"sampler": {"patch_size": 64}}

    with pytest.raises(core.DatasetError, match=r"differs in its task.*overwrite=True"):
        make(here, **other)
    assert all_bytes(folder) == before
    run_until(1, write_recipe(here, other), overwrite=True)
    assert all_bytes(folder).items() >= before.items()

    make(here, overwrite=True, **other)
    mine = dict.fromkeys(("notes.txt", f"{'Images' if ON_WINDOWS else 'images'}/mine.png"), b"mine")
    assert all_bytes(folder) == all_bytes(make(here, "fresh", **other).folder) | mine


def test_plan_estimates_patches_and_disk_without_writing(here):
    recipe = core.load_recipe(
        write_recipe(here, SMALL | {"imagery": "rgb.tif", "sampler": {"patch_size": 50}})
    )
    estimate = core.plan(recipe)
    assert not (here / "out").exists()
    outcome = core.generate(recipe)
    assert estimate.patches == outcome.patches == 12
    assert estimate.disk_bytes == pytest.approx(
        sum(map(len, all_bytes(outcome.folder).values())), rel=0.3
    )


def test_progress_shows_time_left(here):
    texts = []

    class RecordingHost(Host):
        def progress(self, *figures):
            texts.append(format_progress(*figures))

    make_dataset(prepare(core.load_recipe(write_recipe(here, SMALL)), RecordingHost(), "resume"))
    assert (texts[0], texts[-1]) == ("0 of 35 patches", "35 of 35 patches, 0 s left")
    assert format_progress(5, 2000, 3725, "patches") == "5 of 2,000 patches, 1 h 2 min left"


def test_rerun_removes_staging_folder_of_killed_update(here):
    folder = make(here, **SMALL).folder
    before = all_bytes(folder)
    shutil.copytree(folder / "Masks", folder / ".update/Masks")
    make(here, **SMALL)
    assert all_bytes(folder) == before
