"""No feature or area is in two splits, checked with shapely from the inputs and the patches."""

import itertools
import shutil

import numpy as np
import pytest
import shapely
from rasterio import Affine

from patchmill import core
from patchmill.core.audit.run import Audit
from patchmill.core.host import Host
from patchmill.core.merge.run import merge
from patchmill.core.review.resplit import resplit
from patchmill.core.splits.settings import SplitSettings
from support.inputs import (
    CRS,
    TRANSFORM,
    box,
    buildings,
    noise,
    on_map,
    write_raster,
    write_vectors,
)
from support.running import edit_json, make, manifest, patchmill, read_json

PARTS = ("train", "val", "test")
TASKS = ("segmentation", "detection", "instance", "classification", "regression", "change")
SIZE, SHAPE = 16, (128, 176)


def job(folder, task, shapes, *, shift=(0, 0), shape=SHAPE, seed=0, **keys):
    """Write imagery and labels. For change, the shapes are divided between before and after."""
    folder.mkdir(exist_ok=True)
    image = folder / "image.tif"
    if not image.exists():
        write_raster(image, noise(shape=shape, seed=seed), TRANSFORM * Affine.translation(*shift))

    def labels(name, subset):
        (folder / name).unlink(missing_ok=True)
        values = [1 + round(shape.area) % 2 for shape in subset]
        return {"path": write_vectors(folder / name, subset, kind=values), "label_field": "kind"}

    keys |= {"task": task, "sampler": {"patch_size": SIZE} | keys.get("sampler", {})}
    keys.setdefault("split", {})
    if task == "change":
        sources = [{"name": name, "path": image} for name in ("before", "after")]
        sets = {"before": labels("a.gpkg", shapes[::2]), "after": labels("b.gpkg", shapes[1::2])}
        return keys | {"imagery": sources, "change": sets}
    if task == "classification":
        keys["classification"] = {"empty": "background", "min_fraction": 0.01}
    return keys | {"imagery": image, "labels": labels("labels.gpkg", shapes)}


def outlines(site, prefix=""):
    found = manifest(site)
    transform, size = Affine(*found["sources"][0]["transform"]), found["sampler"]["patch_size"]
    return {
        prefix + next(iter(e["files"].values())).rpartition("/")[2]: on_map(
            shapely.box(e["col"], e["row"], e["col"] + size, e["row"] + size), transform
        )
        for e in found["patches"]
    }


def lists(folder, list_names=PARTS):
    return {
        list_name: [item["name"] for item in core.open_dataset(folder, list_name)]
        for list_name in list_names
    }


def splits(folder):
    return {name: part for part, names in lists(folder).items() for name in names}


def leaks(folder, squares, shapes, list_names=PARTS):
    """Return the number of features, and the area, that two lists share."""
    areas = [
        shapely.union_all([shapely.Polygon(), *map(squares.get, names)])
        for names in lists(folder, list_names).values()
    ]
    parts = shapely.get_parts(shapes)
    seen = sum(shapely.area(shapely.intersection(parts, ground)) > 1e-3 for ground in areas)
    shared = sum(a.intersection(b).area for a, b in itertools.combinations(areas, 2))
    return int((seen > 1).sum()), round(shared, 3)


def assert_no_leak(folder, squares, shapes, folds=None):
    assert leaks(folder, squares, shapes) == (0, 0)
    for fold in range(1, (folds or 0) + 1):
        list_names = f"fold_{fold}/train", f"fold_{fold}/val", "test"
        assert leaks(folder, squares, shapes, list_names) == (0, 0)
    counts = Audit(folder, Host()).to_json()["counts"]
    assert not counts.keys() & {"shared_pixels", "shared_object", "unlabelled_object"}


def clipped(squares, ground):
    return {name: square.intersection(ground) for name, square in squares.items()}


@pytest.mark.parametrize("seed", range(18))
def test_nothing_is_in_two_splits_when_cut_updated_and_merged(tmp_path, seed):
    rng, task = np.random.default_rng(seed), TASKS[seed % 6]
    shapes = on_map(np.array(buildings(rng.choice([12, 30, 60]), seed, SHAPE)))
    folds = [None, 3][rng.integers(2)]
    keys = {
        "sampler": {"stride": int(rng.choice([12, 16, 16, 20]))},
        "split": {"seed": seed, "folds": folds, "block_size": [None, 16, 50][rng.integers(3)]},
    }
    area = ground = box(0, 0, *SHAPE[::-1])
    if seed // 6 == 1:
        area = box(9, 6, 150, 110)
        edges = dict(zip(("west", "south", "east", "north"), area.bounds, strict=True))
        keys["region"] = edges | {"crs": CRS}
    elif seed // 6 == 2:
        area = on_map(shapely.Point(85, 65).buffer(62))
        keys["region"] = {"path": write_vectors(tmp_path / "area.gpkg", [area])}
    if task in ("detection", "instance"):  # unknown ground is blanked
        ground = area.buffer(-1)
    elif task == "classification" and seed // 6 == 1:
        ground = area

    def labelled(subset):
        parts = shapely.get_parts(subset)
        return parts[shapely.intersects(parts, area.buffer(-1))]

    first = make(tmp_path, "first", **job(tmp_path / "a", task, shapes, **keys)).folder
    squares, before = clipped(outlines(first), ground), splits(first)
    assert_no_leak(first, squares, labelled(shapes), folds)
    assert set(before.values()) == set(PARTS)

    shapes = np.append(shapes[2:], on_map(np.array(buildings(10, seed + 100, SHAPE))))
    make(tmp_path, "first", update=True, **job(tmp_path / "a", task, shapes, **keys))
    squares, after = clipped(outlines(first), ground), splits(first)
    assert_no_leak(first, squares, labelled(shapes), folds)
    assert all(after.get(name, part) == part for name, part in before.items())
    assert all(name in after for name in squares if before.get(name) == "test")

    shift = [(0, 0), (40, 8), (SHAPE[1], 0)][seed // 2 % 3]  # another date, an overlap, a neighbour
    shapes = np.append(shapes, on_map(np.array(buildings(40, seed, (SHAPE[0], 2 * SHAPE[1])))))
    keys = {"shift": shift, "seed": 1, "split": {"seed": seed + 1, "folds": folds}}
    second = make(tmp_path, "second", **job(tmp_path / "b", task, shapes, **keys)).folder
    merge(tmp_path / "all", [first, second], Host())
    own = box(*shift, shift[0] + SHAPE[1], shift[1] + SHAPE[0])
    squares = {f"first__{name}": square for name, square in squares.items()}
    squares |= clipped(outlines(second, "second__"), own)
    assert_no_leak(tmp_path / "all", squares, labelled(shapes[:-40]), folds)
    assert splits(tmp_path / "all").items() > {f"first__{n}": p for n, p in after.items()}.items()


@pytest.mark.parametrize("seed", range(12))
def test_a_dozen_roofs_close_together_reach_every_split(tmp_path, seed):
    rng = np.random.default_rng(seed)
    x, y = (np.argwhere(np.ones((4, 3))) * 15 + rng.uniform(0, 6, (12, 2)) + 2).T
    shapes = on_map(shapely.box(x, y, x + 7, y + 7))
    shape = [(64, 64), (320, 320)][seed % 2]
    task = ("segmentation", "detection", "regression")[seed % 3]
    folder = make(tmp_path, **job(tmp_path / "in", task, shapes, shape=shape)).folder
    squares = outlines(folder)
    assert leaks(folder, squares, shapes) == (0, 0)
    for names in lists(folder).values():
        shown = shapely.union_all([squares[name] for name in names])
        assert shown.intersection(shapely.union_all(shapes)).area > 0
    assert len(splits(folder)) >= 0.6 * len(squares)


def test_unsplittable_dataset_goes_to_train_with_a_warning(tmp_path):
    shapes = np.array([box(10, 10, 22, 22)])
    outcome = make(tmp_path, **job(tmp_path / "in", "segmentation", shapes, shape=(32, 32)))
    assert outcome.splits == {"train": 4, "val": 0, "test": 0}
    assert "The test split is empty: the patches could not be divided" in " ".join(outcome.warnings)


def test_labels_that_suffice_for_two_splits_go_to_train_and_test(tmp_path):
    shapes = np.array([box(4, 4, 44, 28), box(84, 4, 88, 8)])
    folder = make(tmp_path, **job(tmp_path / "in", "segmentation", shapes, shape=(32, 96))).folder
    squares, split_of = outlines(folder), splits(folder)
    seen_in = [{p for n, p in split_of.items() if squares[n].intersects(shape)} for shape in shapes]
    assert seen_in == [{"train"}, {"test"}]


@pytest.mark.parametrize("task", ["segmentation", "instance"])
def test_wide_features_drop_no_patches_and_the_audit_reports_their_share(tmp_path, task):
    roofs = [box(x + 2, y + 2, x + 8, y + 8) for x in range(0, 176, 48) for y in (0, 48, 96)]
    roads = [box(0, y, 176, y + 2) for y in (28, 60, 76, 124)]
    folder = make(tmp_path, **job(tmp_path / "in", task, np.array(roofs + roads))).folder
    assert len(splits(folder)) == 88
    audit = Audit(folder, Host())
    assert (audit.to_json()["exempt_share"], "shared_object" in audit.to_json()["counts"]) == (
        0.25,
        False,
    )
    assert "may lie in two splits: 4 of 16 (25%)" in " ".join(audit.lines())


def test_each_part_of_a_dissolved_feature_stays_in_one_split(tmp_path):
    shapes = np.array([shapely.union_all(on_map(np.array(buildings(30, 1, SHAPE))))])
    keys = job(tmp_path / "in", "segmentation", shapes)
    keys["labels"]["multipart"] = "together"
    folder = make(tmp_path, **keys).folder
    parts = shapely.get_parts(shapes)
    small = parts[np.ptp(shapely.bounds(parts).reshape(-1, 2, 2), axis=1).max(axis=1) <= 4 * SIZE]
    assert leaks(folder, outlines(folder), small) == (0, 0)


@pytest.mark.parametrize("task", TASKS)
def test_audit_finds_each_feature_shared_by_a_spatial_split(tmp_path, task):
    shapes = on_map(np.array(buildings(30, 3, SHAPE)))
    keys = job(tmp_path / "in", task, shapes, split={"strategy": "spatial", "block_size": 16})
    folder = make(tmp_path, **keys).folder
    shared, _ = leaks(folder, outlines(folder), shapes)
    assert Audit(folder, Host()).to_json()["counts"]["shared_object"] == shared > 0
    before = splits(folder)
    keys = job(tmp_path / "in", task, shapes[2:], split=keys["split"])
    assert make(tmp_path, update=True, **keys).patches == len(before)
    assert splits(folder) == before


@pytest.fixture
def linked(tmp_path):
    """Return a dataset, adjacent train and test patches, and an update that adds a roof on both."""
    roofs = [box(x + 2, y + 2, x + 8, y + 8) for x in range(0, 176, 16) for y in range(0, 128, 16)]
    folder = make(tmp_path, **job(tmp_path / "in", "segmentation", np.array(roofs))).folder
    squares, names = outlines(folder), lists(folder)
    train, test = next(
        pair
        for pair in itertools.product(names["train"], names["test"])
        if squares[pair[0]].intersection(squares[pair[1]]).length
    )
    roof = squares[train].intersection(squares[test]).centroid.buffer(1.5)

    def update():
        keys = job(tmp_path / "in", "segmentation", np.array([*roofs, roof]))
        return make(tmp_path, update=True, **keys)

    return folder, train, test, update


def test_edit_that_links_two_splits_removes_only_the_train_patch(linked):
    folder, train, _, update = linked
    before = splits(folder)
    assert (
        f"went to no split, for sharing a feature with val or test: {train}" in update().warnings[0]
    )
    assert splits(folder) == {name: part for name, part in before.items() if name != train}
    assert all(
        train not in names for names in lists(folder, ("30/labeled", "30/unlabeled")).values()
    )
    patchmill("verify", folder)


@pytest.mark.parametrize("decision", ["moved", "rejected"])
def test_update_keeps_decisions_and_undoing_them_causes_no_leak(linked, decision):
    folder, train, test, update = linked
    name = train if decision == "moved" else test
    words = ("--move", name, "--to", "test") if decision == "moved" else ("--reject", name)
    patchmill("review", folder, *words)
    before = splits(folder)
    update()
    assert splits(folder) == before
    patchmill("review", folder, "--restore", name)
    assert splits(folder) == {other: part for other, part in before.items() if other != name}


def test_update_warns_about_the_reviewed_split_and_names_the_remedy(linked):
    folder, train, _, update = linked
    others = [name for name, part in splits(folder).items() if part == "train" and name != train]
    patchmill("review", folder, *(word for name in others for word in ("--reject", name)))
    warning = "train split is empty. To assign all patches again, run `patchmill split`"
    assert any(warning in line for line in update().warnings)


def test_move_that_would_divide_a_feature_leaves_the_other_patch_out(tmp_path):
    shapes = np.array([box(10, 4, 22, 10)])
    folder = make(tmp_path, **job(tmp_path / "in", "segmentation", shapes)).folder
    before, (moved, other) = splits(folder), ("patch_0000000.png", "patch_0000001.png")
    to = "val" if before.pop(other) != "val" else "test"
    assert f"another split: {other}" in patchmill("review", folder, "--move", moved, "--to", to)
    assert splits(folder) == before | {moved: to}


def test_split_without_the_snapshot_warns(linked):
    shutil.rmtree(linked[0] / "snapshot")
    _, report = resplit(linked[0], SplitSettings(), Host())
    assert "snapshot/labels.gpkg is missing" in report.warnings[0]


def test_another_date_follows_the_splits_of_the_first_and_loses_no_patch(tmp_path):
    shapes = np.array([box(2, 2, 8, 8)])
    sites = [
        make(
            tmp_path,
            f"y{n}",
            **job(tmp_path / f"in{n}", "segmentation", shapes, seed=n, split={"seed": n}),
        ).folder
        for n in range(3)
    ]
    assert splits(sites[0]) != splits(sites[1])
    merged = merge(tmp_path / "all", sites, Host())
    assert "moved to the split of an earlier" in merged.lines[-1]
    expected = {f"y{n}__{name}": p for n in range(3) for name, p in splits(sites[0]).items()}
    assert splits(tmp_path / "all") == expected
    found = lists(tmp_path / "all", ("10/labeled", "10/unlabeled", "train"))
    assert sorted(found["10/labeled"] + found["10/unlabeled"]) == sorted(found["train"])

    differing = [name for name, part in splits(sites[0]).items() if splits(sites[1])[name] != part]
    patchmill("review", sites[0], "--reject", differing[0])
    assert splits(tmp_path / "all") == {
        n: p for n, p in expected.items() if n != f"y0__{differing[0]}"
    }
    patchmill("review", sites[0], "--restore", differing[0])

    assert merge(tmp_path / "whole", sites, Host(), by_site=True).counts == {"train": 264}

    edit_json(tmp_path / "all/collection.json", lambda document: document.update(format=1))
    stored = {f"y{n}__{name}": p for n in range(3) for name, p in splits(sites[n]).items()}
    assert splits(tmp_path / "all") == stored
    assert Audit(tmp_path / "all", Host()).errors
    merge(tmp_path / "all", [], Host())
    assert splits(tmp_path / "all") == expected


def test_adjacent_sites_split_by_site_share_no_feature(tmp_path):
    shapes, squares = on_map(np.array(buildings(120, 5, (144, 192)))), {}
    for number, (x, y) in enumerate(itertools.product(range(0, 192, 48), range(0, 144, 48))):
        keys = job(
            tmp_path / f"in{number}",
            "segmentation",
            shapes,
            shift=(x, y),
            shape=(48, 48),
            seed=number,
            split=None,
        )
        squares |= outlines(make(tmp_path, f"s{number}", **keys).folder, f"s{number}__")
    counts = merge(tmp_path / "all", [tmp_path / "s*[0-9]"], Host(), by_site=True).counts
    assert_no_leak(tmp_path / "all", squares, shapes)
    assert (all(counts[part] for part in PARTS), counts[None] < 108 / 4) == (True, True)

    edit_json(tmp_path / "all/collection.json", lambda document: document.update(format=1))
    assert Audit(tmp_path / "all", Host()).to_json()["counts"]["shared_object"] > 0


def test_a_new_seed_keeps_the_other_settings(tmp_path):
    held_out = write_vectors(tmp_path / "held.gpkg", [box(0, 0, 32, 128)], split=["test"])
    settings = {"val_ratio": 0.3, "gap": 5, "folds": 3, "block_size": 32, "labeled_ratios": [0.5]}
    keys = job(
        tmp_path / "in",
        "segmentation",
        np.array([box(2, 2, 8, 8)]),
        split=settings | {"path": held_out},
    )
    folder = make(tmp_path, **keys).folder
    before, test = read_json(folder / "splits/split.json"), lists(folder)["test"]
    held_out.unlink()
    patchmill("split", folder, "--seed", 7)
    after = read_json(folder / "splits/split.json")
    assert after["settings"] == before["settings"] | {"seed": 7}
    assert (after["patchmill"], lists(folder)["test"]) == (before["patchmill"], test)

    patchmill("split", folder, "--strategy", "spatial", "--gap", 0)
    after = read_json(folder / "splits/split.json")
    assert (after["strategy_used"], after["settings"]["seed"]) == ("spatial", 7)
    assert (after["patchmill"]["folds"], "gap" in after["patchmill"]) == (3, False)
    patchmill("split", folder, "--reset")
    assert read_json(folder / "splits/split.json")["strategy_used"] == "balanced"
    assert not list(folder.glob("splits/fold*"))
