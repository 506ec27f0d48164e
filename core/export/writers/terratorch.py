"""The `data` section of a TerraTorch config, for the dataset in place or for a copy of it."""

import glob
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...collection.bands import BandKey, pooled_over_time
from ...collection.time_axis import TimeAxis
from ...dataset.moments import Moments
from ...dataset.split_lists import ALL_PATCHES, SPLITS
from ...errors import RecipeError
from ...remedies import remedy
from ...settings.yaml_text import to_yaml
from ...summaries.stats import measure_patch
from ..job import Export
from ..output import write_file
from ..patch_files import MASK, PatchFiles, encode_image
from ..patches import ExportPatch
from ..registry import FORMATS

NO_LABEL, DECIMALS = -1, 6
FOLDER_REMEDY = remedy(
    cli="Give a folder as --out", algorithm="Give a folder as OUTPUT", dock="Choose a folder"
)


def config_in_place(export: Export) -> str:
    """Return a config that reads the dataset in place."""
    files, manifest = PatchFiles(export), export.collection.manifests[0]
    lists = {split: manifest.folder.resolve() / f"splits/{split}.txt" for split in SPLITS}
    has_lists = all(path.is_file() for path in lists.values())
    alpha_sources = export.patches[0].view.alpha_sources
    blockers = {
        "is a collection": not export.collection.is_single,
        "keeps its sources in separate files": len(files.image_roles) > 1,
        "has an alpha band in a stack": alpha_sources and len(manifest.sources) > 1,
        "has npy files": "npy" in files.suffixes.values(),
        "lacks a list of train, val or test": export.is_split and not has_lists,
        "has rejected patches and no split": export.rejected_count and not export.is_split,
    }
    if blocker := next((text for text, applies in blockers.items() if applies), None):
        raise RecipeError(
            f"TerraTorch cannot read this dataset in place, since it {blocker}. "
            + FOLDER_REMEDY
            + ", for a copy that it can read."
        )
    file_paths = export.patches[0].entry["files"]
    folders = [
        (manifest.folder / file_paths[r]).parent.resolve() for r in (files.image_roles[0], MASK)
    ]
    data_args: dict[str, Any] = {}
    for split in SPLITS if export.is_split else ("train",):
        data_args |= _root_keys(split, *folders)
        if has_lists:
            data_args[f"{split}_split"] = str(lists[split])
    if alpha_sources:
        data_args["dataset_bands"] = _unique(manifest.sources[0].bands)
    return _config(export, data_args, files.suffixes[files.image_roles[0]], files.suffixes[MASK])


def write(export: Export, folder: Path) -> None:
    """Write a copy of the dataset with its config.

    Each split gets its own folder, because TerraTorch matches split lists by substring and would
    find one site's names inside another's.
    """
    files = PatchFiles(export, instead_of_npy="tif")
    role, *other_roles = files.image_roles
    suffix, mask_suffix = "tif" if other_roles else files.suffixes[role], files.suffixes[MASK]

    def write_patch(patch: ExportPatch) -> None:
        split_folder = folder / patch.split_name
        image = encode_image(patch, None, suffix) if other_roles else files.content(patch, role)
        write_file(split_folder / "images" / f"{patch.stem}.{suffix}", image)
        mask = files.content(patch, MASK)
        write_file(split_folder / "masks" / f"{patch.stem}.{mask_suffix}", mask)

    export.for_each(write_patch)
    data_args: dict[str, str] = {}
    for split in SPLITS if export.is_split else ("train",):
        split_folder = export.out / (split if export.is_split else ALL_PATCHES)
        data_args |= _root_keys(split, split_folder / "images", split_folder / "masks")
    config = _config(export, data_args, suffix, mask_suffix)
    write_file(folder / str(FORMATS["terratorch"].file_name), config)


def _root_keys(split: str, images: Path, masks: Path) -> dict[str, str]:
    """Return the config keys for a split's folders, escaped because TerraTorch globs them."""
    folders = {f"{split}_data_root": images, f"{split}_label_data_root": masks}
    return {key: glob.escape(str(path)) for key, path in folders.items()}


def _config(export: Export, data_args: Mapping[str, Any], suffix: str, mask_suffix: str) -> str:
    """Return the config as YAML, with comments."""
    if not export.is_split:
        export.warn(
            "The dataset is not split, so the config has only train. To validate, split it."
        )
    date_bands = _bands_per_date(export.patches[0])
    arguments: dict[str, Any] = {"batch_size": 8, "num_workers": 4, **data_args}
    arguments |= {"img_grep": f"*.{suffix}", "label_grep": f"*.{mask_suffix}"}
    arguments |= _normalisation(export, len(date_bands)) | {"no_data_replace": 0}
    comments = ["The data section of a TerraTorch config."]
    if export.task.has_classes:
        arguments |= {"num_classes": max(*export.classes, 1) + 1, "no_label_replace": NO_LABEL}
        if (ignore_index := export.collection.ignore_index) is not None:
            # A GeoTIFF declares the value as NoData, which TerraTorch replaces.
            value = NO_LABEL if mask_suffix == "tif" else ignore_index
            comments.append(f"Set the task's ignore_index to {value}.")
    else:
        comments += [
            "A pixel without a target is NaN. Set no_label_replace and ignore_index alike."
        ]
    names = date_bands or _unique(export.patches[0].band_names(None))
    if date_bands or "dataset_bands" in arguments or names != _numbered(names):
        stored_names = arguments.setdefault("dataset_bands", names)  # may end with alpha
        arguments["output_bands"] = stored_names[: len(names)]
    if date_bands:
        arguments |= {"expand_temporal_dimension": True}
        dates = len(export.patches[0].read_bands()) // len(date_bands)
        comments += [f"{dates} dates, one after the other: the order that TerraTorch 1.2 reads."]
        export.warn(
            f"The bands are taken as {dates} dates of {len(date_bands)}, in the order that "
            "TerraTorch 1.2 reads. Older releases expect another, and would mix them up."
        )
    kind = "Segmentation" if export.task.has_classes else "PixelwiseRegression"
    module = f"terratorch.datamodules.GenericNonGeo{kind}DataModule"
    section = {"data": {"class_path": module, "init_args": arguments}}
    return "".join(f"# {comment}\n" for comment in comments) + to_yaml(section)


def _bands_per_date(patch: ExportPatch) -> list[str]:
    """Return the band names of one date, or [] if the imagery is not a time series.

    Both a time stack and several sources with the same bands count as a time series.
    """
    axis = TimeAxis(patch.manifest)
    is_time_stack = len(axis.sources) == 1 and next(iter(axis.sources.values())).is_time_stack
    return _unique(axis.bands) if is_time_stack or axis.sources_are_steps else []


def _unique(names: list[str]) -> list[str]:
    """Return band names without duplicates, which TerraTorch rejects."""
    return list(names) if len(set(names)) == len(names) else _numbered(names)


def _numbered(names: list[str]) -> list[str]:
    return [f"b{n + 1}" for n in range(len(names))]


def _normalisation(export: Export, bands_per_date: int) -> dict[str, list[float]]:
    """Return each band's mean and std over train, or over all patches. Dates are pooled."""
    totals: dict[BandKey, Moments] = {}
    for _, patch_moments in export.map(measure_patch, export.training_patches):
        for key, moments in patch_moments.items():
            totals[key] = totals.get(key, Moments()).merged(moments)
    pooled = list(pooled_over_time(export.patches[0].manifest, totals).values())
    statistics = [moments.statistics() for moments in pooled[: bands_per_date or None]]
    if not all(band["std"] for band in statistics):
        export.warn("A band is constant or empty. Its std is given as 1, to avoid dividing by 0.")
    stds = [band["std"] or 1.0 for band in statistics]
    return {
        "means": [round(band["mean"] or 0.0, DECIMALS) for band in statistics],
        "stds": [round(std, DECIMALS) or std for std in stds],  # never round a tiny std to 0
    }
