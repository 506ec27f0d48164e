"""Updating a dataset: redoing only the patches that changed inputs affect.

`old` and `new` are the manifests before and after. A position is the row and column of a patch's
top-left pixel. A snapshot is a dataset's GeoPackage copy of a vector input, in `snapshot/`. `gaps`
are the windows whose web tiles failed.
"""

from __future__ import annotations

import filecmp
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from ..dataset.decisions import Decisions
from ..dataset.entries import Entry
from ..dataset.manifest import PATCH_NAME, Manifest
from ..dataset.objects import FeatureLink, PatchObjects, annotation_ids, write_chunk
from ..dataset.split_lists import Split
from ..errors import EmptyError, join_names, pluralize
from ..files_in_use import move, remove_file
from ..grid import Array
from ..host import Host
from ..parallel.progress import Progress
from ..remedies import join_messages
from ..report import Reason, Report
from ..splits.settings import BALANCED
from . import gaps, legacy, splitting, staging
from .background import surplus_background
from .backup import back_up_edits, back_up_unsaved_labels
from .changes import Changes
from .commit import make_entry
from .folder import UPDATE_FOLDER, require_closed
from .inputs import InputFiles, save_inputs
from .job import CutPatch, JobResult, waiting_path
from .losses import join_with_and, require_most_kept
from .pinning import class_records
from .plan import DatasetPlan
from .positions import nearest_pairs
from .publish import read_unreviewed_split
from .workers import Workers

# The causes to report when the inputs have not changed.
TILES_RETRIED = "failed tiles were fetched again"
FILES_DAMAGED = "files were lost or changed"
ONLY_SNAPSHOT_CHANGED = (
    "the features' IDs (saving can renumber them) or their copy in snapshot/ changed"
)


class Update:
    """One update. It writes to a subfolder, so the dataset is untouched until `staging.commit`."""

    def __init__(
        self, old: Manifest, new: Manifest, plan: DatasetPlan, host: Host, *, may_remove_most: bool
    ) -> None:
        self._old, self._new = old, replace(new, folder=old.path(UPDATE_FOLDER))
        self._plan, self._host, self._may_remove_most = plan, host, may_remove_most
        self._moved: dict[str, Entry] = {}  # the new entries of patches that moved, by name
        self._objects: dict[str, PatchObjects] = {}  # of the new entries, by name
        self._rewritten_masks: set[str] = set()  # patch names
        self._counts: Counter[str] = Counter()  # patches changed, added, removed; images rewritten
        self.report = Report()
        self.report.merge(plan.report)

    @cached_property
    def _changes(self) -> Changes:
        # Computed on first use, so that the new snapshot can be written at the same time.
        return Changes(self._old, self._new, self._plan)

    @cached_property
    def _decisions(self) -> Decisions:
        return Decisions.load(self._old)

    @property
    def has_repairs(self) -> bool:
        """Whether there are gaps to fill or lost files to restore."""
        return bool(self._changes.gaps) or self._changes.has_lost_files

    def run(self, inputs: InputFiles, workers: Workers) -> tuple[str, Manifest]:
        """Prepare and commit the update. Return a summary and the manifest for `staging.finish`."""
        old, new, plan = self._old, self._new, self._plan
        split = read_unreviewed_split(old, self._decisions)
        with staging.fresh_folder(new.folder), workers.saver() as saver:
            save_future = saver.submit(save_inputs, plan, new, rewrite_recipe=True)
            to_cut, surplus = self._select_positions()
            if plan.recipe.sampler.mode == "grid":  # fail early, before any cutting
                self._check_removals(self._names_without_position())
            try:
                cuts = self._cut(to_cut, workers)
            finally:
                inputs.require_same_rasters(plan, self._host)
            is_unchanged = self._changes.has_entry & ~self._changes.needs_redo
            is_unchanged[surplus] = False
            self._build_entries(cuts, set(np.flatnonzero(is_unchanged).tolist()))
            if not new.entries and not plan.recipe.allow_empty:
                reasons = *self.report.lines(), *self.report.remedies()
                raise EmptyError(join_messages("\n  ", ["No patch would be left.", *reasons]))
            self._check_removals(set(old.names()) - set(new.names()))
            self._copy_old_records()
            self._write_objects()
            save_future.result()  # the split reads the new snapshot
            split = self._update_split(split)
            require_closed(old, set(new.patch_files()) - set(staging.patch_files_in(new.folder)))
            self._host.stop_if_cancelled()
            back_up_edits(old, self.report, self._entries_losing_mask(), new.folder)
            if self._changes.removes_most_features:
                back_up_unsaved_labels(old, self.report, new.folder)
        manifest = replace(new, folder=old.folder)
        staging.commit(manifest, split, footprints=plan.writer.footprints)
        return self._summary(), manifest

    def _summary(self) -> str:
        """Return a line such as "The area grew: 25 patches added."."""
        changes, counts = self._changes, self._counts
        if not (causes := changes.causes()):
            fallback = FILES_DAMAGED if changes.needs_redo.any() else ONLY_SNAPSHOT_CHANGED
            causes = [TILES_RETRIED if changes.gaps else fallback]
        cause = join_with_and(causes)
        effects: list[str] = []
        for verb in ("changed", "added", "removed"):
            if number := counts[verb]:
                count_text = f"{number:,}" if effects else pluralize(number, "patch")
                effects.append(f"{count_text} {verb}")
        summary = f"{cause[0].upper()}{cause[1:]}: {', '.join(effects) or 'no patch changed'}."
        if counts["images"]:
            summary += f" Images rewritten: {counts['images']:,}."
        return summary

    def _select_positions(self) -> tuple[Array, Array]:
        """Return the indices of the positions to cut, and of those over `background_ratio`."""
        changes, plan = self._changes, self._plan
        to_redo = np.flatnonzero(changes.needs_redo)
        if plan.recipe.sampler.background_ratio == 1:
            return to_redo, np.zeros(0, int)
        accepted = {
            index: self._is_labelled(entry)
            for index, entry in enumerate(changes.entries)
            if entry and not changes.needs_redo[index]
        }
        stored_images = changes.reusable_images(to_redo.tolist())
        surplus = surplus_background(plan, self._host, accepted, stored_images)
        self.report.add(Reason.PATCHES_OF_BACKGROUND, len(surplus))
        candidates = np.flatnonzero(changes.needs_redo | ~changes.has_entry)
        return np.setdiff1d(candidates, surplus), surplus

    def _is_labelled(self, entry: Entry) -> bool:
        objects = self._changes.objects.get(self._old.name(entry), PatchObjects())
        return self._plan.task.class_counts(self._old, entry, objects)[1] > 0

    def _check_removals(self, names: set[str]) -> None:
        if not self._may_remove_most:
            require_most_kept(self._old, names)

    @cached_property
    def _unmatched_entries(self) -> list[Entry]:
        """The old entries whose position is not in the plan."""
        matched_ids = set(map(id, self._changes.entries))
        return [entry for entry in self._old.entries if id(entry) not in matched_ids]

    def _match_moves(self, indices: list[int]) -> dict[str, int]:
        """Match unmatched entries to the nearest of these positions. Return the index by name."""
        entries, size = self._unmatched_entries, self._plan.recipe.sampler.patch_size
        positions = np.array([self._changes.position_of(entry) for entry in entries])
        pairs = nearest_pairs(positions, self._plan.positions[indices], size)
        return {self._old.name(entries[old]): indices[new] for old, new in pairs}

    def _names_without_position(self) -> set[str]:
        """Return the names of the old patches that have no position in the plan, even nearby."""
        free_indices = np.flatnonzero(~self._changes.has_entry).tolist()
        return (
            set(map(self._old.name, self._unmatched_entries))
            - self._match_moves(free_indices).keys()
        )

    def _cut(self, indices: Array, workers: Workers) -> dict[int, CutPatch]:
        plan, folder = self._plan, self._new.folder
        jobs = plan.jobs_for(indices, folder, self._changes.reusable_images(indices.tolist()))
        results, progress = list[JobResult](), Progress(self._host, len(indices))
        for result in workers.run_jobs(jobs, plan.imagery, self._host, folder):
            results.append(result)
            self.report.merge(result.report)
            progress.advance(result.position_count)
        self._record_gaps(results)
        return {cut.position_index: cut for result in results for cut in result.cuts}

    def _record_gaps(self, results: list[JobResult]) -> None:
        plan, changes = self._plan, self._changes
        if new_gaps := gaps.collect(results, plan, changes.gaps):
            gaps.check_existing_patches(new_gaps, plan.positions[changes.has_entry].tolist(), plan)
            for chunk in plan.chunks:
                gaps.check_tolerance(new_gaps, plan, chunk)
        gaps.record(self._new, gaps.collect(results, plan))

    def _build_entries(self, cuts: dict[int, CutPatch], unchanged: set[int]) -> None:
        """Fill the new manifest with the patches that were cut, and those that are unchanged.

        Old patches keep their order and names, even if they moved a little with their feature.
        New patches follow, with numbers that were never used before.
        """
        old, changes = self._old, self._changes
        next_numbers = (
            int(match[1]) + 1 for name in old.names() if (match := PATCH_NAME.fullmatch(name))
        )
        numbers = count(max([old.extension.next_patch, *next_numbers]))
        new_chunk = max((entry["chunk"] + 1 for entry in old.entries), default=0)
        index_of = {id(entry): index for index, entry in enumerate(changes.entries) if entry}
        new_indices = sorted(index for index in cuts if not changes.has_entry[index])
        moves = self._match_moves(new_indices)
        for entry, name in zip(old.entries, old.names(), strict=True):
            index = moves.get(name, index_of.get(id(entry), -1))
            if index in cuts:
                self._replace(entry, cuts[index])
                if name in moves:
                    self._moved[name] = self._new.entries[-1]
            elif index in unchanged:
                self._keep(entry, index)
            else:
                self._counts["removed"] += 1
        for index in sorted({*new_indices} - {*moves.values()}):
            self._add(cuts[index], new_chunk, self._plan.layout.paths(next(numbers)))
            self._counts["added"] += 1
        self._new.extension.next_patch = next(numbers)

    def _keep(self, entry: Entry, index: int) -> None:
        """Copy an unchanged patch's entry and objects to the new manifest."""
        new_entry, regions = self._shifted(entry), self._plan.regions
        new_entry["summary"] = {
            key: value for key, value in entry["summary"].items() if key != "region"
        }
        if regions is not None:
            new_entry["summary"]["region"] = regions[index]
        self._new.entries.append(new_entry)
        name = self._old.name(entry)
        if (objects := self._changes.objects.get(name)) is not None:
            links, left_out = self._relink(objects.links), self._relink(objects.left_out)
            self._objects[name] = PatchObjects(objects.rows, links, left_out)

    def _replace(self, entry: Entry, cut: CutPatch) -> None:
        """Add the new version of an existing patch, and count it if it differs."""
        staged_roles = self._add(cut, entry["chunk"], entry["files"])
        before = self._changes.objects.get(self._old.name(entry), PatchObjects())
        now = cut.objects or PatchObjects()
        has_other_objects = list(map(list, before.rows)) != list(map(list, now.rows))
        has_other_summary = self._new.entries[-1]["summary"] != entry["summary"]
        self._counts["changed"] += bool(staged_roles or has_other_objects or has_other_summary)
        self._counts["images"] += bool(staged_roles & {*self._old.image_roles})

    def _add(self, cut: CutPatch, chunk: int, paths: dict[str, str]) -> set[str]:
        """Add an entry and stage its files, except identical ones. Return the staged roles."""
        old, new, staged_roles = self._old, self._new, set()
        for role, relative in paths.items():
            temp_path = new.folder / waiting_path(".", cut.position_index, role)
            if not temp_path.exists():
                continue
            current = old.path(relative)
            if current.is_file() and filecmp.cmp(temp_path, current, shallow=False):
                remove_file(temp_path)
            else:
                new.path(relative).parent.mkdir(parents=True, exist_ok=True)
                move(temp_path, new.path(relative))
                staged_roles.add(role)
        entry = make_entry(self._plan, cut, chunk, paths)
        new.entries.append(entry)
        if "mask" in staged_roles:
            self._rewritten_masks.add(old.name(entry))
        if cut.objects is not None:
            self._objects[old.name(entry)] = cut.objects
        return staged_roles

    def _shifted(self, entry: Entry) -> Entry:
        """Return a copy of an old entry, with its position on the new grid."""
        shifted = entry.copy()
        shifted["row"], shifted["col"] = self._changes.position_of(entry)
        return shifted

    def _relink(self, links: Sequence[FeatureLink]) -> list[FeatureLink]:
        """Point links at the new snapshot, whose rows shift when features are added or removed."""
        return [self._new_links[row - 1] for row, _ in links]

    @cached_property
    def _new_links(self) -> list[FeatureLink]:
        """The new link for each row of the old snapshot."""
        labels: Any = self._plan.labels["labels"]
        difference: Any = self._changes.label_changes["labels"]
        ids = labels.source_ids
        return [(row + 1, ids[row] if row >= 0 else None) for row in difference.new_rows.tolist()]

    def _copy_old_records(self) -> None:
        """Copy unused class IDs, review decisions, and offline imagery's gaps and attribution."""
        old, new = self._old, self._new
        if self._plan.is_offline:
            if old.extension.gaps:
                new.extension.gaps = old.extension.gaps
            if old.extension.credits:
                new.extension.credits = old.extension.credits
        in_use = class_records(new)
        if unused := {key: ids for key, ids in class_records(old).items() if key not in in_use}:
            new.extension.earlier_classes = unused
        # Decisions are stored with their coordinates, so they must follow the patches that moved.
        if self._moved.keys() & self._decisions.original_lines.keys():
            entries = [self._moved.get(old.name(e)) or self._shifted(e) for e in old.entries]
            self._decisions.save(replace(new, entries=entries))

    def _write_objects(self) -> None:
        """Write the object store. An unchanged annotation keeps its ID, and no ID is used twice."""
        if not self._plan.task.has_objects:
            return
        old_objects = self._changes.objects
        old_ids = annotation_ids(old_objects)
        next_ids = (max(ids) + 1 for ids in old_ids.values() if ids)
        free_ids = count(max([self._old.extension.next_annotation, *next_ids]))
        chunks = defaultdict[int, dict[str, PatchObjects]](dict)
        for entry, name in zip(self._new.entries, self._new.names(), strict=True):
            objects, before = self._objects[name], old_objects.get(name, PatchObjects())
            ids = list(old_ids.get(name, ()))
            if objects.rows is not before.rows:
                ids = _match_ids(objects, before, ids, free_ids)
            chunks[entry["chunk"]][name] = objects._replace(ids=ids)
        for chunk, patches in chunks.items():
            write_chunk(self._new.folder, chunk, patches)
        self._new.extension.next_annotation = next(free_ids)

    def _update_split(self, split: Split | None) -> Split | None:
        """Return the unreviewed split with the new patches added. Old patches do not move."""
        old, new, plan, report = self._old, self._new, self._plan, self.report
        settings, polygons = plan.recipe.split, plan.split_polygons
        new.extension.split = plan.split_request
        if split is None:
            return splitting.split_dataset(new, settings, polygons, report) if settings else None
        is_same_as_legacy = old.is_legacy and legacy.has_same_split(old, plan)
        if plan.split_request not in (None, old.extension.split) and not is_same_as_legacy:
            new.extension.split = old.extension.split
            report.warn(splitting.SPLIT_KEPT_WARNING)

        old_names, split_by_name = set(old.names()), split.by_name()
        removed = old_names - set(new.names())
        removed_splits = {
            self._changes.position_of(entry): split_by_name[name]
            for entry, name in zip(old.entries, old.names(), strict=True)
            if name in removed and name in split_by_name
        }
        record = splitting.pin_blocks(split.record, old, self._changes.shift)
        split = replace(split.without(removed), record=record)
        if old.is_legacy and (settings is None or settings.strategy == BALANCED):
            split = legacy.as_balanced(split)
        inputs = splitting.build_split_inputs(new, self._objects)
        verdicts = self._decisions.verdicts
        if too_close := splitting.moved_too_near(inputs, split, self._moved.keys(), verdicts):
            report.warn(
                f"{pluralize(len(too_close), 'patch')} went to no split, because the update left "
                f"too small a gap to val or test: {join_names(sorted(too_close), 5)}."
            )
            dropped = {"dropped": split.record.get("dropped", 0) + len(too_close)}
            split = replace(split.without(too_close), record=split.record | dropped)
        is_new = np.array([name not in old_names for name in new.names()], bool)
        splitter = splitting.recorded_splitter(split, inputs, polygons, report)
        return splitter.add_to(split, is_new, removed_splits, verdicts)

    def _entries_losing_mask(self) -> list[Entry]:
        """Return the old entries whose mask is about to be deleted or overwritten."""
        intact = set(self._new.names()) - self._rewritten_masks
        pairs = zip(self._old.entries, self._old.names(), strict=True)
        return [entry for entry, name in pairs if name not in intact]


def _match_ids(
    objects: PatchObjects, before: PatchObjects, old_ids: list[int], free_ids: Iterator[int]
) -> list[int]:
    """Return an ID for each object: that of an identical old object, or else a new one."""
    unused = defaultdict(list)
    for row, number in reversed(list(zip(before.rows, old_ids, strict=True))):
        unused[tuple(row)].append(number)
    matches = (unused[tuple(row)] for row in objects.rows)
    return [ids.pop() if ids else next(free_ids) for ids in matches]
