"""Downloading one scene into its files."""

import json
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from .. import files
from ..catalog.scaling import scaling_from_pixels, scaling_from_record
from ..grid import Array, Window
from . import store
from .discovery import MatchedScene
from .product import Product
from .remote_bands import FetchContext, RemoteBand, integrity_record, open_bands
from .settings import Request
from .writer import EncodedTile, open_scene_writer


def download_scene(
    match: MatchedScene, product: Product, stem: str, context: FetchContext
) -> dict[str, Any]:
    """Write a scene's files, and return the fields for its line in the archive's items.jsonl."""
    scene, grid, provider, request = match.scene, match.grid, context.provider, context.request
    options, started = provider.options, time.monotonic()
    tags = {
        "ITEM_ID": scene.id,
        "DATE": scene.date.isoformat(),
        "SENSOR": scene.sensor.name,
        "PROVIDER": request.provider,
        "GRID": grid.name,
    }
    with open_bands(match, product.assets, context) as bands:
        if catalogue_scaling := scaling_from_record(scene, options.scale, options.offset):
            scaling, offset_decision = catalogue_scaling, None
        else:
            samples = _offset_samples(match, bands, context)
            scaling, offset_decision = scaling_from_pixels(scene, samples, options.scale)
        read_seconds = time.monotonic() - started
        extent = Window.union(band.extent for band in bands.values())
        with open_scene_writer(request.folder, stem, grid.grid, product, scaling, tags) as writer:

            def encode(raw: dict[str, Array], strip: Window, tile: Window) -> EncodedTile:
                part = {band: values[tile.slices_in(strip)] for band, values in raw.items()}
                return writer.encode(tile, product.from_raw(part, scaling))

            for tiles in grid.strips(extent):
                strip, read_started = Window.union(tiles), time.monotonic()
                arrays = context.map(partial(RemoteBand.read, window=strip), list(bands.values()))
                read_seconds += time.monotonic() - read_started
                raw = dict(zip(bands, arrays, strict=True))
                for encoded in context.map(partial(encode, raw, strip), tiles):
                    writer.write(encoded)
    metadata_path = _save_stac_item(match, request)
    extra = dict(scene.extra)
    if scene.sensor.has_baselines:
        extra["sr_offset"] = scaling.offset
    if offset_decision:
        extra["sr_offset_decision"] = offset_decision
    provenance = {
        "provider": request.provider,
        "provider_item_id": scene.id,
        "upstream_product_id": scene.product_id,
        "acquisition_datetime": scene.datetime,
        "platform": scene.platform,
        "product_family": provider.product_families[scene.sensor.name],
        "collection": scene.collection or provider.collection(scene.sensor.name),
        "processing_baseline": scene.baseline,
        "generation_time": scene.generation_time,
        "extra": extra,
        "source_metadata_ref": metadata_path,
    }
    timing = {"readS": round(read_seconds, 2), "totalS": round(time.monotonic() - started, 2)}
    fields = {
        "provenance": provenance,
        "sourceMetadata": metadata_path,
        "timing": timing,
        store.EXTENSION_KEY: {"reach": list(extent)},  # the grid window that the scene covers
    }
    return writer.record | fields | integrity_record(list(bands.values()))


def _offset_samples(
    match: MatchedScene, bands: dict[str, RemoteBand], context: FetchContext
) -> Iterator[Array]:
    """Yield band samples for inferring whether the values include Sentinel-2's offset of 1000.

    Red comes first, even if it was not requested, since it is dark over both plants and water.
    """
    scene = match.scene
    if "red" in scene.assets and "red" not in bands:
        with open_bands(match, ["red"], context) as red:
            sample = red["red"].sample()
        yield sample
    for name in sorted(bands.keys() - {scene.sensor.qa}, key=lambda name: (name != "red", name)):
        yield bands[name].sample()


def _save_stac_item(match: MatchedScene, request: Request) -> str:
    """Save the scene's STAC item in the archive, and return its relative path."""
    folder, provider = request.folder, request.provider
    path = f"metadata/{provider}/{match.file_id}.json"
    if not (folder / path).is_file():
        snapshot = {
            "capturedBy": "patchmill",
            "provider": provider,
            "capturedAt": store.now(),
            "providerItemId": match.scene.id,
        }
        document = {"snapshot": snapshot, "sourceRecord": match.scene.record}
        files.write_atomic(folder / path, json.dumps(document))
    return path
