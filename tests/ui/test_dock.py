"""The dock as a whole: its size, tab order, translation, and interruptions during a run."""

import re

import pytest
from qgis.core import QgsApplication
from qgis.PyQt.QtCore import QCoreApplication, Qt, QTranslator
from qgis.PyQt.QtWidgets import QAbstractButton, QGroupBox, QLabel

from support.analyst import pause, until
from support.inputs import noise, write_raster
from support.running import manifest


class MarkingTranslator(QTranslator):
    def translate(self, context, text, *_):
        return f"«{text}»" if context == "@default" else None

    def isEmpty(self):
        return False


@pytest.fixture
def running(ready, here):
    (ready.large,) = ready.add(write_raster(here / "large.tif", noise(shape=(1500, 1500))))
    ready.set(ready.build.form, imagery=ready.large, sampler__patch_size=16)
    ready.click(ready.build.footer.run_button)
    ready.folder = here / "large_segmentation"
    until((ready.folder / "Images/patch_0000000.png").exists)
    assert ready.build.footer.runner.is_busy
    return ready


def test_run_continues_when_its_layers_are_removed(running):
    running.project.removeAllMapLayers()
    running.settle()
    assert len(running.review.table) == 94 * 94
    assert running.build.form["imagery"] is None


def test_cancelled_run_resumes(running):
    running.click(running.build.footer.runner.cancel_button)
    running.settle()
    assert running.build.footer.message.message.startswith("Cancelled")
    assert manifest(running.folder)["complete"] is False
    running.run()
    assert "resumed after" in running.review.summary.text()


def test_closing_the_project_ends_the_run(running):
    running.project.clear()
    running.settle()
    assert (running.project.mapLayers(), running.review.table) == ({}, None)
    assert manifest(running.folder)["complete"] is False


def test_unloading_stops_the_run_and_reloading_restores_the_form(running):
    running.click(running.area.polygon.toggle_button)
    running.plugin.unload()
    assert running.canvas.mapTool() is None
    assert QgsApplication.taskManager().countActiveTasks() == 0
    assert (running.iface.rasterMenu().actions(), running.iface.toolbar.actions()) == ([], [])
    running.plugin.initGui()
    running.settle()
    assert running.build.form["imagery"] == running.large.id()
    assert running.build.form["sampler.patch_size"] == 16


def test_closing_dock_removes_patch_grid(ready):
    assert ready.build.grid.outlines.size() == 35
    ready.dock.close()
    pause(50)
    assert (ready.build.grid.outlines.size(), ready.plugin.desktop.action.isChecked()) == (0, False)


def test_every_tab_fits_380_pixels_with_all_groups_open(ready):
    ready.run()
    ready.scenes.form["provider"], ready.scenes.form["has_season"] = "cdse", True
    for group in ready.dock.findChildren(QGroupBox):
        if hasattr(group, "rows"):
            group.setCollapsed(False)
    for tab in (ready.build, ready.scenes, ready.review, ready.predict):
        ready.go_to(tab)
        assert ready.dock.width() <= 380
        assert ready.dock.minimumSizeHint().height() < 450
    for page in (ready.build, ready.scenes):
        assert page.scroller.horizontalScrollBar().maximum() == 0
    for page in (ready.predict.model, ready.predict.importing, ready.predict.evaluate):
        ready.predict.pages.setCurrentWidget(page)
        ready.settle()
        assert page.scroller.horizontalScrollBar().maximum() == 0


def test_tab_key_follows_layout_order(ready):
    form, stops = ready.build.form, []
    form.widget("task").setFocus()
    while ready.build.footer.run_button not in stops:
        ready.press(Qt.Key.Key_Tab, on=ready.iface.focusWidget())
        stops.append(ready.iface.focusWidget())
        assert len(stops) < 60
    expected = [
        ready.area.rectangle.toggle_button,
        *map(form.widget, ("imagery", "labels", "field", "sampler.patch_size")),
    ]
    assert [stop for stop in stops if stop in expected] == expected


def test_all_labels_and_buttons_are_translatable(analyst):
    analyst.plugin.unload()
    QCoreApplication.installTranslator(translator := MarkingTranslator())
    analyst.plugin.initGui()
    analyst.settle()
    widgets = analyst.tabs.findChildren((QLabel, QAbstractButton))
    own_widgets = [
        w for w in widgets if not any(type(p).__name__.startswith("Qgs") for p in _parents(w, 2))
    ]
    untranslated = {w.text() for w in own_widgets if re.match("[A-Za-z]", w.text())}
    QCoreApplication.removeTranslator(translator)
    assert untranslated == {"train", "val", "test"}


def _parents(widget, count):
    return [widget.parent(), *_parents(widget.parent(), count - 1)] if count else []
