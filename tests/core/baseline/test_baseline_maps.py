"""Predicting and evaluating with the baseline."""

import sys

import numpy as np
import pytest
import shapely
from PIL import Image
from rasterio import Affine
from sklearn.metrics import jaccard_score

from patchmill import core
from patchmill.core.baseline import model, sample
from patchmill.core.baseline.mosaic import Mosaics
from patchmill.core.collection.collection import Collection
from patchmill.core.host import Host
from patchmill.core.merge.run import merge
from patchmill.core.prediction.run import predict
from support.exports import export, sources
from support.inputs import NORTH, WEST, box, write_raster, write_vectors
from support.models import read_features, read_map
from support.running import make, manifest, patchmill
from support.scenes import CRS, pixels
from support.stacks import optical_radar_and_heights
from support.towns import SHAPE, picture, plots, town, truth, write_labels

TO_BEAT = "This score on test is the figure that a deep model has to beat."


def baseline_map(folder, *arguments, **options):
    out = folder.with_name("map.tif")
    return read_map(core.predict(folder, "baseline", out, *arguments, overwrite=True, **options))


def trained(folder, host=None):
    return model.train(Collection.open(folder), host or Host())


def test_it_maps_new_imagery(tmp_path):
    folder, ids = town(tmp_path), truth(seed=1)
    write_raster(tmp_path / "new.tif", picture(ids, seed=1))
    found = baseline_map(folder, tmp_path / "new.tif")
    assert (found[0] == ids).mean() > 0.995
    # Options that a form has kept from another model must not spoil the map.
    stale = {"normalize": "unit", "logits": True}
    assert np.array_equal(baseline_map(folder, tmp_path / "new.tif", **stale), found)
    assert np.array_equal(baseline_map(export(folder, "zarr").path, tmp_path / "new.tif"), found)

    result = core.predict(folder, "baseline", tmp_path / "a.gpkg", area=tmp_path / "town.gpkg")
    assert len(read_features(result.path)[0]) == len(plots()[0])


def test_the_score_equals_scikit_learns_for_the_map(tmp_path):
    shapes, ids = plots()
    ids[::4] = 3 - ids[::4]  # so that there are errors to count
    folder = town(tmp_path, labels=write_labels(tmp_path / "noisy.gpkg", shapes, ids))
    scores = core.evaluate(folder, model="baseline", report=tmp_path / "report.html")
    found, pairs = np.pad(baseline_map(folder)[0], (0, 32)), []
    for item in core.open_dataset(folder, "test"):
        col, row = int(item["transform"][2] - WEST), int(NORTH - item["transform"][5])
        pairs.append(np.array([item["target"], found[row:, col:][:32, :32]])[:, item["valid"]])
    expected = jaccard_score(*np.hstack(pairs), average="macro")
    assert scores["mean_iou"] == pytest.approx(expected, abs=1e-3)
    assert 0.4 < expected < 0.95
    assert scores["baseline"] == {"trained_on": "train", "to_beat": True}
    assert TO_BEAT in (tmp_path / "report.html").read_text("utf-8")
    assert TO_BEAT in patchmill("evaluate", folder, "--model", "baseline")


def test_only_the_score_on_test_is_the_one_to_beat(tmp_path):
    folder = town(tmp_path, split={"folds": 2})
    for split, is_seen in {"train": True, "all": True, "val": False, "fold_1/val": False}.items():
        scores = core.evaluate(folder, split=split, model="baseline")
        assert not scores["baseline"]["to_beat"]
        assert scores["notes"][0].startswith("This is not the figure")
        assert any("are too high" in text for text in scores["warnings"]) == is_seen
    assert scores["baseline"]["trained_on"] == "fold_1/train"
    with pytest.raises(core.DatasetError, match="has no splits"):
        core.evaluate(town(tmp_path, "whole", split=None), model="baseline")


@pytest.mark.parametrize(("metres", "cell"), [(1, 1), (0.1, 4)])
def test_a_map_has_no_seams_and_patches_give_the_same_as_imagery(tmp_path, metres, cell):
    grid, shape = Affine(metres, 0, WEST, 0, -metres, NORTH), (256, 1024)
    folder = town(tmp_path, transform=grid, shape=shape, sampler={"patch_size": 128})
    baseline, collection = trained(folder), Collection.open(folder)
    assert baseline.extractor.cell == cell
    padding = [(0, 0), *[(baseline.margin,) * 2] * 2]
    image = np.pad(picture(truth(shape)).astype("float32"), padding, constant_values=np.nan)
    whole = baseline.pixel_scores(image)
    assert np.allclose(baseline_map(folder, scores=True), whole, atol=1e-4)
    site = collection.sites[0]
    mosaics, window = Mosaics(collection, collection.patches()), site.manifest.grid.window
    assert np.allclose(baseline.window_scores(mosaics, site, window), whole, atol=1e-4)


def test_it_learns_nothing_from_other_splits_rejected_patches_or_unknown_ground(tmp_path):
    write_vectors(tmp_path / "done.gpkg", [box(0, 0, 250, 200)])
    labels = {"path": "town.gpkg", "label_field": "kind", "annotated_area": "done.gpkg"}
    folder = town(tmp_path, labels=labels)
    rejected = core.open_dataset(folder, "train")[3]["name"]
    patchmill("review", folder, "--reject", rejected)
    first, train = trained(folder), {item["name"] for item in core.open_dataset(folder, "train")}
    assert trained(folder) is first
    others = [e for e in manifest(folder)["patches"] if e["files"]["image"][7:] not in train]
    assert 10 < len(others) < 60
    for entry in others:
        for path in entry["files"].values():
            (folder / path).write_bytes(b"never read")
    model._latest.clear()
    again, image = trained(folder), np.random.default_rng(0).uniform(0, 255, (3, 100, 100))
    assert again is not first
    assert np.array_equal(again.pixel_scores(image), first.pixel_scores(image))

    collection = Collection.open(folder)
    mosaics = Mosaics(collection, collection.patches("train"))
    drawn = sample.draw_sample(mosaics, first.extractor, Host(), {})
    cols, rows = drawn.places.astype(int).T
    assert 245 < cols.max() < 250
    assert np.array_equal(drawn.targets, truth()[rows, cols])


def test_it_is_trained_again_after_a_mask_is_edited(tmp_path):
    folder = town(tmp_path)
    before = baseline_map(folder)[0]
    for path in folder.glob("Masks/*.png"):
        mask = np.array(Image.open(path))
        Image.fromarray(np.where(np.isin(mask, (1, 2)), 3 - mask, mask)).save(path)
    assert (baseline_map(folder)[0][before == 1] == 2).mean() > 0.99


def test_the_sample_is_limited_and_still_has_a_rare_class(tmp_path, monkeypatch):
    shapes, _ = plots((200, 3000))
    labels = write_labels(tmp_path / "rare.gpkg", shapes, [2] + [1] * (len(shapes) - 1))
    keys = {"labels": labels, "sampler": {"patch_size": 100, "stride": 50}}
    collection = Collection.open(town(tmp_path, shape=(200, 3000), **keys))
    mosaics = Mosaics(collection, collection.patches())
    monkeypatch.setattr(sample, "MAX_CELLS", 200_000)
    drawn = sample.draw_sample(mosaics, sample.fit_extractor(mosaics, Host()), Host(), {})
    assert 5500 < len(drawn.targets) == len(np.unique(drawn.places, axis=0)) < 6500
    assert len(np.unique(drawn.places[:, 0] // 256)) <= 3
    assert (drawn.targets == 2).sum() > 50


def test_a_rare_class_gets_more_than_its_share_in_a_small_dataset_too(tmp_path):
    labels = write_labels(tmp_path / "few.gpkg", [shapely.box(8, 8, 16, 16)], [1])
    collection = Collection.open(town(tmp_path, shape=(64, 65), labels=labels))
    mosaics = Mosaics(collection, collection.patches())
    drawn = sample.draw_sample(mosaics, sample.fit_extractor(mosaics, Host()), Host(), {})
    assert np.bincount(drawn.targets.astype(int)).tolist() == [64 * 64, 8 * 64]


@pytest.mark.parametrize(("bands", "dtype", "nodata"), [(1, "uint16", 65535), (9, "float32", -9e9)])
def test_missing_pixels_have_no_class_and_disturb_no_neighbour(tmp_path, bands, dtype, nodata):
    image = np.resize(picture(truth())[::-1], (bands, *SHAPE)).astype(dtype)
    image[0] += 60 * (truth() == 1).astype(dtype)
    image[:, 50:120, 70:150] = nodata
    write_raster(tmp_path / "holed.tif", image, nodata=nodata)
    expected = np.where(image[0] == np.array(nodata, dtype), 255, truth())
    found = baseline_map(town(tmp_path, imagery="holed.tif"))[0]
    assert np.array_equal(found == 255, expected == 255)
    assert (found == expected)[48:122, 68:152].mean() > 0.997


def test_regression(tmp_path):
    heights = 2000 + 30 * truth().astype("float32")
    heights[:40, :90] = -9999
    write_raster(tmp_path / "heights.tif", heights, nodata=-9999)
    labels = {"type": "continuous", "path": "heights.tif"}
    folder = town(tmp_path, task="regression", labels=labels)
    assert core.evaluate(folder, model="baseline")["r2"] > 0.95
    assert np.abs(baseline_map(folder)[0] - (2000 + 30 * truth().astype(int))).mean() < 2


def test_change(tmp_path):
    shapes, ids = plots()
    before = np.where(np.arange(SHAPE[1]) % 50 < 25, truth(), 0)
    write_raster(tmp_path / "before.tif", picture(before, seed=2))
    is_new = shapely.bounds(shapes)[:, 0] % 50 >= 25
    labels = {"path": write_labels(tmp_path / "new.gpkg", shapes[is_new], ids[is_new])["path"]}
    imagery = sources(before="before.tif", after="town.tif")
    folder = town(tmp_path, task="change", imagery=imagery, labels=labels)
    assert core.evaluate(folder, model="baseline")["mean_iou"] > 0.97
    assert (baseline_map(folder)[0] == (before != truth())).mean() > 0.995


def test_time_stacks_with_gaps(stac):
    west = write_vectors(stac.folder / "west.gpkg", [pixels(0, 0, 24, 48)], CRS)
    keys = optical_radar_and_heights(stac) | {"labels": {"path": west}}
    folder = make(stac.folder, **keys).folder
    scores = baseline_map(folder, scores=True)
    is_mapped = np.isfinite(scores[0])
    assert is_mapped.sum() == sum(item["valid"].sum() for item in core.open_dataset(folder))
    assert np.allclose(scores[:, is_mapped].sum(axis=0), 1, atol=1e-4)


@pytest.mark.parametrize("mode", ["single", "multi"])
def test_classification(tmp_path, mode):
    keys = {"classification": {"mode": mode}, "sampler": {"patch_size": 25}}
    folder = town(tmp_path, task="classification", **keys)
    assert core.evaluate(folder, model="baseline")["accuracy"] > 0.9
    found, ids = baseline_map(folder, overlap=0)[:, ::25, ::25], plots()[1].reshape(12, 8).T
    assert ((found[0] if mode == "single" else 1 + found[1]) == ids).mean() > 0.95


def test_a_collection_whose_sites_number_their_classes_differently(tmp_path):
    shapes, ids = plots()
    ponds, east = np.where(truth() == 2, 2, 0), Affine(1, 0, WEST + 1000, 0, -1, NORTH)
    write_raster(tmp_path / "ponds.tif", picture(ponds), east)
    labels = write_labels(tmp_path / "ponds.gpkg", shapes[ids == 2], ids[ids == 2], east)
    second = town(tmp_path, "second", imagery="ponds.tif", labels=labels)
    merge(tmp_path / "both", [town(tmp_path), second], Host())
    assert core.evaluate(tmp_path / "both", model="baseline")["mean_iou"] > 0.97
    result = core.predict(tmp_path / "both", "baseline", tmp_path / "maps")
    assert (read_map(result.paths[1])[0] == ponds).mean() > 0.995


def test_refusals(tmp_path, monkeypatch):
    for task in ("detection", "instance"):
        folder = town(tmp_path, task, task=task)
        with pytest.raises(core.DatasetError, match="cannot find objects"):
            core.predict(folder, "baseline", tmp_path / "found.gpkg")
        with pytest.raises(core.DatasetError, match="cannot find objects"):
            core.evaluate(folder, model="baseline")
    folder = town(tmp_path)
    assert "Give either" in patchmill("evaluate", folder, code=2)
    with pytest.raises(core.RecipeError, match="Give either"):
        core.evaluate(folder, "map.tif", model="baseline")
    with pytest.raises(core.PatchmillError, match=r"Predict with unet\.onnx first"):
        core.evaluate(folder, model="unet.onnx")
    monkeypatch.setitem(sys.modules, "sklearn.neural_network", None)
    with pytest.raises(core.PatchmillError, match="pip install scikit-learn"):
        baseline_map(folder)


@pytest.mark.parametrize(
    ("task", "labels", "shared"),
    [
        ("segmentation", {"annotated_area": "features"}, "the class class_1"),
        ("classification", {}, "the class object"),
        ("regression", {"label_field": "height"}, "the value 7.5"),
    ],
)
def test_labels_that_are_all_alike_give_no_map_and_no_perfect_score(tmp_path, task, labels, shared):
    write_vectors(tmp_path / "one.gpkg", [box(0, 0, 300, 200)], height=[7.5])
    folder = town(tmp_path, task=task, labels={"path": "one.gpkg"} | labels)
    with pytest.raises(core.DatasetError, match=f"split 'train' of .* has {shared}, so"):
        core.evaluate(folder, model="baseline")
    with pytest.raises(core.DatasetError, match="nothing to tell apart"):
        baseline_map(folder)


def test_training_shows_progress_and_can_be_cancelled(tmp_path):
    class Cancelling(Host):
        rounds = 0

        def progress(self, done, total, seconds_left, unit="patches"):
            self.rounds += unit == "training rounds"

        def is_cancelled(self):
            return self.rounds >= 2

    host = Cancelling()
    with pytest.raises(core.CancelledError):
        predict(town(tmp_path), "baseline", tmp_path / "map.tif", {}, host)
    assert host.rounds == 2
    assert not list(tmp_path.glob("*map*"))
