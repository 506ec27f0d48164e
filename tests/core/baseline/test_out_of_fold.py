"""Scores from models that have not seen the place."""

import numpy as np
import pytest
import shapely

from patchmill import core
from patchmill.core.baseline.folds import out_of_fold
from patchmill.core.collection.collection import Collection
from patchmill.core.host import Host
from patchmill.core.merge.run import merge
from support.inputs import box, write_raster, write_vectors
from support.running import make
from support.towns import SHAPE, plots, town, truth, write_labels


def judged(folder, shifts=None):
    return list(out_of_fold(Collection.open(folder), Host(), shifts))


def agreement(results):
    """Return the share of the known labels that have the highest score."""
    matches = [(r.scores.argmax(axis=0) == r.labels)[np.isfinite(r.labels)] for r in results]
    return np.concatenate(matches).mean()


@pytest.mark.parametrize("task", ["segmentation", "detection", "instance"])
def test_every_patch_gets_the_scores_of_its_pixels(tmp_path, task):
    folder = town(tmp_path, task=task, sampler={"patch_size": 100, "stride": 70})
    results, expected = (
        judged(folder),
        np.pad(truth().astype(float), (0, 99), constant_values=np.nan),
    )
    assert sorted(r.patch.name for r in results) == sorted(
        item["name"] for item in core.open_dataset(folder)
    )
    for patch, scores, labels in results:
        own = expected[patch.entry["row"] :, patch.entry["col"] :][:100, :100]
        assert np.array_equal(labels, own, equal_nan=True)
        assert np.array_equal(np.isnan(scores[0]), np.isnan(own))
    assert agreement(results) > 0.995


def test_labels_are_learned_where_a_shift_puts_them(tmp_path):
    shapes, ids = plots()
    moved = shapely.transform(shapes, lambda xy: np.add(xy, (7, -4)))
    folder = town(tmp_path, labels=write_labels(tmp_path / "moved.gpkg", moved, ids))
    results = judged(folder, {"": (4, -7)})
    assert agreement(results) > 0.99
    for patch, scores, _ in results:
        own = truth()[patch.entry["row"] :, patch.entry["col"] :][:32, :32]
        assert (scores.argmax(axis=0)[: len(own), : own.shape[1]] == own).mean() > 0.95


@pytest.fixture
def arbitrary(tmp_path):
    """The keys of fields whose colour says nothing of their class, but is easy to remember."""
    rng, side = np.random.default_rng(0), 16
    colours = rng.integers(1, 255, (3, 8, 8), "uint8")
    write_raster(tmp_path / "fields.tif", colours.repeat(side, 1).repeat(side, 2))
    corners = np.mgrid[:128:side, :128:side].reshape(2, -1)
    fields = shapely.box(*corners, *corners + side)
    labels = write_labels(tmp_path / "fields.gpkg", fields, rng.permutation([1, 2] * 32))
    return {"imagery": "fields.tif", "labels": labels}


def test_overlapping_patches_and_sites_do_not_leak(tmp_path, arbitrary):
    first = make(tmp_path, "first", sampler={"stride": 8}, split={}, **arbitrary).folder
    assert core.evaluate(first, split="train", model="baseline")["accuracy"] > 0.9
    assert agreement(judged(first)) < 0.65
    write_vectors(tmp_path / "part.gpkg", [box(21, 37, 128, 128)])
    second = make(tmp_path, "second", region={"path": "part.gpkg"}, **arbitrary).folder
    merge(tmp_path / "both", [first, second], Host())
    assert agreement(judged(tmp_path / "both")) < 0.65


def test_classified_patches(tmp_path):
    folder = town(tmp_path, task="classification", sampler={"patch_size": 25})
    results = judged(folder)
    assert len(results) == SHAPE[0] * SHAPE[1] // 25**2
    assert np.mean([1 + r.scores.argmax() == r.labels for r in results]) > 0.95


def test_labels_in_one_place_are_refused(tmp_path):
    labels = write_labels(tmp_path / "one.gpkg", [shapely.box(8, 8, 14, 14)], [1])
    with pytest.raises(core.DatasetError, match="too close together"):
        judged(town(tmp_path, labels=labels | {"annotated_area": "features"}))
