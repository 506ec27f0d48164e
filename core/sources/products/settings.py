"""The recipe's `imagery` blocks with `type: stac_cog` and `type: eopf_zarr`."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar

from ...errors import RecipeError
from ...settings.addresses import is_address
from ...settings.blocks import Block, required, setting
from ...settings.kinds import AnyLocation, Kind, ListOf, Number, Place, Text, whole
from ...settings.secrets import hidden_address
from ...times import utc_time
from ..settings import Imagery, Opening

if TYPE_CHECKING:
    from ...imagery.source import Source

LAST_CLASS = 11
RESOLUTIONS = (10, 20, 60)
EOPF_BANDS = ("b01", "b02", "b03", "b04", "b05", "b06", "b07", "b08", "b8a", "b09", "b11", "b12")
MOMENT = re.compile(r"\d{4}-\d\d-\d\d(?P<clock>[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?")
OPEN_END = ".."


def moment_of(text: str, *, is_end: bool = False) -> datetime:
    """Read a date or time, in UTC unless it names a zone. Raises ValueError."""
    if not (found := MOMENT.fullmatch(text.strip().upper())):
        raise ValueError(text)
    return utc_time(f"{found[0]}T23:59:59.999999" if is_end and not found["clock"] else found[0])


def interval_of(period: str) -> list[datetime | None]:
    """Return the start and the end; None where it is open."""
    start, end = period.split("/") if "/" in period else (period, period)
    return [
        None if text.strip() in ("", OPEN_END) else moment_of(text, is_end=is_end)
        for text, is_end in ((start, False), (end, True))
    ]


class Period(Kind):
    def parse(self, value: Any, place: Place) -> str:
        try:
            start, end = interval_of(str(value))
        except (ValueError, OverflowError):
            raise self.refuse(value, place) from None
        if not (start or end):
            raise self.refuse(value, place)
        if start and end and start > end:
            raise place.error("it ends before it starts.")
        return str(value).strip()

    def describe(self) -> str:
        return "a date, a time or `start/end`, with `..` for one open end"


class CatalogueAddress(AnyLocation):
    def parse(self, value: Any, place: Place) -> str:
        address = super().parse(value, place)
        if not is_address(address) or address.startswith("s3:"):
            raise place.error("it must start with https:// or http://.")
        return address

    def describe(self) -> str:
        return "an address"


@dataclass(frozen=True, kw_only=True, repr=False)  # an address can hold a key
class Search:
    """Takes the least cloudy item that covers the region's box; of equals, the earliest."""

    datetime: str = required(Period(), "When, such as 2025-05-01/2025-05-31.")
    catalog: str | None = setting(
        CatalogueAddress(), "A STAC API. Default: Earth Search, or for Zarr the EOPF samples."
    )
    collection: str = setting(Text(), "The collection.", "sentinel-2-l2a")
    max_cloud: float = setting(
        Number(0, 100), "The most cloud, in percent. 100 also takes items that state none.", 20.0
    )
    asset: str = setting(Text(), "The asset that is the Zarr store.", "product")
    prefer: str | None = setting(
        Text(), "The ID of an item that wins if it qualifies. An update sets it.", ours=True
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class ProductImagery(Imagery):
    usual_catalogue: ClassVar[str]

    search: Search | None = setting(Block(Search), "Finds the product in a catalogue.")
    scl_mask: tuple[int, ...] | None = setting(
        ListOf(whole(0, LAST_CLASS), unique=False),
        "Scene classes that count as missing. Clouds and their shadows are 3, 8, 9 and 10.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "scl_mask", self.scl_mask and tuple(sorted({*self.scl_mask})))

    def dated_as(self, fingerprint: dict[str, Any], notes: dict[str, Any]) -> ProductImagery:
        if not self.search or self.search.prefer:
            return self
        item = fingerprint.get("stac", {}).get("item")
        return replace(self, search=replace(self.search, prefer=item))

    def without_secrets(self) -> ProductImagery:
        if not (self.search and self.search.catalog):
            return self
        catalog = hidden_address(self.search.catalog, self.name, "catalog")
        return replace(self, search=replace(self.search, catalog=catalog))


@dataclass(frozen=True, kw_only=True, repr=False)
class CogImagery(ProductImagery):
    """The COGs of one STAC item, as stored, on the finest one's grid. It needs a `region`."""

    usual_catalogue = "https://earth-search.aws.element84.com/v1"

    search: Search = required(Block(Search), "It finds the item, and needs a datetime.")
    bands: tuple[str, ...] = setting(
        ListOf(Text()), "The keys of the assets, in output order.", ("red", "green", "blue", "nir")
    )
    scl_asset: str = setting(Text(), "The asset that holds the scene classes.", "scl")

    def open(self, opening: Opening) -> Source:
        from .cogs import open_cogs

        return open_cogs(self, opening)


@dataclass(frozen=True, kw_only=True, repr=False)
class ZarrImagery(ProductImagery):
    """A Sentinel-2 product in the EOPF Zarr layout, as reflectance. It needs `numcodecs`."""

    usual_catalogue = "https://stac.core.eopf.eodc.eu"

    path: str | None = setting(AnyLocation(), "The .zarr store. Give this or `search`.")
    resolution: int = setting(whole(), "The pixel size in metres: 10, 20 or 60.", 10)
    bands: tuple[str, ...] = setting(ListOf(Text()), "The bands, in output order.", EOPF_BANDS)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "bands", tuple(band.strip().lower() for band in self.bands))
        if (self.path is None) == (self.search is None):
            raise RecipeError("give either path or search.")
        if self.resolution not in RESOLUTIONS:
            raise RecipeError(f"resolution is 10, 20 or 60, not {self.resolution}.")
        if len(set(self.bands)) < len(self.bands):
            raise RecipeError("bands names one band twice.")

    def open(self, opening: Opening) -> Source:
        from .eopf import open_eopf

        return open_eopf(self, opening)

    def without_secrets(self) -> ProductImagery:
        if self.path:
            return replace(self, path=hidden_address(self.path, self.name or "imagery"))
        return super().without_secrets()
