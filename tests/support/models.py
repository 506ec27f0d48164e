"""Small models, as functions and as ONNX files, and readers of what they predict."""

import numpy as np
import onnx
import rasterio
import shapely
from onnx import TensorProto, helper, numpy_helper
from pyogrio import raw


def weights(classes, bands, side=1):
    return np.random.default_rng(3).normal(size=(classes, bands, side, side)).astype("float32")


def per_pixel(classes):
    """Return a function that gives each pixel logits from its own bands."""

    def model(batch):
        matrix = weights(classes, batch.shape[1])[:, :, 0, 0]
        centred = batch.astype("float32") / 64 - 2
        return sum(matrix[:, n, None, None] * centred[:, n, None] for n in range(batch.shape[1]))

    return model


def softmax(logits, axis=1):
    powers = np.exp(logits - logits.max(axis=axis, keepdims=True))
    return powers / powers.sum(axis=axis, keepdims=True)


class Recorder:
    """A model that keeps the images that it gets."""

    def __init__(self, classes=4):
        self.classes, self.images = classes, []

    def __call__(self, batch):
        self.images += list(batch)
        return np.zeros((len(batch), self.classes, *batch.shape[2:]), "float32")

    def has_seen(self, image):
        return any(
            seen.dtype == image.dtype and np.allclose(seen, image, 1e-6, 1e-6, equal_nan=True)
            for seen in self.images
            if seen.shape == image.shape
        )


def write_graph(path, nodes, inputs, constants=None, metadata=None, dtype=TensorProto.FLOAT):
    """Write a model whose output is `y`. `inputs` has each input's shape, by name."""
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info(name, dtype, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(values, name) for name, values in (constants or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def write_onnx(path, classes=4, shape=("n", 3, "height", "width"), **metadata):
    """Write a per-pixel model that multiplies by `weights`."""
    nodes = [helper.make_node("Conv", ["x", "w"], ["y"])]
    return write_graph(path, nodes, {"x": shape}, {"w": weights(classes, shape[1])}, metadata)


def onnx_logits(image, classes=4):
    """Return what the model of `write_onnx` gives for (bands, height, width)."""
    return np.einsum("kc,chw->khw", weights(classes, len(image))[:, :, 0, 0], image)


def read_map(path):
    with rasterio.open(path) as dataset:
        return dataset.read()


def read_features(path):
    """Return the geometries, and the values of each field."""
    meta, _, wkb, values = raw.read(path)
    return shapely.from_wkb(wkb), dict(zip(meta["fields"], values, strict=True))
