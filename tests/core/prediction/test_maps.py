"""Predicted maps: their values, their blending and their file."""

import json

import mapcv
import numpy as np
import pytest
import rasterio
import shapely
from rasterio.features import geometry_mask

from patchmill import core
from support.exports import SIZE, dataset, sources
from support.inputs import CLASSES, CRS, TRANSFORM, box, noise, on_map, write_raster, write_vectors
from support.models import per_pixel, read_features, read_map, softmax
from support.running import make, run, write_recipe

LARGE = 1700, 1100  # several blocks of windows, and no multiple of a tile


def untiled(image, classes=4):
    return per_pixel(classes)(image[None])[0]


@pytest.mark.parametrize(
    ("shape", "overlap"), [(LARGE, 0.5), (LARGE, 0), ((300, 257), 0.8), ((20, 300), 0.5)]
)
def test_a_per_pixel_model_gives_the_same_map_tiled_as_untiled(folder, roofs, shape, overlap):
    image = noise(shape=shape, seed=9)
    write_raster(folder / "new.tif", image)
    result = core.predict(roofs, per_pixel(4), "map.tif", "new.tif", overlap=overlap)
    logits = untiled(image)
    best, second = np.sort(logits, axis=0)[:-3:-1]
    is_clear = best - second > 1e-5  # rounding may decide a tie
    assert is_clear.mean() > 0.9999
    assert np.array_equal(read_map(result)[0][is_clear], logits.argmax(axis=0)[is_clear])
    assert sorted(path.name for path in folder.glob("*map*")) == ["map.tif", "map.tif.aux.xml"]


@pytest.mark.filterwarnings("ignore:the region extends")
@pytest.mark.parametrize(
    ("shape", "overlap"), [((900, 830), 0.5), ((150, 200), 0.3), ((30, 90), 0)]
)
def test_blended_scores_equal_those_of_mapcv(folder, shape, overlap):
    image = noise(shape=shape)
    image[:, 10:25, 40:70] = 0
    write_raster(folder / "holed.tif", image, nodata=0)
    data = dataset(folder, "segmentation", imagery="holed.tif")
    ramp = np.linspace(0, 2, 4 * SIZE * SIZE, dtype="float32").reshape(SIZE, SIZE, 4).T ** 2

    def model(batch):  # each window gives a pixel another score
        return softmax(per_pixel(4)(batch) + ramp + batch.mean(axis=(1, 2, 3))[:, None, None, None])

    edges = box(-5, -5, shape[1] + 5, shape[0] + 5).bounds
    region = rasterio.warp.transform_bounds(CRS, "EPSG:4326", *edges)
    keys = {
        "imagery": "holed.tif",
        "region": dict(zip(("west", "south", "east", "north"), region, strict=True)),
        "sampler": {"patch_size": SIZE},
    }
    config = mapcv.MapcvConfig.from_yaml(write_recipe(folder, keys, "peer"))
    mapcv.predict_raster(config, model, folder / "peer.tif", overlap=overlap, output="scores")
    ours = read_map(core.predict(data, model, "ours.tif", overlap=overlap, scores=True))
    np.testing.assert_allclose(ours, read_map("peer.tif"), atol=2e-6)
    assert np.array_equal(np.isnan(ours[0]), image[0] == 0)


def test_the_map_has_class_ids_names_colours_and_overviews(folder):
    write_raster(folder / "large.tif", image := noise(shape=LARGE))
    ids = {"house": 7, "shed": 3, "tree": 20}
    labels = {"path": "segmentation.gpkg", "label_field": "kind", "classes": ids}
    data = dataset(folder, "segmentation", labels=labels)
    result = core.predict(data, per_pixel(4), "map.tif", "large.tif", overlap=0)
    with rasterio.open(result) as tiff:
        classes = tiff.read(1)
        assert (tiff.crs, tiff.transform, tiff.nodata) == (CRS, TRANSFORM, 255)
        assert (tiff.block_shapes, tiff.overviews(1)) == ([(256, 256)], [2, 4, 8])
        assert tiff.tags()["CLASS_20"] == "tree"
        assert {n: tiff.colormap(1)[n][:3] for n in result.colours} == result.colours
    assert (classes == np.array([0, 3, 7, 20])[untiled(image).argmax(axis=0)]).mean() > 0.9999
    with rasterio.open(result, overview_level=1) as overview:
        assert np.array_equal(overview.read(1), classes[::4, ::4])
    info = run("gdalinfo", "-json", "--config", "GDAL_PAM_ENABLED", "YES", "map.tif")
    names = json.loads(info)["bands"][0]["categories"]
    assert [names[n] for n in (0, 3, 7, 20)] == ["background", "shed", "house", "tree"]


def test_logits_become_probabilities_unless_told_otherwise(roofs):
    logits = untiled(noise())
    scores = read_map(core.predict(roofs, per_pixel(4), "p.tif", scores=True))
    np.testing.assert_allclose(scores, softmax(logits, 0), atol=1e-5)
    with rasterio.open("p.tif") as tiff:
        assert tiff.descriptions == ("background", *CLASSES)
    raw = read_map(core.predict(roofs, per_pixel(4), "l.tif", scores=True, logits=False))
    np.testing.assert_allclose(raw, logits, atol=1e-5)


def test_a_model_may_return_class_ids(roofs):
    result = core.predict(roofs, lambda batch: batch[:, 0] // 64, "map.tif")
    assert np.array_equal(read_map(result)[0], noise()[0] // 64)
    with pytest.raises(core.InputError, match=r"returns the class \d+, but .* IDs are 0, 1, 2, 3"):
        core.predict(roofs, lambda batch: batch[:, 0], "other.tif")


@pytest.mark.parametrize("form", ["probability", "logit", "mask"])
def test_change_with_one_channel(folder, form):
    pair = sources(before="rgb.tif", after="later.tif")
    data = dataset(folder, "change", imagery=pair, labels={"path": "change.gpkg"})

    def model(batch):
        gain = batch[:, 3].astype("float32") - batch[:, 0] - 0.5
        return {"probability": gain / 600 + 0.5, "logit": gain[:, None], "mask": gain > 0}[form]

    changed = read_map(core.predict(data, model, "map.tif"))[0]
    assert np.array_equal(changed, noise(seed=2)[0] > noise()[0])


def test_regression_gives_floats_and_no_polygons(folder):
    write_raster(folder / "heights.tif", noise(1, "float32"))
    labels = {"type": "continuous", "path": "heights.tif"}
    data = make(folder, task="regression", imagery="rgb.tif", labels=labels).folder
    heights = read_map(core.predict(data, lambda batch: batch[:, 1] * 2.5 - 9, "map.tif"))
    np.testing.assert_allclose(heights[0], noise()[1] * 2.5 - 9, atol=1e-3)
    with pytest.raises(core.RecipeError, match="Continuous values are a raster"):
        core.predict(data, per_pixel(1), "map.gpkg")


@pytest.mark.parametrize("mode", ["single", "multi"])
def test_classification_gives_each_window_its_classes(folder, mode):
    data = dataset(folder, "classification", classification={"mode": mode})
    cells = np.array([[0, 1, 2], [2, 2, 0]])
    image = np.kron(np.eye(3)[cells].transpose(2, 0, 1) * 200 + 20, np.ones((SIZE, SIZE)))
    write_raster(folder / "cells.tif", image.astype("uint8"))

    def model(batch):
        return batch.mean(axis=(2, 3)) / 50 - 2  # 2.4 for one class, and -1.6 for the others

    values = read_map(core.predict(data, model, "map.tif", "cells.tif", overlap=0))
    expected = (image > 100) if mode == "multi" else image.argmax(axis=0)[None] + 1
    assert np.array_equal(values, expected)
    shapes, fields = read_features(core.predict(data, model, "m.gpkg", "cells.tif", overlap=0).path)
    areas = sorted(zip(fields["class"], shapely.area(shapes) / SIZE**2, strict=True))
    assert areas == [("house", 1), ("house", 1), ("shed", 1), ("tree", 1), ("tree", 2)]
    score = 1 / (1 + np.exp(-2.4)) if mode == "multi" else 1 / (1 + 2 * np.exp(-4))
    np.testing.assert_allclose(fields["score"], score, atol=0.003)


def test_only_the_area_is_predicted(folder, roofs):
    write_raster(folder / "large.tif", image := noise(shape=LARGE))
    shapes = on_map([shapely.Point(60, 70).buffer(40), shapely.box(1000, 1600, 1010, 1690)])
    write_vectors(folder / "area.gpkg", shapes)
    sizes = []

    def model(batch):
        sizes.append(len(batch))
        return per_pixel(4)(batch)

    with rasterio.open(core.predict(roofs, model, "map.tif", "large.tif", "area.gpkg")) as tiff:
        classes, window = tiff.read(1), rasterio.windows.from_bounds(*tiff.bounds, TRANSFORM)
        is_outside = geometry_mask(shapes, classes.shape, tiff.transform)
    expected = untiled(image).argmax(axis=0)[window.round_offsets().round_lengths().toslices()]
    assert np.array_equal(classes, np.where(is_outside, 255, expected))
    assert sum(sizes) < 60


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (per_pixel(2), r"returns the shape \(4, 2, 48, 48\), but .* needs \(4, 4, 48, 48\).*shed"),
        (lambda batch: per_pixel(4)(batch)[..., ::4, ::4], r"shape \(4, 4, 12, 12\)"),
        (lambda batch: {"out": batch}, "returns no array"),
        (lambda batch: per_pixel(4)(batch) * np.nan, "returns only NaN"),
    ],
)
def test_a_wrong_output_is_explained_and_leaves_nothing(folder, roofs, model, message):
    with pytest.raises(core.InputError, match=message):
        core.predict(roofs, model, "map.tif")
    assert not list(folder.glob("*map*"))
