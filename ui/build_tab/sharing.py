"""The form's job outside the dock: as a recipe file, and as a command."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

from ...core.errors import DatasetError, InputError
from ...core.files import describe_disk_error, write_atomic
from ...processing_provider.host import DockFeedback, QgisHost
from ...processing_provider.parameters.portable import (
    command_line,
    needs_project,
    portable_parameters,
    stays_in_project,
)
from ..jobs import AlgorithmJob
from ..widgets.basic import tr
from .transform_choice import with_explicit_transform


def inputs_folder(beside: Path) -> Path:
    """Return the folder for copies of what only QGIS holds, such as unsaved edits."""
    return beside.with_name(f"{beside.name}_inputs")


def save_recipe(job: AlgorithmJob, path: Path, copies: Path) -> None:
    job = with_explicit_transform(job)
    values = portable_parameters(job.algorithm.parameter_values(job.values(), job.context), copies)
    given = job.algorithm.parameter_values(values, job.context)
    recipe = job.algorithm.recipe(given, QgisHost(DockFeedback()))()
    try:
        write_atomic(path, recipe.to_yaml(path.parent.resolve(), include_defaults=True))
    except OSError as error:
        raise DatasetError(describe_disk_error(error, path.parent)) from error


def command(job: AlgorithmJob) -> str:
    job = with_explicit_transform(job)
    copies = inputs_folder(Path(job.parameters["OUTPUT"]))
    values = portable_parameters(job.algorithm.parameter_values(job.values(), job.context), copies)
    if _uses_project_layers(job):
        return command_line(job.algorithm.id(), values, _saved_project_path(job.context.project()))
    if not needs_project(values, job.context.project()):
        return command_line(job.algorithm.id(), values)
    mark = hashlib.sha256(repr(values).encode()).hexdigest()[:8]
    save_recipe(job, path := copies / f"recipe_{mark}.yaml", copies)
    if_exists = {key: value for key, value in values.items() if key == "IF_EXISTS"}
    return command_line("patchmill:generate", {"RECIPE": path} | if_exists)


def _uses_project_layers(job: AlgorithmJob) -> bool:
    given = job.algorithm.parameter_values(job.values(), job.context)
    layers = [
        given.read("RasterLayer", name)
        for name in ("IMAGERY", "IMAGERY_AFTER", "LABEL_RASTER", "LABEL_RASTER_AFTER")
        if given.has(name)
    ]
    layers += given.read("LayerList", "MORE_IMAGERY") if given.has("MORE_IMAGERY") else []
    return given.has("IMAGERY_GROUP") or any(stays_in_project(layer, given) for layer in layers)


def _saved_project_path(project: Any) -> str:
    if not project.fileName() or project.isDirty():
        raise InputError(tr("Save the project first: the command takes its imagery from there."))
    return str(project.absoluteFilePath() or project.fileName())
