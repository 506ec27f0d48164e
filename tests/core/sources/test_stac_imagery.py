"""`type: stac_cog`, from a real STAC server and COGs over real HTTP."""

import numpy as np
import pytest
import rasterio

from patchmill import core
from support import scenes
from support.comparing import assert_same_dataset, pixels
from support.fake_providers import SECRET, PlanetaryComputer
from support.inputs import noise, write_raster, write_vectors
from support.products import write_safe
from support.remote import FAULTS, KEY, requested_ranges
from support.running import (
    all_bytes,
    make,
    manifest,
    mapcv,
    patchmill,
    read_json,
    with_mapcv_defaults,
    write_recipe,
)
from support.scenes import (
    BARE,
    CLOUD,
    COG,
    UNCLEAR,
    degree_box,
    degrees,
    landsat,
    sentinel,
    uniform_sentinel,
)
from support.server import Response

REGION = degree_box(101, 101, 420, 380)
WEATHER = {"clouds": [np.s_[100:150, 100:200], np.s_[200:220, 300:]], "empty": np.s_[300:, :150]}
BANDS = ("red", "green", "blue", "nir", "swir16")


def job(stac, search=(), **imagery):
    search = {"catalog": stac.stub_catalogue, "datetime": "2023-06-01/2023-06-30"} | dict(search)
    return {
        "region": REGION,
        "imagery": {"type": "stac_cog", "search": search} | imagery,
        "sampler": {"patch_size": 128},
    }


def cloudy(stac, day, percent, **keys):
    return sentinel(stac, day, bands=["red"], properties={"eo:cloud_cover": percent}, **keys)


def product_id(folder):
    return manifest(folder)["sources"][0]["product_id"]


@pytest.mark.parametrize(
    ("imagery", "nodata", "image_format"),
    [
        ({"scl_mask": [9, 3, 9], "chunk_rows": 128}, 0, "tif"),
        ({"bands": ["swir16", "red"]}, 0, "npy"),
        ({"bands": ["swir16"], "scl_mask": [0]}, None, "npy"),
    ],
)
def test_a_dataset_equals_mapcvs(stac, tmp_path, imagery, nodata, image_format):
    sentinel(stac, "2023-06-05", bands=BANDS, form=COG | {"nodata": nodata}, **WEATHER)
    cloudy(stac, "2023-06-02", 15)
    shape = degrees(scenes.pixels(150.3, 120.3, 330.2, 340.2))
    keys = job(stac, {"catalog": stac.catalogue}, **imagery) | {"split": {}}
    keys["labels"] = {"path": write_vectors(tmp_path / "a.geojson", [shape], "EPSG:4326")}
    keys["writer"] = {"image_format": image_format}
    make(tmp_path, **with_mapcv_defaults(keys))
    mapcv("-q", "generate", write_recipe(tmp_path, keys, "theirs"), "-y")
    assert_same_dataset(tmp_path / "out", tmp_path / "theirs")
    attribution = manifest(tmp_path / "out")["patchmill"]["credits"]
    assert attribution == ["Contains modified Copernicus Sentinel data 2023"]


def test_an_area_past_the_rasters_edge_gives_mapcvs_grid(stac, tmp_path):
    outline = degrees(scenes.pixels(-90, -90, 700, 700))
    cloudy(stac, "2023-06-05", 1).item.update(geometry=outline.__geo_interface__)
    keys = job(stac, bands=["red"]) | {"region": degree_box(-9, -9, 200, 200)}
    keys["writer"] = {"image_format": "npy"}
    make(tmp_path, **with_mapcv_defaults(keys))
    mapcv("-q", "generate", write_recipe(tmp_path, keys, "theirs"), "-y")
    assert_same_dataset(tmp_path / "out", tmp_path / "theirs")


def test_the_clearest_covering_item_wins_then_the_earliest_then_by_id(stac, tmp_path):
    cloudy(stac, "2023-06-01", 0, empty=np.s_[300:, :])
    cloudy(stac, "2023-06-02", 9)
    cloudy(stac, "2023-06-03", None)
    for day, name in (("2023-06-20", "A"), ("2023-06-10", "C"), ("2023-06-10", "B")):
        cloudy(stac, day, 4, name=name)
    cloudy(stac, "2023-06-04", 0, name="broken").item["assets"] = None
    cloudy(stac, "2023-07-01", 0)
    outcome = make(tmp_path, **job(stac, bands=["red"]))
    assert product_id(tmp_path / "out") == "B"
    assert outcome.warnings[0].endswith("left out: broken.")
    make(
        tmp_path, "unknown", **job(stac, {"datetime": "2023-06-03", "max_cloud": 100}, bands="red")
    )
    assert "20230603" in product_id(tmp_path / "unknown")


@pytest.mark.parametrize(
    ("period", "sent"),
    [
        ("../2023-06-01", "../2023-06-01T23:59:59.999999Z"),
        ("2023-06-01T12:00:00.5+02:00/..", "2023-06-01T10:00:00.500000Z/.."),
    ],
)
def test_a_period_is_sent_in_full_and_in_utc(stac, tmp_path, period, sent):
    stac.fail("search", Response(200, {"features": []}))
    with pytest.raises(core.InputError, match="None touches the area"):
        make(tmp_path, **job(stac, {"datetime": period}))
    assert stac.log[0].json["datetime"] == sent


def test_an_asset_keeps_all_its_bands_and_types_can_differ(stac, tmp_path):
    scene, visual = cloudy(stac, "2023-06-05", 1), noise(shape=(600, 600))
    write_raster(stac.files / scene.id / "visual.tif", visual, scene.transform, scene.crs)
    scene.item["assets"]["visual"] = {"href": f"../files/{scene.id}/visual.tif"}
    keys = job(stac, bands=["visual", "red", "scl"], encoding="native")
    edges = scenes.pixels(100, 100, 228, 228).bounds
    keys["region"] = dict(zip(REGION, edges, strict=True), crs=scene.crs)
    make(tmp_path, **keys)
    path = tmp_path / "out/Images/patch_0000000.tif"
    whole = np.stack([*visual, scene.arrays["red"], scene.arrays["scl"]])
    np.testing.assert_array_equal(pixels(path), whole[:, 100:228, 100:228], strict=True)
    with rasterio.open(path) as patch:
        assert patch.descriptions == ("visual_1", "visual_2", "visual_3", "red", "scl")


def first_patch(stac, folder, day, **imagery):
    """Return the one patch of a scene of 64 by 64 pixels."""
    keys = job(stac, {"datetime": day}, **imagery)
    keys["region"] = dict(
        zip(REGION, scenes.pixels(8, 8, 56, 56).bounds, strict=True), crs=scenes.CRS
    )
    keys["sampler"] = {"patch_size": 48, "max_empty_ratio": 1}
    make(folder, name := day[:10], **keys)
    return core.open_dataset(folder / name, "all")[0]["image"]


def test_default_values_are_reflectance_without_cloud_or_defects_in_any_baseline(stac, tmp_path):
    ground, scl = np.random.default_rng(0).integers(1, 5000, (64, 64)), np.full((64, 64), 4)
    scl[10:12], scl[14:16] = CLOUD, 1
    expected = np.where(scl == 4, ground.astype("float32") * np.float32(1e-4), np.nan)
    expected[20] = np.nan
    for day, (baseline, flag, shift) in enumerate(
        [("03.01", False, 0), ("04.00", None, 1000), ("04.00", False, 0), ("05.09", True, 0)], 1
    ):
        record = {"s2:processing_baseline": baseline, "earthsearch:boa_offset_applied": flag}
        red = ground + shift
        red[20] = 65535
        scene = uniform_sentinel(stac, f"2023-06-0{day}", record, red=red, scl=scl)
        if flag is None:  # Planetary Computer declares nothing
            del scene.item["assets"]["red"]["raster:bands"]
        patch = first_patch(stac, tmp_path, f"2023-06-0{day}", bands=["red"])
        np.testing.assert_array_equal(patch[0], expected[8:56, 8:56], strict=True)


def test_an_item_of_level_2_is_not_joined_with_a_download_of_level_1(stac, tmp_path):
    uniform_sentinel(stac, "2023-06-05", {}, red=np.full((64, 64), 1300), scl=np.full((64, 64), 4))
    keys = job(stac, bands=["red"]) | {"region": degree_box(8, 8, 40, 40)}
    safe = write_safe(tmp_path, level="1C")
    keys["imagery"] = [keys["imagery"] | {"name": "a"}, {"name": "b", "path": safe}]
    with pytest.raises(core.PatchmillError, match=r"MSIL1C.* is Level 1 .*L2A is Level 2"):
        make(tmp_path, **keys)


def test_the_item_that_is_clearest_over_the_area_wins(stac, tmp_path):
    cloudy(stac, "2023-06-01", 2, clouds=[np.s_[100:300, 100:420]])
    gone = cloudy(stac, "2023-06-02", 3)
    (stac.files / gone.id / "scl.tif").unlink()
    cloudy(stac, "2023-06-03", 4, clouds=[np.s_[100:200, 100:420]])
    clear = cloudy(stac, "2023-06-04", 18, clouds=[np.s_[400:, :]])
    unread = cloudy(stac, "2023-06-05", 19)
    outcome = make(tmp_path, **job(stac, bands=["red"]))
    assert (product_id(outcome.folder), stac.requests(unread.id)) == (clear.id, [])
    assert any("cannot be measured" in warning for warning in outcome.warnings)
    make(tmp_path, "stated", **job(stac, bands=["red"], scl_mask=[9]))
    assert "20230601" in product_id(tmp_path / "stated")


@pytest.mark.parametrize(("baseline", "shift"), [("02.12", 0), ("04.00", 1000)])
def test_a_recorded_item_gives_bands_by_common_name_and_indices(
    data, stac, tmp_path, baseline, shift
):
    item = read_json(data / f"stac-items/pc_sentinel-2-l2a_baseline-{baseline}.json")
    scene = uniform_sentinel(stac, "2023-06-01", red=300 + shift, nir=2700 + shift)
    for key, name in {"B04": "red", "B08": "nir", "SCL": "scl"}.items():
        item["assets"][key]["href"] = scene.item["assets"][name]["href"]
    scene.item.update(item | {key: scene.item[key] for key in ("geometry", "bbox")})
    item["properties"].update({"eo:cloud_cover": 0, "datetime": "2023-06-01T10:00:00Z"})
    patch = first_patch(stac, tmp_path, "2023-06-01", bands=["ndvi", "red", "B08"])
    np.testing.assert_allclose(patch[:, 9, 9], [0.8, 0.03, 0.27], rtol=1e-6)
    assert core.open_dataset(tmp_path / "2023-06-01").bands == ["ndvi", "red", "B08"]


@pytest.mark.parametrize(
    ("settings", "missing_rows"),
    [
        ({}, [20, 21]),
        ({"mask_clouds": False}, []),
        ({"mask_snow": True, "cloud_buffer": 20}, [8, 9, *range(18, 24), 40, 41]),
    ],
)
def test_cloud_snow_and_a_buffer_are_masked_as_in_an_archive(
    stac, tmp_path, settings, missing_rows
):
    scl = np.full((64, 64), 4)
    scl[6:8], scl[20:22], scl[40:42] = CLOUD, CLOUD, 11
    uniform_sentinel(stac, "2023-06-01", red=300, scl=scl)
    (red,) = first_patch(stac, tmp_path, "2023-06-01", bands=["red"], **settings)
    assert (np.flatnonzero(np.isnan(red).any(axis=1)) + 8).tolist() == missing_rows


def test_an_unclear_offset_comes_from_another_item_or_is_refused(stac, tmp_path):
    uniform_sentinel(stac, "2023-06-01", UNCLEAR, red=4000, scl=BARE)
    uniform_sentinel(stac, "2023-06-06", red=3100, scl=BARE)
    with pytest.raises(core.InputError, match=r"Widen search\.datetime"):
        first_patch(stac, tmp_path, "2023-06-01", bands=["red"])
    patch = first_patch(stac, tmp_path, "2023-06-01/2023-06-30", bands=["red"])
    np.testing.assert_allclose(patch, 0.3, rtol=1e-6)


def test_landsat_is_masked_reflectance_and_another_asset_has_its_declared_scale(stac, tmp_path):
    scene = landsat(stac, "2023-06-01", side=64, clouds=[np.s_[5:8]], collection="sentinel-2-l2a")
    declared = {"raster:bands": [{"scale": 0.00341802, "offset": 149}]}
    scene.item["assets"]["lwir11"] = scene.item["assets"]["blue"] | declared
    patch = first_patch(stac, tmp_path, "2023-06-01", bands=["red", "lwir11"])
    stored = np.array([scene.arrays[key][3:19, 3:19] for key in ("red", "blue")])
    expected = stored * [[[2.75e-05]], [[0.00341802]]] + [[[-0.2]], [[149]]]
    expected[:, 2:5] = np.nan
    np.testing.assert_allclose(patch[:, :16, :16], expected, rtol=1e-6, atol=1e-7)


def test_only_the_tiles_under_kept_patches_are_fetched(stac, tmp_path):
    scene = sentinel(stac, "2023-06-05")
    labels = write_vectors(tmp_path / "a.gpkg", [scenes.pixels(280, 280, 300, 300)], scene.crs)
    keys = job(stac, bands=["red"], scl_mask=[]) | {"region": degree_box(1, 1, 590, 590)}
    keys |= {"labels": {"path": labels}, "sampler": {"patch_size": 128, "min_label_ratio": 0.01}}
    assert make(tmp_path, **keys).patches == 1
    with rasterio.open(stac.files / scene.id / "red.tif") as file:
        start = int(file.get_tag_item("BLOCK_OFFSET_2_2", "TIFF", 1))
        assert requested_ranges(stac) == [
            (0, 65_535),
            (start, start + file.block_size(1, 2, 2) - 1),
        ]


def test_an_update_keeps_its_item_when_a_clearer_one_appears(stac, tmp_path):
    first, keys = cloudy(stac, "2023-06-05", 10), job(stac, bands=["red"])
    before = make(tmp_path, **keys).patches
    cloudy(stac, "2023-06-09", 0)
    with pytest.raises(core.DatasetError, match="differs in its imagery"):
        make(tmp_path, **keys)
    keys["region"] = degree_box(101, 101, 550, 380)
    assert make(tmp_path, update=True, **keys).patches > before
    core.generate(core.load_recipe(tmp_path / "out/recipe.yaml"), overwrite=True)
    assert product_id(tmp_path / "out") == first.id


def test_an_item_whose_files_are_replaced_is_not_resumed(stac, tmp_path):
    scene, keys = cloudy(stac, "2023-06-05", 1), job(stac, bands=["red"])
    make(tmp_path, **keys)
    assert "already complete" in make(tmp_path, **keys).lines[0]
    scene.arrays["red"] += 1
    scenes.store(stac, scene, "red", 1, {})
    with pytest.raises(core.DatasetError, match="differs in its imagery"):
        make(tmp_path, **keys)


@pytest.mark.parametrize("target", ["search", "red.tif"])
@pytest.mark.parametrize(("fault", "text"), [(Response(404), "HTTP 404"), *FAULTS.values()][:-1])
def test_server_error_is_reported(stac, tmp_path, target, fault, text):
    cloudy(stac, "2023-06-05", 1)
    stac.fail(target, fault)
    with pytest.raises(core.ServiceError, match=f"{target}.*{text}"):
        make(tmp_path, **job(stac, bands=["red"]))


def test_secrets_reach_only_their_own_server(stac, tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHMILL_OTHER", "mine")
    scene = cloudy(stac, "2023-06-05", 1)
    scene.item["assets"]["red"]["href"] += f"?sig={KEY}&steal=${{PATCHMILL_OTHER}}"
    catalog = stac.stub_catalogue.replace("//", f"//me:{KEY}@") + f"/?key={KEY}"
    recipe, printed = write_recipe(tmp_path, job(stac, {"catalog": catalog}, bands=["red"])), ""
    for target in ("search", "red"):
        stac.fail(target, Response(403, KEY.encode()), times=1)
        printed += patchmill("generate", recipe, code=1)
    printed += patchmill("generate", recipe)
    assert KEY not in printed + str(all_bytes(tmp_path / "out"))
    assert stac.log[0].query == {"key": KEY}
    assert all(request.headers["Authorization"] for request in stac.requests("search"))
    assert stac.log[-1].query == {"sig": KEY, "steal": "${PATCHMILL_OTHER}"}
    assert not stac.log[-1].headers["Authorization"]


@pytest.mark.parametrize(
    ("search", "imagery", "keys", "text"),
    [
        ({"datetime": "June"}, {}, {}, "expected a date, a time"),
        ({"datetime": "../.."}, {}, {}, "expected a date, a time"),
        ({"datetime": "2023-06-02/2023-06-01"}, {}, {}, "ends before it starts"),
        ({"catalog": "stac/v1"}, {}, {}, "must start with https"),
        ({"max_cloud": 5}, {}, {}, "has 12% cloud"),
        ({}, {}, {"region": degree_box(500, 500, 700, 700)}, "none covers it all"),
        ({}, {}, {"region": None}, "needs an area"),
        ({}, {"bands": ["reds"]}, {}, "no asset 'reds'. Did you mean 'red'"),
        ({}, {"bands": ["red"], "scl_mask": [9], "scl_asset": "qa"}, {}, "imagery.scl_asset"),
        ({}, {"bands": ["local"]}, {}, "asset 'local' of S2A"),
        ({}, {"bands": ["ndvi"], "encoding": "native"}, {}, "ndvi needs imagery.encoding"),
        ({}, {"bands": ["red"], "scl_mask": [], "mask_snow": True}, {}, "no quality band"),
        ({}, {"scl_mask": [12]}, {}, "from 0 to 11"),
    ],
)
def test_bad_settings_are_named(stac, tmp_path, search, imagery, keys, text):
    cloudy(stac, "2023-06-05", 12).item["assets"]["local"] = {"href": (tmp_path / "a").as_uri()}
    with pytest.raises(core.PatchmillError, match=text):
        make(tmp_path, **job(stac, search, **imagery) | keys)


def test_planetary_computer_assets_are_signed(stac, tmp_path, monkeypatch):
    service = PlanetaryComputer(stac)
    service.replace_real_service(monkeypatch)
    cloudy(stac, "2023-06-05", 1, root=f"{stac.url}/sentinel2-l2")
    stac.fail("red.tif", lambda response: service.tokens.clear() or response, 1)
    assert make(tmp_path, **job(stac, bands=["red"])).patches
    assert len(stac.requests("/sas/")) == 2  # the first token was revoked
    assert SECRET not in str(all_bytes(tmp_path / "out"))


def test_an_empty_band_is_refused_by_name(stac, tmp_path):
    scene = sentinel(
        stac, "2023-06-05", bands=["red", "nir"], empty_band="nir", form=COG | {"nodata": 0}
    )
    with pytest.raises(core.InputError, match=f"Band nir of {scene.item['id']} is empty"):
        make(tmp_path, **job(stac, bands=["red", "nir"]))
