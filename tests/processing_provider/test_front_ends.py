"""Errors and warnings name only the remedy of the front end that ran the job."""

import pytest
from qgis.core import QgsProcessingException, QgsProcessingFeedback

from patchmill import core
from patchmill.processing_provider.host import DockFeedback
from support.running import make, patchmill, write_recipe

ROADS = {"path": "roads.geojson"}


class Log(QgsProcessingFeedback):
    def __init__(self):
        super().__init__()
        self.warnings = []

    def pushWarning(self, warning):
        self.warnings.append(warning)


def run_recipe(path, feedback, **parameters):
    from qgis import processing

    processing.run("patchmill:generate", {"RECIPE": str(path)} | parameters, feedback=feedback)


def error_of(path, feedback):
    with pytest.raises(QgsProcessingException) as caught:
        run_recipe(path, feedback)
    return str(caught.value)


def test_each_front_end_names_its_own_way_to_overwrite(algorithm, here):
    make(here, imagery="rgb.tif")
    path = write_recipe(here, {"imagery": "rgb.tif", "sampler": {"patch_size": 50}})
    with pytest.raises(core.DatasetError) as caught:
        core.generate(core.load_recipe(path))
    messages = {
        "overwrite=True": str(caught.value),
        "--overwrite": patchmill("generate", path, code=1),
        "IF_EXISTS=overwrite": error_of(path, Log()),
        "Make the Dataset Anew": error_of(path, DockFeedback()),
    }
    for own, message in messages.items():
        assert [remedy for remedy in messages if remedy in message] == [own]


def test_warning_names_the_command_or_the_algorithm(algorithm, here):
    make(here, imagery="rgb.tif", split={"seed": 1})
    path = write_recipe(here, {"imagery": "rgb.tif", "split": {"seed": 2}})
    assert "`patchmill split`" in patchmill("generate", path, "--update")
    for feedback in (Log(), DockFeedback()):
        run_recipe(path, feedback, IF_EXISTS="update")
        (warning,) = (text for text in feedback.warnings if "split's settings" in text)
        assert warning.endswith("the algorithm 'Split again'.")


def test_setting_is_named_by_parameter_recipe_key_or_dock_field(algorithm, here):
    path = write_recipe(here, {"imagery": "rgb.tif", "labels": ROADS})
    assert "a width with labels.buffer.line." in error_of(path, Log())
    assert "a width with 'Line width'." in error_of(path, DockFeedback())
    with pytest.raises(QgsProcessingException, match=r"a width with LINE_WIDTH\."):
        algorithm("segmentation", IMAGERY="rgb.tif", LABELS=ROADS["path"])


def test_empty_result_says_how_to_keep_skipped_lines(algorithm):
    with pytest.raises(QgsProcessingException, match=r"(?s)with LINE_WIDTH.*Set ALLOW_EMPTY"):
        algorithm("segmentation", IMAGERY="rgb.tif", LABELS=ROADS["path"], WITHOUT_WIDTH="skip")


def test_remedy_survives_inside_a_list_of_problems(algorithm, here):
    dataset = str(make(here, imagery="rgb.tif").folder)
    algorithm("card", DATASET=dataset)
    algorithm("verify", DATASET=dataset, WRITE_CHECKSUMS=True)
    (here / "out/README.md").write_text("changed")
    with pytest.raises(QgsProcessingException, match="accept it with WRITE_CHECKSUMS"):
        algorithm("verify", DATASET=dataset)
    assert "`patchmill verify --write-checksums`" in patchmill("verify", dataset, code=1)
