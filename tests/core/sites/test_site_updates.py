"""Resuming, updating and replacing the collection of a recipe with `sites`."""

import shutil
from contextlib import closing

import numpy as np
import pytest
import rasterio

from patchmill import core
from patchmill.core.errors import CancelledError
from patchmill.core.host import Host
from patchmill.core.jobs import make_dataset, pending_changes, prepare
from support.child import in_child
from support.cluster import Cluster
from support.places import (
    RECIPE,
    SIDE,
    first_patches,
    listing,
    splits_by_site,
    write_image,
    write_labels,
    write_places,
)
from support.running import all_bytes, edit_json, make, patchmill, read_json, write_recipe
from support.sites import run_cli, splits_of


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_an_update_touches_only_the_sites_that_changed_and_loses_no_work(tmp_path):
    kinds, out = write_places(tmp_path), tmp_path / "out"
    make(tmp_path, **RECIPE)
    for name in ("p1", "p2"):
        run_cli("review", out, "--reject", f"{name}__patch_0000003.png")
    (out / "sites/p2/Masks/patch_0000000.png").write_bytes(b"edited")
    splits, untouched = splits_by_site(out), stamps(out / "sites/p0")
    (tmp_path / "images/p2.tif").unlink()
    (tmp_path / "images/p4.tif").write_bytes(b"being copied")
    write_image(tmp_path, 6)
    write_labels(tmp_path, kinds | {1: "tree", 6: "shed"})

    causes = ["1 site was added (p6)", "1 site changed (p1)", "1 site was removed (p2)"]
    assert pending_changes(core.load_recipe(out / "recipe.yaml"), Host()) == causes
    before = all_bytes(out)
    with pytest.raises(core.DatasetError, match=r"1 site was added.*update=True"):
        make(tmp_path, **RECIPE)
    assert all_bytes(out) == before

    outcome = make(tmp_path, **RECIPE, update=True)
    assert all(cause in outcome.update_summary for cause in causes)
    assert "kept the patches of an earlier run:\n  p4" in "".join(outcome.warnings)
    assert stamps(out / "sites/p0") == untouched
    del splits["p2"]
    assert splits.items() < splits_by_site(out).items()
    assert len(core.open_dataset(out)) == 23
    assert (out / "sites/p2/backup/1/Masks/patch_0000000.png").read_bytes() == b"edited"
    write_image(tmp_path, 2)
    make(tmp_path, **RECIPE, update=True)
    assert len(core.open_dataset(out)) == 26


def test_a_renamed_file_keeps_its_split_and_its_decisions(tmp_path):
    write_places(tmp_path)
    make(tmp_path, **RECIPE)
    out = tmp_path / "out"
    run_cli("review", out, "--reject", "p1__patch_0000003.png")
    swapped = {"train": "test", "test": "val", "val": "train"}
    edit_json(
        out / "collection.json",
        lambda keys: [site.update(split=swapped[site["split"]]) for site in keys["sites"]],
    )
    before = splits_of(out)
    (tmp_path / "images/p1.tif").rename(tmp_path / "images/oslo.tif")
    make(tmp_path, **RECIPE, update=True)
    assert splits_of(out) == {name.replace("p1_", "oslo_"): to for name, to in before.items()}


def test_labels_that_change_during_a_run_are_reported(tmp_path):
    kinds = write_places(tmp_path, 3)
    for name, edit in (("saved", {}), ("edited", {0: "shed"})):
        run = prepare(core.load_recipe(write_recipe(tmp_path, RECIPE, name)), Host(), "resume")
        write_labels(tmp_path, kinds | edit)
        warnings = "".join(make_dataset(run).warnings)
        assert ("labels.gpkg changed during the run" in warnings) == bool(edit)


def test_a_cancelled_run_resumes_with_any_number_of_workers(tmp_path, monkeypatch):
    class Impatient(Host):
        def is_cancelled(self):
            return (out / "sites/p1/manifest.json").exists()

    write_places(tmp_path, 12)
    out = tmp_path / "out"
    monkeypatch.setenv("PATCHMILL_WORKERS", "1")
    make(tmp_path, **RECIPE)
    expected, recipe = all_bytes(out), core.load_recipe(tmp_path / "out.yaml")
    shutil.rmtree(out)
    with pytest.raises(CancelledError):
        make_dataset(prepare(recipe, Impatient(), "resume"))
    with pytest.raises(core.DatasetError, match=r"unfinished|not finished"):
        core.open_dataset(out)
    monkeypatch.setenv("PATCHMILL_WORKERS", "4")
    core.generate(recipe)
    assert all_bytes(out) == expected


def test_a_new_site_keeps_the_class_ids_and_the_stretch(tmp_path):
    kinds, keys = write_places(tmp_path), RECIPE | {"imagery": {"path": "images", "stretch": {}}}
    make(tmp_path, **keys)
    stretch, images = (
        listing(tmp_path / "out")["job"]["stretch"],
        stamps(tmp_path / "out/sites/p0/Images"),
    )
    write_image(tmp_path, 6)
    write_labels(tmp_path, kinds | {6: "barn"})
    make(tmp_path, **keys, update=True)
    assert listing(tmp_path / "out")["classes"] == {"shed": 1, "tree": 2, "barn": 3}
    assert listing(tmp_path / "out")["job"]["stretch"] == stretch
    assert stamps(tmp_path / "out/sites/p0/Images") == images


def test_losing_most_patches_needs_consent(tmp_path):
    write_places(tmp_path, 3)
    make(tmp_path, imagery="images/p0.tif")
    with pytest.raises(core.DatasetError, match="made without sites"):
        make(tmp_path, **RECIPE)
    make(tmp_path, **RECIPE, overwrite=True)
    with pytest.raises(core.DatasetError, match="remove or replace 12 of the 12"):
        make(tmp_path, **RECIPE, sampler={"patch_size": 64}, update=True)
    write_labels(tmp_path, {0: "tree"})
    with pytest.raises(core.DatasetError, match="remove or replace 8 of the 12"):
        make(tmp_path, **RECIPE, update=True)
    assert make(tmp_path, **RECIPE, update=True, overwrite=True).sites == 1
    make(tmp_path, **RECIPE, sampler={"patch_size": 64}, overwrite=True)
    replaced = all_bytes(tmp_path / "out")
    shutil.rmtree(tmp_path / "out")
    make(tmp_path, **RECIPE, sampler={"patch_size": 64})
    assert all_bytes(tmp_path / "out") == replaced


@pytest.mark.parametrize("flag", ["-q", "--update", "--overwrite"])
def test_a_killed_run_resumes_to_the_same_bytes(tmp_path, flag):
    kinds, out, start = write_places(tmp_path, 4), tmp_path / "out", tmp_path / "start"
    recipe = write_recipe(tmp_path, RECIPE | {"imagery": {"path": "images", "stretch": {}}}, "out")
    out.mkdir()
    if flag != "-q":
        core.generate(core.load_recipe(recipe))
        (tmp_path / "images/p2.tif").unlink()
        write_image(tmp_path, 4)
        write_labels(tmp_path, kinds | {1: "tree", 4: "shed"})
    shutil.copytree(out, start)
    writes, expected = in_child("generate", recipe, flag).writes, all_bytes(out)
    for kill_at in range(2, writes, writes // 3):
        shutil.rmtree(out)
        shutil.copytree(start, out)
        in_child("generate", recipe, flag, kill_at=kill_at)
        core.generate(
            core.load_recipe(recipe), update=flag == "--update", overwrite=flag == "--overwrite"
        )
        assert all_bytes(out) == expected, kill_at


def test_a_cluster_gives_the_same_bytes(tmp_path):
    pytest.importorskip("distributed")
    write_places(tmp_path)
    make(tmp_path, **RECIPE)
    expected = all_bytes(tmp_path / "out")
    shutil.rmtree(tmp_path / "out")
    with closing(Cluster(tmp_path)) as cluster:
        address = cluster.with_two_workers().address
        patchmill("generate", tmp_path / "out.yaml", "--scheduler", address)
    assert all_bytes(tmp_path / "out") == expected


@pytest.mark.parametrize("keys", [{}, {"update": True}, {"overwrite": True}])
def test_a_site_with_a_damaged_manifest_is_named_and_the_others_go_on(tmp_path, keys):
    write_places(tmp_path)
    make(tmp_path, **RECIPE)
    site = tmp_path / "out/sites/p1"
    intact = all_bytes(site)
    (site / "manifest.json").write_text('{"version": 3, "patch')
    damaged = all_bytes(site)
    outcome = make(tmp_path, **RECIPE, **keys)
    assert list(outcome.failed) == ["p1"]
    assert "delete that file" in outcome.failed["p1"]
    assert len(core.open_dataset(outcome.folder)) == 20
    assert all_bytes(site) == damaged
    (site / "manifest.json").unlink()
    assert make(tmp_path, **RECIPE).patches == 24
    assert all_bytes(site) == intact


def test_a_site_with_damaged_decisions_is_named_and_the_others_go_on(tmp_path):
    kinds, site = write_places(tmp_path), tmp_path / "out/sites/p1"
    out = make(tmp_path, **RECIPE).folder
    run_cli("review", out, "--reject", "p1__patch_0000003.png")
    decisions = (site / "review.json").read_bytes()
    (site / "review.json").write_bytes(decisions[:30])
    damaged = all_bytes(site)
    write_image(tmp_path, 6)
    write_labels(tmp_path, kinds | {6: "shed"})
    outcome = make(tmp_path, **RECIPE, update=True)
    assert list(outcome.failed) == ["p1"]
    assert "Restore its review.json" in outcome.failed["p1"]
    assert (len(core.open_dataset(out)), all_bytes(site)) == (24, damaged)
    (site / "review.json").write_bytes(decisions)
    make(tmp_path, **RECIPE)
    assert len(core.open_dataset(out)) == 27


def test_a_failed_site_returns_to_its_split_unless_all_were_split_again(tmp_path):
    def fail_and_return(*command):
        intact = path.read_bytes()
        path.write_text("{")
        for _ in range(2):
            assert list(make(tmp_path, **keys).failed) == ["p1"]
        if command:
            run_cli(*command)
        path.write_bytes(intact)
        make(tmp_path, **keys)
        return {site["name"]: site for site in listing(out)["sites"]}

    write_places(tmp_path)
    keys = RECIPE | {"split": {"folds": 2}}
    out, path = make(tmp_path, **keys).folder, tmp_path / "out/sites/p1/manifest.json"
    edit_json(
        out / "collection.json",
        lambda document: [site.update(split="val", fold=1) for site in document["sites"]],
    )
    before = {site["name"]: site for site in listing(out)["sites"]}
    assert fail_and_return() == before
    after = fail_and_return("merge", out, "--val-ratio", 0)
    assert "val" not in {site["split"] for site in after.values()}


@pytest.mark.parametrize(
    ("dtype", "usual", "odd", "shared"),
    [
        ("int16", -9999, 32767, -32768),
        ("uint16", 0, 65535, 65535),
        ("float32", -9999, -1, np.nan),
        ("uint8", 255, 0, 0),
    ],
)
def test_missing_pixels_have_one_value_in_all_sites(tmp_path, dtype, usual, odd, shared):
    def write(number, nodata):
        values = np.full((3, SIDE, SIDE), 100, dtype)
        values[:, :4] = nodata
        write_image(tmp_path, number, values, nodata=nodata)

    def fills(folder):
        images = [patch["image"] for patch in first_patches(folder).values()]
        assert all((image[:, 4:] == 100).all() for image in images)
        return np.unique([image[:, :4] for image in images])

    write_places(tmp_path)
    for number in range(6):
        write(number, usual)
    out = make(tmp_path, **RECIPE).folder
    assert fills(out) == [usual]
    write(1, odd)
    make(tmp_path, **RECIPE, update=True)
    for folder in (out, make(tmp_path, "fresh", **RECIPE).folder):
        np.testing.assert_array_equal(fills(folder), [shared])
    (tmp_path / "images/p1.tif").write_bytes(b"being copied")
    assert "already complete" in make(tmp_path, **RECIPE, update=True).lines[0]
    run_cli("stats", out)
    (bands,) = read_json(out / "stats.json")["sources"].values()
    assert (bands["min"], bands["max"]) == ([100] * 3, [100] * 3)
    if dtype != "uint8":
        run_cli("export", out, "--format", "folders", "--out", tmp_path / "export")
        exported = set()
        for path in (tmp_path / "export").rglob("*.tif"):
            with rasterio.open(path) as image:
                exported |= {image.nodata} if image.count == 3 else set()
        np.testing.assert_array_equal(np.unique([*exported]), [shared])
