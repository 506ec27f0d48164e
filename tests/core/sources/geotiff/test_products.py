"""Downloaded products as imagery, against their own metadata and NumPy."""

import math
import os
import re
import shutil
import zipfile

import numpy as np
import pytest
import rasterio
import shapely
from rasterio.warp import transform_bounds

from patchmill import core
from patchmill.core.catalog.downloaded.find import find_products
from patchmill.core.sources.geotiff.images import list_images
from support.inputs import write_raster, write_vectors
from support.products import (
    CRS,
    LEFT,
    SIDE,
    TOP,
    ground,
    pack,
    write_band,
    write_hls,
    write_landsat,
    write_safe,
)
from support.running import all_bytes, make, manifest

LANDSAT = "LC08_L2SP_190027_20230705_20230711_02_T1"
ALBERS = "+proj=aea +lat_1=29.5 +lat_2=45.5 +lat_0=23 +lon_0=-96 +datum=WGS84 +units=m"
ARD_LEFT, ARD_TOP = -1_365_585, 2_714_805


def cut(folder, path, size=SIDE, output="out", **keys):
    sampler = {"patch_size": size, "max_empty_ratio": 1}
    imagery = path if isinstance(path, list) else {"path": path, **keys}
    return make(folder, output, imagery=imagery, sampler=sampler, overwrite=True)


def image(folder, path, size=SIDE, **keys):
    return core.open_dataset(cut(folder, path, size, **keys).folder)[0]["image"]


def assert_close(actual, expected):
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def sentinel(*codes, cloud_rows=12):
    """Return the reflectance of the bands of `write_safe`, with NaN where it is missing."""
    coarse = {c: np.kron(ground(c, SIDE // 2), np.ones((2, 2))) for c in ("B11", "B12", "B8A")}
    values = np.array([coarse.get(code, ground(code)) / 1e4 for code in codes])
    values[:, :cloud_rows] = np.nan
    if "B04" in codes:
        values[:, 20, 20:22] = np.nan
    return values


def landsat(*numbers):
    values = np.array([(ground(f"B{n}") + 8000) * 2.75e-5 - 0.2 for n in numbers])
    values[:, :12] = np.nan
    return values


@pytest.fixture(scope="module")
def safes(tmp_path_factory):
    """A SAFE from each side of baseline 04.00, and one of Level 1."""
    folder = tmp_path_factory.mktemp("safes")
    return {
        "new": write_safe(folder / "new"),
        "old": write_safe(folder / "old", "20210705", "03.01"),
        "level 1": write_safe(folder / "level 1", "20220705", level="1C"),
    }


@pytest.fixture
def safe(tmp_path, safes):
    return shutil.copytree(safes["new"], tmp_path / "downloads" / safes["new"].name)


def test_safe_is_masked_reflectance_with_six_named_bands(tmp_path, safe):
    outcome = cut(tmp_path, safe)
    expected = sentinel("B02", "B03", "B04", "B08", "B11", "B12")
    assert_close(core.open_dataset(outcome.folder)[0]["image"], expected)
    record = manifest(outcome.folder)
    assert record["sources"][0]["bands"] == ["blue", "green", "red", "nir", "swir1", "swir2"]
    assert record["patchmill"]["sources"]["image"]["unit"] == "surface reflectance"


def nested(safe):
    (safe.parent / "a/b").mkdir(parents=True)
    return safe.rename(safe.parent / "a/b/renamed [1]").parents[2]


def packed_and_unpacked(safe):
    shutil.make_archive(str(safe), "zip", safe.parent, safe.name)
    (safe.parent / "holiday.zip").write_bytes(b"damaged, but no product")
    return safe.parent


def with_own_raster(safe):
    write_band(safe / "clip.tif", np.ones((SIDE, SIDE), "uint8"), 10)
    return safe


SAFE_PATHS = {
    "with a raster of the user's": with_own_raster,
    "metadata in the zip": lambda safe: f"/vsizip/{pack(safe, 'zip')}/{safe.name}/MTD_MSIL2A.xml",
    "zip": lambda safe: pack(safe, "zip"),
    "folder with the zip": lambda safe: pack(safe, "zip").parent,
    "glob": lambda safe: pack(safe, "zip").parent / "*.zip",
    "metadata": lambda safe: safe / "MTD_MSIL2A.xml",
    "folder of bands": lambda safe: next(safe.rglob("R10m")),
    "nested and renamed": nested,
    "packed and unpacked": packed_and_unpacked,
    "without metadata": lambda safe: (safe / "MTD_MSIL2A.xml").unlink() or safe,
}


@pytest.mark.parametrize("kind", SAFE_PATHS)
def test_safe_is_found_however_it_is_kept(tmp_path, safe, kind):
    path = SAFE_PATHS[kind](safe)
    before = all_bytes(tmp_path / "downloads")
    assert_close(image(tmp_path, path, bands=["red", "nir"]), sentinel("B04", "B08"))
    assert all_bytes(tmp_path / "downloads") == before


def test_bands_by_number_code_and_index(tmp_path, safe):
    red, nir, swir, narrow = sentinel("B04", "B08", "B11", "B8A", cloud_rows=0)
    actual = image(tmp_path, safe, bands=[4, "B8A", "swir16", "NDVI"], mask_clouds=False)
    assert_close(actual, [red, narrow, swir, (nir - red) / (nir + red)])
    with pytest.raises(core.PatchmillError, match=r"has no rededge1\. It has blue, green"):
        cut(tmp_path, safe, bands=["rededge1"])


@pytest.mark.parametrize("form", ["product", "subdataset", "band file", "zipped band"])
def test_unchanged_ground_is_the_same_across_baselines(tmp_path, safes, form):
    def path(safe):
        band = next(safe.rglob("*B04*.jp2"))
        if form == "zipped band":
            packed = pack(shutil.copytree(safe, tmp_path / safe.name), "zip")
            return f"/vsizip/{packed}/{band.relative_to(safe.parent)}"
        relative = os.path.relpath(safe, tmp_path)  # to the recipe
        subdataset = f"SENTINEL2_L2A:{relative}/MTD_MSIL2A.xml:10m:EPSG_32633"
        return {"product": safe, "subdataset": subdataset}.get(form, band)

    bands = ["red"] if form == "product" else [1]
    old, new = (image(tmp_path, path(safes[age]), bands=bands) for age in ("old", "new"))
    np.testing.assert_array_equal(old, new)
    assert_close(new, sentinel("B04"))


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_subdataset_of_a_zip_keeps_its_band_order(tmp_path, safe):
    with rasterio.open(pack(safe, "zip")) as file:
        (name,) = (v for v in file.tags(ns="SUBDATASETS").values() if ":10m:" in v)
    assert_close(image(tmp_path, name), sentinel("B04", "B03", "B02", "B08"))


def test_old_bands_without_metadata_show_their_offset_by_dark_pixels(tmp_path, safes):
    (tmp_path / "bands").mkdir()
    for file in safes["old"].rglob("*.jp2"):
        shutil.copy(file, tmp_path / "bands")
    assert_close(image(tmp_path, "bands", bands=["nir"]), sentinel("B08"))


def test_level_1_is_named_and_masked(tmp_path, safes):
    safe = shutil.copytree(safes["level 1"], tmp_path / "l1")
    outcome = cut(tmp_path, safe, bands=["nir"])
    assert re.search("Level-1 product.*clouds count as ground", "".join(outcome.warnings))
    notes = manifest(outcome.folder)["patchmill"]["sources"]["image"]
    assert notes["unit"] == "top-of-atmosphere reflectance"

    masks = next(safe.glob("GRANULE/*")) / "QI_DATA"
    masks.mkdir()
    corners = (0, 0), (480, 0), (480, 120), (0, 120), (0, 0)
    ring = " ".join(f"{LEFT + x} {TOP - y}" for x, y in corners)
    (masks / "MSK_CLOUDS_B00.gml").write_text(
        '<Mask xmlns:gml="http://www.opengis.net/gml/3.2"><gml:Polygon><gml:exterior>'
        f'<gml:LinearRing><gml:posList srsDimension="2">{ring}</gml:posList></gml:LinearRing>'
        "</gml:exterior></gml:Polygon></Mask>"
    )
    assert_close(image(tmp_path, safe, bands=["nir"]), sentinel("B08"))
    layers = np.zeros((3, 8, 8), "uint8")
    layers[0, :2], layers[1, 2], layers[2, 3] = 1, 1, 1  # opaque cloud, cirrus and snow
    write_band(masks / "MSK_CLASSI_B00.jp2", layers, 60)
    assert_close(image(tmp_path, safe, bands=["nir"]), sentinel("B08", cloud_rows=18))


def test_levels_are_never_mixed(tmp_path, safes):
    paths = [safes["level 1"], safes["new"]]
    pair = [{"name": name, "path": path} for name, path in zip("ab", paths, strict=True)]
    for imagery in (pair, {"path": paths}):
        with pytest.raises(core.PatchmillError, match=r"MSIL1C.* is Level 1 .*MSIL2A.* is Level 2"):
            make(tmp_path, imagery=imagery)


def test_neighbours_are_a_mosaic_and_dates_are_refused(tmp_path, safe, safes):
    write_safe(safe.parent, tile="33TXN", baseline="03.01", shift=SIDE)
    dataset = core.open_dataset(cut(tmp_path, safe.parent, bands=["nir"]).folder)
    assert_close(np.array([item["image"] for item in dataset]), [sentinel("B08")] * 2)
    shutil.copytree(safes["old"], safe.parent / "old")
    with pytest.raises(core.PatchmillError, match=r"one place on different days.*provider local"):
        cut(tmp_path, safe.parent)


def test_only_the_latest_processing_is_read(tmp_path):
    earlier = LANDSAT.replace("20230711_02_T1", "20230705_02_T2")
    scene = write_landsat(write_landsat(tmp_path / "scene"), earlier)
    write_band(scene / f"{earlier}_QA_PIXEL.TIF", np.full((SIDE, SIDE), 21824, "uint16"), 30)
    assert_close(image(tmp_path, scene, bands=["red"]), landsat(4))
    latest = write_safe(tmp_path / "safes", "20210705", "05.00")
    write_safe(tmp_path / "safes", "20210705", "03.01")
    assert [product.id for product in find_products([latest.parent])] == [latest.stem]


@pytest.mark.parametrize("kind", ["folder", "tar", "gztar", "glob"])
def test_landsat_scene(tmp_path, kind):
    path = write_landsat(tmp_path / "downloads/scene")
    path = {"folder": path, "glob": path / "*.TIF"}.get(kind) or pack(path, kind)
    before = all_bytes(tmp_path / "downloads")
    assert_close(image(tmp_path, path), landsat(2, 3, 4, 5, 6, 7))
    assert all_bytes(tmp_path / "downloads") == before


@pytest.mark.parametrize("kind", ["folder", "tar"])
def test_one_band_file_is_that_band_of_its_product(tmp_path, kind):
    scene = write_landsat(tmp_path / "scene")
    folder = scene if kind == "folder" else f"/vsitar/{pack(scene, kind)}"
    assert_close(image(tmp_path, f"{folder}/{LANDSAT}_SR_B4.TIF", nodata=0), landsat(4))
    assert image(tmp_path, f"{folder}/{LANDSAT}_QA_PIXEL.TIF").dtype == np.uint16


def test_lone_sentinel_bands_agree_across_baselines(tmp_path, safes):
    new, old = (
        shutil.copy(next(safes[name].rglob("*_B04_10m.jp2")), tmp_path) for name in ("new", "old")
    )
    expected = sentinel("B04", cloud_rows=0)
    with pytest.raises(core.PatchmillError, match=r"lacks its SCL file.*mask_clouds"):
        cut(tmp_path, new)
    assert_close(image(tmp_path, new, mask_clouds=False), expected)
    assert_close(image(tmp_path, old, mask_clouds=False), expected)  # its dark pixels tell
    again = shutil.move(new, new.replace(".jp2", " (1).jp2"))
    with pytest.raises(core.PatchmillError, match="lacks its SCL file"):  # so it is Level 2
        cut(tmp_path, again)


def write_lone_band(folder, day, values, code="B04", **options):
    return write_band(folder / f"T33TWN_{day}T100031_{code}_10m.tif", values, 10, **options)


def test_offset_for_an_older_band_does_not_change_a_newer_one(tmp_path):
    bright = (ground("B04") + 2000).astype("uint16")
    for day, added in (("20210705", 0), ("20230705", 1000)):
        for code in ("B04", "B08"):
            write_lone_band(tmp_path / "bands", day, bright + added, code)
    with pytest.raises(core.PatchmillError, match="whether 1000 was added"):
        cut(tmp_path, "bands/*2021*", mask_clouds=False)
    imagery = {"path": "bands/*B04*", "mask_clouds": False, "offset": 0}
    outcome = make(tmp_path, "all", imagery=imagery, sites="files", sampler={"patch_size": SIDE})
    before, after = core.open_dataset(outcome.folder)
    assert_close(before["image"], bright[None] / 1e4)
    assert_close(after["image"], bright[None] / 1e4)
    assert "offset is -0.1" in str(outcome.warnings)
    stated = image(tmp_path, "bands/*2023*B04*", mask_clouds=False, scale=1e-4, offset=0)
    assert_close(stated, bright[None] / 1e4 + 0.1)


@pytest.mark.parametrize("added", [1000, 0], ids=["as downloaded", "offset removed"])
def test_clipped_copy_of_a_band_keeps_its_reflectance_and_nodata(tmp_path, added):
    values, expected = (ground("B04") + added).astype("int16"), ground("B04")[None] / 1e4
    values[:10], expected[:, :10] = -9999, np.nan
    path = write_lone_band(tmp_path, "20230705", values, nodata=-9999)
    assert_close(image(tmp_path, path, mask_clouds=False), expected)


def test_change_pair_of_renamed_bands_needs_their_scaling(tmp_path):
    values = ground("B04").astype("uint16")
    old = write_lone_band(tmp_path, "20210705", values, "B04_clip")
    new = write_lone_band(tmp_path, "20230705", values + 1000, "B04_clip")
    band = write_lone_band(tmp_path, "20230705", values + 1000)
    square = shapely.box(LEFT + 50, TOP - 200, LEFT + 200, TOP - 50)
    labels = {"path": write_vectors(tmp_path / "new.gpkg", [square], CRS, kind=["roof"])}

    def pair(before, after):
        imagery = [{"name": "before", **before}, {"name": "after", **after}]
        keys = {"imagery": imagery, "labels": labels, "sampler": {"patch_size": SIDE}}
        return core.open_dataset(make(tmp_path, task="change", **keys).folder)[0]["images"]

    with pytest.raises(core.RecipeError, match="rose by 1000"):
        pair({"path": old}, {"path": new})
    with pytest.raises(core.RecipeError, match="is read as reflectance, but"):
        pair({"path": old}, {"path": band, "mask_clouds": False})
    images = pair({"path": old, "scale": 1e-4}, {"path": new, "scale": 1e-4, "offset": -0.1})
    assert_close(images["before"], images["after"])


def test_stack_under_the_name_of_one_band_loses_none(tmp_path):
    path = write_lone_band(tmp_path, "20230705", np.array([ground("B04")] * 3, "uint16"))
    with pytest.raises(core.PatchmillError, match=r"holds 3 bands.*values to stored"):
        cut(tmp_path, path, mask_clouds=False)


def test_band_that_was_stretched_to_8_bits_is_not_reflectance(tmp_path):
    path = tmp_path / "T33TWN_20230705T100031_B04_10m.tif"
    write_band(path, ground("B04").astype("uint8"), 10)
    with pytest.raises(core.PatchmillError, match=r"holds uint8.*values to stored"):
        cut(tmp_path, path, mask_clouds=False)


def test_dataset_of_a_band_file_keeps_its_kind_of_values(tmp_path):
    red = write_landsat(tmp_path / "scene") / f"{LANDSAT}_SR_B4.TIF"
    clip = write_band(tmp_path / f"{LANDSAT}_SR_B4_clip.tif", ground("B4").astype("uint16"), 30)
    with rasterio.open(clip, "r+") as file:
        file.scales = [1e-4]
    for path, keys, dtype in ((red, {"values": "stored"}, "uint16"), (clip, {}, "float32")):
        cut(tmp_path, path, **keys)
        sampler = {"patch_size": SIDE, "max_empty_ratio": 1}
        folder = make(tmp_path, imagery={"path": path}, sampler=sampler, update=True).folder
        assert core.open_dataset(folder)[0]["image"].dtype == dtype


def test_renamed_band_files_are_still_masked(tmp_path):
    scene = write_landsat(tmp_path / "scene")
    (scene / f"{LANDSAT}_SR_B4.TIF").rename(scene / f"{LANDSAT}_SR_B4 (1).TIF")
    assert_close(image(tmp_path, scene), landsat(2, 3, 4, 5, 6, 7))
    for file in list(scene.iterdir()):
        file.rename(scene / f"clip_{file.name.lower()}")
    assert_close(image(tmp_path, scene, scale=2.75e-5, offset=-0.2), landsat(*range(1, 8)))


def test_saturation_counts_only_in_the_chosen_bands(tmp_path):
    scene = write_landsat(tmp_path / "scene", LANDSAT.replace("LC08", "LT05"))
    flags = np.zeros((SIDE, SIDE), "uint16")
    flags[30, 30], flags[31, 31] = 0b100, 0b1  # red, and blue
    write_band(scene / f"{LANDSAT.replace('LC08', 'LT05')}_QA_RADSAT.TIF", flags, 30)
    expected = landsat(3, 4)
    expected[:, 30, 30] = np.nan
    assert_close(image(tmp_path, scene, bands=["red", "nir"]), expected)


def test_partly_downloaded_scene(tmp_path):
    scene = write_landsat(tmp_path / "scene")
    for file in scene.glob("*B[12367].TIF"):
        file.unlink()
    assert_close(image(tmp_path, scene), landsat(4, 5))
    (scene / f"{LANDSAT}_QA_PIXEL.TIF").unlink()
    with pytest.raises(core.PatchmillError, match=r"lacks its QA_PIXEL file.*mask_clouds"):
        cut(tmp_path, scene)
    assert np.isfinite(image(tmp_path, scene, mask_clouds=False)).all()


@pytest.mark.parametrize(("kind", "codes"), [("L30", "B05 B06"), ("S30", "B8A B11")])
def test_hls_granule(tmp_path, kind, codes):
    expected = np.array([ground(code) / 1e4 for code in codes.split()])
    expected[:, :12] = expected[:, :, -1] = np.nan
    assert_close(image(tmp_path, write_hls(tmp_path / "g", kind), bands=["nir", "swir1"]), expected)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "*B04*.jp2", "MTD_MSIL2A.xml", "part"])
def test_half_downloaded_file_is_named(tmp_path, safe, kind):
    file = next(safe.rglob(kind)) if "." in kind else pack(safe, kind.replace("part", "zip"))
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4 + 1])
    if kind == "part":
        file = file.rename(f"{file}.crdownload")
    with pytest.raises(core.PatchmillError, match=rf"{file.name}.*(truncated|unfinished)"):
        cut(tmp_path, "downloads")


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_renamed_half_download_is_not_passed_over(tmp_path, safe, kind):
    file = pack(write_landsat(safe.parent / "july"), kind)
    file.write_bytes(file.read_bytes()[:9000])
    with pytest.raises(core.PatchmillError, match=rf"july\.{kind}.*truncated"):
        fetch(tmp_path, safe.parent, "landsat")


def test_product_packed_twice_is_named_until_it_is_unpacked(tmp_path, safe):
    inner = pack(safe, "zip")
    with zipfile.ZipFile(safe.parent / "order.zip", "w") as outer:
        outer.write(inner, inner.name)
    assert_close(image(tmp_path, "downloads", bands=["nir"]), sentinel("B08"))
    inner.unlink()
    with pytest.raises(core.PatchmillError, match=r"packed again in .*order\.zip"):
        cut(tmp_path, "downloads")


def test_folder_with_a_product_and_another_raster_is_ambiguous(tmp_path, safe):
    write_band(pack(safe, "zip").parent / "dem.tif", np.full((SIDE, SIDE), 500, "int16"), 10)
    with pytest.raises(core.PatchmillError, match=r"both the product S2A.* dem\.tif.*\*\.tif"):
        cut(tmp_path, "downloads")
    assert (image(tmp_path, "downloads/*.tif") == 500).all()


def test_stretch_for_stored_values_is_refused(tmp_path, safe):
    with pytest.raises(core.PatchmillError, match=r"goes up to 3000, but .* cannot exceed 6\.45"):
        cut(tmp_path, safe, stretch={"min": 0, "max": 3000})


def test_each_listed_image_is_imagery_by_itself(tmp_path, safe):
    write_hls(write_landsat(safe.parent))
    pack(write_landsat(safe.parent / "b", LANDSAT.replace("0705", "0721")), "tar")
    images = list_images(str(safe.parent), tmp_path / "out")
    assert len(images) == 4
    for name, path in images:
        assert manifest(cut(tmp_path, path).folder)["sources"][0]["product_id"] == name


def test_update_notices_a_new_quality_band(tmp_path):
    scene = write_landsat(tmp_path / "scene")
    keys = {"imagery": {"path": scene, "bands": ["red"]}, "sampler": {"patch_size": SIDE}}
    make(tmp_path, **keys)
    write_band(scene / f"{LANDSAT}_QA_PIXEL.TIF", np.full((SIDE, SIDE), 21824, "uint16"), 30)
    assert np.isfinite(
        core.open_dataset(make(tmp_path, update=True, **keys).folder)[0]["image"]
    ).all()


@pytest.mark.parametrize("metadata", ["txt", "xml", "json"])
@pytest.mark.parametrize(("product", "red"), [("LT05", 3), ("LE07", 3), ("LC09", 4)])
def test_real_landsat_against_its_mtl(tmp_path, data, product, red, metadata):
    original = next(data.glob(f"products/landsat/{product}*"))
    others = [f"*_MTL.{kind}" for kind in {"txt", "xml", "json"} - {metadata}]
    if not any(original.glob(f"*_MTL.{metadata}")):
        others = []
    scene = shutil.copytree(original, tmp_path / "s", ignore=shutil.ignore_patterns(*others))
    text = next(original.glob("*_MTL.txt")).read_text()
    scale, offset, elevation = (
        float(re.search(rf"{key} = (\S+)", text)[1])  # the product's own level comes first
        for key in (f"REFLECTANCE_MULT_BAND_{red}", f"REFLECTANCE_ADD_BAND_{red}", "SUN_ELEVATION")
    )
    stored, quality, saturated = (
        rasterio.open(next(scene.glob(f"*_{part}.TIF"))).read(1)
        for part in (f"B{red}", "QA_PIXEL", "QA_RADSAT")
    )
    expected = stored * scale + offset
    if product == "LC09":
        expected /= math.sin(math.radians(elevation))
    expected[(stored == 0) | (quality & 31 > 0) | (saturated >> (red - 1) & 1 > 0)] = np.nan
    assert np.isfinite(expected).sum() > 500
    assert_close(image(tmp_path, scene, 60, bands=["red"])[0], expected)


def test_real_safe_metadata(tmp_path, data):
    found = {}
    for original in data.glob("products/sentinel2/*.SAFE"):
        metadata = next(original.glob("MTD_MSIL*.xml"))
        band = re.search(r"<IMAGE_FILE>([^<]*B04[^<]*)", metadata.read_text())[1]
        folder = tmp_path / original.name[-20:-5]
        write_band(folder / f"{band}.jp2", np.ones((4, 4), "uint16"), 10)
        shutil.copy(metadata, folder)
        (product,) = find_products([folder])
        assert product.id == original.stem
        found[product.tile] = product.level, product.day, *product.bands["red"].scaling
    assert found == {
        "31TDH": (1, "2018-01-01", 1e-4, 0),
        "46RER": (1, "2021-09-08", 1e-4, 0),
        "22HBD": (2, "2021-01-22", 1e-4, 0),
        "33XWJ": (2, "2022-04-13", 1e-4, -0.1),
        "01KAB": (2, "2023-08-21", 1e-4, -0.1),
    }


@pytest.mark.parametrize("prefix", ["SR_", "TOA_"])
def test_ard_tile_with_real_metadata(tmp_path, data, prefix):
    (metadata,) = data.glob("products/landsat-ard/*.json")
    shutil.copy(metadata, write_landsat(tmp_path / "tile", metadata.stem, prefix))
    outcome = cut(tmp_path, tmp_path / "tile" / metadata.name, bands=["red"])
    assert_close(core.open_dataset(outcome.folder)[0]["image"], landsat(4))
    assert ("Level-1" in "".join(outcome.warnings)) == (prefix == "TOA_")


def test_ard_tile_from_two_tars_with_metadata_that_has_no_factors(tmp_path):
    tile = "LC08_CU_008004_20230705_20230711_02"
    for prefix in ("SR", "TOA"):
        folder = write_landsat(tmp_path / f"downloads/{tile}_{prefix}", tile, f"{prefix}_")
        (folder / f"{tile}.xml").write_text("<ard_metadata><tile_metadata/></ard_metadata>")
        pack(folder, "tar")
    outcome = cut(tmp_path, "downloads", bands=["red"])
    assert_close(core.open_dataset(outcome.folder)[0]["image"], landsat(4))
    assert not outcome.warnings


def test_real_fmask_masks_a_granule(tmp_path, data):
    original = next(data.glob("products/hls/HLS.S30*/*Fmask.tif"))
    granule = shutil.copytree(original.parent, tmp_path / "granule")
    with rasterio.open(original) as file:
        fmask, grid = file.read(1), (file.transform, file.crs)
    red = granule / original.name.replace("Fmask", "B04")
    write_raster(red, np.full(fmask.shape, 1234, "int16"), *grid, nodata=-9999, compress="lzw")
    is_masked = (fmask == 255) | (fmask & 0b1111 > 0)
    assert 0 < is_masked.mean() < 1
    values = image(tmp_path, granule, len(fmask), bands=["red"])
    np.testing.assert_array_equal(np.isnan(values[0]), is_masked)
    assert np.nanmax(values) == pytest.approx(0.1234)


def write_ard(folder):
    """Write the top left corner of the tile h008v004."""
    for path in write_landsat(folder, "LC08_CU_008004_20230705_20230711_02").iterdir():
        with rasterio.open(path, "r+") as file:
            file.crs, file.transform = ALBERS, rasterio.Affine(30, 0, ARD_LEFT, 0, -30, ARD_TOP)
    return folder


def fetch(folder, products, sensor, mode="scene", days=("2021-01-01", "2023-12-31")):
    crs, left, top = (ALBERS, ARD_LEFT, ARD_TOP) if sensor == "ard" else (CRS, LEFT, TOP)
    bounds = left + 30, top - 600, left + 450, top - 30
    west, south, east, north = transform_bounds(crs, "EPSG:4326", *bounds)
    request = {
        "version": 1,
        "provider": "local",
        "provider_options": {"path": str(products)},
        "sensors": [{"name": sensor.replace("ard", "landsat")}],
        "aoi": {"upper_left": [west, north], "lower_right": [east, south]},
        "time": {"start_date": days[0], "end_date": days[1]},
        "temporal_mode": mode,
        "output": {"dir": "archive", "bands": ["red", "nir"]},
    }
    (folder / "request.yaml").write_text(str(request))
    core.fetch_scenes(core.load_request(folder / "request.yaml"))
    return folder / "archive"


@pytest.mark.parametrize("sensor", ["sentinel2", "landsat", "ard", "hls"])
def test_local_archive_gives_the_values_of_its_products(tmp_path, safe, safes, sensor):
    products = {
        "sentinel2": lambda: pack(shutil.copytree(safes["old"], safe.parent / "old"), "zip"),
        "landsat": lambda: pack(write_landsat(safe.parent / "scene"), "tar"),
        "ard": lambda: write_ard(safe.parent / "tile"),
        "hls": lambda: write_hls(safe.parent / "granule"),
    }
    product = products[sensor]()
    archive = fetch(tmp_path, safe.parent, sensor)
    dates = ("2021", "2023") if sensor == "sentinel2" else ("2023",)
    sources = [{"name": "product", "path": product, "bands": ["red", "nir"]}]
    sources += [{"name": f"y{d}", "type": "archive", "path": archive, "date": d} for d in dates]
    folder = cut(tmp_path, sources).folder
    direct, *archived = (
        rasterio.open(next(folder.glob(f"**/{source['name']}/*.tif"))).read() for source in sources
    )
    for values in archived:
        is_clear = np.isfinite(values)
        assert is_clear.sum() > 50
        assert not is_clear[:, :12].any()
        assert_close(values[is_clear], direct[is_clear])


def test_local_composite_and_time_stack(tmp_path):
    for month, gain in (("06", 0), ("07", 1000), ("08", 4000)):
        product = LANDSAT.replace("20230705", f"2023{month}05")
        scene = write_landsat(tmp_path / "downloads" / month, product)
        write_band(
            scene / f"{product}_SR_B4.TIF", (ground("B4") + 8000 + gain).astype("uint16"), 30
        )
        if month == "06":  # the only date without cloud
            write_band(
                scene / f"{product}_QA_PIXEL.TIF", np.full((SIDE, SIDE), 21824, "uint16"), 30
            )
        pack(scene, "tar")

    def read(mode, **keys):
        """Return the archive's red bands, less the first date's, in stored units."""
        (folder := tmp_path / mode).mkdir()
        archive = fetch(
            folder, tmp_path / "downloads", "landsat", mode, ("2023-06-01", "2023-08-31")
        )
        dataset = cut(folder, archive, 8, type="archive", bands=["red"], **keys).folder
        with rasterio.open(write_band(folder / "a.tif", ground("B4").astype("int16"), 30)) as first:
            for path in sorted(dataset.rglob("*.tif")):
                with rasterio.open(path) as patch:
                    window = first.window(*patch.bounds).round_offsets().round_lengths()
                    red = first.read(1, window=window, boundless=True) + 8000
                    gains = (patch.read() + 0.2) / 2.75e-5 - red
                yield from np.rint(gains.reshape(len(gains), -1).T).tolist()

    def distinct(pixels):
        return {tuple(pixel) for pixel in pixels if np.isfinite(pixel).all()}

    assert distinct(read("annual_composite")) == {(0,), (1000,)}
    assert (0, 1000, 4000) in distinct(read("scene", step="month"))


def test_local_archive_refuses_level_1_and_names_the_sensor(tmp_path, safe, safes):
    with pytest.raises(core.PatchmillError, match="holds only products of sentinel2"):
        fetch(tmp_path, safe.parent, "landsat")
    shutil.copytree(safes["level 1"], safe.parent / "level 1")
    with pytest.raises(core.PatchmillError, match=r"MSIL1C\w+ is a Level-1 product"):
        fetch(tmp_path, safe.parent, "sentinel2")


def test_local_archive_refuses_a_product_without_its_quality_band(tmp_path, safe):
    next(safe.rglob("*SCL*")).unlink()
    with pytest.raises(core.PatchmillError, match="lacks its SCL file"):
        fetch(tmp_path, safe.parent, "sentinel2")
