"""The kinds of block that a recipe's `imagery` can hold."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from ..settings.blocks import Variants
from ..settings.kinds import KeyPath, ListOf
from .settings import Imagery


class ImageryBlocks(Variants):
    """One unnamed source, or a list of named ones; parsed to a tuple either way."""

    def parse(self, value: Any, place: KeyPath) -> tuple[Imagery, ...]:
        one = Variants(self.types)
        if not isinstance(value, list):
            source = one.parse(value, place)
            if source.name:
                raise place.error("name is only for the sources of a list.")
            return (source,)
        sources = ListOf(one, unique=False).parse(value, place)
        names = {source.name for source in sources}
        if None in names or len(names) < len(sources):
            raise place.error("each source in the list needs a name of its own.")
        return sources

    def dump(self, value: Any, folder: Path) -> Any:
        sources = [Variants(self.types).dump(source, folder) for source in value]
        return sources if value[0].name else sources[0]

    def describe(self) -> str:
        return "a block of keys, or a list of blocks"


class Imported(Mapping[str, type[Imagery]]):
    """Declaring all the blocks takes as long as cutting a few patches, so each waits its turn."""

    def __init__(self, **places: str) -> None:
        self._places = places

    def __getitem__(self, name: str) -> type[Imagery]:
        module, _, block = self._places[name].rpartition(".")
        found: type[Imagery] = getattr(import_module(f".{module}", __package__), block)
        return found

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


IMAGERY = ImageryBlocks(
    Imported(
        geotiff="settings.RasterImagery",
        archive="archive.settings.ArchiveImagery",
        xyz="xyz.settings.XyzImagery",
        stac_cog="products.settings.CogImagery",
        eopf_zarr="products.settings.ZarrImagery",
        rendered="rendered.settings.RenderedImagery",
    )
)
