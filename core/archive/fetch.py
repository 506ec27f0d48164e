"""One run of a request: search, download, and a summary of the outcome.

A request is the settings file that says which satellite scenes to fetch into an archive folder.
A row is one line of the archive's items.jsonl: the record of one scene or composite.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import files
from ..catalog.providers.base import Provider
from ..catalog.registry import provider_class
from ..catalog.saved_pages import SavedPages
from ..catalog.scaling import ESA_OFFSET
from ..errors import CancelledError, EmptyError, StoppedError, join_names, pluralize
from ..files_in_use import discard_tree, remove_file
from ..host import Host
from ..net.client import Client
from ..parallel.executor import Executor, open_executor
from ..report import Report
from . import store
from .composite import CompositeDownloader
from .discovery import discover
from .downloader import SceneDownloader
from .existing import resolve_request
from .journal import Journal
from .records import build_manifest, cloud_scope
from .remote_bands import FetchContext
from .request import fetch_scope, request_yaml
from .settings import Request
from .site_changes import renamed_rows
from .sites import empty_site_lines, empty_sites, sites_geojson
from .store import Row
from .upgrade import upgrade_row

THREADS = 32
MAX_EXAMPLES = 5


@dataclass(frozen=True)
class Fetched:
    """The outcome of a fetch."""

    folder: Path
    counts: dict[str, int]  # of the archive's rows, by status
    new: int  # rows that this run acquired
    lines: list[str]  # a summary for the user
    warnings: list[str]
    failed: int  # failed rows, plus failed scenes of composites and failed quality bands
    failures: list[str]  # the warnings that describe the failures
    empty_sites: dict[str, str]  # why each site without imagery has none, by name

    @property
    def complete(self) -> bool:
        return not (self.failed or self.counts["pending"])


@contextmanager
def open_provider(request: Request, host: Host) -> Iterator[Provider]:
    provider_type = provider_class(request.provider)
    with closing(Client(host, provider_type.connections)) as client:
        provider = provider_type(client, host, request.provider_options, fetch_scope(request))
        with SavedPages() as provider.saved_pages:
            yield provider


def fetch(
    request: Request, host: Host, *, retry_failed: bool = False, allow_empty: bool = False
) -> Fetched:
    """Create or add to the archive of a request."""
    folder, report = request.folder, Report()
    with _lock_folder(folder), ExitStack() as stack:
        request, area, old_manifest = resolve_request(request, host, report)
        provider = stack.enter_context(open_provider(request, host))
        provider.check_login()
        discovery = discover(request, provider, area, old_manifest, report)
        if not (discovery.matches or old_manifest or allow_empty):
            raise discovery.no_match_error(provider)
        if not old_manifest:
            _clear_state(folder)
        rows, damaged = store.read_rows(folder, old_manifest) if old_manifest else ({}, [])
        for problem in damaged:
            report.warn(f"{problem} The row is recreated if the catalogue still has it.")
        if old_manifest.get("schemaVersion") == "1.0":
            for row in rows.values():
                upgrade_row(row, old_manifest)
        manifest = build_manifest(provider, discovery, old_manifest)
        journal = Journal(folder, manifest, renamed_rows(rows, area.renamed))
        if area.renamed or (folder / store.RENAMED_ITEMS_NAME).exists():  # left by a killed run
            store.write_rows(folder, old_manifest, rows)  # this empties the journal file
            journal.checkpoint_renamed()
        executor = stack.enter_context(_open_executor(request, provider, host, report))
        downloader_type = CompositeDownloader if request.is_composite else SceneDownloader
        downloader = downloader_type(executor, discovery, journal, host)
        downloader.add_pending_rows(retry_failed=retry_failed)
        _run_and_record(downloader, cloud_scope(request, old_manifest))
    result = _summarize(downloader, report)
    if result.complete and not (result.counts["acquired"] or allow_empty):
        details = [*result.lines[1:], *empty_site_lines(result.empty_sites)]
        raise EmptyError("\n".join(["No scenes match the filters.", *details]))
    return result


def _clear_state(folder: Path) -> None:
    """Delete the records of an earlier request that downloaded no imagery."""
    state_files = (path for path in (folder / store.STATE_FOLDER).rglob("*") if path.is_file())
    names = store.ITEMS_NAME, store.RENAMED_ITEMS_NAME, store.AREA_NAME, store.SITES_NAME
    for path in [*(folder / name for name in names), *state_files]:
        if path != folder / store.LOCK_PATH:
            remove_file(path)


@contextmanager
def _lock_folder(folder: Path) -> Iterator[None]:
    """Lock the archive. A new folder is removed again if the run writes nothing."""
    is_new = not folder.exists()
    try:
        with files.lock_folder(folder, store.LOCK_PATH):
            yield
    finally:
        files.remove_if_empty(folder / store.STATE_FOLDER)
        if is_new:
            files.remove_if_empty(folder)


@contextmanager
def _open_executor(
    request: Request, provider: Provider, host: Host, report: Report
) -> Iterator[Executor[FetchContext]]:
    scratch = request.folder / store.STATE_FOLDER / "downloads"
    for partial_file in request.folder.rglob("*.tif.tmp"):  # left by a run that was killed
        remove_file(partial_file)
    scratch.mkdir(exist_ok=True)
    try:
        with ThreadPoolExecutor(THREADS, thread_name_prefix="patchmill") as pool:
            if host.scheduler:
                provider.share_with_workers(scratch)
            context = FetchContext(request, provider, pool, scratch, report)
            with open_executor(context, host, scratch, provider.connections) as executor:
                yield executor
    finally:
        discard_tree(scratch)


def _run_and_record(downloader: SceneDownloader, scope: str) -> None:
    """Run the downloader, and record the run's start and outcome in the manifest."""
    journal, request = downloader.journal, downloader.request
    folder, run = request.folder, journal.manifest["dataset"]["runs"][-1]

    def finish(**outcome: Any) -> None:
        acquired = len(downloader.new_rows)
        failed = sum(row["status"] == "failed" for row in journal.rows.values())
        run.update(finished=store.now(), acquired=acquired, failed=failed, **outcome)
        journal.checkpoint()

    try:
        journal.checkpoint()
        area = downloader.discovery.area
        if request.aoi and request.aoi.path:
            files.write_atomic(folder / store.AREA_NAME, area.geojson())
        if area.sites:
            files.write_atomic(folder / store.SITES_NAME, sites_geojson(area.all_sites))
        files.write_atomic(folder / store.REQUEST_NAME, request_yaml(request))
        downloader.run(scope)
        finish()
    except (CancelledError, KeyboardInterrupt):
        finish(interrupted=True)
        raise
    except (StoppedError, OSError) as error:
        reason = str(error)
        if isinstance(error, OSError):
            reason = files.describe_disk_error(error, folder)
        with suppress(OSError):  # no row is lost if this fails: the journal file has them all
            finish(stopped=reason)
        raise StoppedError(reason) from None


def _summarize(downloader: SceneDownloader, report: Report) -> Fetched:
    journal, new_count = downloader.journal, len(downloader.new_rows)
    coverage, rows = journal.manifest["coverage"], list(journal.rows.values())
    counts, kind = coverage["counts"], "composite" if downloader.request.is_composite else "scene"
    acquired, size = pluralize(counts["acquired"], kind), files.format_size(coverage["bytes"])
    sites = downloader.discovery.area.all_sites
    empty = empty_sites(sites, rows)
    if sites:
        with_imagery = len(sites) - len(empty)
        acquired = f"{with_imagery:,} of {pluralize(len(sites), 'site')}, with {acquired}"
    lines = [
        f"{acquired} ({new_count:,} new, {size}) in {journal.folder}",
        *_filter_lines(rows),
        *downloader.discovery.skipped_lines(),
    ]
    errors, without_quality = downloader.runner.errors, downloader.without_quality
    failures = list(_failure_lines(rows, errors))
    if without_quality:
        ids = join_names((match.scene.id for match in without_quality), MAX_EXAMPLES)
        error = errors[without_quality[0].key]
        failures.append(f"The quality band of {ids} failed ({error}). The next run tries again.")
    warnings = [*report.lines(), *report.warnings, *_offset_lines(downloader.new_rows), *failures]
    if empty:
        warnings.insert(0, "\n".join(empty_site_lines(empty)))
    failed = counts["failed"] + len(store.failed_sources(rows)) + len(without_quality)
    return Fetched(journal.folder, counts, new_count, lines, warnings, failed, failures, empty)


def _filter_lines(rows: list[Row]) -> list[str]:
    """Count the filtered rows by reason, ignoring the figures that differ between rows."""
    texts = (str(row.get("reason")) for row in rows if row["status"] == "filtered")
    reasons = Counter(re.sub(r" is [\d.]+%,| of [\d-]+$", "", text) for text in texts)
    return [f"Scenes left out ({reason}): {count:,}" for reason, count in reasons.items()]


def _offset_lines(rows: list[Row]) -> Iterator[str]:
    """Yield a warning about the scenes whose offset was inferred from their pixels."""
    scenes = (scene for row in rows for scene in store.row_scenes(row))
    decisions = {s["itemId"]: s["provenance"]["extra"].get("sr_offset_decision") for s in scenes}
    explanations = {
        0.0: "that ESA's offset is already taken out",
        ESA_OFFSET: "that ESA's offset of -0.1 applies",
    }
    for offset, explanation in explanations.items():
        if ids := [item_id for item_id, d in decisions.items() if d and d["offset"] == offset]:
            names = join_names(ids, MAX_EXAMPLES)
            yield f"The records of {names} leave the offset unclear. The pixels show {explanation}."


def _failure_lines(rows: list[Row], attempted_keys: Collection[str]) -> Iterator[str]:
    failed_rows = (row for row in rows if row["status"] == "failed")
    # A scene that fails for many sites is named once.
    failed = list({row.get("itemId") or row["key"]: row for row in failed_rows}.values())
    for row in failed[:MAX_EXAMPLES]:
        line = f"{row.get('itemId') or row['key']} failed: {row.get('error')}."
        if "itemId" in row and row["key"] not in attempted_keys:
            line += f" That was in an earlier run, which used its {row.get('attempts')} attempts."
        yield line
    if len(failed) > MAX_EXAMPLES:
        yield f"{len(failed) - MAX_EXAMPLES:,} more failed; {store.ITEMS_NAME} says why."
    for row in rows:
        if row["status"] == "acquired" and (missing := row.get("failedSources")):
            ids = join_names((source["itemId"] for source in missing), MAX_EXAMPLES)
            yield f"{row['key']} lacks {ids} ({missing[0].get('error')}). The next run tries again."
