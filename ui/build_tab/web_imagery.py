"""The rows for imagery without a pixel grid of its own: XYZ tiles and rendered layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...core.sources.xyz.settings import MAX_ZOOM
from ...processing_provider.bridge.web_layers import XYZ, max_zoom, service_type
from ...processing_provider.parameters.layers import needs_rendering
from ..jobs import AlgorithmJob
from ..widgets import controls
from ..widgets.basic import tr
from ..widgets.form import Form, Rows

DEFAULT_PIXEL_METRES = 0.5


class WebImageryRows:
    def __init__(self, form: Form, rows: Rows) -> None:
        self._form = form
        self.is_rgb_only = False  # true if QGIS or a tile server renders the imagery
        tip = tr("Use the colours that QGIS renders with the layer's style, not its raw values.")
        form.add(rows, "as_shown", None, controls.checkbox(tr("As shown on the map")), tip=tip)
        size = controls.number(0.001, 1e5, DEFAULT_PIXEL_METRES, decimals=3, unit="m")
        size.widget.setSingleStep(0.1)
        tip = tr("Tiles are downloaded at the zoom level nearest to this pixel size.")
        form.add(rows, "pixel_size", tr("Pixel size"), size, tip=tip)
        form.add(rows, "zoom", tr("Zoom"), controls.choice(_zoom_titles(MAX_ZOOM)))

    def refresh(self, layers: Sequence[Any], *, is_group: bool) -> None:
        """Show the rows that apply to `layers`: a group's members, or the chosen layers."""
        form = self._form
        main_layer = None if is_group else next(iter(layers), None)
        must_render = is_group or (main_layer is not None and needs_rendering(main_layer))
        form.show("as_shown", main_layer is not None and not must_render)
        qgis_renders = must_render or bool(form.value_if_shown("as_shown"))
        xyz_layers = [layer for layer in layers if not qgis_renders and service_type(layer) == XYZ]
        form.show("zoom", xyz_layers)
        if xyz_layers:
            controls.set_items(form.widget("zoom"), _zoom_titles(min(map(max_zoom, xyz_layers))))
        source_layers = layers if is_group else layers[:1]
        rasters = [layer for layer in source_layers if hasattr(layer, "bandCount")]
        is_one_file = [layer.providerType() for layer in rasters] == ["gdal"]
        has_automatic_zoom = main_layer in xyz_layers and not form["zoom"]
        form.show("pixel_size", (qgis_renders and not is_one_file) or has_automatic_zoom)
        self.is_rgb_only = qgis_renders or main_layer in xyz_layers

    def fill_job(self, job: AlgorithmJob) -> None:
        value_of = self._form.value_if_shown
        job.set_parameters(AS_SHOWN=value_of("as_shown") or None, ZOOM=value_of("zoom"))
        job.set_parameters(RESOLUTION=value_of("pixel_size"))


def _zoom_titles(highest: int) -> dict[int | None, str]:
    return {None: tr("Automatic")} | {zoom: str(zoom) for zoom in range(highest, 0, -1)}
