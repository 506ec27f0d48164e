"""The dock and the algorithms offer each registered type of imagery that no layer selects."""

import json

import pytest
from qgis.core import QgsProcessingException

from patchmill import core
from support import gradient
from support.tiles import TileServer


@pytest.fixture
def analyst_with_gradient(monkeypatch, request):
    gradient.register(monkeypatch)  # before the plugin builds its algorithms and its dock
    return request.getfixturevalue("analyst")


def run_algorithm(folder, **parameters):
    from qgis import processing

    parameters |= {"PATCH_SIZE": 32, "OUTPUT": str(folder)}
    return core.open_dataset(processing.run("patchmill:segmentation", parameters)["OUTPUT"])


@pytest.mark.usefixtures("analyst_with_gradient")
def test_registered_type_can_be_chosen_in_an_algorithm(here):
    chosen = {"IMAGERY_TYPE": "gradient", "SETTINGS": "{imagery: {start: 7}}"}
    gradient.assert_first_patch_starts_at(run_algorithm(here / "out", **chosen), 7)
    for other, message in (
        ({"IMAGERY": str(here / "rgb.tif")}, "either IMAGERY_TYPE or IMAGERY"),
        ({"IMAGERY_PATH": str(here / "rgb.tif")}, "takes no path"),
        ({"BANDS": "1"}, "leave BANDS empty"),
    ):
        with pytest.raises(QgsProcessingException, match=message):
            run_algorithm(here / "other", **chosen, **other)


def test_registered_type_can_be_chosen_in_the_dock(analyst_with_gradient, here):
    analyst, form = analyst_with_gradient, analyst_with_gradient.build.form
    analyst.add(here / "rgb.tif", here / "buildings.geojson")
    analyst.settle()
    assert not form.is_shown("source.gradient.start")
    analyst.set(form, imagery_type="gradient", source__gradient__start=7, sampler__patch_size=32)
    assert form.widget("imagery_type").currentText() == "A gradient"
    assert form.widget("imagery_type").parent().parent().title() == "More about imagery"
    assert not form.is_shown("imagery")
    analyst.answer("everywhere")
    analyst.run()
    gradient.assert_first_patch_starts_at(core.open_dataset(analyst.build.output.folder), 7)


def test_secret_reaches_the_job_but_not_the_project(analyst_with_gradient):
    analyst, tab = analyst_with_gradient, analyst_with_gradient.build
    analyst.set(tab.form, imagery_type="gradient", source__gradient__token="k3yK3Yk3y")
    assert tab.job().settings["imagery"]["token"] == "k3yK3Yk3y"
    assert "k3yK3Yk3y" not in json.dumps(tab.state())


def test_stac_rows_ask_for_the_dates_and_send_only_what_differs(analyst):
    tab = analyst.build
    analyst.set(tab.form, imagery_type="stac_cog")
    assert "Fill in 'Dates'" in tab.imagery.message.message
    with TileServer() as server:  # stands in for the catalogue, in case the preview asks it
        search = {"catalog": server.url, "datetime": "2023-06-01/2023-06-30"}
        for key, value in search.items():
            analyst.set(tab.form, **{f"source.stac_cog.search.{key}": value})
        analyst.set(tab.form, source__stac_cog__bands="nir, red")
        assert tab.job().settings["imagery"] == {"search": search, "bands": ["nir", "red"]}
        assert tab.job().parameters["IMAGERY_TYPE"] == "stac_cog"
