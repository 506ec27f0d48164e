"""Labels from a STAC layer: land cover for the tasks with classes, and heights for regression."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..catalog import lonlat
from ..catalog.layers.reader import LayerReader
from ..catalog.layers.years import YearRequest
from ..dataset.header import LabelFingerprint
from ..errors import InputError, RecipeError, join_names
from ..raster.source import Source
from ..raster.warp import PointTransform, footprint
from ..remedies import CLASSES_SETTING, setting_name
from ..settings.blocks import mapcv_values
from .classes import ClassChoice
from .label_set import LabelContext, LabelSet
from .raster_labels import SCAN_SIZE, RasterClasses, continuous_block, is_finer
from .rasterize import Rasterizer
from .samplers import ScaledSource, ValueSampler
from .settings import ContinuousLabels, RasterLabels
from .value_counts import ValueCounts

YEAR_SETTINGS = {  # by the key of the label block
    "labels": setting_name("labels.year", parameter="LABEL_YEAR", dock="'Year'"),
    "before": setting_name("change.before.year", parameter="LABEL_YEAR", dock="'Year before'"),
    "after": setting_name("change.after.year", parameter="LABEL_YEAR_AFTER", dock="'Year after'"),
}


class _LabelLayer:
    """The year of a layer that matches the imagery, and its mosaic on the imagery's grid."""

    def __init__(
        self, key: str, settings: RasterLabels | ContinuousLabels, context: LabelContext
    ) -> None:
        self._context, grid = context, context.grid
        self._routes: dict[str, Any] = {}  # the project's coordinate operations, by the tiles' CRS
        of_one_date = {"before": context.imagery[:1], "after": context.imagery[1:]}
        years = [y for item in of_one_date.get(key, context.imagery) for y in item.profile.years]
        if context.area is None:
            area = lonlat.from_bounds(grid.bounds, grid.crs)
        else:
            area = lonlat.from_polygons(context.area, grid.crs)
        self.reader = LayerReader(settings, context.host, context.report)
        self.reader.select(area, YearRequest(YEAR_SETTINGS[key], years, key in of_one_date))
        self.tiles = self.reader.tiles(grid)

    def on_grid(self, resampling: str) -> Source:
        return self.reader.on_grid(self._context.grid, resampling, self._inverse_for)

    def content(self, settings: RasterLabels | ContinuousLabels, source: Source) -> dict[str, Any]:
        """Return the settings and files that determine the label pixels."""
        files = source.profile.fingerprint["files"]
        return mapcv_values(settings) | {"path": files, "classes": None, "route": self._routes}

    def _inverse_for(self, tile_crs: str) -> PointTransform | None:
        transforms, grid = self._context.transforms, self._context.grid
        transformer = transforms.transformer(tile_crs, grid, is_raster=True)
        if transformer.is_direct:
            return None
        self._routes[tile_crs] = [step.pipeline for step in transformer.steps]
        return transformer.backward


class StacClasses(RasterClasses):
    """Land cover, with the class names of the catalogue. Clouds and NoData are unknown."""

    def __init__(self, key: str, settings: RasterLabels, context: LabelContext) -> None:
        super().__init__(key, settings, context)
        self._layer = _LabelLayer(key, settings, context)
        self._reader, self._source = self._layer.reader, self._layer.on_grid("nearest")
        self.attribution = self._source.profile.credit
        self.stac_record = self._source.profile.fingerprint["stac"]
        legend = {str(value): entry for value, entry in self._reader.classes.items()}
        self.names = {value: entry.name for value, entry in legend.items()}
        self._check_listed_values()
        self.names |= settings.names or {}
        self._colours = {value: entry.colour for value, entry in legend.items() if entry.colour}
        counts = self._count_values()
        self.value_counts = ValueCounts(counts, self.names, colours=self._colours)
        self.values = set(map(str, counts))

    def assign_classes(self, peers: Sequence[LabelSet[Any]]) -> None:
        for peer in peers:
            is_same_layer = peer is not self and peer.attribution == self.attribution
            if is_same_layer and isinstance(peer, StacClasses):
                raise InputError(
                    f"The labels before and after are both {self._reader.title}, so nothing would "
                    "change. Use imagery of two years, or set " + YEAR_SETTINGS["after"] + "."
                )
        super().assign_classes(peers)

    def explain_empty(self) -> str | None:
        return None if self.values else f"{self._reader.title} has no class under the imagery."

    def fingerprint(self) -> LabelFingerprint:
        fingerprint, names = super().fingerprint(), self.table.names
        # Reversed, so that a merged class takes the colour of its first value.
        fingerprint.colours = {
            names[class_id]: self._colours[value]
            for value, class_id in reversed(self.table.ids.items())
            if class_id and value in self._colours
        }
        return fingerprint

    def _check_listed_values(self) -> None:
        for value in self.settings.classes or ():
            if self.names and value not in self.names:
                legend = join_names(f"{value} ({name})" for value, name in self.names.items())
                raise RecipeError(
                    f"{self._reader.title} has no class {value}, so remove it from "
                    + CLASSES_SETTING
                    + f". Its classes are {legend}."
                )

    def _count_values(self) -> Counter[str | None]:
        """Count the tiles' own pixels under the imagery, which is quicker than warping them."""
        counts: Counter[str | None] = Counter()
        for tile in self._layer.tiles:
            window = footprint(self.context.grid, tile.profile.grid)
            for block in window.blocks(SCAN_SIZE) if window.area else ():
                self.context.host.stop_if_cancelled()
                values, valid = tile.read(block.intersection(window))
                totals = np.bincount(values[0].ravel() if valid is None else values[0][valid])
                counts.update({str(n): int(totals[n]) for n in np.flatnonzero(totals)})
        for value in self.settings.ignore_values:
            del counts[str(value)]
        return counts

    def _named(self, choices: dict[str, ClassChoice]) -> dict[str, ClassChoice]:
        """Give a class of one value its name in the catalogue, unless that name is taken."""
        ids = Counter(choice.id for choice in choices.values())
        named = dict(choices)
        for value, choice in choices.items():
            name = self.names.get(value)
            is_taken = any(other.name == name for other in named.values())
            if choice.id and ids[choice.id] == 1 and not (choice.name or is_taken):
                named[value] = choice._replace(name=name)
        return named

    def values_on_grid(self) -> Source:
        return self._source

    def _rasterizer(self) -> Rasterizer:
        return self._sampler(self._source)

    def _content(self) -> dict[str, Any]:
        content = self._layer.content(self.settings, self._source)
        return content | {"classes": self._classes_block()}

    def _manifest_block(self) -> dict[str, Any]:
        return self._raster_block(1, self._source.profile.fingerprint)


class StacValues(LabelSet[ContinuousLabels]):
    """Measurements. They are averaged if they are finer than the imagery, and else interpolated."""

    def __init__(self, key: str, settings: ContinuousLabels, context: LabelContext) -> None:
        super().__init__(key, settings, context)
        self._layer, self._resampling = _LabelLayer(key, settings, context), settings.resampling
        is_coarser = not is_finer(self._layer.tiles[0].profile.grid, context.grid)
        if settings.resampling == "average" and is_coarser:
            self._resampling = "bilinear"
        self._source = self._layer.on_grid(self._resampling)
        self.attribution = self._source.profile.credit
        self.stac_record = self._source.profile.fingerprint["stac"]

    def assign_classes(self, peers: Sequence[LabelSet[Any]]) -> None:
        """Do nothing: measurements have no classes."""

    def explain_empty(self) -> str | None:
        return None  # the search has found tiles in the area

    def _rasterizer(self) -> Rasterizer:
        return ValueSampler(ScaledSource(self._source, self.settings), self.unknown_value)

    def _content(self) -> dict[str, Any]:
        return self._layer.content(self.settings, self._source) | {"resampling": self._resampling}

    def _manifest_block(self) -> dict[str, Any]:
        settings = replace(
            self.settings, scale=self.settings.scale or 1.0, offset=self.settings.offset or 0.0
        )
        return continuous_block(settings, self._source.profile.fingerprint)
