"""The dock: three tabs around one area, saved with the project."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from qgis.gui import QgsDockWidget
from qgis.PyQt.QtWidgets import QTabWidget

from ..core.install.doctor import missing_packages
from ..processing_provider.provider import NAME
from .context import PluginContext
from .missing_packages import MissingPackagesPanel
from .widgets.basic import icon, set_tab_order, single_shot_timer, tr

PROJECT_KEY = (NAME, "dock")
STATE_FORMAT = 1


class Dock(QgsDockWidget):
    def __init__(self, iface: Any) -> None:
        super().__init__(NAME, iface.mainWindow())
        self.setObjectName("PatchmillDock")
        self.desk = PluginContext(iface)
        if missing_packages():
            self.setWidget(MissingPackagesPanel(self.desk, self._show_tabs))
        else:
            self._show_tabs()

    def shut_down(self) -> None:
        """Stop all work, and take everything off the map."""
        self.desk.close()

    def _show_tabs(self) -> None:
        self.tabs = Tabs(self.desk)
        self.setWidget(self.tabs)


class Tabs(QTabWidget):
    def __init__(self, desk: PluginContext) -> None:
        # These need the packages that may have been missing.
        from .area import AreaBox
        from .build_tab.tab import BuildTab
        from .review_tab.tab import ReviewTab
        from .scenes_tab.tab import ScenesTab

        super().__init__()
        self._desk, self.area = desk, AreaBox(desk)
        self.build, self.scenes = BuildTab(desk, self.area), ScenesTab(desk, self.area)
        self.review = ReviewTab(desk, self.area, self.build)
        self._parts: dict[str, Any] = {
            "area": self.area.form,
            "build": self.build,
            "scenes": self.scenes,
            "review": self.review,
        }
        self.setDocumentMode(True)
        self.addTab(self.build, icon("grid"), tr("Build"))
        self.addTab(self.scenes, icon("mIconRaster"), tr("Scenes"))
        self.addTab(self.review, icon("mActionShowAllLayers"), tr("Review"))
        self.build.starting.connect(self.review.finish_saving)
        self.build.built.connect(self._open_in_review)
        self.scenes.archive_chosen.connect(self._use_archive)
        self.currentChanged.connect(self._on_tab_changed)
        desk.connect(desk.project.writeProject, self._save)
        # Removing a layer while the project is being read leaves QGIS with a dead pointer.
        self._restore_timer = single_shot_timer(self, 0, self._restore)
        desk.connect(desk.project.readProject, self._restore_timer.start)
        desk.on_close(self._restore_timer.stop)
        desk.connect(desk.project.cleared, lambda: self._set_state({}))
        for form in (self.area.form, self.build.form, self.scenes.form):
            form.changed.connect(self._mark_project_dirty)
        desk.on_close(self._save)
        self._restore()
        self._on_tab_changed()

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self._on_tab_changed()

    def hideEvent(self, event: Any) -> None:
        super().hideEvent(event)
        self._on_tab_changed()

    def _on_tab_changed(self) -> None:
        current: Any = self.currentWidget()
        if current is not self.review:
            current.attach_area()
        self.area.set_active(self.isVisible())
        self.build.set_active(self.isVisible() and current is self.build)
        set_tab_order(current)

    def _open_in_review(self, built: Any) -> None:
        self.review.open(*built)
        self._desk.project.setDirty(True)
        self.setCurrentWidget(self.review)

    def _use_archive(self, archive: str, date: str) -> None:
        self.build.imagery.use_archive(archive, date or None)
        self.setCurrentWidget(self.build)

    def _mark_project_dirty(self) -> None:
        """QGIS then asks to save the project. What the form does by itself is no reason to."""
        focused = self.window().focusWidget() if self.window() else None  # type: ignore[union-attr]
        if not self._is_restoring and (self.isAncestorOf(focused) or self._desk.canvas.hasFocus()):
            self._desk.project.setDirty(True)

    def _save(self) -> None:
        if self._restore_timer.isActive():
            return
        state = {"format": STATE_FORMAT} | {
            name: part.state() for name, part in self._parts.items()
        }
        with self._desk.keeping_dirty_state():
            self._desk.project.writeEntry(*PROJECT_KEY, json.dumps(state))

    def _restore(self) -> None:
        state: Any = {}
        with suppress(ValueError):
            state = json.loads(self._desk.project.readEntry(*PROJECT_KEY)[0])
        with self._desk.keeping_dirty_state():
            self._set_state(state if isinstance(state, dict) else {})

    def _set_state(self, state: dict[str, Any]) -> None:
        self._is_restoring = True
        for name, part in self._parts.items():
            part.restore(own if isinstance(own := state.get(name), dict) else {})
        self._is_restoring = False
