"""QGIS's own layers do not keep a run from replacing their files, as they would on Windows."""

import errno
import os
import sys
from pathlib import Path

import psutil
import pytest
from qgis.core import QgsProject

from patchmill.core import files, files_in_use
from support.inputs import noise, write_raster
from support.running import all_bytes


@pytest.fixture
def as_on_windows(monkeypatch):
    """Refuse to rename or delete a file that this process has open. Yield the refused names."""
    refused, is_enforced = set(), [True]

    def check(event, arguments):
        if is_enforced and event in ("os.rename", "os.remove"):
            paths = {os.fspath(path) for path in arguments if isinstance(path, str | Path)}
            for path in paths & {file.path for file in psutil.Process().open_files()}:
                if not path.endswith(".lock"):  # Windows deletes it only after closing it
                    refused.add(Path(path).name)
                    error = PermissionError(errno.EACCES, "In use", path)
                    error.winerror = files_in_use.SHARING_VIOLATION
                    raise error

    monkeypatch.setattr(files_in_use, "IS_WINDOWS", True)
    sys.addaudithook(check)
    yield refused
    is_enforced.clear()


@pytest.fixture
def shown(ready, here):
    """The snapshot and a mask of a dataset that is outdated, as layers."""
    ready.set(ready.build.form, sampler__patch_size=64)
    ready.run()
    out = here / "rgb_segmentation"
    layers = ready.add(out / "snapshot/labels.gpkg", out / "patches.geojson")
    ready.buildings.startEditing()
    ready.buildings.deleteFeature(next(ready.buildings.getFeatures()).id())
    ready.settle()
    return layers


def update(analyst):
    analyst.click(analyst.review.update_banner.update_button)
    analyst.settle()
    return analyst.review.message.message


def test_layers_show_the_new_files_in_their_old_style(ready, shown, as_on_windows):
    snapshot, footprints = shown
    snapshot.setSubsetString("class_id > 0")
    snapshot.setOpacity(0.4)
    colour, count = snapshot.renderer().symbol().color(), snapshot.featureCount()
    assert "1 feature was removed" in update(ready)
    assert {"labels.gpkg", "patches.geojson"} <= as_on_windows
    assert (snapshot.featureCount(), snapshot.subsetString()) == (count - 1, "class_id > 0")
    assert (snapshot.renderer().symbol().color(), snapshot.opacity()) == (colour, 0.4)
    assert len(list(footprints.getFeatures())) == len(ready.review.table.names)


def test_a_layer_in_edit_mode_is_named_and_keeps_its_edits(
    ready, here, shown, as_on_windows, monkeypatch
):
    monkeypatch.setattr(files_in_use, "WAIT_SECONDS", 0.5)
    snapshot, before = shown[0], all_bytes(here / "rgb_segmentation/Masks")
    snapshot.startEditing()
    snapshot.deleteFeature(1)
    assert "is open in another program, or is being edited in QGIS" in update(ready)
    assert snapshot.editBuffer().deletedFeatureIds() == [1]
    assert all_bytes(here / "rgb_segmentation/Masks") == before


def test_a_raster_is_replaced_from_the_main_thread(analyst, here, as_on_windows):
    (layer,) = analyst.add(write_raster(here / "map.tif", noise(1)))
    layer.renderer().setOpacity(0.4)
    analyst.settle()
    QgsProject.instance().setDirty(False)
    wider = write_raster(here / "wider.tif", noise(1, shape=(10, 300)))
    files.write_atomic(here / "map.tif", wider.read_bytes())
    assert as_on_windows == {"map.tif"}
    assert (layer.width(), layer.renderer().opacity()) == (300, 0.4)
    assert not QgsProject.instance().isDirty()
