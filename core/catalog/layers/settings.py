"""The recipe keys that choose a STAC layer, in a block of imagery or of labels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from ...errors import RecipeError
from ...settings.blocks import setting
from ...settings.kinds import Choice, integer
from ...settings.text_kinds import Address
from .registry import STAC_LAYERS, StacLayer

YEAR = integer(2000, 2100)
Settings = TypeVar("Settings", bound="LayerSettings")


class LayerRecord(NamedTuple):
    """What an existing dataset took from a layer."""

    year: int | None
    imagery_year: int | None  # the year that `year` was chosen to match
    items: tuple[str, ...]  # their IDs, topmost first


def collection_kind(layers: Mapping[str, StacLayer]) -> Choice:
    return Choice(*layers, titles={name: layer.title for name, layer in layers.items()})


@dataclass(frozen=True, kw_only=True)
class LayerSettings:
    """The base of the blocks that can read a STAC layer. Each declares its own `collection`."""

    collection: str | None = None
    year: int | None = setting(
        YEAR,
        "The year of the collection. Default: the imagery's year or, for NAIP by itself, the "
        "latest that covers the area.",
        patchmill_only=True,
        title="Year",
    )
    catalog: str | None = setting(
        Address(),
        "The URL of the STAC API that has the collection. Default: Planetary Computer.",
        patchmill_only=True,
        title="Catalogue URL",
    )
    recorded: LayerRecord | None = None

    @property
    def stac_layer(self) -> StacLayer:
        return STAC_LAYERS[self.collection or ""]

    def check_layer_keys(self) -> None:
        if not self.collection and (self.year or self.catalog):
            raise RecipeError("year and catalog need a collection.")
        if self.year and not self.stac_layer.years:
            raise RecipeError(f"{self.stac_layer.title} has no years, so leave the year out.")

    def allows_year(self, year: int) -> bool:
        return self.year in (None, year)

    def with_record(self: Settings, record: Any) -> Settings:
        """Return the block with a manifest's `stac` record, unless it now asks for another."""
        match record:
            case {
                "collection": self.collection,
                "year": int() | None as year,
                "imagery_year": int() | None as imagery_year,
                "items": list(items),
            } if year is None or self.allows_year(year):
                recorded = LayerRecord(year, imagery_year, tuple(map(str, items)))
                return replace(self, recorded=recorded)
        return self
