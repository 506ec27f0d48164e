"""Composites: one file per time window, computed from its scenes a few tiles at a time.

A row is one line of the archive's items.jsonl: the record of one scene or composite.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..catalog.scaling import Scaling
from ..files_in_use import remove_file
from ..formats.tiled_tiff import TILE_SIZE
from ..grid import Array, Window
from ..host import Host
from ..parallel.progress import Progress
from ..parallel.threads import parallel_map
from ..raster.raster_file import RasterFile
from ..raster.time_series import REDUCERS
from ..report import Report
from . import store
from .discovery import MatchedScene
from .downloader import UNFINISHED, SceneDownloader, attempt_record
from .journal import ResultCache
from .overpasses import by_overpass
from .product import Product
from .records import composite_row, source_record
from .settings import Request
from .store import EXTENSION_KEY, STATE_FOLDER, Row
from .writer import EncodedTile, SceneWriter, open_scene_writer

BLOCK_BYTES = 32_000_000  # how much scene data one thread reads at once


def build_composite(
    sources: dict[MatchedScene, Row], request: Request, host: Host
) -> dict[str, Any]:
    """Reduce downloaded scenes to a composite, and return the record of its files."""
    first = next(iter(sources))
    product, grid, window = Product.of(request, first.scene.sensor), first.grid, first.window
    rasters = {
        match: RasterFile(str(request.folder / row["files"][0]["path"]), Report())
        for match, row in sources.items()
    }
    # "reach" is the grid window that a scene covers.
    extents = {
        match: Window.from_list(row[EXTENSION_KEY]["reach"]) for match, row in sources.items()
    }
    matches = {match.scene: match for match in sources}
    overpasses = [[matches[scene] for scene in scenes] for scenes in by_overpass(matches)]
    band_names = product.composite_input.bands
    tags = {
        "SEASON_YEAR": str(window.season_year),
        "WINDOW": f"{window.start}/{window.end}",
        "REDUCER": request.reduce,
        "SENSOR": product.sensor.name,
        "PROVIDER": request.provider,
    }

    def reduce_block(tiles: Sequence[Window], _stop: object) -> list[EncodedTile]:
        block = Window.union(tiles)
        raw = {
            match: raster.read(block).values
            for match, raster in rasters.items()
            if extents[match].intersection(block).area
        }

        def reflectance(match: MatchedScene, index: int, tile: Window) -> Array:
            scaling = Scaling(*rasters[match].profile.bands[index][1:])
            return scaling.reflectance(raw[match][index][tile.slices_in(block)], product.sensor)

        def reduce_band(index: int, tile: Window) -> Array:
            layers = ([reflectance(m, index, tile) for m in o if m in raw] for o in overpasses)
            mosaics = [reduce(_fill_gaps, scenes) for scenes in layers if scenes]
            return REDUCERS[request.reduce](mosaics)

        encoded = []
        for tile in tiles if raw else ():
            values = {name: reduce_band(index, tile) for index, name in enumerate(band_names)}
            encoded.append(writer.encode(tile, product.from_bands(values)))
        return encoded

    name = "_".join(filter(None, (window.label, first.orbit, request.reduce)))
    stem = f"{first.folder}/composites/{name}"
    tile_bytes = (
        len(rasters)
        * len(band_names)
        * TILE_SIZE
        * TILE_SIZE
        * np.dtype(product.sensor.dtype).itemsize
    )
    blocks = _blocks(grid.strips(Window.union(extents.values())), max(BLOCK_BYTES // tile_bytes, 1))
    writer: SceneWriter
    with open_scene_writer(request.folder, stem, grid.grid, product, {}, tags) as writer:
        for block in parallel_map(reduce_block, blocks, host):
            for encoded in block:
                writer.write(encoded)
    return writer.record


def _fill_gaps(values: Array, other: Array) -> Array:
    return np.where(np.isnan(values), other, values)


def _blocks(strips: Iterator[list[Window]], max_tiles: int) -> Iterator[list[Window]]:
    """Yield runs of at most `max_tiles` tiles, each within one row of tiles."""
    for tiles in strips:
        for top in sorted({tile.row for tile in tiles}):
            row = [tile for tile in tiles if tile.row == top]
            yield from (row[start : start + max_tiles] for start in range(0, len(row), max_tiles))


class CompositeDownloader(SceneDownloader):
    """Writes one composite per time window. If a scene fails, the others are kept for a retry."""

    def _pending_rows(self) -> dict[str, Row]:
        windows = _by_window(self.discovery.matches)
        return {key: composite_row(matches) for key, matches in windows.items()}

    def _record_failure(self, match: MatchedScene) -> None:
        """Do nothing: the composite's row lists the scenes that failed."""

    def _fetch(self, matches: Sequence[MatchedScene]) -> None:
        windows, rows = _by_window(matches), self.journal.rows
        for key in self._pending_rows().keys() - windows.keys():
            if rows[key]["status"] in UNFINISHED:
                del rows[key]  # all its scenes were filtered out; their own rows say why
        downloads = ResultCache(self.journal.folder / STATE_FOLDER / "sources.jsonl")
        # The sites' composites of one period are downloaded together, so that they share reads.
        outdated: dict[object, dict[str, list[MatchedScene]]] = defaultdict(dict)
        for key, sources in windows.items():
            has_all_sources = _source_ids(rows[key]) >= {source.scene.id for source in sources}
            if not (has_all_sources and self.journal.is_on_disk(key)):
                first = sources[0]
                outdated[first.scene.sensor.name, first.orbit, first.window.label][key] = sources
        for composites in outdated.values():
            started = time.monotonic()
            self._download_sources(
                [m for sources in composites.values() for m in sources], downloads
            )
            seconds = (time.monotonic() - started) / len(composites)
            progress = Progress(self.host, len(composites), "composites")
            for key, sources in composites.items():
                self._update_composite(key, sources, downloads, seconds)
                progress.advance()

    def _download_sources(self, sources: Sequence[MatchedScene], downloads: ResultCache) -> None:
        def target(match: MatchedScene) -> tuple[Product, str]:
            stem = f"{STATE_FOLDER}/sources/{match.folder}/{match.file_id}"
            return self._product(match).composite_input, stem

        def record(match: MatchedScene, fetched: Row) -> None:
            downloads.record(match.cache_key, fetched)

        missing = [match for match in sources if not self._downloaded(match, downloads)]
        unit = f"scenes for {sources[0].window.label}"
        self._download(missing, target, record, unit)

    def _downloaded(self, match: MatchedScene, downloads: ResultCache) -> Row | None:
        row = downloads.results.get(match.cache_key, {})
        return row if store.is_on_disk(self.journal.folder, row) else None

    def _update_composite(
        self, key: str, sources: Sequence[MatchedScene], downloads: ResultCache, seconds: float
    ) -> None:
        """Rebuild a composite if it is missing or lacks scenes. Their download took `seconds`."""
        started, old_row = time.monotonic() - seconds, self.journal.rows[key]
        downloaded = {m: found for m in sources if (found := self._downloaded(m, downloads))}
        failed = [
            {"itemId": source.scene.id, "error": self.runner.errors[source.key][:500]}
            for source in sources
            if source not in downloaded
        ]
        attempts = (old_row.get("attempts") or 0) + 1
        row = composite_row(sources) | {"failedSources": failed}
        previous_ids = _source_ids(old_row) & set(row["candidateItems"])
        has_new_scenes = previous_ids < {source.scene.id for source in downloaded}
        if self.journal.is_on_disk(key) and not has_new_scenes:
            self.journal.record(old_row | {"failedSources": failed})
        elif not downloaded:
            row |= {"status": "failed", "error": failed[-1]["error"]}
            self.journal.record(row | attempt_record(attempts))
        else:
            row |= build_composite(downloaded, self.request, self.host)
            row["sources"] = [
                source_record(source, download) for source, download in downloaded.items()
            ]
            row["timing"] = {"totalS": round(time.monotonic() - started, 2)}
            self._mark_acquired(row, attempts)
        if not failed:  # after a failure, the next run rebuilds from these downloads
            for download in downloaded.values():
                remove_file(self.journal.folder / download["files"][0]["path"])


def _by_window(matches: Sequence[MatchedScene]) -> dict[str, list[MatchedScene]]:
    windows = defaultdict(list)
    for match in matches:
        windows[match.composite_key].append(match)
    return windows


def _source_ids(row: Row) -> set[str]:
    return {source["itemId"] for source in row.get("sources") or ()}
