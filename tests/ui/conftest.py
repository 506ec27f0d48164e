"""Fixtures: the plugin with its dock open, in a window of real widgets."""

import gc
import sys
import threading
import traceback
from contextlib import suppress

import pytest
from qgis.core import QgsProject
from qgis.PyQt import sip
from qgis.PyQt.QtCore import QCoreApplication, QEvent

import patchmill
from support.analyst import Analyst, pause, until
from support.window import Window


def plugin_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("patchmill")}


@pytest.fixture
def analyst(qgis_processing, here, monkeypatch):
    """Yield a simulated user. Then unload the plugin, and check for leaks and uncaught errors."""
    errors, threads = [], plugin_threads()
    monkeypatch.setattr(sys, "excepthook", lambda *e: errors.extend(traceback.format_exception(*e)))
    project, window = QgsProject.instance(), Window()
    project.setPresetHomePath(str(here))
    window.show()
    items = len(window.mapCanvas().scene().items())
    plugin = patchmill.classFactory(window)
    plugin.initGui()
    analyst = Analyst(window, plugin)
    analyst.open_dock()
    window.activateWindow()
    yield analyst

    plugin.unload()
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    pause(20)
    leaked_items = len(window.mapCanvas().scene().items()) - items
    roles = {layer.customProperty("patchmill/role") for layer in project.mapLayers().values()}
    window.mapCanvas().stopRendering()
    project.clear()
    sip.delete(window)
    gc.collect()
    assert not errors, "".join(errors)
    assert leaked_items == 0
    assert not roles & {"review", "search", "trial", "folder"}
    with suppress(AssertionError):
        until(lambda: not plugin_threads() - threads, 5)
    frames = sys._current_frames()
    stacks = [traceback.format_stack(frames.get(t.ident)) for t in plugin_threads() - threads]
    assert not stacks, "\n".join(map("".join, stacks))


@pytest.fixture
def ready(analyst, here):
    """Return the simulated user with an image and buildings on the map, and a complete form."""
    # Tests may save edits, which must not reach the shared file behind the symlink.
    buildings = here / "buildings.geojson"
    content = buildings.read_bytes()
    buildings.unlink()
    buildings.write_bytes(content)
    analyst.image, analyst.buildings = analyst.add(here / "rgb.tif", buildings)
    analyst.settle()
    analyst.set(analyst.build.form, sampler__patch_size=32)
    analyst.answer("everywhere")
    return analyst
