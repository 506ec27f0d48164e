"""What the Predict tab needs to know about a dataset, a collection or an export."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ...core.crs import pixel_metres
from ...core.host import Host
from ...core.prediction.training import Training
from ...core.tasks.base import Task
from ..label_editing.dataset_labels import DatasetLabels


class DatasetFacts(NamedTuple):
    folder: Path
    labels_folder: Path | None  # for an export, the dataset that it was made from
    task: type[Task]
    sources: list[str]
    has_sites: bool
    is_split: bool
    patch_size: int
    pixel_metres: float | None  # None without georeferencing
    labels: DatasetLabels | None

    @classmethod
    def read(cls, folder: Path, host: Host) -> DatasetFacts:
        training = Training.open(folder, host)
        collection, grid = training.collection, training.manifest.grid
        return cls(
            training.folder,
            collection.folder if collection else None,
            training.task,
            [source.name for source in training.manifest.sources],
            bool(collection and not collection.is_single),
            bool(collection and collection.is_split),
            training.patch_size,
            max(pixel_metres(grid, (grid.width / 2, grid.height / 2))) if grid else None,
            DatasetLabels.read(collection.folder, collection.sites, collection.classes)
            if collection
            else None,
        )
