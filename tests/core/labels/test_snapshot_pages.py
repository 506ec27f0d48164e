"""An update handles only the snapshot's pages that differ, yet leaves a fresh build's file."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import shapely
from pyogrio import raw

from patchmill.core.formats import geopackage
from patchmill.core.labels import snapshot
from support.comparing import snapshots
from support.inputs import CRS, box, buildings, edit_with_sql, on_map, write_vectors
from support.running import all_bytes, make

COUNT, SNAPSHOT = 400, "snapshot/labels.gpkg"
LABELS = {"path": "own.gpkg", "label_field": "kind"}
JOBS = {
    "segmentation": {"labels": LABELS | {"unmapped": "ignore", "priority": ["b"]}},
    "detection": {"task": "detection", "labels": LABELS},
    "regression": {"task": "regression", "labels": LABELS | {"label_field": "height"}},
}


@pytest.fixture(autouse=True)
def _short_pages(monkeypatch):
    monkeypatch.setattr(snapshot, "MEAN_PAGE_ROWS", 5)


@pytest.fixture
def handled(monkeypatch):
    """Counts the rows that pass through Python."""
    rows = {"read": 0, "written": 0}
    read, insert = geopackage.read_geopackage, geopackage._insert

    def reading(*arguments, **keys):
        rows["read"] += len((found := read(*arguments, **keys))[0])
        return found

    def inserting(database, start, part, srs_id):
        rows["written"] += len(part.wkb)
        insert(database, start, part, srs_id)

    monkeypatch.setattr(geopackage, "read_geopackage", reading)
    monkeypatch.setattr(geopackage, "_insert", inserting)
    return rows


class Layer:
    """As in QGIS, a feature keeps its ID."""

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
def test_a_few_edits_cost_a_few_rows(here, handled, task, seed):
    layer, job = Layer(here, seed), JOBS[task] | {"imagery": "rgb.tif"}
    make(here, **job)
    for _ in range(3):
        layer.edit()
        handled.update(read=0, written=0)
        make(here, update=True, **job)
        assert all(0 < count < COUNT / 3 for count in handled.values())
        assert_as_fresh(here, job)


def edit_with_ogr(path):
    point = shapely.to_wkb([shapely.Point(0, 0)])
    raw.write(path, point, [], [], crs=CRS, geometry_type="Unknown", append=True)


def leave_edit_aside(path):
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
    "an edit that a GIS left aside": leave_edit_aside,
    "from a backup": lambda path: shutil.copy(path.parents[2] / "backup.gpkg", path),
}


@pytest.mark.parametrize("way", ["update", "overwrite"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_nothing_is_taken_from_a_snapshot_that_is_not_the_datasets(here, damage, way):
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
def test_an_update_without_edits_checks_every_page(here, cells):
    Layer(here)
    job = JOBS["segmentation"] | {"imagery": "rgb.tif"}
    snapshot = make(here, **job).folder / SNAPSHOT
    edit_with_sql(snapshot, f"UPDATE labels SET {cells} WHERE fid = 99")
    assert make(here, update=True, **job).lines[0].startswith("Updated for")
    assert_as_fresh(here, job)


@pytest.mark.parametrize("name", ["area", "labels_annotated"])
def test_an_update_without_edits_restores_the_areas(here, name):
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


def test_a_renamed_class_reaches_the_rows_that_stay(here):
    layer, job = Layer(here), JOBS["segmentation"] | {"imagery": "rgb.tif"}
    job["labels"] = LABELS | {"classes": {"a": {"id": 1, "name": "house"}, "b": 2}}
    make(here, **job)
    layer.edit()
    job["labels"]["classes"]["a"]["name"] = "home"
    make(here, update=True, **job)
    assert_as_fresh(here, job)


@pytest.mark.parametrize("name", ["50% off? #1", "forêt"])
def test_the_folders_name_does_not_matter(here, handled, name):
    layer, job = Layer(here), JOBS["segmentation"] | {"imagery": "rgb.tif"}
    make(here, name, **job)
    layer.edit()
    handled.update(written=0)
    make(here, name, update=True, **job)
    assert 0 < handled["written"] < COUNT / 3
