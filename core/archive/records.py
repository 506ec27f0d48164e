"""Building an archive's manifest and items.jsonl rows, in the format of eMapR's DataLoader."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import shapely
from shapely import Geometry

from ..catalog.providers.base import Provider
from . import store
from .discovery import Discovery, MatchedScene
from .product import Product
from .request import request_record
from .settings import Request
from .sites import DATE_FIELDS_KEY, FORMER_SITES_KEY
from .store import EXTENSION_KEY, Row
from .time_windows import merge_overlapping, recorded_windows

OUTLINE_TOLERANCE = 0.001  # degrees


def cloud_scope(request: Request, old_manifest: dict[str, Any]) -> str:
    """Return where cloud cover is measured: "area" or "scene". The default is the archive's."""
    cloud_filter = old_manifest.get("processing", {}).get("sceneCloudFilter")
    archive_scope = (
        cloud_filter.get("judgedOver", "scene") if isinstance(cloud_filter, dict) else "area"
    )
    return request.filters.cloud_over or str(archive_scope)


def build_manifest(
    provider: Provider, discovery: Discovery, old_manifest: dict[str, Any]
) -> dict[str, Any]:
    """Return the manifest for a run that is starting. Keys that other tools added are kept."""
    request, dataset = discovery.request, old_manifest.get("dataset", {})
    grids = {name: dict(records) for name, records in old_manifest.get("grids", {}).items()}
    for grid_key, grid in sorted(discovery.grids.items()):
        grids.setdefault(grid_key.partition("/")[0], {})[grid.name] = grid.record
    request_fields = request_record(request, discovery.area.digest)
    made_by_patchmill = not old_manifest or EXTENSION_KEY in old_manifest.get("request", {})
    if made_by_patchmill and not request.ard_tiles:
        # DataLoader would add a different grid to this archive. This key makes it refuse to.
        request_fields[EXTENSION_KEY] = {"format": store.EXTENSION_FORMAT}
    time = request.time
    windows = merge_overlapping([*discovery.windows, *recorded_windows(old_manifest)])
    run = {"started": store.now(), "finished": None, **store.software_record()}
    old_version = old_manifest.get("schemaVersion", "1.0")
    return old_manifest | {
        "schema": store.SCHEMA,
        "schemaVersion": store.SCHEMA_VERSION if old_version == "1.0" else old_version,
        "dataset": {
            "created": store.now(),
            **dataset,
            **store.software_record(),
            "runs": [*(dataset.get("runs") or ()), run],
        },
        "request": request_fields,
        "products": {
            sensor.name: {
                "sensor": sensor.name,
                "provider": request.provider,
                "productFamily": provider.product_family(sensor.name, provider.options),
                "temporalProduct": "scene",
                "processingVersionPolicy": sensor.processing_version_policy,
            }
            for sensor in request.sensors
        },
        "processing": _processing_record(request, provider, cloud_scope(request, old_manifest)),
        "bandSets": {
            settings.name: Product.of(request, settings.sensor).record()
            for settings in request.sensors
        },
        "grids": grids,
        "coverage": {
            "timeWindows": [window.record() for window in windows],
            "openEnded": time.has_dates and not (time.end_date or time.end_year or time.years),
            "discoveredThrough": discovery.windows[-1].end.isoformat(),
            "excludedProcessingVersions": discovery.excluded,
        },
        "items": old_manifest.get("items", store.ITEMS_NAME),
        EXTENSION_KEY: {"format": store.EXTENSION_FORMAT} | _sites_record(discovery, old_manifest),
    }


def _sites_record(discovery: Discovery, old_manifest: dict[str, Any]) -> dict[str, Any]:
    area, settings = discovery.area, discovery.request.sites
    date_fields = list(settings.date_fields) if settings else []
    if date_fields == [store.FIRST_DAY_FIELD, store.LAST_DAY_FIELD]:  # the archive's own copy
        date_fields = (old_manifest.get(EXTENSION_KEY) or {}).get(DATE_FIELDS_KEY, date_fields)
    record = {
        "sites": {site.name: site.record() for site in area.all_sites},
        FORMER_SITES_KEY: {site.name: site.record() for site in area.former_sites},
        DATE_FIELDS_KEY: date_fields,
    }
    return {key: value for key, value in record.items() if value}


def update_totals(manifest: dict[str, Any], rows: Collection[Row]) -> None:
    """Update the manifest's counts, dates and size from the rows."""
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
    sensors = [settings.sensor for settings in request.sensors]
    mask: dict[str, Any] = {"applied": False, "note": "cloud and shadow are stored as they are"}
    if request.masks_cloud:
        rules = {s.name: s.quality.cloud_record() for s in sensors if s.quality}
        mask = {"applied": True, "rules": rules}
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
                "nativeResolutionM": sensor.resolution or None,
            }
            for sensor in sensors
        },
    }


def scene_row(match: MatchedScene) -> Row:
    scene = match.scene
    is_mapped = scene.footprint and not match.grid.part.site  # the map shows a site's outline
    footprint = _short_wkt(scene.footprint) if is_mapped else None
    extension = {"footprint": footprint, "orbit": scene.orbit_direction}
    return {
        "key": match.key,
        "type": "scene",
        **_common_fields(match),
        "date": scene.date.isoformat(),
        "datetime": scene.datetime,
        "itemId": scene.id,
        "platform": scene.platform,
        "eo:cloud_cover": scene.cloud,
        "fillPercent": scene.extra.get("fill_percent"),
        EXTENSION_KEY: {key: value for key, value in extension.items() if value},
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
        **({EXTENSION_KEY: {"orbit": sources[0].orbit}} if sources[0].orbit else {}),
    }


def source_record(match: MatchedScene, fetched: Row) -> Row:
    """Return the entry for one scene in a composite's row."""
    row = scene_row(match) | fetched
    keys = "itemId", "date", "eo:cloud_cover", "provenance", "sourceMetadata"
    return {key: row[key] for key in keys}


def _common_fields(match: MatchedScene) -> Row:
    return {
        "status": "pending",
        "sensor": match.scene.sensor.name,
        "grid": match.grid.name,
        "seasonYear": match.window.season_year,
    }


def _short_wkt(shape: Geometry) -> str:
    outline = shape.simplify(OUTLINE_TOLERANCE)
    return str(shapely.to_wkt(outline, rounding_precision=5, output_dimension=2))
