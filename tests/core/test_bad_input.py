"""Bad input gets one message with the cause and the remedy, and nothing is lost."""

import os
import re
import socket

import pytest
from rasterio import Affine

from patchmill import core
from support.inputs import CRS, box, lon_lat_box, noise, write_raster, write_vectors
from support.running import all_bytes, make, patchmill, write_recipe

KINDS = {"path": "buildings.geojson", "label_field": "kind"}
CASES = {
    "labels miss": (
        {"labels": {"path": "far.gpkg"}},
        r"miss the imagery.*x 509000 to 509010.*Imagery: x 500000 to 500200",
    ),
    "area misses": (
        {"region": lon_lat_box(9000, 0, 9100, 50)},
        r"area misses rgb.tif.*Area:.*Imagery:",
    ),
    "raster without crs": ({"imagery": "no_crs.tif"}, r"no_crs.tif has no CRS.*imagery.crs"),
    "labels without crs": (
        {"labels": {"path": "no_crs.shp"}},
        r"no_crs.shp has no CRS.*labels.crs",
    ),
    "annotated area without crs": (
        {"labels": KINDS | {"annotated_area": "no_crs.shp"}},
        r"no_crs.shp has no CRS. Save the file with its true CRS\.$",
    ),
    "split polygons in another crs": (
        {"split": {"path": "metres.geojson"}},
        r"do not fit its CRS.*Save the file with its true CRS\.$",
    ),
    "words as measurements": (
        {"task": "regression", "labels": {"files": [KINDS]}},
        r"in 'kind', which is not a number",
    ),
    "metres as degrees": (
        {"labels": {"path": "metres.geojson"}},
        r"do not fit its CRS.*labels.crs",
    ),
    "missing field": (
        {"labels": KINDS | {"label_field": "Kind"}},
        r"Did you mean 'kind'\? Its fields are: kind, code",
    ),
    "missing file": ({"labels": {"path": "nowhere.gpkg"}}, r"nowhere.gpkg does not exist"),
    "several layers": ({"labels": {"path": "two.gpkg"}}, r"several layers: a, b. Choose one"),
    "lines alone": ({"labels": {"path": "roads.geojson"}}, r"have no width.*labels.buffer.line"),
    "no such class": (
        {"labels": KINDS | {"classes": {"lake": 1}}},
        r"values in the labels are: house, shed, tree",
    ),
    "misspelt key": (
        {"sampler": {"strid": 3}},
        r"sampler: unknown key 'strid'. Did you mean 'stride'",
    ),
    "misspelt choice": (
        {"split": {"strategy": "spacial"}},
        r"split.strategy.*Did you mean 'spatial'",
    ),
    "out of range": ({"sampler": {"min_label_ratio": 10}}, r"a number from 0 to 1, but got 10"),
    "not a raster": ({"imagery": "buildings.geojson"}, r"cannot be opened as a raster"),
    "truncated": ({"imagery": "cut.tif"}, r"cut.tif cannot be read.*truncated"),
    "truncated deflate": (
        {"imagery": "cut_deflate.tif"},
        r"cut_deflate.tif cannot be read.*truncated",
    ),
    "no such band": (
        {"imagery": {"path": "rgb.tif", "bands": [4]}},
        r"band 4, but rgb.tif has only 3",
    ),
    "16 bits as png": (
        {"imagery": "six.tif", "writer": {"image_format": "png"}},
        r"choose 1 or 3 bands and set imagery.stretch",
    ),
    "filters": ({"sampler": {"min_label_ratio": 1}}, r"No patch is left.*min_label_ratio: 35"),
    "too small": (
        {"sampler": {"patch_size": 999, "edge_strategy": "drop"}},
        r"200 x 150 pixels, too small",
    ),
    "measurements as classes": (
        {"labels": {"type": "raster", "path": "height.tif"}},
        r"not a class raster.*regression",
    ),
}


@pytest.fixture
def bad_files(here):
    write_vectors(here / "far.gpkg", [box(9000, 0, 9010, 10)])
    write_vectors(here / "metres.geojson", [box(0, 0, 9, 9)], "EPSG:4326", split=["test"])
    write_vectors(here / "no_crs.shp", [box(0, 0, 9, 9)])
    (here / "no_crs.prj").unlink()
    for layer in "ab":
        write_vectors(here / "two.gpkg", [box(0, 0, 9, 9)], layer=layer)
    write_raster(here / "no_crs.tif", noise(), crs=None)
    for name, options in (("cut.tif", {}), ("cut_deflate.tif", {"compress": "deflate"})):
        path = write_raster(here / name, noise(), **options)
        path.write_bytes(path.read_bytes()[:60_000])
    return here


@pytest.mark.parametrize("name", CASES)
def test_message_names_cause_and_remedy(bad_files, name):
    changes, message = CASES[name]
    with pytest.raises(core.PatchmillError, match=re.compile(message, re.DOTALL)):
        make(bad_files, **{"imagery": "rgb.tif", "labels": KINDS} | changes)
    assert name.startswith("truncated") or not (bad_files / "out").exists()


def test_suggested_remedies_work(bad_files):
    imagery, labels = {"path": "no_crs.tif", "crs": CRS}, {"path": "metres.geojson", "crs": CRS}
    assert make(bad_files, "a", imagery=imagery, labels=labels).patches == 35
    assert (
        make(bad_files, "b", imagery="rgb.tif", labels={"path": "two.gpkg|layername=b"}).patches
        == 35
    )
    with pytest.raises(core.InputError):
        make(bad_files, "c", imagery="cut.tif")
    write_raster(bad_files / "cut.tif", noise())
    assert make(bad_files, "c", imagery="cut.tif").patches == 35


@pytest.mark.parametrize(
    ("name", "patches"), [("labels miss", 35), ("filters", 0), ("too small", 0)]
)
def test_allow_empty_accepts_an_empty_result(bad_files, name, patches):
    recipe = write_recipe(
        bad_files, {"imagery": "rgb.tif", "labels": KINDS, "split": {}} | CASES[name][0]
    )
    assert patchmill("generate", recipe, code=1).startswith("Error: ")
    assert "Patches" in patchmill("generate", recipe, "--allow-empty", "--dry-run")
    assert f"{patches} patches in" in patchmill("generate", recipe, "--allow-empty")
    patchmill("verify", "--deep", bad_files / "out")


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["thesis.docx", "manifest.json", "Images/patch_0000000.png"])
def test_folder_with_other_files_is_left_alone(here, name, overwrite):
    (here / "out" / name).parent.mkdir(parents=True)
    (here / "out" / name).write_text('{"name": "mine"}')
    with pytest.raises(core.DatasetError, match=r"not a dataset|not the manifest"):
        make(here, imagery="rgb.tif", overwrite=overwrite)
    assert all_bytes(here / "out") == {name: b'{"name": "mine"}'}


def test_unreachable_datum_grid_is_an_error_and_not_an_empty_mask(tmp_path):
    utah = Affine(30, 0, 312_405, 0, -30, 4_134_585)
    write_raster(tmp_path / "a.tif", noise(), utah, "EPSG:32612")
    write_raster(tmp_path / "b.tif", noise(1) % 3, utah * Affine.scale(1.1), "EPSG:26912")
    recipe = write_recipe(
        tmp_path, {"imagery": "a.tif", "labels": {"type": "raster", "path": "b.tif"}}
    )
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        online = os.environ | {
            "PROJ_NETWORK": "ON",
            "PROJ_NETWORK_ENDPOINT": f"http://127.0.0.1:{refusing.getsockname()[1]}",
            "PROJ_USER_WRITABLE_DIRECTORY": str(tmp_path),
            "no_proxy": "127.0.0.1",
        }
        assert "PROJ_NETWORK=OFF" in patchmill("generate", recipe, code=1, env=online)
