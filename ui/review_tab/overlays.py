"""The layers that show the stored images or targets of the patches near the middle of the view.

Targets are what a model learns: masks, boxes or object outlines. A mosaic is a temporary raster of
many patches. However many sites a collection has, there are only a few layers.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from qgis.core import QgsMultiBandColorRenderer, QgsProcessingUtils, QgsRasterLayer
from qgis.PyQt.QtCore import QObject, pyqtSignal

from ...core.errors import PatchmillError
from ...core.grid import Bools, Bounds
from ...core.host import Host
from ...core.review import map_overlay
from ...core.review.map_overlay import MapOverlay
from ...core.review.table import PatchTable
from ...core.review.thumbnails import Thumbnails
from ...processing_provider.bridge.features import crs_from_string
from ..context import PluginContext, is_display_only
from ..memory_layers import (
    BLANK_RASTER,
    add_features,
    mark_display_only,
    memory_layer,
    temporary_raster,
)
from ..widgets.basic import tr
from .footprints import REVIEW_ROLE
from .renderers import mask_renderer, shapes_renderer

SHAPE_FIELDS = ("class_id:integer", "class:string", "patch:string")
MASK_OPACITY = 0.6
IMAGES_PROPERTY = "patchmill/images"  # marks the legend entries of ImageLayers


class OverlaySource(NamedTuple):
    """What to show, and in which group of the legend."""

    table: PatchTable
    thumbnails: Thumbnails
    is_candidate: Bools  # the patches that may be shown
    find_group: Callable[[], Any]  # the user can drag the layers elsewhere while patches load


class _Loaded(NamedTuple):
    patches: list[int]
    overlay: MapOverlay
    folder: Path  # of the mosaics


class OverlayLayers(QObject):
    """The base class: loads patches in the background, and replaces the layers with them."""

    failed = pyqtSignal(object)  # a PatchmillError

    def __init__(self, plugin: PluginContext, parent: QObject) -> None:
        super().__init__(parent)
        self._plugin, self._worker = plugin, plugin.create_worker()
        self._layer_ids: list[str] = []
        self._loaded: _Loaded | None = None
        self.is_wanted = False

    @property
    def layers(self) -> list[Any]:
        layers = map(self._plugin.project.mapLayer, self._layer_ids)
        return [layer for layer in layers if layer is not None]

    @property
    def is_busy(self) -> bool:
        return self._worker.is_busy

    def load(self, source: OverlaySource) -> None:
        """Show the patches near the middle of the view, unless they are shown already."""
        crs = crs_from_string(source.table.crs)
        view = self._plugin.view_extent(crs)
        edges = view.xMinimum(), view.yMinimum(), view.xMaximum(), view.yMaximum()
        shapes = memory_layer("", REVIEW_ROLE, crs, SHAPE_FIELDS)
        self.cancel()
        shown = self._loaded.patches if self._loaded else None
        work = partial(self._read_near, source, edges, shown, shapes, self._worker.new_host())
        self._worker.submit(work, partial(self._on_loaded, source, shapes), self.failed.emit)

    def cancel(self) -> None:
        self._worker.cancel()

    def clear(self) -> None:
        self.cancel()
        if layer_ids := [layer.id() for layer in self.layers]:
            self._plugin.project.removeMapLayers(layer_ids)
            self._plugin.canvas.refresh()
        if self._loaded:  # this can fail on Windows, while a render job still reads a file
            shutil.rmtree(self._loaded.folder, ignore_errors=True)
        self._layer_ids, self._loaded = [], None

    def _read(
        self, source: OverlaySource, patches: list[int], folder: Path, host: Host
    ) -> MapOverlay:
        """Read patches, and write their mosaics into `folder`. This runs on the worker."""
        raise NotImplementedError

    def _add(
        self, source: OverlaySource, layer: Any, overlay: MapOverlay, *, is_partial: bool
    ) -> None:
        """Name and style a layer, and add it to the legend."""
        raise NotImplementedError

    def _read_near(
        self, source: OverlaySource, view: Bounds, shown: list[int] | None, shapes: Any, host: Host
    ) -> _Loaded | None:
        table = source.table
        patches = map_overlay.patches_near(table, view, source.is_candidate)
        if patches == shown:
            return None
        folder = Path(QgsProcessingUtils.tempFolder()) / "mosaics" / uuid4().hex
        try:
            overlay = self._read(source, patches, folder, host)
            rows = ((wkb, [n, table.classes.get(n), name]) for n, name, wkb in overlay.shapes)
            add_features(shapes.dataProvider(), rows, host)
            host.stop_if_cancelled()
        except PatchmillError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return _Loaded(patches, overlay, folder)

    def _on_loaded(self, source: OverlaySource, shapes: Any, loaded: _Loaded | None) -> None:
        if loaded is None:
            return
        shapes.updateExtents()
        layers = [_mosaic_layer(*item) for item in loaded.overlay.mosaics.items()] or [shapes]
        is_partial = len(loaded.patches) < source.is_candidate.sum()
        with self._plugin.keeping_dirty_state():
            self.clear()
            self._loaded = loaded
            for layer in layers if loaded.patches else ():
                self._layer_ids.append(self._plugin.project.addMapLayer(layer, False).id())
                self._add(source, layer, loaded.overlay, is_partial=is_partial)


class TargetLayers(OverlayLayers):
    def _read(
        self, source: OverlaySource, patches: list[int], folder: Path, host: Host
    ) -> MapOverlay:
        return map_overlay.targets_overlay(source.table, patches, folder, host)

    def _add(
        self, source: OverlaySource, layer: Any, overlay: MapOverlay, *, is_partial: bool
    ) -> None:
        table, thumbnails = source.table, source.thumbnails
        layer.setName(tr("Targets near the middle of the view") if is_partial else tr("Targets"))
        if overlay.mosaics:
            layer.setRenderer(mask_renderer(layer.dataProvider(), table, thumbnails))
            layer.setOpacity(MASK_OPACITY)
        else:
            layer.setRenderer(shapes_renderer(table, thumbnails, is_filled=overlay.is_filled))
        group = source.find_group()
        nodes = group.children()  # the targets go above the images
        images = (n for n, node in enumerate(nodes) if node.customProperty(IMAGES_PROPERTY))
        group.insertLayer(next(images, len(nodes)), layer)


class ImageLayers(OverlayLayers):
    def _read(
        self, source: OverlaySource, patches: list[int], folder: Path, host: Host
    ) -> MapOverlay:
        read = source.thumbnails.imagery
        return MapOverlay(map_overlay.write_mosaics(source.table, patches, read, folder, host))

    def _add(
        self, source: OverlaySource, layer: Any, overlay: MapOverlay, *, is_partial: bool
    ) -> None:
        layer.setName(tr("Images near the middle of the view") if is_partial else tr("Images"))
        layer.setRenderer(QgsMultiBandColorRenderer(layer.dataProvider(), 1, 2, 3))
        node = source.find_group().addLayer(layer)
        node.setCustomProperty(IMAGES_PROPERTY, 1)
        node.setExpanded(False)


def _mosaic_layer(path: Path, crs: str) -> Any:
    layer = mark_display_only(temporary_raster(path), REVIEW_ROLE)
    layer.setCrs(crs_from_string(crs))
    return layer


def blank_saved_mosaic_source(layer: Any, element: Any, _: Any) -> None:
    """Save a blank source for a temporary mosaic, so the project opens without the file."""
    if is_display_only(layer) and isinstance(layer, QgsRasterLayer):
        element.firstChildElement("datasource").firstChild().setNodeValue(BLANK_RASTER)
