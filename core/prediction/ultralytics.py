"""The ONNX models of Ultralytics: what they take, and which classes they mean."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np

from ..errors import InputError, RecipeError, join_names
from ..export.names import NOT_IN_FOLDER_NAMES, safe_names
from ..grid import Array
from ..labels.classes import find_id
from ..remedies import YOLO_EXPORT
from .models import InputLayout, Model
from .resize import resize
from .scores import class_names_of
from .training import Training

DETECT, SEGMENT, OBB, CLASSIFY = TASKS = "detect", "segment", "obb", "classify"
RGB_CHANNELS, MAX_INPUT_SIDE = 3, 8192
UNNAMED_CLASS = re.compile(r"(?:class)?(\d+)|item")  # Ultralytics' names where it was given none


def adapt_ultralytics(model: Model, training: Training) -> Model:
    """Return a model that takes the dataset's windows, or raise if it is for other work."""
    task = model.metadata.get("task", DETECT)
    is_rt_detr = model.metadata.get("head") == "RTDETRDecoder"
    if task not in TASKS or is_rt_detr:
        raise InputError(
            f"{model.name} is Ultralytics' {'RT-DETR' if is_rt_detr else task} model. Only its "
            f"YOLO models for {join_names(TASKS)} can be run."
        )
    if task == CLASSIFY:
        fits = training.task.has_patch_labels and not training.is_multi_label
    else:
        fits = training.task.has_feature_shapes
    if not fits:
        work = "gives each patch one class" if task == CLASSIFY else "finds objects"
        kind = "multi-label " * training.is_multi_label + training.task.name
        raise InputError(f"{model.name} {work}, but {training.folder} is for {kind}.")
    dtypes = {source.dtype for source in training.manifest.sources} - {"uint8"}
    if dtypes and not training.channels.stretch:
        raise RecipeError(
            f"{model.name} was trained on 8-bit images, but those of {training.folder} are "
            f"{join_names(sorted(dtypes))}. Give the export that it was trained on as the dataset, "
            "since that records the stretch. " + YOLO_EXPORT + " makes one."
        )
    return (Classifier if task == CLASSIFY else Detector)(model, training)


class _Adapter(Model):
    """Gives an Ultralytics model its channels, and knows the size that it runs at."""

    def __init__(self, model: Model, training: Training) -> None:
        self._model, self._repeats = model, 1
        self.name, self.scaling = model.name, model.scaling
        self.identity, self.device = model.identity, model.device
        self._shape = _input_shape(model, training.patch_size)

    def check_input(self, layout: InputLayout) -> None:
        count = sum(layout.source_channels)
        if count == 1 and self._model.metadata.get("channels", RGB_CHANNELS) == RGB_CHANNELS:
            self._repeats = RGB_CHANNELS  # Ultralytics reads a grey image as RGB
        self._model.check_input(InputLayout([count * self._repeats], 1))

    def close(self) -> None:
        self._model.close()

    def _run(self, images: Array) -> list[Array]:
        return self._model.run(images.repeat(self._repeats, axis=1))


class Detector(_Adapter):
    """A model for objects, whose decoder fits the windows to `window_shape`."""

    def __init__(self, model: Model, training: Training) -> None:
        super().__init__(model, training)
        self.metadata, self.window_shape = model.metadata, self._shape

    def run(self, batch: Array) -> list[Array]:
        return self._run(batch)


class Classifier(_Adapter):
    """A model that returns a probability for each of the dataset's classes, in their order."""

    def __init__(self, model: Model, training: Training) -> None:
        super().__init__(model, training)
        folder_names = safe_names(training.classes, NOT_IN_FOLDER_NAMES, "_")
        class_ids = match_classes(model, training.classes, folder_names)
        # (its classes, the dataset's). It lacks those that no patch has.
        self._order = np.equal.outer(class_ids, list(training.classes)).astype(np.float32)

    def run(self, batch: Array) -> list[Array]:
        height, width = self._shape
        side = max(height, width)
        top, left = (side - height) // 2, (side - width) // 2
        images = resize(batch, side, antialias=True)[..., top : top + height, left : left + width]
        outputs = self._run(images)
        shapes = [output.shape for output in outputs]
        if shapes[:1] != [(len(batch), len(self._order))]:
            raise InputError(
                f"{self.name} returns {join_names(shapes)}, not a probability for each of its "
                f"{len(self._order)} classes."
            )
        return [outputs[0] @ self._order]


def match_classes(
    model: Model, classes: Mapping[int, str], other_names: Mapping[int, str] | None = None
) -> list[int]:
    """Return the dataset's ID for each of a model's classes, by name where it has names."""
    if not (names := class_names_of(model)):
        return list(classes)
    ids = {name: n for spelling in (other_names or {}, classes) for n, name in spelling.items()}
    found = [find_id(name, ids) for name in names]
    if None not in found:
        return [class_id for class_id in found if class_id is not None]
    if len(names) == len(classes) and _are_unnamed(names):
        return list(classes)
    unknown = [name for name, class_id in zip(names, found, strict=True) if class_id is None]
    raise InputError(
        f"{model.name} has classes that the dataset lacks: {join_names(unknown, 5)}. The dataset "
        f"has {join_names(classes.values(), 12)}. Give the one that the model was trained on."
    )


def _are_unnamed(names: Sequence[str]) -> bool:
    matches = map(UNNAMED_CLASS.fullmatch, names)
    return all(match and (match[1] or "0") == str(index) for index, match in enumerate(matches))


def _input_shape(model: Model, patch_size: int) -> Sequence[int]:
    """Return the height and width to run a model at. One that takes any gets those of training."""
    trained = model.metadata.get("imgsz", patch_size)
    sides = trained if isinstance(trained, list | tuple) and len(trained) == 2 else [trained] * 2
    shape = [fixed or side for fixed, side in zip(model.window_shape, sides, strict=True)]
    if not all(isinstance(side, int) and 0 < side <= MAX_INPUT_SIDE for side in shape):
        raise InputError(f"The image size of {model.name} is not 1 to {MAX_INPUT_SIDE} pixels.")
    return shape
