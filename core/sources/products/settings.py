"""The recipe's `imagery` blocks with `type: stac_cog` and `type: eopf_zarr`."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar

from ...catalog.quality import SCL, Quality
from ...errors import RecipeError
from ...formats.times import parse_utc
from ...host import Host
from ...net.urls import is_url
from ...raster.source import Profile
from ...settings.blocks import Block, required, setting
from ...settings.kinds import Choice, KeyPath, Kind, ListOf, Number, PathOrUrl, Text, integer
from ...settings.secrets import url_without_secrets
from ..base import MaskedImagery, Probe

MAX_SCL_CLASS = 11
RESOLUTIONS = (10, 20, 60)
EOPF_BANDS = ("b01", "b02", "b03", "b04", "b05", "b06", "b07", "b08", "b8a", "b09", "b11", "b12")
DATETIME = re.compile(r"\d{4}-\d\d-\d\d(?P<clock>[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?")
OPEN_END = ".."


def parse_datetime(text: str, *, is_end: bool = False) -> datetime:
    """Parse a date or time, in UTC unless it names a zone. Raises ValueError.

    With `is_end`, a date means the last moment of that day.
    """
    if not (match := DATETIME.fullmatch(text.strip().upper())):
        raise ValueError(text)
    return parse_utc(f"{match[0]}T23:59:59.999999" if is_end and not match["clock"] else match[0])


def parse_interval(period: str) -> list[datetime | None]:
    """Return the start and the end of a period, with None for an open end."""
    start, end = period.split("/") if "/" in period else (period, period)
    return [
        None if text.strip() in ("", OPEN_END) else parse_datetime(text, is_end=is_end)
        for text, is_end in ((start, False), (end, True))
    ]


class Period(Kind):
    def parse(self, value: Any, key_path: KeyPath) -> str:
        try:
            start, end = parse_interval(str(value))
        except (ValueError, OverflowError):
            raise self.invalid(value, key_path) from None
        if not (start or end):
            raise self.invalid(value, key_path)
        if start and end and start > end:
            raise key_path.error("it ends before it starts.")
        return str(value).strip()

    def describe(self) -> str:
        return "a date, a time or `start/end`, with `..` for one open end"


class CatalogueAddress(PathOrUrl):
    def parse(self, value: Any, key_path: KeyPath) -> str:
        address = super().parse(value, key_path)
        if not is_url(address) or address.startswith("s3:"):
            raise key_path.error("it must start with https:// or http://.")
        return address

    def describe(self) -> str:
        return "an address"


@dataclass(frozen=True, kw_only=True, repr=False)  # a URL can hold an API key
class Search:
    """Finds the clearest item that covers the region's box. Of equals, the earliest is used."""

    datetime: str = required(
        Period(), "The dates to search, such as 2025-05-01/2025-05-31.", title="Dates"
    )
    catalog: str | None = setting(
        CatalogueAddress(),
        "The URL of a STAC API. Default: Earth Search for COGs, and the EOPF catalogue for Zarr.",
        title="Catalogue URL",
    )
    collection: str = setting(Text(), "The collection's ID.", "sentinel-2-l2a", title="Collection")
    max_cloud: float = setting(
        Number(0, 100),
        "The maximum cloud cover of the whole item, in percent. 100 also accepts items without a "
        "cloud value.",
        20.0,
        title="Max. cloud (%)",
    )
    asset: str = setting(Text(), "The key of the asset that holds the Zarr store.", "product")
    prefer: str | None = setting(
        Text(),
        "The ID of an item to use if it matches. Updating a dataset sets it automatically.",
        patchmill_only=True,
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class ProductImagery(MaskedImagery):
    """The settings that COG and Zarr products share."""

    default_catalog: ClassVar[str]
    is_slow_to_read = True

    search: Search | None = setting(Block(Search), "Finds the product in a catalogue.")
    scl_mask: tuple[int, ...] | None = setting(
        ListOf(integer(0, MAX_SCL_CLASS), allow_empty=True, unique=False),
        "Scene classes that count as missing, besides 1 (defective). Default: cloud and its "
        "shadow, which are 3, 8, 9 and 10, if there is a quality band. `[]` ignores that band.",
        title="Masked SCL classes",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "scl_mask", self.scl_mask and tuple(sorted({*self.scl_mask})))
        if self.scl_mask and not self.mask_clouds:
            raise RecipeError("scl_mask needs mask_clouds.")

    @property
    def stated_quality(self) -> Quality | None:
        """The meaning of the scene classes, if `scl_mask` lists some."""
        return replace(SCL, cloud=self.scl_mask) if self.scl_mask else None

    def probe(self, host: Host, output: Path) -> Probe:
        return Probe()  # the product cannot be opened yet, since a search needs the area

    def with_recorded_date(
        self, fingerprint: dict[str, Any], notes: dict[str, Any]
    ) -> ProductImagery:
        if not self.search or self.search.prefer:
            return self
        item = fingerprint.get("stac", {}).get("item")
        return replace(self, search=replace(self.search, prefer=item))

    def without_secrets(self) -> ProductImagery:
        if not (self.search and self.search.catalog):
            return self
        catalog = url_without_secrets(self.search.catalog, self.name, "catalog")
        return replace(self, search=replace(self.search, catalog=catalog))


@dataclass(frozen=True, kw_only=True, repr=False)
class CogImagery(ProductImagery):
    """The COGs of one STAC item, on the grid of the finest band. It needs a `region`."""

    default_catalog = "https://earth-search.aws.element84.com/v1"

    search: Search = required(Block(Search), "The catalogue search, which needs a datetime.")
    bands: tuple[str, ...] = setting(
        ListOf(Text()),
        "The keys of the assets, in output order. For Sentinel-2, Landsat and HLS, also the common "
        "names of bands, and indices such as ndvi.",
        ("red", "green", "blue", "nir"),
        title="Bands",
    )
    scl_asset: str = setting(Text(), "The asset that holds the scene classes.", "scl")
    encoding: str | None = setting(
        Choice("float32", "native"),
        "`float32` applies each asset's scale and offset, and `native` copies the stored values. "
        "Default: `float32` if an asset has a scale or an offset.",
        patchmill_only=True,
        title="Values",
    )

    def with_recorded_bands(
        self, fingerprint: dict[str, Any], notes: dict[str, Any], *, is_legacy: bool
    ) -> CogImagery:
        """Keep the stored values if the dataset has them, since its stretch relies on them."""
        is_native = "stac" in fingerprint and (is_legacy or notes.get("encoding") == "native")
        return replace(self, encoding=self.encoding or "native") if is_native else self


@dataclass(frozen=True, kw_only=True, repr=False)
class ZarrImagery(ProductImagery):
    """A Sentinel-2 product in the EOPF Zarr layout, as reflectance. It needs `tensorstore`."""

    default_catalog = "https://stac.core.eopf.eodc.eu"

    path: str | None = setting(
        PathOrUrl(), "The .zarr store. Give this or `search`.", title="Zarr store"
    )
    resolution: int = setting(
        integer(), "The pixel size in metres: 10, 20 or 60.", 10, title="Pixel size (m)"
    )
    bands: tuple[str, ...] = setting(
        ListOf(Text()),
        "The bands in output order: b04, a common name such as red, or an index such as ndvi.",
        EOPF_BANDS,
        title="Bands",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "bands", tuple(band.strip().lower() for band in self.bands))
        if (self.path is None) == (self.search is None):
            raise RecipeError("give either path or search.")
        if self.resolution not in RESOLUTIONS:
            raise RecipeError(f"resolution is 10, 20 or 60, not {self.resolution}.")
        if len(set(self.bands)) < len(self.bands):
            raise RecipeError("bands names one band twice.")

    def image_identity(self, profile: Profile) -> object:
        return profile.product_id, profile.fingerprint  # the fingerprint does not name the store

    def without_secrets(self) -> ProductImagery:
        if self.path:
            return replace(self, path=url_without_secrets(self.path, self.name or "imagery"))
        return super().without_secrets()
