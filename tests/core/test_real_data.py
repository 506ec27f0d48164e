"""Real imagery and labels, compared with their publishers' reference results where those exist."""

import csv

import numpy as np
import pytest
import rasterio
import shapely
from pycocotools.coco import COCO
from pyogrio import raw
from rasterio import Affine
from rasterio.features import rasterize

from patchmill import core
from patchmill.core.host import Host
from patchmill.core.inspect.verify import verify
from support.inputs import in_crs
from support.running import make, manifest


@pytest.fixture
def cut(data, tmp_path):
    """Return a function that makes and verifies a dataset. Paths start in the data folder."""
    for case in data.iterdir():
        (tmp_path / case.name).symlink_to(case)

    def run(size=128, **keys):
        outcome = make(tmp_path, sampler={"patch_size": size}, split={}, **keys)
        verify(outcome.folder, Host(), deep=True, checksums=False)
        return outcome

    return run


@pytest.mark.parametrize(
    ("imagery", "labels"),
    [
        ("kampala/ortho_jpeg.tif", "kampala/buildings.geojson"),
        ("kampala/ortho_rgba.tif", "awkward/kampala_buildings.kmz"),
        ("atlanta/pan.tif", "atlanta/buildings.geojson"),
        ("raleigh/landsat_multiband.tif", "raleigh/landsat96_polygons.shp"),
        ("ard/landsat_albers.tif", "ard/fields.gpkg"),
        ("awkward/osbs_rotated.tif", "awkward/osbs_circles.gpkg"),
    ],
)
def test_masks_match_gdal_rasterize(cut, data, imagery, labels):
    meta, _, wkb, _ = raw.read(data / labels, force_2d=True)
    with rasterio.open(data / imagery) as dataset:
        shapes, has_imagery = (
            in_crs(shapely.from_wkb(wkb), dataset.crs, meta["crs"]),
            dataset.dataset_mask() > 0,
        )
    outcome, labelled = cut(256, imagery=imagery, labels={"path": labels}), 0
    for item, entry in zip(
        core.open_dataset(outcome.folder), manifest(outcome.folder)["patches"], strict=True
    ):
        valid = has_imagery[entry["row"] :, entry["col"] :][:256, :256]
        burned = rasterize(shapes, valid.shape, transform=Affine(*item["transform"]))
        np.testing.assert_array_equal(
            item["target"][: len(valid), : valid.shape[1]], np.where(valid, burned, 255)
        )
        labelled += burned.sum()
    assert labelled > 1000


@pytest.mark.parametrize("name", ["nodata_collar", "geostationary", "bgra_uint16", "south_up"])
def test_unusual_rasters_keep_their_pixels(cut, data, name):
    outcome = cut(imagery=f"awkward/{name}.tif")
    entry, item = manifest(outcome.folder)["patches"][0], core.open_dataset(outcome.folder)[0]
    with rasterio.open(data / f"awkward/{name}.tif") as dataset:
        colours = dataset.read()[:3]  # without a transparency mask
    expected = colours[:, entry["row"] :, entry["col"] :][:, :128, :128]
    np.testing.assert_array_equal(
        item["image"][:, : expected.shape[1], : expected.shape[2]], expected
    )


@pytest.mark.parametrize(
    ("imagery", "labels", "message"),
    [
        ("awkward/rotated_complex_sar.tif", None, "complex numbers"),
        ("ard/landsat_albers.tif", {"path": "ard/fields_wrong_crs.geojson"}, "do not fit its CRS"),
        ("atlanta/pan.tif", {"path": "awkward/multisurface.zip"}, "miss the imagery"),
        ("swellendam/south.tif", {"path": "swellendam/osm.gpkg"}, "several layers"),
    ],
)
def test_unusable_input_is_rejected_with_its_reason(cut, imagery, labels, message):
    with pytest.raises(core.PatchmillError, match=message):
        cut(imagery=imagery, labels=labels)


def test_shapefile_in_windows_1252_is_decoded(cut):
    labels = {"path": "awkward/raleigh_cp1252.shp", "label_field": "classe"}
    outcome = cut(imagery="raleigh/landsat_multiband.tif", labels=labels)
    assert {"forêt", "bâti"} < set(core.open_dataset(outcome.folder).classes.values())


@pytest.mark.parametrize("site", ["osbs", "sjer"])
def test_neon_boxes_match_the_published_pixel_boxes(cut, data, site):
    imagery, labels = f"neon/{site}.tif", {"path": f"neon/{site}_trees.geojson"}
    folder = cut(400, task="detection", imagery=imagery, labels=labels).folder
    found = [
        a["bbox"] for path in folder.glob("annotations/*.json") for a in COCO(path).anns.values()
    ]
    with (data / f"neon/{site}_pixel_boxes.csv").open() as file:
        boxes = [
            [float(row[key]) for key in ("xmin", "ymin", "xmax", "ymax")]
            for row in csv.DictReader(file)
        ]
    assert sorted([x, y, x + w, y + h] for x, y, w, h in found) == sorted(boxes)


def test_vegas_roads_agree_with_their_reference_mask(cut, data):
    labels = {"path": "vegas/roads.geojson", "buffer": {"line": 4}}
    ours = (
        core.open_dataset(cut(1300, imagery="vegas/pan.tif", labels=labels).folder)[0]["target"]
        == 1
    )
    with rasterio.open(data / "vegas/reference_mask.tif") as dataset:
        theirs = dataset.read(1) > 0
    assert (ours & theirs).sum() / (ours | theirs).sum() > 0.995


def test_zion_takes_class_names_from_the_file(cut):
    labels, region = {"type": "raster", "path": "zion/nlcd.tif"}, {"path": "zion/park.gpkg"}
    outcome = cut(imagery="zion/landsat8_b2345.tif", labels=labels, region=region)
    assert core.open_dataset(outcome.folder).classes[4] == "Forest"
    assert all(
        set(np.unique(item["target"])) >= {4, 5} for item in core.open_dataset(outcome.folder)
    )


def test_kootenay_heights_survive_a_nodata_value_beyond_float32(cut, data):
    labels = {"type": "continuous", "path": "kootenay/chm.tif"}
    outcome = cut(287, task="regression", imagery="kootenay/ortho.tif", labels=labels)
    with rasterio.open(data / "kootenay/chm.tif") as dataset:
        expected = dataset.read(masked=True)[0].filled(np.nan).astype("float32")
    np.testing.assert_array_equal(core.open_dataset(outcome.folder)[0]["target"][:218], expected)


def test_kootenay_patch_holds_more_than_255_instances(cut):
    labels, options = (
        {"path": "kootenay/trees.gpkg", "layer": "crowns"},
        {"id_mask": True, "min_area": 1},
    )
    outcome = cut(
        287, task="instance", instance=options, imagery="kootenay/ortho.tif", labels=labels
    )
    assert len(core.open_dataset(outcome.folder)[0]["target"]["masks"]) == 891


def test_naip_pair_is_warped_to_one_grid(cut):
    sources = [{"name": name, "path": f"naip-pair/{name}.tif"} for name in ("20090818", "20170827")]
    outcome = cut(imagery=sources)
    assert "warped" in outcome.warnings[0]
    assert {v.shape for v in core.open_dataset(outcome.folder)[0]["images"].values()} == {
        (4, 128, 128)
    }


def test_swellendam_is_one_mosaic_with_roads_by_class(cut):
    labels = {
        "path": "swellendam/osm.gpkg",
        "layer": "roads",
        "label_field": "highway",
        "buffer": {"line": 8},
    }
    outcome = cut(256, imagery={"path": "swellendam/*.tif", "bands": [1, 2, 3]}, labels=labels)
    found = {
        n for entry in manifest(outcome.folder)["patches"] for n in entry["summary"]["class_pixels"]
    }
    assert len(found - {"0", "255"}) > 2
