"""The files that Ultralytics itself writes are imported and scored as the objects that it had."""

import numpy as np
import pytest
import shapely
import torch
from ultralytics import YOLO
from ultralytics.engine.results import Results
from ultralytics.models.yolo.detect import DetectionValidator

from patchmill import core
from support.inputs import box, write_vectors
from support.models import read_features
from support.running import make

SIZE = 64
CORNERS = np.array([[4, 8, 24, 20], [36, 30, 60, 58], [8, 40, 20, 60]])
SCORES, NUMBERS, NAMES = [0.9, 0.7, 0.5], [1, 0, 1], {0: "bus", 1: "car"}
KINDS = [NAMES[number] for number in NUMBERS]


@pytest.fixture
def vehicles(here):
    """A dataset whose first patch has all objects, and whose class IDs are not YOLO's numbers."""
    write_vectors(here / "vehicles.gpkg", [box(*corners) for corners in CORNERS], kind=KINDS)
    labels = {"path": "vehicles.gpkg", "label_field": "kind", "classes": {"bus": 2, "car": 5}}
    keys = {"imagery": "rgb.tif", "labels": labels, "sampler": {"patch_size": SIZE}}
    return make(here, task="detection", **keys).folder


def results_of(task, is_tracked):
    left, top, right, bottom = CORNERS.T
    rest = [[1, 2, 3]] * is_tracked + [SCORES, NUMBERS]
    centres = (left + right) / 2, (top + bottom) / 2
    parts = {"boxes": np.column_stack([CORNERS, *rest])}
    if task == "obb":
        parts = {"obb": np.column_stack([*centres, right - left, bottom - top, [0] * 3, *rest])}
    elif task == "segment":
        parts["masks"] = np.zeros((3, SIZE, SIZE))
        for mask, (x, y, x_end, y_end) in zip(parts["masks"], CORNERS, strict=True):
            mask[y:y_end, x:x_end] = 1
    elif task == "pose":
        points = np.random.default_rng(0).random((3, 17, 3))
        points[..., :2] = (
            CORNERS[:, None, :2] + points[..., :2] * (CORNERS[:, 2:] - CORNERS[:, :2])[:, None]
        )
        parts["keypoints"] = points
    tensors = {key: torch.tensor(values).float() for key, values in parts.items()}
    return Results(np.zeros((SIZE, SIZE, 3), "uint8"), "patch_0000000.png", NAMES, **tensors)


def check(path, folder, scores, tolerance=0.01):
    shapes, columns = read_features(
        core.import_annotations(path, folder, path.parent / "o.gpkg").path
    )
    assert shapely.hausdorff_distance(shapes, [box(*c) for c in CORNERS]).max() < tolerance
    assert (list(columns["class"]), list(columns["class_id"])) == (KINDS, [5, 2, 5])
    np.testing.assert_allclose(columns["score"], scores, 1e-5)
    assert core.evaluate(folder, path)["ap50"] == 1


@pytest.mark.parametrize("is_tracked", [False, True])
@pytest.mark.parametrize("save_conf", [False, True])
@pytest.mark.parametrize("task", ["detect", "segment", "obb", "pose"])
def test_label_files(here, vehicles, task, save_conf, is_tracked):
    results_of(task, is_tracked).save_txt(here / "run/labels/patch_0000000.txt", save_conf)
    # Ultralytics outlines a mask through the centres of its outermost pixels.
    tolerance = 1.5 if task == "segment" else 0.01
    check(here / "run/labels", vehicles, SCORES if save_conf else np.nan, tolerance)


def test_the_json_of_a_validation(here, vehicles):
    model = YOLO("yolo11n.yaml")
    model.model = type(model.model)("yolo11n.yaml", nc=len(NAMES), verbose=False)
    model.model.names = NAMES

    class Validator(DetectionValidator):
        """Stands in for a trained model, which finds the objects of the first patch."""

        def preprocess(self, batch):
            self.names_in_batch = batch["im_file"]
            return super().preprocess(batch)

        def postprocess(self, _):
            found = {"bboxes": CORNERS, "conf": SCORES, "cls": NUMBERS}
            return [
                {
                    key: torch.tensor(v).float()[: 3 * ("0000000" in name)]
                    for key, v in found.items()
                }
                for name in self.names_in_batch
            ]

    data = here / "data.yaml"
    data.write_text(f"{{train: {vehicles}/images, val: {vehicles}/images, names: [bus, car]}}")
    options = {"imgsz": SIZE, "rect": False, "plots": False, "project": here, "name": "run"}
    model.val(Validator, data=data, save_json=True, workers=0, **options)

    check(here / "run/predictions.json", vehicles, SCORES)
