"""Patchmill's public Python API, which needs no QGIS.

The functions import lazily, so that the plugin can load without rasterio and report it missing.

A recipe holds the settings for cutting a dataset of patches. A request holds those for downloading
satellite scenes into a folder, called an archive.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
    from .importing.run import Imported
    from .inspect.limbo import LimboDataset
    from .prediction.other_imagery import ImageryChoice
    from .prediction.run import AreaChoice, Prediction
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
    "evaluate",
    "fetch_scenes",
    "generate",
    "import_annotations",
    "load_recipe",
    "load_request",
    "open_archive",
    "open_dataset",
    "plan",
    "predict",
]


def load_recipe(path: str | os.PathLike[str]) -> Recipe:
    """Read a recipe, or a config of the mapcv tool. Relative paths in it start from its folder."""
    from .recipe import read_recipe

    return read_recipe(Path(path))


def plan(recipe: Recipe) -> Estimate:
    """Return `patches`, `disk_bytes` and `memory_bytes` for a job, without writing anything."""
    from .host import Host
    from .jobs import estimate

    return estimate(recipe, Host())


def generate(recipe: Recipe, *, overwrite: bool = False, update: bool = False) -> Outcome:
    """Make, resume or update a dataset. An update that removes most patches needs `overwrite` too.

    Returns `folder`, `patches`, `splits`, `skipped` and `warnings`. With `sites` it makes a
    collection, and `failed` has the reason of each site that got nothing.
    """
    from .host import Host
    from .jobs import make_dataset, prepare
    from .recipe import if_exists_from

    if_exists = if_exists_from(overwrite=overwrite, update=update)
    return make_dataset(prepare(recipe, Host(), if_exists))


def open_dataset(
    folder: str | os.PathLike[str],
    split: str = "all",
    *,
    time_axis: bool = False,
    normalize: bool = False,
) -> Dataset | LimboDataset:
    """Open a dataset, a collection of merged datasets, or a folder in the Limbo format.

    `split` is `all` or a name like `train`. With `time_axis`, an image is (steps, bands, height,
    width). With `normalize`, each band has the mean 0 and the standard deviation 1 over all dates
    of train, and missing pixels are 0.
    """
    from .collection.collection import Collection
    from .collection.reader import Dataset
    from .inspect.limbo import LimboDataset, is_limbo
    from .summaries.stats import training_totals

    if is_limbo(Path(folder)):
        if time_axis or normalize:
            raise DatasetError("time_axis and normalize need the dataset, not its Limbo export.")
        return LimboDataset(Path(folder), split)
    collection = Collection.open(Path(folder).absolute())
    statistics = training_totals(collection, split) if normalize else None
    return Dataset(collection, split, time_axis=time_axis, statistics=statistics)


def predict(
    dataset: str | os.PathLike[str],
    model: str | os.PathLike[str] | Callable[[Any], Any],
    out: str | os.PathLike[str],
    imagery: ImageryChoice = None,
    area: AreaChoice = None,
    overlap: float = 0.5,
    *,
    overwrite: bool = False,
    scheduler: str | None = None,
    **options: Any,
) -> Prediction:
    """Run an ONNX file, "baseline" or a function of a batch (N, C, H, W). Write .tif or .gpkg.

    `dataset` is what the model was trained on. `options` are the flags of `patchmill predict`, such
    as `normalize` and `scores`. Returns `path`, `classes`, `features` and `warnings`.
    """
    from .host import Host
    from .prediction import run

    host, keys = Host(), options | {"overlap": overlap}
    host.scheduler = scheduler
    return run.predict(
        Path(dataset), model, Path(out), keys, host, imagery=imagery, area=area, overwrite=overwrite
    )


def import_annotations(
    annotations: str | os.PathLike[str],
    images: str | os.PathLike[str] | None,
    out: str | os.PathLike[str],
    *,
    classes: str | os.PathLike[str] | None = None,
    min_score: float = 0,
    overwrite: bool = False,
) -> Imported:
    """Put COCO, YOLO, DOTA or Pascal VOC annotations, or masks, on the map as a GeoPackage.

    `images` is their folder, or the dataset or export that they come from. Returns `path`,
    `features`, `classes` and `warnings`.
    """
    from .host import Host
    from .importing.run import import_annotations as run

    paths = Path(annotations), _optional_path(images), Path(out)
    class_list = _optional_path(classes)
    return run(*paths, Host(), classes=class_list, min_score=min_score, overwrite=overwrite)


def evaluate(
    dataset: str | os.PathLike[str],
    predictions: str | os.PathLike[str] | None = None,
    split: str | None = None,
    *,
    model: str | None = None,
    report: str | os.PathLike[str] | None = None,
    min_score: float = 0,
    predicted_only: bool = False,
    class_field: str | None = None,
    match: Mapping[str, str] | None = None,
    images: str | os.PathLike[str] | None = None,
    classes: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Score a raster, a layer, annotations or `model="baseline"` on a split, by default test.

    Returns what `patchmill evaluate --json` prints. `report` names an HTML file to write.
    """
    from .evaluation import command
    from .evaluation.inputs import PredictionInput
    from .host import Host

    if predictions and not model:
        paths = Path(predictions), _optional_path(images), _optional_path(classes)
        given = PredictionInput(*paths, class_field, match or {})
    elif model and not predictions:
        given = PredictionInput.of_model(model)
    else:
        raise RecipeError('Give either `predictions` or `model="baseline"`.')
    result = command.evaluate(
        Path(dataset),
        given,
        Host(),
        split=split,
        min_score=min_score,
        predicted_only=predicted_only,
        report=_optional_path(report or None),
    )
    return result.to_json()


def _optional_path(path: str | os.PathLike[str] | None) -> Path | None:
    return None if path is None else Path(path)


def load_request(path: str | os.PathLike[str]) -> Request:
    """Read a request, ours or that of eMapR's DataLoader. Relative paths start from its folder."""
    from .archive.request import read_request

    return read_request(Path(path))


def fetch_scenes(
    request: Request, *, retry_failed: bool = False, allow_empty: bool = False
) -> Fetched:
    """Create or extend an archive. Returns `folder`, `counts`, `new`, `complete` and `warnings`.

    A failed scene does not raise an error: it is counted, and `complete` is false. With
    sites, `empty_sites` has the reason of each that has no imagery.
    """
    from .archive.fetch import fetch
    from .host import Host

    return fetch(request, Host(), retry_failed=retry_failed, allow_empty=allow_empty)


def open_archive(folder: str | os.PathLike[str]) -> Archive:
    """Open a scene archive, for its `manifest`, `items()`, `files()`, `status()` and `verify()`."""
    from .archive.reader import Archive

    return Archive(Path(folder))
