"""Patchmill's public Python API, which needs no QGIS.

The functions import lazily, so that the plugin can load without rasterio and report it missing.

A recipe holds the settings for cutting a dataset of patches. A request holds those for downloading
satellite scenes into a folder, called an archive.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import (
    CancelledError,
    DatasetError,
    EmptyError,
    InputError,
    PatchmillError,
    RecipeError,
    ServiceError,
    StoppedError,
)

if TYPE_CHECKING:
    from .archive.fetch import Fetched
    from .archive.reader import Archive
    from .archive.settings import Request
    from .collection.reader import Dataset
    from .cut.estimate import Estimate
    from .cut.generate import Outcome
    from .inspect.limbo import LimboDataset
    from .recipe import Recipe

__all__ = [
    "CancelledError",
    "DatasetError",
    "EmptyError",
    "InputError",
    "PatchmillError",
    "RecipeError",
    "ServiceError",
    "StoppedError",
    "fetch_scenes",
    "generate",
    "load_recipe",
    "load_request",
    "open_archive",
    "open_dataset",
    "plan",
]


def load_recipe(path: str | os.PathLike[str]) -> Recipe:
    """Read a recipe, or a config of the mapcv tool. Relative paths in it start from its folder."""
    from .recipe import read_recipe

    return read_recipe(Path(path))


def plan(recipe: Recipe) -> Estimate:
    """Return `patches`, `disk_bytes` and `memory_bytes` for a job, without writing anything."""
    from .cut.estimate import estimate
    from .host import Host

    return estimate(recipe, Host())


def generate(recipe: Recipe, *, overwrite: bool = False, update: bool = False) -> Outcome:
    """Make, resume or update a dataset. An update that removes most patches needs `overwrite` too.

    Returns `folder`, `patches`, `splits`, `skipped` and `warnings`.
    """
    from .cut.generate import make_dataset, prepare
    from .host import Host
    from .recipe import if_exists_from

    if_exists = if_exists_from(overwrite=overwrite, update=update)
    return make_dataset(prepare(recipe, Host(), if_exists))


def open_dataset(folder: str | os.PathLike[str], split: str = "all") -> Dataset | LimboDataset:
    """Open a dataset, a collection of merged datasets, or a folder in the Limbo format.

    `split` is `all` or a name like `train`.
    """
    from .collection.reader import Dataset
    from .inspect.limbo import LimboDataset, is_limbo

    return (LimboDataset if is_limbo(Path(folder)) else Dataset)(Path(folder), split)


def load_request(path: str | os.PathLike[str]) -> Request:
    """Read a request, ours or that of eMapR's DataLoader. Relative paths start from its folder."""
    from .archive.request import read_request

    return read_request(Path(path))


def fetch_scenes(
    request: Request, *, retry_failed: bool = False, allow_empty: bool = False
) -> Fetched:
    """Create or extend an archive. Returns `folder`, `counts`, `new`, `complete` and `warnings`.

    A failed scene does not raise an error: it is counted, and `complete` is false.
    """
    from .archive.fetch import fetch
    from .host import Host

    return fetch(request, Host(), retry_failed=retry_failed, allow_empty=allow_empty)


def open_archive(folder: str | os.PathLike[str]) -> Archive:
    """Open a scene archive, for its `manifest`, `items()`, `files()`, `status()` and `verify()`."""
    from .archive.reader import Archive

    return Archive(Path(folder))
