"""The dock widget: four tabs, whose state is saved in the project."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from qgis.gui import QgsDockWidget
from qgis.PyQt.QtWidgets import QTabWidget

from ..core.install.doctor import missing_packages
from ..processing_provider.provider import NAME
from .context import PluginContext
from .installing import MissingPackagesPanel
from .widgets.basic import (
    set_tab_order,
    tr,
)

PROJECT_KEY = (NAME, "dock")
STATE_VERSION = 1  # the format version of the JSON saved in the project


class Dock(QgsDockWidget):
    """Shows the tabs, or an offer to install missing packages."""

    def __init__(self, iface: Any) -> None:
        super().__init__(NAME, iface.mainWindow())
        self.setObjectName("PatchmillDock")
        self.plugin = PluginContext(iface)
        if missing_packages():
            self.setWidget(MissingPackagesPanel(self.plugin, self._show_tabs))
        else:
            self._show_tabs()

    def shut_down(self) -> None:
        """Stop all background work, and remove the dock's layers and items from the map."""
        self.plugin.close()

    def _show_tabs(self) -> None:
        self.tabs = Tabs(self.plugin)
        self.setWidget(self.tabs)


class Tabs(QTabWidget):
    """The dock's tabs. Passes results between them, and saves their state."""

    def __init__(self, plugin: PluginContext) -> None:
        # Imported here because they need rasterio and shapely, which may just have been installed.
        from .area import AreaBox
        from .build_tab.tab import BuildTab
        from .predict_tab.tab import PredictTab
        from .review_tab.tab import ReviewTab
        from .scenes_tab.tab import ScenesTab

        super().__init__()
        self._plugin, self.area = plugin, AreaBox(plugin)
        self.build = BuildTab(plugin, self.area)
        self.scenes = ScenesTab(plugin, self.area)
        self.review = ReviewTab(plugin, self.area, self.build)
        self.predict = PredictTab(plugin, self.build, self.review)
        self._saved_parts: dict[str, Any] = {
            "area": self.area.form,
            "build": self.build,
            "scenes": self.scenes,
            "review": self.review,
            "predict": self.predict,
        }
        self.setDocumentMode(True)
        # With icons, the four tabs would not fit a narrow dock in QGIS's dark themes.
        self.addTab(self.build, tr("Build"))
        self.addTab(self.scenes, tr("Scenes"))
        self.addTab(self.review, tr("Review"))
        self.addTab(self.predict, tr("Predict"))
        self.predict.review_requested.connect(self._review_scores)
        self.build.footer.runner.starting.connect(self.review.finish_saving)
        self.review.baseline_requested.connect(self._run_baseline)
        self.build.built.connect(self.open_in_review)
        self.scenes.archive_chosen.connect(self._use_archive)
        self.currentChanged.connect(self._on_tab_changed)
        plugin.connect(plugin.project.writeProject, self._save)
        # Deferred: restoring removes layers, which leaves a dangling pointer while QGIS is reading.
        self._restore_timer = plugin.timer(self, 0, self._restore)
        plugin.connect(plugin.project.readProject, self._restore_timer.start)
        plugin.connect(plugin.project.cleared, lambda: self._set_state({}))
        for form in (
            self.area.form,
            self.build.form,
            self.scenes.form,
            *self.predict.forms.values(),
        ):
            form.changed.connect(self._mark_project_dirty)
        plugin.on_close(self._save)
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
        if current in (self.build, self.scenes):
            current.attach_area()
        self.area.set_active(self.isVisible() and current is not self.predict)
        self.build.set_active(self.isVisible() and current is self.build)
        self.build.set_keys_active(self.isVisible())
        set_tab_order(current)

    def open_in_review(self, arguments: Any) -> None:
        self.review.open(*arguments)
        self._plugin.project.setDirty(True)
        self.setCurrentWidget(self.review)

    def _review_scores(self, folder: Path) -> None:
        self.review.show_scores(folder)
        self.setCurrentWidget(self.review)

    def _run_baseline(self, folder: Path) -> None:
        self.setCurrentWidget(self.predict)
        self.predict.run_baseline(folder)

    def _use_archive(self, archive: str, date: str) -> None:
        self.build.imagery.use_archive(archive, date or None)
        self.setCurrentWidget(self.build)

    def _mark_project_dirty(self) -> None:
        """Mark the project as modified if the user, not the form itself, changed a value."""
        focused = self.window().focusWidget() if self.window() else None  # type: ignore[union-attr]
        is_users_edit = self.isAncestorOf(focused) or self._plugin.canvas.hasFocus()
        if is_users_edit and not self._is_restoring:
            self._plugin.project.setDirty(True)

    def _save(self) -> None:
        if self._restore_timer.isActive():  # the form still shows the previous project
            return
        state = {name: part.state() for name, part in self._saved_parts.items()}
        with self._plugin.keeping_dirty_state():
            text = json.dumps({"format": STATE_VERSION} | state)
            self._plugin.project.writeEntry(*PROJECT_KEY, text)

    def _restore(self) -> None:
        state: Any = {}
        with suppress(ValueError):
            state = json.loads(self._plugin.project.readEntry(*PROJECT_KEY)[0])
        with self._plugin.keeping_dirty_state():
            self._set_state(state if isinstance(state, dict) else {})

    def _set_state(self, state: dict[str, Any]) -> None:
        self._is_restoring = True
        for name, part in self._saved_parts.items():
            part.restore(state[name] if isinstance(state.get(name), dict) else {})
        self._is_restoring = False
