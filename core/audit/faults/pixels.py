"""Suspect features, and suspect regions between them, from the probabilities of pixels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import shapely

from ...collection.sites import Site
from ...evaluation.objects import MIN_PATCH_SHARE, MIN_SHARE
from ...evaluation.predictions import ShapePredictions
from ...grid import Array, Floats
from ...importing.values import trace
from ...labels.classes import BACKGROUND
from ...raster import features
from ...vector.geometry import explode, object_array
from .comparison import Comparison, PatchView
from .confidence import MIN_SCORE, Confidence
from .edges import EdgeModel, measure_contrasts
from .objects import unlabelled_objects
from .outlines import largest_polygon, thick_parts, tidy
from .ranking import Typical, score_region, score_spurious
from .suspect import Suspect

MIN_FEATURE_DOUBT = 0.25  # a feature is not suspect with less, however poor its edges
MIN_PIXEL_DOUBT = 0.55  # of the pixels of a region
RADIUS = 0.22  # of a typical feature's width: a region's parts that are thinner are misalignment
MIN_RADIUS = 0.75  # pixels


class PixelFaults:
    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._ground = comparison, comparison.ground
        self._class_ids, self.labels = comparison.class_ids, comparison.labels
        classes, self._features = comparison.measure_labels()
        self.judged_patches = classes.patches
        self.confidence = Confidence(classes.means.diagonal(), classes.pixels > 0)
        self._shapes = {site: labels.shapes for site, labels in self.labels.items()}

    def suspects(self) -> Iterator[Suspect]:
        comparison, predictions = self._comparison, self._comparison.predictions
        contrasts = self._contrasts(self._shapes)
        edges = {n: EdgeModel.fit(own) for n, own in self._by_class(contrasts).items()}
        for site in self.labels:
            yield from self._doubted_features(site, contrasts[site], edges)
        if self._ground.task.has_objects and isinstance(predictions, ShapePredictions):
            yield from unlabelled_objects(predictions, comparison)
        else:
            yield from self._doubted_regions(edges)

    @cached_property
    def _typical(self) -> dict[int, Typical]:
        return {n: Typical.of(shapes) for n, shapes in self._by_class(self._shapes).items()}

    def _by_class(self, values: Mapping[Site, Array]) -> dict[int, Array]:
        """Regroup a value of each feature from sites to classes."""
        class_ids = np.concatenate([self.labels[site].class_ids for site in values])
        joined = np.concatenate(list(values.values()))
        return {class_id: joined[class_ids == class_id] for class_id in self._class_ids}

    def _contrasts(self, shapes: Mapping[Site, Array]) -> dict[Site, Floats]:
        width = min(self._typical[n].width for n in self._class_ids if n != BACKGROUND)
        return measure_contrasts(self._ground, shapes, width, self._comparison.host)

    def _doubted_features(
        self, site: Site, contrasts: Floats, edges: Mapping[int, EdgeModel]
    ) -> Iterator[Suspect]:
        """Yield the features that the model takes for background, or for another class."""
        labels, totals = self.labels[site], self._features[site]
        enough = np.minimum(
            MIN_SHARE * shapely.area(labels.shapes), MIN_PATCH_SHARE * self._ground.size**2
        )
        rows = np.flatnonzero((labels.class_ids > BACKGROUND) & (totals.pixels >= enough.clip(1)))
        positions = self._comparison.positions(labels.class_ids[rows])
        doubts, others = self.confidence.doubt(totals.means[rows], positions)
        for row, doubt, other in zip(rows.tolist(), doubts.tolist(), others, strict=True):
            present, suggested, score = int(labels.class_ids[row]), self._class_ids[other], doubt
            if suggested == BACKGROUND and doubt > MIN_FEATURE_DOUBT:
                score = score_spurious(doubt, contrasts[row], edges[present])
            if score > MIN_SCORE:
                yield Suspect(site, labels.shapes[row], score, [present], [suggested], row)

    def _doubted_regions(self, edges: Mapping[int, EdgeModel]) -> Iterator[Suspect]:
        """Yield the regions outside all features that the model takes for another class."""
        candidates = {site: list[Suspect]() for site in self.labels}
        pieces, judged = self._trace_disagreement()
        for (site, present, suggested), own in pieces.items():
            self._comparison.host.stop_if_cancelled()
            radius = max(RADIUS * self._typical[suggested].width, MIN_RADIUS)
            regions = thick_parts(explode(object_array([shapely.union_all(own)]))[0], radius)
            candidates[site] += [Suspect(site, r, 0, [present], [suggested]) for r in regions]
        shapes = {site: object_array([c.shape for c in own]) for site, own in candidates.items()}
        contrasts = self._contrasts(shapes)
        for site, totals in self._comparison.measure(shapes).items():
            class_ids = np.array([c.present[0] for c in candidates[site]], int)
            doubts, _ = self.confidence.doubt(totals.means, self._comparison.positions(class_ids))
            measured = zip(candidates[site], doubts, contrasts[site], strict=True)
            for region, doubt, contrast in measured:
                (suggested,) = region.suggested
                typical = self._typical[suggested]
                score = score_region(region.shape, doubt, contrast, edges[suggested], typical)
                if score > MIN_SCORE and (outline := self._outline(region, judged[site])).area:
                    yield region._replace(shape=outline, score=score)

    def _trace_disagreement(
        self,
    ) -> tuple[dict[tuple[Site, int, int], list[Any]], dict[Site, shapely.STRtree]]:
        """Return the pieces of regions by site, label and prediction, and the judged ground."""
        count, to_site = len(self._class_ids), self._ground.to_site

        def trace_patch(index: int, view: PatchView) -> tuple[list[tuple[Any, int]], Any]:
            is_free = view.judged
            if self.labels[self._ground.patches[index].site].has_features:
                is_free = is_free & (view.labels == BACKGROUND)
            present, codes = view.labels[is_free], np.zeros(is_free.shape, np.int32)
            doubts, others = self.confidence.doubt(view.probabilities[:, is_free].T, present)
            codes[is_free] = np.where(doubts > MIN_PIXEL_DOUBT, present * count + others, 0)
            differs = codes > 0
            outlines = features.shapes(codes, differs) if differs.any() else []
            found = [(to_site(index, shapely.geometry.shape(o)), int(n)) for o, n in outlines]
            return found, to_site(index, trace(view.judged))

        pieces, judged = defaultdict(list), defaultdict(list)
        for site, _, (found, ground) in self._comparison.map_patches(trace_patch):
            judged[site].append(ground)
            for shape, code in found:
                present, suggested = (self._class_ids[n] for n in divmod(code, count))
                pieces[site, present, suggested].append(shape)
        return pieces, {site: shapely.STRtree(own) for site, own in judged.items()}

    def _outline(self, region: Suspect, judged: shapely.STRtree) -> Any:
        """Return a region as a box, or as one polygon on judged ground that overlaps no label."""
        task, labels = self._ground.task, self.labels[region.site]
        shape = tidy(region.shape, as_rectangle=self._typical[region.suggested[0]].is_rectangular)
        ground = shapely.union_all(judged.geometries[judged.query(shape)])
        if not ground.covers(shape):
            shape = largest_polygon(shape & ground).simplify(0)
        if task.has_objects and not task.has_object_masks:
            return shape.envelope
        near = labels.tree.query(shape, "intersects")
        taken = shapely.union_all(labels.shapes[near[labels.class_ids[near] != BACKGROUND]])
        return largest_polygon(shape - taken)
