"""NAIP, the Copernicus DEM and land cover as imagery, against NumPy."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import rasterio
from pyproj import Transformer
from rasterio import Affine
from rasterio.enums import ColorInterp

from patchmill import core
from support import scenes
from support.running import all_bytes, make, manifest
from support.stac_layers import CDL, DEM, IO, WORLDCOVER, credits_of, gdal_classes

NAD83, LEFT, TOP = "EPSG:26915", 450_000, 4_650_000
NAIP = {"type": "stac_layer", "collection": "naip"}
TIFF = {"image_format": "tif"}
ROWS = 360  # in a degree; the real tiles have ten times as many


@pytest.fixture(params=["synthetic", "real"])
def recorded(layers, request):
    """The service with synthetic items, and with copies of the real records."""
    if request.param == "real":
        layers.use_records(request.getfixturevalue("data") / "stac-items")
    return layers


def box(crs, *edges):
    return dict(zip(("west", "south", "east", "north"), edges, strict=True)) | {"crs": crs}


def patches(folder):
    paths = sorted(folder.glob("*.tif"))
    assert paths
    for path in paths:
        with rasterio.open(path) as file:
            yield file


def add_naip(layers, year, columns=(0, 1), size=0.6):
    """Serve tiles of 120 m side by side. Their near infrared is tagged as alpha, and can be 0."""
    side = round(120 / size)
    values = np.random.default_rng(year).integers(1, 256, (4, side, 2 * side), "uint8")
    values[3, ::2] = 0
    for n in columns:
        transform = Affine(size, 0, LEFT + 120 * n, 0, -size, TOP)
        tile, name = values[..., n * side :][..., :side], f"m_{n}_{year}"
        layers.add("naip", name, year, tile, NAD83, transform, photometric="RGB", alpha="YES")
    return values


def naip_job(right=158.4, **keys):
    region = box(NAD83, LEFT + 81.6, TOP - 98.4, LEFT + right, TOP - 60)
    return {"imagery": NAIP | keys, "region": region, "writer": TIFF}


def assert_patches_show(folder, values):
    for file in patches(folder):
        row, col = round((TOP - file.bounds.top) / 0.6), round((file.bounds.left - LEFT) / 0.6)
        assert np.array_equal(file.read(), values[:, row : row + 32, col : col + 32])
        assert ColorInterp.alpha not in file.colorinterp


def test_naip_is_the_latest_year_that_covers_the_area(recorded, tmp_path):
    older, values = add_naip(recorded, 2018), add_naip(recorded, 2020)
    add_naip(recorded, 2022, columns=[0])
    result = make(tmp_path, **naip_job())
    assert "of 2020 is used. In this area it has 2018, 2020, 2022" in " ".join(result.warnings)
    assert result.patches == 8
    assert_patches_show(tmp_path / "out/Images", values)
    assert manifest(tmp_path / "out")["sources"][0]["bands"] == ["red", "green", "blue", "nir"]
    assert "NAIP 2020, USDA" in credits_of(tmp_path / "out")
    assert not any(b"s3cr3t" in content for content in all_bytes(tmp_path / "out").values())

    make(tmp_path, "older", **naip_job(until=2019, bands=["nir", "red"]))
    assert_patches_show(tmp_path / "older/Images", older[[3, 0]])
    partial = make(tmp_path, "partial", **naip_job(year=2022))
    assert "covers 50% of the area. The rest is missing" in " ".join(partial.warnings)
    assert partial.patches == 4


def test_naip_keeps_its_year_in_a_rerun_and_an_update(layers, tmp_path):
    values = add_naip(layers, 2020)
    make(tmp_path, **naip_job(120))
    before = all_bytes(tmp_path / "out")
    add_naip(layers, 2023, size=0.3)
    make(tmp_path, **naip_job(120))
    assert all_bytes(tmp_path / "out") == before
    assert make(tmp_path, update=True, **naip_job()).patches == 8
    assert_patches_show(tmp_path / "out/Images", values)
    older = add_naip(layers, 2018)
    make(tmp_path, update=True, **naip_job(until=2019))
    assert_patches_show(tmp_path / "out/Images", older)


def test_mixed_resolutions_are_named(layers, tmp_path):
    add_naip(layers, 2022, columns=[0])
    add_naip(layers, 2022, columns=[1], size=0.3)
    result = make(tmp_path, **naip_job(139.2))
    assert "has pixels of 0.3, 0.6 m" in " ".join(result.warnings)
    assert all(file.res == pytest.approx((0.6, 0.6)) for file in patches(tmp_path / "out/Images"))


def plane(lon, lat, origin):
    """Return the height of a steep plane, which bilinear interpolation reproduces exactly."""
    return 500 + 3000 * ((lon - origin[0] + 180) % 360 - 180) + 2000 * (lat - origin[1])


def add_dem(layers, origin, cells):
    """Serve tiles of one degree with pixel centres on whole degrees, and fewer columns from 50°."""
    for lon, lat in cells:
        columns = ROWS if lat < 50 else ROWS * 2 // 3
        x, y = lon + np.arange(columns) / columns, lat + 1 - np.arange(ROWS) / ROWS
        values = plane(x[None], y[:, None], origin)[None].astype("float32")
        transform = Affine(1 / columns, 0, lon - 0.5 / columns, 0, -1 / ROWS, lat + 1 + 0.5 / ROWS)
        layers.add(DEM, f"N{lat}_E{lon}", None, values, "EPSG:4326", transform)


def heights_around(layers, tmp_path, origin, crs):
    """Cut heights as labels for 6.4 km around a point. Yield each mask, and its lon and lat."""
    x, y = Transformer.from_crs("EPSG:4326", crs, always_xy=True).transform(*origin)
    image, transform = tmp_path / "image.tif", Affine(100, 0, x - 3200, 0, -100, y + 3200)
    with rasterio.open(image, "w", "GTiff", 64, 64, 1, crs, transform, "uint16") as file:
        file.write(np.random.default_rng(0).integers(1, 9999, (1, 64, 64), "uint16"))
    labels = {"type": "continuous", "collection": DEM}
    make(tmp_path, task="regression", imagery=image, labels=labels)
    for file in patches(tmp_path / "out/Masks"):
        centres = file.transform * tuple(np.mgrid[:32, :32][::-1] + 0.5)
        yield (
            file.read(1),
            *Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(*centres),
        )


@pytest.mark.parametrize(("lon", "crs"), [(15, "EPSG:32633"), (180, "EPSG:32660")])
def test_dem_tiles_of_two_widths_join_without_a_seam(recorded, tmp_path, lon, crs):
    east = (lon + 180) % 360 - 180
    add_dem(recorded, (lon, 50), [(x, y) for x in (lon - 1, east) for y in (49, 50)])
    for values, lons, lats in heights_around(recorded, tmp_path, (lon, 50), crs):
        # One pixel of the DEM is 8 m higher than the next.
        assert values == pytest.approx(plane(lons, lats, (lon, 50)), abs=0.1)
    assert "Copernicus WorldDEM-30" in credits_of(tmp_path / "out")


@pytest.mark.parametrize(("lon", "crs", "fill"), [(3, "EPSG:32631", 0), (45, "EPSG:32638", np.nan)])
def test_missing_dem_tile_is_sea_except_where_it_is_withheld(layers, tmp_path, lon, crs, fill):
    add_dem(layers, (lon, 40.5), [(lon - 1, 40)])
    values, lons, lats = np.stack(
        list(heights_around(layers, tmp_path, (lon + 0.01, 40.5), crs)), 1
    )
    is_land, is_beyond = lons < lon - 0.003, lons > lon + 0.003
    assert values[is_land] == pytest.approx(plane(lons, lats, (lon, 40.5))[is_land], abs=0.1)
    assert is_beyond.sum() > 300
    np.testing.assert_array_equal(values[is_beyond], fill)


def test_dem_alone_keeps_its_own_pixels(layers, tmp_path):
    add_dem(layers, (15, 47), [(14, 46), (15, 46)])
    region = box("EPSG:4326", 14.912, 46.413, 15.087, 46.5)
    make(tmp_path, imagery={"type": "stac_layer", "collection": DEM}, region=region, writer=TIFF)
    for file in patches(tmp_path / "out/Images"):
        lons, lats = file.transform * tuple(np.mgrid[:32, :32][::-1] + 0.5)
        assert file.res == pytest.approx((1 / ROWS, 1 / ROWS))
        assert file.read(1) == pytest.approx(plane(lons, lats, (15, 47)), abs=0.001)


def test_layers_join_a_stack_without_an_area_and_follow_its_year(layers, stac, tmp_path):
    scenes.sentinel(stac, "2023-07-01")
    archive = stac.fetch(provider_options={"stac_url": stac.stub_catalogue}).folder
    add_dem(layers, (15, 47), [(14, 46), (15, 46)])
    layers.add_cover(IO, 2024)
    tiles = layers.add_cover(IO, 2023, crs="EPSG:3035", corner=(4_696_000, 2_664_000), size=30)
    imagery = [
        {"name": "s2", "type": "archive", "path": archive},
        {"name": "dem", "type": "stac_layer", "collection": DEM},
        {"name": "cover", "type": "stac_layer", "collection": IO},
    ]
    sampler = {"patch_size": 128, "edge_strategy": "drop"}
    make(tmp_path, imagery=imagery, sampler=sampler, writer=TIFF | {"stack_sources": True})
    to_degrees = Transformer.from_crs(scenes.CRS, "EPSG:4326", always_xy=True)
    for file in patches(tmp_path / "out/Images"):
        assert file.descriptions[2:] == ("dem_elevation", "cover_land_cover")
        lons, lats = to_degrees.transform(*file.transform * tuple(np.mgrid[:128, :128][::-1] + 0.5))
        expected = gdal_classes(tiles, file.crs, file.transform, 128)
        is_known = np.isin(file.read(4), [1, 2, 5])
        assert (is_known != np.isin(expected, [1, 2, 5])).mean() < 0.002
        assert (file.read(4) != expected)[is_known].mean() < 0.002
        assert file.read(3)[is_known] == pytest.approx(
            plane(lons, lats, (15, 47))[is_known], abs=0.1
        )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (naip_job() | {"region": None}, "needs an area"),
        (naip_job(bands=["swir"]), "no band 'swir'. It has red"),
        (naip_job(year=2019), "nothing for 2019. In this area it has 2020"),
        (naip_job(until=2019), "nothing until 2019"),
    ],
)
def test_bad_imagery_is_refused(layers, tmp_path, keys, message):
    add_naip(layers, 2020)
    with pytest.raises(core.PatchmillError, match=message):
        make(tmp_path, **keys)


@pytest.mark.parametrize(
    ("collection", "forest", "other"),
    [("naip", 130, 255), (DEM, 600, 0), (WORLDCOVER, 10, 40), (IO, 2, 5), (CDL, 142, 1)],
)
def test_live_check_accepts_only_forest(layers, data, collection, forest, other):
    live = runpy.run_path(Path(__file__).parents[2] / "live.py")
    layers.use_records(data / "stac-items")
    shape, dtype = (4 if collection == "naip" else 1, 400, 400), "f4" if collection == DEM else "u1"
    transform = Affine(2e-5, 0, -122.254, 0, -2e-5, 44.23) * Affine.scale(
        1 if collection == "naip" else 8
    )
    for value, outcome in ((forest, "ok"), (other, "FAILED")):
        layers.items.clear()
        layers.add(collection, "tile", 2021, np.full(shape, value, dtype), "EPSG:4326", transform)
        assert live["outcome_of"](live["check_layer"], collection).startswith(outcome)
