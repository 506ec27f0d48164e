"""An ONNX file as a model.

It runs in a child process, so that a bad model cannot crash QGIS, and cancelling can end it.
"""

from __future__ import annotations

import ast
import json
import math
import os
import re
import subprocess  # nosec B404
import sys
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import files
from ..errors import InputError, PatchmillError, RecipeError, pluralize
from ..grid import Array
from ..host import Host
from ..install.private_packages import python_executable
from ..parallel.threads import DaemonPool, Waiter
from ..remedies import pip_remedy
from . import onnx_process
from .models import InputLayout, Model, Scaling, Shape
from .settings import NONE, NORMALIZE_TITLES, UNIT

CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".h5", ".keras", ".pkl")
DTYPES = {f"tensor({name})": name for name in ("uint8", "uint16", "int16", "int32", "float16")}
DTYPES |= {"tensor(float)": "float32", "tensor(double)": "float64"}
MAX_LITERAL_LENGTH, MAX_ERROR_LENGTH = 100_000, 400
ERROR_PREFIX = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed:)?")


class ModelInput(NamedTuple):
    dtype: str
    shape: Shape


class OnnxModel(Model):
    def __init__(self, path: Path, host: Host) -> None:
        _require_runnable(path)
        self.name, self._path = path.name, path.absolute()
        self._waiter, self._pool = Waiter(host), DaemonPool(1)  # one batch at a time
        self._child: _Child | None = None
        self._layout = InputLayout([], 1)
        self.identity = files.sha256(path)
        try:
            description = self._waiter.wait_for(self._pool.submit(self._started)).description
            self._inputs = [self._parse_input(*item) for item in description["inputs"]]
            if not self._inputs:
                raise InputError(f"{self.name} takes no image.")
        except BaseException:
            self.close()
            raise
        self.metadata = {key: parse_value(text) for key, text in description["metadata"].items()}
        self.scaling = declared_scaling(self.metadata, self._inputs[0].dtype)
        self.window_shape = self._inputs[0].shape[-2:]
        provider = description["provider"].removesuffix("ExecutionProvider")
        self.device = "the processor" if provider == "CPU" else f"the GPU ({provider})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_child": None}

    def check_input(self, layout: InputLayout) -> None:
        self._layout, count = layout, sum(layout.source_channels)
        counts = layout.source_channels if len(self._inputs) > 1 else [count]
        if len(counts) != len(self._inputs):
            raise InputError(
                f"{self.name} has {len(self._inputs)} inputs, but the dataset has "
                f"{pluralize(len(counts), 'source')} of imagery. Export it with one input."
            )
        for item, channels in zip(self._inputs, counts, strict=True):
            offered = self._channel_axes(item, channels)
            pairs = zip(item.shape[1:-2], offered, strict=True)
            if any(length not in (None, own) for length, own in pairs):
                hint = "Give the dataset or the export that it was trained on."
                if item.shape[-1] == channels:
                    hint = "Export it with the channels first."
                raise InputError(
                    f"{self.name} takes {format_shape(item.shape)}, but the patches have "
                    f"{pluralize(channels, 'band')}, as {format_shape([None, *offered])[:-1]}, "
                    f"height, width). {hint}"
                )

    def run(self, batch: Array) -> list[Array]:
        size = self._inputs[0].shape[0] or len(batch)
        parts = [self._run(batch[n : n + size], size) for n in range(0, len(batch), size)]
        return parts[0] if len(parts) == 1 else list(map(np.concatenate, zip(*parts, strict=True)))

    def close(self) -> None:
        self._waiter.stop.set()
        if self._child:
            self._child.end()

    def _run(self, batch: Array, size: int) -> list[Array]:
        """Run at most `size` windows, which are repeated for a model that needs that many."""
        full = batch if len(batch) == size else np.resize(batch, (size, *batch.shape[1:]))
        if full.dtype.kind == "f":  # one NaN would spread over all that the model sees at once
            full = np.nan_to_num(full, posinf=0, neginf=0)
        ends = np.cumsum(self._layout.source_channels)[: len(self._inputs) - 1]
        inputs = [
            self._converted(values, item)
            for values, item in zip(np.split(full, ends, axis=1), self._inputs, strict=True)
        ]
        outputs = self._waiter.wait_for(self._pool.submit(partial(self._exchange, inputs)))
        return [item[: len(batch)] if item.shape[:1] == (size,) else item for item in outputs]

    def _converted(self, values: Array, item: ModelInput) -> Array:
        if np.dtype(item.dtype).kind != "f" and not np.can_cast(values.dtype, item.dtype):
            raise InputError(f"{self.name} takes {item.dtype}, but the values are {values.dtype}.")
        axes = self._channel_axes(item, values.shape[1])
        return values.astype(item.dtype, copy=False).reshape(len(values), *axes, *values.shape[2:])

    def _channel_axes(self, item: ModelInput, channels: int) -> list[int]:
        steps = math.gcd(self._layout.steps, channels)
        return [channels] if len(item.shape) == 4 else [steps, channels // steps]

    def _parse_input(self, name: str, onnx_type: str, axes: Sequence[Any]) -> ModelInput:
        shape = [axis if isinstance(axis, int) and axis > 0 else None for axis in axes]
        if onnx_type not in DTYPES or len(shape) not in (4, 5):
            raise InputError(
                f"The input '{name}' of {self.name} is a {onnx_type} of shape "
                f"{format_shape(shape)}, not a batch of images: (windows, bands, height, width)."
            )
        return ModelInput(DTYPES[onnx_type], shape)

    def _started(self) -> _Child:
        self._waiter.stop_if_cancelled()
        if self._child is None:
            self._child = _Child(self._path)
            self._waiter.stop_if_cancelled()
            self._child.load()
        return self._child

    def _exchange(self, inputs: list[Array]) -> list[Array]:
        return self._started().run(inputs)


class _Child:
    """The process that holds the model. It ends with this object, or with its parent."""

    def __init__(self, path: Path) -> None:
        self._name, self._error = path.name, ""
        self.description: dict[str, Any] = {}
        self._process: Any = subprocess.Popen(  # nosec B603
            [python_executable(), onnx_process.__file__, str(path), *map(os.fspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self.end = weakref.finalize(self, _end_process, self._process)

    def load(self) -> None:
        self.description = self._reply("is damaged, or is not an ONNX model that can run here")[0]

    def run(self, inputs: list[Array]) -> list[Array]:
        with suppress(OSError):  # it has ended, which reading the reply reports
            onnx_process.send(self._process.stdin, {}, inputs)
        return self._reply(f"failed on a batch of shape {inputs[0].shape}")[1]

    def _reply(self, failure: str) -> onnx_process.Message:
        try:
            fields, arrays = onnx_process.receive(self._process.stdout)
        except EOFError:
            raise InputError(
                self._error
                or f"onnxruntime crashed on {self._name} (exit code {self._process.wait()}). The "
                "file may be damaged, or memory may have run out. Try a smaller batch size."
            ) from None
        if "error" not in fields:
            return fields, arrays
        cause = " ".join(ERROR_PREFIX.sub("", fields["error"]).split())[:MAX_ERROR_LENGTH]
        if fields["is_import"]:
            raise PatchmillError(f"onnxruntime is installed, but does not load: {cause}")
        self._error = f"{self._name} {failure}. onnxruntime says: {cause}"
        raise InputError(self._error)


def _end_process(process: Any) -> None:
    process.kill()
    with suppress(OSError), process:  # closes the pipes, and waits
        pass


def _require_runnable(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"The model {path} does not exist.")
    if path.suffix.lower() in CHECKPOINT_SUFFIXES:
        raise InputError(f"{path.name} is a trainer's own file. Export the model as ONNX.")
    if not find_spec("onnxruntime"):
        raise RecipeError(
            "An ONNX model needs the Python package onnxruntime. " + pip_remedy("onnxruntime")
        )


def parse_value(text: str) -> Any:
    """Return a metadata value as JSON or as a Python literal, or else as it is. Nothing is run."""
    for parse in (json.loads, ast.literal_eval) if len(text) <= MAX_LITERAL_LENGTH else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return text


def is_ultralytics(metadata: Mapping[str, Any]) -> bool:
    return metadata.get("author") == "Ultralytics" or {"task", "imgsz", "names"} <= metadata.keys()


def declared_scaling(metadata: Mapping[str, Any], dtype: str) -> Scaling | None:
    """Return the values that a model says it expects, or None if it does not say."""
    if metadata.get("normalize") in tuple(NORMALIZE_TITLES):
        return Scaling(metadata["normalize"])
    if np.dtype(dtype).kind != "f":
        return Scaling(NONE)
    if is_ultralytics(metadata):
        return Scaling(UNIT)
    if metadata.get("model_type") in ("Segmentor", "Regressor"):  # made for the plugin Deepness
        mean, std = metadata.get("standardization_mean", 0), metadata.get("standardization_std", 1)
        with suppress(TypeError, ValueError):
            return Scaling(UNIT, *(np.array(v, float).ravel().tolist() for v in (mean, std)))
    return None


def format_shape(shape: Shape) -> str:
    return f"({', '.join('any' if length is None else str(length) for length in shape)})"
