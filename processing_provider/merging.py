"""The algorithm that makes many datasets one, and a collection's footprints."""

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

from ..core.dataset.split_lists import SPLITS
from .algorithm import Algorithm, Results, Work
from .host import QgisHost
from .making import dataset_outputs, split_outputs, temporary_footprints
from .parameters import AUTO, Given, Knob, Parameter, choice, explained

if TYPE_CHECKING:
    from ..core.contents.collection import Collection

MODES = {AUTO: None, "keep": False, "sites": True}
DEALING = {
    "TEST_RATIO": ("Test share", "Of the patches. At first 0.2."),
    "VAL_RATIO": ("Validation share", "Of the rest. At first 0.1."),
    "SEED": ("Seed", "At first 42."),
}


class Merge(Algorithm):
    key = "merge"
    title = "Merge sites"
    about = (
        "Makes datasets of one task, in any CRSs, one collection, or adds them to it.\n"
        "Nothing is copied. Classes are matched by name. Sites that the collection has already "
        "keep their names, class IDs and splits."
    )

    def inputs(self) -> Sequence[Parameter | Knob]:
        text = QgsProcessingParameterString
        sites = text("DATASETS", "Or dataset folders, one a line", multiLine=True, optional=True)
        is_folder, title = QgsProcessingParameterFile.Behavior.Folder, "Folder with the datasets"
        parent = QgsProcessingParameterFile("FOLDER", title, is_folder, optional=True)
        remove = text("REMOVE", "Sites to take out", optional=True)
        again = " If given, whole sites are dealt; if changed, all of them again."
        return [
            explained(parent, "Every dataset in it, at any depth, becomes a site."),
            explained(sites, "Each is a dataset, a folder that holds datasets, or a pattern."),
            explained(
                choice("SPLITS", "Splits", list(MODES), AUTO),
                "Keep each site's own, or deal whole sites. auto leaves a collection as it is, "
                "and keeps them in a new one.",
            ),
            *(
                explained(text(name, label, optional=True), hint + again, advanced=True)
                for name, (label, hint) in DEALING.items()
            ),
            explained(remove, "Their names, separated by commas.", advanced=True),
            QgsProcessingParameterFolderDestination("OUTPUT", "Collection folder"),
        ]

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        sites = QgsProcessingOutputNumber("SITE_COUNT", "Sites")
        return [*dataset_outputs(), sites, *split_outputs()]

    def gather(self, given: Given, host: QgisHost) -> Work:
        from ..core.settings.kinds import Choice, Place
        from ..core.tools.merge import merge

        value = given.values.get("DATASETS")
        lines = value if isinstance(value, list) else (given.text("DATASETS") or "").splitlines()
        folders = [Path(text).expanduser() for line in lines if (text := str(line).strip())]
        folders += [given.path("FOLDER")] if given.has("FOLDER") else []
        mode = given.values["SPLITS"] if given.has("SPLITS") else AUTO
        by_site = MODES[Choice(*MODES).parse(mode, Place("SPLITS", Path()))]
        dealing = {name.lower(): given.text(name) for name in DEALING if given.has(name)}
        out = Path(given.read("FileOutput", "OUTPUT")).expanduser().absolute()
        remove = given.parts("REMOVE")
        work = partial(merge, out, folders, host, by_site=by_site, dealing=dealing, remove=remove)

        def run() -> Results:
            merged = work()
            host.show(merged.lines, merged.warnings)
            counts = {f"{part.upper()}_COUNT": merged.counts[part] for part in SPLITS}
            sites = {"SITE_COUNT": len(merged.collection.sites)}
            return collection_results(merged.collection, host) | counts | sites

        return run


def collection_results(collection: Collection, host: QgisHost) -> Results:
    """The footprints go in a temporary file, since a review in any site would make them stale."""
    from ..core.contents.site_tables import collection_footprints
    from ..core.dataset.footprints import can_have_footprints
    from ..core.errors import listing

    folder = collection.folder
    if lost := [site.name for site in collection.sites if not can_have_footprints(site.manifest)]:
        host.show([], [f"These sites do not say where their patches lie: {listing(lost, 5)}."])
    path = temporary_footprints(folder, collection_footprints(collection))
    count = len(collection.members())
    return {"OUTPUT": str(folder), "FOOTPRINTS": path, "PATCH_COUNT": count}
