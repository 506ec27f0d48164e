"""From features and class rasters to masks."""

import shutil

import numpy as np
import pytest
import rasterio
import shapely
from pyogrio import raw
from rasterio import Affine
from rasterio.features import rasterize

from patchmill import core
from patchmill.core.errors import CancelledError
from patchmill.core.grid import Grid
from patchmill.core.host import Host, VectorRef
from patchmill.core.labels.label_set import LabelContext
from patchmill.core.labels.layer import ProjectedLayer
from patchmill.core.labels.settings import LabelLayer, LabelRequirements
from patchmill.core.report import Report
from patchmill.core.vector import geometry
from patchmill.core.vector.files import read_file
from support.inputs import (
    CRS,
    HEIGHT,
    TRANSFORM,
    WIDTH,
    box,
    buildings,
    in_crs,
    noise,
    on_map,
    write_raster,
    write_vectors,
)
from support.running import all_bytes, make, manifest

CATEGORIES = """<PAMDataset><PAMRasterBand band="1"><CategoryNames>
<Category/><Category>Water</Category><Category/><Category>Forêt, dense</Category>
</CategoryNames></PAMRasterBand></PAMDataset>"""


def mask_of(folder, labels, imagery="rgb.tif", **keys):
    """Return the whole image's mask, and the outcome."""
    outcome = make(folder, imagery=imagery, labels=labels, sampler={"patch_size": WIDTH}, **keys)
    return core.open_dataset(outcome.folder)[0]["target"][:HEIGHT], outcome


def class_map(outcome):
    return manifest(outcome.folder)["target"]["class_map"]


def three_boxes(folder, *kinds):
    """Three boxes along row 5. Neighbours overlap at columns 15 and 25."""
    write_vectors(folder / "a.gpkg", [box(x, 0, x + 20, 10) for x in (0, 10, 20)], kind=kinds)
    return {"path": "a.gpkg", "label_field": "kind"}


@pytest.mark.parametrize("name", ["a.gpkg", "A.SHP", "a.fgb", "a.geojson"])
def test_labels_in_imagery_crs_are_not_reprojected(here, name):
    snapped = [shapely.set_precision(shape, 0.5) for shape in buildings(60, seed=5)]
    shapes = on_map([shapely.force_3d(shape, 9) for shape in snapped if not shape.is_empty])
    write_vectors(here / name.lower(), shapes)
    for path in here.glob("a.*") if name.isupper() else ():
        path.rename(path.with_name(path.name.upper()))
    mask, _ = mask_of(here, {"path": name})
    np.testing.assert_array_equal(mask, rasterize(shapes, (HEIGHT, WIDTH), transform=TRANSFORM))


def test_unusable_features_are_counted_and_skipped(here):
    bow_tie = on_map(shapely.Polygon([(0.2, 0), (20.2, 20), (20.2, 0), (0.2, 20)]))
    mixed = shapely.GeometryCollection([box(50, 50, 60, 60), on_map(shapely.Point(3, 3))])
    line = on_map(shapely.LineString([(0, 0), (9, 9)]))
    shapes = [bow_tie, None, mixed, line, box(900, 0, 910, 9), box(70, 70, 70.3, 70.3)]
    write_vectors(here / "a.gpkg", shapes)

    mask, outcome = mask_of(here, {"path": "a.gpkg", "without_width": "skip"})

    expected = rasterize([bow_tie, mixed.geoms[0]], (HEIGHT, WIDTH), transform=TRANSFORM)
    np.testing.assert_array_equal(mask, expected)
    assert outcome.skipped == {
        "features_without_geometry": 1,
        "features_without_width": 2,
        "features_off_imagery": 1,
        "features_self_crossing": 1,
        "features_under_a_pixel": 1,
    }
    assert any("polygons" in line and "a.gpkg feature 1" in line for line in outcome.lines)


def test_a_value_called_background_is_the_background(here):
    mask, outcome = mask_of(here, three_boxes(here, "roof", "Background", "yard"))
    assert (class_map(outcome), mask[5, 5:40:10].tolist()) == ({"roof": 1, "yard": 2}, [1, 0, 2, 2])


def test_differently_formatted_numbers_are_one_class(here):
    mask, outcome = mask_of(here, three_boxes(here, "3", " 3.0 ", "7"))
    assert (class_map(outcome), mask[5, 5:40:10].tolist()) == ({"3": 3, "7": 7}, [3, 3, 7, 7])


def test_class_names_are_unicode_normalised(here):
    _, outcome = mask_of(here, three_boxes(here, "forêt", "fore\u0302t", "pré"))
    assert class_map(outcome) == {"forêt": 1, "pré": 2}


def test_values_merge_under_a_chosen_name(here):
    classes = {"house": "building", "shed": "building", "oak": {"id": 9, "name": "tree"}}
    mask, outcome = mask_of(here, three_boxes(here, "house", "shed", "oak") | {"classes": classes})
    assert (class_map(outcome), mask[5, 5:40:10].tolist()) == (
        {"building": 1, "tree": 9},
        [1, 1, 9, 9],
    )


@pytest.mark.parametrize(
    ("priority", "row"), [([], [1, 2, 3, 3]), (["a", "b"], [1, 1, 2, 3]), (["b"], [1, 2, 2, 3])]
)
def test_priority_decides_overlaps(here, priority, row):
    mask, _ = mask_of(here, three_boxes(here, "a", "b", "c") | {"priority": priority})
    assert mask[5, 5:40:10].tolist() == row


@pytest.mark.parametrize(
    ("unmapped", "row"), [("background", [1, 1, 0, 0, 0]), ("ignore", [1, 1, 255, 255, 0])]
)
def test_unmapped_setting_decides_features_without_a_listed_class(here, unmapped, row):
    labels = three_boxes(here, "a", None, "c") | {"classes": {"a": 1}, "unmapped": unmapped}
    mask, outcome = mask_of(here, labels)
    assert mask[5, 5:50:10].tolist() == row
    assert outcome.skipped == {"features_without_class": 1, "features_of_other_classes": 1}


def test_annotated_area_features_ignores_other_pixels(here):
    labels = three_boxes(here, "a", "b", "c") | {"annotated_area": "features"}
    outcome = make(here, imagery="rgb.tif", labels=labels, sampler={"drop_unannotated": True})
    assert (outcome.patches, outcome.skipped) == (2, {"patches_unannotated": 33})
    assert set(np.unique(core.open_dataset(outcome.folder)[0]["target"])) == {1, 2, 3, 255}


@pytest.mark.parametrize(
    ("crs", "transform", "metres"),
    [
        ("EPSG:32631", TRANSFORM, (1, 1)),
        ("EPSG:2263", Affine(3, 0, 990_000, 0, -3, 210_000), (0.9144, 0.9144)),
        ("EPSG:4326", Affine(1e-5, 0, 10, 0, -1e-5, 60), (0.558, 1.114)),
        ("EPSG:3857", Affine(2, 0, 1e6, 0, -2, 8.4e6), (1.0025, 1.0008)),
    ],
)
def test_widths_are_metres_on_the_ground(tmp_path, crs, transform, metres):
    path = write_raster(tmp_path / "a.tif", noise(), transform, crs)
    lines = [shapely.LineString([(-9, 30), (300, 30)]), shapely.LineString([(150, 60), (150, 300)])]
    shapes = on_map([*lines, shapely.Point(60, 100)], transform)
    write_vectors(tmp_path / "a.gpkg", shapes, crs, width=[np.nan, 12.0, np.nan])

    mask, _ = mask_of(
        tmp_path, {"path": "a.gpkg", "buffer": {"line": 20, "point": 30, "field": "width"}}, path
    )

    assert mask[:60, 100].sum() * metres[1] == pytest.approx(20, abs=1.2)
    assert mask[140, 100:].sum() * metres[0] == pytest.approx(12, abs=1.2)
    assert mask[70:, :100].sum() * np.prod(metres) == pytest.approx(np.pi * 15**2, rel=0.02)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_class_names_come_from_raster_categories(here, dtype):
    values = (noise(1)[0] % 5).astype(dtype)
    write_raster(here / "a.tif", values, nodata=4)
    (here / "a.tif.aux.xml").write_text(CATEGORIES, "utf-8")
    mask, outcome = mask_of(here, {"type": "raster", "path": "a.tif"})
    np.testing.assert_array_equal(mask, np.where(values == 4, 255, values))
    assert class_map(outcome) == {"Water": 1, "value_2": 2, "Forêt, dense": 3}


def test_a_class_raster_in_another_crs_is_sampled_at_each_pixel_centre(here):
    west, south, east, north = in_crs(box(-9, -9, 220, 170), "EPSG:4326").bounds
    theirs = rasterio.transform.from_bounds(west, south, east, north, 61, 47)
    values = noise(1, shape=(47, 61))[0] % 7 + 1
    write_raster(here / "a.tif", values, theirs, "EPSG:4326")

    mask, _ = mask_of(here, {"type": "raster", "path": "a.tif"})

    centres = shapely.points(np.indices((HEIGHT, WIDTH))[::-1].reshape(2, -1).T + 0.5)
    cols, rows = ~theirs * shapely.get_coordinates(in_crs(on_map(centres), "EPSG:4326")).T
    np.testing.assert_array_equal(mask.ravel(), values[rows.astype(int), cols.astype(int)])


def test_features_mode_centres_a_patch_on_each_feature(here):
    places = [(50.5, 60.5), (150.5, 100.5), (2.5, 148.5)]
    write_vectors(here / "a.gpkg", on_map(shapely.points(places)))
    labels = {"path": "a.gpkg", "buffer": {"point": 3}}
    outcome = make(
        here, imagery="rgb.tif", labels=labels, sampler={"mode": "features", "patch_size": 33}
    )
    entries = manifest(outcome.folder)["patches"]
    assert [(e["row"], e["col"]) for e in entries] == [(44, 34), (84, 134), (117, 0)]


def test_dataset_has_a_label_snapshot_and_a_reproducible_recipe(here):
    outcome = make(here, imagery="rgb.tif", labels=three_boxes(here, "a", "b", "c"), split={})
    before = all_bytes(outcome.folder)

    _, _, wkb, (names, numbers, _, ids, _) = raw.read(outcome.folder / "snapshot/labels.gpkg")
    assert (names.tolist(), numbers.tolist(), ids.tolist()) == (
        ["a", "b", "c"],
        [1, 2, 3],
        [1, 2, 3],
    )
    assert shapely.from_wkb(wkb[1]).equals(box(10, 0, 30, 10))
    core.generate(core.load_recipe(outcome.folder / "recipe.yaml"), overwrite=True)
    assert all_bytes(outcome.folder) == before


def test_a_feature_is_skipped_for_one_reason_only(here):
    write_vectors(here / "a.gpkg", [box(0, 0, 9, 9), box(900, 0, 909, 9)], kind=["a", None])
    assert mask_of(here, {"path": "a.gpkg", "label_field": "kind"})[1].skipped == {
        "features_off_imagery": 1
    }


def test_undeclared_utf_8_shapefile_needs_an_encoding(here):
    write_vectors(here / "a.shp", [box(0, 0, 9, 9)], kind=["forêt"])
    (here / "a.cpg").unlink()
    labels = {"path": "a.shp", "label_field": "kind"}
    with pytest.raises(core.InputError, match="wrong text encoding"):
        mask_of(here, labels)
    assert class_map(mask_of(here, labels | {"encoding": "utf-8"})[1]) == {"forêt": 1}


def test_more_classes_than_a_mask_holds_are_refused_and_never_wrap(here):
    shapes = [box(n % 50 * 4, n // 50 * 4, n % 50 * 4 + 3, n // 50 * 4 + 3) for n in range(300)]
    write_vectors(here / "a.gpkg", shapes, kind=[f"crop {n}" for n in range(300)])
    with pytest.raises(core.PatchmillError, match="255"):
        mask_of(here, {"path": "a.gpkg", "label_field": "kind"})


@pytest.mark.parametrize("kinds", [("pine", "oak", "ash"), ("1000", "256", "7")])
def test_class_ids_do_not_depend_on_the_order_of_features(here, kinds):
    tables = []
    for order in (kinds, kinds[::-1]):
        mask, outcome = mask_of(here, three_boxes(here, *order), overwrite=True)
        tables.append(class_map(outcome))
        assert mask[5, 5:30:10].tolist() == [tables[-1][kind] for kind in order]
    assert tables[0] == tables[1]
    assert len(set(tables[0].values()) - {0}) == 3


@pytest.mark.parametrize("name", ["done!/a", "v1!/v2!/a!b", "a;b"])
@pytest.mark.parametrize("suffix", [".geojson", ".shp", ".gpkg", ".zip"])
def test_special_characters_in_a_path_are_literal(tmp_path, name, suffix):
    (plain := tmp_path / "plain").mkdir()
    write_vectors(plain / f"a{suffix.replace('zip', 'shp')}", [box(0, 0, 9, 9)], kind=[True])
    if suffix == ".zip":
        shutil.move(shutil.make_archive(tmp_path / "a", "zip", plain), plain)
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    for file in plain.iterdir():
        shutil.copy(file, tmp_path / f"{name}{file.suffix}")
    found = read_file(VectorRef(tmp_path / f"{name}{suffix}"), ["kind"])
    expected = read_file(VectorRef(plain / f"a{suffix}"), ["kind"])
    assert (found.crs, found.wkb, found.columns) == (CRS, expected.wkb, expected.columns)


@pytest.mark.parametrize("stage", ["parse_wkb", "has_valid_coordinates"])
def test_cancelling_stops_between_the_stages_of_projecting(here, monkeypatch, stage):
    host, original = Host(), getattr(geometry, stage)

    def cancel_during(*arguments):
        monkeypatch.setattr(host, "is_cancelled", lambda: True)
        return original(*arguments)

    monkeypatch.setattr(geometry, stage, cancel_during)
    context = LabelContext(Grid(CRS, TRANSFORM[:6], 9, 9), LabelRequirements(), host, Report())
    with pytest.raises(CancelledError):
        ProjectedLayer(LabelLayer(path=VectorRef(here / "buildings.geojson")), context)
