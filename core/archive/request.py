"""Reading a request, and writing it in the forms that an archive records.

A request is the settings file that says which satellite scenes to fetch into an archive folder.
Its format is that of eMapR's DataLoader, a scene downloader.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..catalog.providers.base import FetchScope
from ..catalog.registry import provider_class, provider_classes
from ..errors import RecipeError, join_names
from ..host import VectorRef
from ..remedies import remedy
from ..settings.blocks import Block, settings_of, values_of
from ..settings.kinds import KeyPath, ListOf
from ..settings.yaml_text import parse_yaml, read_settings_file, to_yaml
from .product import bands_to_read
from .settings import AoiSettings, Request, RequestSites
from .store import (
    AREA_NAME,
    EXTENSION_KEY,
    FIRST_DAY_FIELD,
    LAST_DAY_FIELD,
    NAME_FIELD,
    REQUEST_NAME,
    SITES_NAME,
    is_archive,
)
from .time_windows import NEW_YEAR, implied_year_start

# These may differ between the runs that fill one archive.
CHANGEABLE_KEYS = (
    *("time.start_year", "time.start_date", "time.end_year", "time.end_date", "time.years"),
    *("output.dir", "filters.scenes"),
    *("workers", "max_attempts", "max_consecutive_failures", "provider_options", EXTENSION_KEY),
)


def read_request(path: Path, output: Path | None = None) -> Request:
    keys = read_request_keys(path.absolute())
    try:
        return parse_request(keys, path.absolute().parent.resolve(), output)
    except RecipeError as error:
        raise RecipeError(f"{path.name}: " + str(error)) from None


def read_request_keys(file: Path) -> Any:
    text = read_settings_file(file, "request")
    try:
        keys = json.loads(text) if file.suffix.lower() == ".json" else parse_yaml(text, file.name)
    except (ValueError, RecursionError) as error:
        raise RecipeError(f"{file.name} is not valid JSON: {error}.") from error
    if file.name == REQUEST_NAME and is_archive(file.parent):
        with suppress(KeyError, TypeError):
            keys["output"]["dir"] = "."  # the archive may have been moved
    return keys


def parse_request(keys: Any, folder: Path, output: Path | None = None) -> Request:
    """Parse and check a request. Paths are relative to `folder`; `output` sets output.dir."""
    if not isinstance(keys, dict):
        how_to_start = remedy(
            cli="`patchmill scenes init` writes an example.",
            algorithm="Each scene archive holds one.",
        )
        raise RecipeError("this is not a request. " + how_to_start)
    if "version" not in keys:
        raise RecipeError("add `version: 1`. A request from before DataLoader 1.0 needs rewriting.")
    keys = _without_nulls(keys)
    if isinstance(keys.get("provider_options"), list):  # a manifest records only their names
        del keys["provider_options"]
    if output and isinstance(keys.get("output"), dict):
        keys["output"]["dir"] = str(output.absolute())
    request: Request = Block(Request).parse(keys, KeyPath("", folder))
    _check_provider(request)
    return request


def fetch_scope(request: Request) -> FetchScope:
    return FetchScope(
        sensors=tuple(sensor.name for sensor in request.sensors),
        bands=bands_to_read(request.output),
        ard_tiles=request.ard_tiles,
        whole_tiles=request.grid_crs == "native",
    )


def _check_provider(request: Request) -> None:
    provider, scope = provider_class(request.provider), fetch_scope(request)
    if scope.whole_tiles and not provider.has_ard_tiles:
        names = join_names(name for name, cls in provider_classes().items() if cls.has_ard_tiles)
        raise RecipeError(f"aoi.tiles and grid.crs: native need the provider {names}.")
    provider.check(request.provider, request.provider_options, scope)
    for sensor in request.sensors:
        family = provider.product_family(sensor.name, request.provider_options)
        if sensor.product_family not in (None, family):
            raise RecipeError(
                f"sensors: the product_family of {sensor.name} at {request.provider} is "
                f"{family}, not {sensor.product_family}."
            )


def request_yaml(request: Request) -> str:
    """Return the archive's own copy of the request, from which a later run can continue."""
    keys = _dump_request(_with_saved_layers(request))
    keys["provider_options"] = _without_nulls(keys["provider_options"])
    return to_yaml(keys | {"output": keys["output"] | {"dir": "."}})


def request_record(request: Request, area_digest: str | None) -> dict[str, Any]:
    """Return the request as a manifest holds it, in the form that DataLoader compares."""
    keys = _dump_request(_with_saved_layers(request))
    if request.aoi and request.aoi.path:
        keys["aoi"] |= {"path": AREA_NAME, "crs": None, "digest": area_digest}
    keys["output"]["dir"] = str(request.folder)
    return keys | {"provider_options": sorted(_without_nulls(keys["provider_options"]))}


def with_archive_defaults(request: Request, manifest: dict[str, Any]) -> Request:
    """Return the request with an archive's `pixel_cloud_mask` and `year_start`, unless it has any.

    `manifest` is {} for a new archive.
    """
    recorded = dict(_flatten(manifest.get("request", {})))
    filters, time = request.filters, request.time
    masks_cloud = recorded.get("filters.pixel_cloud_mask")
    if filters.pixel_cloud_mask is None and isinstance(masks_cloud, bool):
        filters = replace(filters, pixel_cloud_mask=masks_cloud)
    if not (time.year_start or time.season):
        year_start = recorded.get("time.year_start") if manifest else implied_year_start(time)
        time = replace(time, year_start=year_start)
    return replace(request, filters=filters, time=time)


def request_differences(recorded: dict[str, Any], requested: dict[str, Any]) -> list[str]:
    """Return a line for each difference that prevents two requests from sharing an archive."""
    implied = {"time.year_start": NEW_YEAR}
    old, new = implied | dict(_flatten(recorded)), implied | dict(_flatten(requested))
    return [
        f"{key} is {json.dumps(old.get(key))} there and {json.dumps(new.get(key))} here"
        for key in old | new
        if old.get(key) != new.get(key) and not key.startswith(CHANGEABLE_KEYS)
    ]


def _with_saved_layers(request: Request) -> Request:
    """Return the request with the archive's own copy of its area or its sites."""
    if request.aoi and request.aoi.path:
        return replace(request, aoi=AoiSettings(path=VectorRef(request.folder / AREA_NAME)))
    if not request.sites:
        return request
    path = VectorRef(request.folder / SITES_NAME)
    sites = RequestSites(path=path, name_field=NAME_FIELD, size=request.sites.size)
    if request.has_site_dates:
        sites = replace(sites, date_field=FIRST_DAY_FIELD, end_field=LAST_DAY_FIELD, margin_days=0)
    return replace(request, sites=sites)


def _dump_request(request: Request) -> dict[str, Any]:
    """Return the request as plain keys, with the implied defaults filled in."""
    keys = _dump_block(request, request.folder)
    provider = provider_class(request.provider)
    for sensor in keys["sensors"]:
        sensor["product_family"] = provider.product_family(sensor["name"], request.provider_options)
    keys["grid"]["crs"] = request.grid_crs
    keys["filters"]["pixel_cloud_mask"] = request.masks_cloud
    return keys


def _dump_block(block: Any, folder: Path) -> dict[str, Any]:
    """Return a settings block as a dict. Patchmill-only keys at their default are left out."""
    keys: dict[str, Any] = {}
    for key, value in values_of(block).items():
        declaration = settings_of(block)[key]
        kind = declaration.kind
        if declaration.patchmill_only and value == declaration.default:
            continue
        if value is None:
            keys[key] = None
        elif isinstance(kind, Block):
            keys[key] = _dump_block(value, folder)
        elif isinstance(kind, ListOf) and isinstance(kind.item, Block):
            keys[key] = [_dump_block(item, folder) for item in value]
        else:
            keys[key] = kind.dump(value, folder)
    return keys


def _without_nulls(keys: dict[str, Any]) -> dict[str, Any]:
    """Drop the keys whose value is null, at the top level and one level down."""
    return {
        key: {k: v for k, v in value.items() if v is not None} if isinstance(value, dict) else value
        for key, value in keys.items()
        if value is not None
    }


def _flatten(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf that is not null."""
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(item, f"{prefix}.{key}" if prefix else key)
    elif value is not None:
        yield prefix, value
