"""A folder of downloaded products, searched like a catalogue."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import shapely
from shapely import Geometry

from ...errors import InputError, RecipeError, join_names
from ...raster.block_cache import BlockCache
from ...raster.source import Source
from .. import lonlat, stac
from ..downloaded import hls
from ..downloaded.find import find_products
from ..downloaded.product import Product
from ..downloaded.rasters import open_band, open_stored
from ..scene import Scene
from .base import FetchScope, Provider
from .options import ProviderOptions


class Local(Provider):
    """Level-2 products in a folder and its subfolders, packed or not."""

    title, stac_url = "Downloaded products", ""
    collections: ClassVar = {
        "sentinel2": "sentinel-2-l2a",
        "landsat": "landsat-c2-l2",
        "hls": "hls2",
    }
    common_options = ("scale", "offset")
    file_options = ()
    extra_options = ("path",)

    @classmethod
    def check(cls, name: str, options: ProviderOptions, scope: FetchScope) -> None:
        super().check(name, options, scope)
        if options.path is None:
            raise RecipeError(
                f"provider_options: the provider {name} needs a path, the folder of the products."
            )

    @property
    def catalogue_url(self) -> str:
        return self._folder.as_uri()

    def search(self, sensor: str, interval: str, area: Geometry) -> Iterator[stac.Item]:
        first_day, last_day = (time[:10] for time in interval.split("/"))
        products = [
            product
            for product in self._products.values()
            if product.sensor.name == sensor and first_day <= product.day <= last_day
        ]
        at_surface = {(product.tile, product.day) for product in products if product.level == 2}
        for product in products:
            self.client.stop_if_cancelled()
            if product.level == 1 and (product.tile, product.day) in at_surface:
                continue
            if shapely.intersects((item := self._item(product)).footprint, area):
                _require_masked_level_2(product)
                yield item

    def computed_band(self, scene: Scene, band: str, fill: float) -> Source:
        product = self._products[scene.id]
        file = product.bands[band].file if band in product.bands else product.quality_file
        if file is None:
            raise InputError("its file was not downloaded")
        raster = open_stored(file)
        raster.profile = replace(raster.profile, nodata=fill, categorical=frozenset())
        return BlockCache(raster)

    @property
    def _folder(self) -> Path:
        return self.options.path or Path()

    @cached_property
    def _products(self) -> dict[str, Product]:
        if not self._folder.exists():
            raise InputError(f"{self._folder} does not exist. Give the folder of the products.")
        products = find_products([self._folder])
        if not products:
            raise InputError(f"{self._folder} holds no Sentinel-2, Landsat or HLS product.")
        sensors = sorted({product.sensor.name for product in products})
        if not set(sensors) & set(self.scope.sensors):
            raise InputError(
                f"{self._folder} holds only products of {join_names(sensors)}. Choose that sensor."
            )
        return {product.id: product for product in products}

    def _item(self, product: Product) -> stac.Item:
        """Describe a product as a STAC item. Its grid is read from one of its bands."""
        product.require_any_band()
        raster = open_band(product.bands.get("red", next(iter(product.bands.values()))).file)
        grid = raster.profile.grid
        with raster.storage.open() as dataset:
            tagged = hls.tag_properties(dataset.tags())
        outline = product.outline and shapely.Polygon(product.outline)
        properties = tagged | product.properties | {"datetime": product.datetime}
        properties |= {"proj:code": grid.crs, "proj:transform": list(grid.transform)}
        record = {
            "type": "Feature",
            "id": product.id,
            "collection": self.collections[product.sensor.name],
            "geometry": shapely.geometry.mapping(
                outline or lonlat.from_bounds(grid.bounds, grid.crs)
            ),
            "properties": properties,
            "assets": self._assets(product),
        }
        return stac.Item(record)

    def _assets(self, product: Product) -> dict[str, Any]:
        keys, assets = product.sensor.asset_keys(product.id), {}
        for name, band in product.bands.items():
            if product.level == 2 and band.scaling is None and self.options.offset is None:
                raise InputError(product.missing_metadata_message("provider_options.offset"))
            scaling = band.scaling._asdict() if band.scaling else {}
            assets[keys[name][0]] = {"href": band.file.path.as_uri(), "raster:bands": [scaling]}
        if product.quality_file and product.level == 2:
            assets[keys[product.quality.name][0]] = {"href": product.quality_file.path.as_uri()}
        return assets


def _require_masked_level_2(product: Product) -> None:
    if product.level == 1:
        raise InputError(
            f"{product.id} is a Level-1 product, and an archive holds only surface reflectance. "
            "Download its Level-2 product, or move it out of the folder. By itself, it can be the "
            "imagery of a dataset."
        )
    if product.quality_file is None:
        raise InputError(product.missing_quality_message("move the product out of the folder"))
