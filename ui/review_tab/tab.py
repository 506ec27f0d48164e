"""The Review tab: opens a dataset or a collection, and keeps its layers and pages up to date."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from qgis.PyQt.QtCore import QTimer, pyqtSignal
from qgis.PyQt.QtWidgets import QLabel, QTabWidget, QToolButton, QWidget

from ...core.errors import PatchmillError
from ...core.grid import Array
from ...core.host import Host
from ...core.report import Reason
from ...core.review.colours import Colour
from ...core.review.stamps import dataset_stamp
from ...core.review.table import PatchTable
from ...core.review.thumbnails import Thumbnails
from ...core.sites.summary import NO_PATCHES
from ...processing_provider.bridge.profile import TEMPORARY_WARNING, is_temporary
from ..area import AreaBox
from ..build_tab.tab import BuildTab
from ..context import PluginContext
from ..jobs import JobResult
from ..widgets import controls
from ..widgets.basic import (
    HINT,
    WARNING,
    PlainLabel,
    button,
    column,
    patches_text,
    row,
    scroll_area,
    set_column_layout,
    tool_button,
    tr,
)
from ..widgets.form import Form, Rows
from ..widgets.messages import Banner
from ..widgets.unused_labels import UnusedLabels
from .audit_page import AuditPage
from .browser import PatchBrowser
from .chart import SplitChart
from .export_page import ExportPage
from .footprints import MapTip
from .map_layers import DatasetLayers
from .mend_page import MendPage
from .renderers import colouring_titles
from .scores_bar import ScoresBar
from .sites_page import SitesPage
from .update_banner import UpdateBanner

MAP_TIP_SIZE = 200
MAX_SUMMARY_LINES = 3
POLL_INTERVAL_MS, POLL_MS_PER_SITE = 1000, 10  # between checks for changes on disk


class ReviewTab(QWidget):
    opened = pyqtSignal()
    baseline_requested = pyqtSignal(object)  # the dataset's folder

    def __init__(self, plugin: PluginContext, area: AreaBox, build: BuildTab) -> None:
        super().__init__()
        self._build_tab = build
        self._result_message = list[str](), HINT  # the lines and level of the last run's summary
        self._failed_stamp: Any = None  # the `dataset_stamp` from when opening last failed
        self._plugin, self._worker = plugin, plugin.create_worker()
        self.table: PatchTable | None = None
        self._thumbnails: Thumbnails | None = None
        self._folder = ""
        self._colours = dict[str, Colour]()
        self._bands = list[int]()
        self._is_drafting = False
        self._wants_scores = False  # until the scores that `show_scores` asked for are read
        self.form = Form(self)
        self.map_layers = DatasetLayers(plugin, self)
        self._map_tip = MapTip(plugin, self._map_tip_content)
        self._create_widgets(area)

        self._open_timer = plugin.timer(self, 300, self._open_picked_folder)
        self.picker.changed.connect(lambda *_: self._open_timer.start())
        self.form.changed.connect(self._apply_option)
        self.map_layers.removed.connect(plugin.timer(self, 0, self._close_if_removed).start)
        self.map_layers.loaded.connect(self._apply_to_map)
        self.map_layers.failed.connect(self.message.set_message)
        self.browser.decision_bar.decided.connect(self._show_counts)
        self.browser.decision_bar.splits_changed.connect(self._show_counts)
        self.pages.currentChanged.connect(lambda _: self._apply_option("colouring"))
        self.scores_bar.changed.connect(self._apply_scores)
        self.sites.site_opened.connect(self._show_patches_of)
        self.browser.decision_bar.saved.connect(self._show_warnings)
        self.browser.decision_bar.failed.connect(self._reopen_after_error)
        self.update_banner.finished.connect(self._on_updated)
        for page in (self.update_banner, self.audit, self.mend, self.export):
            page.runner.starting.connect(self.finish_saving)
        self.audit.finding_selected.connect(self.browser.select_by_name)
        self.audit.shift_accepted.connect(self._apply_shifts)
        self._poll_timer = poll_timer = QTimer(self)
        poll_timer.timeout.connect(self._reopen_if_changed)
        poll_timer.start(POLL_INTERVAL_MS)
        plugin.on_close(poll_timer.stop)

    def open(
        self,
        folder: Path,
        colours: Mapping[str, Colour] | None = None,
        bands: Sequence[int] = (),
        result: JobResult | None = None,
    ) -> None:
        """Open a dataset in the background. `colours` and `bands` come from its source layers."""
        self.close_dataset()
        self._folder = str(folder)
        self._colours = dict(colours or {})
        self._bands = list(bands)
        self.picker.set(self._folder)
        self.message.set_message(tr("Opening…"), HINT)
        work = partial(_read_dataset, folder, self._colours, self._bands, self._worker.new_host())
        self._worker.submit(work, partial(self._on_opened, result), self._on_open_failed)

    def close_dataset(self) -> None:
        self._worker.cancel()
        self.browser.clear()
        self.table, self._thumbnails, self._folder = None, None, ""
        self.scores_bar.set_table(None)
        self.update_banner.set_dataset(None)
        self.audit.set_dataset(None)
        self.mend.set_table(None)
        self.sites.set_table(None)
        self.map_layers.clear()
        self.unused_labels.find_in([])
        self.picker.set("")
        self._dataset_view.hide()
        self._welcome.show()
        self.message.set_message()

    @property
    def class_colours(self) -> dict[str, Colour]:
        """The colours of the open dataset's labels, by class name."""
        if self.table is None or self._thumbnails is None:
            return {}
        return {name: self._thumbnails.colours[n] for n, name in self.table.classes.items()}

    def show_scores(self, folder: Path) -> None:
        """Show a dataset's stored evaluation: the worst patches first, and the mistakes."""
        self._wants_scores = True
        if self.table is not None and self.table.folder == folder:
            self.scores_bar.set_table(self.table)
        else:
            self.open(folder)

    def set_drafting(self, is_drafting: bool) -> None:
        """While the user corrects drafts, draw the footprints as outlines."""
        self._is_drafting = is_drafting
        self._apply_option("colouring")

    def finish_saving(self) -> None:
        self.browser.decision_bar.finish_saving()
        self.mend.queue.finish_saving()

    def state(self) -> dict[str, Any]:
        return {
            "folder": self._plugin.stored_path(self._folder),
            "colours": self._colours,
            "bands": self._bands,
            "view": self.form.state(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.close_dataset()
        self.form.restore(state.get("view") or {})
        if folder := state.get("folder"):
            colours = {name: tuple(rgb) for name, rgb in state.get("colours", {}).items()}
            self.open(Path(self._plugin.full_path(folder)), colours, state.get("bands", ()))

    def _create_widgets(self, area: AreaBox) -> None:
        plugin, form, toolbar = self._plugin, self.form, Rows()
        self.picker = controls.folder(tr("The folder of a dataset or a collection"))
        self.message = Banner()
        self.picker.widget.lineEdit().setPlaceholderText(
            tr("The folder of a dataset or a collection")
        )
        self.picker.widget.setAccessibleName(tr("Dataset"))
        welcome = tr("Run a job in Build, or choose a dataset made by Patchmill or mapcv.")
        self._welcome = column(PlainLabel(welcome), None)
        map_tips = QToolButton()
        map_tips.setDefaultAction(plugin.iface.actionMapTips())
        map_tips.setAutoRaise(True)
        map_tips.clicked.connect(self.map_layers.activate)
        title = tr("Select patches on the map")
        self.select_button = tool_button("mActionSelectRectangle", title, self._select_on_map)
        title = tr("Zoom to the selected patches")
        zoom = tool_button("mActionZoomToSelected", title, self.map_layers.zoom_to_selection)
        colouring = form.register("colouring", controls.choice(colouring_titles()))
        colouring.setAccessibleName(tr("Colour the footprints by"))
        targets = form.register("targets", controls.checkbox(tr("Targets")))
        targets.setToolTip(tr("Show the dataset's masks or objects on the map"))
        images = form.register("images", controls.checkbox(tr("Images")))
        images.setToolTip(tr("Show the dataset's own images on the map"))
        mistakes = form.register("mistakes", controls.checkbox(tr("Mistakes")))
        mistakes.setToolTip(tr("Show the misses and false alarms of the last evaluation"))
        self.baseline_button = button(tr("Baseline"), self._request_baseline, "processingModel")
        self.baseline_button.setToolTip(tr("Train a small model, and see its map and its score"))
        toolbar.add(None, row(colouring, self.select_button, zoom, map_tips, self.baseline_button))
        toolbar.add(None, row(QLabel(tr("On the map:")), images, targets, mistakes, None))

        self.chart, self.summary = SplitChart(), PlainLabel()
        overlay = form.register("overlay", controls.checkbox(tr("Labels"), default=True))
        self._bands_edit = form.register("bands", controls.text())
        self._bands_edit.setToolTip(tr("The bands to show: one, or three as red, green and blue"))
        self._bands_edit.setAccessibleName(tr("Bands to show"))
        self._bands_edit.setMaximumWidth(10 * self.fontMetrics().horizontalAdvance("0"))
        self.scores_bar = ScoresBar(plugin, form)
        options = self._bands_edit, overlay
        self.browser = PatchBrowser(plugin, area, self.map_layers, self, self.scores_bar, *options)
        self.pages, summary_page = QTabWidget(), QWidget()
        # With a theme's own padding, a collection's six tabs would not fit a narrow dock.
        # Only the bar is styled, since a style sheet widens the buttons under it.
        bar: Any = self.pages.tabBar()
        bar.setStyleSheet("QTabBar::tab { padding: 0.25em 0.4em }")
        set_column_layout(summary_page, self.chart, self.summary, self.scores_bar.details, None)
        self.pages.addTab(self.browser, tr("Patches"))
        self.sites = SitesPage(self.map_layers)
        self.pages.addTab(self.sites, tr("Sites"))
        self.pages.addTab(scroll_area(summary_page), tr("Summary"))
        self.update_banner = UpdateBanner(plugin, self._build_tab.job_for)
        self.audit = AuditPage(plugin, self.map_layers)
        self.pages.addTab(self.audit, tr("Audit"))
        self.mend = MendPage(plugin, self._build_tab)
        self.pages.addTab(self.mend, tr("Mend"))
        self.export = ExportPage(plugin)
        self.pages.addTab(scroll_area(self.export), tr("Export"))
        self.unused_labels = UnusedLabels(plugin)
        self._dataset_view = column(self.unused_labels, self.update_banner, toolbar, self.pages)
        parts = self.picker.widget, self.message, self._welcome, self._dataset_view
        layout = set_column_layout(self, *parts)
        layout.setStretch(2, 1)
        layout.setStretch(3, 1)

    def _open_picked_folder(self) -> None:
        folder = self.picker.get()
        if folder and folder != self._folder and Path(folder).is_dir():
            self.open(Path(folder))
        elif self._folder and not folder:
            self.close_dataset()

    def _reopen_after_error(self, message: str) -> None:
        self._plugin.warn(message)
        if self._folder:
            self.open(Path(self._folder), self._colours, self._bands)

    def _reopen_if_changed(self) -> None:
        """Reopen the dataset if another tool has regenerated, split or reviewed it."""
        runners = self.update_banner.runner, self._build_tab.footer.runner, self.mend.queue
        is_busy = any(part.is_busy for part in (self._worker, self.browser.decision_bar, *runners))
        if self._folder and self.isVisible() and not is_busy:
            stamp = self.table.stamp if self.table is not None else self._failed_stamp
            if stamp != dataset_stamp(Path(self._folder)):
                self.open(Path(self._folder), self._colours, self._bands)
            else:
                self.scores_bar.read_if_changed()

    def _apply_shifts(self, shifts: Mapping[str, Sequence[float]]) -> None:
        """Update with the audit's shifts. The Build form keeps them, if it makes this dataset."""
        if self.update_banner.runner.is_busy:
            return
        build = self._build_tab
        in_form = bool(build.job_for(Path(self._folder))) and build.shift.set_shifts(shifts)
        try:
            self.update_banner.update_with_shifts(shifts, in_form=in_form)
        except PatchmillError as error:  # the dataset's recipe cannot be read
            self.message.set_message(error)

    def _on_updated(self, result: JobResult) -> None:
        if result.error is None:
            self.open(Path(result.outputs["OUTPUT"]), self._colours, self._bands, result)
        elif not result.is_cancelled:
            self.message.set_message(result.error)

    def _show_warnings(self, warnings: list[str]) -> None:
        if warnings:
            self.message.set_message(warnings, WARNING)
        else:
            self.message.set_message(*self._result_message)

    def _close_if_removed(self) -> None:
        """Close the dataset if the user has removed its footprints layer from the map."""
        is_removed = self.map_layers.footprints is None and not self.map_layers.is_busy
        if self.table and self.table.is_located.any() and is_removed:
            self.close_dataset()

    def _on_open_failed(self, error: PatchmillError) -> None:
        self._failed_stamp = dataset_stamp(Path(self._folder))
        self.message.set_message(error)

    def _on_opened(self, result: JobResult | None, dataset: tuple[PatchTable, Thumbnails]) -> None:
        table, thumbnails = self.table, self._thumbnails = dataset
        self.map_layers.load(table, thumbnails)
        with self.form.batch(notify=False):
            self.form["bands"] = ", ".join(map(str, thumbnails.bands))
        self._bands_edit.setVisible(len(thumbnails.band_names) not in (1, 3))
        self.summary.setText(_dataset_summary(table, result))
        self._result_message = _run_summary(result, table) if result else _dataset_warnings(table)
        self.message.set_message(*self._result_message)
        self.audit.set_dataset(table.folder)
        self.export.set_dataset(table)
        self.mend.set_table(table)
        has_classes = bool(table.manifest.target) and table.task.has_classes
        self.pages.setTabVisible(self.pages.indexOf(self.mend), has_classes)
        self.baseline_button.setVisible(bool(table.manifest.target) and not table.task.has_objects)
        self.sites.set_table(table)
        self.pages.setTabVisible(self.pages.indexOf(self.sites), not table.is_single)
        self._poll_timer.setInterval(POLL_INTERVAL_MS + POLL_MS_PER_SITE * (len(table.sites) - 1))
        self._welcome.hide()
        self._dataset_view.show()
        self._apply_option("overlay")
        self.browser.set_table(table)
        self.scores_bar.set_table(table)
        self._show_counts()
        self.opened.emit()
        if result:
            self.unused_labels.find_in([site.manifest for site in table.sites])
            if self.pages.currentWidget() is self.mend and self.mend.queue.faults:
                self.mend.queue.list.setFocus()  # mending goes on after an update
            else:
                self.pages.setCurrentIndex(0)
                self.browser.gallery.setFocus()

    def _apply_option(self, changed: str) -> None:
        """Apply the display option named `changed` to the map or the gallery."""
        table, form = self.table, self.form
        if table is None:
            return
        if changed in ("colouring", "mistakes"):  # a fill would change the mistakes' colours
            has_mistakes = form["mistakes"] and self.scores_bar.scores
            needs_imagery = self._is_drafting or self.pages.currentWidget() is self.mend
            is_filled = not (has_mistakes or needs_imagery)
            self.map_layers.colour_by(form["colouring"], is_filled=is_filled)
        if changed == "targets":
            self.map_layers.show_overlay(self.map_layers.target_layers, form["targets"])
        if changed == "images":
            self.map_layers.show_overlay(self.map_layers.image_layers, form["images"])
        if changed in ("", "overlay"):  # the form sends "" when several options change at once
            gallery = self.browser.gallery
            gallery.set_thumbnails(table, self._thumbnails, with_targets=form["overlay"])
        if changed == "mistakes":
            self.map_layers.show_mistakes(form["mistakes"])
        if changed in ("", "predictions"):
            self.browser.gallery.set_scores(self.scores_bar.scores if form["predictions"] else None)
        if changed == "bands":
            self._bands = [int(n) for n in controls.split_list(form["bands"]) if n.isdecimal()]
            self._worker.cancel()
            work = partial(Thumbnails, table, self._colours, self._bands)
            self._worker.submit(work, self._on_bands_changed, self._on_open_failed)

    def _apply_to_map(self) -> None:
        """Apply the display options and the selection to the newly loaded map layers."""
        self.map_layers.set_scores(self.scores_bar.scores)
        for name in ("targets", "images", "mistakes"):
            self._apply_option(name)
        self.map_layers.select(self.browser.selected)
        # Checking for changed inputs any earlier would slow down the opening. The check needs
        # `extension`, the part of the manifest that only Patchmill writes. Datasets from mapcv,
        # another tool with the same format, lack it.
        if self.table and self.table.manifest.extension:
            self.update_banner.set_dataset(self.table.folder)

    def _apply_scores(self) -> None:
        """Offer and apply the options that need an evaluation, once it is read or found missing."""
        scores, form = self.scores_bar.scores, self.form
        form.widget("mistakes").setVisible(bool(scores))
        controls.enable_items(form.widget("colouring"), ["error"], bool(scores))
        self.browser.set_scores(scores)
        self.map_layers.set_scores(scores)
        if scores and self._wants_scores:
            with form.batch(notify=False):
                form["colouring"], form["mistakes"], form["predictions"] = "error", True, True
            self.browser.filters.form.restore({"order": "-error"})
            self.browser.gallery.scrollToTop()
            self.pages.setCurrentWidget(self.browser)
            self.map_layers.reveal_scores()
        self._wants_scores = False
        for name in ("mistakes", "predictions"):
            self._apply_option(name)

    def _on_bands_changed(self, thumbnails: Thumbnails) -> None:
        self._thumbnails = thumbnails
        self.map_layers.set_thumbnails(thumbnails)
        count = len(thumbnails.band_names)
        hint = tr("Give one band or three, each from 1 to {}.").format(count)
        self._show_warnings([hint] if self._bands and self._bands != thumbnails.bands else [])
        self._apply_option("overlay")

    def _show_counts(self) -> None:
        if self.table is not None and self._thumbnails is not None:
            self.chart.set_table(self.table, self._thumbnails)
            self.sites.show_counts()
            self.scores_bar.check_patches()

    def _show_patches_of(self, site: int) -> None:
        self.browser.filters.form["site"] = site
        self.pages.setCurrentWidget(self.browser)

    def _request_baseline(self) -> None:
        if self.table is not None:
            self.baseline_requested.emit(self.table.folder)

    def _select_on_map(self) -> None:
        self.map_layers.activate()
        self._plugin.iface.actionSelectRectangle().trigger()

    def _map_tip_content(self, patch: int) -> tuple[Array, str] | None:
        if self._thumbnails is None or not 0 <= patch < len(self.table or ()):
            return None
        return self._thumbnails.draw(patch, MAP_TIP_SIZE), self.browser.patch_tooltip(patch)


def _read_dataset(
    folder: Path, colours: dict[str, Colour], bands: list[int], host: Host
) -> tuple[PatchTable, Thumbnails]:
    table = PatchTable.open(folder.absolute(), host)
    return table, Thumbnails(table, colours, bands)


def _dataset_summary(table: PatchTable, result: JobResult | None) -> str:
    lines = [*result.log.lines, *result.log.warnings] if result else []
    # Review decisions would outdate the run's split counts. The chart has the current ones.
    lines = [line for line in lines if not line.startswith("Splits: ")]
    facts = [f"{name}: {text}" for name, text in table.facts]
    return "\n".join([*facts, "", *lines])


def _dataset_warnings(table: PatchTable) -> tuple[list[str], str]:
    """Return lines on sites without patches and on a temporary folder, and a message level."""
    text = tr("Sites without patches: {}. They are listed under Sites.")
    lines = [text.format(f"{len(table.failed_sites):,}")] if table.failed_sites else []
    if is_temporary(table.folder):
        lines.append(tr(TEMPORARY_WARNING).format(table.folder.name))
    return lines, WARNING


def _run_summary(result: JobResult, table: PatchTable) -> tuple[list[str], str]:
    """Return a short summary of a run, as lines and a message level."""
    update_summary = result.log.update_summary
    size, site_count = patches_text(result.outputs["PATCH_COUNT"]), result.outputs["SITE_COUNT"]
    if site_count > 1:
        size = tr("{} from {} sites").format(size, f"{site_count:,}")
    headline = update_summary or f"{size}."
    skipped = [
        f"{Reason[key.upper()].value.capitalize()}: {count:,}"
        for key, count in result.outputs["SKIPPED"].items()
        # An update recuts only some patches, so its counts of skipped patches are partial.
        if key.startswith("features") or not update_summary
    ]
    warnings = (text for text in result.log.warnings if f" {NO_PATCHES}:" not in text)
    notes = [*_dataset_warnings(table)[0], *warnings, *skipped]
    more = [tr("… and more under Summary.")] if len(notes) > MAX_SUMMARY_LINES else []
    return [headline, *notes[:MAX_SUMMARY_LINES], *more], WARNING if result.log.warnings else HINT
