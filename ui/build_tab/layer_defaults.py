"""Defaults for the form, guessed from the layers on the map and their styles."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from qgis.core import (
    QgsCategorizedSymbolRenderer,
    QgsMultiBandColorRenderer,
    QgsPalettedRasterRenderer,
    QgsSingleBandGrayRenderer,
    QgsVectorLayer,
)

from ...core.labels.classes import normalise
from ...core.review.colours import Colour
from ...processing_provider.bridge.features import to_python_value
from ...processing_provider.versions import POLYGON
from ..context import ROLE_PROPERTY

CLASS_WORDS = (
    *("class", "label", "category", "landcover", "landuse"),
    *("species", "crop", "type", "kind"),
)
# Fields that tell the outlines of patches, scenes and an archive's sites.
FOOTPRINT_FIELDS = ({"filename", "empty_ratio"}, {"platform", "cloud"}, {"status", "dates", "why"})
BLOCKS_ROLE = "blocks"  # marks the layer of polygons inside which the labels are complete


def guess_imagery_layer(layers: Sequence[Any]) -> Any:
    """Return the topmost raster file, preferring multiband ones, and then unpaletted ones.

    Web layers are never picked: they are often only a basemap, and choosing one sends requests.
    """
    files = [layer for layer in layers if layer.providerType() == "gdal"]
    return min(files, key=lambda layer: (layer.bandCount() < 3, _is_paletted(layer)), default=None)


def guess_label_layer(layers: Sequence[Any], imagery: Any, *, allow_rasters: bool) -> Any:
    """Return the topmost polygon layer, else any vector layer, else a paletted raster."""
    candidates = [layer for layer in layers if _may_hold_labels(layer)]
    candidates.sort(key=lambda layer: layer.geometryType() != POLYGON)
    if allow_rasters:
        candidates += [layer for layer in layers if _is_paletted(layer) and layer is not imagery]
    return next(iter(candidates), None)


def guess_label_field(layer: Any, *, numeric: bool) -> str | None:
    """Return the field that the layer is styled by, else one with a fitting name or type."""
    fields = [field for field in layer.fields() if field.isNumeric() or not numeric]
    names = [field.name() for field in fields]
    style_field = getattr(layer.renderer(), "classAttribute", lambda: "")().strip('"')
    if style_field in names:
        return str(style_field)
    if numeric:
        return next((name for name in names if not name.lower().endswith("id")), None)
    text_fields_first = [
        field.name() for field in sorted(fields, key=lambda field: field.isNumeric())
    ]
    return next((n for word in CLASS_WORDS for n in text_fields_first if word in n.lower()), None)


def rendered_bands(layer: Any) -> list[int]:
    """Return the bands that the layer's renderer displays."""
    renderer = layer.renderer()
    if isinstance(renderer, QgsMultiBandColorRenderer):
        bands = [renderer.redBand(), renderer.greenBand(), renderer.blueBand()]
    else:
        bands = list(renderer.usesBands())[:1] if renderer else []
    return list(dict.fromkeys(band for band in bands if band > 0))


def rendered_stretch(layer: Any, bands: Sequence[int]) -> dict[str, list[float]] | None:
    """Return the renderer's min and max for these bands, or None if any is unstretched."""
    renderer, enhancements = layer.renderer(), {}
    if isinstance(renderer, QgsMultiBandColorRenderer):
        for colour in ("red", "green", "blue"):
            band = getattr(renderer, f"{colour}Band")()
            enhancements[band] = getattr(renderer, f"{colour}ContrastEnhancement")()
    elif isinstance(renderer, QgsSingleBandGrayRenderer):
        enhancements[renderer.usesBands()[0]] = renderer.contrastEnhancement()
    with suppress(KeyError, AttributeError):
        low = [enhancements[band].minimumValue() for band in bands]
        high = [enhancements[band].maximumValue() for band in bands]
        if bands and all(a < b for a, b in zip(low, high, strict=True)):
            return {"min": low, "max": high}
    return None


def legend_colours(layer: Any, field: str | None) -> dict[str, Colour]:
    """Return the legend's colour for each value, if the layer is styled by class."""
    renderer, value_colours = layer.renderer(), list[tuple[Any, Any]]()
    if isinstance(renderer, QgsPalettedRasterRenderer):
        value_colours = [(item.value, item.color) for item in renderer.classes()]
    elif isinstance(renderer, QgsCategorizedSymbolRenderer):
        categories: list[Any] = renderer.categories()
        for category in categories if renderer.classAttribute().strip('"') == field else ():
            values = category.value() if isinstance(category.value(), list) else [category.value()]
            value_colours += [
                (to_python_value(value), category.symbol().color()) for value in values
            ]
    return {normalise(value) or "": (c.red(), c.green(), c.blue()) for value, c in value_colours}


def _is_paletted(layer: Any) -> bool:
    return isinstance(layer.renderer(), QgsPalettedRasterRenderer)


def _may_hold_labels(layer: Any) -> bool:
    """Return whether a layer is a vector layer other than Patchmill's blocks or footprints."""
    if not (isinstance(layer, QgsVectorLayer) and layer.isSpatial()):
        return False
    names = set(layer.fields().names())
    is_footprints = any(fields <= names for fields in FOOTPRINT_FIELDS)
    return not is_footprints and layer.customProperty(ROLE_PROPERTY) != BLOCKS_ROLE
