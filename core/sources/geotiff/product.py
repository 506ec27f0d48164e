"""Open downloaded products as reflectance, with cloud and saturated pixels missing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...catalog.downloaded.product import Product
from ...catalog.downloaded.rasters import open_band, open_quality, read_preview
from ...catalog.indices import input_bands
from ...catalog.offsets import MIN_FRACTION, dark_fraction
from ...catalog.scaling import Scaling
from ...errors import InputError, RecipeError, join_names
from ...raster.block_cache import SharedBlockCache
from ...raster.remote.downloads import Downloads
from ...raster.source import Source
from ...raster.warp import to_grid
from ...remedies import setting_name
from ...report import Report
from ...settings.blocks import settings_of, values_of
from ..base import OpenContext
from ..masked_scene import MaskedScene, StoredBand, require_bands
from ..units import require_one_level
from .images import ProductImage
from .scaled import require_reachable_stretch
from .settings import RasterImagery

FILE_ONLY_KEYS = ("overview", "nodata", "ignore_values", "crs", "band_names", "quality")
EXTRA_CACHE_BYTES = 128 << 20  # with it, two rows of a whole SAFE's tiles fit
MAKE_AN_ARCHIVE = "For a composite or a time stack, fetch scenes with the provider local."


def open_products(
    groups: Sequence[Sequence[ProductImage]], settings: RasterImagery, context: OpenContext
) -> list[Source]:
    """Open the products of a mosaic. `groups` holds those of each entry of `imagery.path`."""
    images = [image for group in groups for image in group]
    _check_settings(settings, images[0].product)
    require_one_level({image.product.id: {"unit": image.product.unit} for image in images})
    for group in groups:
        _require_one_date_per_place([image.product for image in group])
    names = [_band_names(image, images, settings) for image in images]
    if other := next((bands for bands in names if bands != names[0]), None):
        raise InputError(
            f"A mosaic needs the same bands throughout, but its files have {join_names(names[0])} "
            f"and {join_names(other)}. To stack bands, give the product, and name them in bands."
        )
    are_chosen = settings.bands or images[0].band_codes
    if not are_chosen and tuple(names[0]) != images[0].product.sensor.default_bands:
        context.report.warn(f"Not all bands were downloaded. {join_names(names[0])} are used.")
    sources, days = [], {image.product.day for image in images}
    downloads = Downloads(context.host)
    downloads.enlarge_cache(EXTRA_CACHE_BYTES)
    for image in images:
        context.host.stop_if_cancelled()
        source = _open_product(image.product, names[0], settings, downloads, context.report)
        if len(days) == 1:
            notes = source.profile.notes | {"date": image.product.day}
            source.profile = replace(source.profile, notes=notes)
        sources.append(source)
    return sources


def _check_settings(settings: RasterImagery, product: Product) -> None:
    if {settings.nodata, *settings.ignore_values} <= {None, product.sensor.nodata}:
        settings = replace(settings, nodata=None, ignore_values=())  # the product says the same
    values, declared = values_of(settings), settings_of(settings)
    if keys := [key for key in FILE_ONLY_KEYS if values[key] != declared[key].default]:
        raise RecipeError(
            f"imagery: {product.id} is a product that describes itself, so leave out "
            f"{join_names(keys)}. To read its files as plain rasters, set values to stored."
        )
    if len(settings.scale or ()) > 1 or len(settings.offset or ()) > 1:
        raise RecipeError("imagery: a product takes one scale and one offset for all its bands.")


def _require_one_date_per_place(products: Sequence[Product]) -> None:
    """Raise unless the products of a folder are neighbours. Clouds would blend two dates."""
    first_by_tile: dict[str, Product] = {}
    for product in products:
        first = first_by_tile.setdefault(product.tile, product)
        if product.sensor is not products[0].sensor:
            first, problem = products[0], "are of different sensors"
        elif product.day != first.day:
            problem = "show one place on different days"
        else:
            continue
        raise InputError(
            f"{first.id} and {product.id} {problem}, so they are not one image. Choose one of "
            f"them. {MAKE_AN_ARCHIVE}"
        )


def _band_names(
    image: ProductImage, images: Sequence[ProductImage], settings: RasterImagery
) -> list[str]:
    """Return the common names of the bands and indices to read."""
    product, codes = image
    product.require_any_band()
    if settings.bands:
        numbered: dict[str | int, str] = dict(enumerate(codes, 1))
        if codes and not settings.has_bands(len(codes), product.bands):
            raise InputError(f"imagery.bands: the layer has only {join_names(codes)}.")
        return [product.common_name(numbered.get(band, band)) for band in settings.bands]
    if codes:
        return [name for name in map(product.common_name, codes) if name in product.bands]
    shared = [name for name in product.bands if all(name in i.product.bands for i in images)]
    if set(defaults := product.sensor.default_bands) <= set(shared) or not shared:
        return list(defaults)
    # Landsat's one band of near infrared has two names.
    return [name for name in shared if product.common_name(product.bands[name].code) == name]


def _open_product(
    product: Product,
    names: list[str],
    settings: RasterImagery,
    downloads: Downloads,
    report: Report,
) -> Source:
    require_bands(names, product.bands, product.id)
    if len(set(names)) < len(names):
        raise RecipeError("imagery.bands: the list names one band twice.")
    rasters = {name: open_band(product.bands[name].file) for name in input_bands(names)}
    if product.sensor.has_baselines and not product.metadata_file:
        scalings = dict.fromkeys(rasters, _scaling_without_metadata(product, settings, report))
    else:
        scalings = {
            name: _scaling(product, product.bands[name].scaling, settings) for name in rasters
        }
    grid = min((raster.profile.grid for raster in rasters.values()), key=lambda g: g.pixel_area)

    def missing(raster: Source) -> tuple[float, ...]:
        # A clipped copy can have a NoData value of its own.
        values = {product.sensor.nodata, product.sensor.saturated, raster.profile.nodata}
        return tuple(value for value in values if value is not None)

    def on_grid(source: Source) -> Source:
        # A tile of JPEG 2000 is slow to decode, and lies under the reads of several jobs.
        is_slow = source.profile.product_id.lower().endswith(".jp2")
        return to_grid(SharedBlockCache(source, downloads) if is_slow else source, grid, "nearest")

    stored = {
        name: StoredBand(on_grid(rasters[name]), 0, *scaling, missing(rasters[name]))
        for name, scaling in scalings.items()
    }
    require_reachable_stretch(settings, stored.values(), product.id)
    if quality := open_quality(product, scalings, grid):
        stored[product.quality.name] = StoredBand(on_grid(quality))
    _report_level_and_clouds(product, settings, report)
    scene = MaskedScene(stored, names, product.quality, settings, product.id)
    profiles = [band.source.profile for band in stored.values()]
    fingerprint: dict[str, Any] = {
        "kind": "product",
        "id": product.id,
        "date": product.day,
        "scales": [scaling.scale for scaling in scalings.values()],
        "offsets": [scaling.offset for scaling in scalings.values()],
        "overview": 0,
        "bands": names,
        "nodata": "nan",
    }
    notes = {"unit": product.unit, "clouds_masked": bool(quality and settings.mask_clouds)}
    scene.profile = replace(
        scene.profile,
        fingerprint=fingerprint,
        notes=scene.profile.notes | notes,
        parts=((fingerprint, grid),),
        part_files=(tuple(dict.fromkeys(path for p in profiles for path in p.part_files[0])),),
        years=(int(product.day[:4]),),
    )
    return scene


def _scaling_without_metadata(product: Product, settings: RasterImagery, report: Report) -> Scaling:
    """Return the scaling of Sentinel-2 bands, as their names or their pixels show it.

    The recipe's offset alone overrides neither, since it may be meant for another date.
    """
    band = product.bands.get("red", next(iter(product.bands.values())))
    known, is_copy = band.scaling, not band.file.name.lower().endswith(".jp2")
    may_lack_offset = known is None or (is_copy and known.offset)  # a copy can be corrected
    if may_lack_offset and dark_fraction(read_preview(band.file)) >= MIN_FRACTION:
        known = Scaling(product.sensor.scale, 0.0)
    if known is None or settings.scale:
        return _scaling(product, known, settings)
    if settings.offset and settings.offset[0] != known.offset:
        report.warn(
            f"The name or the pixels of {product.id} show that its offset is {known.offset:g}, so "
            "that is used. To override it, set imagery.scale as well as offset."
        )
    return known


def _scaling(product: Product, known: Scaling | None, settings: RasterImagery) -> Scaling:
    """Return a band's scaling: the known one, unless the recipe overrides it."""
    can_be_stated = settings.offset and (settings.scale or product.sensor.has_baselines)
    if not (known or can_be_stated):
        raise InputError(product.missing_metadata_message("imagery.offset"))
    scale, offset = known or (product.sensor.scale, 0.0)
    return Scaling((settings.scale or [scale])[0], (settings.offset or [offset])[0])


def _report_level_and_clouds(product: Product, settings: RasterImagery, report: Report) -> None:
    lacks_mask = settings.mask_clouds and product.quality_file is None
    if product.level == 1:
        clouds = " It has no cloud mask, so its clouds count as ground." if lacks_mask else ""
        report.warn(
            f"{product.id} is a Level-1 product: its values are {product.unit}, with the haze "
            f"left in.{clouds}"
        )
    elif lacks_mask:
        setting = setting_name(
            "imagery.mask_clouds", parameter="MASK_CLOUDS", dock="'Treat cloud as missing'"
        )
        raise InputError(product.missing_quality_message("turn off " + setting))
