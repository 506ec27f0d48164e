"""Georeferencing: longitudes from 0 to 360, ground resolution and control points."""

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.transform import GCPTransformer

from patchmill import core
from support.inputs import NORTH, WEST, box, noise, write_raster, write_vectors
from support.running import make, manifest

DEGREES = "EPSG:4326"


def write_globe(path, west, width=360):
    """Each pixel holds a number for its longitude, from 1 to 180, in steps of two degrees."""
    values = np.tile((np.arange(west, west + width, 2) % 360) // 2 + 1, (90, 1)).astype("uint16")
    return write_raster(path, values, Affine(2, 0, west, 0, -2, 90), DEGREES)


def assert_values_match_longitudes(outcome, get_values, min_pixels=1):
    crs, count = manifest(outcome.folder)["sources"][0]["crs"], 0
    to_degrees = pyproj.Transformer.from_crs(crs, DEGREES, always_xy=True)
    for item in core.open_dataset(outcome.folder):
        values = np.squeeze(get_values(item))
        rows, cols = np.indices(values.shape) + 0.5
        longitudes, _ = to_degrees.transform(*Affine(*item["transform"]) * (cols, rows))
        np.testing.assert_array_equal(values, longitudes % 360 // 2 + 1)
        count += values.size
    assert count >= min_pixels


@pytest.mark.parametrize(
    ("start", "width", "west", "east"),
    [(0, 360, -100, -60), (0, 360, -20, 20), (0, 360, 20, 60), (220, 100, -100, -60)],
)
@pytest.mark.parametrize("as_polygon", [False, True])
def test_area_is_found_on_grid_from_0_to_360(tmp_path, start, width, west, east, as_polygon):
    region = {"west": west, "east": east, "south": 0, "north": 40}
    if as_polygon:
        shapes = [shapely.box(west, 0, east, 40)]
        region = {"path": write_vectors(tmp_path / "area.gpkg", shapes, DEGREES)}
    write_vectors(tmp_path / "a.gpkg", [shapely.box(west + 10, 10, east - 10, 30)], DEGREES)
    path = write_globe(tmp_path / "a.tif", start, width)
    keys = {"labels": {"path": "a.gpkg"}, "sampler": {"patch_size": 10}}
    outcome = make(tmp_path, imagery=path, region=region, **keys)
    assert_values_match_longitudes(outcome, lambda item: item["image"], min_pixels=400)
    assert sum((item["target"] == 1).sum() for item in core.open_dataset(outcome.folder)) == 100


IMAGERY = {
    "from -180": (Affine(2, 0, -180, 0, -2, 20), DEGREES, 180),
    "from 0": (Affine(2, 0, 0, 0, -2, 20), DEGREES, 180),
    "in the west": (Affine(0.5, 0, -100, 0, -0.5, 20), DEGREES, 40),
    "in UTM": (Affine(20_000, 0, 300_100, 0, -20_000, 4_000_000), "EPSG:32614", 20),
    "across Greenwich": (Affine(20_000, 0, 500_100, 0, -20_000, 5_000_000), "EPSG:32630", 20),
}


@pytest.mark.parametrize("place", IMAGERY)
@pytest.mark.parametrize("west", [0, -180])
def test_labels_and_other_sources_may_use_either_longitude_range(tmp_path, place, west):
    transform, crs, width = IMAGERY[place]
    write_raster(tmp_path / "a.tif", noise(shape=(20, width)), transform, crs)
    path = write_globe(tmp_path / "globe.tif", west)
    outcome = make(
        tmp_path,
        imagery=[{"name": "a", "path": "a.tif"}, {"name": "b", "path": path, "categorical": True}],
        labels={"type": "raster", "path": path},
        sampler={"patch_size": 20},
    )
    assert_values_match_longitudes(outcome, lambda item: item["target"], min_pixels=20 * width)
    assert_values_match_longitudes(outcome, lambda item: item["images"]["b"])


def test_projected_label_raster_is_warped_to_grid_from_0_to_360(tmp_path):
    write_raster(
        tmp_path / "a.tif", noise(shape=(40, 40)), Affine(0.1, 0, 259, 0, -0.1, 36), DEGREES
    )
    transform, crs, _ = IMAGERY["in UTM"]
    write_raster(tmp_path / "b.tif", np.full((30, 30), 3, "uint8"), transform, crs)
    labels = {"type": "raster", "path": "b.tif"}
    outcome = make(tmp_path, imagery="a.tif", labels=labels, sampler={"patch_size": 40})
    assert (core.open_dataset(outcome.folder)[0]["target"][5:, 5:] == 3).all()


def test_global_raster_is_warped_to_the_utm_zone_of_the_area(tmp_path):
    outcome = make(
        tmp_path,
        imagery={"path": write_globe(tmp_path / "a.tif", 0), "resampling": "nearest"},
        region={"west": -101, "east": -97, "south": 30, "north": 34},
        grid={"resolution": 20_000},
        sampler={"patch_size": 8, "edge_strategy": "drop"},
    )
    assert manifest(outcome.folder)["sources"][0]["crs"] == "EPSG:32614"
    assert_values_match_longitudes(outcome, lambda item: item["image"], min_pixels=256)


def ground_size(folder):
    source = manifest(folder)["sources"][0]
    xy = Affine(*source["transform"]) * (np.array([0, 1]), np.full(2, source["height"] / 2))
    lon, lat = pyproj.Transformer.from_crs(source["crs"], DEGREES, always_xy=True).transform(*xy)
    return pyproj.Geod(ellps="WGS84").line_length(lon, lat)


@pytest.mark.parametrize("north", [500, 5_000_000, 8_400_000])
@pytest.mark.parametrize("keys", [{}, {"crs": "EPSG:3395"}, {"crs": DEGREES}])
def test_resolution_is_in_ground_metres(tmp_path, north, keys):
    write_raster(tmp_path / "a.tif", noise(), Affine(1, 0, 1e6, 0, -1, north), "EPSG:3857")
    outcome = make(tmp_path, imagery="a.tif", grid={"resolution": 2, **keys})
    assert ground_size(outcome.folder) == pytest.approx(2, 0.01)


def test_scale_is_measured_at_the_area_and_kept_by_updates(tmp_path):
    tall = Affine(1000, 0, 0, 0, -1000, 9_000_000)
    write_raster(tmp_path / "a.tif", noise(shape=(6000, 64)), tall, "EPSG:3857")
    region = {"west": 0, "east": 0.5, "south": 60, "north": 60.5}
    make(tmp_path, imagery="a.tif", region=region, grid={"resolution": 1000})
    assert ground_size(tmp_path / "out") == pytest.approx(1000, 0.01)
    size = manifest(tmp_path / "out")["sources"][0]["transform"][0]
    keys = {"imagery": "a.tif", "region": region | {"north": 61}, "update": True}
    make(tmp_path, grid={"resolution": 1000}, **keys)
    assert manifest(tmp_path / "out")["sources"][0]["transform"][0] == size
    with pytest.raises(core.PatchmillError, match="cannot change the pixel grid"):
        make(tmp_path, grid={"resolution": 1500}, **keys)


def test_pixel_size_is_in_crs_units(tmp_path):
    write_raster(tmp_path / "a.tif", noise(), Affine(1, 0, 1e6, 0, -1, 8_400_000), "EPSG:3857")
    outcome = make(tmp_path, imagery="a.tif", grid={"pixel_size": 2})
    assert manifest(outcome.folder)["sources"][0]["transform"][0] == 2
    with pytest.raises(core.PatchmillError, match="Remove one of them"):
        make(tmp_path, "both", imagery="a.tif", grid={"pixel_size": 2, "resolution": 5})


def write_with_gcps(path, values, bend=0.0, angle=0):
    def place(col, row):
        return Affine.rotation(angle) * (col + bend * row**2, -row - bend * col * row)

    points = [
        GroundControlPoint(row, col, *np.add((WEST, NORTH), place(col, row)))
        for row in (0, 75, 150)
        for col in (0, 100, 200)
    ]
    return write_raster(path, values, None, gcps=points), points


@pytest.mark.parametrize(("bend", "angle"), [(0, 0), (0, 25), (0.0006, 0), (0.0006, -70)])
def test_control_points_match_gdal_transformer(tmp_path, bend, angle):
    path, points = write_with_gcps(
        tmp_path / "a.tif", np.indices((150, 200), "uint16") + 1, bend, angle
    )
    stripes = (np.indices((150, 200))[1] // 20 + 1).astype("uint8")
    labels = {
        "type": "raster",
        "path": write_with_gcps(tmp_path / "b.tif", stripes, bend, angle)[0],
    }
    outcome = make(tmp_path, imagery=path, labels=labels, sampler={"patch_size": 300})
    item = core.open_dataset(outcome.folder)[0]
    rows, cols = np.nonzero(item["target"] != 255)
    assert len(rows) > 28_000
    x, y = Affine(*item["transform"]) * (cols[::50] + 0.5, rows[::50] + 0.5)
    with rasterio.Env(), GCPTransformer(points) as gdal:
        expected = np.array(gdal.rowcol(x, y, op=float))
    found = item["image"][:, rows, cols] - 1
    assert np.abs(found[:, ::50] + 0.5 - expected).max() <= 0.501
    np.testing.assert_array_equal(item["target"][rows, cols], found[1] // 20 + 1)


def test_affine_control_points_need_no_warping(tmp_path):
    path, _ = write_with_gcps(tmp_path / "a.tif", noise())
    write_vectors(tmp_path / "a.gpkg", [box(10, 20, 30, 40)])
    outcome = make(tmp_path, imagery=path, labels={"path": "a.gpkg"}, sampler={"patch_size": 200})
    item = core.open_dataset(outcome.folder)[0]
    np.testing.assert_array_equal(item["image"][:, :150], noise())
    assert (item["target"] == 1).sum() == item["target"][20:40, 10:30].sum() == 400


def test_collinear_control_points_are_rejected(tmp_path):
    points = [GroundControlPoint(n, n, WEST + n, NORTH - n) for n in (0, 50, 100)]
    with pytest.raises(core.PatchmillError, match="do not lie on one line"):
        make(tmp_path, imagery=write_raster(tmp_path / "a.tif", noise(), None, gcps=points))
