"""The base class of decoders, which turn a model's outputs into a map or into features."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..grid import Array, Window
from ..host import Host
from .checkpoint import Checkpoint
from .imagery import Scene
from .models import Model
from .settings import PredictOptions
from .training import Training
from .windows import Batch, Block, Tiling

TILE = 256  # blocks are made of whole tiles

ReadRow = Callable[[Sequence[Window]], Iterator[Batch]]


class Results(NamedTuple):
    """What the finished blocks have left, for writing the output."""

    scenes: Sequence[Scene]
    tilings: Sequence[Tiling]  # of each scene
    blocks: Sequence[Sequence[Block]]  # of each scene, by row; none where the area is not
    block_side: int
    checkpoint: Checkpoint


class Written(NamedTuple):
    paths: list[Path]
    lines: list[str]  # a summary for the user
    features: int | None = None
    warnings: Sequence[str] = ()


@dataclass
class Decoder(ABC):
    """Runs one kind of model on the blocks of a scene, and writes the output.

    The calls come in the order of the methods below. After `check_outputs` the decoder is shared
    by threads and pickled for a cluster, so `predict_block` keeps its state in the checkpoint.
    """

    model: Model
    options: PredictOptions
    out: Path
    classes: dict[int, str]  # the dataset's names by ID
    size: int  # of a window

    @classmethod
    @abstractmethod
    def create(
        cls, training: Training, model: Model, options: PredictOptions, out: Path
    ) -> Decoder:
        """Return a decoder, or raise if the model, the options or `out` do not fit the task."""

    def check_scenes(self, scenes: Sequence[Scene]) -> None:  # noqa: B027
        """Raise if the output cannot hold these scenes."""

    def output_paths(self, scenes: Sequence[Scene]) -> list[Path]:
        """Return the files that `write` replaces."""
        return [self.out]

    def run_model(self, images: Array) -> list[Array]:
        """Return the model's outputs for windows. Override it for a model of another size."""
        return self.model.run(images)

    @abstractmethod
    def check_outputs(self, outputs: list[Array], window_count: int) -> None:
        """Learn the form of the outputs from those for a few windows, or raise if it is wrong."""

    def as_numbers(self, outputs: list[Array], window_count: int) -> list[Array]:
        """Return outputs as arrays of numbers, by which a resumed run recognises its model."""
        return outputs

    def column_bytes(self) -> int:
        """Return the memory that `predict_block` needs for each pixel of a block's width."""
        return 0

    @abstractmethod
    def pending_rows(self, block: Block, tiling: Tiling, saved: Checkpoint) -> list[list[Window]]:
        """Return the rows of windows that a block still needs, from the top."""

    @abstractmethod
    def predict_block(self, block: Block, tiling: Tiling, read: ReadRow, saved: Checkpoint) -> None:
        """Read the pending rows in order, run the model, and save the results as they finish."""

    @abstractmethod
    def write(self, results: Results, host: Host) -> Written:
        """Write the output, in a way that leaves an existing file alone if it fails."""
