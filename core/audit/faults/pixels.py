"""Suspect features, and suspect regions between them, from the probabilities of pixels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import shapely

from ...collection.sites import Site
from ...evaluation.objects import MIN_PATCH_SHARE, MIN_SHARE
from ...evaluation.predictions import ShapePredictions
from ...importing.values import trace
from ...labels.classes import BACKGROUND
from ...raster import features
from ...vector.geometry import explode, object_array
from .comparison import Comparison, PatchView
from .confidence import MIN_DOUBT, Confidence
from .objects import unlabelled_objects
from .outlines import are_rectangular, largest_polygon, thick_parts, tidy, widths
from .suspect import Suspect

WIDTH_WITHOUT_FEATURES = 10  # pixels
RADIUS = 0.15  # of a typical feature's width: a region's parts that are thinner are misalignment
MIN_RADIUS = 0.75  # pixels


class Typical(NamedTuple):
    """What the features of a class are like."""

    width: float = WIDTH_WITHOUT_FEATURES  # in pixels
    is_rectangular: bool = False


class PixelFaults:
    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._ground = comparison, comparison.ground
        self._class_ids, self.labels = comparison.class_ids, comparison.labels
        classes, self._features = comparison.measure_labels()
        self.judged_patches = classes.patches
        self.confidence = Confidence(classes.means.diagonal(), classes.pixels > 0)
        self._typical = {class_id: self._describe(class_id) for class_id in self._class_ids}

    def suspects(self) -> Iterator[Suspect]:
        for site in self._features:
            yield from self._doubted_features(site)
        predictions = self._comparison.predictions
        if self._ground.task.has_objects and isinstance(predictions, ShapePredictions):
            yield from unlabelled_objects(predictions, self._comparison)
        else:
            yield from self._doubted_regions()

    def _describe(self, class_id: int) -> Typical:
        sites = self.labels.values()
        shapes = np.concatenate([labels.shapes[labels.class_ids == class_id] for labels in sites])
        shapes = shapes[shapely.area(shapes) > 0]
        if not len(shapes):
            return Typical()
        return Typical(float(np.median(widths(shapes))), are_rectangular(shapes))

    def _doubted_features(self, site: Site) -> Iterator[Suspect]:
        """Yield the features that the model takes for background, or for another class."""
        labels, totals = self.labels[site], self._features[site]
        enough = np.minimum(
            MIN_SHARE * shapely.area(labels.shapes), MIN_PATCH_SHARE * self._ground.size**2
        )
        rows = np.flatnonzero((labels.class_ids > BACKGROUND) & (totals.pixels >= enough.clip(1)))
        present = self._comparison.positions(labels.class_ids[rows])
        doubts, others = self.confidence.doubt(totals.means[rows], present)
        for row, doubt, other in zip(rows.tolist(), doubts.tolist(), others, strict=True):
            if doubt > MIN_DOUBT:
                classes = [int(labels.class_ids[row])], [self._class_ids[other]]
                yield Suspect(site, labels.shapes[row], doubt, *classes, row)

    def _doubted_regions(self) -> Iterator[Suspect]:
        """Yield the regions outside all features that the model takes for another class."""
        candidates = {site: list[Suspect]() for site in self._features}
        pieces, judged = self._trace_disagreement()
        for (site, present, suggested), own in pieces.items():
            self._comparison.host.stop_if_cancelled()
            radius = max(RADIUS * self._typical[suggested].width, MIN_RADIUS)
            regions = thick_parts(explode(object_array([shapely.union_all(own)]))[0], radius)
            candidates[site] += [Suspect(site, r, 0, [present], [suggested]) for r in regions]
        shapes = {site: object_array([c.shape for c in own]) for site, own in candidates.items()}
        for site, totals in self._comparison.measure(shapes).items():
            class_ids = np.array([c.present[0] for c in candidates[site]], int)
            doubts, _ = self.confidence.doubt(totals.means, self._comparison.positions(class_ids))
            for candidate, doubt in zip(candidates[site], doubts.tolist(), strict=True):
                width = self._typical[candidate.suggested[0]].width
                score = doubt * min(candidate.shape.area / width**2 * 2, 1) ** 0.25
                if score > MIN_DOUBT and (outline := self._outline(candidate, judged[site])).area:
                    yield candidate._replace(shape=outline, score=score)

    def _trace_disagreement(
        self,
    ) -> tuple[dict[tuple[Site, int, int], list[Any]], dict[Site, shapely.STRtree]]:
        """Return the pieces of regions by site, label and prediction, and the judged ground."""
        count, to_site = len(self._class_ids), self._ground.to_site

        def trace_patch(index: int, view: PatchView) -> tuple[list[tuple[Any, int]], Any]:
            likeliest = self.confidence.likeliest(view.probabilities)
            differs = view.judged & (likeliest != view.labels)
            differs &= self.confidence.is_judged[view.labels]
            if self.labels[self._ground.patches[index].site].has_features:
                differs &= view.labels == BACKGROUND
            codes = (view.labels * count + likeliest).astype(np.int32)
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
