"""Numbering the cut patches in a fixed order, and saving a run's progress in the manifest.

A chunk is a group of nearby patches, and the unit of resuming. A role is a key of a patch's files,
such as "image" or "mask". A gap is a window whose web tile failed.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import cast

from ..dataset import objects
from ..dataset.entries import Entry, EntryExtension
from ..dataset.manifest import Manifest
from ..files_in_use import discard_tree, move, remove_file
from ..host import Host
from ..parallel.progress import Progress
from ..parallel.threads import parallel_map
from ..report import Report
from . import gaps
from .folder import WAITING_FOLDER, remove_unlisted
from .job import CutPatch, JobResult, PatchJob, waiting_path
from .plan import DatasetPlan
from .workers import Workers

MIN_SECONDS_BETWEEN_SAVES = 2.0
SAVE_TIME_SHARE = 0.05  # the largest share of the run time spent on saving the manifest
QUICK_SAVE_SECONDS = 0.5  # after an error, the manifest is saved only if saving is this quick


class Committer:
    """Cuts the chunks that a manifest does not have yet, and adds their patches to it."""

    def __init__(self, plan: DatasetPlan, manifest: Manifest, host: Host) -> None:
        self._plan, self._manifest, self._host = plan, manifest, host
        self._tmp_dir = manifest.path(WAITING_FOLDER)
        self._record = manifest.extension.progress  # saved, so that a later run can resume
        self.report = Report.from_json(self._record.skipped)
        self.restored = 0  # patches whose lost files were cut again
        self._saved_at = time.monotonic()
        self._save_seconds = 0.0
        done = sum(map(len, plan.chunks[: self._record.chunks]))
        self._progress_bar = Progress(host, sum(map(len, plan.chunks)), done=done)

    def run(self, workers: Workers) -> None:
        """Restore lost files, and cut the remaining chunks. The manifest is saved periodically."""
        plan, first = self._plan, self._record.chunks
        folders = {output.folder for output in plan.layout.outputs}
        if not self._manifest.complete:
            remove_unlisted(self._manifest, folders)
        discard_tree(self._tmp_dir)
        for folder in (self._tmp_dir, *map(self._manifest.path, folders)):
            folder.mkdir(parents=True, exist_ok=True)
        self._progress_bar.show()
        try:
            self._restore_lost_files()
            jobs = (job for c in plan.chunks[first:] for job in plan.jobs_for(c, self._tmp_dir, {}))
            results = workers.run_jobs(jobs, plan.imagery, self._host, self._tmp_dir)
            with closing(results):
                for chunk in range(first, len(plan.chunks)):
                    self._commit(chunk, self._take_results(len(plan.chunks[chunk]), results))
                    interval = max(MIN_SECONDS_BETWEEN_SAVES, self._save_seconds / SAVE_TIME_SHARE)
                    if time.monotonic() - self._saved_at > interval:
                        self._save()
        except Exception:
            discard_tree(self._tmp_dir)  # on a full disk, this makes room
            if self._save_seconds < QUICK_SAVE_SECONDS:
                with suppress(OSError):
                    self._save()
            raise
        discard_tree(self._tmp_dir)

    def _take_results(self, position_count: int, results: Iterator[JobResult]) -> list[JobResult]:
        """Take results until they cover `position_count` positions, and advance the progress."""
        chunk_results = []
        while position_count:
            chunk_results.append(result := next(results))
            position_count -= result.position_count
            self._progress_bar.advance(result.position_count)
        return chunk_results

    def _commit(self, chunk: int, results: Sequence[JobResult]) -> None:
        """Number a chunk's patches, move their files into place, and add their entries."""
        plan, manifest = self._plan, self._manifest
        new_gaps = gaps.collect(results, plan)
        gaps.check_tolerance(new_gaps, plan, plan.chunks[chunk])
        by_index = {cut.position_index: cut for result in results for cut in result.cuts}
        cuts = [by_index[index] for index in plan.chunks[chunk].tolist() if index in by_index]
        entries, chunk_objects = [], {}
        for number, cut in enumerate(cuts, len(manifest.entries)):
            entry = make_entry(plan, cut, chunk, plan.layout.paths(number))
            entries.append(entry)
            self._move_files(cut, entry, entry["files"])
            if cut.objects is not None:
                chunk_objects[manifest.name(entry)] = cut.objects
        if chunk_objects:
            objects.write_chunk(manifest.folder, chunk, chunk_objects)

        manifest.entries += entries
        gaps.record(manifest, new_gaps)
        for result in results:
            self.report.merge(result.report)
        self._record.chunks = chunk + 1
        self._record.labelled += sum(cut.is_labelled for cut in cuts)
        self._record.skipped = self.report.to_json()

    def _move_files(self, cut: CutPatch, entry: Entry, roles: Iterable[str]) -> None:
        for role in roles:
            target = f"{self._manifest.folder}/{entry['files'][role]}"
            move(waiting_path(self._tmp_dir, cut.position_index, role), target)

    def _save(self) -> None:
        started = time.monotonic()
        self._manifest.save()
        self._saved_at = time.monotonic()
        self._save_seconds = self._saved_at - started

    def _restore_lost_files(self) -> None:
        """Cut again, under their old names, the patches whose files are missing or empty."""
        by_chunk: dict[int, list[Entry]] = defaultdict(list)
        for entry in self._manifest.entries:
            by_chunk[entry["chunk"]].append(entry)
        for chunk, entries in by_chunk.items():
            self._host.stop_if_cancelled()
            objects_path = objects.chunk_path(self._manifest.folder, chunk)
            lacks_objects = self._plan.task.has_objects and not objects_path.exists()
            if damaged := [entry for entry in entries if lacks_objects or self._lost_roles(entry)]:
                self._restore(chunk, damaged, lacks_objects=lacks_objects)

    def _restore(self, chunk: int, entries: list[Entry], *, lacks_objects: bool) -> None:
        """Cut some patches of a chunk again, and replace only their lost files."""
        manifest, plan = self._manifest, self._plan
        by_position = {(entry["row"], entry["col"]): entry for entry in entries}
        positions = map(tuple, plan.positions[plan.chunks[chunk]].tolist())
        tiles = plan.tiles(plan.chunks[chunk][[position in by_position for position in positions]])
        jobs = (plan.job(tile, self._tmp_dir, {}) for tile in tiles)
        results = list(parallel_map(PatchJob.run, jobs, self._host))
        new_gaps = gaps.collect(results, plan, gaps.recorded(manifest))
        gaps.check_existing_patches(new_gaps, list(by_position), plan)
        chunk_objects = {}
        for cut in (cut for result in results for cut in result.cuts):
            entry = by_position[cut.patch.window.row, cut.patch.window.col]
            lost_roles = self._lost_roles(entry)
            for role in entry["files"].keys() - lost_roles:  # the user may have edited the old file
                remove_file(Path(waiting_path(self._tmp_dir, cut.position_index, role)))
            self._move_files(cut, entry, lost_roles)
            if "mask" in lost_roles:
                entry.setdefault("patchmill", {})["mask_crc32"] = cut.mask_crc32
            if cut.objects is not None:
                chunk_objects[manifest.name(entry)] = cut.objects
            self.restored += 1
        if lacks_objects:
            objects.write_chunk(manifest.folder, chunk, dict(sorted(chunk_objects.items())))

    def _lost_roles(self, entry: Entry) -> list[str]:
        """Return the roles of a patch's files that are missing or empty."""
        paths = ((role, self._manifest.folder / name) for role, name in entry["files"].items())
        return [role for role, path in paths if not (path.is_file() and path.stat().st_size)]


def make_entry(plan: DatasetPlan, cut: CutPatch, chunk: int, paths: dict[str, str]) -> Entry:
    """Return the manifest entry of a patch that was just cut."""
    window = cut.patch.window
    region = {} if plan.regions is None else {"region": plan.regions[cut.position_index]}
    entry = Entry(
        row=window.row,
        col=window.col,
        padded=window != cut.patch.inside,
        chunk=chunk,
        files=paths,
        summary=cut.summary | region,
    )
    missing, blanked, _ = cut.image
    values = {"missing": missing, "blanked": blanked, "mask_crc32": cut.mask_crc32}
    if extension := {key: value for key, value in values.items() if value is not None}:
        entry["patchmill"] = cast("EntryExtension", extension)
    return entry
