"""Reading rasters by byte ranges, over real HTTP and a real S3 API."""

import gc
import tempfile
import time
from contextlib import closing

import numpy as np
import pytest
import rasterio
from rasterio.enums import ColorInterp

from patchmill import core
from patchmill.core.host import Host
from patchmill.core.labels.value_counts import count_raster_values
from patchmill.core.net import client, remote_file, s3
from patchmill.core.net.location import RemoteAddress
from patchmill.core.raster.remote import downloads, storage
from support.comparing import assert_same_dataset
from support.fake_providers import NAME, SECRET, RequesterPays
from support.inputs import box, lon_lat_box, noise, write_raster, write_vectors
from support.processes import press_ctrl_c, start
from support.remote import FAULTS, KEY, FileServer, after, cap_range, moto, requested_ranges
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
from support.scenes import sentinel
from support.server import Response

SHAPE = (500, 620)
TILED = {"tiled": True, "blockxsize": 64, "blockysize": 64}
SAMPLER = {"patch_size": 100, "stride": 90}


def with_mask(dataset):
    dataset.write_mask(noise(1, shape=SHAPE, seed=4)[0] > 60)
    dataset.build_overviews([2, 4])


def with_alpha(dataset):
    dataset.colorinterp = [*dataset.colorinterp[:3], ColorInterp.alpha]
    dataset.write((noise(1, shape=SHAPE, seed=4)[0] > 60) * np.uint8(255), 4)


def with_palette(dataset):
    dataset.write_colormap(1, {value: (value, 255 - value, 7, 255) for value in range(256)})


# Band count, dtype, creation options, and the imagery keys to read the file with.
LAYOUTS = {
    "strips": (3, "uint8", {}, {}),
    "one strip": (1, "uint8", {"compress": "lzw", "blockysize": SHAPE[0]}, {}),
    "planes": (5, "uint16", TILED | {"interleave": "band"}, {"bands": [5, 2]}),
    "big-endian": (2, "float32", TILED | {"endianness": "big", "compress": "deflate"}, {}),
    "BigTIFF": (2, "int16", {"bigtiff": "yes", "endianness": "big", "compress": "zstd"}, {}),
    "JPEG with a mask": (3, "uint8", {"driver": "COG", "compress": "jpeg", "edit": with_mask}, {}),
    "overview": (3, "uint8", {"driver": "COG", "blocksize": 128}, {"overview": 2}),
    "overview's mask": (3, "uint8", TILED | {"edit": with_mask}, {"overview": 1}),
    "alpha": (4, "uint8", {"interleave": "band", "edit": with_alpha}, {"bands": [1, 2, 3]}),
    "palette": (1, "uint8", TILED | {"edit": with_palette}, {}),
    "sparse": (1, "uint8", TILED | {"sparse_ok": True, "nodata": 0}, {}),
    "JPEG 2000": (3, "uint8", {"driver": "JP2OpenJPEG", "codec": "JP2"}, {}),
}


@pytest.fixture
def server(here, quick_retries):
    write_raster(here / "wide.tif", noise(shape=SHAPE), **TILED)
    with FileServer(here) as server:
        yield server


@pytest.fixture
def job(server):
    """Recipe keys that cut several chunks from a raster much larger than its first page."""
    return {"imagery": {"path": f"{server.url}/wide.tif", "chunk_rows": 100}, "sampler": SAMPLER}


def assert_same_patches(first, second):
    assert manifest(first)["patches"] == manifest(second)["patches"]
    assert all_bytes(first / "Images") == all_bytes(second / "Images")
    assert all_bytes(first / "Masks") == all_bytes(second / "Masks")


def assert_matches_local_file(here, output="out"):
    make(here, "local", imagery={"path": "wide.tif", "chunk_rows": 100}, sampler=SAMPLER)
    assert_same_patches(here / output, here / "local")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_remote_file_gives_same_patches_as_local(server, here, monkeypatch, layout):
    monkeypatch.setattr(remote_file, "PAGE_BYTES", 4096)  # so that directories span pages
    monkeypatch.setattr(downloads, "CACHE_BYTES", 100_000)
    bands, dtype, options, read_keys = LAYOUTS[layout]
    values = noise(bands, dtype, SHAPE)
    values[:, :130, :200] = 0
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
        write_raster(here / "a b.img", values, **options)
    make(here, "local", imagery={"path": "a b.img"} | read_keys, sampler=SAMPLER)
    outcome = make(here, imagery={"path": f"{server.url}/a%20b.img"} | read_keys, sampler=SAMPLER)
    assert_same_patches(here / "out", here / "local")
    assert bool(outcome.warnings) == (layout == "JPEG 2000")
    if "mask" in layout or layout == "alpha":
        assert all(entry["summary"]["empty_ratio"] for entry in manifest(here / "out")["patches"])


@pytest.mark.parametrize(
    "keys",
    [
        {"labels": {"type": "raster", "path": "cover.tif", "classes": {10: 1, 20: 2}}},
        {"task": "regression", "labels": {"type": "continuous", "path": "height.tif"}},
    ],
)
def test_dataset_matches_mapcv(server, here, keys):
    keys = keys | {"imagery": f"{server.url}/holed.tif", "region": lon_lat_box(9, 9, 180, 140)}
    keys |= {"labels": keys["labels"] | {"path": f"{server.url}/{keys['labels']['path']}"}}
    make(here, **with_mapcv_defaults(keys | {"split": {}}))
    mapcv("-q", "generate", write_recipe(here, keys | {"split": {}}, "theirs"), "-y")
    assert_same_dataset(here / "out", here / "theirs")


def test_mosaic_mixes_vsicurl_paths_and_local_files(server, here):
    names = ["tiles/a.tif", "tiles/b.tif", "later.tif"]
    paths = [f"/vsicurl/{server.url}/{names[0]}", f"/vsicurl?url={server.url}/{names[1]}", names[2]]
    labels = {"type": "raster", "path": f"{server.url}/cover.tif"}
    make(here, imagery={"path": paths}, labels=labels)
    make(here, "local", imagery={"path": names}, labels=labels | {"path": "cover.tif"})
    assert_same_patches(here / "out", here / "local")
    files = manifest(here / "out")["sources"][0]["fingerprint"]["files"]
    assert [file["kind"] for file in files] == ["url", "url", "file"]


def test_values_of_remote_label_raster_are_counted(server, here):
    remote = count_raster_values(f"/vsicurl/{server.url}/cover.tif", 1, Host())
    assert remote == count_raster_values(str(here / "cover.tif"), 1, Host())


def test_only_needed_blocks_are_fetched_once_each(server, job, here):
    labels = write_vectors(here / "one.gpkg", [box(330, 330, 350, 350)])
    sampler = {"patch_size": 64, "min_label_ratio": 0.01}
    assert make(here, **job | {"labels": {"path": labels}, "sampler": sampler}).patches == 1
    assert [last - first + 1 for first, last in requested_ranges(server)] == [65_536, 64 * 64 * 3]
    server.log.clear()
    make(here, "all", **job)
    assert (
        sum(last - first + 1 for first, last in requested_ranges(server)[1:])
        == 8 * 10 * 64 * 64 * 3
    )


def test_file_is_downloaded_if_server_has_no_ranges(server, job, here, monkeypatch):
    (scratch := here / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    server.ranges = False
    assert "downloaded whole" in make(here, **job).warnings[0]
    assert_matches_local_file(here)
    gc.collect()
    assert list(scratch.iterdir()) == []
    monkeypatch.setattr(storage, "MAX_DOWNLOAD_BYTES", 100_000)
    with pytest.raises(core.InputError, match=r"does not send parts.*Download it first"):
        make(here, "other", **job)


def test_download_that_fails_its_checksum_is_discarded_at_once(server, here):
    (scratch := here / "scratch").mkdir()
    with closing(client.Client(Host(), 1)) as http:
        address = RemoteAddress(f"{server.url}/wide.tif", http)
        file = remote_file.RemoteFile(address, remote_file.Checksum("md5", "0"), scratch)
        with pytest.raises(core.ServiceError, match="checksum"):
            file.download()
    file.discard()
    assert list(scratch.iterdir()) == []


def test_empty_scene_file_is_reported_as_damaged_and_not_as_replaced(stac):
    scene = sentinel(stac, "2023-08-01", bands=["red", "nir"])
    (stac.files / scene.id / "nir.tif").write_bytes(b"")
    error_page = b"<Error><Code>InvalidRange</Code></Error>"  # as S3 sends it
    stac.fail("nir.tif", lambda r: r._replace(body=error_page) if r.status == 416 else r)
    (failure,) = stac.fetch(max_attempts=1).failures
    assert "damaged or truncated" in failure


def test_server_that_caps_ranges_gives_same_patches_and_fingerprint(server, job, here):
    make(here, "uncapped", **job)
    server.fail("", cap_range(5000))
    assert not make(here, **job).warnings
    assert_matches_local_file(here)
    assert manifest(here / "out")["sources"] == manifest(here / "uncapped")["sources"]


@pytest.mark.parametrize("checksums", [False, True])
def test_scenes_are_fetched_from_server_that_caps_ranges(stac, checksums):
    sentinel(stac, "2023-08-01", bands=["red", "nir"], checksums=checksums)
    uncapped = all_bytes(stac.fetch("uncapped").folder / "sentinel2")
    stac.fail(".tif", cap_range(5000))
    assert all_bytes(stac.fetch().folder / "sentinel2") == uncapped != {}


@pytest.mark.parametrize("good_replies", [0, 3])
@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_retried_then_reported_and_next_run_resumes(
    server, job, here, monkeypatch, fault, good_replies
):
    monkeypatch.setattr(client, "TIMEOUTS", (30, 0.5 if fault == "stall" else 30))
    response, text = FAULTS[fault]
    server.fail("", after(good_replies, response))
    with pytest.raises(core.ServiceError, match=f"wide.tif.*{text}"):
        make(here, **job)
    server.faults.clear()
    server.fail("", after(good_replies, response), times=good_replies + 3)
    make(here, **job)
    assert_matches_local_file(here)


@pytest.mark.parametrize("validator", ["ETag", "Last-Modified"])
def test_file_replaced_during_run_is_an_error(server, job, here, validator):
    def replace_file(response):
        if len(server.log) == 4:
            write_raster(here / "new.tif", noise(shape=SHAPE, seed=9), **TILED)
            (here / "new.tif").replace(here / "wide.tif")
        headers = dict(response.headers)
        stamp = headers.pop("ETag")
        return response._replace(headers=headers | {validator: stamp})

    server.fail("", replace_file)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATCHMILL_WORKERS", "1")
        patch.setattr(downloads, "CONNECTIONS", 1)
        with pytest.raises(core.ServiceError, match=r"wide\.tif was replaced"):
            make(here, **job)
    with pytest.raises(core.DatasetError, match="differs in its imagery"):
        make(here, **job)
    make(here, overwrite=True, **job)
    assert_matches_local_file(here)


def test_warns_if_server_sends_no_etag_or_date(server, job, here):
    server.fail("", lambda r: r._replace(headers={"Content-Range": r.headers["Content-Range"]}))
    assert "can go unnoticed" in make(here, **job).warnings[0]


def test_key_is_sent_but_never_printed_or_written(server, here, monkeypatch):
    signed = server.url.replace("//", f"//me:{KEY}@") + "/{}?sig=" + KEY
    covers = {"type": "raster", "path": signed.format("cover.tif")}
    pair = [signed.format(f"tiles/{name}.tif") for name in "ab"]
    keys = {"task": "change", "change": {"before": covers, "after": covers}}
    keys["imagery"] = [{"name": "old", "path": pair}, {"name": "new", "path": pair[0]}]
    recipe = write_recipe(here, keys)
    server.fail("cover", Response(403, KEY.encode()), times=1)
    printed = patchmill("generate", recipe, code=1)
    assert "cover.tif is refused (HTTP 403)" in printed
    printed += patchmill("plan", recipe) + patchmill("generate", recipe)
    printed += patchmill("card", here / "out") + patchmill("info", here / "out")
    logins = {(request.query["sig"], request.headers["Authorization"]) for request in server.log}
    assert logins == {(KEY, "Basic bWU6azN5SzNZazN5")}
    assert KEY not in printed + str(all_bytes(here / "out"))

    again = core.load_recipe(here / "out/recipe.yaml")
    with pytest.raises(core.RecipeError, match="PATCHMILL_OLD_1_LOGIN"):
        core.generate(again)
    for name in ("OLD_1", "OLD_2", "NEW", "BEFORE", "AFTER"):
        monkeypatch.setenv(f"PATCHMILL_{name}_LOGIN", f"me:{KEY}")
        monkeypatch.setenv(f"PATCHMILL_{name}_QUERY", "sig=renewed")
    assert "already complete" in core.generate(again).lines[0]
    assert server.log[-1].query == {"sig": "renewed"}


def test_variable_hides_key_in_path_and_copyright_is_credited(server, here, monkeypatch):
    owner = "Town of Mill"
    write_raster(
        here / KEY / "a.tif", noise(), edit=lambda d: d.update_tags(TIFFTAG_COPYRIGHT=owner)
    )
    monkeypatch.setenv("PATCHMILL_KEY", KEY)
    make(here, imagery=server.url + "/${PATCHMILL_KEY}/a.tif")
    assert KEY not in str(all_bytes(here / "out"))
    assert manifest(here / "out")["patchmill"]["credits"] == [owner]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("{}/none.tif?sig={}", "none.tif answered HTTP 404. Check the address"),
        ("{}/buildings.geojson?sig={}", "neither a GeoTIFF nor JPEG 2000"),
        ("{}/empty.tif?sig={}", "neither a GeoTIFF nor JPEG 2000"),
        ("{}/stump.tif?sig={}", "damaged or truncated TIFF"),
        ("{}/half.tif?sig={}", "truncated on its server"),
        ("{}/tiles/*.tif?sig={}", "glob cannot search a server"),
        ("/vsizip//vsicurl/{}/a.zip/a.tif?sig={}", "no file inside an archive"),
        ("/vsicurl/{}/a.tif?sig={} authcfg='abc1234'", "stored authentication"),
        ("/vsis3/b/a.tif|credential:AWS_SECRET_ACCESS_KEY={1}", "own AWS_SECRET_ACCESS_KEY"),
        ("http://me:{1}/x@127.0.0.1/a.tif", "write / as %2F"),
        ("s3://me:{1}@bucket/a.tif", "AWS_* variables"),
    ],
)
def test_bad_url_or_file_is_reported_without_its_key(server, here, monkeypatch, path, text):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    for name, size in (("empty", 0), ("stump", 40), ("half", 400_000)):
        (here / f"{name}.tif").write_bytes((here / "wide.tif").read_bytes()[:size])
    with pytest.raises(core.PatchmillError) as caught:
        make(here, imagery=path.format(server.url, KEY))
    assert text in str(caught.value)
    assert KEY not in str(caught.value)


def test_ctrl_c_ends_a_run_that_waits_for_a_block(server, job, here):
    server.fail("", after(1, FAULTS["stall"][0]))
    with start([*PATCHMILL, "generate", write_recipe(here, job)]) as process:
        while len(server.log) < 2:
            assert process.poll() is None
            time.sleep(0.01)
        press_ctrl_c(process)
        assert process.wait(20) == 130


@pytest.fixture
def aws(monkeypatch, tmp_path):
    def use(**variables):
        for name, value in (variables | {"EC2_METADATA_DISABLED": "true"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)

    use(SHARED_CREDENTIALS_FILE=str(tmp_path / "no-credentials"))
    return use


def test_s3_is_read_with_and_without_keys(server, job, here, aws):
    def cut(output, path):
        make(here, output, **job | {"imagery": job["imagery"] | {"path": path}})
        assert_matches_local_file(here, output)

    with moto() as (url, client):
        client.create_bucket(Bucket="town.maps")
        for key, rights in (("open/a b+c.tif", "public-read"), ("private.tif", "private")):
            body = (here / "wide.tif").read_bytes()
            client.put_object(Bucket="town.maps", Key=key, Body=body, ACL=rights)
        aws(S3_ENDPOINT=url.removeprefix("http://"), HTTPS="NO")
        cut("public", "s3://town.maps/open/a b+c.tif")
        with pytest.raises(core.ServiceError, match=r"HTTP 403.*AWS_ACCESS_KEY_ID"):
            cut("private", "/vsis3/town.maps/private.tif")
        aws(ENDPOINT_URL=url, ACCESS_KEY_ID="testing", SECRET_ACCESS_KEY=KEY)
        cut("private", "/vsis3/town.maps/private.tif")
        with pytest.raises(core.ServiceError, match="HTTP 404"):
            cut("none", "s3://town.maps/none.tif")
        aws(NO_SIGN_REQUEST="YES")
        with pytest.raises(core.ServiceError, match="HTTP 403"):
            cut("unsigned", "s3://town.maps/private.tif")
    assert manifest(here / "private")["sources"][0]["fingerprint"]["url"].startswith("s3://town.")
    assert KEY not in str(all_bytes(here / "private"))


@pytest.mark.parametrize("profile", ["work", ""])
def test_profile_signs_like_botocore_in_the_buckets_region(stac, here, aws, profile):
    """Uses a stand-in, because moto does not check signatures."""
    RequesterPays(stac, "ticket")
    write_raster(stac.files / "a%3D1/b%2Bc.tif", noise())
    lines = zip(s3.KEY_NAMES, (NAME, SECRET, "ticket"), strict=True)
    entries = "".join(f"{name.lower()} = {value}\n" for name, value in lines)
    (here / "keys").write_text(f"[{profile or 'default'}]\n{entries}")
    aws(ENDPOINT_URL=stac.url, PROFILE=profile, REQUEST_PAYER="requester")
    aws(SHARED_CREDENTIALS_FILE=str(here / "keys"))
    stac.fail("", Response(301, headers={"x-amz-bucket-region": "us-west-2"}), times=1)
    assert make(here, imagery="s3://usgs-landsat/a=1/b+c.tif").patches


def test_rejected_credentials_do_not_block_public_bucket(server, here, aws):
    def public(request):
        return Response(403) if request.headers["Authorization"] else server.routes["/"](request)

    server.routes = {"/tiles/": public} | server.routes
    aws(ENDPOINT_URL=server.url, ACCESS_KEY_ID="stale", SECRET_ACCESS_KEY="stale")
    assert make(here, imagery="s3://tiles/a.tif").patches


def test_object_urls_on_aws():
    assert s3.object_url("s3://b/a b", "eu-west-1") == "https://b.s3.eu-west-1.amazonaws.com/a%20b"
    assert s3.object_url("s3://b.c/a", "eu-west-1") == "https://s3.eu-west-1.amazonaws.com/b.c/a"
