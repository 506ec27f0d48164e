"""The algorithms that take a finished dataset."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from qgis.core import (
    QgsProcessingOutputDefinition,
    QgsProcessingOutputFile,
    QgsProcessingOutputFolder,
    QgsProcessingOutputNumber,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFile,
    QgsProcessingParameterString,
)

from ...core.dataset.split_lists import SPLITS
from ...core.errors import DatasetError
from ...core.settings.blocks import Block
from ...core.settings.kinds import Choice, KeyPath
from ...core.splits.settings import SplitSettings
from ..host import QgisHost
from ..parameters import task_inputs
from ..parameters.base import Parameter, ParameterValues, SettingParameter, with_help
from ..parameters.task_inputs import Inputs
from .base import Algorithm, Results, Work
from .generate import dataset_outputs, dataset_results, split_outputs, temporary_footprints
from .merge import Merge, collection_results


class DatasetTool(Algorithm):
    def tool_inputs(self) -> Inputs:
        return []

    def run_tool(self, folder: Path, params: ParameterValues, host: QgisHost) -> Results:
        """Run the tool. This is on a background thread, so it must not read layer parameters."""
        raise NotImplementedError

    def inputs(self) -> Sequence[Parameter | SettingParameter]:
        is_folder = QgsProcessingParameterFile.Behavior.Folder
        folder = QgsProcessingParameterFile("DATASET", "Dataset folder", is_folder)
        return [with_help(folder, "Made by Patchmill or by mapcv."), *self.tool_inputs()]

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        return [QgsProcessingOutputFolder("OUTPUT", "Dataset folder")]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        return partial(self.run_tool, params.path("DATASET"), params, host)


class LoadDataset(DatasetTool):
    key = "loaddataset"
    title = "Show a dataset on the map"
    help_text = (
        "Adds the footprints of a dataset's patches, coloured by split, and prints a summary."
    )

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        return [*super().outputs(), *dataset_outputs()]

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
            return collection_results(Collection.open(folder, host), host)
        manifest = Manifest.load(folder)
        host.show(info_lines(folder))
        results = dataset_results(folder, len(manifest.entries))
        if results["FOOTPRINTS"] is None:  # viewing must not write to the dataset
            if not can_have_footprints(manifest):
                raise DatasetError(f"The manifest in {folder} does not say where its patches lie.")
            split, rejected = read_split(folder), Decisions.load(manifest).rejected
            text = footprints_geojson(manifest, split.by_name() if split else {}, rejected)
            results["FOOTPRINTS"] = temporary_footprints(folder, text)
        return results


class Split(DatasetTool):
    key = "split"
    title = "Split again"
    help_text = (
        "Assigns the patches to train, val and test again, and renews the files that list them.\n"
        "A setting that is left empty stays as the dataset's split has it."
    )

    def tool_inputs(self) -> Inputs:
        inputs = task_inputs.split(in_task=False)
        reset = QgsProcessingParameterBoolean("RESET", "Take the defaults for all the rest", False)
        return [
            *(
                replace(i, default=None, keeps_dataset_value=True)
                if isinstance(i, SettingParameter)
                else i
                for i in inputs
            ),
            with_help(reset, "Also drops the dataset's gap, folds and polygons.", advanced=True),
        ]

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        return [*super().outputs(), *dataset_outputs(), *split_outputs()]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        from ..parameters.task_recipe import split_keys

        keys = split_keys(params, host)
        settings = Block(SplitSettings).parse(keys, KeyPath("", Path.cwd()))
        given_keys = None if params.flag("RESET") else list(keys)
        return partial(self._split, params.path("DATASET"), settings, given_keys, host)

    def _split(
        self, folder: Path, settings: SplitSettings, given_keys: list[str] | None, host: QgisHost
    ) -> Results:
        from ...core.cut.publish import resplit

        split, report = resplit(folder, settings, host, given_keys)
        host.show([f"Splits: {split.counts_text()}"], report.warnings)
        counts = _count_results(split.counts())
        return dataset_results(folder, sum(counts.values())) | counts


class Review(DatasetTool):
    key = "review"
    title = "Reject or move patches"
    help_text = (
        "Rejects patches, moves them to another split, or restores them.\n"
        "The decisions go in review.json. They delete nothing, and outlast a new split or run."
    )
    lists = (("REJECT", "Reject"), ("RESTORE", "Restore"), ("MOVE", "Move"))

    def tool_inputs(self) -> Inputs:
        names = (QgsProcessingParameterString(*titles, optional=True) for titles in self.lists)
        to = QgsProcessingParameterEnum(
            "TO", "Move to", list(SPLITS), optional=True, usesStaticStrings=True
        )
        return [*(with_help(item, "Patch names, separated by commas.") for item in names), to]

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        rejected = QgsProcessingOutputNumber("REJECTED_COUNT", "Rejected patches")
        return [*super().outputs(), *dataset_outputs(), *split_outputs(), rejected]

    def run_tool(self, folder: Path, params: ParameterValues, host: QgisHost) -> Results:
        from ...core.review.decide import parse_verdicts, review

        reject, restore, move = (" ".join(params.as_list(name)).split() for name, _ in self.lists)
        to = (
            Choice(*SPLITS).parse(params.text("TO"), KeyPath("TO", folder))
            if params.has("TO")
            else None
        )
        result = review(folder, parse_verdicts(reject, restore, move, to), host)
        host.show(result.lines, result.warnings)
        counts = result.split.counts() if result.split else dict.fromkeys(SPLITS, 0)
        counts["rejected"] = result.rejected
        return dataset_results(folder, result.patches) | _count_results(counts)


class Stats(DatasetTool):
    key = "stats"
    title = "Statistics"
    help_text = (
        "Writes stats.json: band statistics for normalising, and the balance of the classes."
    )

    def tool_inputs(self) -> Inputs:
        split = QgsProcessingParameterString("SPLIT", "Split", "train", optional=True)
        return [with_help(split, "train, val, test, all, or another list such as 10/labeled.")]

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        return [*super().outputs(), QgsProcessingOutputFile("STATS", "Statistics")]

    def run_tool(self, folder: Path, params: ParameterValues, host: QgisHost) -> Results:
        from ...core.dataset.manifest import STATS_NAME
        from ...core.inspect.describe import stats_lines, write_stats

        host.show(stats_lines(write_stats(folder, params.text("SPLIT"), host)))
        return {"OUTPUT": str(folder), "STATS": str(folder / STATS_NAME)}


class Card(DatasetTool):
    key = "card"
    title = "Dataset card"
    help_text = "Writes README.md, with the header that Hugging Face reads. Add the licence to it."

    def tool_inputs(self) -> Inputs:
        return [QgsProcessingParameterBoolean("FORCE", "Replace an existing README.md", False)]

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        return [*super().outputs(), QgsProcessingOutputFile("CARD", "Dataset card")]

    def run_tool(self, folder: Path, params: ParameterValues, host: QgisHost) -> Results:
        from ...core.inspect.describe import write_card

        return {"OUTPUT": str(folder), "CARD": str(write_card(folder, force=params.flag("FORCE")))}


class Verify(DatasetTool):
    key = "verify"
    title = "Verify"
    help_text = "Checks that a dataset is complete and consistent. If not, fails and lists why."

    def tool_inputs(self) -> Inputs:
        return [
            QgsProcessingParameterBoolean("DEEP", "Also decode every patch and target", False),
            QgsProcessingParameterBoolean(
                "WRITE_CHECKSUMS", "If all is well, write SHA256SUMS", False
            ),
        ]

    def run_tool(self, folder: Path, params: ParameterValues, host: QgisHost) -> Results:
        from ...core.inspect.verify import verify

        deep, checksums = params.flag("DEEP"), params.flag("WRITE_CHECKSUMS")
        result = verify(folder, host, deep=deep, checksums=checksums)
        host.show(result.lines, result.warnings)
        return {"OUTPUT": str(folder)}


def _limbo_results(folder: Path, host: QgisHost) -> Results:
    from ...core.inspect.limbo import LimboFolder

    limbo = LimboFolder(folder, host)
    host.show(limbo.info_lines())
    text, count = limbo.footprints_geojson()
    if unplaced := len(limbo.samples) - count:
        host.show([], [f"Samples that do not say where they lie: {unplaced:,}"])
    path = temporary_footprints(folder, text)
    return {"OUTPUT": str(folder), "FOOTPRINTS": path, "PATCH_COUNT": count}


def _count_results(counts: dict[str, int]) -> Results:
    return {f"{name.upper()}_COUNT": count for name, count in counts.items()}


ALGORITHMS = (LoadDataset, Split, Review, Stats, Card, Verify, Merge)
