"""Merging: finding and naming sites, and assigning whole sites to splits."""

import shutil
from collections import Counter

import pytest

from patchmill import core
from support.inputs import WEST
from support.running import edit_json, read_json
from support.sites import (
    FIRST,
    SECOND,
    SPLIT,
    make_site,
    merge_pair,
    run_cli,
    site_splits,
    splits_of,
)

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def pair(tmp_path):
    return merge_pair(tmp_path)


def test_sites_get_unique_names_and_can_be_added_and_removed(tmp_path):
    for number, place in enumerate(("St. Gallen", "Zürich", "Bern")):
        make_site(tmp_path / place / "out", SECOND if number else FIRST, number, split=SPLIT)
    run_cli("merge", "all", "St. Gallen", "Zürich/out")
    before, classes = splits_of(), core.open_dataset("all").classes
    assert "3 sites (1 new)" in run_cli("merge", "all", ".")
    assert list(site_splits(tmp_path / "all")) == ["St_Gallen_out", "Zürich_out", "Bern_out"]
    assert splits_of().items() > before.items()
    shutil.rmtree(tmp_path / "St. Gallen")
    with pytest.raises(core.DatasetError, match="missing sites: St_Gallen_out"):
        core.open_dataset("all")
    run_cli("merge", "all", "--remove", "St_Gallen_out")
    assert core.open_dataset("all").classes == classes


def copies(source, folder, numbers):
    """Make the manifests of more sites, each a kilometre further east."""
    for number in numbers:
        (site := folder / f"s{number:03}").mkdir(parents=True)
        shutil.copy(source / "manifest.json", site)

        def move(document, number=number):
            document["sources"][0]["transform"][2] = WEST + 1000 * number

        edit_json(site / "manifest.json", move)


def test_split_options_are_stored_under_the_key_of_earlier_releases(pair):
    run_cli("merge", "all", "--test-ratio", 0.5, "--val-ratio", 0, "--seed", 3)
    run_cli("merge", "all")
    document = read_json(pair / "collection.json")
    assert list(document) == ["format", "classes", "ignore_index", "dealing", "sites"]
    assert document["dealing"] == {"test_ratio": 0.5, "val_ratio": 0, "seed": 3}


def test_whole_sites_are_balanced_by_patches_and_classes(pair, tmp_path):
    copies(tmp_path / "a", tmp_path / "many", range(240))
    copies(tmp_path / "b", tmp_path / "many", range(240, 250))
    run_cli("merge", "big", "many", "--test-ratio", 0.2, "--val-ratio", 0.125)
    assigned = site_splits(tmp_path / "big")
    assert Counter(assigned.values()) == pytest.approx({"train": 175, "val": 25, "test": 50}, abs=2)
    assert Counter(list(assigned.values())[240:]) == {"train": 7, "val": 1, "test": 2}
    copies(tmp_path / "a", tmp_path / "many", range(250, 300))
    run_cli("merge", "big", "many")
    grown = site_splits(tmp_path / "big")
    assert grown.items() > assigned.items()
    assert Counter(grown.values()) == pytest.approx({"train": 210, "val": 30, "test": 60}, abs=3)
    for name, seed in (("x", 1), ("y", 1), ("z", 2)):
        run_cli("merge", name, "many/s00*", "many/s01*", "--seed", seed)
    assert site_splits(tmp_path / "x") == site_splits(tmp_path / "y") != site_splits(tmp_path / "z")
    assert "splits have changed" in run_cli("merge", "x", "--seed", 2)
    assert site_splits(tmp_path / "x") == site_splits(tmp_path / "z")


def test_the_only_site_of_a_class_goes_to_train_or_is_warned_of(tmp_path):
    for number in range(5):
        make_site(tmp_path / f"sites/s{number}", ["house", "well" if number else "pond"], number)
    for seed in range(8):
        assert "Warning" not in run_cli("merge", f"all{seed}", "sites", "--seed", seed)
        assert site_splits(tmp_path / f"all{seed}")["s0"] == "train"
    run_cli("merge", "late", "sites/s[12]", "--splits", "sites")
    assert "No site in train has pond." in run_cli("merge", "late", "sites/s0")


def test_export_beside_its_dataset_is_not_added_as_a_site(pair):
    run_cli("export", "a", "--format", "zarr", "--out", "a-zarr")
    run_cli("export", "all", "--format", "zarr", "--out", "all-zarr")
    assert "2 sites (0 new)" in run_cli("merge", "all", ".")
    for words in (("merge", "new", "a-zarr"), ("verify", "a-zarr"), ("stats", "a-zarr")):
        with pytest.raises(core.DatasetError, match="an export"):
            run_cli(*words)


def test_bad_input_is_explained(pair):
    for words, message in (
        (["a", "b"], "is a dataset itself"),
        (["new"], "at least one site"),
        (["new", "c"], "c does not exist"),
        (["new", "a.in"], "No dataset"),
        (["all", "--remove", "c"], "no site 'c'"),
        (["all", "--test-ratio", "2"], "test_ratio"),
        (["all", "--splits", "keep", "--seed", "1"], "only when whole sites are assigned"),
    ):
        with pytest.raises(core.PatchmillError, match=message):
            run_cli("merge", *words)
    assert not pair.with_name("new").exists()
    edit_json(pair / "collection.json", lambda d: d["sites"][0].update(name="../x"))
    with pytest.raises(core.DatasetError, match=r"sites\[0\].name"):
        core.open_dataset(pair)
