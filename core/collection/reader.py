"""A dataset's patches as NumPy arrays."""

from pathlib import Path
from typing import Any

import numpy as np

from .collection import Collection


class Dataset:
    """The patches of one split. It is indexable and picklable, as PyTorch's DataLoader needs.

    An item is a dict. Keys that do not apply to the dataset are left out.

    - `image`: (bands, height, width), of the first source or of a stack; an npy stack has the
      sources as an extra first axis
    - `images`: the same by source name, when there are several
    - `target`: a mask; a class ID or a multi-hot vector; or `boxes`, `labels` and `masks`
    - `transform`: a, b, c, d, e, f, in rasterio's order
    - `crs`, `name`, and in a collection `site`
    """

    def __init__(self, folder: Path, split: str) -> None:
        self._collection = Collection.open(folder.absolute())
        self._patches = self._collection.patches(split)
        # Load these once here, rather than in each of a DataLoader's worker processes.
        self._objects = [site.objects for site in self._collection.sites]

    @property
    def task(self) -> str:
        return self._collection.task

    @property
    def classes(self) -> dict[int, str]:
        """The name of each class ID."""
        return dict(self._collection.classes)

    @property
    def ignore_index(self) -> int | None:
        """The mask value that a loss should skip."""
        return self._collection.ignore_index

    def __len__(self) -> int:
        return len(self._patches)

    def __getitem__(self, index: int) -> dict[str, Any]:
        patch = self._patches[index]
        images = patch.images()
        item: dict[str, Any] = {"name": patch.name, "image": next(iter(images.values()))}
        if patch.manifest.writer.stack_sources:
            join = np.stack if patch.is_npy_stack else np.concatenate
            item["image"] = join(list(images.values()))
        if len(images) > 1:
            item["images"] = images
        if self._collection.has_targets:
            item["target"] = patch.target()
        if grid := patch.grid:
            item["transform"], item["crs"] = np.array(grid.transform), grid.crs
        if patch.site.name:
            item["site"] = patch.site.name
        return item
