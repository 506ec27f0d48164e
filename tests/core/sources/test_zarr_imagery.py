"""`type: eopf_zarr`. The zarr package writes the store, and GDAL's resampling is the oracle."""

import shutil
import sys

import numcodecs
import numpy as np
import pytest
import zarr
from rasterio import Affine
from rasterio.warp import Resampling, reproject

from patchmill import core
from patchmill.core.net import client
from patchmill.core.remedies import FrontEnd, text_for
from support.eopf import NAME, as_version_3, product_item, write_product
from support.fake_providers import PlanetaryComputer
from support.inputs import write_vectors
from support.remote import FAULTS, KEY, FileServer, after, requested_ranges
from support.running import all_bytes, edit_json, make, manifest, mapcv
from support.scenes import CRS, SIDE, degree_box, pixels

REFLECTANCE, CLASSES = "measurements/reflectance", "conditions/mask/l2a_classification"
CHUNK = r"b\d\d/\d"


@pytest.fixture
def store(tmp_path):
    return write_product(tmp_path)


@pytest.fixture
def server(store, quick_retries):
    with FileServer(store.parent) as server:
        yield server


def cut(folder, path, output="out", *, keys=(), **settings):
    imagery = {"type": "eopf_zarr", "path": path, "bands": ["B04", "b11"], "scl_mask": []}
    imagery |= settings
    defaults = {"sampler": {"patch_size": 50}, "writer": {"image_format": "npy"}}
    return make(folder, output, imagery=imagery, **defaults | dict(keys))


def joined(folder):
    """Return the whole raster from its patches."""
    source, entries = manifest(folder)["sources"][0], manifest(folder)["patches"]
    whole = np.full((len(source["bands"]), source["height"], source["width"]), np.nan, "float32")
    for entry in entries:
        patch = np.load(folder / entry["files"]["image"])
        whole[:, entry["row"] :, entry["col"] :][:, :50, :50] = patch
        assert entry["summary"]["empty_ratio"] == np.isnan(patch).any(axis=0).mean()
    return whole


def expected(store, band, stored_metres, wanted):
    stored = zarr.open(store)[f"{REFLECTANCE}/r{stored_metres}m/{band}"][:]
    result = np.zeros((SIDE * 10 // wanted,) * 2)
    reproject(
        np.where(stored == 0, np.nan, stored * 0.0001 - 0.1),
        result,
        src_transform=Affine.scale(stored_metres, -stored_metres),
        dst_transform=Affine.scale(wanted, -wanted),
        src_crs=CRS,
        dst_crs=CRS,
        resampling=Resampling.bilinear if stored_metres > wanted else Resampling.average,
    )
    return result


def test_common_names_and_indices(store, tmp_path):
    cut(tmp_path, store, bands=["red", "NDVI"])
    red, nir = (expected(store, band, 10, 10) for band in ("b04", "b08"))
    low_red, low_nir = red.clip(1e-4), nir.clip(1e-4)
    ndvi = (low_nir - low_red) / (low_nir + low_red)
    np.testing.assert_allclose(joined(tmp_path / "out"), [red, ndvi], atol=1e-4)
    assert manifest(tmp_path / "out")["sources"][0]["bands"] == ["red", "ndvi"]


def test_cloud_and_saturation_are_missing_by_default_even_in_an_average(store, tmp_path):
    zarr.open(store)[f"{REFLECTANCE}/r10m/b08"][1, 1] = 65535
    cut(tmp_path, store, resolution=20, bands=["b08"], scl_mask=None)
    values = expected(store, "b08", 10, 20)
    values[zarr.open(store)[f"{CLASSES}/r20m/scl"][:] != 4] = values[0, 0] = np.nan
    np.testing.assert_allclose(joined(tmp_path / "out")[0], values, atol=1e-6)


@pytest.mark.parametrize(
    ("metres", "stored_at"),
    [
        (10, {"b04": 10, "b11": 20, "b09": 60}),
        (20, {"b04": 20, "b08": 10, "b09": 60}),
        (60, {"b08": 10, "b01": 60}),
    ],
)
def test_bands_are_reflectance_at_the_chosen_resolution(store, tmp_path, metres, stored_at):
    cut(tmp_path, store, resolution=metres, bands=list(stored_at), scl_mask=[9])
    classes = zarr.open(store)[f"{CLASSES}/r{max(metres, 20)}m/scl"][:]
    classes = classes.repeat(2, 0).repeat(2, 1) if metres == 10 else classes
    wanted = np.stack(
        [expected(store, band, stored_metres, metres) for band, stored_metres in stored_at.items()]
    )
    wanted[:, (classes == 9) | (classes == 12)] = np.nan
    found = joined(tmp_path / "out")
    is_valid = np.isfinite(wanted).all(axis=0)
    # For GDAL a missing neighbour spoils a pixel even when it has no weight.
    assert (np.isfinite(found).all(axis=0) != is_valid).sum() <= len(classes)
    assert np.isnan(found[:, (classes == 9) | (classes == 12)]).all()
    np.testing.assert_allclose(found[:, is_valid], wanted[:, is_valid], atol=1e-7)
    source = manifest(tmp_path / "out")["sources"][0]
    assert source["transform"] == [metres, 0, 499_980, 0, -metres, 5_200_020]
    assert (source["crs"], source["fingerprint"]) == (CRS, {"scl_mask": [9]})
    mapcv("verify", "--deep", tmp_path / "out")


def test_url_search_and_other_codecs_give_the_same_patches(store, server, stac, tmp_path):
    keys = {"region": degree_box(101, 101, 420, 480)}
    cut(tmp_path, store, keys=keys)
    cut(tmp_path, f"{server.url}/{NAME}/?sig={KEY}", "address", keys=keys)
    assert {request.query["sig"] for request in server.log} == {KEY}
    assert KEY not in str(all_bytes(tmp_path / "address"))
    stac.items.append(product_item(f"{server.url}/{NAME}"))
    search = {"catalog": stac.catalogue, "datetime": "2023-06-01"}
    cut(tmp_path, None, "search", keys=keys, search=search)
    storage = {"compressor": numcodecs.Zlib(), "order": "F"}
    other = write_product(tmp_path / "other", chunks=(70, 44), dimension_separator="/", **storage)
    (other / ".zmetadata").unlink()
    cut(tmp_path, f"{server.url}/other/{NAME}", "stored", keys=keys)
    for output in ("address", "search", "stored"):
        assert all_bytes(tmp_path / output / "Images") == all_bytes(tmp_path / "out/Images")
    head = manifest(tmp_path / "search")
    assert head["sources"][0]["product_id"] == NAME
    assert head["sources"][0]["fingerprint"]["stac"]["item"] == stac.items[0]["id"]
    assert head["patchmill"]["credits"] == ["Contains modified Copernicus Sentinel data 2023"]


def test_zstandard_with_a_checksum_is_read(tmp_path):
    store = write_product(tmp_path, compressor=numcodecs.Zstd(checksum=True))
    cut(tmp_path, store, resolution=60, bands=["b01"])
    np.testing.assert_allclose(joined(tmp_path / "out")[0], expected(store, "b01", 60, 60), 0, 1e-6)


@pytest.mark.parametrize("index_location", ["end", "start", None])
def test_version_3_gives_the_same_patches(store, server, tmp_path, index_location):
    new = as_version_3(store, tmp_path / "new", index_location)
    for output, path in {"old": store, "local": new, "remote": f"{server.url}/new/{NAME}"}.items():
        cut(tmp_path, path, output, scl_mask=[9], keys={"sampler": {"patch_size": 200}})
        assert all_bytes(tmp_path / output / "Images") == all_bytes(tmp_path / "old/Images") != {}


def test_only_the_needed_chunk_of_a_shard_is_fetched(store, server, tmp_path):
    new = as_version_3(store, tmp_path / "new", "end")
    labels = write_vectors(tmp_path / "a.gpkg", [pixels(260, 260, 290, 290)], CRS)
    keys = {"labels": {"path": labels}, "sampler": {"patch_size": 50, "min_label_ratio": 0.1}}
    cut(tmp_path, f"{server.url}/new/{NAME}", keys=keys)
    fetched = sum(last + 1 - first for first, last in requested_ranges(server, "b04/c"))
    assert 0 < fetched < (new / REFLECTANCE / "r10m/b04/c/0/0").stat().st_size / 5


def test_deprecated_and_dead_items_are_skipped(server, stac, tmp_path):
    def item(name, href, **properties):
        record = product_item(f"{server.url}/{href}")
        return record | {"id": name, "properties": record["properties"] | properties}

    stac.items += [item("a-deprecated", NAME, deprecated=True), item("b-dead", "gone.zarr")]
    keys = {"region": degree_box(101, 101, 200, 200)}
    search = {"catalog": stac.stub_catalogue, "datetime": "2023-06-01"}
    with pytest.raises(core.InputError, match="still lists b-dead, but no store"):
        cut(tmp_path, None, keys=keys, search=search)
    stac.items.append(item("c-good", NAME))
    outcome = cut(tmp_path, None, keys=keys, search=search)
    assert "Items whose store is gone are left out: b-dead." in outcome.warnings
    assert manifest(tmp_path / "out")["sources"][0]["fingerprint"]["stac"]["item"] == "c-good"


def test_the_product_that_is_clearest_over_the_area_wins(store, server, stac, tmp_path):
    cloudy = shutil.copytree(store, store.with_name("cloudy.zarr"))
    zarr.open_array(cloudy / "conditions/mask/l2a_classification/r20m/scl")[:80] = 9
    for name, href in (("a-cloudy", cloudy.name), ("b-clear", NAME)):
        stac.items.append(product_item(f"{server.url}/{href}") | {"id": name})
    search = {"catalog": stac.stub_catalogue, "datetime": "2023-06-01"}
    cut(
        tmp_path,
        None,
        keys={"region": degree_box(101, 101, 200, 200)},
        search=search,
        scl_mask=None,
    )
    assert manifest(tmp_path / "out")["sources"][0]["fingerprint"]["stac"]["item"] == "b-clear"


def test_a_band_without_a_scale_is_refused(store, tmp_path):
    key = f"{REFLECTANCE}/r10m/b04/.zattrs"
    edit_json(store / ".zmetadata", lambda listed: listed["metadata"][key].pop("scale_factor"))
    with pytest.raises(core.InputError, match="how b04 converts to reflectance"):
        cut(tmp_path, store)


def test_provider_signs_every_file_of_a_store(store, server, stac, tmp_path, monkeypatch):
    service = PlanetaryComputer(stac)
    service.replace_real_service(monkeypatch)
    stac.items.append(product_item(f"{server.url}/{NAME}"))
    search = {"catalog": stac.stub_catalogue, "datetime": "2023-06-01"}
    cut(tmp_path, None, keys={"region": degree_box(101, 101, 200, 200)}, search=search)
    assert server.requests(CHUNK)
    assert {request.query["sig"] for request in server.log} == set(service.tokens)


def test_the_grid_follows_an_area_past_the_products_edge(store, tmp_path):
    cut(tmp_path, store)
    edges = dict(zip(degree_box(0, 0, 1, 1), pixels(-10, -20, 90, 80).bounds, strict=True))
    cut(tmp_path, store, "over", keys={"region": edges | {"crs": CRS}})
    found = joined(tmp_path / "over")
    np.testing.assert_array_equal(found[:, 20:, 10:], joined(tmp_path / "out")[:, :80, :90])
    assert np.isnan(found[:, :20]).all()
    with pytest.raises(core.InputError, match="area misses"):
        cut(tmp_path, store, "beside", keys={"region": degree_box(650, 0, 700, 50)})


def test_only_the_chunks_under_kept_patches_are_fetched_and_each_once(server, tmp_path):
    labels = write_vectors(tmp_path / "a.gpkg", [pixels(260, 260, 290, 290)], CRS)
    keys = {"labels": {"path": labels}, "sampler": {"patch_size": 50, "min_label_ratio": 0.1}}
    assert cut(tmp_path, f"{server.url}/{NAME}", keys=keys).patches == 1
    assert [request.path[-7:] for request in server.requests(CHUNK)] == ["b04/2.2", "b11/2.2"]
    server.log.clear()
    cut(tmp_path, f"{server.url}/{NAME}", "all", chunk_rows=50)
    assert len(server.requests(CHUNK)) == 2 * 25


@pytest.mark.parametrize("fault", FAULTS)
def test_server_error_is_retried_then_reported_and_never_read_as_nodata(
    store, server, tmp_path, monkeypatch, fault
):
    monkeypatch.setattr(client, "TIMEOUTS", (30, 0.5 if fault == "stall" else 30))
    response, text = FAULTS[fault]
    server.fail("b04/2.2", response, times=7)
    with pytest.raises(core.ServiceError, match=f"b04/2.2.*{text}"):
        cut(tmp_path, f"{server.url}/{NAME}")
    cut(tmp_path, f"{server.url}/{NAME}")
    cut(tmp_path, store, "local")
    assert all_bytes(tmp_path / "out/Images") == all_bytes(tmp_path / "local/Images")


def test_store_deleted_during_run_is_an_error_not_nodata(store, server, tmp_path):
    server.fail(CHUNK, after(3, lambda right: shutil.rmtree(store, ignore_errors=True) or right))
    with pytest.raises(core.ServiceError, match="was replaced"):
        cut(tmp_path, f"{server.url}/{NAME}")


def test_a_store_that_is_written_again_is_not_resumed(server, tmp_path):
    cut(tmp_path, f"{server.url}/{NAME}")
    write_product(tmp_path)
    with pytest.raises(core.DatasetError, match="differs in its imagery"):
        cut(tmp_path, f"{server.url}/{NAME}")


def test_two_products_give_no_same_image_warning(store, tmp_path):
    later = shutil.copytree(store, tmp_path / NAME.replace("202306", "202406"))
    sources = [
        {"name": name, "type": "eopf_zarr", "path": path, "resolution": 60}
        for name, path in (("before", store), ("after", later))
    ]
    labels = write_vectors(tmp_path / "a.gpkg", [pixels(260, 260, 290, 290)], CRS)
    assert make(tmp_path, task="change", imagery=sources, labels={"path": labels}).warnings == ()


def test_a_damaged_or_dangerous_store_is_refused(store, tmp_path):
    chunk = store / REFLECTANCE / "r10m/b04/1.1"
    chunk.write_bytes(chunk.read_bytes()[:500])
    with pytest.raises(core.InputError, match=r"b04/1\.1 is damaged or truncated"):
        cut(tmp_path, store)
    key, codec = f"{REFLECTANCE}/r10m/b04/.zarray", {"id": "pickle"}
    edit_json(store / ".zmetadata", lambda listed: listed["metadata"][key].update(compressor=codec))
    with pytest.raises(core.InputError, match=r"cannot be read: .*pickle"):
        cut(tmp_path, store)


def test_a_missing_package_is_named(store, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorstore", None)
    with pytest.raises(core.InputError, match="`pip install tensorstore`") as caught:
        cut(tmp_path, store)
    # Its dependencies would replace a NumPy 1, and so break QGIS's GDAL.
    assert f"tensorstore numpy=={np.__version__}`" in text_for(str(caught.value), FrontEnd.DOCK)


@pytest.mark.parametrize(
    ("path", "imagery", "text"),
    [
        (None, {}, "either path or search"),
        (NAME, {"resolution": 30}, "10, 20 or 60"),
        (NAME, {"bands": ["b04", "B04"]}, "one band twice"),
        (NAME, {"bands": ["b13"]}, "no band 'b13'"),
        ("none.zarr", {}, "no Zarr store at"),
        ("{}/none.zarr", {}, "no Zarr store at http"),
        ("new.zarr", {}, "no band 'b04'"),
    ],
)
def test_bad_settings_are_named(server, tmp_path, path, imagery, text):
    (tmp_path / "new.zarr").mkdir()
    (tmp_path / "new.zarr/zarr.json").write_text('{"zarr_format": 3}')
    with pytest.raises(core.PatchmillError, match=text):
        cut(tmp_path, path and path.format(server.url), **imagery)


def test_an_empty_band_is_refused_by_name(store, tmp_path):
    zarr.open_group(store)[f"{REFLECTANCE}/r20m/b11"][:] = 0
    with pytest.raises(core.InputError, match=r"Band b11 of .* is empty"):
        cut(tmp_path, store)


def test_copied_store_resumes_and_edited_store_does_not(store, tmp_path):
    cut(tmp_path, store)
    copy = shutil.copytree(store, tmp_path / "copy" / NAME, copy_function=shutil.copy)
    assert "already complete" in cut(tmp_path, copy).lines[0]
    zarr.open_group(copy)[f"{REFLECTANCE}/r10m/b04"][200, 200] = 7
    with pytest.raises(core.DatasetError, match="differs in its imagery"):
        cut(tmp_path, copy)
