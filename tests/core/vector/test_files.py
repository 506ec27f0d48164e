"""Reading vector files: CSV points, 3D buildings, GeoPackages and incomplete copies."""

import json
import shutil

import numpy as np
import pytest
import shapely

from patchmill import core
from patchmill.core.host import VectorRef
from patchmill.core.labels.classes import normalise
from patchmill.core.vector.files import read_file
from support.inputs import CRS, box, edit_with_sql, in_crs, on_map, write_vectors
from support.running import make, patchmill, run, write_recipe
from support.vector_files import (
    BUILDINGS,
    DAMAGE,
    SPREADSHEETS,
    write_3d_shapefile,
    write_damaged,
    write_many,
)

WHOLE_IMAGE = {"imagery": "rgb.tif", "sampler": {"patch_size": 128}}
PLOTS = {"path": "plots.csv", "label_field": "crop", "buffer": {"point": 6}}


def first_mask(folder):
    return core.open_dataset(folder)[0]["target"]


def plots(here, form):
    points = on_map(shapely.points([(30, 30), (60, 90)]))
    (here / "plots.csv").write_bytes(form(shapely.get_coordinates(in_crs(points, "EPSG:4326"))))


@pytest.mark.parametrize("form", SPREADSHEETS)
def test_csv_points_become_labels(here, form):
    plots(here, SPREADSHEETS[form])
    mask = first_mask(make(here, **WHOLE_IMAGE, labels=PLOTS).folder)
    assert (mask[30, 30], mask[90, 60]) == (2, 1)
    assert (mask[27:33, 27:33] == 2).sum() == (mask == 2).sum() == 32


def test_decimal_commas_are_read_in_numbers_and_codes_stay_text(here):
    x, y = on_map(shapely.Point(30, 30)).coords[0]
    (here / "plots.csv").write_text(f"X;Y;yield;size;code;kept\n{x:.0f},0;{y:.0f};3,5;6,0;01;yes\n")
    labels = {"path": "plots.csv", "label_field": "yield", "buffer": {"field": "size"}}
    with pytest.raises(core.InputError, match="has no CRS"):
        make(here, task="regression", **WHOLE_IMAGE, labels=labels)
    out = make(here, task="regression", **WHOLE_IMAGE, labels=labels | {"crs": CRS}).folder
    assert (first_mask(out) == 3.5).sum() == 32
    columns = read_file(VectorRef(here / "plots.csv"), ["code", "kept"]).columns
    assert columns == {"code": ["01"], "kept": ["yes"]}


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("crop,latin_name,long_name,a,b", "no columns of coordinates.*latin_name"),
        ("crop,start_lon,start_lat,end_lon,end_lat", "several columns.*start_lon, end_lon"),
    ],
)
def test_missing_or_ambiguous_coordinate_columns_are_refused(here, header, message):
    (here / "plots.csv").write_text(f"{header}\nrye,3,52,3,52\n")
    with pytest.raises(core.InputError, match=message):
        make(here, **WHOLE_IMAGE, labels=PLOTS)


@pytest.mark.parametrize("task", ["segmentation", "instance"])
@pytest.mark.parametrize("name", BUILDINGS)
def test_a_3d_building_is_its_footprint(here, name, task):
    shape_type, parts, footprint = BUILDINGS[name]
    write_3d_shapefile(here / "solid.shp", shape_type, [parts])
    write_vectors(here / "flat.shp", [footprint])
    (found,) = shapely.from_wkb(read_file(VectorRef(here / "solid.shp"), []).wkb)
    assert found.equals(footprint)
    solid, flat = (
        make(here, stem, task=task, **WHOLE_IMAGE, labels={"path": f"{stem}.shp"}).folder
        for stem in ("solid", "flat")
    )
    np.testing.assert_equal(first_mask(solid), first_mask(flat))


def test_draped_polygons_only_lose_their_z(tmp_path):
    hole = [(2, 2), (2, 4), (4, 4), (4, 2)]
    crossed = shapely.Polygon([(0, 0), (9, 0), (9, 9), (11, 8), (0, 9)], [hole])
    flat = [
        shapely.Polygon([(0, 0), (9, 0), (9, 9), (0, 9)], [hole]),
        crossed,
        shapely.box(0, 0, 5, 5),
    ]
    flat += [shapely.MultiPolygon(flat[-1:])]
    rng = np.random.default_rng(0)
    heights = {xy: rng.uniform(0, 9) for xy in map(tuple, shapely.get_coordinates(flat))}
    draped = shapely.transform(
        shapely.force_3d(flat),
        lambda xyz: np.array([(x, y, heights[x, y]) for x, y, _ in xyz]),
        include_z=True,
    )
    path = write_vectors(tmp_path / "a.geojson", draped)
    assert read_file(VectorRef(path), []).wkb == shapely.to_wkb(flat).tolist()


@pytest.mark.parametrize("zeros", [False, True], ids=["short", "ending in zeros"])
@pytest.mark.parametrize(("suffix", "part"), DAMAGE)
def test_a_half_copied_file_is_refused(tmp_path, suffix, part, zeros):
    whole = write_many(tmp_path / f"whole{suffix}")
    assert len(read_file(VectorRef(whole), []).wkb) == 600
    with pytest.raises(core.InputError, match="cannot be read"):
        read_file(VectorRef(write_damaged(tmp_path / f"a{suffix}", part, zeros=zeros)), [])


def test_half_copied_shapefile_is_refused_in_a_zip_and_as_a_region(here):
    (here / "parts").mkdir()
    write_damaged(here / "parts/a.shp", ".shp", zeros=False)
    shutil.make_archive(here / "a", "zip", here / "parts")
    with pytest.raises(core.InputError, match=r"In a\.zip, a\.shp cannot be read: it is truncated"):
        make(here, **WHOLE_IMAGE, labels={"path": "a.zip"})
    with pytest.raises(core.InputError, match="truncated"):
        make(here, **WHOLE_IMAGE, region={"path": "parts/a.shp"})
    assert not (here / "out").exists()


def test_intact_files_with_unusual_endings_are_read(tmp_path):
    path = write_vectors(tmp_path / "a.shp", [box(0, 0, 9, 9), None], kind=["a", None])
    table = path.with_suffix(".dbf")
    table.write_bytes(table.read_bytes().removesuffix(b"\x1a"))
    assert len(read_file(VectorRef(path), ["kind"]).wkb) == 2
    assert read_file(VectorRef(write_vectors(tmp_path / "none.shp", [])), []).wkb == []
    (tmp_path / "a.csv").write_text('lon,lat,"note, long"\n3,52,"two\nlines"')
    assert len(read_file(VectorRef(tmp_path / "a.csv"), []).wkb) == 1


POINT = {"type": "Point", "coordinates": [3, 52]}
FEATURE = {"type": "Feature", "id": 1, "geometry": POINT, "properties": {}}


def collection(*members):
    return {"type": "FeatureCollection", "features": members}


@pytest.mark.parametrize(
    "non_feature", [POINT, {"geometry": POINT}, FEATURE | {"type": "feature"}, collection(FEATURE)]
)
def test_geojson_members_that_gdal_would_skip_are_refused(tmp_path, non_feature):
    path = tmp_path / "a.geojson"
    path.write_text(json.dumps(collection(FEATURE, non_feature, FEATURE | {"geometry": None})))
    with pytest.raises(core.InputError, match=r"\(1; the first is number 2\)"):
        read_file(VectorRef(path), [])


@pytest.mark.filterwarnings("ignore:Several features with id")
def test_repeated_ids_and_collections_lose_no_geojson_feature(tmp_path):
    both = {"type": "GeometryCollection", "geometries": [POINT, POINT]}
    path = tmp_path / "a.geojson"
    path.write_text(json.dumps(collection(FEATURE, FEATURE, None, FEATURE | {"geometry": both})))
    assert len(read_file(VectorRef(path), []).wkb) == 3


THREE = [box(0, 0, 9, 9), None, shapely.MultiPolygon([box(20, 20, 30, 30), box(40, 40, 50, 50)])]


@pytest.mark.parametrize(
    ("column", "script", "values"),
    [
        (["forêt", None, ""], "", ["forêt", None, None]),
        ([1, 2, 3], 'UPDATE "a ""b" SET "it\'s" = NULL WHERE fid = 1', [None, "2", "3"]),
        ([1.5, np.nan, 2.0], "", ["1.5", None, "2"]),
        ([True, False, True], "", ["true", "false", "true"]),
        ([1, 2, 3], "PRAGMA journal_mode = WAL", ["1", "2", "3"]),
    ],
)
def test_geopackage_with_unusual_names_is_read_without_side_files(tmp_path, column, script, values):
    path = tmp_path / "50% #1?.gpkg"
    write_vectors(tmp_path / "a.gpkg", THREE, layer='a "b', **{"it's": column}).rename(path)
    edit_with_sql(path, script)
    features = read_file(VectorRef(path), ["it's"])
    assert list(tmp_path.iterdir()) == [path]
    assert (features.crs, features.ids) == (CRS, [1, 2, 3])
    assert shapely.from_wkb(features.wkb).tolist() == THREE
    assert list(map(normalise, features.columns["it's"])) == values


def test_curves_in_a_geopackage_become_straight_pieces(tmp_path):
    (tmp_path / "a.csv").write_text('WKT,n\n"CURVEPOLYGON(CIRCULARSTRING(0 0,20 0,0 0))",1\n')
    run("ogr2ogr", "-a_srs", CRS, tmp_path / "a.gpkg", tmp_path / "a.csv")
    (wkb,) = read_file(VectorRef(tmp_path / "a.gpkg"), []).wkb
    assert shapely.from_wkb(wkb).area == pytest.approx(100 * np.pi, rel=0.01)


def test_only_the_command_line_hides_pyogrio_warnings(here):
    """Warning filters are process-wide, and QGIS's Python console can call `read_file`."""
    x, y = on_map(shapely.Point(30, 30)).coords[0]
    ring = f"{x} {y} 1,{x + 9} {y} 1,{x} {y + 9} 1,{x} {y} 1"
    (here / "a.csv").write_text(f'WKT,n\n"POLYGON M (({ring}))",1\n')
    run("ogr2ogr", "-a_srs", CRS, "-nlt", "POLYGONM", here / "a.gpkg", here / "a.csv")
    with pytest.warns(UserWarning, match="Measured"):
        read_file(VectorRef(here / "a.gpkg"), [])
    keys = WHOLE_IMAGE | {"labels": {"path": "a.gpkg"}}
    assert "Measured" not in patchmill("generate", write_recipe(here, keys), "-y")
