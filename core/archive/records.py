"""What an archive's manifest says of its request and its rows.

The lines of items.jsonl, before anything is fetched for them.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import shapely
from shapely import Geometry

from ..catalog.providers.base import Provider
from ..catalog.sensors import SENSORS
from . import store
from .discovery import Discovery, MatchedScene
from .product import Product
from .request import request_record
from .settings import Request
from .store import EXTENSION_KEY, Row


def cloud_scope(request: Request, old: dict[str, Any]) -> str:
    """Return what cloud is judged over. An archive keeps the rule that it was begun with."""
    rule = old.get("processing", {}).get("sceneCloudFilter")
    recorded = rule.get("judgedOver", "scene") if isinstance(rule, dict) else "area"
    return request.filters.cloud_over or str(recorded)


def build_manifest(provider: Provider, found: Discovery, old: dict[str, Any]) -> dict[str, Any]:
    """Return the manifest for a run that is starting. What others have added to `old` stays."""
    request, dataset = found.request, old.get("dataset", {})
    grids = {sensor: dict(its) for sensor, its in old.get("grids", {}).items()}
    for shelf, grid in sorted(found.grids.items()):
        grids.setdefault(shelf.partition("/")[0], {})[grid.name] = grid.record
    recorded = request_record(request, found.area.digest)
    is_ours = not old or EXTENSION_KEY in old.get("request", {})
    if is_ours and not request.aoi.tiles:
        # DataLoader would add scenes on a grid of its own. With an unknown key it declines.
        recorded[EXTENSION_KEY] = {"format": store.EXTENSION_FORMAT}
    run = {"started": store.now(), "finished": None, **store.software_record()}
    is_newer = old.get("schemaVersion", "1.0") != "1.0"
    return old | {
        "schema": store.SCHEMA,
        "schemaVersion": old["schemaVersion"] if is_newer else store.SCHEMA_VERSION,
        "dataset": {
            "created": store.now(),
            **dataset,
            **store.software_record(),
            "runs": [*(dataset.get("runs") or ()), run],
        },
        "request": recorded,
        "products": {
            choice.name: {
                "sensor": choice.name,
                "provider": request.provider,
                "productFamily": provider.product_families[choice.name],
                "temporalProduct": "scene",
                "processingVersionPolicy": choice.processing_version_policy,
            }
            for choice in request.sensors
        },
        "processing": _processing_record(request, provider, cloud_scope(request, old)),
        "bandSets": {
            c.name: Product.of(request, SENSORS[c.name]).record() for c in request.sensors
        },
        "grids": grids,
        "coverage": {
            "timeWindows": [window.record() for window in found.windows],
            "openEnded": not (request.time.end_date or request.time.end_year or request.time.years),
            "discoveredThrough": found.windows[-1].end.isoformat(),
            "excludedProcessingVersions": found.excluded,
        },
        "items": old.get("items", store.ITEMS_NAME),
        EXTENSION_KEY: {"format": store.EXTENSION_FORMAT},
    }


def update_totals(manifest: dict[str, Any], rows: Collection[Row]) -> None:
    """Bring the manifest's figures up to date."""
    counts = dict.fromkeys(store.STATUSES, 0) | Counter(row["status"] for row in rows)
    acquired = [row for row in rows if row["status"] == "acquired"]
    days = [store.row_date(row) for row in acquired]
    manifest["coverage"] |= {
        "counts": counts,
        "firstAcquired": min(days, default=None),
        "lastAcquired": max(days, default=None),
        "bytes": sum(file["bytes"] for row in acquired for file in row.get("files") or ()),
    }
    manifest["dataset"] |= {
        "updated": store.now(),
        "complete": not (counts["failed"] or counts["pending"]),
    }


def _processing_record(request: Request, provider: Provider, scope: str) -> dict[str, Any]:
    sensors = [SENSORS[choice.name] for choice in request.sensors]
    mask: dict[str, Any] = {"applied": False, "note": "cloud and shadow are stored as they are"}
    if request.filters.pixel_cloud_mask:
        mask = {"applied": True, "rules": {sensor.name: sensor.mask_record() for sensor in sensors}}
    resampling = {
        "native": "none: the files are on the provider's tile grid",
        "auto": "none on the scenes' own lattice, where coarser bands are repeated",
    }.get(request.grid_crs, "bilinear; nearest for the quality band")
    if request.grid.resolution_m and request.grid_crs != "native":
        resampling += "; finer bands are averaged"
    notes = {
        "area": "cloud and shadow within the area, from the quality band",
        "scene": "the catalogue's eo:cloud_cover, for the whole scene",
    }
    return {
        "temporalMode": request.temporal_mode,
        "reducer": request.reduce if request.is_composite else None,
        "encoding": request.output.encoding,
        "sceneCloudFilter": {
            "maxCloudPercent": request.filters.max_cloud_percent,
            "judgedOver": scope,
            "note": notes.get(scope),
        },
        "pixelCloudMask": mask,
        "fill": "a pixel without an observation holds the file's nodata value",
        "resampling": resampling,
        "normalizationApplied": [],
        "providerProfile": {
            sensor.name: {
                "catalogue": provider.catalogue_url,
                "collection": provider.collection(sensor.name),
                "scale": sensor.scale,
                "offset": sensor.offset,
                "nativeResolutionM": sensor.resolution,
            }
            for sensor in sensors
        },
    }


OUTLINE_TOLERANCE = 0.001  # degrees


def scene_row(sighting: MatchedScene) -> Row:
    scene = sighting.scene
    return {
        "key": sighting.key,
        "type": "scene",
        **_common_fields(sighting),
        "date": scene.date.isoformat(),
        "datetime": scene.datetime,
        "itemId": scene.id,
        "platform": scene.platform,
        "eo:cloud_cover": scene.cloud,
        "fillPercent": scene.extra.get("fill_percent"),
        EXTENSION_KEY: {"footprint": _short_wkt(scene.footprint)} if scene.footprint else {},
    }


def composite_row(sources: Sequence[MatchedScene]) -> Row:
    window = sources[0].window
    return {
        "key": sources[0].composite_key,
        "type": "composite",
        **_common_fields(sources[0]),
        "windowStart": window.start.isoformat(),
        "windowEnd": window.end.isoformat(),
        "candidateItems": sorted(source.scene.id for source in sources),
        "method": "local",
    }


def source_record(sighting: MatchedScene, fetched: Row) -> Row:
    """Return what a composite's row says of one of its scenes."""
    row = scene_row(sighting) | fetched
    return {
        key: row[key]
        for key in ("itemId", "date", "eo:cloud_cover", "provenance", "sourceMetadata")
    }


def _common_fields(sighting: MatchedScene) -> Row:
    return {
        "status": "pending",
        "sensor": sighting.scene.sensor.name,
        "grid": sighting.grid.name,
        "seasonYear": sighting.window.season_year,
    }


def _short_wkt(shape: Geometry) -> str:
    return str(
        shapely.to_wkt(shape.simplify(OUTLINE_TOLERANCE), rounding_precision=5, output_dimension=2)
    )
