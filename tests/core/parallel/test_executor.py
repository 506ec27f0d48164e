"""Cutting and fetching on a real Dask cluster give the same files as a local run."""

import json
import threading
import time

import pytest

from patchmill import core
from support.cluster import Cluster
from support.eopf import write_product
from support.fake_providers import NAME, SECRET, M2m
from support.inputs import buildings, on_map, write_vectors
from support.processes import press_ctrl_c, start
from support.products import pack, write_safe
from support.remote import FileServer
from support.running import PATCHMILL, all_bytes, make, patchmill, write_recipe
from support.scenes import ard, sentinel
from support.server import Response, free_port
from support.tiles import TileServer, region, tile_at

TIME_KEYS = ("timing", "updated")


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory, guard):
    pytest.importorskip("distributed")
    yield (cluster := Cluster(tmp_path_factory.mktemp("cluster")))
    cluster.close()


@pytest.fixture
def cluster(running_cluster):
    return running_cluster.with_two_workers()


def assert_same_bytes(folder, cluster, keys, *flags):
    patchmill(
        "generate", write_recipe(folder, keys, "on_cluster"), "--scheduler", cluster.address, *flags
    )
    make(folder, "local", update="--update" in flags, **keys)
    assert all_bytes(folder / "on_cluster") == all_bytes(folder / "local")


def kill_a_worker_at(server, pattern, cluster):
    """Hold back matching responses until both workers are waiting, then kill one worker."""
    killed = threading.Event()

    def hold(response):
        deadline = time.monotonic() + 1
        while not killed.wait(0.02):
            if time.monotonic() > deadline:
                cluster.workers[0].kill()
                killed.set()
        return response

    server.fail(pattern, hold)
    return killed


def read_archive(folder):
    rows = [json.loads(line) for line in (folder / "items.jsonl").read_text().splitlines()]
    rasters = {name: data for name, data in all_bytes(folder).items() if ".tif" in name}
    assert rasters
    return [{k: v for k, v in row.items() if k not in TIME_KEYS} for row in rows], rasters


def test_downloaded_product_matches_local_run(cluster, tmp_path):
    assert_same_bytes(tmp_path, cluster, {"imagery": {"path": pack(write_safe(tmp_path), "zip")}})


def test_dataset_and_update_match_local_run(cluster, here):
    keys = {"task": "instance", "labels": {"path": "b.geojson"}, "split": {}}
    keys["imagery"] = {"path": "rgb.tif", "chunk_rows": 32}
    write_vectors(here / "b.geojson", on_map(buildings(40, 1)))
    assert_same_bytes(here, cluster, keys)
    write_vectors(here / "b.geojson", on_map(buildings(50, 2)))
    assert_same_bytes(here, cluster, keys, "--update")


def test_remote_geotiff_and_zarr_match_local_run(cluster, here):
    store = write_product(here)
    with FileServer(here) as server:
        assert_same_bytes(here, cluster, {"imagery": f"{server.url}/rgb.tif"})
        path = f"{server.url}/{store.relative_to(here)}"
        keys = {"imagery": {"type": "eopf_zarr", "path": path, "bands": ["b04"]}}
        (here / "zarr").mkdir()
        assert_same_bytes(here / "zarr", cluster, keys | {"sampler": {"patch_size": 200}})


def test_tiles_with_gap_survive_killed_worker(cluster, tmp_path):
    with TileServer() as server:
        imagery = server.imagery(strip_rows=1, cache=False, policy="ignore", headers={"K": SECRET})
        keys = {"region": region(1, 1, 700, 2000), "sampler": {"patch_size": 200}}
        server.fail(tile_at(1, 1), Response(404))
        killed = kill_a_worker_at(server, "png", cluster)
        assert_same_bytes(tmp_path, cluster, keys | {"imagery": imagery})
    assert killed.is_set()
    assert SECRET not in cluster.log.read_text()


@pytest.mark.parametrize("mode", ["scene", "annual_composite"])
def test_fetch_survives_killed_worker(cluster, stac, mode):
    for day in range(1, 7):
        sentinel(stac, f"2023-08-0{day}")
    keys = {"temporal_mode": mode, "filters": {"max_cloud_percent": 90}}
    killed = kill_a_worker_at(stac, "B08|nir", cluster)
    patchmill("scenes", "run", stac.request("on_cluster", **keys), "--scheduler", cluster.address)
    assert killed.is_set()
    assert read_archive(stac.folder / "on_cluster") == read_archive(
        stac.fetch("local", **keys).folder
    )


def test_workers_use_our_login_and_call_the_usgs_one_at_a_time(cluster, stac, monkeypatch):
    monkeypatch.setenv("USGS_M2M_USERNAME", NAME)
    monkeypatch.setenv("USGS_M2M_TOKEN", SECRET)
    service = M2m(stac)
    for day in range(1, 9):
        ard(stac, f"2023-05-0{day}")
    keys = {"provider": "usgs_ard", "sensors": ["landsat"], "aoi": {"tiles": ["h003v004"]}}
    keys["provider_options"] = service.options | {"stac_url": stac.stub_catalogue}
    request = stac.request(**keys, output={"bands": ["red"], "encoding": "native"})
    assert "8 scenes" in patchmill("scenes", "run", request, "--scheduler", cluster.address)
    assert (len(stac.requests("login-token")), service.collisions) == (2, 0)
    assert SECRET not in cluster.log.read_text()


def test_ctrl_c_stops_the_workers_too(cluster, tmp_path):
    with TileServer() as server:
        keys = {"region": region(1, 1, 700, 700), "imagery": server.imagery(cache=False)}
        server.fail("", Response(429, headers={"Retry-After": "2"}))
        command = *PATCHMILL, "generate", write_recipe(tmp_path, keys)
        with start([*command, "--scheduler", cluster.address]) as process:
            while not server.log:
                assert process.poll() is None
                time.sleep(0.01)
            press_ctrl_c(process)
            assert process.wait(20) == 130
        time.sleep(3)
        count = len(server.log)
        time.sleep(2.5)
        assert len(server.log) == count


def test_worker_error_and_wrong_address_are_reported(cluster, here):
    (here / "cut.tif").write_bytes((here / "rgb.tif").read_bytes()[:-9000])
    imagery = {"path": "cut.tif", "nodata": 0}  # or the search for a collar would fail first
    with pytest.raises(core.InputError) as local:
        make(here, "local", imagery=imagery)
    recipe = write_recipe(here, {"imagery": imagery})
    printed = patchmill("generate", recipe, "--scheduler", cluster.address, code=1)
    assert str(local.value)[:40] in printed
    for address in ("pigeon://127.0.0.1", f"tcp://127.0.0.1:{free_port()}"):
        assert "No Dask scheduler" in patchmill("generate", recipe, "--scheduler", address, code=1)


def test_earth_engine_scenes_match_local_run(cluster, stac, engine):
    engine.add_scene(sentinel(stac, "2023-08-01", bands=["red", "nir"]))
    keys = {"provider": "gee", "provider_options": {"stac_url": engine.url}}
    patchmill("scenes", "run", stac.request("on_cluster", **keys), "--scheduler", cluster.address)
    assert (
        read_archive(stac.folder / "on_cluster")[1]
        == read_archive(stac.fetch("local", **keys).folder)[1]
    )
