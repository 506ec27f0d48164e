"""Opening a project that an earlier release saved."""

import pytest

from patchmill import core
from patchmill.ui.build_tab.job_form import without_old_defaults
from support.analyst import until
from support.comparing import pixels
from support.running import all_bytes, manifest

made_by_0_1 = pytest.mark.parametrize("released", ["0.1.0"], indirect=True)


def open_project(analyst, released):
    assert analyst.project.read(str(released / "project.qgs"))
    until(lambda: analyst.review.table is not None)
    analyst.settle()
    return analyst.build.form


def masks(folder):
    return {path.name: pixels(path).tobytes() for path in folder.glob("Masks/*")}


def test_project_restores_form_and_review(analyst, released):
    form = open_project(analyst, released)
    assert (form["sampler.patch_size"], form["field"]) == (16, "kind")
    assert analyst.build.output.folder == released / "dataset"
    assert list(analyst.review.table.statuses).count("rejected") == 1


@made_by_0_1
def test_old_project_offers_update(analyst, released):
    folder = released / "dataset"
    before, old_masks = all_bytes(folder), masks(folder)
    open_project(analyst, released)
    statuses = list(analyst.review.table.statuses)

    analyst.go_to(analyst.review)
    assert "new rules" in analyst.review.update_banner.message.message
    analyst.go_to(analyst.build)
    assert "Patchmill 0.1 made dataset" in analyst.run(reply="Cancel")
    assert all_bytes(folder) == before

    (folder / "Masks/patch_0000000.png").unlink()
    analyst.run(reply="Update")
    assert (masks(folder), manifest(folder)["patchmill"]["format"]) == (old_masks, 2)
    # Each house lies in a patch of the top row, and in the one below it.
    leaks = [
        status == "train" and below in ("val", "test")
        for status, below in zip(statuses, statuses[4:] + statuses[:4], strict=True)
    ]
    kept = ["" if leak else status for status, leak in zip(statuses, leaks, strict=True)]
    assert list(analyst.review.table.statuses) == kept != statuses
    assert core.load_recipe(folder / "recipe.yaml").sampler.pad_mode == "imagery"
    analyst.go_to(analyst.build)
    analyst.run()


@made_by_0_1
def test_old_defaults_are_replaced_by_current_ones(analyst, released):
    form = open_project(analyst, released)
    for name in ("detection.min_visible", "sampler.max_empty_ratio", "continuous.scale"):
        assert form[name] == analyst.build.settings.defaults[name]
    assert (form["detection.min_visible"], form["sampler.pad_mode"]) == (0, "imagery")
    chosen = {"task": "segmentation", "detection.min_visible": 0.5, "vector.unmapped": "background"}
    assert without_old_defaults(chosen) == chosen


def test_old_default_chosen_explicitly_is_kept(ready):
    ready.set(ready.build.form, sampler__pad_mode="zero")
    ready.build.restore(ready.build.state())
    assert ready.build.form["sampler.pad_mode"] == "zero"
