"""The Scenes tab: search a catalogue, fetch the checked scenes, and pass the archive to Build.

An archive is the local folder that holds the fetched scenes and a record of each one's status.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from qgis.core import QgsVectorLayer
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QWidget

from ...core.archive.reader import Archive, scene_statuses
from ...core.archive.store import is_archive
from ...core.errors import InputError, PatchmillError
from ...core.files import format_size
from ..area import AreaBox
from ..context import PluginContext
from ..jobs import AlgorithmJob, JobResult, JobRunner
from ..widgets.basic import (
    ERROR,
    HINT,
    WARNING,
    MessageLabel,
    PlainLabel,
    button,
    row,
    scroll_area,
    set_column_layout,
    tool_button,
    tr,
)
from ..widgets.form import FolderRow, Form, Rows
from .network_check import NetworkCheckButton
from .query import QueryForm
from .scene_list import SceneList

MAX_LAYERS = 12  # the most layers that a fetch adds to the map
FETCH_ONLY_CONTROLS = (
    *("bands", "indices", "band_mapping", "quality_band", "decibels", "store", "resolution"),
    *("clearest", "folder", "login", "project"),
)
# These may differ between the fetches into one archive.
PER_FETCH_CONTROLS = ("start", "end", "site_margin_days", "folder", "login", "project")


class _LastArchive(NamedTuple):
    folder: Path
    key: Any  # the `_archive_key` that it was fetched with


def _layer_order(layer: Any) -> tuple[bool, str]:
    """Return a sort key by which the latest scene, and then the outlines of sites, come last."""
    return isinstance(layer, QgsVectorLayer), layer.name()


class ScenesTab(QWidget):
    archive_chosen = pyqtSignal(str, str)  # the archive's folder, and a date or ""

    def __init__(self, plugin: PluginContext, area: AreaBox) -> None:
        super().__init__()
        self._plugin = plugin
        self._area = area
        self._worker = plugin.create_worker()
        self.form = Form(self)
        self._last_search_key: Any = None  # the `_search_key` of the listed results
        self._last_archive: _LastArchive | None = None
        self._create_widgets()
        self.form.changed.connect(self._refresh)
        area.changed.connect(self._refresh)
        self.list.ticks_changed.connect(self._refresh)
        self.list.itemSelectionChanged.connect(self._show_status_reason)
        self.runner.busy_changed.connect(self._refresh)
        plugin.connect(plugin.project.homePathChanged, self._refresh)

    def attach_area(self) -> None:
        """Move the Area rows, which the tabs share, into this tab."""
        self._page_layout.insertWidget(0, self._area)
        self._area.set_whole_title(tr("Choose one…"))

    def state(self) -> dict[str, Any]:
        folder = str(self._last_archive.folder) if self._last_archive else ""
        return {"form": self.form.state(), "archive": self._plugin.stored_path(folder)}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._worker.cancel()
        self.list.clear_scenes()
        self.message.set_message()
        self._last_search_key = self._last_archive = None
        self.form.restore(state.get("form") or {})
        stored = state.get("archive")
        if stored and is_archive(folder := Path(self._plugin.full_path(stored))):
            self._last_archive = _LastArchive(folder, self._archive_key())
            self._refresh()

    def _create_widgets(self) -> None:
        self.query = QueryForm(self.form, self._area)
        self.list = SceneList(self._plugin)
        rows = Rows()
        self._folder_row = FolderRow(self._plugin, self.form, rows, "folder", tr("Archive folder"))
        self.message = MessageLabel()
        self.total_label = PlainLabel()
        self.search_button = button(tr("Search"), lambda: self._try_action(self._search), "search")
        tick = self.list.tick
        self.tick_all = tool_button("mActionSelectAll", tr("Tick all"), lambda: tick(True))
        self.tick_none = tool_button("mActionDeselectAll", tr("Tick none"), lambda: tick(False))
        fetch = partial(self._try_action, lambda: self._fetch(self.list.ticked_ids))
        retry = partial(self._try_action, lambda: self._fetch(self.list.ids_with_status("failed")))
        self.fetch_button = button(tr("Fetch"), fetch, "downloading_svg")
        self.retry_button = button(tr("Retry Failed"), retry, "mActionRefresh")
        self.build_button = button(tr("Use in Build"), self._use_in_build, "mActionArrowRight")
        self.list.setMinimumHeight(7 * self.fontMetrics().height())
        page, footer = QWidget(), QWidget()
        self.check_button = NetworkCheckButton(
            self._plugin, self.message, lambda: self.form.value_if_shown("catalogue")
        )
        search_row = row(self.tick_all, self.tick_none, None, self.check_button, self.search_button)
        parts = self.query.rows, self.query.more_group, search_row, self.list
        self._page_layout = set_column_layout(page, *parts)
        self._page_layout.setStretchFactor(self.list, 1)
        buttons = row(self.retry_button, self.build_button, None, self.fetch_button)
        self.runner = JobRunner(self._plugin, replaces=buttons)
        set_column_layout(footer, self.message, rows, self.total_label, buttons, self.runner)
        self.scroller = scroll_area(page)
        set_column_layout(self, self.scroller, footer, margin=0).setStretch(0, 1)

    def _search_key(self) -> Any:
        """Return the inputs of a search. When they change, the list is out of date."""
        return self._inputs_except(FETCH_ONLY_CONTROLS)

    def _archive_key(self) -> Any:
        """Return the settings that are fixed for an archive."""
        # For an area, the cloud limit only shortens the list.
        return self._inputs_except(
            [*PER_FETCH_CONTROLS, *([] if self._area.has_sites else ["cloud"])]
        )

    def _inputs_except(self, names: Collection[str]) -> Any:
        values = {name: value for name, value in self.form.state().items() if name not in names}
        return self._area.form.state(), self._area.selection, values

    def _refresh(self, changed: str = "") -> None:
        with self.form.batch(notify=False):
            self.query.refresh(changed)
            is_same_archive = self._last_archive and self._last_archive.key == self._archive_key()
            if self._last_archive and is_same_archive:
                self._folder_row.suggest(self._last_archive.folder)
            else:
                self._folder_row.suggest(self._plugin.unused_path(self.form["sensor"]))
        ticked = self.list.ticked_ids
        is_list_current = self._last_search_key == self._search_key()
        fetched = self.list.ids_with_status("acquired") if is_same_archive else []
        to_download = set(ticked) - set(fetched)
        megabytes = sum(self.list.scenes[key]["mb_per_band"] for key in to_download)
        megabytes *= self.query.band_count
        scene_count = f"{len(self.list.scenes):,}"
        chooses_by_site = self._area.has_sites and not (ticked and is_list_current)
        if chooses_by_site:
            self.total_label.setText(tr("Fetch chooses each site's scenes. No search is needed."))
        elif self.list.scenes and not is_list_current:
            self.total_label.setText(tr("The settings have changed. Search again."))
        elif ticked:
            counts = f"{len(ticked):,}", scene_count, format_size(megabytes * 1e6)
            self.total_label.setText(tr("{} of {} ticked: about {} to download.").format(*counts))
        else:
            self.total_label.setText(tr("{} found. Tick those to fetch.").format(scene_count))
        self.total_label.setVisible(bool(self.list.scenes) or chooses_by_site)
        self.search_button.setEnabled(not self.runner.is_busy)
        self.fetch_button.setEnabled((bool(ticked) and is_list_current) or chooses_by_site)
        self.retry_button.setVisible(bool(self.list.ids_with_status("failed")) and is_list_current)
        self.build_button.setVisible(self._last_archive is not None)
        for tick_button in (self.tick_all, self.tick_none):
            tick_button.setEnabled(bool(self.list.scenes))

    def _try_action(self, action: Callable[[], None]) -> None:
        self.message.set_message()
        try:
            action()
        except PatchmillError as error:
            self.message.set_message(error)

    def _job(self, name: str) -> AlgorithmJob:
        if self._area.is_whole:
            raise InputError(tr("Choose an area first: draw one, or use the current view."))
        job = AlgorithmJob(name, self._plugin.processing_context())
        self._area.fill_job(job)
        return job

    def _search(self) -> None:
        job = self._job("searchscenes")
        self.query.fill_search(job)
        job.set_parameters(MAX_CLOUD=self.form.value_if_shown("cloud"), OUTPUT="memory:")
        self.runner.start(job, partial(self._on_searched, self._search_key()))

    def _on_searched(self, search_key: Any, result: JobResult) -> None:
        self.list.clear_scenes()
        if result.error is None:
            self._last_search_key = search_key
            self.list.show_scenes(result.job.context.takeResultLayer(result.outputs["OUTPUT"]))
            self.message.set_message(result.log.warnings, WARNING)
            self.scroller.ensureWidgetVisible(self.list)
            if is_archive(self._folder_row.folder):
                self._load_statuses(self._folder_row.folder)
        elif not result.is_cancelled:
            self.message.set_message(result.error)
        self._refresh()

    def _fetch(self, scenes: list[str]) -> None:
        job, folder = self._job("fetchscenes"), self._folder_row.folder
        self.query.fill_fetch(job)
        if scenes and self._last_search_key == self._search_key():
            job.set("filters.scenes", scenes)
        job.set_parameters(OUTPUT=str(folder), MOST_LAYERS=MAX_LAYERS)
        self.runner.start(job, partial(self._on_fetched, folder, self._archive_key()))

    def _on_fetched(self, folder: Path, archive_key: Any, result: JobResult) -> None:
        context = result.job.context
        layers = [context.takeResultLayer(key) for key in context.layersToLoadOnCompletion()]
        root = self._plugin.project.layerTreeRoot()
        for layer in sorted(filter(None, layers), key=_layer_order):
            group = root.findGroup(folder.name)
            if group is None:
                group = root.insertGroup(self._plugin.imagery_insert_index(), folder.name)
            self._plugin.add_on_top(layer, group).setExpanded(False)
        if is_archive(folder):
            self._last_archive = _LastArchive(folder, archive_key)
            self._load_statuses(folder)
        if result.is_cancelled:
            self.message.set_message(tr("Cancelled. Fetch again to resume."), HINT)
        elif result.error:
            self.message.set_message(result.error)
        elif result.log.warnings:
            self.message.set_message(result.log.warnings[:2], WARNING)
        else:
            self._plugin.notify(result.log.lines[0])
        self._refresh()

    def _load_statuses(self, folder: Path) -> None:
        self._worker.cancel()
        self._worker.submit(
            lambda: scene_statuses(Archive(folder)), self._on_statuses, self.message.set_message
        )

    def _on_statuses(self, statuses: dict[str, tuple[str, str]]) -> None:
        self.list.show_statuses(statuses)
        self._refresh()

    def _show_status_reason(self) -> None:
        """Show why a selected scene failed or was left out. With several, show the first."""
        for scene_id in self.list.selected_ids:
            status, reason = self.list.statuses.get(scene_id, ("", ""))
            if reason:
                self.message.set_message(reason, ERROR if status == "failed" else HINT)
                return

    def _use_in_build(self) -> None:
        acquired = self.list.ids_with_status("acquired")
        fetched = [scene_id for scene_id in self.list.selected_ids if scene_id in acquired]
        is_one_day = len(fetched) == 1 and self.form["store"] == "scene"
        if self._last_archive:
            date = self.list.scenes[fetched[0]]["date"] if is_one_day else ""
            self.archive_chosen.emit(str(self._last_archive.folder), date)
            self.list.clearSelection()  # the selection colour would cover the imagery
