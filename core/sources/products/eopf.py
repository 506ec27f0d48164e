"""A Sentinel-2 product in ESA's EOPF Zarr layout, as a source."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ... import crs
from ...catalog.indices import INDEX_BANDS, input_bands
from ...catalog.quality import SCL, Quality
from ...catalog.sensors import BAND_ALIASES, SENTINEL2
from ...errors import InputError, join_names
from ...formats.tiff import Band
from ...grid import Array, Grid, Window
from ...net.location import RemoteAddress
from ...net.urls import is_url
from ...raster.remote.downloads import Downloads
from ...raster.remote.zarr import NoStoreError, ZarrStore
from ...raster.remote.zarr_array import ZarrArray
from ...raster.source import Pixels, Profile, Source, none_if_all_valid
from ...raster.warp import to_grid
from ..area import Area
from ..base import OpenContext
from .clouds import SceneMask, clearest, compared_count
from .search import COPERNICUS_NOTICE, suitable_items
from .settings import EOPF_BANDS, Search, ZarrImagery
from .stack import BandStack, IndexBand, ProductInfo

SCL_BAND = "scl"  # the scene classification
GROUPS = ("measurements/reflectance", "quality/probability", "conditions/mask/l2a_classification")
# For each output resolution, the stored resolutions to try, in order.
RESOLUTION_ORDER = {10: (10, 20, 60), 20: (20, 10, 60), 60: (60, 20, 10)}
CACHED_CHUNKS = 4  # per band: a read at a chunk corner touches four
MAX_CACHE_BYTES = 1 << 30


class _Product(NamedTuple):
    store: ZarrStore
    fingerprint: dict[str, Any]


def open_eopf(settings: ZarrImagery, context: OpenContext) -> Source:
    downloads, path = Downloads(context.host), settings.path or ""
    fingerprint: dict[str, Any] = {}
    if search := settings.search:
        store, fingerprint = _find_product(search, settings, context, downloads)
    else:
        root = RemoteAddress(path, downloads.client) if is_url(path) else Path(path)
        store = ZarrStore(root, downloads)
    if not (quality := _quality(store, settings)):
        settings.check_without_quality_band(store.title)
    names = {*input_bands(settings.bands), *([SCL_BAND] if quality else [])}
    bands = {name: _ResampledBand(store, name, settings.resolution) for name in sorted(names)}
    cache_bytes = CACHED_CHUNKS * sum(band.array.chunk_bytes for band in bands.values())
    downloads.enlarge_cache(min(cache_bytes, MAX_CACHE_BYTES))
    mask = SceneMask(bands[SCL_BAND], quality, settings) if quality else None
    layers = [
        IndexBand(name, bands) if name in INDEX_BANDS else bands[name] for name in settings.bands
    ]
    grid = layers[0].profile.grid
    if any(band.profile.grid != grid for band in bands.values()):
        raise InputError(f"The bands of {store.title} do not have the same extent.")
    sensed = re.search(r"_(\d{4})(\d\d)(\d\d)T\d{6}", store.name)
    attribution = f"{COPERNICUS_NOTICE} {sensed[1]}" if sensed else COPERNICUS_NOTICE
    files = tuple(path for band in bands.values() for path in band.array.local_files())
    version = None if files else store.version
    day = "-".join(sensed.groups()) if sensed else None
    info = ProductInfo("eopf_zarr", store.name, fingerprint, attribution, version, files, day)
    stack = BandStack(layers, mask, info, context.area, math.nan)
    return _extend_to_area(context.area, stack) if context.area else stack


def _quality(store: ZarrStore, settings: ZarrImagery) -> Quality | None:
    """Return the meaning of the scene classes, unless the product is not to be masked by them."""
    if settings.scl_mask is None:
        with suppress(InputError):  # Level-1C has no scene classification
            _find_group(store, SCL_BAND, settings.resolution)
            return SCL
    return settings.stated_quality


def _find_product(
    search: Search, settings: ZarrImagery, context: OpenContext, downloads: Downloads
) -> _Product:
    """Return the clearest product whose store still exists."""
    results = suitable_items(search, settings.default_catalog, context, downloads.client)
    gone: list[str] = []

    def existing() -> Iterator[_Product]:
        for result in results:
            try:
                store = ZarrStore(result.address(search.asset, "search.asset"), downloads)
            except NoStoreError:
                gone.append(result.item.id)
            else:
                yield _Product(store, result.fingerprint)
        if len(gone) == len(results):
            raise InputError(
                f"The catalogue still lists {join_names(gone, 5)}, but no store is left to read. "
                "Choose later dates in search.datetime, or another search.collection."
            )

    def open_mask(product: _Product) -> SceneMask | None:
        if not (quality := _quality(product.store, settings)):
            return None
        band = _ResampledBand(product.store, SCL_BAND, settings.resolution)
        return SceneMask(band, quality, settings)

    product = clearest(existing(), compared_count(results, settings), open_mask, context)
    if gone:
        context.report.warn(f"Items whose store is gone are left out: {join_names(gone, 5)}.")
    return product


def _extend_to_area(area: Area, source: Source) -> Source:
    """Extend the grid over an area that reaches a little past the product.

    The mapcv tool does the same, so both cut the same patches.
    """
    grid = source.profile.grid
    area.window(source.profile)  # raises if the area misses the product
    bounds = crs.project_bounds(area.box, area.box_crs, grid.crs)
    window = grid.window_covering(bounds) if bounds else grid.window
    reaches_too_far = window.intersection(grid.window.padded(grid.width)) != window
    if reaches_too_far:
        return source
    return to_grid(source, grid.crop(Window.union([window, grid.window])), "nearest")


class _ResampledBand(Source):
    """One band at any resolution. Finer pixels are averaged, and coarser ones interpolated."""

    def __init__(self, store: ZarrStore, name: str, metres: int) -> None:
        key = _array_key(name)
        group, stored_metres = _find_group(store, key, metres)
        self.array, self._is_scl = ZarrArray(store, f"{group}/{key}"), key == SCL_BAND
        is_unscaled = self.array.dtype.kind != "f" and "scale_factor" not in self.array.attributes
        if key in EOPF_BANDS and is_unscaled:
            raise InputError(f"{store.title} does not say how {name} converts to reflectance.")
        self._upsampling, self._downsampling = stored_metres // metres, metres // stored_metres
        x, y = (ZarrArray(store, f"{group}/{axis}").read(slice(0, 2)) for axis in "xy")
        if len(self.array.shape) != 2 or not x[1] - x[0] == y[0] - y[1] == stored_metres:
            raise InputError(f"{store.title}/{group} is not on a grid of {stored_metres} metres.")
        left, top = float(x[0]) - stored_metres / 2, float(y[0]) + stored_metres / 2
        transform = (float(metres), 0.0, left, 0.0, -float(metres), top)
        height, width = (side * stored_metres // metres for side in self.array.shape)
        grid = Grid(_read_crs(store, self.array), transform, height, width)
        categorical = frozenset([0] if self._is_scl else [])
        self.profile = Profile(
            grid, (Band(name),), "float32", math.nan, store.name, {}, categorical=categorical
        )

    def read(self, window: Window) -> Pixels:
        rows, cols = window.slices_in(self.profile.grid.window)
        if self._upsampling > 1:
            values = self._upsample(rows, cols)
        elif (factor := self._downsampling) > 1:
            slices = (slice(axis.start * factor, axis.stop * factor) for axis in (rows, cols))
            stored, centre = self._read_stored(*slices), factor // 2
            blocks = stored.reshape(window.height, factor, window.width, factor)
            values = blocks[:, centre, :, centre] if self._is_scl else blocks.mean(axis=(1, 3))
        else:
            values = self._read_stored(rows, cols)
        return Pixels(values.astype(np.float32)[None], none_if_all_valid(np.isfinite(values)))

    def _read_stored(self, *slices: slice) -> Array:
        """Read the array at its own resolution, with NaN for saturated pixels."""
        values, attributes = self.array.read(*slices), self.array.attributes
        stored = (values - attributes.get("add_offset", 0)) / attributes.get("scale_factor", 1)
        values[stored.round() == SENTINEL2.saturated] = np.nan
        return values

    def _upsample(self, rows: slice, cols: slice) -> Array:
        """Interpolate bilinearly between pixel centres. A NaN spreads to its neighbours."""
        factor, positions = self._upsampling, []
        for span, size in zip((rows, cols), self.array.shape, strict=True):
            position = (2 * np.arange(span.start, span.stop) + 1 - factor) / (2 * factor)
            positions.append((position.round() if self._is_scl else position).clip(0, size - 1))
        slices = [slice(math.floor(axis[0]), math.ceil(axis[-1]) + 1) for axis in positions]
        values = self._read_stored(*slices)
        for position, span in zip(positions, slices, strict=True):
            low, high = (snap(position).astype(int) - span.start for snap in (np.floor, np.ceil))
            weight = (position % 1)[:, None]
            values = (values[low] * (1 - weight) + values[high] * weight).T
        return values


def _array_key(band: str) -> str:
    """Return the store's name for a band: b04 for red."""
    codes = map(str.lower, SENTINEL2.assets.get(BAND_ALIASES.get(band, band), ()))
    return next((code for code in codes if code in EOPF_BANDS), band)


def _find_group(store: ZarrStore, band: str, metres: int) -> tuple[str, int]:
    """Return the group that holds a band, and the resolution at which it is stored."""
    for parent in GROUPS:
        for stored in RESOLUTION_ORDER[metres]:
            if store.array_metadata(f"{parent}/r{stored}m/{band}"):
                return f"{parent}/r{stored}m", stored
    raise InputError(
        f"{store.title} has no band '{band}'. A Sentinel-2 L2A product has "
        f"{join_names([*EOPF_BANDS, SCL_BAND])}."
    )


def _read_crs(store: ZarrStore, array: ZarrArray) -> str:
    root, code = store.attributes(), array.attributes.get("proj:epsg")
    text = (
        root.get("other_metadata", {}).get("horizontal_CRS_code")
        or (code and f"EPSG:{code}")
        or root.get("stac_discovery", {}).get("properties", {}).get("proj:code")
    )
    if not text:
        raise InputError(f"{store.title} does not specify its CRS.")
    return crs.canonical(text)
