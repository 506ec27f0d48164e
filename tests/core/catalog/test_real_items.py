"""Parsing STAC items recorded from the real catalogues."""

import re
from types import SimpleNamespace

import pytest

from patchmill.core.archive.remote_bands import integrity_record
from patchmill.core.catalog.scaling import declared_offset, declared_scale
from patchmill.core.catalog.scene import parse_scene
from patchmill.core.catalog.sensors import SENSORS
from patchmill.core.catalog.stac import Item
from support.running import patchmill, read_json
from support.server import Response

# By file: the tile, CRS, baseline and offset.
SENTINEL = {
    "cdse_sentinel-2-l2a_baseline-05.00_acquired-2020": ("36NYH", 32636, "05.00", -0.1),
    "cdse_sentinel-2-l2a_baseline-05.12": ("55WFR", 32655, "05.12", -0.1),
    "eopf_sentinel-2-l2a_baseline-05.11": ("32TNQ", 32632, "05.11", -0.1),
    "es_search-page-1_with-next-link": ("13TDE", 32613, "05.09", 0),
    "es_sentinel-2-c1-l2a_baseline-05.10": ("13TDE", 32613, "05.10", -0.1),
    "es_sentinel-2-l2a_baseline-02.14_flag-false": ("31QGB", 32631, "02.14", 0),
    "es_sentinel-2-l2a_baseline-05.09_flag-true": ("13TDE", 32613, "05.09", 0),
    "pc_search-page_with-next-link": ("19PHS", 32619, "04.00", -0.1),
    "pc_sentinel-2-l2a_baseline-02.12": ("06VVN", 32606, "02.12", 0),
    "pc_sentinel-2-l2a_baseline-04.00": ("24XWR", 32624, "04.00", -0.1),
}
# By file: the platform, CRS, path and row, and the day of processing.
LANDSAT = {
    "es_landsat-c2-l2_landsat-8": (8, 32613, "033032", "20231017"),
    "pc_landsat-c2-l2_landsat-7_rebuilt": (7, 32613, "034032", "20231125"),
    "pc_landsat-c2-l2_landsat-9": (9, 32655, "089090", "20240418"),
    "usgs_landsat-c2l2-sr_landsat-7": (7, 32610, "044033", "20210424"),
}
ARD, EMPTY = "usgs_landsat-c2l3-ba_ard-grid_geometry-null", "es_search-page-2_empty"
SENTINEL_CODES = {
    "coastal": "B01",
    "blue": "B02",
    "green": "B03",
    "red": "B04",
    "rededge1": "B05",
    "rededge2": "B06",
    "rededge3": "B07",
    "nir": "B08",
    "nir08": "B8A",
    "nir09": "B09",
    "swir1": "B11",
    "swir2": "B12",
    "scl": "SCL",
}


def record(data, name):
    return read_json(data / "stac-items" / f"{name}.json")


def scene(data, name, sensor):
    found = record(data, name)
    return parse_scene(Item(found.get("features", [found])[0]), SENSORS[sensor], {})


def test_every_recorded_item_of_a_supported_sensor_is_covered(data):
    names = {path.stem for path in data.glob("stac-items/*.json")}
    supported = {name for name in names if re.search("sentinel-2|landsat|search", name)}
    assert supported == {*SENTINEL, *LANDSAT, ARD, EMPTY}


@pytest.mark.parametrize("name", SENTINEL)
def test_sentinel_item_is_parsed(data, name):
    found, (tile, code, baseline, offset) = scene(data, name, "sentinel2"), SENTINEL[name]
    assert (found.extra["mgrs_tile"], found.crs, found.baseline) == (tile, f"EPSG:{code}", baseline)
    assert (declared_scale(found, "red"), declared_offset(found, "red")) == (0.0001, offset)
    assert found.platform_key in SENSORS["sentinel2"].platforms
    for band, band_code in SENTINEL_CODES.items():
        assert band_code in found.assets[band].href.rpartition("/")[2].upper()
    assert not any(part in found.assets["red"].href for part in ("20m", "60m"))


@pytest.mark.parametrize("name", LANDSAT)
def test_landsat_item_is_parsed(data, name):
    found, (number, code, path_and_row, processed) = scene(data, name, "landsat"), LANDSAT[name]
    assert (found.platform_key, found.crs) == (f"landsat-{number}", f"EPSG:{code}")
    assert (found.extra["wrs_path"] + found.extra["wrs_row"], found.generation_time) == (
        path_and_row,
        processed,
    )
    assert (declared_scale(found, "red"), declared_offset(found, "red")) == (2.75e-05, -0.2)
    assert [edge % 30 for edge in found.pixel_origin] == [15, 15]
    bands = ("blue", "green", "red", "nir", "swir1", "swir2")
    expected = [f"_SR_B{n}.TIF" for n in ("123457" if number == 7 else "234567")]
    assert [found.assets[band].href[-10:] for band in bands] == expected
    assert ("coastal" in found.assets, found.assets["qa_pixel"].href[-12:]) == (
        number > 7,
        "QA_PIXEL.TIF",
    )


def test_ard_item_without_geometry_gets_its_tile_outline(data):
    found = scene(data, ARD, "landsat")
    assert (found.ard_tile.name, found.platform, str(found.date)) == (
        "h002v012",
        "landsat-7",
        "2015-01-01",
    )
    assert found.ard_tile.grid.transform == found.transform
    assert found.footprint.bounds == found.ard_tile.outline.bounds


@pytest.mark.parametrize(
    "name", ["es_search-page-1_with-next-link", "pc_search-page_with-next-link"]
)
def test_next_links_of_recorded_pages_are_followed(data, stac, name):
    page = record(data, name)
    (link,) = (link for link in page["links"] if link["rel"] == "next")
    link["href"] = f"{stac.stub_catalogue}/search"
    stac.fail("search", Response(200, page), 1)
    stac.fail("search", Response(200, record(data, EMPTY)))
    west, south, east, north = page["features"][0]["bbox"]
    area = {"upper_left": [west, north], "lower_right": [east, south]}
    request = stac.request(aoi=area, provider_options={"stac_url": stac.stub_catalogue})
    assert "on 1 date" in patchmill("scenes", "plan", request)
    assert [request.json for request in stac.log[1:]] == [link["body"]]


def test_scene_with_zarr_bands_is_filtered_with_a_reason(data, stac):
    stac.items.append(record(data, "eopf_sentinel-2-l2a_baseline-05.11"))
    options = {
        "stac_url": stac.stub_catalogue,
        "collection": "sentinel-2-l2a",
        "files_url": stac.url,
    }
    area = {"upper_left": [9.5, 44.6], "lower_right": [9.6, 44.5]}
    request = stac.request(
        provider="stac", provider_options=options, aoi=area, time={"years": [2025]}
    )
    assert "its bands are Zarr" in patchmill("scenes", "run", request, code=2)


def test_the_hashes_of_a_row_are_named_in_the_same_order_in_every_process():
    hashes = ["sha512", "md5", "sha3_512", "sha256", "sha3_256", "md5"]
    bands = [SimpleNamespace(file=SimpleNamespace(verified_with=name)) for name in hashes]
    method = integrity_record(bands)["sourceIntegrity"]["method"]
    assert method == "file:checksum md5, sha256, sha3_256, sha3_512, sha512"
