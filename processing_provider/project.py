"""The project's CRS and coordinate operations, as the core's plain values."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from qgis.core import (
    QgsCoordinateTransform,
    QgsProcessingContext,
    QgsProjUtils,
    QgsRasterLayer,
)

from ..core.host import Project
from ..core.labels.transform_settings import names_a_path
from .features import crs_named, crs_text

FOLLOW, DIRECT, ASK = WAYS = "project", "direct", "ask"
GRID_PATH = re.compile(r'(?<=grids=)(?:"([^",]*[/\\][^",]*)"|([^\s,"@]*[/\\][^\s,]*)(?!\S))')


def project_of(context: QgsProcessingContext, way: str = FOLLOW) -> Project:
    """Return how the canvas converts coordinates. Call this on the main thread."""
    project, folders = context.project(), list(QgsProjUtils.searchPaths())

    def by_name(match: re.Match[str]) -> str:
        path = PurePath(match[1] or match[2])
        folders.append(str(path.parent))
        return path.name

    chosen = tuple((a, b, GRID_PATH.sub(by_name, text)) for a, b, text in _chosen(context))
    name = crs_text(project.crs()) if project and way != DIRECT else None
    if name is None or names_a_path(name):
        return Project(None, chosen, (), tuple(folders), is_direct=way == DIRECT)
    usual = tuple(dict.fromkeys(_usual(project, context.transformContext())))
    return Project(name, chosen, usual, tuple(folders), asks=way == ASK)


def _chosen(context: QgsProcessingContext) -> Iterator[tuple[str, str, str]]:
    for pair, pipeline in context.transformContext().coordinateOperations().items():
        source, target = (crs_text(crs_named(name)) for name in pair)
        if source and target and pipeline:
            yield source, target, pipeline


def _usual(project: Any, transforms: Any) -> Iterator[tuple[str, str, str]]:
    """QGIS converts a vector layer to the map's CRS, but the map to a raster's."""
    seen = set()
    for layer in project.mapLayers().values():
        pair = layer.crs(), project.crs()
        pair = pair[::-1] if isinstance(layer, QgsRasterLayer) else pair
        source, target = map(crs_text, pair)
        if not (source and target) or source == target or (source, target) in seen:
            continue
        seen.add((source, target))
        if not transforms.calculateCoordinateOperation(*pair):
            transform = QgsCoordinateTransform(*pair, transforms)
            if pipeline := transform.instantiatedCoordinateOperationDetails().proj:
                yield source, target, pipeline
