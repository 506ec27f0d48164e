"""Ultralytics loads what we write. It drops a bad image with only a warning, so all is counted."""

from pathlib import Path

import numpy as np
import pytest
import shapely
import supervision
from ultralytics.data import YOLODataset
from ultralytics.data.utils import check_cls_dataset, check_det_dataset

from support.exports import (
    SIZE,
    SPLITS,
    centres_in,
    dataset,
    export,
    items,
    ring_area,
    true_objects,
    two_sites,
)
from support.inputs import CLASSES, lon_lat_box, on_map, write_vectors
from support.running import mapcv, read_json, write_recipe

EVERY_BOX = {"detection": {"min_box_pixels": 0}}


def loaded(folder, task):
    """Yield the split, stem, stored label, fetched item and class names of each image."""
    data = check_det_dataset(str(folder / "dataset.yaml"), autodownload=False)
    for split in SPLITS:
        images = YOLODataset(data[split], data=data, task=task, imgsz=SIZE, augment=False)
        for index, label in enumerate(images.labels):
            names = [data["names"][int(number)] for number in label["cls"].ravel()]
            item = images[index]
            assert len(item["cls"]) == len(names)
            yield split, Path(label["im_file"]).stem, label, item, names


def check_images(source, found):
    for split in SPLITS:
        own = {stem: item["img"].numpy() for part, stem, _, item, _ in found if part == split}
        np.testing.assert_equal(own, {k: item["image"] for k, item in items(source, split).items()})


def test_a_detection_dataset_loads_after_it_has_been_moved(here, monkeypatch):
    source = dataset(here, "detection", **EVERY_BOX).rename(here / "tiles" / "moved é")
    monkeypatch.chdir("/")
    found, truth = list(loaded(source, "detect")), true_objects(source)
    check_images(source, found)
    for _, stem, label, _, names in found:
        assert names == [kind for kind, _ in truth[stem]]
        centres, sizes = np.hsplit(label["bboxes"] * SIZE, 2)
        boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
        bounds = np.reshape([shape.bounds for _, shape in truth[stem]], (-1, 4))
        np.testing.assert_allclose(boxes, bounds, atol=1e-3)


@pytest.mark.parametrize("bands", [[1], [1, 2, 3]])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_dataset_yaml_is_offered_only_for_images_that_arrive_unchanged(here, suffix, bands):
    imagery, writer = {"path": "rgb.tif", "bands": bands}, {"image_format": suffix}
    source = dataset(here, "detection", imagery=imagery, writer=writer)
    found, stored = list(loaded(source, "detect")), items(source)
    assert len(found) == len(stored)
    for _, stem, _, item, _ in found:
        expected = np.broadcast_to(stored[stem]["image"], (3, SIZE, SIZE))
        np.testing.assert_array_equal(item["img"].numpy(), expected, strict=True)


@pytest.mark.parametrize("name", ["yolo", "yolo-seg"])
def test_exports_give_the_true_boxes(here, name):
    source = dataset(here, "detection", imagery="six.tif", **EVERY_BOX)
    assert not (source / "dataset.yaml").exists()
    found, truth = list(loaded(export(source, name).path, "detect")), true_objects(source)
    assert len(found) == len(truth)
    for _, stem, label, _, _ in found:
        centres, sizes = np.hsplit(label["bboxes"] * SIZE, 2)
        bounds = np.reshape([shape.bounds for _, shape in truth[stem]], (-1, 4))
        np.testing.assert_allclose(
            np.hstack([centres - sizes / 2, centres + sizes / 2]), bounds, atol=1e-3
        )


def test_polygons_match_the_features(here):
    labels = {"path": "detection.gpkg", "label_field": "kind", "multipart": "together"}
    source = dataset(here, "detection", labels=labels, **EVERY_BOX)
    result, truth = export(source, "yolo-seg"), true_objects(source, together=True)
    found = list(loaded(result.path.rename(here / "moved"), "segment"))
    check_images(source, found)
    for _, stem, label, _, names in found:
        assert names == [kind for kind, _ in truth[stem]]
        for ring, (_, shape) in zip(label["segments"], truth[stem], strict=True):
            assert ring_area(ring * SIZE) == pytest.approx(shape.area, abs=0.01)
            assert shapely.distance(shapely.points(ring * SIZE), shape.boundary).max() < 1e-4
            assert (centres_in(shapely.Polygon(ring * SIZE)) == centres_in(shape)).all()
    parts = [shapely.get_parts(shape) for objects in truth.values() for _, shape in objects]
    with_holes = sum(shapely.get_num_interior_rings(polygons).any() for polygons in parts)
    multipart = sum(len(polygons) > 1 for polygons in parts)
    assert min(with_holes, multipart) > 0
    counts = [line.rpartition(": ")[2] for line in result.warnings]
    assert counts == [str(multipart), str(with_holes)]

    (here / "moved").rename(result.path)  # with the caches that Ultralytics has left in it
    assert list(result.path.glob("labels/*.cache"))
    export(source, "yolo-seg")


def test_oriented_boxes_are_the_smallest_around_the_features(here):
    source = dataset(here, "detection", **EVERY_BOX)
    out, dota = export(source, "yolo-obb").path, export(source, "dota").path
    found, truth = list(loaded(out, "obb")), true_objects(source)
    check_images(source, found)
    for split, stem, label, item, names in found:
        assert names == [kind for kind, _ in truth[stem]]
        assert item["bboxes"].shape[0] == len(names)
        lines = (dota / split / f"labelTxt/{stem}.txt").read_text().splitlines()
        assert [line.split(" ")[8:] for line in lines] == [[name, "0"] for name in names]
        for corners, line, (_, shape) in zip(label["segments"], lines, truth[stem], strict=True):
            box = shapely.Polygon(corners * SIZE)
            assert box.buffer(1e-3).contains(shape)
            turned = (shapely.affinity.rotate(shape, angle / 2) for angle in range(180))
            assert box.area <= min(rotated.envelope.area for rotated in turned) + 0.01
            assert box.exterior.is_ccw  # clockwise on screen
            in_dota = np.array(line.split(" ")[:8], float).reshape(4, 2)
            np.testing.assert_allclose(in_dota, corners * SIZE, atol=1e-3)
    folders = (str(out / f"{kind}/train") for kind in ("images", "labels"))
    seen = supervision.DetectionDataset.from_yolo(*folders, str(out / "dataset.yaml"), is_obb=True)
    counts = {Path(path).stem: len(boxes) for path, _, boxes in seen}
    assert counts == {stem: len(truth[stem]) for stem in items(source, "train")}


def test_box_larger_than_patch_does_not_drop_the_image(here):
    road = shapely.LineString([(-9, -9), (160, 160)]).buffer(6)
    write_vectors(here / "road.gpkg", on_map([road]))
    source = dataset(here, "detection", labels={"path": "road.gpkg"}, detection={"min_visible": 0})
    result = export(source, "yolo-obb")
    assert any(line.startswith("Boxes larger than their patch") for line in result.warnings)
    counts = {stem: len(names) for _, stem, _, _, names in loaded(result.path, "obb")}
    assert counts == {stem: len(item["target"]["labels"]) for stem, item in items(source).items()}


@pytest.mark.parametrize("bands", [None, "5,3,1", "2,4", "6"])
def test_16_bit_imagery_is_stretched_and_keeps_band_order(here, bands):
    source = dataset(here, "instance", imagery="six.tif")
    result = export(source, "yolo-seg", **({"bands": bands} if bands else {}))
    picked = [int(n) - 1 for n in bands.split(",")] if bands else list(range(6))
    assert any("stretched to 8 bits" in line for line in result.warnings)
    assert any("bands are left out" in line for line in result.warnings) == bool(bands)
    limits, stored = read_json(result.path / "stretch.json"), items(source)
    train = np.hstack([item["image"].reshape(6, -1) for item in items(source, "train").values()])
    low, high = np.percentile(train[picked][:, train[0] > 0], (2, 98), axis=1)
    np.testing.assert_allclose([limits["min"], limits["max"]], [low, high])
    found = list(loaded(result.path, "segment"))
    assert len(found) == len(stored)
    for _, stem, _, item, _ in found:
        values = (stored[stem]["image"][picked].T - low) / (high - low)
        assert np.abs(item["img"].numpy() - values.clip(0, 1).T * 255).max() <= 0.501
        assert len(item["img"]) == (3 if len(picked) == 1 else len(picked))


def test_the_masks_of_mapcv_are_traced(here):
    labels = {"path": "buildings.geojson", "label_field": "kind"}
    keys = {"task": "instance", "imagery": "rgb.tif", "region": lon_lat_box(1, 1, 190, 140)}
    keys |= {"labels": labels, "split": {"strategy": "random"}, "sampler": {"patch_size": SIZE}}
    mapcv("generate", write_recipe(here, keys), "-y")
    result, stored = export(here / "out", "yolo-seg"), items(here / "out")
    assert "traced from the masks" in result.warnings[0]
    found = list(loaded(result.path, "segment"))
    check_images(here / "out", found)
    for _, stem, label, _, names in found:
        target = stored[stem]["target"]
        assert names == [CLASSES[number - 1] for number in target["labels"]]
        for ring, mask in zip(label["segments"], target["masks"], strict=True):
            assert ring_area(ring * SIZE) == pytest.approx(mask.sum(), abs=0.01)
            rows, cols = np.nonzero(mask)  # off their centres, through which a slit can pass
            assert shapely.contains_xy(shapely.Polygon(ring * SIZE), cols + 0.41, rows + 0.53).all()


def test_a_collection_shares_its_class_names(here):
    source = two_sites(here, "instance")
    found = list(loaded(export(source, "yolo-seg").path, "segment"))
    check_images(source, found)
    names = {stem: class_names for _, stem, _, _, class_names in found}
    assert any("house" in class_names for class_names in names.values())
    # The sites lie on the same ground, so the merge leaves some patches of the second in no split.
    in_both = [stem for stem in items(here / "ash") if f"nash__{stem}" in names]
    assert any("well" in names[f"nash__{stem}"] for stem in in_both)
    for stem in in_both:
        assert names[f"nash__{stem}"] == [n.replace("house", "well") for n in names[f"ash__{stem}"]]


def test_class_folders_are_found(here):
    found = check_cls_dataset(export(dataset(here, "classification"), "folders").path)
    assert tuple(found["names"].values()) == CLASSES
    assert [found[split].name for split in SPLITS] == list(SPLITS)
