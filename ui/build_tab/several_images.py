"""The rows for imagery of several files, which are either one mosaic or each a site."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from qgis.core import QgsGeometry, QgsRasterLayer

from ...core import crs
from ...core.grid import Grid
from ...core.sites.detection import lie_apart
from ...processing_provider.bridge.features import crs_from_string, crs_to_string
from ...processing_provider.parameters.base import AUTO
from ...processing_provider.parameters.task_inputs import AS_MOSAIC, AS_SITES
from ..context import PluginContext
from ..jobs import AlgorithmJob
from ..widgets import controls
from ..widgets.basic import tr
from ..widgets.form import Form, Rows


class SeveralImagesRows:
    def __init__(self, plugin: PluginContext, form: Form, rows: Rows) -> None:
        self._plugin, self._form = plugin, form
        self._layer_ids: list[str] = []
        self._is_group = False
        tip = tr("The raster files in other places that have the same number and type of bands.")
        form.add(rows, "similar_images", None, controls.checkbox(""), tip=tip)
        tip = tr(
            "A site is cut on its own grid, in its own CRS. Automatic makes sites of images that "
            "lie apart or differ in CRS."
        )
        form.add(rows, "files_as", tr("Several images"), controls.choice(self._titles()), tip=tip)

    @property
    def layers(self) -> list[Any]:
        """The layers whose files are the imagery together, or [] if it is given in another way."""
        return list(filter(None, map(self._plugin.project.mapLayer, self._layer_ids)))

    def refresh_layers(self, layer: Any, group_layers: Sequence[Any], changed: str) -> None:
        """Offer the images that are like `layer`, or the files of a group's layers."""
        form = self._form
        if changed == "imagery":
            form["similar_images"] = False
        if changed in ("imagery", "similar_images"):
            form["files_as"] = AUTO
        others = [] if layer is None else similar_layers(layer, self._plugin)
        form.show("similar_images", others)
        several = tr("With the {} similar images on the map").format(len(others))
        title = several if len(others) > 1 else tr("With the similar image on the map")
        form.widget("similar_images").setText(title)
        layers = [layer, *others] if form.value_if_shown("similar_images") else []
        self._is_group = len(group_layers) > 1 and all(map(is_file, group_layers))
        if self._is_group and form["files_as"] != AS_MOSAIC:
            is_sites = form["files_as"] == AS_SITES or lie_apart(list(map(_grid, group_layers)))
            layers = list(group_layers) if is_sites else []
        self._layer_ids = [item.id() for item in layers]

    def refresh_choice(self, *, has_more_files: bool, has_feature_sites: bool) -> None:
        """`has_more_files` is true for a folder, and for further layers in a mosaic."""
        has_files = has_more_files or self._layer_ids or self._is_group
        self._form.show("files_as", has_files and not has_feature_sites)
        controls.set_items(self._form.widget("files_as"), self._titles())

    def show_automatic_choice(self, *, has_sites: bool) -> None:
        title = self._titles()[AS_SITES if has_sites else AS_MOSAIC]
        controls.show_automatic(self._form.widget("files_as"), title.lower())

    def fill_job(self, job: AlgorithmJob) -> None:
        if not self._is_group or self._layer_ids:  # otherwise QGIS renders the group
            job.set_parameters(**self._form.parameters("files_as"))

    def _titles(self) -> dict[str, str]:
        joined = tr("As shown on the map") if self._is_group else tr("One mosaic")
        return {AUTO: tr("Automatic"), AS_SITES: tr("Each is a site"), AS_MOSAIC: joined}


def similar_layers(layer: Any, plugin: PluginContext) -> list[Any]:
    """Return the other raster files with bands like a layer's, the topmost one of each place."""
    candidates = (item for item in plugin.input_layers() if item is not layer and is_file(item))
    alike = [item for item in candidates if is_like(item, layer)] if is_file(layer) else []
    wgs84, boxes, layers = crs_from_string(crs.WGS84), list[Any](), []
    for item in [layer, *alike] if alike else ():
        box = plugin.transformed(
            QgsGeometry.fromRect(item.extent()), item.crs(), wgs84
        ).boundingBox()
        if not any(box.contains(old.center()) or old.contains(box.center()) for old in boxes):
            boxes.append(box)
            layers.append(item)
    return layers[1:]


def is_like(layer: Any, other: Any) -> bool:
    """Return whether two raster files have the same number and type of bands."""

    def bands(item: Any) -> Any:
        return item.bandCount(), item.dataProvider().dataType(1), item.renderer().type()

    return bool(bands(layer) == bands(other))


def is_file(layer: Any) -> bool:
    """Return whether a layer is a readable raster file with a CRS."""
    is_raster = isinstance(layer, QgsRasterLayer) and layer.providerType() == "gdal"
    return bool(is_raster and layer.isValid() and layer.crs().isValid() and layer.renderer())


def _grid(layer: Any) -> Grid:
    box = layer.extent()
    edges = box.xMinimum(), box.yMinimum(), box.xMaximum(), box.yMaximum()
    return Grid.from_bounds(crs_to_string(layer.crs()) or "", edges)
