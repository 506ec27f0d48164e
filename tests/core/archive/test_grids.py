"""The grids that scenes are stored on: alignment, UTM zones, polygons and the antimeridian."""

import numpy as np
import pytest
import rasterio
import shapely
from rasterio.vrt import WarpedVRT

from patchmill import core
from support.inputs import write_vectors
from support.running import make, manifest, patchmill
from support.scenes import CRS, JPEG_2000, WEST, corners, landsat, pixels, sentinel
from support.stac_server import paths, rows

NATIVE = {"encoding": "native", "qa_band": True}


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read()


def warped_by_gdal(source, like, resampling):
    with rasterio.open(like) as target, rasterio.open(source) as dataset:
        grid = {key: getattr(target, key) for key in ("crs", "transform", "width", "height")}
        method = rasterio.enums.Resampling[resampling]
        with WarpedVRT(
            dataset, **grid, resampling=method, nodata=0, src_nodata=0, tolerance=1e-9
        ) as vrt:
            return vrt.read(1)


def two_zones(stac):
    """Two scenes of one day that meet at 12 degrees east, and a box across that meridian."""
    scenes = [
        sentinel(stac, "2023-08-13", tile="32TQS", crs="EPSG:32632", corner=(726_000, 5_103_000)),
        sentinel(stac, "2023-08-13", tile="33TTM", corner=(267_600, 5_103_000)),
    ]
    return scenes, {"upper_left": [11.96, 46.03], "lower_right": [12.04, 46.01]}


def test_an_area_across_two_zones_gets_a_grid_in_each(stac):
    scenes, box = two_zones(stac)
    fetched = stac.fetch(aoi=box, output=NATIVE)

    assert [row["grid"] for row in rows(fetched)] == ["aoi_32632", "aoi_32633"]
    for scene, path in zip(scenes, paths(fetched), strict=True):
        expected = warped_by_gdal(stac.files / scene.id / "red.tif", path, "nearest")
        assert 0.3 < np.mean(expected > 0) < 0.9
        np.testing.assert_array_equal(read(path)[0], expected)
    assert stac.fetch(aoi=box, output=NATIVE).new == 0


def test_patches_over_two_zones_are_warped_once_onto_one_grid(stac):
    _scenes, box = two_zones(stac)
    archive = stac.fetch(aoi=box, output=NATIVE).folder
    imagery = {"type": "archive", "path": archive, "bands": ["red"], "resampling": "nearest"}
    out = make(
        stac.folder, imagery=imagery, sampler={"patch_size": 768}, writer={"image_format": "tif"}
    )

    (patch,) = out.folder.glob("Images/*.tif")
    with rasterio.open(patch) as dataset:
        same_crs_first = sorted(
            core.open_archive(archive).files(),
            key=lambda f: not f[1]["grid"].endswith(str(dataset.crs.to_epsg())),
        )
    own, other = (warped_by_gdal(path, patch, "nearest") for path, _, _ in same_crs_first)
    assert np.count_nonzero((own == 0) & (other > 0)) > 10_000
    found = np.nan_to_num(read(patch)[0] * 10_000).round()
    assert np.mean(found != np.where(own > 0, own, other)) < 0.0005


@pytest.mark.parametrize("form", ["box", "polygon", "projected polygon"])
def test_area_across_the_antimeridian_gets_a_grid_on_each_side(stac, form):
    sentinel(stac, "2023-08-13", tile="60KYG", crs="EPSG:32760", corner=(816_000, 8_143_000))
    sentinel(stac, "2023-08-13", tile="01KAB", crs="EPSG:32701", corner=(178_000, 8_143_000))
    for item in stac.items:  # cut at 180 degrees, as catalogues do
        ring = np.array(item["geometry"]["coordinates"][0])
        whole = shapely.Polygon(np.column_stack([ring[:, 0] % 360, ring[:, 1]]))
        halves = [whole & shapely.box(0, -90, 180, 90), whole & shapely.box(180, -90, 360, 90)]
        halves[1] = shapely.affinity.translate(halves[1], -360)
        item["geometry"] = shapely.MultiPolygon(halves).__geo_interface__
        item["bbox"] = list(shapely.MultiPolygon(halves).bounds)
    area = {"upper_left": [179.99, -16.79], "lower_right": [-179.99, -16.81]}
    if form == "polygon":
        ring = [(179.99, -16.79), (-179.99, -16.79), (-179.99, -16.81), (179.99, -16.81)]
        area = {
            "path": write_vectors(stac.folder / "area.gpkg", [shapely.Polygon(ring)], "EPSG:4326")
        }
    elif form == "projected polygon":
        box = shapely.box(818_700, 8_139_000, 820_800, 8_141_200)
        area = {"path": write_vectors(stac.folder / "area.gpkg", [box], "EPSG:32760")}

    fetched = stac.fetch(aoi=area)
    assert [(row["grid"], row["validFraction"]) for row in rows(fetched)] == [
        ("aoi_32701", 1),
        ("aoi_32760", 1),
    ]
    assert all(210 <= side < 240 for path in paths(fetched) for side in read(path).shape[1:])


def test_small_scene_in_a_large_area_gives_a_small_file(stac):
    scene = sentinel(stac, "2023-08-13")
    fetched = stac.fetch(aoi=corners(pixels(300, 300, 40_000, 40_000)), output=NATIVE)

    (path,) = paths(fetched)
    assert path.stat().st_size < 2_000_000
    with rasterio.open(path) as file:
        assert file.width > 39_000
        assert not file.read(window=((20_000, 20_300), (20_000, 20_300))).any()
        row, col = file.index(*scene.transform * (500.5, 400.5))
        assert (
            file.read(1, window=((row, row + 1), (col, col + 1))) == scene.arrays["red"][400, 500]
        )


def test_only_the_part_of_a_file_under_the_area_is_fetched(stac):
    scene = sentinel(stac, "2023-08-13", side=1200, bands=["red"])
    stac.fetch(aoi=corners(pixels(700, 700, 750, 750)), output={"bands": ["red"]})
    spans = [request.headers["Range"][6:].split("-") for request in stac.requests("red")]
    assert len(spans) == 2
    assert (
        sum(int(last) - int(first) for first, last in spans)
        < (stac.files / scene.id / "red.tif").stat().st_size / 20
    )


def test_polygons_are_saved_and_scenes_between_them_are_skipped(stac):
    near = sentinel(stac, "2023-08-13")
    sentinel(stac, "2023-08-13", tile="33TXM", corner=(WEST + 20_000, 5_200_020))
    shapes = [pixels(100, 100, 200, 200), pixels(5000, 100, 5100, 200)]
    area = write_vectors(stac.folder / "fields.gpkg", shapes, CRS)
    fetched = stac.fetch(aoi={"path": area})

    assert [row["itemId"] for row in rows(fetched, None)] == [near.id]
    assert read(paths(fetched)[0]).shape == (2, 100, 100)
    assert fetched.empty_sites == {"site_2": "no scene covers it in its dates"}
    area.unlink()
    assert "(0 new" in patchmill("scenes", "run", fetched.folder / "request.yaml")


def test_warp_to_another_crs_matches_gdal(stac):
    scene = sentinel(stac, "2023-08-13", clouds=[np.s_[200:240, :]])
    (path,) = paths(stac.fetch(grid={"crs": "epsg:3035"}, output=NATIVE))
    red, _, scl = read(path).astype(int)
    # GDAL widens its kernel by its estimate of the scale, which is off on a rotated grid.
    with rasterio.open(path) as target, rasterio.open(stac.files / scene.id / "red.tif") as source:
        expected = np.zeros(red.shape, "uint16")
        rasterio.warp.reproject(
            rasterio.band(source, 1),
            expected,
            dst_transform=target.transform,
            dst_crs=target.crs,
            resampling=rasterio.enums.Resampling.bilinear,
            XSCALE=1,
            YSCALE=1,
        )
    assert np.median(np.abs(red - expected)) <= 2
    assert (
        np.mean(scl != warped_by_gdal(stac.files / scene.id / "scl.tif", path, "nearest")) < 0.001
    )


def test_a_coarser_resolution_averages(stac):
    scene = sentinel(stac, "2023-08-13")
    area = {"path": write_vectors(stac.folder / "area.gpkg", [pixels(90, 90, 300, 300)], CRS)}
    (path,) = paths(stac.fetch(aoi=area, grid={"resolution_m": 30}, output=NATIVE))
    means = scene.arrays["red"][90:300, 90:300].reshape(70, 3, 70, 3).mean((1, 3))
    np.testing.assert_allclose(read(path)[0], means, atol=0.51)


def test_southern_landsat_keeps_its_northern_utm_zone(stac):
    scene = landsat(stac, "2023-05-02", crs="EPSG:32655", corner=(600_015, -4_700_985))
    inside = shapely.box(601_000, -4_705_000, 604_000, -4_702_000)
    fetched = stac.fetch(
        provider="planetary_computer",
        sensors=["landsat"],
        aoi=corners(inside, scene.crs),
        output=NATIVE,
    )
    (path,) = paths(fetched)
    assert manifest(fetched.folder)["grids"]["landsat"]["aoi"]["crs"] == "EPSG:32655"
    np.testing.assert_array_equal(read(path)[0], scene.values_on(path, "red"))


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"tiled": True, "compress": "lzw", "bigtiff": "yes"},
        {"tiled": True, "compress": "deflate", "predictor": 2, "endianness": "big"},
        {"driver": "COG", "compress": "zstd", "blocksize": 512},
        {"driver": "COG", "compress": "none"},
        {"driver": "COG", "compress": "deflate"},
        {"tiled": True, "compress": "deflate", "nbits": 15},
        JPEG_2000,
    ],
    ids=str,
)
@pytest.mark.parametrize("ranges", [True, False])
def test_every_file_layout_gives_the_same_values(stac, form, ranges):
    scene, stac.ranges = sentinel(stac, "2023-08-13", bands=["red"], form=form), ranges
    (path,) = paths(stac.fetch(output=NATIVE | {"bands": ["red"]}))
    np.testing.assert_array_equal(
        read(path), [scene.values_on(path, key) for key in ("red", "scl")]
    )


def test_an_area_past_the_limit_is_refused_before_any_file_is_read(stac):
    sentinel(stac, "2023-08-13")
    with pytest.raises(core.RecipeError, match="the limit is"):
        stac.fetch(aoi=corners(pixels(0, 0, 40_000, 40_000)), grid={"resolution_m": 0.5})
    assert (stac.log, (stac.folder / "scenes").exists()) == ([], False)
