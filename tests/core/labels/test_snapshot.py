"""After an update, the snapshot and the targets equal those of a fresh build."""

import re
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import shapely
from pyogrio import raw

from patchmill.core.labels.snapshot import match_rows
from support.comparing import snapshots
from support.inputs import CRS, box, buildings, edit_with_sql, on_map, write_vectors
from support.running import all_bytes, edit_json, make

COUNT, SNAPSHOT = 400, "snapshot/labels.gpkg"
LABELS = {"path": "own.gpkg", "label_field": "kind"}
JOBS = {
    "segmentation": {"labels": LABELS | {"unmapped": "ignore", "priority": ["b"]}},
    "detection": {"task": "detection", "labels": LABELS},
    "regression": {"task": "regression", "labels": LABELS | {"label_field": "height"}},
}


class Layer:
    """An editable label file in which, as in QGIS, features keep their IDs."""

    def __init__(self, folder, seed=0):
        self.path, self.rng = folder / "own.gpkg", np.random.default_rng(seed)
        self.rows = {n: self.row(s) for n, s in enumerate(on_map(buildings(COUNT, seed)), 1)}
        self.save()

    def row(self, shape):
        return shape, str(self.rng.choice(["a", "b", ""])), self.rng.uniform(1, 9)

    def save(self):
        shapes, kinds, heights = zip(*self.rows.values(), strict=True)
        self.path.unlink(missing_ok=True)
        write_vectors(self.path, shapes, fid=list(self.rows), kind=kinds, height=heights)

    def edit(self):
        """Move one, reclassify one, delete two, add a twin, and renumber the last."""
        rows, last = self.rows, max(self.rows)
        moved, other, twin, *deleted = self.rng.choice(sorted(rows)[:-1], 5, False).tolist()
        rows[moved] = shapely.affinity.translate(rows[moved][0], 9, -7), "a", 1.0
        rows[other] = self.row(rows[other][0])
        rows[last + 1], rows[last + 2] = rows.pop(last), rows[twin]
        self.rows = {number: row for number, row in rows.items() if number not in deleted}
        self.save()


def assert_as_fresh(here, job):
    shutil.rmtree(here / "fresh", ignore_errors=True)
    ours, fresh = all_bytes(here / "out"), all_bytes(make(here, "fresh", **job).folder)
    assert snapshots(here / "out") == snapshots(here / "fresh")
    targets = [name for name in fresh if name.startswith(("Masks/", "Targets/", "labels/"))]
    assert targets
    assert [name for name in targets if ours[name] != fresh[name]] == []


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("task", JOBS)
def test_update_after_edits_equals_a_fresh_build(here, task, seed):
    layer, job = Layer(here, seed), JOBS[task] | {"imagery": "rgb.tif"}
    make(here, **job)
    for _ in range(3):
        layer.edit()
        make(here, update=True, **job)
        assert_as_fresh(here, job)


def edit_with_ogr(path):
    point = shapely.to_wkb([shapely.Point(0, 0)])
    raw.write(path, point, [], [], crs=CRS, geometry_type="Unknown", append=True)


def leave_edit_in_wal(path):
    """As when QGIS ends with the layer in edit mode."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode = WAL; DELETE FROM labels WHERE fid < 9")
        left = {file: file.read_bytes() for file in path.parent.glob(f"{path.name}*")}
    for file, content in left.items():
        file.write_bytes(content)


def overwrite_middle(path):
    content = path.read_bytes()
    path.write_bytes(content[:-40_000] + bytes(20_000) + content[-20_000:])


DAMAGE = {
    "gone": lambda path: path.unlink(),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-20_000]),
    "overwritten": overwrite_middle,
    "edited in a GIS": edit_with_ogr,
    "a row deleted": lambda path: edit_with_sql(path, "DELETE FROM labels WHERE fid = 10"),
    "cells changed": lambda path: edit_with_sql(path, "UPDATE labels SET class = 'oops'"),
    "an edit in the write-ahead log": leave_edit_in_wal,
    "from a backup": lambda path: shutil.copy(path.parents[2] / "backup.gpkg", path),
}


@pytest.mark.parametrize("way", ["update", "overwrite"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_or_edited_snapshot_is_replaced(here, damage, way):
    layer, job = Layer(here), JOBS["segmentation"] | {"imagery": "rgb.tif"}
    snapshot = make(here, **job).folder / SNAPSHOT
    shutil.copy(snapshot, here / "backup.gpkg")
    layer.edit()
    make(here, update=True, **job)
    DAMAGE[damage](snapshot)
    layer.edit()
    make(here, **job | {way: True})
    assert_as_fresh(here, job)


@pytest.mark.parametrize("cells", ["class_id = 7", "geom = NULL", "class = 'oops'"])
def test_update_without_edits_notices_a_changed_snapshot_row(here, cells):
    Layer(here)
    job = JOBS["segmentation"] | {"imagery": "rgb.tif"}
    snapshot = make(here, **job).folder / SNAPSHOT
    edit_with_sql(snapshot, f"UPDATE labels SET {cells} WHERE fid = 99")
    assert make(here, update=True, **job).update_summary
    assert_as_fresh(here, job)


@pytest.mark.parametrize("name", ["area", "labels_annotated"])
def test_update_without_edits_restores_area_snapshots(here, name):
    Layer(here)
    write_vectors(here / "part.gpkg", [box(0, 0, 120, 90)])
    job = {"imagery": "rgb.tif", "region": {"path": "part.gpkg"}}
    job["labels"] = LABELS | {"annotated_area": "part.gpkg"}
    (make(here, **job).folder / f"snapshot/{name}.gpkg").unlink()
    make(here, update=True, **job)
    assert_as_fresh(here, job)
    assert "already complete" in make(here, update=True, **job).lines[0]


def test_an_update_follows_a_renamed_file(here):
    Layer(here)
    make(here, imagery="rgb.tif", labels=LABELS)
    job = {"imagery": "rgb.tif", "labels": LABELS | {"path": "new.gpkg"}}
    (here / "own.gpkg").rename(here / "new.gpkg")
    assert "new.gpkg" in (make(here, update=True, **job).folder / "recipe.yaml").read_text()
    assert_as_fresh(here, job)


def test_renamed_class_is_written_to_unchanged_rows(here):
    layer, job = Layer(here), JOBS["segmentation"] | {"imagery": "rgb.tif"}
    job["labels"] = LABELS | {"classes": {"a": {"id": 1, "name": "house"}, "b": 2}}
    make(here, **job)
    layer.edit()
    job["labels"]["classes"]["a"]["name"] = "home"
    make(here, update=True, **job)
    assert_as_fresh(here, job)


@pytest.mark.parametrize("name", ["50% off? #1", "forêt"])
def test_snapshot_is_read_in_a_folder_with_special_characters(here, name):
    layer, job = Layer(here), JOBS["segmentation"] | {"imagery": "rgb.tif"}
    make(here, name, **job)
    layer.edit()
    outcome = make(here, name, update=True, **job)
    assert re.search(r"\d features? changed", outcome.lines[0])  # known only from the snapshot


def test_dataset_with_page_digests_in_its_manifest_updates(here):
    layer, job = Layer(here), JOBS["segmentation"] | {"imagery": "rgb.tif"}
    edit_json(
        make(here, **job).folder / "manifest.json",
        lambda m: m["patchmill"]["basis"]["labels"]["labels"].update(pages="0123456789abcdef:400"),
    )
    assert "already complete" in make(here, **job).lines[0]
    layer.edit()
    assert re.search(r"\d features? changed", make(here, update=True, **job).lines[0])
    assert_as_fresh(here, job)


@pytest.mark.parametrize("seed", range(40))
def test_match_rows_reports_every_row_that_changed_order(seed):
    rng = np.random.default_rng(seed)
    old = rng.integers(0, 6, (2, 25))
    new = np.insert(
        np.delete(old, rng.integers(0, 25, seed % 3), 1), [seed % 20] * (seed % 2), 9, 1
    )
    new[:, [3, seed % 15]] = new[:, [seed % 15, 3]]
    rows, gone, differ = match_rows(old, new)
    kept = rows[rows >= 0]
    assert (old[:, rows >= 0] == new[:, kept]).all()
    assert len(set(kept)) == len(kept)
    assert gone.tolist() == np.flatnonzero(rows < 0).tolist()
    assert not {*map(tuple, old.T[gone])} & {*map(tuple, np.delete(new, kept, 1).T)}
    assert [n for n in kept if n not in differ] == sorted({*range(new.shape[1])} - {*differ})
