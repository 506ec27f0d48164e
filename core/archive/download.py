"""Fetching one scene into its files."""

import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from .. import files
from ..catalog.scaling import Scaling, scaling_from_pixels, scaling_from_record
from ..grid import Array, Window
from . import store
from .discovery import MatchedScene
from .product import Product
from .remote_bands import FetchContext, RemoteBand, integrity_record, open_bands
from .writer import EncodedTile, RowWriter, open_row_writer


def scene_stem(sighting: MatchedScene) -> str:
    day = sighting.scene.date
    return f"{sighting.grid_key}/{day.year}/{day}_{sighting.file_id}"


def download_scene(
    sighting: MatchedScene, product: Product, stem: str, shop: FetchContext
) -> dict[str, Any]:
    """Write a scene's files, and return what its row says of them."""
    scene, provider, grid = sighting.scene, shop.provider, sighting.grid
    folder, started, reading = shop.request.folder, time.monotonic(), 0.0
    options = provider.options
    tags = {
        "ITEM_ID": scene.id,
        "DATE": scene.date.isoformat(),
        "SENSOR": scene.sensor.name,
        "PROVIDER": shop.request.provider,
        "GRID": grid.name,
    }
    with open_bands(sighting, product.assets, shop) as bands:
        scaling, decision = scaling_from_record(scene, options.scale, options.offset), None
        if scaling is None:
            samples = _samples(sighting, bands, shop)
            scaling, decision = scaling_from_pixels(scene, samples, options.scale)
        reading += time.monotonic() - started
        reach = Window.union(band.extent for band in bands.values())
        with open_row_writer(folder, stem, grid.grid, product, scaling, tags) as written:
            for tiles in grid.strips(reach):
                whole, before = Window.union(tiles), time.monotonic()
                read = shop.map(partial(RemoteBand.read, window=whole), list(bands.values()))
                reading += time.monotonic() - before
                numbers = dict(zip(bands, read, strict=True))
                for packed in shop.map(
                    partial(_encode_tile, written, product, scaling, numbers, whole), tiles
                ):
                    written.write(packed)
    source = _save_record(sighting, shop.request.provider, folder)
    extra = dict(scene.extra)
    if scene.sensor.name == "sentinel2":
        extra["sr_offset"] = scaling.offset
    if decision:
        extra["sr_offset_decision"] = decision
    provenance = {
        "provider": shop.request.provider,
        "provider_item_id": scene.id,
        "upstream_product_id": scene.product_id,
        "acquisition_datetime": scene.datetime,
        "platform": scene.platform,
        "product_family": provider.product_families[scene.sensor.name],
        "collection": scene.collection or provider.collection(scene.sensor.name),
        "processing_baseline": scene.baseline,
        "generation_time": scene.generation_time,
        "extra": extra,
        "source_metadata_ref": source,
    }
    timing = {"readS": round(reading, 2), "totalS": round(time.monotonic() - started, 2)}
    about = {
        "provenance": provenance,
        "sourceMetadata": source,
        "timing": timing,
        store.EXTENSION_KEY: {"reach": list(reach)},
    }
    return written.record | about | integrity_record(list(bands.values()))


def _encode_tile(
    written: RowWriter,
    product: Product,
    scaling: Scaling,
    numbers: dict[str, Array],
    whole: Window,
    tile: Window,
) -> EncodedTile:
    part = {band: values[tile.slices_in(whole)] for band, values in numbers.items()}
    return written.encode(tile, product.from_raw(part, scaling))


def _samples(
    sighting: MatchedScene, bands: dict[str, RemoteBand], shop: FetchContext
) -> Iterator[Array]:
    """Red comes first, asked for or not: it is dark over both plants and water."""
    scene = sighting.scene
    if "red" in scene.assets and "red" not in bands:
        with open_bands(sighting, ["red"], shop) as red:
            sample = red["red"].sample()
        yield sample
    for name in sorted(bands.keys() - {scene.sensor.qa}, key=lambda name: (name != "red", name)):
        yield bands[name].sample()


def _save_record(sighting: MatchedScene, provider: str, folder: Path) -> str:
    path = f"metadata/{provider}/{sighting.file_id}.json"
    if not (folder / path).is_file():
        snapshot = {
            "capturedBy": "patchmill",
            "provider": provider,
            "capturedAt": store.now(),
            "providerItemId": sighting.scene.id,
        }
        document = {"snapshot": snapshot, "sourceRecord": sighting.scene.record}
        files.write_atomic(folder / path, json.dumps(document))
    return path
