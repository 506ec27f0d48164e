"""Damaged files and replies get one of our errors: never a traceback, and never a hang."""

import json
import shutil
from itertools import count

import pytest
import yaml

from patchmill import core
from patchmill.core.archive.plan import check_request, plan_fetch
from patchmill.core.archive.reader import scene_statuses, status_lines
from patchmill.core.audit.run import Audit
from patchmill.core.host import Host
from patchmill.core.inspect.describe import info_lines, write_card, write_stats
from patchmill.core.inspect.verify import verify
from patchmill.core.review.decide import review
from patchmill.core.review.resplit import resplit
from patchmill.core.splits.settings import SplitSettings
from support.damage import assert_only_clear_errors, damaged
from support.inputs import CRS, lon_lat_box
from support.running import make, read_json, write_recipe
from support.scenes import corners, degree_box, pixels, sentinel
from support.server import Response

LOCAL = {
    "task": "detection",
    "region": lon_lat_box(0, 0, 120, 60),
    "imagery": {"type": "geotiff", "path": "rgb.tif", "bands": [1, 2, 3], "nodata": 0, "crs": CRS},
    "grid": {"crs": CRS, "resolution": 1},
    "labels": {"path": "buildings.geojson", "label_field": "kind", "classes": {"house": 1}},
    "sampler": {"patch_size": 64, "stride": 64, "random_seed": 1, "background_ratio": 0.9},
    "writer": {"staging_dir": "out", "image_format": "png"},
    "split": {"strategy": "balanced", "test_ratio": 0.2, "seed": 1, "block_size": 64, "gap": 0},
}
CLOSED_PORT = "http://127.0.0.1:1"
WEB = {
    "region": lon_lat_box(0, 0, 120, 60),
    "imagery": [
        {"name": "a", "type": "xyz", "zoom": 18, "url_template": CLOSED_PORT + "/{z}/{x}/{y}.png"},
        {"name": "b", "type": "geotiff", "path": f"{CLOSED_PORT}/a.tif"},
        {
            "name": "c",
            "type": "stac_cog",
            "search": {"catalog": CLOSED_PORT, "datetime": "2023-06-01"},
        },
        {"name": "d", "type": "archive", "path": "scenes", "start": "2023-06-01"},
    ],
    "labels": {
        "osm": {"classes": [{"name": "a", "tags": {"b": "*"}}], "overpass_url": CLOSED_PORT}
    },
    "sampler": {"patch_size": 64},
    "writer": {"staging_dir": "out"},
}
AREA = corners(pixels(10, 10, 50, 50))
REQUEST = {
    "version": 1,
    "provider": "aws_earth_search",
    "sensors": [{"name": "sentinel2", "processing_version_policy": "pinned:05.00"}],
    "aoi": AREA,
    "time": {
        "start_date": "2023-06-01",
        "end_date": "2023-08-31",
        "season": {"start": "06-15", "end": "08-15"},
    },
    "filters": {"max_cloud_percent": 20, "scenes": ["a"]},
    "grid": {"crs": "EPSG:32633", "resolution_m": 20},
    "output": {"dir": "scenes", "bands": ["red"]},
    "provider_options": {"stac_url": CLOSED_PORT},
}


def saved(path, content):
    path.write_bytes(content)
    return path


def apply_to_clean_copy(folder, name, cases):
    """For each case, restore the folder and replace one file with the damaged content."""
    clean = shutil.copytree(folder, folder.with_name("clean"))
    for description, content in cases:
        shutil.rmtree(folder)
        shutil.copytree(clean, folder)
        yield description, saved(folder / name, content)


def test_damaged_recipe(here):
    def run(content):
        shutil.rmtree(here / "out", ignore_errors=True)
        core.generate(core.load_recipe(saved(here / "recipe.yaml", content)))

    run(yaml.safe_dump(LOCAL).encode())
    assert_only_clear_errors(damaged(LOCAL, 100, yaml.safe_dump), run)


@pytest.mark.parametrize("imagery", WEB["imagery"], ids=lambda block: block["type"])
def test_damaged_recipe_with_web_sources(tmp_path, imagery):
    """The recipe is only loaded: without its URL, a run would reach the public service."""

    def read(content):
        core.load_recipe(saved(tmp_path / "recipe.yaml", content)).to_yaml(tmp_path).encode()

    keys = WEB | {"imagery": [imagery]}
    read(yaml.safe_dump(keys).encode())
    assert_only_clear_errors(damaged(keys, 40, yaml.safe_dump), read)


@pytest.mark.parametrize(("name", "dump"), [("a.yaml", yaml.safe_dump), ("a.json", json.dumps)])
def test_damaged_request(tmp_path, name, dump):
    def check(content):
        check_request(core.load_request(saved(tmp_path / name, content)), Host())

    check(dump(REQUEST).encode())
    assert_only_clear_errors(damaged(REQUEST, 80, dump), check)


@pytest.mark.parametrize(
    ("task", "name", "cases"),
    [
        ("segmentation", "manifest.json", 25),
        ("detection", "manifest.json", 25),
        ("classification", "manifest.json", 15),
        ("detection", "review.json", 20),
        ("detection", "splits/split.json", 10),
    ],
)
def test_damaged_dataset_file(here, task, name, cases):
    labels = {"path": "buildings.geojson", "label_field": "kind"}
    keys = {"task": task, "imagery": "rgb.tif", "labels": labels, "sampler": {"patch_size": 100}}
    keys["split"] = {"strategy": "balanced", "block_size": 100}
    out, host = make(here, **keys).folder, Host()
    review(out, {"patch_0000001": "rejected"}, host)
    same = core.load_recipe(here / "out.yaml")
    keys["labels"] |= {"path": "later.geojson"}
    changed = core.load_recipe(write_recipe(here, keys))
    assert_only_clear_errors(
        apply_to_clean_copy(out, name, damaged(read_json(out / name), cases)),
        lambda _: info_lines(out),
        lambda _: list(core.open_dataset(out)),
        lambda _: verify(out, host, deep=True, checksums=False),
        lambda _: Audit(out, host).lines(),
        lambda _: write_stats(out, None, host),
        lambda _: write_card(out, force=True),
        lambda _: core.generate(same),
        lambda _: core.generate(changed, update=True),
        lambda _: review(out, {"patch_0000002": "test"}, host),
        lambda _: resplit(out, SplitSettings(), host),
    )


@pytest.fixture
def small(stac):
    """The keys of a request for one small scene."""
    sentinel(stac, "2023-08-01", bands=["red"], side=64)
    options = {"stac_url": stac.stub_catalogue}
    return {"aoi": AREA, "output": {"bands": ["red"]}, "provider_options": options}


@pytest.mark.parametrize("name", ["items.jsonl", "manifest.json"])
def test_damaged_archive_file(stac, small, name):
    out = stac.fetch(**small).folder
    imagery = {"type": "archive", "path": out}
    assert_only_clear_errors(
        apply_to_clean_copy(out, name, damaged(read_json(out / name), 25)),
        lambda _: status_lines(core.open_archive(out)),
        lambda _: scene_statuses(core.open_archive(out)),
        lambda _: core.open_archive(out).verify(),
        lambda _: make(stac.folder, imagery=imagery, overwrite=True),
        lambda _: plan_fetch(core.load_request(stac.request(**small)), Host()),
        lambda _: stac.fetch(**small),
    )


def test_damaged_catalogue_response(stac, small):
    def served(cases):
        for description, content in cases:
            stac.routes["/stac/search"] = lambda _, body=content: Response(200, body)
            yield description, content

    stac.routes["/stac/last"] = lambda _: Response(200, {"features": []})
    link = {"rel": "next", "href": "last", "method": "POST", "body": {"a": 1}, "merge": True}
    page = {"features": stac.items, "links": [link | {"headers": {"a": "b"}}]}
    search = {"catalog": stac.stub_catalogue, "datetime": "2023-08-01"}
    imagery = {"type": "stac_cog", "search": search, "bands": ["red"]}
    region, names = degree_box(10, 10, 50, 50), map(str, count())
    assert_only_clear_errors(
        served(damaged(page, 60)),
        lambda _: stac.fetch(next(names), **small),
        lambda _: make(stac.folder, next(names), imagery=imagery, region=region),
    )
