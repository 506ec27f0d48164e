"""Reading a job's vector layers once, and giving each site only the features near it.

A dataset reads its layers through a `Host`, so the cache and the selection are hosts too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import shapely

from .. import crs
from ..archive.site_dates import LabelDates
from ..cut.inputs import FileStats, stat_vector_file
from ..cut.plan import OpenImagery
from ..dataset.footprints import OUTLINE
from ..errors import InputError
from ..grid import Array
from ..host import Features, Host, LayerRenderer, NetworkSettings, ProjectTransforms, VectorRef
from ..labels.classes import normalise, sort_key
from ..labels.settings import Buffer, VectorLabels
from ..parallel.threads import is_stop_requested
from ..recipe import Recipe
from ..vector import geometry
from ..vector.files import read_features

# Projecting bends straight edges. This share of a shape's size is more than they bend.
BEND_MARGIN = 0.05
MARGIN_PIXELS = 2
TURNS = np.outer((0, -360, 360), (1, 0, 1, 0))  # shifts of a box, for longitudes beyond 180


class SiteHost(Host):
    """A host for work on one of many threads. It shows no progress, and reads no layers."""

    def __init__(self, host: Host) -> None:
        self._host, self.waits_out_outages = host, host.waits_out_outages

    def show_wait(self, reason: str) -> None:
        self._host.show_wait(reason)

    def project_transforms(self) -> ProjectTransforms:
        return self._host.project_transforms()

    def network(self) -> NetworkSettings:
        return self._host.network()

    def stored_login(self, auth_id: str) -> tuple[str, str] | None:
        return self._host.stored_login(auth_id)

    def stored_headers(self, auth_id: str) -> dict[str, str]:
        return self._host.stored_headers(auth_id)

    def layer_renderer(self, layer: str) -> LayerRenderer:
        return self._host.layer_renderer(layer)

    def is_cancelled(self) -> bool:
        return is_stop_requested()


@dataclass(frozen=True)
class NearbyFeatures(Features):
    """Some features of a layer. `rows` holds the index of each in the whole layer."""

    rows: Sequence[int] = ()


class CachedLayer:
    """All features of a layer, with a spatial index."""

    def __init__(self, features: Features) -> None:
        self.features = features
        self._largest: dict[str, float] = {}

    @cached_property
    def tree(self) -> shapely.STRtree:
        bounds = shapely.bounds(geometry.parse_wkb(geometry.object_array(self.features.wkb)))
        margins = BEND_MARGIN * (bounds[:, 2:] - bounds[:, :2]).max(axis=1, keepdims=True)
        return shapely.STRtree(shapely.box(*(bounds + margins * (-1, -1, 1, 1)).T))

    def widest(self, buffer: Buffer | None) -> float:
        """Return the largest width, in metres, that a buffer gives a feature."""
        if buffer is None:
            return 0
        field = buffer.field or ""
        if field not in self._largest:
            texts = {normalise(value) or "" for value in self.features.columns.get(field, ())}
            self._largest[field] = max((sort_key(text)[1] for text in texts), default=0)
        return max(buffer.line or 0, buffer.point or 0, self._largest[field])

    def take(self, index: Array) -> NearbyFeatures:
        whole, rows = self.features, index.tolist()
        return NearbyFeatures(
            name=whole.name,
            crs=whole.crs,
            wkb=[whole.wkb[row] for row in rows],
            ids=[whole.ids[row] for row in rows],
            columns={name: [column[row] for row in rows] for name, column in whole.columns.items()},
            from_file=False,  # so that a site depends on these features, and not on the whole file
            fields=whole.fields,
            rows=rows,
        )


class LayerCache(SiteHost):
    """The host of the whole job. Each layer must first be read on the job's own thread."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.layers: dict[tuple[VectorRef, tuple[str, ...]], CachedLayer] = {}
        self._stats: dict[tuple[VectorRef, tuple[str, ...]], FileStats] = {}

    def layer(self, ref: VectorRef, fields: Sequence[str]) -> CachedLayer:
        if (key := (ref, tuple(fields))) not in self.layers:
            self._stats[key] = stat_vector_file(ref.path)
            self.layers[key] = CachedLayer(read_features(ref, fields, self._host))
        return self.layers[key]

    def changed_files(self) -> list[str]:
        """Return the names of the files whose features are no longer those that were read."""
        touched = (key for key in self.layers if self._stats[key] != stat_vector_file(key[0].path))
        return sorted({ref.path.name for ref, fields in touched if self._differs(ref, fields)})

    def _differs(self, ref: VectorRef, fields: tuple[str, ...]) -> bool:
        before = self.layers[ref, fields].features
        try:
            now = read_features(ref, fields, self._host)
        except InputError:  # the file is partly written or was deleted
            return True
        # Compared as text, since NaN differs from itself.
        return list(now.wkb) != list(before.wkb) or repr(now.columns) != repr(before.columns)

    def read_features(self, ref: VectorRef, fields: Sequence[str]) -> Features:
        return self.layer(ref, fields).features

    def progress(self, *arguments: Any, **keywords: Any) -> None:
        self._host.progress(*arguments, **keywords)

    def is_cancelled(self) -> bool:
        return self._host.is_cancelled()


def label_dates(recipe: Recipe, features: Features) -> LabelDates | None:
    """Return a site's own dates, if it has any and a layer has the fields that they came from."""
    dates = next(filter(None, (block.label_dates() for block in recipe.imagery)), None)
    return dates if dates and set(dates.fields) <= set(features.fields) else None


class NearbyHost(SiteHost):
    """A site's host. Once its imagery is open, it gives only the labels that may touch that."""

    def __init__(self, cache: LayerCache, recipe: Recipe, opened: OpenImagery | None) -> None:
        super().__init__(cache)
        self._cache, self._recipe, self._opened = cache, recipe, opened

    def read_features(self, ref: VectorRef, fields: Sequence[str]) -> Features:
        layer, recipe = self._cache.layer(ref, fields), self._recipe
        blocks = recipe.label_blocks.values()
        vectors = (block for block in blocks if isinstance(block, VectorLabels))
        uses = [(i.crs, i.buffer) for block in vectors for i in block.layers if i.ref == ref]
        is_annotated_area = not fields and any(block.annotated_area == ref for block in blocks)
        uses += [(None, None)] * is_annotated_area
        is_region = recipe.region and recipe.region.polygons == ref
        if self._opened is None or is_region or not (uses and layer.features.wkb):
            return replace(layer.features, from_file=False)
        near = np.unique(np.concatenate([self._rows_near(layer, self._opened, *u) for u in uses]))
        own = self._in_site_dates(layer, ref, near)
        if is_annotated_area or len(own) == len(near):
            return layer.take(own)
        others = np.setdiff1d(near, own)
        return replace(layer.take(np.append(others, own)), of_other_dates=range(len(others)))

    def _in_site_dates(self, layer: CachedLayer, ref: VectorRef, rows: Array) -> Array:
        """Return the rows of the site's dates. The nearest in time come last, and so on top.

        Of a place that was surveyed several times, only the nearest survey counts.
        """
        dates = label_dates(self._recipe, layer.features)
        if dates is None:
            return rows
        columns = self._cache.layer(ref, dates.fields).features.columns
        values = ({field: columns[field][row] for field in dates.fields} for row in rows)
        distances = zip(rows, map(dates.distance, values), strict=True)
        ranked = sorted((-days, row) for row, days in distances if days is not None)
        wkb = layer.features.wkb
        nearest = {wkb[row]: rank for rank, row in ranked}
        return np.array([row for rank, row in ranked if rank == nearest[wkb[row]]], int)

    def _rows_near(
        self, layer: CachedLayer, opened: OpenImagery, override: str | None, buffer: Buffer | None
    ) -> Array:
        grid, recipe = opened.grid, self._recipe
        source = geometry.layer_crs(layer.features, override, "labels")
        margin = MARGIN_PIXELS + BEND_MARGIN * max(grid.window.shape)
        margin += recipe.task_class.label_requirements(recipe.options).point_box or 0
        shifts = (
            b.shift_distance for b in recipe.label_blocks.values() if isinstance(b, VectorLabels)
        )
        if metres := layer.widest(buffer) + max(shifts, default=0):
            margin += metres / min(crs.pixel_metres(grid, (0, 0)))
        ring = grid.to_world(OUTLINE * np.add((grid.width, grid.height), 2 * margin) - margin)
        ring = opened.transforms.label_transformer(source, grid).backward(ring)
        in_degrees = crs.is_in_degrees(source)
        # Around a pole, the ring does not enclose the grid.
        if not np.isfinite(ring).all() or (in_degrees and np.ptp(ring[:, 0]) > 180):
            return np.arange(len(layer.features.wkb))
        boxes = np.r_[ring.min(axis=0), ring.max(axis=0)] + TURNS[: 3 if in_degrees else 1]
        return np.asarray(layer.tree.query(shapely.box(*boxes.T))[1])
