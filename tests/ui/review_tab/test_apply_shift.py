"""The audit's shift is applied with one click, and stays."""

import pytest
import yaml
from qgis.core import QgsFeatureRequest

from patchmill.ui.build_tab.completeness import EVERYWHERE
from patchmill.ui.build_tab.load_recipe import load_recipe
from support.patches import contents
from support.roofs import write_town
from support.running import make

NEEDED = pytest.approx([-9, -6], abs=0.5)  # for labels 9 columns east and 6 rows north


def audit(analyst):
    page = analyst.review.audit
    analyst.review.pages.setCurrentWidget(page)
    analyst.click(page.run_button)
    analyst.settle()
    return page


def apply_shift(analyst):
    """Apply the shift, check that none is left, and return the one in the dataset's recipe."""
    analyst.click(audit(analyst).shift_button)
    analyst.settle()
    assert analyst.review.message.message.startswith("The labels' shift changed")
    page = audit(analyst)
    assert "too little to matter" in page.summary.text()
    assert not page.shift_button.isVisible()
    recipe = analyst.review.table.folder / "recipe.yaml"
    return yaml.safe_load(recipe.read_text())["labels"]["shift"]


def test_one_click_adds_to_the_forms_shift_and_the_next_run_keeps_it(analyst, tmp_path):
    paths = write_town(tmp_path, (9, -6))
    before = paths[1].read_bytes()
    image, labels = analyst.add(*paths)
    form = analyst.build.form
    analyst.set(form, imagery=image, labels=labels)
    analyst.set(form, sampler__patch_size=128, shift=[-2, 3])
    analyst.answer(EVERYWHERE)
    analyst.run()
    assert apply_shift(analyst) == form["shift"] == NEEDED
    assert not analyst.review.update_banner.update_button.isVisible()
    folder = analyst.review.table.folder
    patches = contents(folder)
    analyst.go_to(analyst.build)
    analyst.run()
    assert contents(folder) == patches
    assert (paths[1].read_bytes(), labels.isModified()) == (before, False)

    (copy := labels.materialize(QgsFeatureRequest())).setName("other")
    analyst.project.addMapLayer(copy)
    analyst.set(form, labels=copy)
    assert form["shift"] is None


def test_a_scratch_layer_is_not_shifted_twice_once_only_its_snapshot_is_left(analyst, tmp_path):
    image, labels = analyst.add(*write_town(tmp_path, (9, -6)))
    analyst.project.addMapLayer(scratch := labels.materialize(QgsFeatureRequest()))
    analyst.set(analyst.build.form, imagery=image, labels=scratch)
    analyst.set(analyst.build.form, sampler__patch_size=128, shift=[-2, 3])
    analyst.answer(EVERYWHERE)
    analyst.run()
    analyst.project.removeMapLayers([scratch.id(), labels.id()])
    analyst.settle()
    assert apply_shift(analyst) == NEEDED


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_recipe_with_a_list_of_layers_takes_the_shift(analyst, tmp_path, is_loaded):
    image, path = write_town(tmp_path, (9, -6))
    labels = {"files": [{"path": path, "class": "roof"}], "shift": [1, 1]}
    folder = make(tmp_path, imagery=image, labels=labels, sampler={"patch_size": 128}).folder
    if is_loaded:
        load_recipe(analyst.build, folder / "recipe.yaml")
    analyst.go_to(analyst.review)
    analyst.review.picker.set(str(folder))
    analyst.settle()
    assert apply_shift(analyst) == NEEDED
    if is_loaded:
        assert yaml.safe_load(analyst.build.form["yaml"])["labels"]["shift"] == NEEDED
