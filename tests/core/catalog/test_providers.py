"""Each provider against a stand-in for its service. No secret is written or sent astray."""

import subprocess
from datetime import timedelta

import numpy as np
import pytest
import rasterio
import shapely

from patchmill import core
from patchmill.core.catalog import ard_tiles
from support.running import PATCHMILL, all_bytes, manifest, patchmill
from support.scenes import CONUS, H003V004, JPEG_2000, ard, corners, landsat, sentinel
from support.server import Answer, Server
from support.sky import paths, rows
from support.stand_ins import (
    LOGIN_PAGE,
    NAME,
    SECRET,
    Copernicus,
    M2m,
    PlanetaryComputer,
    RequesterPays,
    error,
)

NATIVE = {"encoding": "native", "qa_band": True}


@pytest.fixture(autouse=True)
def logins(sky, monkeypatch):
    for prefix, name, secret in (
        ("USGS_M2M", "USERNAME", "TOKEN"),
        ("CDSE", "USERNAME", "PASSWORD"),
        ("AWS", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"),
    ):
        monkeypatch.setenv(f"{prefix}_{name}", NAME)
        monkeypatch.setenv(f"{prefix}_{secret}", SECRET)
    monkeypatch.setenv("HOME", str(sky.folder / "home"))
    yield
    assert [
        name for name, content in all_bytes(sky.folder).items() if SECRET.encode() in content
    ] == []


def assert_red_is(made, path):
    with rasterio.open(path) as file:
        np.testing.assert_array_equal(file.read(1), made.under(path, "red"))


def from_microsoft(sky, service, **keys):
    return sky.fetch(
        provider="planetary_computer", provider_options=service.options, output=NATIVE, **keys
    )


def test_planetary_computer_takes_one_token_for_each_container(sky, monkeypatch):
    monkeypatch.setenv("PC_SDK_SUBSCRIPTION_KEY", SECRET)
    service = PlanetaryComputer(sky)
    scenes = [
        landsat(sky, "2023-05-02", root="https://landsateuwest.blob.core.windows.net/landsat-c2")
    ]
    scenes += [sentinel(sky, f"2023-08-0{day}", root=service.ROOT) for day in (1, 2, 3)]
    fetched = from_microsoft(sky, service, sensors=["landsat", "sentinel2"])

    for made, path in zip(scenes, paths(fetched), strict=True):
        assert_red_is(made, path)
    with_key = sorted(asked.path for asked in sky.log if asked.headers["Ocp-Apim-Subscription-Key"])
    assert with_key == [
        "/sas/token/landsateuwest/landsat-c2",
        "/sas/token/sentinel2l2a01/sentinel2-l2",
    ]


def test_a_token_is_renewed_before_it_expires(sky):
    service, sky.latency = PlanetaryComputer(sky, timedelta(seconds=3)), 0.1
    for day in range(1, 9):
        sentinel(sky, f"2023-08-0{day}", root=service.ROOT, bands=["red", "nir"])
    assert [row["attempts"] for row in rows(from_microsoft(sky, service, workers=1))] == [1] * 8
    assert len(service.tokens) > 1


def test_a_refused_token_is_renewed_and_a_lasting_refusal_shows_no_signature(sky):
    service = PlanetaryComputer(sky)
    sentinel(sky, "2023-08-01", root=service.ROOT)
    bad = sentinel(sky, "2023-08-02", root=service.ROOT)
    sky.fail("/sas/", Answer(429), 2)
    sky.fail("20230801.*red.tif", lambda answer: service.tokens.clear() or answer, 1)
    sky.fail(bad.id, Answer(403, SECRET.encode()))
    fetched = from_microsoft(sky, service, workers=1, max_attempts=1)
    assert [row["status"] for row in rows(fetched, None)] == ["acquired", "failed"]
    assert "?<redacted> denied access (HTTP 403)" in fetched.warnings[0]


def test_links_that_come_signed_are_stored_without_the_signature(sky):
    for asset in sentinel(sky, "2023-08-01").item["assets"].values():
        asset["href"] += f"?X-Amz-Signature={SECRET}"
    assert sky.fetch(provider_options={"stac_url": sky.own_catalogue}).complete
    assert sky.asked(SECRET) == sky.asked("files")


@pytest.mark.parametrize("session", [None, "a-session"])
def test_landsat_on_aws_is_signed_as_requester_pays_and_sentinel_is_not(sky, monkeypatch, session):
    if session:
        monkeypatch.setenv("AWS_SESSION_TOKEN", session)
    service = RequesterPays(sky, session)
    made = landsat(sky, "2023-05-02", root=service.ROOT)
    sentinel(sky, "2023-08-01")
    fetched = sky.fetch(
        sensors=["landsat", "sentinel2"], provider_options=service.options, output=NATIVE
    )
    assert_red_is(made, paths(fetched)[0])
    assert {asked.headers["Authorization"] for asked in sky.asked("/files/")} == {None}


def copernicus_scene(sky, day):
    made = sentinel(sky, day, bands=["red"], form=JPEG_2000, checksums=True, root="s3://eodata")
    for key, name in (("red", "B04_10m"), ("scl", "SCL_20m")):
        link = f"https://download.dataspace.copernicus.eu/odata/{made.id}/{key}.tif"
        asset = made.item["assets"].pop(key) | {"alternate": {"https": {"href": link}}}
        made.item["assets"][name] = asset | {"type": "image/jp2"}
    return made


def from_copernicus(sky, service):
    return sky.fetch(
        provider="cdse",
        provider_options=service.options,
        output=NATIVE | {"bands": ["red"]},
        workers=1,
    )


def test_copernicus_logs_in_once_and_then_refreshes(sky):
    service = Copernicus(sky)
    scenes = [copernicus_scene(sky, f"2023-08-0{day}") for day in (1, 2)]
    sky.fail(f"odata/{scenes[1].id}", lambda answer: service.valid.clear() or answer, 1)
    fetched = from_copernicus(sky, service)
    for made, path in zip(scenes, paths(fetched), strict=True):
        assert_red_is(made, path)
    assert service.grants == ["password", "refresh_token"]
    assert rows(fetched)[0]["sourceIntegrity"] == {
        "method": "file:checksum sha256",
        "files": 2,
        "of": 2,
    }


def test_a_redirect_to_another_host_does_not_take_the_token_along(sky):
    service = Copernicus(sky)
    made = copernicus_scene(sky, "2023-08-01")
    with Server({"/": sky.file}) as other:
        sky.fail("red.tif", Answer(302, headers={"Location": f"{other.url}/{made.id}/red.tif"}))
        assert from_copernicus(sky, service).complete
        assert [asked.headers["Authorization"] for asked in other.log] == [None]


def test_a_wrong_password_stops_the_run_after_one_try(sky, monkeypatch):
    monkeypatch.setenv("CDSE_PASSWORD", "wrong")
    service = Copernicus(sky)
    copernicus_scene(sky, "2023-08-01")
    with pytest.raises(core.StoppedError, match="refused the login"):
        from_copernicus(sky, service)
    assert service.grants == ["password"]


def from_usgs(sky, service, tiles=("h003v004",), **keys):
    options = service.options | {"stac_url": sky.own_catalogue}
    usual = {"aoi": {"tiles": list(tiles)}, "output": NATIVE | {"bands": ["red", "swir1"]}}
    return sky.request(
        provider="usgs_ard", sensors=["landsat"], provider_options=options, **usual | keys
    )


def fetch(request):
    return core.fetch_scenes(core.load_request(request))


def test_ard_tiles_by_id_with_each_platforms_own_band_numbers(sky):
    service = M2m(sky)
    scenes = [ard(sky, "2023-05-01", "LE07"), ard(sky, "2023-05-02", "LC09")]
    ard(sky, "2023-05-02", "LC09", made_on="20230601")
    ard(sky, "2023-05-02", h=4, corner=(H003V004[0] + 150_000, H003V004[1]))
    fetched = fetch(from_usgs(sky, service, ["CU_h003v004"]))

    for made, path in zip(scenes, paths(fetched), strict=True):
        with rasterio.open(path) as file:
            assert (file.shape, file.transform, file.crs) == (
                (5000, 5000),
                made.transform,
                rasterio.CRS.from_string(CONUS),
            )
            found = file.read(window=((0, 200), (0, 201)))
        np.testing.assert_array_equal(
            found[..., :200], [made.numbers[k] for k in ("red", "swir16", "qa_pixel")]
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
def test_the_published_corners_of_tiles(name, corner):
    tile = ard_tiles.from_name(name)
    assert tile.grid.transform[2::3] == corner
    assert name in [
        found.name for found in ard_tiles.intersecting(tile.outline.centroid.buffer(0.01))
    ]


@pytest.mark.parametrize(
    ("grid", "name", "side"), [({"crs": "native"}, "HI_h001v001", 5000), ({}, "aoi", 100)]
)
def test_ard_from_an_area(sky, grid, name, side):
    crs, (x, y) = (
        "+proj=aea +lat_1=8 +lat_2=18 +lat_0=3 +lon_0=-157 +datum=WGS84",
        (-294345, 2018895),
    )
    made = ard(sky, "2023-05-01", region="HI", h=1, v=1, crs=crs, corner=(x, y))
    area = corners(shapely.box(x + 1500, y - 4500, x + 4500, y - 1500), crs)
    fetched = fetch(from_usgs(sky, M2m(sky), aoi=area, grid=grid))
    with rasterio.open(path := paths(fetched)[0]) as file:
        assert (rows(fetched)[0]["grid"], file.width) == (name, pytest.approx(side, abs=5))
    if name == "aoi":
        assert_red_is(made, path)


def test_m2m_faults_that_pass(sky):
    service = M2m(sky)
    service.prepares = True
    ard(sky, "2023-05-01")
    sky.fail("login-token", LOGIN_PAGE._replace(status=500), 1)
    sky.fail("download-options", error("RATE_LIMIT"), 2)
    sky.fail("download-request", lambda answer: service.keys.clear() or answer, 1)
    sky.fail("SR_B4", Answer(504), 1)
    sky.fail("SR_B6", lambda answer: service.signatures.clear() or answer, 1)
    assert [row["attempts"] for row in rows(fetch(from_usgs(sky, service)))] == [1]
    assert sky.asked("/ers")


def test_a_retired_ard_product_fails_alone(sky):
    service = M2m(sky)
    service.retired.add(ard(sky, "2023-05-01").id.removesuffix("_SR"))
    ard(sky, "2023-05-09")
    fetched = fetch(from_usgs(sky, service, max_attempts=1))
    assert (fetched.new, "no longer offers its files" in fetched.warnings[0]) == (1, True)


def test_two_runs_of_one_account_take_turns(sky):
    service = M2m(sky)
    for day in range(1, 7):
        ard(sky, f"2023-05-0{day}")
    requests = [from_usgs(sky, service, name=name) for name in "ab"]
    runs = [subprocess.Popen([*PATCHMILL, "scenes", "run", "-q", request]) for request in requests]
    assert ([run.wait() for run in runs], service.collisions) == ([0, 0], 0)


def test_a_missing_login_warns_in_plan_and_a_wrong_one_stops_a_run(sky, monkeypatch):
    ard(sky, "2023-05-01")
    request = from_usgs(sky, M2m(sky))
    monkeypatch.delenv("USGS_M2M_TOKEN")
    assert "USGS_M2M_TOKEN" in patchmill("scenes", "plan", request)
    assert "USGS_M2M_TOKEN" in patchmill("scenes", "run", request, code=2)
    monkeypatch.setenv("USGS_M2M_TOKEN", "wrong")
    assert "AUTH_INVALID" in patchmill("scenes", "run", request, code=5)
    assert len(sky.asked("m2m")) == 1


def test_a_strangers_request_cannot_send_the_login_elsewhere(sky):
    service = M2m(sky)
    service.options["m2m_url"] = "https://elsewhere.invalid"
    # validate asks no service.
    assert "would send your login" in patchmill("scenes", "validate", from_usgs(sky, service))
