"""Adds an archive's scenes to the map, in true colour and dated for the temporal controller.

An "archive" is a folder of fetched satellite scenes. Its manifest has a "row", a dict, for each
scene or composite.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from qgis.core import (
    QgsContrastEnhancement,
    QgsDateTimeRange,
    QgsMultiBandColorRenderer,
    QgsProcessingContext,
    QgsRasterLayer,
    QgsSingleBandGrayRenderer,
)
from qgis.PyQt.QtCore import QDateTime, Qt

from ...core.archive.store import Row, row_orbit
from ...core.catalog.sensors import DECIBEL_UNIT
from ...core.dataset.site_names import safe_name
from ...core.files import write_atomic
from .footprints import find_project_layer, load_on_completion

if TYPE_CHECKING:
    from ...core.archive.reader import Archive

TRUE_COLOUR = ("red", "green", "blue")
# All scenes share a fixed stretch, so that dates can be compared and clouds do not skew it.
VISIBLE_RANGE, INFRARED_RANGE, INDEX_RANGE = (0.0, 0.3), (0.0, 0.5), (-1.0, 1.0)
POWER_RANGE, DECIBEL_RANGE = (0.0, 0.4), (-25.0, 0.0)
GAMMA = 1.6
SAMPLE_PIXELS = 250_000


class SceneLayer(NamedTuple):
    """A scene file to add to the map."""

    path: Path
    title: str
    bands: list[str]
    role: str  # what the bands measure, as the manifest says: reflectance, index, backscatter...
    is_decibels: bool
    first_day: str
    last_day: str


def scene_layers(archive: Archive, limit: int) -> tuple[list[SceneLayer], int]:
    """Return the latest `limit` scenes, oldest first, and the total number of scenes."""
    layers = [_scene_layer(archive, row) for row in archive.items() if row.get("files")]
    return layers[max(len(layers) - limit, 0) :], len(layers)


def site_layers(archive: Archive, stem: Path) -> list[SceneLayer]:
    """Write and return a virtual raster of the sites for each sensor and CRS."""
    from ...core.archive.site_mosaics import site_mosaics
    from ...core.crs import display_name

    layers = []
    for mosaic in site_mosaics(archive):
        scenes = [_scene_layer(archive, row) for row in mosaic.rows]
        title = f"{mosaic.rows[0]['sensor']} sites in {display_name(mosaic.crs)}"
        path = stem.with_name(f"{stem.name}-{safe_name(title)}.vrt")
        write_atomic(path, mosaic.vrt)
        first_day, last_day = min(s.first_day for s in scenes), max(s.last_day for s in scenes)
        layers.append(
            scenes[0]._replace(path=path, title=title, first_day=first_day, last_day=last_day)
        )
    return layers


def _scene_layer(archive: Archive, row: Row) -> SceneLayer:
    file, sensor, date = row["files"][0], row.get("sensor"), row.get("date")
    band_sets = archive.manifest.get("bandSets", {}).get(sensor, {})
    band_set = band_sets.get(file.get("bandSet")) or ()
    bands = [band["name"] for band in band_set if band.get("role") != "qa"]
    days = (date or row.get(key, "") for key in ("windowStart", "windowEnd"))
    name = row["key"].rpartition("/")[2]
    parts = (date, name) if date else (name, sensor, row_orbit(row), row.get("grid"))
    title, first = " ".join(filter(None, parts)), band_set[0] if band_set else {}
    role, is_decibels = first.get("role", "reflectance"), first.get("unit") == DECIBEL_UNIT
    return SceneLayer(archive.folder / file["path"], title, bands, role, is_decibels, *days)


def show_scenes(scenes: Sequence[SceneLayer], context: QgsProcessingContext) -> None:
    for order, scene in enumerate(scenes):
        if existing := find_project_layer(scene.path, context):
            provider: Any = existing.dataProvider()
            existing.reload()
            existing.setExtent(provider.extent())  # a mosaic of sites can have grown
            continue
        layer = QgsRasterLayer(str(scene.path), scene.title)
        if layer.isValid() and scene.bands:
            _set_renderer(layer, scene)
            _set_temporal_range(layer, scene)
            load_on_completion(layer, context, order)


def linear_stretch(data_type: Any, low: float, high: float) -> QgsContrastEnhancement:
    enhancement = QgsContrastEnhancement(data_type)
    enhancement.setMinimumValue(low)
    enhancement.setMaximumValue(high)
    algorithms = QgsContrastEnhancement.ContrastEnhancementAlgorithm
    enhancement.setContrastEnhancementAlgorithm(algorithms.StretchToMinimumMaximum)
    return enhancement


def _set_renderer(layer: Any, scene: SceneLayer) -> None:
    provider, band_names = layer.dataProvider(), scene.bands

    def stretch(name: str) -> QgsContrastEnhancement:
        band = band_names.index(name) + 1
        low, high = _fixed_range(scene, name) or provider.cumulativeCut(
            band, 0.02, 0.98, sampleSize=SAMPLE_PIXELS
        )
        return linear_stretch(provider.dataType(band), low, high)

    if len(band_names) < 3 or scene.role == "index":
        grey_renderer = QgsSingleBandGrayRenderer(provider, 1)
        grey_renderer.setContrastEnhancement(stretch(band_names[0]))
        layer.setRenderer(grey_renderer)
    else:
        red, green, blue = TRUE_COLOUR if set(TRUE_COLOUR) <= set(band_names) else band_names[:3]
        red_band, green_band, blue_band = (
            band_names.index(name) + 1 for name in (red, green, blue)
        )
        renderer = QgsMultiBandColorRenderer(provider, red_band, green_band, blue_band)
        renderer.setRedContrastEnhancement(stretch(red))
        renderer.setGreenContrastEnhancement(stretch(green))
        renderer.setBlueContrastEnhancement(stretch(blue))
        layer.setRenderer(renderer)
    is_linear = scene.role in ("reflectance", "backscatter") and not scene.is_decibels
    layer.brightnessFilter().setGamma(GAMMA if is_linear else 1.0)


def _fixed_range(scene: SceneLayer, band: str) -> tuple[float, float] | None:
    """Return the values shown as black and white, or None if the band's unit is unknown."""
    return {
        "reflectance": VISIBLE_RANGE if band in TRUE_COLOUR else INFRARED_RANGE,
        "index": INDEX_RANGE,
        "backscatter": DECIBEL_RANGE if scene.is_decibels else POWER_RANGE,
    }.get(scene.role)


def _set_temporal_range(layer: Any, scene: SceneLayer) -> None:
    timestamps = (f"{scene.first_day}T00:00:00Z", f"{scene.last_day}T23:59:59Z")
    start, end = (QDateTime.fromString(text, Qt.DateFormat.ISODate) for text in timestamps)
    properties = layer.temporalProperties()  # the default mode is a fixed range
    properties.setFixedTemporalRange(QgsDateTimeRange(start, end))
    properties.setIsActive(True)
