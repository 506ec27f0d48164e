"""The COGs of one STAC item, as a source."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...catalog.indices import INDEX_BANDS
from ...catalog.offsets import UnclearOffsetError, band_scalings
from ...catalog.quality import Quality
from ...catalog.scaling import UNSCALED, Scaling
from ...catalog.scene import Scene, parse_scene
from ...catalog.sensors import SENSORS, Sensor
from ...catalog.stac import PARSE_ERRORS, Item
from ...errors import InputError, RecipeError
from ...formats.tiff import Band
from ...grid import Window
from ...raster.preview import Preview
from ...raster.raster_file import RasterFile
from ...raster.remote.downloads import Downloads
from ...raster.source import Pixels, Source, combine_masks, none_if_all_valid
from ...raster.warp import to_grid
from ...report import Report
from ..base import OpenContext
from .clouds import SceneMask, clearest, compared_count
from .search import SearchResult, item_attribution, suitable_items
from .settings import CogImagery
from .stack import BandStack, IndexBand, ProductInfo


def open_cogs(settings: CogImagery, context: OpenContext) -> Source:
    downloads = Downloads(context.host)
    results = suitable_items(settings.search, settings.default_catalog, context, downloads.client)
    products = (_Product(result, settings, downloads, context.report) for result in results)
    product = clearest(products, compared_count(results, settings), _Product.open_mask, context)
    result, item, scene = product.result, product.result.item, product.scene

    indices = product.indices()
    names = dict.fromkeys(band for name in settings.bands for band in indices.get(name, [name]))
    quality, qa_asset = product.quality()
    if not quality:
        settings.check_without_quality_band(item.id)
    files = {qa_asset: product.open(qa_asset, "scl_asset")} if quality else {}
    files |= {name: product.open(name, "bands") for name in names}
    stated = files if settings.scl_mask else names
    versions = [files[name].profile.fingerprint | {"url": None} for name in stated]
    grid = min((files[name].profile.grid for name in names), key=lambda g: g.pixel_area)

    measured = {name: band for name in names if (band := product.sensor_band(name))}
    scalings = {name: _declared_scalings(item, product.asset(name), files[name]) for name in names}
    if scene and measured and settings.encoding != "native":
        in_files = {band: scalings[name][0] for name, band in measured.items()}
        by_band = _sensor_scalings(scene, in_files, result, downloads)
        scalings |= {name: [by_band[band]] for name, band in measured.items()}
    is_scaled = any(scaling != UNSCALED for bands in scalings.values() for scaling in bands)
    is_float = settings.encoding == "float32" or (is_scaled and not settings.encoding)
    sources: dict[str, Source] = {}
    for name in names:
        sensor = scene.sensor if scene and name in measured else None
        values = _AssetValues(files[name], scalings[name] if is_float else None, sensor)
        sources[name] = to_grid(values, grid, "nearest")
    sources |= {name: IndexBand(name, sources) for name in indices}
    layers = [sources[name] for name in settings.bands]

    mask = None
    if quality:
        mask = SceneMask(to_grid(files[qa_asset], grid, "nearest"), quality, settings)
    info = ProductInfo("stac_cog", item.id, result.fingerprint, item_attribution(item), versions)
    info = info._replace(day=str(item.datetime.date()))
    stack = BandStack(layers, mask, info, context.area, np.nan if is_float else None)
    if is_float:
        stack.profile.notes["scale_offset"] = {a: list(map(list, s)) for a, s in scalings.items()}
    elif settings.encoding:
        stack.profile.notes["encoding"] = settings.encoding
    return stack


class _Product:
    """An item's assets. Those of a known sensor also go by their bands' common names."""

    def __init__(
        self, result: SearchResult, settings: CogImagery, downloads: Downloads, report: Report
    ) -> None:
        self.result, self.scene = result, _as_scene(result.item)
        self._settings, self._downloads, self._report = settings, downloads, report
        self._assets = result.item.record["assets"]
        self._band_of = _bands_by_asset(result.item, self.scene.sensor) if self.scene else {}

    def asset(self, name: str) -> str:
        """Return the key of the asset that a name means."""
        keys = (key for key, band in self._band_of.items() if band == name)
        return name if name in self._assets else next(keys, name)

    def sensor_band(self, name: str) -> str | None:
        """Return the sensor's spectral band that a name means, if any."""
        band = self._band_of.get(self.asset(name))
        return band if self.scene and band in self.scene.sensor.bands else None

    def indices(self) -> dict[str, tuple[str, ...]]:
        """Return the indices to compute, each with the bands that it needs."""
        names = [n for n in self._settings.bands if n in INDEX_BANDS and n not in self._assets]
        if names and self._settings.encoding == "native":
            raise RecipeError(f"imagery.bands: {names[0]} needs imagery.encoding: float32.")
        return {name: INDEX_BANDS[name] for name in names if self.scene}

    def quality(self) -> tuple[Quality | None, str]:
        """Return the meaning of the quality band to mask by, if there is one, and its asset."""
        settings, sensor = self._settings, self.scene and self.scene.sensor
        if settings.scl_mask is None and sensor:
            for key in (self.asset(sensor.qa or ""), settings.scl_asset):
                if key in self._assets:
                    return sensor.quality, key
        return settings.stated_quality, self.asset(settings.scl_asset)

    def open_mask(self) -> SceneMask | None:
        quality, key = self.quality()
        return SceneMask(self.open(key, "scl_asset"), quality, self._settings) if quality else None

    def open(self, name: str, setting: str) -> RasterFile:
        """Open an asset, and call its bands after `name`. `setting` is its key in the recipe."""
        storage = self._downloads.open_remote(self.result.address(self.asset(name), setting))
        file = RasterFile(storage, self._report, title=name, needs_every_band=True)
        bands = file.profile.bands
        names = [name] if len(bands) == 1 else [f"{name}_{n + 1}" for n in range(len(bands))]
        renamed = tuple(band._replace(name=n) for band, n in zip(bands, names, strict=True))
        file.profile = replace(file.profile, bands=renamed)
        return file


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

    others = filter(None, map(_as_scene, result.others))
    try:
        return band_scalings(scene, in_files, others, preview)[0]
    except UnclearOffsetError as error:
        raise InputError(
            f"{scene.id} cannot be used: {error}. Widen search.datetime, so that there are more "
            "scenes to compare it with, or search another collection, such as sentinel-2-c1-l2a."
        ) from None
