"""XYZ tiles from a local HTTP server."""

import os
import threading
import time

import numpy as np
import pytest
import shapely
from PIL import Image

from patchmill import core
from patchmill.core.net import client
from patchmill.core.sources.xyz.service import Tile, TileService
from support.comparing import assert_same_dataset, pixels
from support.inputs import buildings
from support.processes import press_ctrl_c, start
from support.running import (
    PATCHMILL,
    all_bytes,
    make,
    manifest,
    mapcv,
    patchmill,
    with_mapcv_defaults,
    write_recipe,
)
from support.server import Response, free_port
from support.tiles import (
    TILE_METRES,
    TileServer,
    assert_in_place,
    encoded,
    positions,
    region,
    tile_at,
    write_tile_labels,
)

KEY = "k3yK3Yk3y"
AREA = region(30, 40, 1000, 700)  # four tiles by three
FAULTS = {
    "404": Response(404),
    "429": Response(429),
    "500": Response(500),
    "empty": Response(204),
    "html": Response(200, b"<!DOCTYPE html><p>Log in"),
    "cut off": lambda response: response._replace(sent=300),
    "half an image": lambda response: response._replace(
        body=response.body[: len(response.body) // 2]
    ),
    "stall": lambda response: response._replace(sent=300, stalls=True),
    "one pixel": Response(200, encoded(positions(0, 0, 1, 1))),
    "placeholder": lambda response: response._replace(headers={"ETag": '"vvvvvvvvvvvvf"'}),
}


@pytest.fixture
def server(quick_retries):
    with TileServer() as server:
        yield server


@pytest.fixture
def job(server, tmp_path):
    """Return the keys of a recipe whose labels cover all of the area."""
    labels = write_tile_labels(tmp_path / "all.geojson", [shapely.box(-9, -9, 1300, 800)])

    def keys(**imagery):
        return {
            "region": AREA,
            "imagery": server.imagery(**imagery),
            "labels": {"path": labels},
            "sampler": {"patch_size": 128, "stride": 96},
            "split": {},
        }

    return keys


def patches_by_position(folder):
    return {
        (entry["row"], entry["col"]): [
            pixels(folder / f).tobytes() for f in entry["files"].values()
        ]
        for entry in manifest(folder)["patches"]
    }


@pytest.mark.parametrize(
    ("imagery", "keys"),
    [
        ({}, {"sampler": {"patch_size": 256}}),
        ({"strip_rows": 1, "policy": "ignore"}, {"sampler": {"patch_size": 200, "stride": 150}}),
        ({"max_failed_ratio": 0.1}, {"task": "detection", "sampler": {"patch_size": 256}}),
        ({"policy": "ignore"}, {"sampler": {"patch_size": 90, "mode": "random"}}),
    ],
)
def test_dataset_matches_mapcv(server, tmp_path, imagery, keys):
    rgba = np.dstack([positions(0, 0, 256, 256), np.tile(np.arange(256, dtype="uint8"), (256, 1))])
    rgba[:40, :, :3] = rgba[:, :30, 3] = 0
    server.fail(tile_at(0, 0), Response(200, encoded(rgba)))
    server.fail(tile_at(1, 0), Response(200, encoded(Image.fromarray(rgba[..., :3]).quantize(40))))
    server.fail(tile_at(2, 0), Response(200, encoded(rgba[..., 0])))
    if imagery:
        server.fail(tile_at(2, 1), Response(404))
    labels = write_tile_labels(tmp_path / "a.geojson", buildings(300, 1, (768, 1024)))
    keys |= {"region": AREA, "labels": {"path": labels}, "split": {}}
    keys["imagery"] = server.imagery(cache=False, **imagery)
    make(tmp_path, **with_mapcv_defaults(keys))
    mapcv("-q", "generate", write_recipe(tmp_path, keys, "theirs"), "-y")
    assert_same_dataset(tmp_path / "out", tmp_path / "theirs")
    mapcv("verify", "--deep", tmp_path / "out")


@pytest.mark.parametrize(("side", "is_tms"), [(256, False), (512, False), (256, True)])
def test_pixels_are_georeferenced_correctly(tmp_path, side, is_tms):
    with TileServer(side=side, is_tms=is_tms) as server:
        template = server.template.replace("{y}", "{-y}" if is_tms else "{y}")
        imagery = server.imagery(url_template=template, tile_size=side, cache=False)
        keys, sampler = {"region": AREA, "imagery": imagery}, {"patch_size": 300, "stride": 211}
        make(tmp_path, "padded", sampler=sampler | {"pad_mode": "zero"}, **keys)
        assert len(server.log) == 12
        make(tmp_path, sampler=sampler, **keys)
    assert_in_place(tmp_path / "padded")
    source = manifest(tmp_path / "out")["sources"][0]
    assert (source["width"], source["height"]) == (4 * side, 3 * side)
    assert source["transform"][0] == pytest.approx(TILE_METRES / side, rel=1e-14)
    assert_in_place(tmp_path / "out")
    last = manifest(tmp_path / "out")["patches"][-1]  # it shows the tiles beyond the area
    tiles = {request.target for request in server.log}
    assert len(tiles) == -(-(last["row"] + 300) // side) * -(-(last["col"] + 300) // side)


def test_quadkey_matches_bing_example():
    assert TileService.custom("https://t.test/a{q}.jpg").url(Tile(3, 3, 5)).endswith("/a213.jpg")


def test_resolution_selects_zoom_and_plan_counts_tiles(server, job, tmp_path):
    for keys, text in (
        ({"resolution": 0.4}, "12 tiles at zoom 18"),
        ({"resolution": 0.7}, "4 tiles at zoom 17"),
        ({"resolution": 0.1, "max_zoom": 18}, "12 tiles at zoom 18"),
    ):
        plan = core.plan(core.load_recipe(write_recipe(tmp_path, job(zoom=None, **keys))))
        assert f"Tiles    {text}" in plan.lines
        assert "provider of 127.0.0.1" in plan.warnings[0]


def test_tiles_can_be_warped_and_combined(server, job, tmp_path):
    keys = job() | {"grid": {"crs": "EPSG:32631", "resolution": 1}}
    keys["imagery"] = [server.imagery(name="fine"), server.imagery(name="coarse", zoom=17)]
    make(tmp_path, **keys)
    assert manifest(tmp_path / "out")["sources"][1]["crs"] == "EPSG:32631"
    keys.pop("grid")
    make(tmp_path, "plain", **keys)
    assert manifest(tmp_path / "plain")["sources"][1]["factor"] == 2


def test_only_the_tiles_under_kept_patches_are_fetched(server, job, tmp_path):
    diagonal = [shapely.box(300, 300, 400, 400), shapely.box(600, 600, 690, 690)]
    labels = write_tile_labels(tmp_path / "two.geojson", diagonal)
    sampler = {"patch_size": 256, "min_label_ratio": 0.01}
    assert make(tmp_path, **job() | {"labels": {"path": labels}, "sampler": sampler}).patches == 2
    assert len(server.log) == len(server.requests(f"{tile_at(1, 1)}|{tile_at(2, 2)}")) == 2


def track_open_requests(server):
    """Slow the server down, and return a list that logs its number of open requests."""
    lock, counts = threading.Lock(), [0]

    def slowly(response):
        with lock:
            counts.append(counts[-1] + 1)
        time.sleep(0.1)
        with lock:
            counts.append(counts[-1] - 1)
        return response

    server.fail("", slowly)
    return counts


def test_concurrent_requests_reach_but_never_exceed_max_connections(server, job, tmp_path):
    counts = track_open_requests(server)
    make(tmp_path, **job(max_connections=3))
    assert max(counts) == 3


@pytest.mark.parametrize("fault", FAULTS)
def test_failed_tile_is_masked_until_a_later_run_fills_it(
    server, job, tmp_path, monkeypatch, fault
):
    monkeypatch.setattr(client, "TIMEOUTS", (30, 0.5 if fault == "stall" else 30))
    server.fail(tile_at(1, 1), FAULTS[fault])
    outcome = make(tmp_path, **job(policy="ignore"))
    assert "1 tile failed; for example, " in outcome.warnings[-1]
    assert len(server.requests(tile_at(1, 1))) == (
        1 if fault in ("404", "empty", "placeholder") else 4
    )
    out = tmp_path / "out"
    assert_in_place(out)
    for entry in (before := manifest(out))["patches"]:
        image, mask = (pixels(out / path) for path in entry["files"].values())
        rows, cols = np.indices(mask.shape)
        is_outside = (rows + entry["row"] >= 768) | (cols + entry["col"] >= 1024)
        assert ((mask == 255) == is_outside | ~image.any(axis=2)).all()

    server.faults.clear()
    server.log.clear()
    outcome = make(tmp_path, **job(policy="ignore"))
    assert outcome.lines[0].startswith("Failed tiles were fetched again: ")
    assert "failed" not in " ".join(outcome.warnings)
    assert server.log == server.requests(tile_at(1, 1))
    make(tmp_path, "whole", **job())
    assert patches_by_position(out) == patches_by_position(tmp_path / "whole")
    names = [entry["files"] for entry in manifest(out)["patches"]]
    assert names[:-4] == [entry["files"] for entry in before["patches"]]


def test_failed_tile_outside_the_area_changes_no_mask(server, job, tmp_path):
    server.fail(tile_at(4, 1), Response(500))
    make(tmp_path, **job())
    assert server.requests(tile_at(4, 1))
    server.faults.clear()
    make(tmp_path, "whole", **job())
    assert all_bytes(tmp_path / "out/Masks") == all_bytes(tmp_path / "whole/Masks")


@pytest.mark.parametrize("fault", ["429", "500", "html", "cut off", "half an image"])
def test_transient_failure_is_retried(server, job, tmp_path, fault):
    server.fail(tile_at(1, 1), FAULTS[fault], times=3)
    make(tmp_path, **job(policy="strict"))
    assert "gaps" not in manifest(tmp_path / "out")["patchmill"]
    assert_in_place(tmp_path / "out")


@pytest.mark.parametrize(
    ("policy", "text"), [("strict", "no tile may fail"), ("lenient", "25.0% of a chunk")]
)
def test_failure_policy_stops_the_run_and_the_next_run_resumes(server, job, tmp_path, policy, text):
    keys = job(policy=policy, strip_rows=1) | {"sampler": {"patch_size": 256}}
    server.fail(tile_at(3, 2), Response(404))
    with pytest.raises(core.ServiceError, match=text):
        make(tmp_path, **keys)
    server.faults.clear()
    assert "resumed after 8" in make(tmp_path, **keys).lines[0]
    make(tmp_path, "whole", **keys)
    assert patches_by_position(tmp_path / "out") == patches_by_position(tmp_path / "whole")


def test_dataset_is_unchanged_if_filling_a_gap_hits_a_new_failure(server, job, tmp_path):
    server.fail(tile_at(1, 1), Response(404))
    make(tmp_path, **job(policy="ignore", cache=False))
    before = all_bytes(tmp_path / "out")
    server.faults.clear()
    server.fail(tile_at(2, 1), Response(500))
    with pytest.raises(core.ServiceError, match="needs it again"):
        make(tmp_path, **job(policy="ignore", cache=False))
    assert all_bytes(tmp_path / "out") == before


def test_run_stops_early_if_the_server_is_down_or_rejects_all(server, job, tmp_path):
    keys = job(policy="ignore", max_connections=4) | {"region": region(1, 1, 9000, 9000)}
    server.fail("", Response(403))
    with pytest.raises(core.ServiceError, match=r"first 16 tiles all failed.*HTTP 403"):
        make(tmp_path, **keys)
    assert len(server.log) <= 16 + 4
    keys["imagery"]["url_template"] = f"http://127.0.0.1:{free_port()}/{{z}}/{{x}}/{{y}}"
    with pytest.raises(core.ServiceError, match="did not answer"):
        make(tmp_path, "other", **keys)


def test_update_fetches_only_new_tiles(server, job, tmp_path):
    keys = job(cache=False) | {"sampler": {"patch_size": 256}}
    make(tmp_path, **keys)
    server.log.clear()
    keys["labels"] = {"path": write_tile_labels(tmp_path / "b.geojson", buildings(9, 1))}
    make(tmp_path, update=True, **keys)
    assert server.log == []
    assert make(tmp_path, update=True, **keys | {"region": region(-9, 40, 1000, 700)}).patches == 15
    assert len(server.log) == 3
    assert_in_place(tmp_path / "out")
    keys["imagery"]["url_template"] += "?year=2020"
    with pytest.raises(core.DatasetError, match="imagery"):
        make(tmp_path, **keys)


def test_black_is_valid_if_black_is_missing_is_false(server, job, tmp_path):
    server.fail(tile_at(0, 0), Response(200, encoded(np.zeros((256, 256, 3), "uint8"))))
    keys = {"sampler": {"patch_size": 256}}
    assert make(tmp_path, **job() | keys).patches == 11
    assert make(tmp_path, "dark", **job(black_is_missing=False) | keys).patches == 12


def test_cache_saves_requests_and_follows_cache_control(server, job, tmp_path, cache):
    def cache_control(text):
        return lambda response: response._replace(headers={"Cache-Control": text})

    server.fail(tile_at(0, 0), cache_control("no-store"))
    server.fail(tile_at(1, 0), cache_control("public, max-age=60"))
    keys = job() | {"sampler": {"patch_size": 128}}  # no patch reaches past the area's tiles
    make(tmp_path, **keys)
    stored = sorted((p for p in cache.rglob("*") if p.is_file()), key=lambda p: p.stat().st_mtime)
    assert len(stored) == 11
    assert stored[0].stat().st_mtime == pytest.approx(time.time() + 60, abs=30)
    os.utime(stored[0], (0, 0))
    stored[1].write_bytes(stored[1].read_bytes()[:200])
    server.log.clear()
    make(tmp_path, "again", **keys)
    assert len(server.log) == 3
    assert patches_by_position(tmp_path / "again") == patches_by_position(tmp_path / "out")

    os.utime(stored[0], (0, 0))
    assert patchmill("cache").startswith("11 files")
    assert patchmill("cache", "--clear", "--expired").startswith("10 files")
    assert patchmill("cache", "--clear").startswith("0 files")


def test_cache_stays_within_its_size_limit(server, job, tmp_path, cache, monkeypatch):
    monkeypatch.setenv("PATCHMILL_CACHE_MB", "1")
    incompressible = np.random.default_rng(0).integers(1, 255, (256, 256), "uint8")
    server.fail("", Response(200, encoded(incompressible)))
    make(tmp_path, **job() | {"region": region(1, 1, 2000, 1000)})
    assert 0.7e6 < sum(p.stat().st_size for p in cache.rglob("*") if p.is_file()) <= 1e6


def test_key_is_sent_to_the_server_but_never_written_or_printed(
    server, job, tmp_path, cache, monkeypatch
):
    template = server.url.replace("//", f"//me:{KEY}@") + f"/{KEY}/{{z}}/{{x}}/{{y}}.png?k={KEY}"
    keys = job(url_template=template, headers={"X-Key": KEY}, credit="© Tile <b>Works</b>")
    half = write_tile_labels(tmp_path / "half.geojson", [shapely.box(-9, -9, 600, 800)])
    keys["labels"] = {"path": half}  # masks of one value would fail the audit
    server.fail(tile_at(1, 1), Response(403, f"Wrong key {KEY}".encode()))
    server.fail(tile_at(2, 1), Response(302, headers={"Location": f"/{KEY}/loop?{KEY}"}))
    server.fail("/loop", Response(302, headers={"Location": f"/{KEY}/loop?{KEY}"}))
    recipe = write_recipe(tmp_path, keys)
    printed = patchmill("plan", recipe) + patchmill("generate", recipe, code=1)
    keys["imagery"]["policy"] = "ignore"
    printed += patchmill("generate", write_recipe(tmp_path, keys)) + patchmill("cache")
    for command in (["card"], ["info"], ["audit", "--report", "--"]):
        printed += patchmill(*command, tmp_path / "out")
    assert server.log[0].headers["X-Key"] == server.log[0].query["k"] == KEY
    assert server.log[0].headers["Authorization"] == "Basic bWU6azN5SzNZazN5"
    written = all_bytes(tmp_path / "out") | all_bytes(cache)
    assert KEY not in printed + "".join(written) + str(list(written.values()))
    assert r"© Tile \<b\>Works" in written["README.md"].decode()

    again = core.load_recipe(tmp_path / "out/recipe.yaml")
    with pytest.raises(core.RecipeError, match="PATCHMILL_URL_TEMPLATE"):
        core.generate(again)
    monkeypatch.setenv("PATCHMILL_URL_TEMPLATE", template)
    monkeypatch.setenv("PATCHMILL_HEADER_X_KEY", KEY)
    server.faults.clear()
    assert "Failed tiles were fetched again" in core.generate(again).lines[0]


def test_only_patchmill_variables_are_expanded(server, job, tmp_path, monkeypatch):
    monkeypatch.setenv("OTHER", KEY)
    monkeypatch.setenv("PATCHMILL_KEY", "ours")
    template = server.template + "?k=${PATCHMILL_KEY}"
    make(tmp_path, **job(url_template=template, headers={"A": "${OTHER}"}))
    assert (server.log[0].query["k"], server.log[0].headers["A"]) == ("ours", "${OTHER}")
    assert template in (tmp_path / "out/recipe.yaml").read_text()


@pytest.mark.parametrize(
    "host", ["tile.openstreetmap.org", "b.Tile.OpenStreetMap.org.", "a.tile.osm.org:443"]
)
def test_openstreetmap_tile_servers_are_rejected(job, tmp_path, host):
    recipe = write_recipe(tmp_path, job(url_template=f"https://{host}/{{z}}/{{x}}/{{y}}.png"))
    with pytest.raises(core.RecipeError, match="usage policy"):
        core.load_recipe(recipe)


def test_cartos_tiles_need_a_key(job, tmp_path):
    template = "https://a.basemaps.cartocdn.com/light_all/{z}/{x}/{y}.png"
    with pytest.raises(core.RecipeError, match=r"stamps a notice.*\{y\}\.png\?key=KEY"):
        core.load_recipe(write_recipe(tmp_path, job(url_template=template)))
    with pytest.raises(core.RecipeError, match="stamps a notice"):
        TileService.named("cartodb_positron")
    assert TileService.custom(f"{template}?key=abc").template.endswith("?key=abc")


@pytest.mark.parametrize(
    ("imagery", "keys", "text"),
    [
        ({"url_template": f"https://{{s}}.t.test/{KEY}/{{z}}/{{x}}/{{y}}"}, {}, "in its host"),
        ({"url_template": f"https://t.test/{KEY}/{{z}}/{{x}}"}, {}, "needs {z}, {x} and {y}"),
        ({"url_template": f"t.test/{KEY}/{{z}}/{{x}}/{{y}}"}, {}, "start with https"),
        ({"url_template": [KEY]}, {}, "expected text"),
        ({"headers": {"A": f"{KEY}\r\nB: c"}}, {}, "one line"),
        ({"headers": f"A: {KEY}"}, {}, "name of a header"),
        ({"source": "esri_topo"}, {}, "either source or url_template"),
        ({"zoom": None}, {}, "either zoom or resolution"),
        ({"tile_size": 512}, {}, "Set imagery.tile_size to 256"),
        ({"auth_id": "abc1234"}, {}, "Only QGIS"),
        ({}, {"region": None}, "choose an area"),
        ({}, {"region": AREA | {"north": 86}}, "85.05"),
        ({}, {"region": AREA | {"west": -100, "south": 0}}, "the limit is"),
    ],
)
def test_error_for_invalid_setting_omits_the_key(job, tmp_path, imagery, keys, text):
    with pytest.raises(core.PatchmillError) as caught:
        make(tmp_path, **job(**imagery) | keys)
    assert text in str(caught.value)
    assert KEY not in str(caught.value)


def test_ctrl_c_ends_a_run_that_waits_for_the_server(server, job, tmp_path):
    server.fail("", FAULTS["stall"])
    with start([*PATCHMILL, "generate", write_recipe(tmp_path, job())]) as process:
        while not server.log:
            assert process.poll() is None
            time.sleep(0.01)
        press_ctrl_c(process)
        assert process.wait(20) == 130


def test_patch_that_is_one_png_tile_is_copied_unchanged(server, job, tmp_path):
    sent = {}
    server.fail(tile_at(0, 0), lambda response: sent.setdefault("first", response))
    corrupted = bytearray(encoded(positions(0, 0, 256, 256)))
    corrupted[-40] ^= 1
    server.fail(tile_at(1, 0), Response(200, bytes(corrupted)), times=1)
    make(tmp_path, **job() | {"sampler": {"patch_size": 256}})
    assert (tmp_path / "out/Images/patch_0000000.png").read_bytes() == sent["first"].body
    assert_in_place(tmp_path / "out")
    keys = job(stretch={"min": 0, "max": 510}) | {"sampler": {"patch_size": 256}}
    make(tmp_path, "dim", **keys)
    assert pixels(tmp_path / "dim/Images/patch_0000000.png").max() <= 128


def test_connections_are_reused(server, job, tmp_path, monkeypatch):
    connections, accept = [], server.get_request
    monkeypatch.setattr(server, "get_request", lambda: connections.append(1) or accept())
    make(tmp_path, **job(max_connections=2))
    assert len(connections) <= 2 < len(server.log)


@pytest.mark.parametrize("sampler", [{"patch_size": 256, "stride": 128}, {"patch_size": 384}])
def test_whole_tile_patches_mix_with_offset_and_padded_patches(server, job, tmp_path, sampler):
    """With a patch size of 384, the last patch contains exactly one tile."""
    sampler = sampler | {"edge_strategy": "pad"}
    make(tmp_path, **job() | {"region": region(30, 40, 1000, 1000), "sampler": sampler})
    assert_in_place(tmp_path / "out")
    shapes = {pixels(path).shape for path in (tmp_path / "out/Images").iterdir()}
    assert shapes == {(sampler["patch_size"], sampler["patch_size"], 3)}
