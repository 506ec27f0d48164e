"""Running a job: creating, resuming, updating or replacing the dataset in its folder.

`old` is the manifest found in the folder, and `new` is the job's, still without patches.
`manifest.extension` is the part of manifest.json that only Patchmill writes. To publish is to write
the split lists and the other derived files.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from .. import files
from ..dataset.decisions import Decisions
from ..dataset.manifest import MANIFEST_NAME, Manifest, is_marked_legacy
from ..dataset.split_lists import Split, read_split
from ..errors import DatasetError, EmptyError, InputError, RecipeError, join_names, pluralize
from ..files_in_use import discard_tree
from ..host import Host
from ..recipe import FORCED_UPDATE, OVERWRITE, RESUME, UPDATES, Recipe
from ..remedies import join_messages
from ..report import Report
from ..sources.aligned import AlignedSource
from ..sources.base import Imagery
from ..summaries.refresh import refresh_summaries
from . import gaps, legacy, staging
from .background import cap_background
from .backup import back_up_edits, back_up_unsaved_labels
from .changes import Changes, changed_inputs, fits_update
from .commit import Committer
from .fingerprints import new_manifest
from .folder import (
    NEXT_FOLDER,
    RECIPE_NAME,
    UPDATE_FOLDER,
    remove_dataset,
    replace_with_next,
    require_usable,
)
from .inputs import (
    InputChangedError,
    InputFiles,
    has_moved_inputs,
    has_saved_inputs,
    is_snapshot_current,
    save_inputs,
)
from .losses import DataLossError, describe_overwrite_loss
from .plan import DatasetPlan
from .planning import can_update, plan_run, plan_update
from .publish import publish, read_unreviewed_split
from .splitting import SPLIT_KEPT_WARNING, split_dataset
from .state import Action, FolderState, choose_action
from .update import Update
from .workers import Workers

ALREADY_COMPLETE = ", already complete"
NO_PATCH_LABELLED = (
    "No patch holds a label. The labels were left out, lie between the patches or over NoData or, "
    "for change, do not differ."
)


@dataclass(frozen=True)
class Outcome:
    """The result of a run."""

    folder: Path
    patches: int
    splits: dict[str, int]  # the number of patches by split; empty without a split
    skipped: dict[str, int]  # by reason
    lines: tuple[str, ...]  # the summary that the user sees
    warnings: tuple[str, ...]
    update_summary: str = ""  # what an update changed, and why; it is also the first line
    sites: int = 0  # how many a recipe with `sites` gave
    failed: dict[str, str] = field(default_factory=dict)  # why the other sites got nothing, by name


@dataclass(frozen=True)
class PreparedRun:
    """A job whose inputs are read, and which has written nothing yet."""

    plan: DatasetPlan
    host: Host
    if_exists: str
    inputs: InputFiles
    workers: Workers = field(default_factory=Workers)

    @property
    def is_update(self) -> bool:
        return self.if_exists in UPDATES

    @property
    def is_site(self) -> bool:
        """Whether the dataset is one of many, whose job refreshes their collection at its end."""
        return self.plan.recipe.site is not None


def prepare(recipe: Recipe, host: Host, if_exists: str) -> PreparedRun | Outcome:
    """Read a job's inputs, without writing anything.

    A dataset from Patchmill 0.1 may have inputs that fail today's checks. If the run would not
    change that dataset, return its Outcome, with the error as a warning.
    """
    inputs = InputFiles.from_recipe(recipe)
    try:
        plan = plan_run(recipe, host, if_exists)
    except (InputError, RecipeError, EmptyError) as error:
        resumes_legacy = if_exists == RESUME and is_marked_legacy(recipe.folder)
        old = Manifest.load(recipe.folder) if resumes_legacy else None
        if not (old and old.complete and legacy.has_same_files(old, recipe)):
            raise
        return _legacy_outcome(old, "Before an update, this must be fixed. " + str(error))
    return PreparedRun(plan, host, if_exists, inputs.with_files_of(plan))


def make_dataset(run: PreparedRun | Outcome) -> Outcome:
    """Run the job that `prepare` returned. An Outcome is passed through."""
    if isinstance(run, Outcome):
        return run
    folder = run.plan.recipe.folder
    if not run.is_site:  # the folder of a site that was once removed can hold its backup
        require_usable(folder)
    require_readable_by_workers(run.plan.recipe.imagery, run.plan.imagery, run.host)
    with files.lock_new_or_existing(folder):
        outcome = _generate(run)
    run.inputs.require_same_vectors(run.plan, run.host)
    return outcome


def require_readable_by_workers(
    blocks: Sequence[Imagery], imagery: Sequence[AlignedSource], host: Host
) -> None:
    for block, item in zip(blocks, imagery, strict=True):
        if host.scheduler and block.needs_qgis:
            raise RecipeError(
                f"{item.source.profile.product_id} is drawn by QGIS, which the workers of a "
                "cluster do not run. Leave the scheduler out, or export the layer to a file."
            )


def pending_changes(recipe: Recipe, host: Host) -> list[str]:
    """Return what has changed since a recipe's dataset was made, such as "the area grew"."""
    old = Manifest.load_if_exists(recipe.folder)
    if old is None or not (old.complete and can_update(old)):
        return []
    plan = plan_update(recipe, old, host)
    if not (old.is_legacy or changed_inputs(old, plan)):
        return []
    return Changes(old, new_manifest(plan, old.folder), plan).causes()


def _generate(run: PreparedRun) -> Outcome:
    """Choose what to do with the output folder, and do it. The caller holds its lock."""
    new = new_manifest(run.plan, run.plan.recipe.folder)
    old = _recover(run)
    Decisions.load(new)  # a damaged review.json should fail before the cutting, and not after it
    state = _folder_state(run, old, new)
    is_disposable = bool(old and old.extension and not old.entries)
    action = choose_action(state, run.if_exists, is_disposable=is_disposable)
    if old is None or action in (Action.CREATE, Action.RESUME):
        return _build(run, old or new)
    if action is Action.UPDATE:
        return _update(run, old, new, is_outdated=state is not FolderState.CURRENT_VIA_UPDATE)
    if action is Action.KEEP:
        if Changes(old, new, run.plan).has_lost_patch_files:
            raise DatasetError(f"{old.folder} has lost files. " + legacy.KEPT_WARNING)
        return _legacy_outcome(old)
    if action is Action.REFUSE:
        raise _data_loss_error(run, old, new)
    if state is FolderState.LEGACY_UNFINISHED and run.if_exists != OVERWRITE:
        run.plan.report.warn(legacy.RESTARTED_WARNING)
    return _build_replacement(run, old, new)


def _recover(run: PreparedRun) -> Manifest | None:
    """Finish a replacement or an update that was stopped, and return the folder's manifest."""
    folder, report = run.plan.recipe.folder, run.plan.report
    replacement = Manifest.load_if_exists(folder / NEXT_FOLDER)
    if replacement and replacement.complete:
        replaced = Manifest.load_if_exists(folder)
        _swap_in_replacement(run, replaced if replaced and replaced.complete else None, report)
    old = Manifest.load_if_exists(folder)
    if old and not old.extension.updating:  # left by an update killed before or after its commit
        discard_tree(old.path(UPDATE_FOLDER))
    elif old and run.if_exists != OVERWRITE:
        staging.finish(old, report, is_site=run.is_site)
        report.warn("An update had been stopped part-way, and is now finished.")
    return old


def _folder_state(run: PreparedRun, old: Manifest | None, new: Manifest) -> FolderState:
    """Compare the folder's dataset, if any, with the job."""
    if old is None:
        return FolderState.EMPTY
    plan, extension = run.plan, old.extension
    if not extension.is_from_run:
        return FolderState.INCOMPATIBLE
    mismatch_state = FolderState.OUTDATED if can_update(old) else FolderState.INCOMPATIBLE
    if old.is_legacy:
        if not extension.fingerprints or (old.entries and legacy.differences(old, new, plan)):
            return mismatch_state
        return FolderState.LEGACY if old.complete else FolderState.LEGACY_UNFINISHED
    if changed_inputs(old, plan):
        return mismatch_state
    if can_update(old):
        if run.is_update and not is_snapshot_current(plan, old):
            return FolderState.OUTDATED
        has_gaps_to_fill = extension.gaps and plan.split_request == extension.split
        if extension.updated or has_gaps_to_fill or plan.is_offline:
            return FolderState.CURRENT_VIA_UPDATE
    return FolderState.CURRENT if old.complete or extension.updated else FolderState.UNFINISHED


def _data_loss_error(run: PreparedRun, old: Manifest, new: Manifest) -> DataLossError:
    """Return the error for a run that would overwrite a different dataset."""
    if not old.extension.is_from_run:
        difference = "another tool made"
    elif not old.is_legacy:
        difference = f"differs in its {join_names(changed_inputs(old, run.plan))}"
    elif differences := legacy.differences(old, new, run.plan):
        difference = f"Patchmill 0.1 made, and that differs in its {join_names(differences)}"
    else:
        difference = "Patchmill 0.1 made"
    article = "a" if old.complete else "an unfinished"
    cause = f"{old.folder} holds {article} dataset that {difference}."
    is_updatable = can_update(old) and fits_update(old, new, run.plan)
    return DataLossError(cause, describe_overwrite_loss(old), OVERWRITE, can_update=is_updatable)


def _build(run: PreparedRun, manifest: Manifest) -> Outcome:
    """Cut the patches that a manifest does not have yet, and publish the dataset."""
    plan = cap_background(run.plan, run.host)
    was_complete, count_before = manifest.complete, len(manifest.entries)
    rewrite_recipe = not was_complete or _is_recipe_outdated(run, manifest)
    if not was_complete:
        manifest.save()
    committer, report = Committer(plan, manifest, run.host), Report()
    # The inputs are saved on a separate thread, while the workers cut.
    with _rollback_if_rasters_change(run, manifest), run.workers.saver() as saver:
        save_future = saver.submit(_save_inputs, plan, manifest, report, rewrite_recipe)
        committer.run(run.workers)
    save_future.result()

    report.merge(plan.report)
    report.merge(committer.report)
    if not manifest.entries and not plan.recipe.allow_empty:
        remove_dataset(manifest)
        reasons = *report.lines("patches"), *report.lines("features"), *gaps.warnings(manifest)
        lines = [_no_patch_left(plan), *reasons, *report.remedies()]
        raise EmptyError(join_messages("\n  ", lines))
    is_background = plan.labels and manifest.entries and not manifest.extension.progress.labelled
    if is_background and not plan.recipe.site:  # a collection names such sites itself
        report.warn(NO_PATCH_LABELLED)
    if was_complete:
        note = f", {committer.restored:,} restored" if committer.restored else ALREADY_COMPLETE
    else:
        note = f", resumed after {count_before:,}" if count_before else ""
        if plan.mapcv_could_resume():
            del manifest.sampler.extension
    return _publish(run, manifest, report, note, has_new_recipe=rewrite_recipe)


def _no_patch_left(plan: DatasetPlan) -> str:
    sampler, limit = plan.recipe.sampler, plan.recipe.sampler.max_empty_ratio
    if limit is None or plan.grid.window.area >= (1 - limit) * sampler.patch_size**2:
        return "No patch is left."
    return (
        f"No patch is left, since the area fills under {1 - limit:.0%} of a patch of "
        f"{sampler.patch_size} pixels. Choose a smaller patch size."
    )


def _update(run: PreparedRun, old: Manifest, new: Manifest, *, is_outdated: bool) -> Outcome:
    """Update a dataset, or only publish it again if there is nothing to change or repair."""
    update = Update(old, new, run.plan, run.host, may_remove_most=run.if_exists == FORCED_UPDATE)
    report = update.report
    if not (is_outdated or update.has_repairs):
        if rewrite_recipe := _is_recipe_outdated(run, old):
            _save_inputs(run.plan, old, report, rewrite_recipe)
        return _publish(run, old, report, ALREADY_COMPLETE, has_new_recipe=rewrite_recipe)
    summary, manifest = update.run(run.inputs, run.workers)
    split = staging.finish(manifest, report, is_site=run.is_site)
    outcome = _summarize(old.folder, manifest, split, report)
    return replace(outcome, lines=(summary, *outcome.lines), update_summary=summary)


def _build_replacement(run: PreparedRun, old: Manifest, new: Manifest) -> Outcome:
    """Build a dataset in a subfolder and swap it in. Until then, the old one stays intact."""
    next_folder, report = old.folder / NEXT_FOLDER, Report()
    unfinished = Manifest.load_if_exists(next_folder)
    if unfinished and (unfinished.is_legacy or changed_inputs(unfinished, run.plan)):
        remove_dataset(unfinished)
        unfinished = None
    manifest = unfinished or replace(new, folder=next_folder)
    try:
        outcome = _build(replace(run, if_exists=RESUME), manifest)
    finally:
        files.remove_if_empty(next_folder)
    _swap_in_replacement(run, old, report)
    return replace(outcome, warnings=(*outcome.warnings, *report.warnings))


def _swap_in_replacement(run: PreparedRun, old: Manifest | None, report: Report) -> None:
    """Back up the user's edits in `old`, and put the finished replacement in its place."""
    folder = run.plan.recipe.folder
    if old:
        staged = old.path(UPDATE_FOLDER)  # the masks of a stopped update are not the user's edits
        entries = [e for e in old.entries if not (staged / e["files"].get("mask", "-")).exists()]
        back_up_edits(old, report, entries, folder / NEXT_FOLDER)
        back_up_unsaved_labels(old, report, folder / NEXT_FOLDER)
    replace_with_next(folder)
    refresh_summaries(Manifest.load(folder), report, collections=not run.is_site)


def _is_recipe_outdated(run: PreparedRun, old: Manifest) -> bool:
    """Return whether the dataset's recipe.yaml must be rewritten, although no patch changes."""
    splits_again = not run.is_update and run.plan.split_request != old.extension.split
    return splits_again or has_moved_inputs(run.plan, old)


def _save_inputs(
    plan: DatasetPlan, manifest: Manifest, report: Report, rewrite_recipe: bool
) -> None:
    """Call `save_inputs`, after backing up any edited snapshot that it will overwrite."""
    if not has_saved_inputs(plan, manifest):
        back_up_edits(manifest, report)
    elif rewrite_recipe and plan.split_polygons:
        back_up_edits(manifest, report, snapshots=["split"])
    save_inputs(plan, manifest, rewrite_recipe=rewrite_recipe)


@contextmanager
def _rollback_if_rasters_change(run: PreparedRun, manifest: Manifest) -> Iterator[None]:
    """Discard the patches cut while an input raster changed, so that no resume builds on them."""
    path, is_new = manifest.path(MANIFEST_NAME), not (manifest.entries or manifest.complete)
    before = b"" if is_new else path.read_bytes()
    try:
        try:
            yield
        finally:  # a file that is being overwritten may also have failed to read
            run.inputs.require_same_rasters(run.plan, run.host)
    except InputChangedError:
        if is_new:
            remove_dataset(manifest)
        else:
            files.write_atomic(path, before)
        raise


def _publish(
    run: PreparedRun, manifest: Manifest, report: Report, note: str, *, has_new_recipe: bool
) -> Outcome:
    """Split a dataset, write its derived files and mark it complete.

    An existing split is kept, with any edits, unless the recipe asks for another. `note` is
    appended to the first line of the summary.
    """
    plan, split_request = run.plan, run.plan.split_request
    decisions = Decisions.load(manifest, plan.recipe.folder)
    is_new_request = bool(split_request) and split_request != manifest.extension.split
    keeps_split = manifest.complete and (run.is_update or not is_new_request)
    split = read_unreviewed_split(manifest, decisions) if keeps_split else None
    if split and is_new_request:
        report.warn(SPLIT_KEPT_WARNING)
        split_request = manifest.extension.split
    elif split is None and plan.recipe.split:
        split = split_dataset(manifest, plan.recipe.split, plan.split_polygons, report)
    split = publish(manifest, split, decisions, run.host, report, footprints=plan.writer.footprints)
    manifest.extension.split = split_request
    manifest.complete = True
    manifest.save()
    rewritten_files = [RECIPE_NAME] if is_new_request or has_new_recipe else []
    refresh_summaries(manifest, report, rewritten=rewritten_files, collections=not run.is_site)
    if decisions.rejected:
        note += f"; {len(decisions.rejected):,} rejected in review"
    return _summarize(plan.recipe.folder, manifest, split, report, note)


def _legacy_outcome(old: Manifest, *warnings: str) -> Outcome:
    """Return the Outcome for a dataset from Patchmill 0.1 that is left unchanged."""
    report = Report()
    for warning in (legacy.KEPT_WARNING, *warnings):
        report.warn(warning)
    return _summarize(old.folder, old, read_split(old.folder), report, ALREADY_COMPLETE)


def _summarize(
    folder: Path, manifest: Manifest, split: Split | None, report: Report, note: str = ""
) -> Outcome:
    """Return the counts and messages that a finished run shows the user."""
    count = len(manifest.entries)
    lines = [f"{pluralize(count, 'patch')} in {folder}{note}"]
    if split:
        lines.append(f"Splits: {split.counts_text()}")
    if manifest.class_map:
        lines.append("Classes: " + join_names(f"{k} = {n}" for k, n in manifest.class_map.items()))
    splits = split.counts() if split else {}
    skipped = {reason.key: number for reason, number in report.counts.items()}
    warnings = *report.warnings, *gaps.warnings(manifest)
    return Outcome(folder, count, splits, skipped, (*lines, *report.lines()), warnings)
