"""Filtering and downloading scenes, and recording each one's status in the archive.

A row is one line of the archive's items.jsonl: the record of one scene or composite.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cache, partial

from ..catalog.offsets import neighbours
from ..catalog.scene import Scene
from ..errors import pluralize
from ..host import Host
from ..parallel.executor import Executor
from . import clouds, store
from .attempts import RetryRunner
from .batches import SceneTask
from .clouds import CloudCover
from .discovery import Discovery, MatchedScene
from .download import download_scene, save_stac_item
from .journal import Journal, ResultCache
from .product import Product
from .records import scene_row
from .remote_bands import FetchContext
from .store import EXTENSION_KEY, STATE_FOLDER, Row

UNFINISHED = ("pending", "failed")


class SceneDownloader:
    """Downloads each matched scene into its own files, and updates its row in the journal."""

    def __init__(
        self, executor: Executor[FetchContext], discovery: Discovery, journal: Journal, host: Host
    ) -> None:
        self.discovery, self.journal, self.host = discovery, journal, host
        self.request = discovery.request
        self.runner = RetryRunner(executor, host, self._record_failure)
        self.new_rows: list[Row] = []  # acquired by this run
        self.without_quality: list[MatchedScene] = []  # older scenes whose quality band failed
        self._cloud_cache = ResultCache(journal.folder / STATE_FOLDER / "clouds.jsonl")
        self._match_of = {match.scene: match for match in discovery.matches}  # of any one site
        self._metadata_lock = threading.Lock()

    def add_pending_rows(self, *, retry_failed: bool) -> None:
        """Give every match a row before anything is fetched, and update the rows of past runs."""
        rows, pending = self.journal.rows, self._pending_rows()
        for key, new_row in pending.items():
            old_row = rows.get(key, {})
            if old_row.get("status") == "failed" and not retry_failed:
                self.runner.failures[key] = old_row.get("attempts") or 0
            elif not (self.journal.is_on_disk(key) or old_row.get("status") == "superseded"):
                rows[key] = new_row | {"attempts": 0}
        successors = {
            record["provider_item_id"]: record.get("superseded_by")
            for records in self.discovery.excluded.values()
            for record in records
        }
        for key, row in rows.items():
            if key not in pending and row["status"] in UNFINISHED:
                rows[key] = _as_filtered(row, "no longer listed for this request")
            elif successor := successors.get(row.get("itemId")):
                row["supersededBy"] = successor

    def run(self, scope: str) -> None:
        """Filter and download the scenes. `scope` is what cloud is measured over: area or scene."""
        matches = self._apply_filters(scope)
        self.journal.checkpoint()
        self._fetch(matches)

    def _pending_rows(self) -> dict[str, Row]:
        return {match.key: scene_row(match) for match in self.discovery.matches}

    def _product(self, match: MatchedScene) -> Product:
        return Product.of(self.request, match.scene.sensor, match.scene)

    def _download(
        self,
        matches: Sequence[MatchedScene],
        target: Callable[[MatchedScene], tuple[Product, str]],
        record: Callable[[MatchedScene, Row], None],
        unit: str,
    ) -> None:
        """Download scenes. `target` gives what to store of each, and the stem of its files."""

        @cache
        def others(scene: Scene) -> list[MatchedScene]:
            return [self._match_of[other] for other in neighbours(scene, self._match_of)]

        def task(match: MatchedScene) -> SceneTask:
            return partial(download_scene, match, *target(match), others(match.scene))

        def finish(match: MatchedScene, fetched: Row) -> None:
            with self._metadata_lock:  # sites share the file
                save_stac_item(match, self.request)
            record(match, fetched)

        self.runner.run(task, finish, matches, unit)

    def _fetch(self, matches: Sequence[MatchedScene]) -> None:
        def record(match: MatchedScene, fetched: Row) -> None:
            row = self._scene_row(match)
            row |= fetched | {EXTENSION_KEY: row[EXTENSION_KEY] | fetched[EXTENSION_KEY]}
            self._mark_acquired(row, self.runner.failures[match.key] + 1)

        rows = self.journal.rows
        unfinished = [match for match in matches if rows[match.key]["status"] in UNFINISHED]
        self._download(unfinished, lambda m: (self._product(m), _stem(m)), record, "scenes")
        self._add_quality_bands()

    def _add_quality_bands(self) -> None:
        """Fetch the quality band of scenes that were stored without it. Their other files stay."""
        rows = self.journal.rows

        def lacks_quality(match: MatchedScene) -> bool:
            row = rows[match.key]
            is_wanted = row["status"] == "acquired" and self._product(match).qa_set == "qa"
            return is_wanted and all(file.get("bandSet") != "qa" for file in row["files"])

        def target(match: MatchedScene) -> tuple[Product, str]:
            return self._product(match).quality_only, _stem(match)

        def record(match: MatchedScene, fetched: Row) -> None:
            row = rows[match.key]
            self.journal.record(row | {"files": row["files"] + fetched["files"]})

        if lacking := list(filter(lacks_quality, self.discovery.matches)):
            self._download(lacking, target, record, "quality bands")
        self.without_quality = list(filter(lacks_quality, lacking))

    def _apply_filters(self, scope: str) -> list[MatchedScene]:
        """Mark the scenes that the filters leave out, and return the others."""
        filters = self.request.filters
        reads_qa = filters.filters_by_cloud and scope == "area"
        usable = []
        for match in self.discovery.matches:
            needed_bands = set(self._product(match).assets)
            if reads_qa and match.scene.sensor.qa:
                needed_bands.add(match.scene.sensor.qa)
            if missing := sorted(needed_bands - match.scene.assets.keys()):
                self._mark_filtered(match, match.scene.describe_missing(missing))
            elif any("zarr" in match.scene.assets[band].media_type for band in needed_bands):
                self._mark_filtered(match, "its bands are Zarr, not GeoTIFF or JPEG 2000")
            else:
                usable.append(match)
        if not filters.filters_by_cloud:
            return usable
        to_measure = {match: None for match in usable if reads_qa and match.scene.sensor.quality}
        covers = self._measure_clouds(list(to_measure)) if to_measure else {}
        covers |= {m.key: clouds.estimate(m) for m in usable if m not in to_measure}
        measured = [match for match in usable if match.key in covers]
        clear = [m for m in measured if self._passes_cloud_limit(m, covers[m.key], scope)]
        left_out = set(measured) - set(clear)
        if filters.clearest:
            clearest_dates = pluralize(filters.clearest, "clearest date")
            for match in clouds.beyond_clearest_dates(clear, covers, filters.clearest):
                self._mark_filtered(
                    match, f"not among the {clearest_dates} of {match.window.label}"
                )
                left_out.add(match)
        return [match for match in usable if match not in left_out]

    def _measure_clouds(self, matches: Sequence[MatchedScene]) -> dict[str, CloudCover]:
        """Return the cloud cover by key, reading the quality bands that are not yet measured."""
        saved = self._cloud_cache
        unmeasured = [match for match in matches if match.cache_key not in saved.results]
        if not self.request.filters.clearest:
            unmeasured = [match for match in unmeasured if not self.journal.is_on_disk(match.key)]
        self.runner.run(
            lambda match: partial(clouds.measure, match),
            lambda match, cover: saved.record(match.cache_key, cover),
            unmeasured,
            "scenes checked for cloud",
        )
        return {
            match.key: CloudCover(result["observed_km2"], result["cloud_percent"])
            for match in matches
            if (result := saved.results.get(match.cache_key))
        }

    def _passes_cloud_limit(self, match: MatchedScene, cover: CloudCover, scope: str) -> bool:
        """Return whether a scene is clear enough, and mark it as filtered if not."""
        limit = self.request.filters.max_cloud_percent
        is_cloud_known = scope == "area" or match.scene.cloud is not None
        if scope == "area" and not cover.observed_km2:
            self._mark_filtered(match, "it has no pixels in the area")
        elif is_cloud_known and cover.cloud_percent > limit:
            cloud = f"cloud over the {scope} is {cover.cloud_percent:.1f}%"
            self._mark_filtered(match, f"{cloud}, above the limit of {limit:g}%")
        elif scope == "area" and match.grid.part.site and not cover.clear_km2:
            self._mark_filtered(match, "cloud covers the whole site")
        else:
            return True
        return False

    def _mark_filtered(self, match: MatchedScene, reason: str) -> None:
        if self.journal.rows.get(match.key, {}).get("status") not in ("acquired", "superseded"):
            self.journal.rows[match.key] = _as_filtered(self._scene_row(match), reason)

    def _scene_row(self, match: MatchedScene) -> Row:
        row = scene_row(match)
        if cover := self._cloud_cache.results.get(match.cache_key):
            row[EXTENSION_KEY]["areaCloudPercent"] = round(cover["cloud_percent"], 2)
        return row

    def _mark_acquired(self, row: Row, attempts: int) -> None:
        row = row | {"status": "acquired"} | attempt_record(attempts)
        self.journal.record(row)
        self.new_rows.append(row)

    def _record_failure(self, match: MatchedScene) -> None:
        if self.journal.is_on_disk(match.key):  # it is acquired; only its quality band failed
            return
        failures, error = self.runner.failures[match.key], self.runner.errors[match.key]
        has_failed = self.runner.has_failed(match)
        status = {"status": "failed", "error": error} if has_failed else {"lastError": error}
        self.journal.record(self._scene_row(match) | status | attempt_record(failures))


def _stem(match: MatchedScene) -> str:
    """Return the path of a scene's files in the archive, up to their band set."""
    day = match.scene.date
    return f"{match.folder}/{day.year}/{day}_{match.file_id}"


def _as_filtered(row: Row, reason: str) -> Row:
    return {k: v for k, v in row.items() if k != "error"} | {"status": "filtered", "reason": reason}


def attempt_record(attempts: int) -> Row:
    return {"attempts": attempts, "software": store.software_record(), "updated": store.now()}
