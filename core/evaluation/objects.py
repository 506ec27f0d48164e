"""The labelled and the predicted objects to compare, and which of them count.

Predictions for single patches are compared patch by patch, as COCO does. Predictions on the map are
compared with whole features, and an object counts if at least half of it lies on scored ground.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import shapely
from rasterio import Affine
from shapely.affinity import translate

from ..collection.sites import Site
from ..errors import DatasetError
from ..grid import Array, Bools, Grid, Window
from ..host import Host
from ..importing.join import frame
from ..importing.values import trace
from ..labels.classes import BACKGROUND
from ..parallel.threads import map_with_progress
from ..raster import features
from ..review.label_snapshot import LabelSnapshot
from ..tasks.base import Overlay
from ..tasks.clipping import to_snapped_pixels
from ..vector.geometry import keep_polygons, object_array, repair
from .ground import Ground
from .label_pieces import join_labels
from .predictions import LayerShapes, Predictions
from .record import PatchRecord

MIN_SHARE = 0.5 - 1e-9  # of an object, that must lie on scored ground
MIN_PATCH_SHARE = 0.5  # a large object counts too if its scored part is this much of a patch
WHOLE = 1 - 1e-6
MIN_REPEATED = 0.9  # of a box, within one of another patch, if nothing links them to a feature


@dataclass
class Item:
    """A labelled or a predicted object, in the pixel coordinates of its site."""

    class_id: int
    shape: Any  # the part that is compared: a box, or the outline of pixels
    patches: Sequence[int]  # those that show it, first the one that it counts in
    counts: bool = True
    is_repeat: bool = False  # it does not count only because it counts in another patch
    score: float = 1
    whole: Any = None  # for an object on the map, all of it
    is_cut: bool = False  # by the edge of the scored ground

    def in_patch(self, window: Window) -> Any:
        """Return all of the object, in a patch's pixel coordinates."""
        return shapely.transform(self.whole or self.shape, lambda xy: xy - (window.col, window.row))


@dataclass
class Group:
    """Objects that can match each other: those of a patch, or of a site."""

    labels: list[Item] = field(default_factory=list)
    predictions: list[Item] = field(default_factory=list)


class Objects:
    """Collects the objects of all patches."""

    def __init__(self, predictions: Predictions, record: PatchRecord, host: Host) -> None:
        self._predictions, self._record, self._host = predictions, record, host
        self._ground = ground = predictions.ground
        self.compares_masks = ground.task.has_object_masks and not predictions.has_only_boxes

    def groups(self) -> list[Group]:
        if isinstance(layer := self._predictions, LayerShapes):
            regions = dict(enumerate(self._map(self._region)))
            return [self._site_group(site, regions, layer) for site in self._ground.by_site]
        groups = list(self._map(self._patch_group))
        for indices in self._ground.by_site.values():
            _mark_repeats(self._ground, {index: groups[index].labels for index in indices})
        return groups

    def _map(self, work: Any) -> Iterator[Any]:
        return map_with_progress(work, range(len(self._ground)), self._host, batch=2)

    def _scored_pixels(self, index: int) -> tuple[Bools, Bools]:
        """Return the known pixels that are scored, and the pixels that belong to the patch."""
        ground, covered = self._ground, self._predictions.covered(index)
        known, belongs = ground.known(index), ground.belongs(index)
        if self._predictions.is_map:
            known &= ~ground.in_earlier_site(index)
        self._record.count_pixels(index, known & belongs, covered)
        return known & self._predictions.scored(covered), belongs

    def _region(self, index: int) -> Any:
        return self._ground.to_site(index, trace(self._scored_pixels(index)[0]))

    def _stored_objects(self, index: int) -> Sequence[tuple[int, Any]]:
        """Return the class and the shape of a patch's labels, in its own pixels."""
        patch = self._ground.patches[index]
        objects = patch.objects()
        if not self.compares_masks:
            return Overlay.from_boxes(
                (n, x, y, x + w, y + h) for n, x, y, w, h, *_ in objects.rows
            ).shapes
        with patch.site.named_errors():
            return self._ground.task.overlay(patch.manifest, patch.entry, objects).shapes

    def _patch_group(self, index: int) -> Group:
        (scored, belongs), to_site = self._scored_pixels(index), self._ground.to_site
        region, outline, group = trace(scored), frame(self._ground.grid(index)), Group()
        judged = trace(self._predictions.scored(self._predictions.covered(index)))
        for class_id, shape in self._stored_objects(index):
            counts = (shape & judged).area >= MIN_SHARE * shape.area
            group.labels.append(Item(class_id, to_site(index, shape), [index], counts))
        for value, shape, score in self._predictions.objects(index):
            inside = shape & outline
            if value == BACKGROUND or not inside.area:
                continue
            is_known = (inside & region).area >= MIN_SHARE * inside.area
            col, row = np.clip(inside.centroid.coords[0], 0, self._ground.size - 1).astype(int)
            form = to_site(index, _pixel_outline(inside) if self.compares_masks else shape.envelope)
            counts, is_repeat = is_known and belongs[row, col], is_known and not belongs[row, col]
            group.predictions.append(Item(int(value), form, [index], counts, is_repeat, score))
        return group

    def _site_group(self, site: Site, regions: dict[int, Any], layer: LayerShapes) -> Group:
        indices = np.array(self._ground.by_site[site])
        tree, group = shapely.STRtree([regions[index] for index in indices]), Group()
        all_touched = bool(site.manifest.target.labels.get("all_touched"))
        snapshot = _open_snapshot(site, self._ground.site_grid(site))

        def item(class_id: int, whole: Any, *, all_touched: bool = False) -> Item:
            self._host.stop_if_cancelled()
            hits = np.sort(tree.query(whole, "intersects"))
            parts = keep_polygons(shapely.intersection(tree.geometries[hits], whole))
            areas = shapely.area(parts)
            ranked = np.argsort(-areas, kind="stable")[: np.count_nonzero(areas)]
            is_in_one = areas.max(initial=0) >= WHOLE * whole.area
            if snapshot is None:  # then the labels lack their slivers too
                parts = _without_slivers(parts, site)
            visible = whole if is_in_one else shapely.union_all(parts)
            enough = min(MIN_SHARE * whole.area, MIN_PATCH_SHARE * self._ground.size**2)
            is_cut, counts = visible.area < WHOLE * whole.area, visible.area >= enough > 0
            if self.compares_masks:
                visible = _pixel_outline(visible, all_touched=all_touched)
            else:
                visible, whole = visible.envelope, whole.envelope
            patches = indices[hits[ranked]].tolist()
            return Item(class_id, visible, patches, counts, whole=whole, is_cut=is_cut)

        for class_id, whole, is_labelled in self._whole_labels(site, snapshot, layer):
            group.labels.append(label := item(class_id, whole, all_touched=all_touched))
            label.counts &= is_labelled
        near = object_array([*tree.geometries, *(label.whole for label in group.labels)])
        for value, whole, score in layer.in_site(site, near):
            if value != BACKGROUND:
                group.predictions.append(prediction := item(int(value), whole))
                prediction.score = score
        return group

    def _whole_labels(
        self, site: Site, snapshot: LabelSnapshot | None, layer: LayerShapes
    ) -> Iterator[tuple[int, Any, bool]]:
        """Yield the class and shape of each whole feature, and whether it is a patch's label."""
        grid, indices = self._ground.site_grid(site), self._ground.by_site[site]
        if snapshot is None:
            pieces = {index: self._stored_objects(index) for index in indices}
            joined = join_labels(site, pieces, layer, self._host, are_boxes=not self.compares_masks)
            yield from ((class_id, shape, True) for class_id, shape in joined)
            return
        stored = [self._ground.patches[index].objects() for index in indices]
        labelled = {link[0] - 1 for objects in stored for link in objects.links}
        rows = sorted(labelled | {link[0] - 1 for objects in stored for link in objects.left_out})
        shapes = shapely.transform(snapshot.repaired[rows], lambda xy: to_snapped_pixels(xy, grid))
        for row, shape in zip(rows, repair(shapes), strict=True):
            yield site.class_id(int(snapshot.values[row])), shape, row in labelled


def _open_snapshot(site: Site, grid: Grid) -> LabelSnapshot | None:
    with suppress(KeyError, DatasetError):
        return None if site.manifest.is_legacy else LabelSnapshot(site.manifest, grid, "labels")
    return None


def _without_slivers(parts: Array, site: Site) -> Array:
    """Return an object's parts without those that the dataset leaves out, unless that is all."""
    options, bounds = site.manifest.options, shapely.bounds(parts)
    is_wide = (bounds[:, 2:] - bounds[:, :2]).min(axis=1) >= options.get("min_box_pixels", 0)
    is_kept = is_wide & (shapely.area(parts) >= options.get("min_area", 0))
    return parts[is_kept] if is_kept.any() else parts


def _mark_repeats(ground: Ground, by_patch: dict[int, list[Item]]) -> None:
    """Let a label that overlapping patches show count only where most of it is visible."""
    items, feature_rows = list[Item](), list[int | None]()
    for index, labels in by_patch.items():
        links = ground.patches[index].objects().links
        items += labels
        feature_rows += [link[0] for link in links] or [None] * len(labels)
    shapes = object_array([item.shape for item in items])
    neighbours = defaultdict(list)
    for first, second in shapely.STRtree(shapes).query(shapes).T.tolist():
        is_alike = (feature_rows[first], items[first].class_id) == (
            feature_rows[second],
            items[second].class_id,
        )
        if is_alike and items[first].patches != items[second].patches:
            neighbours[first].append(second)
    counted: set[int] = set()
    for number in np.argsort(-shapely.area(shapes).round(2), kind="stable").tolist():
        item, others = items[number], [n for n in neighbours[number] if n in counted]
        shared = shapely.area(shapely.intersection(shapes[others], item.shape))
        least = MIN_REPEATED if feature_rows[number] is None else 1 - WHOLE
        if item.counts and (shared > least * item.shape.area).any():
            item.counts, item.is_repeat = False, True
        elif item.counts:
            counted.add(number)


def _pixel_outline(shape: Any, *, all_touched: bool = False) -> Any:
    """Return the outline of the pixels that a shape covers, so that IoU is that of masks."""
    if not shape.area:
        return shapely.Polygon()
    shape, bounds = keep_polygons(object_array([shape]))[0], np.array(shape.bounds)
    (left, top), (right, bottom) = np.floor(bounds[:2]).astype(int), np.ceil(bounds[2:]).astype(int)
    corner = Affine.translation(left, top)
    mask = features.geometry_mask(
        [shape], (bottom - top, right - left), corner, all_touched, invert=True
    )
    return translate(trace(mask), left, top)
