"""The COGs of one STAC item, as a source."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...catalog.offsets import UnclearOffsetError, band_scalings
from ...catalog.scaling import UNSCALED, Scaling
from ...catalog.scene import Scene, parse_scene
from ...catalog.sensors import SENSORS, Sensor
from ...catalog.stac import PARSE_ERRORS, Item
from ...errors import InputError
from ...formats.tiff import Band
from ...grid import Window
from ...raster.preview import Preview
from ...raster.raster_file import RasterFile
from ...raster.remote.downloads import Downloads
from ...raster.remote.storage import RemoteStorage
from ...raster.source import Pixels, Source, combine_masks, none_if_all_valid
from ...raster.warp import to_grid
from ...report import Report
from ..base import OpenContext
from .search import SearchResult, choose_item, item_attribution
from .settings import CogImagery
from .stack import BandStack, ProductInfo, SceneMask


def open_cogs(settings: CogImagery, context: OpenContext) -> Source:
    downloads = Downloads(context.host)
    result = choose_item(settings.search, settings.default_catalog, context, downloads.client)
    item, scene = result.item, _as_scene(result.item)
    band_of = _bands_by_asset(item, scene.sensor) if scene else {}

    def open_asset(asset: str, setting: str) -> RasterFile:
        storage = downloads.open_remote(result.address(asset, setting))
        return _open_asset(asset, storage, context.report)

    quality, qa_asset = settings.stated_quality, settings.scl_asset
    files = {qa_asset: open_asset(qa_asset, "scl_asset")} if quality else {}
    files |= {asset: open_asset(asset, "bands") for asset in settings.bands}
    versions = [file.profile.fingerprint | {"url": None} for file in files.values()]
    if settings.scl_mask is None and scene:  # mask by the sensor's own quality band
        assets = (key for key, band in band_of.items() if band == scene.sensor.qa)
        if (qa_asset := next(assets, qa_asset)) in item.record["assets"]:
            quality, files[qa_asset] = scene.sensor.quality, open_asset(qa_asset, "scl_asset")
    grid = min((files[band].profile.grid for band in settings.bands), key=lambda g: g.pixel_area)

    sensor_bands = scene.sensor.bands if scene else ()
    measured = {
        asset: band
        for asset, band in band_of.items()
        if band in sensor_bands and asset in settings.bands
    }
    scalings = {asset: _declared_scalings(item, asset, files[asset]) for asset in settings.bands}
    if scene and measured and settings.encoding != "native":
        in_files = {band: scalings[asset][0] for asset, band in measured.items()}
        by_band = _sensor_scalings(scene, in_files, result, downloads)
        scalings |= {asset: [by_band[band]] for asset, band in measured.items()}
    is_scaled = any(scaling != UNSCALED for bands in scalings.values() for scaling in bands)
    is_float = settings.encoding == "float32" or (is_scaled and not settings.encoding)
    layers: list[Source] = []
    for asset in settings.bands:
        sensor = scene.sensor if scene and asset in measured else None
        values = _AssetValues(files[asset], scalings[asset] if is_float else None, sensor)
        layers.append(to_grid(values, grid, "nearest"))

    mask = None
    if quality:
        mask = SceneMask(
            to_grid(files[qa_asset], grid, "nearest"), quality, bool(settings.scl_mask)
        )
    info = ProductInfo("stac_cog", item.id, result.fingerprint, item_attribution(item), versions)
    info = info._replace(day=str(item.datetime.date()))
    stack = BandStack(layers, mask, info, context.area, np.nan if is_float else None)
    if is_float:
        stack.profile.notes["scale_offset"] = {a: list(map(list, s)) for a, s in scalings.items()}
    elif settings.encoding:
        stack.profile.notes["encoding"] = settings.encoding
    return stack


class _AssetValues(Source):
    """An asset, scaled to float32 if `scalings` are given. A sensor's saturation is missing."""

    def __init__(self, file: Source, scalings: list[Scaling] | None, sensor: Sensor | None) -> None:
        self._file, self._scalings, self._sensor = file, scalings, sensor
        self.profile = file.profile
        if scalings:
            bands = tuple(Band(band.name) for band in file.profile.bands)
            self.profile = replace(file.profile, bands=bands, dtype="float32", nodata=np.nan)

    def read(self, window: Window) -> Pixels:
        values, valid = self._file.read(window)
        if self._sensor:
            valid = none_if_all_valid(combine_masks(valid, ~self._sensor.is_missing(values[0])))
        if self._scalings:
            values = np.stack(list(map(Scaling.apply, self._scalings, values)))
            if valid is not None:
                values[:, ~valid] = np.nan
        return Pixels(values, valid)


def _as_scene(item: Item) -> Scene | None:
    """Return an item as a scene, if its quality band or its platform shows which sensor's it is."""
    sensors = [sensor for sensor in SENSORS.values() if sensor.quality]
    origin = f"{item.properties.get('platform')} {item.record.get('collection')}".lower()
    by_quality = (s for s in sensors if s.qa in _bands_by_asset(item, s).values())
    # Landsat's platforms also make products with other scales, so they are no evidence.
    by_name = (s for s in sensors if s.has_baselines and s.title.lower() in origin)
    if sensor := next(by_quality, None) or next(by_name, None):
        with suppress(*PARSE_ERRORS, InputError):
            return parse_scene(item, sensor, {})
    return None


def _bands_by_asset(item: Item, sensor: Sensor) -> dict[str, str]:
    """Return the sensor's band in each of an item's assets that holds one."""
    keys = sensor.asset_keys(item.id)
    return {key: band for band in keys for key in keys[band] if key in item.record["assets"]}


def _declared_scalings(item: Item, key: str, file: Source) -> list[Scaling]:
    """Return the scaling of each band of an asset: the catalogue's, or else the file's."""
    scalings = []
    for number, band in enumerate(file.profile.bands, 1):
        asset = item.asset(key, number)
        offset = band.offset if asset.offset is None else asset.offset
        scalings.append(Scaling(asset.scale or band.scale, offset))
    return scalings


def _sensor_scalings(
    scene: Scene, in_files: Mapping[str, Scaling], result: SearchResult, downloads: Downloads
) -> dict[str, Scaling]:
    """Return the scalings of a sensor's bands, whose declared offset can be absent or wrong."""
    items = {item.id: item for item in result.others}

    def preview(of: Scene, band: str) -> Source:
        item = items[of.id]
        key = next(key for key in of.sensor.asset_keys(of.id)[band] if key in item.record["assets"])
        return Preview(downloads.open_remote(result.address(key, "bands", item)))

    try:
        return band_scalings(scene, in_files, filter(None, map(_as_scene, result.others)), preview)[
            0
        ]
    except UnclearOffsetError as error:
        raise InputError(
            f"{scene.id} cannot be used: {error}. Widen search.datetime, so that there are more "
            "scenes to compare it with, or search another collection, such as sentinel-2-c1-l2a."
        ) from None


def _open_asset(asset: str, storage: RemoteStorage, report: Report) -> RasterFile:
    """Open an asset, and name its bands after its key."""
    file = RasterFile(storage, report, title=asset, needs_every_band=True)
    originals = file.profile.bands
    names = [asset] if len(originals) == 1 else [f"{asset}_{n + 1}" for n in range(len(originals))]
    bands = tuple(band._replace(name=name) for band, name in zip(originals, names, strict=True))
    file.profile = replace(file.profile, bands=bands)
    return file
