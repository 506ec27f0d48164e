"""Layers of predictions and of their mistakes. Classes get the colours of the labels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from qgis.core import (
    QgsCategorizedSymbolRenderer,
    QgsColorRampShader,
    QgsGradientColorRamp,
    QgsGradientStop,
    QgsPalettedRasterRenderer,
    QgsProcessingContext,
    QgsRasterLayer,
    QgsRasterShader,
    QgsSingleBandPseudoColorRenderer,
    QgsVectorLayer,
)
from qgis.PyQt.QtGui import QColor

from ...core.errors import InputError
from ...core.labels.classes import BACKGROUND
from ...core.review.colours import IGNORED_COLOUR, VALUE_RAMP, Colour, parse_colours
from .footprints import TOP_SORT_KEY, fill_category, load_on_completion

MASK_OPACITY, FILL_ALPHA = 0.6, 90
THIN, THICK = 0.15, 0.5  # outlines, in mm. Thick ones would hide small polygons.
MAX_LAYERS = 24  # that one result adds to the map
SAMPLED_PIXELS = 250_000
MISTAKES = {  # the colour and title of each kind
    "miss": ((0, 170, 255), "Missed"),
    "false_alarm": ((255, 50, 50), "False alarm"),
    "wrong_class": ((190, 90, 255), "Wrong class"),
}


@dataclass(frozen=True)
class ResultStyle:
    """How to draw a result. An algorithm returns it as STYLE."""

    classes: Mapping[int, str]
    colours: Mapping[str, Colour] = field(default_factory=dict)  # by class name
    is_filled: bool = True  # False for boxes
    has_class_bands: bool = False  # a raster has a band for each class, from 0 to 1
    value_range: Sequence[float] = ()  # of a regression's labels

    def to_json(self) -> dict[str, Any]:
        return {
            "classes": {str(number): name for number, name in self.classes.items()},
            "colours": {name: f"#{bytes(rgb).hex()}" for name, rgb in self.colours.items()},
            "is_filled": self.is_filled,
            "has_class_bands": self.has_class_bands,
            "value_range": list(self.value_range),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> ResultStyle:
        classes = sorted((int(number), name) for number, name in data["classes"].items())
        return cls(**{**data, "classes": dict(classes), "colours": parse_colours(data["colours"])})

    def with_colours(self, colours: Mapping[str, Colour]) -> ResultStyle:
        return replace(self, colours={**self.colours, **colours})

    def colour(self, number: int) -> Colour:
        return self.colours.get(self.classes[number], IGNORED_COLOUR)


def result_layers(results: Mapping[str, Any], style: ResultStyle) -> list[Any]:
    """Return the styled layers of an algorithm's FILES, the topmost first."""
    layers = (_layers_of(Path(path), style) for path in results["FILES"])
    return list(islice(chain.from_iterable(layers), MAX_LAYERS))


def show_result(results: Mapping[str, Any], context: QgsProcessingContext) -> None:
    """Add an algorithm's FILES to the project, in place of the layers of the replaced files."""
    if project := context.project():
        remove_layers_of(results["FILES"], project)
    for index, layer in enumerate(result_layers(results, ResultStyle.from_json(results["STYLE"]))):
        load_on_completion(layer, context, TOP_SORT_KEY - index)


def show_mistakes(path: Path, context: QgsProcessingContext) -> None:
    if project := context.project():
        remove_layers_of([path], project)
    layer = QgsVectorLayer(str(path), path.stem)
    layer.setRenderer(mistakes_renderer())
    load_on_completion(layer, context, TOP_SORT_KEY)


def layers_of(paths: Iterable[str | Path], project: Any) -> list[Any]:
    """Return the project's layers that read any of these files."""
    files, layers = {Path(path).resolve() for path in paths}, project.mapLayers().values()
    from_files = (layer for layer in layers if layer.providerType() in ("gdal", "ogr"))
    return [item for item in from_files if Path(item.source().partition("|")[0]).resolve() in files]


def remove_layers_of(paths: Iterable[str | Path], project: Any) -> None:
    """Remove the layers of files that were replaced. Reloading would keep the old file open."""
    layers = layers_of(paths, project)
    project.removeMapLayers([layer.id() for layer in layers if not layer.isEditable()])


def require_not_edited(path: Path, context: QgsProcessingContext) -> None:
    """Raise if an output is a layer in edit mode, whose edits would go to the replaced file."""
    for layer in layers_of([path], context.project()) if context.project() else ():
        if layer.isEditable():
            raise InputError(
                f"{layer.name()} is being edited, so {path.name} cannot be replaced. Stop editing "
                "it, or choose another name."
            )


def mistakes_renderer() -> QgsCategorizedSymbolRenderer:
    categories = [
        fill_category(kind, rgb, FILL_ALPHA, title, width=THIN)
        for kind, (rgb, title) in MISTAKES.items()
    ]
    return QgsCategorizedSymbolRenderer("kind", categories)


def value_renderer(provider: Any, low: float, high: float) -> Any:
    """Return the colour ramp for continuous values."""
    return _ramp_renderer(provider, 1, low, high, [QColor(*colour) for colour in VALUE_RAMP])


def _layers_of(path: Path, style: ResultStyle) -> Iterator[Any]:
    if path.suffix.lower() == ".gpkg":
        yield _features_layer(path, style)
        return
    layer = _raster_layer(path, path.stem)
    provider = layer.dataProvider()
    if not style.classes:
        yield _styled(layer, value_renderer(provider, *(style.value_range or _limits(provider))))
    elif style.has_class_bands:
        yield from _class_band_layers(path, style)
    else:
        entry, numbers = QgsPalettedRasterRenderer.Class, filter(None, style.classes)
        entries = [entry(n, QColor(*style.colour(n)), style.classes[n]) for n in numbers]
        yield _styled(layer, QgsPalettedRasterRenderer(provider, 1, entries))


def _class_band_layers(path: Path, style: ResultStyle) -> Iterator[Any]:
    """Yield a layer for each class's band, which goes from clear at 0 to its colour at 1."""
    for band, number in enumerate(style.classes, 1):
        if number != BACKGROUND:
            layer = _raster_layer(path, f"{path.stem}: {style.classes[number]}")
            colours = [QColor(*style.colour(number), alpha) for alpha in (0, 255)]
            yield _styled(layer, _ramp_renderer(layer.dataProvider(), band, 0, 1, colours))


def _features_layer(path: Path, style: ResultStyle) -> Any:
    """Return features coloured by class. Those that an edit gives another class are grey."""
    layer = QgsVectorLayer(str(path), path.stem)
    alpha, width = (FILL_ALPHA, THIN) if style.is_filled else (0, THICK)
    categories = [
        fill_category(name, style.colour(number), alpha, name, width=width)
        for number, name in style.classes.items()
        if number != BACKGROUND
    ]
    others = fill_category("", IGNORED_COLOUR, 0, "other")
    layer.setRenderer(QgsCategorizedSymbolRenderer("class", [*categories, others]))
    layer.setDisplayExpression('"class"')
    return layer


def _limits(provider: Any) -> tuple[float, float]:
    statistics = provider.bandStatistics(1, sampleSize=SAMPLED_PIXELS)
    return statistics.minimumValue, statistics.maximumValue


def _raster_layer(path: Path, name: str) -> Any:
    options = QgsRasterLayer.LayerOptions(False)  # no default style: it reads every pixel
    return QgsRasterLayer(str(path), name, "gdal", options)


def _styled(layer: Any, renderer: Any) -> Any:
    layer.setRenderer(renderer)
    layer.setOpacity(MASK_OPACITY)
    return layer


def _ramp_renderer(provider: Any, band: int, low: float, high: float, colours: list[QColor]) -> Any:
    first, *middle, last = colours
    stops = [QgsGradientStop(n / (len(colours) - 1), c) for n, c in enumerate(middle, 1)]
    ramp_shader = QgsColorRampShader(low, high, QgsGradientColorRamp(first, last, False, stops))
    values = np.linspace(low, high, len(colours)).tolist()
    item = QgsColorRampShader.ColorRampItem
    items = [item(value, c, f"{value:.4g}") for value, c in zip(values, colours, strict=True)]
    ramp_shader.setColorRampItemList(items)
    shader = QgsRasterShader(low, high)
    shader.setRasterShaderFunction(ramp_shader)
    renderer = QgsSingleBandPseudoColorRenderer(provider, band, shader)
    renderer.setClassificationMin(low)
    renderer.setClassificationMax(high)
    return renderer
