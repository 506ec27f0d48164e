"""The plugin in the real QGIS Desktop, which runs the functions that take an analyst."""

import os
import shutil
import sys
import sysconfig
import threading
from pathlib import Path

import pyproj
from qgis.core import QgsApplication, QgsCoordinateReferenceSystem, QgsCoordinateTransform
from qgis.PyQt.QtCore import QEvent, Qt
from qgis.PyQt.QtWidgets import QDialog

from support.analyst import RIGHT, pause, until
from support.desktop import in_desktop

WEST, NORTH = 500_000, 5_800_000
MISSING = ("rasterio", "shapely", "affine")


def label_run_and_reload(analyst, folder):
    from qgis import utils

    analyst.project.setPresetHomePath(str(folder))
    analyst.add(folder / "rgb.tif")
    items = len(analyst.canvas.scene().items())
    analyst.open_dock()
    analyst.settle()
    analyst.click(analyst.build.labels.new_button)
    dialog = analyst.build.findChild(QDialog)
    dialog.names.setPlainText("roof\npond")
    dialog.accept()

    analyst.iface.mainWindow().activateWindow()
    until(analyst.canvas.hasFocus, 20)
    analyst.press(Qt.Key.Key_2)
    for col, row in ((10, 10), (60, 10), (60, 50), (10, 50)):
        analyst.click_map(WEST + col, NORTH - row)
    analyst.click_map(WEST + 10, NORTH - 50, RIGHT)
    assert [f["class"] for f in analyst.build.labels.box.layer.getFeatures()] == ["pond"]
    # QGIS deletes its outline of the new feature from the main event loop, which a script holds up.
    QgsApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    analyst.set(analyst.build.form, sampler__patch_size=64)
    analyst.answer("everywhere")
    analyst.run()

    analyst.click(analyst.review.select_button)
    analyst.drag((WEST + 70, NORTH - 70), (WEST + 140, NORTH - 80))
    until(lambda: analyst.review.browser.selected, 20)
    analyst.canvas.setFocus()
    analyst.press(Qt.Key.Key_Delete, on=analyst.canvas)
    utils.unloadPlugin("patchmill")  # at once: the decision must still be saved
    pause(100)
    threads = [thread.name for thread in threading.enumerate() if "patchmill" in thread.name]
    assert not threads, threads
    assert len(analyst.project.mapLayers()) == 2, analyst.project.mapLayers()
    assert QgsApplication.processingRegistry().providerById("patchmill") is None
    strays = len(analyst.canvas.scene().items()) - items

    analyst.project.mapLayersByName("labels")[0].commitChanges()
    utils.loadPlugin("patchmill")
    utils.startPlugin("patchmill")
    analyst.plugin = utils.plugins["patchmill"]
    analyst.settle()
    for _ in range(2):
        assert analyst.project.write(str(folder / "work.qgz"))
        analyst.iface.newProject()
        analyst.iface.addProject(str(folder / "work.qgz"))
        analyst.settle()
        assert not analyst.project.isDirty()
    table = analyst.review.table
    return {
        "strays": strays,
        "rejected": list(table.statuses).count("rejected"),
        "pond": table.class_balance(),
    }


def install_and_run(analyst, folder):
    def reprojected():
        systems = map(QgsCoordinateReferenceSystem, ("EPSG:32631", "EPSG:4326"))
        return QgsCoordinateTransform(*systems, analyst.project).transform(WEST, NORTH).x()

    analyst.project.setPresetHomePath(str(folder))
    analyst.add(folder / "rgb.tif", folder / "buildings.geojson")
    analyst.open_dock()
    panel, variable = analyst.dock.widget(), os.environ.get("PROJ_DATA")
    advice = panel.instructions.message
    analyst.click(panel.install_button)
    until(lambda: analyst.dock.widget() is not panel or panel.error_label.message, 120)
    assert analyst.dock.widget() is not panel, panel.error_label.message
    analyst.settle()
    analyst.answer("everywhere")
    analyst.run()
    assert (os.environ.get("PROJ_DATA"), round(reprojected(), 9)) == (variable, 3)
    return [
        advice,
        len(analyst.review.table),
        sys.modules["rasterio"].__file__,
        sys.modules["numpy"].__file__,
    ]


def without_packages(folder):
    """Return the environment of a Python with all of this one's packages except MISSING."""

    def mirror(source, target):
        target.mkdir(parents=True)
        for path in source.iterdir():
            if not path.name.lower().startswith((*MISSING, "site-packages")):
                (target / path.name).symlink_to(path)
        return str(target)

    library, home = Path(sysconfig.get_path("stdlib")), folder / "python"
    mirror(library, home / "lib" / library.name)
    (home / "bin").mkdir()
    for name in (library.name, "python3"):  # found first, so that no virtual environment counts
        (home / "bin" / name).symlink_to(Path(sys.executable).resolve())
    others = [
        Path(p) for p in dict.fromkeys(sys.path) if Path(p).is_dir() and p and Path(p) != library
    ]
    paths = [
        mirror(p, home / str(n)) if p.name.endswith("-packages") else str(p)
        for n, p in enumerate(others)
    ]
    wheels = {
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(Path(sys.prefix) / "wheels"),
        "PIP_CONFIG_FILE": os.devnull,
    }
    own = {"PYTHONHOME": str(home), "PYTHONPATH": os.pathsep.join(paths)}
    own["PROJ_DATA"] = pyproj.datadir.get_data_dir()  # as on Windows; Debian's is too old for pip's
    own["PATH"] = f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}"
    return os.environ | wheels | own


def test_labels_are_drawn_cut_and_reviewed_and_the_plugin_reloads(here):
    result = in_desktop(__file__, "label_run_and_reload", here)
    assert result["rejected"] == 2
    assert abs(sum(amounts["2"] for amounts in result["pond"].values()) - 50 * 40) < 100
    assert result["strays"] == 0


def test_missing_packages_are_named_and_can_be_installed_from_the_dock(here):
    from support.running import qgis_command, run

    environment = without_packages(here)
    command = qgis_command("segmentation", IMAGERY="rgb.tif", OUTPUT="out")
    needs = "Patchmill needs rasterio 1.3 or newer, shapely 2 or newer. Install python3-rasterio"
    assert needs in run(*command, code=1, cwd=here, env=environment)

    advice, patches, rasterio, numpy = in_desktop(
        __file__, "install_and_run", here, env=environment
    )
    assert (advice.startswith(needs), patches) == (True, 1)
    assert Path(rasterio).is_relative_to(here / "profiles")
    assert not Path(numpy).is_relative_to(here / "profiles")
    command[1] = f"QGIS_CUSTOM_CONFIG_PATH={here}"
    run(*command, cwd=here, env=environment)
    shutil.rmtree(here / "profiles")  # 100 MB
