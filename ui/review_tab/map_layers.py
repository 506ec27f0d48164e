"""The layer group of the dataset or collection under review.

It has the footprints, which are the patches' outlines. A collection's sites are marked too, and the
stored images and targets can be shown.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from qgis.core import QgsFeatureRequest, QgsGeometry, QgsRectangle
from qgis.PyQt.QtCore import QObject, pyqtSignal

from ...core.evaluation.stored import StoredEvaluation
from ...core.grid import Floats
from ...core.review.table import PatchTable
from ...core.review.thumbnails import Thumbnails
from ...processing_provider.bridge.features import crs_from_string
from ...processing_provider.styling.footprints import outline_when_near
from ..context import ROLE_PROPERTY, PluginContext
from .footprints import REVIEW_ROLE, empty_footprints, fill_footprints, show_decisions, show_errors
from .mistakes import MistakesLayer
from .overlays import (
    ImageLayers,
    OverlayLayers,
    OverlaySource,
    TargetLayers,
    blank_saved_mosaic_source,
)
from .renderers import footprints_renderer, patch_scale
from .site_layers import failed_sites_layer, sites_layer

PAN_DELAY_MS = 400
INSPECTED_PATCH_METRES = 0.03  # on the screen; patches lose their fill once they are this large


class _Dataset(NamedTuple):
    table: PatchTable
    thumbnails: Thumbnails
    scores: StoredEvaluation | None = None


class DatasetLayers(QObject):
    """Adds a dataset's layers to the map, and keeps them up to date."""

    selected = pyqtSignal(list)  # patch indices
    loaded = pyqtSignal()
    removed = pyqtSignal()  # the user removed the footprints layer
    failed = pyqtSignal(object)  # a PatchmillError

    def __init__(self, plugin: PluginContext, parent: QObject) -> None:
        super().__init__(parent)
        self._plugin = plugin
        self._footprints_worker = plugin.create_worker()
        self._pending_decisions: set[int] = set()  # patches decided while the footprints load
        self._dataset: _Dataset | None = None
        self._footprints_id = ""
        self._site: int | None = None  # if set, the only site whose images and targets are shown
        self._is_selecting = False
        self.target_layers, self.image_layers = (
            TargetLayers(plugin, self),
            ImageLayers(plugin, self),
        )
        self.mistakes = MistakesLayer(plugin, self.failed.emit)
        self._overlays = self.target_layers, self.image_layers
        for overlay in self._overlays:
            overlay.failed.connect(self.failed)
        self._pan_timer = plugin.timer(self, PAN_DELAY_MS, self._load_overlays)
        plugin.connect(plugin.canvas.extentsChanged, self._pan_timer.start)
        plugin.connect(plugin.project.layersRemoved, self._on_layers_removed)
        plugin.connect_with_args(plugin.project.writeMapLayer, blank_saved_mosaic_source)
        plugin.on_close(self.clear)

    @property
    def footprints(self) -> Any:
        return self._plugin.project.mapLayer(self._footprints_id)

    @property
    def targets(self) -> Any:
        """The first layer of targets, or None. Masks have one for each CRS."""
        return next(iter(self.target_layers.layers), None)

    @property
    def group(self) -> Any:
        return self._plugin.project.layerTreeRoot().findLayer(self._footprints_id).parent()

    @property
    def is_busy(self) -> bool:
        is_loading = any(part.is_busy for part in (self._footprints_worker, *self._overlays))
        return is_loading or self._pan_timer.isActive()

    def load(self, table: PatchTable, thumbnails: Thumbnails) -> None:
        """Build the footprints layer in the background, so that the gallery need not wait."""
        self.clear()
        if table.is_located.any():
            layer = empty_footprints(table)
            self._pending_decisions = set()
            work = partial(fill_footprints, layer, table, self._footprints_worker.new_host())
            on_result = partial(self._on_footprints_loaded, table, thumbnails, layer)
            self._footprints_worker.submit(work, on_result, self.failed.emit)

    def show_decisions(self, patches: Sequence[int]) -> None:
        if self._dataset and self.footprints is not None:
            show_decisions(self.footprints, self._dataset.table, patches)
        else:
            self._pending_decisions.update(patches)

    def clear(self) -> None:
        self._footprints_worker.cancel()
        self._pan_timer.stop()
        self._dataset, self._site, self._footprints_id = None, None, ""
        for overlay in self._overlays:
            overlay.clear()
        self.mistakes.clear()
        self._plugin.remove_layers(REVIEW_ROLE)

    def set_scores(self, scores: StoredEvaluation | None) -> None:
        """Put each patch's error into the footprints."""
        if self._dataset and self.footprints is not None:
            old, new = (item.errors if item else {} for item in (self._dataset.scores, scores))
            show_errors(self.footprints, dict.fromkeys(old) | new)
            self._dataset = self._dataset._replace(scores=scores)

    def show_mistakes(self, is_visible: bool) -> None:
        self.mistakes.clear()
        if is_visible and self._dataset and self._dataset.scores:
            self.mistakes.load(self._dataset.scores.mistakes, lambda: self.group)

    def colour_by(self, field: str, *, is_filled: bool) -> None:
        if self._dataset and (layer := self.footprints) is not None:
            renderer = footprints_renderer(field, *self._dataset, is_filled=is_filled)
            layer.setRenderer(self.unfilled_when_inspected(renderer))
            layer.triggerRepaint()

    def unfilled_when_inspected(self, renderer: Any) -> Any:
        """Make a renderer draw only outlines once the map is zoomed in on a few patches."""
        scale = patch_scale(self._dataset.table, INSPECTED_PATCH_METRES) if self._dataset else 0
        return outline_when_near(renderer, scale)

    def select(self, patches: list[int]) -> None:
        if (layer := self.footprints) is not None:
            self._is_selecting = True
            layer.selectByIds([patch + 1 for patch in patches])
            self._is_selecting = False

    def zoom_to_selection(self) -> None:
        if (layer := self.footprints) is not None:
            box = layer.boundingBoxOfSelected() if layer.selectedFeatureCount() else layer.extent()
            self._zoom(box)

    def zoom_around(self, box: QgsRectangle) -> None:
        """Zoom to a box, enlarged to at least the size of a patch."""
        if (layer := self.footprints) is not None and not box.isNull():
            patch_width = layer.getFeature(1).geometry().boundingBox().width()
            self._zoom(box.buffered(max(patch_width - max(box.width(), box.height()), 0) / 2))

    def reveal_scores(self) -> None:
        """Zoom to the scored patches of the worst one's site, unless any scored one is in view."""
        if not (self._dataset and self._dataset.scores) or (layer := self.footprints) is None:
            return
        table, errors = self._dataset.table, self._dataset.scores.errors
        in_view = QgsFeatureRequest(self._plugin.view_extent(layer.crs())).setNoAttributes()
        if errors and not any(patch.id() - 1 in errors for patch in layer.getFeatures(in_view)):
            site = table.site_indices[max(errors, key=errors.__getitem__)]
            patches = [patch for patch in errors if table.site_indices[patch] == site]
            self.zoom_to_points(table.rings[patches].reshape(-1, 2), table.crs)

    def zoom_to_site(self, site: int) -> None:
        if self._dataset:
            table = self._dataset.table
            self.zoom_to_points(table.rings[table.site_rows[site]].reshape(-1, 2), table.crs)

    def zoom_to_points(self, xy: Floats, crs: str | None) -> None:
        """Zoom to the bounds of some coordinates. NaN ones are ignored."""
        xy = xy[np.isfinite(xy).all(axis=1)]
        if len(xy) and (layer := self.footprints) is not None:
            box = QgsGeometry.fromRect(QgsRectangle(*xy.min(axis=0), *xy.max(axis=0)))
            self._zoom(
                self._plugin.transformed(box, crs_from_string(crs), layer.crs()).boundingBox()
            )

    def activate(self) -> None:
        """Make the footprints the active layer, which QGIS needs for selecting and map tips."""
        if self.footprints is not None:
            self._plugin.iface.setActiveLayer(self.footprints)

    def show_overlay(self, overlay: OverlayLayers, is_visible: bool) -> None:
        """Show or hide `target_layers` or `image_layers`."""
        overlay.is_wanted = is_visible
        overlay.clear()
        self._load_overlays()

    def show_site(self, site: int | None) -> None:
        """Zoom to a site, and show only its images and targets, since sites can overlap."""
        self._site = site
        if site is not None:
            self.zoom_to_site(site)
        self._load_overlays()

    def set_thumbnails(self, thumbnails: Thumbnails) -> None:
        """Draw the images with other bands."""
        if self._dataset:
            self._dataset = self._dataset._replace(thumbnails=thumbnails)
            self.show_overlay(self.image_layers, self.image_layers.is_wanted)

    def _on_footprints_loaded(
        self, table: PatchTable, thumbnails: Thumbnails, layer: Any, _: Any
    ) -> None:
        active = self._plugin.iface.activeLayer()
        with self._plugin.keeping_dirty_state():
            self._add_group(table, thumbnails, layer)
            self.show_decisions(sorted(self._pending_decisions))
            # A layer in edit mode stays active, so that Save Edits still applies to it.
            is_editing = active is not None and active.isEditable()
            self._plugin.iface.setActiveLayer(active if is_editing else layer)
            self.loaded.emit()

    def _add_group(self, table: PatchTable, thumbnails: Thumbnails, footprints: Any) -> None:
        group = self._plugin.project.layerTreeRoot().insertGroup(0, table.folder.name)
        group.setCustomProperty(ROLE_PROPERTY, REVIEW_ROLE)
        footprints.updateExtents()
        self._dataset = _Dataset(table, thumbnails)
        self._footprints_id = footprints.id()
        self._plugin.add_on_top(footprints, group)
        if not table.is_single:
            self._plugin.add_on_top(sites_layer(table), group).setExpanded(False)
        if any(site.outline for site in table.failed_sites):
            self._plugin.add_on_top(failed_sites_layer(table), group)
        footprints.selectionChanged.connect(self._emit_selection)
        if not self._plugin.view_extent(footprints.crs()).intersects(footprints.extent()):
            self._zoom(footprints.extent())

    def _zoom(self, box: QgsRectangle) -> None:
        canvas = self._plugin.canvas
        canvas.setExtent(canvas.mapSettings().layerExtentToOutputExtent(self.footprints, box))
        canvas.zoomByFactor(1.4)

    def _emit_selection(self) -> None:
        if not self._is_selecting:
            self.selected.emit(sorted(fid - 1 for fid in self.footprints.selectedFeatureIds()))

    def _on_layers_removed(self) -> None:
        if self._dataset and self.footprints is None:
            self._dataset = None
            for overlay in self._overlays:
                overlay.cancel()  # its group may be gone
            self.mistakes.cancel()
            self.removed.emit()

    def _load_overlays(self) -> None:
        if self._dataset is None:
            return
        table, thumbnails, _ = self._dataset
        in_site = table.site_indices == self._site if self._site is not None else True
        source = OverlaySource(table, thumbnails, table.is_located & in_site, lambda: self.group)
        if self.target_layers.is_wanted and table.manifest.target:
            self.target_layers.load(source)
        if self.image_layers.is_wanted:
            self.image_layers.load(source)
