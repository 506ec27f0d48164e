"""Making a dataset: new, resumed, updated, or in place of another."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from .. import files
from ..dataset.decisions import Decisions
from ..dataset.manifest import MANIFEST_NAME, OURS, Manifest
from ..dataset.split_lists import Split
from ..errors import DatasetError, EmptyError, counted, listing
from ..host import Host
from ..recipe import OVERWRITE, RESUME, UPDATE, Recipe
from ..report import Report
from . import folder as output
from . import gaps, staging
from .background import capped
from .basis import continuing, unheeded
from .changes import Changes
from .commit import Committer
from .crew import require_portable
from .dealing import as_asked, deal
from .plan import Plan, make_plan
from .publish import adopted_split, publish
from .snapshot import are_inputs_saved, save_inputs
from .update import SPLIT_IS_KEPT, Update

FREED_AT_ONCE = 4000


@dataclass(frozen=True)
class Outcome:
    folder: Path
    patches: int
    splits: dict[str, int]  # patches by split; empty without one
    skipped: dict[str, int]  # by reason
    lines: tuple[str, ...]  # a summary for people
    warnings: tuple[str, ...]


def plan_for(recipe: Recipe, host: Host, if_exists: str) -> Plan:
    """A dataset that is or was updated keeps its lattice, stretch and class IDs."""
    old = None if if_exists == OVERWRITE else _existing(recipe.folder)
    if not (old and _takes_update(old) and (if_exists == UPDATE or staging.UPDATED in old.ours)):
        return make_plan(recipe, host)
    plan = make_plan(continuing(recipe, old), host)
    for warning in unheeded(recipe, old):
        plan.report.warn(warning)
    return plan


def pending_changes(recipe: Recipe, host: Host) -> list[str]:
    """Say how a recipe's inputs differ from the dataset in its folder, if an update would help."""
    old = _existing(recipe.folder)
    if old is None or not (old.complete and _takes_update(old)):
        return []
    plan = make_plan(continuing(recipe, old), host)
    is_same = plan.inputs == old.ours["inputs"]
    causes = [] if is_same else Changes(old, plan, plan.manifest_head()).causes()
    _free_entries(old)
    return causes


def make_dataset(plan: Plan, host: Host, if_exists: str = RESUME) -> Outcome:
    folder = plan.recipe.folder
    existed = folder.exists()
    output.require_usable(folder)
    require_portable(plan, host)
    try:
        with files.writing(folder):
            return _generate(plan, host, if_exists)
    finally:
        if not existed:
            files.remove_if_empty(folder)


def _generate(plan: Plan, host: Host, if_exists: str) -> Outcome:
    folder, head, overwrite = plan.recipe.folder, plan.manifest_head(), if_exists == OVERWRITE
    next_folder = folder / output.NEXT_FOLDER
    begun = _existing(next_folder)
    if begun and begun.complete:
        output.replace_with_next(folder)  # a run was stopped while it did this
        begun = None

    old, new = _existing(folder), Manifest(folder, head, [])
    Decisions.load(new)  # if it is damaged, say so before the cutting and not after
    if old is None:
        return _build(plan, new, host)
    if staging.UPDATING in old.ours and not overwrite:
        staging.finish(old, plan.report)
        plan.report.warn("An update had been stopped part-way, and is now finished.")
    elif staging.UPDATING not in old.ours:  # one killed before its commit, or after its end
        shutil.rmtree(old.path(output.UPDATE_FOLDER), ignore_errors=True)
    differences, was_updated = _differences(old, new), staging.UPDATED in old.ours
    can_fill = gaps.GAPS in old.ours and not _asks_for_another_split(plan, old)
    is_due = bool(differences) or (if_exists == UPDATE and not are_inputs_saved(plan, old))
    wants_update = if_exists == UPDATE if is_due else (was_updated or can_fill) and not overwrite
    if wants_update and _takes_update(old):
        return _update(plan, old, host, if_exists, is_due=is_due)
    if not differences and not (overwrite and (old.complete or was_updated)):
        return _build(plan, old, host, if_exists)
    if not overwrite and (old.entries or not old.ours):
        ways = "update it with --update, " * _takes_update(old) + "or replace it with --overwrite"
        raise DatasetError(
            f"{folder} holds {'a' if old.complete else 'an unfinished'} dataset that "
            f"{differences}. Choose another folder, {ways} (in QGIS: IF_EXISTS)."
        )

    # The old dataset stays whole until the new one is.
    if begun and _differences(begun, new):
        output.remove_dataset(begun)
        begun = None
    try:
        outcome = _build(plan, begun or replace(new, folder=next_folder), host)
    finally:
        files.remove_if_empty(next_folder)
    output.replace_with_next(folder)
    return outcome


def _existing(folder: Path) -> Manifest | None:
    return Manifest.load(folder) if (folder / MANIFEST_NAME).exists() else None


def _differences(old: Manifest, new: Manifest) -> str | None:
    if "inputs" not in old.ours:
        return "another tool made"
    changed = [
        key for key, value in new.ours["inputs"].items() if old.ours["inputs"].get(key) != value
    ]
    return f"differs in its {listing(changed)}" if changed else None


def _asks_for_another_split(plan: Plan, old: Manifest) -> bool:
    return bool(as_asked(plan.recipe.split, plan.split_polygons) != old.ours.get("split"))


def _takes_update(old: Manifest) -> bool:
    return "basis" in old.ours and (old.complete or staging.UPDATING in old.ours)


def _update(plan: Plan, old: Manifest, host: Host, if_exists: str, *, is_due: bool) -> Outcome:
    update = Update(old, plan, host)
    if not (is_due or update.can_mend):
        return _publish(plan, old, host, update.report, ", already complete", if_exists)
    lines, manifest = update.run()
    outcome = _outcome(plan, manifest, staging.finish(manifest, update.report), update.report, "")
    return replace(outcome, lines=(*lines, *outcome.lines))


def _build(plan: Plan, manifest: Manifest, host: Host, if_exists: str = RESUME) -> Outcome:
    was_complete, had, plan = manifest.complete, len(manifest.entries), capped(plan, host)
    split_changed = _asks_for_another_split(plan, manifest)
    if not was_complete:
        manifest.save()
    committer = Committer(plan, manifest, host)
    with ThreadPoolExecutor(1) as aside:  # it fits in the moments when workers wait for each other
        renew = (split_changed and if_exists != UPDATE) or not was_complete
        saving = aside.submit(save_inputs, plan, manifest, renew_recipe=renew)
        committer.run()
    saving.result()

    report = Report()
    report.absorb(plan.report)
    report.absorb(committer.report)
    if not manifest.entries and not plan.recipe.allow_empty:
        output.remove_dataset(manifest)
        why = *report.lines("patches"), *report.lines("features"), *gaps.warnings(manifest)
        raise EmptyError("\n  ".join(["No patch is left.", *why]))
    if plan.labels and manifest.entries and not manifest.ours["progress"]["labelled"]:
        report.warn(
            "No patch holds a label. The labels were left out, lie between the patches or over "
            "NoData or, for change, do not differ."
        )
    how = f", resumed after {had:,}" if had else ""
    if was_complete:
        how = f", {committer.restored:,} restored" if committer.restored else ", already complete"
    elif plan.mapcv_could_continue():
        del manifest.head["sampler"][OURS]
    return _publish(plan, manifest, host, report, how, if_exists)


def _publish(
    plan: Plan, manifest: Manifest, host: Host, report: Report, how: str, if_exists: str
) -> Outcome:
    """A split that was made or edited since is kept, unless the recipe now asks for another."""
    decisions = Decisions.load(manifest, plan.recipe.folder)
    asked = as_asked(plan.recipe.split, plan.split_polygons)
    is_changed = bool(asked) and asked != manifest.ours.get("split")
    is_kept = manifest.complete and (if_exists == UPDATE or not is_changed)
    dealt = adopted_split(manifest, decisions) if is_kept else None
    if dealt and is_changed:
        report.warn(SPLIT_IS_KEPT)
        asked = manifest.ours.get("split")
    elif dealt is None and plan.recipe.split:
        dealt = deal(manifest, plan.recipe.split, plan.split_polygons, report)
    split = publish(manifest, dealt, decisions, host, report, footprints=plan.writer.footprints)
    manifest.head[OURS]["split"] = asked
    manifest.head["complete"] = True
    manifest.save()
    if decisions.rejected:
        how += f"; {len(decisions.rejected):,} rejected in review"
    return _outcome(plan, manifest, split, report, how)


def _free_entries(manifest: Manifest) -> None:
    """Freed all at once, many would hold up QGIS's interface."""
    while manifest.entries:
        del manifest.entries[-FREED_AT_ONCE:]


def _outcome(
    plan: Plan, manifest: Manifest, split: Split | None, report: Report, how: str
) -> Outcome:
    """This is the manifest's last use."""
    folder, count = plan.recipe.folder, len(manifest.entries)
    _free_entries(manifest)
    splits = split.counts() if split else {}
    lines = [f"{counted(count, 'patch')} in {folder}{how}"]
    if split:
        lines.append(f"Splits: {split.counts_text()}")
    if manifest.class_map:
        lines.append("Classes: " + listing(f"{k} = {n}" for k, n in manifest.class_map.items()))
    skipped = {reason.key: number for reason, number in report.counts.items()}
    warnings = *report.warnings, *gaps.warnings(manifest)
    return Outcome(folder, count, splits, skipped, (*lines, *report.lines()), warnings)
