"""Making a dataset: new, resumed, updated, or in place of another."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from .. import files
from ..dataset.decisions import Decisions
from ..dataset.manifest import MANIFEST_NAME, Manifest, is_marked_legacy
from ..dataset.split_lists import Split, read_split
from ..errors import DatasetError, EmptyError, InputError, RecipeError, join_names, pluralize
from ..formats.json_schema import EXTENSION_KEY
from ..host import Host
from ..recipe import FORCED_UPDATE, OVERWRITE, RESUME, UPDATES, Recipe
from ..remedies import join_messages
from ..report import Report
from ..summaries.refresh import refresh_summaries
from . import folder as output
from . import gaps, legacy, staging
from .background import capped
from .backup import back_up, back_up_only_labels
from .changes import Changes
from .commit import Committer
from .execution import check_cluster_support
from .fingerprints import new_manifest
from .input_files import InputChangedError, InputFiles
from .losses import TO_UPDATE, DataLossError, describe_overwrite_loss
from .plan import DatasetPlan
from .planning import existing, plan_for, takes_update, update_plan
from .publish import publish, read_unreviewed_split
from .recorded_imagery import is_recorded
from .snapshot import are_inputs_saved, has_moved_inputs, save_inputs
from .splitting import as_asked, split_dataset
from .update import SPLIT_KEPT_WARNING, Update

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
class PreparedRun:
    """One run of a job."""

    plan: DatasetPlan
    host: Host
    if_exists: str
    inputs: InputFiles


def prepare(recipe: Recipe, host: Host, if_exists: str) -> PreparedRun | Outcome:
    """Read a job's inputs, without writing anything.

    If today's rules refuse the inputs of a dataset of 0.1, which is to stay, that is the outcome.
    """
    inputs = InputFiles.of(recipe)
    try:
        plan = plan_for(recipe, host, if_exists)
    except (InputError, RecipeError, EmptyError) as error:
        is_left = if_exists == RESUME and is_marked_legacy(recipe.folder)
        old = Manifest.load(recipe.folder) if is_left else None
        if not (old and old.complete and legacy.has_same_files(old, recipe)):
            raise
        return _left_as_it_is(old, f"The update would first need this to be settled. {error}")
    return PreparedRun(plan, host, if_exists, inputs.with_files_of(plan))


def pending_changes(recipe: Recipe, host: Host) -> list[str]:
    """Say how a recipe's inputs differ from the dataset in its folder, if an update would help."""
    old = existing(recipe.folder)
    if old is None or not (old.complete and takes_update(old)):
        return []
    plan = update_plan(recipe, old, host)
    is_same = plan.inputs == old.extension["inputs"] and not old.is_legacy
    causes = [] if is_same else Changes(old, plan, plan.manifest_head()).causes()
    _free_entries(old)
    return causes


def make_dataset(run: PreparedRun | Outcome) -> Outcome:
    if isinstance(run, Outcome):
        return run
    folder = run.plan.recipe.folder
    existed = folder.exists()
    output.require_usable(folder)
    check_cluster_support(run.plan, run.host)
    try:
        with files.lock_folder(folder):
            outcome = _generate(run)
    finally:
        if not existed:
            files.remove_if_empty(folder)
    run.inputs.require_same_vectors(run.plan, run.host)
    return outcome


def _generate(run: PreparedRun) -> Outcome:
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
    if staging.UPDATING in old.extension and not overwrite:
        staging.finish(old, plan.report)
        plan.report.warn("An update had been stopped part-way, and is now finished.")
    elif staging.UPDATING not in old.extension:  # one killed before its commit, or after its end
        shutil.rmtree(old.path(output.UPDATE_FOLDER), ignore_errors=True)

    is_update, was_updated = run.if_exists in UPDATES, staging.UPDATED in old.extension
    differences = _differences(old, new)
    if old.is_legacy and not overwrite and not (is_update and old.complete):
        return _of_earlier_rules(run, old, begun, new)
    can_fill = gaps.GAPS in old.extension and not _asks_for_another_split(plan, old)
    is_due = bool(differences) or (is_update and not are_inputs_saved(plan, old))
    wants_update = is_update if is_due else (was_updated or can_fill) and not overwrite
    if (wants_update or is_recorded(plan.imagery)) and takes_update(old):
        return _update(run, old, new, is_due=is_due)
    if not differences and not (overwrite and (old.complete or was_updated)):
        return _build(run, old)
    if not overwrite and (old.entries or not old.extension):
        raise _refusal(old, differences)
    return _build_in_place_of(run, old, begun, new)


def _of_earlier_rules(
    run: PreparedRun, old: Manifest, begun: Manifest | None, new: Manifest
) -> Outcome:
    """Leave a finished dataset as it is. An unfinished one cannot go on by other rules."""
    plan = run.plan
    parts = legacy.differences(old, plan)
    if parts and old.entries:
        raise _refusal(old, f"Patchmill 0.1 made, and that differs in its {join_names(parts)}")
    if not old.complete:
        plan.report.warn(legacy.IS_RESTARTED)
        return _build_in_place_of(run, old, begun, new)
    if Changes(old, plan, new.header).has_lost_patch_files:
        raise DatasetError(f"{old.folder} has lost files. {legacy.IS_LEFT}")
    return _left_as_it_is(old)


def _left_as_it_is(old: Manifest, *warnings: str) -> Outcome:
    report = Report()
    for warning in (legacy.IS_LEFT, *warnings):
        report.warn(warning)
    return _outcome(old.folder, old, read_split(old.folder), report, ", already complete")


def _refusal(old: Manifest, differences: str | None) -> DataLossError:
    kind = "a" if old.complete else "an unfinished"
    cause = f"{old.folder} holds {kind} dataset that {differences}."
    return DataLossError(
        cause, describe_overwrite_loss(old), OVERWRITE, TO_UPDATE if takes_update(old) else ""
    )


def _build_in_place_of(
    run: PreparedRun, old: Manifest, begun: Manifest | None, new: Manifest
) -> Outcome:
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
    refresh_summaries(Manifest.load(folder), report)


def _differences(old: Manifest, new: Manifest) -> str | None:
    if "inputs" not in old.extension:
        return "another tool made"
    if old.is_legacy:
        return "Patchmill 0.1 made"
    changed = [
        key
        for key, value in new.extension["inputs"].items()
        if old.extension["inputs"].get(key) != value
    ]
    return f"differs in its {join_names(changed)}" if changed else None


def _asks_for_another_split(plan: DatasetPlan, old: Manifest) -> bool:
    return bool(as_asked(plan.recipe.split, plan.split_polygons) != old.extension.get("split"))


def _has_another_recipe(run: PreparedRun, old: Manifest) -> bool:
    """Say whether a run that changes no patch still outdates the dataset's recipe."""
    deals_again = run.if_exists not in UPDATES and _asks_for_another_split(run.plan, old)
    return deals_again or has_moved_inputs(run.plan, old)


def _update(run: PreparedRun, old: Manifest, new: Manifest, *, is_due: bool) -> Outcome:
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


def _save_inputs(
    plan: DatasetPlan, manifest: Manifest, report: Report, *, renew_recipe: bool
) -> None:
    """Save the inputs over those of a dataset. Without its recipe, all of them are written."""
    if not manifest.path(output.RECIPE_NAME).exists():
        back_up(manifest, report)
    elif renew_recipe and plan.split_polygons:
        back_up(manifest, report, snapshots=["split"])
    save_inputs(plan, manifest, renew_recipe=renew_recipe)


def _build(run: PreparedRun, manifest: Manifest) -> Outcome:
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

    report.merge(plan.report)
    report.merge(committer.report)
    if not manifest.entries and not plan.recipe.allow_empty:
        output.remove_dataset(manifest)
        why = *report.lines("patches"), *report.lines("features"), *gaps.warnings(manifest)
        raise EmptyError(join_messages("\n  ", ["No patch is left.", *why, *report.remedies()]))
    if plan.labels and manifest.entries and not manifest.extension["progress"]["labelled"]:
        report.warn(
            "No patch holds a label. The labels were left out, lie between the patches or over "
            "NoData or, for change, do not differ."
        )
    how = f", resumed after {had:,}" if had else ""
    if was_complete:
        how = f", {committer.restored:,} restored" if committer.restored else ", already complete"
    elif plan.mapcv_could_continue():
        del manifest.header["sampler"][EXTENSION_KEY]
    return _publish(run, manifest, report, how, has_new_recipe=renew)


@contextmanager
def _undone_if_rasters_change(run: PreparedRun, manifest: Manifest) -> Iterator[None]:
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
            files.write_atomic(path, before)
        raise


def _publish(
    run: PreparedRun, manifest: Manifest, report: Report, how: str, *, has_new_recipe: bool
) -> Outcome:
    """A split that was made or edited since is kept, unless the recipe now asks for another."""
    plan, host = run.plan, run.host
    decisions = Decisions.load(manifest, plan.recipe.folder)
    asked = as_asked(plan.recipe.split, plan.split_polygons)
    is_changed = bool(asked) and asked != manifest.extension.get("split")
    is_kept = manifest.complete and (run.if_exists in UPDATES or not is_changed)
    dealt = read_unreviewed_split(manifest, decisions) if is_kept else None
    if dealt and is_changed:
        report.warn(SPLIT_KEPT_WARNING)
        asked = manifest.extension.get("split")
    elif dealt is None and plan.recipe.split:
        dealt = split_dataset(manifest, plan.recipe.split, plan.split_polygons, report)
    split = publish(manifest, dealt, decisions, host, report, footprints=plan.writer.footprints)
    manifest.header[EXTENSION_KEY]["split"] = asked
    manifest.header["complete"] = True
    manifest.save()
    refresh_summaries(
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
    lines = [f"{pluralize(count, 'patch')} in {folder}{how}"]
    if split:
        lines.append(f"Splits: {split.counts_text()}")
    if manifest.class_map:
        lines.append("Classes: " + join_names(f"{k} = {n}" for k, n in manifest.class_map.items()))
    skipped = {reason.key: number for reason, number in report.counts.items()}
    warnings = *report.warnings, *gaps.warnings(manifest)
    return Outcome(folder, count, splits, skipped, (*lines, *report.lines()), warnings)
