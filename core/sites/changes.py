"""How a job's sites differ from the collection in its folder, and refusing to lose work."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from ..cut.changes import changed_inputs
from ..cut.losses import DataLossError, describe_overwrite_loss, join_with_and
from ..dataset.decisions import Decisions
from ..dataset.manifest import Manifest
from ..errors import EmptyError, join_names, pluralize
from ..recipe import FORCED_UPDATE, OVERWRITE, RESUME, UPDATE
from .plan import CollectionPlan
from .site_job import SITES_FOLDER, SiteJob, readable_manifest

MAX_NAMED = 5


def keeps_old_dataset(site: SiteJob, if_exists: str) -> bool:
    """Return whether a site that failed stays as it was, since its imagery may come back."""
    may_lose = if_exists in (OVERWRITE, FORCED_UPDATE) or isinstance(site.error, EmptyError)
    return bool(site.error and site.old and site.old.complete and not may_lose)


@dataclass(frozen=True)
class SiteChanges:
    """The sites that a run would add, change or remove, by name."""

    added: list[str]
    changed: list[str]
    removed: dict[str, Manifest | None]  # with the dataset, unless that is lost or damaged

    @classmethod
    def from_plan(cls, plan: CollectionPlan) -> SiteChanges:
        if not (plan.old and plan.old.job):
            return cls([], [], {})
        known, sites = plan.old.job.keys, {site.name: site for site in plan.sites}
        planned = [(site, site.run.plan) for site in plan.sites if site.run and not site.error]
        removed = {
            entry.name: readable_manifest(entry.folder(plan.recipe.folder))
            for entry in plan.old.sites
            if entry.path == f"{SITES_FOLDER}/{entry.name}"
            if not (site := sites.get(entry.name))
            or (site.error and not (site.is_damaged or keeps_old_dataset(site, plan.if_exists)))
        }
        added = [name for name in sites if name not in known] if plan.old.complete else []
        changed = [
            site.name
            for site, site_plan in planned
            if site.old and site.old.complete and changed_inputs(site.old, site_plan)
        ]
        return cls(added, changed, removed)

    def predecessors(self, plan: CollectionPlan) -> dict[str, Manifest]:
        """Return, by the name of an added site, the removed dataset that had the same grid.

        That is how a renamed file or feature appears.
        """
        by_grid = defaultdict(list)
        for old in filter(None, self.removed.values()):
            by_grid[old.grid].append(old)
        added, found = set(self.added), {}
        for site in plan.sites:
            if site.name in added and site.run and (olds := by_grid[site.run.plan.grid]):
                found[site.name] = olds.pop(0)
        return found

    def causes(self) -> list[str]:
        """Return clauses such as "2 sites were added (oslo, bergen)"."""
        clauses = []
        for verb, names in (("added", self.added), ("", self.changed), ("removed", self.removed)):
            if names:
                action = f"{'was' if len(names) == 1 else 'were'} {verb}" if verb else "changed"
                sites = pluralize(len(names), "site")
                clauses.append(f"{sites} {action} ({join_names(names, MAX_NAMED)})")
        return clauses


def require_no_loss(plan: CollectionPlan, changes: SiteChanges) -> None:
    """Raise a DataLossError for a run that would lose work which the user has not given up."""
    folder = plan.recipe.folder
    if plan.if_exists != OVERWRITE and (dataset := Manifest.load_if_exists(folder)):
        cause = f"{folder} holds a dataset that was made without sites."
        raise DataLossError(cause, describe_overwrite_loss(dataset), OVERWRITE)
    datasets = {site.name: site.old for site in plan.sites} | changes.removed
    sizes = {name: len(old.entries) for name, old in datasets.items() if old and old.complete}
    total = sum(sizes.values())
    if plan.if_exists == RESUME and (causes := changes.causes()):
        cause = f"{folder} holds a collection, and since it was made {join_with_and(causes)}."
        loss = f"Replacing it discards its {pluralize(total, 'patch')}, with their splits."
        raise DataLossError(cause, loss, OVERWRITE, can_update=True)
    if plan.if_exists != UPDATE:
        return
    lost = {name: sizes.get(name, 0) for name in changes.removed}
    for site in plan.sites:
        if site.run and site.name in sizes and site.name not in lost:
            kept = 0 if site.run.if_exists == OVERWRITE else len(site.run.plan.positions)
            lost[site.name] = max(sizes[site.name] - kept, 0)
    if sum(lost.values()) > total / 2:
        cause = (
            f"This update would remove or replace {sum(lost.values()):,} of the "
            f"{pluralize(total, 'patch')} in {folder}."
        )
        loss = "Their files and names would be lost."
        olds = (datasets[name] for name, count in lost.items() if count)
        if reviewed := sum(len(Decisions.load(old).verdicts) for old in olds if old):
            loss += f" You have reviewed {reviewed:,} in those sites."
        raise DataLossError(cause, loss, FORCED_UPDATE)
