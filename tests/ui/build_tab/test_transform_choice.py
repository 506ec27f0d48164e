"""The dock asks when the map's transformation and the direct one place the labels differently."""

import shlex

import numpy as np
import pytest
import rasterio.features
from qgis.core import QgsProject

from patchmill import core
from patchmill.ui.build_tab import sharing
from patchmill.ui.build_tab.load_recipe import load_recipe
from support import canvas
from support.canvas import SHAPE, SIDE, count_misplaced, crs_of, rendered_coverage
from support.running import qgis_command, run


@pytest.fixture
def two_datums(analyst, here):
    """Load GDA94 labels over GDA2020 imagery. A Web Mercator map treats the two as one datum."""
    analyst.image, transform = canvas.add_imagery(here, 7855, (145, -37.8), 0.25)
    shape = canvas.shape_in(28355, 7855, transform)
    analyst.labels = canvas.add_polygons(here / "roofs.gpkg", [shape], 28355)
    analyst.settle()
    QgsProject.instance().setCrs(crs_of(3857))
    analyst.set(analyst.build.form, sampler__patch_size=SIDE)
    analyst.answer("everywhere")
    return analyst


def mask_in(folder):
    return core.open_dataset(folder)[0]["target"] == 1


def choose(analyst, answer):
    analyst.click(analyst.build.transform_choice.answer_buttons[answer])
    analyst.settle()


def test_nothing_runs_until_the_question_is_answered(two_datums):
    question, folder = two_datums.build.transform_choice, two_datums.build.output.folder
    assert question.isVisible()
    assert "1.6 m (6.2 pixels) apart" in question.mismatch_message.message
    two_datums.run()
    assert not (folder / "manifest.json").exists()
    assert question.message.message == "Choose one, and run again."
    choose(two_datums, "project")
    assert not question.message.message
    assert two_datums.build.footer.summary.text().startswith("1 patch")
    two_datums.run()
    assert (
        count_misplaced(mask_in(folder), rendered_coverage(two_datums.image, two_datums.labels))
        == 0
    )


def test_direct_transform_is_used_and_saved_in_the_project(two_datums):
    choose(two_datums, "direct")
    two_datums.build.restore(two_datums.build.state())
    two_datums.settle()
    assert two_datums.build.transform_choice.answer_buttons["direct"].isChecked()
    two_datums.run()
    direct = rasterio.features.rasterize([SHAPE], (SIDE, SIDE)) == 1
    assert np.array_equal(mask_in(two_datums.build.output.folder), direct)


def test_changed_answer_for_existing_dataset_gives_a_warning(two_datums):
    choose(two_datums, "project")
    two_datums.run()
    two_datums.go_to(two_datums.build)
    choose(two_datums, "direct")
    two_datums.run()
    assert (
        "6.2 pixels from where the direct transformation puts them"
        in two_datums.review.message.text()
    )


def test_question_is_hidden_when_transforms_agree(two_datums):
    choose(two_datums, "direct")
    QgsProject.instance().setCrs(crs_of(7855))
    two_datums.settle()
    assert not two_datums.build.transform_choice.isVisible()
    assert two_datums.build.preview.error is None


def test_saved_recipe_and_a_command_need_no_project(two_datums, here):
    canvas.choose_operation(28355, 3857, "GDA94 to WGS 84 (2)")
    canvas.choose_operation(7855, 3857, "GDA2020 to WGS 84 (2)")
    QgsProject.instance().setCrs(crs_of(3857))
    two_datums.settle()
    if two_datums.build.transform_choice.isVisible():
        choose(two_datums, "project")
    coverage, folder = (
        rendered_coverage(two_datums.image, two_datums.labels),
        two_datums.build.output.folder,
    )
    words = shlex.split(sharing.command_line(two_datums.build.job()))
    sharing.save_recipe(two_datums.build.job(), here / "job.yaml", here / "copies")
    core.generate(core.load_recipe(here / "job.yaml"))
    assert count_misplaced(mask_in(folder), coverage) == 0
    folder.rename(here / "first")
    run(*qgis_command("segmentation"), *words[words.index("--") + 1 :], cwd=here)
    assert count_misplaced(mask_in(folder), coverage) == 0


def test_loaded_recipe_keeps_its_transform_in_another_project_crs(two_datums, here):
    choose(two_datums, "project")
    coverage = rendered_coverage(two_datums.image, two_datums.labels)
    sharing.save_recipe(two_datums.build.job(), here / "job.yaml", here / "copies")
    QgsProject.instance().setCrs(crs_of(7855))
    load_recipe(two_datums.build, here / "job.yaml")
    two_datums.run()
    assert count_misplaced(mask_in(two_datums.build.output.folder), coverage) == 0
