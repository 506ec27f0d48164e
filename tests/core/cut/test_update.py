"""An update gives the same patches as a fresh build, and leaves the others untouched."""

import re
import shutil
import subprocess
import time

import numpy as np
import pytest
import shapely
import yaml
from rasterio import Affine

from patchmill import core
from patchmill.core.cut import staging
from patchmill.core.formats.geopackage import read_geopackage
from patchmill.core.host import Host
from patchmill.core.inspect.verify import verify
from patchmill.core.raster.raster_file import RasterFile
from support.comparing import assert_close, pixels, snapshots
from support.inputs import (
    CLASSES,
    TRANSFORM,
    box,
    buildings,
    edit_with_sql,
    lon_lat_box,
    noise,
    on_map,
    write_raster,
    write_vectors,
)
from support.running import (
    PATCHMILL,
    all_bytes,
    make,
    manifest,
    mapcv,
    patchmill,
    read_json,
    write_recipe,
)

LABELS = {"path": "own.gpkg", "label_field": "kind"}
PAIR = [{"name": "before", "path": "holed.tif"}, {"name": "after", "path": "later.tif"}]
BASE = {"imagery": "holed.tif", "labels": LABELS, "split": {"strategy": "balanced", "folds": 2}}
JOBS = {
    "segmentation": {"sampler": {"stride": 24, "min_label_ratio": 0.05}},
    "background": {"sampler": {"patch_size": 12, "background_ratio": 0.2}},
    "features": {"sampler": {"mode": "features"}, "writer": {"world_files": True}},
    "detection": {"task": "detection", "sampler": {"min_label_ratio": 0.01}},
    "instance": {"task": "instance", "instance": {"id_mask": True}, "split": {}},
    "classification": {"task": "classification", "classification": {"mode": "multi"}},
    "change": {
        "task": "change",
        "imagery": PAIR,
        "labels": None,
        "change": {"before": {"path": "later.geojson", "label_field": "kind"}, "after": LABELS},
    },
    "regression": {
        "task": "regression",
        "labels": LABELS | {"label_field": "height"},
        "sampler": {"drop_unannotated": True},
        "split": {"strategy": "random"},
    },
}


class Layer:
    """Random labels in own.gpkg, which a test can edit."""

    def __init__(self, folder, seed=0, count=40):
        self.path, self.rng = folder / "own.gpkg", np.random.default_rng(seed)
        self.rows = [self.row(shape) for shape in on_map(buildings(count, seed))]
        self.save()

    def row(self, shape, kinds=CLASSES):
        return shape, str(self.rng.choice(kinds)), self.rng.uniform(1, 9)

    def save(self):
        shapes, kinds, heights = zip(*self.rows, strict=True)
        self.path.unlink(missing_ok=True)
        write_vectors(self.path, shapes, kind=kinds, height=heights)

    def edit(self):
        """Remove, move, reclassify, reorder and add, with a class that sorts first."""
        rows, pick = self.rows, lambda: self.rng.integers(len(self.rows))
        for _ in range(3):
            del rows[pick()]
        shape, *cells = rows[n := pick()]
        rows[n] = shapely.affinity.translate(shape, 9, -7), *cells
        rows[n] = self.row(rows[n := pick()][0])
        rows.append(rows.pop(pick()))
        for shape in on_map(buildings(3, self.rng.integers(99))):
            rows.insert(pick(), self.row(shape, ["barn", "tree"]))
        self.save()


def patches_by_corner(folder):
    """Return each patch's name and contents, by the map coordinates of its corner."""
    document, store = manifest(folder), {}
    for path in folder.glob("annotations/objects/*.json"):
        chunk = read_json(path)
        for name, rows in chunk["patches"].items():
            links = chunk["patchmill"]
            store[name] = [rows, links["features"][name], links.get("left_out", {}).get(name)]
    transform, found = Affine(*document["sources"][0]["transform"]), {}
    for entry in document["patches"]:
        name = next(iter(entry["files"].values())).rpartition("/")[2]
        contents = {
            role: (folder / path).read_text()
            if "world" in role
            else pixels(folder / path).tobytes()
            for role, path in entry["files"].items()
        }
        missing = entry["patchmill"].get("missing")
        corner = tuple(np.round(transform * (entry["col"], entry["row"]), 6))
        found[corner] = (
            name,
            [entry["summary"], entry["padded"], missing, store.get(name), contents],
        )
    return found


def names_and_splits(folder):
    lists = {
        path.relative_to(folder / "splits").as_posix(): path
        for path in folder.glob("splits/**/*.txt")
    }
    parts = {
        name: list_name
        for list_name in ("train.txt", "val.txt", "test.txt")
        if list_name in lists
        for name in lists[list_name].read_text().split()
    }
    return {
        corner: (name, parts.get(name)) for corner, (name, _) in patches_by_corner(folder).items()
    }


def assert_equals_rebuild(folder):
    """The dataset's own recipe holds its class IDs, patch origin and stretch."""
    keys = yaml.safe_load((folder / "recipe.yaml").read_text())
    keys["writer"]["staging_dir"] = "../fresh"
    (folder / "again.yaml").write_text(yaml.safe_dump(keys, sort_keys=False))
    fresh = core.generate(core.load_recipe(folder / "again.yaml"), overwrite=True).folder
    (folder / "again.yaml").unlink()
    updated, rebuilt = patches_by_corner(folder), patches_by_corner(fresh)
    assert updated.keys() == rebuilt.keys()
    for corner in updated:
        assert_close(updated[corner][1], rebuilt[corner][1], updated[corner][0])
    for key in ("sources", "target"):
        assert manifest(folder)[key] == manifest(fresh)[key]
    assert snapshots(folder) == snapshots(fresh)
    assert verify(folder, Host(), deep=True, checksums=False).warnings == []


def assert_kept(before, after, *, may_move=False):
    """A patch keeps its name and its split. Train and val may lose one that an edit made leak."""
    for corner in before.keys() & after:
        name, part = before[corner]
        assert after[corner] in ((name, part), (name, "test.txt" if part == "test.txt" else None))
    corners = {name: corner for corner, (name, _) in before.items()}
    for corner in after.keys() - before:
        if earlier := corners.get(after[corner][0]):
            assert may_move
            assert earlier not in after
            assert np.abs(np.subtract(earlier, corner)).max() < 16


def file_stats(folder, pattern):
    return {
        path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.glob(pattern)
    }


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", JOBS)
def test_update_equals_rebuild(here, name, seed):
    layer, job = Layer(here, seed), BASE | JOBS[name]
    folder = make(here, **job).folder
    for _ in range(2):
        before, classes = names_and_splits(folder), manifest(folder)["target"]["class_map"]
        images = file_stats(folder, "[IiA]*/patch*")
        layer.edit()
        summary = make(here, update=True, **job).update_summary
        assert re.match(
            r"\d+ features? (changed|w\w+ added|w\w+ removed).*: (\d+|no) patch", summary
        )
        assert_equals_rebuild(folder)
        assert_kept(before, names_and_splits(folder), may_move=name == "features")
        assert classes.items() <= manifest(folder)["target"]["class_map"].items()
        now = file_stats(folder, "[IiA]*/patch*")
        unmoved = {n for p, (n, _) in names_and_splits(folder).items() if p in before}
        assert all(now[key] == images[key] for key in unmoved & now.keys())

    finished = all_bytes(folder)
    for update in (True, False):
        assert "already complete" in make(here, update=update, **job).lines[0]
        assert all_bytes(folder) == finished
    if seed == 0:
        mapcv("verify", folder, "--deep")


@pytest.mark.parametrize("edge", ["pad", "drop", "shift"])
@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_update_follows_area_and_mosaic_growing_in_any_direction(here, task, edge):
    Layer(here, count=70)
    original = noise(3, "uint16")
    write_raster(
        here / "mosaic/b.tif", original[:, 37:, 45:], TRANSFORM * Affine.translation(45, 37)
    )
    job = BASE | {"task": task, "imagery": {"path": "mosaic", "stretch": {}}}
    job["sampler"] = {"patch_size": 16, "edge_strategy": edge}
    folder = make(here, region=lon_lat_box(70.5, 50.5, 150.5, 120.5), **job).folder
    stretch = manifest(folder)["patchmill"]["sources"]
    for step in ("area", "mosaic"):
        before = names_and_splits(folder)
        if step == "mosaic":
            write_raster(here / "mosaic/a.tif", original[:, :, :60] // 2)
        make(here, update=True, **job)
        after = names_and_splits(folder)
        assert_equals_rebuild(folder)
        assert_kept(before, after, may_move=edge == "shift")
        assert len(after) > len(before) + 5
        assert edge == "shift" or before.keys() <= after.keys()
        assert manifest(folder)["patchmill"]["sources"] == stretch
        footprints = {
            part: shapely.union_all(
                [shapely.box(x, y - 16, x + 16, y) for (x, y), (_, p) in after.items() if p == part]
            )
            for part in ("train.txt", "val.txt", "test.txt")
        }
        assert shapely.union_all(list(footprints.values())).area == pytest.approx(
            sum(f.area for f in footprints.values())
        )
        assert all(f.area for f in footprints.values())
    mapcv("verify", folder, "--deep")


def test_update_redoes_only_affected_masks_and_reads_no_imagery(here, monkeypatch):
    layer = Layer(here)
    folder = make(here, **BASE).folder
    patchmill(
        "review", folder, "--reject", "patch_0000010", "--move", "patch_0000011", "--to", "test"
    )
    masks, decided = file_stats(folder, "Masks/*"), names_and_splits(folder)
    layer.rows.append((box(90, 100, 110, 120), "pond", 1))
    layer.save()
    with pytest.raises(core.DatasetError, match=r"differs in its labels.*update=True"):
        make(here, **BASE)

    monkeypatch.setattr(RasterFile, "read", None)
    outcome = make(here, update=True, **BASE)
    assert outcome.lines[0] == "1 feature was added: 2 patches changed."
    assert len(file_stats(folder, "Masks/*").items() - masks.items()) == 2
    assert (names_and_splits(folder), manifest(folder)["target"]["class_map"]["pond"]) == (
        decided,
        4,
    )


def test_new_patches_join_the_split_of_their_block(here):
    """Each feature lies in one patch, since a shared one would draw patches out of their block."""
    shapes = [box(x, y, x + 5, y + 5) for x in range(1, 200, 24) for y in range(1, 150, 24)]
    write_vectors(here / "own.gpkg", shapes, kind=[CLASSES[n % 3] for n in range(len(shapes))])
    job = BASE | {"labels": LABELS | {"annotated_area": "done.gpkg"}, "imagery": "rgb.tif"}
    job |= {"sampler": {"patch_size": 8, "drop_unannotated": True}}
    job["split"] = {"strategy": "balanced", "block_size": 32, "folds": 3}
    write_vectors(here / "done.gpkg", [box(0, 0, 80, 150)])
    folder = make(here, **job).folder
    before = names_and_splits(folder)
    write_vectors(here / "done.gpkg", [box(0, 0, 80, 150), box(80, 0, 200, 100)])
    make(here, update=True, **job)
    assert_equals_rebuild(folder)
    assert_kept(before, after := names_and_splits(folder))
    blocks = {
        ((x - TRANSFORM.c) // 32, (TRANSFORM.f - y) // 32, part)
        for (x, y), (_, part) in after.items()
    }
    assert len(blocks) == len({block[:2] for block in blocks})
    parts = [part for _, part in after.values()]
    assert parts.count("test.txt") / len(parts) == pytest.approx(0.2, abs=0.06)
    in_folds = [
        n for path in folder.glob("splits/fold_*/val.txt") for n in path.read_text().split()
    ]
    assert sorted(in_folds) == sorted(name for name, part in after.values() if part != "test.txt")


def test_annotation_ids_are_never_reused_and_mapcv_refuses_to_resume(here):
    layer = Layer(here, count=12)
    job = {
        "task": "detection",
        "imagery": "rgb.tif",
        "labels": LABELS,
        "region": lon_lat_box(0.5, 0.5, 199, 149),
    }
    job["sampler"] = {"min_label_ratio": 0.001}
    folder, seen = make(here, **job).folder, {}
    for _ in range(4):
        document = read_json(folder / "annotations/instances_all.json")
        now = {
            a["id"]: (a["image_id"], a["category_id"], a["bbox"]) for a in document["annotations"]
        }
        assert len(now) == len(document["annotations"])
        assert all(seen.get(number, meaning) == meaning for number, meaning in now.items())
        assert not seen or now.keys() & seen.keys()
        seen |= now
        layer.edit()
        make(here, update=True, **job)
    before = all_bytes(folder)
    mapcv("generate", here / "out.yaml", "-y", code=1)
    assert {k: v for k, v in all_bytes(folder).items() if k[0] != "."} == before


def test_renamed_and_removed_classes_keep_their_ids(here):
    layer = Layer(here)
    folder = make(here, **BASE).folder
    layer.rows = [(s, "barn" if kind == "shed" else kind, h) for s, kind, h in layer.rows]
    layer.save()
    classes = {"barn": "barn", "house": "home", "tree": "tree"}
    make(here, update=True, **BASE | {"labels": LABELS | {"classes": classes}})
    assert manifest(folder)["target"]["class_map"] == {"home": 1, "shed": 2, "tree": 3, "barn": 4}
    assert_equals_rebuild(folder)


def test_update_follows_changed_label_raster_and_restores_lost_files(here):
    cover = noise(1)[0] % 3 * 4
    write_raster(here / "classes.tif", cover)
    job = BASE | {"labels": {"type": "raster", "path": "classes.tif"}}
    folder = make(here, **job).folder
    cover[100:110, 170:180] = 2
    write_raster(here / "classes.tif", cover)
    assert make(here, update=True, **job).lines[0] == "The labels changed: 1 patch changed."
    assert_equals_rebuild(folder)
    original = all_bytes(folder)
    (folder / "Images/patch_0000003.png").unlink()
    (folder / "Masks/patch_0000009.png").write_bytes(b"")
    make(here, **job)
    assert {k: v for k, v in all_bytes(folder).items() if "patch_" in k} == {
        k: v for k, v in original.items() if "patch_" in k
    }


def test_update_restores_lost_image_of_source_named_like_a_mask(here):
    layer = Layer(here)
    job = BASE | {"imagery": [PAIR[0], PAIR[1] | {"name": "masked"}]}
    image = make(here, **job).folder / "Images/masked/patch_0000003.png"
    original = image.read_bytes()
    image.unlink()
    del layer.rows[0]
    layer.save()
    make(here, update=True, **job)
    assert image.read_bytes() == original


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"sampler": {"patch_size": 16}}, "patch size"),
        ({"task": "detection"}, "task"),
        ({"imagery": "grey.tif"}, "bands"),
        ({"imagery": "coarse.tif"}, "pixel grid"),
    ],
)
def test_update_refuses_other_size_task_bands_or_grid(here, change, named):
    Layer(here)
    before = all_bytes(folder := make(here, **BASE).folder)
    with pytest.raises(core.DatasetError, match=f"cannot change the {named}"):
        make(here, update=True, **BASE | change)
    with pytest.raises(core.DatasetError, match="overwrite=True") as refusal:
        make(here, **BASE | change)
    assert "update=True" not in str(refusal.value)
    assert all_bytes(folder) == before


@pytest.mark.parametrize("step", ["commit", "move_files", "remove_unlisted", "publish"])
def test_next_run_finishes_update_stopped_at_any_step(here, monkeypatch, step):
    layer, job = Layer(here), BASE | JOBS["detection"]
    folder = make(here, **job).folder
    patchmill("review", folder, "--reject", "patch_0000004")
    shutil.copytree(folder, here / "start")
    layer.edit()
    expected = all_bytes(make(here, update=True, **job).folder)
    shutil.rmtree(folder)
    (here / "start").rename(folder)
    with monkeypatch.context() as patch:
        patch.setattr(staging, step, None)
        with pytest.raises(TypeError):
            make(here, update=True, **job)
    make(here, update=True, **job)
    assert all_bytes(folder) == expected


def test_same_command_finishes_killed_update(here):
    layer, job = Layer(here, count=300), BASE | {"sampler": {"patch_size": 6}}
    folder = make(here, **job).folder
    layer.rows = layer.rows[150:]
    layer.save()
    command = [*PATCHMILL, "generate", write_recipe(here, job), "--update", "-q"]
    for marker in (".update", ".update/.journal.json"):
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and not (folder / marker).exists():
                time.sleep(0.001)
            time.sleep(0.02)
            process.kill()
    patchmill(*command[len(PATCHMILL) :])
    assert_equals_rebuild(folder)
    assert not (folder / ".update").exists()


def test_new_class_keeps_yolo_indices_and_checksums_valid(here):
    shapes = [box(x, 5, x + 9, 15) for x in (5, 40, 70)]
    write_vectors(here / "own.gpkg", shapes, kind=[1, 5, 5])
    job = BASE | {"task": "detection", "imagery": "rgb.tif"}
    folder = make(here, **job).folder
    patchmill("verify", folder, "--write-checksums")
    write_vectors(here / "own.gpkg", shapes, kind=[1, 5, 3])
    warnings = " ".join(make(here, update=True, **job).warnings)
    assert "'3' is 6, not 3" in warnings
    assert "'3' (in 1 block) from" in warnings
    assert yaml.safe_load((folder / "dataset.yaml").read_text())["names"] == {
        0: "1",
        1: "5",
        2: "3",
    }
    mapcv("verify", folder, "--deep")
    patchmill("verify", folder)


def test_manual_split_polygons_also_assign_patches_of_grown_area(here):
    Layer(here)
    job = BASE | {"imagery": "rgb.tif"}
    folder = make(here, region=lon_lat_box(0.5, 0.5, 95.5, 149.5), **job).folder
    write_vectors(
        here / "held.gpkg", [box(0, 0, 32, 160), box(160, 0, 224, 160)], split=["test"] * 2
    )
    patchmill("split", folder, "--path", here / "held.gpkg")
    outcome = make(here, update=True, **job)
    assert outcome.lines[0] == "The area grew and 26 features were added: 20 patches added."
    held = {
        x - TRANSFORM.c
        for (x, _), (_, part) in names_and_splits(folder).items()
        if part == "test.txt"
    }
    assert held == {0, 160, 192}


def test_update_warns_if_recipe_reads_the_snapshot(here):
    Layer(here)
    job = BASE | {"imagery": {"path": "six.tif", "stretch": {}}}
    folder = make(here, **job).folder
    own_copy = {"labels": {"path": folder / "snapshot/labels.gpkg", "label_field": "class"}}
    assert "own copy of its labels" in make(here, update=True, **job | own_copy).warnings[0]


@pytest.mark.parametrize("task", ["segmentation", "detection", "instance"])
def test_update_relinks_features_whose_ids_changed(here, task):
    shapes, folder = on_map(buildings(30, 1)), here / "out"
    job = {"task": task, "imagery": "holed.tif", "labels": {"path": "own.gpkg", "id_field": "fid"}}
    write_vectors(here / "own.gpkg", shapes)
    make(here, **job)
    patches = file_stats(folder, "*/patch_*.png")
    edit_with_sql(here / "own.gpkg", "UPDATE own SET fid = fid + 1000")

    assert make(here, update=True, **job).lines[0] == (
        "The features' IDs (saving can renumber them) or their copy in snapshot/ changed: "
        "no patch changed."
    )
    assert file_stats(folder, "*/patch_*.png") == patches != {}
    make(here, "fresh", **job)
    linked = [source_ids(path) for path in (folder, here / "fresh")]
    assert linked[0] == linked[1]
    assert min(linked[0]) > 1000
    assert "already complete" in make(here, update=True, **job).lines[0]


def test_update_says_what_changed_in_plain_words(here):
    def summary(right, **keys):
        region = lon_lat_box(0.5, 0.5, right - 0.5, 149.5)
        return make(here, update=True, imagery="rgb.tif", region=region, **keys).update_summary

    assert summary(32) == ""
    assert summary(192) == "The area grew: 25 patches added."
    assert summary(160) == "The area shrank: 5 patches removed."
    dropping = {"sampler": {"edge_strategy": "drop"}}
    assert summary(160, **dropping) == "The settings changed: 5 patches removed."
    (here / "out/Images/patch_0000000.png").unlink()
    restored = "Files were lost or changed: 1 patch changed. Images rewritten: 1."
    assert summary(160, **dropping) == restored


def source_ids(folder):
    """Return those of the snapshot, and then of any annotations."""
    _, (ids,) = read_geopackage(folder / "snapshot/labels.gpkg", "source_id")
    texts = (path.read_text() for path in sorted(folder.glob("annotations/*.json")))
    return ids + [int(n) for text in texts for n in re.findall(r'"source_id": ?(\d+)', text)]
