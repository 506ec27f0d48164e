"""Display-only memory layers. A project saves them without their features."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from qgis.core import QgsFeature, QgsGeometry, QgsRasterLayer, QgsVectorLayer

from ..core.host import Host
from ..processing_provider.versions import FAST_INSERT
from .context import ROLE_PROPERTY

BATCH_SIZE = 2000
BLANK_RASTER = '<VRTDataset rasterXSize="1" rasterYSize="1"><VRTRasterBand/></VRTDataset>'


def memory_layer(
    title: str, role: str, crs: Any, fields: Sequence[str], geometry_type: str = "MultiPolygon"
) -> Any:
    """Return an empty display-only layer. Fields are written like `name:string`."""
    # No spatial index: building one takes longer than a hundred redraws without it.
    layer = QgsVectorLayer(f"{geometry_type}?field={'&field='.join(fields)}", title, "memory")
    layer.setCrs(crs)
    return mark_display_only(layer, role)


def mark_display_only(layer: Any, role: str) -> Any:
    """Tag a layer with `role`, one of DISPLAY_ONLY_ROLES, make it read-only, and return it."""
    layer.setCustomProperty(ROLE_PROPERTY, role)
    layer.setCustomProperty("skipMemoryLayersCheck", 1)  # no warning on closing the project
    if isinstance(layer, QgsVectorLayer):
        layer.setReadOnly(True)
    return layer


def temporary_raster(path: Path) -> Any:
    """Return an unstyled layer of a raster in the temporary folder, for display only."""
    layer = QgsRasterLayer(BLANK_RASTER)  # given the file at once, it would read it for a stretch
    # Given the plain path, QGIS would warn on closing the project that its contents will be lost.
    layer.setDataSource(f"vrt://{path}", "", "gdal")
    return layer


def add_features(provider: Any, rows: Iterable[tuple[bytes, list[Any]]], host: Host) -> None:
    """Add (WKB, attributes) rows. Safe on any thread until the layer is added to the project."""
    remaining, geometry = iter(rows), QgsGeometry()
    features = [QgsFeature() for _ in range(BATCH_SIZE)]  # reused: the provider copies them
    while batch := list(islice(remaining, BATCH_SIZE)):
        host.stop_if_cancelled()
        for feature, (wkb, attributes) in zip(features, batch, strict=False):
            geometry.fromWkb(wkb)
            feature.setGeometry(geometry)
            feature.setAttributes(attributes)
        provider.addFeatures(features[: len(batch)], FAST_INSERT)
