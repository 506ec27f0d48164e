"""A Limbo folder's samples as NumPy arrays."""

from pathlib import Path
from typing import Any

import numpy as np

from ..dataset.split_lists import ALL_PATCHES, SPLITS
from ..errors import DatasetError, join_names
from ..formats.limbo.exr import ALPHA, COLOURS, DEPTH, Exr
from ..formats.limbo.sample import CRYPTOMATTE, HDR, PICTURE, Sample, is_tag
from ..grid import Array
from ..host import Host
from .limbo_folder import summarize_samples


class LimboDataset:
    """The samples of one split, indexable and picklable. docs/limbo.md lists an item's keys."""

    task = "limbo"
    ignore_index = None

    def __init__(self, folder: Path, split: str) -> None:
        self._folder = folder.absolute()
        samples, _ = summarize_samples(self._folder, Host())
        splits = {sample.split for sample in samples if sample.split}
        if split not in (ALL_PATCHES, *splits, *(SPLITS if splits else ())):
            known = join_names([ALL_PATCHES, *sorted(splits)])
            raise DatasetError(f"{folder} has no split '{split}'. It has: {known}.")
        self._names = [sample.name for sample in samples if split in (ALL_PATCHES, sample.split)]
        # An export keeps its dataset's class IDs, unless it has been mixed with others.
        ids = samples[0].class_ids
        ids = dict(ids) if all(sample.class_ids == ids for sample in samples) else {}
        others = sorted({name for sample in samples for _, name in sample.counts} - ids.keys())
        self._ids = ids | {n: i for i, n in enumerate(others, max(ids.values(), default=0) + 1)}

    @property
    def classes(self) -> dict[int, str]:
        """The category of each ID in `labels`."""
        return dict(sorted((number, name) for name, number in self._ids.items()))

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample = Sample.load(self._folder, self._names[index])
        if sample is None:
            raise DatasetError(f"{self._names[index]} is no longer a sample.")
        item: dict[str, Any] = {"name": sample.name, **self._annotation_keys(sample)}
        if HDR in sample.files:
            item |= hdr_keys(sample, sample.exr(HDR))
        if CRYPTOMATTE in sample.files:
            item["mattes"] = sample.mattes(sample.exr(CRYPTOMATTE))
        grid = sample.grid
        optional = {
            "image": sample.read_picture() if PICTURE in sample.files else item.get("hdr"),
            "transform": np.array(grid.transform) if grid else None,
            "crs": grid and grid.crs,
            "split": sample.extension.get("split"),
            "provenance": sample.document.get("provenance"),
            "parameters": sample.synthetic.get("parameters"),
        }
        return item | {key: value for key, value in optional.items() if value is not None}

    def _annotation_keys(self, sample: Sample) -> dict[str, Any]:
        annotations = sample.annotations()
        boxed = [item for item in annotations if item.get("bbox")]
        starts = np.reshape(
            [sample.to_corner_origin(item, item["bbox"][:2]) for item in boxed], (-1, 2)
        )
        sizes = np.reshape([item["bbox"][2:] for item in boxed], (-1, 2))
        return {
            "annotations": annotations,
            "tags": [item["category"] for item in annotations if is_tag(item)],
            "contours": [
                (
                    item["category"],
                    [sample.to_corner_origin(item, ring) for ring in item["contours"]],
                )
                for item in annotations
                if item.get("contours")
            ],
            "target": {
                "boxes": np.hstack([starts, starts + sizes]).astype(np.float32),
                "labels": np.array([self._ids[item["category"]] for item in boxed], np.int64),
            },
        }


def hdr_keys(sample: Sample, image: Exr) -> dict[str, Any]:
    """Return an item's keys for its OpenEXR image: `channels`, `bands`, `hdr` and `depth`.

    An export lists its bands in the dataset's order. In other files the colours come first.
    """
    channels: dict[str, Array] = {
        name: values.astype(np.float32) if values.dtype == np.float16 else values
        for name, values in image.channels.items()
    }
    bands = [(band["name"], band["channel"]) for band in sample.extension.get("bands") or ()]
    if missing := [channel for _, channel in bands if channel not in channels]:
        raise DatasetError(
            f"{sample.relative_path(HDR)} lacks the channels {join_names(missing, 5)}."
        )
    if not bands:
        others = [name for name in channels if name not in (*COLOURS, ALPHA, DEPTH)]
        bands = [(name, name) for name in (*COLOURS, *others) if name in channels]
    keys: dict[str, Any] = {"channels": channels}
    if bands:
        keys["bands"] = [name for name, _ in bands]
        keys["hdr"] = np.stack([channels[channel] for _, channel in bands])
    return keys | ({"depth": channels[DEPTH]} if DEPTH in channels else {})
