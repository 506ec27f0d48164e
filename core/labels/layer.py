"""The features of one label layer, as polygons in the imagery's CRS."""

import math
import re
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import shapely
from shapely import GeometryType

from .. import crs
from ..errors import InputError
from ..grid import Array, Bools, Floats
from ..host import Features
from ..remedies import remedy
from ..report import Reason
from ..vector import drafts, geometry
from ..vector.buffers import buffer_on_grid, point_boxes
from ..vector.files import read_features
from ..vector.shift import GroundShift
from ..vector.transformer import GridTransformer
from .classes import normalise
from .label_set import LabelContext
from .settings import LabelLayer
from .snapshot import SHIFT_COLUMNS

# A metre on the ground is up to this many map metres, even near the poles in Mercator.
MAX_SCALE_FACTOR = 12
# Bytes that were not UTF-8, and UTF-8 that was read as Latin-1.
GARBLED = re.compile(r"\ufffd|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")
ENCODING_SETTING = remedy(
    cli="labels.encoding in the recipe",
    recipe_algorithm="labels.encoding in the recipe",
    algorithm="the layer's data source encoding, or {labels: {encoding: ...}} in SETTINGS",
    dock="the layer's data source encoding",
)
TRANSFORM_HINT = (
    "\n  The labels are reprojected as on the QGIS map, so they may lie outside the extent shown."
) + remedy(cli="", algorithm=" To avoid that, set TRANSFORM=direct.", recipe_algorithm="", dock="")


class ProjectedLayer:
    """One layer's features, projected to the grid and buffered into polygons.

    `geometries`, `bounds` and `is_valid` have one row per shape on the imagery, and `index` gives
    each row's feature. `values`, `usable`, `is_draft`, `was_draft` and `is_of_other_date` have one
    row per feature. Invalid shapes are repaired only for tasks that need objects.
    """

    index: Array
    geometries: Array
    bounds: Floats
    is_valid: Bools
    tiny_count = 0  # features smaller than a pixel

    def __init__(
        self,
        layer: LabelLayer,
        context: LabelContext,
        shift: tuple[float, float] | None = None,
        features: Features | None = None,
    ) -> None:
        self._buffer, self._crs_override, self._context = layer.buffer, layer.crs, context
        self.label_field = layer.label_field
        self._grid_outline = geometry.window_polygon(context.grid, context.grid.window)
        self.features = features or read_features(layer.ref, layer.fields, context.host)
        context.host.stop_if_cancelled()
        self._shift = self._remaining_shift(layer, shift)
        if layer.id_field:
            field_values = enumerate(self.features.columns[layer.id_field])
            numbers = (
                self.parse_number(index, field_value, layer.id_field)
                for index, field_value in field_values
            )
            ids = [None if math.isnan(number) else int(number) for number in numbers]
            self.features = replace(self.features, ids=ids)
        self.values = self._class_values(layer)
        self.usable: Bools = np.ones(len(self.values), bool)
        self.is_of_other_date: Bools = np.zeros(len(self.values), bool)
        for index in self.features.of_other_dates:
            self.values[index], self.is_of_other_date[index] = None, True
        self._marks = drafts.read_marks(self.features)
        self.is_draft: Bools = np.zeros(len(self.values), bool)
        for index in self._marks:
            self.values[index], self.is_draft[index] = None, True
        self.was_draft: Bools = np.zeros(len(self.values), bool)
        self.was_draft[list(drafts.read_marks(self.features, [drafts.ACCEPTED]))] = True
        # The lines and points that could not be buffered, and the feature index of each.
        self.without_width, self.without_width_index = np.zeros(0, object), np.zeros(0, int)
        self._point_buffers: dict[int, Array] = {}  # by index of a multipoint feature
        self._project()

    @property
    def is_withheld(self) -> Bools:
        """Which features are no labels here, and make their ground unknown."""
        return self.is_draft | self.is_of_other_date

    def separate_parts(self) -> None:
        """Split each feature into one shape per disjoint part."""
        other_rows = np.flatnonzero(~np.isin(self.index, list(self._point_buffers)))
        pieces, owner = geometry.split_disjoint_parts(self.geometries[other_rows])
        owner = other_rows[owner]
        if len(other_rows) < len(self.index):  # points stay separate, even if their buffers touch
            point_rows = np.setdiff1d(np.arange(len(self.index)), other_rows)
            buffers = [self._point_buffers[feature] for feature in self.index[point_rows].tolist()]
            owner = np.append(owner, np.repeat(point_rows, list(map(len, buffers))))
            order = np.argsort(owner, kind="stable")
            pieces, owner = np.concatenate([pieces, *buffers])[order], owner[order]
        is_split = np.bincount(owner, minlength=len(self.geometries))[owner] > 1
        if not is_split.any():
            return
        pieces[~is_split] = self.geometries[owner[~is_split]]
        bounds, is_on_grid = self.bounds[owner], ~is_split
        bounds[is_split] = geometry.ring_bounds(pieces[is_split])
        is_on_grid[is_split] = shapely.intersects(self._grid_outline, pieces[is_split])
        self.geometries, self.bounds = pieces[is_on_grid], bounds[is_on_grid]
        self.index, self.is_valid = self.index[owner[is_on_grid]], self.is_valid[owner[is_on_grid]]

    def report_features(self, reason: Reason, where: Array) -> None:
        """Add features to the report. `where` is a boolean mask or an index."""
        index = np.flatnonzero(where) if where.dtype == bool else np.unique(where)
        self._context.report.add(reason, len(index), map(self.features.describe, index))

    def extents_text(self) -> str | None:
        """Describe this layer's extent next to the imagery's, if it has usable features."""
        if not self.usable.any():
            return None
        shapes = geometry.parse_wkb(geometry.object_array(self.features.wkb)[self.usable])
        bounds = tuple(shapely.total_bounds(shapes).tolist())
        text = crs.compare_extents(self.features.name, bounds, self._crs, self._context.grid)
        return text if self._transformer.is_direct else text + TRANSFORM_HINT

    def _class_values(self, layer: LabelLayer) -> list[str | None]:
        """Return each feature's class value as text, or None if it has none."""
        if layer.label_field is None:
            return [normalise(layer.class_ or "1")] * len(self.features.wkb)
        field_values = self.features.columns[layer.label_field]
        # Booleans are not cached, since True would share an entry with 1.
        is_cacheable = set(map(type, field_values)) <= {str, int, float, type(None)}
        values = list(map(cache(normalise) if is_cacheable else normalise, field_values))
        for value in set(values):
            if value and GARBLED.search(value):
                raise InputError(
                    f"The class '{value}' in {self.features.name} is read with the wrong text "
                    "encoding. Set " + ENCODING_SETTING + " (often cp1252 or utf-8)."
                )
        return values

    @cached_property
    def _crs(self) -> str:
        return geometry.layer_crs(self.features, self._crs_override, "labels")

    @cached_property
    def _transformer(self) -> GridTransformer:
        return self._context.transforms.label_transformer(self._crs, self._context.grid)

    def _remaining_shift(self, layer: LabelLayer, shift: tuple[float, float] | None) -> GroundShift:
        """Return `shift`, less the one that the features have if they are a dataset's snapshot."""
        context, metres = self._context, np.array(shift or (0.0, 0.0))
        is_shifted = set(SHIFT_COLUMNS) <= set(self.features.fields)
        if is_shifted and (shift or context.transforms.labels_placed):
            columns = read_features(layer.ref, SHIFT_COLUMNS, context.host).columns
            for axis, name in enumerate(SHIFT_COLUMNS):  # a feature added since has no value
                applied = (self.parse_number(*row, name) for row in enumerate(columns[name]))
                metres[axis] -= next(filter(math.isfinite, applied), 0)
        return GroundShift(context.grid, *metres.tolist())

    def _to_grid(self, shapes: Array) -> tuple[Array, Bools]:
        """Project and shift shapes. Also return which ones succeeded."""
        projected, succeeded = self._transformer.transform_shapes(shapes)
        return self._shift.apply_to_shapes(projected), succeeded

    def _project(self) -> None:
        """Set `index`, `geometries`, `is_valid` and `bounds`, and report unusable features."""
        original = geometry.parse_wkb(geometry.object_array(self.features.wkb))
        frames = [index for index, mark in self._marks.items() if mark == drafts.BLOCK]
        original[frames] = geometry.fill_holes(original[frames])
        self.usable &= ~shapely.is_missing(original)
        self.report_features(Reason.FEATURES_WITHOUT_GEOMETRY, ~self.usable)
        self._context.host.stop_if_cancelled()
        projected = self._project_usable(original) if self.usable.any() else original
        self._context.host.stop_if_cancelled()

        shapely.prepare(self._grid_outline)
        is_on_grid = shapely.intersects(self._grid_outline, projected)
        self.index = np.flatnonzero(is_on_grid)
        self.geometries, self.is_valid = self._validate(self.index, projected[is_on_grid])
        self.bounds = geometry.ring_bounds(self.geometries)
        self.report_features(Reason.FEATURES_OFF_IMAGERY, self.usable & ~is_on_grid)

    def _project_usable(self, original: Array) -> Array:
        """Return each feature as a polygon in the grid's CRS, or None if it has none there."""
        is_in_range = geometry.has_valid_coordinates(original, self._crs)
        if not (is_in_range & self.usable).any():
            raise geometry.wrong_crs_error(self.features.name, original, self._crs, "labels")
        self.report_features(Reason.FEATURES_UNPROJECTABLE, ~is_in_range)
        self.usable &= is_in_range

        projected = np.full(len(original), None, object)
        type_ids = shapely.get_type_id(original)
        is_polygon = np.isin(type_ids, (GeometryType.POLYGON, GeometryType.MULTIPOLYGON))
        polygons = np.flatnonzero(self.usable & is_polygon)
        shapes, succeeded = self._to_grid(original[polygons])
        projected[polygons[succeeded]] = shapes[succeeded]
        if len(non_polygons := np.flatnonzero(self.usable & ~is_polygon)):
            self._project_non_polygons(original, non_polygons, projected)
        return projected

    def _validate(self, index: Array, shapes: Array) -> tuple[Array, Bools]:
        """Report invalid and tiny shapes. Return the shapes, repaired if needed, and `is_valid`."""
        is_valid = shapely.is_valid(shapes)
        needs_repair = self._context.requirements.needs_objects
        reason = Reason.FEATURES_REPAIRED if needs_repair else Reason.FEATURES_SELF_CROSSING
        self.report_features(reason, index[~is_valid])
        is_tiny = is_valid & (shapely.area(shapes) < 0.999 * self._context.grid.pixel_area)
        self.report_features(Reason.FEATURES_UNDER_A_PIXEL, index[is_tiny])
        self.tiny_count = int(is_tiny.sum())
        return geometry.repair(shapes, is_valid) if needs_repair else shapes, is_valid

    def _project_non_polygons(self, original: Array, index: Array, projected: Array) -> None:
        """Project and buffer lines, points and collections, and store them in `projected`."""
        grid, box_size = self._context.grid, self._context.requirements.point_box
        parts, owner = geometry.explode(original[index])
        owner, dimension = index[owner], shapely.get_dimensions(parts)
        widths = self._widths(owner, dimension)
        is_boxed = (dimension == geometry.POINT) & bool(box_size)
        has_area = (dimension == geometry.POLYGON) | is_boxed | (widths > 0)
        without_area = np.setdiff1d(index, owner[has_area])
        self.report_features(Reason.FEATURES_WITHOUT_WIDTH, np.r_[owner[~has_area], without_area])
        self.usable[without_area] = False

        # Buffer only the parts near the imagery, since buffering is slow.
        shapes, keep = self._to_grid(parts)
        lacks_width = keep & ~has_area & ~np.isin(owner, owner[dimension == geometry.POLYGON])
        self.without_width, self.without_width_index = shapes[lacks_width], owner[lacks_width]
        max_distance = widths * MAX_SCALE_FACTOR / crs.metres_per_unit(grid.crs, 0)[1]
        max_distance += (box_size or 0) * max(grid.pixel_size)
        keep &= has_area & (shapely.distance(self._grid_outline, shapes) <= max_distance)
        if box_size and (keep & is_boxed).any():
            shapes[keep & is_boxed] = point_boxes(shapes[keep & is_boxed], box_size, grid)
        is_buffered = keep & ~is_boxed & (widths > 0)
        shapes[is_buffered] = buffer_on_grid(grid, shapes[is_buffered], widths[is_buffered])

        shapes, owner, dimension = shapes[keep], owner[keep], dimension[keep]
        owners, firsts, counts = np.unique(owner, return_index=True, return_counts=True)
        projected[owners] = shapes[firsts]
        for feature, first, count in np.column_stack([owners, firsts, counts])[counts > 1]:
            pieces = shapes[first : first + count]
            if (dimension[first : first + count] == geometry.POINT).all():
                self._point_buffers[int(feature)] = pieces
            projected[feature] = shapely.union_all(geometry.repair(pieces))

    def _widths(self, owner: Array, dimension: Array) -> Floats:
        """Return each part's width in metres: 0 for polygons and where none is given."""
        buffer = self._buffer
        if buffer is None:
            return np.zeros(len(owner))
        widths = np.where(dimension == geometry.LINE, buffer.line or 0.0, buffer.point or 0.0)
        if buffer.field:
            field_values = self.features.columns[buffer.field]
            from_field = np.array(
                [self.parse_number(i, field_values[i], buffer.field) for i in owner]
            )
            widths = np.where(from_field > 0, from_field, widths)
        return np.where(dimension == geometry.POLYGON, 0.0, widths)

    def parse_number(self, index: int, field_value: Any, field: str | None) -> float:
        """Return a field value as a number, or NaN if it is blank."""
        text = normalise(field_value)
        try:
            number = math.nan if text is None else float(text)
        except ValueError:
            raise InputError(
                f"{self.features.describe(index)} has '{text}' in '{field}', which is not a "
                "number. Write plain numbers with a decimal point, or choose another field."
            ) from None
        return number if math.isfinite(number) else math.nan
