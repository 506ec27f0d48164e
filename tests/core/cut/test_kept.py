"""What a plan predicts of its patches and labels is what the run makes."""

import numpy as np
import pytest
import rasterio.features
import shapely

from patchmill import core
from patchmill.core.cut import kept, label_use
from patchmill.core.cut.plan import make_plan
from patchmill.core.dataset.manifest import Manifest
from patchmill.core.host import Host
from patchmill.core.labels.coverage import labels_in_no_patch
from patchmill.core.review.unused_labels import placed_labels
from patchmill.core.sites.plan import plan_sites
from support.inputs import TRANSFORM, box, on_map, write_raster, write_vectors
from support.running import make, write_recipe

LABELS = {"path": "buildings.geojson", "label_field": "kind"}
IN_BLOCK = LABELS | {"annotated_area": "block.gpkg"}
JOBS = {
    "blocks": {"labels": IN_BLOCK},
    "background": {"labels": LABELS, "sampler": {"patch_size": 12, "background_ratio": 0.2}},
    "gaps": {"labels": LABELS, "sampler": {"patch_size": 16, "max_empty_ratio": 0.1}},
    "boxes": {"labels": IN_BLOCK, "task": "detection", "sampler": {"min_label_ratio": 0.05}},
    "scenes": {"labels": LABELS, "task": "classification", "sampler": {"patch_size": 12}},
}


def plan_of(here, **keys):
    return make_plan(core.load_recipe(write_recipe(here, keys)), Host())


@pytest.mark.parametrize("job", JOBS)
def test_kept_patches_and_unused_labels_are_those_of_the_run(here, job):
    write_vectors(here / "block.gpkg", [box(20, 20, 100, 90)])
    keys = {"imagery": "holed.tif", **JOBS[job]}
    keys["sampler"] = {"drop_unannotated": True} | keys.get("sampler", {})
    plan = plan_of(here, **keys)
    ((is_kept, is_exact),) = kept.find_kept([plan], Host())
    made = Manifest.load(make(here, **keys).folder)
    assert is_exact
    assert 0 < is_kept.sum() < len(is_kept)
    assert plan.positions[is_kept].tolist() == sorted([e["row"], e["col"]] for e in made.entries)
    before = labels_in_no_patch(label_use.place_labels(plan, is_kept))
    assert before == labels_in_no_patch(placed_labels([made], Host()))


def test_labels_outside_blocks_or_kept_patches_are_unused(here):
    shown, bordering, beside_block = box(2, 2, 20, 20), box(32, 2, 35, 5), box(2, 26, 6, 30)
    write_vectors(here / "own.gpkg", [shown, bordering, beside_block, box(150, 100, 160, 110)])
    write_vectors(here / "block.gpkg", [box(0, 0, 64, 24)])
    write_vectors(here / "area.gpkg", [box(0, 0, 64, 64), box(150, 0, 192, 32), box(0, 96, 9, 128)])
    labels = {"path": "own.gpkg", "annotated_area": "block.gpkg"}
    keys = {"region": {"path": "area.gpkg"}, "sampler": {"min_label_ratio": 0.1}}
    made = Manifest.load(make(here, imagery="rgb.tif", labels=labels, **keys).folder)
    unused = labels_in_no_patch(placed_labels([made], Host()))
    assert [shape.bounds for _, shape in unused] == [bordering.bounds, beside_block.bounds]


def test_large_job_is_filtered_by_labels_alone_or_not_at_all(here, monkeypatch):
    plan = plan_of(here, imagery="holed.tif", **JOBS["background"])
    monkeypatch.setattr(kept, "MAX_IMAGERY_BYTES", 0)
    ((is_kept, is_exact),) = kept.find_kept([plan], Host())
    assert (is_exact, is_kept.all()) == (False, False)
    monkeypatch.setattr(kept, "MAX_PATCHES", 10)
    assert kept.find_kept([plan], Host()) is None


def test_feature_on_two_sites_is_counted_once_and_needs_one_patch(here):
    write_vectors(here / "own.gpkg", [box(34, 2, 66, 30), box(70, 2, 90, 9)], kind=["a", "b"])
    write_vectors(here / "plots.gpkg", [box(0, 0, 64, 64), box(64, 0, 128, 64)])
    labels = {"path": "own.gpkg", "label_field": "kind"}
    keys = {"imagery": "rgb.tif", "labels": labels, "sites": {"path": "plots.gpkg"}}
    first, second = plan_sites(core.load_recipe(write_recipe(here, keys)), Host(), None).site_plans
    assert label_use.count_in_area([first, second], Host()).counts == {"a": 1, "b": 1}
    placed = [
        *label_use.place_labels(first, np.ones(4, bool)),
        *label_use.place_labels(second, np.zeros(4, bool)),
    ]
    assert [shape.bounds for _, shape in labels_in_no_patch(placed)] == [box(70, 2, 90, 9).bounds]


def test_raster_is_counted_inside_the_area_and_sampled_if_large(here, monkeypatch):
    values = np.random.default_rng(0).integers(1, 4, (700, 900), "uint8")
    write_raster(here / "cover3.tif", values)
    write_raster(here / "wide.tif", values)
    triangle = on_map(shapely.Polygon([(5.2, 3.1), (880.3, 9.4), (300.1, 690.7)]))
    write_vectors(here / "area.gpkg", [triangle])
    labels = {"type": "raster", "path": "cover3.tif"}
    plan = plan_of(here, imagery="wide.tif", labels=labels, region={"path": "area.gpkg"})
    inside = values[~rasterio.features.geometry_mask([triangle], values.shape, TRANSFORM)]
    expected = {str(n): int((inside == n).sum()) for n in (1, 2, 3)}
    assert label_use.count_in_area([plan], Host())[::2] == (expected, False)
    monkeypatch.setattr(label_use, "MAX_WINDOWS", 4)
    counts, _, is_sample, _ = label_use.count_in_area([plan], Host())
    assert (dict(counts), is_sample) == (pytest.approx(expected, rel=0.03), True)
