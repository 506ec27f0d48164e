"""Making a dataset: new, resumed, updated, or in place of another."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from .. import files
from ..contents.renewal import renew_summaries
from ..dataset.decisions import Decisions
from ..dataset.manifest import MANIFEST_NAME, OURS, Manifest, is_marked_earlier
from ..dataset.split_lists import Split, read_split
from ..errors import DatasetError, EmptyError, InputError, RecipeError, counted, listing
from ..host import Host
from ..recipe import FORCED_UPDATE, OVERWRITE, RESUME, UPDATES, Recipe
from ..report import Report
from . import earlier_rules, gaps, staging
from . import folder as output
from .background import capped
from .backup import back_up, back_up_only_labels
from .basis import new_manifest
from .changes import Changes
from .commit import Committer
from .crew import require_portable
from .dealing import as_asked, deal
from .input_files import InputChangedError, InputFiles
from .losses import TO_UPDATE, LossError, replacement_loss
from .plan import Plan
from .planning import existing, plan_for, takes_update, update_plan
from .publish import adopted_split, publish
from .recorded_imagery import is_recorded
from .snapshot import are_inputs_saved, has_moved_inputs, save_inputs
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


@dataclass(frozen=True)
class Run:
    """One run of a job."""

    plan: Plan
    host: Host
    if_exists: str
    inputs: InputFiles


def prepare(recipe: Recipe, host: Host, if_exists: str) -> Run | Outcome:
    """Read a job's inputs, without writing anything.

    If today's rules refuse the inputs of a dataset of 0.1, which is to stay, that is the outcome.
    """
    inputs = InputFiles.of(recipe)
    try:
        plan = plan_for(recipe, host, if_exists)
    except (InputError, RecipeError, EmptyError) as error:
        is_left = if_exists == RESUME and is_marked_earlier(recipe.folder)
        old = Manifest.load(recipe.folder) if is_left else None
        if not (old and old.complete and earlier_rules.has_same_files(old, recipe)):
            raise
        return _left_as_it_is(old, f"The update would first need this to be settled. {error}")
    return Run(plan, host, if_exists, inputs.with_files_of(plan))


def pending_changes(recipe: Recipe, host: Host) -> list[str]:
    """Say how a recipe's inputs differ from the dataset in its folder, if an update would help."""
    old = existing(recipe.folder)
    if old is None or not (old.complete and takes_update(old)):
        return []
    plan = update_plan(recipe, old, host)
    is_same = plan.inputs == old.ours["inputs"] and not old.follows_earlier_rules
    causes = [] if is_same else Changes(old, plan, plan.manifest_head()).causes()
    _free_entries(old)
    return causes


def make_dataset(run: Run | Outcome) -> Outcome:
    if isinstance(run, Outcome):
        return run
    folder = run.plan.recipe.folder
    existed = folder.exists()
    output.require_usable(folder)
    require_portable(run.plan, run.host)
    try:
        with files.writing(folder):
            outcome = _generate(run)
    finally:
        if not existed:
            files.remove_if_empty(folder)
    run.inputs.require_same_vectors(run.plan, run.host)
    return outcome


def _generate(run: Run) -> Outcome:
    plan, overwrite = run.plan, run.if_exists == OVERWRITE
    new = new_manifest(plan, folder := plan.recipe.folder)
    begun = existing(folder / output.NEXT_FOLDER)
    if begun and begun.complete:  # a run was stopped while it did this
        stopped = existing(folder)
        _replace(folder, stopped if stopped and stopped.complete else None, plan.report)
        begun = None

    old = existing(folder)
    Decisions.load(new)  # if it is damaged, say so before the cutting and not after
    if old is None:
        return _build(run, new)
    if staging.UPDATING in old.ours and not overwrite:
        staging.finish(old, plan.report)
        plan.report.warn("An update had been stopped part-way, and is now finished.")
    elif staging.UPDATING not in old.ours:  # one killed before its commit, or after its end
        shutil.rmtree(old.path(output.UPDATE_FOLDER), ignore_errors=True)

    is_update, was_updated = run.if_exists in UPDATES, staging.UPDATED in old.ours
    differences = _differences(old, new)
    if old.follows_earlier_rules and not overwrite and not (is_update and old.complete):
        return _of_earlier_rules(run, old, begun, new)
    can_fill = gaps.GAPS in old.ours and not _asks_for_another_split(plan, old)
    is_due = bool(differences) or (is_update and not are_inputs_saved(plan, old))
    wants_update = is_update if is_due else (was_updated or can_fill) and not overwrite
    if (wants_update or is_recorded(plan.imagery)) and takes_update(old):
        return _update(run, old, new, is_due=is_due)
    if not differences and not (overwrite and (old.complete or was_updated)):
        return _build(run, old)
    if not overwrite and (old.entries or not old.ours):
        raise _refusal(old, differences)
    return _build_in_place_of(run, old, begun, new)


def _of_earlier_rules(run: Run, old: Manifest, begun: Manifest | None, new: Manifest) -> Outcome:
    """Leave a finished dataset as it is. An unfinished one cannot go on by other rules."""
    plan = run.plan
    parts = earlier_rules.differences(old, plan)
    if parts and old.entries:
        raise _refusal(old, f"Patchmill 0.1 made, and that differs in its {listing(parts)}")
    if not old.complete:
        plan.report.warn(earlier_rules.IS_RESTARTED)
        return _build_in_place_of(run, old, begun, new)
    if Changes(old, plan, new.head).has_lost_patch_files:
        raise DatasetError(f"{old.folder} has lost files. {earlier_rules.IS_LEFT}")
    return _left_as_it_is(old)


def _left_as_it_is(old: Manifest, *warnings: str) -> Outcome:
    report = Report()
    for warning in (earlier_rules.IS_LEFT, *warnings):
        report.warn(warning)
    return _outcome(old.folder, old, read_split(old.folder), report, ", already complete")


def _refusal(old: Manifest, differences: str | None) -> LossError:
    kind = "a" if old.complete else "an unfinished"
    cause = f"{old.folder} holds {kind} dataset that {differences}."
    return LossError(cause, replacement_loss(old), OVERWRITE, TO_UPDATE * takes_update(old))


def _build_in_place_of(run: Run, old: Manifest, begun: Manifest | None, new: Manifest) -> Outcome:
    """The old dataset stays whole until the new one is."""
    next_folder, report = old.folder / output.NEXT_FOLDER, Report()
    if begun and _differences(begun, new):
        output.remove_dataset(begun)
        begun = None
    try:
        outcome = _build(replace(run, if_exists=RESUME), begun or replace(new, folder=next_folder))
    finally:
        files.remove_if_empty(next_folder)
    _replace(old.folder, old, report)
    return replace(outcome, warnings=(*outcome.warnings, *report.warnings))


def _replace(folder: Path, old: Manifest | None, report: Report) -> None:
    if old:
        staged = old.path(output.UPDATE_FOLDER)  # the masks of a stopped update are not the user's
        entries = [e for e in old.entries if not (staged / e["files"].get("mask", "-")).exists()]
        back_up(old, report, entries, folder / output.NEXT_FOLDER)
        back_up_only_labels(old, report, folder / output.NEXT_FOLDER)
    output.replace_with_next(folder)
    renew_summaries(Manifest.load(folder), report)


def _differences(old: Manifest, new: Manifest) -> str | None:
    if "inputs" not in old.ours:
        return "another tool made"
    if old.follows_earlier_rules:
        return "Patchmill 0.1 made"
    changed = [
        key for key, value in new.ours["inputs"].items() if old.ours["inputs"].get(key) != value
    ]
    return f"differs in its {listing(changed)}" if changed else None


def _asks_for_another_split(plan: Plan, old: Manifest) -> bool:
    return bool(as_asked(plan.recipe.split, plan.split_polygons) != old.ours.get("split"))


def _has_another_recipe(run: Run, old: Manifest) -> bool:
    """Say whether a run that changes no patch still outdates the dataset's recipe."""
    deals_again = run.if_exists not in UPDATES and _asks_for_another_split(run.plan, old)
    return deals_again or has_moved_inputs(run.plan, old)


def _update(run: Run, old: Manifest, new: Manifest, *, is_due: bool) -> Outcome:
    plan = run.plan
    update = Update(old, new, plan, run.host, may_remove_most=run.if_exists == FORCED_UPDATE)
    if not (is_due or update.can_mend):
        if renew := _has_another_recipe(run, old):
            _save_inputs(plan, old, update.report, renew_recipe=True)
        return _publish(run, old, update.report, ", already complete", has_new_recipe=renew)
    lines, manifest = update.run(run.inputs)
    outcome = _outcome(
        old.folder, manifest, staging.finish(manifest, update.report), update.report, ""
    )
    return replace(outcome, lines=(*lines, *outcome.lines))


def _save_inputs(plan: Plan, manifest: Manifest, report: Report, *, renew_recipe: bool) -> None:
    """Save the inputs over those of a dataset. Without its recipe, all of them are written."""
    if not manifest.path(output.RECIPE_NAME).exists():
        back_up(manifest, report)
    elif renew_recipe and plan.split_polygons:
        back_up(manifest, report, snapshots=["split"])
    save_inputs(plan, manifest, renew_recipe=renew_recipe)


def _build(run: Run, manifest: Manifest) -> Outcome:
    was_complete, had, plan = manifest.complete, len(manifest.entries), capped(run.plan, run.host)
    renew = not was_complete or _has_another_recipe(run, manifest)
    if not was_complete:
        manifest.save()
    committer, report = Committer(plan, manifest, run.host), Report()
    with (
        _undone_if_rasters_change(run, manifest),
        ThreadPoolExecutor(1) as aside,  # it fits in the moments when workers wait for each other
    ):
        saving = aside.submit(_save_inputs, plan, manifest, report, renew_recipe=renew)
        committer.run()
    saving.result()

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
    return _publish(run, manifest, report, how, has_new_recipe=renew)


@contextmanager
def _undone_if_rasters_change(run: Run, manifest: Manifest) -> Iterator[None]:
    """Forget the patches that are cut meanwhile, so that no resume builds on them."""
    path, is_new = manifest.path(MANIFEST_NAME), not (manifest.entries or manifest.complete)
    before = b"" if is_new else path.read_bytes()
    try:
        try:
            yield
        finally:  # a file that is being overwritten also fails to read
            run.inputs.require_same_rasters(run.plan, run.host)
    except InputChangedError:
        if is_new:
            output.remove_dataset(manifest)
        else:
            files.write_whole(path, before)
        raise


def _publish(
    run: Run, manifest: Manifest, report: Report, how: str, *, has_new_recipe: bool
) -> Outcome:
    """A split that was made or edited since is kept, unless the recipe now asks for another."""
    plan, host = run.plan, run.host
    decisions = Decisions.load(manifest, plan.recipe.folder)
    asked = as_asked(plan.recipe.split, plan.split_polygons)
    is_changed = bool(asked) and asked != manifest.ours.get("split")
    is_kept = manifest.complete and (run.if_exists in UPDATES or not is_changed)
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
    renew_summaries(
        manifest, report, rewritten=[output.RECIPE_NAME] * (is_changed or has_new_recipe)
    )
    if decisions.rejected:
        how += f"; {len(decisions.rejected):,} rejected in review"
    return _outcome(plan.recipe.folder, manifest, split, report, how)


def _free_entries(manifest: Manifest) -> None:
    """Freed all at once, many would hold up QGIS's interface."""
    while manifest.entries:
        del manifest.entries[-FREED_AT_ONCE:]


def _outcome(
    folder: Path, manifest: Manifest, split: Split | None, report: Report, how: str
) -> Outcome:
    """This is the manifest's last use."""
    count = len(manifest.entries)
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
