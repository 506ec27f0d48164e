"""`labels.shift`: the dataset equals one made from labels that were moved beforehand."""

import numpy as np
import pyproj
import pytest
import shapely
import yaml

from patchmill import core
from patchmill.core.errors import RecipeError
from patchmill.core.grid import Grid
from patchmill.core.host import Host
from patchmill.core.jobs import pending_changes
from patchmill.core.vector.shift import GroundShift
from support.inputs import box, buildings, on_map, write_vectors
from support.patches import contents
from support.running import all_bytes, make, write_recipe
from support.sites import write_images

SHIFT = [7.25, -11.5]
OWN = {"path": "own.gpkg", "label_field": "kind"}
PAIR = [{"type": "geotiff", "name": n, "path": "rgb.tif"} for n in ("before", "after")]
JOBS = {
    "segmentation": {"labels": OWN | {"annotated_area": "blocks.gpkg"}},
    "detection": {"task": "detection", "labels": OWN | {"annotated_area": "blocks.gpkg"}},
    "instance": {"task": "instance", "labels": OWN},
    "classification": {"task": "classification", "labels": OWN},
    "regression": {"task": "regression", "labels": OWN | {"label_field": "height"}},
    "change": {"task": "change", "imagery": PAIR, "labels": OWN},
    "files": {
        "labels": {"files": [OWN, {"path": "lines.gpkg", "class": "road", "buffer": {"line": 5}}]}
    },
}


def write_labels(folder, shift=(0, 0)):
    """Write polygons, lines and an annotated area. Some features start off the image."""
    polygons = [*on_map(buildings(60, 1)), box(-7, 30, -1, 40)]
    kinds, heights = ["a", "b"] * 30 + ["a"], np.arange(61.0)
    line = on_map(shapely.LineString([(3.3, 20.1), (150.7, 99.2)]))
    for name, shapes, columns in (
        ("own", polygons, {"kind": kinds, "height": heights}),
        ("lines", [line], {}),
        ("blocks", [box(10.3, 10.3, 150.3, 100.3)], {}),
    ):
        (path := folder / f"{name}.gpkg").unlink(missing_ok=True)
        write_vectors(path, shapely.transform(shapes, lambda xy: xy + shift), **columns)


def job(name, shift=None):
    keys = {"imagery": "rgb.tif"} | JOBS[name]
    return keys | {"labels": keys["labels"] | {"shift": shift}}


@pytest.mark.parametrize("name", JOBS)
def test_a_shift_and_an_update_to_it_equal_moved_labels(here, name):
    write_labels(here, SHIFT)
    make(here, "moved", **job(name))
    write_labels(here)
    layer = (here / "own.gpkg").read_bytes()
    make(here, "shifted", **job(name, SHIFT))
    make(here, "updated", **job(name, [1, 0]))
    assert contents(here / "updated") != contents(here / "moved")
    make(here, "updated", update=True, **job(name, SHIFT))
    assert contents(here / "shifted") == contents(here / "moved")
    assert contents(here / "updated") == contents(here / "moved")
    assert (here / "own.gpkg").read_bytes() == layer


def test_an_update_names_the_shift_and_not_every_feature(here):
    write_labels(here)
    make(here, **job("segmentation", SHIFT))
    for shift, changes in ((SHIFT, []), ([0, 0], ["the labels' shift changed"])):
        recipe = core.load_recipe(write_recipe(here, job("segmentation", shift)))
        assert pending_changes(recipe, Host()) == changes


def test_a_recipe_that_reads_the_snapshot_shifts_it_only_once(here):
    write_labels(here)
    for output, shift in (("out", SHIFT), ("other", [2.5, 3])):
        make(here, output, **job("segmentation", shift))
    before, path = contents(here / "out"), here / "out/recipe.yaml"
    keys = yaml.safe_load(path.read_text())
    keys["labels"] |= {"path": "snapshot/labels.gpkg", "label_field": "class"}
    path.write_text(yaml.safe_dump(keys))
    core.generate(core.load_recipe(path), update=True)
    assert contents(here / "out") == before
    keys = yaml.safe_load(path.read_text())
    keys["labels"]["shift"] = [2.5, 3]
    path.write_text(yaml.safe_dump(keys))
    for _ in range(2):
        core.generate(core.load_recipe(path), update=True)
        assert contents(here / "out") == contents(here / "other")


def test_a_site_gets_the_labels_that_a_shift_brings_from_afar(here):
    write_images(here / "images", a=0, b=500)
    keys = {"imagery": "images", "sites": "files"}
    for output, east in (("moved", 0), ("shifted", 200)):
        shapes = [box(left - east, 10.3, left + 20 - east, 30.3) for left in (10.3, 520.3)]
        path = write_vectors(here / f"{output}.gpkg", shapes)
        make(here, output, labels={"path": path, "shift": [east, 0]}, **keys)
    for east in (190, 200):
        make(here, "updated", update=True, labels={"path": path, "shift": [east, 0]}, **keys)
    for site in ("sites/a", "sites/b"):
        assert contents(here / "shifted" / site) == contents(here / "moved" / site)
        assert contents(here / "updated" / site) == contents(here / "moved" / site)


def test_a_shift_of_nothing_changes_no_patch_or_manifest(here):
    write_labels(here)
    make(here, **job("segmentation"))
    before = all_bytes(here / "out")
    make(here, update=True, **job("segmentation", [0, 0]))
    assert all_bytes(here / "out") == before


@pytest.mark.parametrize("shift", [3, [3], [1, 2, 3], "1, 2", [1, "east"], [1e9, 0], [True, 1]])
def test_a_malformed_shift_is_refused(here, shift):
    with pytest.raises(RecipeError, match=r"labels\.shift.*expected"):
        make(here, **job("segmentation", shift))


@pytest.mark.parametrize(
    ("crs", "longitude", "latitude"),
    [
        ("EPSG:4326", 18, 69),
        ("EPSG:4326", 179.99999, -17),
        ("EPSG:3857", 18, 69),
        ("EPSG:3857", 179.99999, -17),
        ("EPSG:2263", -74, 40.7),  # in feet
        ("EPSG:3413", 20, 78),  # north is not up
        ("EPSG:2053", 29, -26),  # the axes point west and south
        ("EPSG:5070", -122, 45),
    ],
)
def test_a_shift_is_in_ground_metres_in_any_crs(crs, longitude, latitude):
    to_crs = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    xy = np.array([to_crs.transform(longitude, latitude)])
    size = 1e-5 if crs == "EPSG:4326" else 1
    shift = GroundShift(
        Grid(crs, (size, size / 2, xy[0, 0], size / 2, -size, xy[0, 1]), 9, 9), 30, -40
    )
    moved = shift.apply(xy)
    end = to_crs.transform(*moved[0], direction="INVERSE")
    azimuth, _, metres = pyproj.Geod(ellps="WGS84").inv(longitude, latitude, *end)
    east, north = metres * np.sin(np.radians(azimuth)), metres * np.cos(np.radians(azimuth))
    assert (east, north) == pytest.approx((30, -40), abs=0.01)
    assert np.abs(moved - xy).max() < 200 * size
    assert shift.inverse.apply(moved) == pytest.approx(xy, abs=0.01 * size, rel=0)
