"""Hands a dataset from the Toolbox to the dock's Review tab, which this package cannot import."""

from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingContext, QgsProcessingLayerPostProcessorInterface, QgsVectorLayer
from qgis.PyQt.QtCore import QObject, pyqtSignal

from .footprints import load_on_completion, set_post_processor


class _Requests(QObject):
    made = pyqtSignal(object, str)  # the dataset's folder, and the ID of its layer of footprints


REVIEW_REQUESTS = _Requests()


class _ReviewRequester(QgsProcessingLayerPostProcessorInterface):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    def postProcessLayer(self, layer: Any, context: QgsProcessingContext, feedback: Any) -> None:
        REVIEW_REQUESTS.made.emit(self._folder, layer.id())


def can_review(folder: Path) -> bool:
    """Return whether there is a dock to ask, and the folder holds a dataset or a collection."""
    from ...core.dataset.manifest import MANIFEST_NAME, is_collection

    has_dock = REVIEW_REQUESTS.receivers(REVIEW_REQUESTS.made) > 0
    return has_dock and ((folder / MANIFEST_NAME).is_file() or is_collection(folder))


def review_on_completion(folder: Path, footprints: Path, context: QgsProcessingContext) -> None:
    """Ask for Review once the footprints are on the map.

    A dialog loads them, and a script's `processing.run` does not. So a script opens nothing.
    """
    layer = QgsVectorLayer(str(footprints), f"{folder.name} patches")
    load_on_completion(layer, context)
    if context.willLoadLayerOnCompletion(layer.id()):
        set_post_processor(layer.id(), _ReviewRequester(folder), context)
