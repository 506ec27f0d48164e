"""The interface of a model, and a Python function as one."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..grid import Array
from .settings import NONE, PredictOptions

Shape = Sequence[int | None]  # None for an axis of any length


class Scaling(NamedTuple):
    """The values that a model expects."""

    normalize: str
    mean: Sequence[float] = (0.0,)  # subtracted after normalising; one, or one for each channel
    std: Sequence[float] = (1.0,)


class InputLayout(NamedTuple):
    """What the channels of a batch hold, for a model that takes them in another arrangement."""

    source_channels: list[int]  # the number of channels from each source
    steps: int  # of time, into which the channels divide


class Model(ABC):
    """Turns batches of windows into arrays, which a `Decoder` interprets.

    It is pickled for the workers of a cluster.
    """

    name: str  # for messages
    metadata: Mapping[str, Any] = {}  # values parsed as JSON or Python literals, or else text
    scaling: Scaling | None = Scaling(NONE)  # None if the model does not say
    identity: str | None = None  # equal only for the same model. Without it, results are compared.
    window_shape: Shape = (None, None)  # the height and width that it takes
    device: str | None = None  # what it runs on, if that is known
    window_size: int | None = None  # of the maps that it returns, if that is not a patch's
    margin: int = 0  # the pixels around a window that it takes too, but returns no map for

    def adapt(self, options: PredictOptions) -> PredictOptions:
        """Return the options to run it with, given the user's."""
        return options

    def describe(self) -> list[str]:
        """Return what to tell the user after a run."""
        return [f"{self.name} ran on {self.device}."] if self.device else []

    def check_input(self, layout: InputLayout) -> None:  # noqa: B027
        """Raise an InputError unless the model takes these channels. Called once, before `run`."""

    @abstractmethod
    def run(self, batch: Array) -> list[Array]:
        """Return the outputs for a batch (N, C, H, W). Several threads call this at once."""

    def close(self) -> None:  # noqa: B027
        """Free what the model holds."""


class CallableModel(Model):
    """A function, which is never called by two threads at once."""

    def __init__(self, function: Callable[[Array], Any]) -> None:
        self._function, self._lock = function, threading.Lock()
        self.name = getattr(function, "__name__", type(function).__name__)

    def run(self, batch: Array) -> list[Array]:
        with self._lock:
            result = self._function(batch)
        try:
            return list(map(np.asarray, result if isinstance(result, tuple) else [result]))
        except ValueError:
            raise InputError(f"{self.name} returns arrays that differ in shape.") from None

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # comes with Dask, and unlike pickle it takes a script's own functions

        return _unpickle_callable, (cloudpickle.dumps(self._function),)


def _unpickle_callable(data: bytes) -> CallableModel:
    import cloudpickle

    return CallableModel(cloudpickle.loads(data))
