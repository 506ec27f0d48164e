"""Inside QGIS a vector file gives the features that it gives outside."""

import gc
import json
import shutil

import pytest
import shapely
from osgeo import gdal
from qgis.core import QgsProcessingException, QgsProject, QgsVectorLayer

from patchmill import core
from patchmill.core import crs
from patchmill.core.host import Host, VectorRef
from patchmill.core.labels.classes import normalise
from patchmill.core.vector.files import read_file
from patchmill.processing_provider.bridge.features import (
    CapturedLayer,
    FeatureSource,
    equivalent_file,
)
from patchmill.processing_provider.bridge.vector_files import read_vector_file
from support.inputs import box, write_vectors
from support.vector_files import (
    BUILDINGS,
    DAMAGE,
    SPREADSHEETS,
    write_3d_shapefile,
    write_damaged,
    write_many,
)


@pytest.fixture(autouse=True)
def collected():
    """Collect garbage, since a layer that a traceback holds would crash QGIS at exit."""
    yield
    gc.collect()


def from_layer(path, fields=()):
    layer = QgsVectorLayer(str(path), "layer")
    return CapturedLayer("layer", FeatureSource(layer), equivalent_file(layer), fields).read(
        fields, Host()
    )


def assert_same(ref, fields):
    inside, outside = read_vector_file(ref, fields, Host()), read_file(ref, fields)
    assert inside.ids == outside.ids != []
    assert crs.is_same(inside.crs, outside.crs)
    assert list(shapely.from_wkb(inside.wkb)) == list(shapely.from_wkb(outside.wkb))
    for field in fields:
        assert list(map(normalise, inside.columns[field])) == list(
            map(normalise, outside.columns[field])
        )


def test_z_values_collections_nulls_and_all_field_types(tmp_path):
    raised = shapely.force_3d(
        shapely.GeometryCollection([shapely.box(0, 0, 1, 1), shapely.Point(2, 2)]), 9
    )
    cells = {"text": "forêt", "whole": 3, "real": 2.5, "flag": True, "day": "2020-01-02"}
    features = [
        {"type": "Feature", "geometry": raised.__geo_interface__, "properties": cells},
        {"type": "Feature", "geometry": None, "properties": dict.fromkeys(cells)},
    ]
    (tmp_path / "a.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": features})
    )
    assert_same(VectorRef(tmp_path / "a.geojson"), list(cells))


def test_zipped_shapefile_is_read_and_truncated_one_is_refused(tmp_path):
    (tmp_path / "parts").mkdir()
    path = write_vectors(
        tmp_path / "parts/a.shp", [box(n, 0, n + 1, 1) for n in range(9)], kind=["é"] * 9
    )
    shutil.make_archive(tmp_path / "a", "zip", path.parent)
    assert_same(VectorRef(tmp_path / "a.zip"), ["kind"])
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(core.InputError, match="cannot be read"):
        read_vector_file(VectorRef(path), [], Host())


@pytest.mark.parametrize(
    ("text", "encoding", "declared"),
    [
        ("forêt", "utf-8", "UTF-8"),
        ("лес", "cp1251", "1251"),
        ("forêt", "latin-1", None),
        ("лес", "cp866", 38),
    ],
)
def test_a_shapefile_keeps_its_encoding_when_qgis_switches_decoding_off(
    tmp_path, text, encoding, declared
):
    stored = text.encode(encoding)
    path = write_vectors(tmp_path / "a.shp", [box(0, 0, 1, 1)], kind=["x" * len(stored)])
    table, code_page = path.with_suffix(".dbf"), path.with_suffix(".cpg")
    table.write_bytes(table.read_bytes().replace(b"x" * len(stored), stored))
    code_page.unlink()
    if isinstance(declared, int):  # the language driver, in the table's header
        table.write_bytes((content := table.read_bytes())[:29] + bytes([declared]) + content[30:])
    elif declared:
        code_page.write_text(declared)
    before = gdal.GetConfigOption("SHAPE_ENCODING")
    gdal.SetConfigOption("SHAPE_ENCODING", "")
    try:
        assert read_vector_file(VectorRef(path), ["kind"], Host()).columns["kind"] == [text]
        assert read_file(VectorRef(path), ["kind"]).columns["kind"] == [text]
        assert gdal.GetConfigOption("SHAPE_ENCODING") == ""
    finally:
        gdal.SetConfigOption("SHAPE_ENCODING", before)


@pytest.mark.parametrize(
    ("name", "layer", "fields"),
    [
        ("awkward/raleigh_cp1252.shp", None, ["classe"]),
        ("awkward/kampala_buildings.kmz", None, []),
        ("awkward/osbs_circles.gpkg", None, ["radius"]),
        ("awkward/multisurface.zip", None, []),
        ("ard/fields.gpkg", None, ["id"]),
        ("swellendam/osm.gpkg", "roads", ["highway", "lanes"]),
    ],
)
def test_real_files(data, name, layer, fields):
    assert_same(VectorRef(data / name, layer), fields)


def test_accents_in_the_python_console_after_a_shapefile_was_opened(qgis_app, tmp_path):
    (tmp_path / "parts").mkdir()
    path = write_vectors(tmp_path / "parts/a.shp", [box(0, 0, 1, 1)], forêt=["chêne"])
    shutil.make_archive(tmp_path / "a", "zip", path.parent)
    assert QgsVectorLayer(str(path)).isValid()
    for ref in (VectorRef(path), VectorRef(tmp_path / "a.zip")):
        assert read_file(ref, ["forêt"]).columns == {"forêt": ["chêne"]}
        assert_same(ref, ["forêt"])


@pytest.mark.parametrize("form", SPREADSHEETS)
def test_spreadsheets(qgis_app, tmp_path, form):
    (path := tmp_path / "a.csv").write_bytes(SPREADSHEETS[form]([(3.25, 52.5), (3.5, 52.75)]))
    assert_same(VectorRef(path), ["crop"])
    points = shapely.from_wkb(from_layer(path, ["crop"]).wkb)
    assert shapely.get_coordinates(points).tolist() == [[3.25, 52.5], [3.5, 52.75]]


def test_spreadsheet_with_explicit_encoding(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("Länge;Breite;Größe\n3,5;52;groß\n".encode("cp1252"))
    assert_same(ref := VectorRef(path, encoding="cp1252"), ["Größe"])
    assert read_file(ref, ["Größe"]).columns == {"Größe": ["groß"]}


@pytest.mark.parametrize("name", BUILDINGS)
def test_3d_buildings(qgis_app, tmp_path, name):
    shape_type, parts, footprint = BUILDINGS[name]
    path = write_3d_shapefile(tmp_path / "a.shp", shape_type, [parts])
    for features in (read_vector_file(VectorRef(path), [], Host()), from_layer(path)):
        assert shapely.from_wkb(features.wkb[0]).equals(footprint)


@pytest.mark.parametrize("zeros", [False, True], ids=["short", "ending in zeros"])
@pytest.mark.parametrize(("suffix", "part"), DAMAGE)
def test_a_half_copied_file_is_refused_on_the_map_too(qgis_app, tmp_path, suffix, part, zeros):
    assert len(from_layer(write_many(tmp_path / f"whole{suffix}")).wkb) == 600
    path = write_damaged(tmp_path / f"a{suffix}", part, zeros=zeros)
    with pytest.raises(core.InputError, match="cannot be read"):
        read_vector_file(VectorRef(path), [], Host())
    if QgsVectorLayer(str(path)).isValid():
        with pytest.raises(core.InputError, match="cannot be read"):
            from_layer(path)


def test_filter_does_not_hide_a_truncated_file(algorithm, here):
    layer = QgsVectorLayer(str(write_damaged(here / "a.shp", ".dbf", zeros=False)), "a")
    QgsProject.instance().addMapLayer(layer).setSubsetString("kind = 'house'")
    with pytest.raises(QgsProcessingException, match=r"a\.dbf cannot be read: it is truncated"):
        algorithm("segmentation", IMAGERY="rgb.tif", LABELS=layer)


@pytest.mark.filterwarnings("ignore:Several features with id")
def test_a_geojson_layer_with_repeated_ids_keeps_every_feature(qgis_app, tmp_path):
    point = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [3, 52]}}
    members = [point, *(point | {"id": number} for number in (0, 0, 2, 1, 1)), point]
    path = tmp_path / "a.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": members}))
    layer = QgsVectorLayer(str(path), "a")
    assert layer.getFeature(2).isValid()  # as identifying one does, which loads them all
    assert (
        len(
            CapturedLayer("a", FeatureSource(layer), equivalent_file(layer), [])
            .read([], Host())
            .wkb
        )
        == 7
    )
    assert len(read_vector_file(VectorRef(path), [], Host()).wkb) == 7


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"lon,lat\n3,52\n3.0O12,52\n", "'3.0O12' in 'lon', in row 2 below"),
        ("lon;lat\n3;52,5°\n".encode(), "'52,5°' in 'lat', in row 1 below"),
        (b"lon,lat\n3.5E,52\n", "'3.5E' in 'lon'"),
        (b"sep=;\r\nlon;lat\r\n3;52\r\n", "Delete that line"),
        ("lon\tlat\r\n3\t52\r\n".encode("utf-16"), "is in UTF-16"),
    ],
)
def test_both_readers_name_what_is_wrong_with_a_spreadsheet(tmp_path, content, message):
    (path := tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(core.InputError, match=message):
        read_file(VectorRef(path), [])
    with pytest.raises(core.InputError, match=message):
        read_vector_file(VectorRef(path), [], Host())


def test_rows_without_coordinates_have_no_geometry(tmp_path):
    (path := tmp_path / "a.csv").write_text("lon,lat,crop\n-3.5,5.2e1,a\nNA,NA,b\n-,-,c\n,,\n")
    assert_same(VectorRef(path), ["crop"])
    assert read_file(VectorRef(path), []).wkb == [shapely.Point(-3.5, 52).wkb, None, None, None]
