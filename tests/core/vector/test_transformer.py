"""Long edges, longitudes from 0 to 360, and coordinate operations from the recipe or project."""

import numpy as np
import pyproj
import pytest
import shapely
from pyproj import Transformer
from rasterio import Affine

from patchmill import core
from patchmill.core.errors import DatasetError, InputError, RecipeError
from patchmill.core.grid import Grid
from patchmill.core.host import Host, ProjectTransforms
from patchmill.core.vector.transform_context import TransformContext
from patchmill.core.vector.transformer import GridTransformer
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
from support.running import edit_json, make, manifest

DEGREES, MERCATOR, SIDE = "EPSG:4326", "EPSG:3857", 72
GLOBE, ORDINARY = Affine(5, 0, 0, 0, -5, 90), Affine(5, 0, -180, 0, -5, 90)
TO_RADIANS = "+proj=pipeline +step +proj=unitconvert +xy_in=deg +xy_out=rad"
TO_UTM = "+step +proj=utm +zone=31 +ellps=WGS84"


def reproject(shapes, source, target):
    convert = Transformer.from_crs(source, target, always_xy=True).transform
    return shapely.transform(shapes, lambda xy: np.column_stack(convert(*xy.T)))


def image(folder, transform, crs, height=SIDE):
    write_raster(folder / "a.tif", noise(shape=(height, SIDE)), transform, crs)
    return centres(transform)[:height]


def centres(transform):
    rows, cols = np.mgrid[:SIDE, :SIDE] + 0.5
    return shapely.points(*transform * (cols, rows))


def around(lon, lat, crs, pixel):
    x, y = reproject(shapely.Point(lon, lat), DEGREES, crs).coords[0]
    return Affine(pixel, 0, x - pixel * 36.3, 0, -pixel, y + pixel * 36.3)


def mask_of(folder, shapes, crs, labels=None, **keys):
    write_vectors(folder / "a.gpkg", shapes, crs)
    keys = {"labels": {"path": "a.gpkg"} | (labels or {}), "sampler": {"patch_size": SIDE}} | keys
    return core.open_dataset(make(folder, imagery="a.tif", **keys).folder)[0]["target"]


def assert_covers(mask, shape, points, margin):
    """Compare with each pixel's centre, in the CRS in which the edges are straight."""
    is_clear = shapely.distance(shape.boundary, points) > margin
    inside = shapely.contains(shape, points)
    assert 0.02 < inside.mean() < 0.98
    assert is_clear.mean() > 0.97
    assert np.array_equal(mask[is_clear], inside[is_clear])


LONG = {
    "a box": shapely.box(2.5, 48.5, 3.5, 49),
    "a yard": shapely.box(2, 48, 4, 50) - shapely.box(2.5, 48.5, 3.5, 49),
    "two parts": shapely.box(2.5, 49, 3.5, 49.3) | shapely.box(9, 9, 9.001, 9.001),
    "a slope": shapely.Polygon([(2, 48), (4, 50), (4, 48)]),
}


@pytest.mark.parametrize("shape", LONG.values(), ids=LONG)
@pytest.mark.parametrize("task", ["segmentation", "annotated", "region"])
def test_a_long_edge_is_straight_in_its_own_crs(tmp_path, shape, task):
    points = reproject(image(tmp_path, around(3, 49, CRS, 1), CRS), CRS, DEGREES)
    write_vectors(tmp_path / "b.gpkg", [shape], DEGREES)
    labels = {"annotated_area": "b.gpkg"} if task == "annotated" else {}
    keys = {"region": {"path": "b.gpkg"}} if task == "region" else {}
    burned = shape if task == "segmentation" else shapely.box(2.9, 48.9, 3.1, 49.1)
    mask = mask_of(tmp_path, [burned], DEGREES, labels, **keys)
    _, _, x, _, _, y = manifest(tmp_path / "out")["sources"][0]["transform"]
    col, row = np.rint(~around(3, 49, CRS, 1) * (x, y)).astype(int)
    assert_covers(np.roll(mask == 1, (row, col), (0, 1)), shape, points, 1e-7)


def test_s_shaped_edge_is_densified(tmp_path):
    shape = shapely.Polygon([(1, -2), (5, 2), (5, -2)])
    points = reproject(image(tmp_path, around(4, 1, CRS, 1), CRS), CRS, DEGREES)
    assert_covers(mask_of(tmp_path, [shape], DEGREES) == 1, shape, points, 1e-7)


@pytest.mark.parametrize("source", [DEGREES, CRS, MERCATOR])
@pytest.mark.parametrize("imagery", [CRS, MERCATOR])
@pytest.mark.parametrize("project", [None, DEGREES])
def test_a_long_road_keeps_its_place_and_width(tmp_path, source, imagery, project):
    points = reproject(image(tmp_path, around(3, 55, imagery, 1), imagery), imagery, CRS)
    road = shapely.LineString([(2.85, 54.99), (3.15, 55.01)])
    straight = reproject(road, DEGREES, project or source)
    true = reproject(shapely.segmentize(straight, straight.length / 2000), project or source, CRS)
    labels, transform = {"buffer": {"line": 10}}, {"project_crs": project}
    mask = mask_of(
        tmp_path, [reproject(road, DEGREES, source)], source, labels, transform=transform
    )
    assert_covers(mask == 1, true.buffer(5), points, 0.2)


@pytest.mark.parametrize("source", [DEGREES, MERCATOR])
@pytest.mark.parametrize("imagery", [CRS, MERCATOR, "EPSG:3035"])
@pytest.mark.parametrize("reach", [(-180, -85, 180), (-80, 0, 95)])
def test_hemisphere_polygon_is_rasterized_on_a_projected_grid(tmp_path, source, imagery, reach):
    points = reproject(image(tmp_path, around(3, 49, imagery, 10), imagery), imagery, DEGREES)
    shape = shapely.box(*reach, 49)
    mask = mask_of(tmp_path, [reproject(shape, DEGREES, source)], source)
    assert_covers(mask == 1, shape, points, 1e-5)


def test_short_edges_get_no_extra_vertices():
    grid = Grid(CRS, tuple(TRANSFORM)[:6], 150, 200)
    source = reproject(
        on_map([*buildings(200, 1), shapely.box(-200, -200, 400, 400)]), CRS, DEGREES
    )
    for transforms in (
        TransformContext(),
        TransformContext(None, MapHost(ProjectTransforms(MERCATOR))),
    ):
        projected, succeeded = transforms.transformer(DEGREES, grid).transform_shapes(source)
        assert succeeded.all()
        assert shapely.equals_exact(projected, reproject(source, DEGREES, CRS), 0).all()


def test_neighbours_with_a_long_edge_leave_no_gap_and_far_ones_get_no_vertices():
    grid = Grid(CRS, tuple(around(3, 49, CRS, 0.1))[:6], SIDE, SIDE)
    source = np.array([shapely.box(2.5, y, 3.5, y + 1) for y in (48, 49, 20)])
    south, north, far = GridTransformer.direct(DEGREES, grid).transform_shapes(source)[0]
    assert south.is_valid
    assert south.intersection(north).area < 1e-3
    assert shapely.get_num_interior_rings(shapely.union_all([south, north], grid_size=1e-4)) == 0
    assert shapely.get_num_coordinates(far) == 5


@pytest.mark.parametrize("transform", [GLOBE, ORDINARY])
@pytest.mark.parametrize("project", [None, MERCATOR, "ESRI:54030"])
@pytest.mark.parametrize(
    ("west", "east"), [(-100, -60), (260, 300), (-20, 20), (340, 380), (160, 200), (-180, 180)]
)
def test_longitudes_wrap_to_the_range_of_the_grid(tmp_path, transform, project, west, east):
    points = image(tmp_path, transform, DEGREES, 36)
    shape = shapely.segmentize(shapely.box(west, 0, east, 40), 5 if project else 400)
    mask = mask_of(tmp_path, [shape], DEGREES, transform={"project_crs": project})
    x, y = shapely.get_x(points), shapely.get_y(points)
    assert np.array_equal(mask[:36] == 1, ((x - west) % 360 < east - west) & (y > 0) & (y < 40))


def test_small_features_and_points_wrap_to_a_0_to_360_grid(tmp_path):
    image(tmp_path, Affine(0.001, 0, 179.964, 0, -0.001, -16.964), DEGREES)
    zone = "EPSG:32760"
    shapes = [shapely.box(179.99, -17, 180.01, -16.99), shapely.box(180.02, -17.02, 180.03, -17.01)]
    expected = np.zeros((SIDE, SIDE), bool)
    expected[26:36, 26:46] = expected[46:56, 56:66] = True
    assert np.array_equal(mask_of(tmp_path, reproject(shapes, DEGREES, zone), zone), expected)
    (tmp_path / "a.gpkg").unlink()
    point, labels = shapely.Point(-179.98, -17), {"buffer": {"point": 1000}}
    mask = mask_of(tmp_path, [point], DEGREES, labels, overwrite=True)
    assert np.allclose(np.argwhere(mask == 1).mean(axis=0), (35.5, 55.5), atol=0.1)


@pytest.mark.parametrize("crs", [MERCATOR, "EPSG:32760"])
def test_feature_past_180_is_rasterized_on_a_projected_grid(tmp_path, crs):
    points = reproject(image(tmp_path, around(179, -17, crs, 100), crs), crs, DEGREES)
    shape = shapely.box(178, -17, 183, -16)
    assert_covers(mask_of(tmp_path, [shape], DEGREES) == 1, shape, points, 1e-5)


@pytest.mark.parametrize("kind", ["box", "polygons"])
@pytest.mark.parametrize(("transform", "west"), [(GLOBE, -100), (ORDINARY, 260), (GLOBE, -20)])
def test_region_wraps_to_the_range_of_the_grid(tmp_path, kind, transform, west):
    image(tmp_path, transform, DEGREES, 36)
    write_vectors(tmp_path / "area.gpkg", [shapely.box(west, 0, west + 40, 40)], DEGREES)
    edges = {"west": west, "south": 0, "east": west + 40, "north": 40, "crs": DEGREES}
    region = edges if kind == "box" else {"path": "area.gpkg"}
    mask = mask_of(tmp_path, [shapely.box(west - 9, 0, west + 20, 40)], DEGREES, region=region)
    assert ((mask == 1).sum(), (mask == 0).sum()) == (32, 32)


class MapHost(Host):
    def __init__(self, project):
        self._project = project

    def project_transforms(self):
        return self._project


def with_pipeline(pipeline):
    return {"operations": [{"source": DEGREES, "target": CRS, "pipeline": pipeline}]}


@pytest.fixture
def square(tmp_path):
    image(tmp_path, TRANSFORM, CRS)
    return [reproject(box(10, 10, 20, 20), CRS, DEGREES)]


def test_recipe_operation_is_used_and_an_update_can_change_it(tmp_path, square):
    shifted = with_pipeline(f"{TO_RADIANS} {TO_UTM} +step +proj=affine +xoff=7")
    assert np.argwhere(mask_of(tmp_path, square, DEGREES, transform=shifted))[0].tolist() == [
        10,
        17,
    ]
    assert np.argwhere(mask_of(tmp_path, square, DEGREES, update=True))[0].tolist() == [10, 17]
    mask = mask_of(tmp_path, square, DEGREES, transform={}, update=True)
    assert np.argwhere(mask)[0].tolist() == [10, 10]


@pytest.mark.parametrize(
    "step",
    [
        "+proj=hgridshift +grids={folder}/a.tif",
        "+proj=hgridshift +grids=../a.tif",
        "+proj=hgridshift +grids=null,@./a.tif",
        r"+proj=hgridshift +grids=C:\a.tif",
        "+proj=hgridshift +grids=~",
        '+proj=hgridshift +grids="a b.tif"',
        "+proj=hgridshift +grids = {folder}/a.tif",
        "+proj=hgridshift +grids=http://127.0.0.1:1/a.tif",
        "+proj=tinshift +file={folder}/a.json",
        "+proj=defmodel +model=a.json",
        "+init=a:1",
    ],
)
def test_operation_with_a_path_or_url_is_refused(tmp_path, square, step):
    pipeline = f"{TO_RADIANS} +step {step.format(folder=tmp_path)} {TO_UTM}"
    with pytest.raises(RecipeError, match="not allowed in a coordinate operation"):
        mask_of(tmp_path, square, DEGREES, transform=with_pipeline(pipeline))


@pytest.mark.parametrize(
    "crs",
    [
        "+proj=longlat +ellps=GRS80 +nadgrids=./a.tif",
        "+init=./a:1",
        pyproj.CRS("+proj=longlat +ellps=GRS80 +nadgrids=./a.tif").to_wkt(),
    ],
    ids=["PROJ string", "init", "WKT"],
)
def test_project_crs_with_a_path_is_refused(tmp_path, square, crs):
    with pytest.raises(RecipeError, match=r"transform\.project_crs"):
        mask_of(tmp_path, square, DEGREES, transform={"project_crs": crs})


def test_operation_in_a_manifest_is_validated_too(tmp_path, square):
    mask_of(tmp_path, square, DEGREES)
    hostile = with_pipeline(f"{TO_RADIANS} +step +proj=hgridshift +grids={tmp_path}/a.tif {TO_UTM}")
    edit_json(
        tmp_path / "out/manifest.json", lambda m: m["patchmill"]["basis"].update(transform=hostile)
    )
    with pytest.raises(DatasetError, match="not allowed"):
        mask_of(tmp_path, square, DEGREES, update=True)


def test_datum_grid_is_not_searched_next_to_the_recipe(tmp_path, square, monkeypatch):
    monkeypatch.chdir(tmp_path)
    transform = with_pipeline(f"{TO_RADIANS} +step +proj=hgridshift +grids=a.tif {TO_UTM}")
    with pytest.raises(InputError, match=r"datum grid a\.tif, which is not installed"):
        mask_of(tmp_path, square, DEGREES, transform=transform)


def test_an_operation_that_proj_does_not_know_is_refused(tmp_path, square):
    with pytest.raises(InputError, match="PROJ cannot use"):
        mask_of(tmp_path, square, DEGREES, transform=with_pipeline("+proj=nonsense"))


def test_datum_grid_from_the_project_is_used_within_its_extent(tmp_path):
    """The grid moves what lies between 2 and 4 degrees east by one second to the north."""

    def describe(file):
        file.descriptions = "latitude_offset", "longitude_offset"
        file.update_tags(TYPE="HORIZONTAL_OFFSET")

    folder = tmp_path / "my grids"
    seconds = np.stack([np.ones((4, 4)), np.zeros((4, 4))]).astype("float32")
    cells = Affine(0.5, 0, 2, 0, -0.5, 53)
    write_raster(folder / "own.tif", seconds, cells, DEGREES, edit=describe)
    pipeline = f"{TO_RADIANS} +step +proj=hgridshift +grids=own.tif {TO_UTM}"
    transforms = TransformContext(
        None, MapHost(ProjectTransforms(CRS, ((DEGREES, CRS, pipeline),), (), (str(folder),)))
    )
    grid = Grid(CRS, tuple(TRANSFORM)[:6], SIDE, SIDE)
    projected = transforms.transformer(DEGREES, grid).forward(np.array([(3.0, 52.0), (5.0, 52.0)]))
    expected = reproject(shapely.points([(3, 52 + 1 / 3600), (5, 52)]), DEGREES, CRS)
    assert np.allclose(projected, shapely.get_coordinates(expected), rtol=0, atol=1e-3)
    assert [operation.pipeline for operation in transforms.to_settings(grid).operations] == [
        pipeline
    ]
