"""The Patches page: which patches are listed and chosen, in step with the map, and deciding."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
import shapely
from qgis.PyQt.QtWidgets import QWidget

from ...core.grid import Bools
from ...core.review.table import PatchTable
from ...processing_provider.bridge.features import crs_from_string
from ..area import AreaBox
from ..context import PluginContext
from ..widgets.basic import PlainLabel, row, set_column_layout, tr
from . import texts
from .decision_bar import DecisionBar
from .filters import Filters
from .gallery import Gallery
from .map_layers import DatasetLayers


class PatchBrowser(QWidget):
    def __init__(
        self,
        desk: PluginContext,
        area: AreaBox,
        on_map: DatasetLayers,
        tab: QWidget,
        *options: QWidget,
    ) -> None:
        """The keys work while `tab` is in sight. `options` stand beside the count."""
        super().__init__()
        self._desk, self._area, self._map_layers = desk, area, on_map
        self._table: PatchTable | None = None
        self.selected: list[int] = []
        self.filters, self.gallery = Filters(self._in_area), Gallery(desk, self.describe)
        self.decision_bar, self.count = DecisionBar(desk, tab), PlainLabel()
        self.count.setWordWrap(False)
        status = row(self.count, None, *options)
        set_column_layout(self, self.filters, self.gallery, status, self.decision_bar, margin=4)

        self.filters.form.changed.connect(self._apply_filters)
        area.changed.connect(self._apply_filters)
        self.gallery.selection_edited.connect(self._on_gallery_selection)
        self.gallery.activated.connect(on_map.zoom_to_selection)
        self.gallery.installEventFilter(self.decision_bar)
        on_map.selected.connect(self._on_map_selection)
        self.decision_bar.decided.connect(self._on_decided)
        desk.connect_with_args(desk.iface.currentLayerChanged, self._route_map_keys)
        desk.on_close(lambda: self._route_map_keys(None))

    def set_table(self, table: PatchTable) -> None:
        """List all of a dataset's patches. The gallery must have its pictures already."""
        self._table = table
        self.decision_bar.set_table(table)
        with self.filters.form.batch(notify=False):
            self.filters.form.restore({})
            self.filters.set_classes(table)
        self._apply_filters()

    def clear(self) -> None:
        self.decision_bar.set_table(None)
        self._table, self.selected = None, []
        self.gallery.set_pictures(None, None, with_targets=True)
        self.gallery.set_patches(np.zeros(0, int))

    def describe(self, patch: int) -> str:
        return texts.patch_summary(self._table, patch) if self._table else ""

    def select_by_name(self, names: list[str]) -> None:
        wanted = set(names)
        patches = [
            n for n, name in enumerate(self._table.names if self._table else ()) if name in wanted
        ]
        self._map_layers.select(patches)
        self._on_map_selection(patches)

    def _apply_filters(self) -> None:
        if self._table is not None:
            self.gallery.set_patches(self.filters.patches(self._table))
            self._on_map_selection(self.selected)

    def _in_area(self) -> Bools:
        table: Any = self._table
        grid = table.manifest.grid
        shape = self._area.shape_in(crs_from_string(grid.crs)) if grid else None
        if shape is None or shape.isEmpty():
            return np.full(len(table), self._area.is_whole)
        shape.convertToStraightSegment()
        return np.asarray(table.touching(shapely.from_wkb(bytes(shape.asWkb()))))

    def _on_map_selection(self, patches: list[int]) -> None:
        self.gallery.select_patches(patches)
        self._set_selected(patches)

    def _on_gallery_selection(self, patches: list[int]) -> None:
        self._map_layers.select(patches)
        self._set_selected(patches)

    def _set_selected(self, patches: list[int]) -> None:
        self.selected = patches
        self.decision_bar.set_selected(patches)
        listed = tr("{} of {}").format(
            f"{len(self.gallery.patches):,}", f"{len(self._table or ()):,}"
        )
        self.count.setText(
            tr("{}, {} selected").format(listed, f"{len(patches):,}") if patches else listed
        )

    def _on_decided(self, patches: list[int], is_turned_back: bool) -> None:
        """After a decision on one patch in the gallery, the next is up."""
        if self._table is None:
            return
        self._map_layers.show_decisions(patches)
        rows = np.flatnonzero(self.gallery.patches == patches[0])
        is_in_gallery = cast("Any", self.window()).focusWidget() is self.gallery
        if len(patches) == len(rows) == 1 and is_in_gallery and not is_turned_back:
            patches = self.gallery.patches[rows[0] + 1 : rows[0] + 2].tolist() or patches
        before = self.gallery.patches
        self._apply_filters()
        hidden = (
            set() if is_turned_back else set(np.setdiff1d(before, self.gallery.patches).tolist())
        )
        self._on_gallery_selection([patch for patch in patches if patch not in hidden])
        self.gallery.select_patches(self.selected)

    def _route_map_keys(self, layer: Any) -> None:
        """The map's keys decide only while the footprints are the active layer."""
        self._desk.canvas.removeEventFilter(self.decision_bar)
        if layer is not None and layer is self._map_layers.footprints:
            self._desk.canvas.installEventFilter(self.decision_bar)
