"""The `data` section of a TerraTorch config: for the dataset where it lies, or with a copy."""

import glob
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...dataset.moments import Moments
from ...dataset.split_lists import ALL_PATCHES, SPLITS
from ...errors import RecipeError
from ...remedies import remedy
from ...settings.yaml_text import to_yaml
from ...summaries.patch_stats import measure_patch
from ..job import Export
from ..output import write_draft_file
from ..patch_files import MASK, PatchFiles, encode_image, read_bands
from ..patches import ExportPatch
from ..registry import FORMATS

MODULES = {"segmentation": "Segmentation", "regression": "PixelwiseRegression"}
NO_LABEL, DECIMALS = -1, 6


def text(export: Export) -> str:
    files, manifest = PatchFiles(export), export.collection.manifests[0]
    lists = {part: manifest.folder.resolve() / f"splits/{part}.txt" for part in SPLITS}
    is_listed = all(path.is_file() for path in lists.values())
    with_alpha = export.patches[0].view.alpha_sources
    obstacles = {
        "is a collection": not export.collection.is_single,
        "keeps its sources in separate files": len(files.image_roles) > 1,
        "has an alpha band in a stack": with_alpha and len(manifest.sources) > 1,
        "has npy files": "npy" in files.suffixes.values(),
        "lacks a list of train, val or test": export.is_split and not is_listed,
        "has rejected patches and no split": export.rejected_count and not export.is_split,
    }
    for obstacle in filter(obstacles.get, obstacles):
        raise RecipeError(
            f"TerraTorch cannot read this dataset where it lies, since it {obstacle}. "
            + remedy(
                cli="Give a folder as --out",
                algorithm="Give a folder as OUTPUT",
                dock="Choose a folder",
            )
            + ", for a copy that it can read."
        )
    stored = export.patches[0].entry["files"]
    homes = [(manifest.folder / stored[r]).parent.resolve() for r in (files.image_roles[0], MASK)]
    places: dict[str, Any] = {}
    for part in SPLITS if export.is_split else ("train",):
        places |= _roots(part, *homes) | ({f"{part}_split": str(lists[part])} if is_listed else {})
    if with_alpha:
        count = len(manifest.sources[0].bands)
        places |= {"dataset_bands": list(range(count)), "output_bands": list(range(count - 1))}
    return _config(export, places, files.suffixes[files.image_roles[0]], files.suffixes[MASK])


def write(export: Export, folder: Path) -> None:
    """Each split has a folder: TerraTorch would find one site's names inside another's."""
    files = PatchFiles(export, instead_of_npy="tif")
    role, *others = files.image_roles
    suffix = "tif" if others else files.suffixes[role]

    def write_patch(member: ExportPatch) -> None:
        home = folder / export.split_of(member)
        image = encode_image(member, None, suffix) if others else files.content(member, role)
        write_draft_file(home / "images" / f"{member.stem}.{suffix}", image)
        write_draft_file(
            home / "masks" / f"{member.stem}.{files.suffixes[MASK]}", files.content(member, MASK)
        )

    export.for_each(write_patch)
    places: dict[str, str] = {}
    for part in SPLITS if export.is_split else ("train",):
        home = export.out / (part if export.is_split else ALL_PATCHES)
        places |= _roots(part, home / "images", home / "masks")
    config = _config(export, places, suffix, files.suffixes[MASK])
    write_draft_file(folder / str(FORMATS["terratorch"].file_name), config)


def _roots(part: str, images: Path, masks: Path) -> dict[str, str]:
    """TerraTorch takes a folder's name as a part of a pattern."""
    homes = {f"{part}_data_root": images, f"{part}_label_data_root": masks}
    return {key: glob.escape(str(home)) for key, home in homes.items()}


def _config(export: Export, places: Mapping[str, Any], suffix: str, mask_suffix: str) -> str:
    if not export.is_split:
        export.warn(
            "The dataset is not split, so the config has only train. To validate, split it."
        )
    step_bands = _bands_per_date(export.patches[0])
    arguments: dict[str, Any] = {"batch_size": 8, "num_workers": 4, **places}
    arguments |= {"img_grep": f"*.{suffix}", "label_grep": f"*.{mask_suffix}"}
    arguments |= _normalisation(export, len(step_bands)) | {"no_data_replace": 0}
    remarks = ["The data section of a TerraTorch config."]
    if export.collection.task == "segmentation":
        arguments |= {"num_classes": max(*export.classes, 1) + 1, "no_label_replace": NO_LABEL}
        if (ignored := export.collection.ignore_index) is not None:
            # A GeoTIFF declares the value as NoData, which TerraTorch replaces.
            remarks += [
                f"Set the task's ignore_index to {NO_LABEL if mask_suffix == 'tif' else ignored}."
            ]
    else:
        remarks += ["A pixel without a target is NaN. Set no_label_replace and ignore_index alike."]
    if step_bands:
        arguments |= {"expand_temporal_dimension": True}
        arguments |= {"dataset_bands": list(step_bands), "output_bands": list(step_bands)}
        steps = len(read_bands(export.patches[0])) // len(step_bands)
        remarks += [f"{steps} dates, one after the other: the order that TerraTorch 1.2 reads."]
        export.warn(
            f"The bands are taken as {steps} dates of {len(step_bands)}, in the order that "
            "TerraTorch 1.2 reads. Older releases expect another, and would mix them up."
        )
    module = f"terratorch.datamodules.GenericNonGeo{MODULES[export.collection.task]}DataModule"
    section = {"data": {"class_path": module, "init_args": arguments}}
    return "".join(f"# {remark}\n" for remark in remarks) + to_yaml(section)


def _bands_per_date(member: ExportPatch) -> list[str]:
    """A time stack has steps, and so have sources with the same bands. Else there are none."""
    first, *others = member.manifest.sources
    names: list[str] = first.bands
    if not others:
        notes = member.manifest.source_notes(first.name)
        names = notes.get("time_stack", {}).get("bands", [])
    elif any(source.bands != names for source in others):
        return []
    # TerraTorch refuses a name that comes twice.
    return names if len(set(names)) == len(names) else [f"b{n + 1}" for n in range(len(names))]


def _normalisation(export: Export, step_bands: int) -> dict[str, list[float]]:
    """Measure train, or every patch. The dates of a band are pooled."""
    totals: dict[int, Moments] = {}
    for _, found in export.map(measure_patch, next(iter(export.splits.values()))):
        bands = [moments for (source, _), moments in found.items() if source != MASK]
        for index, moments in enumerate(bands):
            band = index % (step_bands or len(bands))
            totals[band] = totals.get(band, Moments()).merged(moments)
    figures = [moments.statistics() for moments in totals.values()]
    if not all(band["std"] for band in figures):
        export.warn("A band is constant or empty. Its std is given as 1, since 0 cannot divide.")
    return {
        "means": [round(band["mean"] or 0.0, DECIMALS) for band in figures],
        "stds": [round(std := band["std"] or 1.0, DECIMALS) or std for band in figures],
    }
