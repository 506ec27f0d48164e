"""Downloading one scene into its files."""

import json
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from .. import files
from ..catalog.offsets import Decision, UnclearOffsetError, band_scalings
from ..catalog.scaling import Scaling, declared_scale
from ..catalog.scene import Scene
from ..errors import ServiceError
from ..grid import Array, Window
from ..raster.source import Source
from . import store
from .discovery import MatchedScene
from .product import Product, bands_to_read
from .remote_bands import FetchContext, RemoteBand, integrity_record, open_bands
from .settings import Request
from .writer import EncodedTile, open_scene_writer


def download_scene(
    match: MatchedScene,
    product: Product,
    stem: str,
    neighbours: Sequence[MatchedScene],
    context: FetchContext,
) -> dict[str, Any]:
    """Write a scene's files, and return the fields for its line in the archive's items.jsonl.

    `neighbours` are the scenes to compare it with if its offset is unclear.
    """
    scene, grid, provider, request = match.scene, match.grid, context.provider, context.request
    started = time.monotonic()
    tags = {
        "ITEM_ID": scene.id,
        "DATE": scene.date.isoformat(),
        "SENSOR": scene.sensor.name,
        "PROVIDER": request.provider,
        "GRID": grid.name,
    }
    names = [name for name in (*bands_to_read(product), scene.sensor.qa) if name in scene.assets]
    if scene.sensor.qa and scene.sensor.qa not in names:
        context.report.warn(
            f"Some scenes have no quality band ({scene.sensor.qa}), so their clouds cannot be "
            "masked. If its asset has another key, give that in provider_options.bands."
        )
    bands = open_bands(match, names, context, masks_cloud=product.masks_cloud)
    scalings: dict[str, Scaling] = {}
    offset_decision = None
    if bands_to_read(product):
        scalings, offset_decision = context.once(
            scene, lambda: _scalings(match, bands, neighbours, context)
        )
    read_seconds = time.monotonic() - started
    extent = Window.union(band.extent for band in bands.values())
    with open_scene_writer(request.folder, stem, grid.grid, product, scalings, tags) as writer:

        def encode(raw: dict[str, Array], strip: Window, tile: Window) -> EncodedTile:
            part = {band: values[tile.slices_in(strip)] for band, values in raw.items()}
            return writer.encode(tile, product.from_raw(part, scalings))

        for tiles in grid.strips(extent):
            strip, read_started = Window.union(tiles), time.monotonic()
            arrays = context.map(partial(RemoteBand.read, window=strip), list(bands.values()))
            read_seconds += time.monotonic() - read_started
            raw = dict(zip(bands, arrays, strict=True))
            for encoded in context.map(partial(encode, raw, strip), tiles):
                writer.write(encoded)
    metadata_path = _stac_item_path(match, request)
    extra = dict(scene.extra)
    if scene.sensor.has_baselines and scalings:
        extra["sr_offset"] = next(iter(scalings.values())).offset
    if offset_decision:
        extra["sr_offset_decision"] = offset_decision
    provenance = {
        "provider": request.provider,
        "provider_item_id": scene.id,
        "upstream_product_id": scene.product_id,
        "acquisition_datetime": scene.datetime,
        "platform": scene.platform,
        "product_family": provider.product_family(scene.sensor.name, provider.options),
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


def _scalings(
    match: MatchedScene,
    bands: dict[str, RemoteBand],
    neighbours: Sequence[MatchedScene],
    context: FetchContext,
) -> tuple[dict[str, Scaling], Decision | None]:
    """Return each band's scaling, with the request's overrides, and any evidence for the offset."""
    scene, options = match.scene, context.provider.options
    matches = {other.scene: other for other in (match, *neighbours)}

    def preview(of: Scene, band: str) -> Source:
        if of is scene and band in bands:
            return bands[band].preview()
        return open_bands(matches[of], [band], context)[band].preview()

    in_files = {name: bands[name].stated_scaling for name in bands if name != scene.sensor.qa}
    if options.offset is not None:
        scales = {name: declared_scale(scene, name, stated) for name, stated in in_files.items()}
        return {n: Scaling(options.scale or s, options.offset) for n, s in scales.items()}, None
    try:
        scalings, decision = band_scalings(scene, in_files, list(matches), preview)
    except UnclearOffsetError as error:
        raise ServiceError(
            f"{error}. Add more dates to compare it with, choose another provider, or set "
            "provider_options.offset to -0.1 if they do and 0 if not"
        ) from None
    return {n: s._replace(scale=options.scale or s.scale) for n, s in scalings.items()}, decision


def _stac_item_path(match: MatchedScene, request: Request) -> str:
    return f"metadata/{request.provider}/{match.file_id}.json"


def save_stac_item(match: MatchedScene, request: Request) -> None:
    """Save the scene's STAC item in the archive, unless it is there already."""
    folder, provider, path = request.folder, request.provider, _stac_item_path(match, request)
    if not (folder / path).is_file():
        snapshot = {
            "capturedBy": "patchmill",
            "provider": provider,
            "capturedAt": store.now(),
            "providerItemId": match.scene.id,
        }
        document = {"snapshot": snapshot, "sourceRecord": match.scene.record}
        files.write_atomic(folder / path, json.dumps(document))
