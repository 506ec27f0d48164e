"""`datasets`, pycocotools and supervision load the exports, and the manual's lines run."""

import io
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import rasterio
import supervision
from datasets import load_dataset
from pycocotools import mask as rle
from pycocotools.coco import COCO

from patchmill import core
from support.exports import (
    KINDS,
    SIZE,
    SPLITS,
    centres_in,
    dataset,
    export,
    items,
    ring_area,
    sources,
    true_objects,
    two_sites,
)
from support.running import patchmill

PAGE = (Path(__file__).parents[2] / "docs/reference/exports.md").read_text("utf-8")
EXAMPLES = re.findall(r"```sh\npatchmill (.*)\n```\n\n```python\n([^`]*)```", PAGE)
ODD_NAMES = {"house": "../a <b> & c", "shed": "test", "tree": "Árbol: 1"}
ODD_KINDS = [ODD_NAMES[kind] for kind in KINDS]


def planes(picture):
    return np.atleast_3d(np.array(picture)).transpose(2, 0, 1)


def rows_with_items(source, out):
    """Pair each row with the patch of the same split that has its pixels."""
    loaded = load_dataset(str(out))
    assert set(loaded) == set(SPLITS)
    for split in SPLITS:
        stored = {item["image"].tobytes(): item for item in items(source, split).values()}
        for row in loaded[split]:
            yield row, stored.pop(planes(row.get("image") or row["before"]).tobytes())
        assert not stored


def test_every_example_of_the_manual_is_run():
    assert len(EXAMPLES) == PAGE.count("```python") > 0


@pytest.mark.parametrize(("command", "code"), EXAMPLES, ids=[c.split()[3] for c, _ in EXAMPLES])
def test_the_manual_loads_the_training_patches(here, monkeypatch, command, code):
    words = shlex.split(command)
    source = dataset(here, words[1])
    monkeypatch.chdir(here)
    patchmill(*words)
    exec(code, names := {})
    assert sum(1 for _ in names["train"]) == len(items(source, "train"))


@pytest.mark.parametrize("imagery", ["rgb.tif", "six.tif"])
def test_the_manuals_decoder_keeps_every_value_of_a_webdataset(here, monkeypatch, imagery):
    source = dataset(here, "segmentation", imagery=imagery)
    warnings = export(source, "webdataset", here / "shards").warnings
    assert ["reduce the image files" in text for text in warnings] == [True] * (
        imagery == "six.tif"
    )
    monkeypatch.chdir(here)
    exec(next(code for command, code in EXAMPLES if "webdataset" in command), names := {})
    stored, suffix = items(source, "train"), "tif" if warnings else "png"
    for sample in names["train"]:
        item = stored.pop(sample["__key__"])
        np.testing.assert_array_equal(sample[suffix], item["image"], strict=True)
        mask = next(value for key, value in sample.items() if key.startswith("mask."))
        np.testing.assert_array_equal(mask[0], item["target"])
    assert not stored


@pytest.mark.parametrize("name", ["hf-parquet", "folders"])
@pytest.mark.parametrize("task", ["segmentation", "detection", "instance", "multi", "sites"])
def test_hugging_face_datasets_loads_the_patches(here, name, task):
    if task == "multi":
        source = dataset(here, "classification", classification={"mode": "multi"})
    else:
        source = two_sites(here, "segmentation") if task == "sites" else dataset(here, task)
    out = export(source, name).path
    if task == "sites" and name == "hf-parquet":
        assert load_dataset(str(out))["train"].unique("site") == ["ash", "nash"]
    for row, item in rows_with_items(source, out):
        target = item["target"]
        assert (row["crs"], row["transform"]) == (item["crs"], item["transform"].tolist())
        if task == "multi":
            assert sorted(row["labels"]) == np.flatnonzero(target).tolist()
        elif task in ("segmentation", "sites"):
            np.testing.assert_array_equal(row["mask"], target)
        else:
            objects = row["objects"]
            assert objects["category"] == target["labels"].tolist()
            corners = np.reshape(objects["bbox"], (-1, 2, 2)).cumsum(axis=1).reshape(-1, 4)
            np.testing.assert_allclose(corners, target["boxes"], atol=1e-4)
            for index, mask in enumerate(target.get("masks", ())):
                counts = {"size": [SIZE, SIZE], "counts": objects["rle"][index]}
                np.testing.assert_array_equal(rle.decode(counts), mask)


def test_images_pillow_misreads_stay_bytes_and_unsplit_dataset_is_train(here):
    imagery = {"type": "geotiff", "path": "six.tif", "bands": [1, 2, 3]}
    labels = {"type": "continuous", "path": "height.tif"}
    source = dataset(here, "regression", imagery=imagery, labels=labels, split=None)
    result, stored = export(source, "hf-parquet"), items(source)
    assert ["'image'" in line for line in result.warnings] == [True]
    for row in load_dataset(str(result.path), split="train"):
        item = stored.pop(Path(row["name"]).stem)
        with rasterio.open(io.BytesIO(row["image"]["bytes"])) as image:
            np.testing.assert_array_equal(image.read(), item["image"])
        np.testing.assert_array_equal(row["mask"], item["target"])
    assert not stored
    assert "reduce to 8 bits" in export(source, "folders").warnings[0]
    result = export(source, "folders", bands="3,2,1")
    assert {row["image"].mode for row in load_dataset(str(result.path), split="train")} == {"RGB"}


def test_classes_become_folders_whatever_their_names(here):
    source = dataset(here, "classification", kinds=ODD_KINDS)
    result = export(source, "folders")
    written = {"../a <b> & c": "_._a _b_ & c", "test": "test", "Árbol: 1": "Árbol_ 1"}
    assert sum("is written" in line for line in result.warnings) == 2
    for split in SPLITS:
        assert {path.name for path in (result.path / split).iterdir()} == set(written.values())
    names, classes = sorted(written.values()), core.open_dataset(source).classes
    for row, item in rows_with_items(source, result.path):
        assert names[row["label"]] == written[classes[int(item["target"])]]


def test_change_is_laid_out_as_levir_cd(here):
    source = dataset(here, "change", imagery=sources(before="rgb.tif", after="later.tif"))
    result = export(source, "folders")
    assert {path.name for path in (result.path / "val").glob("*/")} == {"A", "B", "label"}
    ignoring = 0
    for row, item in rows_with_items(source, result.path):
        np.testing.assert_array_equal(planes(row["after"]), item["images"]["after"])
        np.testing.assert_array_equal(row["mask"], (item["target"] == 1) * 255)
        ignoring += 255 in item["target"]
    assert ignoring
    assert result.warnings[-1].endswith(f"unknown or has no imagery: {ignoring}")


def test_coco_polygons_match_the_features(here):
    source = dataset(here, "detection", detection={"min_box_pixels": 0})
    out, truth, wrong, pixels = export(source, "coco-polygons").path, true_objects(source), 0, 0
    for split in SPLITS:
        path, stored = str(out / f"annotations/instances_{split}.json"), items(source, split)
        coco = COCO(path)
        assert len(coco.anns) == sum(len(truth[stem]) for stem in stored)
        for number, image in coco.imgs.items():
            objects = truth[Path(image["file_name"]).stem]
            for found, (kind, shape) in zip(coco.imgToAnns[number], objects, strict=True):
                assert coco.cats[found["category_id"]]["name"] == kind
                area = sum(map(ring_area, found["segmentation"]))
                assert [area, found["area"]] == pytest.approx([shape.area] * 2, abs=0.02)
                corners = np.reshape(found["bbox"], (2, 2)).cumsum(axis=0).ravel()
                assert corners == pytest.approx(shape.bounds, abs=1e-3)
                wrong += (coco.annToMask(found) != centres_in(shape)).sum()
                pixels += shape.area
        for file, image, found in supervision.DetectionDataset.from_coco(str(out / split), path):
            np.testing.assert_array_equal(planes(image)[::-1], stored.pop(Path(file).stem)["image"])
            assert len(found) == len(truth[Path(file).stem])
        assert not stored
    assert wrong < 0.03 * pixels  # pycocotools rounds to fifths of a pixel


def test_voc_boxes_count_from_one(here):
    source = dataset(here, "detection", kinds=ODD_KINDS, detection={"min_box_pixels": 0})
    out, truth, stored = export(source, "voc").path, true_objects(source), items(source)
    folders = str(out / "JPEGImages"), str(out / "Annotations")
    loaded = supervision.DetectionDataset.from_pascal_voc(*folders)
    for file, image, found in loaded:
        np.testing.assert_array_equal(planes(image)[::-1], stored.pop(Path(file).stem)["image"])
        objects = truth[Path(file).stem]
        assert [loaded.classes[n] for n in found.class_id] == [ODD_NAMES[k] for k, _ in objects]
        bounds = np.reshape([shape.bounds for _, shape in objects], (-1, 4))
        expected = np.hstack([np.floor(bounds[:, :2]), np.ceil(bounds[:, 2:])])
        np.testing.assert_array_equal(found.xyxy, expected)
    assert not stored
    for split in SPLITS:
        assert (out / f"ImageSets/Main/{split}.txt").read_text().split() == [*items(source, split)]
