"""Each command that writes is killed at seeded moments, and has its disk filled under it.

PATCHMILL_TEST_KILLS is the number of kills in all, and of full disks.
"""

import os
import random
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

from patchmill import core
from support.child import in_child
from support.inputs import buildings, on_map, write_vectors
from support.processes import KILLED
from support.running import all_bytes, make, manifest, read_json, write_recipe
from support.scenes import corners, pixels, sentinel

KILLS = int(os.environ.get("PATCHMILL_TEST_KILLS", "21"))
PAGE = 4096
KEYS = {
    "task": "detection",
    "imagery": {"type": "geotiff", "path": "rgb.tif", "chunk_rows": 64},
    "labels": {"path": "labels.gpkg", "label_field": "kind"},
    "sampler": {"patch_size": 64},
    "split": {"strategy": "random"},
    "writer": {"staging_dir": "disk/out"},
}


def listed_patches(out):
    entries = manifest(out)["patches"] if (out / "manifest.json").exists() else ()
    return [out / path for entry in entries for path in entry["files"].values()]


class Job(NamedTuple):
    command: tuple
    finished: Callable[[Path], list[Path]] = listed_patches  # files that a later run must keep
    result: Callable[[Path], dict] = all_bytes


def write_labels(here, count):
    (here / "labels.gpkg").unlink(missing_ok=True)
    kinds = ["house", "shed"] * (count // 2)
    write_vectors(here / "labels.gpkg", on_map(buildings(count, 2)), kind=kinds)


def reviewed_dataset(here):
    write_labels(here, 20)
    out = make(here, **KEYS).folder
    decisions = "--reject", "patch_0000001", "--move", "patch_0000002", "--to", "val"
    assert in_child("review", out, *decisions).code == 0
    return out


def generate(here, _):
    write_labels(here, 20)
    return Job(("generate", write_recipe(here, KEYS)))


def overwrite(here, _):
    reviewed_dataset(here)
    recipe = write_recipe(here, KEYS | {"task": "segmentation"})
    return Job(("generate", recipe, "--overwrite"), lambda _: [])


def update(here, _):
    reviewed_dataset(here)
    write_labels(here, 30)
    return Job(("generate", here / "out.yaml", "--update"))


def review(here, _):
    changes = "--restore", "patch_0000002", "--reject", "patch_0000005"
    return Job(("review", reviewed_dataset(here), *changes, "--move", "patch_0000007", "test"))


def split(here, _):
    return Job(("split", reviewed_dataset(here), "--strategy", "random", "--seed", 9))


def export(here, _):
    out = reviewed_dataset(here)
    command = "export", out, "--format", "yolo-obb", "--out", out.with_name("yolo")
    assert in_child(*command).code == 0
    assert in_child("review", out, "--reject", "patch_0000004").code == 0
    return Job(command, result=lambda out: all_bytes(out.parent))


def fetch(here, stac):
    def imagery(out):
        has_rows = (out / "manifest.json").exists()
        return [path for path, _, _ in core.open_archive(out).files(None)] if has_rows else []

    def without_times(out):
        archive = core.open_archive(out)
        rows = [(row["key"], row["status"], row["files"]) for row in archive.items(None)]
        records = {"items.jsonl": rows, "manifest.json": archive.manifest["coverage"]}
        for path in out.glob("metadata/*/*.json"):
            records[path.relative_to(out).as_posix()] = read_json(path)["sourceRecord"]
        return all_bytes(out) | records

    for day in range(1, 4):
        sentinel(stac, f"2023-08-0{day}", bands=["red", "nir"], side=128)
    request = stac.request(
        aoi=corners(pixels(10, 10, 110, 110)),
        output={"dir": "disk/out"},
        provider_options={"stac_url": stac.stub_catalogue},
        workers=2,
    )
    return Job(("scenes", "run", request), imagery, without_times)


JOBS = (generate, overwrite, update, review, split, export, fetch)


class Trials:
    """Repeats one job, each time from the same initial files."""

    def __init__(self, prepare, here, stac):
        self.disk, self.out, self._start = here / "disk", here / "disk/out", here / "start"
        self._name, self.job = prepare.__name__, prepare(here, stac)
        shutil.copytree(self.disk, self._start)
        self.used_before = self.used()
        uninterrupted = in_child(*self.job.command)
        assert uninterrupted.code == 0, uninterrupted.printed
        self.writes, self._expected = uninterrupted.writes, self.job.result(self.out)

    def used(self):
        return sum(-(-len(content) // PAGE) for content in all_bytes(self.disk).values()) * PAGE

    def __iter__(self):
        for number in range(-(-KILLS // len(JOBS))):
            for path in self.disk.iterdir():
                shutil.rmtree(path)
            shutil.copytree(self._start, self.disk, dirs_exist_ok=True)
            yield random.Random(f"{self._name} {number}")

    def assert_next_run_finishes(self, after):
        def stamps(paths):
            return [(path, path.stat().st_ino, path.stat().st_mtime_ns) for path in paths]

        before = stamps(finished := self.job.finished(self.out))
        outcome = in_child(*self.job.command)
        assert outcome.code == 0, f"after {after}: {outcome.printed}"
        result = self.job.result(self.out)
        wrong = [
            name for name in result | self._expected if result.get(name) != self._expected.get(name)
        ]
        assert wrong == [], f"after {after}"
        assert stamps(finished) == before, f"after {after}"


@pytest.mark.parametrize("prepare", JOBS)
def test_run_after_a_kill_matches_an_uninterrupted_run(here, stac, prepare):
    (here / "disk").mkdir()
    trials = Trials(prepare, here, stac)
    for rng in trials:
        # Kill more often near the end, where a run moves its files into place.
        write = trials.writes - 2 - int(rng.random() ** 2 * (trials.writes - 2))
        delay = rng.choice([0, 1e-4, 1e-3])
        assert in_child(*trials.job.command, kill_at=write, delay=delay).code == KILLED
        trials.assert_next_run_finishes(f"a kill at write {write} of {trials.writes}")


@pytest.fixture
def resize(here):
    """Mount a small tmpfs and yield a function that resizes it, or None if mounting fails."""

    def mount(*options):
        return subprocess.run(["mount", *options, disk], capture_output=True, check=False)

    (disk := here / "disk").mkdir()
    if not shutil.which("mount") or mount("-t", "tmpfs", "-o", "size=20m", "tmpfs").returncode:
        yield None
        return
    yield lambda size: mount("-o", f"remount,size={size}").check_returncode()
    subprocess.run(["umount", disk], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs tmpfs, or a limit on a file's size")
@pytest.mark.parametrize("prepare", JOBS)
def test_run_after_a_full_disk_matches_an_uninterrupted_run(here, stac, resize, prepare):
    trials, stops = Trials(prepare, here, stac), 0
    largest = max(map(len, all_bytes(trials.disk).values()))
    needed = max(trials.used() - trials.used_before, 2 * PAGE)
    for rng in trials:
        room = int(rng.random() ** 2 * (needed if resize else largest)) if stops else 0
        if resize:
            resize(max(trials.used_before + room // PAGE * PAGE, PAGE))
            outcome = in_child(*trials.job.command)
            resize("20m")
        else:
            outcome = in_child(*trials.job.command, RLIMIT_FSIZE=room)
        assert outcome.code == 0 or ("is full" if resize else "Cannot write") in outcome.printed
        stops += outcome.code > 0
        trials.assert_next_run_finishes(f"a run with room for {room} bytes")
    assert stops, "with no room at all, a run must stop"
