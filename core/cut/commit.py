"""Numbering the patches that jobs cut, in a fixed order, and recording how far a run got."""

import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import cast

from ..dataset import objects
from ..dataset.entries import Entry, EntryExtension
from ..dataset.manifest import Manifest
from ..formats.json_schema import EXTENSION_KEY
from ..host import Host
from ..parallel.threads import parallel_map
from ..report import Report
from . import gaps
from .execution import run_jobs
from .folder import WAITING_FOLDER, remove_unlisted
from .job import CutPatch, JobResult, PatchJob, waiting_path
from .plan import DatasetPlan

MIN_SECONDS_BETWEEN_SAVES = 2.0
SAVE_TIME_SHARE = 0.05  # of the run, however long the manifest grows
QUICK_SAVE_SECONDS = 0.5


class Committer:
    """Cuts the chunks that the manifest does not have yet."""

    def __init__(self, plan: DatasetPlan, manifest: Manifest, host: Host) -> None:
        self._plan, self._manifest, self._host = plan, manifest, host
        self._waiting = manifest.path(WAITING_FOLDER)
        self._progress = manifest.header[EXTENSION_KEY]["progress"]
        self.report = Report.from_json(self._progress["skipped"])
        self._started = self._saved_at = time.monotonic()
        self._save_seconds = 0.0
        self.restored, self._total = 0, sum(map(len, plan.chunks))
        self._done = self._done_before = sum(map(len, plan.chunks[: self._progress["chunks"]]))

    def run(self) -> None:
        folders = {output.folder for output in self._plan.layout.outputs}
        if not self._manifest.complete:
            remove_unlisted(self._manifest, folders)
        shutil.rmtree(self._waiting, ignore_errors=True)
        for folder in (self._waiting, *map(self._manifest.path, folders)):
            folder.mkdir(parents=True, exist_ok=True)
        first = self._progress["chunks"]
        self._host.progress(self._done, self._total, None)
        try:
            self._restore_lost_files()
            jobs = self._plan.jobs(first, self._waiting)
            with closing(run_jobs(jobs, self._plan, self._host, self._waiting)) as results:
                for number in range(first, len(self._plan.chunks)):
                    self._commit(number, self._collect(len(self._plan.chunks[number]), results))
                    pause = max(MIN_SECONDS_BETWEEN_SAVES, self._save_seconds / SAVE_TIME_SHARE)
                    if time.monotonic() - self._saved_at > pause:
                        self._save()
        except Exception:
            shutil.rmtree(self._waiting, ignore_errors=True)  # on a full disk, this makes room
            if self._save_seconds < QUICK_SAVE_SECONDS:
                with suppress(OSError):
                    self._save()
            raise
        self._waiting.rmdir()

    def _restore_lost_files(self) -> None:
        """Cut again, under their old names, the patches whose files are missing or empty."""
        manifest, plan = self._manifest, self._plan
        by_chunk: dict[int, list[Entry]] = defaultdict(list)
        for entry in manifest.entries:
            by_chunk[entry["chunk"]].append(entry)
        for chunk, entries in by_chunk.items():
            self._host.stop_if_cancelled()
            lacks_objects = (
                plan.task.object_row_length
                and not objects.chunk_path(manifest.folder, chunk).exists()
            )
            lost = {
                (e["row"], e["col"]): e for e in entries if lacks_objects or self._lost_roles(e)
            }
            if not lost:
                continue
            places = map(tuple, plan.anchors[plan.chunks[chunk]].tolist())
            tiles = plan.tiles(plan.chunks[chunk][[place in lost for place in places]])
            jobs = (plan.job(tile, self._waiting) for tile in tiles)
            results = list(parallel_map(PatchJob.run, jobs, self._host))
            failed = gaps.newly_failed(results, plan, gaps.recorded(manifest))
            gaps.require_none_under(failed, list(lost), plan)
            cuts = [cut for result in results for cut in result.cuts]
            found = self._put_in_place([self._for_lost(c, lost[c.patch.window[:2]]) for c in cuts])
            if lacks_objects:
                objects.write_chunk(manifest.folder, chunk, dict(sorted(found.items())))
            self.restored += len(cuts)

    def _lost_roles(self, entry: Entry) -> list[str]:
        paths = ((role, self._manifest.folder / name) for role, name in entry["files"].items())
        return [role for role, path in paths if not (path.is_file() and path.stat().st_size)]

    def _for_lost(self, cut: CutPatch, entry: Entry) -> tuple[CutPatch, Entry, list[str]]:
        """Keep only the new files whose old ones are lost. The user may have edited the rest."""
        lost = self._lost_roles(entry)
        for role in entry["files"].keys() - lost:
            Path(waiting_path(self._waiting, cut.anchor, role)).unlink()
        if "mask" in lost:
            entry.setdefault("patchmill", {})["mask_crc32"] = cut.mask_crc32
        return cut, entry, lost

    def _collect(self, count: int, results: Iterator[JobResult]) -> list[JobResult]:
        collected = []
        while count:
            collected.append(next(results))
            count -= collected[-1].handled
            self._done += collected[-1].handled
            pace = (time.monotonic() - self._started) / (self._done - self._done_before)
            self._host.progress(self._done, self._total, pace * (self._total - self._done))
        return collected

    def _commit(self, chunk: int, results: Sequence[JobResult]) -> None:
        failed = gaps.newly_failed(results, self._plan)
        gaps.require_few(failed, self._plan, self._plan.chunks[chunk])
        by_anchor = {cut.anchor: cut for result in results for cut in result.cuts}
        cuts = [by_anchor[n] for n in self._plan.chunks[chunk].tolist() if n in by_anchor]
        numbered, plan = enumerate(cuts, len(self._manifest.entries)), self._plan
        entries = [entry_of(plan, cut, chunk, plan.layout.paths(n)) for n, cut in numbered]
        found = self._put_in_place((c, e, e["files"]) for c, e in zip(cuts, entries, strict=True))
        if found:
            objects.write_chunk(self._manifest.folder, chunk, found)

        self._manifest.entries += entries
        gaps.record(self._manifest, failed)
        for result in results:
            self.report.merge(result.report)
        self._progress["chunks"] = chunk + 1
        self._progress["labelled"] += sum(cut.is_labelled for cut in cuts)
        self._progress["skipped"] = self.report.to_json()

    def _put_in_place(
        self, cuts: Iterable[tuple[CutPatch, Entry, Iterable[str]]]
    ) -> dict[str, objects.PatchObjects]:
        """Give these roles' waiting files their names, and return the objects by patch name."""
        found = {}
        for cut, entry, roles in cuts:
            for role in roles:
                waiting, path = waiting_path(self._waiting, cut.anchor, role), entry["files"][role]
                os.replace(waiting, f"{self._manifest.folder}/{path}")  # noqa: PTH105
            if cut.objects is not None:
                found[self._manifest.name(entry)] = cut.objects
        return found

    def _save(self) -> None:
        started = time.monotonic()
        self._manifest.save()
        self._saved_at = time.monotonic()
        self._save_seconds = self._saved_at - started


def entry_of(plan: DatasetPlan, cut: CutPatch, chunk: int, paths: dict[str, str]) -> Entry:
    window, inside, _ = cut.patch
    region = {} if plan.regions is None else {"region": plan.regions[cut.anchor]}
    entry = Entry(
        row=window.row,
        col=window.col,
        padded=window != inside,
        chunk=chunk,
        files=paths,
        summary=cut.summary | region,
    )
    notes = {
        "missing": cut.image.missing,
        "blanked": cut.image.blanked,
        "mask_crc32": cut.mask_crc32,
    }
    if ours := {key: note for key, note in notes.items() if note is not None}:
        entry["patchmill"] = cast("EntryExtension", ours)
    return entry
