"""The COGs of one STAC item, as a source."""

from dataclasses import replace

from ...raster.raster_file import RasterFile
from ...raster.remote.downloads import Downloads
from ...raster.remote.storage import RemoteStorage
from ...raster.source import Source
from ...raster.warp import to_grid
from ..base import OpenContext
from .search import choose_item
from .settings import CogImagery
from .stack import BandStack, ProductInfo, SceneMask


def open_cogs(settings: CogImagery, opening: OpenContext) -> Source:
    downloads = Downloads(opening.host)
    item, found = choose_item(settings.search, settings.default_catalog, opening, downloads.client)
    keys = dict.fromkeys([settings.scl_asset] if settings.scl_mask else [], "scl_asset")
    keys |= dict.fromkeys(settings.bands, "bands")
    links = {asset: item.link(asset, key, downloads.client) for asset, key in keys.items()}
    files = {
        asset: _name_bands(
            RasterFile(
                RemoteStorage(link, downloads), opening.report, title=asset, needs_every_band=True
            ),
            asset,
        )
        for asset, link in links.items()
    }
    grid = min((files[band].profile.grid for band in settings.bands), key=lambda g: g.pixel_area)
    on_grid = {asset: to_grid(file, grid, "nearest") for asset, file in files.items()}
    mask = SceneMask(on_grid[settings.scl_asset], settings.scl_mask) if settings.scl_mask else None
    versions = [file.profile.fingerprint | {"url": None} for file in files.values()]
    identity = ProductInfo("stac_cog", item.id, found, item.credit, versions)
    return BandStack([on_grid[band] for band in settings.bands], mask, identity, opening.area)


def _name_bands(file: RasterFile, asset: str) -> RasterFile:
    own = file.profile.bands
    names = [asset] if len(own) == 1 else [f"{asset}_{n + 1}" for n in range(len(own))]
    bands = tuple(band._replace(name=name) for band, name in zip(own, names, strict=True))
    file.profile = replace(file.profile, bands=bands)
    return file
