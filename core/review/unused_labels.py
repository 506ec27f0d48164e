"""Finding the labels of a finished dataset that are in none of its patches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from ..dataset.manifest import Manifest
from ..host import Host
from ..labels.coverage import PlacedLabels
from ..splits.features import vector_label_keys
from .label_snapshot import LabelSnapshot


def placed_labels(manifests: Iterable[Manifest], host: Host) -> Iterator[PlacedLabels]:
    """Yield the label features that each dataset's snapshot has in its area, with its patches."""
    for manifest in manifests:
        grid, size = manifest.grid, manifest.patch_size
        if not (grid and size):
            continue
        positions = np.array([(e["row"], e["col"]) for e in manifest.entries]).reshape(-1, 2)
        for key in vector_label_keys(manifest):
            host.stop_if_cancelled()
            labels = LabelSnapshot(manifest, grid, key)
            rows = labels.is_label & labels.is_in_region
            yield PlacedLabels(
                grid, labels.repaired[rows], labels.is_in_area[rows], positions, size
            )
