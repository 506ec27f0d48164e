"""The scripts that exports show train a model that `predict` runs without being told anything."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from patchmill import core
from support.exports import dataset, export, sources
from support.inputs import box, noise, write_raster, write_vectors
from support.models import read_features, read_map
from support.running import patchmill

pytestmark = pytest.mark.usefixtures("working_here")
PAGE = (Path(__file__).parents[2] / "docs/how-to/labels-to-map.md").read_text("utf-8")


def train(code, epochs):
    """Run a script briefly, and from random weights, since pretrained ones are a download."""
    code = re.sub(r"(epochs=|EPOCHS = )\d+", rf"\g<1>{epochs}", code)
    code = re.sub(r"""\.pt(['"])""", r".yaml\1", code)
    namespace = {"__name__": "__main__"}
    exec(code, namespace)
    return namespace["MODEL"]


@pytest.fixture
def bright(here):
    """Imagery with a bright part, its mask and its values. The labels cover only the top."""
    values = noise() // 4 + 1
    values[:, :, 96:] += 150
    write_raster(here / "bright.tif", values.astype("uint16") * 10)
    write_raster(here / "heights.tif", np.where(values[0, :100] > 100, 530, 500).astype("float32"))
    write_vectors(here / "bright.gpkg", [box(96, 0, 200, 150)], kind=['it\'s "$bright"\n'])
    write_vectors(here / "done.gpkg", [box(0, 0, 200, 100)])
    return values[0] > 100


VECTORS = {"path": "bright.gpkg", "label_field": "kind", "annotated_area": "done.gpkg"}
HEIGHTS = {"type": "continuous", "path": "heights.tif"}


@pytest.mark.parametrize(
    ("task", "keys", "levels"),
    [
        ("segmentation", {"labels": VECTORS}, (0, 1)),
        (
            "change",
            {"labels": VECTORS, "imagery": sources(before="rgb.tif", after="bright.tif")},
            (0, 1),
        ),
        ("regression", {"labels": HEIGHTS}, (500, 530)),
        ("classification", {"labels": VECTORS, "classification": {"empty": "background"}}, (0, 1)),
        (
            "classification",
            {"labels": VECTORS, "classification": {"empty": "background", "mode": "multi"}},
            (0, 1),
        ),
    ],
    ids=["segmentation", "change", "regression", "one label", "several labels"],
)
def test_the_pytorch_script_learns(here, bright, task, keys, levels):
    keys = {"imagery": "bright.tif", "sampler": {"patch_size": 16}} | keys
    source = dataset(here, task, "it's a ${name}", **keys)
    model = train(export(source, "webdataset").script.code, 12)
    core.predict(source, model, "map.tif", overlap=0)
    errors = np.abs(read_map("map.tif")[-1] - np.take(levels, bright.astype(int)))
    assert np.mean(errors < 0.25 * np.ptp(levels)) > 0.9


@pytest.mark.parametrize(
    ("task", "name", "imagery", "trained_on", "out"),
    [
        ("detection", "voc", "grey.tif", "detection-voc-ultralytics", "boxes.gpkg"),
        ("segmentation", "yolo-obb", "six.tif", "segmentation-yolo-obb", "boxes.gpkg"),
        ("classification", "folders", "rgb.tif", "classification-folders", "classes.gpkg"),
    ],
)
def test_the_ultralytics_script_gives_a_model(here, task, name, imagery, trained_on, out):
    script = export(dataset(here, task, imagery=imagery), name).script
    assert f"{here / trained_on} as the dataset" in script.introduction
    assert "ultralytics" in script.code
    assert core.predict(trained_on, train(script.code, 1), out, overlap=0, min_score=0.001).features


@pytest.mark.timeout(600)
def test_the_page_goes_from_labels_to_a_scored_map(tmp_path, data, monkeypatch):
    here = shutil.copytree(data / "banepa", tmp_path / "banepa", copy_function=shutil.copyfile)
    monkeypatch.chdir(here)
    printed = ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if language == "yaml":
            (here / "roofs.yaml").write_text(block)
        elif language == "python":
            assert block.replace('"', "'") in printed.replace(f"{here}/", "").replace('"', "'")
            train(block, 1)
        elif block == "python train.py\n":
            train(
                re.search(r"^import .*onnx\.save\(.*?\n", printed, re.DOTALL | re.MULTILINE)[0], 6
            )
        else:
            for command in re.findall(r"^patchmill (.*)", block, re.MULTILINE):
                printed = patchmill(*shlex.split(command), cwd=here, input="")
    assert (here / "roofs/evaluation.html").is_file()
    assert core.evaluate("roofs", "known_roofs.tif")["mean_iou"] > 0.55
    assert 0.1 < np.mean(read_map("new_roofs.tif") == 1) < 0.7
    # One epoch from random weights finds no roof with any confidence.
    assert set(read_features("new_roofs.gpkg")[1]) == {"class_id", "class", "score"}
