"""Exporting the form's job as a recipe file or as a qgis_process command."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.errors import DatasetError, InputError
from ...core.files import describe_disk_error, write_atomic
from ...processing_provider.host import DockFeedback, QgisHost
from ...processing_provider.parameters import portable
from ..jobs import AlgorithmJob
from ..widgets.basic import tr


def inputs_folder(output: Path) -> Path:
    """Return the folder for copies of data that exists only in QGIS, such as unsaved edits."""
    return output.with_name(f"{output.name}_inputs")


def save_recipe(job: AlgorithmJob, path: Path, copies_folder: Path) -> None:
    """Write the job as a recipe. Layers without a file are copied into `copies_folder`."""
    job = _with_explicit_transform(job)
    values = portable.portable_parameters(job.checked_values(), copies_folder)
    parameters = job.algorithm.parameter_values(values, job.context)
    recipe = job.algorithm.recipe(parameters, QgisHost(DockFeedback()))()
    try:
        write_atomic(path, recipe.to_yaml(path.parent.resolve(), include_defaults=True))
    except OSError as error:
        raise DatasetError(describe_disk_error(error, path.parent)) from error


def command_line(job: AlgorithmJob) -> str:
    """Return a qgis_process command line that runs the job."""
    job = _with_explicit_transform(job)
    copies_folder = inputs_folder(Path(job.parameters["OUTPUT"]))
    values = portable.portable_parameters(job.checked_values(), copies_folder)
    project = job.context.project()
    if _uses_project_layers(job):
        return portable.command_line(job.algorithm.id(), values, _saved_path(project))
    if not portable.needs_project(values, project):
        return portable.command_line(job.algorithm.id(), values)
    # Some layer settings have no parameter, so the command must run a recipe file.
    digest = hashlib.sha256(repr(values).encode()).hexdigest()[:8]
    path = copies_folder / f"recipe_{digest}.yaml"
    save_recipe(job, path, copies_folder)
    if_exists = {key: value for key, value in values.items() if key == "IF_EXISTS"}
    return portable.command_line("patchmill:generate", {"RECIPE": path} | if_exists)


def _with_explicit_transform(job: AlgorithmJob) -> AlgorithmJob:
    """Return a copy of the job that has the project's coordinate operations in its settings."""
    parameters = {name: value for name, value in job.parameters.items() if name != "TRANSFORM"}
    transform = portable.transform_keys(job.checked_values())
    settings = ({"transform": transform} if transform is not None else {}) | job.settings
    return replace(job, parameters=parameters, settings=settings)


def _uses_project_layers(job: AlgorithmJob) -> bool:
    """Return whether the job has imagery that only the project can supply, such as a WMS."""
    values = job.checked_values()
    names = "IMAGERY", "IMAGERY_AFTER", "LABEL_RASTER", "LABEL_RASTER_AFTER"
    layers = [values.read("RasterLayer", name) for name in names if values.has(name)]
    layers += values.layers("IMAGERY_LAYERS") + values.layers("MORE_IMAGERY")
    needs_project = any(portable.stays_in_project(layer, values) for layer in layers)
    return needs_project or values.has("IMAGERY_GROUP")


def _saved_path(project: Any) -> str:
    """Return the project's file path. Raise InputError if it has unsaved changes."""
    if not project.fileName() or project.isDirty():
        raise InputError(tr("Save the project first: the command takes its imagery from there."))
    return str(project.absoluteFilePath() or project.fileName())
