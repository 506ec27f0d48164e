"""The algorithms that take finished datasets.

Merge joins datasets into a "collection", in which each is a "site".
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingOutputFile, QgsProcessingParameterEnum

from ...core.dataset.split_lists import SPLITS, splits_line
from ...core.errors import DatasetError
from ...core.settings.blocks import Block
from ...core.settings.kinds import KeyPath
from ...core.splits.settings import SplitSettings
from ..host import QgisHost
from ..parameters import define
from ..parameters.base import AUTO, Inputs, ParameterValues, SettingParameter
from ..parameters.define import advanced
from ..parameters.task_inputs import split_inputs
from .base import Algorithm, Results, Work, number_outputs
from .results import (
    FOLDER_OUTPUT,
    PATCH_OUTPUTS,
    SITE_OUTPUTS,
    SPLIT_OUTPUTS,
    collection_results,
    dataset_results,
    site_results,
)

REVIEW_PARAMETERS = ("REJECT", "RESTORE", "MOVE")
# Whether each choice of SPLITS assigns whole sites to splits.
SPLITS_BY_SITE = {AUTO: None, "keep": False, "sites": True}
SPLITS_TITLES = {AUTO: "As they are", "keep": "Each site's own", "sites": "By whole sites"}
# The title and help of each parameter.
SITE_SPLIT_PARAMETERS = {
    "TEST_RATIO": ("Test share", "The share of all patches. A new collection uses 0.2."),
    "VAL_RATIO": ("Validation share", "The share of non-test patches. A new collection uses 0.1."),
    "SEED": ("Seed", "A new collection uses 42."),
}


class DatasetTool(Algorithm):
    """The base class of the algorithms whose input is one dataset folder."""

    outputs = FOLDER_OUTPUT

    def tool_inputs(self) -> Inputs:
        return []

    def run_tool(self, folder: Path, params: ParameterValues, host: QgisHost) -> Results:
        """Run the tool. This is on a background thread, so it must not read layer parameters."""
        raise NotImplementedError

    def inputs(self) -> Inputs:
        folder = define.folder(
            "DATASET", "Dataset folder", "A dataset or a collection, made by Patchmill or by mapcv."
        )
        return [folder, *self.tool_inputs()]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        return partial(self.run_tool, params.path("DATASET"), params, host)


class LoadDataset(DatasetTool):
    key, title = "loaddataset", "Show a dataset on the map"
    help_text = (
        "Adds the footprints of a dataset's patches, coloured by split, and prints a summary."
    )
    example = "DATASET=dataset"
    outputs = FOLDER_OUTPUT + PATCH_OUTPUTS + SITE_OUTPUTS

    def run_tool(self, folder: Path, params: ParameterValues, host: QgisHost) -> Results:
        from ...core.collection.collection import Collection
        from ...core.dataset.decisions import Decisions
        from ...core.dataset.footprints import can_have_footprints, footprints_geojson
        from ...core.dataset.manifest import Manifest, is_collection
        from ...core.dataset.split_lists import read_split
        from ...core.inspect.describe import info_lines
        from ...core.inspect.limbo import is_limbo

        if is_limbo(folder):
            return _limbo_results(folder, host)
        if is_collection(folder):
            host.show(info_lines(folder))
            collection = Collection.open(folder, host)
            results = collection_results(collection, len(collection.patches()), host)
            return results | site_results(folder, host)
        manifest = Manifest.load(folder)
        host.show(info_lines(folder))
        results = dataset_results(folder, len(manifest.entries)) | site_results(folder, host)
        if results["FOOTPRINTS"]:
            return results
        if not can_have_footprints(manifest):
            raise DatasetError(f"The manifest in {folder} has no georeferencing for its patches.")
        split, rejected = read_split(folder), Decisions.load(manifest).rejected
        footprints = footprints_geojson(manifest, split.by_name() if split else {}, rejected)
        return results | dataset_results(folder, len(manifest.entries), footprints)


class Split(DatasetTool):
    key, title = "split", "Split again"
    help_text = (
        "Assigns the patches to train, val and test again, and updates the files that list them.\n"
        "A setting that is left empty keeps the dataset's current value."
    )
    example = "DATASET=dataset TEST_RATIO=0.3 SEED=7"
    outputs = FOLDER_OUTPUT + PATCH_OUTPUTS + SPLIT_OUTPUTS

    def tool_inputs(self) -> Inputs:
        inputs = [
            replace(item, default=None, keeps_dataset_value=True)
            if isinstance(item, SettingParameter)
            else item
            for item in split_inputs(in_task=False)
        ]
        hint = "This also removes the dataset's gap, folds and split polygons."
        return [
            *inputs,
            advanced(define.flag("RESET", "Reset the other settings to defaults", hint)),
        ]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        from ..parameters.task_recipe import split_keys

        folder, keys = params.path("DATASET"), split_keys(params, host)
        settings = Block(SplitSettings).parse(keys, KeyPath("", Path.cwd()))
        changed_keys = None if params.flag("RESET") else list(keys)

        def work() -> Results:
            from ...core.review.resplit import resplit

            dataset, report = resplit(folder, settings, host, changed_keys)
            counts = dataset.split_counts()
            host.show([splits_line(counts)], report.warnings)
            return collection_results(dataset, counts.total(), host) | _count_results(counts)

        return work


class Review(DatasetTool):
    key, title = "review", "Reject or move patches"
    help_text = (
        "Rejects patches, moves them to another split, or restores them.\n"
        "Nothing is deleted. The decisions are saved in review.json, and later runs keep them."
    )
    example = "DATASET=dataset REJECT=patch_0000003 MOVE=patch_0000005 TO=test"
    outputs = Split.outputs + number_outputs(REJECTED_COUNT="Rejected patches")

    def tool_inputs(self) -> Inputs:
        hint = "Patch names, separated by commas."
        to_split = QgsProcessingParameterEnum(
            "TO", "Move to", list(SPLITS), optional=True, usesStaticStrings=True
        )
        return [
            *(define.text(name, name.capitalize(), hint) for name in REVIEW_PARAMETERS),
            to_split,
        ]

    def run_tool(self, folder: Path, params: ParameterValues, host: QgisHost) -> Results:
        from ...core.review.decide import parse_verdicts, review

        reject, restore, move = (" ".join(params.items(name)).split() for name in REVIEW_PARAMETERS)
        to_split = params.choice("TO") if params.has("TO") else None
        result = review(folder, parse_verdicts(reject, restore, move, to_split), host)
        host.show(result.lines, result.warnings)
        patches = sum(len(manifest.entries) for manifest in result.collection.manifests)
        results = collection_results(result.collection, patches, host)
        return results | _count_results(result.counts, "rejected")


class Stats(DatasetTool):
    key, title = "stats", "Statistics"
    help_text = (
        "Writes stats.json: band statistics for normalising, and the balance of the classes."
    )
    example = "DATASET=dataset SPLIT=all"
    outputs = (*FOLDER_OUTPUT, ("STATS", "Statistics", QgsProcessingOutputFile))

    def tool_inputs(self) -> Inputs:
        hint = "train, val, test, all, or another list such as 10/labeled."
        return [define.text("SPLIT", "Split", hint, defaultValue="train")]

    def run_tool(self, folder: Path, params: ParameterValues, host: QgisHost) -> Results:
        from ...core.dataset.manifest import STATS_NAME
        from ...core.inspect.describe import stats_lines, write_stats

        host.show(stats_lines(write_stats(folder, params.text("SPLIT"), host)))
        return {"OUTPUT": str(folder), "STATS": str(folder / STATS_NAME)}


class Card(DatasetTool):
    key, title = "card", "Dataset card"
    help_text = "Writes README.md, with the header that Hugging Face reads. Add the licence to it."
    example = "DATASET=dataset FORCE=true"
    outputs = (*FOLDER_OUTPUT, ("CARD", "Dataset card", QgsProcessingOutputFile))

    def tool_inputs(self) -> Inputs:
        return [define.flag("FORCE", "Replace an existing README.md")]

    def run_tool(self, folder: Path, params: ParameterValues, host: QgisHost) -> Results:
        from ...core.inspect.describe import write_card

        return {"OUTPUT": str(folder), "CARD": str(write_card(folder, force=params.flag("FORCE")))}


class Verify(DatasetTool):
    key, title = "verify", "Verify"
    help_text = "Checks that a dataset is complete and consistent. If not, fails and lists why."
    example = "DATASET=dataset DEEP=true"

    def tool_inputs(self) -> Inputs:
        return [
            define.flag("DEEP", "Also decode every patch and target"),
            define.flag("WRITE_CHECKSUMS", "If there are no problems, write SHA256SUMS"),
        ]

    def run_tool(self, folder: Path, params: ParameterValues, host: QgisHost) -> Results:
        from ...core.inspect.verify import verify

        deep, checksums = params.flag("DEEP"), params.flag("WRITE_CHECKSUMS")
        result = verify(folder, host, deep=deep, checksums=checksums)
        host.show(result.lines, result.warnings)
        return {"OUTPUT": str(folder)}


class Merge(Algorithm):
    key, title = "merge", "Merge sites"
    help_text = (
        "Merges datasets of one task, in any CRSs, into a collection, or adds them to one.\n"
        "Nothing is copied. Classes are matched by name. Sites already in the collection "
        "keep their names, class IDs and splits."
    )
    example = "DATASETS=dataset OUTPUT=collection"
    outputs = PATCH_OUTPUTS + number_outputs(SITE_COUNT="Sites") + SPLIT_OUTPUTS

    def inputs(self) -> Inputs:
        folder_help = "Every dataset in it, at any depth, becomes a site."
        datasets_help = "Each line is a dataset, a folder of datasets, or a glob pattern."
        splits_help = (
            "Keep each site's own splits, or assign whole sites to splits. auto leaves an existing "
            "collection as it is, and keeps the sites' own splits in a new one."
        )
        note = " Setting it assigns whole sites to splits. Changing it reassigns every site."
        return [
            define.folder("FOLDER", "Folder with the datasets", folder_help, optional=True),
            define.text("DATASETS", "Dataset folders, one per line", datasets_help, multiLine=True),
            define.choice("SPLITS", "Splits", SPLITS_TITLES, splits_help),
            *(
                advanced(define.text(name, label, hint + note))
                for name, (label, hint) in SITE_SPLIT_PARAMETERS.items()
            ),
            advanced(define.text("REMOVE", "Sites to remove", "Their names, separated by commas.")),
            define.output_folder("Collection folder"),
        ]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        value = params.raw.get("DATASETS")
        lines = value if isinstance(value, list) else (params.text("DATASETS") or "").splitlines()
        folders = [Path(text).expanduser() for line in lines if (text := str(line).strip())]
        folders += [params.path("FOLDER")] if params.has("FOLDER") else []
        by_site, remove = SPLITS_BY_SITE[params.choice("SPLITS")], params.items("REMOVE")
        options = {n.lower(): params.text(n) for n in SITE_SPLIT_PARAMETERS if params.has(n)}
        out = params.output_path("collection")

        def work() -> Results:
            from ...core.merge.run import merge

            merged = merge(
                out, folders, host, by_site=by_site, split_options=options, remove=remove
            )
            host.show(merged.lines, merged.warnings)
            results = collection_results(merged.collection, merged.counts.total(), host)
            return (
                results
                | _count_results(merged.counts)
                | {"SITE_COUNT": len(merged.collection.sites)}
            )

        return work


def _limbo_results(folder: Path, host: QgisHost) -> Results:
    """Describe a folder of samples in the Limbo format, and return its footprints."""
    from ...core.inspect.limbo import LimboFolder

    limbo = LimboFolder(folder, host)
    host.show(limbo.info_lines())
    footprints, count = limbo.footprints_geojson()
    if unlocated_count := len(limbo.samples) - count:
        host.warn(f"Samples without georeferencing: {unlocated_count:,}")
    return dataset_results(folder, count, footprints)


def _count_results(counts: Mapping[Any, int], *other_keys: str) -> Results:
    return {f"{key.upper()}_COUNT": counts[key] for key in (*SPLITS, *other_keys)}
