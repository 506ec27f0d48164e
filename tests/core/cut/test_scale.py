"""The shortcuts for huge and complex inputs change no result."""

import numpy as np
import pytest
import shapely

from patchmill.core.labels import rasterize
from patchmill.core.tasks.base import Task
from support.inputs import CRS, TRANSFORM, box, on_map, write_vectors
from support.running import all_bytes, make, manifest, read_json

SIDE = 200_000


@pytest.mark.parametrize(
    "keys",
    [
        {"sampler": {"min_label_ratio": 0.01, "max_empty_ratio": 0.5}},
        {"sampler": {"drop_unannotated": True}, "labels": {"annotated_area": "few.geojson"}},
        {"task": "classification"},
        {"task": "detection", "sampler": {"min_label_ratio": 0.01}},
        {"task": "instance", "labels": {"annotated_area": "few.geojson"}},
    ],
)
def test_dropping_unlabelled_patches_at_once_equals_filtering_each(here, monkeypatch, keys):
    write_vectors(here / "few.geojson", [box(10, 10, 70, 70), box(180, 140, 200, 150)])
    keys |= {"imagery": {"path": "rgb.tif", "chunk_rows": 16}}
    keys["labels"] = keys.get("labels", {}) | {"path": "few.geojson"}
    keys["sampler"] = keys.get("sampler", {}) | {"patch_size": 16}
    quick = make(here, "quick", **keys)
    monkeypatch.setattr(Task, "is_uniform", False)
    slow = make(here, "slow", **keys)
    assert quick.skipped == slow.skipped != {}
    assert manifest(quick.folder)["patches"] == manifest(slow.folder)["patches"]
    assert all_bytes(quick.folder).keys() == all_bytes(slow.folder).keys()


def test_work_in_a_huge_mosaic_depends_on_the_labelled_area(here, monkeypatch):
    (here / "vast.vrt").write_text(
        f'<VRTDataset rasterXSize="{SIDE}" rasterYSize="{SIDE}"><SRS>{CRS}</SRS><GeoTransform>'
        f'{str(TRANSFORM.to_gdal())[1:-1]}</GeoTransform><VRTRasterBand dataType="Byte" band="1">'
        '<SimpleSource><SourceFilename relativeToVRT="1">rgb.tif</SourceFilename></SimpleSource>'
        "</VRTRasterBand></VRTDataset>"
    )
    write_vectors(here / "few.geojson", [box(n, n, n + 90, n + 90) for n in (0, 102_400)])
    rasterized, original = [], rasterize.rasterize_windows
    monkeypatch.setattr(
        rasterize, "rasterize_windows", lambda *a, **k: rasterized.extend(a[1]) or original(*a, **k)
    )
    sampler = {"patch_size": 256, "min_label_ratio": 0.01, "edge_strategy": "drop"}
    imagery = {"path": "vast.vrt", "nodata": "nan"}  # its empty part is no collar
    outcome = make(here, imagery=imagery, labels={"path": "few.geojson"}, sampler=sampler)
    assert (outcome.patches, sum(outcome.skipped.values())) == (2, 781**2 - 2)
    assert len(rasterized) < 781**2 / 100


def test_boxes_of_a_complex_polygon_are_exact(here):
    turn = np.linspace(0, 2 * np.pi, 9000)
    radius = 50 + 12 * np.sin(7 * turn) + np.sin(700 * turn)
    lake = shapely.Polygon(
        np.column_stack([radius * np.cos(turn) + 90, radius * np.sin(turn) + 70])
    )
    write_vectors(here / "lake.gpkg", on_map([lake]))
    keys = {"task": "detection", "detection": {"min_visible": 0, "min_box_pixels": 0}}
    folder = make(here, imagery="rgb.tif", labels={"path": "lake.gpkg"}, **keys).folder
    found = read_json(folder / "annotations/instances_all.json")["annotations"]
    corners = ((entry["col"], entry["row"]) for entry in manifest(folder)["patches"])
    parts = (shapely.box(x, y, x + 32, y + 32).intersection(lake) for x, y in corners)
    areas = [part.area for part in parts if part.area]
    assert [annotation["area"] for annotation in found] == pytest.approx(areas, abs=1e-3)
