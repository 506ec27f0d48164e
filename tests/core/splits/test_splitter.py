"""Balanced splits, gaps, folds and manual splits, checked with shapely and by brute force."""

import itertools
import json

import numpy as np
import pytest
import shapely

from patchmill import core
from patchmill.core.host import Host
from patchmill.core.review.resplit import resplit
from patchmill.core.splits.settings import SplitSettings
from support.inputs import (
    CRS,
    NORTH,
    WEST,
    box,
    buildings,
    in_crs,
    lon_lat_box,
    on_map,
    write_vectors,
)
from support.running import all_bytes, make, manifest, mapcv, patchmill, read_json, write_recipe

PARTS = ("train", "val", "test")
BUILDINGS = {"path": "buildings.geojson", "label_field": "kind"}
SIZE = 32


def write_manifest(folder, positions, has_class, stride=SIZE, pixel=(1, 1)):
    """Write a manifest without patch files. `has_class` has the classes of each patch."""
    source = {"name": "image", "crs": CRS, "transform": [pixel[0], 0, WEST, 0, -pixel[1], NORTH]}
    patches = [
        {
            "row": int(row),
            "col": int(col),
            "chunk": 0,
            "files": {"image": f"Images/patch_{n:07d}.png"},
            "summary": {"class_pixels": {"0": 9} | {str(c + 1): 50 for c in np.flatnonzero(has)}},
        }
        for n, ((row, col), has) in enumerate(zip(positions, has_class, strict=True))
    ]
    target = {"class_map": {f"c{n}": n + 1 for n in range(len(has_class[0]))}}
    head = {"version": 3, "sources": [source], "target": target}
    head["sampler"] = {"patch_size": SIZE, "stride": stride}
    (folder / "manifest.json").write_text(json.dumps(head | {"patches": patches}))


def lattice(rows, cols, stride=SIZE):
    return np.argwhere(np.ones((rows, cols))) * stride


def split(folder, **settings):
    _, report = resplit(folder, SplitSettings(**{"strategy": "balanced"} | settings), Host())
    return [members(folder, part) for part in PARTS], report.warnings


def members(folder, name):
    return [int(n[6:13]) for n in (folder / f"splits/{name}.txt").read_text().split()]


def squares(positions, pixel=(1, 1)):
    top, left = np.asarray(positions).T
    return shapely.box(*(np.array([left, top, left + SIZE, top + SIZE]).T * [*pixel, *pixel]).T)


def too_near(first, second, gap):
    if gap:
        return shapely.distance(first[:, None], second) < gap - 1e-6
    return shapely.area(shapely.intersection(first[:, None], second)) > 0


def test_a_class_in_5_of_90_patches_is_in_every_split_for_every_seed(tmp_path):
    positions, assignments = lattice(9, 10), set()
    for seed in range(40):
        has_class = np.column_stack([np.ones(90), np.random.default_rng(seed).permutation(90) < 5])
        write_manifest(tmp_path, positions, has_class)
        splits, warnings = split(tmp_path, seed=seed)
        assert (all(has_class[patches, 1].any() for patches in splits), warnings) == (True, [])
        assert np.array(list(map(len, splits))) / 90 == pytest.approx([0.72, 0.08, 0.2], abs=0.07)
        assignments.add(tuple(splits[2]))
    assert len(assignments) > 35


@pytest.mark.parametrize("seed", range(30))
def test_few_blocks_cover_all_classes_whenever_that_is_possible(tmp_path, seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(4, 9)
    has_class = np.array([rng.permutation(count) < 3 for _ in range(rng.integers(2, 7))]).T
    write_manifest(tmp_path, lattice(1, count), has_class)
    assignments = np.array(list(itertools.product(range(3), repeat=count)))
    is_possible = np.all(
        [(assignments == index) @ has_class for index in range(3)], axis=(0, 2)
    ).any()

    splits, warnings = split(tmp_path, block_size=SIZE, seed=seed)
    missing = {
        f"c{n}" for patches in splits for n in np.flatnonzero(~has_class[patches].any(axis=0))
    }
    assert bool(missing) != is_possible
    assert all(f"'{name}' (in 3 blocks)" in warnings[-1] for name in missing)


@pytest.mark.parametrize("seed", range(10))
def test_many_blocks_balance_every_class(tmp_path, seed):
    rng = np.random.default_rng(seed)
    has_class = rng.random((1600, 12)) < np.geomspace(0.5, 0.003, 12)
    write_manifest(tmp_path, positions := lattice(40, 40), has_class)
    splits, _ = split(tmp_path, seed=seed, block_size=4 * SIZE)
    blocks = [
        {tuple(position) for position in positions[patches] // (4 * SIZE)} for patches in splits
    ]
    assert sum(map(len, blocks)) == 100
    for has in has_class.T:
        shares = [has[patches].sum() / has.sum() for patches in splits]
        assert all(shares) or len(np.unique(positions[has] // (4 * SIZE), axis=0)) < 3
        assert has.sum() < 100 or shares == pytest.approx([0.72, 0.08, 0.2], abs=0.03)


@pytest.mark.parametrize("seed", range(24))
def test_splits_keep_their_distance_and_nothing_is_dropped_needlessly(tmp_path, seed):
    rng = np.random.default_rng(seed)
    stride, gap, pixel = rng.choice([12, 16, 32, 40]), rng.choice([0, 1, 32, 70]), (0.5, 1.5)
    positions = (
        lattice(20, 22, stride) if seed % 3 else np.unique(rng.integers(0, 700, (400, 2)), axis=0)
    )
    has_class = rng.random((len(positions), 3)) < [0.6, 0.2, 0.05]
    write_manifest(tmp_path, positions, has_class, int(stride), pixel)
    strategy = "spatial" if seed % 4 == 3 else "balanced"
    splits, _ = split(tmp_path, gap=float(gap), seed=seed, strategy=strategy)

    shapes = squares(positions, pixel)
    for first, second in itertools.combinations(splits, 2):
        assert not too_near(shapes[first], shapes[second], gap).any()
    dropped = np.setdiff1d(np.arange(len(positions)), np.concatenate(splits))
    assert len(dropped) == read_json(tmp_path / "splits/split.json")["dropped"]
    if strategy == "balanced":
        assert all(has_class[patches].any(axis=0).all() for patches in splits)
        side = read_json(tmp_path / "splits/split.json")["patchmill"]["block_size"]
        for patch in dropped:
            own = [
                (positions[patches] // side == positions[patch] // side).all(1).any()
                for patches in splits
            ]
            others = [
                n
                for patches, is_own in zip(splits, own, strict=True)
                if not is_own
                for n in patches
            ]
            assert too_near(shapes[[patch]], shapes[others], gap).any()


@pytest.mark.parametrize("task", ["detection", "instance"])
@pytest.mark.parametrize("seed", range(3))
def test_no_object_is_visible_in_two_splits(here, task, seed):
    shapes = np.array(buildings(40, seed))
    write_vectors(here / "own.gpkg", on_map(shapes))
    keys = {"imagery": "rgb.tif", "labels": {"path": "own.gpkg"}, "sampler": {"patch_size": 16}}
    folder = make(here, task=task, split={"strategy": "balanced", "seed": seed}, **keys).folder
    top, left = np.array([(e["row"], e["col"]) for e in manifest(folder)["patches"]]).T
    frames = shapely.intersection(
        shapely.box(left, top, left + 16, top + 16), shapely.box(0, 0, 200, 150)
    )
    is_visible = shapely.area(shapely.intersection(shapely.get_parts(shapes)[:, None], frames)) > 0
    seen_in = [is_visible[:, members(folder, part)].any(axis=1) for part in PARTS]
    assert (np.sum(seen_in, axis=0).max(), all(map(np.any, seen_in))) == (1, True)
    mapcv("verify", folder, "--deep")


def test_objects_of_a_mapcv_dataset_stay_in_one_split(here):
    keys = {"task": "detection", "imagery": "rgb.tif", "labels": {"path": "own.geojson"}}
    write_vectors(
        here / "own.geojson",
        in_crs([box(20, 10, 180, 20), box(20, 110, 180, 120)], "EPSG:4326"),
        "EPSG:4326",
    )
    keys |= {"region": lon_lat_box(0.5, 0.5, 199, 149), "detection": {"min_visible": 0}}
    mapcv("generate", write_recipe(here, keys), "-y")
    splits, _ = split(here / "out")
    entries = manifest(here / "out")["patches"]
    split_of = {
        (entries[n]["row"], entries[n]["col"]): p
        for p, patches in enumerate(splits)
        for n in patches
    }
    for row in (0, 96):
        parts = [split_of.get((row, col)) for col in range(0, 192, 32)]
        assert all(None in pair or pair[0] == pair[1] for pair in itertools.pairwise(parts))


def test_folds_cover_train_and_val_once_and_follow_the_review(here):
    sampler = {"patch_size": 16, "stride": 12}
    settings = {"strategy": "balanced", "folds": 3}
    folder = make(here, imagery="rgb.tif", labels=BUILDINGS, sampler=sampler, split=settings).folder
    positions = np.array([(e["row"], e["col"]) for e in manifest(folder)["patches"]])
    folds = [[members(folder, f"fold_{n}/{kind}") for kind in PARTS[:2]] for n in (1, 2, 3)]
    pool = sorted(members(folder, "train") + members(folder, "val"))
    assert sorted(n for _, val in folds for n in val) == pool
    for train, val in folds:
        assert np.abs(positions[train][:, None] - positions[val]).max(axis=2).min() >= 16
        assert len(pool) / 5 < len(val) < len(train) < len(pool)
    assert len(core.open_dataset(folder, "fold_2/val")) == len(folds[1][1])

    before, name = all_bytes(folder), f"patch_{folds[0][1][0]:07d}"
    patchmill("review", folder, "--move", name, "--to", "test")
    distances = np.abs(positions - positions[folds[0][1][0]]).max(axis=1)
    remaining = set(members(folder, "fold_1/val"))
    # Those that overlap it leave, and so do near ones that share a building with it.
    assert {n for n in folds[0][1] if distances[n] >= 48} <= remaining
    assert remaining <= {n for n in folds[0][1] if distances[n] >= 16}
    patchmill("verify", folder)
    patchmill("review", folder, "--restore", name)
    assert all_bytes(folder) == before
    mapcv("verify", folder, "--deep")
    mapcv("card", folder)
    patchmill("split", folder, "--reset")
    assert not list(folder.glob("splits/fold*"))


def test_polygons_set_the_split_and_other_patches_fill_the_rest(here):
    folder = make(here, imagery="rgb.tif").folder
    cols = np.array([entry["col"] for entry in manifest(folder)["patches"]])
    shapes = [box(0, 0, 64, 160), box(64, 0, 90, 160), box(96, 0, 190, 160)]
    write_vectors(here / "one.gpkg", shapes[:1], part=[" Test"])
    patchmill("split", folder, "--path", "one.gpkg", "--field", "part", cwd=here)
    assert members(folder, "test") == np.flatnonzero(cols < 64).tolist()
    assert len(members(folder, "train")) + len(members(folder, "val")) == 25
    assert members(folder, "val")

    write_vectors(here / "all.gpkg", shapes, split=["test", "Validation", "train"])
    assert "outside the split's polygons" in patchmill("split", folder, "--path", here / "all.gpkg")
    assert [set(cols[members(folder, part)]) for part in PARTS] == [{96, 128, 160}, {64}, {0, 32}]

    write_vectors(here / "wrong.gpkg", shapes[:2], split=["test", "trian"])
    assert "'trian'" in patchmill("split", folder, "--path", here / "wrong.gpkg", code=1)


@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_background_is_capped_after_the_filters_and_spread_out(here, task):
    write_vectors(
        here / "few.gpkg",
        [box(x, y, x + 4, y + 4) for x in (2, 82, 162) for y in range(2, 150, 16)],
    )
    job = {"task": task, "imagery": "holed.tif", "labels": {"path": "few.gpkg"}}

    def background(name, **sampler):
        sampler |= {"patch_size": 8, "max_empty_ratio": 0}
        entries = manifest(make(here, name, sampler=sampler, **job).folder)["patches"]
        has_label = [
            bool(e["summary"].get("class_objects") or "1" in e["summary"].get("class_pixels", ()))
            for e in entries
        ]
        places = np.array([(e["row"], e["col"]) for e in entries])
        return places[has_label].tolist(), places[~np.array(has_label)]

    labelled, everything = background("all")
    same, kept = background("capped", background_ratio=0.6)
    assert (same, len(kept)) == (labelled, len(labelled) * 3 // 2)
    assert np.abs(everything[:, None] - kept).max(axis=2).min(axis=1).max() <= 32
    assert background("other", background_ratio=0.6, random_seed=1)[1].tolist() != kept.tolist()
    assert len(background("none", background_ratio=0)[1]) == 0
