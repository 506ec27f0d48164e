"""ONNX files, which run in a child process."""

import json
import os
import signal
import time

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

from patchmill import core
from patchmill.core.host import Host
from patchmill.core.prediction.onnx_model import OnnxModel
from patchmill.core.prediction.run import predict
from support.exports import SIZE, dataset, sources
from support.inputs import noise
from support.models import onnx_logits, read_map, weights, write_graph, write_onnx
from support.running import patchmill

ANY = ("n", 3, "height", "width")


def logits_of(data, model, **options):
    result = core.predict(
        data, model, "l.tif", scores=True, logits=False, overwrite=True, **options
    )
    return read_map(result)


def test_the_command_asks_for_the_normalisation_and_then_predicts(folder, roofs):
    arguments = "predict", roofs, "--model", write_onnx(folder / "m.onnx"), "--out", "map.tif"
    assert "Set --normalize to none" in patchmill(*arguments, code=1)
    assert "m.onnx ran on the " in patchmill(*arguments, "--normalize", "unit")
    assert (read_map("map.tif")[0] == onnx_logits(noise() / 255).argmax(axis=0)).mean() > 0.9999


@pytest.mark.parametrize(
    ("shape", "metadata", "expected"),
    [
        ((1, 3, SIZE, SIZE), {"normalize": "none"}, noise() / 1),
        ((3, 3, SIZE, SIZE), {"normalize": "unit"}, noise() / 255),
        (
            ANY,
            {
                "model_type": '"Segmentor"',
                "standardization_mean": "[0.1, 0.2, 0.3]",
                "standardization_std": "[0.5, 0.5, 0.5]",
            },
            (noise() / 255 - np.reshape([0.1, 0.2, 0.3], (3, 1, 1))) * 2,
        ),
    ],
)
def test_metadata_and_a_fixed_batch_size_are_followed(folder, roofs, shape, metadata, expected):
    model = write_onnx(folder / "m.onnx", shape=shape, **metadata)
    np.testing.assert_allclose(logits_of(roofs, model), onnx_logits(expected), 1e-5, 1e-3)


def test_named_classes_in_another_order_and_code_in_metadata(folder, roofs):
    names = json.dumps({0: "background", 1: "Tree", 2: "house", 3: "shed"})
    code = "__import__('pathlib').Path('ran').touch()"
    model = write_onnx(folder / "m.onnx", class_names=names, args=code, task="[" * 9000)
    logits = logits_of(roofs, model, normalize="unit")
    np.testing.assert_allclose(logits, onnx_logits(noise() / 255)[[0, 2, 3, 1]], atol=1e-5)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize("form", ["two inputs", "time axis"])
def test_a_change_model_may_take_its_dates_apart(folder, form):
    pair = sources(before="rgb.tif", after="later.tif")
    data = dataset(folder, "change", imagery=pair, labels={"path": "change.gpkg"})
    constants = {"w": weights(2, 3), "zero": np.array(0), "one": np.array(1)}
    nodes = [make_node("Sub", ["b", "a"], ["gain"]), make_node("Conv", ["gain", "w"], ["y"])]
    inputs = {"a": ANY, "b": ANY}
    if form == "time axis":
        inputs, steps = {"x": ("n", 2, *ANY[1:])}, {"a": "zero", "b": "one"}
        nodes[:0] = [make_node("Gather", ["x", n], [name], axis=1) for name, n in steps.items()]
    model = write_graph(folder / "m.onnx", nodes, inputs, constants)
    expected = onnx_logits(noise(seed=2) / 255 - noise() / 255, 2)
    np.testing.assert_allclose(logits_of(data, model, normalize="unit"), expected, atol=1e-5)


def test_a_model_of_bytes_needs_no_normalisation(folder, roofs):
    nodes = [make_node("Cast", ["x"], ["f"], to=1), make_node("Conv", ["f", "w"], ["y"])]
    constants = {"w": weights(4, 3)}
    model = write_graph(folder / "m.onnx", nodes, {"x": ANY}, constants, dtype=TensorProto.UINT8)
    np.testing.assert_allclose(logits_of(roofs, model), onnx_logits(noise()), atol=1e-3)


def cut_short(path):
    path.write_bytes(write_onnx(path).read_bytes()[:90])


def failing(path):
    nodes = [make_node("Reshape", ["x", "shape"], ["y"])]
    write_graph(path, nodes, {"x": ANY}, {"shape": np.array([7, 11])})


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "does not exist"),
        (cut_short, "m.onnx is damaged, or is not an ONNX model"),
        (lambda path: path.touch(), "m.onnx is damaged"),
        (failing, r"failed on a batch of shape \(4, 3, 48, 48\)"),
        (
            lambda path: write_onnx(path, shape=("n", 4, SIZE, SIZE)),
            r"takes \(any, 4, 48, 48\), but the patches have 3 bands",
        ),
        (lambda path: write_onnx(path, shape=(1, 3, 64, 64)), "windows of 64 x 64 .* 48 x 48"),
        (lambda path: write_onnx(path, classes=9), r"returns the shape \(4, 9, 48, 48\)"),
        (
            lambda path: write_graph(path, [make_node("Relu", ["x"], ["y"])], {"x": (1, 9)}),
            "not a batch of images",
        ),
    ],
)
def test_a_bad_model_is_explained(folder, roofs, write, message):
    write(folder / "m.onnx")
    with pytest.raises(core.InputError, match=message):
        core.predict(roofs, "m.onnx", "map.tif", normalize="unit")
    assert not list(folder.glob("*map*"))


def test_a_crash_of_the_model_is_an_error(folder, roofs):
    model = OnnxModel(write_onnx(folder / "m.onnx", normalize="unit"), Host())
    os.kill(model._child._process.pid, signal.SIGTERM)
    with pytest.raises(core.InputError, match=r"onnxruntime crashed on m\.onnx"):
        predict(roofs, model, folder / "map.tif", {}, Host())


def test_cancelling_ends_a_model_that_is_busy(folder, roofs):
    names = ["wide", *(f"t{n}" for n in range(300))]
    nodes = [make_node("Conv", ["x", "first"], ["wide"])]
    nodes += [make_node("Conv", [a, "w"], [b], pads=[5] * 4) for a, b in zip(names, names[1:])]  # noqa: B905, RUF007
    nodes += [make_node("Identity", [names[-1]], ["y"])]
    constants = {"first": weights(64, 3), "w": weights(64, 64, 11)}
    path = write_graph(folder / "slow.onnx", nodes, {"x": ANY}, constants, {"normalize": "unit"})

    class Impatient(Host):
        deadline = float("inf")

        def is_cancelled(self):
            return time.monotonic() > self.deadline

    model = OnnxModel(path, host := Impatient())
    process, host.deadline = model._child._process, time.monotonic() + 0.5
    with pytest.raises(core.CancelledError):
        predict(roofs, model, folder / "map.tif", {}, host)
    assert time.monotonic() < host.deadline + 2
    assert process.poll() is not None
