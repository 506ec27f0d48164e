"""`sites: files`."""

import numpy as np
import pytest
import shapely
from PIL import Image
from rasterio import Affine
from rasterio.enums import ColorInterp

from patchmill import core
from support.inputs import box, noise, write_raster, write_vectors
from support.places import (
    RECIPE,
    SIDE,
    first_patches,
    in_degrees,
    label_values,
    listing,
    place,
    splits_by_site,
    write_image,
    write_labels,
    write_places,
)
from support.running import all_bytes, make, manifest, mapcv, patchmill, read_json, write_recipe
from support.sites import run_cli, splits_of


def test_each_file_keeps_its_grid_and_all_share_the_classes(tmp_path):
    write_places(tmp_path)
    outcome, out = make(tmp_path, **RECIPE), tmp_path / "out"
    assert (outcome.sites, outcome.patches, outcome.failed) == (6, 24, {})
    assert (outcome.skipped, outcome.warnings) == ({}, ())
    assert "Splits: train 16, val 4, test 4" in outcome.lines
    assert set(splits_by_site(out).values()) == {"train", "val", "test"}
    assert list(out.rglob("recipe.yaml")) == [out / "recipe.yaml"]
    for number, patch in enumerate(map(first_patches(out).get, splits_by_site(out))):
        site = manifest(out / "sites" / f"p{number}")
        assert site["sources"][0]["crs"] == place(number)[1]
        assert site["target"]["class_map"] == {"shed": 1, "tree": 2}
        expected = np.zeros((32, 32))
        expected[8:20, 8:20] = 1 if number % 3 else 2
        assert np.array_equal(patch["target"], expected)
        assert np.array_equal(patch["image"], noise(shape=(SIDE, SIDE), seed=number)[:, :32, :32])
    patchmill("verify", out)
    before = all_bytes(out)
    assert "already complete" in core.generate(core.load_recipe(out / "recipe.yaml")).lines[0]
    assert all_bytes(out) == before


def test_sites_that_get_nothing_are_named_and_the_others_go_on(tmp_path):
    kinds = write_places(tmp_path, 8)
    (tmp_path / "images/p1.tif").write_bytes(b"not an image")
    write_image(tmp_path, 2, np.zeros((3, SIDE, SIDE), "uint8"), nodata=0)
    write_image(tmp_path, 3, noise(dtype="uint16", shape=(SIDE, SIDE)))
    write_image(tmp_path, 4, noise(4, shape=(SIDE, SIDE)), photometric="minisblack")
    write_labels(tmp_path, {n: kind for n, kind in kinds.items() if n != 5})
    outcome = make(tmp_path, **RECIPE)
    reasons = {
        "p1": "p1.tif",
        "p2": "no imagery",
        "p3": "uint16",
        "p4": "4 bands",
        "p5": "No label",
    }
    assert outcome.failed.keys() == reasons.keys()
    assert all(reasons[name] in reason for name, reason in outcome.failed.items())
    assert sorted(path.name for path in (tmp_path / "out/sites").iterdir()) == ["p0", "p6", "p7"]
    outlines = {site["name"]: site["outline"] for site in listing(tmp_path / "out")["failed"]}
    assert outlines.pop("p1") is None
    for name, ring in outlines.items():
        assert shapely.Polygon(ring).contains(in_degrees(shapely.Point(5, 5), int(name[1])))

    write_image(tmp_path, 1)
    assert make(tmp_path, **RECIPE).sites == 4
    assert "p5" not in make(tmp_path, "all", **RECIPE, allow_empty=True).failed


def test_awkward_files_stop_no_other(tmp_path):
    write_places(tmp_path)
    images, values = tmp_path / "images", noise(shape=(SIDE, SIDE))
    write_raster(images / "a_local.tif", values, place(0)[0], 'LOCAL_CS["x",UNIT["metre",1]]')
    (images / "p1.tif").rename(images / "p[1] é.tif")
    (images / "p2.tif").write_bytes((images / "p2.tif").read_bytes()[:6000])
    data = write_image(tmp_path, 3, compress="deflate").read_bytes()
    (images / "p3.tif").write_bytes(data[:2000] + b"x" * 4000 + data[6000:])
    outcome = make(tmp_path, **RECIPE)
    assert set(splits_by_site(tmp_path / "out")) == {"p0", "p_1_é", "p4", "p5"}
    reasons = {"a_local": "no conversion", "p2": "truncated", "p3": "damaged"}
    assert outcome.failed.keys() == reasons.keys()
    assert all(reasons[name] in reason for name, reason in outcome.failed.items())


def test_an_update_removes_the_files_that_a_smaller_area_leaves_out(tmp_path):
    write_places(tmp_path, 4)
    make(tmp_path, **RECIPE)
    shapes = [in_degrees(shapely.box(-9, -9, 99, 99), number) for number in (0, 2)]
    write_vectors(tmp_path / "area.gpkg", shapes, "EPSG:4326")
    outcome = make(tmp_path, **RECIPE, region={"path": "area.gpkg"}, update=True)
    assert (outcome.sites, outcome.failed) == (
        2,
        dict.fromkeys(["p1", "p3"], "It lies outside the area."),
    )


def test_each_site_gets_random_positions_of_its_own(tmp_path):
    write_places(tmp_path, 3)
    make(tmp_path, **RECIPE, sampler={"mode": "random", "random_count": 3, "patch_size": 16})
    sites = (manifest(folder)["patches"] for folder in (tmp_path / "out/sites").iterdir())
    assert len({(entry["row"], entry["col"]) for entries in sites for entry in entries}) == 9


def test_a_refused_mosaic_names_sites(tmp_path):
    keys = {"imagery": "images", "sampler": {"patch_size": 16}}
    write_image(tmp_path, 0)
    write_raster(tmp_path / "images/z.tif", noise(), Affine(1, 0, 700_000, 0, -1, 5_000_000))
    with pytest.raises(core.RecipeError, match=r"This would be.*`sites: files`"):
        make(tmp_path, **keys)
    south_pole = "+proj=ortho +lat_0=-90 +lon_0=0 +datum=WGS84"
    write_raster(tmp_path / "images/a.tif", noise(shape=(400, 400)), place(0)[0], south_pole)
    with pytest.raises(core.InputError, match=r"cannot be projected.*`sites: files`"):
        make(tmp_path, **keys)


def test_the_run_fails_only_if_all_sites_do(tmp_path):
    write_places(tmp_path, 2)
    with pytest.raises(core.EmptyError, match=r"No site gives a patch.\n  p0, p1: .*too small"):
        make(tmp_path, **RECIPE, sampler={"patch_size": 128, "edge_strategy": "drop"})
    with pytest.raises(core.EmptyError, match="min_label_ratio"):
        make(tmp_path, **RECIPE, sampler={"min_label_ratio": 0.9})
    write_labels(tmp_path, {9: "tree"})
    with pytest.raises(core.EmptyError, match="The labels miss the imagery"):
        make(tmp_path, **RECIPE)
    assert not (tmp_path / "out").exists()


def test_bands_are_matched_by_name_and_stretched_alike(tmp_path):
    values = noise(dtype="uint16", shape=(SIDE, SIDE))
    for number, (order, gain) in enumerate([([0, 1, 2], 1), ([2, 1, 0], 1), ([0, 1, 2], 3)]):
        names = tuple(["red", "green", "blue"][n] for n in order)
        write_image(
            tmp_path,
            number,
            values[order] * gain,
            edit=lambda file, names=names: setattr(file, "descriptions", names),
        )
    make(tmp_path, sites="files", imagery={"path": "images", "stretch": {}})
    patches, limits = first_patches(tmp_path / "out"), listing(tmp_path / "out")["job"]["stretch"]
    assert np.array_equal(patches["p0"]["image"], patches["p1"]["image"])
    assert patches["p2"]["image"].mean() > 2 * patches["p0"]["image"].mean()
    pooled = np.concatenate([values, values, values * 3], axis=1)
    assert limits["image"]["max"] == pytest.approx(np.percentile(pooled, 98, axis=(1, 2)))


def test_unnamed_bands_are_matched_by_colour_and_keep_their_order(tmp_path):
    values = noise(4, dtype="uint16", shape=(SIDE, SIDE))
    colours = ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.undefined

    def write(number, order):
        tags = [colours[n] for n in order]
        write_image(tmp_path, number, values[order], edit=lambda f: setattr(f, "colorinterp", tags))

    write(0, [0, 1, 2, 3])
    write(1, [0, 1, 2, 3])
    for number in (2, 3, 4, 5):  # in the end, most files have blue first
        write(number, [2, 1, 0, 3])
        make(tmp_path, sites="files", imagery="images", update=number > 2)
    patches = first_patches(tmp_path / "out")
    expected = values[:, :32, :32]
    assert [np.array_equal(patch["image"], expected) for patch in patches.values()] == [True] * 6


def test_a_class_raster_gives_all_sites_one_table(tmp_path):
    classes = np.full((SIDE, 3 * SIDE), 300, "uint16")
    classes[:, SIDE:] = 700
    write_raster(tmp_path / "classes.tif", classes, *place(0))
    for number in (0, 2, 9):
        transform = place(0)[0] * Affine.translation(SIDE * number, 0)
        write_raster(tmp_path / f"images/p{number}.tif", noise(shape=(SIDE, SIDE)), transform)
    labels = {"type": "raster", "path": "classes.tif"}
    assert list(make(tmp_path, **RECIPE | {"labels": labels}).failed) == ["p9"]
    for name, number in (("p0", 1), ("p2", 2)):
        assert label_values(core.open_dataset(tmp_path / "out/sites" / name)[0]) == {number}


def test_files_of_two_dates_are_paired_by_place(tmp_path):
    write_places(tmp_path, 3)
    for number, name in ((0, "z"), (1, "a")):
        write_image(tmp_path / "later", number, np.full((3, SIDE, SIDE), 9 + number, "uint8"), name)
    imagery = [{"name": "before", "path": "images"}, {"name": "after", "path": "later/images"}]
    outcome = make(tmp_path, **RECIPE | {"imagery": imagery}, task="change")
    assert outcome.failed == {"p2": "No file of the after lies there."}
    for number in (0, 1):
        site = tmp_path / f"out/sites/p{number}"
        with Image.open(site / manifest(site)["patches"][0]["files"]["after"]) as image:
            assert (np.asarray(image) == 9 + number).all()


@pytest.mark.parametrize("task", ["detection", "instance", "classification", "regression"])
def test_every_task(tmp_path, task):
    write_places(tmp_path, 3)
    write_labels(tmp_path, {0: 1, 1: 2, 2: 2})
    assert make(tmp_path, **RECIPE, task=task).sites == 3
    assert len(first_patches(tmp_path / "out")) == 3
    before = all_bytes(tmp_path / "out")
    assert not make(tmp_path, **RECIPE, task=task, update=True).update_summary
    assert all_bytes(tmp_path / "out") == before


@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_mapcv_accepts_each_site(tmp_path, task):
    write_places(tmp_path, 2)
    make(tmp_path, **RECIPE, task=task)
    for name in ("p0", "p1"):
        mapcv("verify", tmp_path / "out/sites" / name, "--deep")


def test_the_commands_take_the_result_and_a_rerun_keeps_their_work(tmp_path):
    write_places(tmp_path)
    make(tmp_path, **RECIPE, task="detection")
    out = tmp_path / "out"
    run_cli("split", out, "--test-ratio", 0.5)
    run_cli("review", out, "--reject", "p1__patch_0000003.png")
    splits = splits_of(out)
    assert list(splits_by_site(out).values()).count("test") == 3
    for command in ("info", "stats", "card", "audit", "verify"):
        run_cli(command, out)
    write_labels(tmp_path, dict.fromkeys(range(6), "shed"))
    run_cli("generate", out / "recipe.yaml", "--update")
    assert splits_of(out) == splits
    assert "| shed | 6 |" in (out / "README.md").read_text()
    run_cli("export", out, "--format", "voc", "--out", tmp_path / "voc")
    assert len(list((tmp_path / "voc").rglob("*.xml"))) == len(splits) == 23


def test_sites_that_overlap_or_share_a_feature_stay_together(tmp_path):
    for number, left in enumerate([0, 32, 1000, 1064, 2000, 3000, 4000, 5000]):
        transform = place(0)[0] * Affine.translation(left, 0)
        write_raster(tmp_path / f"images/p{number}.tif", noise(shape=(SIDE, SIDE)), transform)
    shapes = [box(left, 5, left + 20, 20) for left in (40, 1055, 2005, 3005, 4005, 5005)]
    write_vectors(tmp_path / "labels.gpkg", shapes, kind=["rare", *["shed"] * 5])
    for seed in range(3):
        make(tmp_path, **RECIPE | {"split": {"seed": seed}})
        splits = splits_by_site(tmp_path / "out")
        assert splits["p0"] == splits["p1"] == "train"
        assert splits["p2"] == splits["p3"]


@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_a_feature_that_grazes_the_next_site_is_not_audited_as_lost(tmp_path, task):
    for number in (0, 1):
        transform = place(0)[0] * Affine.translation(SIDE * number, 0)
        write_raster(
            tmp_path / f"images/p{number}.tif", noise(shape=(SIDE, SIDE), seed=number), transform
        )
    shapes = [box(40, 5, 64.2, 20), box(70, 5, 90, 20), box(99.6, 5, 99.9, 20)]
    write_vectors(tmp_path / "labels.gpkg", shapes, kind=["shed"] * 3)
    make(tmp_path, **RECIPE, task=task)
    printed = run_cli("audit", tmp_path / "out")
    assert "feature 3" in printed
    assert "feature 1" not in printed


def test_too_few_sites_are_each_divided(tmp_path):
    write_places(tmp_path, 2)
    outcome = make(tmp_path, **RECIPE, sampler={"patch_size": 22})
    assert set(splits_by_site(tmp_path / "out").values()) == {None}
    assert min(outcome.splits.values()) > 0
    assert any("each site is divided" in warning for warning in outcome.warnings)
    before = splits_of(tmp_path / "out")
    write_places(tmp_path, 3)
    make(tmp_path, **RECIPE, sampler={"patch_size": 22}, update=True)
    after = splits_of(tmp_path / "out")
    assert before.items() < after.items()
    assert any(split for name, split in after.items() if name.startswith("p2"))


def test_polygons_assign_whole_sites_or_divide_them(tmp_path):
    write_places(tmp_path)
    shapes = [in_degrees(shapely.box(0, 0, width, SIDE), n) for n, width in ((0, SIDE), (1, 32))]
    write_vectors(tmp_path / "split.gpkg", shapes, "EPSG:4326", split=["test", "test"])
    outcome = make(tmp_path, **RECIPE | {"split": {"path": "split.gpkg"}})
    assert {patch["site"] for patch in core.open_dataset(tmp_path / "out", "test")} == {"p0", "p1"}
    assert (outcome.splits["test"], sum(outcome.splits.values())) == (6, 24)


def test_a_dry_run_writes_nothing(tmp_path):
    write_places(tmp_path)
    printed = patchmill("generate", write_recipe(tmp_path, RECIPE, "out"), "--dry-run")
    assert "Sites    6 in EPSG:32631, EPSG:32632" in printed
    assert "Patches  24 of 32 x 32 pixels (32 m)" in printed
    assert not (tmp_path / "out").exists()


def test_twelve_scattered_images_of_trees(data, tmp_path):
    outcome = make(
        tmp_path,
        task="detection",
        sites="files",
        imagery=data / "trees/images",
        labels={"path": data / "trees/trees.geojson"},
        detection={"point_box_size": 10},
        sampler={"patch_size": 256},
        split={},
    )
    sites = list((tmp_path / "out/sites").iterdir())
    assert outcome.sites == len(sites) == 12
    assert {manifest(site)["sources"][0]["crs"] for site in sites} == {"EPSG:26910", "EPSG:26911"}
    coco = [read_json(path) for site in sites for path in site.glob("annotations/*.json")]
    assert sum(len(document["annotations"]) for document in coco) == 903
