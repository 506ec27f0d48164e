"""PyTorch's DataLoader batches what `open_dataset` gives, as the README says."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from patchmill.core import open_dataset
from support.exports import dataset
from support.running import make
from support.stacks import optical_radar_and_heights


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_hold_every_patch_in_order(here, workers):
    train = open_dataset(dataset(here, "segmentation"), "train")
    batches = list(DataLoader(train, batch_size=3, num_workers=workers))
    assert len(batches) > 1
    for key in ("image", "target"):
        expected = np.stack([train[index][key] for index in range(len(train))])
        assert np.array_equal(np.concatenate([batch[key] for batch in batches]), expected)


@pytest.mark.parametrize(("is_stacked", "workers"), [(True, 2), (False, 0)])
def test_a_batch_of_optical_radar_and_heights_holds_no_nan(stac, is_stacked, workers):
    keys = optical_radar_and_heights(stac)
    folder = make(stac.folder, writer={"stack_sources": is_stacked}, **keys).folder
    stored = next(iter(DataLoader(open_dataset(folder), batch_size=4)))
    assert all(values.isnan().any() for name, values in stored["images"].items() if name != "dem")

    ready = open_dataset(folder, time_axis=True, normalize=True)
    (batch,) = DataLoader(ready, batch_size=4, num_workers=workers)
    assert (batch["image"].shape, batch["image"].dtype) == ((4, 4, 5, 32, 32), torch.float32)
    assert all(values.isfinite().all() for values in (batch["image"], *batch["images"].values()))
    assert batch["dates"].shape == (4, 4, 3)
    assert torch.equal(batch["valid"], batch["target"] != ready.ignore_index)
