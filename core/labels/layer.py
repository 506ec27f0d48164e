"""One layer's features as polygons in the imagery's CRS."""

import math
import re
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import shapely
from shapely import GeometryType

from .. import crs
from ..errors import InputError
from ..grid import Array, Bools, Floats
from ..host import Features
from ..parallel.threads import parallel_map
from ..remedies import remedy
from ..report import Reason
from ..vector import geometry
from ..vector.buffers import buffer_on_grid, point_boxes
from ..vector.geometry import split_disjoint_parts
from ..vector.transformer import GridTransformer
from .classes import normalise
from .label_set import LabelContext
from .settings import Buffer, LabelLayer
from .single_rings import place_rings, single_rings

# A metre on the ground is up to this many map metres, even near the poles in Mercator.
MAX_SCALE_FACTOR = 12
# Bytes that were not UTF-8, and UTF-8 that was read as Latin-1.
GARBLED = re.compile(r"\ufffd|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")
TRANSFORM_HINT = "\n  The map's transformation puts them elsewhere." + remedy(
    cli="", algorithm=" TRANSFORM=direct takes this one.", recipe_algorithm="", dock=""
)


class ProjectedLayer:
    """`index` has the feature of each shape on the imagery. `held`, `bounds`, `is_valid` go by it.

    The shapes are repaired where the task measures their areas.
    """

    index: Array
    geometries: Array
    bounds: Floats
    is_valid: Bools
    tiny_count = 0  # of the features that are smaller than a pixel

    def __init__(
        self, layer: LabelLayer, reading: LabelContext, fetched: Features | None = None
    ) -> None:
        self._buffer, self._crs_override, self._context = layer.buffer, layer.crs, reading
        self.label_field = layer.label_field
        fields = (layer.label_field, layer.buffer.field if layer.buffer else None, layer.id_field)
        self.features = fetched or reading.host.read_features(
            layer.ref, [f for f in dict.fromkeys(fields) if f]
        )
        reading.host.stop_if_cancelled()
        if layer.id_field:
            cells = enumerate(self.features.columns[layer.id_field])
            numbers = (self.parse_number(index, cell, layer.id_field) for index, cell in cells)
            ids = [None if math.isnan(number) else int(number) for number in numbers]
            self.features = replace(self.features, ids=ids)
        self.values = self._values(layer)
        self.usable: Bools = np.ones(len(self.values), bool)
        # Lines and points that are features in their own right, but have been given no area.
        self.without_width, self.without_width_index = np.zeros(0, object), np.zeros(0, int)
        self._point_buffers: dict[int, Array] = {}  # by feature, if it is several points
        self._place()

    def separate_parts(self) -> None:
        """Make a shape of each part of a feature that lies apart from the others."""
        whole = np.flatnonzero(~np.isin(self.index, list(self._point_buffers)))
        pieces, owner = split_disjoint_parts(self.geometries[whole])
        owner = whole[owner]
        if len(whole) < len(self.index):  # points lie apart, even where the areas around them touch
            rows = np.setdiff1d(np.arange(len(self.index)), whole)
            areas = [self._point_buffers[feature] for feature in self.index[rows].tolist()]
            owner = np.append(owner, np.repeat(rows, list(map(len, areas))))
            order = np.argsort(owner, kind="stable")
            pieces, owner = np.concatenate([pieces, *areas])[order], owner[order]
        is_split = np.bincount(owner, minlength=len(self.geometries))[owner] > 1
        if not is_split.any():
            return
        pieces[~is_split] = self.geometries[owner[~is_split]]
        grid, bounds, is_on = self._context.grid, self.bounds[owner], ~is_split
        bounds[is_split] = geometry.ring_bounds(pieces[is_split])
        is_on[is_split] = shapely.intersects(
            geometry.window_polygon(grid, grid.window), pieces[is_split]
        )
        self.geometries, self.bounds = pieces[is_on], bounds[is_on]
        self.index, self.is_valid = self.index[owner[is_on]], self.is_valid[owner[is_on]]

    def report_features(self, reason: Reason, where: Array) -> None:
        """Report features, given by a boolean per feature or by index."""
        index = np.flatnonzero(where) if where.dtype == bool else np.unique(where)
        self._context.report.add(reason, len(index), map(self.features.describe, index))

    def extents_text(self) -> str | None:
        """Show this layer's extent beside the imagery's, if it has usable features."""
        if not self.usable.any():
            return None
        shapes = geometry.parse_wkb(geometry.object_array(self.features.wkb)[self.usable])
        bounds = tuple(shapely.total_bounds(shapes).tolist())
        text = crs.compare_extents(self.features.name, bounds, self._crs, self._context.grid)
        return text if self._transformer.is_direct else text + TRANSFORM_HINT

    def _values(self, layer: LabelLayer) -> list[str | None]:
        if layer.label_field is None:
            return [normalise(layer.class_ or "1")] * len(self.features.wkb)
        cells = self.features.columns[layer.label_field]
        repeats = set(map(type, cells)) <= {str, int, float, type(None)}  # True would equal 1
        values = list(map(cache(normalise) if repeats else normalise, cells))
        for value in set(values):
            if value and GARBLED.search(value):
                raise InputError(
                    f"The class '{value}' in {self.features.name} is read with the wrong text "
                    "encoding. Set "
                    + remedy(
                        cli="labels.encoding in the recipe",
                        recipe_algorithm="labels.encoding in the recipe",
                        algorithm="the layer's data source encoding, or {labels: "
                        "{encoding: ...}} in SETTINGS",
                        dock="the layer's data source encoding",
                    )
                    + " (often cp1252 or utf-8)."
                )
        return values

    @cached_property
    def _crs(self) -> str:
        return geometry.layer_crs(self.features, self._crs_override, "labels")

    @cached_property
    def _transformer(self) -> GridTransformer:
        return self._context.transforms.label_transformer(self._crs, self._context.grid)

    def _place(self) -> None:
        wkb = geometry.object_array(self.features.wkb)
        held, bounds = np.full(len(wkb), None, object), np.zeros((len(wkb), 4))
        is_on, is_left = np.zeros(len(wkb), bool), np.ones(len(wkb), bool)
        jobs = (partial(place_rings, rings, self._transformer) for rings in single_rings(wkb))
        for far, on, placed, boxes in parallel_map(lambda job, _: job(), jobs, self._context.host):
            held[on], bounds[on] = geometry.object_array(placed), boxes
            is_on[on], is_left[on], is_left[far] = True, False, False

        is_valid = np.ones(len(wkb), bool)
        own = np.full(len(wkb), None, object)
        own[is_left] = geometry.parse_wkb(wkb[is_left])
        index, shapes = self._place_rest(own, is_left)
        held[index], is_valid[index] = self._checked(index, shapes)
        bounds[index], is_on[index] = geometry.ring_bounds(held[index]), True
        self.report_features(Reason.FEATURES_OFF_IMAGERY, self.usable & ~is_on)
        self.index = np.flatnonzero(is_on)
        self.geometries, self.bounds, self.is_valid = held[is_on], bounds[is_on], is_valid[is_on]

    def _place_rest(self, own: Array, is_left: Bools) -> tuple[Array, Array]:
        """Return the index and the polygons of those that reach the imagery."""
        self.usable &= ~(is_left & shapely.is_missing(own))
        self.report_features(Reason.FEATURES_WITHOUT_GEOMETRY, ~self.usable)
        if not self.usable.any():
            return np.zeros(0, int), own[:0]
        self._drop_unprojectable(own)
        grid, placed = self._context.grid, np.full(len(own), None, object)
        kinds = shapely.get_type_id(own)
        is_polygon = np.isin(kinds, (GeometryType.POLYGON, GeometryType.MULTIPOLYGON))
        polygons = np.flatnonzero(self.usable & is_polygon)
        shapes, fits = self._transformer.transform_shapes(own[polygons])
        placed[polygons[fits]] = shapes[fits]
        if len(others := np.flatnonzero(self.usable & is_left & ~is_polygon)):
            self._place_others(own, others, placed)

        outline = geometry.window_polygon(grid, grid.window)
        shapely.prepare(outline)
        reaches = shapely.intersects(outline, placed)
        return np.flatnonzero(reaches), placed[reaches]

    def _drop_unprojectable(self, own: Array) -> None:
        fits = geometry.has_valid_coordinates(own, self._crs)
        if not (fits & self.usable).any():
            raise geometry.wrong_crs_error(self.features.name, own, self._crs, "labels")
        self.report_features(Reason.FEATURES_UNPROJECTABLE, ~fits)
        self.usable &= fits

    def _checked(self, index: Array, shapes: Array) -> tuple[Array, Bools]:
        is_valid, repairs = shapely.is_valid(shapes), self._context.requirements.needs_objects
        reason = Reason.FEATURES_REPAIRED if repairs else Reason.FEATURES_SELF_CROSSING
        self.report_features(reason, index[~is_valid])
        is_tiny = is_valid & (shapely.area(shapes) < 0.999 * self._context.grid.pixel_area)
        self.report_features(Reason.FEATURES_UNDER_A_PIXEL, index[is_tiny])
        self.tiny_count = int(is_tiny.sum())
        return geometry.repair(shapes, is_valid) if repairs else shapes, is_valid

    def _place_others(self, own: Array, index: Array, placed: Array) -> None:
        """Give lines, points and collections an area, and put it in `placed`."""
        grid, box = self._context.grid, self._context.requirements.point_box
        parts, owner = geometry.explode(own[index])
        owner, dimension = index[owner], shapely.get_dimensions(parts)
        widths = self._widths(owner, dimension)
        is_boxed = (dimension == geometry.POINT) & bool(box)
        has_area = (dimension == geometry.POLYGON) | is_boxed | (widths > 0)
        without_area = np.setdiff1d(index, owner[has_area])
        self.report_features(
            Reason.FEATURES_WITHOUT_WIDTH, np.unique(np.append(owner[~has_area], without_area))
        )
        self.usable[without_area] = False

        # Buffering is slow, and most of a road network is far from the image.
        shapes, wanted = self._transformer.transform_shapes(parts)
        is_lacking = wanted & ~has_area & ~np.isin(owner, owner[dimension == geometry.POLYGON])
        self.without_width, self.without_width_index = shapes[is_lacking], owner[is_lacking]
        reach = widths * MAX_SCALE_FACTOR / crs.metres_per_unit(grid.crs, 0)[1]
        reach += (box or 0) * max(grid.pixel_size)
        wanted &= has_area & (
            shapely.distance(geometry.window_polygon(grid, grid.window), shapes) <= reach
        )
        if box and (wanted & is_boxed).any():
            shapes[wanted & is_boxed] = point_boxes(shapes[wanted & is_boxed], box, grid)
        wide = wanted & ~is_boxed & (widths > 0)
        shapes[wide] = buffer_on_grid(grid, shapes[wide], widths[wide])

        shapes, owner, dimension = shapes[wanted], owner[wanted], dimension[wanted]
        owners, firsts, counts = np.unique(owner, return_index=True, return_counts=True)
        placed[owners] = shapes[firsts]
        for feature, first, count in np.column_stack([owners, firsts, counts])[counts > 1]:
            pieces = shapes[first : first + count]
            if (dimension[first : first + count] == geometry.POINT).all():
                self._point_buffers[int(feature)] = pieces
            placed[feature] = shapely.union_all(geometry.repair(pieces, shapely.is_valid(pieces)))

    def _widths(self, owner: Array, dimension: Array) -> Floats:
        """Return each part's width in metres: 0 for polygons and where none is given."""
        buffer: Buffer | None = self._buffer
        if buffer is None:
            return np.zeros(len(owner))
        widths = np.where(dimension == geometry.LINE, buffer.line or 0.0, buffer.point or 0.0)
        if buffer.field:
            cells = self.features.columns[buffer.field]
            own = np.array([self.parse_number(i, cells[i], buffer.field) for i in owner])
            widths = np.where(own > 0, own, widths)
        return np.where(dimension == geometry.POLYGON, 0.0, widths)

    def parse_number(self, index: int, cell: Any, field: str | None) -> float:
        """Return a cell as a number, or NaN if it is blank."""
        text = normalise(cell)
        try:
            number = math.nan if text is None else float(text)
        except ValueError:
            raise InputError(
                f"{self.features.describe(index)} has '{text}' in '{field}', which is not a "
                "number. Write plain numbers with a decimal point, or choose another field."
            ) from None
        return number if math.isfinite(number) else math.nan
