"""The dock asks where the map and a direct transformation put the labels apart."""

import shlex

import numpy as np
import pytest
import rasterio.features
from qgis.core import QgsProject

from patchmill import core
from patchmill.ui.build_tab import sharing
from patchmill.ui.build_tab.load_recipe import load_recipe
from support import canvas
from support.canvas import SHAPE, SIDE, crs_of, misplaced, shown_over
from support.running import qgis_command, run


@pytest.fixture
def shown(analyst, here):
    """GDA94 labels over GDA2020 imagery, which a Web Mercator map takes for one datum."""
    analyst.image, transform = canvas.lay_imagery(here, 7855, (145, -37.8), 0.25)
    shape = canvas.shape_in(28355, 7855, transform)
    analyst.labels = canvas.lay_polygons(here / "roofs.gpkg", [shape], 28355)
    analyst.settle()
    QgsProject.instance().setCrs(crs_of(3857))
    analyst.set(analyst.build.form, sampler__patch_size=SIDE)
    analyst.answer("everywhere")
    return analyst


def mask_in(folder):
    return core.open_dataset(folder)[0]["target"] == 1


def choose(analyst, answer):
    analyst.click(analyst.build.transform_choice.answers[answer])
    analyst.settle()


def test_nothing_runs_until_the_question_is_answered(shown):
    question, folder = shown.build.transform_choice, shown.build.output.folder
    assert question.isVisible()
    assert "1.6 m (6.2 pixels) apart" in question.distance.message
    shown.run()
    assert not (folder / "manifest.json").exists()
    assert question.message.message == "Choose one, and run again."
    choose(shown, "project")
    assert not question.message.message
    assert shown.build.footer.summary.text().startswith("1 patch")
    shown.run()
    assert misplaced(mask_in(folder), shown_over(shown.image, shown.labels)) == 0


def test_direct_transform_is_used_and_saved_in_the_project(shown):
    choose(shown, "direct")
    shown.build.restore(shown.build.state())
    shown.settle()
    assert shown.build.transform_choice.answers["direct"].isChecked()
    shown.run()
    direct = rasterio.features.rasterize([SHAPE], (SIDE, SIDE)) == 1
    assert np.array_equal(mask_in(shown.build.output.folder), direct)


def test_changed_answer_for_existing_dataset_gives_a_warning(shown):
    choose(shown, "project")
    shown.run()
    shown.go_to(shown.build)
    choose(shown, "direct")
    shown.run()
    assert (
        "6.2 pixels from where the direct transformation puts them" in shown.review.message.text()
    )


def test_question_is_hidden_when_transforms_agree(shown):
    choose(shown, "direct")
    QgsProject.instance().setCrs(crs_of(7855))
    shown.settle()
    assert not shown.build.transform_choice.isVisible()
    assert shown.build.preview.error is None


def test_saved_recipe_and_a_command_need_no_project(shown, here):
    canvas.choose_operation(28355, 3857, "GDA94 to WGS 84 (2)")
    canvas.choose_operation(7855, 3857, "GDA2020 to WGS 84 (2)")
    QgsProject.instance().setCrs(crs_of(3857))
    shown.settle()
    if shown.build.transform_choice.isVisible():
        choose(shown, "project")
    shares, folder = shown_over(shown.image, shown.labels), shown.build.output.folder
    words = shlex.split(sharing.command(shown.build.job()))
    sharing.save_recipe(shown.build.job(), here / "job.yaml", here / "copies")
    core.generate(core.load_recipe(here / "job.yaml"))
    assert misplaced(mask_in(folder), shares) == 0
    folder.rename(here / "first")
    run(*qgis_command("segmentation"), *words[words.index("--") + 1 :], cwd=here)
    assert misplaced(mask_in(folder), shares) == 0


def test_loaded_recipe_keeps_its_transform_in_another_project_crs(shown, here):
    choose(shown, "project")
    shares = shown_over(shown.image, shown.labels)
    sharing.save_recipe(shown.build.job(), here / "job.yaml", here / "copies")
    QgsProject.instance().setCrs(crs_of(7855))
    load_recipe(shown.build, here / "job.yaml")
    shown.run()
    assert misplaced(mask_in(shown.build.output.folder), shares) == 0
