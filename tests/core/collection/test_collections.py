"""Reading many datasets as one collection."""

import pickle
import shutil
from collections import Counter

import numpy as np
import pytest
import shapely
from pyogrio import raw
from rasterio.warp import transform as project

from patchmill import core
from patchmill.core.audit.run import Audit
from patchmill.core.host import Host
from support.inputs import CRS, NORTH, WEST, in_crs, write_vectors
from support.running import all_bytes, edit_json, make, mapcv, read_json, write_recipe
from support.sites import (
    FIRST,
    SECOND,
    SPLIT,
    make_site,
    merge_pair,
    run_cli,
    site_recipe,
    site_splits,
    splits_of,
)

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def pair(tmp_path):
    return merge_pair(tmp_path)


def class_at_square(dataset, item):
    target = item["target"]
    if isinstance(target, dict):
        assert target["boxes"].tolist() == [[4, 4, 14, 14]]
        return dataset.classes[target["labels"].item()]
    if target.ndim == 1:
        assert len(target) == max(dataset.classes) + 1
        return dataset.classes[np.flatnonzero(target).item()]
    return dataset.classes[target[8, 8] if target.ndim else target.item()]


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
    assert "have no splits" in run_cli("merge", "all", "a", "b")
    dataset = pickle.loads(pickle.dumps(core.open_dataset("all")))
    assert [class_at_square(dataset, item) for item in dataset] == FIRST + SECOND
    assert dataset.classes.items() >= core.open_dataset("a").classes.items()
    assert (dataset[4]["name"], dataset[4]["crs"]) == ("b__patch_0000000.png", "EPSG:32733")
    run_cli("stats", "all")
    counts = next(iter(read_json(tmp_path / "all/stats.json")["classes"].values()))
    assert counts["house"] == counts["tree"] == 3 * counts["barn"]
    run_cli("audit", "all", "--report")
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
    run_cli("merge", "all", "a", "b")
    own = [*core.open_dataset("a"), *core.open_dataset("b")]
    for merged, item in zip(core.open_dataset("all"), own, strict=True):
        np.testing.assert_equal(merged, item | {key: merged[key] for key in ("name", "site")})
    for words in (["info"], ["stats"], ["card"], ["audit", "--report"]):
        run_cli(words[0], "all", *words[1:])
    assert read_json(tmp_path / "all/stats.json")["patches"] == len(own)


def test_a_site_without_labels_adds_no_class(pair, tmp_path):
    classes, site = core.open_dataset(pair).classes, make_site(tmp_path / "bare", FIRST, 2)

    def unlabel(document):
        document["target"]["class_map"] = {}
        for entry in document["patches"]:
            entry["summary"]["class_pixels"] = {"0": 32 * 32}

    edit_json(site / "manifest.json", unlabel)
    run_cli("merge", "all", "bare")
    assert core.open_dataset(pair).classes == classes


def test_sites_share_one_ignore_index(tmp_path):
    for number, ignored in enumerate((None, 9, 255)):
        labels = {"ignore_index": ignored} | ({"annotated_area": "features"} if ignored else {})
        make_site(tmp_path / f"s{number}", FIRST, number, labels=labels)
    run_cli("merge", "all", "s*[0-9]")
    dataset = core.open_dataset("all")
    assert [dataset[n]["target"][0, 0] for n in (0, 4, 8)] == [0, 9, 9]
    assert dataset.ignore_index == 9


def test_errors_name_their_site_once_and_verify_gives_one_remedy(pair, tmp_path):
    for name in "ab":
        (tmp_path / name / "Masks/patch_0000001.png").unlink()
    with pytest.raises(core.DatasetError, match=r"patch_0000001\.png is missing") as caught:
        run_cli("export", pair, "--format", "yolo-seg", "--out", "yolo")
    assert str(caught.value).count("In the site") == 1
    with pytest.raises(core.DatasetError, match="problems in 2 sites") as caught:
        run_cli("verify", pair)
    assert str(caught.value).count("Running the job again") == 1


def test_commands_work_on_a_moved_collection(pair, tmp_path):
    for name in ("a", "b", "all"):
        shutil.move(tmp_path / name, tmp_path / "moved" / name)
    moved = tmp_path / "moved/all"
    own = {f"{s}__{n}": p for s in "ab" for n, p in splits_of(f"moved/{s}").items()}
    assert splits_of(moved) == own
    run_cli("stats", moved)
    pixels = np.stack([item["image"] for item in core.open_dataset(moved, "train")])
    figures = read_json(moved / "stats.json")["sources"]["image"]
    assert figures["std"] == pytest.approx(pixels.std(axis=(0, 2, 3)))
    assert "train {train}, val {val}, test {test}".format(**Counter(own.values())) in run_cli(
        "info", moved
    )
    run_cli("card", moved)
    assert "| b | 4 | 1 | 2 | 1 |" in (moved / "README.md").read_text()
    assert "8 patches of 2 sites decoded" in run_cli("verify", moved, "--deep")
    (tmp_path / "moved/b/Images/patch_0000001.png").unlink()
    with pytest.raises(core.DatasetError, match=r"(?s)b: .*patch_0000001.png is missing"):
        run_cli("verify", moved)
    with pytest.raises(core.DatasetError, match="In the site b: "):
        core.open_dataset(moved)[5]


@pytest.mark.parametrize("splits", ["keep", "sites"])
def test_collection_reflects_later_reviews_and_updates(pair, tmp_path, splits):
    run_cli("merge", "all", "--splits", splits)
    classes = core.open_dataset("all").classes
    to = "test" if splits_of()["a__patch_0000002.png"] == "val" else "val"
    run_cli("review", "a", "--reject", "patch_0000001", "--move", "patch_0000002", "--to", to)
    make_site(tmp_path / "a", ["apple", *FIRST[1:]], 0, split=SPLIT, update=True)
    dataset = core.open_dataset("all")
    assert [class_at_square(dataset, i) for i in dataset] == ["apple", "tree", "house", *SECOND]
    assert dataset.classes == classes | {5: "apple"}
    assert splits_of()["a__patch_0000002.png"] == to
    assert "a__patch_0000001.png" not in splits_of()
    assert "new since the merge: apple" in run_cli("verify", "all")


def test_class_names_ignore_case_but_short_codes_do_not(tmp_path):
    make_site(tmp_path / "a", ["wheat", "Qa"], 0)
    make_site(tmp_path / "b", ["Wheat", "QA"], 1)
    run_cli("merge", "all", "a", "b")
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
    run_cli("merge", "all", "s0", "s1")
    with pytest.raises(core.PatchmillError, match="All masks hold one value"):
        run_cli("audit", "all")
    run_cli("merge", "all", "s2")
    assert Audit(tmp_path / "all", Host()).errors == 0


def test_a_dataset_of_mapcv_is_a_site(pair, tmp_path):
    keys = site_recipe(tmp_path / "theirs", SECOND, 2, split=SPLIT)
    shapes = in_crs(shapely.from_wkb(raw.read(keys["labels"]["path"])[2]), "EPSG:4326")
    keys["labels"]["path"] = write_vectors(tmp_path / "l.geojson", shapes, "EPSG:4326", kind=SECOND)
    around = shapely.union_all(shapes).buffer(0.001).bounds
    region = dict(zip(("west", "south", "east", "north"), around, strict=True))
    mapcv("generate", "-y", write_recipe(tmp_path, keys | {"region": region}, "theirs"))
    run_cli("merge", "all", "theirs")
    dataset = core.open_dataset("all")
    assert [class_at_square(dataset, item) for item in dataset] == FIRST + SECOND * 2
    assert "theirs: The features are not checked" in run_cli("audit", "all")


def assign_by_hand(folder, *parts):
    def assign(document):
        for site, part in zip(document["sites"], parts, strict=True):
            site["split"] = part

    edit_json(folder / "collection.json", assign)


@pytest.mark.parametrize(
    ("crs", "other", "corner"),
    [
        (CRS, "EPSG:32632", (WEST, NORTH)),
        ("EPSG:32660", "EPSG:32601", (833_940, 1000)),  # across 180 degrees
    ],
)
def test_overlapping_sites_in_different_crs_do_not_leak(tmp_path, crs, other, corner):
    west, north = corner
    (x,), (y,) = project(crs, other, [west + 48], [north - 48])
    make_site(tmp_path / "a", FIRST, 0, crs=crs, corner=corner, split=SPLIT)
    make_site(tmp_path / "over", FIRST, 1, crs=other, corner=(x, y))
    make_site(tmp_path / "beside", FIRST, 2, crs=crs, corner=(west - 64, north))
    make_site(tmp_path / "far", FIRST, 3, crs="EPSG:32733", corner=corner)
    run_cli("merge", "all", "a", "over", "beside", "far", "--test-ratio", 0.3, "--val-ratio", 0.4)
    assigned = site_splits(tmp_path / "all")
    assert assigned["a"] == assigned["over"] not in (assigned["beside"], assigned["far"])
    assert Audit(tmp_path / "all", Host()).errors == 0
    assign_by_hand(tmp_path / "all", "train", "test", "val", "test")
    assert Audit(tmp_path / "all", Host()).errors == 0
    assert (len(splits_of()), "a__patch_0000003.png" in splits_of()) == (15, False)
    run_cli("review", "all", "--move", "a__patch_0000003", "--to", "train")
    assert (len(splits_of()), "over__patch_0000000.png" in splits_of()) == (15, False)
    assert Audit(tmp_path / "all", Host()).errors == 0
    run_cli("review", "all", "--restore", "a__patch_0000003")
    edit_json(tmp_path / "all/collection.json", lambda document: document.update(format=1))
    with pytest.raises(core.PatchmillError, match="share pixels"):
        run_cli("audit", "all", "--layer", "found.gpkg")
    meta, _, shapes, (kinds, patches) = raw.read("found.gpkg", columns=["kind", "patches"])
    assert list(kinds) == ["shared_pixels"]
    assert patches[0] == "over__patch_0000000.png a__patch_0000003.png"
    assert meta["crs"] == "EPSG:4326"
    inside = in_crs(shapely.Point(west + 40, north - 40), "EPSG:4326", crs)
    assert any(
        shapely.from_wkb(shapes[0]).contains(shapely.Point(inside.x + turn, inside.y))
        for turn in (0, 360, -360)
    )
    run_cli("review", "over", "--reject", "patch_0000000")
    assert Audit(tmp_path / "all", Host()).errors == 0


def test_audit_finds_images_shared_by_two_sites(tmp_path):
    make_site(tmp_path / "a", FIRST, 0)
    make_site(tmp_path / "b", ["ho use", "tree"], 1, seed=0)
    assert "'ho use' and 'house' are separate" in run_cli(
        "merge", "all", "a", "b", "--splits", "sites"
    )
    assign_by_hand(tmp_path / "all", "train", "test")
    counts = Audit(tmp_path / "all", Host()).to_json()["counts"]
    assert counts == {
        "duplicate_image": 4,
        "empty_split": 1,
        "missing_class": 2,
        "similar_classes": 1,
    }
    assign_by_hand(tmp_path / "all", "train", "train")
    audit = Audit(tmp_path / "all", Host()).to_json()
    assert (audit["errors"], audit["counts"]["repeated_image"]) == (0, 4)
