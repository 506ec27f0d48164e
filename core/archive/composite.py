"""Joining the scenes of a time window, a few tiles at a time.

Filling an archive with composites.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..catalog.scaling import UNSCALED, Scaling
from ..formats.tiled_tiff import TILE_SIZE
from ..grid import Array, Window
from ..host import Host
from ..parallel.threads import parallel_map
from ..raster.raster_file import RasterFile
from ..raster.time_series import REDUCERS
from ..report import Report
from . import store
from .discovery import MatchedScene
from .download import download_scene
from .downloader import UNFINISHED, SceneDownloader, attempt_record
from .journal import ResultCache
from .product import Product
from .records import composite_row, source_record
from .settings import Request
from .store import EXTENSION_KEY, STATE_FOLDER, Row
from .writer import EncodedTile, RowWriter, open_row_writer

BLOCK_BYTES = 32_000_000  # of the scenes' integers, for one thread


def build_composite(
    sources: dict[MatchedScene, Row], request: Request, host: Host
) -> dict[str, Any]:
    """Reduce scenes stored as `Product.ingredient`, and return the row's record of the files."""
    first = next(iter(sources))
    product, grid, window = Product.of(request, first.scene.sensor), first.grid, first.window
    rasters = [
        RasterFile(str(request.folder / row["files"][0]["path"]), Report())
        for row in sources.values()
    ]
    reaches = [Window.from_list(row[EXTENSION_KEY]["reach"]) for row in sources.values()]
    names = product.composite_input.bands
    tags = {
        "SEASON_YEAR": str(window.season_year),
        "WINDOW": f"{window.start}/{window.end}",
        "REDUCER": request.reduce,
        "SENSOR": product.sensor.name,
        "PROVIDER": request.provider,
    }

    def reduce_block(tiles: Sequence[Window], _stop: threading.Event) -> list[EncodedTile]:
        whole = Window.union(tiles)
        near = [
            r for r, reach in zip(rasters, reaches, strict=True) if reach.intersection(whole).area
        ]
        numbers = [raster.read(whole).values for raster in near]
        columns = [tile.slices_in(whole)[1] for tile in tiles]
        parts = ([n[:, :, cols] for n in numbers] for cols in columns)
        return [
            reduce_tile(tile, near, part) for tile, part in zip(tiles, parts, strict=True) if near
        ]

    def reduce_tile(
        tile: Window, near: Sequence[RasterFile], numbers: Sequence[Array]
    ) -> EncodedTile:
        values = {}
        for index, name in enumerate(names):
            scalings = (Scaling(*raster.profile.bands[index][1:]) for raster in near)
            stack = [s.reflectance(n[index]) for s, n in zip(scalings, numbers, strict=True)]
            values[name] = REDUCERS[request.reduce](stack)
        return written.encode(tile, product.from_bands(values))

    stem = f"{first.grid_key}/composites/{window.label}_{request.reduce}"
    tile_bytes = len(rasters) * len(names) * TILE_SIZE * TILE_SIZE * np.dtype(np.uint16).itemsize
    blocks = _blocks(grid.strips(Window.union(reaches)), max(BLOCK_BYTES // tile_bytes, 1))
    written: RowWriter
    with open_row_writer(request.folder, stem, grid.grid, product, UNSCALED, tags) as written:
        for block in parallel_map(reduce_block, blocks, host):
            for packed in block:
                written.write(packed)
    return written.record


def _blocks(strips: Iterator[list[Window]], most_tiles: int) -> Iterator[list[Window]]:
    for tiles in strips:
        for top in sorted({tile.row for tile in tiles}):
            row = [tile for tile in tiles if tile.row == top]
            yield from (row[at : at + most_tiles] for at in range(0, len(row), most_tiles))


class CompositeDownloader(SceneDownloader):
    """A file for each time window. Its scenes wait on disk until all of them are in it."""

    def _pending_rows(self) -> dict[str, Row]:
        return {key: composite_row(its) for key, its in _by_window(self.discovery.matches).items()}

    def _record_failure(self, sighting: MatchedScene) -> None:
        """The composite's row will say so."""

    def _fetch(self, wanted: Sequence[MatchedScene]) -> None:
        windows, rows = _by_window(wanted), self.journal.rows
        for key in self._pending_rows().keys() - windows.keys():
            if rows[key]["status"] in UNFINISHED:
                del rows[key]  # all its scenes are filtered, and have rows that say why
        waiting = ResultCache(self.journal.folder / STATE_FOLDER / "sources.jsonl")
        for key, sources in windows.items():
            if not (
                self.journal.is_on_disk(key)
                and _source_ids(rows[key]) >= {s.scene.id for s in sources}
            ):
                self._compose(key, sources, waiting)

    def _compose(self, key: str, sources: Sequence[MatchedScene], waiting: ResultCache) -> None:
        def is_here(sighting: MatchedScene) -> bool:
            return store.is_on_disk(self.journal.folder, waiting.results.get(sighting.key, {}))

        def fetch(sighting: MatchedScene) -> None:
            stem = f"{STATE_FOLDER}/sources/{sighting.grid_key}/{sighting.file_id}"
            product = self._product(sighting).composite_input
            waiting.record(sighting.key, self.hands.run(download_scene, sighting, product, stem))

        started, old = time.monotonic(), self.journal.rows[key]
        unit = f"scenes for {sources[0].window.label}"
        self.attempts.run(fetch, [source for source in sources if not is_here(source)], unit)
        ready = {source: waiting.results[source.key] for source in sources if is_here(source)}
        failed = [
            {"itemId": source.scene.id, "error": self.attempts.errors[source.key][:500]}
            for source in sources
            if source not in ready
        ]
        attempts = (old.get("attempts") or 0) + 1
        row = composite_row(sources) | {"failedSources": failed}
        built_from = _source_ids(old) & set(row["candidateItems"])
        if self.journal.is_on_disk(key) and not built_from < {source.scene.id for source in ready}:
            self.journal.record(old | {"failedSources": failed})  # a new one would be no better
        elif not ready:
            self.journal.record(
                row | {"status": "failed", "error": failed[-1]["error"]} | attempt_record(attempts)
            )
        else:
            row |= build_composite(ready, self.request, self.host)
            row["sources"] = [source_record(source, note) for source, note in ready.items()]
            row["timing"] = {"totalS": round(time.monotonic() - started, 2)}
            self._mark_acquired(row, attempts)
        for note in () if failed else ready.values():
            (self.journal.folder / note["files"][0]["path"]).unlink()


def _by_window(sightings: Sequence[MatchedScene]) -> dict[str, list[MatchedScene]]:
    windows = defaultdict(list)
    for sighting in sightings:
        windows[sighting.composite_key].append(sighting)
    return windows


def _source_ids(row: Row) -> set[str]:
    return {source["itemId"] for source in row.get("sources") or ()}
