"""The algorithm that merges datasets into a collection, and a collection's footprints."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from qgis.core import (
    QgsProcessingOutputDefinition,
    QgsProcessingOutputNumber,
    QgsProcessingParameterFile,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterString,
)

from ...core.dataset.split_lists import SPLITS
from ..host import QgisHost
from ..parameters.base import (
    AUTO,
    Parameter,
    ParameterValues,
    SettingParameter,
    enum_parameter,
    with_help,
)
from .base import Algorithm, Results, Work
from .generate import dataset_outputs, split_outputs, temporary_footprints

if TYPE_CHECKING:
    from ...core.collection.collection import Collection

SPLIT_MODES = {AUTO: None, "keep": False, "sites": True}
SITE_SPLIT_PARAMETERS = {
    "TEST_RATIO": ("Test share", "Of the patches. Initially 0.2."),
    "VAL_RATIO": ("Validation share", "Of the rest. Initially 0.1."),
    "SEED": ("Seed", "Initially 42."),
}


class Merge(Algorithm):
    key = "merge"
    title = "Merge sites"
    help_text = (
        "Merges datasets of one task, in any CRSs, into a collection, or adds them to one.\n"
        "Nothing is copied. Classes are matched by name. Sites that the collection has already "
        "keep their names, class IDs and splits."
    )

    def inputs(self) -> Sequence[Parameter | SettingParameter]:
        text = QgsProcessingParameterString
        sites = text("DATASETS", "Or dataset folders, one a line", multiLine=True, optional=True)
        is_folder, title = QgsProcessingParameterFile.Behavior.Folder, "Folder with the datasets"
        parent = QgsProcessingParameterFile("FOLDER", title, is_folder, optional=True)
        remove = text("REMOVE", "Sites to take out", optional=True)
        note = " If given, whole sites are assigned to splits; if changed, all of them again."
        return [
            with_help(parent, "Every dataset in it, at any depth, becomes a site."),
            with_help(sites, "Each is a dataset, a folder that holds datasets, or a pattern."),
            with_help(
                enum_parameter("SPLITS", "Splits", list(SPLIT_MODES), AUTO),
                "Keep each site's own, or assign whole sites. auto leaves a collection as it is, "
                "and keeps them in a new one.",
            ),
            *(
                with_help(text(name, label, optional=True), hint + note, advanced=True)
                for name, (label, hint) in SITE_SPLIT_PARAMETERS.items()
            ),
            with_help(remove, "Their names, separated by commas.", advanced=True),
            QgsProcessingParameterFolderDestination("OUTPUT", "Collection folder"),
        ]

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        sites = QgsProcessingOutputNumber("SITE_COUNT", "Sites")
        return [*dataset_outputs(), sites, *split_outputs()]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        from ...core.merge.run import merge
        from ...core.settings.kinds import Choice, KeyPath

        value = params.raw.get("DATASETS")
        lines = value if isinstance(value, list) else (params.text("DATASETS") or "").splitlines()
        folders = [Path(text).expanduser() for line in lines if (text := str(line).strip())]
        folders += [params.path("FOLDER")] if params.has("FOLDER") else []
        mode = params.raw["SPLITS"] if params.has("SPLITS") else AUTO
        by_site = SPLIT_MODES[Choice(*SPLIT_MODES).parse(mode, KeyPath("SPLITS", Path()))]
        split_keys = {
            name.lower(): params.text(name) for name in SITE_SPLIT_PARAMETERS if params.has(name)
        }
        out = Path(params.read("FileOutput", "OUTPUT")).expanduser().absolute()
        remove = params.as_list("REMOVE")
        work = partial(
            merge, out, folders, host, by_site=by_site, split_options=split_keys, remove=remove
        )

        def run() -> Results:
            merged = work()
            host.show(merged.lines, merged.warnings)
            counts = {f"{part.upper()}_COUNT": merged.counts[part] for part in SPLITS}
            sites = {"SITE_COUNT": len(merged.collection.sites)}
            return collection_results(merged.collection, host) | counts | sites

        return run


def collection_results(collection: Collection, host: QgisHost) -> Results:
    """Return a collection's results.

    The footprints go in a temporary file, since a review in any site would make them stale.
    """
    from ...core.dataset.footprints import can_have_footprints
    from ...core.errors import join_names
    from ...core.summaries.tables import collection_footprints

    folder = collection.folder
    if unlocated := [
        site.name for site in collection.sites if not can_have_footprints(site.manifest)
    ]:
        host.show(
            [], [f"These sites do not say where their patches lie: {join_names(unlocated, 5)}."]
        )
    path = temporary_footprints(folder, collection_footprints(collection))
    count = len(collection.patches())
    return {"OUTPUT": str(folder), "FOOTPRINTS": path, "PATCH_COUNT": count}
