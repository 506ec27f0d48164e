"""For change, the earlier date is Before, and a key flickers between the two."""

import shutil

import pytest
from qgis.PyQt.QtCore import Qt

from patchmill.ui.build_tab.date_pair import date_in_name


@pytest.fixture
def pair(analyst, here):
    """Return the simulated user with an image of 2015, one of 2021 above it, and a change task."""
    paths = [
        shutil.copy(here / old, here / new)
        for old, new in (("rgb.tif", "ortho_2015.tif"), ("later.tif", "ortho_2021-06.tif"))
    ]
    analyst.old, analyst.new, _ = analyst.add(*paths, here / "buildings.geojson")
    analyst.settle()
    assert analyst.build.imagery.layer is analyst.new
    analyst.set(analyst.build.form, task="change")
    analyst.iface.activateWindow()  # the message bar has a window of its own here
    analyst.settle()
    return analyst


def test_earlier_image_is_before_unless_the_user_swaps_them(pair):
    build = pair.build
    assert (build.imagery.layers, build.dates.message.message) == ([pair.old, pair.new], "")
    pair.click(build.dates.swap_button)
    pair.settle()
    assert build.imagery.layers == [pair.new, pair.old]
    assert build.dates.message.message == "By their dates, Before is later than After."
    pair.set(build.form, imagery_after=pair.new)
    pair.set(build.form, imagery_after=pair.old)
    assert (build.imagery.layers, build.dates.message.message) == ([pair.old, pair.new], "")


def test_earlier_labels_are_before_with_their_own_field_and_shift(pair):
    form, later = pair.build.form, pair.build.labels.box.layer
    (earlier,) = pair.add(pair.build.plugin.home / "later.geojson")
    later.setName("roofs 2021")
    earlier.setName("roofs 2015")
    pair.set(form, field="code", shift=[3, 1], labels_after=earlier)
    assert pair.build.labels.layers == [earlier, later]
    assert (form["field"], form["field_after"]) == ("kind", "code")
    assert (form["shift"], form["shift_after"]) == (None, [3, 1])


def test_key_flickers_between_the_dates_only_for_change(pair):
    def press_and_look():
        pair.canvas.setFocus()
        pair.press(Qt.Key.Key_B)
        pair.settle()
        return pair.canvas.layers()[1]

    assert [press_and_look() for _ in range(3)] == [pair.old, pair.new, pair.old]
    pair.set(pair.build.form, task="segmentation")
    assert press_and_look() is pair.old


@pytest.mark.parametrize(
    ("name", "date"),
    [
        ("LC08_L2SP_044034_20200112_20200823_02_T1", (2020, 1, 12)),
        ("S2B_MSIL2A_20190705T101029_N0500_R022", (2019, 7, 5)),
        ("m_3411861_ne_11_060_20200505", (2020, 5, 5)),
        ("naip 2016", (2016,)),
        ("tile_2099_120154", ()),
    ],
)
def test_date_in_name(name, date):
    assert date_in_name(name) == date
