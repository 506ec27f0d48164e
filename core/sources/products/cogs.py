"""The COGs of one STAC item, as a source."""

from dataclasses import replace

from ...raster.raster_file import RasterFile
from ...raster.remote.downloads import Downloads
from ...raster.remote.storage import RemoteStorage
from ...raster.source import Source
from ...raster.warp import to_grid
from ...report import Report
from ..base import OpenContext
from .search import choose_item, item_attribution
from .settings import CogImagery
from .stack import BandStack, ProductInfo, SceneMask


def open_cogs(settings: CogImagery, context: OpenContext) -> Source:
    downloads = Downloads(context.host)
    result = choose_item(settings.search, settings.default_catalog, context, downloads.client)
    # For each asset, the recipe key that names it, for error messages.
    asset_keys = dict.fromkeys([settings.scl_asset] if settings.scl_mask else [], "scl_asset")
    asset_keys |= dict.fromkeys(settings.bands, "bands")
    addresses = {asset: result.address(asset, key) for asset, key in asset_keys.items()}
    files = {
        asset: _open_asset(asset, downloads.open_remote(address), context.report)
        for asset, address in addresses.items()
    }
    grid = min((files[band].profile.grid for band in settings.bands), key=lambda g: g.pixel_area)
    sources = {asset: to_grid(file, grid, "nearest") for asset, file in files.items()}
    mask = SceneMask(sources[settings.scl_asset], settings.scl_mask) if settings.scl_mask else None
    versions = [file.profile.fingerprint | {"url": None} for file in files.values()]
    item = result.item
    info = ProductInfo("stac_cog", item.id, result.fingerprint, item_attribution(item), versions)
    info = info._replace(years=(item.datetime.year,))
    return BandStack([sources[band] for band in settings.bands], mask, info, context.area)


def _open_asset(asset: str, storage: RemoteStorage, report: Report) -> RasterFile:
    """Open an asset, and name its bands after its key."""
    file = RasterFile(storage, report, title=asset, needs_every_band=True)
    originals = file.profile.bands
    names = [asset] if len(originals) == 1 else [f"{asset}_{n + 1}" for n in range(len(originals))]
    bands = tuple(band._replace(name=name) for band, name in zip(originals, names, strict=True))
    file.profile = replace(file.profile, bands=bands)
    return file
