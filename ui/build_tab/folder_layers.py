"""Shows a chosen folder of tiles, or a downloaded product, on the map."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import rasterio
from osgeo import gdal
from qgis.core import QgsGeometry, QgsMultiBandColorRenderer, QgsProcessingUtils

from ...core.catalog.downloaded.product import Product
from ...core.errors import PatchmillError
from ...core.host import Host
from ...core.raster.band_contents import alpha_is_mask
from ...core.raster.raster_file import alpha_band_index
from ...core.raster.storage import Storage
from ...core.review.thumbnails import PERCENTILES, default_bands
from ...core.sources.geotiff.images import find_product_images, list_images
from ...processing_provider.styling.scenes import GAMMA, VISIBLE_RANGE, linear_stretch
from ..context import PluginContext
from ..memory_layers import mark_display_only, temporary_raster

ROLE = "folder"
SAMPLED_TILES, SAMPLED_SIZE = 8, 64  # for the stretch
ALPHA_BAND = 4
MAX_PRODUCTS = 24  # each is a layer


class Mosaic(NamedTuple):
    """A virtual raster of red, green and blue. Alpha or NoData marks where it is empty."""

    name: str
    path: Path
    limits: list[list[float]]  # each colour's stretch; none for 8 bits
    gamma: float = 1


class FolderLayers:
    """The layers are only for display: the job reads the folder, with all its bands."""

    def __init__(self, plugin: PluginContext) -> None:
        self._plugin, self._worker = plugin, plugin.create_worker()
        self._folders: Sequence[Path] = []
        plugin.on_close(self._clear)

    def show(self, folders: Sequence[Path]) -> None:
        """Show these folders, in place of the earlier ones."""
        if folders == self._folders:
            return
        self._folders = folders  # first, since removing a layer makes the form call this again
        self._clear()
        for folder in folders:
            target = Path(QgsProcessingUtils.tempFolder()) / "mosaics" / uuid4().hex
            work = partial(write_mosaics, folder, target, self._worker.new_host())
            self._worker.submit(work, self._add, lambda _: None)  # the preview reports an error

    def _clear(self) -> None:
        self._worker.cancel()
        with self._plugin.keeping_dirty_state():
            self._plugin.remove_layers(ROLE)

    def _add(self, mosaics: list[Mosaic]) -> None:
        plugin = self._plugin
        layers = [layer for layer in map(_mosaic_layer, mosaics) if layer.isValid()]
        with plugin.keeping_dirty_state():
            for layer in layers:
                plugin.project.addMapLayer(layer, False)
                root = plugin.project.layerTreeRoot()
                root.insertLayer(plugin.imagery_insert_index(), layer).setExpanded(False)
        is_in_view = (plugin.view_extent(item.crs()).intersects(item.extent()) for item in layers)
        if layers and not any(is_in_view):
            plugin.zoom_to(QgsGeometry.fromRect(layers[0].extent()), layers[0].crs(), 1.05)


def write_mosaics(folder: Path, target: Path, host: Host) -> list[Mosaic]:
    """Write a mosaic into `target` for each product, or for each CRS of a folder's tiles."""
    target.mkdir(parents=True)
    if images := find_product_images(str(folder), target)[:MAX_PRODUCTS]:
        return [
            _write_product(image.product, target / f"{number}.vrt")
            for number, image in enumerate(images)
            if image.product.bands
        ]
    alike, with_alpha = defaultdict[Any, list[str]](list), []
    for image in list_images(str(folder), target):
        host.stop_if_cancelled()
        with suppress(rasterio.RasterioIOError), rasterio.open(image.path) as tile:
            if tile.crs:
                alike[tile.crs.to_wkt(), tile.dtypes].append(image.path)
            if alpha_band_index(tile) == ALPHA_BAND:
                with_alpha.append(image.path)
    if with_alpha and alpha_is_mask(Storage(with_alpha[0])) is False:  # as for near infrared
        opaque = {path: f"vrt://{path}?bands=1,2,3" for path in with_alpha}
        for paths in alike.values():
            paths[:] = [opaque.get(path, path) for path in paths]
    names = [f"{folder.name} {n}" for n in range(1, len(alike) + 1)]
    return [
        _write_mosaic(name if len(alike) > 1 else folder.name, paths, target / f"{number}.vrt")
        for number, (name, paths) in enumerate(zip(names, alike.values(), strict=True))
    ]


def _write_mosaic(name: str, paths: list[str], path: Path) -> Mosaic:
    with rasterio.open(paths[0]) as first:
        bands = (default_bands([text or "" for text in first.descriptions]) * 3)[:3]
        is_8_bit = first.dtypes[0] == "uint8"
    _build_vrt(path, paths, bandList=bands, addAlpha=True)
    return Mosaic(name, path, [] if is_8_bit else _sampled_limits(paths, bands))


def _write_product(product: Product, path: Path) -> Mosaic:
    """Stack a product's true colours, with the stretch that fetched scenes have."""
    downloaded = list(product.bands.values())
    bands = [downloaded[number - 1] for number in (default_bands(list(product.bands)) * 3)[:3]]
    paths, nodata = [band.file.gdal_path for band in bands], product.sensor.nodata
    _build_vrt(path, paths, separate=True, srcNodata=nodata, VRTNodata=nodata)
    if not all(scalings := [band.scaling for band in bands]):
        return Mosaic(product.id, path, _sampled_limits([str(path)], [1, 2, 3]))
    limits = [
        [(value - offset) / scale for value in VISIBLE_RANGE]
        for scale, offset in filter(None, scalings)
    ]
    return Mosaic(product.id, path, limits, GAMMA)


def _build_vrt(path: Path, sources: list[str], **options: Any) -> None:
    try:
        gdal.BuildVRT(str(path), sources, resolution="highest", **options)
    except RuntimeError as error:  # as for rotated tiles
        raise PatchmillError(str(error)) from error


def _sampled_limits(paths: list[str], bands: list[int]) -> list[list[float]]:
    samples = []
    for path in paths[:: max(len(paths) // SAMPLED_TILES, 1)]:
        with rasterio.open(path) as tile:
            sample = tile.read(bands, out_shape=(3, SAMPLED_SIZE, SAMPLED_SIZE), masked=True)
        samples.append(sample.astype(float).filled(np.nan))
    values = (band[np.isfinite(band)] for band in np.concatenate(samples, 1))
    return [np.percentile(band, PERCENTILES).tolist() if len(band) else [0, 1] for band in values]


def _mosaic_layer(mosaic: Mosaic) -> Any:
    layer = mark_display_only(temporary_raster(mosaic.path), ROLE)
    layer.setName(mosaic.name)
    provider = layer.dataProvider()
    renderer = QgsMultiBandColorRenderer(provider, 1, 2, 3)
    if layer.bandCount() == ALPHA_BAND:
        renderer.setAlphaBand(ALPHA_BAND)
    if mosaic.limits:
        red, green, blue = (linear_stretch(provider.dataType(1), *pair) for pair in mosaic.limits)
        renderer.setRedContrastEnhancement(red)
        renderer.setGreenContrastEnhancement(green)
        renderer.setBlueContrastEnhancement(blue)
    layer.setRenderer(renderer)
    layer.brightnessFilter().setGamma(mosaic.gamma)
    return layer
