"""The labels of all sites: one class table, and what becomes of a site without labels."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rasterio import Affine

from .. import crs
from ..cut.pinning import pin_class_ids
from ..cut.plan import DatasetPlan, OpenImagery
from ..dataset.header import ClassRecord
from ..errors import EmptyError, error_subject
from ..grid import Window
from ..labels.label_set import LabelSet
from ..labels.reading import LabelSets, read_label_sets
from ..labels.settings import UNDER_FEATURES, RasterLabels
from ..labels.vector_labels import VectorLabelSet
from ..raster.features import geometry_mask
from ..raster.sampling import may_miss_pixels
from ..recipe import Recipe
from ..remedies import remedy
from ..report import Reason, Report
from .layers import LayerCache, NearbyFeatures, NearbyHost, label_dates
from .site_job import SiteJob, for_each_site

# These are counted once for a whole layer, and not for each site.
LAYER_REASONS = Reason.FEATURES_WITHOUT_GEOMETRY, Reason.FEATURES_UNPROJECTABLE
NO_LABELS = (
    "No label lies on it, so it may not have been labelled. To use it as background, put it in "
    "the annotated area, or set "
    + remedy(cli="allow_empty.", algorithm="ALLOW_EMPTY.", dock="'Accept an empty result'.")
)
TOO_SMALL = (
    "It is smaller or narrower than a pixel, so no label can be drawn in it. Give such plots as "
    "points, with a size."
)


def share_classes(
    recipe: Recipe,
    sites: Sequence[SiteJob],
    earlier: Mapping[str, dict[str, Any]],
    cache: LayerCache,
    report: Report,
) -> dict[str, dict[str, Any]]:
    """Read the label layers, and give all sites one class table. Return it, by label block.

    The classes in `earlier` keep their IDs.
    """
    opened = {site: site.opened for site in sites if site.opened and not site.error}
    recipe = pin_class_ids(recipe, {key: ClassRecord(table) for key, table in earlier.items()})
    # A layer's classes do not depend on the imagery, so one pixel is enough to number them.
    context = _detached(typical_imagery(sites)).label_context(recipe, cache)
    context = replace(context, grid=context.grid.crop(Window.from_shape((1, 1))), area=None)
    with error_subject("labels"):
        label_sets = read_label_sets(recipe.label_blocks, context, allow_empty=True)
    for (ref, _), layer in list(cache.layers.items()):  # only this thread may read their dates
        if dates := label_dates(next(iter(opened)).recipe, layer.features):
            cache.layer(ref, dates.fields)
    if any(isinstance(b, RasterLabels) and not b.classes for b in recipe.label_blocks.values()):
        peers = [*label_sets.values(), *_scan_rasters(recipe, opened, cache)]
        for labels in label_sets.values():
            labels.assign_classes(peers)
    _drop_empty_warnings(label_sets, context.report)
    for reason in context.report.counts.keys() & LAYER_REASONS:
        report.add(reason, context.report.counts[reason], context.report.examples[reason])
    for warning in context.report.warnings:
        report.warn(warning)

    tables = {key: labels.table for key, labels in label_sets.items() if labels.table.class_map}
    for site in opened if tables else ():
        blocks: dict[str, Any] = site.recipe.label_blocks
        blocks |= {key: replace(blocks[key], class_ids=t.class_map) for key, t in tables.items()}
        site.recipe = site.recipe.with_label_blocks(blocks)
    return {
        **earlier,
        **{key: {"ids": t.ids, "class_map": t.class_map} for key, t in tables.items()},
    }


def typical_imagery(sites: Sequence[SiteJob]) -> OpenImagery:
    """Return the imagery of a site in the commonest CRS that is tied to the Earth, if any is."""
    opened = [site.opened for site in sites if site.opened and not site.error]
    counts = Counter(item.grid.crs for item in opened)
    return max(opened, key=lambda item: (crs.is_on_earth(item.grid.crs), counts[item.grid.crs]))


def _detached(opened: OpenImagery) -> OpenImagery:
    """Return a copy that reads labels without adding to the site's report."""
    return opened._replace(report=Report())


def _scan_rasters(
    recipe: Recipe, opened: Mapping[SiteJob, OpenImagery], cache: LayerCache
) -> list[LabelSet[Any]]:
    """Return each site's labels. A raster's classes are the values that lie under the imagery."""
    found: dict[SiteJob, LabelSets] = {}

    def scan(site: SiteJob) -> None:
        host = NearbyHost(cache, recipe, opened[site])
        context = _detached(opened[site]).label_context(recipe, host)
        found[site] = read_label_sets(recipe.label_blocks, context, allow_empty=True)

    for_each_site(scan, list(opened), cache, "sites scanned")
    return [labels for site in opened for labels in found.get(site, {}).values()]


def _drop_empty_warnings(label_sets: LabelSets, report: Report) -> None:
    """Remove the warnings that labels miss the imagery, which say nothing about other sites."""
    prefixes = {(labels.explain_empty() or "\n").split("\n")[0] for labels in label_sets.values()}
    report.warnings[:] = [text for text in report.warnings if text.split("\n")[0] not in prefixes]


def has_labels(plan: DatasetPlan) -> bool:
    """Return whether a label raster, or a feature of its dates and any class, lies on a site."""
    return any(
        any(not layer.is_withheld[layer.index].all() for layer in labels.layers)
        if isinstance(labels, VectorLabelSet)
        else not labels.explain_empty()
        for labels in plan.labels.values()
    )


def require_annotated(plan: DatasetPlan, *, allow_empty: bool) -> None:
    """Raise for a site whose patches would have unknown targets, or might be wrong as background.

    A polygon or point is a place that the user chose, so without labels it is background. A file
    without any is as likely not to have been labelled yet.
    """
    _drop_empty_warnings(plan.labels, plan.report)
    label_sets, site = plan.labels.values(), plan.recipe.site
    for labels in label_sets:
        try:
            labels.check_annotated_area()
        except EmptyError:
            raise EmptyError("It lies outside the annotated area.") from None
    if label_sets and _misses_all_pixels(plan):
        raise EmptyError(TOO_SMALL)
    if not label_sets or has_labels(plan):
        return
    if not all(map(_has_background, label_sets)):
        raise EmptyError("No label lies on it.")
    is_chosen = (site and site.feature) or any(labels.annotated_area for labels in label_sets)
    if not (is_chosen or allow_empty):
        raise EmptyError(NO_LABELS)


def _misses_all_pixels(plan: DatasetPlan) -> bool:
    """Return whether a site is a polygon that holds no pixel's centre, so that all are unknown."""
    polygons = plan.area.in_pixels(plan.grid) if plan.area and plan.area.site else None
    if polygons is None or not may_miss_pixels(polygons[0], 1):
        return False
    return not geometry_mask(polygons, plan.grid.window.shape, Affine.identity(), invert=True).any()


def _has_background(labels: LabelSet[Any]) -> bool:
    """Return whether the ground between features has a known target."""
    is_known = not math.isnan(labels.context.requirements.background)
    is_vector = isinstance(labels, VectorLabelSet)
    return is_vector and is_known and labels.settings.annotated_area != UNDER_FEATURES


def explain_no_labels(recipe: Recipe, opened: OpenImagery, cache: LayerCache) -> None:
    """Raise the error that compares the extent of the labels with that of one site."""
    context = _detached(opened).label_context(recipe, cache)
    with error_subject("labels"):
        read_label_sets(recipe.label_blocks, context, allow_empty=False)


def count_unused_features(plans: Sequence[DatasetPlan], cache: LayerCache, report: Report) -> None:
    """Report the features that lie on no site."""
    used: dict[tuple[str, int], set[int]] = {}
    wholes = {}
    for plan in plans:
        for key, labels in plan.labels.items():
            for number, layer in enumerate(getattr(labels, "layers", ())):
                if isinstance(features := layer.features, NearbyFeatures):
                    rows = used.setdefault((key, number), set())
                    rows.update(features.rows[index] for index in layer.index.tolist())
                    wholes[key, number] = labels.settings.layers[number]
    for which, rows in used.items():
        layer = cache.layer(wholes[which].ref, wholes[which].fields)
        present = (row for row, box in enumerate(layer.tree.geometries) if box is not None)
        unused = [row for row in present if row not in rows]
        report.add(Reason.FEATURES_OFF_IMAGERY, len(unused), map(layer.features.describe, unused))
