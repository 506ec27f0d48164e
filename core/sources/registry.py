"""The types of imagery that a recipe can name.

To add one, write a module with a subclass of `Imagery` and a function that opens it, and add a
line to `SOURCE_TYPES`. The recipe, its reference, the task algorithms and the dock then support
it. The plugin must load without rasterio, shapely and pyproj, so import those only when the
source is opened.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, cast

from ..host import Host
from ..raster.source import Source, VirtualSource
from ..report import Report
from ..settings.blocks import Variants
from ..settings.kinds import KeyPath, ListOf
from .archive.settings import ArchiveImagery
from .base import Imagery, OpenContext, Probe
from .geotiff.settings import RasterImagery
from .products.settings import CogImagery, ZarrImagery
from .rendered.settings import RenderedImagery
from .stac_layer.settings import LayerImagery
from .xyz.settings import XyzImagery


class SourceType(NamedTuple):
    title: str
    settings: type[Imagery]
    open: Callable[[Any, OpenContext], Source | VirtualSource]  # takes an instance of `settings`
    # Whether QGIS infers this type from a layer or a path. Users pick the others from a list.
    is_inferred: bool = False


# These functions import their readers on first use, because the readers need rasterio.


def _open_rasters(settings: RasterImagery, context: OpenContext) -> Source:
    from .geotiff.source import open_rasters

    return open_rasters(settings, context)


def _open_archive(settings: ArchiveImagery, context: OpenContext) -> VirtualSource:
    from .archive.view import ArchiveView

    return ArchiveView(settings, context.host, context.report)


def _open_xyz(settings: XyzImagery, context: OpenContext) -> Source:
    from .xyz.source import open_xyz

    return open_xyz(settings, context)


def _open_cogs(settings: CogImagery, context: OpenContext) -> Source:
    from .products.cogs import open_cogs

    return open_cogs(settings, context)


def _open_eopf(settings: ZarrImagery, context: OpenContext) -> Source:
    from .products.eopf import open_eopf

    return open_eopf(settings, context)


def _open_layer(settings: LayerImagery, context: OpenContext) -> VirtualSource:
    from .stac_layer.source import LayerSource

    return LayerSource(settings, context)


def _open_rendered(settings: RenderedImagery, context: OpenContext) -> VirtualSource:
    from .rendered.source import RenderedLayer

    return RenderedLayer(settings, context)


# By the block's `type` key. The first is the default.
SOURCE_TYPES = {
    "geotiff": SourceType("Raster files", RasterImagery, _open_rasters, is_inferred=True),
    "archive": SourceType("Scene archive", ArchiveImagery, _open_archive, is_inferred=True),
    "xyz": SourceType("XYZ tiles", XyzImagery, _open_xyz, is_inferred=True),
    "stac_cog": SourceType("COGs from a STAC catalogue", CogImagery, _open_cogs),
    "eopf_zarr": SourceType("Sentinel-2 as EOPF Zarr", ZarrImagery, _open_eopf),
    "stac_layer": SourceType("NAIP, elevation or land cover", LayerImagery, _open_layer),
    "rendered": SourceType("Rendered layer", RenderedImagery, _open_rendered, is_inferred=True),
}


def listed_source_types() -> dict[str, SourceType]:
    """Return the types that users pick from a list in the algorithms and the dock."""
    return {name: entry for name, entry in SOURCE_TYPES.items() if not entry.is_inferred}


def open_source(block: Imagery, context: OpenContext) -> Source | VirtualSource:
    source_type = next(entry for entry in SOURCE_TYPES.values() if entry.settings is type(block))
    return source_type.open(block, context)


def probe_source(block: Imagery, host: Host, output: Path) -> Probe:
    """Return a source's CRS and other basic facts, opening it only if the block cannot tell."""
    if (probe := block.probe(host, output)) is not None:
        return probe
    profile = open_source(block, OpenContext(None, output, host, Report())).profile
    return Probe(profile.grid.crs, needs_stretch=profile.dtype != "uint8")


class ImageryBlocks(Variants):
    """One unnamed source, or a list of named ones. Either is parsed to a tuple."""

    def __init__(self) -> None:
        super().__init__({})

    @property
    def types(self) -> dict[str, type[Imagery]]:
        return {name: entry.settings for name, entry in SOURCE_TYPES.items()}

    def parse_one(self, value: Any, key_path: KeyPath) -> Imagery:
        return cast(Imagery, super().parse(value, key_path))

    def parse(self, value: Any, key_path: KeyPath) -> tuple[Imagery, ...]:
        if not isinstance(value, list):
            source = self.parse_one(value, key_path)
            if source.name:
                raise key_path.error("name is only for the sources of a list.")
            return (source,)
        sources = ListOf(Variants(self.types), unique=False).parse(value, key_path)
        names = {source.name for source in sources}
        if None in names or len(names) < len(sources):
            raise key_path.error("each source in the list needs a name of its own.")
        return sources

    def dump(self, value: Any, folder: Path) -> Any:
        sources = [Variants(self.types).dump(source, folder) for source in value]
        return sources if value[0].name else sources[0]

    def describe(self) -> str:
        return "a block of keys, or a list of blocks"


IMAGERY = ImageryBlocks()
