"""Remake the manual's screenshots in the real QGIS Desktop, on the demo data. Needs xvfb-run."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from qgis.core import QgsCoordinateReferenceSystem, QgsGeometry
from qgis.PyQt.QtCore import QPoint, QRect, QSize, Qt
from qgis.PyQt.QtWidgets import QDockWidget

ROOT = Path(__file__).resolve().parents[1]
# The number of cloudy pixel rows in each stub scene, by date.
CLOUDY_ROWS = {"06-04": 12, "06-19": 150, "07-09": 0, "07-24": 66, "08-13": 30, "08-23": 0}
IGNORED = 255  # in a mask


def save(analyst: Any, name: str, widget: Any, top: int = 0, bottom: int | None = None) -> None:
    """Save a screenshot of a widget, cropped to its pixel rows from `top` to `bottom`."""
    analyst.settle()
    analyst.iface.messageBar().clearWidgets()
    import_module("support.analyst").pause(500)
    analyst.canvas.waitWhileRendering()
    screen, path = widget.screen(), ROOT / "docs" / "images" / f"{name}.png"
    size = QSize(widget.width(), (bottom or widget.height()) - top)
    area = QRect(widget.mapToGlobal(QPoint(0, top)), size) & screen.geometry()
    screen.grabWindow(0, *area.getRect()).save(str(path))
    picture = Image.open(path).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
    picture.save(path, optimize=True)


@contextmanager
def short_paths(*pickers: Any) -> Iterator[None]:
    """Show only the files' names, since the temporary folder's means nothing to a reader."""
    paths = {picker: picker.filePath() for picker in pickers}
    for picker, path in paths.items():
        picker.blockSignals(True)
        picker.setFilePath(Path(path).name)
    yield
    for picker, path in paths.items():
        picker.setFilePath(path)
        picker.blockSignals(False)


def capture_build(analyst: Any) -> None:
    tab = analyst.build
    analyst.set(tab.form, sampler__patch_size=32, output="land_cover")
    analyst.answer("features")
    tab.scroller.verticalScrollBar().setValue(0)
    save(analyst, "build", analyst.iface.mainWindow())
    tab.scroller.verticalScrollBar().setValue(
        tab.labels.class_group.mapTo(tab.scroller.widget(), QPoint()).y()
    )
    save(analyst, "class-table", tab.labels.class_group)

    menu, dialog = tab.footer.menu, tab.labels.osm.dialog
    size = menu.sizeHint()
    tab.scroller.ensureVisible(0, tab.scroller.widget().height())
    menu.popup(tab.footer.mapToGlobal(QPoint(tab.width() - size.width() - 6, -size.height())))
    save(analyst, "run-menu", tab, top=tab.footer.y() - size.height() - 6)
    menu.close()
    analyst.click(tab.labels.osm.button)
    save(analyst, "openstreetmap", dialog)
    dialog.reject()


def capture_review(analyst: Any, labels: Any) -> None:
    tab = analyst.review
    analyst.set(tab.browser.filters.form, order="-label")
    analyst.click_row(tab.browser.gallery, 4)
    analyst.press(Qt.Key.Key_X, on=tab.browser.gallery)
    tab.picker.widget.blockSignals(True)  # the temporary folder's name means nothing to a reader
    tab.picker.set("land_cover")
    analyst.settle()
    analyst.click(
        tab.message.close_button
    )  # the run's summary, which leaves the gallery little room
    save(analyst, "review", analyst.iface.mainWindow())

    tab.pages.setCurrentWidget(tab.audit)
    analyst.click(tab.audit.run_button)
    save(analyst, "audit", tab.pages, bottom=240)
    tab.pages.setCurrentIndex(tab.pages.count() - 1)
    tab.export.output.choose(Path(tab.export.output.folder.name))
    save(analyst, "export", tab.pages, bottom=150)

    tab.pages.setCurrentIndex(0)
    labels.startEditing()
    labels.translateFeature(3, 60, 0)
    save(analyst, "update", analyst.dock, bottom=160)


def fit_model(dataset: Path, path: Path) -> Path:
    """Write a model that classifies each pixel by least squares, fitted to the train split."""
    patches = list(import_module("patchmill.core").open_dataset(dataset, "train"))
    pixels = np.hstack([patch["image"].reshape(len(patch["image"]), -1) for patch in patches]).T
    labels = np.concatenate([patch["target"].ravel() for patch in patches])
    is_known = labels != IGNORED
    terms, labels = np.c_[pixels, np.ones(len(pixels))][is_known], labels[is_known]
    weights = np.linalg.lstsq(terms, np.eye(labels.max() + 1)[labels], None)[0].astype("float32")
    node = import_module("onnx.helper").make_node("Conv", ["x", "w", "b"], ["y"])
    constants = {"w": weights[:-1].T[..., None, None], "b": weights[-1]}
    inputs, write = (
        {"x": ("n", pixels.shape[1], "h", "w")},
        import_module("support.models").write_graph,
    )
    return Path(write(path, [node], inputs, constants, {"normalize": "none"}))


def capture_predict(analyst: Any, folder: Path) -> None:
    tab, review = analyst.predict, analyst.review
    analyst.go_to(tab)
    tab.pages.setCurrentWidget(tab.model)
    tab.model.form["model"] = str(fit_model(review.table.folder, folder / "model.onnx"))
    for form, name in (
        (tab.form, "dataset"),
        (tab.model.form, "model"),
        (tab.model.form, "output"),
    ):
        picker = form.widget(name)  # the temporary folder's name means nothing to a reader
        picker.setFilePath(Path(picker.filePath()).name)
    analyst.settle()
    analyst.click(tab.model.run_button)
    analyst.settle()
    tab.model.message.set_message()
    save(analyst, "predict", analyst.iface.mainWindow())
    tab.pages.setCurrentWidget(tab.evaluate)
    analyst.click(tab.evaluate.run_button)
    save(analyst, "evaluate", analyst.dock)
    analyst.click(tab.evaluate.review_button)
    save(analyst, "errors", analyst.iface.mainWindow())


def capture_baseline(analyst: Any) -> None:
    review, tab = analyst.review, analyst.predict
    analyst.go_to(review)
    review.audit.set_dataset(review.table.folder)  # removes the findings from the map
    analyst.click(review.baseline_button)
    analyst.settle()
    pickers = tab.form.widget("dataset"), tab.baseline.form.widget("output")
    with short_paths(*pickers):
        save(analyst, "baseline", analyst.iface.mainWindow())

    analyst.go_to(review)
    review.pages.setCurrentWidget(review.mend)
    analyst.click(review.mend.run_button)
    save(analyst, "mend", analyst.iface.mainWindow())
    review.pages.setCurrentIndex(0)
    analyst.project.removeMapLayer(analyst.project.mapLayersByName("baseline_predictions")[0])


def capture_scenes(analyst: Any, folder: Path) -> None:
    scenes, stac = import_module("support.scenes"), import_module("support.stac_server")
    tab, crs = analyst.scenes, QgsCoordinateReferenceSystem(scenes.CRS)
    with stac.StacServer(folder) as server:
        for day, rows in CLOUDY_ROWS.items():
            scenes.sentinel(server, f"2023-{day}", clouds=[slice(rows)])
        analyst.go_to(tab)
        analyst.area.set_shape(QgsGeometry.fromWkt(stac.AREA.wkt), crs)
        analyst.set(tab.form, provider="aws_earth_search", catalogue=server.stub_catalogue)
        analyst.set(tab.form, start="2023-06-01", end="2023-08-31")
        analyst.click(tab.search_button)
        analyst.settle()
    tab.list.tick(True, tab.list.rows[::2])
    tab.form.widget("folder").setFilePath("scenes")
    save(analyst, "scenes", analyst.dock)


def take(analyst: Any, folder: Path, imagery: Path, labels: Path) -> None:
    """Take all screenshots. Runs inside QGIS, driven by the tests' simulated user, `analyst`."""
    analyst.iface.mainWindow().findChild(QDockWidget, "Browser").hide()
    analyst.project.setPresetHomePath(str(folder))
    analyst.open_dock()
    image, polygons = analyst.add(imagery, labels)
    analyst.show_bands(image, 3, 2, 1)
    polygons.renderer().symbol().setColor(Qt.GlobalColor.magenta)  # QGIS picks one at random
    analyst.iface.layerTreeView().refreshLayerSymbology(polygons.id())
    analyst.settle()
    capture_build(analyst)
    analyst.run()
    capture_review(analyst, polygons)
    polygons.rollBack()
    extent = analyst.canvas.extent()
    capture_baseline(analyst)
    analyst.canvas.setExtent(extent)
    capture_predict(analyst, folder)
    capture_scenes(analyst, folder)


def main() -> None:
    if not shutil.which("xvfb-run"):
        sys.exit("xvfb-run is missing. On Debian: apt-get install xvfb xauth fonts-dejavu-core")
    sys.path.insert(0, str(ROOT / "tests"))
    demo, desktop = import_module("demo"), import_module("support.desktop")
    demo.fetch_data()
    with tempfile.TemporaryDirectory() as folder:
        inputs = (demo.FOLDER / name for name in (demo.IMAGERY, demo.LABELS))
        desktop.in_desktop(__file__, "take", Path(folder), *inputs, on_screen=True)


if __name__ == "__main__":
    main()
