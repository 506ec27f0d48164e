"""Each provider against a fake of its service. No secret is written, or sent to another host."""

import subprocess
from datetime import timedelta

import numpy as np
import pytest
import rasterio
import shapely

from patchmill import core
from patchmill.core.catalog import ard_tiles
from support.fake_providers import (
    LOGIN_PAGE,
    NAME,
    SECRET,
    Copernicus,
    M2m,
    PlanetaryComputer,
    RequesterPays,
    error,
)
from support.running import PATCHMILL, all_bytes, manifest, patchmill
from support.scenes import CONUS, H003V004, JPEG_2000, ard, corners, landsat, sentinel
from support.server import Response, Server
from support.stac_server import paths, rows

NATIVE = {"encoding": "native", "qa_band": True}


@pytest.fixture(autouse=True)
def logins(stac, monkeypatch):
    for prefix, name, secret in (
        ("USGS_M2M", "USERNAME", "TOKEN"),
        ("CDSE", "USERNAME", "PASSWORD"),
        ("AWS", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"),
    ):
        monkeypatch.setenv(f"{prefix}_{name}", NAME)
        monkeypatch.setenv(f"{prefix}_{secret}", SECRET)
    monkeypatch.setenv("HOME", str(stac.folder / "home"))
    yield
    assert [
        name for name, content in all_bytes(stac.folder).items() if SECRET.encode() in content
    ] == []


def assert_red_is(scene, path):
    with rasterio.open(path) as file:
        np.testing.assert_array_equal(file.read(1), scene.values_on(path, "red"))


def from_planetary_computer(stac, service, **keys):
    return stac.fetch(
        provider="planetary_computer", provider_options=service.options, output=NATIVE, **keys
    )


def test_planetary_computer_takes_one_token_for_each_container(stac, monkeypatch):
    monkeypatch.setenv("PC_SDK_SUBSCRIPTION_KEY", SECRET)
    service = PlanetaryComputer(stac)
    scenes = [
        landsat(stac, "2023-05-02", root="https://landsateuwest.blob.core.windows.net/landsat-c2")
    ]
    scenes += [sentinel(stac, f"2023-08-0{day}", root=service.ROOT) for day in (1, 2, 3)]
    fetched = from_planetary_computer(stac, service, sensors=["landsat", "sentinel2"])

    for scene, path in zip(scenes, paths(fetched), strict=True):
        assert_red_is(scene, path)
    with_key = sorted(
        request.path for request in stac.log if request.headers["Ocp-Apim-Subscription-Key"]
    )
    assert with_key == [
        "/sas/token/landsateuwest/landsat-c2",
        "/sas/token/sentinel2l2a01/sentinel2-l2",
    ]


def test_a_token_is_renewed_before_it_expires(stac):
    service, stac.latency = PlanetaryComputer(stac, timedelta(seconds=3)), 0.1
    for day in range(1, 9):
        sentinel(stac, f"2023-08-0{day}", root=service.ROOT, bands=["red", "nir"])
    assert [row["attempts"] for row in rows(from_planetary_computer(stac, service, workers=1))] == [
        1
    ] * 8
    assert len(service.tokens) > 1


def test_rejected_token_is_renewed_and_errors_hide_the_signature(stac):
    service = PlanetaryComputer(stac)
    sentinel(stac, "2023-08-01", root=service.ROOT)
    bad = sentinel(stac, "2023-08-02", root=service.ROOT)
    stac.fail("/sas/", Response(429), 2)
    stac.fail("20230801.*red.tif", lambda response: service.tokens.clear() or response, 1)
    stac.fail(bad.id, Response(403, SECRET.encode()))
    fetched = from_planetary_computer(stac, service, workers=1, max_attempts=1)
    assert [row["status"] for row in rows(fetched, None)] == ["acquired", "failed"]
    assert "?<redacted> denied access (HTTP 403)" in fetched.warnings[0]


def test_links_that_come_signed_are_stored_without_the_signature(stac):
    for asset in sentinel(stac, "2023-08-01").item["assets"].values():
        asset["href"] += f"?X-Amz-Signature={SECRET}"
    assert stac.fetch(provider_options={"stac_url": stac.stub_catalogue}).complete
    assert stac.requests(SECRET) == stac.requests("files")


@pytest.mark.parametrize("session", [None, "a-session"])
def test_landsat_on_aws_is_signed_as_requester_pays_and_sentinel_is_not(stac, monkeypatch, session):
    if session:
        monkeypatch.setenv("AWS_SESSION_TOKEN", session)
    service = RequesterPays(stac, session)
    scene = landsat(stac, "2023-05-02", root=service.ROOT)
    sentinel(stac, "2023-08-01")
    fetched = stac.fetch(
        sensors=["landsat", "sentinel2"], provider_options=service.options, output=NATIVE
    )
    assert_red_is(scene, paths(fetched)[0])
    assert {request.headers["Authorization"] for request in stac.requests("/files/")} == {None}


def copernicus_scene(stac, day):
    scene = sentinel(stac, day, bands=["red"], form=JPEG_2000, checksums=True, root="s3://eodata")
    for key, name in (("red", "B04_10m"), ("scl", "SCL_20m")):
        link = f"https://download.dataspace.copernicus.eu/odata/{scene.id}/{key}.tif"
        asset = scene.item["assets"].pop(key) | {"alternate": {"https": {"href": link}}}
        scene.item["assets"][name] = asset | {"type": "image/jp2"}
    return scene


def from_copernicus(stac, service):
    return stac.fetch(
        provider="cdse",
        provider_options=service.options,
        output=NATIVE | {"bands": ["red"]},
        workers=1,
    )


def test_copernicus_logs_in_once_and_then_refreshes(stac):
    service = Copernicus(stac)
    scenes = [copernicus_scene(stac, f"2023-08-0{day}") for day in (1, 2)]
    stac.fail(f"odata/{scenes[1].id}", lambda response: service.valid.clear() or response, 1)
    fetched = from_copernicus(stac, service)
    for scene, path in zip(scenes, paths(fetched), strict=True):
        assert_red_is(scene, path)
    assert service.grants == ["password", "refresh_token"]
    assert rows(fetched)[0]["sourceIntegrity"] == {
        "method": "file:checksum sha256",
        "files": 2,
        "of": 2,
    }


def test_a_redirect_to_another_host_does_not_take_the_token_along(stac):
    service = Copernicus(stac)
    scene = copernicus_scene(stac, "2023-08-01")
    with Server({"/": stac.file}) as other:
        stac.fail("red.tif", Response(302, headers={"Location": f"{other.url}/{scene.id}/red.tif"}))
        assert from_copernicus(stac, service).complete
        assert [request.headers["Authorization"] for request in other.log] == [None]


def test_a_wrong_password_stops_the_run_after_one_try(stac, monkeypatch):
    monkeypatch.setenv("CDSE_PASSWORD", "wrong")
    service = Copernicus(stac)
    copernicus_scene(stac, "2023-08-01")
    with pytest.raises(core.StoppedError, match="refused the login"):
        from_copernicus(stac, service)
    assert service.grants == ["password"]


def from_usgs(stac, service, tiles=("h003v004",), **keys):
    options = service.options | {"stac_url": stac.stub_catalogue}
    defaults = {"aoi": {"tiles": list(tiles)}, "output": NATIVE | {"bands": ["red", "swir1"]}}
    return stac.request(
        provider="usgs_ard", sensors=["landsat"], provider_options=options, **defaults | keys
    )


def fetch(request):
    return core.fetch_scenes(core.load_request(request))


def test_ard_tiles_by_id_with_each_platforms_own_band_numbers(stac):
    service = M2m(stac)
    scenes = [ard(stac, "2023-05-01", "LE07"), ard(stac, "2023-05-02", "LC09")]
    ard(stac, "2023-05-02", "LC09", made_on="20230601")
    ard(stac, "2023-05-02", h=4, corner=(H003V004[0] + 150_000, H003V004[1]))
    fetched = fetch(from_usgs(stac, service, ["CU_h003v004"]))

    for scene, path in zip(scenes, paths(fetched), strict=True):
        with rasterio.open(path) as file:
            assert (file.shape, file.transform, file.crs) == (
                (5000, 5000),
                scene.transform,
                rasterio.CRS.from_string(CONUS),
            )
            found = file.read(window=((0, 200), (0, 201)))
        np.testing.assert_array_equal(
            found[..., :200], [scene.arrays[k] for k in ("red", "swir16", "qa_pixel")]
        )
        assert found[:, 0, 200].tolist() == [0, 0, 1]
    row = rows(fetched)[0]
    assert (row["grid"], row["platform"], row["fillPercent"]) == ("h003v004", "landsat-7", 99.8)
    assert row["sourceIntegrity"]["files"] == 3
    tile = manifest(fetched.folder)["grids"]["landsat"]["h003v004"]["tile"]
    assert (tile["system"], tile["h"], tile["v"]) == ("usgs_ard_conus", 3, 4)
    assert (len(service.keys), len(service.orders), service.collisions) == (1, 2, 0)


@pytest.mark.parametrize(
    ("name", "corner"),
    [
        ("h002v012", (-2265585, 1514805)),
        ("AK_h020v008", (798285, 1274325)),
        ("HI_h001v001", (-294345, 2018895)),
    ],
)
def test_ard_tiles_have_their_published_corners(name, corner):
    tile = ard_tiles.from_name(name)
    assert tile.grid.transform[2::3] == corner
    assert name in [
        found.name for found in ard_tiles.intersecting(tile.outline.centroid.buffer(0.01))
    ]


@pytest.mark.parametrize(
    ("grid", "name", "side"), [({"crs": "native"}, "HI_h001v001", 5000), ({}, "aoi", 100)]
)
def test_ard_is_fetched_for_an_area(stac, grid, name, side):
    crs, (x, y) = (
        "+proj=aea +lat_1=8 +lat_2=18 +lat_0=3 +lon_0=-157 +datum=WGS84",
        (-294345, 2018895),
    )
    scene = ard(stac, "2023-05-01", region="HI", h=1, v=1, crs=crs, corner=(x, y))
    area = corners(shapely.box(x + 1500, y - 4500, x + 4500, y - 1500), crs)
    fetched = fetch(from_usgs(stac, M2m(stac), aoi=area, grid=grid))
    with rasterio.open(path := paths(fetched)[0]) as file:
        assert (rows(fetched)[0]["grid"], file.width) == (name, pytest.approx(side, abs=5))
    if name == "aoi":
        assert_red_is(scene, path)


def test_transient_m2m_errors_use_no_attempt(stac):
    service = M2m(stac)
    service.prepares = True
    ard(stac, "2023-05-01")
    stac.fail("login-token", LOGIN_PAGE._replace(status=500), 1)
    stac.fail("download-options", error("RATE_LIMIT"), 2)
    stac.fail("download-request", lambda response: service.keys.clear() or response, 1)
    stac.fail("SR_B4", Response(504), 1)
    stac.fail("SR_B6", lambda response: service.signatures.clear() or response, 1)
    assert [row["attempts"] for row in rows(fetch(from_usgs(stac, service)))] == [1]
    assert stac.requests("/ers")


def test_m2m_logs_in_again_when_its_key_has_expired(stac):
    ard(stac, "2023-05-01")
    stac.fail("download-options", error("AUTH_EXPIRED", 200), 1)
    assert [row["attempts"] for row in rows(fetch(from_usgs(stac, M2m(stac))))] == [1]
    assert len(stac.requests("login-token")) == 2


@pytest.mark.parametrize("refusal", [error("AUTH_UNAUTHORIZED"), LOGIN_PAGE._replace(status=403)])
def test_an_account_without_m2m_access_is_told_where_to_request_it(stac, refusal):
    ard(stac, "2023-05-01")
    stac.fail("download-options", refusal)
    with pytest.raises(core.StoppedError, match=r"approve M2M access.*ers\.cr\.usgs\.gov/profile"):
        fetch(from_usgs(stac, M2m(stac)))
    assert len(stac.requests("download-options")) == 1


def test_a_retired_ard_product_fails_alone(stac):
    service = M2m(stac)
    service.retired.add(ard(stac, "2023-05-01").id.removesuffix("_SR"))
    ard(stac, "2023-05-09")
    fetched = fetch(from_usgs(stac, service, max_attempts=1))
    assert (fetched.new, "no longer offers its files" in fetched.warnings[0]) == (1, True)


def test_two_runs_of_one_account_take_turns(stac):
    service = M2m(stac)
    for day in range(1, 7):
        ard(stac, f"2023-05-0{day}")
    requests = [from_usgs(stac, service, name=name) for name in "ab"]
    runs = [subprocess.Popen([*PATCHMILL, "scenes", "run", "-q", request]) for request in requests]
    assert ([run.wait() for run in runs], service.collisions) == ([0, 0], 0)


def test_m2m_lock_is_kept_in_patchmill_cache(stac, monkeypatch):
    monkeypatch.setenv("PATCHMILL_CACHE", str(stac.folder / "cache"))
    ard(stac, "2023-05-01")
    locks = []
    stac.fail(
        "login-token", lambda response: locks.extend(stac.folder.rglob("m2m-*")) or response, 1
    )
    assert fetch(from_usgs(stac, M2m(stac))).complete
    assert [path.parent.name for path in locks] == ["cache"]


def test_a_missing_login_warns_in_plan_and_a_wrong_one_stops_a_run(stac, monkeypatch):
    ard(stac, "2023-05-01")
    request = from_usgs(stac, M2m(stac))
    monkeypatch.delenv("USGS_M2M_TOKEN")
    assert "USGS_M2M_TOKEN" in patchmill("scenes", "plan", request)
    assert "USGS_M2M_TOKEN" in patchmill("scenes", "run", request, code=2)
    monkeypatch.setenv("USGS_M2M_TOKEN", "wrong")
    assert "AUTH_INVALID" in patchmill("scenes", "run", request, code=5)
    assert len(stac.requests("m2m")) == 1


def test_request_cannot_send_the_login_to_an_untrusted_host(stac):
    service = M2m(stac)
    service.options["m2m_url"] = "https://elsewhere.invalid"
    # validate asks no service.
    assert "would send your login" in patchmill("scenes", "validate", from_usgs(stac, service))
