"""The parameters of the scene algorithms, and how they become a scene request.

A "request" holds the settings of a search or fetch of satellite scenes: area, dates, sensor and
bands. The scenes are stored in a folder called an "archive".
"""

from dataclasses import replace
from pathlib import Path

from qgis.core import QgsProcessingParameterAuthConfig, QgsProcessingParameterFile

from ...core.archive.sensor_settings import SensorSettings
from ...core.archive.settings import (
    AoiSettings,
    ArchiveGridSettings,
    Filters,
    Output,
    Request,
    RequestSites,
    Season,
    Time,
)
from ...core.catalog.providers.options import ProviderOptions
from ...core.catalog.registry import PROVIDERS, provider_class
from ...core.catalog.sensors import DEFAULT_BANDS, SENSORS
from ...core.errors import InputError, RecipeError
from ...core.host import VectorRef
from ...core.settings.blocks import Block
from ...core.settings.kinds import KeyPath
from ..host import QgisHost
from . import define
from .base import (
    AUTO,
    Inputs,
    Keys,
    ParameterValues,
    SettingParameter,
    block_parameters,
    deep_merge,
)
from .define import advanced
from .layers import extent_parameter, vector_path
from .sites import site_inputs, site_keys

ID_FIELD = "id"
DATE_FIELDS = {"SITE_DATE_FIELD": "date_field", "SITE_END_FIELD": "end_field"}
# The parameters that control the run, and do not affect which scenes are requested.
RUN_PARAMETERS = ("OUTPUT", "SCHEDULER", "AUTH", "RETRY_FAILED", "ALLOW_EMPTY", "MOST_LAYERS")


def search_inputs() -> Inputs:
    hint = (
        "auto chooses Sentinel-2, unless the platforms, the provider or a band mapping require "
        "another. custom is any STAC collection, with COLLECTION and BAND_MAPPING."
    )
    mapping_help = "For the sensor custom, such as {red: B04, nir: {asset: B08, scale: 0.0001}}."
    quality_help = "For the sensor custom, such as {asset: qa, encoding: bitmask, cloud: [3, 4]}."
    date_help = "A day, a month or a year. START and END are then optional limits."
    end_help = "If this is given, SITE_DATE_FIELD holds the first day."
    sensors = {name: sensor.title for name, sensor in SENSORS.items()}
    return [
        SettingParameter("PROVIDER", Request, "provider"),
        define.choice("SENSOR", "Sensor", {AUTO: "Automatic", **sensors}, hint),
        define.polygons("AOI", "Area", "Polygons in any CRS. Scattered ones are fetched as sites."),
        define.extent(),
        *site_inputs(),
        define.field("SITE_DATE_FIELD", "Field with each site's date", "SITES", date_help),
        advanced(
            define.field("SITE_END_FIELD", "Field with each site's last day", "SITES", end_help)
        ),
        SettingParameter("SITE_MARGIN_DAYS", RequestSites, "margin_days"),
        SettingParameter("TILES", AoiSettings, "tiles"),
        SettingParameter("START", Time, "start_date"),
        SettingParameter("END", Time, "end_date"),
        SettingParameter("YEARS", Time, "years"),
        SettingParameter("SEASON_START", Season, "start"),
        SettingParameter("SEASON_END", Season, "end"),
        SettingParameter("PLATFORMS", SensorSettings, "platforms"),
        SettingParameter("MAX_CLOUD", Filters, "max_cloud_percent"),
        SettingParameter("RESOLUTION", ArchiveGridSettings, "resolution_m"),
        SettingParameter("ORBIT", SensorSettings, "orbit"),
        SettingParameter("RELATIVE_ORBITS", SensorSettings, "relative_orbits"),
        *block_parameters(ProviderOptions),
        advanced(define.text("BAND_MAPPING", "Band mapping (YAML)", mapping_help, multiLine=True)),
        advanced(define.text("QUALITY_BAND", "Quality band (YAML)", quality_help)),
    ]


def fetch_inputs() -> Inputs:
    mode_help = "Store each scene, or one composite per time window."
    scenes_help = "A footprint layer from Search for scenes. Select the scenes to fetch."
    mask_help = (
        "auto masks clouds only in composites. Single scenes are stored with a quality band, "
        "which masks their clouds when patches are cut."
    )
    masks = {AUTO: "Only in composites", "yes": "Yes", "no": "No"}
    mask = define.choice("MASK_CLOUDS", "Store cloud as NoData", masks, mask_help)
    login = QgsProcessingParameterAuthConfig("AUTH", "Login", optional=True)
    login.setHelp("Basic authentication, for a provider that needs a login.")
    return [
        SettingParameter("CLEAREST", Filters, "clearest"),
        define.choice(
            "MODE", "Store", {"scene": "Each scene", "composite": "Composites"}, mode_help
        ),
        SettingParameter("WINDOW", Time, "window"),
        SettingParameter("BANDS", Output, "bands", default=DEFAULT_BANDS),
        define.polygons("SCENES", "Only these scenes", scenes_help),
        SettingParameter("INDICES", Output, "indices"),
        advanced(mask),
        SettingParameter("REDUCE", Request, "reduce"),
        SettingParameter("DECIBELS", Output, "decibels"),
        advanced(login),
    ]


def request_file_inputs() -> Inputs:
    request = QgsProcessingParameterFile("REQUEST", "Request file", optional=True)
    request.setFileFilter("Requests (*.yaml *.yml *.json *.YAML *.YML *.JSON);;All files (*.*)")
    request.setHelp("This replaces the parameters above. Every archive contains its request file.")
    return [advanced(request), define.other_settings("request", "{grid: {crs: EPSG:3035}}")]


def scene_request(params: ParameterValues, host: QgisHost, folder: Path | None) -> Request:
    """Build the request. Without `folder`, the request file's output folder is used."""
    from ...core.archive.request import parse_request, read_request_keys

    overrides = params.overrides()
    if not isinstance(overrides, dict):
        raise RecipeError("SETTINGS takes blocks of a request, such as {filters: {clearest: 2}}.")
    if auth_id := params.text("AUTH"):
        overrides = deep_merge({"provider_options": {"auth_id": auth_id}}, overrides)
    if params.has("REQUEST"):
        _check_no_conflicts(params)
        path = params.path("REQUEST")
        keys, base_folder = read_request_keys(path), path.parent
    else:
        keys, base_folder = _request_keys(params, host), Path.cwd()
    request = parse_request(deep_merge(keys, overrides), base_folder, folder)
    host.capture_network(request.provider_options.auth_id)
    return request


def limit_to_scenes(request: Request, scenes: VectorRef, host: QgisHost) -> Request:
    ids = tuple(map(str, host.read_features(scenes, [ID_FIELD]).columns[ID_FIELD]))
    if not ids:
        raise InputError("SCENES holds no scene.")
    return replace(request, filters=replace(request.filters, scenes=ids))


def _check_no_conflicts(params: ParameterValues) -> None:
    for definition in params.algorithm.parameterDefinitions():
        name = definition.name()
        is_set = params.has(name) and params.raw[name] != definition.defaultValue()
        if is_set and name not in ("REQUEST", "SCENES", "SETTINGS", *RUN_PARAMETERS):
            raise RecipeError(
                f"Give either REQUEST or {name}, not both. SETTINGS can change a request."
            )


def _request_keys(params: ParameterValues, host: QgisHost) -> Keys:
    keys = params.recipe_keys(Request)
    sensor_keys = _sensor_keys(params, keys.get("provider"))
    sensor = Block(SensorSettings).parse(sensor_keys, KeyPath("sensors", Path.cwd())).sensor
    if not any(map(params.has, ("START", "YEARS", "SITE_DATE_FIELD", "SETTINGS"))):
        raise RecipeError("Choose the dates: START, with an optional END, or YEARS.")
    is_composite = params.has("MODE") and params.choice("MODE") == "composite"
    mask_clouds = params.choice("MASK_CLOUDS") if params.has("MASK_CLOUDS") else AUTO
    output = params.recipe_keys(Output)
    bands = tuple(output.get("bands", DEFAULT_BANDS))
    output["bands"] = list(sensor.default_bands if bands == DEFAULT_BANDS else bands)
    is_computed = is_composite or output.get("indices") or output.get("decibels")
    if not is_computed and sensor.dtype != "float32":
        output["encoding"] = "native"
    has_qa_band = bool(output["bands"] and sensor.quality) and not (is_composite or sensor.mapping)
    return keys | {
        "version": 1,
        "sensors": [sensor_keys],
        **_place_keys(params, host),
        "time": params.recipe_keys(Time) | {"season": params.recipe_keys(Season) or None},
        "temporal_mode": "annual_composite" if is_composite else "scene",
        "filters": params.recipe_keys(Filters)
        | {"pixel_cloud_mask": is_composite if mask_clouds == AUTO else mask_clouds},
        "grid": params.recipe_keys(ArchiveGridSettings),
        "output": output | {"qa_band": has_qa_band},
        "provider_options": params.recipe_keys(ProviderOptions),
    }


def _sensor_keys(params: ParameterValues, provider: object) -> Keys:
    keys = params.recipe_keys(SensorSettings)
    keys |= {"bands": params.yaml("BAND_MAPPING"), "quality": params.yaml("QUALITY_BAND")}
    name = params.text("SENSOR") or AUTO
    return keys | {"name": _default_sensor(provider, keys) if name == AUTO else name}


def _default_sensor(provider: object, keys: Keys) -> str:
    """Return the first sensor that fits the other settings, or else the provider's first."""
    platforms = {str(name).lower().replace("_", "-") for name in keys.get("platforms", ())}
    offered = provider_class(str(provider)).collections if provider in PROVIDERS else SENSORS
    names = [*offered, *SENSORS]
    fitting = (
        sensor.name
        for sensor in map(SENSORS.__getitem__, names)
        if sensor.takes_mapping == bool(keys["bands"])
        and (platforms <= set(sensor.platforms) or sensor.takes_mapping)
    )
    return next(fitting, names[0])


def _place_keys(params: ParameterValues, host: QgisHost) -> Keys:
    """Return the request's `aoi` or its `sites`."""
    name = params.at_most_one("AOI", "EXTENT", "SITES", "TILES")
    if name is None:
        raise RecipeError("Choose the area: AOI, EXTENT, SITES or TILES.")
    if sites := site_keys(params, host):
        fields = {key: params.text(parameter) for parameter, key in DATE_FIELDS.items()}
        return {"sites": sites | params.recipe_keys(RequestSites) | fields}
    if unused := next(filter(params.has, (*DATE_FIELDS, "SITE_MARGIN_DAYS")), None):
        raise RecipeError(f"{unused} is given, but SITES is not.")
    return {"aoi": _area_keys(params, name, host)}


def _area_keys(params: ParameterValues, name: str, host: QgisHost) -> Keys:
    if name == "AOI":
        return {"path": vector_path(params, name, host)}
    if name == "TILES":
        return params.recipe_keys(AoiSettings)
    (west, south, east, north), crs = extent_parameter(params, name)
    if crs not in (None, "EPSG:4326"):
        return {"path": host.register_extent((west, south, east, north), crs)}
    if max(-south, north) > 90:
        raise RecipeError(
            "EXTENT is not in degrees. Add its CRS, as in 500000,510000,0,9000 [EPSG:32633]."
        )
    west = west + 360 if west < -180 else west
    east = east - 360 if east > 180 else east
    return {"upper_left": [west, north], "lower_right": [east, south]}
