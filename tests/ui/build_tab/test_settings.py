"""A setting that is left alone has the recipe's default, in the algorithms and in the dock."""

from pathlib import Path

import pytest

from patchmill.core.recipe import parse_recipe
from patchmill.core.settings.blocks import values_of
from patchmill.processing_provider.host import DockFeedback, QgisHost
from patchmill.ui.jobs import AlgorithmJob

TASKS = "segmentation", "detection", "instance", "classification", "change", "regression"
MASKS = {"labels.unmapped": "ignore", "sampler.drop_unannotated": True}
# What the manual lists as the algorithms' own.
OWN = {
    "segmentation": MASKS,
    "detection": {},
    "instance": {},
    "classification": {"labels.unmapped": "ignore"},
    "change": MASKS,
    "regression": MASKS,
}


def settings_in(recipe):
    blocks = {name: getattr(recipe, name) for name in ("labels", "sampler", "split", "region")}
    blocks |= {"options": recipe.options, "imagery": recipe.imagery[0]}
    return {f"{n}.{key}": v for n, block in blocks.items() for key, v in values_of(block).items()}


def differences(job, values):
    """Compare with a recipe that names only the inputs."""
    recipe = job.algorithm.recipe(
        job.algorithm.parameter_values(values, job.context), QgisHost(DockFeedback())
    )
    sources = [{"name": name, "path": "a.tif"} for name in ("before", "after")]
    keys = {"task": job.name, "imagery": sources if job.name == "change" else {"path": "a.tif"}}
    keys |= {"labels": {"path": "a.gpkg", "label_field": "code"}, "region": {"path": "b.gpkg"}}
    keys |= {"sampler": {"patch_size": 256}, "writer": {"staging_dir": "out"}, "split": {}}
    ours, plain = settings_in(recipe()), settings_in(parse_recipe(keys, Path.cwd()))
    named = "path", "label_field", "classes", "random_seed"
    return {k: v for k, v in ours.items() if v != plain[k] and not k.endswith(named)}


@pytest.mark.parametrize("task", TASKS)
def test_algorithm_defaults_match_recipe_defaults(analyst, here, task):
    values = {"IMAGERY": "rgb.tif", "LABELS": "buildings.geojson", "AOI": "areas.geojson"}
    values |= {"OUTPUT": "out"} | ({"IMAGERY_AFTER": "later.tif"} if task == "change" else {})
    values = {name: str(here / path) for name, path in values.items()} | {"CLASS_FIELD": "code"}
    job = AlgorithmJob(task, analyst.build.plugin.processing_context())
    assert differences(job, values) == OWN[task]
    # The Toolbox's dialog sends every parameter's own default.
    shown = {item.name(): item.defaultValue() for item in job.algorithm.parameterDefinitions()}
    assert differences(job, shown | values) == OWN[task]


def test_dock_defaults_match_recipe_defaults_after_switching_task(analyst, here):
    names = "rgb.tif", "later.tif", "areas.geojson", "buildings.geojson"
    image, later, areas, buildings = analyst.add(*(here / name for name in names))
    analyst.settle()
    form = analyst.build.form
    analyst.area.form.restore({"kind": "layer", "layer": areas.id()})
    analyst.set(form, imagery=image, labels=buildings)
    for task in (*TASKS, "detection", "segmentation"):
        analyst.set(form, task=task)
        form["field"], form["imagery_after"] = "code", later.id()
        job = analyst.build.job()
        assert differences(job, job.values()) == OWN[task], task
