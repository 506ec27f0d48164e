"""Exporting the form's job as a recipe file or as a qgis_process command."""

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


def inputs_folder(output: Path) -> Path:
    """Return the folder for copies of data that exists only in QGIS, such as unsaved edits."""
    return output.with_name(f"{output.name}_inputs")


def save_recipe(job: AlgorithmJob, path: Path, copies: Path) -> None:
    """Write the job as a recipe. Layers without a file are copied into the folder `copies`."""
    job = with_explicit_transform(job)
    values = portable_parameters(job.checked_values(), copies)
    parameters = job.algorithm.parameter_values(values, job.context)
    recipe = job.algorithm.recipe(parameters, QgisHost(DockFeedback()))()
    try:
        write_atomic(path, recipe.to_yaml(path.parent.resolve(), include_defaults=True))
    except OSError as error:
        raise DatasetError(describe_disk_error(error, path.parent)) from error


def command(job: AlgorithmJob) -> str:
    """Return a qgis_process command line that runs the job."""
    job = with_explicit_transform(job)
    copies = inputs_folder(Path(job.parameters["OUTPUT"]))
    values = portable_parameters(job.checked_values(), copies)
    if _uses_project_layers(job):
        return command_line(job.algorithm.id(), values, _saved_project_path(job.context.project()))
    if not needs_project(values, job.context.project()):
        return command_line(job.algorithm.id(), values)
    # Some layer settings have no parameter, so the command must run a recipe file.
    digest = hashlib.sha256(repr(values).encode()).hexdigest()[:8]
    save_recipe(job, path := copies / f"recipe_{digest}.yaml", copies)
    if_exists = {key: value for key, value in values.items() if key == "IF_EXISTS"}
    return command_line("patchmill:generate", {"RECIPE": path} | if_exists)


def _uses_project_layers(job: AlgorithmJob) -> bool:
    """Return whether the job has imagery that only the project can supply, such as a WMS."""
    parameters = job.checked_values()
    layers = [
        parameters.read("RasterLayer", name)
        for name in ("IMAGERY", "IMAGERY_AFTER", "LABEL_RASTER", "LABEL_RASTER_AFTER")
        if parameters.has(name)
    ]
    layers += parameters.read("LayerList", "MORE_IMAGERY") if parameters.has("MORE_IMAGERY") else []
    return parameters.has("IMAGERY_GROUP") or any(
        stays_in_project(layer, parameters) for layer in layers
    )


def _saved_project_path(project: Any) -> str:
    if not project.fileName() or project.isDirty():
        raise InputError(tr("Save the project first: the command takes its imagery from there."))
    return str(project.absoluteFilePath() or project.fileName())
