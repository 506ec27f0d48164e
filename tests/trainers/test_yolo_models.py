"""For one patch and one ONNX file, we predict what Ultralytics predicts."""

import numpy as np
import pytest
import shapely
import torch
from PIL import Image
from rasterio import features
from ultralytics import YOLO

from patchmill import core
from support.exports import SIZE, dataset
from support.inputs import CLASSES, TRANSFORM, write_raster
from support.models import read_features, read_map

pytestmark = pytest.mark.usefixtures("working_here")
NAMES = dict(enumerate(reversed(CLASSES)))  # not in the dataset's order
PATCH = 128


def picture(size, seed=0):
    """Return an image whose multiples of 16 can be halved or doubled in size without rounding."""
    blobs = np.random.default_rng(seed).integers(1, 256, (size // 8, size // 8, 3), "uint8")
    return (
        np.array(Image.fromarray(blobs).resize((size, size), Image.Resampling.BICUBIC)) // 16 * 16
    )


def random_model(name, size, **export_options):
    """Export a model with random weights whose outputs vary over an image, as a trained one's."""
    torch.manual_seed(0)
    model = YOLO(f"{name}.yaml")
    network = type(model.model)(f"{name}.yaml", nc=len(NAMES), verbose=False)
    network.names, network.args, network.task = NAMES, model.model.args, model.task
    model.model = network
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
        elif isinstance(layer, torch.nn.Conv2d) and layer.bias is not None:
            layer.weight.data *= 4
            layer.bias.data.clamp_(min=-3)
            if len(layer.bias) == 64:  # the distributions of a box's four sides, for small boxes
                layer.bias.data -= torch.arange(16).repeat(4)
    height, width = np.broadcast_to(size, 2).tolist()
    images = torch.tensor(np.stack([picture(PATCH, seed) for seed in range(4)])).permute(0, 3, 1, 2)
    images = torch.nn.functional.interpolate(images / 255, height, mode="bilinear")
    with torch.no_grad():
        network.train()(torch.nn.functional.pad(images, [(width - height) // 2] * 2, value=0.45))
    return model.export(format="onnx", imgsz=size, simplify=False, **export_options)


def in_pixels(shapes):
    return shapely.transform(shapes, lambda xy: np.column_stack(~TRANSFORM * xy.T))


@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("yolo11n", PATCH, {}),
        ("yolo11n", (64, 128), {}),
        ("yolo11n", PATCH, {"nms": True, "conf": 0.05}),
        ("yolo11n-seg", PATCH, {"dynamic": True}),
        ("yolo11n-seg", 256, {}),
        ("yolo11n-seg", PATCH, {"nms": True, "conf": 0.05}),
        ("yolo11n-obb", PATCH, {}),
        ("yolo11n-obb", PATCH, {"nms": True, "conf": 0.05}),
        ("yolo26n", 64, {"nms": False}),
        ("yolo26n-seg", PATCH, {"nms": False}),
        ("yolo26n-obb", PATCH, {"nms": False}),
    ],
    ids=str,
)
def test_objects_equal_those_of_ultralytics(here, name, size, options):
    source = dataset(here, "instance", sampler={"patch_size": PATCH}, split=None)
    image = picture(PATCH)
    patch = write_raster(here / "patch.tif", image.transpose(2, 0, 1))
    model = random_model(name, size, **options)
    peer = YOLO(model)

    def results(min_score):
        (result,) = peer(Image.fromarray(image), conf=min_score, imgsz=size, verbose=False)
        return result, result.boxes if result.obb is None else result.obb

    min_score = float(results(0.05)[1].conf[24:26].mean())
    result, expected = results(min_score)
    core.predict(source, model, "found.gpkg", patch, min_score=min_score, simplify=0, min_pixels=0)
    shapes, fields = read_features("found.gpkg")
    frame = shapely.box(0, 0, PATCH, PATCH)
    if result.obb is None:
        theirs = shapely.box(*expected.xyxy.numpy().T)
    else:
        theirs = shapely.polygons(expected.xyxyxyxy.numpy())
    is_visible = shapely.area(theirs & frame) > 0  # it keeps boxes in the letterbox's padding
    assert len(shapes) == is_visible.sum() > 10

    ours, unmatched = in_pixels(shapes), list(range(len(shapes)))
    for index in np.flatnonzero(is_visible):
        label, score = NAMES[int(expected.cls[index])], float(expected.conf[index])
        if result.masks is None:
            errors = shapely.area(ours ^ theirs[index]) / theirs[index].area
        else:
            mask = result.masks.data[index].numpy()
            scaled = shapely.transform(ours, lambda xy: xy * size / PATCH)
            drawn = [features.rasterize([shape], mask.shape, dtype="uint8") for shape in scaled]
            errors = (np.array(drawn) != mask).sum(axis=(1, 2)) / mask.sum()
        match = min(unmatched, key=lambda n: errors[n] + (fields["class"][n] != label))
        unmatched.remove(match)
        assert errors[match] < 1e-3
        assert fields["class"][match] == label
        assert fields["score"][match] == pytest.approx(score, abs=2e-4)


@pytest.mark.parametrize("size", [32, 64])
def test_class_probabilities_equal_those_of_ultralytics(here, size):
    source, image = dataset(here, "classification"), picture(SIZE)
    patch = write_raster(here / "patch.tif", image.transpose(2, 0, 1))
    model = random_model("yolo11n-cls", size)
    (result,) = YOLO(model, task="classify")(Image.fromarray(image), imgsz=size, verbose=False)
    classes = core.predict(source, model, "scores.tif", patch, scores=True).classes
    ours = dict(zip(classes.values(), read_map("scores.tif")[:, 0, 0].tolist(), strict=True))
    theirs = dict(zip(NAMES.values(), result.probs.data.tolist(), strict=True))
    assert np.ptp(list(theirs.values())) > 0.05
    assert ours == pytest.approx(theirs, abs=0.005)
