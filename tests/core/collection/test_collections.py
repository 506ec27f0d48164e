"""Many datasets as one."""

import pickle
import re
import shutil
from collections import Counter

import numpy as np
import pytest
import shapely
import yaml
from click.testing import CliRunner
from pyogrio import raw
from rasterio import Affine
from rasterio.warp import transform as project

from patchmill import core
from patchmill.core.audit.collection import run_audit
from patchmill.core.cli.main import cli
from patchmill.core.host import Host
from support.inputs import CRS, NORTH, TRANSFORM, WEST, in_crs, noise, write_raster, write_vectors
from support.running import all_bytes, edit_json, make, mapcv, read_json, write_recipe
from support.sites import make_site, site_recipe

FIRST, SECOND = ["house", "tree", "tree", "house"], ["tree", "barn", "pond", "house"]
SPLIT = {"strategy": "random", "test_ratio": 0.25, "val_ratio": 0.34}
PARTS = ("train", "val", "test")


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def say(*words):
    return CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False).output


def splits_of(folder="all"):
    return {i["name"]: part for part in PARTS for i in core.open_dataset(folder, part)}


def site_splits(folder):
    return {site["name"]: site["split"] for site in read_json(folder / "collection.json")["sites"]}


def class_at_square(dataset, item):
    target = item["target"]
    if isinstance(target, dict):
        assert target["boxes"].tolist() == [[4, 4, 14, 14]]
        return dataset.classes[target["labels"].item()]
    if target.ndim == 1:
        assert len(target) == max(dataset.classes) + 1
        return dataset.classes[np.flatnonzero(target).item()]
    return dataset.classes[target[8, 8] if target.ndim else target.item()]


@pytest.fixture
def pair(tmp_path):
    make_site(tmp_path / "a", FIRST, 0, split=SPLIT)
    make_site(tmp_path / "b", SECOND, 1, split=SPLIT, crs="EPSG:32733")
    say("merge", "all", "a", "b")
    return tmp_path / "all"


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"task": "detection"},
        {"task": "instance"},
        {"task": "classification", "classification": {"min_fraction": 0.01}},
        {"task": "classification", "classification": {"min_fraction": 0.01, "mode": "multi"}},
    ],
)
def test_classes_are_matched_by_name(tmp_path, keys):
    make_site(tmp_path / "a", FIRST, 0, **keys)
    make_site(tmp_path / "b", SECOND, 1, crs="EPSG:32733", **keys)
    before = all_bytes(tmp_path / "b")
    assert "have no splits" in say("merge", "all", "a", "b")
    dataset = pickle.loads(pickle.dumps(core.open_dataset("all")))
    assert [class_at_square(dataset, item) for item in dataset] == FIRST + SECOND
    assert dataset.classes.items() >= core.open_dataset("a").classes.items()
    assert (dataset[4]["name"], dataset[4]["crs"]) == ("b__patch_0000000.png", "EPSG:32733")
    say("stats", "all")
    counts = next(iter(read_json(tmp_path / "all/stats.json")["classes"].values()))
    assert counts["house"] == counts["tree"] == 3 * counts["barn"]
    say("audit", "all", "--report")
    assert (tmp_path / "all/audit.html").read_text().count("<figure>") == 8
    assert all_bytes(tmp_path / "b") == before


@pytest.mark.parametrize("task", ["regression", "change", "images"])
def test_targets_without_class_names_pass_unchanged(tmp_path, task):
    for number, name in enumerate("ab"):
        keys = site_recipe(tmp_path / name, [2.5, 7.0 + number], number)
        if task == "change":
            source = {"type": "geotiff", "path": keys["imagery"]}
            keys["imagery"] = [source | {"name": when} for when in ("before", "after")]
        make(
            tmp_path,
            name,
            **{"imagery": keys["imagery"]} if task == "images" else keys | {"task": task},
        )
    say("merge", "all", "a", "b")
    own = [*core.open_dataset("a"), *core.open_dataset("b")]
    for merged, item in zip(core.open_dataset("all"), own, strict=True):
        np.testing.assert_equal(merged, item | {key: merged[key] for key in ("name", "site")})
    for words in (["info"], ["stats"], ["card"], ["audit", "--report"]):
        say(words[0], "all", *words[1:])
    assert read_json(tmp_path / "all/stats.json")["patches"] == len(own)


def test_a_site_without_labels_adds_no_class(pair, tmp_path):
    classes, site = core.open_dataset(pair).classes, make_site(tmp_path / "bare", FIRST, 2)

    def unlabel(document):
        document["target"]["class_map"] = {}
        for entry in document["patches"]:
            entry["summary"]["class_pixels"] = {"0": 32 * 32}

    edit_json(site / "manifest.json", unlabel)
    say("merge", "all", "bare")
    assert core.open_dataset(pair).classes == classes


def test_ignored_pixels_get_one_value(tmp_path):
    for number, ignored in enumerate((None, 9, 255)):
        labels = {"ignore_index": ignored} | ({"annotated_area": "features"} if ignored else {})
        make_site(tmp_path / f"s{number}", FIRST, number, labels=labels)
    say("merge", "all", "s*[0-9]")
    dataset = core.open_dataset("all")
    assert [dataset[n]["target"][0, 0] for n in (0, 4, 8)] == [0, 9, 9]
    assert dataset.ignore_index == 9


def test_the_tools_take_a_collection_that_was_moved(pair, tmp_path):
    for name in ("a", "b", "all"):
        shutil.move(tmp_path / name, tmp_path / "moved" / name)
    moved = tmp_path / "moved/all"
    own = {f"{s}__{n}": p for s in "ab" for n, p in splits_of(f"moved/{s}").items()}
    assert splits_of(moved) == own
    say("stats", moved)
    pixels = np.stack([item["image"] for item in core.open_dataset(moved, "train")])
    figures = read_json(moved / "stats.json")["sources"]["image"]
    assert figures["std"] == pytest.approx(pixels.std(axis=(0, 2, 3)))
    assert "train {train}, val {val}, test {test}".format(**Counter(own.values())) in say(
        "info", moved
    )
    say("card", moved)
    assert "| b | 4 | 1 | 2 | 1 |" in (moved / "README.md").read_text()
    assert "8 patches of 2 sites decoded" in say("verify", moved, "--deep")
    (tmp_path / "moved/b/Images/patch_0000001.png").unlink()
    with pytest.raises(core.DatasetError, match=r"(?s)b: .*patch_0000001.png is missing"):
        say("verify", moved)
    with pytest.raises(core.DatasetError, match="In the site b: "):
        core.open_dataset(moved)[5]
    for words in (["split"], ["review", "--reject", "patch_0000001"]):
        with pytest.raises(core.DatasetError, match="Review or split its sites"):
            say(words[0], moved, *words[1:])


@pytest.mark.parametrize("splits", ["keep", "sites"])
def test_later_reviews_and_updates_count(pair, tmp_path, splits):
    say("merge", "all", "--splits", splits)
    classes = core.open_dataset("all").classes
    to = "test" if splits_of()["a__patch_0000002.png"] == "val" else "val"
    say("review", "a", "--reject", "patch_0000001", "--move", "patch_0000002", "--to", to)
    make_site(tmp_path / "a", ["apple", *FIRST[1:]], 0, split=SPLIT, update=True)
    dataset = core.open_dataset("all")
    assert [class_at_square(dataset, i) for i in dataset] == ["apple", "tree", "house", *SECOND]
    assert dataset.classes == classes | {5: "apple"}
    assert splits_of()["a__patch_0000002.png"] == to
    assert "a__patch_0000001.png" not in splits_of()
    assert "new since the merge: apple" in say("verify", "all")


def test_sites_with_one_folder_name_and_sites_added_later(tmp_path):
    for number, place in enumerate(("St. Gallen", "Zürich", "Bern")):
        make_site(tmp_path / place / "out", SECOND if number else FIRST, number, split=SPLIT)
    say("merge", "all", "St. Gallen", "Zürich/out")
    before, classes = splits_of(), core.open_dataset("all").classes
    assert "3 sites (1 new)" in say("merge", "all", ".")
    assert list(site_splits(tmp_path / "all")) == ["St_Gallen_out", "Zürich_out", "Bern_out"]
    assert splits_of().items() > before.items()
    shutil.rmtree(tmp_path / "St. Gallen")
    with pytest.raises(core.DatasetError, match="missing sites: St_Gallen_out"):
        core.open_dataset("all")
    say("merge", "all", "--remove", "St_Gallen_out")
    assert core.open_dataset("all").classes == classes


def copies(source, folder, numbers):
    """Make the manifests of more sites, each a kilometre further east."""
    for number in numbers:
        (site := folder / f"s{number:03}").mkdir(parents=True)
        shutil.copy(source / "manifest.json", site)

        def move(document, number=number):
            document["sources"][0]["transform"][2] = WEST + 1000 * number

        edit_json(site / "manifest.json", move)


def test_whole_sites_are_dealt_by_patches_and_classes(pair, tmp_path):
    copies(tmp_path / "a", tmp_path / "many", range(240))
    copies(tmp_path / "b", tmp_path / "many", range(240, 250))
    say("merge", "big", "many", "--test-ratio", 0.2, "--val-ratio", 0.125)
    dealt = site_splits(tmp_path / "big")
    assert Counter(dealt.values()) == pytest.approx({"train": 175, "val": 25, "test": 50}, abs=2)
    assert Counter(list(dealt.values())[240:]) == {"train": 7, "val": 1, "test": 2}
    copies(tmp_path / "a", tmp_path / "many", range(250, 300))
    say("merge", "big", "many")
    grown = site_splits(tmp_path / "big")
    assert grown.items() > dealt.items()
    assert Counter(grown.values()) == pytest.approx({"train": 210, "val": 30, "test": 60}, abs=3)
    for name, seed in (("x", 1), ("y", 1), ("z", 2)):
        say("merge", name, "many/s00*", "many/s01*", "--seed", seed)
    assert site_splits(tmp_path / "x") == site_splits(tmp_path / "y") != site_splits(tmp_path / "z")
    assert "splits have changed" in say("merge", "x", "--seed", 2)
    assert site_splits(tmp_path / "x") == site_splits(tmp_path / "z")


def test_the_only_site_of_a_class_goes_to_train_or_is_warned_of(tmp_path):
    for number in range(5):
        make_site(tmp_path / f"sites/s{number}", ["house", "well" if number else "pond"], number)
    for seed in range(8):
        assert "Warning" not in say("merge", f"all{seed}", "sites", "--seed", seed)
        assert site_splits(tmp_path / f"all{seed}")["s0"] == "train"
    say("merge", "late", "sites/s[12]", "--splits", "sites")
    assert "No site in train has pond." in say("merge", "late", "sites/s0")


def test_an_export_beside_its_dataset_is_no_site(pair):
    say("export", "a", "--format", "zarr", "--out", "a-zarr")
    say("export", "all", "--format", "zarr", "--out", "all-zarr")
    assert "2 sites (0 new)" in say("merge", "all", ".")
    for words in (("merge", "new", "a-zarr"), ("verify", "a-zarr"), ("stats", "a-zarr")):
        with pytest.raises(core.DatasetError, match="an export"):
            say(*words)


def test_sites_that_do_not_fit_are_named(pair, tmp_path):
    make_site(tmp_path / "five", FIRST, 2, bands=5, writer={"image_format": "tif"})
    make_site(tmp_path / "boxes", FIRST, 3, task="detection", sampler={"patch_size": 16})
    for name, bands in (("a", ["r", "g", "b"]), ("b", ["b", "g", "r"])):
        edit_json(
            tmp_path / name / "manifest.json", lambda d, b=bands: d["sources"][0].update(bands=b)
        )
    before = all_bytes(pair)
    with pytest.raises(core.DatasetError) as caught:
        say("merge", "all", "five", "boxes")
    assert str(caught.value).splitlines()[1:-1] == [
        "  five: number of bands 5, not 3",
        "  boxes: task detection, not segmentation",
        "  boxes: patch size 16, not 32",
        "  b: bands b, g, r, not r, g, b",
    ]
    assert all_bytes(pair) == before
    assert "1 site (1 new)" in say("merge", "new", "five", "boxes", "--remove", "five")


def deep_site(tmp_path, name, number, top, *, edit=None, **imagery):
    keys = site_recipe(tmp_path / name, FIRST, number, writer={"image_format": "tif"})
    values = (noise(3, "uint16", (64, 64), number) % top).astype("uint16")
    write_raster(
        keys["imagery"], values, TRANSFORM * Affine.translation(1000 * number, 0), edit=edit
    )
    make(tmp_path, name, overwrite=True, **keys | {"imagery": {"path": keys["imagery"]} | imagery})


def test_sites_with_other_stretches_are_refused_until_made_as_the_message_says(tmp_path):
    for number, top in enumerate((2000, 9000)):
        deep_site(tmp_path, f"s{number}", number, top, stretch={})
    with pytest.raises(
        core.DatasetError, match=r"(?s)stretched to 8 bits.*s0: min.*s1: min"
    ) as caught:
        say("merge", "all", "s0", "s1")
    assert not (tmp_path / "all").exists()
    stretch = yaml.safe_load(re.search(r"imagery.stretch: ({.*})", str(caught.value))[1])
    for number, top in enumerate((2000, 9000)):
        deep_site(tmp_path, f"s{number}", number, top, stretch=stretch)
    assert "2 sites" in say("merge", "all", "s0", "s1")
    make_site(tmp_path / "plain", FIRST, 2)
    with pytest.raises(core.DatasetError, match="plain: no stretch"):
        say("merge", "all", "plain")

    deep_site(tmp_path, "s1", 1, 9000, stretch={})
    with pytest.raises(core.DatasetError, match="stretched to 8 bits"):
        core.open_dataset("all")
    edit_json(tmp_path / "all/collection.json", lambda document: document.update(format=1))
    assert len(core.open_dataset("all")) == 8


@pytest.mark.parametrize("stretch", [None, {"min": 0, "max": 9000}])
def test_sites_with_other_scales_or_offsets_are_refused(tmp_path, stretch):
    for number, offset in enumerate((0, 0, -0.1)):

        def declare(file, offset=offset):
            file.scales, file.offsets = [1e-4] * 3, [offset] * 3

        deep_site(tmp_path, f"s{number}", number, 9000, edit=declare, stretch=stretch)
    assert "2 sites" in say("merge", "all", "s0", "s1")
    with pytest.raises(core.DatasetError, match=r"s2: scale \[0.0001\], offset \[-0.1\]"):
        say("merge", "all", "s2")


def test_a_class_in_two_letter_cases_is_one_but_a_short_code_is_two(tmp_path):
    make_site(tmp_path / "a", ["wheat", "Qa"], 0)
    make_site(tmp_path / "b", ["Wheat", "QA"], 1)
    say("merge", "all", "a", "b")
    dataset = core.open_dataset("all")
    assert [class_at_square(dataset, dataset[n]) for n in (0, 1, 4, 5)] == [
        "wheat",
        "Qa",
        "wheat",
        "QA",
    ]


def test_masks_of_one_value_are_an_error_only_if_all_sites_have_the_same(tmp_path):
    for number, kind in enumerate(("house", "house", "tree")):
        labels = {"annotated_area": "features"}
        make_site(tmp_path / f"s{number}", [kind] * 4, number, labels=labels)
    say("merge", "all", "s0", "s1")
    with pytest.raises(core.PatchmillError, match="All masks hold one value"):
        say("audit", "all")
    say("merge", "all", "s2")
    assert run_audit(tmp_path / "all", Host()).errors == 0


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
            say("merge", *words)
    assert not pair.with_name("new").exists()
    edit_json(pair / "collection.json", lambda d: d["sites"][0].update(name="../x"))
    with pytest.raises(core.DatasetError, match=r"sites\[0\].name"):
        core.open_dataset(pair)


def test_a_dataset_of_mapcv_is_a_site(pair, tmp_path):
    keys = site_recipe(tmp_path / "theirs", SECOND, 2, split=SPLIT)
    shapes = in_crs(shapely.from_wkb(raw.read(keys["labels"]["path"])[2]), "EPSG:4326")
    keys["labels"]["path"] = write_vectors(tmp_path / "l.geojson", shapes, "EPSG:4326", kind=SECOND)
    around = shapely.union_all(shapes).buffer(0.001).bounds
    region = dict(zip(("west", "south", "east", "north"), around, strict=True))
    mapcv("generate", "-y", write_recipe(tmp_path, keys | {"region": region}, "theirs"))
    say("merge", "all", "theirs")
    dataset = core.open_dataset("all")
    assert [class_at_square(dataset, item) for item in dataset] == FIRST + SECOND * 2
    assert "theirs: The features are not checked" in say("audit", "all")


def deal_by_hand(folder, *parts):
    def deal(document):
        for site, part in zip(document["sites"], parts, strict=True):
            site["split"] = part

    edit_json(folder / "collection.json", deal)


@pytest.mark.parametrize(
    ("crs", "other", "corner"),
    [
        (CRS, "EPSG:32632", (WEST, NORTH)),
        ("EPSG:32660", "EPSG:32601", (833_940, 1000)),  # across 180 degrees
    ],
)
def test_sites_that_overlap_in_two_crss(tmp_path, crs, other, corner):
    west, north = corner
    (x,), (y,) = project(crs, other, [west + 48], [north - 48])
    make_site(tmp_path / "a", FIRST, 0, crs=crs, corner=corner, split=SPLIT)
    make_site(tmp_path / "over", FIRST, 1, crs=other, corner=(x, y))
    make_site(tmp_path / "beside", FIRST, 2, crs=crs, corner=(west - 64, north))
    make_site(tmp_path / "far", FIRST, 3, crs="EPSG:32733", corner=corner)
    say("merge", "all", "a", "over", "beside", "far", "--test-ratio", 0.3, "--val-ratio", 0.4)
    dealt = site_splits(tmp_path / "all")
    assert dealt["a"] == dealt["over"] not in (dealt["beside"], dealt["far"])
    assert run_audit(tmp_path / "all", Host()).errors == 0
    deal_by_hand(tmp_path / "all", "train", "test", "val", "test")
    assert run_audit(tmp_path / "all", Host()).errors == 0
    assert (len(splits_of()), "a__patch_0000003.png" in splits_of()) == (15, False)
    say("review", "a", "--move", "patch_0000003", "--to", "train")
    with pytest.raises(core.PatchmillError, match="share pixels"):
        say("audit", "all", "--layer", "found.gpkg")
    meta, _, shapes, (kinds, _, _, patches) = raw.read("found.gpkg")
    assert list(kinds) == ["shared_pixels"]
    assert patches[0] == "over__patch_0000000.png a__patch_0000003.png"
    assert meta["crs"] == "EPSG:4326"
    inside = in_crs(shapely.Point(west + 40, north - 40), "EPSG:4326", crs)
    assert any(
        shapely.from_wkb(shapes[0]).contains(shapely.Point(inside.x + turn, inside.y))
        for turn in (0, 360, -360)
    )
    say("review", "over", "--reject", "patch_0000000")
    assert run_audit(tmp_path / "all", Host()).errors == 0


def test_images_that_two_sites_share(tmp_path):
    make_site(tmp_path / "a", FIRST, 0)
    make_site(tmp_path / "b", ["ho use", "tree"], 1, seed=0)
    assert "'ho use' and 'house' are separate" in say("merge", "all", "a", "b", "--splits", "sites")
    deal_by_hand(tmp_path / "all", "train", "test")
    counts = run_audit(tmp_path / "all", Host()).to_json()["counts"]
    assert counts == {
        "duplicate_image": 4,
        "empty_split": 1,
        "missing_class": 2,
        "similar_classes": 1,
    }
    deal_by_hand(tmp_path / "all", "train", "train")
    audit = run_audit(tmp_path / "all", Host()).to_json()
    assert (audit["errors"], audit["counts"]["repeated_image"]) == (0, 4)
