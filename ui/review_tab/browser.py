"""The Patches page: the filters, gallery and decision buttons, with a map-linked selection."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import shapely
from qgis.PyQt.QtWidgets import QGridLayout, QWidget

from ...core.dataset.decisions import REJECTED
from ...core.dataset.split_lists import SPLITS
from ...core.evaluation.run import format_score
from ...core.evaluation.stored import StoredEvaluation
from ...core.grid import Array, Bools
from ...core.review.table import NO_CLASS, NO_SPLIT, PatchTable
from ...processing_provider.bridge.features import crs_from_string
from ..area import AreaBox
from ..context import PluginContext
from ..widgets import controls
from ..widgets.basic import SPACING, PlainLabel, row, set_column_layout, tr
from ..widgets.form import Form
from .decision_bar import DecisionBar
from .gallery import Gallery
from .map_layers import DatasetLayers
from .renderers import status_titles


class Filters(QWidget):
    """The combo boxes that filter and sort the gallery."""

    def __init__(self, area_mask: Callable[[], Bools]) -> None:
        super().__init__()
        self.form, self._area_mask = Form(self), area_mask
        splits = {split: status_titles()[split] for split in (*SPLITS, NO_SPLIT)}
        statuses = {
            "kept": tr("Not rejected"),
            REJECTED: tr("Rejected"),
            "moved": tr("Moved"),
            "area": tr("Inside the area"),
        }
        orders = {
            "number": tr("By number"),
            "-label": tr("Most labelled first"),
            "label": tr("Least labelled first"),
            "-missing": tr("Most missing first"),
            "missing": tr("Least missing first"),
            "-error": tr("Largest error first"),
            "error": tr("Smallest error first"),
        }
        choices: dict[str, tuple[str, dict[Any, str]]] = {
            "site": (tr("Filter by site"), {None: tr("All sites")}),  # it has a row to itself
            "split": (tr("Filter by split"), {None: tr("All splits"), **splits}),
            "class": (tr("Filter by class"), {None: tr("All classes")}),
            "status": (tr("Filter by status"), {None: tr("Any status"), **statuses}),
            "order": (tr("Order"), orders),
        }
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(SPACING)
        for index, (name, (title, items)) in enumerate(choices.items()):
            combo = self.form.register(name, controls.choice(items))
            combo.setAccessibleName(title)
            combo.setToolTip(title)
            row_index, column = divmod(index + 1, 2)
            grid.addWidget(combo, *((row_index, column) if index else (0, 0, 1, 2)))

    def set_choices(self, table: PatchTable) -> None:
        """Offer a table's sites and classes."""
        sites: dict[Any, str] = {n: site.name for n, site in enumerate(table.sites) if site.name}
        controls.set_items(self.form.widget("site"), {None: tr("All sites"), **sites})
        self.form.widget("site").setVisible(bool(sites))
        no_class = {NO_CLASS: tr("Without any class")} if table.classes else {}
        titles: dict[Any, str] = {None: tr("All classes"), **table.classes, **no_class}
        controls.set_items(self.form.widget("class"), titles)

    def patches(self, table: PatchTable, scores: StoredEvaluation | None) -> Array:
        """Return the indices of the patches that pass the filters, in the chosen order."""
        form, mask = self.form, np.ones(len(table), bool)
        if form["site"] is not None:
            mask &= table.site_indices == form["site"]
        if form["split"] is not None:
            mask &= table.splits == form["split"]
        if form["class"] is not None:
            mask &= table.has_class(form["class"])
        if form["status"] == "area":
            mask &= self._area_mask()
        elif form["status"] == "moved":
            mask &= np.isin(table.verdicts, SPLITS)  # a verdict is the user's review decision
        elif form["status"]:
            mask &= (table.verdicts == REJECTED) == (form["status"] == REJECTED)
        patches, order = np.flatnonzero(mask), form["order"]
        if order == "number":
            return patches
        if "error" in order:
            errors = scores.errors if scores else {}
            keys = np.array([errors.get(patch, np.nan) for patch in patches.tolist()])
        else:
            keys = (table.label_shares if "label" in order else table.missing_shares)[patches]
        return patches[np.argsort(-keys if order.startswith("-") else keys, kind="stable")]


class PatchBrowser(QWidget):
    def __init__(
        self,
        plugin: PluginContext,
        area: AreaBox,
        map_layers: DatasetLayers,
        tab: QWidget,
        scores_bar: QWidget,
        *option_widgets: QWidget,
    ) -> None:
        """Shortcuts work while `tab` is visible. `option_widgets` go beside the patch count."""
        super().__init__()
        self._plugin, self._area, self._map_layers = plugin, area, map_layers
        self._table: PatchTable | None = None
        self._scores: StoredEvaluation | None = None
        self.selected: list[int] = []
        self.filters = Filters(self._area_mask)
        self.gallery = Gallery(plugin, self.patch_tooltip)
        self.decision_bar = DecisionBar(plugin, tab)
        self.count_label = PlainLabel()
        self.count_label.setWordWrap(False)
        status_row = row(self.count_label, None, *option_widgets)
        parts = self.filters, scores_bar, self.gallery, status_row, self.decision_bar
        set_column_layout(self, *parts, margin=4)

        self.filters.form.changed.connect(self._on_filter_changed)
        area.changed.connect(self._apply_filters)
        self.gallery.selection_edited.connect(self._on_gallery_selection)
        self.gallery.activated.connect(map_layers.zoom_to_selection)
        self.gallery.installEventFilter(self.decision_bar)
        map_layers.selected.connect(self._on_map_selection)
        self.decision_bar.decided.connect(self._on_decided)
        self.decision_bar.splits_changed.connect(self._on_splits_changed)
        plugin.connect_with_args(plugin.iface.currentLayerChanged, self._update_canvas_shortcuts)
        plugin.on_close(lambda: self._update_canvas_shortcuts(None))

    def set_table(self, table: PatchTable) -> None:
        """List all patches of a dataset. Call the gallery's `set_thumbnails` first."""
        self._table = table
        self.decision_bar.set_table(table)
        with self.filters.form.batch(notify=False):
            self.filters.form.restore({})
            self.filters.set_choices(table)
        self._apply_filters()

    def set_scores(self, scores: StoredEvaluation | None) -> None:
        """Offer to sort by the errors of an evaluation."""
        self._scores = scores
        controls.enable_items(self.filters.form.widget("order"), ("-error", "error"), bool(scores))
        self._apply_filters()

    def clear(self) -> None:
        self.decision_bar.set_table(None)
        self._table, self._scores, self.selected = None, None, []
        self.gallery.set_scores(None)
        self.gallery.set_thumbnails(None, None, with_targets=True)
        self.gallery.set_patches(np.zeros(0, int))

    def patch_tooltip(self, patch: int) -> str:
        """Return a patch's tooltip text: its name, status, label share and main class."""
        if not (table := self._table):
            return ""
        main_class = table.classes.get(table.main_classes[patch])
        shares = (f"{column[patch]:.0%}" for column in (table.label_shares, table.missing_shares))
        lines = [
            f"{table.names[patch]} ({status_titles()[table.status(patch)]})",
            tr("{} labelled, {} missing").format(*shares),
        ]
        lines += [tr("Mostly {}").format(main_class)] if main_class else []
        if self._scores and (error := self._scores.errors.get(patch)) is not None:
            lines.append(f"{tr(self._scores.error_title)}: {format_score(error)}")
        return "\n".join(lines)

    def select_by_name(self, names: list[str]) -> None:
        name_set = set(names)
        all_names = self._table.names if self._table else ()
        patches = [patch for patch, name in enumerate(all_names) if name in name_set]
        self._map_layers.select(patches)
        self._on_map_selection(patches)

    def _on_filter_changed(self, name: str) -> None:
        if name == "site":
            self._map_layers.show_site(self.filters.form["site"])
        self._apply_filters()

    def _on_splits_changed(self, patches: list[int]) -> None:
        self._map_layers.show_decisions(patches)
        self._apply_filters()

    def _apply_filters(self) -> None:
        if self._table is not None:
            self.gallery.set_patches(self.filters.patches(self._table, self._scores))
            self._on_map_selection(self.selected)

    def _area_mask(self) -> Bools:
        """Return a mask of the patches that intersect the area."""
        table: Any = self._table
        shape = self._area.shape_in(crs_from_string(table.crs)) if table.crs else None
        if shape is None or shape.isEmpty():
            return np.full(len(table), self._area.is_whole)
        shape.convertToStraightSegment()
        return np.asarray(table.intersects(shapely.from_wkb(bytes(shape.asWkb()))))

    def _on_map_selection(self, patches: list[int]) -> None:
        self.gallery.select_patches(patches)
        self._set_selected(patches)

    def _on_gallery_selection(self, patches: list[int]) -> None:
        self._map_layers.select(patches)
        self._set_selected(patches)

    def _set_selected(self, patches: list[int]) -> None:
        self.selected = patches
        self.decision_bar.set_selected(patches)
        listed_count, total = len(self.gallery.patches), len(self._table or ())
        text = tr("{} of {}").format(f"{listed_count:,}", f"{total:,}")
        if patches:
            text = tr("{}, {} selected").format(text, f"{len(patches):,}")
        self.count_label.setText(text)

    def _on_decided(self, patches: list[int], is_undo_or_redo: bool) -> None:
        """Update the map and gallery. After a decision on one patch, select the next patch."""
        if self._table is None:
            return
        self._map_layers.show_decisions(patches)
        rows = np.flatnonzero(self.gallery.patches == patches[0])
        gallery_has_focus = cast("Any", self.window()).focusWidget() is self.gallery
        is_one_listed_patch = len(patches) == len(rows) == 1
        if is_one_listed_patch and gallery_has_focus and not is_undo_or_redo:
            patches = self.gallery.patches[rows[0] + 1 : rows[0] + 2].tolist() or patches
        listed_before = self.gallery.patches
        self._apply_filters()
        if not is_undo_or_redo:
            hidden = set(np.setdiff1d(listed_before, self.gallery.patches).tolist())
            patches = [patch for patch in patches if patch not in hidden]
        self._on_gallery_selection(patches)
        self.gallery.select_patches(self.selected)

    def _update_canvas_shortcuts(self, layer: Any) -> None:
        """Enable the decision keys on the canvas only while the footprints layer is active."""
        self._plugin.canvas.removeEventFilter(self.decision_bar)
        if layer is not None and layer is self._map_layers.footprints:
            self._plugin.canvas.installEventFilter(self.decision_bar)
