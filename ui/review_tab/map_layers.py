"""The layer group of the dataset under review: its footprints and, optionally, its targets.

A footprint is a patch's outline. Targets are what a model learns: masks, boxes or object outlines.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from qgis.core import QgsProcessingUtils, QgsRasterLayer, QgsRectangle
from qgis.PyQt.QtCore import QObject, pyqtSignal

from ...core.errors import PatchmillError
from ...core.host import Host
from ...core.review import map_overlay
from ...core.review.table import PatchTable
from ...core.review.thumbnails import Thumbnails
from ..context import ROLE_PROPERTY, PluginContext
from ..memory_layers import add_features, mark_display_only, memory_layer
from ..widgets.basic import tr
from .footprints import REVIEW_ROLE, empty_footprints, fill_footprints, show_decisions
from .renderers import footprints_renderer, mask_renderer, shapes_renderer

SHAPE_FIELDS = ("class_id:integer", "class:string", "patch:string")
BLANK_RASTER = '<VRTDataset rasterXSize="1" rasterYSize="1"><VRTRasterBand/></VRTDataset>'
MASK_OPACITY = 0.6
PAN_DELAY_MS = 400
LoadedTargets = tuple[list[int], map_overlay.MapOverlay]  # the patches, and their targets


class _Dataset(NamedTuple):
    table: PatchTable
    thumbnails: Thumbnails


class DatasetLayers(QObject):
    """Adds a dataset's footprints and targets to the map, and keeps them up to date."""

    selected = pyqtSignal(list)  # patch indices
    loaded = pyqtSignal()
    removed = pyqtSignal()  # the user removed the footprints layer
    failed = pyqtSignal(object)  # a PatchmillError

    def __init__(self, plugin: PluginContext, parent: QObject) -> None:
        super().__init__(parent)
        self._plugin = plugin
        self._targets_worker = plugin.create_worker()
        self._footprints_worker = plugin.create_worker()
        self._pending_decisions: set[int] = set()  # patches decided while the footprints load
        self._dataset: _Dataset | None = None
        self._footprints_id = self._targets_id = ""
        # The patches whose targets are on the map. None while targets are hidden.
        self._target_patches: list[int] | None = None
        self._is_selecting = False
        self._pan_timer = plugin.timer(self, PAN_DELAY_MS, self._load_targets)
        plugin.connect(plugin.canvas.extentsChanged, self._pan_timer.start)
        plugin.connect(plugin.project.layersRemoved, self._on_layers_removed)
        plugin.connect_with_args(plugin.project.writeMapLayer, _blank_saved_mosaic_source)
        plugin.on_close(self.clear)

    @property
    def footprints(self) -> Any:
        return self._plugin.project.mapLayer(self._footprints_id)

    @property
    def targets(self) -> Any:
        return self._plugin.project.mapLayer(self._targets_id)

    @property
    def group(self) -> Any:
        return self._plugin.project.layerTreeRoot().findLayer(self._footprints_id).parent()

    @property
    def is_busy(self) -> bool:
        is_loading = self._targets_worker.is_busy or self._footprints_worker.is_busy
        return is_loading or self._pan_timer.isActive()

    def load(self, table: PatchTable, thumbnails: Thumbnails) -> None:
        """Build the footprints layer in the background, so that the gallery need not wait."""
        self.clear()
        if table.manifest.grid is not None:
            layer = empty_footprints(table.manifest.grid.crs)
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
        self._targets_worker.cancel()
        self._pan_timer.stop()
        self._dataset, self._target_patches = None, None
        sources = [layer.source() for layer in self._plugin.layers_with_role(REVIEW_ROLE)]
        self._footprints_id = self._targets_id = ""
        self._plugin.remove_layers(REVIEW_ROLE)
        for source in sources:
            _delete_mosaic(source)

    def colour_by(self, field: str) -> None:
        if self._dataset and (layer := self.footprints) is not None:
            layer.setRenderer(footprints_renderer(field, *self._dataset))
            layer.triggerRepaint()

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

    def activate(self) -> None:
        """Make the footprints the active layer, which QGIS needs for selecting and map tips."""
        if self.footprints is not None:
            self._plugin.iface.setActiveLayer(self.footprints)

    def show_targets(self, is_visible: bool) -> None:
        self._target_patches = [] if is_visible else None
        self._targets_worker.cancel()
        self._remove_targets()
        self._load_targets()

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
        group = self._plugin.project.layerTreeRoot().insertGroup(0, table.manifest.folder.name)
        group.setCustomProperty(ROLE_PROPERTY, REVIEW_ROLE)
        footprints.updateExtents()
        self._dataset = _Dataset(table, thumbnails)
        self._footprints_id = footprints.id()
        self._plugin.add_on_top(footprints, group)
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
            self.removed.emit()

    def _load_targets(self) -> None:
        """Load the targets. For a large dataset, load only those near the centre of the view."""
        if self._dataset is None or self._target_patches is None:
            return
        table, crs = self._dataset.table, self.footprints.crs()
        fits_one_overlay = len(table) <= map_overlay.max_overlay_patches(table)
        is_fully_loaded = self._target_patches and fits_one_overlay
        if is_fully_loaded or not table.manifest.target:
            return
        view = self._plugin.view_extent(crs)
        edges = view.xMinimum(), view.yMinimum(), view.xMaximum(), view.yMaximum()
        shapes = memory_layer(tr("Targets"), REVIEW_ROLE, crs, SHAPE_FIELDS)
        worker = self._targets_worker
        worker.cancel()
        work = partial(_read_targets, table, edges, self._target_patches, shapes, worker.new_host())
        worker.submit(work, partial(self._on_targets_loaded, shapes), self.failed.emit)

    def _on_targets_loaded(self, shapes: Any, result: LoadedTargets | None) -> None:
        if result is None or self._dataset is None:
            return
        self._target_patches, targets = result
        table, thumbnails = self._dataset
        if targets.raster:
            options = QgsRasterLayer.LayerOptions(False)  # no default style: it reads every pixel
            raster = QgsRasterLayer(str(targets.raster), shapes.name(), "gdal", options)
            layer = mark_display_only(raster, REVIEW_ROLE)
            layer.setCrs(shapes.crs())
            layer.setRenderer(mask_renderer(layer.dataProvider(), table, thumbnails))
            layer.setOpacity(MASK_OPACITY)
        else:
            layer = shapes
            layer.updateExtents()
            layer.setRenderer(shapes_renderer(table, thumbnails, is_filled=targets.is_filled))
        if len(self._target_patches) < len(table):
            layer.setName(tr("Targets near the middle of the view"))
        with self._plugin.keeping_dirty_state():
            self._remove_targets()
            self._targets_id = self._plugin.project.addMapLayer(layer, False).id()
            self.group.addLayer(layer)

    def _remove_targets(self) -> None:
        if (layer := self.targets) is not None:
            source = layer.source()
            self._plugin.project.removeMapLayer(self._targets_id)
            self._plugin.canvas.refresh()
            _delete_mosaic(source)


def _mosaic_folder() -> Path:
    """Return the temporary folder for the rasters that mosaic the patches' masks."""
    return Path(QgsProcessingUtils.tempFolder()) / "targets"


def _blank_saved_mosaic_source(layer: Any, element: Any, _: Any) -> None:
    """Save a blank source for the temporary mosaic, so the project opens without the file."""
    if layer.customProperty(ROLE_PROPERTY) == REVIEW_ROLE and isinstance(layer, QgsRasterLayer):
        element.firstChildElement("datasource").firstChild().setNodeValue(BLANK_RASTER)


def _delete_mosaic(source: str) -> None:
    if source.endswith(".tif") and Path(source).parent == _mosaic_folder():
        with suppress(OSError):  # on Windows, while a render job still reads it
            Path(source).unlink()
            Path(f"{source}.aux.xml").unlink()


def _read_targets(
    table: PatchTable, view: Any, loaded_patches: list[int], shapes: Any, host: Host
) -> LoadedTargets | None:
    """Read the targets near the view, or return None if those patches are already shown."""
    patches = map_overlay.patches_near(table, view)
    path = _mosaic_folder() / f"{uuid4().hex}.tif"
    if patches == loaded_patches:
        return None
    try:
        targets = map_overlay.build_map_overlay(table, patches, path, host)
        rows = ((wkb, [n, table.classes.get(n), name]) for n, name, wkb in targets.shapes)
        add_features(shapes.dataProvider(), rows, host)
        host.stop_if_cancelled()
    except PatchmillError:
        path.unlink(missing_ok=True)
        raise
    return patches, targets
