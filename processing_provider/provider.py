"""The Processing provider, which lists the algorithms."""

from pathlib import Path

from qgis.core import QgsProcessingAlgorithm, QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon

from ..core.tasks.registry import TASKS
from ..core.version import version
from .algorithms.audit import AuditDataset
from .algorithms.base import Algorithm
from .algorithms.dataset_tools import Card, LoadDataset, Merge, Review, Split, Stats, Verify
from .algorithms.export import ExportDataset
from .algorithms.generate import Generate, task_algorithm
from .algorithms.osm_labels import OsmLabels
from .algorithms.predict import Predict
from .algorithms.scenes import FetchScenes, LoadScenes, SearchScenes
from .algorithms.scoring import Evaluate, ImportAnnotations

NAME = "Patchmill"
ICON = Path(__file__).parents[1] / "resources" / "icons" / "patchmill.svg"
GROUPS: tuple[tuple[type[Algorithm], ...], ...] = (
    (*map(task_algorithm, TASKS.values()), Generate),
    (LoadDataset, Split, Review, Stats, Card, Verify, Merge, AuditDataset, ExportDataset),
    (Predict, ImportAnnotations, Evaluate),
    (SearchScenes, FetchScenes, LoadScenes, OsmLabels),
)


class Provider(QgsProcessingProvider):
    def id(self) -> str:
        return "patchmill"

    def name(self) -> str:
        return NAME

    def versionInfo(self) -> str:
        return version()

    def icon(self) -> QIcon:
        return QIcon(str(ICON))

    def loadAlgorithms(self) -> None:
        for group in GROUPS:
            for algorithm in group:
                self.addAlgorithm(algorithm())

    def algorithms_by_group(self) -> list[list[QgsProcessingAlgorithm]]:
        by_name = {algorithm.name(): algorithm for algorithm in self.algorithms()}
        return [[by_name[algorithm.key] for algorithm in group] for group in GROUPS]
