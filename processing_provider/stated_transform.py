"""A job's coordinate operations as keys of a recipe, so that it runs without the project."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..core import crs
from ..core.cut.kept_transform import recorded_transform, transform_record
from ..core.dataset.manifest import MANIFEST_NAME, Manifest
from ..core.labels.operations import Step, first_available
from ..core.labels.transform_settings import Operation, Transform, names_a_path
from ..core.recipe import OVERWRITE
from .features import crs_text
from .layers import chosen_features, extent_of
from .parameters import Given
from .project import DIRECT, FOLLOW, project_of


def stated_transform(given: Given) -> dict[str, Any] | None:
    """Return the `transform` block that stands in for the project; None if none is needed."""
    folder = Path(given.text("OUTPUT") or "")
    is_kept = (folder / MANIFEST_NAME).is_file() and given.text("IF_EXISTS") != OVERWRITE
    if is_kept and (recorded := recorded_transform(Manifest.load(folder))):
        return transform_record(recorded)
    project, used = project_of(given.context, given.text("TRANSFORM") or FOLLOW), crs_names(given)
    used |= {project.crs} if project.crs else set()
    if len(used) < 2 or not (project.crs or project.chosen or given.text("TRANSFORM") == DIRECT):
        return None
    telling = (
        (source, target, pipeline)
        for source, target, pipeline in project.usual
        if not _is_implied(source, target, pipeline)
    )
    operations = tuple(
        Operation(source=source, target=target, pipeline=pipeline)
        for source, target, pipeline in (*project.chosen, *telling)
        if all(not names_a_path(n) and any(crs.same(n, x) for x in used) for n in (source, target))
    )
    return transform_record(Transform(project_crs=project.crs, operations=operations))


def crs_names(given: Given) -> set[str]:
    """Return the CRSs of a job's layers and extent."""
    layers, names = [], set[str | None]()
    for definition in given.algorithm.parameterDefinitions():
        name, kind = definition.name(), definition.type()
        if not given.has(name):
            continue
        if kind == "source":
            layers.append(chosen_features(given, name)[0])
        elif kind == "raster":
            layers.append(given.read("RasterLayer", name))
        elif kind == "multilayer":
            layers += given.read("LayerList", name)
        elif kind == "extent":
            names.add(extent_of(given, name)[1])
    return {name for name in names | {crs_text(x.crs()) for x in layers if x} if name}


def _is_implied(source: str, target: str, pipeline: str) -> bool:
    """Within one datum, every installation of PROJ finds the same operation."""
    found = pipeline, first_available(source, target)
    return all(Step(source, target, text).keeps_datum for text in found)
