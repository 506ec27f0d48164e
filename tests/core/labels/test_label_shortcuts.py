"""The quick ways to read, place and compare labels, against the general ones."""

import numpy as np
import pytest
import shapely
from rasterio import Affine

from patchmill.core import host
from patchmill.core.formats.geopackage_layer import plain_table
from patchmill.core.labels import layer
from patchmill.core.labels.classes import normalise
from patchmill.core.labels.snapshot import match_rows
from patchmill.core.vector.geometry import object_array, parse_wkb
from support.inputs import (
    CRS,
    TRANSFORM,
    box,
    edit_with_sql,
    in_crs,
    noise,
    on_map,
    write_raster,
    write_vectors,
)
from support.running import all_bytes, make, run

THREE = [box(0, 0, 9, 9), None, shapely.MultiPolygon([box(20, 20, 30, 30), box(40, 40, 50, 50)])]


def odd_rings(rng, count):
    """In pixels: stars, tangles, rings that go round twice or fold back, and specks."""
    for number in range(count):
        corners = rng.integers(3, 9)
        angles = np.sort(rng.uniform(0, 2 * np.pi, corners))
        angles = (angles, angles[::-1], angles * 2, rng.permutation(angles))[number % 4]
        radii = rng.uniform(0.3, 1, corners) * rng.choice([0.6, 1.5, 6, 30])
        xy = (radii * [np.cos(angles), np.sin(angles)]).T + rng.uniform(-40, (240, 190))
        xy = xy.round() if number % 3 == 0 else xy  # so that corners repeat and line up
        ring = shapely.Polygon([*xy, xy[0]])
        yield shapely.MultiPolygon([ring]) if number % 5 == 0 else ring


@pytest.mark.parametrize(
    ("task", "own_crs", "transform"),
    [
        ("segmentation", CRS, TRANSFORM),
        ("segmentation", "EPSG:4326", TRANSFORM * Affine.rotation(20, (100, 75))),
        ("instance", "EPSG:4326", TRANSFORM),
        ("detection", "EPSG:3857", TRANSFORM * Affine.scale(2, -1)),
    ],
)
def test_single_rings_are_placed_as_geos_places_them(
    tmp_path, monkeypatch, task, own_crs, transform
):
    rng = np.random.default_rng(7)
    shapes = list(in_crs(on_map(list(odd_rings(rng, 1500)), transform), own_crs))
    shapes += [shapely.Polygon([(0, 0), (1, 0), (1, far)]) for far in (95, np.inf, 1e300)]
    kinds = rng.choice(["a", "b", ""], len(shapes)).tolist()
    write_vectors(tmp_path / "a.gpkg", shapes, own_crs, kind=kinds)
    write_raster(tmp_path / "a.tif", noise(), transform)
    keys = {"task": task, "imagery": "a.tif", "labels": {"path": "a.gpkg", "label_field": "kind"}}
    keys["sampler"] = {"patch_size": 64}
    settled, place = [], layer.place_rings

    def counting(*arguments):
        settled.extend((placed := place(*arguments)).on)
        return placed

    monkeypatch.setattr(layer, "place_rings", counting)
    quick = make(tmp_path, **keys)
    written = all_bytes(quick.folder)
    monkeypatch.setattr(layer, "single_rings", lambda wkb: [])
    general = make(tmp_path, overwrite=True, **keys)
    assert len(settled) > 100
    assert (quick.skipped, quick.warnings) == (general.skipped, general.warnings)
    assert written == all_bytes(general.folder)


def as_labels(features):
    columns = {name: list(map(normalise, cells)) for name, cells in features.columns.items()}
    shapes = shapely.to_wkb(parse_wkb(object_array(features.wkb))).tolist()
    return features.name, features.crs, features.ids, features.fields, columns, shapes


@pytest.mark.parametrize(
    ("shapes", "column", "script", "is_plain"),
    [
        (THREE, ["forêt", None, ""], "", True),
        (THREE, [1, 2, 3], 'UPDATE "a ""b" SET "it\'s" = NULL, fid = 9 WHERE fid = 1', True),
        (THREE, [1.5, np.nan, 2.0], 'DELETE FROM "a ""b" WHERE fid = 1', True),
        (THREE, [1, 2, 3], 'DELETE FROM "a ""b"', True),
        (shapely.force_3d(THREE, 5), [1, 2, 3], "", True),
        ([shapely.Point(1, 2), shapely.LineString([(0, 0), (1, 1)])], [1, 2], "", True),
        ([shapely.Polygon(), THREE[0]], [1, 2], "", False),
        ([shapely.GeometryCollection(THREE[:1])], [1], "", False),
        (THREE, [True, False, True], "", False),
        (THREE, np.arange(3).astype("datetime64[D]"), "", False),
        (THREE, np.array([0.1, 0.2, 0.3], "float32"), "", False),
        (THREE, [1, 2, 3], 'UPDATE "a ""b" SET "it\'s" = \'4 m\'', False),
        (THREE, [1, 2, 3], "UPDATE gpkg_spatial_ref_sys SET organization = 'NONE'", False),
        (THREE, [1, 2, 3], "PRAGMA journal_mode = WAL", False),
    ],
)
def test_a_geopackage_is_read_as_ogr_reads_it(tmp_path, shapes, column, script, is_plain):
    path, columns = tmp_path / "50% #1?.gpkg", {"it's": column, "other": ["x"] * len(column)}
    write_vectors(tmp_path / "a.gpkg", shapes, layer='a "b', **columns).rename(path)
    edit_with_sql(path, script)
    ref = host.VectorRef(path)
    features = host.read_file(ref, ["it's"])
    assert list(tmp_path.iterdir()) == [path]
    assert bool(plain_table(path, None, ["it's"])) == is_plain
    assert as_labels(features) == as_labels(host._read_with_ogr(ref, ["it's"]))


def test_curves_in_a_geopackage_become_straight_pieces(tmp_path):
    (tmp_path / "a.csv").write_text('WKT,n\n"CURVEPOLYGON(CIRCULARSTRING(0 0,20 0,0 0))",1\n')
    run("ogr2ogr", "-a_srs", CRS, tmp_path / "a.gpkg", tmp_path / "a.csv")
    (wkb,) = host.read_file(host.VectorRef(tmp_path / "a.gpkg"), []).wkb
    assert shapely.from_wkb(wkb).area == pytest.approx(100 * np.pi, rel=0.01)


@pytest.mark.parametrize("seed", range(40))
def test_features_that_do_not_differ_keep_their_order(seed):
    rng = np.random.default_rng(seed)
    old = rng.integers(0, 6, (2, 25))
    new = np.insert(
        np.delete(old, rng.integers(0, 25, seed % 3), 1), [seed % 20] * (seed % 2), 9, 1
    )
    new[:, [3, seed % 15]] = new[:, [seed % 15, 3]]
    rows, gone, differ = match_rows(old, new, rng.integers(0, 30, 25) if seed % 4 else None)
    kept = rows[rows >= 0]
    assert (old[:, rows >= 0] == new[:, kept]).all()
    assert len(set(kept)) == len(kept)
    assert gone.tolist() == np.flatnonzero(rows < 0).tolist()
    assert not {*map(tuple, old.T[gone])} & {*map(tuple, np.delete(new, kept, 1).T)}
    assert [n for n in kept if n not in differ] == sorted({*range(new.shape[1])} - {*differ})
