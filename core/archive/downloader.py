"""Bringing an archive's rows from pending to acquired, failed or filtered."""

from collections.abc import Sequence

from ..errors import join_names, pluralize
from ..host import Host
from . import clouds, store
from .attempts import Attempts
from .clouds import CloudCover
from .discovery import Discovery, MatchedScene
from .download import download_scene, scene_stem
from .execution import SceneExecutor
from .journal import Journal, ResultCache
from .product import Product
from .records import scene_row
from .store import EXTENSION_KEY, STATE_FOLDER, Row

UNFINISHED = ("pending", "failed")


class SceneDownloader:
    """A file for each scene."""

    def __init__(self, hands: SceneExecutor, found: Discovery, ledger: Journal, host: Host) -> None:
        self.hands, self.discovery, self.journal, self.host = hands, found, ledger, host
        self.request = found.request
        self.attempts = Attempts(hands, host, self._record_failure)
        self.new_rows: list[Row] = []  # acquired by this run
        self._cloud_cache = ResultCache(ledger.folder / STATE_FOLDER / "clouds.jsonl")

    def add_pending_rows(self, *, retry_failed: bool) -> None:
        """Give all that was found a row, before anything is fetched."""
        rows, listed = self.journal.rows, self._pending_rows()
        for key, fresh in listed.items():
            old = rows.get(key, {})
            if old.get("status") == "failed" and not retry_failed:
                self.attempts.failures[key] = old.get("attempts") or 0
            elif not (self.journal.is_on_disk(key) or old.get("status") == "superseded"):
                rows[key] = fresh | {"attempts": 0}
        successors = {
            record["provider_item_id"]: record.get("superseded_by")
            for records in self.discovery.excluded.values()
            for record in records
        }
        for key, row in rows.items():
            if key not in listed and row["status"] in UNFINISHED:
                rows[key] = _as_filtered(row, "no longer listed for this request")
            elif successor := successors.get(row.get("itemId")):
                row["supersededBy"] = successor

    def run(self, scope: str) -> None:
        """`scope` is what cloud is judged over."""
        wanted = self._apply_filters(scope)
        self.journal.checkpoint()
        self._fetch(wanted)

    def _pending_rows(self) -> dict[str, Row]:
        return {sighting.key: scene_row(sighting) for sighting in self.discovery.matches}

    def _product(self, sighting: MatchedScene) -> Product:
        return Product.of(self.request, sighting.scene.sensor)

    def _fetch(self, wanted: Sequence[MatchedScene]) -> None:
        def fetch(sighting: MatchedScene) -> None:
            fetched = self.hands.run(
                download_scene, sighting, self._product(sighting), scene_stem(sighting)
            )
            row = self._scene_row(sighting)
            row |= fetched | {EXTENSION_KEY: row[EXTENSION_KEY] | fetched[EXTENSION_KEY]}
            self._mark_acquired(row, self.attempts.failures[sighting.key] + 1)

        due = [s for s in wanted if self.journal.rows[s.key]["status"] in UNFINISHED]
        self.attempts.run(fetch, due, "scenes")

    def _apply_filters(self, scope: str) -> list[MatchedScene]:
        """Mark the scenes that the filters leave out, and return the others."""
        filters, area = self.request.filters, self.discovery.area
        reads_qa = filters.filters_by_cloud and scope == "area"
        left = []
        for sighting in self.discovery.matches:
            needed = {*self._product(sighting).assets, *[sighting.scene.sensor.qa] * reads_qa}
            if lacking := sorted(needed - sighting.scene.assets.keys()):
                self._mark_filtered(sighting, f"it has no band {join_names(lacking)}")
            elif any("zarr" in sighting.scene.assets[band].media_type for band in needed):
                self._mark_filtered(sighting, "its bands are Zarr, not GeoTIFF or JPEG 2000")
            else:
                left.append(sighting)
        if not filters.filters_by_cloud:
            return left
        surveys = (
            self._measure_clouds(left)
            if reads_qa
            else {s.key: clouds.estimate(s, area) for s in left}
        )
        unjudged = [sighting for sighting in left if sighting.key not in surveys]
        passing = [
            s
            for s in left
            if s.key in surveys and self._passes_cloud_limit(s, surveys[s.key], scope)
        ]
        less_clear = clouds.outside_clearest(
            passing, surveys, area, filters.clearest or len(passing)
        )
        for sighting in less_clear:
            best = pluralize(filters.clearest or 0, "clearest date")
            self._mark_filtered(sighting, f"not among the {best} of {sighting.window.label}")
        kept = {*passing, *unjudged} - set(less_clear)
        return [sighting for sighting in left if sighting in kept]

    def _measure_clouds(self, sightings: Sequence[MatchedScene]) -> dict[str, CloudCover]:
        def survey(sighting: MatchedScene) -> None:
            self._cloud_cache.record(
                sighting.key, self.hands.run(clouds.measure, sighting)._asdict()
            )

        notes = self._cloud_cache.results
        due = [sighting for sighting in sightings if sighting.key not in notes]
        if not self.request.filters.clearest:
            due = [sighting for sighting in due if not self.journal.is_on_disk(sighting.key)]
        self.attempts.run(survey, due, "scenes checked for cloud")
        return {
            key: CloudCover(note["observed_km2"], note["cloud_percent"])
            for key, note in notes.items()
        }

    def _passes_cloud_limit(self, sighting: MatchedScene, survey: CloudCover, scope: str) -> bool:
        limit = self.request.filters.max_cloud_percent
        if scope == "area" and not survey.observed_km2:
            self._mark_filtered(sighting, "it has no pixels in the area")
        elif survey.cloud_percent > limit and (scope == "area" or sighting.scene.cloud is not None):
            cloud = f"cloud over the {scope} is {survey.cloud_percent:.1f}%"
            self._mark_filtered(sighting, f"{cloud}, above the limit of {limit:g}%")
        else:
            return True
        return False

    def _mark_filtered(self, sighting: MatchedScene, reason: str) -> None:
        if self.journal.rows.get(sighting.key, {}).get("status") not in ("acquired", "superseded"):
            self.journal.rows[sighting.key] = _as_filtered(self._scene_row(sighting), reason)

    def _scene_row(self, sighting: MatchedScene) -> Row:
        row = scene_row(sighting)
        if note := self._cloud_cache.results.get(sighting.key):
            row[EXTENSION_KEY]["areaCloudPercent"] = round(note["cloud_percent"], 2)
        return row

    def _mark_acquired(self, row: Row, attempts: int) -> None:
        row = row | {"status": "acquired"} | attempt_record(attempts)
        self.journal.record(row)
        self.new_rows.append(row)

    def _record_failure(self, sighting: MatchedScene) -> None:
        if self.journal.is_on_disk(sighting.key):  # only its cloud could not be judged again
            return
        failures, error = self.attempts.failures[sighting.key], self.attempts.errors[sighting.key]
        about = {"status": "failed", "error": error} if failures else {"lastError": error}
        self.journal.record(self._scene_row(sighting) | about | attempt_record(failures))


def _as_filtered(row: Row, reason: str) -> Row:
    return {k: v for k, v in row.items() if k != "error"} | {"status": "filtered", "reason": reason}


def attempt_record(attempts: int) -> Row:
    return {"attempts": attempts, "software": store.software_record(), "updated": store.now()}
