"""The `init`, `validate`, `plan` and `doctor` commands."""

import json
import sys

import pytest

from patchmill import core
from patchmill.core.tasks.registry import TASKS
from support.running import patchmill, run

EXAMPLE_FILES = {
    "image.tif": "rgb.tif",
    "before.tif": "rgb.tif",
    "after.tif": "later.tif",
    "labels.gpkg": "buildings.geojson",
    "changes.gpkg": "buildings.geojson",
    "field: class": "field: kind",
}


@pytest.mark.parametrize("task", TASKS)
def test_each_template_runs_once_its_paths_are_filled_in(here, task):
    patchmill("init", "--template", task, cwd=here)
    text = (here / "recipe.yaml").read_text()
    for example, replacement in EXAMPLE_FILES.items():
        text = text.replace(example, replacement)
    (here / "recipe.yaml").write_text(text)
    outcome = core.generate(core.load_recipe(here / "recipe.yaml"))
    assert core.open_dataset(outcome.folder).task == task


def test_interactive_init_leads_to_a_dataset(here):
    answers = "detection\n'rgb.tif'\nbuildings.geojson\nkind\n50\n\n"
    patchmill("init", "jobs/a.yaml", "--interactive", input=answers, cwd=here)
    assert "--force" in patchmill("init", "jobs/a.yaml", code=1, cwd=here)
    assert "valid detection recipe" in patchmill("validate", here / "jobs/a.yaml")
    plan = patchmill("plan", here / "jobs/a.yaml")
    assert all(part in plan for part in ("12 of 50 x 50 pixels", "Disk", "Memory", "house = 1"))
    assert "12 patches" in patchmill("-q", "generate", here / "jobs/a.yaml", "-y")
    assert "all objects" in patchmill("info", here / "dataset")


def test_doctor_reports_versions_and_what_is_missing():
    assert json.loads(patchmill("doctor", "--json", "--offline"))["packages"]["GDAL"].startswith(
        "3."
    )
    code = "import sys; sys.modules['rasterio'] = None; import patchmill.core.cli.__main__"
    assert "needs rasterio 1.3 or newer" in run(sys.executable, "-c", code, "doctor", code=1)
