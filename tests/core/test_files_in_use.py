"""On Windows, a file that is open elsewhere is waited for, and then named, with nothing lost."""

import re
import threading

import pytest

from patchmill import core
from patchmill.core import files_in_use
from patchmill.core.dataset.decisions import REJECTED
from patchmill.core.host import Host
from patchmill.core.review.decide import review
from support.exports import dataset, export
from support.inputs import box, noise, write_raster, write_vectors
from support.models import per_pixel
from support.processes import ON_WINDOWS
from support.running import all_bytes, make, patchmill, write_recipe
from support.scenes import corners, pixels, sentinel

pytestmark = pytest.mark.skipif(not ON_WINDOWS, reason="other systems replace an open file")

KEYS = {
    "imagery": "rgb.tif",
    "labels": {"path": "roofs.gpkg"},
    "sampler": {"patch_size": 64},
    "writer": {"footprints": True},
    "split": {"strategy": "random"},
}


@pytest.fixture(autouse=True)
def short_wait(monkeypatch):
    monkeypatch.setattr(files_in_use, "WAIT_SECONDS", 0.2)


@pytest.fixture
def out(tmp_path):
    """A dataset whose labels have since changed in the first patch."""
    write_raster(tmp_path / "rgb.tif", noise(shape=(128, 192)))
    write_vectors(tmp_path / "roofs.gpkg", roofs := [box(5, 5, 20, 20), box(70, 70, 90, 90)])
    folder = make(tmp_path, **KEYS).folder
    (tmp_path / "roofs.gpkg").unlink()
    write_vectors(tmp_path / "roofs.gpkg", [*roofs, box(30, 30, 50, 50)])
    return folder


def refused(path, job):
    """Run a job while a file is open, and expect its name."""
    message = re.escape(f"{path} is open in another program")
    with path.open("rb"), pytest.raises(core.PatchmillError, match=message):
        job()


def visible_files(folder):
    return {name: data for name, data in all_bytes(folder).items() if not name.startswith(".")}


@pytest.mark.parametrize("option", ["update", "overwrite"])
def test_a_dataset_is_unchanged_until_its_files_are_closed(out, option):
    def run():
        return make(out.parent, **KEYS, **{option: True})

    before = all_bytes(out)
    mask, snapshot = "Masks/patch_0000000.png", "snapshot/labels.gpkg"
    for name in (mask, snapshot, "manifest.json", "patches.geojson", "splits/train.txt"):
        refused(out / name, run)
        assert visible_files(out) == before
    run()
    after, fresh = all_bytes(out), all_bytes(make(out.parent, "fresh", **KEYS).folder)
    assert after.keys() == fresh.keys()
    assert before[mask] != after[mask] == fresh[mask]


def test_an_update_ignores_an_open_patch_that_it_leaves_alone(out):
    with (out / "Images/patch_0000000.png").open("rb"):
        assert "1 patch changed" in make(out.parent, update=True, **KEYS).update_summary


def test_a_file_that_is_closed_in_time_is_waited_for(out, monkeypatch):
    file, closing = (out / "manifest.json").open("rb"), threading.Event()
    sleep = files_in_use.time.sleep

    def close_after_a_wait(seconds):
        if seconds == files_in_use.POLL_SECONDS:
            closing.set()
            file.close()
        sleep(seconds)

    monkeypatch.setattr(files_in_use, "WAIT_SECONDS", 60)
    monkeypatch.setattr(files_in_use.time, "sleep", close_after_a_wait)
    assert "1 patch changed" in make(out.parent, update=True, **KEYS).update_summary
    assert closing.is_set()


def test_the_command_names_the_file(out):
    with (path := out / "patches.geojson").open("rb"):
        printed = patchmill("generate", write_recipe(out.parent, KEYS), "--update", code=1)
    assert f"Error: {path} is open in another program" in printed


def test_a_decision_outlasts_an_open_list(out):
    name = (out / "splits/train.txt").read_text().split()[0]
    refused(out / "splits/train.txt", lambda: review(out, {name: REJECTED}, Host()))
    review(out, {name: REJECTED}, Host())
    assert name not in (out / "splits/train.txt").read_text()
    assert name in (out / "review.json").read_text()


@pytest.mark.parametrize("is_working_folder", [False, True])
def test_an_export_is_kept_whole(here, monkeypatch, is_working_folder):
    source, target = dataset(here, "detection"), here / "yolo"
    export(source, "yolo-seg", target)
    monkeypatch.chdir(target if is_working_folder else here)
    before = all_bytes(target)
    refused(max(target.glob("labels/*/*.txt")), lambda: export(source, "yolo-seg", target))
    assert all_bytes(target) == before
    export(source, "yolo-seg", target)
    assert all_bytes(target) == before


@pytest.mark.parametrize("name", ["map.tif", "map.gpkg"])
def test_a_prediction_keeps_the_old_map_and_its_own_work(here, name):
    source, path = dataset(here, "segmentation"), here / name

    def predict():
        return core.predict(source, model, path, here / "rgb.tif", overwrite=True)

    model = per_pixel(4)
    predict()
    before = {file: file.read_bytes() for file in here.glob("map.*")}
    refused(path, predict)
    assert {file: file.read_bytes() for file in here.glob("map.*")} == before
    assert predict().lines[0] == "Resumed an interrupted prediction."


def test_a_fetch_keeps_its_scenes(stac):
    def fetch():
        options = {"stac_url": stac.stub_catalogue}
        return stac.fetch(aoi=corners(pixels(10, 10, 110, 110)), provider_options=options)

    sentinel(stac, "2023-08-01", side=128)
    folder = fetch().folder
    sentinel(stac, "2023-08-02", side=128)
    refused(folder / "items.jsonl", fetch)
    fetch()
    assert core.open_archive(folder).status()["byStatus"] == {"acquired": 2}


def test_a_site_is_neither_failed_nor_half_removed(tmp_path):
    def run():
        return make(tmp_path, overwrite=True, imagery="images", sites="files")

    for number, name in enumerate("ab"):
        write_raster(tmp_path / f"images/{name}.tif", noise(shape=(64, 64), seed=number))
    folder = run().folder
    before = all_bytes(folder / "sites/b")
    refused(folder / "sites/b/Images/patch_0000003.png", run)
    (tmp_path / "images/b.tif").unlink()
    refused(folder / "sites/b/Images/patch_0000003.png", run)
    assert visible_files(folder / "sites/b") == before
    assert run().sites == 1
