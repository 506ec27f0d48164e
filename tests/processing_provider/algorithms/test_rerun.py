"""Running an algorithm again loses no work without consent."""

import shutil
from pathlib import Path

from support.inputs import box, write_vectors
from support.running import all_bytes, manifest, qgis_command, qgis_process, run

ARCHIVE = Path(__file__).parents[2] / "released/0.1.0/jobs.zip"


def test_removing_most_patches_needs_consent_but_no_imagery(here):
    write_vectors(here / "own.gpkg", [box(0, 0, 200, 60)])
    job = {"LABELS": "own.gpkg", "PATCH_SIZE": 32, "MIN_LABEL_RATIO": 0.01, "OUTPUT": "out"}
    job["IMAGERY_PATH"] = "rgb.tif"
    assert qgis_process(here, "segmentation", **job)["PATCH_COUNT"] == 14
    before = all_bytes(here / "out")
    write_vectors(here / "own.gpkg", [box(0, 0, 20, 20)])
    (here / "rgb.tif").unlink()

    job = {"RECIPE": "out/recipe.yaml"}
    printed = run(*qgis_command("generate", **job, IF_EXISTS="update"), code=1, cwd=here)
    assert "remove 13 of the 14 patches" in printed
    assert "IF_EXISTS=update_overwrite" in printed
    assert all_bytes(here / "out") == before
    results = qgis_process(here, "generate", **job, IF_EXISTS="update_overwrite")
    assert results["PATCH_COUNT"] == 1


def test_version_0_1_dataset_changes_only_on_update(tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    before, job = all_bytes(tmp_path / "instance"), {"RECIPE": "instance/recipe.yaml"}
    assert "An update would bring it" in run(*qgis_command("generate", **job), cwd=tmp_path)
    assert all_bytes(tmp_path / "instance") == before
    qgis_process(tmp_path, "generate", **job, IF_EXISTS="update")
    assert manifest(tmp_path / "instance")["patchmill"]["format"] == 2
