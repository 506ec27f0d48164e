"""A simulated user who drives the dock with mouse and keyboard, in a test window or in QGIS."""

import time
from contextlib import contextmanager

from qgis.core import (
    QgsContrastEnhancement,
    QgsMultiBandColorRenderer,
    QgsPointXY,
    QgsProject,
    QgsRasterLayer,
    QgsRasterMinMaxOrigin,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QEvent, QEventLoop, QPointF, Qt, QTimer
from qgis.PyQt.QtGui import QMouseEvent
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QApplication

LEFT, RIGHT = Qt.MouseButton.LeftButton, Qt.MouseButton.RightButton
PLAIN, CONTROL = Qt.KeyboardModifier.NoModifier, Qt.KeyboardModifier.ControlModifier


def pause(milliseconds):
    """Run the Qt event loop for a while."""
    loop = QEventLoop()
    QTimer.singleShot(milliseconds, loop.quit)
    loop.exec()


def until(condition, seconds=60):
    """Run the Qt event loop until `condition()` is true. Fail after `seconds`."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        pause(5)


@contextmanager
def message_boxes():
    """Dismiss the message boxes that open inside the block, and yield the list of their texts."""
    texts, timer = [], QTimer()

    def dismiss():
        if box := QApplication.activeModalWidget():
            texts.append(box.text())
            box.reject()

    timer.timeout.connect(dismiss)
    timer.start(20)
    yield texts
    timer.stop()


class Analyst:
    def __init__(self, iface, plugin):
        self.iface, self.plugin, self.canvas = iface, plugin, iface.mapCanvas()
        self.project = QgsProject.instance()

    def __getattr__(self, name):
        """Look up `build`, `scenes`, `review` and `area` on the current dock."""
        return getattr(self.tabs, name)

    @property
    def dock(self):
        return self.plugin.desktop.dock

    @property
    def tabs(self):
        return self.plugin.desktop.dock.tabs

    def open_dock(self):
        if not self.plugin.desktop.action.isChecked():
            self.plugin.desktop.action.trigger()
        pause(10)

    def go_to(self, tab):
        bar = self.tabs.tabBar()
        QTest.mouseClick(bar, LEFT, pos=bar.tabRect(self.tabs.indexOf(tab)).center())
        self.settle()

    def settle(self, seconds=60):
        """Wait until the dock has no background work or pending timer."""
        while True:
            until(lambda: self.dock.plugin.is_idle, seconds)
            pause(20)
            if self.dock.plugin.is_idle:
                return

    def add(self, *paths):
        """Add files to the map, the last on top. On an empty map, zoom to the first."""
        layers = []
        for path in paths:
            kind = QgsRasterLayer if path.suffix == ".tif" else QgsVectorLayer
            layers.append(layer := kind(str(path), path.stem))
            assert layer.isValid(), path
            self.project.addMapLayer(layer, False)
            self.project.layerTreeRoot().insertLayer(0, layer)
        if len(self.project.mapLayers()) == len(layers):
            pause(50)
            self.project.setCrs(layers[0].crs())
            self.canvas.setDestinationCrs(layers[0].crs())
            self.canvas.setExtent(layers[0].extent().buffered(layers[0].extent().width() / 20))
            self.canvas.refresh()
        return layers

    def show_bands(self, layer, *bands):
        renderer = QgsMultiBandColorRenderer(layer.dataProvider(), *bands)
        layer.setRenderer(renderer)
        layer.setContrastEnhancement(
            QgsContrastEnhancement.ContrastEnhancementAlgorithm.StretchToMinimumMaximum,
            QgsRasterMinMaxOrigin.Limits.CumulativeCut,
        )
        layer.triggerRepaint()

    def click(self, button):
        assert button.isVisible()
        assert button.isEnabled()
        position = button.rect().center()
        if button.width() >= 150:  # the empty right part of a radio button ignores clicks
            position.setX(10)
        QTest.mouseClick(button, LEFT, pos=position)

    def set(self, form, **values):
        """Set visible controls, and wait. A double underscore in a name stands for a dot."""
        for name, value in values.items():
            key = name.replace("__", ".")
            assert form.is_shown(key), key
            form[key] = value.id() if hasattr(value, "crs") else value
        self.settle()

    def answer(self, where):
        """Answer the question of where the labels are complete."""
        self.click(self.build.completeness.answer_buttons[where])
        self.settle()

    def run(self, seconds=60, *, reply=None):
        """Click Run and wait. With `reply`, click that dialog button and return the question."""
        self.settle()
        self.click(self.build.footer.run_button)
        self.settle(seconds)
        assert reply or not self.build.confirmation.box, self.build.confirmation.box.text()
        return reply and self.reply(self.build.confirmation, reply)

    def reply(self, dialog, title):
        text = dialog.box.text()
        self.click(next(b for b in dialog.box.buttons() if b.text().replace("&", "") == title))
        self.settle()
        return text

    def press(self, key, modifier=PLAIN, on=None):
        widget = on or QApplication.focusWidget()
        QTest.keyClick(widget, key, modifier)

    def click_map(self, x, y, button=LEFT):
        self.move_to(x, y)
        QTest.mouseClick(self.canvas.viewport(), button, pos=self._pixel(x, y))

    def drag(self, start, end):
        QTest.mousePress(self.canvas.viewport(), LEFT, pos=self._pixel(*start))
        self.move_to(*start, held=LEFT)  # QGIS's map tools start on the first move
        self.move_to(*end, held=LEFT)
        QTest.mouseRelease(self.canvas.viewport(), LEFT, pos=self._pixel(*end))

    def move_to(self, x, y, held=Qt.MouseButton.NoButton):
        position, none = QPointF(self._pixel(x, y)), Qt.MouseButton.NoButton
        event = QMouseEvent(QEvent.Type.MouseMove, position, none, held, PLAIN)
        QApplication.sendEvent(self.canvas.viewport(), event)

    def click_row(self, view, row, modifier=PLAIN, column=0):
        index = view.model().index(row, column)
        view.scrollTo(index)
        view.setFocus()
        QTest.mouseClick(view.viewport(), LEFT, modifier, view.visualRect(index).center())

    def _pixel(self, x, y):
        point = self.canvas.getCoordinateTransform().transform(QgsPointXY(x, y))
        return point.toQPointF().toPoint()
