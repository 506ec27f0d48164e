"""Request files, as people write them."""

import json

import pytest
import yaml

import live
from patchmill import core
from patchmill.core.catalog.registry import PROVIDERS

TEXT = """\
version: 1
provider: planetary_computer
sensors: [landsat]
aoi: {upper_left: [-122.3, 44.3], lower_right: [-122.2, 44.2]}
time: {start_date: 2023-06-01, end_date: 2023-08-31, season: {start: 06-15, end: 08-15}}
temporal_mode: scene
output: {dir: données, bands: [red, nir]}
"""


def load(folder, content, name="request.yaml"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return core.load_request(folder / name)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("2023-06-01", "'2023/6/1'").replace("06-15", "6-15"),
        TEXT.replace("[landsat]", "Landsat").replace("[red, nir]", "[Red, NIR]"),
        TEXT.replace("[landsat]", "[{name: landsat}]") + "filters:\ngrid:\nprovider_options: {}\n",
    ],
)
def test_other_spellings_give_the_same_request(tmp_path, content):
    assert load(tmp_path, content) == load(tmp_path, TEXT)


def test_json_with_bom_and_tabs_is_read(tmp_path):
    text = json.dumps(yaml.safe_load(TEXT), indent="\t", default=str)
    assert load(tmp_path, text.encode("utf-8-sig"), "request.json") == load(tmp_path, TEXT)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1\n", "", "add `version: 1`"),
        ("output:", "provider_options: {gee_project: p}\noutput:", "no use for gee_project"),
        ("planetary_computer", "glad_ard", "lacks DataLoader's provider glad_ard"),
        ("planetary_computer", "usgs_m2m", "lacks DataLoader's provider usgs_m2m"),
        ("planetary_computer", "cdse", "cdse has only sentinel2"),
        ("planetary_computer", "stac", "needs a stac_url and a collection"),
        ("temporal_mode", "temporal_mod", "Did you mean 'temporal_mode'"),
        ("[-122.3, 44.3]", "[44.3, -122.3]", "latitude"),
        ("44.3", "44.1", "north and west"),
        ("2023-06-01", "01/06/2023", "a date like 2023-08-31"),
        ("2023-06-01", "2023-09-01", "must not be after it"),
        ("06-15", "02-30", "a month and day"),
        ("red,", "rededge1,", "landsat has no rededge1"),
        ("bands:", "encoding: native, indices: [ndvi], bands:", "indices need the encoding"),
        ("[landsat]", "[{name: landsat, processing_version_policy: 'pinned:05.00'}]", "to pin"),
        (
            "output:",
            "provider_options: {stac_url: 'https://a.invalid/?key=k'}\noutput:",
            "cannot hold a query",
        ),
    ],
)
def test_a_bad_request_names_the_cause(tmp_path, old, new, message):
    with pytest.raises(core.RecipeError, match=message):
        load(tmp_path, TEXT.replace(old, new))


def test_the_live_checks_are_valid_requests_and_cover_every_provider(tmp_path):
    requests = [live.request(tmp_path, *check[:3]) for check in live.CHECKS]
    assert {request.provider for request in requests} == set(PROVIDERS) - {"local"}
