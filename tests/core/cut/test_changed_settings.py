"""Whatever a setting changes in a fresh build, an update redoes."""

from dataclasses import make_dataclass, replace

import numpy as np
import pytest
import shapely
from rasterio import Affine

from patchmill import core
from patchmill.core.cut.changes import Changes, changed_inputs
from patchmill.core.cut.fingerprints import new_manifest
from patchmill.core.cut.plan import make_plan
from patchmill.core.dataset.manifest import Manifest
from patchmill.core.host import Host
from patchmill.core.settings.blocks import Redo, setting
from patchmill.core.settings.kinds import Boolean
from support.inputs import TRANSFORM, box, noise, write_raster, write_vectors
from support.patches import contents
from support.running import make

LABELS = {"path": "own.gpkg", "label_field": "kind"}
AREA = {"region": {"path": "area.gpkg"}}
HEIGHTS = {"task": "regression", "labels": {"type": "continuous", "path": "fine.tif"}}


def labels(**keys):
    return {"labels": LABELS | keys}


def imagery(path, **keys):
    return {"imagery": {"path": path, **keys}}


def heights(**keys):
    return HEIGHTS | {"labels": HEIGHTS["labels"] | keys}


def sources(**keys):
    return {"imagery": [{"name": "a", "path": "a.tif"}, {"name": "b", "path": "off.tif", **keys}]}


CHANGES = {
    "region.clip": (AREA, {"region": AREA["region"] | {"clip": False}}),
    "region.clip of boxes": (
        AREA | {"task": "detection"},
        {"region": AREA["region"] | {"clip": False}},
    ),
    "a hole in the area": (AREA | {"task": "instance"}, {"region": {"path": "holed.gpkg"}}),
    "annotated area of boxes": ({"task": "detection"}, labels(annotated_area="area.gpkg")),
    "pad_mode": (AREA, {"sampler": {"pad_mode": "zero"}}),
    "max_empty_ratio": (
        {"task": "classification", "sampler": {"patch_size": 30}},
        {"sampler": {"patch_size": 30, "max_empty_ratio": 1}},
    ),
    "ignore_index": (AREA, labels(ignore_index=None)),
    "unmapped": ({}, labels(unmapped="background")),
    "unmapped of boxes": ({"task": "detection"}, labels(unmapped="background")),
    "multipart": ({"task": "detection"}, labels(multipart="together")),
    "min_visible": ({"task": "detection"}, {"detection": {"min_visible": 0.6}}),
    "nodata": (imagery("collar.tif"), imagery("collar.tif", nodata="nan")),
    "missing_if": (imagery("gap.tif"), imagery("gap.tif", missing_if="all_bands")),
    "match_bands": (imagery("orders"), imagery("orders", match_bands="position")),
    "stretch": (imagery("a.tif", stretch={}), imagery("a.tif", stretch={"percentiles": [9, 80]})),
    "categorical": (sources(), sources(categorical=True)),
    "a file beyond the area": (
        AREA | imagery(["west.tif", "east.tif"]),
        imagery(["west.tif", "other_east.tif"]),
    ),
    "scale": (HEIGHTS, heights(scale=2)),
    "resampling of targets": (HEIGHTS, heights(resampling="nearest")),
    "band of a class raster": (
        {"labels": {"type": "raster", "path": "bands.tif", "band": 1}},
        {"labels": {"type": "raster", "path": "bands.tif", "band": 2}},
    ),
}


@pytest.fixture
def inputs(tmp_path):
    def named(*names):
        return lambda file: setattr(file, "descriptions", names)

    def east_by(pixels):
        return TRANSFORM * Affine.translation(pixels, 0)

    values = noise(shape=(64, 96))
    write_raster(tmp_path / "a.tif", values)
    write_raster(tmp_path / "off.tif", values, east_by(0.4))
    write_raster(tmp_path / "west.tif", values[:, :, :84])
    write_raster(tmp_path / "east.tif", values[:, :, 84:], east_by(84))
    write_raster(tmp_path / "other_east.tif", values[::-1, :, 84:], east_by(84))
    write_raster(tmp_path / "orders/a.tif", values[:, :, :48], edit=named("r", "g", "b"))
    write_raster(tmp_path / "orders/b.tif", values[:, :, 48:], east_by(48), edit=named(*"bgr"))
    write_raster(tmp_path / "collar.tif", values * (np.arange(96) < 80).astype("uint8"))
    (gap := values.astype("float32"))[0, :, :20] = np.nan
    write_raster(tmp_path / "gap.tif", gap, nodata=np.nan)
    write_raster(tmp_path / "bands.tif", values[:2] % 3)
    fine = noise(1, "float32", (128, 192))
    write_raster(tmp_path / "fine.tif", fine, TRANSFORM * Affine.scale(0.5))
    apart = shapely.MultiPolygon([box(3, 35, 9, 41), box(20, 50, 28, 56)])
    shapes = [box(25, 5, 42, 20), box(50, 10, 60, 20), box(70, 40, 96, 64), apart]
    write_vectors(tmp_path / "own.gpkg", shapes, kind=["house", None, "shed", "house"])
    write_vectors(tmp_path / "area.gpkg", [area := box(0, 0, 74, 60) - box(0, 0, 30, 12)])
    write_vectors(tmp_path / "holed.gpkg", [area - box(34, 8, 40, 30)])
    return tmp_path


@pytest.mark.parametrize("name", CHANGES)
def test_changed_setting_is_refused_on_resume_and_redone_on_update(inputs, name):
    start, change = CHANGES[name]
    job = {"imagery": "a.tif", "labels": LABELS} | start
    before = contents(folder := make(inputs, **job).folder)
    with pytest.raises(core.DatasetError, match="differs in its"):
        make(inputs, **job | change)
    make(inputs, update=True, **job | change)
    assert contents(folder) == contents(make(inputs, "fresh", **job | change).folder) != before
    make(inputs, update=True, overwrite=True, **job)
    assert contents(folder) == before


def with_new_setting(block, value, redo):
    """Return a block as it would be if its class declared one more setting."""
    declared = setting(Boolean(), "A new setting.", False, patchmill_only=True, redo=redo)
    fields = [("new", bool, declared)]
    extended = make_dataclass("Extended", fields, bases=(type(block),), frozen=True)
    return extended(**vars(block), new=value)


@pytest.mark.parametrize(
    ("block", "redo", "expected"),
    [
        ("sampler", None, "targets"),
        ("sampler", Redo.SELECTION, "dropped patches"),
        ("sampler", Redo.IMAGES, "images"),
        ("labels", Redo.TARGETS, "targets"),
        ("imagery", Redo.IMAGES, "images"),
    ],
)
def test_declaring_a_new_setting_is_enough_for_updates_to_follow_it(inputs, block, redo, expected):
    job = {"imagery": "a.tif", "labels": LABELS, "sampler": {"min_label_ratio": 0.1}}
    old = Manifest.load(make(inputs, **job).folder)
    recipe = core.load_recipe(inputs / "out.yaml")
    imagery = make_plan(recipe, Host()).imagery

    def compare(value):
        if block == "imagery":
            changed = (with_new_setting(recipe.imagery[0], value, redo),)
        else:
            changed = with_new_setting(getattr(recipe, block), value, redo)
        plan = make_plan(replace(recipe, **{block: changed}), Host(), imagery)
        return changed_inputs(old, plan), Changes(old, new_manifest(plan, old.folder), plan)

    names, changes = compare(False)  # at its default, it leaves existing datasets current
    assert (names, changes.needs_redo.any()) == ([], False)
    names, changes = compare(True)
    assert names
    assert not changes.has_entry.all()
    assert changes.needs_redo[~changes.has_entry].all()
    assert set(changes.needs_redo[changes.has_entry]) == {expected != "dropped patches"}
    assert set(changes.needs_image) == {expected == "images"}
