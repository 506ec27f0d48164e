"""Reading a plain model's output: a score for each class or a value, by pixel or by window."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import InputError, join_names, pluralize
from ..grid import Array
from ..labels.classes import case_key
from .models import Model

TOLERANCE = 1e-2  # of probabilities, which a model may compute in 16 bits


@dataclass(frozen=True)
class ScoreFormat:
    """How one model's first output gives scores."""

    model_name: str
    classes: dict[int, str]  # empty for continuous values
    size: int  # of a window
    is_per_pixel: bool
    is_multi_label: bool
    order: list[int] | None = None  # each class's channel, if that is not its position
    channel_count: int = 0
    has_logits: bool = False

    def learn(self, output: Array, count: int, model: Model, logits: bool | None) -> ScoreFormat:
        """Return the format with what a sample shows. `logits` is None if it is to be detected."""
        scores = self.scores(output, count)
        if np.isnan(scores).all():
            raise InputError(
                f"{self.model_name} returns only NaN. Missing pixels of float imagery are NaN, so "
                "a function must replace them, as with numpy.nan_to_num."
            )
        if logits is None:
            finite = np.nan_to_num(scores, nan=0)
            logits = finite.min() < -TOLERANCE or finite.max() > 1 + TOLERANCE
            if not (self.is_per_pixel or self.is_multi_label) and scores.shape[1] > 1:
                # So few logits can all lie between 0 and 1.
                logits = logits or not np.allclose(finite.sum(axis=1), 1, atol=TOLERANCE)
        is_by_channel = scores.shape[1] == len(self.classes) and not self._holds_ids(output)
        order = _channel_order(model, self.classes) if is_by_channel else None
        has_logits = bool(logits and self.classes)
        return replace(self, order=order, channel_count=scores.shape[1], has_logits=has_logits)

    def scores(self, output: Array, count: int) -> Array:
        """Return float32 (windows, channels, height, width). Per window, both sides are 1."""
        pixels = (self.size, self.size) if self.is_per_pixel else ()
        values = output[:, None] if output.shape == (count, *pixels) else output
        if not pixels and values.shape[2:] == (1, 1):
            values = values[:, :, 0, 0]
        channels = values.shape[1] if values.ndim > 1 else 0
        if output.dtype.kind not in "biuf" or values.shape != (count, channels, *pixels):
            raise self._wrong_shape(output, count)
        if self._holds_ids(output):
            values = self._one_hot(values)
        elif channels != max(len(self.classes), 1) and not (channels == 1 and self.is_binary):
            raise self._wrong_shape(output, count)
        values = values if self.order is None else values[:, self.order]
        return values.astype(np.float32, copy=False).reshape(count, -1, *(pixels or (1, 1)))

    @property
    def is_binary(self) -> bool:
        """Whether one channel, that of the second class, is enough."""
        return len(self.classes) == 2 and not self.is_multi_label

    def probabilities(self, blended: Array) -> Array:
        """Return (classes, height, width) from the blended channels of a tile."""
        is_single = len(blended) == 1
        if self.has_logits and (is_single or self.is_multi_label):
            blended = (1 + np.tanh(blended / 2)) / 2  # the sigmoid, in a form that cannot overflow
        elif self.has_logits:
            blended = np.exp(blended - blended.max(axis=0))
            blended /= blended.sum(axis=0)
        return np.concatenate([1 - blended, blended]) if is_single and self.is_binary else blended

    def _holds_ids(self, output: Array) -> bool:
        has_one_channel = output.ndim == (3 if self.is_per_pixel else 1) or output.shape[1] == 1
        has_one_class = len(self.classes) > 1 and not self.is_multi_label
        return output.dtype.kind in "iu" and has_one_channel and has_one_class

    def _one_hot(self, ids: Array) -> Array:
        one_hot = np.concatenate([ids == class_id for class_id in self.classes], axis=1)
        if (is_unknown := ~one_hot.any(axis=1, keepdims=True)).any():
            raise InputError(
                f"{self.model_name} returns the class {ids[is_unknown][0]}, but the dataset's "
                f"class IDs are {join_names(self.classes)}."
            )
        return np.asarray(one_hot)

    def _wrong_shape(self, output: Array, count: int) -> InputError:
        pixels = (self.size, self.size) if self.is_per_pixel else ()
        expected = count, max(len(self.classes), 1), *pixels
        meaning = f"a channel for each of {join_names(self.classes.values(), 12)}"
        found = f"the shape {output.shape}" if output.ndim else "no array"
        return InputError(
            f"For {pluralize(count, 'window')}, {self.model_name} returns {found}, but this "
            f"dataset needs {expected}: {meaning if self.classes else 'one value for each pixel'}."
        )


def class_names_of(model: Model) -> list[str] | None:
    """Return the name of each of a model's classes, if its metadata has them."""
    names: Any = model.metadata.get("names", model.metadata.get("class_names"))
    if isinstance(names, list) and names and isinstance(names[0], dict):
        names = names[0]  # those of the first output
    if isinstance(names, dict) and all(str(key).isdecimal() for key in names):
        names = [names[key] for key in sorted(names, key=int)]
    return list(map(str, names)) if isinstance(names, list) else None


def _channel_order(model: Model, classes: dict[int, str]) -> list[int] | None:
    """Return each class's channel, if the model names the same classes in another order."""
    own = list(map(case_key, class_names_of(model) or ()))
    wanted = list(map(case_key, classes.values()))
    if own == wanted or sorted(own) != sorted(wanted) or len(set(own)) < len(own):
        return None
    return list(map(own.index, wanted))
