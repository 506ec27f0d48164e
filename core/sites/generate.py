"""Running a recipe with `sites`: creating, resuming, updating or replacing its collection.

`listing` is the content of collection.json. A new collection is marked unfinished there until all
its sites are cut. An update leaves the listing as it is until the end, and changes one site at a
time, so the collection stays usable if it is stopped.
"""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from .. import files
from ..collection.collection import Collection, load_manifests
from ..collection.compatibility import compatibility_warnings
from ..cut.backup import back_up_edits, back_up_unsaved_labels
from ..cut.folder import NEXT_FOLDER, RECIPE_NAME, remove_dataset, require_closed, require_usable
from ..cut.generate import ALREADY_COMPLETE, NO_PATCH_LABELLED, Outcome, make_dataset
from ..cut.losses import join_with_and
from ..cut.workers import SharedWorkers
from ..dataset.collection_manifest import CollectionManifest, FailedSite, SiteEntry
from ..dataset.decisions import REVIEW_NAME
from ..dataset.manifest import COLLECTION_NAME, Manifest
from ..dataset.split_lists import SPLITS, splits_line
from ..errors import DatasetError, ServiceError, join_names, pluralize
from ..files_in_use import remove_file
from ..parallel.executor import open_executor
from ..recipe import OVERWRITE
from ..remedies import RUN_UPDATE
from ..report import Reason, Report
from ..sources.aligned import AlignedSource
from ..summaries.refresh import refresh_collection, warn_of_outdated
from .changes import SiteChanges, keeps_old_dataset, require_no_loss
from .layers import SiteHost
from .outlines import as_ring, grid_outline
from .plan import CollectionPlan, load_listing, require_a_site
from .saved_recipe import joint_transform, save_recipe
from .site_job import SITES_FOLDER, SiteJob, for_each_site, readable_manifest
from .splitting import CollectionSplitter, warn_of_split_problems
from .summary import MAX_NAMED, NO_PATCHES, background_sites, merge_site_reports, warn_of_failures

MAX_SITES_AT_ONCE = 32  # on a cluster; each takes a thread here


def make_collection(plan: CollectionPlan) -> Outcome:
    """Run the job that `plan_sites` returned."""
    folder, changes = plan.recipe.folder, SiteChanges.from_plan(plan)
    if plan.old is None:
        require_usable(folder)
    require_no_loss(plan, changes)
    with files.lock_new_or_existing(folder):
        if load_listing(plan.recipe) != plan.old:
            raise DatasetError(f"Another run has changed {folder} meanwhile. Run the job again.")
        transform = joint_transform(plan)
        is_update = bool(plan.old and plan.old.complete) and plan.if_exists != OVERWRITE
        listing = replace(plan.old) if plan.old and is_update else CollectionManifest(job=plan.job)
        if not is_update:
            listing.save(folder)
        predecessors = changes.predecessors(plan)
        _inherit_decisions(folder, predecessors)
        _cut_sites(plan)
        if single := Manifest.load_if_exists(folder):  # the dataset that the job overwrites
            back_up_unsaved_labels(single, plan.report, folder / NEXT_FOLDER)
            _remove(single, plan.report)
        save_recipe(plan, transform)
        collection = _publish(plan, listing, predecessors)
        _remove_unlisted(plan, listing)
    plan.report.warnings += refresh_collection(folder)
    if names := plan.layers.changed_files():
        plan.report.warn(
            f"{join_names(names)} changed during the run. {folder} was made from the earlier "
            "version. To update it, " + RUN_UPDATE
        )
    summary = ""
    if is_update and (causes := changes.causes()):
        summary = f"{join_with_and(causes)}."
        warn_of_outdated(folder, plan.report)
    return _summarize(plan, collection, summary, is_unchanged=is_update and listing == plan.old)


def _inherit_decisions(folder: Path, predecessors: Mapping[str, Manifest]) -> None:
    """Give each renamed site the review decisions of its former name. They hold by location."""
    for name, old in predecessors.items():
        if (path := old.path(REVIEW_NAME)).exists():
            files.write_atomic(folder / SITES_FOLDER / name / REVIEW_NAME, path.read_bytes())


def _cut_sites(plan: CollectionPlan) -> None:
    """Make, resume or update each site's dataset."""
    no_imagery: Sequence[AlignedSource] = ()  # each job brings its own site's
    with open_executor(no_imagery, plan.host, plan.recipe.folder) as executor:
        workers = SharedWorkers(executor, stop := threading.Event())

        def cut(site: SiteJob) -> None:
            if run := site.run:
                site.run = site.opened = None  # a site's caches are freed once it is cut
                site.outline = site.outline or grid_outline(run.plan.grid)
                site.outcome = make_dataset(replace(run, workers=workers))

        count = min(workers.count, MAX_SITES_AT_ONCE)
        for_each_site(cut, plan.sites, plan.host, "sites", count, stop)
    if plan.old is None and all(site.error for site in plan.sites):
        _remove_unlisted(plan, CollectionManifest())
        if not (plan.recipe.folder / SITES_FOLDER).exists():
            remove_file(plan.recipe.folder / COLLECTION_NAME)
    require_a_site(plan.sites)


def _publish(
    plan: CollectionPlan, listing: CollectionManifest, predecessors: Mapping[str, Manifest]
) -> Collection:
    """Split the sites that have a dataset, and save the listing, which completes the run."""
    folder = plan.recipe.folder
    failed = [s for s in plan.sites if s.error and not keeps_old_dataset(s, plan.if_exists)]
    names = dict.fromkeys(site.name for site in plan.sites)
    for site in failed:
        del names[site.name]
    # Earlier sites stay first, since they take precedence. `merge` may have added foreign ones.
    entries = [e for e in listing.sites if e.name in names or e.path != f"{SITES_FOLDER}/{e.name}"]
    listed = {entry.name for entry in entries}
    # A site that has failed or was renamed keeps its split and fold.
    splits = defaultdict[str, tuple[str | None, int | None]](lambda: (None, None))
    splits |= {site.name: (site.split, site.fold) for site in listing.failed}
    splits |= {site.name: (site.split, site.fold) for site in listing.sites}
    splits |= {name: splits[old.folder.name] for name, old in predecessors.items()}
    entries += [SiteEntry(n, f"{SITES_FOLDER}/{n}", *splits[n]) for n in names if n not in listed]
    listing.sites = entries
    listing.failed = [
        FailedSite(s.name, str(s.error), as_ring(s.outline), *splits[s.name]) for s in failed
    ]
    manifests = load_manifests(folder, listing.sites, SiteHost(plan.host))
    # The sites have the job's IDs, in which a renamed class keeps its own.
    listing.classes, listing.ignore_index = manifests[0].class_map, None
    splitter = CollectionSplitter(plan, listing, manifests)
    collection = splitter.split()
    listing.job = replace(plan.job, complete=True, split=splitter.request)
    listing.save(folder)
    return collection


def _remove_unlisted(plan: CollectionPlan, listing: CollectionManifest) -> None:
    """Remove the datasets of sites that are gone or have failed.

    A site that a service failed keeps what it has, for the next run to resume. So does one whose
    own files are damaged, until the user has restored them.
    """
    kept = {entry.name for entry in listing.sites}
    kept |= {s.name for s in plan.sites if s.is_damaged or isinstance(s.error, ServiceError)}
    parent = plan.recipe.folder / SITES_FOLDER
    by_lower_case = {name.casefold(): parent / name for name in kept}
    for folder in sorted(p for p in parent.glob("*") if p.name not in kept and p.is_dir()):
        namesake = by_lower_case.get(folder.name.casefold())
        if namesake and namesake.exists() and namesake.samefile(folder):  # the disk ignores case
            files.match_case(namesake)
            continue
        with files.lock_folder(folder):
            if (manifest := readable_manifest(folder)) and _is_site(manifest):
                _remove(manifest, plan.report)
        files.remove_if_empty(folder)
    files.remove_if_empty(parent)


def _is_site(manifest: Manifest) -> bool:
    """Return whether a job with sites made a dataset, which the user could also have put there."""
    return manifest.extension.is_from_run and not manifest.path(RECIPE_NAME).exists()


def _remove(manifest: Manifest, report: Report) -> None:
    """Remove a dataset. Its review decisions stay, and edited files are backed up."""
    require_closed(manifest)
    back_up_edits(manifest, report, manifest.entries)
    remove_dataset(manifest)


def _report_of(outcome: Outcome) -> Report:
    counts = {Reason[key.upper()]: count for key, count in outcome.skipped.items()}
    return Report(counts, {reason: [] for reason in counts}, list(outcome.warnings))


def _summarize(
    plan: CollectionPlan, collection: Collection, summary: str, *, is_unchanged: bool
) -> Outcome:
    folder, report = plan.recipe.folder, plan.report
    outcomes = {site.name: site.outcome for site in plan.sites if site.outcome}
    merge_site_reports(((name, _report_of(outcome)) for name, outcome in outcomes.items()), report)
    counts = Counter(split for site in collection.sites for split in site.splits.values())
    warn_of_split_problems(collection, counts, plan)
    report.warnings += compatibility_warnings(collection.sites)
    kept = [site for site in plan.sites if keeps_old_dataset(site, plan.if_exists)]
    failed = [s for s in plan.sites if s.error and not keeps_old_dataset(s, plan.if_exists)]
    warn_of_failures("could not be read, and kept the patches of an earlier run", kept, report)
    warn_of_failures(NO_PATCHES, failed, report)

    patches, sites = sum(len(m.entries) for m in collection.manifests), len(collection.sites)
    is_complete = is_unchanged and all(ALREADY_COMPLETE in o.lines[0] for o in outcomes.values())
    size = f"{pluralize(patches, 'patch')} from {pluralize(sites, 'site')} in {folder}"
    lines = [*filter(None, [summary]), size + ALREADY_COMPLETE * is_complete]
    if collection.is_split:
        lines.append(splits_line(counts))
    if classes := collection.sites[0].target.class_map:
        lines.append("Classes: " + join_names(f"{name} = {n}" for name, n in classes.items()))
    if len(background := background_sites(collection)) == sites:
        report.warn(NO_PATCH_LABELLED)
    elif background:
        names = join_names(background, MAX_NAMED)
        lines.append(f"Sites that show only background: {len(background):,} ({names})")
    return Outcome(
        folder=folder,
        patches=patches,
        splits={name: counts[name] for name in SPLITS} if collection.is_split else {},
        skipped={reason.key: number for reason, number in report.counts.items()},
        lines=(*lines, *report.lines()),
        warnings=tuple(report.warnings),
        update_summary=summary,
        sites=sites,
        failed={site.name: str(site.error) for site in failed},
    )
