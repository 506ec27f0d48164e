"""The Area rows: the area of interest that the tabs share."""

from __future__ import annotations

from functools import partial
from typing import Any

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsGeometry,
    QgsProcessingFeatureSourceDefinition,
    QgsRectangle,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtGui import QColor

from ..core.errors import error_subject
from ..processing_provider.bridge.features import crs_from_string, crs_to_string
from ..processing_provider.versions import FEATURE_LAYERS, POINT, POLYGON, RASTER_LAYERS
from .context import PluginContext
from .jobs import AlgorithmJob, IncompleteFormError
from .widgets import controls
from .widgets.basic import tool_button, tr
from .widgets.draw_tool import DrawTool
from .widgets.form import Form, Rows
from .widgets.layer_box import FieldBox, LayerBox, LayerWatcher

WHOLE = "whole"
DRAWN = "drawn"
LAYER = "layer"
SELECTION = "selection"
NAME_WORDS = ("site", "site_name", "site_id", "plot", "plot_name", "plot_id", "name")


class AreaBox(Rows):
    """Lets the user choose the whole image, a drawn shape, a layer or its selected features.

    The features are either one area, or each a site.
    """

    changed = pyqtSignal()

    def __init__(self, plugin: PluginContext, *, offers_sites: bool = True) -> None:
        super().__init__()
        self._offers_sites = offers_sites
        self._plugin, self.form = plugin, Form(self)
        self._shape = QgsGeometry()
        self._crs = QgsCoordinateReferenceSystem()
        self._outline = plugin.rubber_band(QColor(255, 60, 0))
        self._layer_watcher = LayerWatcher(plugin, self._refresh)
        self._is_active = False
        self.revision = 0  # incremented on each change, for use in cache keys
        draw_tool = partial(DrawTool, plugin, on_drawn=self._set_canvas_shape)
        self.rectangle = draw_tool(tr("Draw a rectangle"), is_rectangle=True)
        self.polygon = draw_tool(tr("Draw a polygon"), is_rectangle=False)
        title = tr("Use the current view")
        self.view_button = tool_button("mActionMapIdentification", title, self._use_current_view)
        kind_titles = {
            WHOLE: tr("Whole image"),
            DRAWN: tr("As drawn"),
            LAYER: tr("A layer"),
            SELECTION: tr("Selected features"),
        }
        buttons = self.rectangle.toggle_button, self.polygon.toggle_button, self.view_button
        self.form.add(self, "kind", tr("Area"), controls.choice(kind_titles), *buttons)
        self.layer_box = LayerBox(plugin, FEATURE_LAYERS | RASTER_LAYERS, tr("Choose a layer"))
        tip = tr("A polygon layer gives its shapes. Any other layer gives its extent.")
        name_field = FieldBox(self.layer_box)
        self.form.add(self, "layer", tr("Area layer"), self.layer_box.control, tip=tip)
        tip = tr(
            "For scattered places. Each polygon, or a square around each point, gets its own grid."
        )
        self.form.add(
            self, "as_sites", None, controls.checkbox(tr("Each feature is a site")), tip=tip
        )
        tip = tr("Without a field, the sites are named by their feature IDs.")
        self.form.add(self, "site_name_field", tr("Site names"), name_field.control, tip=tip)
        size = controls.number(0.01, 1e6, None, decimals=2, unit="m", unset=tr("Not set"))
        tip = tr("The side of the square around each point.")
        self.form.add(self, "site_size", tr("Size of a site"), size, tip=tip)
        self.form.register("shape", controls.Control(self, self._shape_state, self._restore_shape))
        self.form.changed.connect(self._refresh)
        plugin.connect(plugin.canvas.destinationCrsChanged, self._draw_outline)
        self._refresh()

    @property
    def is_whole(self) -> bool:
        """Whether no area is chosen, which in the Build tab means the whole image."""
        return bool(self.form["kind"] == WHOLE)

    @property
    def layer(self) -> Any:
        return self.layer_box.layer if self.form.is_shown("layer") else None

    @property
    def has_polygons(self) -> bool:
        return isinstance(self.layer, QgsVectorLayer) and self.layer.geometryType() == POLYGON

    @property
    def has_sites(self) -> bool:
        return bool(self.form.value_if_shown("as_sites") and self.layer is not None)

    @property
    def selection(self) -> set[int]:
        """The IDs of the selected features, if they define the area."""
        is_used = self.form["kind"] == SELECTION and isinstance(self.layer, QgsVectorLayer)
        return set(self.layer.selectedFeatureIds()) if is_used else set()

    def set_whole_title(self, title: str) -> None:
        """Set the title of the WHOLE choice, whose meaning differs between the tabs."""
        self.form.widget("kind").setItemText(0, title)

    def set_shape(self, shape: QgsGeometry, crs: Any) -> None:
        self._shape, self._crs = shape, crs
        with self.form.batch():
            self.form["kind"] = DRAWN

    def fill_job(self, job: AlgorithmJob) -> None:
        """Set the job's AOI or EXTENT parameter, or SITES if its algorithm has that."""
        with error_subject("region"):
            layer = self.layer
            is_selection = self.form["kind"] == SELECTION
            if self.form["kind"] == DRAWN:
                self._set_drawn_area(job)
            elif layer is None and not self.is_whole:
                raise IncompleteFormError(tr("Choose the layer that holds the area."))
            elif is_selection and not self.selection:
                message = tr("Select some features of {} on the map.")
                raise IncompleteFormError(message.format(layer.name()))
            elif self.has_sites and job.algorithm.parameterDefinition("SITES"):
                self._set_sites(job)
            elif self.has_polygons:
                job.set_parameters(AOI=self._feature_source())
            elif layer is not None:
                box = layer.boundingBoxOfSelected() if is_selection else layer.extent()
                job.set_parameters(EXTENT=extent_parameter(box, layer.crs()))

    def shape_in(self, crs: Any) -> QgsGeometry:
        """Return the area in `crs`, or an empty geometry for the whole image."""
        layer, kind = self.layer, self.form["kind"]
        if kind == DRAWN:
            return self._plugin.transformed(self._shape, self._crs, crs)
        if layer is None:
            return QgsGeometry()
        if isinstance(layer, QgsVectorLayer) and (kind == SELECTION or self.has_polygons):
            features: Any = (
                layer.getSelectedFeatures() if kind == SELECTION else layer.getFeatures()
            )
            shape = QgsGeometry.collectGeometry([feature.geometry() for feature in features])
        else:
            shape = QgsGeometry.fromRect(layer.extent())
        return self._plugin.transformed(shape, layer.crs(), crs)

    def set_active(self, is_active: bool) -> None:
        """Show the outline, or hide it and stop the map tools when the dock is hidden."""
        self._is_active = is_active
        self._draw_outline()
        if not is_active:
            self.rectangle.stop()
            self.polygon.stop()

    def _feature_source(self) -> Any:
        is_selection, layer_id = self.form["kind"] == SELECTION, self.layer.id()
        return QgsProcessingFeatureSourceDefinition(layer_id, True) if is_selection else layer_id

    def _set_sites(self, job: AlgorithmJob) -> None:
        if self.form.is_shown("site_size") and not self.form["site_size"]:
            raise IncompleteFormError(tr("Give the size of the square around each point."))
        details = self.form.parameters("site_name_field", "site_size")
        job.set_parameters(SITES=self._feature_source(), **details)

    def _set_drawn_area(self, job: AlgorithmJob) -> None:
        if self._shape.isEmpty():
            raise IncompleteFormError(tr("Draw the area with one of the buttons beside Area."))
        box = self._shape.boundingBox()
        if self._shape.isGeosEqual(QgsGeometry.fromRect(box)):
            job.set_parameters(EXTENT=extent_parameter(box, self._crs))
        else:
            job.set_area([self._shape], self._crs)

    def _set_canvas_shape(self, shape: QgsGeometry) -> None:
        self.set_shape(shape, self._plugin.crs)

    def _use_current_view(self) -> None:
        view = self._plugin.canvas.mapSettings().visiblePolygon()
        self._set_canvas_shape(QgsGeometry.fromQPolygonF(view).convexHull())

    def _shape_state(self) -> list[Any] | None:
        return None if self._shape.isEmpty() else [self._shape.asWkt(), crs_to_string(self._crs)]

    def _restore_shape(self, stored: list[Any] | None) -> None:
        wkt, crs = stored or ("", "")
        self._shape = QgsGeometry.fromWkt(wkt)
        self._crs = crs_from_string(crs)

    def _refresh(self, changed: str = "") -> None:
        kind = self.form["kind"]
        self.form.show("layer", kind in (LAYER, SELECTION))
        has_points = isinstance(self.layer, QgsVectorLayer) and self.layer.geometryType() == POINT
        self.form.show("as_sites", self._offers_sites and (has_points or self.has_polygons))
        self.form.show("site_name_field", self.has_sites)
        self.form.show("site_size", self.has_sites and has_points)
        if self.has_sites and changed in ("layer", "as_sites") and not self.form["site_name_field"]:
            with self.form.batch(notify=False):
                self.form["site_name_field"] = _guess_name_field(self.layer)
        uses_selection = kind == SELECTION and isinstance(self.layer, QgsVectorLayer)
        self._layer_watcher.watch([self.layer], [self.layer] if uses_selection else [])
        self.revision += 1
        self._draw_outline()
        self.changed.emit()

    def _draw_outline(self) -> None:
        self._outline.reset(POLYGON)
        if self._is_active and self.form["kind"] == DRAWN:
            crs = self._plugin.crs
            shape = self._shape if self._crs == crs else self._shape.densifyByCount(16)
            self._outline.setToGeometry(self._plugin.transformed(shape, self._crs, crs), None)


def _guess_name_field(layer: Any) -> str | None:
    names = layer.fields().names()
    return next((name for word in NAME_WORDS for name in names if name.lower() == word), None)


def extent_parameter(box: QgsRectangle, crs: Any) -> str:
    """Format a rectangle as the value of a Processing extent parameter."""
    edges = ",".join(map(repr, (box.xMinimum(), box.xMaximum(), box.yMinimum(), box.yMaximum())))
    name = crs_to_string(crs)
    if not name:
        return edges
    return f"{edges} [{name}]" if name.startswith("EPSG") else f"{edges} [WKT:{name}]"
