"""Bringing a dataset in step with its inputs, by redoing only the patches that they change."""

from __future__ import annotations

import filecmp
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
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
from ..formats.json_schema import EXTENSION_KEY
from ..grid import Array
from ..host import Host
from ..remedies import tool_name
from ..report import Reason, Report
from ..splits.classic import default_block_size
from ..splits.settings import BALANCED
from . import gaps, staging
from .background import surplus_background
from .backup import back_up, back_up_only_labels
from .changes import Changes
from .commit import entry_of
from .execution import run_jobs
from .fingerprints import EARLIER_CLASSES, class_tables
from .folder import UPDATE_FOLDER
from .input_files import InputFiles
from .job import CutPatch, JobResult, waiting_path
from .legacy import has_same_split
from .losses import require_most_kept
from .pinning import nearest_pairs, too_near
from .plan import DatasetPlan
from .publish import read_unreviewed_split
from .recorded_imagery import is_recorded
from .snapshot import save_inputs
from .splitting import as_asked, as_balanced, build_split_inputs, dealer_for, split_dataset

DAMAGE = "lost or changed files"
ONLY_SNAPSHOT_CHANGED = "the features' IDs, which saving can change, or their copy in snapshot/"
SPLIT_KEPT_WARNING = (
    "The split's settings have changed, but an update keeps every patch in its split. "
    "To assign them all again, run " + tool_name("split", "Split again") + "."
)


class Update:
    """All is made ready in a folder aside. Until `staging.commit`, the dataset is as it was."""

    def __init__(
        self, old: Manifest, new: Manifest, plan: DatasetPlan, host: Host, *, may_remove_most: bool
    ) -> None:
        self._old, self._plan, self._host = old, plan, host
        self._may_remove_most = may_remove_most
        self._moved: dict[str, Entry] = {}  # by name, as they are now
        self._new = replace(new, folder=old.path(UPDATE_FOLDER))
        self._objects: dict[str, PatchObjects] = {}
        self._rewritten_masks: set[str] = set()  # by the patch's name
        self._tally: Counter[str] = Counter()
        self.report = Report()
        self.report.merge(plan.report)

    @cached_property
    def _changes(self) -> Changes:
        """Found late, so that the new snapshot is written meanwhile."""
        return Changes(self._old, self._plan, self._new.header)

    @cached_property
    def _decisions(self) -> Decisions:
        return Decisions.load(self._old)

    @property
    def can_mend(self) -> bool:
        return bool(self._changes.gaps) or self._changes.has_lost_files

    def run(self, inputs: InputFiles) -> tuple[list[str], Manifest]:
        """Return what changed, for people, and the manifest that `staging.finish` must get."""
        old, new = self._old, self._new
        dealt = read_unreviewed_split(old, self._decisions)
        with staging.preparing(new.folder), ThreadPoolExecutor(1) as aside:
            saving = aside.submit(save_inputs, self._plan, new, renew_recipe=True)
            wanted, surplus = self._wanted()
            other_cause = DAMAGE if self._changes.redo.any() else ONLY_SNAPSHOT_CHANGED
            if self._plan.recipe.sampler.mode == "grid":  # so that the refusal comes early
                self._check_removals(self._left_without_place())
            try:
                cuts = self._cut(wanted)
            finally:
                inputs.require_same_rasters(self._plan, self._host)
            stays = self._changes.has_entry & ~self._changes.redo
            stays[surplus] = False
            self._gather_entries(cuts, set(np.flatnonzero(stays).tolist()))
            if not new.entries and not self._plan.recipe.allow_empty:
                raise EmptyError("\n  ".join(["No patch would be left.", *self.report.lines()]))
            self._check_removals(set(old.names()) - set(new.names()))
            self._carry_over()
            self._write_objects()
            saving.result()  # the split reads the new snapshot
            dealt = self._split(dealt)
            self._host.stop_if_cancelled()
            back_up(old, self.report, self._discarded_masks(), new.folder)
            if self._changes.removes_most_features:
                back_up_only_labels(old, self.report, new.folder)
        manifest = replace(new, folder=old.folder)
        staging.commit(manifest, dealt, self._plan.writer.footprints)
        tally = ", ".join(f"{self._tally[how]:,} {how}" for how in ("changed", "added", "removed"))
        images = f" Images rewritten: {self._tally['images']:,}." * bool(self._tally["images"])
        causes = "; ".join(self._changes.causes())
        causes = causes or "tiles that had failed" * bool(self._changes.gaps) or other_cause
        return [f"Updated for {causes}.", f"Patches: {tally}.{images}"], manifest

    def _check_removals(self, names: set[str]) -> None:
        if not self._may_remove_most:
            require_most_kept(self._old, names)

    def _displaced(self) -> list[Entry]:
        """Return the patches whose position the plan lacks."""
        placed = set(map(id, self._changes.entries))
        return [entry for entry in self._old.entries if id(entry) not in placed]

    def _successors(self, numbers: list[int]) -> dict[str, int]:
        """Return, by name, which of these new anchors each displaced patch moves to."""
        entries, size = self._displaced(), self._plan.recipe.sampler.patch_size
        places = np.array([self._changes.place(entry) for entry in entries])
        pairs = nearest_pairs(places, self._plan.anchors[numbers], size)
        return {self._old.name(entries[old]): numbers[new] for old, new in pairs}

    def _left_without_place(self) -> set[str]:
        free = np.flatnonzero(~self._changes.has_entry).tolist()
        return set(map(self._old.name, self._displaced())) - self._successors(free).keys()

    def _discarded_masks(self) -> list[Entry]:
        """Return the old entries whose mask is removed, or has a successor in the folder aside."""
        names, written = set(self._new.names()), self._rewritten_masks
        pairs = zip(self._old.entries, self._old.names(), strict=True)
        return [entry for entry, name in pairs if name not in names or name in written]

    def _carry_over(self) -> None:
        """Pass on what only the imagery could tell, unused class IDs, and moved decisions."""
        old, new = self._old, self._new
        kept = [gaps.GAPS, "credits"] if is_recorded(self._plan.imagery) else []
        new.header[EXTENSION_KEY] |= {
            key: old.extension[key] for key in kept if key in old.extension
        }
        in_use = class_tables(new)
        if unused := {key: its for key, its in class_tables(old).items() if key not in in_use}:
            new.header[EXTENSION_KEY][EARLIER_CLASSES] = unused
        decisions = self._decisions
        if self._moved.keys() & decisions.original_positions.keys():
            entries = [self._moved.get(old.name(e)) or self._shifted(e) for e in old.entries]
            decisions.save(replace(new, entries=entries))

    def _shifted(self, entry: Entry) -> Entry:
        shifted = entry.copy()
        shifted["row"], shifted["col"] = self._changes.place(entry)
        return shifted

    def _wanted(self) -> tuple[Array, Array]:
        """Return the anchors to cut, and those that the cap on background leaves out."""
        changes, plan = self._changes, self._plan
        if plan.recipe.sampler.background_ratio == 1:
            return np.flatnonzero(changes.redo), np.zeros(0, int)
        judged = {
            number: self._is_labelled(entry)
            for number, entry in enumerate(changes.entries)
            if entry and not changes.redo[number]
        }
        known = changes.known(np.flatnonzero(changes.redo).tolist())
        surplus = surplus_background(plan, self._host, judged, known)
        self.report.add(Reason.PATCHES_OF_BACKGROUND, len(surplus))
        return np.setdiff1d(np.flatnonzero(changes.redo | ~changes.has_entry), surplus), surplus

    def _is_labelled(self, entry: Entry) -> bool:
        objects = self._changes.objects.get(self._old.name(entry), PatchObjects())
        return self._plan.task.class_amounts(self._old, entry, objects, 1)[1] > 0

    def _cut(self, numbers: Array) -> dict[int, CutPatch]:
        jobs = self._plan.jobs_for(numbers, self._new.folder, self._changes.known(numbers.tolist()))
        results, done, started = list[JobResult](), 0, time.monotonic()
        for result in run_jobs(jobs, self._plan, self._host, self._new.folder):
            results.append(result)
            self.report.merge(result.report)
            done += result.handled
            pace = (time.monotonic() - started) / done
            self._host.progress(done, len(numbers), pace * (len(numbers) - done))
        self._weigh_gaps(results)
        return {cut.anchor: cut for result in results for cut in result.cuts}

    def _weigh_gaps(self, results: list[JobResult]) -> None:
        plan, changes = self._plan, self._changes
        if fresh := gaps.newly_failed(results, plan, changes.gaps):
            gaps.require_none_under(fresh, plan.anchors[changes.has_entry].tolist(), plan)
            for chunk in plan.chunks:
                gaps.require_few(fresh, plan, chunk)
        gaps.record(self._new, gaps.newly_failed(results, plan))

    def _gather_entries(self, cuts: dict[int, CutPatch], staying: set[int]) -> None:
        """Patches keep their order and names, also those that move a little with their feature.

        New ones follow, with numbers never used before.
        """
        old, changes, ours = self._old, self._changes, self._new.header[EXTENSION_KEY]
        used = (int(found[1]) + 1 for name in old.names() if (found := PATCH_NAME.fullmatch(name)))
        free = count(max([old.extension.get("next_patch", 0), *used]))
        chunk = max((entry["chunk"] + 1 for entry in old.entries), default=0)
        anchor_of = {id(entry): number for number, entry in enumerate(changes.entries) if entry}
        fresh = sorted(number for number in cuts if not changes.has_entry[number])
        successors = self._successors(fresh)
        for entry, name in zip(old.entries, old.names(), strict=True):
            number = successors.get(name, anchor_of.get(id(entry), -1))
            if number in cuts:
                self._add(cuts[number], entry["chunk"], entry["files"], entry)
                self._moved |= {name: self._new.entries[-1]} if name in successors else {}
            elif number in staying:
                self._keep(entry, number)
            else:
                self._tally["removed"] += 1
        for number in sorted({*fresh} - {*successors.values()}):
            self._add(cuts[number], chunk, self._plan.layout.paths(next(free)), None)
        ours["next_patch"] = next(free)

    def _keep(self, entry: Entry, number: int) -> None:
        kept, regions = self._shifted(entry), self._plan.regions
        kept["summary"] = {key: v for key, v in entry["summary"].items() if key != "region"}
        kept["summary"] |= {} if regions is None else {"region": regions[number]}
        self._new.entries.append(kept)
        if (objects := self._changes.objects.get(name := self._old.name(entry))) is not None:
            links, left_out = map(self._relinked, (objects.links, objects.left_out))
            self._objects[name] = PatchObjects(objects.rows, links, left_out)

    def _add(self, cut: CutPatch, chunk: int, paths: dict[str, str], was: Entry | None) -> None:
        """A file that comes out as it is stays untouched."""
        old, entry, written = self._old, entry_of(self._plan, cut, chunk, paths), set()
        for role, relative in paths.items():
            waiting = self._new.folder / waiting_path(".", cut.anchor, role)
            if not waiting.exists():
                continue
            if old.path(relative).is_file() and filecmp.cmp(waiting, old.path(relative), False):
                waiting.unlink()
            else:
                self._new.path(relative).parent.mkdir(parents=True, exist_ok=True)
                waiting.replace(self._new.path(relative))
                written.add(role)
        self._new.entries.append(entry)
        if "mask" in written:
            self._rewritten_masks.add(old.name(entry))
        if cut.objects is not None:
            self._objects[old.name(entry)] = cut.objects
        if was is None:
            self._tally["added"] += 1
            return
        before = self._changes.objects.get(old.name(was), PatchObjects())
        rows = [list(map(list, (its or PatchObjects()).rows)) for its in (before, cut.objects)]
        self._tally["changed"] += (
            bool(written) or rows[0] != rows[1] or entry["summary"] != was["summary"]
        )
        self._tally["images"] += bool(written & {*old.image_roles})

    def _relinked(self, links: Any) -> list[FeatureLink]:
        """A feature's row in the snapshot moves when others before it come or go."""
        return [self._links[row - 1] for row, _ in links]

    @cached_property
    def _links(self) -> list[FeatureLink]:
        labels: Any = self._plan.labels["labels"]
        difference: Any = self._changes.labels["labels"]
        ids = labels.source_ids
        return [(row + 1, ids[row] if row >= 0 else None) for row in difference.new_rows.tolist()]

    def _write_objects(self) -> None:
        """An annotation that is as it was keeps its ID. No other ever gets one that was used."""
        if not self._plan.task.object_row_length:
            return
        store, chunks = self._changes.objects, defaultdict[int, dict[str, PatchObjects]](dict)
        earlier = annotation_ids(store)
        used = (max(ids) + 1 for ids in earlier.values() if ids)
        free = count(max([self._old.extension.get("next_annotation", 1), *used]))
        for entry, name in zip(self._new.entries, self._new.names(), strict=True):
            objects, before = self._objects[name], store.get(name, PatchObjects())
            ids = earlier.get(name, ())
            if objects.rows is not before.rows:
                ids = list(_continued_ids(objects, before, ids, free))
            chunks[entry["chunk"]][name] = objects._replace(ids=list(ids))
        for chunk, patches in chunks.items():
            write_chunk(self._new.folder, chunk, patches)
        self._new.header[EXTENSION_KEY]["next_annotation"] = next(free)

    def _split(self, dealt: Split | None) -> Split | None:
        old, new, plan = self._old, self._new, self._plan
        asked = new.header[EXTENSION_KEY]["split"] = as_asked(
            plan.recipe.split, plan.split_polygons
        )
        if dealt is None:
            settings = plan.recipe.split
            return (
                split_dataset(new, settings, plan.split_polygons, self.report) if settings else None
            )
        is_same = old.is_legacy and has_same_split(old, plan)
        if asked and asked != old.extension.get("split") and not is_same:
            new.header[EXTENSION_KEY]["split"] = old.extension.get("split")
            self.report.warn(SPLIT_KEPT_WARNING)
        names, part_of = new.names(), dealt.by_name()
        removed = set(old.names()) - set(names)
        gone = {
            self._changes.place(entry): part_of[name]
            for entry, name in zip(old.entries, old.names(), strict=True)
            if name in removed and name in part_of
        }
        dealt = replace(dealt.without(removed), record=self._with_lattice(dealt.record))
        before = set(old.names())
        is_new = np.array([name not in before for name in names], bool)
        strategy = plan.recipe.split.strategy if plan.recipe.split else BALANCED
        if old.is_legacy and strategy == BALANCED:
            dealt = as_balanced(dealt)
        stock, verdicts = build_split_inputs(new, self._objects), self._decisions.verdicts
        if leaving := too_near(stock, dealt, self._moved.keys(), verdicts):
            self.report.warn(
                f"{pluralize(len(leaving), 'patch')} went to no split, for now lying too "
                "near val or "
                f"test: {join_names(sorted(leaving), 5)}."
            )
            dropped = {"dropped": dealt.record.get("dropped", 0) + len(leaving)}
            dealt = replace(dealt.without(leaving), record=dealt.record | dropped)
        dealer = dealer_for(dealt, stock, plan.split_polygons, self.report)
        return dealer.add_to(dealt, is_new, gone, verdicts)

    def _with_lattice(self, record: dict[str, Any]) -> dict[str, Any]:
        """The blocks stay where they lie on the ground, also when the grid grows around them."""
        ours = record.get(EXTENSION_KEY, {})
        side = ours.get("block_size") or record.get("settings", {}).get("block_size")
        side = side or default_block_size(self._old.entries, self._old.patch_size or 1)
        origin = np.add(ours.get("origin", (0, 0)), self._changes.shift).tolist()
        return record | {EXTENSION_KEY: ours | {"block_size": side, "origin": origin}}


def _continued_ids(
    objects: PatchObjects, before: PatchObjects, ids: Any, free: Iterator[int]
) -> Iterator[int]:
    by_row = defaultdict(list)
    for row, number in reversed(list(zip(before.rows, ids, strict=True))):
        by_row[tuple(row)].append(number)
    return (its.pop() if (its := by_row.get(tuple(row))) else next(free) for row in objects.rows)
