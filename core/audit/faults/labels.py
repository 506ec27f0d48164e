"""A site's label features, whole and on the imagery."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import shapely

from ...collection.sites import Site
from ...errors import DatasetError
from ...evaluation.ground import Ground
from ...grid import Array
from ...host import Host
from ...importing.join import join_pieces
from ...importing.values import Annotation
from ...labels.classes import BACKGROUND
from ...review.label_snapshot import LabelSnapshot
from ...splits.features import vector_label_keys
from ...tasks.base import Overlay
from ...vector.geometry import object_array, repair
from ...vector.shift import GroundShift

UNKNOWN = -1  # the class ID of a feature that marks unknown ground


class Feature(NamedTuple):
    shape: Any  # in the CRS of the site
    class_id: int
    layer: str | None = None
    source_id: int | None = None


class SiteLabels:
    """The features of a site in drawing order. A site that has only masks has none."""

    def __init__(self, site: Site, ground: Ground, shift: GroundShift, host: Host) -> None:
        """`shift` brings the labels onto the imagery, from where the dataset has them."""
        self.grid, snapshot = ground.site_grid(site), _open_snapshot(site, ground)
        self._found_shift, self._applied_shift = shift, GroundShift(self.grid)
        self.has_features = bool(snapshot) or ground.task.has_objects
        self.features: Sequence[Feature] = ()
        if snapshot:
            self.features = _source_features(snapshot, site, ground)
            self._applied_shift = snapshot.shift
        elif ground.task.has_objects:
            self.features = _joined_objects(site, ground, host)
        shapes = shift.apply_to_shapes(object_array([item.shape for item in self.features]))
        self.shapes = repair(shapely.transform(shapes, self.grid.to_pixels))
        self.class_ids = np.array([item.class_id for item in self.features], int)
        self.tree = shapely.STRtree(self.shapes)
        self._layers = Counter((item.class_id, item.layer) for item in self.features).most_common()

    def layer_of(self, class_id: int) -> str | None:
        """Return the layer that has the most features of a class."""
        return next((layer for (n, layer), _ in self._layers if n == class_id), None)

    def in_layer(self, feature: Feature) -> Any:
        """Return a feature's shape as its layer has it."""
        return self._applied_shift.inverse.apply_to_shapes(object_array([feature.shape]))[0]

    def to_layer(self, shape: Any) -> Any:
        """Move a shape from the imagery's pixels to where the label layer would have it."""
        shapes: Array = shapely.transform(object_array([shape]), self.grid.to_world)
        for shift in (self._found_shift, self._applied_shift):
            shapes = shift.inverse.apply_to_shapes(shapes)
        return shapes[0]


def _open_snapshot(site: Site, ground: Ground) -> LabelSnapshot | None:
    """Return the features that the targets show. Those of two dates show no change."""
    with suppress(DatasetError):  # the check of the features reports it
        if "labels" in vector_label_keys(site.manifest):
            return LabelSnapshot(site.manifest, ground.site_grid(site), "labels")
    return None


def _source_features(snapshot: LabelSnapshot, site: Site, ground: Ground) -> list[Feature]:
    """Return one feature for each of the source layers', which may have several rows."""
    parts = defaultdict[tuple[int, str, int | None, int | None], list[Any]](list)
    for row, value in enumerate(snapshot.values.tolist()):
        layer, source_id = snapshot.source(row)
        unsaved_row = row if source_id is None else None
        key = _class_id(value, site, ground), layer, source_id, unsaved_row
        parts[key].append(snapshot.repaired[row])
    return [
        Feature(shapes[0] if len(shapes) == 1 else shapely.union_all(shapes), *key[:3])
        for key, shapes in parts.items()
    ]


def _class_id(value: float, site: Site, ground: Ground) -> int:
    if math.isnan(value) or value == site.manifest.ignore_index:
        return UNKNOWN
    if value == BACKGROUND:
        return BACKGROUND
    class_id = max(ground.classes) if ground.task.detects_change else site.class_id(int(value))
    return class_id if class_id in ground.classes else UNKNOWN


def _joined_objects(site: Site, ground: Ground, host: Host) -> list[Feature]:
    """Return whole objects from their pieces in the patches."""
    tiles, are_boxes = [], not ground.task.has_object_masks
    for index in ground.by_site[site]:
        patch = ground.patches[index]
        with site.named_errors():
            overlay: Overlay = ground.task.overlay(patch.manifest, patch.entry, patch.objects())
        pieces = [Annotation(str(n), shape, None, are_boxes) for n, shape in overlay.shapes]
        tiles.append((ground.grid(index), pieces))
    joined = join_pieces(tiles, ground.site_grid(site).crs, host)
    return [Feature(item.shape, int(item.label)) for item, _ in joined]
