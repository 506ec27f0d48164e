"""Planning a recipe with `sites`: opening each site, and choosing what to do with its folder.

Nothing is written. `listing` is the content of collection.json.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median_high

from ..cut.changes import changed_inputs, fits_update
from ..cut.fingerprints import new_manifest
from ..cut.generate import PreparedRun, require_readable_by_workers
from ..cut.inputs import InputFiles
from ..cut.pinning import pin_stac_layers
from ..cut.plan import OUTSIDE_AREA, DatasetPlan, finish_plan, open_area_and_imagery
from ..cut.planning import can_update, plan_run
from ..cut.recorded_transform import read_transform
from ..cut.splitting import read_split_polygons
from ..dataset.collection_manifest import CollectionManifest, JobRecord
from ..dataset.decisions import REVIEW_NAME, Decisions
from ..dataset.manifest import COLLECTION_NAME, MANIFEST_NAME, Manifest
from ..errors import DatasetError, EmptyError, InputError, error_subject
from ..grid import Grid
from ..host import Host
from ..recipe import FORCED_UPDATE, OVERWRITE, RESUME, UPDATES, Recipe
from ..remedies import join_messages
from ..report import Report
from ..sources.area import read_area
from ..vector.polygons import PolygonLayer
from ..vector.transform_context import TransformContext
from . import bands, labels
from .layers import LayerCache, NearbyHost
from .outlines import grid_outline
from .site_job import SITES_FOLDER, SiteJob, for_each_site, readable_manifest
from .site_list import list_sites
from .summary import failure_lines

SAMPLED_SITES = 24  # about how many are opened to fit the patch size


@dataclass(frozen=True)
class CollectionPlan:
    """A job whose sites are all planned, or have failed."""

    recipe: Recipe
    host: Host
    if_exists: str
    sites: list[SiteJob]
    old: CollectionManifest | None  # what the folder holds
    job: JobRecord  # what the sites share
    layers: LayerCache
    split_polygons: PolygonLayer | None
    report: Report  # of the whole job; each site has its own too

    @property
    def site_plans(self) -> list[DatasetPlan]:
        return [site.run.plan for site in self.sites if site.run and not site.error]


def plan_sites(recipe: Recipe, host: Host, if_exists: str | None) -> CollectionPlan:
    """Plan a job. If `if_exists` is None, plan a fresh build, whatever the folder holds."""
    old = load_listing(recipe) if if_exists else None
    earlier = old.job if old and old.job else JobRecord()
    pinned = JobRecord() if if_exists == OVERWRITE else earlier
    cache, report = LayerCache(host), Report()
    _cache_area(recipe, cache, report)
    split_polygons = read_split_polygons(recipe.split, cache, report)
    sites = list_sites(recipe, earlier.keys, cache, report)
    for site in sites if old else ():
        _load_old(site)
        if site.old and if_exists != OVERWRITE:
            site.recipe = pin_stac_layers(_with_recorded_transform(site.recipe, site.old), site.old)
    open_site = partial(_open_site, cache=cache)
    for_each_site(open_site, sites, host, "sites opened")
    require_a_site(sites)
    bands.match_bands(sites, open_site, host)
    stretch = bands.share_stretch(recipe, sites, pinned.stretch, host)
    require_a_site(sites)
    bands.share_nodata(sites, keeps_old=if_exists not in (OVERWRITE, FORCED_UPDATE))
    classes = labels.share_classes(recipe, sites, pinned.classes, cache, report)
    typical = labels.typical_imagery(sites)

    def plan_site(site: SiteJob) -> None:
        site.run = _prepare_site(site, cache, if_exists or RESUME, is_finished=earlier.complete)
        labels.require_annotated(site.run.plan, allow_empty=recipe.allow_empty)

    for_each_site(plan_site, sites, host, "sites planned")
    plans = [site.run.plan for site in sites if site.run]
    if (
        plans
        and recipe.label_blocks
        and not (recipe.allow_empty or any(map(labels.has_labels, plans)))
    ):
        labels.explain_no_labels(recipe, typical, cache)
    require_a_site(sites)
    require_readable_by_workers(plans[0].recipe.imagery, plans[0].imagery, host)
    labels.count_unused_features(plans, cache, report)
    _warn_of_small_sites(plans, report)
    for site in sites:
        if site.error and site.opened and site.outline is None:
            site.outline = grid_outline(site.opened.grid)
    job = JobRecord(False, {site.name: site.key for site in sites}, stretch, classes, pinned.split)
    return CollectionPlan(
        recipe, host, if_exists or RESUME, sites, old, job, cache, split_polygons, report
    )


def load_listing(recipe: Recipe) -> CollectionManifest | None:
    if not (recipe.folder / COLLECTION_NAME).is_file():
        return None
    listing = CollectionManifest.load(recipe.folder)
    if listing.job is None:
        raise DatasetError(f"{recipe.folder} is a merged collection. Choose a new or empty folder.")
    return listing


def require_a_site(sites: Sequence[SiteJob]) -> None:
    """Raise if all sites have failed. If they have one cause, that is the error."""
    errors = [site.error for site in sites if site.error]
    if len(errors) < len(sites):
        return
    if len(set(map(str, errors))) == 1 and not isinstance(errors[0], EmptyError):
        raise errors[0]
    kinds = {type(error) for error in errors}
    lines = ["No site gives a patch.", *failure_lines(sites)]
    if isinstance(miss := errors[0].__cause__, InputError):  # it compares the extents
        lines.append(f"For {sites[0].name}: " + str(miss))
    message = join_messages("\n  ", lines)
    error = (kinds.pop() if len(kinds) == 1 else InputError)(message)
    error.subject = errors[0].subject
    raise error


def fit_patch_size(recipe: Recipe, host: Host, if_exists: str) -> Recipe:
    """Shrink a recipe's patches to its typical site. An existing collection keeps its size."""
    listing = None if if_exists == OVERWRITE else load_listing(recipe)
    cache, keys = LayerCache(host), listing.job.keys if listing and listing.job else {}
    manifests = (readable_manifest(recipe.folder / SITES_FOLDER / name) for name in keys)
    size = next((manifest.patch_size for manifest in manifests if manifest), None)
    if not size:
        _cache_area(recipe, cache, Report())
        sites = list_sites(recipe, keys, cache, Report())
        sample = sites[:: max(len(sites) // SAMPLED_SITES, 1)]
        for_each_site(partial(_open_site, cache=cache), sample, host, "sites measured")
        grids = [site.opened.grid for site in sample if site.opened]
        if not grids:  # planning says why
            return recipe
        size = min(_typical_side(grids), recipe.sampler.patch_size)
    return replace(recipe, sampler=replace(recipe.sampler, patch_size=size))


def _typical_side(grids: Iterable[Grid]) -> int:
    return median_high(max(grid.window.shape) for grid in grids)


def _warn_of_small_sites(plans: Sequence[DatasetPlan], report: Report) -> None:
    """Warn if most sites fill less than half of a patch's side."""
    size = plans[0].recipe.sampler.patch_size
    side = _typical_side(plan.grid for plan in plans)
    if 2 * side < size:
        report.warn(
            f"Most sites are at most {side} pixels wide, so most of each patch of {size} lies "
            f"outside its site. A patch size of {side} would fit them."
        )


def _cache_area(recipe: Recipe, cache: LayerCache, report: Report) -> None:
    """Read the area before the sites do, since only this thread may ask the host for a layer."""
    with error_subject("region"):
        if recipe.region:
            read_area(recipe.region, cache, report, TransformContext())


def _load_old(site: SiteJob) -> None:
    """Load a site's manifest. If that or review.json is damaged, the site fails."""
    advice = f" Restore its {MANIFEST_NAME}, or delete that file to cut the site again."
    try:
        if old := Manifest.load_if_exists(site.recipe.folder):
            advice = f" Restore its {REVIEW_NAME}, or delete that file to drop its decisions."
            Decisions.load(old)
        site.old = old
    except DatasetError as error:
        site.error = DatasetError(str(error) + advice)


def _open_site(site: SiteJob, cache: LayerCache) -> None:
    """Open a site's imagery. It is stretched later, once all sites have been sampled."""
    unstretched = tuple(replace(block, stretch=None) for block in site.recipe.imagery)
    recipe = replace(site.recipe, imagery=unstretched)
    try:
        site.opened = open_area_and_imagery(recipe, NearbyHost(cache, recipe, None))
    except InputError as error:
        if error.subject != "region":
            raise
        raise EmptyError(OUTSIDE_AREA if recipe.region else "No imagery lies there.") from error


def _with_recorded_transform(recipe: Recipe, old: Manifest) -> Recipe:
    """Give a site's recipe its dataset's coordinate operations, unless the job sets others.

    The collection's saved recipe lists the operations of all sites, of which each used only some.
    """
    recorded, wanted = read_transform(old), recipe.transform
    if recorded and wanted:
        is_part = set(recorded.operations) <= set(wanted.operations)
        if not (is_part and recorded.project_crs == wanted.project_crs):
            return recipe
    return replace(recipe, transform=recorded or wanted)


def _prepare_site(
    site: SiteJob, cache: LayerCache, if_exists: str, *, is_finished: bool
) -> PreparedRun:
    """Plan a site, and choose whether its dataset is resumed, updated or replaced.

    `is_finished` says whether the collection was ever completed since it was last overwritten.
    """
    recipe, old, opened = site.recipe, site.old, site.opened
    assert opened  # nosec B101 (a site that was not opened has failed)
    host, inputs = NearbyHost(cache, recipe, opened), InputFiles.from_recipe(recipe)
    mode = FORCED_UPDATE if if_exists in UPDATES else if_exists  # the job guards against losses
    plan = finish_plan(recipe, opened.with_common_nodata(recipe), host)
    # Pinning a site to its dataset opens the imagery again, which an unchanged site is spared.
    if old and mode != OVERWRITE and can_update(old):
        needs_pinning = old.extension.updated or (mode != RESUME and changed_inputs(old, plan))
        pinned = plan_run(recipe, host, mode) if needs_pinning else plan
        if needs_pinning and changed_inputs(old, pinned) and not _fits_dataset(pinned, old, recipe):
            mode = OVERWRITE
        else:
            plan = pinned
    is_outdated = bool(old and changed_inputs(old, plan))
    if old and is_outdated and not can_update(old):
        mode = OVERWRITE  # an unfinished site holds no work of the user's
    elif not (is_outdated or is_finished):
        mode = RESUME  # a stopped run has already made or replaced it
    return PreparedRun(plan, host, mode, inputs.with_files_of(plan))


def _fits_dataset(plan: DatasetPlan, old: Manifest, recipe: Recipe) -> bool:
    """Return whether a site can be updated. A square that moved needs a patch grid of its own."""
    is_square = recipe.site and recipe.site.feature and recipe.site.feature.size
    if is_square and plan.imagery[0].covered and not recipe.sampler.origin:
        return False
    return fits_update(old, new_manifest(plan, old.folder), plan)
