"""Reviewing, splitting and auditing a collection."""

import itertools
from collections import Counter

import numpy as np
import pyproj
import pytest
import rasterio
import shapely

from patchmill import core
from patchmill.core.audit.run import Audit
from patchmill.core.host import Host
from support.inputs import NORTH, WEST, in_crs
from support.running import all_bytes, edit_json, read_json
from support.sites import (
    FIRST,
    PARTS,
    SPLIT,
    make_site,
    merge_pair,
    run_cli,
    site_splits,
    splits_of,
)

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def outlines(split, target_crs="EPSG:32631"):
    shapes = {}
    for item in core.open_dataset("all", split):
        bounds = rasterio.transform.array_bounds(32, 32, rasterio.Affine(*item["transform"]))
        shapes[item["name"]] = in_crs(shapely.box(*bounds), target_crs, item["crs"])
    return shapes


def least_distance(first, second):
    return shapely.distance(*(shapely.union_all([*outlines(s).values()]) for s in (first, second)))


@pytest.mark.parametrize(("splits", "version"), [("keep", 2), ("sites", 2), ("sites", 1)])
def test_decisions_keep_summaries_current_and_can_be_undone(tmp_path, splits, version):
    folder = merge_pair(tmp_path)
    run_cli("merge", "all", "--splits", splits)
    edit_json(folder / "collection.json", lambda listing: listing.update(format=version))
    for words in (["stats"], ["card"], ["verify", "--write-checksums"]):
        run_cli(*words, "all")
    before, files = splits_of(), all_bytes(tmp_path)
    moved, *_, gone = (name for name, split in before.items() if split == "train")
    printed = run_cli("review", "all", "--reject", gone, "--move", moved, "--to", "val")
    expected = {name: split for name, split in before.items() if name != gone} | {moved: "val"}
    counts = Counter(expected.values())
    assert splits_of() == expected
    assert f"train {counts['train']}, val {counts['val']}" in printed
    assert read_json(folder / "stats.json")["patches"] == counts["train"]
    assert "1 rejected" in (folder / "README.md").read_text()
    run_cli("verify", "all")
    run_cli("review", "all", "--restore", gone, moved)
    assert all_bytes(tmp_path) == files


@pytest.mark.parametrize("splits", ["keep", "sites"])
def test_no_series_of_moves_leaks_ground(tmp_path, splits):
    for number, name in enumerate("ab"):
        keys = {"corner": (WEST + 40 * number, NORTH), "sampler": {"stride": 16}, "split": {}}
        make_site(tmp_path / name, FIRST, number, **keys)
    run_cli("merge", "all", "a", "b", "--splits", splits)
    before, names, random = splits_of(), list(outlines("all")), np.random.default_rng(0)
    shapes = outlines("all")
    for name, to in zip(random.choice(names, 8), itertools.cycle(PARTS)):
        run_cli("review", "all", "--move", name, "--to", to)
        now = splits_of()
        assert now.get(name) == to or to != "test"
        for one, other in itertools.combinations(now, 2):
            assert now[one] == now[other] or not shapes[one].intersection(shapes[other]).area
    run_cli("verify", "all")
    run_cli("review", "all", "--restore", *names)
    assert splits_of() == before


def test_split_keeps_sites_whole_with_gap_folds_and_decisions(tmp_path):
    for number in range(8):  # in pairs, 20 m apart
        corner = WEST + 1000 * (number // 2) + 84 * (number % 2), NORTH
        make_site(tmp_path / "sites" / f"s{number}", FIRST, number, corner=corner)
    run_cli("merge", "all", "sites", "--splits", "sites")
    run_cli("review", "all", "--reject", "s0__patch_0000000")
    run_cli("split", "all", "--gap", 30, "--folds", 3, "--val-ratio", 0.3)
    run_cli("split", "all", "--seed", 1)  # keeps the other settings
    assigned, splits = list(site_splits(tmp_path / "all").values()), splits_of()
    assert (assigned[::2], set(assigned), len(splits)) == (assigned[1::2], set(PARTS), 31)
    pool = {name for name, split in splits.items() if split != "test"}
    folds = [set(outlines(f"fold_{n}/val")) for n in (1, 2, 3)]
    assert sorted(itertools.chain(*folds)) == sorted(pool)
    for number, val in enumerate(folds, 1):
        assert set(outlines(f"fold_{number}/train")) == pool - val
        assert least_distance(f"fold_{number}/train", f"fold_{number}/val") > 30
    labeled, unlabeled = (set(outlines(f"30/{kind}")) for kind in ("labeled", "unlabeled"))
    assert set() < set(outlines("10/labeled")) < labeled == set(outlines("train")) - unlabeled

    assert "does not use these lists" in run_cli("split", "sites/s1")
    assert splits_of() == splits
    run_cli("split", "all", "--strategy", "random", "--gap", 0.001)
    assert set(site_splits(tmp_path / "all").values()) == {None}
    assert "s0__patch_0000000.png" not in splits_of()


def test_split_divides_each_site_of_a_collection_that_keeps_their_splits(tmp_path):
    merge_pair(tmp_path)
    assert "train 4, val 0, test 4" in run_cli(
        "split", "all", "--test-ratio", 0.5, "--val-ratio", 0
    )
    assert Counter(splits_of("b").values()) == {"train": 2, "test": 2}


def test_cached_overlaps_follow_a_site_that_is_made_again(tmp_path):
    make_site(tmp_path / "a", FIRST, 0, split=SPLIT)
    make_site(tmp_path / "b", FIRST, 1, split=SPLIT | {"seed": 5})
    run_cli("merge", "all", "a", "b")
    assert splits_of("a") != splits_of("b")
    make_site(
        tmp_path / "b", FIRST, 1, split=SPLIT | {"seed": 5}, corner=(WEST, NORTH), overwrite=True
    )
    assert splits_of() == {f"{s}__{name}": p for s in "ab" for name, p in splits_of("a").items()}


def test_distances_to_train_are_measured_across_sites_and_zones(tmp_path):
    to_next_zone = pyproj.Transformer.from_crs(32631, 32632)
    make_site(tmp_path / "train", FIRST, 0)
    make_site(tmp_path / "beside", FIRST, 1, corner=(WEST + 64, NORTH))
    corner = to_next_zone.transform(WEST + 250_000, NORTH + 9000)
    make_site(tmp_path / "far", FIRST, 2, crs="EPSG:32632", corner=corner)
    run_cli("merge", "all", "train", "beside", "far", "--splits", "sites")

    def assign(listing):
        for site in listing["sites"]:
            site["split"] = "train" if site["name"] == "train" else "test"

    edit_json(tmp_path / "all/collection.json", assign)
    metres = Audit(tmp_path / "all", Host()).to_json()["metres_to_train"]
    train = shapely.union_all([*outlines("train").values()])
    expected = {name: shape.distance(train) for name, shape in outlines("test").items()}
    assert metres == pytest.approx(expected, rel=1e-3)  # UTM is that true to scale
    assert list(metres.values()).count(0) == 2
    run_cli("audit", "all", "--report")
    assert "2 of 8 test patches touch" in (tmp_path / "all/audit.html").read_text()
