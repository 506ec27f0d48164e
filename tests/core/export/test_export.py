"""Behaviour common to all exports: output folder, splits, review, shapes and errors."""

import errno
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from patchmill import core
from patchmill.core import files
from patchmill.core.collection.collection import Collection
from patchmill.core.export import outlines
from patchmill.core.export.job import Export
from patchmill.core.host import Host
from patchmill.core.review.decide import review
from support.exports import centres_in, dataset, export, formats_for, items, ring_area, sources
from support.inputs import lon_lat_box
from support.running import PATCHMILL, all_bytes, mapcv, patchmill, wait_for, write_recipe


class Meddler(Host):
    """A host that runs an action after the first patches are written."""

    def __init__(self, act=None):
        self.act, self.has_begun = act, False

    def progress(self, done, total, seconds_left, unit="patches"):
        if unit == "patches":
            self.has_begun = True
            if self.act:
                self.act()

    def is_cancelled(self):
        return self.has_begun and not self.act


@pytest.fixture
def source(here):
    return dataset(here, "instance")


def hidden(folder):
    return sorted(path.name for path in folder.glob(".*"))


@pytest.mark.parametrize("name", [entry.name for entry in formats_for("instance")])
def test_export_honours_review_leaves_dataset_unchanged_and_is_reproducible(
    source, name, monkeypatch
):
    rejected, moved, *_ = (item["name"] for item in items(source, "train").values())
    review(source, {rejected: "rejected", moved: "test"}, Host())
    before = all_bytes(source)
    result = export(source, name)
    written = all_bytes(result.path)
    assert all_bytes(source) == before
    assert result.patches == 19
    assert "Rejected in review, and left out: 1" in result.lines

    def holders(patch):
        stem = Path(patch).stem
        own = {path: data for path, data in written.items() if path != ".patchmill-export"}
        for path in (path for path in own if path.endswith(".parquet")):
            own[path] = str(parquet.read_table(result.path / path)["name"].to_pylist()).encode()
        return " ".join(p for p, data in own.items() if stem in p or stem.encode() in data)

    assert not holders(rejected)
    assert "test" in holders(moved)
    assert "train" not in holders(moved)
    monkeypatch.setenv("PATCHMILL_WORKERS", "1")
    assert all_bytes(export(source, name).path) == written


@pytest.mark.parametrize("where", ["beside", "within"])
def test_cancel_or_full_disk_keeps_previous_export(source, here, monkeypatch, where):
    out = export(source, "voc").path
    monkeypatch.chdir(out if where == "within" else here)
    before = all_bytes(out)
    review(source, {"patch_0000000.png": "rejected"}, Host())

    def fill_the_disk():
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(core.CancelledError, match="Nothing was exported"):
        export(source, "voc", host=Meddler())
    with pytest.raises(core.DatasetError, match="is full, so nothing was exported"):
        export(source, "voc", host=Meddler(fill_the_disk))
    assert all_bytes(out) == before
    export(source, "voc")
    assert {Path(name).stem for name in before.keys() - all_bytes(out)} == {"patch_0000000"}
    assert (hidden(here), hidden(out)) == ([], [".patchmill-export", ".patchmill-source"])
    assert Path.cwd().exists()


def test_kill_leaves_no_partial_export_and_next_run_cleans_up(here):
    source = dataset(here, "instance", sampler={"patch_size": 48, "stride": 8})
    with subprocess.Popen([*PATCHMILL, "export", source, "-f", "dota", "-o", here / "x"]) as child:
        wait_for(here / ".x.patchmill-draft/train", child)
        child.kill()
    assert not (here / "x").exists()
    assert export(source, "voc", here / "x").patches == len(items(source))
    assert (hidden(here), (here / "x/train").exists()) == ([], False)


def test_export_never_replaces_user_files(source, here):
    def refused(out, words, name="voc", **keys):
        before = all_bytes(here)
        with pytest.raises(core.PatchmillError, match=words):
            export(source, name, out, **keys)
        assert before.items() <= all_bytes(here).items()

    out = export(source, "voc").path
    refused(here / "tiles", "not empty")
    refused(here, "not empty")
    refused(source / "recipe.yaml", "in the dataset")
    refused(here / "instance.yaml", "is a file")
    refused(out, "not an earlier dota export", "dota")
    with files.try_lock(here / f".{out.name}.patchmill-lock"):
        refused(out, "Another export is writing")
    notes = out / "Annotations/notes.txt"
    refused(out, "Annotations/notes.txt", host=Meddler(lambda: notes.write_text("mine")))
    notes.unlink()
    (out / "classes.txt").write_text((out / "classes.txt").read_text().upper())
    refused(out, r"added or changed after it was exported: classes\.txt")


def test_command_accepts_mapcv_flags_and_explains_bad_ones(source, here):
    printed = patchmill("export", source, "-f", "zarr", "-o", "z", "--shard-mb", 5, cwd=here)
    assert "Exported 20 patches as zarr" in printed
    assert "does not use the option shard_mb" in printed
    for words, expected in {
        "-f yolo_seg -o x": "Did you mean 'yolo-seg'",
        "-f terratorch": "which is for instance. These do: folders",
        "-f voc": "needs a folder",
        "-f voc -o x --bands 4,3,2": "There is no band 4",
        "-f webdataset -o x --shard-mb 0": "shard_mb",
    }.items():
        assert expected in patchmill("export", source, *words.split(), cwd=here, code=1)
    assert not (here / "x").exists()


def test_damaged_files_and_missing_packages_are_reported(source, here, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(core.RecipeError, match="pip install pyarrow"):
        export(source, "hf-parquet")
    val = (source / "splits/val.txt").read_text().split()
    (source / "splits/val.txt").write_text("\n".join(val[1:]))
    assert "Patches left out for being in no split: 1" in export(source, "voc").warnings
    (source / "images" / val[1]).write_bytes(b"\x89PNG")
    with pytest.raises(core.DatasetError, match=f"{val[1]} is truncated"):
        export(source, "webdataset")
    (source / "splits/test.txt").write_text(val[1])
    with pytest.raises(core.DatasetError, match=f"belong to another split: {val[1]}"):
        export(source, "webdataset")
    assert hidden(here) == []


def test_mapcv_boxes_are_not_exported_as_polygons(here):
    keys = {"task": "detection", "imagery": "rgb.tif", "labels": {"path": "buildings.geojson"}}
    mapcv("generate", write_recipe(here, keys | {"region": lon_lat_box(1, 1, 99, 99)}), "-y")
    with pytest.raises(
        core.RecipeError, match=r"only upright boxes.*These do: folders, yolo, voc, hf-"
    ):
        export(here / "out", "yolo-obb")
    assert (export(here / "out", "voc").path / "ImageSets/Main/all.txt").exists()


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("task", ["instance", "segmentation"])
@pytest.mark.parametrize("imagery", ["holed.tif", "rotated.tif"])
def test_shapes_cover_the_pixels_of_the_masks(here, task, imagery, is_traced):
    folder = dataset(here, task, imagery=imagery)
    if is_traced:
        (folder / "snapshot/labels.gpkg").unlink()
    job = Export(Collection.open(folder), here, None, Host(), blank_unknown=True)
    is_on_pixel_edges = True
    for patch, shapes in job.map_with_shapes(lambda _, shapes: shapes):
        assert shapes == job.shapes(patch)
        target = patch.target()
        drawn = [centres_in(shape.polygon) for shape in shapes]
        if task == "instance":
            assert [shape.class_id for shape in shapes] == target["labels"].tolist()
            np.testing.assert_equal(drawn, list(target["masks"] > 0))
        else:
            for number in (1, 2, 3):
                masks = [
                    mask for mask, s in zip(drawn, shapes, strict=True) if s.class_id == number
                ]
                np.testing.assert_array_equal(np.any(masks, axis=0), target == number)
        corners = shapely.get_coordinates([shape.polygon for shape in shapes])
        is_on_pixel_edges &= not (corners % 1).any()
    assert is_on_pixel_edges == is_traced == any("traced" in line for line in job.warnings)


@given(st.sets(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=1))
def test_joined_rings_enclose_same_area_as_polygon(cells):
    shape = shapely.union_all([shapely.box(x, y, x + 1, y + 1) for x, y in cells])
    parts = map(shapely.geometry.polygon.orient, shapely.get_parts(shape))
    ring = outlines.join_rings(
        [
            outlines.join_rings([np.array(r.coords) for r in (p.exterior, *p.interiors)])
            for p in parts
        ]
    )
    assert ring_area(ring) == pytest.approx(len(cells))
    x, y = np.mgrid[:7, :7].reshape(2, -1)
    inside = shapely.contains_xy(shapely.Polygon(ring), x + 0.41, y + 0.53)
    assert set(zip(x[inside], y[inside], strict=True)) == cells


def test_folders_keep_every_source_and_dota_sanitizes_class_names(here):
    imagery = sources(optical="rgb.tif", deep="six.tif")
    source = dataset(here, "segmentation", imagery=imagery, kinds=["a b", "a-b", "A\tB"] * 15)
    out = export(source, "folders").path
    for stem in items(source, "val"):
        for name in ("optical", "deep"):
            stored = (source / f"Images/{name}/{stem}.tif").read_bytes()
            assert (out / f"val/images/{name}/{stem}.tif").read_bytes() == stored
    result = export(source, "dota")
    assert sorted((result.path / "classes.txt").read_text().split()) == ["A-B-2", "a-b", "a-b-3"]
    assert any("partly blank" in w for w in result.warnings)
