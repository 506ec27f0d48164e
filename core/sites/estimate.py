"""Estimating the size of a job with sites, from a trial cut in a few of them."""

from ..crs import display_name
from ..cut.estimate import (
    Estimate,
    disk_space_warnings,
    estimate_memory,
    estimate_output,
    patch_metres,
)
from ..errors import join_names, pluralize
from ..files import format_size
from ..host import Host
from ..raster.sampling import spread_order
from ..recipe import Recipe
from .plan import CollectionPlan, plan_sites
from .summary import merge_site_reports, warn_of_failures

TRIAL_SITES, TRIAL_SITES_ONLINE = 8, 2
BYTES_PER_SITE = 60_000  # on disk for its manifest and snapshot, and again in memory for its plan


def estimate_sites_output(job: CollectionPlan) -> tuple[int, int]:
    """Estimate the patches that pass the filters and the bytes on disk, and complete the report."""
    plans = job.site_plans
    is_slow = any(block.is_slow_to_read for block in job.recipe.imagery)
    tried = [
        plans[n] for n in spread_order(len(plans))[: TRIAL_SITES_ONLINE if is_slow else TRIAL_SITES]
    ]
    factor = sum(len(plan.positions) for plan in plans) / sum(len(plan.positions) for plan in tried)
    trials = [estimate_output(plan, job.host) for plan in tried]
    kept, disk = (round(factor * sum(column)) for column in zip(*trials, strict=True))
    reports = (
        (site.name, site.run.plan.report) for site in job.sites if site.run and not site.error
    )
    merge_site_reports(reports, job.report)
    warn_of_failures("would get no patches", [s for s in job.sites if s.error], job.report)
    return kept, disk + BYTES_PER_SITE * len(plans)


def estimate_collection(recipe: Recipe, host: Host) -> Estimate:
    """Plan all sites, and cut a few patches in memory. Nothing is written."""
    job = plan_sites(recipe, host, None)
    plans, report = job.site_plans, job.report
    patches = sum(len(plan.positions) for plan in plans)
    kept, disk = estimate_sites_output(job)
    largest = max(plans, key=lambda plan: len(plan.positions))
    memory = estimate_memory(largest, kept) + BYTES_PER_SITE * len(plans)

    size, first = recipe.sampler.patch_size, plans[0]
    sides = sorted({float(f"{patch_metres(plan.grid, size)[0]:.3g}") for plan in plans})
    metres = " to ".join(dict.fromkeys(f"{side:,g}" for side in (sides[0], sides[-1])))
    patch_text = f"{patches:,} of {size} x {size} pixels ({metres} m)"
    if kept < patches:
        patch_text += f", of which about {kept:,} pass the filters"
    profiles = [item.source.profile for item in first.imagery]
    systems = dict.fromkeys(display_name(plan.grid.crs) for plan in plans)
    tiles = [i.source.profile.web_tiles for plan in plans for i in plan.imagery]
    tile_count = sum(item.tile_count for item in tiles if item)
    classes = [table["class_map"] for table in job.job.classes.values()]
    rows = [
        ("Task", recipe.task if first.labels else "images only"),
        ("Sites", f"{len(plans):,} in {join_names(systems, 5)}"),
        ("Imagery", join_names(f"{len(p.bands)} x {p.dtype}" for p in profiles)),
        *(("Classes", join_names((f"{k} = {n}" for k, n in c.items()), 20)) for c in classes[:1]),
        ("Patches", patch_text),
        *([("Tiles", f"at most {pluralize(tile_count, 'tile')}")] if tile_count else []),
        ("Output", f"{recipe.folder} ({first.writer.image_format})"),
        ("Disk", f"about {format_size(disk)}"),
        ("Memory", f"about {format_size(memory)}"),
    ]
    lines = (*(f"{name:<9}{text}" for name, text in rows), *report.lines())
    warnings = (*report.warnings, *disk_space_warnings(recipe.folder, disk))
    return Estimate(patches, disk, memory, lines, warnings)
