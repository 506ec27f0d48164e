"""The controls generated from the settings' declarations, and their defaults."""

from dataclasses import dataclass
from pathlib import Path

import pytest
from qgis.PyQt.QtWidgets import QLabel

from patchmill.core.dataset.settings import Writer
from patchmill.core.recipe import parse_recipe
from patchmill.core.settings.blocks import setting, settings_of, values_of
from patchmill.core.settings.kinds import Choice
from patchmill.processing_provider.host import DockFeedback, QgisHost
from patchmill.ui.build_tab.settings import BLOCKS
from patchmill.ui.jobs import AlgorithmJob

TASKS = "segmentation", "detection", "instance", "classification", "change", "regression"
MASKS = {"labels.unmapped": "ignore", "sampler.drop_unannotated": True}
# The defaults in which the algorithms differ from a recipe, as the manual lists them.
ALGORITHM_DEFAULTS = {
    "segmentation": MASKS,
    "detection": {},
    "instance": {},
    "classification": {"labels.unmapped": "ignore"},
    "change": MASKS,
    "regression": MASKS,
}
# Settings that have a hand-made control, or can be given only under Other settings.
NOT_GENERATED = {
    "recipe": "task region sites imagery grid labels transform sampler writer split",
    "sampler": "positions",
    "split": "path field",
    "grid": "pixel_size",
    "region": "west south east north crs path layer",
    "imagery": "name stretch",
    "file": "name chunk_rows resampling stretch path bands categorical mosaic_transform quality",
    "archive": "name chunk_rows resampling stretch path site bands date",
    "web": "name chunk_rows resampling stretch max_connections",
    "vector": "class_name shift path layer label_field files osm classes class_ids renumber names "
    "priority buffer annotated_area",
    "raster": "collection year path classes class_ids renumber names resampling annotated_area",
    "continuous": "collection year path annotated_area",
    "writer": "staging_dir image_format stack_sources",
    "detection": "point_box_size",
    "change": "before after transitions",
}


def settings_in(recipe):
    blocks = {name: getattr(recipe, name) for name in ("labels", "sampler", "split", "region")}
    blocks |= {"options": recipe.options, "imagery": recipe.imagery[0]}
    return {f"{n}.{key}": v for n, block in blocks.items() for key, v in values_of(block).items()}


def differences(job, values):
    """Return the settings that differ from those of a recipe that names only the inputs."""
    recipe = job.algorithm.recipe(
        job.algorithm.parameter_values(values, job.context), QgisHost(DockFeedback())
    )
    sources = [{"name": name, "path": "a.tif"} for name in ("before", "after")]
    keys = {"task": job.name, "imagery": sources if job.name == "change" else {"path": "a.tif"}}
    keys |= {"labels": {"path": "a.gpkg", "label_field": "code"}, "region": {"path": "b.gpkg"}}
    keys |= {"sampler": {"patch_size": 256}, "writer": {"staging_dir": "out"}, "split": {}}
    actual, minimal = settings_in(recipe()), settings_in(parse_recipe(keys, Path.cwd()))
    input_keys = "path", "label_field", "classes", "random_seed"
    return {k: v for k, v in actual.items() if v != minimal[k] and not k.endswith(input_keys)}


@pytest.mark.parametrize("task", TASKS)
def test_algorithm_defaults_match_recipe_defaults(analyst, here, task):
    values = {"IMAGERY": "rgb.tif", "LABELS": "buildings.geojson", "AOI": "areas.geojson"}
    values |= {"OUTPUT": "out"} | ({"IMAGERY_AFTER": "later.tif"} if task == "change" else {})
    values = {name: str(here / path) for name, path in values.items()} | {"CLASS_FIELD": "code"}
    job = AlgorithmJob(task, analyst.build.plugin.processing_context())
    assert differences(job, values) == ALGORITHM_DEFAULTS[task]
    # The Toolbox's dialog sends every parameter's own default.
    dialog_values = {
        item.name(): item.defaultValue() for item in job.algorithm.parameterDefinitions()
    }
    assert differences(job, dialog_values | values) == ALGORITHM_DEFAULTS[task]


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
        assert differences(job, job.values()) == ALGORITHM_DEFAULTS[task], task


def test_every_setting_has_a_control(analyst):
    for name, (_, block) in BLOCKS.items():
        generated = {
            field.key for field in analyst.build.settings.fields.values() if field.block == name
        }
        assert set(settings_of(block)) - generated == set(NOT_GENERATED.get(name, "").split()), name


def test_only_the_main_settings_are_outside_the_collapsed_groups(analyst):
    fields = analyst.build.settings.fields
    assert [name for name, field in fields.items() if field.group == "patches"] == [
        "classification.mode",
        "classification.min_fraction",
        "sampler.patch_size",
        "sampler.stride",
        "split.strategy",
    ]


def test_newly_declared_setting_gets_a_row_and_reaches_the_job(ready, monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class ExtendedWriter(Writer):
        packing: str = setting(
            Choice("fast", "small", titles={"fast": "Fastest"}), "Help.", "fast", title="Packing"
        )

    monkeypatch.setitem(BLOCKS, "writer", ("writer", ExtendedWriter))
    ready.plugin.unload()
    ready.plugin.initGui()
    ready.settle()

    combo = ready.build.form.widget("writer.packing")
    (label,) = (label for label in ready.build.findChildren(QLabel) if label.buddy() is combo)
    group = combo.parent().parent()
    assert (group.title(), label.text(), combo.currentText()) == ("Files", "Packing", "Fastest")
    ready.set(ready.build.form, writer__packing="small")
    assert ready.build.job().settings["writer"] == {"packing": "small"}
