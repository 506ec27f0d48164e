"""Reads the project's CRS and coordinate operations as the core's plain values."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from qgis.core import QgsCoordinateTransform, QgsProcessingContext, QgsProjUtils, QgsRasterLayer

from ...core.host import ProjectTransforms
from ...core.vector.settings import refers_to_path
from .features import crs_from_string, crs_to_string

FOLLOW_PROJECT, DIRECT, ASK = TRANSFORM_MODES = "project", "direct", "ask"
# A datum grid's path in a PROJ pipeline, quoted or not.
GRID_PATH = re.compile(r'(?<=grids=)(?:"([^",]*[/\\][^",]*)"|([^\s,"@]*[/\\][^\s,]*)(?!\S))')


def read_project_transforms(
    context: QgsProcessingContext, mode: str = FOLLOW_PROJECT
) -> ProjectTransforms:
    """Return the project's CRS and coordinate operations. Call this on the main thread."""
    project, folders = context.project(), list(QgsProjUtils.searchPaths())

    def strip_folder(match: re.Match[str]) -> str:
        """Return a datum grid's file name, and add its folder to the search path."""
        path = PurePath(match[1] or match[2])
        folders.append(str(path.parent))
        return path.name

    user_ops = tuple(
        (source, target, GRID_PATH.sub(strip_folder, pipeline))
        for source, target, pipeline in _user_operations(context)
    )
    map_crs = crs_to_string(project.crs()) if project and mode != DIRECT else None
    if map_crs is None or refers_to_path(map_crs):
        return ProjectTransforms(None, user_ops, (), tuple(folders), is_direct=mode == DIRECT)
    default_ops = tuple(_default_operations(project, context.transformContext()))
    return ProjectTransforms(
        map_crs, user_ops, default_ops, tuple(folders), ask_on_conflict=mode == ASK
    )


def _user_operations(context: QgsProcessingContext) -> Iterator[tuple[str, str, str]]:
    for pair, pipeline in context.transformContext().coordinateOperations().items():
        source, target = (crs_to_string(crs_from_string(name)) for name in pair)
        if source and target and pipeline:
            yield source, target, pipeline


def _default_operations(project: Any, transforms: Any) -> Iterator[tuple[str, str, str]]:
    """Yield the operation that QGIS picks for each layer.

    QGIS transforms from the layer's CRS to the map's for vectors, and in reverse for rasters.
    """
    seen = set()
    for layer in project.mapLayers().values():
        pair = layer.crs(), project.crs()
        pair = pair[::-1] if isinstance(layer, QgsRasterLayer) else pair
        source, target = map(crs_to_string, pair)
        if not (source and target) or source == target or (source, target) in seen:
            continue
        seen.add((source, target))
        if not transforms.calculateCoordinateOperation(*pair):
            transform = QgsCoordinateTransform(*pair, transforms)
            if pipeline := transform.instantiatedCoordinateOperationDetails().proj:
                yield source, target, pipeline
